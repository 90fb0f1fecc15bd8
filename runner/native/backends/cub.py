"""Lets XLA sort with CUB on GPUs for which it has not recorded CUB's scratch sizes."""

import contextlib
from collections.abc import Callable, Mapping

from ..._base.errors import Unavailable
from ..abi.detour import before, keep
from ..abi.library import Library
from ..xla import messages

_CREATE = "CubScratchSizes::CreateFromProto"


def lend_scratch_sizes(library: Library, lenders: Callable[[], Mapping[str, str]]) -> None:
    """`lenders` names, for each such GPU, one whose sizes it takes. XLA reads its table at the
    first long sort. Where we cannot add to that, XLA warns that it sorts another way."""

    def add_to(_result: int, table: int, *_: int) -> None:
        from ..xla.schemas import schemas_of

        serialized = messages.serialize(library, table)
        proto = schemas_of(library).parse("xla.gpu.CubScratchSizeLookupTable", serialized)
        recorded = list(proto.entries)
        for name in lenders().keys() - {each.device_name for each in recorded}:
            for each in (each for each in recorded if each.device_name == lenders()[name]):
                proto.entries.append(each)
                proto.entries[-1].device_name = name
        messages.parse_into(library, table, proto.SerializeToString())

    # From 0.12.2 there is no table: XLA works the sizes out.
    if library.inventory.found(_CREATE):
        with contextlib.suppress(Unavailable):
            keep(library, _CREATE, before(add_to))
