"""Counts hlo-lit run's answers over XLA's test_correctness files, the tests of its fusion emitters.

    python benchmarks/run_xla_fusion_tests.py PATH/TO/XLA [--timeout SECONDS] [--only TEXT]

Each runs with --as-fusion and the flags of its last such RUN line: Triton's for an H100, the CPU's
own for the CPU, and the rest for an A100. The tolerance is ours, and not the one in the file.
"""

import argparse
import re
import subprocess
from pathlib import Path

from run_false_alarms import Case, count_answers

from hlo_lit.testing._model import LitFile
from hlo_lit.tools._cli.options import add_jobs

_MACHINES = {
    "triton_test_correctness": "--target=h100_sxm",
    "gpu_test_correctness": "--target=a100_pcie_80",
    "test_correctness": "--platform=cpu",
}


def _case(path: Path, known: set[str]) -> Case | None:
    text = path.read_text()
    lines = LitFile(text).commands.splitlines()
    for tool, machine in _MACHINES.items():
        for line in reversed([each for each in lines if re.search(rf"\b{tool}\b", each)]):
            for old, new in re.findall(r"sed 's/(\w+)/(\w+)/'", line):
                text = text.replace(old, new)
            flags = [e for e in re.findall(r"--xla_\S+", line) if e[2:].partition("=")[0] in known]
            # A few give it the output of hlo-opt.
            wrapping = [] if ".optimized." in line else ["--as-fusion"]
            return str(path), text, [machine, *wrapping, *flags]
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a clone of openxla/xla")
    parser.add_argument("--timeout", type=int, default=60, help="for each module, in seconds")
    parser.add_argument("--only", default="", help="take the paths that this pattern is found in")
    add_jobs(parser)
    options = parser.parse_args()
    known = set(re.findall(r"(?m)^--(\w+)", _listed_flags()))
    paths = (e for e in sorted(options.checkout.rglob("*.hlo")) if re.search(options.only, str(e)))
    if not (cases := list(filter(None, (_case(each, known) for each in paths)))):
        parser.error(f"{options.checkout} has no such test; name the root of XLA's clone")
    count_answers(cases, [f"--timeout={options.timeout}"], options.jobs)


def _listed_flags() -> str:
    command = ["hlo-opt", "--list-flags", "--platform=cuda"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


if __name__ == "__main__":
    main()
