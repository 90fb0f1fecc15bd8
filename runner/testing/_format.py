"""lit's shell test, with version features, fresh temporary files and a way to reproduce."""

import copy
import glob
import os
import shlex
import shutil
import tempfile
from pathlib import Path
from typing import Any

import lit.formats
import lit.Test
import lit.TestRunner

from . import _features


class HloTest(lit.formats.ShTest):  # type: ignore[misc]
    def __init__(self, versions: dict[str, str], missing: dict[str, str]) -> None:
        super().__init__()
        self._versions = versions
        self._missing = missing  # Why each absent platform is absent.

    def execute(self, test: Any, lit_config: Any) -> Any:
        try:
            misspelled = _features.misspelled(test.getUsedFeatures())
        except ValueError as error:
            return lit.Test.Result(lit.Test.UNRESOLVED, f"{test.getSourcePath()}: {error}")
        if misspelled:
            return lit.Test.Result(
                lit.Test.UNRESOLVED,
                f"{test.getSourcePath()}: there is no feature '{misspelled[0]}'; write cpu, cuda, "
                "or a range such as jaxlib-ge-0.11.1 or cuda-plugin-lt-0.12",
            )

        # lit applies XFAIL after we return, from the features of test.config.
        test.config = config = copy.copy(test.config)
        text = Path(test.getSourcePath()).read_text(encoding="utf-8", errors="replace")
        ranges = _features.version_ranges(text, self._versions)
        config.available_features = config.available_features | ranges

        _remove_earlier_output(test)
        # A timeout kills hlo-opt outright, so its scratch folder is ours to remove.
        with tempfile.TemporaryDirectory(prefix="hlo-lit-", ignore_cleanup_errors=True) as scratch:
            config.environment = {**config.environment, "TMPDIR": scratch}
            result = super().execute(test, lit_config)

        if result.code is lit.Test.UNSUPPORTED:
            required = " ".join(test.getMissingRequiredFeatures()).replace("gpu", "cuda")
            reasons = (why for name, why in self._missing.items() if name in required)
            result.output = "\n".join([result.output, *reasons])
        else:
            result.output = f"{test.getSourcePath()}\n{result.output}\n{_reproduction(test)}\n"
        return result


def _remove_earlier_output(test: Any) -> None:
    """A file at %t from an earlier run could satisfy a CHECK that this run does not."""
    _, base = lit.TestRunner.getTempPaths(test)
    for stale in glob.glob(glob.escape(base) + ".tmp*"):
        if os.path.isdir(stale) and not os.path.islink(stale):
            shutil.rmtree(stale)
        else:
            os.remove(stale)


def _reproduction(test: Any) -> str:
    flags = test.config.environment.get("XLA_FLAGS")
    prefix = f"XLA_FLAGS={shlex.quote(flags)} " if flags else ""
    return f"To reproduce: {prefix}lit -v {shlex.quote(test.getSourcePath())}"
