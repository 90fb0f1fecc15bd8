"""Stand-ins for what releases before 0.10.2 lack, so that the rest of this layer need not know.

Where an old function can be called just like the new one, a second pattern in its record is enough.
"""

import threading
from collections.abc import Callable

from ..abi import detour, executable_memory
from ..abi.library import (
    OK,
    WORD,
    Library,
    allocate,
    architecture,
    copy_of,
    pointers,
    set_words,
    word,
    words,
    write,
)
from .passes import RUN, passes_in, slot_of


def adapt(library: Library) -> None:
    def to_proto(module: int, proto: int, *_options: int) -> int:
        return library.call("HloModule::ToProto()", proto, module)

    # Up to 0.8.3, finding a platform's compiler takes the platform's object.
    def make_compiler(result: int, _platform: int) -> int:
        return set_words(result, OK, library.construct("NVPTXCompiler()"))

    # The plugin of 0.7.1 still has TensorFlow's logging, whose level is a function's static.
    def set_min_level(severity: int) -> int:
        write(library.address("tsl log level"), severity.to_bytes(4, "little"))
        write(library.address("tsl log level guard"), b"\1")
        return 0

    functions: dict[str, Callable[..., int]] = {
        "HloModule::ToProto": to_proto,
        "SetMinLogLevel": set_min_level,
    }
    if library.build.compiler == "cuda":
        functions["Compiler::GetForPlatform"] = make_compiler
    for name, function in functions.items():
        if not library.inventory.should_have(name):
            library.polyfills[name] = function
    if not library.inventory.should_have("ShouldProcess"):
        detour.polyfill(library, "ShouldProcess", lambda *_: False)
    if not library.inventory.has(RUN):
        _VirtualRun(library)


def pretend_cpu(library: Library, cpu: str, features: str) -> None:
    """Up to 0.8.1 there is no TargetMachineOptions: XLA describes the host straight to LLVM."""
    # XLA adds these two wherever it detects AVX-512.
    preferences = ["+prefer-no-scatter", "+prefer-no-gather"] if "avx512" in features else []
    names = [*features.split(","), *preferences]
    strings = allocate(library.string_size * len(names))
    for index, name in enumerate(names):
        library.put_string(strings + index * library.string_size, name.encode())
    # An llvm::SmallVector: its items, then its size and capacity in one word.
    attributes = words(strings, len(names) << 32 | len(names))
    cpu_name = copy_of(cpu.encode()), len(cpu)

    def select(original: Callable[..., int], *arguments: int) -> int:
        return original(*arguments[:4], *cpu_name, attributes)

    detour.keep(library, "EngineBuilder::selectTarget", select)


class _VirtualRun:
    """Up to 0.8.0 Run is virtual, so no one function starts every pass.

    We intercept the pipeline's Run, and there redirect the vtable entry of each pass it holds.
    """

    def __init__(self, library: Library) -> None:
        self._library = library
        self._slot = slot_of(library, "HloPassPipeline", "HloPassPipeline::Run")
        self._methods = {library.vtable("HloPassPipeline"): library.address("HloPassPipeline::Run")}
        self._running: set[tuple[int, int]] = set()
        self._enter = detour.polyfill(library, RUN, self._run)
        self._callback = architecture.callback(self._enter, returns_object=True, words=4)
        detour.wrap(library, "HloPassPipeline::Run", self._run_pipeline)

    def _run(self, *arguments: int) -> int:
        hlo_pass = arguments[1]
        vtable, running = word(hlo_pass), (threading.get_ident(), hlo_pass)
        method = self._methods.get(vtable) or word(vtable + self._slot)
        self._running.add(running)
        try:
            return architecture.call(method, arguments, returns_object=True)
        finally:
            self._running.discard(running)

    def _run_pipeline(self, original: Callable[..., int], *arguments: int) -> int:
        pipeline = arguments[1]
        if (threading.get_ident(), pipeline) not in self._running:
            return self._enter(*arguments[:4])
        passes = passes_in(self._library, pipeline)
        for vtable in map(word, [*pointers(passes), *pointers(passes + 3 * WORD)]):
            if vtable not in self._methods:
                self._methods[vtable] = word(vtable + self._slot)
                executable_memory.write_constant(vtable + self._slot, self._callback)
        return original(*arguments)
