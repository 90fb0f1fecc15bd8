"""Where an instruction came from: its name in JAX, and the user's line of Python."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from .._hlo.model import Instruction, Module

_LIBRARY = re.compile(r"[/\\](site|dist)-packages[/\\]|[/\\]lib[/\\]python3")
_PASSES_ON = ("tuple", "get-tuple-element", "bitcast", "copy", "copy-start", "copy-done")
_NEIGHBOURS = 50


class Origin(NamedTuple):
    op_name: str = ""
    place: str = ""  # FILE:LINE


class PythonFrame(NamedTuple):
    file: str
    function: str
    line: int


def stack(program: Module, frame_id: int) -> list[PythonFrame]:
    """The innermost first."""
    index, found = program.proto.stack_frame_index, list[PythonFrame]()
    while 0 < frame_id <= len(index.stack_frames) and len(found) < len(index.stack_frames):
        frame = index.stack_frames[frame_id - 1]
        location = index.file_locations[frame.file_location_id - 1]
        file, name_id = index.file_names[location.file_name_id - 1], location.function_name_id
        name = index.function_names[name_id - 1] if 0 < name_id <= len(index.function_names) else ""
        found.append(PythonFrame(file, name, location.line))
        frame_id = frame.parent_frame_id
    return found


def of_frame(program: Module, frame_id: int) -> str:
    """The innermost frame that is in no installed library, or else the innermost."""
    places = (_place(each.file, each.line) for each in stack(program, frame_id))
    return min(places, key=lambda each: bool(_LIBRARY.search(each)), default="")


def own(program: Module, instruction: Instruction) -> Origin:
    """A fusion with no line of its own has that of its last instruction that has one."""
    inner = program.callees(instruction)[0].instructions if instruction.opcode == "fusion" else []
    for each in (instruction, *reversed(inner)):
        metadata = each.metadata
        place = of_frame(program, metadata.stack_frame_id)
        if place or metadata.source_file:
            return Origin(
                metadata.op_name, place or _place(metadata.source_file, metadata.source_line)
            )
    return Origin(instruction.metadata.op_name)


def nearest(program: Module, instruction: Instruction) -> Origin:
    """What XLA adds, as it does most copies, has the origin of what it was added for."""
    found = own(program, instruction)
    if found.place or (instruction.opcode == "parameter" and found.op_name):
        return found
    outer = program.fusion_around(instruction) or instruction
    # A pass that reshapes a matmul leaves the matmul's origin on the bitcast of the new one.
    views = (e for e in program.users(outer) if e.opcode == "bitcast")
    others = (outer, *views, *readers(program, outer), *program.operands(outer))
    return next((e for other in others if (e := own(program, other)).place), found)


def readers(program: Module, value: Instruction) -> Iterator[Instruction]:
    """The instructions that use a value, past those that only pass it on."""
    reached = program.users(value)
    for each in reached:
        if each.opcode not in _PASSES_ON:
            yield each
        elif len(reached) < _NEIGHBOURS:
            reached += program.users(each)


def _place(file: str, line: int) -> str:
    folder = os.getcwd() + os.sep
    return f"{file.removeprefix(folder)}:{line}"
