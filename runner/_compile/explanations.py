"""What makes up a figure: the largest buffers, copies, collectives, matmuls or kernels."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._base import ranges
from .._base.errors import CompileError
from .._base.ranges import Figure, Range
from .._hlo import hlo_text
from .._hlo.model import Instruction, Module
from .._hlo.shapes import Shape
from .._request import budget
from . import estimates, origins
from .measurement import Measurement
from .memory import Buffer
from .totals import Share, moved_by

_IN_A_MISS, _IN_A_REPORT = 5, 20
_WIDEST = 70  # Of a shape, or of a name in JAX.

_OF_AN_OUTPUT = "in the memory of an output, which is held for the whole call"

_AT_THE_PEAK = ("peak_bytes", "spare_bytes", "temp_bytes", "host_temp_bytes")
# The total that says how often the instructions of each static figure run.
_TOTAL_OF = {
    "copies": "total_copy_bytes",
    "host_callbacks": "total_host_callbacks",
    **{key: f"total_{key}" for key in budget.FIRST_KEYS if f"total_{key}" in budget.TOTAL_KEYS},
}


class Contributor(NamedTuple):
    amount: Figure  # For one run.
    times: Figure
    shape: str
    instruction: str
    op_name: str
    place: str
    note: str = ""

    @property
    def weight(self) -> float:
        return ranges.most(self.amount * self.times)


class Explanation(NamedTuple):
    title: str
    unit: str  # Of the amounts: "bytes", or a word that follows each.
    contributors: list[Contributor]  # The largest first.


def report(measurement: Measurement, key: str) -> str:
    value = measurement.figures([key])[key]
    found = f"{key}: {value}", *lines(measurement, key, _IN_A_REPORT)
    return "".join(f"{each}\n" for each in found)


def lines(measurement: Measurement, key: str, most: int = _IN_A_MISS) -> list[str]:
    reasons = list(ranges.reasons(measurement.figures([key])[key]))
    title, unit, found = explanation(measurement, key)
    if not found:
        return reasons
    rows = [cells(each, unit) for each in found[:most]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    text = [f"{title}:"]
    for (amount, *rest), each in zip(rows, found, strict=False):
        padded = (cell.ljust(width) for cell, width in zip(rest, widths[1:], strict=True) if width)
        text.append(f"  {amount:>{widths[0]}}  {'  '.join(padded)}".rstrip())
        if each.note:
            text.append(f"  {'':>{widths[0]}}    {each.note}")
    if len(found) > most:
        text.append(f"  and {len(found) - most} more")
    return text + reasons


def cells(each: Contributor, unit: str) -> list[str]:
    if ranges.is_unknown(each.amount):
        amount = "unknown"
    elif unit == "bytes":
        amount = _size(each.amount) if isinstance(each.amount, int) else f"{each.amount:,} B"
    else:
        amount = f"{each.amount:,} {unit}".rstrip()
    times = "x ?" if ranges.most(each.times) == math.inf else f"x {each.times:,}"
    times = "" if each.times == 1 else times
    name = each.op_name if len(each.op_name) <= _WIDEST else "..." + each.op_name[3 - _WIDEST :]
    return [amount, times, each.shape, f"%{each.instruction}", each.place, name]


def explanation(measurement: Measurement, key: str) -> Explanation:
    title, unit, found = _unordered(measurement, key)
    return Explanation(
        title, unit, sorted(found, key=lambda each: (-each.weight, each.instruction))
    )


def hidden_by_loops(measurement: Measurement, limited: Sequence[str]) -> Iterator[str]:
    """One warning, if a limit counts once what a loop repeats and no limit has its total."""
    for key in (each for each in limited if _TOTAL_OF.get(each, each) not in limited):
        for share in measurement.total(_TOTAL_OF[key]).shares:
            # Nearly every loop copies its counter.
            if share.in_loop and share.times != 1 and (key != "copies" or _is_array(share)):
                yield (
                    f"{key} counts %{share.instruction.name} once, but it is in a loop; to count "
                    f"every round, put a limit on {_TOTAL_OF[key]}"
                )
                return


def _is_array(share: Share) -> bool:
    return bool(moved_by(share.instruction).dimensions)


def _unordered(measurement: Measurement, key: str) -> Explanation:
    program = measurement.program
    if key in _AT_THE_PEAK or key.removeprefix("host_") in budget.MEMORY_KEYS:
        title, buffers = _buffers(measurement, key)
        by_id = {each.proto.id: each for each in program.instructions()}
        found = [_of_buffer(program, by_id[each.instruction_id], each) for each in buffers]
        return Explanation(title, "bytes", found)
    if key == "involuntary_remats":
        warnings = [] if isinstance(measurement.remats, Range) else measurement.remats
        remats = [_of_remat(program, each) for each in warnings]
        return Explanation("What the partitioner had to replicate", "", remats)
    if key in budget.GPU_KEYS:
        part = measurement.tally.part
        pairs = zip(measurement.thunks, measurement.resources, strict=True)
        amounts = ((e.instruction, part(e.instruction, getattr(used, key))) for e, used in pairs)
        found = [_of_share(program, Share(program.named[e], n)) for e, n in amounts if e and n]
        for name, kernel in measurement.mosaic_kernels:
            if amount := part(name, getattr(kernel, key) or 0):
                row = Contributor(amount, 1, "", kernel.name.decode(), "", "")
                row = _of_share(program, Share(program.named[name], amount)) if name else row
                found.append(row._replace(note=f"the Mosaic GPU kernel {kernel.name.decode()}"))
        unit = "registers" if key == "registers" else "bytes"
        return Explanation("The kernels that use the most", unit, found)
    if key in ("instructions", "fusions"):
        counted = (e for e in program.unfused() if key == "instructions" or e.opcode == "fusion")
        own = (each for each in counted if measurement.tally.part(each.name, 1) != 0)
        found = [_of_share(program, Share(each, each.shape.packed_bytes)) for each in own]
        return Explanation(f"The {key} with the largest results", "bytes", found)
    return _of_total(measurement, _TOTAL_OF.get(key, key))


def _of_total(measurement: Measurement, key: str) -> Explanation:
    program, name = measurement.program, key.removeprefix("total_")
    if name.endswith("_count"):
        return _of_total(measurement, key.replace("_count", "_bytes"))
    title, unit = {
        "flops": ("The most flops", "flops"),
        "bytes_accessed": ("The most memory traffic", "bytes"),
        "kernels": ("The kernels that are launched most", ""),
        "host_callbacks": ("The calls back to the host", ""),
        "copy_bytes": ("The largest copies", "bytes"),
        estimates.KEY: ("The longest, by the estimate", "ns"),
    }.get(name) or (
        (f"The largest {name.partition('_')[0]} matmuls", "flops")
        if key in (*budget.MATMUL_KEYS, *budget.PRECISION_KEYS)
        else (f"The largest {name.removesuffix('_bytes').replace('_', '-')}s", "bytes")
    )
    return Explanation(title, unit, [_of_share(program, e) for e in measurement.total(key).shares])


def _buffers(measurement: Measurement, key: str) -> tuple[str, list[Buffer]]:
    memory, on_host = measurement.memory, key.startswith("host_")
    if key in ("peak_bytes", "spare_bytes"):
        counted = [each for each in memory.at_peak() if key == "peak_bytes" or not each.on_host]
        return "The largest buffers alive at the peak", counted
    if key in _AT_THE_PEAK:
        temporary = (each for each in memory.at_peak() if each.kind == "temporary")
        # The peak may come when only the results are alive.
        found = [each for each in temporary if each.on_host == on_host] or memory.allocations(key)
        return "The largest temporary buffers alive at the peak", found
    if key.endswith("alias_bytes"):
        donated = memory.allocations(key)
        arguments = memory.allocations(key.replace("alias", "argument"))
        return "The largest arguments that no result reuses", [*{*arguments} - {*donated}]
    return f"The largest {key.split('_')[-2]}s", memory.allocations(key)


def _of_buffer(program: Module, instruction: Instruction, buffer: Buffer) -> Contributor:
    shape = instruction.shape.at(buffer.shape_index)
    found = _of_share(program, Share(instruction, buffer.size), shape)
    return found._replace(note=found.note or _OF_AN_OUTPUT) if buffer.kind == "output" else found


def _of_share(program: Module, share: Share, shape: Shape | None = None) -> Contributor:
    instruction = share.instruction
    text = str((shape or moved_by(instruction)).without_layouts())
    text = text if len(text) <= _WIDEST else text[: _WIDEST - 3] + "..."
    origin = origins.nearest(program, instruction)
    note = _other_readers(program, instruction, origin.place)
    return Contributor(share.amount, share.times, text, instruction.name, *origin, note)


def _other_readers(program: Module, instruction: Instruction, place: str) -> str:
    """XLA copies a value that is about to be overwritten, and that something else still reads."""
    inner = program.callees(instruction)[0].instructions if instruction.opcode == "fusion" else []
    if not any(each.opcode in ("copy", "copy-start") for each in (instruction, *inner)):
        return ""
    values = (instruction, *program.operands(instruction)[:1])
    readers = (each for value in values for each in origins.readers(program, value))
    places = dict.fromkeys(origins.nearest(program, each).place for each in readers)
    others = [each for each in places if each not in ("", place)]
    return f"the same value is also read at {', '.join(others[:3])}" if others else ""


def _of_remat(program: Module, warning: str) -> Contributor:
    reason, _, operation = warning.partition("HLO operation ")
    found = re.search(r"from sharding .*(?= efficiently)", reason)
    shardings = found[0] if found else ""
    try:
        instruction = hlo_text.read_instruction(operation)[0]
    except CompileError:
        return Contributor(1, 1, "", "", "", "", shardings)  # The log cuts a long warning short.
    shape, metadata = str(instruction.shape.without_layouts()), instruction.metadata
    place = origins.of_frame(program, metadata.stack_frame_id)
    return Contributor(1, 1, shape, instruction.name, metadata.op_name, place, shardings)


def _size(count: int) -> str:
    for unit, size in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"
