"""Checks text against CHECK lines, with the FileCheck that test runs use."""

import os
import subprocess
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

from ..._base.errors import CheckFailed, UsageError
from . import empty_stages, finder, near_miss


def check(text: str, checks: str, prefixes: Sequence[str] = ("CHECK",)) -> None:
    """Raise CheckFailed, with FileCheck's explanation, unless `text` satisfies `checks`."""
    filecheck = finder.find_filecheck()
    if not filecheck.is_llvm:
        warnings.warn(finder.WEAKER_VERDICTS, stacklevel=2)
    chosen = prefixes if isinstance(prefixes, str) else ",".join(prefixes)

    def run_on(data: bytes) -> subprocess.CompletedProcess[bytes]:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "checks").write_text(checks, encoding="utf-8")
            return subprocess.run(
                [*filecheck.command, "checks", f"--check-prefixes={chosen}"],
                input=data,
                capture_output=True,
                cwd=folder,
                env={name: value for name, value in os.environ.items() if name != "FILECHECK_OPTS"},
            )

    # FileCheck counts empty input as a mistake in its use; here it is a mismatch.
    run = run_on(data := (text or "\n").encode(errors="replace"))
    explanation = run.stderr.decode(errors="replace").strip()
    if run.returncode == 1:
        raise CheckFailed(near_miss.condensed(explanation, text))
    if run.returncode:
        raise UsageError(f"the checks cannot be used; mend them:\n{explanation}")
    if empty_stages.proves_nothing(data, lambda other: not run_on(other).returncode):
        raise CheckFailed(f"{empty_stages.EXPLANATION}:\n{text.strip()}")
