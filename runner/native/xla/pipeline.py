"""Runs Python callables as the passes of real xla::HloPassPipeline objects.

XLA's own code then honours the dump flags and --xla_disable_hlo_passes, as in its hlo-opt.
"""

import functools
import re
import threading
from collections.abc import Callable, Sequence

from ..abi.detour import intercept
from ..abi.library import CANCELLED, WORD, Library, allocate, read, set_words, words, write
from . import passes
from .module import HloModule, all_threads

Step = tuple[str, Callable[[], bool]]  # A name, and what to run; it says if the module changed.


def run_steps(module: HloModule, name: str, steps: Sequence[Step]) -> bool:
    """Run the steps as one pipeline. What a step raises is raised here."""
    library, thread = module.library, threading.get_ident()
    # An empty pipeline stands in for each step, since it can carry any name.
    actions = {_construct(library, each, allocate(1024)): action for each, action in steps}
    pipeline = _construct(library, name, allocate(1024))
    begin = words(*actions)
    end = begin + WORD * len(actions)
    set_words(passes.passes_in(library, pipeline), begin, end, end)
    raised: list[Exception] = []

    def run(original: Callable[..., int], *arguments: int) -> int:
        result, hlo_pass = arguments[:2]
        if hlo_pass not in actions or threading.get_ident() != thread:
            return original(*arguments)
        try:
            return passes.answer(result, actions[hlo_pass]())
        except Exception as error:
            raised.append(error)
            return set_words(result, CANCELLED)

    with intercept(library, passes.RUN, run):
        result = library.construct(passes.RUN, pipeline, module.address, all_threads())
    if raised:
        raise raised[0]
    return bool(read(library.value_of(result), 1)[0])


def iteration_limit(library: Library, hlo_pass: int) -> int:
    """The most rounds of an HloPassFix<HloPassPipeline>: the int that follows its base class."""
    # Up to 0.7.2 it is an argument of the template.
    if fixed := re.search(r"HloPassPipelineELi(\d+)E", passes.class_of(hlo_pass)):
        return int(fixed[1])
    return int.from_bytes(read(hlo_pass + _pipeline_size(library), 4), "little")


@functools.cache
def _pipeline_size(library: Library) -> int:
    """sizeof(HloPassPipeline), from how far its constructor writes."""
    memory = allocate(1024)
    write(memory, b"\xff" * 1024)
    written = len(read(_construct(library, "", memory), 1024).rstrip(b"\xff"))
    return -(-written // 4) * 4


def _construct(library: Library, name: str, address: int) -> int:
    # Before 0.12 it takes a string, not a view.
    text = name.encode()
    older = library.form_of("HloPassPipeline()")
    arguments = [library.new_string(text)] if older else library.view(text)
    library.call("HloPassPipeline()", address, *arguments, 0)
    return address
