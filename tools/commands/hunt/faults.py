"""What makes two faults the same."""

import hashlib
import re
from typing import NamedTuple

from hlo_lit._base.failure import Failure, gist
from hlo_lit._hlo.model import Module

from ..._culprit.evidence import Culprit
from ..._reducer.draft import applied_computations, is_operation

MARK = "// COM: hlo-lit hunt: "
WRONG_RESULT = "wrong result"

_MARKED = re.compile(rf"(?m)^{MARK}(.*?)(?: \[([\w -]*)\])?\s*$")


class Fault(NamedTuple):
    """A failure is known by its place and message. A wrong result or a worse figure has no
    message, so it is known by its operations too."""

    symptom: str
    opcodes: frozenset[str] = frozenset()

    def __str__(self) -> str:
        return (
            f"{self.symptom} [{' '.join(sorted(self.opcodes))}]" if self.opcodes else self.symptom
        )

    @property
    def stem(self) -> str:
        """A file's name, which is the same on every machine that finds the fault."""
        words = [*self.symptom.partition(":")[0].split(), *sorted(self.opcodes)]
        digest = hashlib.sha256(str(self).encode()).hexdigest()[:6]
        return f"{re.sub(r'[^a-z0-9]+', '_', ' '.join(words).lower())[:70]}_{digest}"

    def explains(self, other: "Fault") -> bool:
        """Whether a module with the other's operations may be showing just this fault."""
        # A test that people wrote names no pass.
        is_vague = self.symptom == WRONG_RESULT and other.symptom.startswith(WRONG_RESULT)
        return (is_vague or self.symptom == other.symptom) and self.opcodes <= other.opcodes


def marked_in(text: str) -> list[Fault]:
    return [Fault(symptom, frozenset(ops.split())) for symptom, ops in _MARKED.findall(text)]


def of_failure(failure: Failure) -> Fault:
    place = f"in {failure.failing_pass or failure.activity or 'no pass'}"
    if failure.phase == "running":
        place = "at run time"
    elif failure.activity == "verifier":
        place = f"after {failure.last_pass}"
    if failure.kind == "timeout":
        return Fault(f"hang {place}")
    if failure.kind == "error":
        what = "invalid HLO" if failure.activity == "verifier" else "error"
        return Fault(f"{what} {place}: {gist(failure.message)}")
    # The line of a check moves from release to release.
    file = failure.location.partition(":")[0]
    said = [each for each in failure.log if not re.match(r"\S+:\d+: ", each)]  # Not warnings.
    # One check refuses any number of opcodes.
    words = re.sub(r"(?<=opcode) [\w-]+", "", failure.check or (said or [failure.message])[-1])
    return Fault(f"crash {place}: {f'{file} {gist(words)}'.strip()}")


def of_wrong_result(culprit: Culprit | None, module: Module) -> Fault:
    place = (culprit.name or "the backend") if culprit else "no known pass"
    return Fault(f"{WRONG_RESULT} in {place}", opcodes_of(module))


def opcodes_of(module: Module) -> frozenset[str]:
    """Those of its operations, but for reducers and comparators."""
    applied = applied_computations(module)
    own = (i for each in module.computations if each.name not in applied for i in each.instructions)
    return frozenset(each.opcode for each in own if is_operation(each, module.named))
