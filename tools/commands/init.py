"""hlo-lit init: makes a suite, or a workflow that shows how snapshots changed."""

import argparse
import os
import shlex
from pathlib import Path

from hlo_lit._base.errors import UsageError
from hlo_lit._base.files import write_whole

from .._cli.messages import trying_to, warn
from .._harness import suites, workflow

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
    parser.add_argument(
        "--github",
        action="store_true",
        help="make no suite, but a workflow that reports on the snapshots of the tests in DIR",
    )
    parser.add_argument(
        "--install",
        metavar="PATH",
        help=f"the clone or wheel of hlo-lit for the workflow; {workflow.CLONE} by default",
    )


def run(options: argparse.Namespace) -> int:
    folder: Path = options.folder
    if options.github:
        return _write_workflow(folder, options.install or workflow.CLONE)
    if options.install:
        raise UsageError("--install is for the workflow; add --github")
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


def _write_workflow(tests: Path, source: str) -> int:
    if not tests.is_dir():
        raise UsageError(f"{tests} is no folder; name the one that holds your tests")
    tests = tests.resolve()
    root = next((each for each in (tests, *tests.parents) if (each / ".git").exists()), None)
    if not root:
        raise UsageError(f"{tests} is in no git repository; run git init first")
    file = root / workflow.FILE
    if file.exists():
        raise UsageError(f"{file} exists already; edit it, or remove it first")
    text = workflow.text(root, tests.relative_to(root), source)
    with trying_to(f"write {file}", "check the repository's permissions"):
        file.parent.mkdir(parents=True, exist_ok=True)
        write_whole(file, text.encode())
    if not (root / source).exists():
        warn(f"the workflow installs {source}, which the repository lacks; add it, or edit that")
    print(f"Wrote {os.path.relpath(file)}. Check that it installs all that your tests import.")
    return 0
