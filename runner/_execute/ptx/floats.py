"""IEEE arithmetic in every format and rounding mode, each result rounded once.

A narrow result is worked out in f64 and rounded to odd, which a second rounding cannot spoil.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import ml_dtypes
import numpy

from .data_types import Array, PtxType, bits_of

MODES = ("rn", "rz", "rm", "rp")
TO_INTEGER: dict[str, Callable[[Array], Array]] = {
    "rn": numpy.rint,
    "rz": numpy.trunc,
    "rm": numpy.floor,
    "rp": numpy.ceil,
    "rna": lambda x: numpy.trunc(x + numpy.copysign(0.5, x)),
}
_TF32_FRACTION = 10
# Between these, the halves of a split product neither overflow nor lose bits.
_SAFE = 2.0**-400, 2.0**400


def limits(dtype: numpy.dtype[Any]) -> Any:
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def wide(values: Array) -> Array:
    return values.astype("f8", copy=False)


def flushed(values: Array) -> Array:
    """Denormal numbers become zeros of their sign."""
    bits, sign = bits_of(values), 1 << 8 * values.itemsize - 1
    is_tiny = bits & sign - 1 < 1 << limits(values.dtype).nmant
    return numpy.where(is_tiny, bits & sign, bits).view(values.dtype)


def cut_to_tf32(values: Array) -> Array:
    dropped = limits(values.dtype).nmant - _TF32_FRACTION
    return numpy.asarray(bits_of(values) >> dropped << dropped).view("f4")


def canonical(values: Array) -> Array:
    """Below f64, a GPU's arithmetic has one NaN, with every bit set but the sign."""
    if values.itemsize == 8 or not (is_nan := numpy.isnan(values)).any():
        return values
    return numpy.where(is_nan, (1 << 8 * values.itemsize - 1) - 1, bits_of(values)).view(
        values.dtype
    )


def rounded(values: Array, kind: PtxType, mode: str, saturates: bool = False) -> Array:
    """`values` are exact, or rounded to odd."""
    dtype, format_ = kind.dtype, limits(kind.dtype)
    is_direct = dtype.name in ("float16", "float32") or values.itemsize <= 4
    if dtype.itemsize == 8 or (
        mode == "rn" and is_direct and kind.name != "tf32" and not saturates
    ):
        return values.astype(dtype)
    fraction = _TF32_FRACTION if kind.name == "tf32" else format_.nmant
    values = wide(values)
    unit = numpy.maximum(numpy.frexp(values)[1] - 1, format_.minexp) - fraction
    result = numpy.ldexp(TO_INTEGER[mode](numpy.ldexp(values, -unit)), unit)
    top = math.ldexp(1, format_.maxexp - 1 - fraction)
    largest = float(format_.max) // top * top
    stays: Any = {"rz": True, "rm": values > 0, "rp": values < 0}.get(mode, False)
    bound = numpy.where(saturates | (stays & numpy.isfinite(values)), largest, numpy.inf)
    result = numpy.where(abs(result) > largest, numpy.copysign(bound, values), result)
    return numpy.asarray(result, dtype)


def add(a: Array, b: Array, kind: PtxType, mode: str) -> Array:
    if mode == "rm":
        # Only here is x - x a negative zero.
        return -add(-a, -b, kind, "rp")
    if mode == "rn" and a.dtype == kind.dtype:
        return numpy.asarray(a + b)
    if kind.dtype.itemsize == 8:
        return _directed(a + b, mode, lambda near, a, b: a + b - near, a, b)
    return rounded(_odd_sum(wide(a), wide(b)), kind, mode)


def multiply(a: Array, b: Array, kind: PtxType, mode: str) -> Array:
    if mode == "rn" and kind.dtype.itemsize >= 4:
        return numpy.asarray(a * b)
    if kind.dtype.itemsize == 8:
        return _directed(a * b, mode, lambda near, a, b: a * b - near, a, b)
    return rounded(wide(a) * wide(b), kind, mode)


def divide(a: Array, b: Array, kind: PtxType, mode: str) -> Array:
    if mode == "rn":
        return numpy.asarray(a / b)
    if kind.dtype.itemsize == 8:
        return _directed(a / b, mode, lambda near, a, b: b and a / b - near, a, b)
    return rounded(wide(a) / wide(b), kind, mode)


def square_root(a: Array, kind: PtxType, mode: str) -> Array:
    if kind.dtype.itemsize == 8:
        return _directed(numpy.sqrt(a), mode, lambda near, a: a - near * near, a)
    return rounded(numpy.sqrt(wide(a)), kind, mode)


def fma(a: Array, b: Array, c: Array, kind: PtxType, mode: str) -> Array:
    if kind.dtype.itemsize < 8:
        return add(wide(a) * wide(b), wide(c), kind, mode)
    if mode == "rm":
        return -fma(-a, b, -c, kind, "rp")
    a, b, c = numpy.broadcast_arrays(a, b, c)
    return _directed(
        _fma_to_nearest(a, b, c), mode, lambda near, a, b, c: a * b + c - near, a, b, c
    )


def _fma_to_nearest(a: Array, b: Array, c: Array) -> Array:
    """Boldo and Melquiond's emulation, with fractions where its error terms would not be exact."""
    product = a * b
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    total = product + c
    rest = _odd_sum(_error_of_sum(product, c, total), error, always=True)
    is_finite = numpy.isfinite(a) & numpy.isfinite(b)
    is_real = is_finite & numpy.isfinite(c) & (a != 0) & (b != 0)
    result = numpy.where(is_real & (rest != 0), total + rest, total)
    result = numpy.where(is_finite & numpy.isinf(c), c, result)
    least, most = numpy.minimum(abs(a), abs(b)), numpy.maximum(abs(a), abs(b))
    is_risky = (least < _SAFE[0]) | (most > _SAFE[1]) | (abs(c) > _SAFE[1] ** 2)
    for at in numpy.flatnonzero(is_real & is_risky):
        exact = Fraction(a[at]) * Fraction(b[at]) + Fraction(c[at])
        try:
            result[at] = float(exact)
        except OverflowError:
            result[at] = math.inf if exact > 0 else -math.inf
    return result


def _halves(values: Array) -> tuple[Array, Array]:
    scaled = values * (2.0**27 + 1)
    high = scaled - (scaled - values)
    return high, values - high


def _error_of_sum(a: Array, b: Array, total: Array) -> Array:
    part = total - a
    return numpy.asarray(a - (total - part) + (b - part))


def _odd_sum(a: Array, b: Array, always: bool = False) -> Array:
    total = numpy.asarray(a + b)
    bits = total.view("i8")
    # With any of these bits set, it is neither an f32 nor halfway between two.
    if always or not (bits & 0xFFFFFFF).all():
        error = _error_of_sum(a, b, total)
        is_cut = (abs(error) > 0) & (bits & 1 == 0)
        bits += is_cut * numpy.where((error > 0) == (total > 0), 1, -1)
    return total


def _directed(
    nearest: Array, mode: str, excess: Callable[..., Fraction], *operands: Array
) -> Array:
    """An f64 result in any mode. `excess` has the sign of the true result less the nearest."""
    if mode == "rn":
        return nearest
    result, *given = (each.copy() for each in numpy.broadcast_arrays(nearest, *operands))
    for at in numpy.flatnonzero(
        numpy.isfinite(numpy.stack(given)).all(axis=0) & ~numpy.isnan(result)
    ):
        near, exact = float(result[at]), [Fraction(each[at]) for each in given]
        above: float | Fraction
        if math.isinf(near):
            # It overflowed, unless it is a division by zero.
            above = -near if excess(Fraction(0), *exact) else 0
        else:
            above = excess(Fraction(near), *exact)
        is_down = mode == "rm" or (mode == "rz" and math.copysign(1, near) > 0)
        if above < 0 if is_down else above > 0:
            result[at] = math.nextafter(near, -math.inf if is_down else math.inf)
    return result
