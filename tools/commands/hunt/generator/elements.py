"""The types of elements, and the numbers that constants hold."""

import functools
import math
import random

from hlo_lit._execute import numpy_arrays

from . import vocabulary

FLOATS = ("f32", "bf16", "f16", "f64")
INTEGERS = ("s32", "s8", "u8", "s16", "u16", "u32", "s64", "u64")
# Of the other types, by their first letter.
FAMILIES = {"c": "complex-type", "f": "narrow-float", **dict.fromkeys("su", "narrow-integer")}


def family(type_: str) -> str:
    """Types that XLA treats much alike. It is empty for the usual ones."""
    return "" if type_ in (*FLOATS, *INTEGERS) else FAMILIES.get(type_[0], "")


@functools.cache
def computable() -> list[str]:
    """The others are only converted to and from, as they lack a sign, a zero or arithmetic."""
    taken = vocabulary.installed().elementwise
    return [each for each in taken if taken[each] and (each[0] != "f" or limits(each)[0] < 0)]


@functools.cache
def limits(type_: str) -> tuple[float, float]:
    """Its least and greatest value, which may be infinite."""
    if type_ == "pred":
        return 0, 1
    found = numpy_arrays.limits(type_)
    if not numpy_arrays.is_float(type_):
        return found.min, found.max
    if numpy_arrays.widened(numpy_arrays.dtype(type_).type(math.inf)) == math.inf:
        return -math.inf, math.inf
    return float(found.min), float(found.max)


def literal(type_: str, number: complex) -> str:
    """The nearest value that the type has room for."""
    if type_[0] == "c":
        return f"({number.real}, {number.imag})"
    least, most = limits(type_)
    held = min(max(number.real, least), most)
    return str(bool(held)).lower() if type_ == "pred" else str(held)


def number(rng: random.Random, type_: str) -> complex:
    """Most are small. Some are at an edge of the type, or where a rewrite has a special case."""
    if type_[0] == "c":
        return complex(*(rng.choice((0, 1, -1, 2, 0.5)) for _ in range(2)))
    is_float = numpy_arrays.is_float(type_)
    if rng.random() < 0.85 or type_ == "pred":
        fractions = (0.1, 0.25, 0.5, 1.5, -0.75) * 2 if is_float else ()
        return rng.choice((0, 1, 1, 2, 3, 4, 7, -1, -2, *fractions))
    if is_float:
        denormal = float(numpy_arrays.limits(type_).tiny) / 2
        return rng.choice((-0.0, denormal, -denormal, 10, 64, 1 / 64, -0.5))
    least, most = limits(type_)
    bits = int(most).bit_length()
    power = 1 << rng.randint(0, bits)
    return rng.choice((least, least + 1, most, most - 1, power, power - 1, -power, bits, bits + 1))
