"""The options that say which devices a module is for."""

import itertools
import json
import re

from .._base.errors import UsageError
from .request import Devices, Topology

MAX_DEVICES = 1 << 20


def parse_assignment(text: str) -> tuple[tuple[int, ...], ...]:
    """The rows of "0,1;2,3", "[[0,1],[2,3]]" or "{{0,1},{2,3}}"."""
    nested = text.strip().replace("{", "[").replace("}", "]")
    if not nested.startswith("["):
        nested = f"[[{nested.replace(';', '],[')}]]"
    if re.fullmatch(r"\[(\s*+\[[-\d\s,]*+\]\s*+,?)*+\]", nested):
        try:
            return tuple(map(tuple, json.loads(nested)))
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


def check(devices: Devices) -> None:
    """What can be checked without the module."""
    for name in ("num_partitions", "num_replicas"):
        if (count := getattr(devices, name)) is not None and not 1 <= count <= MAX_DEVICES:
            raise UsageError(f"{name} is {count}; give a count from 1 to {MAX_DEVICES}")
    if (rows := devices.assignment) is None:
        return
    ordinals = sorted(ordinal for row in rows for ordinal in row)
    if not ordinals:
        raise UsageError("the device assignment is empty; give one row per replica")
    if len({len(row) for row in rows}) > 1:
        raise UsageError(
            "the device assignment is ragged; give every replica one device per computation"
        )
    if ordinals[0] < 0:
        raise UsageError(f"device {ordinals[0]} in the assignment is negative; count from 0")
    if ordinals[-1] >= 2**31:
        raise UsageError(f"device {ordinals[-1]} in the assignment is too large; count from 0")
    for repeated in (a for a, b in itertools.pairwise(ordinals) if a == b):
        raise UsageError(f"device {repeated} is repeated in the assignment; give each once")
