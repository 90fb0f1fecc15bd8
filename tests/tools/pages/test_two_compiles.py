"""The page of hlo-lit diff shows what the command reports, side by side."""

import json
import shlex
import subprocess

import pytest
from browsing import address, click, faults_in, is_in_view, search, sight, texts, windows
from helpers import ADD

# Three fusions, around sorts that nothing fuses with. The loop's trip count is not known.
OLD = """\
less {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = pred[] compare(a, b), direction=LT
}
body {
  x = f32[] parameter(0)
  ROOT y = f32[] multiply(x, x)
}
more {
  x = f32[] parameter(0)
  limit = f32[] constant(9)
  ROOT c = pred[] compare(x, limit), direction=LT
}
ENTRY main {
  x = f32[64] parameter(0)
  n = f32[] parameter(1)
  once = f32[64] negate(x)
  twice = f32[64] negate(once)
  first = f32[64] sine(twice), metadata={op_name="first"}
  sorted = f32[64] sort(first), dimensions={0}, to_apply=less
  last = f32[64] exponential(sorted)
  w = f32[] while(n), condition=more, body=body
  ROOT all = (f32[64], f32[]) tuple(last, w)
}
"""
WITHOUT_ALGSIMP = ("--", "--platform=cpu", "--new", "--xla_disable_hlo_passes=algsimp")
TEST = """
import jax
from model import step

def test_step(hlo):
    x = jax.ShapeDtypeStruct((64,), "float32")
    hlo.snapshot(lambda x: -x, x, platform="cpu")
    hlo.snapshot(step, x, platform="cpu")
"""


@pytest.fixture(scope="module")
def compared(run, tmp_path_factory):
    """The page and the report."""
    folder = tmp_path_factory.mktemp("diff")
    (folder / "m.hlo").write_text(OLD)
    done = run("hlo-lit", "diff", "m.hlo", "--json", "-o", "p.html", *WITHOUT_ALGSIMP, cwd=folder)
    assert done.returncode == 1, done.stderr
    return folder / "p.html", json.loads(done.stdout)


def rows_of(page):
    rows = page.locator(".figures tr:has(td)").all()
    return {texts(each, "th")[0]: texts(each, "td") for each in rows}


def sides_of(page):
    return ["".join(texts(page, f'.sides .row[data-mark="{mark}"]')) for mark in "-+"]


def test_the_figures_are_those_of_the_report(compared, visit):
    file, report = compared
    rows = rows_of(page := visit(file))
    assert rows.keys() == {*report["stats"], *report["inexact"]}
    assert rows["flops"][:2] == [f"{each:,}" for each in report["stats"]["flops"]]
    assert rows["flops"][2].startswith("+128 ")
    bounds = [f"at least {each['at_least']:,}" for each in report["stats"]["total_flops"]]
    assert rows["total_flops"][:2] == bounds
    assert "does not know a loop's trip count" in page.inner_text(".bounds")


def test_the_first_pass_at_which_they_part_has_both_modules(compared, visit):
    file, report = compared
    page = visit(file)
    page.get_by_text("They first part at").click()
    assert texts(page, ".item .grow")[0] == report["partings"][0]["pass"] == "algsimp@1"
    assert page.inner_text("footer") == report["partings"][0]["command"]
    assert [each.count(" negate(") for each in sides_of(page)] == [0, 2]


def test_only_the_kernel_that_differs_is_listed(compared, visit):
    page = visit(compared[0], "#kernels")
    assert "0 went, 0 came" in page.inner_text("aside .bar")
    # In some releases the loop's kernel also takes its arguments in another order.
    assert texts(page, ".item .facts").count("changed") == 1
    click(page, ".item", "changed")
    old, new = sides_of(page)
    assert (" negate(" in old, " negate(" in new, " exponential(" in new) == (False, True, False)
    search(page, "f32[64]")
    page.get_by_label("Previous match").click()
    assert is_in_view(page.locator(".now"))
    seen = sight(page)
    assert sight(visit(compared[0], address(page))) == seen


def test_kernels_of_the_same_hlo_differ_by_their_code_and_not_by_names(hlo_lit, tmp_path, visit):
    (tmp_path / "a.hlo").write_text(ADD.replace("[4]", "[64]"))
    (tmp_path / "b.hlo").write_text(ADD.replace("[4]", "[64]").replace(" c =", " other ="))
    for more, facts in (([], []), (["--new", "--xla_cpu_enable_fast_math"], ["other code"])):
        hlo_lit("diff", "a.hlo", "b.hlo", "-o", "p.html", "--", "--platform=cpu", *more)
        page = visit(tmp_path / "p.html", "#kernels")
        assert texts(page, ".item .facts") == facts
        assert f"and {1 - len(facts)} kept their HLO and LLVM IR" in page.inner_text("#view")


@windows((1280, "light"), (800, "dark"))
def test_no_view_has_a_fault(compared, visit):
    page = visit(compared[0])
    assert faults_in(page) == []
    click(page, "#tabs", "Kernels")
    assert faults_in(page) == []


def test_a_page_never_takes_the_place_of_an_input(hlo_lit, tmp_path):
    (tmp_path / "m.hlo").write_text(OLD)
    done = hlo_lit("diff", "m.hlo", "-o", "m.hlo", *WITHOUT_ALGSIMP)
    assert (done.returncode, "is the input" in done.stderr) == (2, True)
    assert (tmp_path / "m.hlo").read_text() == OLD


@pytest.mark.slow
def test_a_stale_snapshot_leads_to_both_programs(run, hlo_lit, tmp_path, visit, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:hypothesispytest")
    (tmp_path / "test_step.py").write_text(TEST)
    (tmp_path / "model.py").write_text("import jax\nstep = jax.numpy.sin\n")
    assert run("pytest", "--hlo-update", cwd=tmp_path).returncode == 0
    for words in (["init"], ["add", "*.py", "*.toml"], ["commit", "-m", "Start"]):
        who = ("-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false")
        subprocess.run(["git", *who, *words], cwd=tmp_path, check=True, capture_output=True)
    (tmp_path / "model.py").write_text("import jax\nstep = lambda x: jax.numpy.sin(x).sum()\n")
    said = run("pytest", cwd=tmp_path).stdout.partition("To see both programs: ")[2]
    _, *command = shlex.split(said.partition("\n")[0])

    done = hlo_lit(*command)
    assert (done.returncode, done.stderr) == (1, "")
    assert rows_of(visit(tmp_path / "changes.html"))["output_bytes"][:2] == ["256", "4"]

    # With another file in the snapshot's place, the cache has nothing and git is asked.
    for each in tmp_path.rglob("*.toml"):
        each.touch()
    done = hlo_lit("diff", "test_step.py::test_step", "--snapshot", "--json")
    assert json.loads(done.stdout)["stats"]["output_bytes"] == [256, 4]
