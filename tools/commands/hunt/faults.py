"""What makes two faults the same."""

import hashlib
import re
from typing import NamedTuple

from hlo_lit._base.failure import Failure, gist
from hlo_lit._execute.rounding import ELEMENTWISE
from hlo_lit._hlo.model import Module

from ..._culprit.evidence import Culprit
from ..._reducer.draft import applied_computations, is_operation
from .generator import elements

MARK = "// COM: hlo-lit hunt: "
WRONG_RESULT = "wrong result"
OTHER_RESULT = "a flag changes the result"

_MARKED = re.compile(rf"(?m)^{MARK}(.*?)(?: \[([\w -]*)\])?\s*$")
# These have a handler for each opcode. To them the operations around it only bring shardings.
_PARTITIONER = ("spmd-partitioning", "sharding-propagation", "shardy-xla")
_SHARDED = "sharding"  # It stands among the opcodes.
_AROUND = {*ELEMENTWISE, "broadcast", "copy", "custom-call", "iota", "opt-barrier", _SHARDED}


class Fault(NamedTuple):
    """A symptom, and the operations that show it."""

    symptom: str
    opcodes: frozenset[str] = frozenset()  # And the families of any unusual types.

    def __str__(self) -> str:
        return (
            f"{self.symptom} [{' '.join(sorted(self.opcodes))}]" if self.opcodes else self.symptom
        )

    @property
    def is_failure(self) -> bool:
        return self.symptom.startswith(("crash ", "hang ", "error ", "invalid HLO "))

    @property
    def has_message(self) -> bool:
        """One that tells it from others in its place. A mere signal does not."""
        return self.is_failure and ": XLA crashed" not in self.symptom

    @property
    def pass_name(self) -> str:
        found = re.fullmatch(r".* (?:in|after) (\S+)", self.symptom.partition(":")[0])
        return found[1] if found else ""

    @property
    def stem(self) -> str:
        """A file's name, which is the same on every machine that finds the fault."""
        own = Fault(self.symptom) if self.has_message else self
        words = [*own.symptom.partition(":")[0].split(), *sorted(own.opcodes)]
        digest = hashlib.sha256(str(own).encode()).hexdigest()[:6]
        return f"{re.sub(r'[^a-z0-9]+', '_', ' '.join(words).lower())[:70]}_{digest}"

    def narrowed_to(self, module: Module) -> "Fault":
        """The fault as a reduced module shows it."""
        opcodes = opcodes_of(module)
        handled = opcodes - _AROUND if self.pass_name in _PARTITIONER else opcodes
        unusual = opcodes & {*elements.FAMILIES.values()}
        if unusual and _SHARDED in opcodes and self.symptom.endswith("backend"):
            handled = unusual | {_SHARDED}  # Any operation may need the collective that is wrong.
        return Fault(self.symptom, handled or opcodes)

    def explains(self, other: "Fault") -> bool:
        """Whether a module with the other's operations may be showing just this fault."""
        # A test that people wrote names no pass.
        is_vague = self.symptom == WRONG_RESULT and other.symptom.startswith(WRONG_RESULT)
        if not (is_vague or self.symptom == other.symptom):
            return False
        return self.has_message or self.opcodes <= other.opcodes

    def shares_cause(self, other: "Fault") -> bool:
        """Of two that are reduced. A pass that mishandles one operation may crash, leave invalid
        HLO and give wrong results, by the shapes that it meets."""
        common = min(self.opcodes, other.opcodes, key=len)
        is_handled = common <= self.opcodes & other.opcodes and bool(common - _AROUND)
        same_handler = self.pass_name == other.pass_name != "" and is_handled
        # Or a backend cannot compute with some type, whatever the opcode.
        is_typed = bool(self.opcodes & other.opcodes & {*elements.FAMILIES.values()})
        is_elementwise = (self.opcodes | other.opcodes) - _AROUND <= {*elements.FAMILIES.values()}
        same_type = (
            self.is_failure and self.symptom == other.symptom and is_typed and is_elementwise
        )
        return same_handler or same_type or self.explains(other) or other.explains(self)


def marked_in(text: str) -> list[Fault]:
    return [Fault(symptom, frozenset(ops.split())) for symptom, ops in _MARKED.findall(text)]


def of_failure(failure: Failure) -> Fault:
    place = f"in {failure.failing_pass or failure.activity or 'no pass'}"
    if failure.phase == "running":
        place = "at run time"
    elif failure.activity == "verifier":
        place = f"after {failure.last_pass or 'no pass'}"
    if failure.kind == "timeout":
        return Fault(f"hang {place}")
    if failure.kind == "error":
        what = "invalid HLO" if failure.activity == "verifier" else "error"
        return Fault(f"{what} {place}: {_illegal(failure.message) or gist(failure.message)}")
    # The line of a check moves from release to release.
    file = failure.location.partition(":")[0]
    said = [each for each in failure.log if not re.match(r"\S+:\d+: ", each)]  # Not warnings.
    # One check refuses any number of opcodes.
    words = re.sub(r"(?<=opcode) [\w-]+", "", failure.check or (said or [failure.message])[-1])
    return Fault(f"crash {place}: {f'{file} {gist(words)}'.strip()}")


def _illegal(message: str) -> str:
    """What MLIR could not lower. Where a narrow float has no arithmetic, any operation shows it."""
    if not (found := re.search(r"failed to legalize operation '([\w.]+)'(.*)", message)):
        return ""
    is_narrow = re.search(r"f[468]E\d", found[2])
    return f"failed to legalize {'an operation on a narrow float' if is_narrow else found[1]}"


def of_wrong_result(culprit: Culprit | None, platform: str) -> Fault:
    backend = "the backend" if platform == "cpu" else "the GPU backend"
    return Fault(f"{WRONG_RESULT} in {(culprit.name or backend) if culprit else 'no known pass'}")


def opcodes_of(module: Module) -> frozenset[str]:
    """Those of its operations, but for reducers and comparators, and its unusual kinds of type."""
    applied = applied_computations(module)
    own = (i for each in module.computations if each.name not in applied for i in each.instructions)
    opcodes = (each.opcode for each in own if is_operation(each, module.named))
    sharded = [_SHARDED] if any(each.sharding for each in module.instructions()) else []
    return frozenset((*opcodes, *sharded, *filter(None, map(elements.family, types_of(module)))))


def types_of(module: Module) -> set[str]:
    return {a.element_type for each in module.instructions() for a in each.shape.arrays().values()}
