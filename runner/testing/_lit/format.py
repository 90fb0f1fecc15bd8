"""lit's shell test, with matrices, sections kept apart, version features and reasons for XFAIL."""

import copy
import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import lit.formats
import lit.Test
import lit.TestRunner

from ... import _builds
from ..._base.entry import HLO_LIT
from ..._base.errors import Error, SetupError
from ..._base.files import explain
from ..._base.machine_limits import SOUND_RUN
from ..._request import questions
from ..._reuse import store
from .._model import LitFile, MatrixRow
from . import features, paths, processes, run_lines, upstream

_VOID = "A command met a limit of this machine or a defect of hlo-lit, so there is no verdict.\n"


class RowTest(lit.Test.Test):  # type: ignore[misc]
    """Named, and given its %t, as "file.hlo@ROW"; its source is the file."""

    def __init__(
        self, suite: Any, path_in_suite: tuple[str, ...], config: Any, row: MatrixRow
    ) -> None:
        super().__init__(suite, (*path_in_suite[:-1], f"{path_in_suite[-1]}@{row.name}"), config)
        self.row = row
        self._source = path_in_suite

    def getSourcePath(self) -> str:
        return str(self.suite.getSourcePath(self._source))


class HloTest(lit.formats.ShTest):  # type: ignore[misc]
    def __init__(
        self,
        survey: features.Survey,
        filecheck: list[str],
        binary: upstream.UpstreamTool | None,
    ) -> None:
        super().__init__()
        self._survey, self._binary = survey, binary
        self._filecheck = filecheck

    def getTestsForPath(
        self, suite: Any, path_in_suite: tuple[str, ...], lit_config: Any, config: Any
    ) -> Iterator[Any]:
        for test in super().getTestsForPath(suite, path_in_suite, lit_config, config):
            try:
                rows = LitFile.read(test.getSourcePath()).rows()
            except (OSError, ValueError):
                rows = []  # Running the test reports it.
            yield from [RowTest(suite, path_in_suite, config, row) for row in rows] or [test]

    def execute(self, test: Any, lit_config: Any) -> Any:
        untouched = copy.copy(test)
        result = self._execute(test, lit_config)
        # lit's own updaters are shown FileCheck's arguments, but not its input.
        if lit_config.update_tests and result.code is lit.Test.FAIL and not _is_xfail(test):
            report = _update(test)
            untouched.xfails, untouched.requires, untouched.unsupported = [], [], []
            result = self._execute(untouched, lit_config) if report else result
            if result.code is lit.Test.PASS:
                result.code = lit.Test.FIXED
            result.test_updater_outputs = [*result.test_updater_outputs, report]
        return result

    def _execute(self, test: Any, lit_config: Any) -> Any:
        try:
            file = self.prepare(test)
        except (OSError, ValueError, Error) as error:
            return lit.Test.Result(lit.Test.UNRESOLVED, f"{test.getSourcePath()}: {error}")

        if self._binary and (lacking := lacks_of(self._binary, test, file)):
            why = f"XLA's hlo-opt cannot run this test, which {', and '.join(lacking)}"
            return lit.Test.Result(lit.Test.UNSUPPORTED, why)

        processes.install()
        # A timeout kills hlo-opt outright, so its scratch folder is ours to remove.
        # On Ctrl-C lit kills this process too, and then removes the folder that it gave us.
        parent = test.config.environment.get("TMPDIR")
        try:
            _remove_earlier_output(test)
            with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as scratch:
                test.config.environment["TMPDIR"] = scratch
                (sound_run := Path(scratch, ".sound-run")).touch()
                test.config.environment[SOUND_RUN] = str(sound_run)
                result = super().execute(test, lit_config)
                if not sound_run.exists():
                    result.code, result.output = lit.Test.UNRESOLVED, _VOID + result.output
        except (OSError, SetupError) as error:
            reason = explain(error) if isinstance(error, OSError) else error
            return lit.Test.Result(lit.Test.UNRESOLVED, f"{test.getSourcePath()}: {reason}")

        if result.code is lit.Test.UNSUPPORTED:
            unmet = test.getMissingRequiredFeatures()
            reasons = features.reasons_to_skip(unmet, test.config.hlo_lit_missing)
            result.output = "\n".join([result.output, *reasons])
        else:
            note = _hold_to_its_reason(test, file, result)
            again = _reproduction(test, self._binary)
            result.output = f"{test.getSourcePath()}\n{note}{result.output}\n{again}\n"
        return result

    def prepare(self, test: Any) -> LitFile:
        """Give the test a configuration of its own."""
        file = LitFile.read(test.getSourcePath())
        _refuse_what_lit_would_misread(file, Path(test.getSourcePath()).read_bytes())
        rows = [f"row-{row.name}" for row in file.rows()]
        used = file.features()
        unknown_rows = [each for each in used if each.startswith("row-") and each not in rows]
        near_misses = filter(features.is_near_miss, features.undeclared(used, test))
        for misspelled in (*near_misses, *unknown_rows):
            raise ValueError(f"there is no feature '{misspelled}'; {features.ADVICE}")

        # lit applies XFAIL after we return, from the features of test.config.
        test.config = config = copy.copy(test.config)
        config.environment = dict(config.environment)
        survey = self._survey.completed(used)
        config.hlo_lit_missing = survey.missing
        config.available_features = config.available_features - (
            self._survey.present - survey.present
        ) | features.version_ranges(file.text, survey.versions)
        if isinstance(test, RowTest):
            config.available_features.add(f"row-{test.row.name}")
            config.substitutions = [*_substitutions(test.row, file), *config.substitutions]
        config.substitutions = [*config.substitutions, *paths.quoted(test)]
        config.environment["HLO_LIT_SECTIONS"] = json.dumps([self._filecheck, test.getSourcePath()])
        # Rows may run in other processes, which only the cache of results reaches.
        sharing = file.rows() if store.is_on() else [test.row] if isinstance(test, RowTest) else []
        scripts = [file.commands.replace("%{options}", each.options) for each in sharing]
        config.environment[questions.VARIABLE] = questions.of_script(scripts or [file.commands])
        if len(file.sections()) > 1:
            config.environment["HLO_OPT_SEPARATORS"] = "1"
        return file


def lacks_of(binary: upstream.UpstreamTool, test: Any, file: LitFile) -> list[str]:
    """What of ours a prepared test needs."""
    try:
        commands = [*run_lines.commands(test, test.getSourcePath())]
    except (ValueError, TypeError):
        return []  # lit says what is wrong with its RUN lines.
    return binary.lacks(commands, file, test.config.environment.get("XLA_FLAGS", ""))


def _substitutions(row: MatrixRow, file: LitFile) -> list[tuple[str, str]]:
    """For lit, which reads each key as a regular expression."""
    # FileCheck refuses a prefix that has no check, and so a row that would check nothing.
    used = [each for each in ("CHECK", row.name) if file.directives([each])] or [row.name]
    values = {
        "%{options}": row.options,
        "%{prefix}": row.name,
        "%{prefixes}": f"--check-prefixes={','.join(used)}",
    }
    return [(re.escape(key), value) for key, value in values.items()]


def _is_xfail(test: Any) -> bool:
    try:
        return bool(test.isExpectedToFail())
    except ValueError:
        return False  # lit reports a malformed XFAIL itself.


def _update(test: Any) -> str:
    """What `hlo-lit update` says of the test. Nothing, if none of its checks is generated."""
    done = subprocess.run(
        [*HLO_LIT.command(), "update", "--jobs=1", test.getSourcePath()],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        env={**os.environ, _builds.VARIABLE: test.config.environment.get(_builds.VARIABLE, "")},
    )
    return "" if "1 written by hand" in done.stdout.splitlines() else done.stdout


def _refuse_what_lit_would_misread(file: LitFile, data: bytes) -> None:
    # lit would take the rest of the file for part of the command.
    lines = (each for each in data.split(b"\n") if b"RUN:" in each)
    if any(b"\r" in each.partition(b"RUN:")[2].rstrip(b"\r") for each in lines):
        raise ValueError("its lines end in a bare CR; save it with LF or CRLF line ends")
    if (cut := file.cut_off()) and not cut[0].opens_comment:
        raise ValueError(
            f"line {cut[0].line} ends in 'END.', at which lit stops reading, so the "
            f"{cut[1][0].name} on line {cut[1][0].line} would do nothing; reword it"
        )


def _hold_to_its_reason(test: Any, file: LitFile, result: Any) -> str:
    """Withdraw an XFAIL whose failure is not the stated one. Returns a note saying so."""
    reasons = [each.value for each in file.keywords("XFAIL-REASON")]
    if not reasons or result.code is not lit.Test.FAIL or not _is_xfail(test):
        return ""
    # Only what the commands wrote counts; lit also echoes the commands themselves.
    written = "\n".join(re.findall(r"(?m)^# \| (?!.*XFAIL-REASON)(.*)", result.output))
    absent = [reason for reason in reasons if not reason or reason not in written]
    if not absent:
        return ""
    test.xfail_not = True
    return f"Expected to fail with '{absent[0]}', but failed in another way.\n"


def _remove_earlier_output(test: Any) -> None:
    """A file at %t from an earlier run could satisfy a CHECK that this run does not."""
    folder, start = os.path.split(lit.TestRunner.getTempPaths(test)[1] + ".tmp")
    names = os.listdir(folder) if os.path.isdir(folder) else []
    for stale in (os.path.join(folder, each) for each in names if each.startswith(start)):
        if os.path.isdir(stale) and not os.path.islink(stale):
            shutil.rmtree(stale)
        else:
            os.remove(stale)


def _reproduction(test: Any, binary: upstream.UpstreamTool | None) -> str:
    flags = test.config.environment.get("XLA_FLAGS")
    prefix = f"XLA_FLAGS={shlex.quote(flags)} " if flags else ""
    only = f" --filter='@{test.row.name}$'" if isinstance(test, RowTest) else ""
    if release := test.config.environment.get(_builds.VARIABLE):
        only += f" {shlex.quote(f'-Drelease={release}')}"
    if binary:
        only += f" --path={shlex.quote(binary.path)}"
    return f"To reproduce: {prefix}lit -v {shlex.quote(test.getSourcePath())}{only}"
