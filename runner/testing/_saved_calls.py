"""What tests ask of the `hlo` fixture, saved so that a tool can ask the same."""

import base64
import contextlib
import pickle
import time
from pathlib import Path
from typing import NamedTuple, NoReturn

from .._base import cache
from .._request.compile import Compile

# A tool sets this variable to the folder to save in.
FOLDER = "HLO_LIT_SAVE_CALLS"

_ITS_CALL = "the call that wrote it"


class SavedCall(NamedTuple):
    test: str  # As pytest names it.
    compile: Compile
    checks: str
    failed: bool
    snapshot: str = ""  # The file, if the call takes one.
    is_stale: bool = False


def add(folder: str, call: SavedCall) -> None:
    Path(folder, f"{time.time_ns():020}.call").write_bytes(pickle.dumps(call))


def read(folder: str) -> list[SavedCall]:
    return [pickle.loads(each.read_bytes()) for each in sorted(Path(folder).glob("*.call"))]


def keep_for(snapshot: Path, call: SavedCall) -> None:
    """In the cache, for as long as the file stays as it is. The file holds no program."""
    cache.remember(snapshot, _ITS_CALL, lambda: base64.b64encode(pickle.dumps(call)).decode(), True)


def kept_for(snapshot: Path) -> SavedCall | None:
    def lack() -> NoReturn:
        raise LookupError

    with contextlib.suppress(LookupError):
        call: SavedCall = pickle.loads(base64.b64decode(cache.remember(snapshot, _ITS_CALL, lack)))
        return call
    return None
