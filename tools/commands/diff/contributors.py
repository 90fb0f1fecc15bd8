"""The buffers, copies and collectives that one compile has and the other does not."""

import collections
from typing import Any

from hlo_lit._compile import explanations
from hlo_lit._compile.explanations import Contributor
from hlo_lit._compile.journal import Recording

_SHOWN = 10


def compare(old: Recording, new: Recording) -> dict[str, dict[str, list[dict[str, Any]]]]:
    """By key, those that went and those that came. Names and lines may differ for no reason."""
    found = {}
    for key in (each for each in old.explanations if each in new.explanations):
        before, after = (
            [Contributor(*e) for e in side.explanations[key][2]] for side in (old, new)
        )
        # What has the same origin pairs up first, so that the odd one out is the one that is named.
        for also in (("op_name", "instruction"), ("op_name",), ()):
            fields = ("amount", "times", "shape", *also)
            before, after = _unpaired(before, after, fields), _unpaired(after, before, fields)
        if before or after:
            found[key] = {
                "went": [e._asdict() for e in before],
                "came": [e._asdict() for e in after],
            }
    return found


def lines(found: dict[str, dict[str, list[dict[str, Any]]]]) -> list[tuple[str, str]]:
    """Each with its style."""
    shown = []
    for key, sides in found.items():
        shown.append(("heading", f"{title(key)} that went (-) or came (+)"))
        for mark, items in zip("-+", (sides["went"], sides["came"]), strict=True):
            rows = (explanations.cells(Contributor(**each), "bytes") for each in items[:_SHOWN])
            shown += ((mark, f"{mark} {'  '.join(filter(None, row))}") for row in rows)
            if len(items) > _SHOWN:
                shown.append((mark, f"{mark} and {len(items) - _SHOWN} more"))
    return shown


def title(key: str) -> str:
    name = key.removeprefix("total_").removesuffix("_bytes").replace("_", "-")
    return {"peak": "Buffers alive at the peak", "copy": "Copies"}.get(
        name, f"{name}s".capitalize()
    )


def _unpaired(
    ours: list[Contributor], theirs: list[Contributor], fields: tuple[str, ...]
) -> list[Contributor]:
    def identity(each: Contributor) -> tuple[object, ...]:
        return tuple(getattr(each, field) for field in fields)

    spare, left = collections.Counter(map(identity, theirs)), []
    for each in ours:
        spare[identity(each)] -= 1
        if spare[identity(each)] < 0:
            left.append(each)
    return left
