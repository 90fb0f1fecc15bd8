"""The kernels and variables of some PTX, and the launch of one."""

import functools
import math
from collections.abc import Container, Sequence
from typing import NamedTuple

import numpy

from . import data_types, memory, syntax
from .arguments import (
    DeviceAllocation,
    DeviceBuffer,
    Dimensions,
    KernelArgument,
    LaunchDimensions,
    TensorMap,
)
from .barriers import MAX_MBARRIERS
from .errors import KernelFault, UnsupportedPtx
from .linking import LinkedKernel
from .memory import GlobalMemory
from .races import MAX_STAMPED_THREADS, Clocks
from .scheduler import KernelCode, Scheduler
from .state import GpuState, UndefinedValues
from .syntax import Function, TranslationUnit, Variable
from .threads import WARP, Threads

# Blocks run together up to these sizes. More would fall out of the processor's cache.
_THREADS_AT_ONCE = 1 << 14
_BYTES_AT_ONCE = 1 << 23
_MAX_BLOCK = 1024
MAX_VARIABLE_BYTES = 1 << 32


class PtxModule:
    """`text` may be several modules, one after the other, as `--stage=ptx` prints them."""

    def __init__(self, text: str) -> None:
        self._units = syntax.read(text)
        self._entries = {
            name: (unit, function)
            for unit in self._units
            for name, function in unit.functions.items()
            if function.is_entry
        }
        self._loaded: dict[str, _LoadedKernel] = {}

    @property
    def kernels(self) -> list[str]:
        return list(self._entries)

    @functools.cached_property
    def variables(self) -> dict[str, DeviceBuffer]:
        return {name: buffer for (_, name), buffer in self._definitions.items()}

    @functools.cached_property
    def _definitions(self) -> dict[tuple[int, str], DeviceBuffer]:
        return {
            (id(unit), name): _initialized(each)
            for unit in self._units
            for name, each in unit.variables.items()
            if each.space in ("global", "const") and not each.is_extern
        }

    def launch(
        self,
        name: str,
        dimensions: LaunchDimensions,
        arguments: Sequence[KernelArgument],
        in_use: Sequence[DeviceBuffer] = (),
    ) -> int:
        """The number of instructions that the threads executed. A fault changes no buffer.

        Earlier kernels work on the buffers `in_use` until this one's griddepcontrol.wait.
        """
        with numpy.errstate(all="ignore"):
            return _KernelLaunch(self._kernel(name), dimensions, arguments, in_use).run()

    def instructions(self, name: str) -> set[str]:
        """The kernel's opcodes, each with its modifiers."""
        return {each.mnemonic for each in self._kernel(name).linked.statements}

    def _kernel(self, name: str) -> "_LoadedKernel":
        if name not in self._entries:
            raise UnsupportedPtx(f"the PTX has no kernel {name}")
        if name not in self._loaded:
            self._loaded[name] = self._load(*self._entries[name])
        return self._loaded[name]

    def _load(self, unit: TranslationUnit, entry: Function) -> "_LoadedKernel":
        linked, variables = LinkedKernel(unit, entry), []
        for each in linked.placed["global"][len(entry.parameters) :]:
            name = each.variable.name
            if not (found := self._definitions.get((id(unit), name)) or self.variables.get(name)):
                raise UnsupportedPtx(f"the PTX does not define {name}")
            variables.append(found)
        words = {word for each in linked.statements for word in each.mnemonic.split(".")}
        return _LoadedKernel(linked, KernelCode(linked), variables, words)


class _LoadedKernel(NamedTuple):
    linked: LinkedKernel
    code: KernelCode
    variables: list[DeviceBuffer]
    words: set[str]  # Its opcodes and modifiers.


class _KernelLaunch:
    def __init__(
        self,
        kernel: _LoadedKernel,
        dimensions: LaunchDimensions,
        given: Sequence[KernelArgument],
        in_use: Sequence[DeviceBuffer],
    ) -> None:
        entry = kernel.linked.entry
        cluster = _padded(entry.directives.get("reqnctapercluster", dimensions.cluster))
        self._kernel, self._in_use = kernel, in_use
        self._dimensions = dimensions._replace(block=_padded(dimensions.block), cluster=cluster)
        _check_launch(entry, self._dimensions, len(given))
        # The windows are those of the parameters, of the variables, and of what is pointed to.
        pointees: list[DeviceBuffer] = []
        parameters, self._tensor_maps = [], {}
        for number, (parameter, value) in enumerate(zip(entry.parameters, given, strict=True)):
            if not isinstance(value, bytes):
                pointees.append(value.buffer if isinstance(value, TensorMap) else value)
                window = len(given) + len(kernel.variables) + len(pointees) - 1
                address = memory.address_of(window, pointees[-1])
                if isinstance(value, TensorMap):
                    self._tensor_maps[memory.base_address(number)] = value, address
                value = (
                    bytes(128) if isinstance(value, TensorMap) else address.to_bytes(8, "little")
                )
            if len(value) != parameter.size:
                cause = f"{parameter.name} takes {parameter.size} bytes, and is given {len(value)}"
                raise KernelFault("launch", cause)
            parameters.append(_holding(parameter.name, numpy.frombuffer(value, "u1"), False))
        self._buffers = [*parameters, *kernel.variables, *pointees]

    def run(self) -> int:
        executed, buffers = self._attempt(undefined := UndefinedValues())
        if undefined.reads and self._changes(buffers, undefined.reads):
            lines = list(undefined.reads)
            read = next((a for a in lines[:-1] if self._changes(buffers, [a])), lines[-1])
            kind, line, cause = undefined.reads[read]
            where = next(each for each in self._kernel.linked.statements if each.line == line)
            raise KernelFault(kind, f"{where.locate()}: {cause}, and the result depends on it")
        buffers.keep()
        return executed

    def _changes(self, usual: GlobalMemory, lines: Container[int]) -> bool:
        """Whether the results depend on the undefined values that these lines read."""
        try:
            _, varied = self._attempt(UndefinedValues(lines, usual))
        except KernelFault:
            return True
        pairs = zip(usual.copies, varied.copies, strict=True)
        return not all(numpy.array_equal(a.data, b.data) for (_, a), (_, b) in pairs)

    def _attempt(self, undefined: UndefinedValues) -> tuple[int, GlobalMemory]:
        linked, code, _, words = self._kernel
        dimensions = self._dimensions
        mbarriers = MAX_MBARRIERS if "mbarrier" in words else 0
        clocks = Clocks(mbarriers, "cas" in words, not words.isdisjoint(("wgmma", "bulk")))
        has_atomics = not words.isdisjoint(("atom", "red"))
        buffers = GlobalMemory(self._buffers, self._in_use, clocks, has_atomics)
        blocks, size = range(math.prod(dimensions.grid)), math.prod(dimensions.block)
        private = memory.private_bytes(linked.placed["shared"], dimensions.shared_bytes)
        private += size * memory.private_bytes(linked.placed["local"], 0)
        step = max(1, min(_THREADS_AT_ONCE // size, _BYTES_AT_ONCE // max(private, 1)))
        step, executed = step + -step % dimensions.cluster[0], 0
        for first in blocks[::step]:
            threads = Threads(dimensions, blocks[first : first + step])
            state = GpuState(threads, buffers, linked.placed, clocks, self._tensor_maps, undefined)
            executed += Scheduler(code, state).run()
        return executed, buffers


def _check_launch(entry: Function, dimensions: LaunchDimensions, arguments: int) -> None:
    """The driver would refuse these."""
    size, directives = math.prod(dimensions.block), entry.directives
    if dimensions.cluster[1:] != (1, 1):
        raise UnsupportedPtx("a cluster of blocks is implemented only along x")
    if not dimensions.cluster[0] or dimensions.grid[0] % dimensions.cluster[0]:
        raise KernelFault("launch", f"the clusters of {entry.name} do not divide its grid")
    if math.prod(dimensions.grid) * (size + (MAX_MBARRIERS + 1) * WARP) > MAX_STAMPED_THREADS:
        raise UnsupportedPtx(f"a grid of {dimensions.grid} blocks is too large; use smaller shapes")
    most = math.prod(directives.get("maxntid", [_MAX_BLOCK]))
    if _padded(directives.get("reqntid", dimensions.block)) != dimensions.block or size > most:
        cause = f"{entry.name} does not allow blocks of {dimensions.block} threads"
        raise KernelFault("launch", cause)
    if arguments != len(entry.parameters):
        cause = f"{entry.name} takes {len(entry.parameters)} arguments, and is given {arguments}"
        raise KernelFault("launch", cause)


def _padded(extents: Sequence[int]) -> Dimensions:
    x, y, z, *_ = (*extents, 1, 1, 1)
    return x, y, z


def _holding(name: str, data: data_types.Array, writable: bool) -> DeviceBuffer:
    allocation = DeviceAllocation(len(data))
    allocation.data[:], allocation.written[:] = data, True
    return DeviceBuffer(name, allocation, 0, len(data), writable)


def _initialized(variable: Variable) -> DeviceBuffer:
    """What the initializer leaves out is zero."""
    words = (
        (variable.initializer or "").replace("{", " ").replace("}", " ").replace(",", " ").split()
    )
    if not len(words) * variable.type.bits // 8 <= variable.size <= MAX_VARIABLE_BYTES:
        raise UnsupportedPtx(f"{variable.name} is too large, or too small for its initializer")
    values = {each: data_types.literal(each, variable.type).tobytes() for each in set(words)}
    data = b"".join(map(values.__getitem__, words)).ljust(variable.size, b"\0")
    return _holding(variable.name, numpy.frombuffer(data, "u1"), variable.space == "global")
