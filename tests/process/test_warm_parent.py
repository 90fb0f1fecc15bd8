"""Runs whose commands and workers stay: the same bytes, and an orderly end."""

import json
import os
import random
import re
import shlex
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from forks import HLO_OPT
from helpers import ADD, BIN, CRASH_FLAGS, TIME_LIMIT, output_of, write_suite
from processes import assert_nothing_left_of, in_session

from hlo_lit._process import commands

MODULE = """\
HloModule m

ENTRY main {
  x = f32[1000] parameter(0)
  y = f32[1000] parameter(1)
  once = f32[1000] negate(x)
  twice = f32[1000] negate(once)
  ROOT quotient = f32[1000] divide(twice, y)
}
"""

# Each case is what stands before hlo-opt, and after it. All must give different results.
EVERYWHERE = {
    "crash": ("", " ".join(CRASH_FLAGS)),
    "executable": ("", "--stage=executable"),
}
CASES = {
    "cpu": {
        **EVERYWHERE,
        "plain": ("", "--stage=llvm"),
        "xla_flags": ("env XLA_FLAGS=--xla_cpu_enable_fast_math", "--stage=llvm"),
        "llvm_option": ("", "--stage=llvm --xla_backend_extra_options=-print-after=instcombine"),
        "dump": ("", "--stage=llvm --xla_dump_to=%t.dump && ls %t.dump"),
        "passes": ("", "--passes=algsimp"),
        "refusal": ("", "--xla_no_such_flag"),
    },
    "cuda": {
        **EVERYWHERE,
        "plain": ("", "--stage=ptx"),
        "xla_flags": ("env XLA_FLAGS=--xla_gpu_ftz", "--stage=ptx"),
        "llvm_option": ("", "--stage=ptx --xla_backend_extra_options=-nvptx-prec-divf32=0"),
    },
}


@pytest.mark.slow
def test_warm_runs_in_shuffled_order_give_the_bytes_of_cold_runs(run, platform, tmp_path):
    cases, files = CASES[platform], {"Inputs/m.hlo": MODULE}
    # In the second round, each case comes after every other.
    for round_ in (1, 2):
        for place, name in enumerate(random.Random(round_).sample(sorted(cases), len(cases))):
            before, after = cases[name]
            line = f"{before} hlo-opt %S/Inputs/m.hlo --platform={platform} {after}"
            commands = " && ".join(f"{each} >> %t 2>&1" for each in line.split(" && "))
            files[f"{round_}-{place}-{name}.hlo"] = f"// RUN: {commands}\n"
    suite = write_suite(tmp_path / "suite", files)

    def results(*options, env=None):
        report = tmp_path / "report.json"
        run("lit", "-j1", "--order=lexical", f"--output={report}", *options, suite, env=env)
        for test in json.loads(report.read_text())["tests"]:
            if test["code"] != "EXCLUDED":
                file = test["name"].partition(" :: ")[2]
                status = int(re.search(r"Exit Code: (\S+)", test["output"])[1])
                output = (suite / "Output/Output" / f"{file}.tmp").read_bytes()
                yield file.split("-")[2].removesuffix(".hlo"), (status, output)

    cold = dict(results("--filter=:: 1-", env={"HLO_LIT_WARM": "0"}))
    failures = {"crash": -signal.SIGABRT, "refusal": 1}
    assert {name: cold[name][0] for name in cases} == {n: failures.get(n, 0) for n in cases}
    assert len(set(cold.values())) == len(cases), "a flag that does nothing cannot show a leak"
    assert sorted(results()) == sorted([*cold.items()] * 2)


def test_server_keeps_nothing_of_its_first_command(run, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/sitecustomize.py").write_text(
        "import os, hlo_lit\n"
        "hlo_lit.__path__.append(os.path.dirname(__file__))\n"
        "os.AT_START = os.environ.get('MARK')\n"
    )
    (tmp_path / "lib/probe.py").write_text(
        "import os\n"
        "def main():\n"
        "    print(os.AT_START, os.environ.get('MARK'), os.umask(0), os.listdir())\n"
    )
    (tmp_path / "empty").mkdir()
    program = """if True:
        import os
        from hlo_lit._process import commands
        entry, plain = commands.Entry("hlo_lit.probe", "main"), {"PYTHONPATH": "lib"}
        os.umask(7)
        commands.start(entry, [], (0, 1, 2), {**plain, "MARK": "first"}).wait()
        os.umask(2)
        os.rmdir("empty")
        commands.start(entry, [], (0, 1, 2), plain).wait()
    """
    first, second = output_of(run(sys.executable, "-c", program, cwd=tmp_path)).splitlines()
    assert first.startswith("None first 7 ")
    assert second == "None None 2 ['lib']"


@pytest.fixture
def start_run(start, trap, scratch, tmp_path):
    """Starts a suite whose first test sticks, and whose second leaves the file `later`."""

    def start_run(runner, *options, prefix="", env=None):
        files = {
            "a_stuck.hlo": f"// RUN: {prefix} hlo-opt {shlex.join(trap.arguments)} > /dev/null\n",
            "b_later.hlo": f"// RUN: hlo-opt %s --platform=transforms --o=%S/../later\n{ADD}",
        }
        suite = write_suite(tmp_path / "suite", files)
        own = {"lit": ["-j1", "-v"], "pytest": [f"--basetemp={tmp_path / 'base'}"]}
        process = start(runner, suite, *own[runner], *options, tmpdir=scratch, env=env)
        trap.await_(process)
        return process

    return start_run


def servants_of(process):
    """The server of hlo-opt, the warm parent and the worker."""
    ours = re.compile(r"\.(command_server|warm_parent) ")
    found = [each for each in in_session(process) if ours.search(" ".join(each.cmdline()))]
    return sorted(found, key=lambda each: len(each.parents()))


def console_of(process):
    console = "".join(process.communicate(timeout=TIME_LIMIT))
    assert "Traceback" not in console
    assert_nothing_left_of(process)
    return console


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "warm"),
    [("lit", "1"), ("lit", "0"), ("pytest", "1"), ("pytest -n1", "1")],
)
def test_ctrl_c_ends_the_run_and_all_that_it_started(start_run, tmp_path, command, warm):
    process = start_run(*command.split(), env={"HLO_LIT_WARM": warm})
    forks = servants_of(process)
    assert len(forks) == (3 if warm == "1" else 0)
    # No other user can reach a socket that has no address.
    assert {found.laddr for each in forks for found in each.net_connections("all")} <= {""}
    os.killpg(process.pid, signal.SIGINT)
    assert re.search(
        "interrupted by user|KeyboardInterrupt|keyboard-interrupt", console_of(process)
    )
    assert not (tmp_path / "later").exists()
    assert process.returncode == 2


def test_ctrl_c_ends_a_tool_that_runs_tests(start, trap, scratch, tmp_path):
    # The audit's own hlo-opt would dump elsewhere.
    command = shlex.join([str(BIN / "hlo-opt"), *trap.arguments])
    test = f"// RUN: {command} | FileCheck %s\n// CHECK: define\n"
    process = start(
        "hlo-lit", "audit", write_suite(tmp_path / "s", {"a.hlo": test}), tmpdir=scratch
    )
    trap.await_(process)
    os.killpg(process.pid, signal.SIGINT)
    assert (console_of(process), process.returncode) == ("hlo-lit: interrupted\n", 130)


def test_killed_parent_is_replaced_and_no_result_is_lost(start_run, trap, tmp_path):
    process = start_run("lit")
    _, parent, _ = servants_of(process)
    parent.kill()
    trap.release(process)
    assert "Passed: 2" in console_of(process)
    assert "HloModule m" in (tmp_path / "later").read_text()


def test_killed_command_fails_its_own_test_alone_even_under_not(start_run):
    process = start_run("lit", prefix="not")
    command, _, _ = servants_of(process)
    command.kill()
    console = console_of(process)
    assert "FAIL: suite :: a_stuck.hlo" in console
    assert "PASS: suite :: b_later.hlo" in console


def test_killed_lit_worker_ends_the_run_with_an_error(start_run):
    process = start_run("lit")
    [worker] = psutil.Process(process.pid).children()
    worker.kill()
    console = console_of(process)
    assert "one of lit's workers was killed" in console
    assert ("Skipped: 2" in console, process.returncode) == (True, 2)


def test_killed_xdist_worker_fails_its_test_and_takes_its_parent_along(start_run, scratch):
    process = start_run("pytest", "-n1")
    [worker] = psutil.Process(process.pid).children()
    worker.kill()
    console = console_of(process)
    assert re.search("crashed while running '.*a_stuck.hlo", console)
    assert "1 failed, 1 passed" in console
    # Nobody is left to remove the test's folder, but hlo-opt has taken its own files from it.
    [folder] = scratch.iterdir()
    (folder / ".sound-run").unlink()
    folder.rmdir()


def test_an_interrupt_as_a_command_starts_does_not_wait_for_the_command(monkeypatch):
    """This one would read for ever, from a pipe that its caller holds open."""

    def interrupted(_socket):
        raise KeyboardInterrupt

    def start():
        with pytest.raises(KeyboardInterrupt):
            commands.start(HLO_OPT, ["--platform=cpu"], (reading, 2, 2), os.environ)

    monkeypatch.setattr(commands.warm, "receive", interrupted)
    monkeypatch.setattr(commands, "_idle", [])
    reading, writing = os.pipe()
    with ThreadPoolExecutor(1) as pool:
        try:
            pool.submit(start).result(TIME_LIMIT)
        finally:
            os.close(writing)
            os.close(reading)
