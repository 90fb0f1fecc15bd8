"""Snapshots: their file, their comparison, and what pytest and hlo-lit update do with them."""

import math
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from hlo_lit import UsageError
from hlo_lit._base.ranges import Range
from hlo_lit.testing._snapshots import folders, report, stored
from hlo_lit.testing._snapshots.comparison import Tolerances, movements

# Users have files like this one. Never edit it.
VERSION_1 = Path(__file__).parent / "stored/snapshot-1.toml"
OLD = stored.parse(VERSION_1.read_bytes(), "old")
HOW_TO = Path(__file__).parents[2] / "docs/how-to/review-pull-requests.md"


def refused(new, old=OLD, **tolerance):
    return [e.name for e in movements(old, new, Tolerances(tolerance)) if not e.allowed]


def with_figures(**figures):
    return OLD._replace(figures={**OLD.figures, **figures})


def test_version_1_opens_with_its_ranges_and_is_written_the_same():
    assert OLD.figures == {
        "alias_bytes": 0,
        "all_gather_count": 2,
        "copies": 0,
        "flops": Range(100, math.inf, []),
        "spare_bytes": Range(-math.inf, math.inf, []),
        "temp_bytes": 1000,
        "total_flops": Range(100, 200, []),
    }
    assert OLD.outline["collectives"] == {"all-gather f32": {"[64]": 1, "[8,128]": 1}}
    assert stored.render(OLD) == VERSION_1.read_bytes()


def test_newer_version_is_refused_even_if_it_is_not_toml():
    with pytest.raises(UsageError, match=r"new has snapshot format 2, .* upgrade hlo-lit"):
        stored.parse(b"version = 2\n???", "new")


def test_file_that_is_cut_short_or_mistyped_does_not_open():
    whole = VERSION_1.read_bytes()
    edits = [(b"1000", b"true"), (b"at_most", b"most"), (b"temp_bytes", b'"a|b"'), (b"#", b"<<<")]
    cut = [whole[:end] for end in range(len(whole) - 1)]
    for data in (*cut, *(whole.replace(*each) for each in edits), b"\xff"):
        with pytest.raises(stored.DamagedSnapshot, match=r"^bad is not a whole snapshot"):
            stored.parse(data, "bad")


def test_only_a_figure_that_is_younger_than_the_snapshot_may_be_absent():
    assert refused(with_figures(added_later=5)) == []
    assert refused(with_figures(output_bytes=0)) == ["output_bytes"]
    assert refused(OLD, old=with_figures(added_later=5)) == ["added_later"]


@pytest.mark.parametrize(
    ("tolerance", "last_allowed"),
    [
        ({}, 0),
        ({"temp_bytes": 7}, 7),
        ({"*_bytes": "1KiB"}, 1024),
        ({"*": 99, "temp_bytes": "2.5%"}, 25),
    ],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_tolerance_ends_where_it_says(tolerance, last_allowed, sign):
    assert refused(with_figures(temp_bytes=1000 + sign * last_allowed), **tolerance) == []
    beyond = with_figures(temp_bytes=1000 + sign * (last_allowed + 1))
    assert refused(beyond, **tolerance) == ["temp_bytes"]


def test_each_end_of_a_range_is_compared():
    assert refused(with_figures(total_flops=Range(105, 210, [])), total_flops="5%") == []
    assert refused(with_figures(total_flops=Range(100, 211, [])), total_flops="5%") != []
    assert refused(with_figures(flops=100), flops="900%") == ["flops"]
    unbounded = with_figures(temp_bytes=Range(1000, math.inf, []))
    assert refused(unbounded, temp_bytes="900%") == ["temp_bytes"]
    assert refused(unbounded, temp_bytes="any") == []


def test_outline_has_the_tolerance_of_the_figure_that_counts_it():
    more = {"collectives": {"all-gather f32": {"[64]": 3}}, "calls": {}, "kernels": {}}
    new, call = OLD._replace(outline=more), "__cublas$lt$matmul bf16 -> f32"
    assert refused(new) == [call, "all-gather f32", "reduce fusion f32"]
    assert refused(new, all_gather_count=1, kernels=3) == [call]


@pytest.mark.parametrize(
    "given",
    [{"temp_byte": 1}, {"*_byte": 1}, {"copies": 0.05}, {"copies": -1}, {"copies": "x%"}, 5],
)
def test_tolerance_that_is_unclear_is_refused(given):
    with pytest.raises(UsageError, match="tolerance"):
        Tolerances(given)


def test_names_stay_apart_and_inside_the_folder():
    names = ["t[a/b]", "t[a_b]", "t[a:b]", "../t", "t" * 300, "t" * 301]
    files = {folders.file_of(Path("/x/test_a.py"), each) for each in names}
    assert len(files) == len(names) and max(len(each.name) for each in files) < 140
    assert {str(each.parent) for each in files} == {"/x/__hlo_snapshots__/test_a"}


def test_report_shows_any_text_as_text():
    odd = "``<img src=x> [a](b) **c** | @d\n# e`"
    account = report.Account([], [(odd, "from 0 to 1", odd)], [("T", [(odd, odd)])], (odd, odd))
    taken = report.Taken("f", odd, odd, report.CHANGED, False, account)
    tokens = MarkdownIt().parse(report.markdown([taken], [odd], {odd: odd}, ""))
    holding = [e for each in tokens for e in each.children or () if "img" in e.content]
    assert [(e.type, e.content) for e in holding] == [("code_inline", odd.replace("\n", " "))] * 11


# With these, the plugin is tried with no compile, which would take most of the time.
NO_COMPILES = """
import types, pytest
from hlo_lit.testing._pytest import snapshots
from hlo_lit.testing._snapshots.comparison import Tolerances

@pytest.fixture
def snap(hlo):
    def snap(temp_bytes):
        reply = types.SimpleNamespace(figures={"temp_bytes": temp_bytes}, parts=[], causes={})
        shared = types.SimpleNamespace(target="t", figures=(), build=str, get=lambda _: reply)
        shared.compile = shared.platform = shared
        shared.release = ""
        snapshots.take(hlo._run, shared, None, snap, None, Tolerances(None))
    return snap
"""
TESTS = """
import os, pytest

def test_one(snap):
    snap(int(os.environ.get("ONE", 1)))
    snap(int(os.environ.get("ONE", 1)) + 1)

class TestGroup:
    def test_two(self, snap):
        exec(os.environ.get("BEFORE", ""))
        snap(3)
"""
USED = ["TestGroup.test_two.t", "test_one.t", "test_one.t.2"]


@pytest.fixture(scope="module")
def written(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    (folder / "conftest.py").write_text(NO_COMPILES)
    (folder / "test_a.py").write_text(TESTS)
    assert "2 passed" in run("pytest", "--hlo-update", cwd=folder).stdout
    return folder


@pytest.fixture
def project(written, tmp_path):
    """It has an unused snapshot of a file that exists, and one of a file that is gone."""
    shutil.copytree(written / folders.FOLDER, tmp_path / folders.FOLDER)
    for name in ("conftest.py", "test_a.py"):
        shutil.copy(written / name, tmp_path)
    (tmp_path / folders.FOLDER / "test_gone").mkdir()
    for name in ("test_a", "test_gone"):
        shutil.copy(VERSION_1, tmp_path / folders.FOLDER / name / "unused.toml")
    return tmp_path


def names_in(project):
    return sorted(each.stem for each in folders.below(project))


def test_whole_run_under_xdist_writes_and_removes(run, project):
    (project / folders.FOLDER / "test_a/test_one.t.toml").write_text("<<<<<<< HEAD")
    (project / folders.FOLDER / "test_a/notes.toml").write_text("mine = 1")
    (project / "test_other.py").write_text("import pytest; pytest.importorskip('absent')")
    done = run("pytest", "-n2", "--hlo-update", "--hlo-report=r.md", cwd=project, env={"ONE": 7})
    assert done.returncode == 0 and names_in(project) == sorted([*USED, "notes"])
    assert not (project / folders.FOLDER / "test_gone").exists()
    assert "temp_bytes = 7" in (project / folders.FOLDER / "test_a/test_one.t.toml").read_text()
    assert "| `temp_bytes` | 2 | 8 | +6 (+300.0%) |" in (project / "r.md").read_text()


@pytest.mark.parametrize(
    ("options", "before"),
    [
        (["-k", "one"], ""),
        (["test_a.py::test_one"], ""),
        (["--collect-only"], ""),
        (["-p", "shard"], ""),
        ([], "pytest.skip()"),
        ([], "pytest.xfail()"),
        ([], "1 / 0"),
        ([], "pytest.exit('enough', 0)"),
    ],
)
def test_nothing_is_removed_unless_the_run_is_whole(run, project, options, before):
    (project / "shard.py").write_text("def pytest_collection_modifyitems(items): items.pop()")
    command = (sys.executable, "-m", "pytest", "--hlo-update", *options)
    done = run(*command, cwd=project, env={"BEFORE": before})
    assert "collected" in done.stdout and names_in(project) == [*USED, "unused", "unused"]


@pytest.mark.parametrize(
    "skip",
    ["pytestmark = pytest.mark.skip", "pytest.importorskip('absent')  # It calls hlo.snapshot."],
)
def test_moved_tests_keep_their_old_snapshots_until_they_have_run(run, project, skip):
    (project / "test_a.py").unlink()
    (project / "test_b.py").write_text(f"import pytest\n{skip}\n{TESTS}")
    assert "skipped" in run("pytest", "--hlo-update", cwd=project).stdout
    assert names_in(project) == [*USED, "unused", "unused"]


def test_file_that_is_in_use_by_another_name_is_not_removed(run, project):
    """So it is with a test that was renamed only in case, on a disk that ignores case."""
    used = project / folders.FOLDER / "test_a/test_one.t.toml"
    used.symlink_to(used.rename(used.with_name("test_ONE.t.toml")))
    assert "2 passed" in run("pytest", "--hlo-update", cwd=project).stdout
    assert names_in(project) == sorted([*USED, "test_ONE.t"])


def test_missing_and_changed_snapshots_fail_and_are_all_reported(run, project):
    (project / folders.FOLDER / "test_a/TestGroup.test_two.t.toml").unlink()
    done = run("pytest", "--hlo-report=r.md", cwd=project, env={"ONE": 7})
    assert "2 failed" in done.stdout and "test_two.t.toml does not exist" in done.stdout
    assert "temp_bytes: 1 -> 7" in done.stdout and "temp_bytes: 2 -> 8" in done.stdout
    assert "2 changed, 1 new." in (project / "r.md").read_text()
    assert names_in(project) == [*USED[1:], "unused", "unused"]


def test_unittest_that_skips_itself_later_still_fails_for_its_snapshot(run, project):
    (project / "test_b.py").write_text(
        "import pytest, unittest\n"
        "class Case(unittest.TestCase):\n"
        "    @pytest.fixture(autouse=True)\n"
        "    def keep(self, snap): self.snap = snap\n"
        "    def test_it(self): self.snap(1); self.skipTest('the rest needs a GPU')\n"
    )
    done = run("pytest", "test_b.py", cwd=project)
    assert done.returncode == 1 and "Case.test_it.t.toml does not exist" in done.stdout


def test_update_never_replaces_or_removes_a_newer_version(run, project):
    files = [project / folders.FOLDER / "test_a" / e for e in ("test_one.t.toml", "unused.toml")]
    for each in files:
        each.write_text("version = 2\n")
    assert "upgrade hlo-lit" in run("pytest", "--hlo-update", cwd=project).stdout
    assert [each.read_text() for each in files] == ["version = 2\n"] * 2


def test_update_check_is_green_only_if_every_snapshot_is_known_to_be_fresh(run, project):
    def status(*options, **variables):
        return run("hlo-lit", "update", *options, ".", cwd=project, env=variables).returncode

    assert status("--check") == 3  # Two are unused.
    assert status() == 0 and names_in(project) == USED
    assert status("--check", ONE=7, PYTEST_ADDOPTS="--hlo-update") == 3
    assert status("--check", BEFORE="pytest.skip()") == 1
    assert status("--check", BEFORE="pytest.xfail()") == 1
    assert status("--check", BEFORE="snap(3); pytest.xfail()") == 0


@pytest.mark.slow
@pytest.mark.cuda
def test_how_to_ends_in_a_report_with_the_figure_and_the_line(run, tmp_path):
    model, tests = re.findall(r"(?ms)^```python\n(.*?)^```$", HOW_TO.read_text())
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/test_step.py").write_text(tests)

    def updated(text, *options):
        (tmp_path / "model.py").write_text(text)
        command = (sys.executable, "-B", "-m", "pytest", "-k8", "--hlo-update", *options)
        assert "1 passed" in run(*command, cwd=tmp_path).stdout

    updated(model)
    [file] = folders.below(tmp_path)
    assert not re.search(r"\.py|%|step|fusion\.\d", file.read_text())
    for words in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        who = ("-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false")
        subprocess.run(["git", *who, *words], cwd=tmp_path, check=True, capture_output=True)
    changed = model.replace("x @ w", "(x * jnp.float32(0.1)) @ w")
    updated(changed.replace("(donate_argnums=0)", ""), "--hlo-report=r.md", "--hlo-base=HEAD")
    text = (tmp_path / "r.md").read_text()
    jit, matmul = (model[: model.index(e)].count("\n") + 1 for e in ("@jax.jit", "jnp.tanh"))
    # One bf16[1024,1024], and two matmuls of that size with an eighth of 4,096 rows.
    assert "| `alias_bytes` | 2,097,152 | 0 |" in text
    assert f"| `f32_matmul_flops` | 0 | {2 * 2 * 512 * 1024**2:,} |" in text
    assert f"- `all-reduce f32`: from 0 to 1, new at `model.py:{matmul}`" in text
    assert f"(alias_bytes):\n\n- `model.py:{jit}`: `2.0 MiB bf16[1024,1024] w`" in text
    assert f"(f32_matmul_flops, tf32_matmul_flops):\n\n- `model.py:{matmul}`" in text


def test_init_writes_a_workflow_once(hlo_lit, tmp_path):
    (tmp_path / "my tests").mkdir()
    assert "in no git repository" in hlo_lit("init", "--github", "my tests").stderr
    (tmp_path / ".git").mkdir()
    assert hlo_lit("init", "--github", "my tests", "--install=tools/hlo.whl").returncode == 0
    text = (tmp_path / ".github/workflows/hlo-snapshots.yml").read_text()
    assert "-m hlo_fixture './my tests' " in text and "pip install './tools/hlo.whl[" in text
    assert re.search(r"(?m)^ +jaxlib==\d", text) and "if: ${{ !cancelled() }}" in text
    assert "exists already" in hlo_lit("init", "--github", "my tests").stderr
