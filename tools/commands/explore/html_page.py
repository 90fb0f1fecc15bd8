"""The data of explore's page. The files in page/ are its views."""

import shlex
from pathlib import Path
from typing import Any

from hlo_lit._base.files import DATA_FOLDER
from hlo_lit._base.ranges import Figures
from hlo_lit._compile.journal import PassRun, Recording
from hlo_lit._hlo import hlo_text
from hlo_lit._request import settings
from hlo_lit._request.compile import Compile
from hlo_lit._resolve import resolve

from ... import _page
from ..._text import code_blocks

_OWN = ("module", "history", "passes", "stats", "graph", "buffers", "fusions", "main")
_SCRIPTS = (
    *(DATA_FOLDER / f"{name}.js" for name in ("layout", "camera")),
    *(Path(__file__).with_name("page") / f"{name}.js" for name in _OWN),
)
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


def write(output: str, recording: Recording, compile_: Compile) -> None:
    stages, code = _generated_code(recording)
    facts = _facts(recording) | _commands(recording, compile_) | _origins(recording)
    _page.write(output, _SCRIPTS, facts | {"code": stages}, ["\n".join(recording.lines), *code])


def _facts(recording: Recording) -> dict[str, Any]:
    kernels = recording.kernels
    return {
        "title": hlo_text.name_of(recording.lines[0]),
        "compiler": _page.compiler_in_words(recording.compiler),
        "error": recording.error,
        "failedIn": recording.failed_in,
        "unfinished": recording.unfinished,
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
    """`printing` and a step's `option` make the command that prints the module of that step.

    The input is the first step, and a pass that did not finish is the last.
    """
    runs = [PassRun("", 0, 0, False), *recording.steps]
    if name := recording.running:
        rounds = 1 + sum(each.name == name for each in runs)
        in_backend = "hlo" in recording.reached
        runs.append(PassRun(name, recording.unfinished, runs[-1].state, in_backend, rounds))
    steps = [
        each._asdict()
        | {"reference": each.reference, "isUnfinished": number > len(recording.steps)}
        | {"option": shlex.quote(_option_that_prints(recording, runs, number))}
        for number, each in enumerate(runs)
    ]
    opcodes = {hlo_text.outline(each)[1] for each in recording.lines}
    flags = [flag for opcode, flag in _IN_FULL.items() if opcode in opcodes]
    printing = resolve(compile_.replace(stop_before=None, stop_after=None), settings.parse(flags))
    return {
        "command": command(recording, compile_),
        "printing": printing.command(),
        "canMeasure": not (recording.error or compile_.request.stop),
        "steps": steps,
    }


def _option_that_prints(recording: Recording, runs: list[PassRun], number: int) -> str:
    run, following = runs[number], runs[number + 1 : number + 2]
    if run.name:
        return f"--stop-{'before' if number > len(recording.steps) else 'after'}={run.reference}"
    if following and following[0].name:
        return f"--stop-before={following[0].reference}"
    stages = (stage for stage, state in recording.reached.items() if state == run.state)
    return f"--stage={next(stages)}" if number else "--passes="


def _origins(recording: Recording) -> dict[str, Any]:
    """Each FILE:LINE once, and for each line of HLO the number of its own."""
    numbers = {"": 0}
    own = (recording.places.get(line, "") for line in range(len(recording.lines)))
    of_lines = [numbers.setdefault(each, len(numbers)) for each in own]
    neighbours = [(name, place) for name, (_, place) in recording.origins.items() if place]
    return {"places": list(numbers), "placeOfLine": of_lines, "neighbours": neighbours}


def _generated_code(recording: Recording) -> tuple[list[Any], list[str]]:
    """For each stage the number of each kernel's text, and then each text once."""
    numbers: dict[str, int] = {}
    stages = []
    for stage in (each for each in _STAGE_ORDER if each in recording.outputs):
        functions = code_blocks.by_function(stage, recording.outputs[stage])
        # A fusion inside another's kernel has MLIR, though nothing launches it.
        wanted = functions if stage == "mlir" else (recording.kernels or {}).values()
        names = sorted(functions.keys() & wanted)
        stages.append((stage, [(e, numbers.setdefault(functions[e], len(numbers))) for e in names]))
    return stages, list(numbers)
