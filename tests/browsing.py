"""Steps and readings for the tests of pages in a browser."""

from pathlib import Path
from typing import NamedTuple

import pytest

NARROW, WIDE = (800, "dark"), (1280, "light")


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


def address(page):
    return page.evaluate("location.hash")
