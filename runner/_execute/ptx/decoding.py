"""Turns a statement into operations. A modifier that its opcode does not take up is an error."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy

from . import data_types, memory
from .data_types import STORAGE, TYPES, Array, PtxType
from .errors import UnsupportedPtx
from .linking import SPECIAL, Address, Immediate, PlacedVariable, Register, Statement, Vector
from .state import GpuState
from .threads import Threads

Reader = Callable[[Threads], Array]
Writer = Callable[[Threads, Array], None]
Effect = Callable[[GpuState], None]
_Wanted = TypeVar("_Wanted")

END = -1  # Where a thread jumps to exit.


class Operation(NamedTuple):
    run: Effect | None = None
    # Which active threads may go on, or None for all. The others wait here, and are asked again.
    gate: Callable[[GpuState], Array | None] | None = None
    # Where the active threads go: one place for all, or one for each.
    jump: Callable[[Threads], int | Array] | None = None


class Decoder:
    """Handlers take from it what they understand of one statement."""

    def __init__(self, statement: Statement) -> None:
        self.opcode, *self.modifiers = statement.mnemonic.split(".")
        self._operands, self.used_bytes = statement.operands, statement.used_bytes
        self._counted = False

    def take(self, *choices: str) -> str | None:
        for each in self.modifiers:
            if each in choices:
                self.modifiers.remove(each)
                return each
        return None

    def need(self, *choices: str) -> str:
        if found := self.take(*choices):
            return found
        raise UnsupportedPtx(f"{self.opcode} is implemented only with .{', .'.join(choices)}")

    def type(self, *choices: str) -> PtxType:
        return TYPES[self.need(*choices)]

    def has_float(self) -> bool:
        return any(each in TYPES and TYPES[each].is_float for each in self.modifiers)

    def operands(self, least: int, most: int | None = None) -> list[Any]:
        if not least <= len(self._operands) <= (most or least):
            raise UnsupportedPtx(f"it is not implemented with {len(self._operands)} operands")
        self._counted = True
        return self._operands

    def finish(self) -> None:
        if self.modifiers:
            raise UnsupportedPtx(f"{self.opcode} with .{self.modifiers[0]} is not implemented")
        if not self._counted:
            self.operands(0)

    def compute(self, function: Callable[..., Array], result: PtxType, *sources: PtxType) -> Effect:
        """An instruction whose first operand is a function of the others."""
        destination, *given = self.operands(1 + len(sources))
        write = writer(destination, result)
        reads = [reader(each, kind) for each, kind in zip(given, sources, strict=True)]

        def run(state: GpuState) -> None:
            threads = state.threads
            write(threads, function(*[read(threads) for read in reads]))

        return run


Handler = Callable[[Decoder], Effect | Operation | Sequence[Operation]]


def expect(operand: object, kind: type[_Wanted]) -> _Wanted:
    if not isinstance(operand, kind):
        raise UnsupportedPtx(f"an operand should be of the kind {kind.__name__.lower()}")
    return operand


def parts(operand: object, count: int) -> list[Any]:
    """The elements of a vector. One element needs no braces."""
    found = operand.parts if isinstance(operand, Vector) else [operand]
    if len(found) != count:
        raise UnsupportedPtx(f"a vector has {len(found)} elements, and needs {count}")
    return found


def constant(operand: object) -> int:
    return int(data_types.literal(expect(operand, Immediate).text, TYPES["s32"])[0])


def reader(operand: object, kind: PtxType, may_be_wider: bool = False) -> Reader:
    if isinstance(operand, PlacedVariable) and kind.dtype.kind in "iu":
        is_global = operand.space == "global"
        operand = Immediate(str(memory.base_address(operand.place) if is_global else operand.place))
    if isinstance(operand, Immediate):
        value = data_types.literal(operand.text, kind)
        return lambda _: value
    name, bits, is_negated = _register(operand, kind, may_be_wider)
    if is_negated:
        return lambda threads: ~threads.get(name, bits)
    if bits > kind.bits:
        narrow = STORAGE[kind.bits]
        return lambda threads: data_types.typed(threads.get(name, bits).astype(narrow), kind)
    if kind.dtype == STORAGE[bits]:
        return lambda threads: threads.get(name, bits)
    return lambda threads: data_types.typed(threads.get(name, bits), kind)


def writer(operand: object, kind: PtxType, may_be_wider: bool = False) -> Writer:
    if operand is None:
        return lambda _threads, _values: None
    name, bits, is_negated = _register(operand, kind, may_be_wider)
    if is_negated or name in SPECIAL:
        raise UnsupportedPtx("its destination cannot be written")
    stored, own, dtype = STORAGE[bits], STORAGE[kind.bits], kind.dtype

    def write(threads: Threads, values: Array) -> None:
        assert values.dtype == dtype, (values.dtype, dtype)
        if kind.lanes > 1:
            values = numpy.ascontiguousarray(values).view(own).reshape(-1)
        if bits > kind.bits:
            values = (values if dtype.kind == "i" else values.view(own)).astype(stored)
        threads.set(name, bits, values.view(stored))

    return write


def address(operand: object, space: str | None) -> Reader:
    """One for each active thread, or one for all."""
    base, offset, _ = expect(operand, Address)
    if isinstance(base, PlacedVariable):
        if space not in (None, base.space):
            raise UnsupportedPtx(f"{base.variable.name} is not in {space} memory")
        offset += 0 if space else memory.GENERIC[base.space]
    is_short = isinstance(base, Register) and base.bits == 32
    read = reader(base, TYPES["u32" if is_short else "s64"])
    if space in ("shared", "local"):
        # These have 32-bit addresses, whatever register holds them.
        return lambda threads: read(threads).astype("i8") + offset & 0xFFFFFFFF
    return lambda threads: read(threads).astype("i8", copy=False) + offset


def _register(operand: object, kind: PtxType, may_be_wider: bool) -> Register:
    register = expect(operand, Register)
    if register.bits != kind.bits and not (may_be_wider and register.bits > kind.bits > 1):
        raise UnsupportedPtx(f"a register of {register.bits} bits cannot hold a .{kind.name}")
    return register
