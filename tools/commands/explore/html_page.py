"""Packs a recording into one HTML file. The files in page/ are its markup, style and scripts."""

import base64
import hashlib
import json
import shlex
import string
import zlib
from pathlib import Path
from typing import Any

from hlo_lit._base import ranges
from hlo_lit._base.files import DATA_FOLDER
from hlo_lit._base.ranges import Figures
from hlo_lit._compile.journal import Recording
from hlo_lit._hlo import hlo_text
from hlo_lit._request import settings
from hlo_lit._request.compile import Compile
from hlo_lit._resolve import resolve

from ..._text import code_blocks

_FOLDER = Path(__file__).with_name("page")
# They share one scope, and each may use at once what those before it define.
_DRAWING = ("elements", "layout", "camera")  # Those that --stage=html has too.
_PARTS = ("address", "widgets", "code", "module", "history")
_VIEWS = ("passes", "stats", "graph", "buffers", "fusions", "main")
_STAGE_ORDER = ("mlir", "ttir", "ttgir", "llvm", "ptx", "asm")
# A recording has no shorthand. With these flags, hlo-opt has none for these opcodes either.
_IN_FULL = {
    "get-tuple-element": "--stable-syntax",
    "async-start": "--xla_syntax_sugar_async_ops=false",
}


def final_stats(recording: Recording) -> Figures:
    """Those of the whole compile, or else as far as it got."""
    known = recording.stats
    return known.get("stats") or known.get("hlo-backend") or recording.states[-1].stats


def command(recording: Recording, compile_: Compile) -> str:
    """hlo-opt's default stage would stop short of a failure in the backend."""
    in_backend = bool(recording.error) and "hlo" in recording.reached
    return compile_.replace(stage="stats" if in_backend else "hlo").command()


def html(recording: Recording, compile_: Compile) -> bytes:
    style = _read("page.css")
    drawing = ((DATA_FOLDER / f"{name}.js").read_text(encoding="utf-8") for name in _DRAWING)
    own = (_read(f"{name}.js") for name in (*_PARTS, *_VIEWS))
    script = "\n".join(['"use strict";', *drawing, *own])
    facts = _facts(recording) | _commands(recording, compile_) | _origins(recording)
    listed = json.dumps(facts, separators=(",", ":"), default=ranges.to_json)
    # The policy admits this script and this style, and so nothing that a module could bring.
    page = string.Template(_read("page.html")).substitute(
        style=style,
        style_hash=_hash(style),
        script=script,
        script_hash=_hash(script),
        compile=_packed("\n".join([listed, *recording.lines])),
        code=_packed(_generated_code(recording)),
    )
    return page.encode()


def _facts(recording: Recording) -> dict[str, Any]:
    compiler, kernels = recording.compiler, recording.kernels
    return {
        "title": hlo_text.name_of(recording.lines[0]),
        "compiler": [compiler[key] for key in ("platform", "target", "release") if key in compiler],
        "error": recording.error,
        "failedIn": recording.failed_in,
        "running": recording.running,
        "warnings": recording.warnings,
        "states": [each._asdict() for each in recording.states],
        "reached": recording.reached,
        "isWhole": "stats" in recording.stats,
        "stats": final_stats(recording),
        "explanations": recording.explanations,
        "buffers": recording.buffers,
        "kernels": None if kernels is None else list(kernels.items()),
    }


def _commands(recording: Recording, compile_: Compile) -> dict[str, Any]:
    """`printing` and a step's `stop` make the command that prints the module after that step."""
    opcodes = {hlo_text.outline(each)[1] for each in recording.lines}
    flags = [flag for opcode, flag in _IN_FULL.items() if opcode in opcodes]
    steps = [
        each._asdict()
        | {"reference": each.reference}
        | {"stop": shlex.quote(f"--stop-after={each.reference}")}
        for each in recording.steps
    ]
    printing = resolve(compile_.replace(stop_after=None), settings.parse(flags)).command()
    return {"command": command(recording, compile_), "printing": printing, "steps": steps}


def _origins(recording: Recording) -> dict[str, Any]:
    """Each FILE:LINE once, and for each line of HLO the number of its own."""
    numbers = {"": 0}
    own = (recording.places.get(line, "") for line in range(len(recording.lines)))
    of_lines = [numbers.setdefault(each, len(numbers)) for each in own]
    neighbours = [(name, place) for name, (_, place) in recording.origins.items() if place]
    return {"places": list(numbers), "placeOfLine": of_lines, "neighbours": neighbours}


def _generated_code(recording: Recording) -> str:
    """For each stage the number of each kernel's text, and then each text once."""
    numbers: dict[str, int] = {}
    stages = []
    for stage in (each for each in _STAGE_ORDER if each in recording.outputs):
        functions = code_blocks.by_function(stage, recording.outputs[stage])
        # A fusion inside another's kernel has MLIR, though nothing launches it.
        wanted = functions if stage == "mlir" else (recording.kernels or {}).values()
        names = sorted(functions.keys() & wanted)
        stages.append((stage, [(e, numbers.setdefault(functions[e], len(numbers))) for e in names]))
    return "\0".join([json.dumps(stages), *numbers])


def _packed(text: str) -> str:
    """Base 64 has no character that means anything to HTML."""
    return base64.b64encode(zlib.compress(text.encode())).decode()


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()


def _read(name: str) -> str:
    return (_FOLDER / name).read_text(encoding="utf-8")
