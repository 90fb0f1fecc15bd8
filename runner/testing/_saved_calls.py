"""What tests ask of the `hlo` fixture, saved so that a tool can ask the same."""

import pickle
import time
from pathlib import Path
from typing import NamedTuple

from .._request.compile import Compile

# A tool sets this variable to the folder to save in.
FOLDER = "HLO_LIT_SAVE_CALLS"


class SavedCall(NamedTuple):
    test: str  # As pytest names it.
    compile: Compile
    checks: str
    failed: bool


def add(folder: str, call: SavedCall) -> None:
    Path(folder, f"{time.time_ns():020}.call").write_bytes(pickle.dumps(call))


def read(folder: str) -> list[SavedCall]:
    return [pickle.loads(each.read_bytes()) for each in sorted(Path(folder).glob("*.call"))]
