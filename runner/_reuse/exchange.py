"""One job in a worker, as a series of steps, which can be taken again in another worker."""

import contextlib
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import _platforms
from .._base.errors import CompilerCrash, CompilerTimeout, Error, MachineLimit
from .._process.isolation import Conversation, JobListener, JobResult, WorkerProcess
from .._process.worker import Dismissed, Job, Logged
from .._request.compile import Compile

_LOGGED_WARNING = re.compile(r"[WE]\d{4} [\d:.]+ +\d+ (\S+)\] ")
# Also absl's banner, and what a borrowed pass says for want of a place to record its statistics.
_HARMLESS = "|".join(
    {each for platform in _platforms.registered for each in platform.harmless_logs}
    | {"All log messages before absl::InitializeLog", "Failed to set stat"}
)


# Gives a worker for a compile, and is told whether that may be one which has done other jobs.
Lender = Callable[[Compile, bool], contextlib.AbstractContextManager[WorkerProcess]]


class Sinks(NamedTuple):
    """Where all but a job's result goes."""

    warn: Callable[[str], None] = lambda _: None
    log: Callable[[str], None] = lambda _: None
    stdout: Callable[[bytes], None] = lambda _: None  # As with --xla_dump_to=-.


class JobStep(NamedTuple):
    """What a job says after it is started, or answered."""

    said: Any  # A question, or what it returns.
    is_last: bool
    warnings: Sequence[str]
    is_plain: bool  # XLA has printed nothing else meanwhile.


class Exchange:
    """It starts its worker only when it is asked for a step."""

    def __init__(self, job: Job, compile_: Compile, sinks: Sinks, lend: Lender) -> None:
        self._job, self._compile, self._sinks, self._lend = job, compile_, sinks, lend
        self._is_shared = True
        self._conversation: Conversation[JobResult[Any]] | None = None
        self._loan = contextlib.ExitStack()
        self._held: list[str] = []  # Logs that nobody asked for. An error's message has enough.
        self._logged: list[str] = []
        self._warnings: list[str] = []
        self._is_plain = self._is_heard = True

    def step_after(self, answers: Sequence[object]) -> JobStep:
        """These are all the answers so far. The caller has heard the steps before this one."""
        self._warnings, self._is_plain = [], True
        try:
            return self._catch_up(answers)
        except (CompilerCrash, CompilerTimeout, MachineLimit):
            if not self._process.is_blameless:
                raise
        self.close()
        self._is_shared = False
        return self._catch_up(answers)

    def close(self) -> None:
        with self._loan:
            if self._conversation:
                conversation, self._conversation = self._conversation, None
                # One that waits for an answer may then end in good order, and take other jobs.
                with contextlib.closing(conversation), contextlib.suppress(Error, StopIteration):
                    conversation.send(Dismissed())

    def _catch_up(self, answers: Sequence[object]) -> JobStep:
        if not self._conversation:
            self._process = self._loan.enter_context(self._lend(self._compile, self._is_shared))
            listener = JobListener(self._compile.timeout, self._warn, self._log, _HARMLESS)
            self._conversation, self._steps = self._process.follow(self._job, listener), 0
            self._held, self._logged = [], []
        while True:
            self._is_heard = self._steps == len(answers)
            step = self._step(self._conversation, [None, *answers][self._steps])
            self._steps += 1
            if self._is_heard or step.is_last:
                return step

    def _step(self, conversation: Conversation[JobResult[Any]], answer: object) -> JobStep:
        try:
            while isinstance(said := conversation.send(answer), Logged):
                answer, self._logged = [each for each in self._logged if said.text in each], []
            printed, is_last = b"", False
        except StopIteration as end:
            (said, printed), is_last = end.value, True
        held, self._held = self._held, []
        for line in held:
            if _LOGGED_WARNING.match(line):
                self._warn(_LOGGED_WARNING.sub(r"\1: ", line, count=1))
            elif self._is_heard:
                self._is_plain = False
                self._sinks.log(line)
        if printed and self._compile.value_of("xla_dump_to") == "-":
            self._sinks.stdout(printed)
        elif printed:
            # A check could match them in place of the result.
            self._warn("dumps are left out, as they have no folder; pass --xla_dump_to=DIR or =-")
        return JobStep(said, is_last, self._warnings, self._is_plain and not printed)

    def _warn(self, message: str) -> None:
        # A worker that has crashed may have given it already.
        if self._is_heard and message not in self._warnings:
            self._warnings.append(message)
            self._sinks.warn(message)

    def _log(self, line: str) -> None:
        if _LOGGED_WARNING.match(line):
            self._logged.append(line)
        if self._compile.logging.min_severity == 0:
            self._sinks.log(line)
        else:
            self._held.append(line)
