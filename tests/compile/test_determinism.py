"""The same module, flags and target give the same bytes, whatever the run or the host."""

import os

import pytest
from helpers import every_stage, output_of

# Several kernels, which threads finish in any order. On a CPU the first is split among cores.
KERNELS = """\
HloModule kernels

sum {
  p = f32[] parameter(0)
  q = f32[] parameter(1)
  ROOT s = f32[] add(p, q)
}

ENTRY main {
  large = f32[2048,2048] parameter(0)
  small = f32[32,64] parameter(1)
  whole = s32[128] parameter(2)
  grown = f32[2048,2048] exponential(large)
  zero = f32[] constant(0)
  sums = f32[32] reduce(small, zero), dimensions={1}, to_apply=sum
  square = s32[128] multiply(whole, whole)
  ROOT all = (f32[2048,2048], f32[32], s32[128]) tuple(grown, sums, square)
}
"""


def one_core():
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


@pytest.mark.slow
@every_stage
def test_output_is_the_same_on_every_run_and_on_one_core(hlo_opt, platform, stage):
    options = (f"--platform={platform}", f"--stage={stage}")
    first = output_of(hlo_opt(*options, stdin=KERNELS))
    elsewhere = {"PYTHONHASHSEED": 1, "TZ": "FAR-11", "LC_ALL": "C"}
    assert output_of(hlo_opt(*options, stdin=KERNELS, env=elsewhere)) == first
    assert output_of(hlo_opt(*options, stdin=KERNELS, preexec_fn=one_core)) == first


def test_only_the_host_target_follows_the_core_count(hlo_opt):
    def partitioned(*options):
        result = hlo_opt("--platform=cpu", *options, stdin=KERNELS, preexec_fn=one_core)
        return '"outer_dimension_partitions":["' in output_of(result)

    assert partitioned()
    assert not partitioned("--target=host")


@pytest.fixture
def broken_toolkit(tmp_path):
    """A CUDA toolkit whose programs fail, and leave a file named `used`."""
    for name in ("bin/ptxas", "bin/nvlink", "bin/fatbinary", "nvvm/libdevice/libdevice.10.bc"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n: > '{tmp_path}/used'\nexit 1\n")
        path.chmod(0o755)
    return tmp_path


@pytest.mark.cuda
def test_system_cuda_is_not_used(hlo_opt, broken_toolkit):
    expected = output_of(hlo_opt("--stage=ptx", stdin=KERNELS))
    assert expected.count(".entry ") >= 3
    env = dict.fromkeys(("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDA_DIR"), broken_toolkit)
    env["PATH"] = f"{broken_toolkit}/bin:{os.environ['PATH']}"
    result = hlo_opt("--stage=ptx", stdin=KERNELS, env=env, cwd=broken_toolkit)
    assert output_of(result) == expected
    assert not (broken_toolkit / "used").exists()


@pytest.mark.cuda
def test_toolkit_named_by_the_flag_is_used(hlo_opt, broken_toolkit):
    hlo_opt("--stage=ptx", f"--xla_gpu_cuda_data_dir={broken_toolkit}", stdin=KERNELS)
    assert (broken_toolkit / "used").exists()
