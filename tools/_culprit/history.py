"""What each pass did to a module, from XLA's dumps.

Dumps are asked for by flags alone, so they reach a compile inside any test or script, and they
outlive a crash.
"""

import filecmp
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from .._predicates.predicate import Predicate

_DUMP = re.compile(r"(module_\d+\..*)\.\d{4,}\.([^.]*)\.after_([^.]*)\.before_[^.]*\.txt")
_START = "pipeline-start"


class _Dump(NamedTuple):
    pipeline: str
    after: str
    path: Path


class PassChange(NamedTuple):
    name: str  # Empty for what XLA does between its pipelines, such as scheduling.
    before: Path
    after: Path


class History(NamedTuple):
    changes: list[PassChange]  # Of the first module that was compiled.
    passes: list[str]  # Those that changed any module, in the order of their last change.


def record_history(
    predicate: Predicate, flags: Sequence[str], folder: Path, whole: bool
) -> History:
    """`whole` keeps the values of large constants."""
    # To XLA, ".*" alone means the passes that change something.
    dumping = [f"--xla_dump_to={folder}", "--xla_dump_hlo_pass_re=.*"]
    dumping += ["--xla_dump_hlo_as_text", "--xla_dump_hlo_module_re=.*"]
    if whole:
        dumping.append("--xla_dump_large_constants")
    predicate.attempt(flags=[*flags, *dumping])
    dumps: dict[str, list[_Dump]] = {}
    for path in sorted(folder.glob("*.txt")):
        if found := _DUMP.fullmatch(path.name):
            dumps.setdefault(found[1], []).append(_Dump(found[2], found[3], path))
    changes = [list(_changes(_outermost(each))) for each in dumps.values()]
    names = [each.name for own in changes for each in own if each.name]
    return History(changes[0] if changes else [], list(dict.fromkeys(reversed(names)))[::-1])


def _outermost(dumps: list[_Dump]) -> list[_Dump]:
    """Without those of the pipelines that a pass runs itself, as the partitioner does."""
    kept: list[_Dump] = []
    for dump in dumps:
        own = [at for at, each in enumerate(kept) if each.pipeline == dump.pipeline]
        # A nested pipeline that changes the module is dumped at its end, as if it were a pass.
        inner = {each.pipeline for each in kept[own[-1] + 1 :]} if own else set()
        if inner and dump.after not in (_START, *inner):
            del kept[own[-1] + 1 :]
        kept.append(dump)
    return kept


def _changes(dumps: list[_Dump]) -> Iterator[PassChange]:
    for before, dump in itertools.pairwise(dumps):
        if not filecmp.cmp(before.path, dump.path, shallow=False):
            yield PassChange("" if dump.after == _START else dump.after, before.path, dump.path)
