"""Small modules, and the checks that every run of hlo-opt should meet."""

import sys
import zipfile
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import pytest
from packaging.version import Version

BIN = Path(sys.executable).parent
REPORTS = Path(__file__).parent / "reports"  # Modules rebuilt from public bug reports.

# Seconds after which a test gives up on a command. No test is meant to come near it.
TIME_LIMIT = 300

STAGES = (
    "hlo",
    "hlo-backend",
    "buffer-assignment",
    "llvm-before-optimizations",
    "llvm-after-optimizations",
    "llvm",
    "mlir",
    "html",
    "stats",
    "thunks",
    "executable",
)

every_stage = pytest.mark.parametrize(
    ("platform", "stage"),
    [
        *(("cpu", stage) for stage in (*STAGES, "asm")),
        *(
            pytest.param("cuda", each, marks=pytest.mark.cuda)
            for each in (*STAGES, "ptx", "sass", "ttir", "ttgir")
        ),
    ],
)

ADD = """\
HloModule m

ENTRY main {
  a = f32[4] parameter(0)
  b = f32[4] parameter(1)
  ROOT c = f32[4] add(a, b)
}
"""

THREE_PLATFORMS = f"""\
// MATRIX: HOST --platform=cpu
// MATRIX: NVIDIA --target=h100_sxm
// MATRIX: AMD --target=MI300
// REQUIRES: row-HOST || (row-NVIDIA && cuda) || (row-AMD && rocm)
// RUN: hlo-opt %s %{{options}}
{ADD}"""

# The negations are gone from the output if, and only if, algsimp has run.
DOUBLE_NEGATION = """\
HloModule double_negation

ENTRY main {
  x = f32[4] parameter(0)
  once = f32[4] negate(x)
  twice = f32[4] negate(once)
  ROOT result = f32[4] sine(twice)
}
"""

# Only the second call changes anything, and only in the second module.
TWO_BY_TWO = f"""\
// RUN: hlo-opt %s --split-input-file --platform=cpu --passes=dce
// RUN: hlo-opt %s --split-input-file --platform=cpu --passes=algsimp
{ADD}// -----
{DOUBLE_NEGATION}"""

# Together these fail a CHECK in XLA's pass pipeline, on every supported release.
CRASH_FLAGS = ("--xla_disable_hlo_passes=dce", "--xla_enable_hlo_passes_only=cse")

LIT_CONFIG = "from hlo_lit.testing import configure\nconfigure(config, lit_config, __file__)\n"


class Installation(NamedTuple):
    """An environment from the `install_without` fixture."""

    site_packages: Path
    run: Callable  # As the `run` fixture.


def cuda_release():
    """That of the CUDA plugin, which may be older than jaxlib."""
    found = (each for n in (13, 12) for each in metadata.distributions(name=f"jax-cuda{n}-pjrt"))
    return Version(next(found).version)


def self_testing_hlo_opt(*changes):
    """An hlo-opt that takes every build for unknown, once these lines have changed its `probes`."""
    start = (
        "import functools, os",
        "from hlo_lit import hlo_opt",
        "from hlo_lit._base import known_releases",
        "from hlo_lit._process import isolation",
        "from hlo_lit._selftest import probes",
        "known_releases.is_verified = lambda *_: False",
        "isolation.run = functools.partial(isolation.run, fork=True)",
    )
    return "\n".join([*start, *changes, "hlo_opt.run()"])


def write_suite(folder, files):
    """A lit suite in `folder`, from the text of each file by its relative path."""
    for name, text in {"lit.cfg.py": LIT_CONFIG, **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def write_wheel(folder, name, version, files=None, tag="py3-none-any"):
    """`files` are text or bytes, by their paths in it. The same arguments give the same bytes."""
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = {
        f"{stem}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{stem}.dist-info/RECORD": "",
    }
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := folder / f"{stem}-{tag}.whl", "w") as wheel:
        for member, contents in {**metadata, **(files or {})}.items():
            wheel.writestr(zipfile.ZipInfo(member), contents)
    return path


def output_of(result):
    """The stdout of a run that succeeded and had nothing to say on stderr."""
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def error_of(result):
    """The message of a run that was refused in good order."""
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    assert "Traceback" not in result.stderr
    assert result.stderr.startswith("hlo-opt: error: ")
    return result.stderr.removeprefix("hlo-opt: error: ").rstrip("\n")
