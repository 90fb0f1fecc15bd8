"""A browser with no network, and pages of a program from JAX."""

import contextlib
import functools
import json
import os
import shutil
import sys

import pytest
from browsing import WIDE, Explored
from helpers import output_of

# A matmul, a sort with two results, a scan, and a loop that the CPU compiles as one kernel.
MODEL = """\
import jax, jax.numpy as jnp

def step(x, w):
    product = x @ w
    wave = jnp.tanh(product) + 0.0
    keys, order = jax.lax.sort((wave, x), num_keys=1)
    small = jax.lax.fori_loop(0, 10, lambda _, v: v * v + v, keys[0, :4])
    sums = jnp.cumsum(order, axis=1)
    return jnp.exp(keys) * order, small, jnp.cos(jax.nn.softmax(sums)).sum(0)

square = jax.ShapeDtypeStruct((4096, 4096), jnp.float32)
print(jax.jit(step).lower(square, square).as_text("hlo", debug_info=True))
"""


@pytest.fixture(scope="module")
def tab_in():
    """tab_in(theme) gives a tab. A new one for each test would take longer than the test."""
    name = os.environ.get("CI_BROWSER", "chromium")
    path = shutil.which(name) or shutil.which(f"{name}-browser")
    if not path:
        reason = f"{name} is not on PATH, so the page is not tested; install it"
        if os.environ.get("CI_REQUIRE_BROWSER"):
            pytest.fail(f"CI_REQUIRE_BROWSER is set, but {reason}", pytrace=False)
        pytest.skip(reason)
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, contextlib.ExitStack() as stack:

        @functools.cache
        def chromium():
            quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
            return stack.enter_context(playwright.chromium.launch(executable_path=path, args=quiet))

        def firefox_tab(theme):
            # This channel drives an ordinary Firefox, whose theme only a preference can set.
            choice = {"layout.css.prefers-color-scheme.content-override": int(theme == "light")}
            browser = playwright.firefox.launch(
                channel="moz-firefox", executable_path=path, firefox_user_prefs=choice
            )
            media = ("color_scheme", "reduced_motion", "forced_colors", "contrast")
            return stack.enter_context(browser).new_page(**dict.fromkeys(media, "null"))

        @functools.cache
        def tab_in(theme):
            tab = (
                firefox_tab(theme) if "firefox" in name else chromium().new_page(color_scheme=theme)
            )
            tab.set_default_timeout(60_000)
            return tab

        yield tab_in


@pytest.fixture
def window():
    return WIDE


@pytest.fixture
def visit(tab_in, window):
    """Opens a file afresh, or an address of our own server.

    The test fails if a page throws, logs, or asks for anything from elsewhere.
    """
    width, theme = window
    tab = tab_in(theme)
    tab.set_viewport_size({"width": width, "height": 640})
    trouble, own = [], ["data:"]

    def complain(what):
        trouble.append(what)

    def route(route):
        if route.request.url.endswith("/favicon.ico"):
            route.fulfill(body="")
        elif route.request.url.startswith(tuple(own)):
            route.continue_()
        else:
            complain(route.request.url)
            route.abort()

    def visit(place, address="", ready="#view *"):
        own.append(place if isinstance(place, str) else place.as_uri())
        tab.goto("about:blank")
        tab.goto(own[-1] + address)
        tab.locator(ready).first.wait_for()
        return tab

    tab.route("**/*", route)
    for event in ("pageerror", "console"):
        tab.on(event, complain)
    yield visit
    tab.goto("about:blank")
    tab.unroute("**/*")
    for event in ("pageerror", "console"):
        tab.remove_listener(event, complain)
    assert trouble == []


@pytest.fixture
def explore(hlo_lit, tmp_path):
    """explore(text, *flags) gives the page of m.hlo, in the present folder."""

    def explore(text, *flags, status=0):
        (tmp_path / "m.hlo").write_text(text)
        done = hlo_lit("explore", "m.hlo", "-o", "page.html", "--", *flags)
        assert done.returncode == status, done.stderr
        return tmp_path / "page.html"

    return explore


@pytest.fixture(scope="session")
def model(run, tmp_path_factory):
    """model(platform) gives the module of MODEL, its page and the command's report."""
    folder = tmp_path_factory.mktemp("model")
    (folder / "model.py").write_text(MODEL)
    module = folder / "step.hlo"
    module.write_text(run(sys.executable, folder / "model.py", env={"JAX_PLATFORMS": "cpu"}).stdout)

    @functools.cache
    def explore(platform="cpu"):
        page = folder / f"{platform}.html"
        flags = ["--platform=cpu"]
        if platform == "cuda":
            flags = ["--target=h100_sxm", "--xla_gpu_cublas_fallback=false"]
        done = run("hlo-lit", "explore", module, "-o", page, "--json", "--", *flags, cwd=folder)
        return Explored(module, page, json.loads(output_of(done)))

    return explore
