"""Removes from HLO text what old releases cannot parse and no pass looks at: source locations."""

import re
from collections.abc import Callable

from .._base.section import Section

LOCATIONS_FROM = "0.8.2"

_KEPT = r'//.*|"(?:\\.|[^"\\\n])*"'
_CHECK_OF_A_LOCATION = r"//[^:]*:.*(stack_frame_id|source_|FileNames|FileLocations|StackFrames)"
_TABLE = r"^(?:FileNames|FunctionNames|FileLocations|StackFrames)[ \t]*$(?:\n\d+ .*)*"
_FIELD = r"[ \t]?\b(?:stack_frame_id|source_end_line|source_column|source_end_column)=\d+"


def readable(section: Section, warn: Callable[[str], None]) -> Section:
    data = without_locations(section.data.decode("latin-1")).encode("latin-1")
    if data != section.data:
        warn(f"source locations are removed, as releases before {LOCATIONS_FROM} cannot read them")
    return section._replace(data=data)


def without_locations(text: str) -> str:
    """Every line keeps its number. The text is unchanged if its checks speak of locations."""
    if any(re.match(_CHECK_OF_A_LOCATION, each) for each in re.findall(_KEPT, text)):
        return text
    return re.sub(
        rf"(?m)({_KEPT})|{_TABLE}|{_FIELD}",
        lambda found: found[1] or "\n" * found[0].count("\n"),
        text,
    )
