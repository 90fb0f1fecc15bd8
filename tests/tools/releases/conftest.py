"""A package index of empty wheels, in a folder or on loopback."""

import contextlib
import functools
import http.server
import os
import threading

import pytest
from helpers import write_wheel

from hlo_lit._builds import store

PUBLISHED = {
    "jaxlib": ["0.7.0", "0.8.0", "0.9.0", "0.9.0.1", "0.10.0"],
    "jax-cuda12-pjrt": ["0.8.0"],
    "jax-cuda13-pjrt": ["0.0.1", "0.10.0"],
    "jax-rocm7-pjrt": ["0.8.0", "0.9.0", "0.9.0.post1", "0.11.0"],
    **{
        f"nvidia-{tool}": ["13.0"]
        for tool in ("cuda-nvcc", "cuda-nvcc-cu12", "cuda-nvdisasm", "nvvm")
    },
}


@pytest.fixture
def index(tmp_path, monkeypatch):
    """An index of empty wheels, which only pip's settings name."""
    root = tmp_path / "simple"
    for project, versions in PUBLISHED.items():
        folder = root / project
        for version in versions:
            write_wheel(folder, project, version)
        links = [f'<a href="{each.name}">{each.name}</a>' for each in folder.iterdir()]
        (folder / "index.html").write_text("\n".join(links))
    (tmp_path / "pip.conf").write_text(
        f"[global]\nindex-url = {root.as_uri()}\nextra-index-url =\nfind-links =\n"
    )
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("HLO_LIT_CACHE_DIR", str(tmp_path / "caché dir"))


@pytest.fixture
def installed(index):
    """Gives the wheels of JAX that have been unpacked."""
    return lambda: sorted(each.stem for each in store.folder().glob("*/jax*.dist-info"))


@pytest.fixture
def served(index, tmp_path, monkeypatch):
    """Starts a server of that index on loopback, and gives its address. /401 and /403 refuse."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            first = self.path.split("/")[1]
            self.send_error(int(first)) if first.isdecimal() else super().do_GET()

        def log_message(self, *_):
            pass

    def served(context=None):
        handler = functools.partial(Handler, directory=tmp_path)
        server = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler))
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(server.shutdown)
        return f"{'https' if context else 'http'}://127.0.0.1:{server.server_port}"

    with contextlib.ExitStack() as stack:
        yield served
