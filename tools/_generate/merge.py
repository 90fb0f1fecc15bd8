"""Gives each check the widest prefix that it can have.

Each run of FileCheck sees, in order, exactly the checks that were made from its own input.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hlo_lit._base.errors import UsageError

from .._text.align import LineMatcher
from .pattern import Check


class FileCheckRun(NamedTuple):
    prefixes: Sequence[str]
    checks: list[Check]


def merged(runs: Sequence[FileCheckRun]) -> list[list[tuple[str, Check]]]:
    """Each check with its prefix, in a list for each family of runs that share a prefix."""
    users: dict[str, frozenset[int]] = {}
    for index, run in enumerate(runs):
        users.update({each: users.get(each, frozenset()) | {index} for each in run.prefixes})
    # Of prefixes with the same users, the first that was named serves.
    groups = {group: prefix for prefix, group in reversed(users.items())}
    return [
        list(_merged({index: runs[index].checks for index in sorted(family)}, groups))
        for family in _parts(frozenset(range(len(runs))), groups, whole=True)
    ]


def _parts(
    members: frozenset[int], groups: dict[frozenset[int], str], whole: bool = False
) -> list[frozenset[int]]:
    """The members, in the largest groups that have a prefix and do not overlap."""
    parts: list[frozenset[int]] = []
    rest = members
    for group in sorted(groups, key=lambda each: (-len(each), sorted(each))):
        if group <= rest and (whole or group != members):
            parts.append(group)
            rest -= group
    return sorted([*parts, *(frozenset([each]) for each in rest)], key=min)


def _merged(
    streams: dict[int, list[Check]], groups: dict[frozenset[int], str]
) -> Iterator[tuple[str, Check]]:
    members = frozenset(streams)
    if not any(streams.values()):
        return
    if members not in groups:
        shared = ", ".join(prefix for group, prefix in groups.items() if group & members)
        raise UsageError(
            f"RUN lines or rows with the prefixes {shared} print different things; "
            "give each a prefix of its own as well, as in --check-prefixes=CHECK,OWN"
        )
    first = next(iter(streams.values()))
    starts = dict.fromkeys(streams, 0)
    ends = {index: len(stream) for index, stream in streams.items()}
    for places in (*_common(streams), ends):
        if any(starts[index] < places[index] for index in streams):
            for part in _parts(members, groups):
                gap = {run: streams[run][starts[run] : places[run]] for run in sorted(part)}
                yield from _merged(gap, groups)
        if places is not ends:
            yield groups[members], first[places[min(members)]]
        starts = {index: place + 1 for index, place in places.items()}


def _common(streams: dict[int, list[Check]]) -> list[dict[int, int]]:
    """Checks that every stream has in the same order, each as its place in each stream."""
    (leader, first), *others = streams.items()
    places = {at: {leader: at} for at in range(len(first))}
    for index, stream in others:
        matcher = LineMatcher(first, stream)
        # Between unlike outputs, lone matches would only shred both.
        alike = matcher.ratio() >= 0.5
        found = matcher.get_matching_blocks()
        blocks = [(a, b, size) for a, b, size in found if alike or size > 2 or a == b == 0]
        matched = {a + step: b + step for a, b, size in blocks for step in range(size)}
        places = {at: {**each, index: matched[at]} for at, each in places.items() if at in matched}
    return list(places.values())
