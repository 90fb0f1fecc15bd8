"""Run times from XLA's own cost models for NVIDIA's GPUs."""

import functools
import math
from collections.abc import Callable

from .._base import ranges
from .._hlo.model import Computation, Instruction, Module
from .._hlo.shapes import HOST_SPACE, array_of, tuple_of
from .._request import budget
from ..native.status import StatusError
from ..native.xla import passes
from ..native.xla.flags import NO_DUMPS
from ..native.xla.module import HloModule
from . import option_flags, totals
from .session import Session
from .totals import moved_by

KEY = "estimated_ns"

_FLAGS = (
    NO_DUMPS,
    "--xla_gpu_collect_cost_model_stats=true",
    "--xla_gpu_enable_analytical_sol_latency_estimator=true",
)
_LAST_MODEL = "sol-gpu-cost-model-stats-collection"
# The scheduler's estimator gives these, in microseconds, where its tables have no answer.
_STAND_INS = (0.01, 1, 10, 50, 1000, 5000)
_COLLECTIVE_KERNEL = "__triton_collective"
_NO_ANSWER = ranges.unknown("XLA's models have no answer for an instruction.")
_COPIES = ("copy", "copy-start")
_FREE = """parameter constant tuple get-tuple-element bitcast after-all add-dependency opt-barrier
    partition-id replica-id async-update"""


class _UntilCosted:
    """Ends the backend after the passes that write the estimates, which come before scheduling."""

    skipping = False

    def __init__(self) -> None:
        self.proto = b""

    def observe(self, name: str, number: int, module: HloModule, run: Callable[[], bool]) -> bool:
        try:
            return run()
        finally:
            # It fails on a GPU that it has no tables for, which leaves the fusions' estimates.
            if name == _LAST_MODEL:
                self.proto = module.serialize()
                raise passes.Stop


class Estimates:
    """Of an optimized module, which this uses up: the models write their answers into it."""

    def __init__(self, session: Session, module: HloModule) -> None:
        config = session.schemas.parse("xla.HloModuleConfigProto", module.config())
        # The models place a collective's GPUs by their numbers in its groups.
        self._is_reordered = bool(option_flags.device_assignment(config.static_device_assignment))
        self._session, self._proto = session, _costed(session, _unwrapped(session, module))
        sizes = {_as_a_copy(self.program, each) for each in self.program.unfused()}
        self._copies = _as_kernels(session, sorted(sizes - {0})) | {0: 0}

    @functools.cached_property
    def program(self) -> Module:
        return self._session.schemas.model(self._proto)

    def make_room(self) -> None:
        vars(self).pop("program", None)

    def total(self, bound: int | None) -> totals.Total:
        return totals.add_up(self.program, self._amounts_of, bound).get(KEY, totals.Total())

    def _amounts_of(self, instruction: Instruction) -> totals.Amounts:
        program = self.program
        if program.fusion_around(instruction) or _is_free(instruction):
            return {}
        is_collective = instruction.opcode.removesuffix("-start") in budget.COLLECTIVES
        if _has_no_model(program, instruction) or (is_collective and self._is_reordered):
            return {KEY: _NO_ANSWER}
        least = self._copies[_as_a_copy(program, instruction)]
        time = least if instruction.opcode in _COPIES else _nanoseconds(instruction)
        return {KEY: _NO_ANSWER if time is None or least is None else max(time, least)}


def _as_a_copy(program: Module, instruction: Instruction) -> int:
    """The bytes of a copy that moves as much. The tables for cuBLAS end at some size, and for a
    larger matmul give less time than it takes to read the operands."""
    if instruction.opcode in _COPIES:
        return moved_by(instruction).packed_bytes
    if not instruction.target.startswith("__cublas$"):
        return 0
    result = (instruction.shape.elements or [instruction.shape])[0]
    return (
        result.packed_bytes + sum(e.shape.packed_bytes for e in program.operands(instruction))
    ) // 2


def _has_no_model(program: Module, instruction: Instruction) -> bool:
    """For these the models give a time, but it is only that of a local read and write."""
    shapes = [each.shape for each in (instruction, *program.operands(instruction))]
    if any(e.memory_space == HOST_SPACE for s in shapes for e in (s, *s.elements)):
        return True
    if instruction.opcode != "fusion":
        return instruction.opcode in ("collective-broadcast", "ragged-all-to-all")
    inner = program.callees(instruction)[0].instructions
    return any(each.opcode in (*budget.COLLECTIVES, "custom-call") for each in inner)


def _unwrapped(session: Session, module: HloModule) -> HloModule:
    """With each collective in place of the kernel that is generated for it. The models take such a
    kernel for one that only reads and writes memory, but know the collective's time on the link."""
    if _COLLECTIVE_KERNEL.encode() not in (serialized := module.serialize()):
        return module
    program = session.schemas.model(serialized)
    for start in [each for each in program.unfused() if each.opcode == "async-start"]:
        fusion = program.callees(start)[0].root
        if _COLLECTIVE_KERNEL not in fusion.backend_config:
            continue
        fused = program.callees(fusion)[0]
        if len(fused.instructions) == 1 + len(fusion.operands):
            collective = fused.root.proto
            collective.id, collective.operand_ids[:] = fusion.proto.id, fusion.proto.operand_ids
            fusion.proto.CopyFrom(collective)
            start.proto.backend_config = collective.backend_config
            program.proto.computations.remove(fused.proto)
    unwrapped = HloModule.from_proto(
        session.library, session.options, program.proto.SerializeToString()
    )
    unwrapped.copy_config(module)
    return unwrapped


def _as_kernels(session: Session, sizes: list[int]) -> dict[int, int | None]:
    """The models time no memcpy, so they are asked about a fusion that copies as many bytes."""
    if not sizes:
        return {}
    fused, entry = [], list[Instruction]()
    for at, size in enumerate(sizes):
        shape = array_of("u32", [-(-size // 4)])
        inner, outer = (Instruction(f"{e}{at}", shape, "parameter") for e in ("inner", "outer"))
        inner.literal, outer.literal = "0", str(at)
        flipped = Instruction(f"flipped{at}", shape, "not", [inner.name])
        fused.append(Computation(f"fused{at}", [inner, flipped]))
        calls = {"kind": "kLoop", "calls": fused[-1].name}
        entry += outer, Instruction(f"copy{at}", shape, "fusion", [outer.name], attributes=calls)
    names = [each.name for each in entry[1::2]]
    root = Instruction("all", tuple_of(each.shape for each in entry[1::2]), "tuple", names)
    text = str(Module("copies", {}, [*fused, Computation("e", [*entry, root], is_entry=True)]))
    module = HloModule.parse(session.library, session.options, text.encode())
    program = session.schemas.model(_costed(session, module))
    times = {each.name: _nanoseconds(each) for each in program.unfused()}
    return {size: times.get(name) for size, name in zip(sizes, names, strict=True)}


def _costed(session: Session, copy: HloModule) -> bytes:
    """Its HloModuleProto, with the answers."""
    copy.set_flags(session.options, *_FLAGS)
    observer = _UntilCosted()
    with passes.observed(session.library, observer):
        session.compiler.run_until_stopped("RunBackend", copy)
    if not observer.proto:
        raise StatusError("XLA's cost models did not run")
    return observer.proto


def _is_free(instruction: Instruction) -> bool:
    opcode = instruction.opcode
    is_idle = instruction.target in ("AllocateBuffer", "CreateBuffer", "Pin", "Unpin")
    return is_idle or opcode.endswith("-done") or opcode in (*_FREE.split(), *totals.CALLERS)


def _nanoseconds(instruction: Instruction) -> int | None:
    config = instruction.config
    costs = {each.get("name", ""): each for each in config.get("reification_cost", ())}
    answers = {name: float(each.get("exec_time_us", 0)) for name, each in costs.items()}
    if any(abs(answers.get("sol", 0) - each) < 1e-9 for each in _STAND_INS):
        del answers["sol"]
    if instruction.opcode == "fusion" and instruction.proto.fusion_kind != "kCustom":
        models: tuple[str, ...] = ("",)
    else:
        # The plain model of fusions knows nothing of tiles or tensor cores.
        models = ("experimental-gemm-cost-model", "sol", "indexing-cost-model")
    time = next((answers[each] for each in models if each in answers), math.inf)
    # Beyond its tables, the model of matmuls can give less than it takes to read the operands.
    time = max(time, float(costs.get("", {}).get("memory_access_time_us", 0)))
    return round(time * 1000) if math.isfinite(time) else None
