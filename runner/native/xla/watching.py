"""Sights of a compile that only some requests need."""

import contextlib
from collections.abc import Callable, Iterator

from ..abi.detour import before, intercept, on_success
from ..abi.library import WORD, Library, pointers, word
from . import passes
from .activity import ASSIGN_BUFFERS
from .module import HloModule


def pipeline_starts(
    library: Library, notify: Callable[[HloModule], None]
) -> contextlib.AbstractContextManager[None]:
    """While in the block, `notify` gets the module before each pipeline, at any depth."""

    def run(_result: int, hlo_pass: int, module: int, *_: int) -> None:
        if passes.is_pipeline(library, hlo_pass):
            notify(HloModule(library, module))

    return intercept(library, passes.RUN, before(run))


@contextlib.contextmanager
def pass_names(library: Library) -> Iterator[set[str]]:
    """Those of the pipelines that run in the block and of all that they hold, disabled or not."""
    names: set[str] = set()

    def run(_result: int, hlo_pass: int, *_: int) -> None:
        members = [hlo_pass]
        if passes.is_pipeline(library, hlo_pass):
            members += pointers(passes.passes_in(library, hlo_pass))
        names.update(passes.name_of(library, each) for each in members)

    with intercept(library, passes.RUN, before(run)):
        yield names


@contextlib.contextmanager
def live_ranges(module: HloModule) -> Iterator[list[bytes]]:
    """The printed HloLiveRange on which the module's buffers are assigned during the block."""
    library = module.library
    library.require("lifetimes")
    printed: list[bytes] = []

    def analyzed(result: int, *_: int) -> None:
        # The first is of the whole module. The heap simulator makes more, of parts.
        if not printed:
            printed.append(library.call_string("HloLiveRange::ToString", word(result + WORD)))

    def assign(original: Callable[..., int], *arguments: int) -> int:
        if arguments[1] != module.address:
            return original(*arguments)
        printed.clear()
        with intercept(library, "HloLiveRange::Run", on_success(analyzed)):
            return original(*arguments)

    with intercept(library, ASSIGN_BUFFERS, assign):
        yield printed
