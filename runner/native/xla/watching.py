"""Sights of a compile that only some requests need."""

import contextlib
from collections.abc import Callable, Iterator

from ..abi.detour import intercept
from ..abi.library import OK, WORD, Library, pointers, word
from . import passes
from .activity import ASSIGN_BUFFERS
from .module import HloModule


def pipeline_starts(
    library: Library, notify: Callable[[HloModule], None]
) -> contextlib.AbstractContextManager[None]:
    """While in the block, `notify` gets the module before each pipeline, at any depth."""

    def run(original: Callable[..., int], *arguments: int) -> int:
        if passes.is_pipeline(library, arguments[1]):
            notify(HloModule(library, arguments[2]))
        return original(*arguments)

    return intercept(library, passes.RUN, run)


@contextlib.contextmanager
def pass_names(library: Library) -> Iterator[set[str]]:
    """Those of the pipelines that run in the block and of all that they hold, disabled or not."""
    names: set[str] = set()

    def run(original: Callable[..., int], *arguments: int) -> int:
        members = [arguments[1]]
        if passes.is_pipeline(library, arguments[1]):
            members += pointers(passes.passes_in(library, arguments[1]))
        names.update(passes.name_of(library, each) for each in members)
        return original(*arguments)

    with intercept(library, passes.RUN, run):
        yield names


@contextlib.contextmanager
def live_ranges(module: HloModule) -> Iterator[list[bytes]]:
    """The printed HloLiveRange on which the module's buffers are assigned during the block."""
    library = module.library
    library.require("lifetimes")
    printed: list[bytes] = []

    def analyze(original: Callable[..., int], *arguments: int) -> int:
        result = original(*arguments)
        # The first is of the whole module. The heap simulator makes more, of parts.
        if not printed and word(result) == OK:
            printed.append(library.call_string("HloLiveRange::ToString", word(result + WORD)))
        return result

    def assign(original: Callable[..., int], *arguments: int) -> int:
        if arguments[1] != module.address:
            return original(*arguments)
        printed.clear()
        with intercept(library, "HloLiveRange::Run", analyze):
            return original(*arguments)

    with intercept(library, ASSIGN_BUFFERS, assign):
        yield printed
