"""The page's numbers and commands are hlo-opt's, for modules that are drawn at random."""

import json
import random
import shlex

import pytest
from browsing import click, shown_module, texts, tiles
from helpers import ADD, error_of, output_of

from hlo_lit.tools.commands.hunt.generator import modules

STEPS = "page.changes.map(({ number, isPass }) => [number, isPass])"


def drawn(seed, replicas):
    rng = random.Random(seed)
    kinds = [*rng.sample(sorted(modules.OPERATIONS), 5), "dot", "while"]
    return str(modules.generate(rng, kinds if replicas == 1 else [*kinds, "all-reduce"], replicas))


def in_words(figure):
    """As the title of a tile has what --json prints."""
    if not isinstance(figure, dict):
        return "unknown" if figure is None else f"{figure:,}"
    least, most = (f"{figure[e]:,}" if figure.get(e) else "" for e in ("at_least", "at_most"))
    if least and most:
        return f"between {least} and {most}"
    return f"at least {least}" if least else f"at most {most}"


@pytest.fixture
def footer(run, tmp_path):
    def footer(page, *more):
        done = run(*shlex.split(page.inner_text("footer")), *more, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return footer


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "replicas", "target"),
    [
        *((seed, 1 + seed % 2, "--platform=cpu") for seed in range(3)),
        pytest.param(5, 2, "--target=h100_sxm", marks=pytest.mark.cuda),
    ],
)
def test_the_page_agrees_with_hlo_opt(explore, visit, footer, seed, replicas, target):
    # The module is the second of a split file.
    page = visit(explore(f"{ADD}// -----\n{drawn(seed, replicas)}", target, "--section=2"))
    steps = page.evaluate(STEPS)
    passes = [number for number, is_pass in steps if is_pass]
    others = [number for number, is_pass in steps if not is_pass]
    assert len(others) >= 2
    for number in (*others, random.Random(seed).choice(passes)):
        page.evaluate(f"go('passes', [{number}])")
        printed = footer(page)
        assert printed == shown_module(page)

    page.evaluate(f"go('stats', [{number}])")
    click(page, ".sheet", "All rows")
    figures = json.loads(footer(page, "--json"))
    titles = page.locator(".tile").evaluate_all("all => all.map((each) => each.title)")
    shown = dict(zip(texts(page, ".tile span"), (e.split("\n")[0] for e in titles), strict=True))
    assert shown == {key: in_words(each) for key, each in figures.items()}
    peak = tiles(page)["peak_bytes"]

    click(page, "#tabs", "Buffers")
    assert texts(page, "section h2") == [f"Peak: {peak}"]
    assert texts(page, ".plots .cut.grow")[0].startswith(f"{peak} at step")
    assert page.evaluate("largest(page.data.buffers.in_use)") == figures["peak_bytes"]


def test_the_counts_along_the_pipeline_are_those_of_the_module_then(
    explore, visit, footer, hlo_opt
):
    page = visit(explore(drawn(7, 1), "--platform=cpu"))
    for number, _ in page.evaluate(STEPS)[::3]:
        page.evaluate(f"go('passes', [{number}])")
        text = footer(page)
        counted = hlo_opt("-", "--passes=", "--stage=stats", "--json", stdin=text).stdout
        page.evaluate(f"go('stats', [{number}])")
        keys, readings = (texts(page, f".charts .caption {each}") for each in ("b", ".grow"))
        shown = [int(each.rpartition(" ")[2]) for each in readings]
        assert shown == [json.loads(counted)[key] for key in keys] != []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--section=3"], "holds 2 modules; pick one with --section, from 1 to 2"),
        (["--section=0"], "give a number from 1"),
        (["--section=1", "--stop-before=nothing"], "--stop-before=nothing matches no pass that"),
        (["--section=1", "--stop-before=dce", "--stop-after=dce"], "each end the compile"),
    ],
)
def test_the_options_of_those_commands_refuse_what_names_nothing(hlo_opt, flags, message):
    both = f"{ADD}// -----\n{ADD}"
    assert output_of(hlo_opt("-", "--passes=", "--section=2", stdin=both)).count("ENTRY") == 1
    assert message in error_of(hlo_opt("-", "--platform=cpu", *flags, stdin=both))
