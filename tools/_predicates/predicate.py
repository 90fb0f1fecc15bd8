"""What a search tests, and the outcome of one attempt. conditions.py chooses the predicate."""

import abc
import re
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from hlo_lit._base import ranges
from hlo_lit._base.failure import Failure, Kind
from hlo_lit._base.ranges import Figure
from hlo_lit._request.settings import Settings

from .._harness.placing import Surroundings
from .._harness.shim import Call


class Judgement(NamedTuple):
    verdict: Literal["good", "bad", "untested"]
    signature: str = ""  # Equal for bad outcomes that fail in the same way.
    detail: str = ""  # The failure in the tools' own words, or why nothing was tested.
    figures: Mapping[str, Figure] = {}
    seconds: float = 0.0
    calls: tuple[Call, ...] = ()
    kind: Kind | Literal["missing match", "excluded match"] | None = None  # If bad, and known.
    failure: Failure | None = None  # That of the compile, if the detail is its.

    def is_like(self, other: "Judgement") -> bool:
        return (self.verdict, self.signature) == (other.verdict, other.signature)

    @property
    def headline(self) -> str:
        return self.failure.headline if self.failure else self.detail.partition("\n")[0]

    def __str__(self) -> str:
        return f"{self.verdict} ({self.headline})" if self.detail else self.verdict

    def to_json(self) -> dict[str, Any]:
        fields = {
            name: getattr(self, name) for name in ("verdict", "signature", "detail", "headline")
        }
        figures = {key: ranges.published(each) for key, each in self.figures.items()}
        return {**fields, "figures": figures, "seconds": round(self.seconds, 3)}


def bad(failure: Failure) -> Judgement:
    figures = {key: ranges.from_json(value) for key, value in failure.figures.items()}
    return Judgement(
        "bad", failure.signature, failure.detail, figures, kind=failure.kind, failure=failure
    )


def untested(reason: str | Failure) -> Judgement:
    if isinstance(reason, Failure):
        return Judgement("untested", detail=reason.detail, failure=reason)
    return Judgement("untested", detail=reason)


def mismatch_of(explanation: str) -> Judgement | None:
    """The first check that FileCheck found wanting. It is known by its text, as lines can move."""
    found = re.search(
        r"(?m)^.*?:\d+:\d+: error: [\w-]+: (.*(?:found|match|line).*)\n(.*)", explanation
    )
    if not found:
        return None
    check = " ".join(found[2].split()).removeprefix("// ")
    unmet = Judgement("bad", f"unmet {check}", f"{check}: {found[1]}\n{explanation}")
    return unmet._replace(kind="excluded match" if "-NOT:" in check else "missing match")


class Predicate(abc.ABC):
    """A file, and a way to tell whether the compiler treats it well. Attempts may run at once."""

    def __init__(self, path: str) -> None:
        self.path = self.name = path
        self.time_limit = 600.0  # Seconds after which a compile that hangs is given up as untested.
        self.measuring = False  # Whether figures are worth a compile of their own.

    def attempt(
        self,
        module: str | None = None,
        flags: Sequence[str] = (),
        options: Mapping[str, Any] = {},
    ) -> Judgement:
        """Judge the file as it is, or with other HLO text or more settings, such as a release."""
        start = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="hlo-lit-", ignore_cleanup_errors=True) as folder:
            outcome = self._attempt(module, Settings(options, flags), Path(folder))
        return outcome._replace(seconds=time.monotonic() - start)

    def attempt_midway(self, module: str, call: Call) -> Judgement:
        """Judge a module as it stands, part-way through this call's compile."""
        if call.compile and call.compile.request.passes is not None:
            return self.attempt(module, ["--xla_disable_all_hlo_passes"])
        return self.attempt(module, options={"platform": "transforms"})

    def text(self) -> str:
        """The file's, which a tool may alter and give to `attempt`."""
        return Path(self.path).read_text("utf-8-sig", "surrogateescape")

    def is_plainly_bad(self, flags: Sequence[str]) -> bool:
        """Whether less work than an attempt shows it to be bad. False says nothing."""
        return False

    @abc.abstractmethod
    def _attempt(self, module: str | None, given: Settings, scratch: Path) -> Judgement: ...

    @abc.abstractmethod
    def gpus(self) -> frozenset[str]:
        """The GPU platforms that it needs, named as in REQUIRES: cuda, cuda12 and rocm."""

    @abc.abstractmethod
    def command(self, path: str | None = None, flags: Sequence[str] = ()) -> str:
        """A shell command that repeats an attempt, on the file or on a test from `as_test`."""

    @abc.abstractmethod
    def as_test(self, module: str, place: Surroundings) -> str:
        """A lit test of the module. It fails while the outcome is bad, but for --matches."""
