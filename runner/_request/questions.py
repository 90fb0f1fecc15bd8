"""Finds the commands of a test that seem to ask different things of one compile.

hlo-opt then answers them all at the first. A wrong guess costs only time.
"""

import contextlib
import json
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence

from .._base.errors import UsageError
from . import settings
from .request import Request

VARIABLE = "HLO_OPT_QUESTIONS"

_COMMAND = r"""(?m)(?:^|&&|;) *hlo-opt ((?:'[^'\n]*'|"[^"\n]*"|[^|&;>\n'"])*)"""
_ASKING = ("--stage=", "--expect=")
_LONGEST = 1 << 16  # A variable much longer could keep every command from starting.


def of_script(scripts: Iterable[str]) -> str:
    """The value of VARIABLE for these RUN lines. It is empty if they have no compile in common."""
    groups: dict[tuple[str, ...], list[list[str]]] = {}
    for command in (found for each in scripts for found in re.findall(_COMMAND, each)):
        with contextlib.suppress(ValueError):
            words = shlex.split(command)
            rest = sorted(each for each in words if not each.startswith((*_ASKING, "--o=")))
            group, asked = groups.setdefault(tuple(rest), []), _asking(words)
            group += [] if asked in group else [asked]
    text = json.dumps(list(groups.items()))
    return text if len(text) < _LONGEST and any(len(e) > 1 for e in groups.values()) else ""


def beside(arguments: Sequence[str], value: str) -> Iterator[Request]:
    """What the test's other commands will ask of the compile that has these arguments."""
    with contextlib.suppress(ValueError, TypeError, AttributeError):
        own, fitting = _asking(arguments), []
        for words, group in json.loads(value):
            known = {each for each in words if each.startswith("-") and "%" not in each}
            if own in group and known.issubset(arguments):
                fitting.append((len(known), group))
        for other in (each for each in max(fitting)[1] if each != own):
            with contextlib.suppress(UsageError):
                yield Request(**settings.parse(other).options)


def _asking(words: Sequence[str]) -> list[str]:
    return [each for each in words if each.startswith(_ASKING)]
