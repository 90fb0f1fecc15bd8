"""With --ptx, a run takes the user's kernels, and names the one that is wrong."""

import functools
import re

import pytest
from compiles import outcome_of
from verdicts import entry, judged

from hlo_lit import Error
from hlo_lit._execute.run_request import PtxFile

pytestmark = pytest.mark.cuda

A100, H100 = "--target=a100_pcie_80", "--target=h100_sxm"
# A barrier keeps the two kernels apart.
TWO_KERNELS = entry("""
  x = f32[64] parameter(0)
  y = f32[64] parameter(1)
  sum = f32[64] add(x, y), metadata={source_file="model.py" source_line=7}
  held = f32[64] opt-barrier(sum)
  ROOT product = f32[64] multiply(held, y), metadata={source_file="model.py" source_line=8}
""")
DOT = """
  x = f32[32,32] parameter(0)
  y = f32[32,32] parameter(1)
  dot = f32[32,32] dot(x, y), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  held = f32[32,32] opt-barrier(dot)
  ROOT tripled = f32[32,32] multiply(held, f32[32,32] broadcast(f32[] constant(3)))
"""


@functools.cache
def ptx_of(module):
    return outcome_of(module.encode(), A100, "--stage=ptx").text


def edited(module, old, new):
    text, count = re.subn(old, new, ptx_of(module), count=1)
    assert count
    return PtxFile("edited.ptx", text)


def test_the_first_wrong_kernel_is_named_with_its_python_line(hlo_lit, tmp_path):
    (tmp_path / "m.hlo").write_text(TWO_KERNELS)
    (tmp_path / "same.ptx").write_text("\ufeff" + ptx_of(TWO_KERNELS), newline="\r\n")
    done = hlo_lit("run", "m.hlo", "--ptx=same.ptx", "--", A100)
    assert done.returncode == 0 and "the PTX of 2 kernels (2 from --ptx)" in done.stdout
    (tmp_path / "k.ptx").write_text(edited(TWO_KERNELS, r"add(?=(\.rn)?\.f32)", "sub").text)
    done = hlo_lit("run", "m.hlo", "--ptx=k.ptx", "--", A100)
    assert done.returncode == 3 and done.stdout.splitlines()[-1].startswith("differs: ")
    assert re.search(r"the kernel of wrapped_add\S* is wrong: against its own HLO", done.stdout)
    assert re.search(r"wrapped_add\S* comes from model.py:7", done.stdout)


def test_a_bad_access_is_named_by_its_line_and_thread():
    file = edited(TWO_KERNELS, r"(st\.global\S+\s+\[%\w+)\]", r"\1+4]")
    fault = judged(TWO_KERNELS, A100, ptx=file).report["fault"]
    line = file.text[: file.text.index("+4]")].count("\n") + 1
    assert fault["kind"] == "out-of-bounds" and "in edited.ptx" in fault["message"]
    assert re.search(rf"line {line}\b.*\b63\b", fault["message"])


def test_a_dropped_store_is_found_without_a_reference():
    file = edited(TWO_KERNELS, r"(?s)(\.entry wrapped_add.*?)st\.global[^;]+;", r"\1")
    run = judged(TWO_KERNELS, A100, ptx=file, compare=False)
    assert run.verdict == "differs"
    assert re.search(r"must give wrapped_add.* nothing has written 256", run.failure().message)


def test_a_dependent_launch_needs_its_wait_for_the_kernel_before_it():
    def without_wait(kernel, *flags):
        ptx = outcome_of(TWO_KERNELS.encode(), H100, "--stage=ptx").text
        ptx, count = re.subn(rf"(?s)(\.entry {kernel}.*?)griddepcontrol\.wait;", r"\1", ptx)
        assert count == 1
        return judged(TWO_KERNELS, H100, *flags, ptx=PtxFile("k.ptx", ptx), values="signed")

    fault = without_wait("wrapped_multiply").report["fault"]
    assert fault["kind"] == "dependent-launch"
    assert re.search(r"may still write wrapped_add\S* there", fault["message"])
    assert without_wait("wrapped_add").verdict == "agrees"
    assert without_wait("wrapped_multiply", "--xla_gpu_enable_pdl=false").verdict == "agrees"


def test_a_tf32_dot_does_not_excuse_the_kernels_after_it():
    assert ".tf32" in ptx_of(entry(DOT))
    assert judged(entry(DOT), A100, values="signed").verdict == "agrees"
    # Three becomes 3.0001, which is well within what the dot may lose.
    file = edited(entry(DOT), "0f40400000", "0f404001A3")
    fault = judged(entry(DOT), A100, ptx=file, values="signed").report["fault"]
    assert (fault["kind"], "multiply" in fault["instruction"]) == ("kernel", True)
    assert judged(entry(DOT), A100, ptx=file, values="ties").verdict == "differs"


def test_a_kernel_that_keeps_a_loop_going_is_found():
    callees = """
      step { ROOT up = s32[] shift-right-logical(s32[] parameter(0), s32[] constant(1)) }
      more { ROOT is = pred[] compare(s32[] parameter(0), s32[] constant(0)), direction=LT }"""
    module = entry("ROOT w = s32[] while(s32[] parameter(0)), body=step, condition=more", callees)
    file = edited(module, r"shr\.u32", "shr.s32")
    fault = judged(module, A100, ptx=file, given={0: "-1"}).report["fault"]
    assert (fault["kind"], "shift" in fault["instruction"]) == ("kernel", True)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (r"add(?=(\.rn)?\.f32)", "frobnicate", "no answer: the kernel of wrapped_add.*frobnicate"),
        (r"entry wrapped_add\w*", "entry other", "has the kernel other, which nothing launches"),
        (r"(?s).*", "", "edited.ptx has no kernel"),
    ],
)
def test_ptx_that_cannot_be_run_gives_no_answer(old, new, said):
    with pytest.raises(Error, match=said):
        judged(TWO_KERNELS, A100, ptx=edited(TWO_KERNELS, old, new))


def test_ptx_is_refused_where_it_would_not_run():
    with pytest.raises(Error, match="--ptx needs a whole compile for an NVIDIA GPU"):
        judged(TWO_KERNELS, ptx=PtxFile("k.ptx", ptx_of(TWO_KERNELS)))
