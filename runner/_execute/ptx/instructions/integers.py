"""Integer arithmetic, logic and the handling of bits."""

import functools
from collections.abc import Callable

import numpy

from ..data_types import TYPES, Array, PtxType, bits_of
from ..decoding import Decoder, Effect, Handler, constant, reader, writer
from ..state import GpuState

INTEGERS = ("s16", "s32", "s64", "u16", "u32", "u64")
BITS = ("b16", "b32", "b64")
_PAIRS = ("s16x2", "u16x2")
_U32, _S32 = TYPES["u32"], TYPES["s32"]
_CARRY = "%cc"

LOGIC = {"and": numpy.bitwise_and, "or": numpy.bitwise_or, "xor": numpy.bitwise_xor}


def _plain(function: Callable[..., Array], arity: int, *types: str) -> Callable[[Decoder], Effect]:
    def handle(decoder: Decoder) -> Effect:
        kind = decoder.type(*types)
        return decoder.compute(function, kind, *[kind] * arity)

    return handle


def _add(decoder: Decoder) -> Effect:
    function = numpy.subtract if decoder.opcode.startswith("sub") else numpy.add
    if decoder.opcode.endswith("c") or "cc" in decoder.modifiers:
        return _with_carry(
            decoder, decoder.type("s32", "u32", "s64", "u64"), 2, lambda a, b: (a, b)
        )
    if decoder.take("sat"):
        return decoder.compute(
            lambda a, b: function(a, b, dtype="i8").clip(-(2**31), 2**31 - 1).astype("i4"),
            *[decoder.type("s32")] * 3,
        )
    return _plain(function, 2, *INTEGERS, *_PAIRS)(decoder)


def _with_carry(
    decoder: Decoder, kind: PtxType, arity: int, terms: Callable[..., tuple[Array, Array]]
) -> Effect:
    takes, gives = decoder.opcode.endswith("c"), decoder.take("cc")
    subtracts = decoder.opcode.startswith("sub")
    destination, *given = decoder.operands(1 + arity)
    write, reads = writer(destination, kind), [reader(each, kind) for each in given]

    def run(state: GpuState) -> None:
        threads = state.threads
        a, b = map(bits_of, terms(*(read(threads) for read in reads)))
        carry = threads.get(_CARRY, 1) if takes else numpy.zeros(1, bool)
        result = a - b - carry if subtracts else a + b + carry
        low, high = (a, b) if subtracts else (result, a)
        write(threads, result.view(kind.dtype))
        if gives:
            threads.set(_CARRY, 1, (low < high) | (carry & (low == high)))

    return run


def _high(a: Array, b: Array) -> Array:
    """The upper half of the product."""
    if a.itemsize < 8:
        product = numpy.multiply(a, b, dtype=f"{a.dtype.kind}8")
        return numpy.asarray(product >> 8 * a.itemsize).astype(a.dtype)
    (a1, a0), (b1, b0) = ((bits_of(each) >> 32, bits_of(each) & 0xFFFFFFFF) for each in (a, b))
    middle = a1 * b0 + (a0 * b0 >> 32)
    high = (a1 * b1 + (middle >> 32) + (a0 * b1 + (middle & 0xFFFFFFFF) >> 32)).view(a.dtype)
    return numpy.asarray(high - numpy.where(a < 0, b, 0) - numpy.where(b < 0, a, 0))


def _multiply(decoder: Decoder) -> Effect:
    part = decoder.need("lo", "hi", "wide")
    kind = result = decoder.type(*(a for a in INTEGERS if part != "wide" or "64" not in a))
    product: Callable[[Array, Array], Array] = _high if part == "hi" else numpy.multiply
    if part == "wide":
        result = kind.widened
        product = functools.partial(numpy.multiply, dtype=result.dtype)
    if decoder.opcode == "mul":
        return decoder.compute(product, result, kind, kind)
    if part != "wide" and (decoder.opcode == "madc" or "cc" in decoder.modifiers):
        return _with_carry(decoder, kind, 3, lambda a, b, c: (product(a, b), c))
    return decoder.compute(lambda a, b, c: product(a, b) + c, result, kind, kind, result)


def _multiply_24(decoder: Decoder) -> Effect:
    shift, kind = 16 if decoder.need("lo", "hi") == "hi" else 0, decoder.type("s32", "u32")

    def product(a: Array, b: Array) -> Array:
        whole = numpy.multiply(a << 8 >> 8, b << 8 >> 8, dtype="i8")
        return numpy.asarray(whole >> shift).astype(kind.dtype)

    return decoder.compute(product, kind, kind, kind)


def _quotient(a: Array, b: Array) -> Array:
    """The ISA leaves a division by zero to the machine."""
    truncated = a // b if a.dtype.kind == "u" else (a - numpy.fmod(a, b)) // b
    return numpy.where(b == 0, ~numpy.zeros_like(b), truncated)


def _extreme(decoder: Decoder) -> Effect:
    function = numpy.minimum if decoder.opcode == "min" else numpy.maximum
    if decoder.take("relu"):
        return _plain(lambda a, b: numpy.maximum(function(a, b), 0), 2, "s32", "s16x2")(decoder)
    return _plain(function, 2, *INTEGERS, *_PAIRS)(decoder)


def _shift(decoder: Decoder) -> Effect:
    """NumPy, like PTX, shifts everything out if the count is the width or more."""
    is_left = decoder.opcode == "shl"
    kind = decoder.type(*BITS, *(() if is_left else INTEGERS))
    function = numpy.left_shift if is_left else numpy.right_shift
    return decoder.compute(
        lambda a, b: function(a, numpy.minimum(b, 64).astype(a.dtype)), kind, kind, _U32
    )


def _funnel(decoder: Decoder) -> Effect:
    is_left, wraps = decoder.need("l", "r") == "l", decoder.need("wrap", "clamp") == "wrap"

    def shifted(low: Array, high: Array, count: Array) -> Array:
        count = count & 31 if wraps else numpy.minimum(count, 32)
        joined = high.astype("u8") << 32 | low
        return numpy.asarray(joined << count >> 32 if is_left else joined >> count).astype("u4")

    return _plain(shifted, 3, "b32")(decoder)


def _ones(count: Array, like: Array) -> Array:
    """A mask of the low bits, as wide as `like`."""
    unsigned = bits_of(like).dtype
    return numpy.asarray(~(~numpy.zeros(1, unsigned) << count.astype(unsigned)))


def _extract(decoder: Decoder) -> Effect:
    kind = decoder.type("u32", "u64", "s32", "s64")

    def field(a: Array, start: Array, length: Array) -> Array:
        start, length = start & 255, length & 255
        mask = _ones(length, a).view(a.dtype)
        value = a >> start.astype(a.dtype) & mask
        if a.dtype.kind == "u":
            return numpy.asarray(value)
        sign = a >> numpy.minimum(start + length - 1, kind.bits - 1).astype(a.dtype) & 1
        return numpy.where((sign == 1) & (length > 0), value | ~mask, value)

    return decoder.compute(field, kind, kind, _U32, _U32)


def _insert(decoder: Decoder) -> Effect:
    def inserted(field: Array, into: Array, start: Array, length: Array) -> Array:
        mask = _ones(length & 255, into) << (start & 255)
        return numpy.asarray(into & ~mask | field << (start & 255) & mask)

    kind = decoder.type("b32", "b64")
    return decoder.compute(inserted, kind, kind, kind, _U32, _U32)


def _extend(decoder: Decoder) -> Effect:
    wraps, kind = decoder.need("wrap", "clamp") == "wrap", decoder.type("s32", "u32")

    def extended(a: Array, width: Array) -> Array:
        spare = (32 - (width & 31 if wraps else numpy.minimum(width, 32))).astype(a.dtype)
        return numpy.asarray(a << spare >> spare)

    return decoder.compute(extended, kind, kind, _U32)


def _length(values: Array) -> Array:
    """The position after the highest bit that is set."""
    high, low = (numpy.frexp(each.astype("f8"))[1] for each in (values >> 32, values & 0xFFFFFFFF))
    return numpy.asarray(numpy.where(high > 0, high + 32, low), "u4")


def _count(decoder: Decoder) -> Effect:
    kind = decoder.type("b32", "b64")
    if decoder.opcode == "popc":
        return decoder.compute(lambda a: numpy.bitwise_count(a).astype("u4"), _U32, kind)
    return decoder.compute(lambda a: kind.bits - _length(a), _U32, kind)


def _find(decoder: Decoder) -> Effect:
    as_shift, kind = decoder.take("shiftamt"), decoder.type("u32", "u64", "s32", "s64")

    def position(a: Array) -> Array:
        length = _length(bits_of(numpy.where(a < 0, ~a, a)))
        return numpy.where(length > 0, kind.bits - length, length - 1) if as_shift else length - 1

    return decoder.compute(position, _U32, kind)


def _bytes(values: Array, dtype: str = "u1") -> Array:
    return numpy.ascontiguousarray(values).view(dtype).reshape(len(values), -1)


def _reversed(values: Array) -> Array:
    bits = numpy.unpackbits(_bytes(values), axis=1, bitorder="little")[:, ::-1]
    packed = numpy.ascontiguousarray(numpy.packbits(bits, axis=1, bitorder="little"))
    return packed.view(values.dtype).reshape(-1)


def _permuted(a: Array, b: Array, selectors: Array) -> Array:
    joined, result = b.astype("u8") << 32 | a, numpy.zeros(1, "u4")
    for place in range(4):
        selector = selectors >> 4 * place
        byte = (joined >> (selector & 7) * 8).astype("u4") & 255
        if (signs := selector & 8 != 0).any():
            byte = numpy.where(signs, (byte >> 7) * 255, byte)
        result = result | byte << 8 * place
    return result


def _look_up(decoder: Decoder) -> Effect:
    kind, table = decoder.type("b32"), constant(decoder.operands(5)[4])

    def looked_up(a: Array, b: Array, c: Array, _: Array) -> Array:
        result = numpy.zeros(1, "u4")
        for row in range(8):
            if table >> row & 1:
                result = result | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (
                    c if row & 1 else ~c
                )
        return result

    return decoder.compute(looked_up, *[kind] * 5)


def _dot(decoder: Decoder) -> Effect:
    is_bytes = decoder.opcode == "dp4a"
    part = slice(4) if is_bytes else slice(2) if decoder.need("lo", "hi") == "lo" else slice(2, 4)
    left, right = decoder.type("s32", "u32"), decoder.type("s32", "u32")

    def summed(a: Array, b: Array, c: Array) -> Array:
        a, b = _bytes(a, f"{a.dtype.kind}{1 if is_bytes else 2}"), _bytes(b, f"{b.dtype.kind}1")
        return numpy.asarray(numpy.multiply(a, b[:, part], dtype="i4").sum(1, "i4") + c)

    return decoder.compute(summed, _S32, left, right, _S32)


def _distance(a: Array, b: Array, c: Array) -> Array:
    return numpy.asarray(c + numpy.maximum(a, b) - numpy.minimum(a, b))


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(("add", "addc", "sub", "subc"), _add),
    **dict.fromkeys(("mul", "mad", "madc"), _multiply),
    "mul24": _multiply_24,
    "div": _plain(_quotient, 2, *INTEGERS),
    "rem": _plain(lambda a, b: a - _quotient(a, b) * b, 2, *INTEGERS),
    "abs": _plain(numpy.abs, 1, "s16", "s32", "s64"),
    "neg": _plain(numpy.negative, 1, "s16", "s32", "s64"),
    "sad": _plain(_distance, 3, *INTEGERS),
    **dict.fromkeys(("min", "max"), _extreme),
    **{name: _plain(function, 2, "pred", *BITS) for name, function in LOGIC.items()},
    "not": _plain(numpy.invert, 1, "pred", *BITS),
    "cnot": _plain(lambda a: (a == 0).astype(a.dtype), 1, *BITS),
    "lop3": _look_up,
    **dict.fromkeys(("shl", "shr"), _shift),
    "shf": _funnel,
    "bfe": _extract,
    "bfi": _insert,
    "szext": _extend,
    **dict.fromkeys(("popc", "clz"), _count),
    "bfind": _find,
    "brev": _plain(_reversed, 1, "b32", "b64"),
    "prmt": _plain(_permuted, 3, "b32"),
    **dict.fromkeys(("dp4a", "dp2a"), _dot),
}
