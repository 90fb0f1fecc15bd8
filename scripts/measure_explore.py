"""Times the page of a 7,000-line training step in headless Chromium: to open, and for each key.

usage: python scripts/measure_explore.py FOLDER [hlo-opt flags]

The module and its page are left in FOLDER, and a page that is there already is used again.
"""

import shutil
import subprocess
import sys
import time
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


def seconds(page: Page, action: Any, *arguments: str) -> float:
    start = time.perf_counter()
    action(*arguments)
    page.locator("#view *").first.wait_for()
    page.evaluate(PAINTED)
    return time.perf_counter() - start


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
        opening = seconds(page, page.goto, file.as_uri())
        print(f"opens in {opening:.2f} s")
        for view, keys in TOUR.items():
            times = sorted(seconds(page, page.keyboard.press, key) for key in keys)
            search = max(seconds(page, page.evaluate, f"search('{e}')") for e in ("multiply", ""))
            middle, most = times[len(times) // 2], times[-1]
            print(
                f"{view}: a key takes {middle:.2f} s, at most {most:.2f} s; a search {search:.2f} s"
            )
        if failure := page.locator("#messages .error").all_inner_texts():
            sys.exit(f"the page shows an error: {failure}")
    sys.exit(opening >= 3)


if __name__ == "__main__":
    main()
