"""PTX's types, as NumPy's."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy
from numpy.typing import NDArray

from .errors import UnsupportedPtx

Array = NDArray[Any]


class PtxType(NamedTuple):
    name: str
    dtype: numpy.dtype[Any]
    lanes: int = 1  # A packed type's values have a last axis of this length.

    @property
    def bits(self) -> int:
        return 1 if self.name == "pred" else 8 * self.dtype.itemsize * self.lanes

    @property
    def is_float(self) -> bool:
        return self.dtype.kind not in "biu"

    @property
    def widened(self) -> "PtxType":
        return TYPES[f"{self.name[0]}{2 * self.bits}"]


_SCALARS = {
    "pred": bool,
    **{f"{kind}{bits}": f"u{bits // 8}" for kind in "bu" for bits in (8, 16, 32, 64)},
    **{f"s{bits}": f"i{bits // 8}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"f{bits // 8}" for bits in (16, 32, 64)},
    "bf16": ml_dtypes.bfloat16,
    "tf32": "f4",
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}
TYPES = {name: PtxType(name, numpy.dtype(each)) for name, each in _SCALARS.items()}
TYPES |= {
    f"{name}x2": PtxType(f"{name}x2", TYPES[name].dtype, 2)
    for name in ("f16", "bf16", "f32", "e4m3", "e5m2", "s16", "u16")
}
# What a register of each width holds.
STORAGE = {
    each.bits: each.dtype for name, each in TYPES.items() if name[0] in "pu" and each.lanes == 1
}


def bits_of(values: Array) -> Array:
    return values.view(STORAGE[8 * values.itemsize])


def typed(stored: Array, kind: PtxType) -> Array:
    """A register's bits as values."""
    if kind.lanes == 1:
        return stored.view(kind.dtype)
    return numpy.ascontiguousarray(stored).view(kind.dtype).reshape(-1, kind.lanes)


def literal(text: str, kind: PtxType) -> Array:
    """One value. A float's bits follow 0f or 0d."""
    digits = text.removeprefix("-")
    sign = 1 if digits == text else -1
    try:
        if digits[:2] in ("0f", "0F", "0d", "0D"):
            size = 4 if digits[1] in "fF" else 8
            value = numpy.frombuffer(bytes.fromhex(digits[2:]), f">f{size}").astype(f"f{size}")
            value = value if sign > 0 else -value
            if kind.is_float and kind.lanes == 1:
                return value.astype(kind.dtype)
            if kind.bits == 8 * size:
                return typed(bits_of(value), kind)
        elif kind.is_float and kind.bits >= 32 and "." in digits:
            return numpy.array([float(text)]).astype(kind.dtype)
        # ptxas takes no integer for a float, but for the bits of the narrow ones.
        elif not kind.is_float or kind.dtype.itemsize < 4:
            is_octal = digits[0] == "0" and digits.isdigit()
            number = sign * int(digits.removesuffix("U"), 8 if is_octal else 0)
            if kind.name == "pred":
                return numpy.array([number != 0])
            return typed(numpy.array([number % (1 << kind.bits)], STORAGE[kind.bits]), kind)
    except ValueError:
        pass
    raise UnsupportedPtx(f"{text} is not a value of type .{kind.name}")
