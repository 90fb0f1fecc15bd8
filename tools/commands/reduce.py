"""hlo-lit reduce: shrinks a module for as long as it fails in the same way."""

import argparse
import json
import math
import os
import re
import shlex
import time
from pathlib import Path

from hlo_lit import _builds
from hlo_lit._base.errors import UsageError
from hlo_lit._base.files import write_whole
from hlo_lit._hlo.model import Module

from .._cli.messages import say, trying_to, warn
from .._cli.options import add_jobs, add_json, add_output, add_release, check_output, positive
from .._harness import inputs, placing
from .._harness.placing import Surroundings
from .._invoke import opt
from .._predicates import conditions
from .._predicates.on_modules import ModulePredicate
from .._predicates.predicate import Judgement, Predicate
from .._reducer import names, start, steps
from .._reducer.search import OutOfTime, Search
from .._text import directives

_INTERRUPTED = 130
# A failure in the HLO passes shows at this stage, which spares good candidates the backend.
_PASSES_ONLY = {"stage": "hlo"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "hlo-lit reduce INPUT -o OUT [condition] [options] [-- hlo-opt flags]"
    add = parser.add_argument
    add_output(parser, "OUT", "the best so far, as a lit test")
    add("--force", action="store_true", help="replace OUT if it exists")
    add("--anonymize", action="store_true", help="leave no name, path or metadata of the input")
    add(
        "--good-with",
        type=shlex.split,
        default=[],
        metavar="FLAGS",
        help="keep only modules that are good with these flags; write --good-with=--xla_...",
    )
    add_release(parser, "against", "keep only modules that are good on this release")
    add("--stop-after-seconds", type=positive, metavar="N", help="settle for the best by then")
    conditions.add_arguments(parser)
    add_json(parser)
    add_jobs(parser)


class _Reduction:
    """The input's failure, and the smallest module that is known to show it."""

    def __init__(
        self,
        options: argparse.Namespace,
        predicate: Predicate,
        failure: Judgement,
        place: Surroundings,
    ) -> None:
        self._options, self._predicate, self._failure = options, predicate, failure
        self._place = place
        self._began = self._shown_at = time.monotonic()
        self.attempts = 0
        self._start, self._shortcut, self.seen = self._reproduce()
        self.best = self._start.module
        self.first_count = self._shown_count = _count(self.best)
        self._save()

    def _reproduce(self) -> tuple[start.Start, dict[str, str], Judgement]:
        """The input as we will write it, once that is known to fail as the input does."""
        options, seen = self._options, []
        last = self._failure.calls[-1].compile if self._failure.calls else None
        early = (
            (options.crash or options.error is not None) and last and last.request.stage == "stats"
        )
        for each in start.starts(self._predicate, self._failure, options.anonymize):
            text = each.comments + str(each.module)
            for shortcut in [_PASSES_ONLY, {}] if early else [{}]:
                seen.append(self._predicate.attempt(text, options=shortcut))
                if seen[-1].is_like(self._failure):
                    if other := self._failed_control(text):
                        raise UsageError(
                            f"{options.input} is {other} under --good-with or --against; "
                            "give flags or a release that avoid the fault"
                        )
                    return each, shortcut, seen[-1]
        if options.anonymize:
            raise UsageError(
                f"{options.input} does not fail in the same way once it is anonymous: it is then "
                f"{seen[-1]}; use a condition that names nothing in it, or drop --anonymize"
            )
        raise UsageError(
            f"{options.input} does not fail in the same way once XLA has printed it as text: it "
            f"is then {seen[-1]}; reduce the output of hlo-opt --platform=transforms instead"
        )

    def _failed_control(self, text: str) -> Judgement | None:
        """The outcome under --good-with or --against, unless it is good."""
        flags, release = self._options.good_with, self._options.against
        if not flags and not release:
            return None
        given, chosen = inputs.settings_of(flags), {"release": release} if release else {}
        outcome = self._predicate.attempt(text, given.flags, {**given.options, **chosen})
        return None if outcome.verdict == "good" else outcome

    def _is_interesting(self, module: str) -> bool:
        if self._start.valid and opt.verifier_error(module):
            return False
        self.attempts += 1
        text = self._start.comments + module
        outcome = self._predicate.attempt(text, options=self._shortcut)
        return outcome.is_like(self._failure) and not self._failed_control(text)

    def search(self) -> None:
        """Raises OutOfTime. Whenever it ends, `best` is on disk."""
        options = self._options
        chosen = steps.all_steps(opt.verifier_error, executes=self._failure.kind == "wrong result")
        if options.anonymize:
            chosen.append(names.REPLACE_STRINGS)
        search = Search(self.best, self._start.valid, self._is_interesting, options.jobs)
        for step in search.gains(chosen, self._began + (options.stop_after_seconds or math.inf)):
            self._gain(step, search.best)

    def _gain(self, step: steps.ReductionStep, module: Module) -> None:
        self.best, count, now = module, _count(module), time.monotonic()
        self._save()
        if count < 0.8 * self._shown_count or now > self._shown_at + 5:
            self._shown_count, self._shown_at = count, now
            say(f"{now - self._began:5.0f} s {count:7,} instructions  {step.name}")

    def confirm(self) -> None:
        """Judge the result afresh, as its user will."""
        renumbered = [names.anonymized(self.best)] if self._options.anonymize else []
        for module in (*renumbered, self.best):
            text = self._start.comments + str(module)
            if (outcome := self._predicate.attempt(text)).is_like(self._failure):
                self.best, self.seen = module, outcome
                self._save()
                conditions.require_repeatable(self._predicate, outcome, self._options.jobs, text)
                return
        raise UsageError(
            f"{self._options.output}: the condition is flaky: this module failed as the input "
            f"does, and then was {outcome}; make it steady, as with a wider limit or -j 1"
        )

    def test(self) -> str:
        module = str(self.best)
        test = self._predicate.as_test(self._start.comments + module, self._place)
        counts = f"from {self.first_count} to {_count(self.best)} instructions"
        notes = [f"{counts}, with {self._compiler()}."]
        if self._options.matches:
            notes.append("This test passes for as long as the output has what the checks describe.")
        else:
            notes += _fault_notes(self.seen)
        head = test.removesuffix(module).rstrip("\n")
        return "\n".join([head, *(start.NOTE + each for each in notes), "", module])

    def _compiler(self) -> str:
        builds = (each.compile.build for each in reversed(self.seen.calls) if each.compile)
        return str(next(filter(None, builds), None) or _builds.named(None).jaxlib())

    def _save(self) -> None:
        _write(self._options.output, self.test())

    def leftovers(self) -> list[str]:
        """What an anonymous test could not do without."""
        head = self.test().removesuffix(str(self.best))
        paths = re.findall(r"(?<![\w%}])/[\w.-]+/[^\s'\"]+", head)
        return [*names.free_text(self.best), *(each for each in paths if each != "/dev/null")]


def run(options: argparse.Namespace) -> int:
    began = time.monotonic()
    predicates = conditions.predicates(options)
    check_output(output := options.output, predicates[0].path)
    if output == "-" or (os.path.exists(output) and not os.path.isfile(output)):
        raise UsageError(f"-o {output} is no plain file; name one, as it is written many times")
    for checks in filter(None, (options.mismatches, options.matches)):
        check_output(output, checks)
    if os.path.lexists(output) and not options.force:
        raise UsageError(f"-o {output} exists; pass --force to replace it, or choose another file")
    predicate, failure = conditions.confirm(predicates, options.jobs)
    say(f"Holding on to: {failure.headline}")
    if failure.kind in ("missing match", "budget") and not (options.good_with or options.against):
        warn(
            "a module can miss a check or a limit for reasons of its own, so the "
            "result may not show this fault; add --good-with or --against"
        )
    compiles = [predicate.compile] if isinstance(predicate, ModulePredicate) else []
    writing = trying_to(f"write beside {output}", "choose another -o")
    with writing, placing.beside(Path(output), compiles, options.force) as place:
        if compiles and (whole := opt.unconvertible(compiles[0])):
            return _pin_whole(options, predicate.as_test(whole, place), whole, failure)
        reduction = _Reduction(options, predicate, failure, place)
    for copy in place.copies.values():
        say(f"Wrote {copy}, which the test needs of the dump.")
    ending = "finished"
    try:
        try:
            reduction.search()
        except OutOfTime:
            ending = "out of time"
        reduction.confirm()
    except KeyboardInterrupt:
        ending = "interrupted"
    leftovers = reduction.leftovers() if options.anonymize else []
    if leftovers:
        warn(f"{options.output} still holds {', '.join(leftovers)}; review it")
    report = {
        "ending": ending,
        "output": options.output,
        "failure": failure.signature,
        "headline": reduction.seen.headline,
        "instructions_before": reduction.first_count,
        "instructions": _count(reduction.best),
        "attempts": reduction.attempts,
        "seconds": round(time.monotonic() - began, 1),
        "leftovers": leftovers,
        "command": predicate.command(options.output),
    }
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        print(
            "{output}: {instructions:,} of {instructions_before:,} instructions are left, after "
            "{attempts} attempts in {seconds:.0f} s ({ending}).\n"
            "The fault: {headline}\nTo see it:\n  {command}".format_map(report)
        )
    return _INTERRUPTED if ending == "interrupted" else 0


def _pin_whole(options: argparse.Namespace, test: str, module: str, failure: Judgement) -> int:
    """Invalid HLO would go on failing after a release had mended the conversion."""
    reason = f"{options.input} fails in the conversion from StableHLO, so there is no HLO to shrink"
    if options.anonymize:
        raise UsageError(f"{reason}; drop --anonymize to pin it as it is")
    notes = (start.NOTE + each for each in _fault_notes(failure))
    _write(options.output, "\n".join([test.removesuffix(module).rstrip(), *notes, "", module]))
    if options.json:
        report = {"ending": "not shrunk", "output": options.output, "failure": failure.signature}
        print(json.dumps({**report, "headline": failure.headline}, indent=2))
    else:
        print(f"{reason}. {options.output} pins it as it is.")
    return 0


def _fault_notes(seen: Judgement) -> list[str]:
    said = directives.quoted(seen.detail if seen.kind == "crash" else seen.headline, 3)
    return ["This test fails for as long as the fault is there:", *said]


def _write(output: str, test: str) -> None:
    with trying_to(f"write {output}", "choose another -o"):
        write_whole(Path(output), test.encode(errors="surrogateescape"))


def _count(module: Module) -> int:
    return sum(len(each.instructions) for each in module.computations)
