"""Running what a rehearsal lends on another module, where a plain call would not do."""

from .._errors import SetupError
from .library import WORD, set_words, word
from .module import Module
from .rehearsal import Leaf, Rehearsal

SCHEDULE = "ScheduleModule"
SCHEDULE_FOR_GPU = "ScheduleGpuModule"


def point_at_layout(leaf: Leaf, donor: Module, module: Module) -> None:
    """Make layout assignment write to the entry layout of `module`, instead of the donor's."""
    # The entry layout is the first member of HloModuleConfig.
    held = donor.config_address()
    for at in range(leaf.address, leaf.address + 256 * WORD, WORD):
        if word(at) == held:
            set_words(at, module.config_address())
            return
    raise SetupError(f"{leaf.name} in {module.library.path} has an unknown layout")


def schedule(rehearsal: Rehearsal, module: Module) -> None:
    """Order the module with the algorithm of a rehearsal that waits at SCHEDULE."""
    library = module.library
    order = library.call_status_or(SCHEDULE, module.address, *rehearsal.arguments[2:])
    library.call_status_or("HloModule::set_schedule", module.address, order)


def schedule_for_gpu(rehearsal: Rehearsal, module: Module) -> None:
    """Run the whole of GPU scheduling, given a rehearsal that waits at SCHEDULE_FOR_GPU."""
    module.library.call_status_or(SCHEDULE_FOR_GPU, module.address, *rehearsal.arguments[2:])
