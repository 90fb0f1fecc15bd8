"""The time of one call on an NVIDIA GPU, from each instruction's work and the GPU's rates.

XLA's own models are not asked. They time a matmul by its tiles, which are arbitrary until it is
autotuned, and their tables end at some size and give some larger problems less time.
"""

import collections
import re
from collections.abc import Callable, Iterator
from typing import Any

from .._base import ranges
from .._base.files import read_text
from .._base.ranges import Figure
from .._hlo.model import Instruction, Module
from .._hlo.shapes import HOST_SPACE, Shape, bits_of
from .._platforms import gpu
from .._request import budget
from .._request.options import SPECIFICATION_FLAG
from ..native.xla.schemas import parse_text
from . import custom_calls, precision, totals
from .network import Network
from .opcodes import CALLERS
from .rates import Rates, rates_of, time_at
from .session import Session

KEY = "estimated_ns"

# For a call and for each round of a loop: the quickest matmul in XLA's table of measurements. Were
# it for each kernel, a small problem that XLA splits would be slower than a large one.
_LAUNCH = 5_000

_SORT_TILE = 4096  # XLA sorts so many elements in shared memory.
_SORT_STEP_FLOPS = 3  # For each element, as XLA's model counts an elementwise operation.
_LONGEST_BITONIC = 2**17  # XLA hands any single row that is longer to CUB, if CUB can sort it.
_SHORTEST_TOP_K = 1024  # Of the rows that XLA's own kernel for top-k takes.

_FREE = """parameter constant tuple get-tuple-element bitcast after-all add-dependency opt-barrier
    async-update""".split()  # noqa: SIM905
_PLAIN = """fusion copy copy-start dot convolution fft partition-id replica-id
    rng-get-and-update-state""".split()  # noqa: SIM905
_CUB_SORT = re.compile(r"__cub\$DeviceRadixSort|xla\.gpu\.ext\.cub_sort")
_TOP_K = "__gpu$TopK"
_ALGORITHM = re.compile(r"ALG_DOT_(?:ANY_)?([A-Z]+\d+)_.*?(?:_X(\d))?")


_Work = Callable[[Instruction], totals.Amounts]


def times(session: Session, program: Module, config: Any, work: _Work) -> _Work:
    """`config` is the HloModuleConfigProto, and `work` is that of the other totals."""
    if not config:
        return lambda _: {KEY: ranges.unknown("This release does not tell a module's devices.")}
    rates = rates_of(specification(session))
    network = Network(rates.links, config, gpu.gpus_in_slice(session, config))
    return _Timer(program, work, rates, network).amounts_of


def specification(session: Session) -> Any:
    """The GpuTargetConfigProto that the compiler was given."""
    file = session.options.get(SPECIFICATION_FLAG)
    text = read_text(file, "the GPU's specification")
    return parse_text(session.schemas, gpu.GPU_PROTO, text, file)


class _Timer:
    def __init__(self, program: Module, work: _Work, rates: Rates, network: Network) -> None:
        self._program, self._work, self._rates, self._network = program, work, rates, network
        loops = (each for each in program.unfused() if each.opcode == "while")
        self._ends = {program.entry.root.name, *(program.callees(e)[0].root.name for e in loops)}
        self._spared = collections.Counter[str]()  # Bytes, by instruction.
        for each in program.unfused():
            self._spared.update(self._partial_sums(each) | self._left_in_place(each))

    def amounts_of(self, instruction: Instruction) -> totals.Amounts:
        if self._program.fusion_around(instruction):
            return {}
        return {KEY: self._time(instruction) + (_LAUNCH if instruction.name in self._ends else 0)}

    def _time(self, instruction: Instruction) -> Figure:
        opcode = instruction.opcode
        if opcode in (*_FREE, *CALLERS) or opcode.endswith("-done"):
            return 0
        if self._program.parent(instruction).proto.execution_thread == "host":
            return ranges.unknown("estimated_ns has no model of what the host computes.")
        parts, moving = list(self._parts(instruction)), self._moving(instruction)
        # A fusion may hold a sort, a library call or a collective, with the slices that it takes.
        if sorts := [self._ordering(each) for each in parts if _is_ordering(each)]:
            return ranges.largest(sum(sorts), moving)
        if on_links := [self._network.time_of(each) for each in parts if _is_collective(each)]:
            return ranges.largest(sum(on_links), moving)
        for each in [each for each in parts if each.target] or [instruction]:
            if not _is_plain(each):
                reason = f"estimated_ns has no model of {each.target or each.opcode}."
                return ranges.at_least(ranges.least(moving), reason)
        if instruction.target == "__cudnn$norm":
            return moving  # Its flops are not counted, and are few.
        return ranges.largest(self._computing(instruction, parts), moving)

    def _parts(self, instruction: Instruction) -> Iterator[Instruction]:
        yield instruction
        if instruction.opcode == "fusion":
            for each in self._program.callees(instruction)[0].instructions:
                yield from self._parts(each)

    def _partial_sums(self, matmul: Instruction) -> dict[str, int]:
        """XLA splits a small matmul's sums to fill the GPU, which the rates take as given. So the
        matmul is not charged for writing the pieces, nor the next fusion for reading them."""
        if matmul.proto.fusion_kind != "kCustom":
            return {}
        splits = {
            self._program.operands(dot)[0].shape.sizes[axis]
            for dot in self._parts(matmul)
            for axis in dot.proto.dot_dimension_numbers.lhs_batch_dimensions
        }
        users = self._program.users(matmul)
        while len(users) == 1 and users[0].opcode == "bitcast":
            users = self._program.users(users[0])
        sums = (e for user in users for e in self._parts(user) if e.opcode == "reduce")
        pieces = matmul.shape.element_count
        if len(users) == 1 and any(
            e.shape.element_count * n == pieces for e in sums for n in splits
        ):
            return dict.fromkeys((matmul.name, users[0].name), matmul.shape.packed_bytes)
        return {}

    def _left_in_place(self, instruction: Instruction) -> dict[str, int]:
        """XLA counts the whole of what a fused scatter updates, as read and as written."""
        spared = 0
        for scatter in (each for each in self._parts(instruction) if each.opcode == "scatter"):
            arrays = self._program.operands(scatter)
            updates = sum(each.shape.packed_bytes for each in arrays[len(arrays) // 2 + 1 :])
            spared += 2 * max(scatter.shape.packed_bytes - updates, 0)
        return {instruction.name: spared} if spared and instruction.opcode == "fusion" else {}

    def _moving(self, instruction: Instruction) -> Figure:
        accessed = self._work(instruction).get("total_bytes_accessed", 0)
        accessed = ranges.largest(accessed - self._spared[instruction.name], 0)
        if instruction.opcode in ("copy", "copy-start"):
            accessed = 2 * totals.moved_by(instruction).packed_bytes
        shapes = (each.shape for each in (instruction, *self._program.operands(instruction)))
        if any(e.memory_space == HOST_SPACE for shape in shapes for e in shape.arrays().values()):
            # Each byte is read on one side of the link, and written on the other.
            return time_at(2 * self._rates.links.host, accessed, "its link to the host")
        return time_at(self._rates.memory, accessed, "its memory")

    def _computing(self, instruction: Instruction, parts: list[Instruction]) -> Figure:
        rates = self._rates.flops
        # A dot that XLA emits as a loop uses no tensor cores.
        if instruction.target or instruction.proto.fusion_kind == "kCustom":
            matmuls = (each for each in parts if each.opcode != "multiply")
            if each_time := [time for each in matmuls for time in self._multiplying(each)]:
                return sum(each_time)
        rate = rates["f32"]
        if any(
            each.element_type in ("f64", "c128") for each in instruction.shape.arrays().values()
        ):
            rate = min(rate, rates.get("f64", 0))
        return time_at(rate, self._work(instruction).get("total_flops", 0), "its arithmetic")

    def _multiplying(self, instruction: Instruction) -> Iterator[Figure]:
        for key, flops in self._work(instruction).items():
            if key in budget.MATMUL_KEYS:
                kind, passes = self._arithmetic_of(instruction, key.partition("_")[0])
                yield time_at(self._rates.flops.get(kind, 0), flops * passes, f"{kind} matmuls")

    def _arithmetic_of(self, matmul: Instruction, kind: str) -> tuple[str, int]:
        """The type that the GPU multiplies in, and how many products each of the matmul's takes."""
        algorithm, precisions = precision.stated(matmul)
        operands = self._program.operands(matmul)[:2]
        bits = max(bits_of(each.shape.element_type) for each in operands)
        passes = 1
        if stated := _ALGORITHM.fullmatch(algorithm):
            kind, passes = stated[1].lower(), int(stated[2] or 1)
        elif kind == "int":
            kind = "int8" if bits <= 8 else "int32"
        elif kind in ("f32", "complex"):
            passes = 4 if kind == "complex" else 1
            kind = "f64" if bits == 128 else "f32" if "HIGHEST" in precisions else "tf32"
        return "f16" if kind == "bf16" else kind, passes

    def _ordering(self, instruction: Instruction) -> Figure:
        """XLA changes the method at sizes where two take about as long. So that the time does not
        drop there, a library's is never less than XLA's own sort at that size."""
        shapes = [each.shape for each in self._program.operands(instruction)]
        axis = instruction.dimensions[0] if instruction.opcode == "sort" else -1
        length, count = shapes[0].sizes[axis], shapes[0].element_count
        rows, size = count // max(length, 1), sum(each.packed_bytes for each in shapes)
        if instruction.target == _TOP_K:
            # Fusions of their own make a short row's keys and indices, and take as long again.
            sorts = 2 if length >= _SHORTEST_TOP_K else 1
            indexed = [Shape("u64"), Shape("s32")]
            merging = sorts * self._bitonic(indexed, rows, min(length, _SHORTEST_TOP_K))
            return self._passes(1, size + instruction.shape.packed_bytes) + merging
        if instruction.opcode == "sort" or rows > 1 or length <= _LONGEST_BITONIC:
            return self._bitonic(shapes, rows, length)
        # It counts the keys, and then moves everything once for each of a key's bytes.
        radix = self._passes(1, shapes[0].packed_bytes)
        radix += self._passes(shapes[0].element_bits // 8, 2 * size)
        return ranges.largest(radix, self._bitonic(shapes, 1, _LONGEST_BITONIC))

    def _bitonic(self, shapes: list[Shape], rows: int, length: int) -> Figure:
        """Each step that compares elements of different tiles is a kernel, and so is each run of
        the steps between those."""
        stages = max(length - 1, 0).bit_length()
        wide = max(stages - _SORT_TILE.bit_length() + 1, 0)
        size = rows * length * sum(each.element_bits for each in shapes) // 8
        flops = rows * length * len(shapes) * _SORT_STEP_FLOPS * stages * (stages + 1) // 2
        comparing = time_at(self._rates.flops["f32"], flops, "its arithmetic")
        return comparing + self._passes(1 + wide + wide * (wide + 1) // 2, 2 * size)

    def _passes(self, count: int, accessed: int) -> Figure:
        return time_at(self._rates.memory, count * accessed, "its memory")


def _is_plain(instruction: Instruction) -> bool:
    """Whether it takes as long as its flops or its bytes do. A solver waits on its own steps."""
    if instruction.opcode != "custom-call":
        return instruction.opcode in _PLAIN
    return custom_calls.is_taught(instruction) and not custom_calls.is_solver(instruction)


def _is_ordering(instruction: Instruction) -> bool:
    target = instruction.target
    return instruction.opcode == "sort" or target == _TOP_K or bool(_CUB_SORT.match(target))


def _is_collective(instruction: Instruction) -> bool:
    return instruction.opcode.removesuffix("-start") in budget.COLLECTIVES
