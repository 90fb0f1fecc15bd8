"""Each fault is reported with its line and thread, and the same kernel without it runs."""

import numpy
import pytest
from ptx_kernels import FIRST_LINE, buffer_of, kernel, launch

from hlo_lit._execute.ptx.arguments import TensorMap
from hlo_lit._execute.ptx.errors import KernelFault

TILE = ".shared .align 256 .b8 tile[256]; .shared .align 8 .b64 ready;"
# Each thread's own word of the tile is at %r4, and its mirror's at %r5.
PLACES = "mov.u32 %r3, tile; mad.lo.u32 %r4, %t, 4, %r3; xor.b32 %r5, %r4, 252;"
MIRROR = f"""{PLACES} ld.global.u32 %r7, [%my_in]; setp.lt.u32 %p1, %t, 32; setp.ne.u32 %p2, %t, 9;
st.shared.u32 [%r4], %r7;
bar.sync 0;
ld.shared.u32 %r8, [%r5];
barrier.sync 1, 64;
st.shared.u32 [%r4], 0;
st.global.u32 [%my_out], %r8;"""
COPY = f"""{PLACES}
cp.async.ca.shared.global [%r4], [%my_in], 4;
cp.async.commit_group; cp.async.wait_group 0;
bar.sync 0;
ld.shared.u32 %r8, [%r5];
st.global.u32 [%my_out], %r8;"""
BULK = f"""{PLACES} setp.eq.u32 %p1, %t, 0; mov.b64 %d1, in; cvta.param.u64 %d1, %d1;
@%p1 mbarrier.init.shared.b64 [ready], 1; bar.sync 0;
@%p1 mbarrier.arrive.expect_tx.shared.b64 _, [ready], 256;
@%p1 cp.async.bulk.tensor.1d.shared::cta.global.mbarrier::complete_tx::bytes
  [tile], [%d1, {{0}}], [ready];
again: mbarrier.try_wait.parity.shared.b64 %p2, [ready], 0; @!%p2 bra again;
ld.shared.u32 %r8, [%r5];
st.global.u32 [%my_out], %r8;"""
MIRRORED = list(range(63, -1, -1))


def run(body):
    text = kernel(body, TILE)
    if "bulk" not in body:
        return launch(text).tolist()
    tensor = TensorMap(buffer_of(numpy.arange(64, dtype="u4")), 4, (64,), (), (64,), (1,), 0)
    text = text.replace(".u64 in,", ".align 64 .b8 in[128],")
    return launch(text, tensor).tolist()


@pytest.mark.parametrize("body", [MIRROR, COPY, BULK], ids=["mirror", "copy", "bulk"])
def test_the_kernels_are_right_as_they_stand(body):
    assert run(body) == MIRRORED


SLIPS = {
    "past the input": (MIRROR, "[%my_in]", "[%my_in+4]",
        "out-of-bounds", 0, "(63, 0, 0) of block (0, 0, 0) reads 4 bytes at offset 256 of input"),
    "before the output": (MIRROR, "[%my_out]", "[%my_out+-4]",
        "out-of-bounds", 6, "writes 4 bytes at offset -4 of output"),
    "into the input": (MIRROR, "[%my_out]", "[%my_in]", "out-of-bounds", 6, "may only read"),
    "no pointer": (MIRROR, "[%my_out]", "[16]", "out-of-bounds", 6, "0x10 is in no buffer"),
    "past the tile": (MIRROR, "[%r5]", "[%r5+4]",
        "out-of-bounds", 3, "at offset 256 of tile in shared memory"),
    "misaligned": (MIRROR, "[%my_in]", "[%my_in+2]", "misaligned", 0, "2 past a multiple of 4"),
    "the output is read": (MIRROR, "[%my_in]", "[%my_out]",
        "unwritten", 0, "bytes of output that nobody wrote"),
    "one does not store": (MIRROR, "st.shared.u32 [%r4], %r7", "@%p2 st.shared.u32 [%r4], %r7",
        "unwritten", 3, "thread (54, 0, 0)"),
    "read after write": (MIRROR, "bar.sync 0;", "",
        "race", 3, f"thread (63, 0, 0) of block (0, 0, 0) wrote at line {FIRST_LINE + 1}"),
    "a warp's barrier is not enough": (MIRROR, "bar.sync 0;", "bar.warp.sync -1;",
        "race", 3, "no barrier"),
    "write after read": (MIRROR, "barrier.sync 1, 64;", "",
        "race", 5, f"read at line {FIRST_LINE + 3}"),
    "two writes at once": (MIRROR, "[%my_out]", "[%out]", "race", 6, "overwrites, in output,"),
    "a warp skips the barrier": (MIRROR, "bar.sync 0;", "@%p1 bar.sync 0;",
        "race", 3, "no barrier"),
    "a warp leaves": (MIRROR, "bar.sync 0;", "@%p1 ret; bar.sync 0;",
        "barrier", 2, "thread (32, 0, 0) of block (0, 0, 0) waits for ever"),
    "a lane leaves": (MIRROR, "bar.sync 0;", "@!%p2 ret; bar.sync 0;",
        "barrier", 2, "others of its warp do not"),
    "too many are awaited": (MIRROR, "1, 64", "1, 96", "barrier", 4, "waits for ever"),
    "trap": (MIRROR, "bar.sync 0;", "@!%p2 trap;", "trap", 2, "thread (9, 0, 0)"),
    "a copy is not waited for": (COPY, "wait_group 0", "wait_group 1", "race", 4, "no wait"),
    "a copy is not committed": (COPY, "cp.async.commit_group;", "", "race", 4, "no wait"),
    "a copy is waited for by its thread alone": (COPY, "bar.sync 0;", "", "race", 4, "no barrier"),
    "the wrong phase": (BULK, "[ready], 0;", "[ready], 1;", "barrier", 5, "waits for ever"),
    "a bulk copy is not waited for": (BULK, "again:", "again: //", "race", 6, "a bulk copy wrote"),
    "bytes that never come": (BULK, "256;", "512;", "barrier", 5, "waits for ever"),
    "an init is not waited for": (BULK, "bar.sync 0;", "", "race", 5, "no barrier"),
    "no init": (BULK, "@%p1 mbarrier.init.shared.b64 [ready], 1;", "",
        "barrier", 2, "not initialized"),
}  # fmt: skip


@pytest.mark.parametrize("slip", SLIPS)
def test_a_slip_is_reported(slip):
    body, old, new, kind, line, words = SLIPS[slip]
    with pytest.raises(KernelFault) as caught:
        run(body.replace(old, new))
    assert (caught.value.kind, str(caught.value).split()[1]) == (kind, str(FIRST_LINE + line))
    assert words in str(caught.value)


def test_an_unwritten_value_may_be_read_and_dropped():
    body = MIRROR.replace("st.shared.u32 [%r4], %r7", "@%p2 st.shared.u32 [%r4], %r7")
    body = body.replace(
        "st.global", "setp.eq.u32 %p3, %t, 54; selp.b32 %r8, 9, %r8, %p3; st.global"
    )
    assert run(body) == MIRRORED


def test_threads_may_store_one_value_together():
    assert launch(kernel("st.global.u32 [%out], 7;"), blocks=2, out=4).tolist() == [7]


def test_a_thread_that_reads_last_still_races_with_an_earlier_reader():
    body = """setp.eq.u32 %p1, %t, 0; setp.eq.u32 %p2, %t, 40;
        @%p1 ld.global.u32 %r1, [%out];
        @%p2 ld.global.u32 %r1, [%out];
        @%p2 st.global.u32 [%out], 1; @%p1 st.global.u32 [%out+4], %r1;"""
    with pytest.raises(KernelFault, match=r"what thread \(0, 0, 0\) of block \(0, 0, 0\) read"):
        launch(kernel(body), out=numpy.zeros(2, "u4"))


def test_other_warps_may_load_what_one_thread_updates_if_they_drop_it():
    body = """setp.eq.u32 %p1, %t, 0; ld.global.u32 %r1, [%out];
        shfl.sync.down.b32 %r1, %r1, 1, 31, -1; add.u32 %r1, %r1, 1;
        @%p1 st.global.u32 [%out], %r1;"""
    assert launch(kernel(body), out=numpy.array([5], "u4")).tolist() == [6]


def test_an_update_in_place_races_with_a_warp_that_uses_the_old_value():
    body = """xor.b32 %r1, %t, 63; mad.wide.u32 %d1, %r1, 4, %out; ld.global.u32 %r2, [%d1];
        st.global.u32 [%my_out], %r2;"""
    with pytest.raises(KernelFault, match=f"read at line {FIRST_LINE}, with no barrier") as caught:
        launch(kernel(body), out=numpy.arange(64, dtype="u4"))
    assert caught.value.kind == "race"


@pytest.mark.parametrize("blocks", [2, 300], ids=["run together", "run apart"])
def test_no_barrier_orders_two_blocks(blocks):
    body = f"""setp.eq.u32 %p1, %t, 0; setp.eq.u32 %p2, %t, {64 * blocks - 1};
        @%p1 st.global.u32 [%out], 1; bar.sync 0; @%p2 ld.global.u32 %r1, [%out];"""
    with pytest.raises(KernelFault, match=rf"block \({blocks - 1}, 0, 0\) reads, in output, what"):
        launch(kernel(body), blocks=blocks)


def test_a_shuffle_from_a_lane_that_does_not_exist_is_unwritten():
    body = "shfl.sync.down.b32 %r1, %t, 1, 31, -1; st.global.u32 [%my_out], %r1;"
    with pytest.raises(KernelFault, match=r"thread \(19, 0, 0\) .* a lane that takes no part"):
        launch(kernel(body), threads=20)


def test_an_atomic_may_swap_the_word_around_a_short_buffer_but_not_change_it():
    body = "atom.global.or.b32 %r1, [%out], {};"
    assert launch(kernel(body.format(0x0201)), out=numpy.zeros(2, "u1"), dtype="u1").tolist() == [
        1,
        2,
    ]
    with pytest.raises(KernelFault, match="after the end of output"):
        launch(kernel(body.format(0x800000)), out=numpy.zeros(2, "u1"))


def test_a_launch_needs_the_threads_that_the_kernel_requires():
    with pytest.raises(KernelFault, match=r"does not allow blocks of \(64, 1, 1\)"):
        launch(kernel("").replace("out)", "out) .reqntid 128, 1, 1"))


def test_a_widened_load_reads_only_the_bytes_of_its_mask():
    body = '.pragma "used_bytes_mask {}"; ld.global.b32 %r1, [%in]; st.global.b16 [%out], %r1;'
    given = {"values": numpy.array([1, 2, 3], "u1"), "out": 2, "dtype": "u1"}
    assert launch(kernel(body.format("0x7")), **given).tolist() == [1, 2]
    with pytest.raises(KernelFault, match="at offset 3 of input, which has 3"):
        launch(kernel(body.format("0xb")), **given)


def test_a_clusters_barrier_orders_its_own_blocks_alone():
    def exchanged(flip):
        body = f"""st.global.u32 [%my_out], %t; barrier.cluster.arrive; barrier.cluster.wait;
            xor.b32 %r1, %t, {flip}; mad.wide.u32 %d1, %r1, 4, %out; ld.global.u32 %r2, [%d1];
            st.global.u32 [%my_out+1024], %r2;"""
        text = kernel(body).replace("out)", "out) .reqnctapercluster 2, 1, 1")
        return launch(text, blocks=4, out=2048)[256:].tolist()

    assert exchanged(127) == [each ^ 127 for each in range(256)]
    with pytest.raises(
        KernelFault, match=r"block \(0, 0, 0\) reads, .* of block \(2, 0, 0\) wrote"
    ):
        exchanged(128)


def test_a_thread_waits_for_its_bulk_store_before_it_exits():
    body = f"""{PLACES} st.shared.u32 [%r4], %t; fence.proxy.async; bar.sync 0;
        setp.ne.u32 %p1, %t, 0; @%p1 ret;
        mov.b64 %d1, in; cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%d1, {{0}}], [tile];
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    text = kernel(body, TILE).replace(".u64 in,", ".align 64 .b8 in[128],")
    result = buffer_of(numpy.zeros(64, "u4"))._replace(writable=True)
    tensor = TensorMap(result, 4, (60,), (), (64,), (1,), 0)
    launch(text, tensor)
    assert result.allocation.data.view("u4").tolist() == [*range(60), 0, 0, 0, 0]
    with pytest.raises(KernelFault, match="exits while its bulk copy"):
        launch(text.replace("wait_group 0", "wait_group 1"), tensor)


def test_an_atomic_sum_needs_its_shared_memory_written():
    body = """atom.shared.add.u32 %r1, [tile], 1; bar.sync 0;
        ld.shared.u32 %r1, [tile]; st.global.u32 [%my_out], %r1;"""
    assert run(f"st.shared.u32 [tile], 0; bar.sync 0; {body}") == [64] * 64
    with pytest.raises(KernelFault, match=r"atom\.shared.* nobody wrote, and the result depends"):
        run(body)
