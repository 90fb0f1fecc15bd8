"""The predicates that only a hunt needs."""

from pathlib import Path

from hlo_lit._base import ranges
from hlo_lit._client import attempt
from hlo_lit._execute import rounding
from hlo_lit._execute.run_request import RunRequest
from hlo_lit._hlo.model import Instruction, Module
from hlo_lit._request import budget
from hlo_lit._request.compile import Compile
from hlo_lit._request.settings import Settings
from hlo_lit._resolve import resolve

from ..._harness.placing import Surroundings
from ..._invoke import running
from ..._invoke.running import ModuleRun
from ..._predicates.on_modules import Expect, ModulePredicate, WrongResult
from ..._predicates.predicate import Judgement, bad, untested
from .faults import OTHER_RESULT
from .generator import combiners, elements
from .generator.sharding import count_of

# A figure is much worse if it has doubled, and has also grown by this much.
_MARGINS = {"temp_bytes": 4096, "kernels": 3, "copies": 3, "flops": 10_000}
_MARGINS |= {f"{each}_bytes": 1024 for each in ("all_gather", "all_reduce", "all_to_all")}
_KEEP_VALUES = {"parameter", "constant", "tuple", "get-tuple-element", "copy", "select", "call"}
_KEEP_VALUES |= {"while", "conditional", "opt-barrier", *(rounding.MOVES - {"bitcast"})}
_EXACT_ON_INTEGERS = rounding.ELEMENTWISE - {"divide", "remainder", "power"}
_EXACT_ON_INTEGERS |= {"bitcast-convert", "dot", "iota", "map", "mulhi", "rng-bit-generator"}


class FailsToRun(WrongResult):
    """Bad when the compiled code crashes or hangs."""

    def _judge(self, own: Compile, given: Settings, scratch: Path) -> Judgement:
        outcome = super()._judge(own, given, scratch)
        failure = outcome.calls[0].failure
        if failure and failure.phase == "running" and failure.kind in ("crash", "timeout"):
            return bad(failure)._replace(calls=outcome.calls)
        return untested(outcome.detail) if failure else outcome


def is_determined(module: Module) -> bool:
    """Whether every correct compile gives the same bits: no float is computed, and XLA leaves no
    order or value open."""
    named = {each.name: each for each in module.instructions()}

    def is_exact(each: Instruction) -> bool:
        if each.opcode in _KEEP_VALUES or each.attributes.get("is_stable") == "true":
            return not each.shape.is_dynamic
        shapes = (each.shape, *(named[name].shape for name in each.operands))
        if any(a.element_type[0] not in "sup" for own in shapes for a in own.arrays().values()):
            return False
        if each.opcode not in ("reduce", "reduce-window"):
            return each.opcode in _EXACT_ON_INTEGERS
        [reducer], start = module.callees(each), named[each.operands[-1]]
        type_, opcode = start.shape.element_type, reducer.root.opcode
        identity = combiners.identities(type_).get(opcode)
        is_plain = len(reducer.instructions) == 3 and len(set(reducer.root.operands)) == 2
        is_neutral = identity is not None and start.literal == elements.literal(type_, identity)
        return is_plain and is_neutral and start.opcode == "constant"

    return count_of(module, "num_partitions") == 1 and all(map(is_exact, named.values()))


class FlagChangesResult(ModulePredicate):
    """Bad when the results are not those of the same compile with no flags and no target. This
    needs no reference. Its test holds the results to the checksum from the last bad attempt."""

    _REQUEST = RunRequest(compare=False)
    _checksum = ""

    def _judge(self, own: Compile, given: Settings, scratch: Path) -> Judgement:
        flagged = self._as_run(own, given)
        plain = resolve(flagged.without_flags(bool), Settings({"target": ""}))
        ours, usual = (ModuleRun(e, self._REQUEST).report.get("checksum") for e in (flagged, plain))
        if not usual:
            return untested("the code goes wrong with no flags too")
        if ours == usual:
            return Judgement("good")
        self._checksum = usual
        return Judgement("bad", OTHER_RESULT, f"the checksum is {ours}, and {usual} with no flags")

    def _command(self, compile_: Compile) -> str:
        return running.command(compile_, ["--no-compare"])

    def _run_line(self, compile_: Compile, place: Surroundings) -> str:
        return f"{self._command(compile_)} | FileCheck {compile_.file}"

    def _checks(self) -> list[str]:
        return [f"CHECK: checksum: {self._checksum}"]


def limits_broken(compile_: Compile, other: str) -> dict[str, str]:
    """For each figure that is much worse than on the other release, a limit between the two."""
    measured = compile_.replace(stage="stats", expect=())
    ours = attempt(measured)
    if ours.failure or (theirs := attempt(measured.replace(release=other))).failure:
        return {}
    limits = {}
    for key, margin in _MARGINS.items():
        # Of two ranges, the ends that are nearest each other.
        new = ranges.least(ours.outputs[0].figures.get(key, 0))
        old = ranges.most(theirs.outputs[0].figures.get(key, ranges.unknown()))
        if new >= max(2 * old, old + margin):
            limits[key] = f"{key}<={(old + new) // 2}"
    return limits


class MuchWorse(Expect):
    """Bad when a figure is. Its test has the limit from the last bad attempt."""

    def __init__(self, compile_: Compile, key: str, other: str) -> None:
        super().__init__(compile_, [])
        self._key, self._other = key, other

    def _judge(self, own: Compile, given: Settings, scratch: Path) -> Judgement:
        # A search for the pass adds flags, and is held to the limit that is known.
        if given == Settings():
            if not (limit := limits_broken(own, self._other).get(self._key)):
                return Judgement("good")
            self.compile = self.compile.replace(expect=(budget.parse(limit),))
        return super()._judge(own, given, scratch)
