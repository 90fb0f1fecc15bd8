"""How a compile went wrong, as data. Messages are made from this, and never parsed."""

import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

# A refusal is whatever comes before the compiler's own work: a flag, the input's syntax, a library
# that cannot be driven, a defect of ours. It says nothing about a fault in XLA.
Kind = Literal["crash", "timeout", "error", "budget", "wrong result", "slow run", "refusal"]
Phase = Literal["starting", "reading", "verifying", "compiling", "running", "evaluating"]
# What XLA is doing. It is empty for the steps between these, such as scheduling.
Activity = Literal["pass", "verifier", "buffer assignment", "code generation", ""]


class Failure(NamedTuple):
    """Its fields survive JSON, by which it travels between processes and releases."""

    kind: Kind
    message: str  # For an error, XLA's own.
    phase: Phase = "starting"
    step: str = ""  # The input, and what was being done to it, in the user's words.
    last_pass: str = ""  # The last of the module's own to start. It may have ended.
    log: tuple[str, ...] = ()  # The last that XLA logged before it died.
    location: str = ""  # The file and line of XLA's check that failed.
    check: str = ""  # What that check said, or for a wrong result the first values that differ.
    figures: Mapping[str, Any] = {}  # Those that surely miss their limits, by ranges.to_json.
    activity: Activity = ""
    kernel_fault: str = ""  # How a GPU's code is wrong, such as "out-of-bounds" or "race".

    def __str__(self) -> str:
        lines = [f"{self.step}: {self.message}" if self.step else self.message]
        if self.kind in ("crash", "timeout") and self.running:
            lines.append(f"running: {self.running}")
        return "\n  ".join([*lines, *self.log])

    @property
    def failing_pass(self) -> str:
        """The pass that started and did not end, if there is one."""
        return self.last_pass if self.activity == "pass" else ""

    @property
    def running(self) -> str:
        """What XLA was doing, in words."""
        after = f", after {self.last_pass}" if self.last_pass else ""
        if self.activity == "pass":
            return f"the pass {self.last_pass}"
        if self.activity == "verifier":
            return f"the verifier{after}"
        return self.activity or (after and f"no pass{after}")

    @property
    def detail(self) -> str:
        """The message without the input's name, where that is known anyway."""
        return str(self if self.kind == "refusal" else self._replace(step=""))

    @property
    def headline(self) -> str:
        """One line of the detail, with XLA's failed check or the values that differ."""
        first, second, *_ = (*self.detail.split("\n"), "")
        # In the log of a crash, a line that starts with a location is a mere warning.
        unplaced = [each for each in self.log if not re.match(r"\S+:\d+: ", each)]
        if self.check:
            return f"{first}; " + ": ".join(filter(None, (self.location, self.check)))
        if unplaced:
            return f"{first}; {unplaced[-1].strip()}"
        return f"{first} {second.strip()}".rstrip() if first.rstrip().endswith(":") else first

    @property
    def site(self) -> str:
        """Equal for two failures of the same cause, whichever pass came before."""
        match self.kind:
            case "crash":
                return f"{self.location}: {gist(self.check)}" if self.location else self.message
            case "error":
                return f"error: {gist(self.message)}"
            case "budget":
                return f"missed {next(iter(self.figures))}" if self.figures else "no exact figure"
        return {"timeout": "time limit", "refusal": ""}.get(self.kind, self.kind)

    @property
    def signature(self) -> str:
        """Equal for two compiles that fail in the same way."""
        if self.kind == "wrong result" and self.activity:
            return f"wrong result from {self.activity}: {self.kernel_fault}".removesuffix(": ")
        within = self.failing_pass or self.activity or "no pass"
        return f"crash in {within}: {self.site}" if self.kind == "crash" else self.site


def gist(message: str) -> str:
    """The start of a message, without the instructions, shapes, names, numbers and folders."""
    text = re.split(r"\n|%?[\w.-]+ = |\{|, metadata=", message, maxsplit=1)[0]
    text = re.sub(
        r"[\w+./-]*/|\w+\[[^]]*\]|%[\w.-]+|'[^']*'|\"[^\"]*\"|[\w.-]*\d[\w.-]*", " ", text
    )
    return " ".join(re.findall(r"[A-Za-z_][\w.-]*", text)[:12])
