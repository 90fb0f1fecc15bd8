"""Steps and readings for the tests of pages in a browser."""

from pathlib import Path
from typing import NamedTuple

import pytest

NARROW, WIDE = (800, "dark"), (1280, "light")

# The text at points all over the window, and the state of each control.
_SIGHT = """() => {
  const points = [0.1, 0.5, 0.85].flatMap((x) => [0.3, 0.5, 0.7, 0.85].map((y) => [x, y]));
  const at = ([x, y]) => document.elementFromPoint(x * innerWidth, y * innerHeight);
  const all = (selector, read) => [...document.querySelectorAll(selector)].map(read);
  return {
    text: points.map((each) => at(each).closest(".row, .item, .node, tr, .tile")?.textContent),
    chosen: all("h2, [aria-pressed=true], [aria-selected], .chosen", (each) => each.textContent),
    // Nodes often stand on whole pixels, so the rounding must not turn there.
    drawn: all(".node", (e) => [e.textContent, Math.round(e.getBoundingClientRect().x / 4 + 0.1)]),
    steps: all(".plots .caption", (each) => each.textContent),
    marks: all(".current, .now, .stops", (each) => each.textContent),
    search: document.getElementById("search").value,
    background: getComputedStyle(document.body).backgroundColor,
  };
}"""
_SETTLED = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
# Lays the backgrounds behind each text over each other, and compares as WCAG 2 does.


_FAINT = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const linear = (c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
  const luminance = (colours) => {
    for (pen.fillStyle of colours) pen.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((each) => linear(each / 255));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const style = getComputedStyle;
  const behind = (e) => (e ? [...behind(e.parentElement), style(e).backgroundColor] : []);
  const seen = new Map();
  for (const each of document.querySelectorAll("body :not(script, title, noscript, :disabled)")) {
    if (![...each.childNodes].some((node) => node.nodeValue?.trim())) continue;
    const box = each.matches(".node text:not(.more)") && each.parentNode.firstChild;
    const back = [...behind(each), ...(box ? [style(box).fill] : [])];
    seen.set([...back, style(each)[each.ownerSVGElement ? "fill" : "color"]].join(";"), each);
  }
  return [...seen].flatMap(([key, { outerHTML }]) => {
    const ratio = luminance(key.split(";")) / luminance(key.split(";").slice(0, -1));
    return Math.max(ratio, 1 / ratio) < 4.5 ? [[ratio, outerHTML]] : [];
  });
}"""
_UNDER_ITS_MIDDLE = """(element) => {
  const { x, y, width, height } = element.getClientRects()[0];
  return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
}"""


def windows(*each):
    """Runs a test in these windows, each a width and a theme."""
    return pytest.mark.parametrize("window", each, ids=lambda window: "{}-{}".format(*window))


both_windows = windows(NARROW, WIDE)
every_window = windows(NARROW, WIDE, (800, "light"), (1280, "dark"))


class Explored(NamedTuple):
    module: Path
    page: Path
    report: dict


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def search(page, text):
    page.locator("#search").fill(text)
    press(page, "Enter")


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def click(page, selector, text):
    """The first such element that has exactly this text."""
    page.locator(selector).get_by_text(text, exact=True).first.click()


def tiles(page):
    return dict(zip(texts(page, ".tile span"), texts(page, ".tile b"), strict=True))


def shown_module(page):
    """Its rows are built only as they come into view."""
    state = "page.data.steps[page.words[0]].state"
    return "\n".join(page.evaluate(f"linesOf({state}).map((line) => page.data.lines[line])"))


def sight(page):
    """What a reader can see, once the page has drawn itself and has written its address."""
    page.evaluate(_SETTLED)
    page.wait_for_function("() => !writing")
    return page.evaluate(_SIGHT)


def is_in_view(element):
    """Whether it is what the pointer would find at its own middle."""
    return element.evaluate(_UNDER_ITS_MIDDLE)


def address(page):
    return page.evaluate("location.hash")


def faults_in(page):
    """What axe-core takes for serious, and each text that is too faint."""
    from axe_playwright_python.sync_playwright import Axe

    # It cannot tell the contrast beside a mark in the margin, or in a drawing.
    found = Axe().run(page).response["violations"]
    serious = (each for each in found if each["impact"] in ("serious", "critical"))
    return [*((e["id"], e["nodes"][0]["html"]) for e in serious), *page.evaluate(_FAINT)]
