"""hlo-lit init: makes a suite."""

import argparse
import shlex
from pathlib import Path

from hlo_lit._base.errors import UsageError
from hlo_lit._base.files import write_whole

from .._cli.messages import trying_to
from .._harness import suites

_FILES = {
    "lit.cfg.py": suites.CONFIG,
    "double_negation_cancels.hlo": """\
// RUN: hlo-opt %s --platform=cpu --passes=algsimp | FileCheck %s
// Two negations in a row cancel, so their user reads the original value.

// CHECK-LABEL: ENTRY
// CHECK-NEXT:  %[[X:[^ ]+]] = {{.*}} parameter(0)
// CHECK-NEXT:  ROOT {{.*}} sine(%[[X]])

ENTRY main {
  x = f32[4] parameter(0)
  once = f32[4] negate(x)
  twice = f32[4] negate(once)
  ROOT result = f32[4] sine(twice)
}
""",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="made if it does not exist")


def run(options: argparse.Namespace) -> int:
    folder: Path = options.folder
    with trying_to(f"make {folder}", "name another folder"):
        for name in (*_FILES, "lit.cfg"):
            if (folder / name).exists():
                raise UsageError(
                    f"{folder / name} exists already; add tests with hlo-lit new, "
                    "or name another folder"
                )
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in _FILES.items():
            write_whole(folder / name, text.encode())
    quoted = shlex.quote(str(folder))
    print(f"Made a suite in {folder}. Run it with: lit {quoted}  or: pytest {quoted}")
    return 0
