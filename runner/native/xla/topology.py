"""Tells the GPU compilers their topology, in the releases that have no flag for it."""

import struct
from collections.abc import Callable, Sequence

from ..abi.detour import keep, on_success
from ..abi.library import WORD, Library, read, write
from . import messages

_SIZES = struct.Struct("3i")


def answer(
    library: Library, assumed_gpus: int, sizes_for: Callable[[bytes], Sequence[int]]
) -> None:
    """Until the job ends, `sizes_for` gives the topology for a serialized HloModuleConfigProto."""

    def inferred(result: int, config: int, *_: int) -> None:
        # gpu_topology.h: a string, then the slices, hosts in a slice and GPUs in a host.
        at = result + WORD + library.string_size
        sizes = _SIZES.unpack(read(at, _SIZES.size))
        if sizes == (1, 1, 1):
            return  # The autotuner's side compiles bring their own, of one device.
        if sizes[2] != assumed_gpus:
            raise library.unknown("the layout of GpuTopology")
        proto = library.construct("HloModuleConfig::ToProto", config)
        write(at, _SIZES.pack(*sizes_for(messages.serialize(library, proto))))

    keep(library, "InferGpuTopology", on_success(inferred))
