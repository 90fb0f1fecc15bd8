"""Times the page of a 7,000-line training step in Chromium: to open, and for a key or a search.

usage: python scripts/measure_explore.py FOLDER [hlo-opt flags]

The module and its page are left in FOLDER, and a page that is there already is used again.
"""

import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from large_program import training_step_of
from playwright.sync_api import Page, sync_playwright

LINES = 7000
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]

# Ends when the page has done its work and painted the result.
PAINTED = "pending.then(() => new Promise((done) => requestAnimationFrame(() => setTimeout(done))))"
TOUR = {
    "passes": ["1", *"j" * 25, "n", "m", "m", "u", "u"],
    "stats": ["2", "ArrowLeft"],
    "graph": ["3", *["ArrowUp"] * 8, "Enter", "Backspace", "[", "]"],
    "buffers": ["4", "ArrowRight", "j", "+", "u", "u"],
    "fusions": ["5", *"j" * 10],
}


def build(module: Path, page: Path, flags: list[str]) -> None:
    if not module.exists():
        module.write_text(training_step_of(LINES))
    start = time.perf_counter()
    command = [str(Path(sys.executable).with_name("hlo-lit")), "explore", str(module)]
    subprocess.run([*command, "-o", str(page), "--", *flags], check=True)
    print(f"explore: {time.perf_counter() - start:.1f} s")


def timed(page: Page, action: Any, *arguments: str) -> tuple[float, float]:
    """Seconds on the clock, and of CPU in the browser's processes, which a busy machine spares."""

    assert page.context.browser
    system = page.context.browser.new_browser_cdp_session()

    def used() -> float:
        return float(
            sum(each["cpuTime"] for each in system.send("SystemInfo.getProcessInfo")["processInfo"])
        )

    cpu, start = used(), time.perf_counter()
    action(*arguments)
    page.locator("#view *").first.wait_for()
    page.evaluate(PAINTED)
    return time.perf_counter() - start, used() - cpu


def describe(times: Sequence[tuple[float, float]], pick: Callable[[Sequence[float]], float]) -> str:
    clock, cpu = map(pick, zip(*times, strict=True))
    return f"{clock:.2f} s ({cpu:.2f} s of CPU)"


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
        opening = timed(page, page.goto, file.as_uri())
        print(f"opens in {describe([opening], max)}")
        for view, keys in TOUR.items():
            times = [timed(page, page.keyboard.press, key) for key in keys]
            times += (timed(page, page.evaluate, f"search('{each}')") for each in ("multiply", ""))
            print(
                f"{view}: median {describe(times, statistics.median)}, most {describe(times, max)}"
            )
        if failure := page.locator("#messages .error").all_inner_texts():
            sys.exit(f"the page shows an error: {failure}")
    sys.exit(opening[0] >= 3)


if __name__ == "__main__":
    main()
