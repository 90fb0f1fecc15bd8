"""Counts hlo-lit run's answers over the tests of XLA's fusion emitters.

    python scripts/run_xla_fusion_tests.py PATH/TO/XLA [--timeout SECONDS]

Every module is compiled for the CPU, whichever emitter its test is for.
"""

import argparse
from pathlib import Path

from run_false_alarms import count_answers, modules_in

from hlo_lit.tools._cli.options import add_jobs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a clone of openxla/xla")
    parser.add_argument("--timeout", type=int, default=20, help="for each module, in seconds")
    add_jobs(parser)
    options = parser.parse_args()
    xla = options.checkout / "xla"
    if not (modules := modules_in([*sorted(xla.glob("backends/*/codegen")), xla / "codegen"])):
        parser.error(f"{xla} has no .hlo file in a codegen folder; name the root of XLA's clone")
    count_answers(modules, [f"--timeout={options.timeout}"], options.jobs)


if __name__ == "__main__":
    main()
