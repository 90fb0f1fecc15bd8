"""explore's page keeps the reader's place, fits the window, and can be driven by mouse."""

import itertools

import pytest
from browsing import (
    NARROW,
    WIDE,
    address,
    both_windows,
    click,
    every_window,
    press,
    search,
    sight,
    texts,
)

# The text of each element that is wider than its box, or that leaves the window.
CUT = """(selector) => [...document.querySelectorAll(selector)]
  .filter((e) => e.scrollWidth > e.clientWidth + 1 || e.getBoundingClientRect().right > innerWidth)
  .map((each) => each.textContent)"""


def scroll(page, selector, pixels):
    page.locator(selector).last.evaluate("(pane, pixels) => pane.scrollBy(0, pixels)", pixels)


def in_passes(page):
    click(page, "aside", "All")
    click(page, "section", "Whole module")
    page.get_by_label("Metadata").click()
    scroll(page, "aside .scroll", 2300)
    scroll(page, "section .scroll", 1900)


def in_a_diff(page):
    search(page, "%tanh")
    page.locator(".item").nth(1).click()
    page.locator(".gap").last.click()
    scroll(page, "section .scroll", 100)


def at_a_later_match(page):
    search(page, "f32[4096")
    press(page, "n", "n", "n")


def in_unfolded_lines(page):
    page.locator(".item").first.click()
    for row in page.locator(".row:has(.folded)").all()[8:0:-1]:
        row.locator(".folded").first.click()
    scroll(page, "section .scroll", 500)


def in_found_code(page):
    click(page, "#tabs", "Fusions")
    search(page, "align")
    press(page, "p", "p")


def in_stats(page):
    click(page, "#tabs", "Stats")
    click(page, ".tile", "fusions")
    page.locator(".chart").first.click(position={"x": 60, "y": 60})
    page.mouse.move(0, 0)
    scroll(page, ".sheet", 150)


def in_the_graph(page):
    click(page, "#tabs", "Graph")
    search(page, " sort(")
    page.locator(".item").first.click()
    page.get_by_label("Zoom in").click()
    drag(page, 40, 30)


def in_buffers(page):
    click(page, "#tabs", "Buffers")
    click(page, "section", "Only temporaries")
    page.locator(".item").nth(2).click()
    page.get_by_label("Zoom in").click()


def in_fusions(page):
    click(page, "#tabs", "Fusions")
    page.locator(".item").nth(2).click()
    click(page, "section", "Wrap")
    click(page, "section .bar", "HLO")
    scroll(page, ".columns .code", 200)


def drag(page, right, down):
    box = page.locator(".graph").bounding_box()
    page.mouse.move(box["x"] + 5, box["y"] + 5)
    page.mouse.down()
    page.mouse.move(box["x"] + 5 + right, box["y"] + 5 + down)
    page.mouse.up()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("browse", "window"),
    [
        *itertools.product([in_passes, in_a_diff, in_stats, in_the_graph], [NARROW, WIDE]),
        *((each, NARROW) for each in (at_a_later_match, in_buffers, in_found_code)),
        *((each, WIDE) for each in (in_unfolded_lines, in_fusions)),
    ],
)
def test_the_address_and_back_give_the_same_view(model, visit, browse):
    page = visit(model().page)
    page.get_by_label("Light or dark").click()
    browse(page)
    seen, place = sight(page), address(page)
    page.locator("#tabs a:not([aria-current])").last.click()
    assert sight(page) != seen
    page.evaluate("new Promise((done) => { onhashchange = () => done(); history.back() })")
    assert sight(page) == seen
    assert sight(visit(model().page, place)) == seen


@both_windows
def test_the_theme_outlasts_a_reload_and_back(model, visit, window):
    page = visit(model().page)
    dark = "rgb(20, 23, 28)"
    assert (sight(page)["background"] == dark) == (window[1] == "dark")
    click(page, "#tabs", "Stats")
    page.get_by_label("Light or dark").click()
    page.evaluate("new Promise((done) => { onhashchange = () => done(); history.back() })")
    page.reload()
    page.locator(".item").first.wait_for()
    assert (sight(page)["background"] == dark) == (window[1] == "light")


@pytest.mark.slow
@every_window
def test_nothing_is_cut_or_overlaps(model, visit, platform):
    page = visit(model(platform).page, "#passes?all")
    for view in ("Passes", "Stats", "Graph", "Buffers", "Fusions"):
        click(page, "#tabs", view)
        assert page.locator(".item, .tile").count() > 1
        parts = "body, .bar, .bar > *, .item, .item > .grow, .tile, .tile b, .sheet, .sheet td"
        assert page.evaluate(CUT, parts) == []


@both_windows
def test_the_graph_zooms_by_wheel_and_buttons_and_opens_to_be_read(model, visit):
    page = visit(model().page, "#graph/0")

    def height():
        return page.locator(".node.chosen rect").evaluate("e => e.getBoundingClientRect().height")

    # It is too tall for the window, and its 11 px text must not shrink below about 9 px.
    whole = page.locator(".graph > g").bounding_box()
    assert whole["height"] > page.locator(".graph").bounding_box()["height"]
    start = height()
    assert start >= 30
    page.get_by_label("Zoom in").click()
    assert height() > start
    page.get_by_label("Zoom out").click()
    assert height() == pytest.approx(start, abs=0.1)
    page.locator(".graph").hover()
    page.mouse.wheel(0, 300)
    page.wait_for_function("() => document.querySelector('.graph g').getCTM().a < 0.7")


@both_windows
def test_a_buffer_leads_to_the_graph(model, visit):
    page = visit(model().page, "#buffers")
    page.locator(".item").nth(1).click()
    [label] = texts(page, "[aria-selected] .grow")
    click(page, "section", "Graph")
    assert texts(page, ".node.chosen text")[0] == label.partition("{")[0]
