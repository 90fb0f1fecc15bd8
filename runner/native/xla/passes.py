"""XLA's pass objects: what they are, and watching them run."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Protocol

from ..abi.detour import intercept
from ..abi.library import CANCELLED, OK, WORD, Library, pointers, read, set_words, word, words
from ..status import StatusError
from .module import HloModule

RUN = "HloPassInterface::Run"
_NUMBERED = "apply-xla-transforms"


class Stop(Exception):
    """Raised by an observer to end the compile."""


class Observer(Protocol):
    skipping: bool  # Passes are being left out, so the module is not yet as they expect.

    def observe(self, name: str, number: int, module: HloModule, run: Callable[[], bool]) -> bool:
        """Call `run`, or do not, for this occurrence of a pass. Did the module change?"""


def name_of(library: Library, hlo_pass: int) -> str:
    name = library.call_view(_name_method(library, hlo_pass), hlo_pass).decode()
    # This pass numbers its instances across the process, so no two compiles would agree.
    return _NUMBERED if name.rstrip("0123456789") == f"{_NUMBERED}-" else name


def class_of(hlo_pass: int) -> str:
    """The mangled name of the object's class, from its run-time type information."""
    return _class_with(word(hlo_pass))


@functools.cache
def _class_with(vtable: int) -> str:
    type_info = word(vtable - WORD)
    # Apple's runtime keeps a flag in the top bit of the name's address.
    return read(word(type_info + WORD) & ~(1 << 63)).decode()


def is_pipeline(library: Library, hlo_pass: int) -> bool:
    return _name_method(library, hlo_pass) == library.address("HloPassPipeline::name")


def passes_in(library: Library, pipeline: int) -> int:
    """The address of a pipeline's vector of passes, which the vector of verifiers follows."""
    # hlo_pass_pipeline.h: the vtable and the name come first.
    return pipeline + WORD + library.string_size


def is_verifier(library: Library, hlo_pass: int) -> bool:
    return word(hlo_pass) == library.vtable("HloVerifier")


def answer(result: int, changed: bool) -> int:
    """Fill in the StatusOr<bool> of a pass."""
    return set_words(result, OK, changed)


@contextlib.contextmanager
def observed(library: Library, observer: Observer) -> Iterator[None]:
    """Show `observer` the passes of the real pipeline, but not those that a pass runs itself.

    Occurrences are numbered as a stub compile numbers them: a pass in a loop keeps its number.
    """
    library.require("trace")
    thread = threading.get_ident()
    counts: dict[str, int] = {}
    numbers: dict[int, int] = {}
    depth, in_pass = 0, False

    def run(original: Callable[..., int], *arguments: int) -> int:
        nonlocal depth, in_pass
        result, hlo_pass, module = arguments[:3]
        if in_pass or threading.get_ident() != thread:
            return original(*arguments)
        if is_verifier(library, hlo_pass):
            return answer(result, False) if observer.skipping else original(*arguments)
        if depth == 0:
            # The last pipeline's objects are gone, and their addresses free for new ones.
            numbers.clear()
        if is_pipeline(library, hlo_pass):
            depth += 1
            original(*arguments)
            depth -= 1
            return result

        name = name_of(library, hlo_pass)
        if hlo_pass not in numbers:
            numbers[hlo_pass] = counts[name] = counts.get(name, 0) + 1

        def run_pass() -> bool:
            return bool(word(library.value_of(original(*arguments))) & 0xFF)

        in_pass = True
        try:
            changed = observer.observe(
                name, numbers[hlo_pass], HloModule(library, module), run_pass
            )
        except StatusError:
            return result  # It holds the pass's own error.
        except Stop:
            return set_words(result, CANCELLED)
        finally:
            in_pass = False
        return answer(result, changed)

    with intercept(library, RUN, run):
        yield


@functools.cache
def slot_of(library: Library, cxx_class: str, method: str) -> int:
    """Where every pass's vtable has the virtual function that this class overrides by `method`."""
    vtable = library.vtable(cxx_class)
    methods = pointers(words(vtable, vtable + 12 * WORD))
    return methods.index(library.address(method)) * WORD


def _name_method(library: Library, hlo_pass: int) -> int:
    return word(word(hlo_pass) + slot_of(library, "HloVerifier", "HloVerifier::name"))
