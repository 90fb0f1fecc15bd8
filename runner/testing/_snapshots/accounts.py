"""Tells how a program differs from a snapshot, and which lines of Python are behind that."""

import collections
from collections.abc import Callable, Iterator, Mapping, Sequence

from ..._base import ranges
from ..._base.ranges import Figure
from ..._compile import explanations
from ..._compile.explanations import Explanation
from ..._compile.outline import OutlinePart
from .comparison import Movement
from .report import Account
from .stored import ProgramSnapshot

_MOST_PLACES = 4
_OF_A_NEW_PROGRAM = ("peak_bytes", "temp_bytes", "alias_bytes", "total_flops", "kernels")
# Nearly any change moves these, and their largest parts are seldom the ones that did.
# They are explained only if nothing else got worse.
_BROAD = (
    *("instructions", "fusions", "kernels", "bytes_accessed", "flops"),
    *("estimated_ns", "spare_bytes", "peak_bytes", "shared_bytes", "registers"),
)

Explain = Callable[[tuple[str, ...]], Mapping[str, Explanation]]


def of_new(snapshot: ProgramSnapshot) -> Account:
    keys = (each for each in _OF_A_NEW_PROGRAM if each in snapshot.figures)
    return Account([(key, "none", _shown(snapshot.figures[key]), "") for key in keys], is_new=True)


def of_change(
    old: ProgramSnapshot,
    new: ProgramSnapshot,
    moved: Sequence[Movement],
    parts: Sequence[OutlinePart],
    explain: Explain,
    home: str,
) -> Account:
    """`home` is the place of the function, which stands for what has no line of its own."""
    figures = {e.name: e for e in moved if e.section == "figures" and not _is_unrecorded(e)}
    # Outside loops a total only repeats its figure.
    for key, each in list(figures.items()):
        if (total := figures.get(f"total_{key}")) and total[2:] == each[2:]:
            del figures[total.name]
    outline = [_outline_row(e, old, new, parts, home) for e in moved if e.section != "figures"]
    if not (figures or outline):
        return Account()
    worse = tuple(key for key, each in figures.items() if _is_worse(each))
    worse = tuple(each for each in worse if each.removeprefix("total_") not in _BROAD) or worse
    return Account(
        [(e.name, _shown(e.old), _shown(e.new), _change(e)) for e in figures.values()],
        outline,
        list(_causes(explain(worse) if worse else {}, home)),
        (old.compiler, new.compiler) if old.compiler != new.compiler else (),
    )


def _is_unrecorded(moved: Movement) -> bool:
    return moved.old is None and moved.allowed


def _shown(figure: Figure | None) -> str:
    return "none" if figure is None else f"{figure:,}"


def _change(moved: Movement) -> str:
    change = "" if moved.old is None or moved.new is None else ranges.change(moved.old, moved.new)
    return f"{change} within tolerance".lstrip() if moved.allowed else change


def _is_worse(moved: Movement) -> bool:
    if moved.old is None or moved.new is None:
        return False
    rose = any(end(moved.new) > end(moved.old) for end in (ranges.least, ranges.most))
    return rose != moved.name.endswith(("alias_bytes", "spare_bytes"))


def _outline_row(
    moved: Movement,
    old: ProgramSnapshot,
    new: ProgramSnapshot,
    parts: Sequence[OutlinePart],
    home: str,
) -> list[str]:
    """A snapshot holds no lines, so the new parts are among those whose size is now more common."""
    assert isinstance(moved.old, int) and isinstance(moved.new, int)
    change = f"from {moved.old} to {moved.new}"
    if moved.new < moved.old:
        return [moved.name, change]
    before, after = (each.outline[moved.section].get(moved.name, {}) for each in (old, new))
    grown = collections.Counter(after) - collections.Counter(before)
    found = [e for e in parts if (e.section, e.kind) == moved[:2] and e.size in grown]
    places = list(dict.fromkeys(each.place or home for each in found))
    is_sure = len(places) == 1 or len(found) == moved.new - moved.old
    more = [f"{len(places) - _MOST_PLACES} more"] if len(places) > _MOST_PLACES else []
    change += ", new at" if is_sure else ", new among"
    return [moved.name, change, *places[:_MOST_PLACES], *more]


def _causes(
    explained: Mapping[str, Explanation], home: str
) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """The largest part of each figure at each line. Figures with the same parts share a list."""
    keys_of: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for key, (_, unit, contributors) in explained.items():
        rows: dict[tuple[str, str], str] = {}
        for each in contributors:
            amount, times, shape, _, place, name = explanations.cells(each, unit)
            # Arguments have a name in place of a line.
            words = (amount, times, shape, "" if place else name)
            rows.setdefault((place or home, words[-1]), " ".join(filter(None, words)))
        if shown := tuple((place, what) for (place, _), what in rows.items())[:_MOST_PLACES]:
            keys_of.setdefault(shown, []).append(key)
    for shown, keys in keys_of.items():
        yield f"{explained[keys[0]].title} ({', '.join(keys)})", list(shown)
