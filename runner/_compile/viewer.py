"""Makes XLA's graph viewer work offline, by putting our own scripts in place of those it fetches.

Before 0.11 the viewer is one page. From then on it is a Python zip application that serves one.
"""

import io
import re

from .._base.files import DATA_FOLDER

# They share one scope, and each may use at once what those before it define.
_SCRIPTS = ("elements", "layout", "camera", "dot", "viewer")
_FETCHED = re.compile(
    rb'(?:<script src="https:[^"]*/(?:hpcc_js_wasm|svg_pan_zoom)/[^>]*>\s*</script>\s*){2}'
)


def is_program(viewer: bytes) -> bool:
    return viewer.startswith(b"#!")


def offline(viewer: bytes) -> bytes:
    if not is_program(viewer):
        return _with_our_scripts(viewer)
    import zipfile

    packed = io.BytesIO()
    packed.write(viewer[: viewer.index(b"\n") + 1])
    with zipfile.ZipFile(io.BytesIO(viewer)) as old, zipfile.ZipFile(packed, "w") as new:
        for name in old.namelist():
            data = _with_our_scripts(old.read(name)) if name.endswith(".html") else old.read(name)
            # A ZipInfo of our own has a fixed date.
            new.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def _with_our_scripts(page: bytes) -> bytes:
    script = b"\n".join((DATA_FOLDER / f"{name}.js").read_bytes() for name in _SCRIPTS)
    # The braces keep our names apart from the viewer's.
    return _FETCHED.sub(lambda _: b'<script>"use strict"; {\n%s}</script>\n' % script, page, 1)
