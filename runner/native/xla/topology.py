"""Tells the GPU compilers their topology, in the releases that have no flag for it."""

import struct
from collections.abc import Callable, Sequence

from ..abi.detour import keep
from ..abi.library import OK, WORD, Library, read, word, write
from . import messages

_SIZES = struct.Struct("3i")
_answers: dict[Library, Callable[[bytes], Sequence[int]]] = {}


def answer(
    library: Library, assumed_gpus: int, sizes_for: Callable[[bytes], Sequence[int]]
) -> None:
    """From now on, `sizes_for` gives the topology for a serialized HloModuleConfigProto."""

    def infer(original: Callable[..., int], *arguments: int) -> int:
        result = original(*arguments)
        if word(result) == OK:
            # gpu_topology.h: a string, then the slices, hosts in a slice and GPUs in a host.
            at = result + WORD + library.string_size
            sizes = _SIZES.unpack(read(at, _SIZES.size))
            if sizes == (1, 1, 1):
                return result  # The autotuner's side compiles bring their own, of one device.
            if sizes[2] != assumed_gpus:
                raise library.unknown("the layout of GpuTopology")
            config = library.construct("HloModuleConfig::ToProto", arguments[1])
            write(at, _SIZES.pack(*_answers[library](messages.serialize(library, config))))
        return result

    if library not in _answers:
        keep(library, "InferGpuTopology", infer)
    _answers[library] = sizes_for
