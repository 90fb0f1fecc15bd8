"""What explore's page says is true of the compile."""

import re
import shlex

import pytest
from browsing import address, both_windows, click, press, search, shown_module, texts, tiles
from helpers import DOUBLE_NEGATION, REPORTS, output_of

# The call's operand has the name of the computation that it calls.
NAMESAKES = """\
HloModule m

twin {
  a = f32[4] parameter(0)
  ROOT b = f32[4] sine(a)
}

ENTRY main {
  x = f32[4] parameter(0)
  twin = f32[4] cosine(x)
  ROOT y = f32[4] call(twin), to_apply=twin
}
"""
# The product goes only in the round after the root is folded.
TWO_ROUNDS = """\
ENTRY main {
  x = f32[] parameter(0)
  one = f32[] constant(1)
  root = f32[] sqrt(one)
  ROOT y = f32[] multiply(x, root)
}
"""
UNPADDABLE = """\
ENTRY main {
  x = f32[<=4] parameter(0)
  ROOT y = f32[<=4] custom-call(x), custom_call_target="f"
}
"""
SCATTERED = """\
HloModule m, replica_count=2
add {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = f32[] add(a, b)
}
ENTRY main {
  x = f32[1024] parameter(0)
  ROOT scattered = f32[512] reduce-scatter(x), replica_groups={}, dimensions={0}, to_apply=add
}
"""
SLOW_TO_FOLD = """\
add {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = f32[] atan2(a, b)
}
ENTRY main {
  x = f32[4] constant({1, 2, 3, 4})
  zero = f32[] constant(0)
  wide = f32[20004] pad(x, zero), padding=0_20000
  ROOT y = f32[10005] reduce-window(wide, zero), window={size=10000}, to_apply=add
}
"""
LARGE_OUTPUT = """\
ENTRY main {
  x = f32[32,32] parameter(0)
  square = f32[32,32] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  ROOT y = f32[1024,32,32] broadcast(square), dimensions={1,2}
}
"""
UNBOUNDED = """\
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
  x = f32[] parameter(0)
  ROOT w = f32[] while(x), condition=more, body=body
}
"""


@both_windows
def test_a_failure_in_code_generation_names_no_pass_and_its_figures_are_partial(explore, visit):
    # The emitters take only scatters that a pass has simplified.
    module = (REPORTS / "deterministic-scatter-set.hlo").read_text().partition("\n\n")[2]
    flags = ("--platform=cpu", "--xla_disable_hlo_passes=scatter_simplifier")
    page = visit(explore(module, *flags, status=1))
    assert re.findall("running: (.*)", page.inner_text("[role=alert]")) == ["code generation"]
    assert texts(page, "aside .minus.bar") == ["✕ The compile failed; running: code generation"]
    click(page, "#tabs", "Stats")
    assert texts(page, ".sheet h2")[0] == "Partial figures"
    click(page, "#tabs", "Fusions")
    assert "did not get as far as a kernel" in page.inner_text("section .bar >> nth=0")


def test_a_pass_that_fails_is_named(explore, visit):
    page = visit(explore(UNPADDABLE, "--platform=cpu", status=1))
    assert texts(page, "aside .minus.bar") == ["✕ dynamic_padder@1 did not finish"]
    assert "running: the pass dynamic_padder" in page.inner_text("[role=alert]")


def test_a_compile_that_was_stopped_shows_no_result(explore, visit):
    page = visit(explore(DOUBLE_NEGATION, "--platform=cpu", "--stop-after=algsimp"), "#stats")
    assert texts(page, ".sheet h2")[0] == "Figures of the HLO"
    assert list(tiles(page)) == ["instructions", "fusions", "copies"]


def test_a_total_that_is_not_known_says_so(explore, visit):
    page = visit(explore(UNBOUNDED, "--platform=cpu"), "#stats")
    assert tiles(page)["total_flops"] == "at least 1"
    assert "total_flops" in texts(page, ".bound span")
    [reason] = texts(page, ".bounds li:has-text('total_flops')")
    assert "XLA does not know a loop's trip count; give a bound" in reason
    click(page, ".tile", "total_flops")
    assert "× ?" in texts(page, ".parts td")  # noqa: RUF001


@pytest.mark.slow
@pytest.mark.cuda
def test_the_history_of_a_fusion_goes_back_past_its_renaming(model, visit):
    explored = model("cuda")
    counts = [0, *(each["stats"]["fusions"] for each in explored.report["passes"])]
    passes = zip(explored.report["passes"], counts, strict=False)
    makers = {each["pass"] for each, before in passes if each["stats"]["fusions"] > before}
    page, renamed = visit(explored.page, "#fusions"), 0
    names = [each for each in texts(page, ".item .grow") if each.endswith("_fusion")]
    for name in names:
        click(page, "aside", name)
        click(page, "section", "Graph")
        history = texts(page, ".details p:has-text('Made or changed by') a")
        assert history[0] in makers
        renamed += any(re.fullmatch(r"rename_fusions@1 \(was \S+\)", each) for each in history)
        click(page, ".details", "its generated code")
    assert renamed >= 2


@pytest.mark.cuda
def test_the_graph_keeps_an_instruction_through_its_renaming(model, visit):
    page = visit(model("cuda").page)
    search(page, "rename_fusions")
    page.locator('.row[data-mark="+"]', has_text=re.compile(r"%loop\S* = ")).locator(
        "a"
    ).first.click()
    after = texts(page, ".node.chosen text")
    press(page, "[")
    before = texts(page, ".node.chosen text")
    assert (before[0].startswith("fusion"), before[1]) == (True, after[1])
    press(page, "]")
    assert texts(page, ".node.chosen text") == after


@both_windows
def test_a_fusion_in_a_small_loop_shows_the_kernel_of_the_loop(model, visit):
    page = visit(model().page, "#fusions")
    click(page, "aside", "multiply_add_fusion")
    assert re.search(r"part of kernel \S+, which %call\S* launches", page.inner_text("section"))
    click(page, "section", "Wrap")
    search(page, "fmul")
    assert texts(page, "section h2") == ["multiply_add_fusion"]
    assert "fmul" in page.inner_text(".columns section:has(h3:text-is('LLVM IR'))")


@both_windows
def test_the_link_on_a_removed_operand_opens_that_operand(explore, visit):
    page = visit(explore(DOUBLE_NEGATION, "--platform=cpu", "--passes=algsimp"))
    click(page, '.row[data-mark="-"]:has-text("sine")', "%twice")
    assert texts(page, ".node.chosen text")[0] == "twice"
    press(page, "]")
    assert texts(page, ".details .minus") == ["The module has no %twice after algsimp."]


def test_a_link_tells_a_computation_from_an_instruction_of_its_name(explore, visit):
    file = explore(NAMESAKES, "--platform=transforms")
    for at, opened in ((1, "main"), (2, "twin")):
        page = visit(file)
        page.locator(".row", has_text="call(").locator("a").nth(at).click()
        assert texts(page, "section h2") == [opened]


@both_windows
def test_the_command_of_each_round_prints_the_module_of_that_round(explore, visit, run):
    page, printed = visit(explore(TWO_ROUNDS, "--platform=cpu")), []
    for label in ("algsimp@1", "algsimp@1:2"):
        search(page, "algsimp@1")
        click(page, "aside", label)
        printed.append(output_of(run(*shlex.split(page.inner_text("footer")))).strip())
        assert printed[-1] == shown_module(page)
    assert printed[0] != printed[1]


@both_windows
def test_a_search_that_finds_nothing_says_only_that(model, visit):
    page = visit(model().page)
    for view, start in (("Passes", "No pass has"), ("Fusions", "No fusion has")):
        click(page, "#tabs", view)
        search(page, "nowhere (")
        [said] = texts(page, "section > *")
        assert said.startswith(start)


@both_windows
def test_a_search_finds_an_element_of_a_tuple(model, visit):
    page = visit(model().page, "#buffers")
    search(page, "sort(")
    [label] = [each for each in texts(page, ".item .grow") if each.endswith("{1}")]
    search(page, label)
    assert texts(page, ".item .grow") == [label]


def test_any_address_shows_a_view(model, visit):
    page = visit(model().page)
    words = ("length", "-1", "1.5", "99999", "0/@", "constructor/__proto__", "%", "0/@nothing")
    options = "at.list=x&at.text=1e9,x&at.gaps=-1,x&at.graph=x&at.steps=x,0&at.sheet=&theme=%"
    # What a hashchange event would do, without the wait for it.
    show = "to => (location.hash = to, followAddress(), byId('view').children.length)"
    for view in ("passes", "stats", "graph", "buffers", "fusions", "constructor"):
        places = [f"#{view}/{each}" for each in (*words, f"?{options}")]
        assert all(page.evaluate(f"places => places.map({show})", places))
    assert address(page).startswith("#passes/")


@both_windows
def test_instructions_and_buffers_have_their_line_of_python(model, visit):
    page = visit(model().page, "#graph/0")
    for text, line in ((" dot(", 4), (" tanh(", 5), (" sort(", 6)):
        search(page, text)
        page.locator(".item").first.click()
        assert texts(page, ".origin") == [f"Python model.py:{line}"]
    click(page, "#tabs", "Buffers")
    search(page, "model.py:6")
    page.locator(".item", has_text="{1}").first.click()
    assert texts(page, ".origin") == ["Python model.py:6"]


def test_a_scan_has_its_line_though_xla_drops_its_metadata(model, visit, hlo_opt):
    module, file, _ = model()
    page = visit(file, "#fusions")
    search(page, "size=1x1x16")
    assert texts(page, ".origin") == ["Python model.py:8"]
    told = output_of(hlo_opt(module, "--platform=cpu", "--explain=fusions", cwd=module.parent))
    [row] = [each for each in told.split("\n") if f"%{texts(page, 'section h2')[0]} " in f"{each} "]
    assert " model.py:8 " in row


@pytest.mark.cuda
def test_a_history_leads_through_an_async_wrapper_to_the_input(explore, visit):
    page = visit(explore(SCATTERED, "--target=h100_sxm"), "#graph")
    labels = texts(page, "option")
    start = next(n for n, each in enumerate(labels) if each.startswith("async-collective-creator"))
    for label in (labels[start], labels[-1]):
        page.get_by_label("After which pass").select_option(label=label)
        search(page, " reduce-scatter(")
        page.locator(".item").first.click()
        history = texts(page, ".details p:has-text('Made or changed by') a")
        assert history[0] == "(the input)"
        assert any(each.startswith(f"{labels[start]} (was scattered") for each in history)


def test_a_history_leads_through_a_fusion_to_the_input(explore, visit):
    page = visit(explore(DOUBLE_NEGATION, "--platform=cpu"), "#graph?q=sine(")
    page.locator(".item").first.click()
    history = texts(page, ".details p:has-text('Made or changed by') a")
    assert history[:2] == ["(the input)", "algsimp@1"]
    assert history[2].endswith("(was result)")


def test_a_dead_computation_does_not_count(explore, visit, hlo_opt):
    dead = "dead {\n  x = f32[] parameter(0)\n  ROOT y = f32[] copy(x)\n}\n"
    flags = ("--platform=cpu", "--passes=algsimp")
    page = visit(explore(DOUBLE_NEGATION.replace("ENTRY", dead + "ENTRY"), *flags), "#stats/0")
    assert texts(page, ".charts .caption .grow") == ["4", "0", "0"]
    assert "instructions: 4" in output_of(hlo_opt("m.hlo", "--passes=", "--stage=stats", cwd="."))


@pytest.mark.slow
def test_the_pass_that_ran_out_of_time_heads_the_ranking(explore, visit, run):
    page = visit(explore(SLOW_TO_FOLD, "--platform=cpu", "--timeout=3", status=1), "#stats")
    assert texts(page, ".times tr:first-child td")[:2] == ["constant_folding", "did not finish"]
    page.locator(".times a").first.click()
    assert "did not finish" in page.inner_text("section .bar")
    assert output_of(run(*shlex.split(page.inner_text("footer")))).strip() == shown_module(page)


def test_an_output_heads_the_buffers_if_it_is_the_largest(explore, visit):
    page = visit(explore(LARGE_OUTPUT, "--platform=cpu"), "#buffers/0")
    assert texts(page, ".item:first-child .facts span") == ["output", "4 MiB"]


@both_windows
def test_a_figure_has_the_contributors_that_hlo_opt_gives(model, visit, hlo_opt):
    module, file, report = model()
    page = visit(file, "#stats")
    assert tiles(page)["f32_matmul_flops"] == f"{2 * 4096**3 / 1e9:.1f} G"
    assert tiles(page)["total_kernels"] == str(report["stats"]["total_kernels"])
    click(page, ".tile", "temp_bytes")
    told = output_of(hlo_opt(module, "--platform=cpu", "--explain=temp_bytes", cwd=module.parent))
    names = re.findall(r"%(\S+)", told)[:8]
    assert texts(page, ".parts a") == names != []
    assert re.search(r"model\.py:\d", told)[0] in page.inner_text(".parts")
    click(page, ".parts", names[0])
    assert address(page).partition("?")[0].endswith(f"/{names[0]}")


@both_windows
def test_passes_are_ranked_by_effect_and_by_time(model, visit):
    _, file, report = model()
    page = visit(file, "#stats")
    click(page, ".sheet", "All rows")
    counts = [each["stats"]["fusions"] for each in report["passes"]]
    moves = [b - a for a, b in zip([0, *counts], counts, strict=False) if a != b]
    shown = texts(page, ".charts > :has(b:text-is('fusions')) td.number")
    assert [int(each.replace("\N{MINUS SIGN}", "-")) for each in shown] == sorted(
        moves, key=lambda n: -abs(n)
    )
    units = {"s": 1, "ms": 1e-3, "µs": 1e-6}
    cells = map(str.split, texts(page, ".times td:nth-child(3)"))
    seconds = [round(float(amount) * units[unit], 7) for amount, unit in cells]
    assert len(seconds) > 15
    assert seconds == sorted(seconds, reverse=True)


@pytest.mark.cuda
@both_windows
def test_a_fusion_has_each_form_of_its_code(model, visit):
    page = visit(model("cuda").page, "#fusions")
    search(page, "tt.dot")
    assert texts(page, "h3") == ["HLO", "MLIR", "Triton IR", "TritonGPU IR", "LLVM IR", "PTX"]
    search(page, "")
    triton, with_layouts = texts(page, ".columns .code")[2:4]
    assert ("tt.func" in triton, "#ttg." in triton, "#ttg." in with_layouts) == (True, False, True)
    click(page, "section .bar", "MLIR")
    assert "MLIR" not in texts(page, "h3")
    click(page, "section .bar", "MLIR")
    search(page, "xla.entry")
    assert texts(page, "h3") == ["HLO", "MLIR", "LLVM IR", "PTX"]
