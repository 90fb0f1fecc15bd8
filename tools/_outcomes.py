"""What an attempt can come to, and how to tell from hlo-opt's words that two failed alike."""

import dataclasses
import re
from typing import Any, Literal, NamedTuple

_STEP = r"(?:stage [\w-]+|--passes|the passes left invalid HLO)"
_MISS = re.compile(r"expected (\w+)[<>=!]+\d+, but \w+ is (\d+)")


class Failure(NamedTuple):
    """How one run of hlo-opt went wrong.

    A refusal is whatever came before the compiler's own work: a flag, the input's syntax, a
    library that cannot be driven. It says nothing about the fault that is sought.
    """

    kind: Literal["crash", "timeout", "error", "budget", "result", "refusal"]
    signature: str
    message: str
    last_pass: str = ""

    @property
    def site(self) -> str:
        """The signature without the last pass, which for a crash in the backend is any pass."""
        return re.sub(r"^crash in .*?: ", "", self.signature)


class Call(NamedTuple):
    """One run of hlo-opt, or the like of it in `hlo-lit run`, without the attempt's flags."""

    arguments: list[str]
    failure: Failure | None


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
    figures = {key: int(value) for key, value in _MISS.findall(failure.message)}
    return Outcome("bad", failure.signature, failure.message, figures)


def untested(reason: str) -> Outcome:
    return Outcome("untested", detail=reason)


def failure_of(status: int, stderr: str) -> Failure | None:
    """Only what is known to be the compiler's doing counts as more than a refusal."""
    if not status:
        return None
    message = re.split(r"(?m)^hlo-(?:opt|lit): error: ", stderr)[-1].strip()
    message = message or f"hlo-opt ended with status {status}"
    first = message.partition("\n")[0]
    found = re.search(r"last pass started: (.+)", message)
    last_pass = found[1] if found else ""
    if status == 3:
        slow = ": time: " in first
        said = re.sub(r"^.*?: (?=result|time: )", "", message)
        return Failure("result", "slow run" if slow else "wrong result", said)
    if found := re.search(r"XLA was stopped after \S+ s", first):
        return Failure("timeout", "time limit", found[0], last_pass)
    if "Traceback (most recent call last)" in message or re.match(r"(loading|starting)\b", first):
        return Failure("refusal", "", message)
    if found := re.search(r"XLA (crashed|was killed) .*|the compiler's process ended.*", first):
        fatal = re.search(r"(?m)^ +(\S+\.\w+:\d+): (.*)", message)
        site = f"{fatal[1]}: {gist(fatal[2])}" if fatal else found[0]
        signature = f"crash in {last_pass or 'no pass'}: {site}"
        return Failure("crash", signature, message[found.start() :], last_pass)
    if found := _MISS.search(first):
        return Failure("budget", f"missed {found[1]}", message[found.start() :])
    if found := re.search(rf": {_STEP}: ", first):
        message = message[found.end() :]
        return Failure("error", f"error: {gist(message)}", message, last_pass)
    return Failure("refusal", "", message)


def mismatch_of(explanation: str) -> Outcome | None:
    """The first check that FileCheck found wanting. It is known by its text, as lines can move."""
    found = re.search(
        r"(?m)^.*?:\d+:\d+: error: [\w-]+: (.*(?:found|match|line).*)\n(.*)", explanation
    )
    if not found:
        return None
    check = " ".join(found[2].split()).removeprefix("// ")
    return Outcome("bad", f"unmet {check}", f"{check}: {found[1]}\n{explanation}")


def gist(message: str) -> str:
    """The start of a message, without the instructions, shapes, names and numbers in it."""
    text = re.split(r"\n|%?[\w.-]+ = |\{|, metadata=", message, maxsplit=1)[0]
    text = re.sub(r"\w+\[[^]]*\]|%[\w.-]+|'[^']*'|\"[^\"]*\"|[\w.-]*\d[\w.-]*", " ", text)
    return " ".join(re.findall(r"[A-Za-z_][\w.-]*", text)[:12])
