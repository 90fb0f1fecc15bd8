"""The options that say which devices a module is for."""

import itertools
import json
import re
from collections.abc import Sequence

from .._base.errors import UsageError
from .setup import Devices, Topology

MAX_DEVICES = 1 << 20


def parse_assignment(text: str) -> list[list[int]]:
    """The rows of "0,1;2,3", "[[0,1],[2,3]]" or "{{0,1},{2,3}}"."""
    nested = text.strip().replace("{", "[").replace("}", "]")
    if not nested.startswith("["):
        nested = f"[[{nested.replace(';', '],[')}]]"
    if re.fullmatch(r"\[(\s*+\[[-\d\s,]*+\]\s*+,?)*+\]", nested):
        try:
            return list(json.loads(nested))
        except ValueError:
            pass
    raise UsageError(f"--device_assignment={text}: write one row per replica, as in 0,1;2,3")


def parse_topology(text: str) -> Topology:
    found = re.fullmatch(
        r"([1-9][0-9]{0,6})x([1-9][0-9]{0,6})x([1-9][0-9]{0,6})", str(text).lower()
    )
    if not found:
        raise UsageError(
            f"'{text}' is no topology; write the slices, the hosts in a slice and the GPUs in a "
            "host, as in 2x1x8"
        )
    topology = Topology(*map(int, found.groups()))
    if topology.size > MAX_DEVICES:
        raise UsageError(f"the topology {text} has over {MAX_DEVICES} GPUs; give a smaller one")
    return topology


def checked(
    num_partitions: int | None,
    num_replicas: int | None,
    assignment: Sequence[Sequence[int]] | None,
    entry_layout: str | None,
    topology: str | None = None,
    partitioned: bool = False,
) -> Devices:
    """What can be checked without the module."""
    for name, count in (("num_partitions", num_partitions), ("num_replicas", num_replicas)):
        if count is not None and not 1 <= count <= MAX_DEVICES:
            raise UsageError(f"{name} is {count}; give a count from 1 to {MAX_DEVICES}")
    rows = None if assignment is None else tuple(tuple(row) for row in assignment)
    if rows is not None:
        ordinals = [ordinal for row in rows for ordinal in row]
        if not ordinals:
            raise UsageError("the device assignment is empty; give one row per replica")
        if len({len(row) for row in rows}) > 1:
            raise UsageError(
                "the device assignment is ragged; give every replica one device per computation"
            )
        if min(ordinals) < 0 or max(ordinals) >= 2**31:
            wrong = min(ordinals) if min(ordinals) < 0 else max(ordinals)
            reason = "negative" if wrong < 0 else "too large"
            raise UsageError(f"device {wrong} in the assignment is {reason}; count from 0")
        ordered = sorted(ordinals)
        for repeated in (a for a, b in itertools.pairwise(ordered) if a == b):
            raise UsageError(f"device {repeated} is repeated in the assignment; give each once")
    sizes = None if topology is None else parse_topology(topology)
    return Devices(num_partitions, num_replicas, rows, entry_layout, sizes, partitioned)
