"""A compile in which no pass runs, to see the real pipeline and to borrow its pass objects.

A pass is built with the options of its place in the pipeline, and may point into the stack of
the function that built it. So the stub compile runs in a thread, and waits there while we use it.
"""

import threading
from collections.abc import Callable
from typing import NamedTuple

from ..._base.errors import SetupError
from ..abi.detour import Handler, intercept_all
from ..abi.library import CANCELLED, set_words
from ..status import StatusError
from . import passes, pipeline
from .activity import ASSIGN_BUFFERS
from .compiler import Method, XlaCompiler, cancel
from .module import HloModule, all_threads


class LivePass(NamedTuple):
    """A pass. Its address and threads are valid only while its stub compile waits at its unit."""

    name: str
    cxx_class: str
    address: int
    threads: int

    def run(self, module: HloModule) -> bool:
        return module.run_pass(self.address, self.threads)

    def on_all_threads(self) -> "LivePass":
        return self._replace(threads=all_threads())


class Branch(NamedTuple):
    """A pipeline."""

    name: str
    children: list["LivePass | Branch"]
    most_rounds: int | None  # Set if it repeats until nothing changes.


Node = LivePass | Branch


def leaves(node: Node) -> list[LivePass]:
    if isinstance(node, LivePass):
        return [node]
    return [leaf for child in node.children for leaf in leaves(child)]


class StubCompile:
    """Runs on entry, to the end of the phase or to `wait_at`, and ends on exit.

    A unit is a pipeline or pass that the compiler itself runs. `wait_at` is the index of a unit,
    which then is the only one in `units`, or a function, whose call is then in `arguments`.
    """

    def __init__(
        self,
        compiler: XlaCompiler,
        phase: Method,
        module: HloModule,
        wait_at: int | str | None = None,
    ) -> None:
        self.module = module
        self.units: list[Node] = []
        self.arguments: tuple[int, ...] = ()
        self._compiler, self._phase, self._wait_at = compiler, phase, wait_at
        self._library = compiler.library
        self._open: list[list[Node]] = [self.units]
        self._units_passed = 0
        self._waiting = False
        self._error: Exception | None = None
        self._arrived, self._released = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._compile, daemon=True)

    def __enter__(self) -> "StubCompile":
        self._library.require("passes")
        handlers: dict[str, Handler] = {
            passes.RUN: self._visit,
            # The CPU compiler would hand parts of the module to other threads.
            "ShouldProcess": lambda *_: False,
            ASSIGN_BUFFERS: cancel,
        }
        if isinstance(self._wait_at, str):
            handlers[self._wait_at] = self._wait_in_call
        with intercept_all(self._library, handlers):
            self._thread.start()
            self._arrived.wait()
        if self._error:
            raise self._error
        if self._wait_at is not None and not self._waiting:
            raise self._library.unknown(f"the way to {self._wait_at}")
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._thread.join()

    def _compile(self) -> None:
        try:
            self._compiler.run_until_stopped(self._phase, self.module)
        except (StatusError, SetupError) as error:
            self._error = error
        finally:
            self._arrived.set()

    def _visit(self, original: Callable[..., int], *arguments: int) -> int:
        library = self._library
        result, hlo_pass, _module, threads = arguments[:4]
        if passes.is_verifier(library, hlo_pass):
            return passes.answer(result, False)
        is_unit = len(self._open) == 1
        if is_unit:
            self._units_passed += 1
            if self._wait_at not in (None, self._units_passed - 1):
                return passes.answer(result, False)

        name, cxx_class = passes.name_of(library, hlo_pass), passes.class_of(hlo_pass)
        if passes.is_pipeline(library, hlo_pass):
            repeats = "HloPassFix" in cxx_class
            branch = Branch(
                name, [], pipeline.iteration_limit(library, hlo_pass) if repeats else None
            )
            self._open[-1].append(branch)
            self._open.append(branch.children)
            original(*arguments)
            self._open.pop()
        else:
            self._open[-1].append(LivePass(name, cxx_class, hlo_pass, threads))
            passes.answer(result, False)
        return self._wait(result) if is_unit and self._wait_at is not None else result

    def _wait_in_call(self, _original: Callable[..., int], *arguments: int) -> int:
        self.arguments = arguments
        return self._wait(arguments[0])

    def _wait(self, result: int) -> int:
        self._waiting = True
        self._arrived.set()
        self._released.wait()
        return set_words(result, CANCELLED)
