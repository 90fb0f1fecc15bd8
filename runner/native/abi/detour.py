"""Sends calls of a function inside the loaded library to Python.

XLA's own hooks are inlined or unlinked in the wheels, and its dump files depend on the user's
dump flags and on thread timing. So we overwrite the first instructions of a few functions, in
this process's memory alone, with a jump.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Mapping

from ..._base import cache
from .. import process
from ..symbols import OBJECT, REPLACED, SYMBOLS, WRAPPED
from . import executable_memory
from .library import OK, WORD, Library, architecture, word

# Called with the original function, then the argument words.
Handler = Callable[..., int]

_changing = threading.Lock()


def before(look: Callable[..., object]) -> Handler:
    """A handler that shows `look` the argument words, and then calls the original."""

    def handler(original: Callable[..., int], *arguments: int) -> int:
        look(*arguments)
        return original(*arguments)

    return handler


def on_success(look: Callable[..., object]) -> Handler:
    """The same after the original, if the Status or StatusOr that it returns is OK."""

    def handler(original: Callable[..., int], *arguments: int) -> int:
        if word(result := original(*arguments)) == OK:
            look(*arguments)
        return result

    return handler


class _Hook:
    """A function and its handlers, of which the last is called first."""

    def __init__(self, original: Callable[..., int]) -> None:
        self.handlers: list[Handler] = []
        self.kept: Handler | None = None  # It comes after them, until the job ends.
        self.original = self._chain = original

    @contextlib.contextmanager
    def changing(self) -> Iterator["_Hook"]:
        with _changing:
            yield self
            chain = self.original
            for handler in filter(None, (self.kept, *self.handlers)):
                chain = functools.partial(handler, chain)
            self._chain = chain

    def enter(self, *arguments: int) -> int:
        try:
            return self._chain(*arguments)
        except BaseException as error:
            process.abort_with(error)


def _detour(library: Library, name: str) -> _Hook:
    """Patch a function. The patch stays, since XLA's threads may be inside it at any time."""
    form, address, code = SYMBOLS[name].form, library.address(name), library.contents(name)
    assert form & (REPLACED | WRAPPED), f"the record of {name} does not say that it is intercepted"
    hook = _Hook(_original(library, name) if WRAPPED in form else _no_original)
    callback = architecture.callback(hook.enter, OBJECT in form, SYMBOLS[name].words)
    if len(code) >= architecture.JUMP_SIZE:
        executable_memory.write_code(address, architecture.jump(address, callback))
    else:
        executable_memory.write_constant(_vtable_entry(library, name), callback)
    return hook


def _original(library: Library, name: str) -> Callable[..., int]:
    """Copy the instructions that a jump will overwrite to a stub, which goes on in the function."""
    address, code = library.address(name), library.contents(name)
    # Importing the decoder takes longer than a small compile.
    path, question = library.build.library, f"prologue of {SYMBOLS[name].patterns}"
    prologue = cache.remember(path, question, lambda: architecture.decode_prologue(code))
    if prologue is None or len(code) < architecture.JUMP_SIZE:
        raise library.unknown(f"the start of {name}")
    stub, returns_object = executable_memory.new_page(near=address), OBJECT in SYMBOLS[name].form
    executable_memory.write_code(stub, architecture.resumption(prologue, address, stub))
    if words := SYMBOLS[name].words:
        return architecture.function(stub, returns_object, words)
    return lambda *arguments: architecture.call(stub, arguments, returns_object)


# By the function's address, or by its stand-in.
_hooks: dict[int | Callable[..., int], _Hook] = {}


@contextlib.contextmanager
def intercept(library: Library, name: str, handler: Handler) -> Iterator[None]:
    """While in the block, calls of `name`, from any thread, go to `handler`."""
    with _hook(library, name).changing() as hook:
        hook.handlers.append(handler)
    try:
        yield
    finally:
        with hook.changing():
            hook.handlers.remove(handler)


@contextlib.contextmanager
def intercept_all(library: Library, handlers: Mapping[str, Handler]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name, handler in handlers.items():
            stack.enter_context(intercept(library, name, handler))
        yield


def keep(library: Library, name: str, handler: Handler) -> None:
    """Until the job ends, calls of `name` go to `handler`, and no more to one kept before."""
    with _hook(library, name).changing() as hook:
        hook.kept = handler


def end_job() -> None:
    for hook in (each for each in _hooks.values() if each.kept):
        with hook.changing():
            hook.kept = None


def wrap(library: Library, name: str, handler: Handler) -> None:
    """For the life of the process, calls of `name` go to `handler`."""
    with _hook(library, name).changing() as hook:
        hook.original = functools.partial(handler, hook.original)


def replace(library: Library, name: str, function: Callable[..., int]) -> None:
    """From now on, `function` is called with the argument words instead of `name`."""
    with _hook(library, name).changing() as hook:
        hook.original = function


def polyfill(library: Library, name: str, function: Callable[..., int]) -> Callable[..., int]:
    """Give the library a function that it lacks, which can be intercepted like its own."""
    hook = _Hook(function)
    library.polyfills[name] = enter = hook.enter
    _hooks[enter] = hook
    return enter


def _hook(library: Library, name: str) -> _Hook:
    key = library.polyfills.get(name) or library.address(name)
    if key not in _hooks:
        _hooks[key] = _detour(library, name)
    return _hooks[key]


def _vtable_entry(library: Library, name: str) -> int:
    """The way to a virtual function that is too short to hold a jump."""
    vtable = f"{name.partition('::')[0]}::vtable"
    what = f"the start of {name}"
    if vtable not in SYMBOLS:
        raise library.unknown(what)
    count = len(library.contents(vtable)) // WORD
    return library.find_word(library.address(name), library.address(vtable), count, what)


def _no_original(*_arguments: int) -> int:
    raise RuntimeError("a replaced function has no original to call")
