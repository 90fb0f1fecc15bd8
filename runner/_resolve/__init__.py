"""From whatever a user holds to a Compile. Nothing else decides what is compiled."""

import os
from collections.abc import Mapping

from .._client import Sinks
from .._request.compile import Compile
from .._request.settings import Settings
from . import inputs, layers
from .inputs import Input, Source

__all__ = ["Input", "Source", "resolve"]


def resolve(
    held: Source | Input | Compile,
    *given: Settings,
    environment: Mapping[str, str] = os.environ,
    sinks: Sinks | None = None,
    fork: bool = False,
) -> Compile:
    """What the input says of its own compile, under XLA_FLAGS and then each of `given`.

    A Compile has had its environment, and gives a variant. `sinks` and `fork` are for the worker
    that reads a dump.
    """
    if isinstance(held, Compile):
        return layers.settled(held, given, {})
    if not isinstance(held, Input):
        held = inputs.read(held, given, sinks, fork)
    return layers.settled(layers.of_input(held, environment), given, environment, held.gaps)
