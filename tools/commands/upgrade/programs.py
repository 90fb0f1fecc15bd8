"""The programs that tests compile, and how their figures and times differ between two releases."""

import collections
import os
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from hlo_lit._base.errors import Error, failure_of
from hlo_lit._base.ranges import Figures
from hlo_lit._client import attempt
from hlo_lit._execute.run_request import RunRequest
from hlo_lit._process import resident
from hlo_lit._request.compile import Compile

from ..._cli import parallel
from ..._invoke import running

# Of two equally fast programs, one wins every pairing of seven rounds once in 1,716 times.
ROUNDS = 7
_TIMING = RunRequest(compare=False, repeat=5, limit=10, timed=True)


class SuiteProgram(NamedTuple):
    place: str  # Among its test's programs. Empty for the first.
    compile: Compile  # It asks for every figure.
    limited: frozenset[str]


# By what tells a program from the others of its test, on any release.
Programs = Mapping[tuple[object, ...], SuiteProgram]


class ProgramPair(NamedTuple):
    test: str
    old: SuiteProgram
    new: Compile
    source: str  # What made the module, in case the two differ.


def of_calls(compiles: Iterable[Compile], noun: str) -> Programs:
    """Each module that a test takes through the whole of a pipeline, once."""
    found: dict[str, tuple[tuple[object, ...], SuiteProgram]] = {}
    seen: collections.Counter[tuple[object, ...]] = collections.Counter()
    for number, call in enumerate(compiles, start=1):
        request = call.request
        if request.stop or request.emit_proto or request.print_pipeline:
            continue
        whole = call.quiet().without_flags(lambda name: name.startswith("xla_dump_"))
        # A flag may name a file in a temporary folder.
        flags = whole.standalone(os.path.basename).flags[len(whole.inherited_flags()) :]
        kind = (call.platform, call.target, str(request.passes), request.start_from, flags)
        seen[kind] += 1
        for index, section in enumerate(call.sections, start=1):
            if section.format == "executable":
                continue
            place = f" in {noun} {number}" if number > 1 else ""
            place += f" in section {index}" if len(call.sections) > 1 else ""
            compile_ = whole.replace(sections=(section,), stage="stats", build=None)
            new = (*kind, seen[kind], index), SuiteProgram(place, compile_, frozenset())
            key, program = found.get(compile_.digest(), new)
            limited = program.limited | {each.key for each in request.expect}
            found[compile_.digest()] = key, program._replace(limited=limited)
    return dict(found.values())


def figures_of(compile_: Compile) -> Figures | str:
    """Every figure, or why there are none."""
    outcome = attempt(compile_)
    return outcome.failure.headline if outcome.failure else outcome.outputs[0].figures


def seconds_of(compile_: Compile) -> float | str:
    """The best of a few runs in a new process, or why there is none."""
    try:
        with resident.fresh():
            report = running.ModuleRun(compile_.replace(stage="executable"), _TIMING).report
    except Error as error:
        return failure_of(error).headline
    if report["stopped_after"]:
        return f"still running after {report['stopped_after']:g} s"
    return float(report["seconds"])


class ReleaseComparison:
    """`left_out` gathers the programs that could not be compared, each with the reason."""

    def __init__(self, sides: Sequence[str], versions: Sequence[str], jobs: int) -> None:
        self._sides, self._versions, self._jobs = sides, versions, jobs
        self._pairs: list[ProgramPair] = []
        self.left_out: list[dict[str, str]] = []

    def add(self, test: str, old: Programs, new: Programs, is_lowered: bool) -> None:
        """A lit test's module needs no JAX, so it serves even where the test stops before it."""
        for key, program in old.items():
            if key in new or not is_lowered:
                source = "JAX's lowering" if is_lowered else "its input"
                self._pairs.append(
                    ProgramPair(test, program, new.get(key, program).compile, source)
                )
            else:
                why = f"on {self._versions[1]}, the test does not make this call"
                self.left_out.append({"name": test + program.place, "of": "figures", "why": why})

    def moved(self) -> dict[str, list[dict[str, Any]]]:
        """The old module is given to the new XLA too, to tell which of the two moved a figure."""
        before = self._measured(0, [each.old.compile for each in self._pairs])
        after = self._measured(1, [each.new for each in self._pairs])
        changed = [
            (pair, old, new)
            for pair, old, new in zip(self._pairs, before, after, strict=True)
            if not self._leaves_out(pair, "figures", [old], [new]) and old != new
        ]
        mixed = [each.old.compile for each, _, _ in changed if _differs(each)]
        crossed = iter(self._measured(1, mixed))
        moved: dict[str, list[dict[str, Any]]] = {"budgets": [], "figures": []}
        for pair, old, new in changed:
            between = next(crossed) if _differs(pair) else new
            for key in (each for each in old if new[each] != old[each]):
                causes = {None: "unknown", old[key]: pair.source, new[key]: "XLA"}
                middle = None if isinstance(between, str) else between[key]
                moved["budgets" if key in pair.old.limited else "figures"].append(
                    {
                        "name": pair.test,
                        "key": key + pair.old.place,
                        "from": old[key],
                        "to": new[key],
                        "cause": causes.get(middle, f"{pair.source} and XLA"),
                    }
                )
        return moved

    def times(self) -> list[dict[str, Any]]:
        """One program runs at a time, and the releases take turns to go first."""
        pairs = [each for each in self._pairs if _can_run(each.new)]
        times = []
        with parallel.progress("Timing", len(pairs)) as advance:
            for pair in pairs:
                samples: tuple[list[Any], list[Any]] = [], []
                for side in _turns():
                    compile_ = (pair.old.compile, pair.new)[side]
                    samples[side].append(seconds_of(compile_.replace(release=self._sides[side])))
                    if self._leaves_out(pair, "time", *samples):
                        break
                else:
                    times.append({"name": pair.test + pair.old.place, **compared(*samples)})
                advance(1)
        return times

    def _measured(self, side: int, compiles: Sequence[Compile]) -> list[Any]:
        distinct = {each.digest(): each.replace(release=self._sides[side]) for each in compiles}
        title = f"Measuring on {self._versions[side]}"
        figures = parallel.each(title, [*distinct.values()], figures_of, self._jobs)
        known = dict(zip(distinct, figures, strict=True))
        return [known[each.digest()] for each in compiles]

    def _leaves_out(self, pair: ProgramPair, of: str, *results: Sequence[object]) -> bool:
        for version, own in zip(self._versions, results, strict=True):
            for why in (each for each in own if isinstance(each, str)):
                name = pair.test + pair.old.place
                self.left_out.append({"name": name, "of": of, "why": f"on {version}, {why}"})
                return True
        return False


def compared(old: Sequence[float], new: Sequence[float]) -> dict[str, Any]:
    """A side is slower only if each of its rounds is slower than all of the other's."""
    verdict = "slower" if min(new) > max(old) else "faster" if max(new) < min(old) else "unclear"
    sides = {
        name: {"median": statistics.median(each), "least": min(each), "most": max(each)}
        for name, each in (("from", old), ("to", new))
    }
    return {**sides, "verdict": verdict}


def _turns() -> Iterator[int]:
    for number in range(ROUNDS):
        yield from (1, 0) if number % 2 else (0, 1)


def _differs(pair: ProgramPair) -> bool:
    return pair.old.compile.digest() != pair.new.digest()


def _can_run(compile_: Compile) -> bool:
    request = compile_.request
    return compile_.platform == "cpu" and request.passes is None and not request.start_from
