"""One suite over lit's shards and over pytest-xdist's remote workers is as on one machine."""

import re
import shutil
import sys
from pathlib import Path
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
SNAPSHOTS = """
import jax, pytest

@pytest.mark.parametrize("name", ["sin", "cumsum", "sort"])
def test_it(hlo, name):
    hlo.snapshot(getattr(jax.numpy, name), jax.ShapeDtypeStruct((8,), "float32"), platform="cpu")
"""
STORED = Path(__file__).parent / "stored"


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


@pytest.fixture
def checkouts(hlo_lit, tmp_path):
    """checkouts(*names) gives copies of a project in which a generated test is out of date."""
    first = write_suite(tmp_path / "first", FILES | {"pytest.ini": ""})
    (tmp_path / "m.hlo").write_text(ADD)
    hlo_lit("new", "m.hlo", "-o", "first/generated.hlo", "--", "--platform=cpu")
    test = first / "generated.hlo"
    test.write_text(test.read_text().replace("add(%a, %b)", "multiply(%a, %b)"))
    return lambda *names: [shutil.copytree(first, tmp_path / each) for each in names]


def contents(checkout):
    files = (e for e in checkout.rglob("*") if e.suffix in (".hlo", ".toml", ".md"))
    return {str(each.relative_to(checkout)): each.read_text() for each in files}


def verdicts(*reports):
    return sorted((name, outcome) for each in reports for name, outcome, _ in cases(each))


def workers_in(*copies):
    specs = (f"popen//chdir={each}//env:HLO_LIT_CACHE_DIR={each}-cache" for each in copies)
    return ["--dist=load", *(f"--tx={each}" for each in specs)]


@pytest.mark.slow
def test_shards_give_the_verdicts_and_the_updates_of_one_machine(run, checkouts):
    whole, *shards = checkouts("whole", "one", "two")
    before, options = contents(whole), ["--update-tests", "--xunit-xml-output=r.xml", "-j1", "."]
    run("lit", *options, cwd=whole)
    for number, each in enumerate(shards, start=1):
        run("lit", "--num-shards=2", f"--run-shard={number}", *options, cwd=each)
    assert verdicts(*(each / "r.xml" for each in shards)) == verdicts(whole / "r.xml")
    changed = [[*(contents(each).items() - before.items())] for each in (whole, *shards)]
    assert changed[1] + changed[2] == changed[0]
    assert [name for name, _ in changed[0]] == ["generated.hlo"]


@pytest.mark.slow
def test_remote_workers_give_the_verdicts_snapshots_and_report_of_one_machine(run, checkouts):
    alone, here, *others = copies = checkouts("alone", "here", "one", "two")
    for each in copies:
        (each / "test_it.py").write_text(SNAPSHOTS)
        (folder := each / "__hlo_snapshots__/test_it").mkdir(parents=True)
        for name in ("test_it[sin].avx2.toml", "test_gone.avx2.toml"):
            shutil.copy(STORED / "snapshot-1.toml", folder / name)
    before = contents(alone)
    options = ["--hlo-update", "--hlo-report=r.md", "--junitxml=r.xml"]
    options += ["-pno:hypothesispytest", "-pno:cacheprovider"]
    assert run("pytest", *options, cwd=alone).returncode == 1
    done = run("pytest", *options, *workers_in(*others), cwd=here)
    assert done.returncode == 1, done.stdout + done.stderr
    assert verdicts(here / "r.xml") == verdicts(alone / "r.xml")
    assert contents(here) == contents(alone)
    assert len(contents(here).items() - before.items()) == 5
    assert re.search(r"1 changed, 2 new(?s:.*)test_gone", (here / "r.md").read_text())


def test_a_worker_with_another_version_of_a_file_does_not_write_over_it(run, checkouts):
    here, other = checkouts("here", "other")
    mine = (here / "generated.hlo").read_text() + "// Not committed.\n"
    (here / "generated.hlo").write_text(mine)
    options = ["--hlo-update", "-kgenerated", "--dist=load", f"--tx=popen//chdir={other}"]
    done = run("pytest", *options, cwd=here)
    assert (done.returncode, (here / "generated.hlo").read_text()) == (4, mine)
    assert "generated.hlo: a worker has another version of it" in done.stdout
