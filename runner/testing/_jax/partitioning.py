"""Answers the partitioner's questions with the rules that custom_partitioning was given."""

import importlib
from collections.abc import Generator
from typing import Any

from ..._api import IN_JAX
from ...native.xla.partitioner import Answer, Question, ShardedValue


def answered(conversation: Generator[Any, Any, Any], first: object = None) -> Any:
    """What the worker says next that is no such question, or what its job returns."""
    try:
        said = conversation.send(first)
        while isinstance(said, Question):
            with IN_JAX:
                answer = _answer(said)
            said = conversation.send(answer)
    except StopIteration as end:
        return end.value
    except BaseException:
        conversation.close()
        raise
    return said


def _answer(question: Question) -> Answer:
    """These are the functions that JAX registers with its own compilers."""
    rules = importlib.import_module("jax._src.custom_partitioning")
    shapes = [_shape(each) for each in question.operands]
    shardings = [_sharding(each) for each in question.operands]
    shape, sharding, key = (
        _shape(question.result),
        _sharding(question.result),
        question.backend_config,
    )
    if question.kind == "propagate":
        return Answer(
            _bytes(rules._custom_partitioning_propagate_user_sharding(sharding, shape, key))
        )
    if question.kind == "infer":
        infer = rules._custom_partitioning_infer_sharding_from_operands
        inferred = infer(shapes, shardings, shape, key)
        return Answer(None if inferred is None else _bytes(inferred))
    module, operands, result = rules._custom_partitioning_partition(
        shapes, shardings, shape, sharding, key
    )
    return Answer(_bytes(result), list(map(_bytes, operands)), module)


def _shape(value: ShardedValue) -> Any:
    return importlib.import_module("jaxlib.xla_client").Shape(value.shape)


def _sharding(value: ShardedValue) -> Any:
    if value.sharding is None:
        return None
    client = importlib.import_module("jaxlib.xla_client")
    proto = client.OpSharding()
    proto.ParseFromString(value.sharding)
    sharding = client.HloSharding.from_proto(proto)
    # The rules know shardings by their tiles, and not by the names of axes.
    convert = getattr(client.HloSharding, "v3_to_v2_sharding", None)
    return convert(sharding) if convert else sharding


def _bytes(sharding: Any) -> bytes:
    return bytes(sharding.to_proto().SerializeToString())
