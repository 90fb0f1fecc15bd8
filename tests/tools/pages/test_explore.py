"""hlo-lit explore, and its page in a real browser."""

import json
import re
import shlex

import pytest
from browsing import address, press, search, texts
from compiles import compile_of
from helpers import CRASH_FLAGS, DOUBLE_NEGATION, TWO_BY_TWO, error_of, output_of

from hlo_lit._base import ranges
from hlo_lit.tools._invoke import recorder
from hlo_lit.tools._text import code_blocks

HOSTILE = "</script><img src=x onerror=document.title='broken'><!-- $script ${script}"

# Fusions around a sort, which nothing fuses with. Some names are those of JavaScript's own.
MODULE = f"""\
HloModule constructor

less {{
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT hasOwnProperty = pred[] compare(a, b), direction=LT
}}

ENTRY main {{
  toString = f32[256] parameter(0)
  y = f32[256] parameter(1)
  once = f32[256] negate(toString)
  twice = f32[256] negate(once)
  first = f32[256] subtract(twice, y), metadata={{op_name="{HOSTILE}"}}
  sorted = f32[256] sort(first), dimensions={{0}}, to_apply=less
  product = f32[256] multiply(sorted, first)
  ROOT all = f32[512] concatenate(product, sorted), dimensions={{0}}
}}
"""


@pytest.fixture(scope="module")
def explored(run, tmp_path_factory):
    """The module, its page and the command's report."""
    folder = tmp_path_factory.mktemp("explore")
    module, page = folder / "a <b> é.hlo", folder / "the page.html"
    module.write_text(MODULE)
    result = run("hlo-lit", "explore", module, "-o", page, "--json", "--", "--platform=cpu")
    return module, page, json.loads(output_of(result))


@pytest.mark.slow
def test_a_recording_holds_what_hlo_opt_prints(hlo_opt, tmp_path, platform):
    module = tmp_path / "m.hlo"
    module.write_text(MODULE)
    recording = recorder.record(compile_of(module, f"--platform={platform}"), detailed=True)

    def printed(*flags):
        return output_of(hlo_opt(module, f"--platform={platform}", *flags))

    assert recording.error == ""
    assert recording.text(recording.reached["hlo"]).strip() == printed().strip()
    figures = {key: ranges.published(each) for key, each in recording.stats["stats"].items()}
    assert figures == json.loads(printed("--stage=stats", "--json"))
    # The numbers after "@" are those that --stop-after takes, in the backend too.
    ran = re.findall(r"(?m)^// After (\S+)", printed("--stage=hlo-backend", "--print-after=."))
    assert [each.name for each in recording.steps if each.name] == ran
    own = {"asm"} if platform == "cpu" else {"ttir", "ttgir", "ptx"}
    assert set(recording.outputs) == {"mlir", "llvm", *own}
    for stage, text in recording.outputs.items():
        functions = code_blocks.by_function(stage, text)
        assert functions == code_blocks.by_function(stage, printed(f"--stage={stage}"))
        if stage in ("llvm", "asm", "ptx"):
            assert set(recording.kernels.values()) <= functions.keys()
    assert len(recording.kernels) == recording.stats["stats"]["kernels"] > 0

    # Each value is live from the step that makes it.
    [temporary] = [each for each in recording.buffers["allocations"] if each["kind"] == "temporary"]
    assert temporary["size"] == recording.stats["stats"]["temp_bytes"]
    for name, _, offset, size, first, last in temporary["values"]:
        assert recording.buffers["schedule"][first] == name
        assert offset + size <= temporary["size"]
        assert first < last


def test_passes_show_their_diffs(explored, visit):
    _, file, report = explored
    page = visit(file)
    listed = texts(page, ".item .grow")
    assert [each for each in listed if "@" in each] == [each["pass"] for each in report["passes"]]
    assert texts(page, "section h2") == ["algsimp@1"]
    removed = "".join(texts(page, '.row[data-mark="-"]'))
    assert "%twice = f32[256]{0} negate(%once)" in removed
    assert texts(page, '.row[data-mark="+"] .changed') == ["%toString"]
    press(page, "j")
    assert texts(page, "section h2") == [listed[2]]
    press(page, "u")
    assert page.locator(".item").count() > len(listed)


def test_every_diff_leads_from_one_state_to_the_next(explored, visit):
    changes = visit(explored[1]).evaluate(
        """page.data.states.slice(1).map((_, at) => {
          const text = (lines) => lines.map((line) => page.data.lines[line]).filter(Boolean);
          const rows = diffTo(at + 1, () => true);
          const marked = (mark) => rows.filter((row) => row.mark === mark).map((row) => row.line);
          return [linesOf(at), marked("-"), marked("+"), linesOf(at + 1)].map(text);
        })"""
    )
    assert len(changes) > 3
    for before, removed, added, after in changes:
        assert sorted(before + added) == sorted(after + removed)


def test_a_search_finds_the_passes_that_touched_a_name(explored, visit):
    page = visit(explored[1])
    search(page, "%TWICE")
    assert texts(page, ".item .grow") == ["(the input)", "algsimp@1"]
    assert set(texts(page, ".found")) == {"%twice"}
    press(page, "Escape")
    assert page.locator(".item").count() > 2


def test_the_graph_follows_the_keys(explored, visit):
    page = visit(explored[1], "#graph/0")
    assert page.locator(".node").count() == 8
    assert page.locator(".edge").count() == 9
    page.locator(".node", has_text="sorted").click()
    press(page, "ArrowUp")
    assert address(page).startswith("#graph/0/first?")
    page.locator(".node", has_text="sorted").click()
    press(page, "Enter")
    assert texts(page, "section h2") == ["less"]
    press(page, "Backspace")
    assert address(page).startswith("#graph/0/sorted?")


def test_stats_buffers_and_code(explored, visit):
    _, file, report = explored
    page = visit(file, "#stats")
    assert f"kernels{report['stats']['kernels']}" in texts(page, ".tile")
    assert page.locator(".chart").count() == 3
    press(page, "4")
    assert page.locator(".map rect").count() > 0
    press(page, "u")
    kibibytes = report["stats"]["temp_bytes"] // 1024
    assert f"the temporaries take {kibibytes} KiB" in page.inner_text(".plots")
    press(page, "5")
    search(page, "fmul")
    [hlo, mlir, llvm, assembly] = texts(page, ".columns .code")
    assert "func.func" in mlir
    assert ("multiply(" in hlo, "fmul" in llvm, "mul" in assembly) == (True, True, True)


def test_names_stay_text(explored, visit):
    module, file, _ = explored
    page = visit(file, "#passes/0")
    press(page, "a")
    assert HOSTILE.replace("'", "\\'") in page.inner_text("section")
    assert module.name in page.inner_text("footer")
    for view in "2345":
        press(page, view, "j", "?", "Escape")
        assert page.locator("img, footer b").count() == 0
    assert page.title() == "constructor · hlo-lit"


def test_a_long_module_is_drawn_only_where_it_is_seen(run, tmp_path, visit):
    chain = "".join(f"  v{n + 1} = f32[4] sine(v{n})\n" for n in range(7000))
    module, file = tmp_path / "long.hlo", tmp_path / "long.html"
    module.write_text(f"HloModule m\nENTRY e {{\n  v0 = f32[4] parameter(0)\n{chain}}}\n")
    output_of(run("hlo-lit", "explore", module, "-o", file, "--", "--platform=transforms"))
    page = visit(file)
    assert page.locator(".row").count() < 500
    search(page, "%v6789 =")
    assert page.locator(".found").first.is_visible()
    press(page, "3")
    assert texts(page, "section .bar .dim") == ["60 of 7,001 instructions"]


def test_a_crash_leaves_a_page_of_what_ran(run, tmp_path, visit):
    module, file = tmp_path / "m.hlo", tmp_path / "page.html"
    module.write_text(DOUBLE_NEGATION)
    result = run("hlo-lit", "explore", module, "-o", file, "--", "--platform=cpu", *CRASH_FLAGS)
    assert result.returncode == 1
    assert "XLA crashed" in result.stderr
    page = visit(file)
    assert "XLA crashed" in page.inner_text("[role=alert]")
    assert "negate(%once)" in page.inner_text("section")
    press(page, "2", "3", "4", "5")


def test_the_command_for_a_failure_in_the_backend_goes_that_far(run, tmp_path):
    module, file = tmp_path / "m.hlo", tmp_path / "page.html"
    call = 'ROOT y = f32[] custom-call(), custom_call_target="__nobodys"'
    module.write_text(f"ENTRY e {{ {call} }}")
    said = run("hlo-lit", "explore", module, "-o", file, "--", "--platform=cpu").stdout
    command = shlex.split(said.partition("To reproduce the compile: ")[2])
    assert "__nobodys" in error_of(run(*command))


def test_a_test_gives_its_flags(run, tmp_path):
    test, file = tmp_path / "a test.hlo", tmp_path / "page.html"
    lines = (
        "// MATRIX: ONE --passes=dce\n// MATRIX: TWO --passes=dce,algsimp\n"
        "// RUN: hlo-opt %s --platform=cpu \\\n// RUN:   %{options} --o=%t | FileCheck %s\n"
    )
    test.write_text(lines + DOUBLE_NEGATION)
    report = json.loads(output_of(run("hlo-lit", "explore", f"{test}@TWO", "-o", file, "--json")))
    assert [each["pass"] for each in report["passes"]] == ["algsimp"]
    assert report["command"] == f"hlo-opt '{test}' --platform=cpu --passes=dce,algsimp"


def test_run_and_section_pick_one_compile_of_a_test(hlo_lit, tmp_path):
    (tmp_path / "t.hlo").write_text(TWO_BY_TWO)

    def passes(*choice):
        done = hlo_lit("explore", "t.hlo", "--output=page.html", "--json", *choice)
        return [each["pass"] for each in json.loads(output_of(done))["passes"]]

    assert passes("--run=2", "--section=2") == ["algsimp"]
    assert (tmp_path / "page.html").read_text().startswith("<!doctype html>")
    assert passes("--run=1", "--section=2") == passes("--run=2", "--section=1") == []


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("ENTRY {", ["-o", "page.html", "--", "--platform=cpu"], "m.hlo:1"),
        (DOUBLE_NEGATION, ["-o", "m.hlo"], "is the input"),
        (DOUBLE_NEGATION, ["-o", "absent/page.html"], "there is no folder absent"),
        (DOUBLE_NEGATION, ["-o", "page.html", "--", "cpu"], "'cpu' after '--' is no flag"),
        (DOUBLE_NEGATION, ["-o", "page.html", "--section=2"], "holds 1 module; pick one"),
    ],
)
def test_a_refusal_writes_nothing(run, tmp_path, text, arguments, message):
    (tmp_path / "m.hlo").write_text(text)
    result = run("hlo-lit", "explore", "m.hlo", *arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("m.hlo", text)]
