"""What each instruction does, after NVIDIA's PTX ISA."""

from collections.abc import Sequence

from ..decoding import Decoder, Operation
from ..errors import UnsupportedPtx
from . import control, conversions, copies, floating, integers, matrices, moves, transfers, warps

_HANDLERS = {
    opcode: handler
    for module in (control, conversions, copies, integers, matrices, moves, transfers, warps)
    for opcode, handler in module.HANDLERS.items()
}


def decode(decoder: Decoder) -> Sequence[Operation]:
    handler = floating.HANDLERS.get(decoder.opcode) if decoder.has_float() else None
    if not (handler := handler or _HANDLERS.get(decoder.opcode)):
        form = ".".join([decoder.opcode, *decoder.modifiers])
        raise UnsupportedPtx(f"the instruction {form} is not implemented")
    found = handler(decoder)
    decoder.finish()
    if isinstance(found, Operation):
        return [found]
    return [Operation(found)] if callable(found) else found
