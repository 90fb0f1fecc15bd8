"""Branches, calls, warps and atomics, held to NumPy."""

import numpy
import pytest
from ptx_kernels import kernel, launch

THREAD = numpy.arange(64)
LANE = THREAD % 32


def stored(body, declarations="", **options):
    return launch(
        kernel(f"{body}\nst.global.u32 [%my_out], %r9;", declarations), **options
    ).tolist()


def test_each_thread_loops_as_long_as_it_needs():
    body = """add.u32 %r1, %t, 1; mov.u32 %r9, 0; bra test;
    odd: mad.lo.u32 %r1, %r1, 3, 1; bra next;
    test: setp.eq.u32 %p1, %r1, 1; @%p1 bra done;
        and.b32 %r2, %r1, 1; setp.eq.u32 %p2, %r2, 1; @%p2 bra odd; shr.u32 %r1, %r1, 1;
    next: add.u32 %r9, %r9, 1; bra test;
    done:"""

    def steps(number):
        return 0 if number == 1 else 1 + steps(3 * number + 1 if number % 2 else number // 2)

    assert stored(body, threads=50, blocks=3) == [steps(each + 1) for each in range(150)]


def test_a_warp_waits_for_lanes_that_went_through_code_at_the_end():
    body = """setp.lt.u32 %p1, %t, 5; mov.u32 %r1, %t; @%p1 bra cold;
    join: shfl.sync.idx.b32 %r9, %r1, 0, 31, -1; st.global.u32 [%my_out], %r9; ret;
    cold: mov.u32 %r1, 100; bra join;"""
    assert launch(kernel(body)).tolist() == [100] * 32 + [32] * 32


def test_a_copy_of_a_register_does_not_change_with_it():
    body = "setp.lt.u32 %p1, %t, 9; @%p1 mov.u32 %t, 1; mov.u32 %r9, %t; @%p1 mov.u32 %t, 2;"
    assert stored(body) == numpy.where(THREAD < 9, 1, THREAD).tolist()


def test_a_call_has_its_own_names_and_may_return_early():
    function = """.func (.param .b32 result) f(.param .b32 x) { .reg .b32 %t; .reg .pred %p1;
        ld.param.b32 %t, [x]; st.param.b32 [result], 0; setp.lt.u32 %p1, %t, 7; @%p1 ret;
        mul.lo.u32 %t, %t, %t; st.param.b32 [result], %t; ret; }"""
    body = """{ .param .b32 a; .param .b32 b; st.param.b32 [a], %t; call.uni (b), f, (a);
        ld.param.b32 %r1, [b]; } add.u32 %r9, %r1, %t;"""
    assert stored(body, function) == (THREAD + (THREAD >= 7) * THREAD**2).tolist()


def test_a_table_of_branches_and_a_table_of_constants():
    body = """and.b32 %r1, %t, 1; list: .branchtargets a, b; brx.idx %r1, list;
    a: ld.global.u32 %r9, [table+4]; bra done;
    b: ld.global.u32 %r9, [table+8];
    done:"""
    assert stored(body, ".global .u32 table[3] = {5, 0x10};") == [16, 0] * 32


def test_a_generic_address_reaches_each_threads_own_local_memory():
    body = """.local .u32 mine; cvta.local.u64 %d1, mine; setp.lt.u32 %p1, %t, 3;
        selp.b64 %d1, %my_in, %d1, %p1; add.u32 %r1, %t, 100; st.local.u32 [mine], %r1;
        ld.u32 %r9, [%d1];"""
    assert stored(body) == (THREAD + 100 * (THREAD >= 3)).tolist()


@pytest.mark.parametrize(
    ("instruction", "wanted"),
    [
        ("shfl.sync.bfly.b32 %r9, %t, 5, 31", THREAD ^ 5),
        ("shfl.sync.down.b32 %r9, %t, 3, 31", THREAD + 3 * (LANE < 29)),
        ("shfl.sync.up.b32 %r9, %t, 3, 0", THREAD - 3 * (LANE >= 3)),
        # As CUDA's __shfl_sync and __shfl_down_sync with a width of 8.
        ("shfl.sync.idx.b32 %r9, %t, 10, 0x181f", THREAD // 8 * 8 + 2),
        ("shfl.sync.down.b32 %r9, %t, 3, 0x181f", THREAD + 3 * (THREAD % 8 < 5)),
        ("redux.sync.add.s32 %r9, %t", THREAD.reshape(2, 32).sum(1).repeat(32)),
        (
            "setp.lt.u32 %p1, %t, 35; vote.sync.ballot.b32 %r9, %p1",
            numpy.repeat([2**32 - 1, 7], 32),
        ),
        ("elect.sync %r9|%p1", 0 * THREAD),
    ],
)
def test_lanes_exchange_values(instruction, wanted):
    assert stored(f"{instruction}, -1;") == wanted.tolist()


def test_atomics_take_turns():
    body = """atom.global.add.u32 %r1, [%out], 1;
        mad.wide.u32 %d1, %r1, 4, %out; st.global.u32 [%d1+4], 1;"""
    assert launch(kernel(body), blocks=2, out=numpy.zeros(129, "u4")).tolist() == [128] + [1] * 128


def test_a_loop_around_a_swap_loses_no_update():
    body = """and.b32 %r1, %t, 3; mad.wide.u32 %d1, %r1, 4, %out; ld.global.u32 %r2, [%d1];
    again: add.u32 %r3, %r2, %t; atom.global.cas.b32 %r4, [%d1], %r2, %r3;
        setp.ne.u32 %p1, %r4, %r2; mov.u32 %r2, %r4; @%p1 bra again;"""
    got = launch(kernel(body), out=numpy.zeros(4, "u4"))
    assert got.tolist() == THREAD.reshape(-1, 4).sum(0).tolist()


def test_cp_async_fills_what_it_does_not_read_with_zeros():
    body = """mov.u32 %r1, tile; mad.lo.u32 %r1, %t, 4, %r1;
        cp.async.ca.shared.global [%r1], [%my_in], 4, %t; cp.async.wait_all;
        ld.shared.u32 %r9, [%r1];"""
    got = stored(
        body, ".extern .shared .b8 tile[];", values=numpy.full(20, 255, "u1"), threads=5, shared=20
    )
    assert got == [0, 0xFF, 0xFFFF, 0xFFFFFF, 0xFFFFFFFF]
