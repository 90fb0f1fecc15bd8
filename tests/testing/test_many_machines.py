"""One suite over lit's shards and over pytest-xdist's socket workers, reported as JUnit XML."""

import re
import sys
from xml.etree import ElementTree

import pytest
from helpers import ADD, TIME_LIMIT, write_suite

FILES = {
    "compiles.hlo": f"// RUN: hlo-opt %s --platform=cpu | FileCheck %s\n// CHECK: ENTRY\n{ADD}",
    "expected.hlo": "// XFAIL: *\n// RUN: false\n",
    "fails.hlo": r"// RUN: printf 'a <b> & ]]> \033[0m' && false" + "\n",
    "skipped.hlo": "// REQUIRES: jaxlib-ge-99\n// RUN: false\n",
    "z/rows.hlo": "// MATRIX: A true\n// MATRIX: B false\n// MATRIX: C true\n// RUN: %{options}\n",
}


def cases(report):
    """Each test's name, outcome and explanation."""
    for case in ElementTree.parse(report).iter("testcase"):
        found = [each for each in case if each.tag in ("failure", "error", "skipped")]
        text = "".join(each.get("message", "") + (each.text or "") for each in found)
        yield case.get("name"), found[0].tag if found else "passed", text


@pytest.mark.parametrize("order", ["smart", "random"])
def test_shards_cover_each_test_once_whatever_each_machine_has_run(run, tmp_path, order):
    found, statuses = [], set()
    for shard, slowest in enumerate(["skipped.hlo", "z/rows.hlo@B"], start=1):
        times = {"Output/.lit_test_times.txt": f"9 {slowest}\n"}
        suite = write_suite(tmp_path / f"machine-{shard}", FILES | times)
        report = tmp_path / f"{shard}.xml"
        options = ["--num-shards=2", f"--run-shard={shard}", f"--order={order}", "-j1"]
        statuses.add(run("lit", *options, f"--xunit-xml-output={report}", suite).returncode)
        found += cases(report)
    # The first shard, then the second.
    assert [(name, outcome) for name, outcome, _ in found] == [
        ("compiles.hlo", "passed"),
        ("fails.hlo", "failure"),
        ("rows.hlo@A", "passed"),
        ("rows.hlo@C", "passed"),
        ("expected.hlo", "passed"),
        ("skipped.hlo", "skipped"),
        ("rows.hlo@B", "failure"),
    ]
    assert statuses == {1}
    texts = {name: text for name, _, text in found}
    assert "| a <b> & ]]> " in texts["fails.hlo"]
    assert "jaxlib-ge-99" in texts["skipped.hlo"]


def test_socket_workers_run_the_suite_each_in_its_own_copy(run, start, scratch, tmp_path):
    files = FILES | {"pytest.ini": ""}
    copies = [write_suite(tmp_path / name, files) for name in ("here", "one", "two")]
    servers, options = [], []
    for copy in copies[1:]:
        command = [sys.executable, "-u", "-m", "execnet.script.socketserver", "127.0.0.1:0"]
        servers.append(server := start(*command, tmpdir=scratch))
        port = re.search(r"'127\.0\.0\.1', (\d+)", server.stdout.readline())[1]
        options += ["--tx", f"socket=127.0.0.1:{port}//chdir={copy}"]

    report = tmp_path / "report.xml"
    result = run("pytest", "--dist=load", *options, f"--junitxml={report}", cwd=copies[0])
    assert result.returncode == 1, result.stdout + result.stderr
    assert sorted((name, outcome) for name, outcome, _ in cases(report)) == [
        ("compiles", "passed"),
        ("expected", "skipped"),
        ("fails", "failure"),
        ("rows[A]", "passed"),
        ("rows[B]", "failure"),
        ("rows[C]", "passed"),
        ("skipped", "skipped"),
    ]
    texts = {name: text for name, _, text in cases(report)}
    assert "| a <b> & ]]> " in texts["fails"]
    assert "jaxlib-ge-99" in texts["skipped"]
    # lit makes this folder where a test runs.
    assert [(copy / "Output/Output").is_dir() for copy in copies] == [False, True, True]
    for server in servers:
        server.terminate()
        server.wait(TIME_LIMIT)
