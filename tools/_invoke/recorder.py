"""Records a compile for diff and explore, on any release."""

import functools
import tempfile
import time
from pathlib import Path

from hlo_lit._base.errors import Error, UsageError, failure_of
from hlo_lit._client import Client, Sinks
from hlo_lit._compile.journal import JournalWriter, Recording
from hlo_lit._compile.journal import read as read_journal
from hlo_lit._compile.recording import Detail
from hlo_lit._compile.recording import record as record_job
from hlo_lit._request.compile import Compile

from .._cli.messages import say

# The stages that a recording holds without a second compile.
RECORDED = ("hlo", "hlo-backend", "stats")


def record(compile_: Compile, detailed: bool, with_code: bool = False) -> Recording:
    """A compile that fails once it has begun gives a recording with an error.

    `detailed` gathers all that explore shows. Otherwise the recording has the stage that the flags
    name, and `with_code` adds the code of each kernel.
    """
    with tempfile.TemporaryDirectory(prefix="hlo-lit-") as folder:
        journal = Path(folder, "journal")
        journal.touch()
        _write(compile_, "all" if detailed else "kernels" if with_code else "passes", journal)
        recording = read_journal(journal)
    if recording.refusal or not recording.states:
        raise UsageError(recording.refusal or recording.error)
    return recording


def _write(compile_: Compile, detail: Detail, path: Path) -> None:
    journal = JournalWriter(path)
    try:
        _record(compile_, detail, journal)
    except Error as error:
        _add_error(journal, error)


def _add_error(journal: JournalWriter, error: Error) -> None:
    journal.add("refusal" if isinstance(error, UsageError) else "error", str(error))
    journal.add("ended", time.monotonic())
    failure = failure_of(error)
    journal.add("failed_in", failure.running)
    if not failure.failing_pass:
        journal.add("running", "")


def _record(compile_: Compile, detail: Detail, journal: JournalWriter) -> None:
    if detail != "all":
        # What a comparison cannot see, it would pass for the same.
        compile_ = compile_.with_flags("--xla_dump_large_constants")
    request = compile_.request
    sinks = Sinks(functools.partial(journal.add, "warning"), say)
    client = Client(compile_, sinks)
    client.check(request)
    try:
        client.run(record_job, detail, journal.path)
    except Error as error:
        if request.stage in RECORDED or isinstance(error, UsageError):
            raise
        # The stage may come before what failed.
        _add_error(journal, error)
    if request.stage not in RECORDED:
        [output] = client.outputs()
        journal.add("output", request.stage, output.text.decode(errors="replace"))
