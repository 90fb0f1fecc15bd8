"""--as-fusion gives an emitter the computation as it was written."""

import json

import pytest
from compiles import outcome_of
from verdicts import entry, judged

# The passes would fold it away. Its names are those that the new entry would like.
TWICE_NEGATED = entry("""
  x = f32[8,16] parameter(0)
  x_outer = f32[8,16] negate(x)
  ROOT fusion = f32[8,16] negate(x_outer)CONFIG
""")
TILING = {
    "output_tiles": [{"sizes": ["2", "16"]}],
    "num_warps": "2",
    "num_ctas": 1,
    "num_stages": 1,
}
TRITON = {"fusion_backend_config": {"kind": "__triton", "block_level_fusion_config": TILING}}


@pytest.mark.parametrize("platform", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_lone_computation_becomes_one_kernel(platform):
    module, flags = TWICE_NEGATED.replace("CONFIG", ""), (f"--platform={platform}", "--as-fusion")
    text = outcome_of(module.encode(), *flags).text
    assert text.count(" negate(") == 2 and text.count("kind=kLoop, calls=%main") == 1
    assert outcome_of(text.encode(), *flags).text == text
    run = judged(module, *flags)
    assert (run.verdict, run.executed) == ("agrees", True)


@pytest.mark.cuda
def test_the_backend_config_chooses_the_emitter_and_its_tiles():
    module = TWICE_NEGATED.replace("CONFIG", f", backend_config={json.dumps(TRITON)}")
    assert "tensor<2x16x" in outcome_of(module.encode(), "--as-fusion", "--stage=ttir").text
    assert judged(module, "--platform=cuda", "--as-fusion").report["ran"]["ptx"] == 1


@pytest.mark.parametrize("platform", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_narrow_elements_are_packed_though_no_pass_has_said_so(platform):
    module = entry("ROOT narrow = s4[6] convert(s8[6] parameter(0))")
    assert judged(module, f"--platform={platform}", "--as-fusion").verdict == "agrees"
