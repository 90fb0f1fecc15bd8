"""Records a compile for diff and explore, in a process of its own and on any release."""

import functools
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from hlo_lit import (
    Compiler,
    Error,
    SetupError,
    UsageError,
    _command_line,
    _journal,
    _trace,
    hlo_opt,
)
from hlo_lit._journal import Recording
from hlo_lit._source import Section
from hlo_lit.testing import _tools

from . import _old_syntax
from ._environments import Environment
from ._run_lines import Compile

# The stages that a recording holds without a second compile.
RECORDED = ("hlo", "hlo-backend", "stats")


def record(compile_: Compile, detailed: bool, environment: Environment | None = None) -> Recording:
    """A compile that fails once it has begun gives a recording with an error.

    `detailed` gathers what a page shows. Otherwise the recording has the stage that the flags name.
    """
    python, variables = environment or (sys.executable, {})
    with tempfile.TemporaryDirectory(prefix="hlo-lit-") as folder:
        journal = Path(folder, "journal")
        journal.touch()
        done = subprocess.run(
            [python, *_tools.python("tools._record", "main")[1:]],
            input=pickle.dumps((compile_, detailed, bool(environment), os.fspath(journal))),
            stdout=subprocess.DEVNULL,
            env={**os.environ, **variables},
        )
        recording = _journal.read(journal)
    if done.returncode:
        raise SetupError(
            f"{compile_.path}: {python} ended with status {done.returncode}; see hlo-lit doctor"
        )
    if recording.refusal or not recording.states:
        raise UsageError(recording.refusal or recording.error)
    return recording


def main() -> None:
    compile_, detailed, elsewhere, path = pickle.load(sys.stdin.buffer)
    journal = _journal.Writer(Path(path))
    try:
        _record(compile_, detailed, elsewhere, journal)
    except Error as error:
        journal.add("refusal" if isinstance(error, UsageError) else "error", str(error))
    except KeyboardInterrupt:
        sys.exit(130)


def _record(compile_: Compile, detailed: bool, elsewhere: bool, journal: _journal.Writer) -> None:
    from hlo_lit import _recording

    # What a comparison cannot see, it would pass for the same.
    whole = () if detailed else ("--xla_dump_large_constants",)
    line = _command_line.parse([*compile_.flags, *whole, "--", compile_.path])
    request = line.request()
    section = _section(hlo_opt._read_sections(line), compile_)
    if elsewhere and section.format == "hlo":
        section = section._replace(
            data=_old_syntax.without_locations(section.data.decode()).encode()
        )
    setup = line.setup(hlo_opt._default_platform(line, [section]), os.environ)
    warn = functools.partial(journal.add, "warning")
    compiler = Compiler._for_command(setup, line.timeout(), warn, hlo_opt._say, lambda _: None)
    _trace.check_request(request)
    compiler._platform.check_stage(request.stage)
    try:
        job = functools.partial(_recording.record, setup, section, request, detailed, journal.path)
        compiler._run(job)
    except Error as error:
        if request.stage in RECORDED or isinstance(error, UsageError):
            raise
        # The stage may come before what failed.
        journal.add("error", str(error))
    if request.stage not in RECORDED:
        [output] = compiler._compile([section], request)
        journal.add("output", request.stage, output.decode(errors="replace"))


def _section(sections: list[Section], compile_: Compile) -> Section:
    if (len(sections) > 1 and not compile_.section) or (compile_.section or 1) > len(sections):
        raise UsageError(
            f"{compile_.path} holds {len(sections)} module{'s' * (len(sections) > 1)}; "
            f"pick one with --section, from 1 to {len(sections)}"
        )
    return sections[(compile_.section or 1) - 1]
