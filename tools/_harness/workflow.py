"""The GitHub workflow that checks snapshots, and shows a pull request's report."""

import importlib.metadata
import re
import shlex
import sys
from pathlib import Path

from hlo_lit._base.errors import UsageError

FILE = ".github/workflows/hlo-snapshots.yml"
CLONE = "third_party/hlo-lit"

# The wheels on which a snapshot depends, and the extra that brings each plugin.
_COMPILERS = re.compile(r"jax|jaxlib|jax-\w+-pjrt|nvidia-cuda-nvcc(-cu12)?|nvidia-nvvm")
_EXTRAS = {"jax-cuda13-pjrt": "cuda", "jax-cuda12-pjrt": "cuda12", "jax-rocm7-pjrt": "rocm"}

_TEXT = """\
name: HLO snapshots
on: pull_request
permissions:
  contents: read
jobs:
  snapshots:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    env:
      JAX_PLATFORMS: cpu
      HLO_LIT_REQUIRE: {required}
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
          fetch-depth: 2 # HEAD is the merge, and its first parent is the base.
      - uses: actions/setup-python@v5
        with:
          python-version: "{python}"
      - name: Install the releases that the snapshots were taken with
        run: |
          pip install {install}
      - uses: actions/cache@v4
        with:
          path: ~/.cache/hlo-lit/results
          key: hlo-lit-${{{{ github.run_id }}}}
          restore-keys: hlo-lit-
      - name: Compare the programs with their snapshots
        run: |
          python -m pytest -n auto -m hlo_fixture {tests} \\
            --hlo-report=hlo-report.md --hlo-base=HEAD^1
      - name: Show the report
        if: ${{{{ !cancelled() }}}}
        run: |
          cat hlo-report.md >> "$GITHUB_STEP_SUMMARY"
"""


def text(root: Path, tests: Path, source: str) -> str:
    """It pins the compilers that are installed here. `tests` and `source` are below `root`."""
    for each in (str(tests), source):
        if "${{" in each or not each.isprintable():
            raise UsageError(f"a workflow cannot hold the path {each!r}; rename it")
    named = ((each.name or "", each.version) for each in importlib.metadata.distributions())
    versions = {name.lower().replace("_", "-"): version for name, version in reversed(list(named))}
    pins = sorted(
        f"{name}=={each}" for name, each in versions.items() if _COMPILERS.fullmatch(name)
    )
    extras = [extra for plugin, extra in _EXTRAS.items() if plugin in versions]
    install = [shlex.quote(f"{_local(source)}[{','.join([*extras, 'pytest'])}]"), *pins]
    if (root / "requirements.txt").is_file():
        install.append("-r requirements.txt")
    elif (root / "setup.py").is_file() or _is_package(root / "pyproject.toml"):
        install.append("-e .")
    return _TEXT.format(
        required=",".join(dict.fromkeys(["cpu", *(each.removesuffix("12") for each in extras)])),
        python="{}.{}".format(*sys.version_info),
        install=" \\\n            ".join(install),
        tests=shlex.quote(_local(str(tests))),
    )


def _local(path: str) -> str:
    """So that pip takes it for no package's name, and pytest for no option."""
    return path if path.startswith((".", "/")) else f"./{path}"


def _is_package(project: Path) -> bool:
    return project.is_file() and b"[project]" in project.read_bytes()
