"""A target is the machine that JAX would find, whatever XLA's specification of it recorded."""

import functools
import re

import jax
import pytest
from compiles import compile_of, outcome_of
from helpers import ADD, cuda_release, output_of
from packaging.version import Version

import hlo_lit
from hlo_lit._client import Client
from hlo_lit._compile import jobs
from hlo_lit._request.compile import Compile

cuda, cuda12, rocm = pytest.mark.cuda, pytest.mark.cuda12, pytest.mark.rocm


@functools.cache
def told_of(target):
    return Client(Compile("gpu", target)).run(jobs.specification)


def field(target, name):
    """The first is that of the device."""
    return re.search(rf'\b{name}: "?([^"\n]*)', told_of(target))[1]


@cuda
@pytest.mark.parametrize("target", ["a100_pcie_80", "b200", "gb300", "l4", "rtx6000pro"])
def test_every_gpu_has_the_software_that_the_plugin_needs(target):
    """JAX refuses a cuDNN older than its own, which is 9.12, and has features that need 9.13."""
    fields = ("compile_time_toolkit_version", "runtime_version", "driver_version")
    # The CUDA_VERSION in each wheel's CudaExecutor::CreateDeviceDescription.
    built_with = "13.4.0" if cuda_release() >= Version("0.12.1") else "13.0.0"
    assert [field(target, each) for each in fields] == [built_with] * 3
    assert field(target, "dnn_version") == "9.13.0"


@cuda
def test_gpu_that_cuda_13_dropped_has_the_last_software_that_serves_it():
    assert field("v100", "runtime_version") == "12.9.0"
    assert field("v100", "dnn_version") == "9.10.2"


@cuda
@pytest.mark.parametrize("target", ["h100_pcie", "b300", "rtx6000pro"])
def test_code_from_hopper_on_is_for_that_very_chip(hlo_opt, target):
    """As in GetComputeCapability, of XLA's cuda_executor.cc."""
    ptx = output_of(hlo_opt(f"--target={target}", "--stage=ptx", stdin=ADD))
    assert re.search(r"(?m)^\.target sm_\d+a$", ptx)


@pytest.mark.parametrize(
    ("target", "gibibytes"),
    [
        pytest.param("l4", 22.03, marks=cuda),
        pytest.param("l40s", 44.39, marks=cuda),
        pytest.param("rtx4090", 23.52, marks=cuda),
        pytest.param("a100_pcie_80", 79.14, marks=cuda),
        pytest.param("h200", 139.80, marks=cuda),
        pytest.param("rtx6000pro", 94.97, marks=cuda),
        pytest.param("mi300", 191.98, marks=rocm),
    ],
)
def test_memory_is_what_the_driver_offers(target, gibibytes):
    assert int(field(target, "device_memory_size")) / 2**30 == pytest.approx(gibibytes, abs=0.01)


@pytest.mark.parametrize(
    ("target", "links"),
    [
        pytest.param("a100_sxm_80", ["12"], marks=cuda),
        pytest.param("a100_pcie_80", [], marks=cuda),
        pytest.param("mi350", ["7"], marks=rocm),
    ],
)
def test_only_gpus_on_a_board_have_links(target, links):
    assert re.findall(r"active_links: (\d+)", told_of(target)) == links


@cuda
def test_rates_are_those_that_the_release_gives_a_real_device():
    """XLA's table gained Ampere after 0.10.2, and takes every sm_8x for an A100."""
    is_in_table = cuda_release() >= Version("0.12.1")
    for target in ("a100_sxm_80", "l4"):
        assert ("matrix_unit_description" in told_of(target)) == is_in_table


@cuda
@pytest.mark.parametrize(("level", "is_chained"), [(4, True), (0, False)])
def test_collectives_are_chained_only_if_a_device_would_tune(hlo_opt, request, level, is_chained):
    module = request.config.rootpath / "testsuite/gpu/targets"
    module /= "convolution_fixes_the_order_of_collectives.hlo"
    text = output_of(hlo_opt(module, "--target=l4", f"--xla_gpu_autotune_level={level}"))
    assert ("control-predecessors" in text) == is_chained


@pytest.mark.parametrize(
    "target",
    [
        *(pytest.param(each, marks=cuda) for each in ("a6000", "b300", "h200", "rtx6000pro")),
        pytest.param("v100", marks=cuda12),
        pytest.param("mi300", marks=rocm),
    ],
)
def test_our_dump_is_known_for_its_target(tmp_path, target):
    outcome_of(ADD.encode(), f"--target={target}", "--stage=stats", f"--xla_dump_to={tmp_path}")
    assert compile_of(tmp_path).target == target


@cuda
def test_jax_hears_of_the_same_software_as_the_compiler():
    from jax._src.cudnn import fused_attention_stablehlo as attention

    before = attention.cuda_versions
    with hlo_lit.stand_in_devices("l4"):
        assert attention.check_cudnn_version() == 91300
        runtime = attention.cuda_versions.cuda_runtime_get_version()
    assert f"{runtime // 1000}.{runtime % 1000 // 10}.0" == field("l4", "runtime_version")
    assert attention.cuda_versions is before


@cuda
def test_jax_picks_the_solver_that_the_targets_toolkit_has(hlo):
    matrix = jax.ShapeDtypeStruct((8, 8), "float32")
    hlo.check(jax.numpy.linalg.eig, matrix, target="l4", checks="CHECK: cusolver_geev_ffi")
