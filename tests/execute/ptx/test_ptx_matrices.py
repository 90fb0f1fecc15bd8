"""Triton's products use the tensor cores' layouts, so XLA's evaluator can check ours."""

import re

import pytest
from compiles import outcome_of
from verdicts import entry, judged

from hlo_lit._execute.run_request import PtxFile

pytestmark = [pytest.mark.cuda, pytest.mark.slow]


def product(kind, result, depth, lhs=1, rhs=0, stages=1, tma="false"):
    """`lhs` and `rhs` are the contracting dimensions. The tiles do not divide the rows."""
    shapes = "[112,128]" if lhs else "[128,112]", "[64,128]" if rhs else "[128,64]"
    parameters = f"a = {kind}{shapes[0]} parameter(0)\n b = {kind}{shapes[1]} parameter(1)"
    tiles = f"""tiles {{ {parameters}
      ROOT c = {result}[112,64] dot(a, b), lhs_contracting_dims={{{lhs}}},
        rhs_contracting_dims={{{rhs}}}, backend_config={{sizes:[{depth}]}} }}"""
    body = f"""{parameters}
      ROOT c = {result}[112,64] fusion(a, b), kind=kCustom, calls=tiles, backend_config={{
        "fusion_backend_config":{{"kind":"__triton_nested_gemm_fusion","block_level_fusion_config":{{
        "output_tiles":[{{"sizes":[64,32]}}],"num_warps":4,"num_ctas":1,"num_stages":{stages},
        "is_tma_allowed":{tma}}}}}}}"""
    return entry(body, tiles)


CASES = [
    ("a100_pcie_80", product("f32", "f32", 32, stages=3), ["m16n8k8.row.col.f32.tf32", "cp.async"]),
    ("a100_pcie_80", product("f16", "f16", 16, lhs=0), ["m16n8k16", "trans.shared"]),
    ("a100_pcie_80", product("s8", "s32", 64, rhs=1), ["s32.s8.s8.s32"]),
    ("h100_sxm", product("f32", "f32", 32, stages=3), ["m64n32k8.f32.tf32"]),
    ("h100_sxm", product("bf16", "f32", 16, lhs=0, rhs=1), ["m64n32k16.f32.bf16"]),
    ("h100_sxm", product("s8", "s32", 64, rhs=1), ["m64n32k32.s32.s8"]),
    ("h100_sxm", product("bf16", "f32", 64, stages=3, tma="true"), ["bulk.tensor", "try_wait"]),
]


@pytest.mark.parametrize(("target", "module", "words"), CASES, ids=[a[2][0] for a in CASES])
def test_a_product_of_whole_numbers_is_exact(target, module, words):
    ptx = outcome_of(module.encode(), f"--target={target}", "--stage=ptx").text
    assert [each for each in words if each not in ptx] == []
    assert judged(module, f"--target={target}", values="ties").verdict == "agrees"


def test_a_product_needs_a_proxy_fence_after_the_stores_of_its_factors():
    module = product("bf16", "f32", 128)
    ptx = outcome_of(module.encode(), "--target=h100_sxm", "--stage=ptx").text
    ptx = re.sub(r"fence\.proxy\.async[^;]*;", "", ptx)
    fault = judged(module, "--target=h100_sxm", ptx=PtxFile("k.ptx", ptx)).report["fault"]
    assert re.search(r"wgmma.* with no fence\.proxy\.async between them", fault["message"])


def test_a_product_that_is_never_waited_for_is_a_race():
    module = product("bf16", "f32", 128)
    ptx = outcome_of(module.encode(), "--target=h100_sxm", "--stage=ptx").text
    # With no later store to shared memory, only the exit can show it.
    ptx = re.sub(r"wgmma\.wait_group.*", "ret;", ptx)
    fault = judged(module, "--target=h100_sxm", ptx=PtxFile("k.ptx", ptx)).report["fault"]
    assert "exits while its wgmma" in fault["message"]
