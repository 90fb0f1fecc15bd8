"""Runs a pytest test, written FILE::NAME, for the compiles that it asks of the `hlo` fixture."""

import hashlib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from hlo_lit._base import cache
from hlo_lit._base.errors import UsageError
from hlo_lit._base.files import write_whole
from hlo_lit.testing import _saved_calls as saved_calls
from hlo_lit.testing._saved_calls import SavedCall

from .._cli.messages import trying_to

_SHOWN_LINES = 15
_MARKS_A_PROJECT = (".git", "pyproject.toml", "setup.py", "setup.cfg")


def is_one(input_: str) -> bool:
    file, separator, _ = input_.partition("::")
    return bool(separator) and file.endswith(".py") and not os.path.exists(input_)


def calls(test: str, root: Path | None = None) -> list[SavedCall]:
    """`root` is the folder to run pytest in."""
    file, _, name = test.partition("::")
    root = root or _checkout_of(Path(os.path.abspath(file)))
    with tempfile.TemporaryDirectory(prefix="hlo-lit-") as folder:
        variables = {**os.environ, saved_calls.FOLDER: folder}
        if root != Path.cwd() and (root / "src").is_dir():
            # An editable install of the project leads to the other checkout.
            path = [str(root / "src"), *filter(None, [os.environ.get("PYTHONPATH")])]
            variables["PYTHONPATH"] = os.pathsep.join(path)
        node = f"{os.path.relpath(file, root)}::{name}"
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", node],
            cwd=root,
            env=variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        found = saved_calls.read(folder)
    if not found:
        said = "\n".join(done.stdout.strip().split("\n")[-_SHOWN_LINES:])
        raise UsageError(
            f"{test} made no call of the hlo fixture; name a test that does, and that runs "
            f"here. pytest said:\n{said}"
        )
    if len(tests := dict.fromkeys(each.test for each in found)) > 1:
        raise UsageError(f"{test} is several tests; name one of:\n  " + "\n  ".join(tests))
    return [with_files(test, each) for each in found]


def keep(name: str, contents: bytes) -> str:
    """A file in the cache, for printed commands to name."""
    path = cache.directory() / "fixture" / hashlib.sha256(contents).hexdigest()[:12] / name
    with trying_to(f"write {path}", "set HLO_LIT_CACHE_DIR to a folder that can be written"):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, contents)
    return str(path)


def _checkout_of(file: Path) -> Path:
    """Where to run it, so that a test of another checkout imports that checkout's code."""
    here = Path.cwd()
    apart = [each for each in file.parents if each.is_dir() and not here.is_relative_to(each)]
    marked = [each for each in apart if any((each / mark).exists() for mark in _MARKS_A_PROJECT)]
    if marked:
        return marked[0]
    return apart[-1] if apart and not file.is_relative_to(here) else here


def with_files(test: str, call: SavedCall) -> SavedCall:
    """With its module, and all that its flags name, in files that outlast the test."""
    [section] = call.compile.sections
    name = re.sub(r"\W+", "_", test.rpartition("::")[2], flags=re.ASCII)[:80]
    file = keep(name + (".hlo" if section.format == "hlo" else ".mlirbc"), section.data)
    # The files that its flags name may have been the test's temporary ones.
    paths = {path: keep(os.path.basename(path), data) for path, data in call.compile.files.items()}
    compile_ = call.compile.standalone(lambda path: paths.get(path, path))
    compile_ = compile_.replace(
        sections=(section._replace(file=file),),
        files={**call.compile.files, **{paths[k]: v for k, v in call.compile.files.items()}},
        origins=dict.fromkeys(compile_.flags, file),
    )
    return call._replace(compile=compile_)
