"""Inputs that stand for a module with flags: a dump, and a test that uses the `hlo` fixture."""

import argparse
import hashlib
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from hlo_lit._base import cache
from hlo_lit._base.errors import UsageError
from hlo_lit._base.files import write_whole
from hlo_lit._client import Sinks
from hlo_lit._request import command_line
from hlo_lit.hlo_opt import from_dump
from hlo_lit.testing import _saved_calls as saved_calls

from .._cli.messages import inform, trying_to, warn
from .._invoke.compile import Compile

_SHOWN_LINES = 15


def is_fixture_test(input_: str) -> bool:
    file, separator, _ = input_.partition("::")
    return bool(separator) and file.endswith(".py") and not os.path.exists(input_)


def of_dump(path: str, flags: Sequence[str]) -> Compile:
    """The module, with those of its dump's flags that `flags` leave open, if it is a dump's."""
    module, own = from_dump(path, command_line.parse(flags), Sinks(warn))
    return Compile(module, tuple(own))


def settle_dump(options: argparse.Namespace, name: str = "input") -> None:
    """Put a dump's module and flags in the place of the input."""
    found = of_dump(getattr(options, name), options.rest)
    setattr(options, name, found.path)
    options.rest = [*found.flags, *options.rest]


def fixture_calls(test: str) -> list[saved_calls.SavedCall]:
    """Runs the test. Its modules are kept in the cache, since printed commands name them."""
    with tempfile.TemporaryDirectory(prefix="hlo-lit-") as folder:
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", test],
            env={**os.environ, saved_calls.FOLDER: folder},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        calls = saved_calls.read(folder)
        if not calls:
            said = "\n".join(done.stdout.strip().split("\n")[-_SHOWN_LINES:])
            raise UsageError(
                f"{test} made no call of the hlo fixture; name a test that does, and that runs "
                f"here. pytest said:\n{said}"
            )
        if len(tests := dict.fromkeys(each.test for each in calls)) > 1:
            raise UsageError(f"{test} is several tests; name one of:\n  " + "\n  ".join(tests))
        return [each._replace(module=_kept(test, Path(each.module))) for each in calls]


def settle_fixture_test(options: argparse.Namespace, has_condition: bool) -> None:
    """Put the test's first failing call in the place of the input, with that call's condition."""
    calls = fixture_calls(options.input)
    call = max(calls, key=lambda each: (each.failed, bool(each.limits or each.checks)))
    inform(f"call {calls.index(call) + 1} of {len(calls)} in {options.input} is {call.module}")
    if not has_condition:
        if not (call.limits or call.checks):
            raise UsageError(
                f"{options.input} calls neither hlo.expect nor hlo.check; give a condition"
            )
        options.expect = list(call.limits) or None
        options.check = _keep("checks.txt", call.checks.encode()) if call.checks else None
    options.input = call.module
    options.rest = list(Compile(call.module, tuple(call.flags)).adding(options.rest).flags)


def _kept(test: str, module: Path) -> str:
    name = re.sub(r"\W+", "_", test.rpartition("::")[2], flags=re.ASCII)[:80]
    return _keep(name + module.suffix, module.read_bytes())


def _keep(name: str, contents: bytes) -> str:
    path = cache.directory() / "fixture" / hashlib.sha256(contents).hexdigest()[:12] / name
    with trying_to(f"write {path}", "set HLO_LIT_CACHE_DIR to a folder that can be written"):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, contents)
    return str(path)
