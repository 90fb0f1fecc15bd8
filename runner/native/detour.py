"""Sends calls of a function inside the loaded library to Python.

XLA's own hooks are inlined or unlinked in the wheels, and its dump files depend on the user's
dump flags and on thread timing. So we overwrite the first instructions of a few functions, in
this process's memory alone, with a jump.
"""

import contextlib
import functools
import os
import traceback
from collections.abc import Callable, Iterator

from .._errors import SetupError
from . import executable_memory, process
from .library import WORD, Library, machine, word
from .patterns import RETURN_OBJECTS

# Called with the original function, then the argument words.
Handler = Callable[..., int]


class _Hook:
    """A function and its handlers, of which the last is called first."""

    def __init__(self, original: Callable[..., int] | None) -> None:
        self.handlers: list[Handler] = []
        self._original = original

    def prepare_original(self) -> None:
        pass

    def enter(self, *arguments: int) -> int:
        try:
            return self._chain(tuple(self.handlers))(*arguments)
        except BaseException as error:
            # ctypes would swallow the exception, and XLA would go on with a result never written.
            try:
                if process.give_up:
                    process.give_up(error)
                traceback.print_exc()
            finally:
                os.abort()

    def _chain(self, handlers: tuple[Handler, ...]) -> Callable[..., int]:
        chain = self._original or _no_original
        for handler in handlers:
            chain = functools.partial(handler, chain)
        return chain


class _Detour(_Hook):
    """One patched function. The patch stays, since XLA's threads may be inside it at any time."""

    def __init__(self, library: Library, name: str) -> None:
        super().__init__(None)
        self._library, self._name = library, name
        self._code = library.contents(name)
        callback = machine.callback(self.enter, name in RETURN_OBJECTS)
        jump = machine.jump_to(callback)
        if len(self._code) >= len(jump):
            executable_memory.write_code(library.address(name), jump)
        else:
            executable_memory.write_constant(_vtable_entry(library, name), callback)

    def prepare_original(self) -> None:
        """Copy the overwritten instructions to a stub that then continues in the function."""
        if self._original:
            return
        code = machine.resumption(self._code, self._library.address(self._name))
        if code is None:
            raise SetupError(f"{self._name} in {self._library.path} starts in an unknown way")
        stub, returns_object = executable_memory.place(code), self._name in RETURN_OBJECTS
        self._original = lambda *arguments: machine.call(stub, arguments, returns_object)


# By the function's address, or by its stand-in.
_hooks: dict[int | Callable[..., int], _Hook] = {}


@contextlib.contextmanager
def intercept(library: Library, name: str, handler: Handler) -> Iterator[None]:
    """While in the block, calls of `name`, from any thread, go to `handler`."""
    keep(library, name, handler)
    try:
        yield
    finally:
        _hook(library, name).handlers.remove(handler)


def keep(library: Library, name: str, handler: Handler) -> None:
    """From now on, calls of `name` go to `handler`."""
    hook = _hook(library, name)
    hook.prepare_original()
    hook.handlers.append(handler)


def replace(library: Library, name: str, function: Callable[..., int]) -> None:
    """From now on, `function` is called with the argument words instead of `name`."""
    _hook(library, name).handlers[:] = [lambda _original, *arguments: function(*arguments)]


def stand_in(library: Library, name: str, function: Callable[..., int]) -> Callable[..., int]:
    """Give the library a function that it lacks, which can be intercepted like its own."""
    hook = _Hook(function)
    library.stand_ins[name] = enter = hook.enter
    _hooks[enter] = hook
    return enter


def _hook(library: Library, name: str) -> _Hook:
    key = library.stand_ins.get(name) or library.address(name)
    if key not in _hooks:
        _hooks[key] = _Detour(library, name)
    return _hooks[key]


def _vtable_entry(library: Library, name: str) -> int:
    """The way to a virtual function that is too short to hold a jump."""
    vtable = f"{name.partition('::')[0]}::vtable"
    if library.has(vtable):
        start = library.address(vtable)
        for at in range(start, start + len(library.contents(vtable)), WORD):
            if word(at) == library.address(name):
                return at
    raise SetupError(f"{name} in {library.path} is too short to intercept")


def _no_original(*_arguments: int) -> int:
    raise RuntimeError("a replaced function has no original to call")
