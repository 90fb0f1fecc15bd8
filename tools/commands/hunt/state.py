"""How far a hunt has come. It is saved in the folder, so that the hunt can go on."""

import dataclasses
import json
from pathlib import Path

from hlo_lit._base.errors import UsageError
from hlo_lit._base.files import write_whole

from .plans import TrialPlan
from .steering import Experience
from .trials import Suspect


@dataclasses.dataclass
class HuntState:
    tried: int = 0
    seconds: float = 0
    memory: Experience = dataclasses.field(default_factory=Experience)
    plans: list[TrialPlan] = dataclasses.field(default_factory=list)  # The next to be tried.
    suspects: list[Suspect] = dataclasses.field(default_factory=list)  # Not yet investigated.
    verdicts: dict[str, int] = dataclasses.field(default_factory=dict)
    reasons: dict[str, int] = dataclasses.field(default_factory=dict)  # For want of a verdict.
    unconfirmed: dict[str, int] = dataclasses.field(default_factory=dict)  # By symptom.
    # By known fault, the finds that were not written because they share its cause.
    grouped: dict[str, list[str]] = dataclasses.field(default_factory=dict)

    def save(self, path: Path) -> None:
        write_whole(path, json.dumps(dataclasses.asdict(self)).encode())

    @classmethod
    def load(cls, path: Path) -> "HuntState":
        if not path.exists():
            return cls()
        try:
            fields = json.loads(path.read_bytes())
            fields["memory"] = Experience(**fields["memory"])
            fields["plans"] = [TrialPlan(*each) for each in fields["plans"]]
            fields["suspects"] = [Suspect(*each) for each in fields["suspects"]]
            return cls(**fields)
        except (ValueError, TypeError, KeyError):
            raise UsageError(f"{path} is damaged; remove it to start that hunt again") from None


def count(tally: dict[str, int], key: str) -> None:
    tally[key] = tally.get(key, 0) + 1
