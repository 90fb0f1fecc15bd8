"""JAX answers for stand-ins however it is asked, and as ever once their block has ended."""

import sys
import types

import jax
import jax.numpy as jnp
import pytest
from jax.extend.backend import backends, get_backend, get_default_device

import hlo_lit

pytestmark = pytest.mark.cuda


@jax.jit
def by_backend(x):
    return x + (jax.default_backend() == "gpu")


def answers():
    return {
        "processes": jax.process_count(),
        "local": {each.platform for each in jax.local_devices()},
        "imported": (get_backend().platform, get_default_device().platform, [*backends()][-1]),
        "traced": int(by_backend(0)),
        "exported": jax.export.export(by_backend)(0).platforms,
    }


def test_cached_and_imported_answers_follow_the_block():
    # With JAX's default device alike in both, only the block can tell the traces apart.
    with jax.default_device(jax.devices()[0]):
        before = answers()
        with hlo_lit.stand_in_devices("h100_sxm", "4x1x8"):
            assert answers() == {
                "processes": 4,
                "local": {"gpu"},
                "imported": ("gpu", "gpu", "cuda"),
                "traced": 1,
                "exported": ("cuda",),
            }
            hlo_lit.lower(by_backend, 0, platform="cpu")
            with hlo_lit.stand_in_devices("b200", "2x1x8"):
                assert (jax.process_count(), get_default_device().device_kind) == (2, "NVIDIA B200")
            assert jax.process_count() == 4
        assert answers() == before
    assert (before["processes"], before["local"], before["traced"]) == (1, {"cpu"}, 0)


def test_versions_reach_a_module_whenever_it_imports_them(monkeypatch):
    def imported(name):
        monkeypatch.setitem(sys.modules, name, module := types.ModuleType(name))
        exec("from jax._src.lib import cuda_versions", vars(module))
        return module

    early = imported("early")
    before = early.cuda_versions
    with pytest.raises(ZeroDivisionError), hlo_lit.stand_in_devices("b200"):
        late = imported("late")
        for each in (early.cuda_versions, late.cuda_versions):
            assert each.cuda_compute_capability(0) == 100
            assert get_backend().platform_version.endswith(f"a {each.cuda_runtime_get_version()}")
        raise ZeroDivisionError
    assert early.cuda_versions is late.cuda_versions is before


def test_eig_goes_to_cusolver(hlo):
    hlo.check(jnp.linalg.eig, jnp.ones((8, 8)), target="h100_sxm", checks="CHECK: cusolver_geev")


@pytest.mark.skipif(jax.__version_info__ < (0, 12, 2), reason="this JAX has no gpu_info")
def test_pallas_is_told_of_the_gpu():
    from jax._src import gpu_info

    with hlo_lit.stand_in_devices("b200"):
        assert gpu_info.get_gpu_info().compute_capability == 100
    assert not gpu_info.is_gpu_device()
