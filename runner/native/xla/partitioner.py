"""Sends the partitioner's questions about JAX's custom_partitioning to a Python function.

The structs are those of xla/pjrt/c/pjrt_c_api_custom_partitioner_extension.h, a stable C interface.
"""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from .. import process
from ..abi.arguments import c_callback
from ..abi.library import WORD, Library, copy_of, read, set_words, word, words

TARGET = b"CustomSPMDPartitioning"

_HEADER = 6 * WORD  # A version, what to clean up and how, and an error.
_STRING, _VALUE = 2 * WORD, 5 * WORD


class ShardedValue(NamedTuple):
    shape: str
    sharding: bytes | None  # An OpSharding.


class Question(NamedTuple):
    kind: Literal["partition", "infer", "propagate"]
    operands: Sequence[ShardedValue]
    result: ShardedValue
    backend_config: bytes


class Answer(NamedTuple):
    result: bytes | None  # An OpSharding, as are the operands.
    operands: Sequence[bytes] = ()
    module: bytes = b""  # The StableHLO of one shard.


def register(library: Library, ask: Callable[[Question], Answer]) -> None:
    from ..._hlo.shapes import shape_of
    from .schemas import schemas_of

    library.require("custom-partitioning")
    nothing = c_callback(lambda _: 0, 1)

    def shape_at(at: int) -> str:
        proto = schemas_of(library).parse("xla.ShapeProto", _string(at))
        return str(shape_of(proto).without_layouts())

    def value(at: int) -> ShardedValue:
        is_sharded = word(at + _STRING) & 0xFF
        return ShardedValue(shape_at(at), _string(at + _STRING + WORD) if is_sharded else None)

    def operands(at: int) -> list[ShardedValue]:
        return [value(word(at + WORD) + index * _VALUE) for index in range(word(at))]

    def partition(at: int) -> None:
        result = at + 2 * WORD
        config = result + _VALUE
        answer = ask(Question("partition", operands(at), value(result), _string(config)))
        shardings = words(*(each for text in answer.operands for each in _span(text)))
        set_words(config + _STRING, *_span(answer.module), shardings, *_span(answer.result or b""))

    def infer(at: int) -> None:
        shape = at + 2 * WORD
        config = shape + _STRING
        answer = ask(
            Question("infer", operands(at), ShardedValue(shape_at(shape), None), _string(config))
        )
        set_words(config + _STRING, answer.result is not None, *_span(answer.result or b""))

    def propagate(at: int) -> None:
        sharding = at + 2 * _STRING
        result = ShardedValue(shape_at(at + _STRING), _string(sharding))
        answer = ask(Question("propagate", [], result, _string(at)))
        set_words(sharding, *_span(answer.result or b""))

    def callback(method: Callable[[int], None]) -> int:
        def call(_callbacks: int, arguments: int) -> int:
            try:
                set_words(arguments + WORD, 0, nothing, False)
                method(arguments + _HEADER)
            except BaseException as error:
                process.abort_with(error)
            return 0

        return c_callback(call, 2)

    # JAX_CustomCallPartitioner_Callbacks, with the last member as JAX sets it.
    callbacks = words(1, 0, nothing, *map(callback, (partition, infer, propagate)), True)
    partitioner = library.construct("CreateCApiCustomCallPartitioner", callbacks)
    library.call("RegisterCustomCallPartitioner", *library.view(TARGET), partitioner)


def _string(at: int) -> bytes:
    return read(word(at), word(at + WORD)) if word(at + WORD) else b""


def _span(data: bytes) -> tuple[int, int]:
    return copy_of(data), len(data)
