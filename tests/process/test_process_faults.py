"""Crashes, hangs and signals: a short report, death by a signal, and nothing left behind."""

import os
import re
import select
import signal

import psutil
import pytest
from helpers import ADD, CRASH_FLAGS, DOUBLE_NEGATION, TIME_LIMIT, error_of, output_of
from processes import assert_nothing_left_of

CPU = "--platform=cpu"


@pytest.fixture
def start_stuck(start, trap):
    """Starts hlo-opt, and returns once XLA's backend is stuck."""

    def start_stuck(*arguments, tmpdir):
        process = start("hlo-opt", *trap.arguments, *arguments, tmpdir=tmpdir)
        trap.await_(process)
        assert os.listdir(tmpdir), "an empty TMPDIR would prove nothing later"
        return process

    return start_stuck


def ending(process):
    """The signal that ended a process which printed no result, and its stderr."""
    stdout, stderr = process.communicate(timeout=TIME_LIMIT)
    assert stdout == ""
    assert "Traceback" not in stderr
    assert_nothing_left_of(process)
    return -process.returncode, stderr


def test_success_and_refusal_leave_nothing(hlo_opt, scratch, platform):
    options = (f"--platform={platform}", "--stage=ptx" if platform == "cuda" else "--stage=llvm")
    output_of(hlo_opt(*options, stdin=ADD, env={"TMPDIR": scratch}))
    error_of(hlo_opt(*options, stdin=ADD[:-5], env={"TMPDIR": scratch}))


def test_abort_is_reported_with_section_stage_and_message(hlo_opt, scratch, platform):
    scheduled = ADD.replace("HloModule m", "HloModule m, is_scheduled=true")
    result = hlo_opt(
        f"--platform={platform}",
        "--split-input-file",
        *CRASH_FLAGS,
        stdin=f"{scheduled}// -----\n{DOUBLE_NEGATION}",
        env={"TMPDIR": scratch},
    )
    assert (result.returncode, result.stdout) == (-signal.SIGABRT, "")
    headline, message = result.stderr.splitlines()
    assert headline == "hlo-opt: error: <stdin>:9: section 2: stage hlo: XLA crashed (Aborted)"
    assert re.match(r"  hlo_pass_pipeline\.cc:\d+: Check failed: ", message)


def test_crash_leaves_the_output_file_alone(hlo_opt, tmp_path):
    (tmp_path / "out.txt").write_text("earlier")
    result = hlo_opt(CPU, "--o=out.txt", *CRASH_FLAGS, stdin=ADD, cwd=tmp_path)
    assert result.returncode == -signal.SIGABRT
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"out.txt": "earlier"}


@pytest.mark.parametrize(
    ("number", "status", "message"),
    [
        (signal.SIGSEGV, -signal.SIGABRT, "XLA crashed (Segmentation fault)\n  running: "),
        (signal.SIGKILL, 1, "XLA was killed (SIGKILL), perhaps for want of memory; run fewer jobs"),
    ],
)
def test_death_of_the_worker_is_reported(start_stuck, scratch, number, status, message):
    process = start_stuck(tmpdir=scratch)
    [worker] = psutil.Process(process.pid).children()
    worker.send_signal(number)
    died_by, report = ending(process)
    assert -died_by == status
    assert f"stuck.hlo: stage llvm: {message}" in report


@pytest.mark.slow
def test_timeout_is_reported(start_stuck, scratch):
    died_by, report = ending(start_stuck("--timeout=5", tmpdir=scratch))
    assert died_by == signal.SIGABRT
    assert "stuck.hlo: stage llvm: XLA was stopped after 5 s; raise --timeout" in report
    assert "\n  running: " in report


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=repr)
def test_signal_ends_the_command_quietly_by_that_signal(start_stuck, scratch, number):
    process = start_stuck(tmpdir=scratch)
    os.killpg(process.pid, number)
    assert ending(process) == (number, "")


def test_worker_does_not_outlive_a_killed_command(start_stuck, tmp_path):
    (tmpdir := tmp_path / "tmp").mkdir()
    process = start_stuck(tmpdir=tmpdir)
    process.kill()
    assert_nothing_left_of(process)


@pytest.mark.cuda
def test_ctrl_c_also_ends_a_running_ptxas(start, scratch, add_file, tmp_path):
    os.mkfifo(fifo := tmp_path / "started")
    for name in ("bin/ptxas", "nvvm/libdevice/libdevice.10.bc"):
        path = tmp_path / name
        path.parent.mkdir(parents=True)
        path.write_text(f"#!/bin/sh\necho > '{fifo}'\nexec /bin/sleep {TIME_LIMIT}\n")
        path.chmod(0o755)
    with open(os.open(fifo, os.O_RDWR), "rb") as started:
        flag = f"--xla_gpu_cuda_data_dir={tmp_path}"
        process = start("hlo-opt", add_file, "--stage=ptx", flag, tmpdir=scratch)
        assert started in select.select([started, process.stderr], [], [], TIME_LIMIT)[0]
    os.killpg(process.pid, signal.SIGINT)
    assert ending(process) == (signal.SIGINT, "")
