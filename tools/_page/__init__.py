"""Packs a command's views and data into one HTML file. frame/ holds what all pages share."""

import base64
import hashlib
import json
import string
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hlo_lit._base import ranges
from hlo_lit._base.files import DATA_FOLDER, write_whole

from .._cli.messages import trying_to

_FRAME = Path(__file__).with_name("frame")
# They share one scope, and each may use at once what those before it define.
_SCRIPTS = (
    DATA_FOLDER / "elements.js",
    *(
        _FRAME / f"{name}.js"
        for name in ("address", "widgets", "figures", "code", "stops", "frame")
    ),
)


def write(
    output: str, scripts: Iterable[Path], facts: Mapping[str, Any], texts: Sequence[str] = ()
) -> None:
    """The last script calls `start`. `texts` is the bulk of the data, which JSON would slow."""
    style = _read(_FRAME / "page.css")
    script = "\n".join(['"use strict";', *map(_read, (*_SCRIPTS, *scripts))])
    listed = json.dumps(facts, separators=(",", ":"), default=ranges.to_json)
    # The policy admits this script and this style, and so nothing that a module could bring.
    page = string.Template(_read(_FRAME / "page.html")).substitute(
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        data=_packed("\0".join([listed, *texts])),
    )
    with trying_to(f"write {output}", "choose another place with -o"):
        write_whole(Path(output), page.encode())


def compiler_in_words(facts: Mapping[str, Any]) -> str:
    return " · ".join(facts[key] for key in ("platform", "target", "release") if key in facts)


def _packed(text: str) -> str:
    """Base 64 has no character that means anything to HTML."""
    return base64.b64encode(zlib.compress(text.encode())).decode()


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _read(file: Path) -> str:
    return file.read_text(encoding="utf-8")
