"""Times the page of a 7,000-line training step in Chromium: to open, and for a click.

usage: python benchmarks/measure_explore.py FOLDER [hlo-opt flags]

The module and its page are left in FOLDER, and a page that is there already is used again. The
exit status is 1 if it takes 3 s to open, or any click takes 200 ms.
"""

import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from large_program import training_step_of
from playwright.sync_api import Locator, Page, sync_playwright

LINES, TO_OPEN, TO_ANSWER = 7000, 3.0, 0.2
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]

PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"
# Gives the seconds from the next click until its result is painted.
ARM = f"""() => {{ window.answer = new Promise((done) => addEventListener("click",
  (event) => {PAINTED}.then(() => done((performance.now() - event.timeStamp) / 1000)),
  {{ capture: true, once: true }})) }}"""
# What is clicked in each view after its tab, and on how many of the things that match.
TOUR = {
    "Passes": [(".item", 80), ("text='Whole module'", 1), ("text='All'", 1), (".item", 3)],
    "Stats": [("button.tile", 5), (".chart", 3), ("text='All rows'", 1), (".effects a", 1)],
    "Graph": [(".code a", 3), ("button:enabled", 4), (".item", 10), ("p:has-text('Made') a", 1)],
    "Buffers": [(".item", 10), (".chart", 1), (".buttons button", 5)],
    "Fusions": [(".item", 20), ("button:text-matches('Wrap|MLIR')", 2), (".code a", 1)],
}


class Time(NamedTuple):
    clock: float
    cpu: float  # Of the page's main thread, which a busy machine does not stretch.

    def __str__(self) -> str:
        return f"{self.clock * 1000:,.0f} ms ({self.cpu * 1000:,.0f} ms of CPU)"


def build(module: Path, page: Path, flags: list[str]) -> None:
    if not module.exists():
        module.write_text(training_step_of(LINES))
    start = time.perf_counter()
    command = [str(Path(sys.executable).with_name("hlo-lit")), "explore", str(module)]
    subprocess.run([*command, "-o", str(page), "--", *flags], check=True)
    print(f"explore: {time.perf_counter() - start:.1f} s")


class Stopwatch:
    def __init__(self, page: Page) -> None:
        self._page, self._session = page, page.context.new_cdp_session(page)
        self._session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def _cpu(self) -> float:
        metrics = self._session.send("Performance.getMetrics")["metrics"]
        return float(next(each["value"] for each in metrics if each["name"] == "TaskDuration"))

    def open(self, file: Path) -> Time:
        start = time.perf_counter()
        self._page.goto(file.as_uri())
        self._page.locator("#view *").first.wait_for()
        self._page.evaluate(PAINTED)
        return Time(time.perf_counter() - start, self._cpu())

    def click(self, target: Locator) -> Time:
        target.hover()
        self._page.evaluate(ARM)
        cpu = self._cpu()
        self._page.mouse.down()
        self._page.mouse.up()
        return Time(self._page.evaluate("answer"), self._cpu() - cpu)


def targets(page: Page, view: str) -> Iterator[Locator]:
    yield page.locator("#tabs").get_by_text(view)
    for selector, most in TOUR[view]:
        found = page.locator("#view").locator(selector)
        yield from map(found.nth, range(max(1, min(most, found.count()))))


def main() -> None:
    folder, flags = Path(sys.argv[1]).absolute(), sys.argv[2:]
    folder.mkdir(exist_ok=True)
    module, file = folder / "step.hlo", folder / "step.html"
    if not file.exists():
        build(module, file, flags)
    print(
        f"{module.read_text().count(chr(10)):,} lines, a page of {file.stat().st_size / 1e6:.1f} MB"
    )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.wait_for_timeout(5000)  # The browser is still starting.
        stopwatch, slowest = Stopwatch(page), 0.0
        opening = stopwatch.open(file)
        print(f"opens in {opening}")
        for view in TOUR:
            times = [stopwatch.click(each) for each in targets(page, view)]
            clocks, cpus = zip(*times, strict=True)
            median = Time(statistics.median(clocks), statistics.median(cpus))
            most = Time(max(clocks), max(cpus))
            print(f"{view}, {len(times)} clicks: median {median}, most {most}")
            slowest = max(slowest, most.clock)
        if failure := page.locator("#messages .error").all_inner_texts():
            sys.exit(f"the page shows an error: {failure}")
    sys.exit(opening.clock >= TO_OPEN or slowest >= TO_ANSWER)


if __name__ == "__main__":
    main()
