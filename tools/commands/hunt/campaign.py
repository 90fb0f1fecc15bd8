"""The loop of a hunt: it keeps every core on a trial or an investigation."""

import time
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, NamedTuple

from ..._cli import parallel
from ..._cli.messages import say
from . import faults, finds, trials, writing
from .faults import Fault
from .finds import Find
from .pace import Pace
from .state import HuntState, count
from .steering import Steering
from .trials import Suspect, Trial

# Each plan is made from the trials up to this many before it, and from no later one. So the number
# of cores, and the order in which they finish, do not change which modules are tried.
_LAG = 256
_SECONDS_PER_LINE = 10
_MOST_UNCONFIRMED = 3  # Then a symptom is left alone.


class HuntSettings(NamedTuple):
    folder: Path
    state_file: Path
    seed: int
    jobs: int
    seconds: float
    modules: float
    other: str | None


class Campaign:
    def __init__(
        self, settings: HuntSettings, state: HuntState, steering: Steering, known: list[Fault]
    ) -> None:
        self._settings, self._state, self._steering, self._known = settings, state, steering, known
        self.found: list[dict[str, Any]] = []
        self._trials: list[Future[Trial]] = []  # Of the first plans in the state.
        self._investigations: dict[Future[Find | None], Suspect] = {}
        self._pace = Pace()
        self._began = self._shown_at = time.monotonic()
        self._seconds_before, self._last = state.seconds, state.tried + settings.modules

    def run(self) -> None:
        """However it ends, the state is saved."""
        pool = parallel.threads(self._settings.jobs)
        try:
            self._show_progress()
            while running := self._start_work(pool):
                wait(running, timeout=1, return_when=FIRST_COMPLETED)
                self._collect()
                if time.monotonic() > self._shown_at + _SECONDS_PER_LINE:
                    self._show_progress()
                    self._save()
            self._collect()
        finally:
            self._save()
            pool.shutdown(cancel_futures=True)

    def _start_work(self, pool: ThreadPoolExecutor) -> list[Future[Any]]:
        """Gives all that has yet to be waited for."""
        state, settings = self._state, self._settings
        while len(state.plans) < _LAG:
            self._add_plan()
        running: list[Future[Any]] = [each for each in self._trials if not each.done()]
        running += self._investigations
        while len(running) < settings.jobs and time.monotonic() < self._began + settings.seconds:
            if suspect := self._next_suspect():
                investigation = pool.submit(finds.investigate, suspect, settings.other, self._pace)
                self._investigations[investigation] = suspect
                running.append(investigation)
            elif len(self._trials) < min(_LAG, self._last - state.tried):
                plan = state.plans[len(self._trials)]
                self._trials.append(pool.submit(trials.carry_out, plan, settings.other, self._pace))
                running.append(self._trials[-1])
            else:
                break
        return running or self._trials[:1]

    def _add_plan(self) -> None:
        number = self._state.tried + len(self._state.plans)
        self._state.plans.append(self._steering.plan(f"{self._settings.seed} {number}"))

    def _next_suspect(self) -> Suspect | None:
        """The smallest, and only one of a symptom at a time, as it may explain the others."""
        state, busy = self._state, self._investigations.values()
        state.suspects = [each for each in state.suspects if each in busy or self._is_new(each)]
        free = (each for each in state.suspects if each.symptom not in {b.symptom for b in busy})
        return min(free, key=lambda each: len(each.module), default=None)

    def _is_new(self, suspect: Suspect) -> bool:
        # Wrong results of one pass can have many causes, so each gets its chance.
        failures = self._state.unconfirmed.get(suspect.symptom, 0)
        if failures >= _MOST_UNCONFIRMED and suspect.fault.is_failure:
            return False
        return not any(each.explains(suspect.fault) for each in self._known)

    def _collect(self) -> None:
        state = self._state
        while self._trials and self._trials[0].done():
            trial = self._trials.pop(0).result()
            state.memory.learn(state.plans.pop(0), trial.module, trial.reached)
            state.tried += 1
            self._add_plan()
            count(state.verdicts, trial.verdict)
            if trial.reason:
                count(state.reasons, f"{trial.verdict}: {trial.reason}")
            if trial.suspect and self._is_new(trial.suspect):
                state.suspects.append(trial.suspect)
        for future in [each for each in self._investigations if each.done()]:
            suspect = self._investigations.pop(future)
            if find := future.result():
                self._keep(find)
                if suspect.fault.has_message:
                    self._known.append(Fault(suspect.symptom))
            else:
                count(state.unconfirmed, suspect.symptom)
            state.suspects.remove(suspect)

    def _keep(self, find: Find) -> None:
        # Another hunt may be writing to the same folder.
        for path in self._settings.folder.glob("*.hlo"):
            marked = faults.marked_in(path.read_text(errors="replace"))
            self._known += (each for each in marked if each not in self._known)
        fault = find.fault
        cause = next((each for each in self._known if each.shares_cause(fault)), None)
        self._known.append(fault)
        if cause:
            self._state.grouped.setdefault(str(cause), []).append(str(fault))
        else:
            test = writing.write(find, self._settings.folder)
            self._save()
            size = sum(1 for _ in find.module.instructions())
            at = {"modules": self._state.tried, "seconds": round(self._state.seconds)}
            self.found.append({"fault": str(fault), "test": str(test), "instructions": size, **at})
            say(f"{self._clock()}  found: {fault}")

    def _clock(self) -> str:
        return "{:3.0f}:{:02.0f}".format(*divmod(int(self._state.seconds), 60))

    def _show_progress(self) -> None:
        state, self._shown_at = self._state, time.monotonic()
        state.seconds = self._seconds_before + self._shown_at - self._began
        say(
            f"{self._clock()}  {state.tried:,} modules, {len(state.memory.reached())} passes, "
            f"{len(self.found)} new faults, {len(state.suspects)} suspects to look at"
        )

    def _save(self) -> None:
        self._state.seconds = self._seconds_before + time.monotonic() - self._began
        self._state.save(self._settings.state_file)
