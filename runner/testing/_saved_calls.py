"""What tests ask of the `hlo` fixture, saved so that a tool can ask the same of hlo-opt."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

# A tool sets this variable to the folder to save in.
FOLDER = "HLO_LIT_SAVE_CALLS"

_INDEX = "calls.jsonl"


class SavedCall(NamedTuple):
    """Its fields survive JSON."""

    test: str  # As pytest names it.
    module: str  # A path.
    flags: Sequence[str]
    limits: Sequence[str]
    checks: str
    failed: bool
    figures: dict[str, int]  # Those that have limits.


def write_module(folder: str, contents: bytes, suffix: str) -> str:
    descriptor, path = tempfile.mkstemp(suffix, "module-", folder)
    with open(descriptor, "wb") as file:
        file.write(contents)
    return path


def add(folder: str, call: SavedCall) -> None:
    with Path(folder, _INDEX).open("a", encoding="ascii") as index:
        index.write(json.dumps(call) + "\n")


def read(folder: str) -> list[SavedCall]:
    index = Path(folder, _INDEX)
    lines = index.read_text(encoding="ascii").splitlines() if index.exists() else []
    return [SavedCall(*json.loads(each)) for each in lines]
