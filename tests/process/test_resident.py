"""Workers that stay for many jobs."""

import os
import signal
import threading

import pytest
from compiles import outcome_of
from helpers import ADD, CRASH_FLAGS, DOUBLE_NEGATION

from hlo_lit._client import Client, Sinks
from hlo_lit._process import resident
from hlo_lit._request.compile import Compile
from hlo_lit.tools._cli import parallel


@pytest.fixture(autouse=True)
def _no_files_left(scratch, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(scratch))


def own_pid(_session):
    return os.getpid()


def worker():
    """The one that would take the next job of this file."""
    return Client(Compile("cpu")).run(own_pid)


def compiled(module, *flags):
    return outcome_of(module.encode(), "--platform=cpu", *flags)


def test_a_worker_is_shared_unless_a_fresh_one_is_asked_for():
    first = worker()
    assert compiled(ADD[:-5]).failure.kind == "refusal"
    with resident.fresh():
        assert worker() != first
    assert worker() == first


def test_threads_of_the_tools_share_workers_as_their_caller_does():
    first = worker()
    assert parallel.quietly([1], lambda _: worker(), jobs=1) == [first]
    with resident.fresh():
        assert parallel.quietly([1], lambda _: worker(), jobs=1) != [first]


def test_worker_that_dies_while_idle_is_replaced():
    os.kill(first := worker(), signal.SIGKILL)
    assert worker() != first


def module_of(*lines):
    return "HloModule m\nENTRY e {\n" + "\n".join(lines) + "\n}\n"


def calling(api):
    return module_of(
        "x = f32[4] parameter(0)",
        f'ROOT y = f32[4] custom-call(x), custom_call_target="mine", api_version={api}',
    )


QUOTIENT = module_of("x = f32[1000] parameter(0)", "ROOT y = f32[1000] divide(x, x)")
DOT = module_of(
    "x = bf16[64,64] parameter(0)",
    "ROOT y = bf16[64,64] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
)
SHARDED = module_of(
    "x = f32[8] parameter(0), sharding={devices=[2]<=[2]}", "ROOT y = f32[8] negate(x)"
)
LLVM, PTX = ("--stage=llvm",), ("--platform=cuda", "--stage=ptx")
TILE = "block_m:16 block_n:16 block_k:32 num_stages:1 num_warps:2 num_ctas:1"


def on_cuda(*case, id):
    return pytest.param(*case, id=id, marks=pytest.mark.cuda)


@pytest.mark.parametrize(
    ("module", "common", "own"),
    [
        pytest.param(DOUBLE_NEGATION, LLVM, "--xla_disable_hlo_passes=algsimp", id="a list"),
        pytest.param(QUOTIENT, LLVM, "--xla_cpu_enable_fast_math", id="a flag"),
        pytest.param(QUOTIENT, ("--stage=asm", "--target=sse2"), "--target=host", id="the host"),
        pytest.param(ADD, ("--stage=executable",), "--target=sse2", id="a module's number"),
        pytest.param(SHARDED, ("--num_partitions=2",), "--stage=llvm", id="a first warning"),
        on_cuda(QUOTIENT, PTX, "--target=b200", id="a target"),
        on_cuda(QUOTIENT, PTX, "--xla_backend_extra_options=-nvptx-sched4reg", id="LLVM"),
        on_cuda(DOT, ("--platform=cuda",), f"--xla_gpu_override_gemm_autotuner={TILE}", id="tile"),
        on_cuda(DOT, ("--platform=cuda",), "--xla_gpu_enable_triton_gemm=false", id="a backend"),
    ],
)
def test_nothing_reaches_the_next_job(module, common, own):
    variants = [common, (*common, own)]
    with resident.fresh():
        expected = [compiled(module, *each) for each in variants]
    assert expected[0] != expected[1], "what changes nothing cannot show a leak"
    assert not any(each.failure for each in expected)
    assert [compiled(module, *each) for each in variants * 2] == expected * 2


def test_a_handler_of_a_custom_call_goes_with_its_worker():
    first = worker()
    assert not compiled(calling("API_VERSION_TYPED_FFI"), *LLVM).failure
    assert worker() != first


def test_a_job_has_its_callers_folder_and_umask(tmp_path, monkeypatch):
    first = worker()
    monkeypatch.chdir(tmp_path)
    previous = os.umask(0o027)
    try:
        assert Client(Compile("cpu")).run(place) == (first, str(tmp_path), 0o027)
    finally:
        os.umask(previous)


def place(_session):
    return os.getpid(), os.getcwd(), os.umask(0)


def leave_a_thread(_session):
    threading.Thread(target=threading.Event().wait, daemon=True).start()


def grow(_session):
    grow.kept = b"x" * (300 << 20)


@pytest.mark.parametrize("job", [leave_a_thread, grow])
def test_a_worker_that_is_no_longer_as_new_ends(job):
    first = worker()
    Client(Compile("cpu")).run(job)
    assert worker() != first


def fail_in(session, pid, how):
    session.worker.warn("before")
    total = session.worker.ask("first") + session.worker.ask("second")
    session.worker.warn("after")
    if os.getpid() == pid:
        os.abort() if how == "crash" else threading.Event().wait()
    return total


@pytest.mark.parametrize("how", ["crash", "timeout"])
def test_a_failure_that_a_fresh_worker_does_not_have_is_not_reported(how):
    warnings = []
    client = Client(Compile("cpu", timeout=3), Sinks(warnings.append))
    conversation = client.converse(fail_in, worker(), how)
    assert (next(conversation), conversation.send(1)) == ("first", "second")
    with pytest.raises(StopIteration) as end:
        conversation.send(2)
    assert (end.value.value, warnings) == (3, ["before", "after"])


def test_a_conversation_that_is_dropped_leaves_its_worker():
    conversation = Client(Compile("cpu")).converse(fail_in, first := worker(), "crash")
    next(conversation)
    conversation.close()
    assert worker() == first


def test_a_crash_is_reported_as_ever_and_costs_only_its_worker():
    first = worker()
    failure = compiled(ADD, *CRASH_FLAGS).failure
    with resident.fresh():
        assert failure == compiled(ADD, *CRASH_FLAGS).failure
    assert failure.kind == "crash"
    assert worker() != first
