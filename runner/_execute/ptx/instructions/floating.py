"""Floating-point arithmetic. The ISA only bounds an approximation, and we round it correctly."""

import functools
from collections.abc import Callable

import numpy

from .. import floats
from ..data_types import TYPES, Array, PtxType, bits_of
from ..decoding import Decoder, Effect, Handler

HALVES = ("f16", "f16x2", "bf16", "bf16x2")
FLOATS = ("f32", "f64", "f32x2", *HALVES)

_ROUNDED: dict[str, tuple[int, Callable[..., Array]]] = {
    "add": (2, floats.add),
    "sub": (2, lambda a, b, kind, mode: floats.add(a, -b, kind, mode)),
    "mul": (2, floats.multiply),
    "fma": (3, floats.fma),
    "mad": (3, floats.fma),
    "div": (2, floats.divide),
    "rcp": (1, lambda a, kind, mode: floats.divide(numpy.ones(1, a.dtype), a, kind, mode)),
    "sqrt": (1, floats.square_root),
}
_APPROXIMATED: dict[str, tuple[Callable[..., Array], tuple[str, ...]]] = {
    "rcp": (numpy.reciprocal, ("f32", "f64")),
    "sqrt": (numpy.sqrt, ("f32",)),
    "rsqrt": (lambda a: 1 / numpy.sqrt(a), ("f32", "f64")),
    "sin": (numpy.sin, ("f32",)),
    "cos": (numpy.cos, ("f32",)),
    "lg2": (numpy.log2, ("f32",)),
    "ex2": (numpy.exp2, ("f32", *HALVES)),
    "tanh": (numpy.tanh, ("f32", *HALVES)),
}


def saturated(values: Array) -> Array:
    """Clamped from 0 to 1. A NaN becomes 0."""
    return numpy.where(values > 0, numpy.minimum(floats.wide(values), 1), 0).astype(values.dtype)


def rectified(values: Array) -> Array:
    return numpy.where(
        numpy.signbit(values) & ~numpy.isnan(values), numpy.zeros_like(values), values
    )


def _finished(
    decoder: Decoder, kind: PtxType, arity: int, function: Callable[..., Array]
) -> Effect:
    """With the modifiers that come before and after the arithmetic."""
    flushes = decoder.take("ftz")
    clamp = (
        decoder.take("sat", "relu")
        if decoder.opcode in ("add", "sub", "mul", "fma", "mad")
        else None
    )

    def finished(*operands: Array) -> Array:
        if flushes:
            result = floats.flushed(function(*map(floats.flushed, operands)))
        else:
            result = function(*operands)
        if clamp:
            result = saturated(result) if clamp == "sat" else rectified(result)
        return floats.canonical(result)

    return decoder.compute(finished, kind, *[kind] * arity)


def _arithmetic(decoder: Decoder) -> Effect:
    opcode = decoder.opcode
    if opcode in _APPROXIMATED and (opcode not in _ROUNDED or "approx" in decoder.modifiers):
        return _approximation(decoder)
    if opcode == "div" and (form := decoder.take("approx", "full")):
        return _finished(
            decoder, decoder.type("f32"), 2, numpy.divide if form == "full" else _quick
        )
    is_basic = opcode in ("add", "sub", "mul")
    mode = (decoder.take(*floats.MODES) or "rn") if is_basic else decoder.need(*floats.MODES)
    kind = decoder.type(*(FLOATS if is_basic or opcode == "fma" else ("f32", "f64")))
    arity, function = _ROUNDED[opcode]
    return _finished(decoder, kind, arity, lambda *given: function(*given, kind, mode))


def _quick(a: Array, b: Array) -> Array:
    """div.approx multiplies by a reciprocal, which is zero for the largest divisors."""
    return numpy.where(abs(b) > 2.0**126, a * numpy.copysign(numpy.float32(0), b), a / b)


def _approximation(decoder: Decoder) -> Effect:
    decoder.need("approx")
    function, types = _APPROXIMATED[decoder.opcode]
    kind = decoder.type(*types)
    if kind.name == "f64" and "ftz" in decoder.modifiers:
        return _finished(decoder, kind, 1, lambda a: _upper_word(function(_upper_word(a))))
    return _finished(
        decoder, kind, 1, lambda a: floats.rounded(function(floats.wide(a)), kind, "rn")
    )


def _upper_word(values: Array) -> Array:
    return numpy.where(numpy.isnan(values), 0x7FFFFFFF << 32, bits_of(values) >> 32 << 32).view(
        "f8"
    )


def _signed(decoder: Decoder) -> Effect:
    kind, flushes = decoder.type(*FLOATS), decoder.take("ftz")
    function = numpy.abs if decoder.opcode == "abs" else numpy.negative
    return decoder.compute(lambda a: function(floats.flushed(a) if flushes else a), kind, kind)


def extreme(a: Array, b: Array, is_max: bool, spreads_nan: bool) -> Array:
    """Of two zeros, the positive is the greater."""
    takes_b = b > a if is_max else b < a
    takes_b |= (a == b) & (numpy.signbit(a) == is_max)
    return numpy.where(takes_b | numpy.isnan(b if spreads_nan else a), b, a)


def _extreme(decoder: Decoder) -> Effect:
    is_max, spreads_nan = decoder.opcode == "max", bool(decoder.take("NaN"))
    pair = functools.partial(extreme, is_max=is_max, spreads_nan=spreads_nan)
    arity = len(decoder.operands(3, 4)) - 1
    return _finished(decoder, decoder.type(*FLOATS), arity, lambda *a: functools.reduce(pair, a))


def _copysign(decoder: Decoder) -> Effect:
    kind = decoder.type("f32", "f64")
    return decoder.compute(lambda sign, value: numpy.copysign(value, sign), kind, kind, kind)


def _is_subnormal(values: Array) -> Array:
    return numpy.asarray(floats.flushed(values) == 0) & (values != 0)


_PROPERTIES: dict[str, Callable[[Array], Array]] = {
    "finite": numpy.isfinite,
    "infinite": numpy.isinf,
    "number": lambda a: ~numpy.isnan(a),
    "notanumber": numpy.isnan,
    # The ISA counts zeros as normal.
    "normal": lambda a: numpy.isfinite(a) & ~_is_subnormal(a),
    "subnormal": _is_subnormal,
}


def _test(decoder: Decoder) -> Effect:
    function = _PROPERTIES[decoder.need(*_PROPERTIES)]
    return decoder.compute(function, TYPES["pred"], decoder.type("f32", "f64"))


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys([*_ROUNDED, *_APPROXIMATED], _arithmetic),
    **dict.fromkeys(("abs", "neg"), _signed),
    **dict.fromkeys(("min", "max"), _extreme),
    "copysign": _copysign,
    "testp": _test,
}
