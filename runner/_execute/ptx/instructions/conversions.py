"""cvt, between every two types."""

from collections.abc import Callable

import numpy

from .. import floats
from ..data_types import TYPES, Array, PtxType
from ..decoding import Decoder, Effect, Handler, reader, writer
from ..errors import UnsupportedPtx
from ..state import GpuState
from .floating import rectified, saturated

Conversion = Callable[[Array], Array]

_TYPES = [each for each in TYPES if each != "pred" and each[:2] not in ("b8", "b1", "b3", "b6")]
_INTEGRAL = [f"{mode}i" for mode in floats.MODES]


def _convert(decoder: Decoder) -> Effect:
    result, source = decoder.type(*_TYPES), decoder.type(*_TYPES)
    if result.lanes < source.lanes or (
        result.lanes > 1 and not (source.is_float and result.is_float)
    ):
        raise UnsupportedPtx(f"cvt from .{source.name} to .{result.name} is not implemented")
    if result.is_float:
        convert = _to_float(decoder, result, source)
    elif source.is_float:
        convert = _float_to_integer(decoder, result, source)
    else:
        convert = _between_integers(decoder, result, source)
    destination, *given = decoder.operands(1 + result.lanes // source.lanes)
    write, reads = writer(destination, result, True), [reader(a, source, True) for a in given]

    def run(state: GpuState) -> None:
        values = [read(state.threads) for read in reads]
        # Of two operands, the first goes to the upper half.
        joined = numpy.stack(numpy.broadcast_arrays(*values[::-1]), 1) if values[1:] else values[0]
        write(state.threads, convert(joined))

    return run


def _between_integers(decoder: Decoder, result: PtxType, source: PtxType) -> Conversion:
    if not decoder.take("sat"):
        return lambda values: values.astype(result.dtype)
    new, old = numpy.iinfo(result.dtype), numpy.iinfo(source.dtype)
    return lambda a: a.clip(max(new.min, old.min), min(new.max, old.max)).astype(result.dtype)


def _float_to_integer(decoder: Decoder, result: PtxType, source: PtxType) -> Conversion:
    to_integer = floats.TO_INTEGER[decoder.need(*_INTEGRAL)[:-1]]
    flushes, limits = source.name == "f32" and decoder.take("ftz"), numpy.iinfo(result.dtype)
    decoder.take("sat")  # It always saturates.
    from_nan = 1 << result.bits - 1 if 64 in (source.bits, result.bits) else 0
    nan = numpy.array(from_nan, "u8").astype(result.dtype)

    def convert(values: Array) -> Array:
        whole = to_integer(floats.wide(floats.flushed(values) if flushes else values))
        converted = numpy.maximum(whole, limits.min).astype(result.dtype)
        converted[whole >= limits.max] = limits.max
        converted[numpy.isnan(whole)] = nan
        return converted

    return convert


def _to_float(decoder: Decoder, result: PtxType, source: PtxType) -> Conversion:
    steps: list[Conversion] = []
    flushes = decoder.take("ftz")
    if flushes and source.name == "f32":
        steps.append(floats.flushed)
    if not source.is_float:
        mode = decoder.need(*floats.MODES)
        steps.append(lambda values: _integer_to_float(values, result, mode))
    elif result == source and (integral := decoder.take(*_INTEGRAL)):
        steps.append(lambda a: floats.TO_INTEGER[integral[:-1]](floats.wide(a)).astype(a.dtype))
    elif result == source or result.dtype.itemsize > source.dtype.itemsize:
        decoder.take("rn")  # It is exact.
        steps.append(lambda values: values.astype(result.dtype))
    else:
        if result.dtype.itemsize == source.dtype.itemsize == 2:
            mode = decoder.take(*floats.MODES) or "rn"
        else:
            mode = decoder.need(*floats.MODES, *(["rna"] if result.name == "tf32" else []))
        is_fp8 = result.dtype.itemsize == 1
        saturates = bool(decoder.need("satfinite") if is_fp8 else decoder.take("satfinite"))
        steps.append(lambda values: floats.rounded(values, result, mode, saturates))
    if flushes and result.name == "f32":
        steps.append(floats.flushed)
    if clamp := decoder.take("sat", "relu"):
        steps.append(saturated if clamp == "sat" else rectified)
    # These two are shifts and masks, which keep a NaN's bits.
    if result.name == "tf32":
        steps.append(floats.cut_to_tf32)
    elif (source.name, result.name) != ("bf16", "f32"):
        steps.append(floats.canonical)

    def convert(values: Array) -> Array:
        for step in steps:
            values = step(values)
        return values

    return convert


def _integer_to_float(values: Array, result: PtxType, mode: str) -> Array:
    if values.itemsize < 8:
        return floats.rounded(floats.wide(values), result, mode)
    high, low = floats.wide(values >> 32) * 2.0**32, floats.wide(values & 0xFFFFFFFF)
    return floats.add(high, low, result, mode)


HANDLERS: dict[str, Handler] = {"cvt": _convert}
