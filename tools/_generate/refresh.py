"""Runs a test's RUN lines, and gives its text with the generated lines made anew."""

import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hlo_lit._base.errors import CompileError, CompilerTimeout, UsageError
from hlo_lit._hlo import hlo_text
from hlo_lit._hlo.model import ELIDED
from hlo_lit.testing._filecheck import finder, split_files
from hlo_lit.testing._model import LitFile, prefixes_in

from .._harness.suites import LitRun, Suite, row_name
from .._invoke import opt
from . import budget, code, hlo, layout, lines, merge
from .pattern import Check, printable


class CannotRun(UsageError):
    """The file's generated lines come in part from RUN lines that do not run here."""


class FileCheckInput(NamedTuple):
    """One call of FileCheck."""

    arguments: list[str]
    prefixes: list[str]
    data: bytes


class Refreshed(NamedTuple):
    text: str
    complaint: str  # FileCheck's, if the new text still fails.
    elided: list[int]  # At level full, the size of each constant whose values are left open.


def refreshed(suite: Suite, rows: list[Any], text: str, level: str) -> Refreshed:
    path, file = rows[0].getSourcePath(), LitFile(text)
    trials = [_observed(suite, row, file) for row in rows]
    inputs = [each for pair in zip(rows, trials, strict=True) for each in _inputs(*pair, text)]
    ours = layout.generated_prefixes(text, file.prefixes)
    sections = layout.sections(layout.with_level(text, level))
    end, elided = layout.line_end(text), []
    if level == "budget":
        sections[0] = _with_budgets(sections[0], trials, text, end)
    else:
        _require_every_prefix(text, inputs)
        for number, section in enumerate(sections):
            old = [at for at, line in enumerate(section) if layout.prefix_of(line) in ours]
            open_ = [each for each in inputs if _is_ours_to_check(each, section, ours)]
            outputs = list(_outputs(open_, number, len(sections), path))
            sections[number] = layout.replaced(section, old, _lines(outputs, level == "full"), end)
            if level == "full":
                elided += [size for _, output in outputs for size in _elided_sizes(output)]
    new = "".join(line for section in sections for line in section)
    command = finder.find_filecheck().command
    return Refreshed(new, "".join(_complaint(command, new, each, path) for each in inputs), elided)


def checks_for(output: str, full: bool) -> list[Check]:
    output = printable(output)
    if hlo_text.name_of(output):
        return hlo.checks(hlo_text.parse(output), full)
    return ([] if full else code.checks(output)) or lines.checks(output)


def _elided_sizes(output: str) -> list[int]:
    instructions = hlo_text.parse(output).instructions() if hlo_text.name_of(output) else ()
    return [each.shape.element_count for each in instructions if each.literal == ELIDED]


def _observed(suite: Suite, row: Any, file: LitFile) -> LitRun:
    """A run that logs what FileCheck is given, and the figures that have generated limits."""
    ours = (each.value for each in file.keywords("RUN") if each.lead == "/// ")
    limits = re.findall(r"--expect='([^']*)'", "".join(ours))
    trial = suite.run(row, limits=limits, log_inputs=True)
    if trial.verdict == "UNSUPPORTED":
        raise CannotRun(trial.output.strip())
    if trial.verdict == "TIMEOUT":
        raise CompilerTimeout(
            f"{row.getSourcePath()}: the RUN lines need more than the "
            f"{row.config.maxIndividualTestTime} s that a test may take; use fewer stages or "
            "targets, or a smaller module"
        )
    if trial.verdict not in ("PASS", "XPASS"):
        raise CompileError(str(trial.failure() or trial.last_run_line()[2] or trial.output.strip()))
    return trial


def _inputs(row: Any, trial: LitRun, text: str) -> Iterator[FileCheckInput]:
    for event in trial.events_with("input"):
        prefixes = prefixes_in(event["arguments"])
        if "%{prefixes}" in text and (name := row_name(row)) and {*prefixes} <= {"CHECK", name}:
            # It names only those of the two that have checks so far.
            prefixes = ["CHECK", name]
        yield FileCheckInput(
            event["arguments"], prefixes, event["input"].encode(errors="surrogateescape")
        )


def _is_ours_to_check(given: FileCheckInput, section: list[str], ours: set[str]) -> bool:
    """Where people have written a run's checks, and we have not, we add none."""
    if ours.intersection(given.prefixes, map(layout.prefix_of, section)):
        return True
    found = LitFile("".join(section)).directives(given.prefixes)
    return all(kind == "NOT" for _, _, kind in found)


def _require_every_prefix(text: str, inputs: list[FileCheckInput]) -> None:
    generated = {layout.prefix_of(line) or "" for line in text.splitlines()}
    seen = {prefix for each in inputs for prefix in each.prefixes}
    for prefix in sorted(generated.intersection(LitFile(text).prefixes) - seen):
        raise CannotRun(f"the RUN line for the prefix {prefix} does not run here")


def _outputs(
    inputs: list[FileCheckInput], number: int, count: int, path: str
) -> Iterator[tuple[list[str], str]]:
    """The prefixes of each call, and what it was given for this one of `count` sections."""
    for each in inputs:
        outputs = split_files.outputs(each.data)
        if len(outputs) != count and number:
            continue  # Output that is not in parts is checked as a whole.
        output = outputs[number] if len(outputs) == count else each.data
        # The test's own path, as in an error message, is different in every clone.
        yield each.prefixes, output.decode(errors="replace").replace(path, "\0")


def _lines(outputs: list[tuple[list[str], str]], full: bool) -> list[str]:
    runs = [merge.FileCheckRun(prefixes, checks_for(output, full)) for prefixes, output in outputs]
    if not all(each.checks for each in runs):
        raise UsageError("a RUN line gives FileCheck no text to check; mend that line")
    written: list[str] = []
    for family in merge.merged(runs):
        width = max((len(prefix + each.kind) for prefix, each in family), default=0)
        if written:
            written.append("///")
        for prefix, (kind, pattern) in family:
            written.append(f"/// {prefix + kind + ':':<{width + 1}} {pattern}".rstrip())
    return written


def _with_budgets(section: list[str], trials: list[LitRun], text: str, end: str) -> list[str]:
    """Each run of generated RUN lines ends the command that was measured in the same turn."""
    groups: list[list[int]] = []
    for at, line in enumerate(section):
        if layout.prefix_of(line) == "RUN":
            earlier = "".join(section[groups[-1][-1] : at]) if groups else ""
            runs = LitFile(earlier).keywords("RUN")
            if not runs or not all(each.value.endswith("\\") for each in runs):
                groups.append([])
            groups[-1].append(at)
    measurements = [[each["figures"] for each in trial.events_with("figures")] for trial in trials]
    if not groups or any(len(row) != len(groups) for row in measurements):
        raise UsageError(
            "at level budget, each hlo-opt --stage=stats command must end in '/// RUN:' lines "
            "of limits; write the test with hlo-lit new --level=budget"
        )
    several = _is_for_several_devices(trials)
    for turn, group in reversed(list(enumerate(groups))):
        measured = [each for row in measurements for each in row[turn]]
        earlier = "".join(section[at] for at in group)
        *first, last = budget.options(measured, earlier, several)
        goes_on = " \\" if section[group[-1]].rstrip().endswith("\\") else ""
        new = [*(f"/// RUN:   {each} \\" for each in first), f"/// RUN:   {last}{goes_on}"]
        section = layout.replaced(section, group, new, end)
    return section


def _is_for_several_devices(trials: list[LitRun]) -> bool:
    compiles = [call.compile for each in trials for call in each.calls if call.compile]
    if any(
        e.devices.num_partitions or e.devices.num_replicas or e.devices.partitioned
        for e in compiles
    ):
        return True
    printed = map(opt.printed, {section for each in compiles for section in each.sections})
    return any(e.failure or hlo_text.parse(e.text).speaks_of_devices() for e in printed)


def _complaint(command: list[str], text: str, given: FileCheckInput, path: str) -> str:
    """Replay one call of FileCheck on the new text."""
    used = {prefix for _, prefix, _ in LitFile(text).directives(given.prefixes)}
    with tempfile.TemporaryDirectory(prefix="hlo-lit-") as folder:
        copy = Path(folder, "test")
        copy.write_bytes(text.encode(errors="surrogateescape"))
        arguments = [str(copy) if each == path else each for each in given.arguments]
        arguments = [each for each in arguments if "-dump-input" not in each]
        if given.prefixes != prefixes_in(arguments):
            arguments = [each for each in arguments if "-check-prefix" not in each]
            arguments.append(f"--check-prefixes={','.join(sorted(used))}")
        arguments.append("--dump-input=never")
        verdicts = split_files.check(command, arguments, str(copy), given.data)
    said = b"".join(each.explanation for each in verdicts if each.status)
    return os.fsdecode(said).replace(str(copy), path)
