"""Shortens FileCheck's explanation to the lines of the input that are near the miss.

Its own dump underlines every line that it shows, and it seeks a near match only in the first 4,096
bytes, which in PTX or LLVM IR is hardly past the declarations.
"""

import re
from collections.abc import Iterator, Sequence

_AROUND = 2  # Lines on each side.
_EXCERPTS = 3
_WIDTH = 200
_NEAR = 0.5  # The share of a pattern's text that a line must have.

_DUMP = re.compile(r"\n+Input file: <stdin>\n.*", re.DOTALL)
_ERROR = re.compile(r"(?m)^(?=.*:\d+:\d+: error: )")
_PLACE = re.compile(r"(?m)^<stdin>:(\d+):\d+: note: (.*)")
_GUESS = re.compile(r"(?m)^<stdin>:\d+:\d+: note: possible intended match here\n.*\n.*\n?")


def condensed(explanation: str, text: str) -> str:
    """`text` is what FileCheck has read on stdin."""
    if not _DUMP.search(explanation):
        return explanation
    lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n")
    lead, *errors = _ERROR.split(_DUMP.sub("\n", explanation))
    shown = [_with_excerpt(each, lines) for each in errors[:_EXCERPTS]]
    return "".join([lead, *shown, *errors[_EXCERPTS:]])


def _with_excerpt(error: str, lines: Sequence[str]) -> str:
    places = {note: int(number) for number, note in _PLACE.findall(error)}
    if not places:
        return error
    if start := places.get("scanning from here"):
        nearest = _nearest(_pattern_in(error), lines, start)
        marks = {start + 1: "the next line"} if re.search(r"error: \S+-NEXT:", error) else {}
        if nearest:
            before = ", but the search began after it" if nearest < start else ""
            error, marks = _GUESS.sub("", error), {nearest: f"the nearest line{before}", **marks}
        marks = marks or {start: "no line from here on is like the check"}
    else:
        marks = {number: note for note, number in reversed(places.items())}
    return error + "".join(_excerpt(lines, marks))


def _pattern_in(error: str) -> str:
    """The check's text, with the values that FileCheck says its variables have."""
    quoted = error.split("\n")[1:3]
    pattern = quoted[0][len(quoted[1]) - len(quoted[1].lstrip()) :] if len(quoted) == 2 else ""
    values = dict(re.findall(r'note: with "(.*?)" equal to "(.*)"', error))
    return re.sub(r"\{\{.*?\}\}+|\[\[(.*?)\]\]+", lambda at: values.get(at[1], "\n"), pattern)


def _nearest(pattern: str, lines: Sequence[str], start: int) -> int | None:
    """The number of the line that has most of the pattern's text. The first from `start` wins."""
    parts = (" ".join(each.split()) for each in pattern.split("\n"))
    pieces = {part[at : at + 3] for part in parts for at in range(len(part) - 2)}
    if not pieces:
        return None

    def likeness(number: int) -> int:
        return sum(map(" ".join(lines[number - 1].split()).__contains__, pieces))

    numbers = range(1, len(lines) + 1)
    best = max([*numbers[start - 1 :], *reversed(numbers[: start - 1])], key=likeness)
    return best if likeness(best) >= _NEAR * len(pieces) else None


def _excerpt(lines: Sequence[str], marks: dict[int, str]) -> Iterator[str]:
    near = {mark + offset for mark in marks for offset in range(-_AROUND, _AROUND + 1)}
    for number in sorted(each for each in near if 1 <= each <= len(lines)):
        line = lines[number - 1].expandtabs(2).rstrip()
        line = line if len(line) <= _WIDTH else f"{line[:_WIDTH]}..."
        yield f"{number:>7} | {line}{f'   <-- {marks[number]}' if number in marks else ''}\n"
