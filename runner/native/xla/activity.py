"""Follows what a compile is doing, so that a crash or a time-out can name it."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator

from ..._base.errors import Unavailable
from ..._base.failure import Activity
from ..abi.detour import intercept
from ..abi.library import OK, Library, word
from . import passes

ASSIGN_BUFFERS = "BufferAssigner::Run"
_PIPELINE = "HloPassPipeline::name"

# It hears the last of the module's own passes to start, and what is running now.
Listener = Callable[[bytes, Activity], object]


@functools.cache
def _name_method(library: Library, vtable: int) -> Callable[[int], bytes] | None:
    """That of the passes with this vtable. None for pipelines."""
    method = word(vtable + passes.slot_of(library, "HloVerifier", "HloVerifier::name"))
    # Where pipelines cannot be told from passes, nothing is named.
    is_pass = library.inventory.found(_PIPELINE) and method != library.address(_PIPELINE)
    return library.view_method(method) if is_pass else None


class _ActivityFollower:
    """Only the outermost work counts: a pass may compile other modules, on any thread."""

    def __init__(self, library: Library, notify: Listener) -> None:
        self._library, self._notify = library, notify
        self._verifier = library.vtable("HloVerifier")
        self._last_pass = b""
        self._busy = threading.Lock()
        self._generating = False
        self.thread = threading.get_ident()

    def start_phase(self) -> None:
        self._notify(self._last_pass, "")

    def end_phase(self) -> None:
        self._generating = False

    # This runs hundreds of times in a compile that may take only milliseconds.
    def run_pass(
        self, original: Callable[..., int], result: int, this: int, module: int, threads: int
    ) -> int:
        # What a pass makes of a hash table's order must not depend on what ran before it.
        self._library.reset_hash_seed()
        name_of = _name_method(self._library, vtable := word(this))
        if not name_of or self._generating or not self._busy.acquire(False):
            return original(result, this, module, threads)
        if vtable == self._verifier:
            self._notify(self._last_pass, "verifier")
        else:
            self._last_pass = name_of(this)
            self._notify(self._last_pass, "pass")
        return self._end(original(result, this, module, threads), "")

    def assign_buffers(self, original: Callable[..., int], *arguments: int) -> int:
        if self._generating or not self._busy.acquire(False):
            return original(*arguments)
        self._notify(self._last_pass, "buffer assignment")
        result = original(*arguments)
        self._generating = word(result) == OK
        return self._end(result, "code generation")

    def _end(self, result: int, following: Activity) -> int:
        """What ends in an error stays on record."""
        if word(result) == OK:
            self._notify(self._last_pass, following)
        self._busy.release()
        return result


_followers: list[_ActivityFollower] = []


@contextlib.contextmanager
def followed(library: Library, notify: Listener) -> Iterator[None]:
    _followers.append(follower := _ActivityFollower(library, notify))
    try:
        with intercept(library, passes.RUN, follower.run_pass):
            yield
    finally:
        _followers.remove(follower)


@contextlib.contextmanager
def phase(library: Library, backend: bool) -> Iterator[None]:
    """Around the HLO passes or the backend, which may come after those of a trial compile."""
    with contextlib.ExitStack() as stack:
        for each in (each for each in _followers if each.thread == threading.get_ident()):
            stack.callback(each.end_phase)
            each.start_phase()
            # Without this function, a failure is only placed less exactly.
            if backend and not library.inventory.refusal("hlo-backend"):
                with contextlib.suppress(Unavailable):
                    stack.enter_context(intercept(library, ASSIGN_BUFFERS, each.assign_buffers))
        yield
