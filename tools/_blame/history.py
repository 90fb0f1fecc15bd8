"""What each pass did to a module, from XLA's dumps.

Dumps are asked for by flags alone, so they reach a compile inside any test or script, and they
outlive a crash.
"""

import filecmp
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .._predicates.predicate import Predicate

_DUMP = re.compile(r"(module_\d+\..*)\.\d{4,}\.[^.]*\.after_([^.]*)\.before_([^.]*)\.txt")


class Change(NamedTuple):
    name: str  # Empty for what XLA does between its pipelines, such as scheduling.
    before: Path
    after: Path


class History(NamedTuple):
    changes: list[Change]  # Of the first module that was compiled.
    passes: list[str]  # Those that changed any module, in the order of their last change.
    unfinished: str  # The pass that was to run after the last dump.


def record_history(
    predicate: Predicate, flags: Sequence[str], folder: Path, every_pass: bool
) -> History:
    # To XLA, ".*" alone means the passes that change something.
    dumping = [f"--xla_dump_to={folder}", f"--xla_dump_hlo_pass_re=.{'+' if every_pass else '*'}"]
    dumping += ["--xla_dump_hlo_as_text", "--xla_dump_hlo_module_re=.*"]
    predicate.attempt(flags=[*flags, *dumping])
    changes: dict[str, list[Change]] = {}
    latest: dict[str, Path] = {}
    unfinished = ""
    for path in sorted(folder.glob("*.txt")):
        if found := _DUMP.fullmatch(path.name):
            module, name, unfinished = found.groups()
            own = changes.setdefault(module, [])
            # The end of a nested pipeline is dumped as if it were a pass, but brings no news.
            if module in latest and not filecmp.cmp(latest[module], path, shallow=False):
                own.append(Change("" if name == "pipeline-start" else name, latest[module], path))
            latest[module] = path
    names = [each.name for own in changes.values() for each in own if each.name]
    return History(
        next(iter(changes.values()), []),
        list(dict.fromkeys(reversed(names)))[::-1],
        "" if unfinished == "pipeline-end" else unfinished,
    )
