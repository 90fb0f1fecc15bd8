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

from playwright.sync_api import Page, sync_playwright

LINES = 7000
WIDTH, HEADS, TOKENS = 256, 4, 128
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


def training_step(layers: int) -> str:
    """A transformer's, with Adam."""
    import jax
    import jax.numpy as jnp

    def loss(weights: Any, x: Any) -> Any:
        for layer in weights:
            normal = jax.nn.standardize(x) * layer["scale"]
            split = (
                (normal @ layer[each]).reshape(-1, TOKENS, HEADS, WIDTH // HEADS) for each in "qkv"
            )
            x += jax.nn.dot_product_attention(*split, is_causal=True).reshape(x.shape) @ layer["o"]
            x += jax.nn.gelu(jax.nn.standardize(x) @ layer["up"]) @ layer["down"]
        return jnp.mean(x**2)

    def step(weights: Any, mean: Any, variance: Any, x: Any) -> Any:
        gradient = jax.grad(loss)(weights, x)
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradient)
        variance = jax.tree.map(lambda v, g: 0.99 * v + 0.01 * g * g, variance, gradient)
        weights = jax.tree.map(
            lambda w, m, v: w - 1e-3 * m / (jnp.sqrt(v) + 1e-8), weights, mean, variance
        )
        return weights, mean, variance

    shapes: dict[str, tuple[int, ...]] = dict.fromkeys("qkvo", (WIDTH, WIDTH))
    shapes |= {"scale": (WIDTH,), "up": (WIDTH, 4 * WIDTH), "down": (4 * WIDTH, WIDTH)}
    weights = [{name: jnp.zeros(shape) for name, shape in shapes.items()}] * layers
    jitted = jax.jit(step, donate_argnums=(0, 1, 2))
    lowered = jitted.lower(weights, weights, weights, jnp.zeros((4, TOKENS, WIDTH)))
    return lowered.as_text("hlo", debug_info=True)


def build(module: Path, page: Path, flags: list[str]) -> None:
    if not module.exists():
        one, two = (training_step(layers).count("\n") for layers in (1, 2))
        module.write_text(training_step(3 + (LINES - one) // (two - one)))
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
