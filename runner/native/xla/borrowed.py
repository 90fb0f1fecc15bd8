"""Running what a stub compile lends on another module, where a plain call would not do."""

import threading
from collections.abc import Callable

from ..._base.errors import Unavailable
from ..abi.detour import intercept
from ..abi.library import CANCELLED, WORD, Library, allocate, read, set_words, word, write
from . import made, messages, passes
from .compiler import XlaCompiler
from .module import HloModule
from .stub_compile import LivePass, StubCompile

STITCHER = "hlo-module-stitcher"
SCHEDULE = "ScheduleModule"
SCHEDULE_FOR_GPU = "ScheduleGpuModule"

_THREE_FRY, _PHILOX = b"\1\0\0\0", b"\2\0\0\0"  # xla::RandomAlgorithm


def point_at_layout(leaf: LivePass, donor: HloModule, module: HloModule) -> None:
    """Make layout assignment write to the entry layout of `module`, instead of the donor's."""
    # The entry layout is the first member of HloModuleConfig.
    at = module.library.find_word(
        donor.config_address(), leaf.address, 256, f"the layout of {leaf.name}"
    )
    set_words(at, module.config_address())


def without_filter(_library: Library, leaf: LivePass) -> LivePass:
    """A default instance of a pass whose only members are an optional filter and switches."""
    return leaf._replace(address=set_words(allocate(), word(leaf.address)))


def with_three_fry(library: Library, leaf: LivePass) -> LivePass:
    """Change RngBitGeneratorExpander's default algorithm, which in both compilers is Philox."""
    # op_expander_pass.h: a std::function and two bools; then the algorithm.
    at = library.past_function(leaf.address + WORD) + 4
    if read(at, 4) != _PHILOX:
        raise Unavailable(f"{leaf.name} has an unknown layout in this release; pass --platform=cpu")
    write(at, _THREE_FRY)
    return leaf


def schedule(stub: StubCompile, module: HloModule) -> None:
    """Order the module with the algorithm of a stub compile that waits at SCHEDULE."""
    library = module.library
    order = library.call_status_or(SCHEDULE, module.address, *stub.arguments[2:])
    library.call_status_or("HloModule::set_schedule", module.address, order)


def schedule_for_gpu(stub: StubCompile, module: HloModule) -> None:
    """Run the whole of GPU scheduling, given a stub compile that waits at SCHEDULE_FOR_GPU."""
    module.library.call_status_or(SCHEDULE_FOR_GPU, module.address, *stub.arguments[2:])


def stitch(cpu: XlaCompiler, unsplit: HloModule, module: HloModule) -> bool:
    """Put back the calls that the splitter took out of `unsplit`, which has become `module`.

    A stitcher holds a hash table of the parts. So the CPU's compiler splits `unsplit` again, runs
    no other pass, and has its own stitcher turned on `module`.
    """
    library, thread = module.library, threading.get_ident()
    answers: list[int] = []

    def run(original: Callable[..., int], *arguments: int) -> int:
        result, hlo_pass, _, *rest = arguments
        name = passes.name_of(library, hlo_pass)
        if name not in (made.SPLITTER, STITCHER):
            return passes.answer(result, False)
        # Parts of parts are stitched on other threads, or by this stitcher's calls of itself.
        if name == made.SPLITTER or answers or threading.get_ident() != thread:
            return original(*arguments)
        answers.append(allocate())
        original(answers[0], hlo_pass, module.address, *rest)
        return set_words(result, CANCELLED)

    with intercept(library, passes.RUN, run):
        cpu.run_until_stopped("RunHloPasses", unsplit.clone())
    if not answers:
        raise library.unknown(f"the way to {STITCHER}")
    return bool(word(library.value_of(answers[0])) & 0xFF)


def describe_saved_buffers(stub: StubCompile, module: HloModule, assignment: bytes) -> bytes:
    """Print a serialized BufferAssignmentProto, given a compile that waits at ASSIGN_BUFFERS."""
    library = module.library
    proto = messages.build(library, "BufferAssignmentProto", assignment)
    sizes, alias_info = stub.arguments[3:5]
    restored = library.call_status_or(
        "BufferAssignment::FromProto", proto, module.address, sizes, alias_info
    )
    return library.call_string("BufferAssignment::ToString", word(restored))
