"""What each of the installed compilers' debug flags does, from the table in hlo-lit's data."""

import contextlib
import tomllib
from typing import NamedTuple

from hlo_lit import _builds
from hlo_lit import _platforms as platforms
from hlo_lit._api import Compiler
from hlo_lit._base.errors import SetupError
from hlo_lit._base.files import DATA_FOLDER

TABLE = DATA_FOLDER / "flags.toml"

KINDS = {
    "compile": "change a compile",
    "run": "act only at run time",
    "dumps": "act only on dumps and logs",
    "nothing": "do nothing",
}
UNSORTED = "unsorted"


class SortedFlag(NamedTuple):
    name: str
    kind: str  # One of KINDS, or UNSORTED.
    reason: str = ""
    untested: bool = False  # It changes a compile, and the reason says why no test shows that.


def known() -> dict[str, SortedFlag]:
    """Those of every supported release."""
    flags = {}
    for section, reasons in tomllib.loads(TABLE.read_text()).items():
        untested = section == "untested"
        for name, reason in reasons.items():
            flags[name] = SortedFlag(name, "compile" if untested else section, reason, untested)
    return flags


def installed() -> list[SortedFlag]:
    """Those of jaxlib and of each plugin, which may be of another release."""
    compilers = [Compiler("cpu")]
    # A release that is fetched has plugins of its own version, which are too large to fetch here.
    if not _builds.named(None).is_fetched:
        for plugin in platforms.EXTRAS.values():
            with contextlib.suppress(SetupError):
                plugin.build()
                compilers.append(Compiler(plugin.name, plugin.self_test_target))
    names = {flag.name for each in compilers for flag in each.flags()}
    table = known()
    return [table.get(name, SortedFlag(name, UNSORTED)) for name in sorted(names)]


def describe(flags: list[SortedFlag]) -> str:
    lines = [f"what the {len(flags)} flags do"]
    for kind, meaning in {**KINDS, UNSORTED: "are not sorted"}.items():
        listed = [each for each in flags if each.kind == kind]
        if listed or kind != UNSORTED:
            lines.append(f"  {len(listed)} {meaning}")
        for flag in listed:
            reason = f"Untested. {flag.reason}" if flag.untested else flag.reason
            lines.append(f"    {flag.name:<52} {reason}".rstrip())
    return "\n".join(lines)
