"""Where an instruction came from: its name in JAX, and the user's line of Python."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple, cast

from .._hlo.model import Instruction, Module

_LIBRARY = re.compile(r"[/\\](site|dist)-packages[/\\]|[/\\]lib[/\\]python3")
_PASSES_ON = ("tuple", "get-tuple-element", "bitcast", "copy", "copy-start", "copy-done")
_NEIGHBOURS = 50
_INHERITED = ("origins", "inherited")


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


def stated(program: Module, instruction: Instruction) -> Origin:
    """What its own metadata says."""
    metadata = instruction.metadata
    place = of_frame(program, metadata.stack_frame_id)
    if metadata.source_file and not place:
        place = _place(metadata.source_file, metadata.source_line)
    return Origin(metadata.op_name, place)


def speakers(program: Module, instruction: Instruction) -> Iterator[Instruction]:
    """It, and then those whose line a fusion has if it has none: the last first.

    XLA merges equal constants, so the line of one may be that of any other.
    """
    yield instruction
    if instruction.opcode == "fusion":
        inner = reversed(program.callees(instruction)[0].instructions)
        yield from (each for each in inner if each.opcode != "constant")


def bequeath(program: Module, inherited: Mapping[str, Origin]) -> None:
    """Let the instructions whose metadata has no line have these, by their names."""
    program.known[_INHERITED] = inherited


def own(program: Module, instruction: Instruction) -> Origin:
    # Each instruction of a fusion may ask for the fusion's.
    if (key := ("origin", instruction.name)) not in program.known:
        inherited = cast(Mapping[str, Origin], program.known.get(_INHERITED, {}))
        found = (
            origin
            for each in speakers(program, instruction)
            for origin in (stated(program, each), inherited.get(each.name, Origin()))
        )
        unplaced = Origin(instruction.metadata.op_name)
        program.known[key] = next((each for each in found if each.place), unplaced)
    return cast(Origin, program.known[key])


def nearest(program: Module, instruction: Instruction) -> Origin:
    """What XLA adds, as it does most copies, has the origin of what it was added for."""
    found = own(program, instruction)
    if found.place or (instruction.opcode == "parameter" and found.op_name):
        return found
    if any(map(_is_scan, speakers(program, instruction))):
        return found  # It is work of the user's own, whose line XLA dropped as it split it.
    outer = program.fusion_around(instruction) or instruction
    # A pass that reshapes a matmul leaves the matmul's origin on the bitcast of the new one.
    views = (e for e in program.users(outer) if e.opcode == "bitcast")
    others = (outer, *views, *readers(program, outer), *program.operands(outer))
    return next((e for other in others if (e := own(program, other)).place), found)


def _is_scan(instruction: Instruction) -> bool:
    """The windows that XLA makes of a long reduction do not overlap."""
    is_window = instruction.opcode == "reduce-window"
    return is_window and any(e.size > e.stride for e in instruction.proto.window.dimensions)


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
