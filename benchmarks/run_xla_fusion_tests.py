"""Counts hlo-lit run's answers over the tests of XLA's fusion emitters.

    python benchmarks/run_xla_fusion_tests.py PATH/TO/XLA [--unfuse] [--timeout SECONDS]

Every module is compiled for the CPU, whichever emitter its test is for. Many are written as the
GPU's pipeline would leave them, which the CPU's refuses. --unfuse turns their fusions into calls.
"""

import argparse
import re
from pathlib import Path

from run_false_alarms import count_answers, modules_in

from hlo_lit.tools._cli.options import add_jobs

_CONFIG = re.compile(r',\s*backend_config\s*=\s*("(?:\\.|[^"\\])*"|\{)')


def _unfused(text: str) -> str:
    text = re.sub(r"(?m)^\s*//.*|,\s*kind\s*=\s*k\w+", "", text)
    while found := _CONFIG.search(text):
        end, depth = found.end(), int(found[1] == "{")
        while depth:
            end, depth = end + 1, depth + (text[end] == "{") - (text[end] == "}")
        text = text[: found.start()] + text[end:]
    text = re.sub(r"(?<=[\]})])(\s+)fusion\(", r"\1call(", text)
    return re.sub(r"\bcalls\s*=", "to_apply=", text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a clone of openxla/xla")
    parser.add_argument("--timeout", type=int, default=20, help="for each module, in seconds")
    parser.add_argument("--unfuse", action="store_true", help="let the CPU make its own fusions")
    add_jobs(parser)
    options = parser.parse_args()
    xla = options.checkout / "xla"
    if not (modules := modules_in([*sorted(xla.glob("backends/*/codegen")), xla / "codegen"])):
        parser.error(f"{xla} has no .hlo file in a codegen folder; name the root of XLA's clone")
    if options.unfuse:
        modules = [(name, _unfused(text)) for name, text in modules]
    count_answers(modules, [f"--timeout={options.timeout}"], options.jobs)


if __name__ == "__main__":
    main()
