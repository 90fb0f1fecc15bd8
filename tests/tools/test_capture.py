"""hlo-lit capture."""

import shlex
import signal
import sys

import pytest
from helpers import error_of, output_of

from hlo_lit._platforms.gpu import gpu_named

# It does all that would defeat XLA's dump flags, and its compiles are in a second process.
PROGRAM = """
import os, subprocess, sys
if len(sys.argv) == 1:
    sys.exit(subprocess.call([sys.executable, __file__, "child"]))

os.environ["XLA_FLAGS"] = (
    "--xla_force_host_platform_device_count=2 --xla_dump_to=dump "
    "--xla_disable_hlo_passes=cse,algsimp"
)
import jax, jax.numpy as jnp, numpy
from jax.sharding import Mesh, NamedSharding, PartitionSpec

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_compilation_cache_dir", "cache")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
rows = NamedSharding(Mesh(numpy.array(jax.devices()[::-1]), "x"), PartitionSpec("x"))
os.environ["XLA_FLAGS"] = "--xla_cpu_enable_fast_math"  # Too late to count.

def step(x):
    return (-(-x) * numpy.arange(100.0, 132.0)).sum()

def other(x):
    return x + 1

jax.jit(step, in_shardings=rows)(numpy.ones(32))
jax.jit(step, compiler_options={"xla_cpu_ftz": False})(numpy.ones((2, 32)))
level = "O1" if jax.__version_info__ >= (0, 12) else 19  # The number of O1.
jax.jit(other, compiler_options={"optimization_level": level})(1)
print("site", getattr(sys, "customized", False))
sys.exit(3)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("capture")
    (folder / "train.py").write_text(PROGRAM)
    (folder / "sitecustomize.py").write_text("import sys\nsys.customized = True\n")
    (folder / "é 1").mkdir()
    (folder / "é 1/jit_step.hlo").write_text("mine")
    return folder


@pytest.fixture(scope="module")
def capture(run, folder):
    def capture(*options):
        command = ("capture", *options, "--", sys.executable, "train.py")
        return run("hlo-lit", *command, cwd=folder, env={"PYTHONPATH": folder})

    return capture


@pytest.fixture(scope="module")
def first(capture):
    return capture("-o", "é 1", "--name=step")


def commands(result):
    return [
        shlex.split(line) for line in result.stderr.splitlines() if line.startswith("  hlo-opt")
    ]


def test_the_program_runs_as_it_would_alone(first, folder):
    assert (first.returncode, first.stdout) == (3, "site True\n"), first.stderr
    assert any((folder / "dump").glob("*jit_step*"))
    assert "warning" not in first.stderr


def test_each_module_comes_with_the_options_that_it_had(first, folder):
    cpu, disabled = ["--platform=cpu", "--target=host"], "--xla_disable_hlo_passes=cse,algsimp"
    # The number of devices sets that of the threads, and a module for one of them does not tell it.
    devices = "--xla_force_host_platform_device_count=2"
    options = '--compiler_options={"xla_cpu_ftz":false}'
    assert commands(first) == [
        ["hlo-opt", "é 1/jit_step.2.hlo", *cpu, "--device_assignment=1,0", disabled],
        ["hlo-opt", "é 1/jit_step.3.hlo", *cpu, options, devices, disabled],
    ]
    assert (folder / "é 1/jit_step.hlo").read_text() == "mine"
    assert ", 130, 131})" in (folder / "é 1/jit_step.2.hlo").read_text()


def test_the_printed_command_compiles_the_program(first, folder, run):
    output = output_of(run(*commands(first)[0], cwd=folder))
    assert " all-reduce(" in output
    assert "num_partitions=2" in output


def test_a_run_from_the_persistent_cache_saves_the_same_files(first, folder, capture):
    assert any((folder / "cache").glob("jit_step*"))
    second = capture("-o", "é 1")
    assert '--compiler_options={"optimization_level":"O1"}' in commands(second)[-1]
    files = [each[1] for each in commands(second)]
    assert files == ["é 1/jit_step.2.hlo", "é 1/jit_step.3.hlo", "é 1/jit_other.hlo"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--", "true"], 1, "the program compiled nothing with JAX"),
        (["--", "sh", "-c", "kill -TERM $$"], 128 + signal.SIGTERM, "ended with status 143"),
        (["--", "./absent"], 1, "cannot run ./absent: No such file"),
        ([], 1, "give the program after '--'"),
        (["--name=(", "--", "true"], 1, "--name=( is not a regex"),
        (["-o", "/dev/null/x", "--", "true"], 1, "cannot write in /dev/null/x"),
    ],
)
def test_nothing_saved_is_never_success(run, tmp_path, arguments, status, message):
    result = run("hlo-lit", "capture", "-o", "out", *arguments, cwd=tmp_path)
    assert result.returncode == status
    assert message in result.stderr


@pytest.mark.parametrize(
    ("device", "target"),
    [
        ("NVIDIA H100 80GB HBM3", "h100_sxm"),
        ("NVIDIA H200", "h200"),
        ("NVIDIA B200", "b200"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "rtx6000pro"),
        ("NVIDIA A10", None),
        ("NVIDIA L40", None),
        ("NVIDIA H200 NVL", None),
        ("AMD Instinct MI300X", "mi300"),
    ],
)
def test_a_device_is_known_by_the_name_that_its_driver_gives(device, target):
    assert gpu_named(device) == target


def test_a_module_that_had_a_profile_is_not_compiled_without_it(run, tmp_path):
    program = "import jax; jax.jit(abs, compiler_options={'fdo_profile': b'x'})(1)"
    command = ("capture", "-o", ".", "--", sys.executable, "-c", program)
    run("hlo-lit", *command, cwd=tmp_path, env={"JAX_PLATFORMS": "cpu"})
    assert "fdo_profile cannot be passed on" in error_of(run("hlo-opt", tmp_path / "jit_abs.hlo"))
