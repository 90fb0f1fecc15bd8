"""What an attempt can come to."""

import dataclasses
import re
from typing import Any, Literal

from hlo_lit._internal import Failure

from .._harness.shim import Call


@dataclasses.dataclass(frozen=True)
class Outcome:
    verdict: Literal["good", "bad", "untested"]
    signature: str = ""  # Equal for bad outcomes that fail in the same way.
    detail: str = ""  # The failure in the tools' own words, or why nothing was tested.
    figures: dict[str, int] = dataclasses.field(default_factory=dict)
    seconds: float = 0.0
    calls: tuple[Call, ...] = ()

    def is_like(self, other: "Outcome") -> bool:
        return (self.verdict, self.signature) == (other.verdict, other.signature)

    @property
    def headline(self) -> str:
        return self.detail.partition("\n")[0]

    def __str__(self) -> str:
        return f"{self.verdict} ({self.headline})" if self.detail else self.verdict

    def to_json(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in ("verdict", "signature", "detail")}
        return {**fields, "figures": self.figures, "seconds": round(self.seconds, 3)}


def bad(failure: Failure) -> Outcome:
    figures = {key: value for key, value in failure.figures.items() if value is not None}
    return Outcome("bad", failure.signature, failure.detail, figures)


def untested(reason: str) -> Outcome:
    return Outcome("untested", detail=reason)


def mismatch_of(explanation: str) -> Outcome | None:
    """The first check that FileCheck found wanting. It is known by its text, as lines can move."""
    found = re.search(
        r"(?m)^.*?:\d+:\d+: error: [\w-]+: (.*(?:found|match|line).*)\n(.*)", explanation
    )
    if not found:
        return None
    check = " ".join(found[2].split()).removeprefix("// ")
    return Outcome("bad", f"unmet {check}", f"{check}: {found[1]}\n{explanation}")
