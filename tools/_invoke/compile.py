"""A module with flags for hlo-opt."""

from collections.abc import Sequence
from typing import NamedTuple

from hlo_lit import _platforms as platforms
from hlo_lit._request import command_line
from hlo_lit._request.options import OPTIONS, SPECIFICATION_FLAG, name_of

from . import flag_words


class Compile(NamedTuple):
    path: str
    flags: tuple[str, ...]
    section: int | None = None  # In a split file.

    def adding(self, flags: Sequence[str]) -> "Compile":
        """With these flags after its own. An option among them replaces one of the same name, and
        a platform or a target makes way for one that it does not fit."""
        own, given = (command_line.parse(each).values for each in (self.flags, flags))
        options = {name_of(each) for each in flags} & set(OPTIONS)
        platform, target = ((own | given).get(each, "").lower() for each in ("platform", "target"))
        owner = platforms.owner(target)
        if owner and platform and platform not in (owner.name, owner.maker and "gpu"):
            if "platform" not in given and "target" in given:
                options, flags = options | {"platform"}, [f"--platform={owner.name}", *flags]
            elif "platform" in given:
                options.add("target")
        named = set(map(name_of, flags))
        if "target" in named or SPECIFICATION_FLAG in named:
            options |= {"target", SPECIFICATION_FLAG}
        if platform == "cpu" or (owner and not owner.maker):
            options.add("topology")
        kept = (each for each in self.flags if name_of(each) not in options)
        return self._replace(flags=(*kept, *flags))

    def without(self, option: str) -> "Compile":
        return self._replace(flags=tuple(f for f in self.flags if name_of(f) != option))

    def command(self, *more: str) -> str:
        """For a shell. On a split file it compiles every section."""
        return flag_words.shell_command(["hlo-opt", self.path, *self.adding(more).flags])
