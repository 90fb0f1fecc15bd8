"""The kernels of an executable: what launches each, and what it uses."""

import functools
import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from . import machine_code, thunk_kinds
from .machine_code import Resources

# What releases call a launch's dynamic shared memory. The self-test notices a new name.
_DYNAMIC_SHARED = ("shmem_bytes", "shared_memory_bytes", "scratch_bytes")


class Launch(NamedTuple):
    instruction: str
    thunk: Any


def launches(executable: Any, instructions: Collection[str]) -> tuple[list[Launch], list[str]]:
    """The launches of generated kernels, and the kinds of thunk that may hide others."""
    found, unknown = [], set()
    for name, each in _named_thunks(executable, instructions):
        if kind := each.WhichOneof("impl"):
            if thunk_kinds.is_launch(kind, thunk := getattr(each, kind)):
                found.append(Launch(name, thunk))
            elif kind not in thunk_kinds.KNOWN:
                unknown.add(kind)
    return found, sorted(unknown)


def callers(executable: Any, instructions: Collection[str], cubins: list[bytes]) -> list[list[str]]:
    """For each kernel that a handler built, in the order of building, the calls that launch it.
    Names tell no kernels apart, and even cubins are equal if only the launches differ."""
    by_state: dict[bytes, list[str]] = {}
    for name, each in _named_thunks(executable, instructions):
        if hasattr(call := each.custom_call_thunk, "execution_state"):
            by_state.setdefault(call.execution_state.SerializeToString(), []).append(name)
    found = []
    for index, cubin in enumerate(cubins):
        holders = [names for state, names in by_state.items() if cubin in state]
        is_clear = len(holders) == cubins.count(cubin)
        found.append(holders[cubins[:index].count(cubin)] if is_clear else [""])
    return found


def _named_thunks(executable: Any, instructions: Collection[str]) -> Iterator[tuple[str, Any]]:
    name = ""
    for each in _thunks(executable):
        own = each.info.op_name if hasattr(each, "info") else each.thunk_info.profile_annotation
        # One that is part of another may have no name of its own.
        name = own if own in instructions else name
        yield name, each


def name_of(launch: Launch) -> str:
    """Equal fusions share a kernel."""
    # Releases keep it in different places.
    parts = dict(_settings(launch.thunk))
    return str(parts.get("name") or parts.get("kernel_name", ""))


def resources(launches: list[Launch], common_binary: bytes) -> list[Resources]:
    """Of each launch on a GPU."""
    read = functools.cache(machine_code.resources)
    used = []
    for _, launch in launches:
        parts = list(_settings(launch))
        dynamic = max((value for field, value in parts if field in _DYNAMIC_SHARED), default=0)
        binaries = [each for _, each in parts if isinstance(each, bytes) and each[:4] == b"\x7fELF"]
        if "in_process_symbol" in dict(parts) or launch.DESCRIPTOR.file.package == "xla.cpu":
            # Neither XLA's ready-made kernels, such as top-k's, nor the host's have a GPU binary.
            used.append(Resources(0, dynamic))
            continue
        # Older releases keep the kernels together, in one binary for the executable.
        name = None if binaries else dict(parts).get("kernel_name")
        static = (read(each, name) for each in binaries or [common_binary])
        most = Resources._make(map(max, Resources(0, 0), *static))
        used.append(most._replace(shared_bytes=most.shared_bytes + dynamic))
    return used


def reported_spills(ptxas: list[bytes]) -> list[int]:
    return list(map(int, re.findall(rb"(\d+) bytes spill stores", b"\n".join(ptxas))))


def _thunks(message: Any) -> Iterator[Any]:
    if message.DESCRIPTOR.name == "ThunkProto":
        yield message
    for field, value in message.ListFields():
        if field.message_type and _holds_thunks(field.message_type):
            for each in value if hasattr(value, "extend") else [value]:
                yield from _thunks(each)


@functools.cache
def _holds_thunks(descriptor: Any) -> bool:
    reached = [descriptor]
    for each in reached:
        inner = (field.message_type for field in each.fields if field.message_type)
        reached += [type_ for type_ in dict.fromkeys(inner) if type_ not in reached]
    return any(each.name == "ThunkProto" for each in reached)


def _settings(message: Any) -> Iterator[tuple[str, Any]]:
    """The fields that are set, at any depth, but for lists such as that of the arguments."""
    for field, value in message.ListFields():
        if isinstance(value, str | bytes) or not hasattr(value, "__len__"):
            yield field.name, value
            if field.message_type:
                yield from _settings(value)
