"""Watches XLA's HLO passes as they run."""

import contextlib
import functools
from collections.abc import Callable

from .detour import intercept
from .library import WORD, Library, pointers, word, words


def name_of(library: Library, hlo_pass: int) -> str:
    method = word(word(hlo_pass) + _name_slot(library))
    return library.call_view(method, hlo_pass).decode()


def on_each_pass(
    library: Library, notify: Callable[[str], None]
) -> contextlib.AbstractContextManager[None]:
    """While in the block, `notify` gets the name of each pass as it starts."""

    def run(original: Callable[..., int], *arguments: int) -> int:
        # The verifier runs between passes, and would hide the one at fault.
        if word(arguments[1]) != library.vtable("HloVerifier"):
            notify(name_of(library, arguments[1]))
        return original(*arguments)

    return intercept(library, "HloPassInterface::Run", run)


@functools.cache
def _name_slot(library: Library) -> int:
    """Where name() is in the vtable of every pass."""
    vtable = library.vtable("HloVerifier")
    methods = pointers(words(vtable, vtable + 8 * WORD))
    return methods.index(library.address("HloVerifier::name")) * WORD
