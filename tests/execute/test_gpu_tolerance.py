"""The bounds allow what a correct GPU does, and no more."""

import pytest
from verdicts import entry, judged

pytestmark = pytest.mark.cuda

A100 = "--target=a100_pcie_80"
DOT = """ROOT dot = f32[32,32] dot(f32[32,32] parameter(0), f32[32,32] parameter(1)),
  lhs_contracting_dims={1}, rhs_contracting_dims={0}"""


@pytest.mark.parametrize("factor", ["1.00097", "3.1e-41"], ids=["cut off", "denormal"])
def test_tf32_may_lose_all_but_ten_bits_of_each_factor(factor):
    run = judged(entry(DOT), A100, given={0: factor, 1: "1.00097"}, values="signed")
    assert run.verdict == "agrees" and float(run.report["results"][0]["largest_error"]) > 0


@pytest.mark.parametrize(("precision", "verdict"), [("default", "agrees"), ("highest", "differs")])
def test_only_a_dot_of_default_precision_may_do_so(precision, verdict):
    cut = "f32[32,32] reduce-precision(f32[32,32] parameter(0)), exponent_bits=8, mantissa_bits=10"
    after = entry(f"cut = {cut}\n" + DOT.replace("f32[32,32] parameter(0)", "cut"))
    module = entry(f"{DOT}, operand_precision={{{precision},{precision}}}")
    assert judged(module, after=after, dot_type="tf32", values="signed").verdict == verdict


def test_an_atomic_sum_may_flush_denormals():
    body = """ROOT s = f32[4] scatter(f32[4] parameter(0), s32[8,1] parameter(1),
      f32[8] parameter(2)), update_window_dims={}, inserted_window_dims={0},
      scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=add"""
    add = "add { ROOT c = f32[] add(f32[] parameter(0), f32[] parameter(1)) }"
    run = judged(entry(body, add), A100, given={0: "1e-39", 2: "2e-39"}, values="signed")
    # Older releases add in a loop around atom.cas, which loses nothing.
    loops = any(".cas" in each for each in run.report["ptx_instructions"])
    assert (run.verdict, run.report["results"][0]["largest_error"] == "0") == ("agrees", loops)


def test_a_kernel_whose_terms_cancel_is_settled_on_operands_of_its_own():
    body = """w = f32[16,32] parameter(1)
      thousand = f32[32,32] broadcast(f32[] constant(1000))
      large = f32[32,32] add(f32[32,32] parameter(0), thousand)
      balanced = f32[32,32] concatenate(w, f32[16,32] negate(w)), dimensions={0}
      held = (f32[32,32], f32[32,32]) opt-barrier((f32[32,32], f32[32,32]) tuple(large, balanced))
      x = f32[32,32] get-tuple-element(held), index=0
      y = f32[32,32] get-tuple-element(held), index=1
      ROOT dot = f32[32,32] dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}"""
    run = judged(entry(body), A100, values="signed")
    assert run.verdict == "agrees" and float(run.report["results"][0]["largest_error"]) > 0.1
