"""What cannot be read or run gives no answer, by name. Nothing is skipped."""

import contextlib
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ptx_kernels import FIRST_LINE, kernel, launch

from hlo_lit._execute.ptx.errors import KernelFault, UnsupportedPtx

BODY = """mov.u32 %r3, tile; st.shared.v2.u32 [tile+8], {1, 2}; bar.sync 0;
{ .reg .b16 low, high; mov.b32 {low, high}, %t; cvt.rn.f32.u16 %r4, low; }
setp.lt.u32 %p1|%p2, %t, 9; @!%p1 bra skip; fma.rn.f32 %r4, %r4, 0f40000000, 1.5;
skip: shfl.sync.bfly.b32 %r5, %r4, 1, 31, -1; cvt.rzi.u32.f32 %r5, %r5;
st.global.u32 [%my_out], %r5;"""
TEXT = kernel(BODY, ".shared .align 8 .b8 tile[16];")
WANTED = [2 * (a ^ 1) + 1 if a ^ 1 < 9 else a ^ 1 for a in range(64)]
WORDS = re.findall(r"[\w%.]+|\s+|.", TEXT[TEXT.index(".shared") :])
HEAD = TEXT[: TEXT.index(".shared")]


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        (
            "tcgen05.fence::before_thread_sync;",
            "tcgen05.fence::before_thread_sync is not implemented",
        ),
        ("add.rn.oob.f32 %r1, %r1, %r1;", "add with .oob is not implemented"),
        ("ld.acquire.gpu.global.u32 %r1, [%in];", "ld with .acquire is not implemented"),
        ("mov.u32 %r1, %clock;", "%clock is neither declared nor implemented"),
        ("add.u32 %r1, %r1;", "with 2 operands"),
        ("add.u64 %d1, %r1, 1;", "a register of 32 bits cannot hold a .u64"),
        ("add.f32 %r1, %r1, 1;", "1 is not a value of type .f32"),
        ("call.uni missing;", "the function missing has no body"),
    ],
)
def test_it_is_refused_even_where_no_thread_reaches_it(statement, words):
    with pytest.raises(UnsupportedPtx, match=f"^line {FIRST_LINE + 1} .*{re.escape(words)}"):
        launch(kernel(f"ret;\n{statement}"))


def test_recursion_is_refused():
    with pytest.raises(UnsupportedPtx, match="recursion"):
        launch(kernel("call f;", ".func f() { call f; }"))


def test_each_module_of_a_listing_has_its_own_names():
    other = TEXT.replace("entry k", "entry other").replace("tile[16]", "tile[8]")
    assert launch(TEXT + other).tolist() == launch(other + TEXT).tolist() == WANTED


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.randoms(use_true_random=True))
def test_spaces_and_comments_change_nothing(rng):
    fillers = [" ", "\t", "\r\n", " // st.global.u32 [%out], 0; }\n", " /* { ;\n*/ "]
    text = "".join(rng.choice(fillers) if each.isspace() else each for each in WORDS)
    assert launch(HEAD + text).tolist() == WANTED


@settings(max_examples=400, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(st.integers(0, len(WORDS) - 1), st.sampled_from(["", *WORDS])),
        min_size=1,
        max_size=2,
    )
)
def test_spoiled_text_raises_only_our_own_errors(edits):
    words = dict(enumerate(WORDS)) | dict(edits)
    with contextlib.suppress(UnsupportedPtx, KernelFault):
        assert len(launch(HEAD + "".join(words.values()))) == 64
