"""Launches the kernels of one instruction."""

import numpy

from ..._base.errors import UsageError
from ..._hlo.model import Instruction
from ..ptx.arguments import DeviceBuffer, KernelArgument, LaunchDimensions, TensorMap
from ..ptx.errors import KernelFault, UnsupportedPtx
from ..ptx.module import PtxModule
from ..run_request import PtxFile
from ..thunks import BufferSlice, CopyThunk, KernelSequence, KernelThunk, MemsetThunk, ProgramFault
from .memory import DeviceMemory, Placed, leave_unspecified


class KernelLauncher:
    """The kernels of a user's file take the place of XLA's of the same name."""

    def __init__(self, ptx: str, edited: PtxFile | None) -> None:
        own = PtxModule(ptx)
        self._sources = dict.fromkeys(own.kernels, (own, "--stage=ptx"))
        self.variables, self.edited = dict(own.variables), set[str]()
        self._launched: set[str] = set()
        if edited:
            theirs = _read(edited, set(own.kernels))
            self._sources |= dict.fromkeys(theirs.kernels, (theirs, edited.name))
            self.variables |= theirs.variables
            self.edited.update(theirs.kernels)

    def instructions(self) -> list[str]:
        """The mnemonics, with their modifiers, of the kernels that have been launched."""
        found = (self._sources[name][0].instructions(name) for name in self._launched)
        return sorted(set[str]().union(*found))

    def has_code_for(self, sequence: KernelSequence) -> bool:
        """AMD's kernels have no PTX, nor have those that XLA holds ready-made, as for top-k."""
        return all(each.name in self._sources for each in sequence.kernels)

    def run(
        self,
        step: Instruction,
        sequence: KernelSequence,
        memory: DeviceMemory,
        inputs: Placed,
        outputs: Placed,
    ) -> None:
        for _, shape, place in outputs.values():
            # An earlier value here would hide a store that is missing.
            if not any(place.overlaps(each.place) for each in inputs.values()):
                memory.poison(place)
            # Part of a byte is written by changing it, and a dynamic shape leaves room unwritten.
            if shape.element_bits < 8 or step.target in ("PadToStatic", "SliceToDynamic"):
                leave_unspecified(memory.buffer(place))
        names = {each.place: each.name for each in (*inputs.values(), *outputs.values())}

        def buffer(place: BufferSlice, written: bool) -> DeviceBuffer:
            return memory.buffer(place, names.get(place, str(place)))._replace(writable=written)

        for thunk in sequence.thunks:
            if isinstance(thunk, KernelThunk):
                for number in thunk.zeroed:
                    move(MemsetThunk(thunk.buffers[number], b"\0"), memory)
                self._launch(thunk, list(map(buffer, thunk.buffers, thunk.written)), memory.in_use)
            else:
                move(thunk, memory)

    def _launch(
        self, kernel: KernelThunk, buffers: list[DeviceBuffer], in_use: list[DeviceBuffer]
    ) -> None:
        given: list[KernelArgument] = [
            TensorMap(each, *kernel.tensor_maps[at]) if at in kernel.tensor_maps else each
            for at, each in enumerate(buffers)
        ]
        arguments = [given[each] if isinstance(each, int) else each for each in kernel.arguments]
        code, source = self._sources[kernel.name]
        if not kernel.use_pdl:
            in_use.clear()
        try:
            code.launch(kernel.name, LaunchDimensions(*kernel.dimensions), arguments, in_use)
            self._launched.add(kernel.name)
        except KernelFault as fault:
            raise ProgramFault(fault.kind, f"in {source}, {fault}") from None
        except UnsupportedPtx as error:
            raise UnsupportedPtx(f"in {source}, {error}") from None
        if in_use and "griddepcontrol.wait" in code.instructions(kernel.name):
            in_use.clear()
        in_use += buffers


def move(thunk: CopyThunk | MemsetThunk, memory: DeviceMemory) -> None:
    memory.in_use.clear()
    if isinstance(thunk, CopyThunk):
        memory.copy(*thunk)
    else:
        pattern = numpy.frombuffer(thunk.pattern, numpy.uint8)
        memory.fill(thunk.destination, numpy.tile(pattern, thunk.destination.size // len(pattern)))


def _read(file: PtxFile, known: set[str]) -> PtxModule:
    advice = "start from what hlo-opt --stage=ptx prints for this module with the same flags"
    try:
        code = PtxModule(file.text)
    except UnsupportedPtx as error:
        raise UsageError(f"--ptx: {file.name}: {error}; {advice}") from None
    if not code.kernels:
        raise UsageError(f"--ptx: {file.name} has no kernel; {advice}")
    for name in sorted(set(code.kernels) - known):
        raise UsageError(
            f"--ptx: {file.name} has the kernel {name}, which nothing launches; {advice}"
        )
    return code
