"""What barriers alone do not order: the async proxy, an earlier kernel, and the lanes of a warp."""

import numpy
import pytest
from ptx_kernels import buffer_of, kernel, launch

from hlo_lit._execute.ptx.arguments import TensorMap
from hlo_lit._execute.ptx.errors import KernelFault

NUMBERS = numpy.arange(64, dtype="u4")
STORE = "st.shared.u32 [%r4], %t;"
COPY, COPIED = "cp.async.ca.shared.global [%r4], [%my_out], 4;", "cp.async.wait_all;"
FENCE = "fence.proxy.async.shared::cta;"
BARRIER = "bar.sync 0;"
WAIT = "griddepcontrol.wait;"
FIRST_WARP = "setp.lt.u32 %p1, %t, 32;"  # It sets %p1.


def stored_in_bulk(steps):
    body = f"""mov.u32 %r3, tile; mad.lo.u32 %r4, %t, 4, %r3; {FIRST_WARP} {" ".join(steps)}
        setp.ne.u32 %p2, %t, 0; @%p2 ret; mov.b64 %d1, in;
        cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%d1, {{0}}], [tile];
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    text = kernel(body, ".shared .align 256 .b8 tile[256];")
    result = buffer_of(0 * NUMBERS)._replace(writable=True)
    tensor = TensorMap(result, 4, (64,), (), (64,), (1,), 0)
    launch(text.replace(".u64 in,", ".align 64 .b8 in[128],"), tensor, out=NUMBERS)
    return result.allocation.data.view("u4").tolist()


@pytest.mark.parametrize(
    "steps",
    [
        (STORE, FENCE, BARRIER),
        (STORE, BARRIER, "@%p1", FENCE),
        (STORE, BARRIER, "@!%p1", FENCE, BARRIER),
        (COPY, COPIED, FENCE, BARRIER),
    ],
    ids=["by the writers", "by the reader", "by another warp", "after a cp.async"],
)
def test_a_proxy_fence_may_stand_anywhere_between_a_store_and_a_bulk_copy(steps):
    assert stored_in_bulk(steps) == NUMBERS.tolist()


@pytest.mark.parametrize(
    "steps",
    [
        (STORE, BARRIER),
        (FENCE, STORE, BARRIER),
        (STORE, "@%p1", FENCE, BARRIER),
        (STORE, BARRIER, "@!%p1", FENCE),
        (STORE, "fence.proxy.async.global;", BARRIER),
        (STORE, "fence.acq_rel.cta;", BARRIER),
        (COPY, FENCE, COPIED, BARRIER),
    ],
    ids=["none", "too early", "one writer", "not ordered", "global", "no proxy", "in flight"],
)
def test_no_other_fence_serves(steps):
    with pytest.raises(KernelFault, match=r"cp\.async\.bulk.* with no fence\.proxy\.async between"):
        stored_in_bulk(steps)


def after_a_kernel(body, writes, offset=0):
    """The earlier kernel works on the 256 bytes at `offset`, and this one on the first 256."""
    both = buffer_of(numpy.arange(128, dtype="u4"))._replace(size=256, writable=True)
    earlier = both._replace(name="theirs", offset=offset, writable=writes)
    launch(kernel(f"{FIRST_WARP} {body}"), both, in_use=[earlier])


LOAD, OVERWRITE = "ld.global.u32 %r7, [%my_in];", "st.global.u32 [%my_in], 0;"


@pytest.mark.parametrize(
    ("sound", "early", "said"),
    [
        ((WAIT + LOAD, True), (LOAD + WAIT, True), "reads input .* may still write theirs"),
        ((LOAD, False), (OVERWRITE, False), "writes input .* may still read theirs"),
        ((LOAD, True, 256), (LOAD, True, 252), r"thread \(63, "),
        ((f"@%p1 {WAIT} {BARRIER} {LOAD}", True), (f"@%p1 {WAIT} {LOAD}", True), r"thread \(32, "),
        ((WAIT + LOAD, True), (f"griddepcontrol.launch_dependents; {LOAD}", True), "no griddep"),
    ],
    ids=["late", "overwritten", "by the byte", "through a barrier", "not a wait"],
)
def test_a_thread_waits_before_it_touches_what_an_earlier_kernel_uses(sound, early, said):
    after_a_kernel(*sound)
    with pytest.raises(KernelFault, match=said):
        after_a_kernel(*early)


def swapped_in_place(between, store="st.global.u32 [%my_out], %r2;"):
    body = f"""xor.b32 %r1, %t, 1; mad.wide.u32 %d1, %r1, 4, %out; ld.global.u32 %r2, [%d1];
        {between} {store}"""
    return launch(kernel(body), out=NUMBERS).tolist()


def test_an_update_in_place_races_with_a_lane_that_uses_the_old_value():
    with pytest.raises(KernelFault, match=r"\(0, 0, 0\) overwrites, .* thread \(1, 0, 0\) .* read"):
        swapped_in_place("")


@pytest.mark.parametrize(
    "between", ["bar.warp.sync -1;", "shfl.sync.bfly.b32 %r2, %r2, 0, 31, -1;"]
)
def test_lanes_that_meet_have_done_their_loads(between):
    assert swapped_in_place(between) == (NUMBERS ^ 1).tolist()


def test_other_lanes_may_load_what_one_updates_if_they_drop_it():
    body = """setp.eq.u32 %p1, %t, 0; ld.global.u32 %r1, [%out]; add.u32 %r1, %r1, 1;
        @%p1 st.global.u32 [%out], %r1;"""
    assert launch(kernel(body), threads=32, out=numpy.array([5], "u4")).tolist() == [6]


def test_lanes_may_each_update_their_own_bits_of_a_word():
    body = """shl.b32 %r1, 1, %t; ld.global.u32 %r2, [%out]; and.b32 %r2, %r2, %r1;
        red.global.xor.b32 [%out], %r2;"""
    assert launch(kernel(body), threads=32, out=numpy.array([0xF0F], "u4")).tolist() == [0]
