"""Packs a recording into one HTML file. The files in page/ are its markup, style and scripts."""

import base64
import hashlib
import json
import re
import string
import zlib
from pathlib import Path
from typing import Any

from hlo_lit._internal.compiler import Recording

from .._text import code_blocks

_FOLDER = Path(__file__).with_name("page")
# They share one scope, and each may use at once what those before it define.
_SCRIPTS = (
    "widgets",
    "code",
    "module",
    "passes",
    "stats",
    "layout",
    "graph",
    "buffers",
    "fusions",
    "main",
)


def final_stats(recording: Recording) -> dict[str, int]:
    """Those of the whole compile, or else as far as it got."""
    known = recording.stats
    return known.get("stats") or known.get("hlo-backend") or recording.states[-1].stats


def html(recording: Recording, command: str) -> bytes:
    header = re.match(r"HloModule ([^\s,]*)", recording.lines[0])
    compiler = recording.compiler
    compile_ = {
        "title": header[1] if header else "",
        "compiler": [compiler[key] for key in ("platform", "target", "release") if key in compiler],
        "command": command,
        "error": recording.error,
        "running": recording.running,
        "warnings": recording.warnings,
        "states": [each._asdict() for each in recording.states],
        "steps": [each._asdict() for each in recording.steps],
        "reached": recording.reached,
        "stats": final_stats(recording),
        "buffers": recording.buffers,
        "kernels": list(recording.kernels.items()),
    }
    style = _read("page.css")
    script = "\n".join(['"use strict";', *(_read(f"{name}.js") for name in _SCRIPTS)])
    # The policy admits this script and this style, and so nothing that a module could bring.
    page = string.Template(_read("page.html")).substitute(
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        compile=_packed("\n".join([json.dumps(compile_), *recording.lines])),
        code=_packed(json.dumps(_generated_code(recording))),
    )
    return page.encode()


def _generated_code(recording: Recording) -> dict[str, Any]:
    """Each text once, and for each stage the place among them of each kernel's."""
    places: dict[str, int] = {}
    stages = []
    for stage in sorted(recording.outputs, key=lambda each: each != "llvm"):
        functions = code_blocks.by_function(stage, recording.outputs[stage])
        launched = sorted(functions.keys() & recording.kernels.values())
        kernels = [(name, places.setdefault(functions[name], len(places))) for name in launched]
        stages.append((stage, kernels))
    return {"texts": list(places), "stages": stages}


def _packed(text: str) -> str:
    """Base 64 has no character that means anything to HTML."""
    return base64.b64encode(zlib.compress(text.encode())).decode()


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _read(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")
