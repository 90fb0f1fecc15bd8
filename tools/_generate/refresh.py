"""Runs a test's RUN lines, and gives its text with the generated lines made anew."""

import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hlo_lit._base.errors import CompileError, CompilerTimeout, UsageError
from hlo_lit.testing._filecheck import finder, split_files
from hlo_lit.testing._model import LitFile, prefixes_in

from .._harness.suites import Suite, row_name
from . import budget, code, hlo, layout, lines, merge
from .pattern import Check, printable

_SEVERAL_DEVICES = re.compile(r"num_partitions|replica|sharding")

# For each row and each command with generated limits, the figures of each section.
Measurements = list[list[list[dict[str, int]]]]


class CannotRun(UsageError):
    """The file's generated lines come in part from RUN lines that do not run here."""


class Input(NamedTuple):
    """One call of FileCheck."""

    arguments: list[str]
    prefixes: list[str]
    data: bytes


class Refreshed(NamedTuple):
    text: str
    complaint: str  # FileCheck's, if the new text still fails.


def refreshed(suite: Suite, rows: list[Any], text: str, level: str) -> Refreshed:
    path = rows[0].getSourcePath()
    inputs, measurements = _observe(suite, rows, text)
    ours = layout.generated_prefixes(text, LitFile(text).prefixes)
    sections = layout.sections(layout.with_level(text, level))
    end = layout.line_end(text)
    if level == "budget":
        sections[0] = _with_budgets(sections[0], measurements, text, end)
    else:
        _require_every_prefix(text, inputs)
        for number, section in enumerate(sections):
            old = [at for at, line in enumerate(section) if layout.prefix_of(line) in ours]
            open_ = [each for each in inputs if _is_ours_to_check(each, section, ours)]
            runs = list(_runs(open_, (number, len(sections)), level == "full", path))
            sections[number] = layout.replaced(section, old, _lines(runs), end)
    new = "".join(line for section in sections for line in section)
    command = finder.find_filecheck().command
    return Refreshed(new, "".join(_complaint(command, new, each, path) for each in inputs))


def checks_for(output: str, full: bool) -> list[Check]:
    output = printable(output)
    if len(re.findall(r"(?m)^HloModule ", output)) == 1 and output.startswith("HloModule "):
        return hlo.checks(output, full)
    return ([] if full else code.checks(output)) or lines.checks(output)


def _observe(suite: Suite, rows: list[Any], text: str) -> tuple[list[Input], Measurements]:
    """What FileCheck was given, and each row's figures for each command with generated limits."""
    inputs, measurements = [], []
    ours = (each.value for each in LitFile(text).keywords("RUN") if each.lead == "/// ")
    limits = re.findall(r"--expect='([^']*)'", "".join(ours))
    for row in rows:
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
            reason = trial.failure() or trial.last_run_line()[2] or trial.output.strip()
            raise CompileError(str(reason))
        for event in trial.events_with("input"):
            prefixes = prefixes_in(event["arguments"])
            if "%{prefixes}" in text and (name := row_name(row)) and {*prefixes} <= {"CHECK", name}:
                # It names only those of the two that have checks so far.
                prefixes = ["CHECK", name]
            data = event["input"].encode(errors="surrogateescape")
            inputs.append(Input(event["arguments"], prefixes, data))
        measurements.append([each["figures"] for each in trial.events_with("figures")])
    return inputs, measurements


def _is_ours_to_check(given: Input, section: list[str], ours: set[str]) -> bool:
    """Where people have written a run's checks, and we have not, we add none."""
    if ours.intersection(given.prefixes, map(layout.prefix_of, section)):
        return True
    found = LitFile("".join(section)).directives(given.prefixes)
    return all(kind == "NOT" for _, _, kind in found)


def _require_every_prefix(text: str, inputs: list[Input]) -> None:
    generated = {layout.prefix_of(line) or "" for line in text.splitlines()}
    seen = {prefix for each in inputs for prefix in each.prefixes}
    for prefix in sorted(generated.intersection(LitFile(text).prefixes) - seen):
        raise CannotRun(f"the RUN line for the prefix {prefix} does not run here")


def _runs(
    inputs: list[Input], place: tuple[int, int], full: bool, path: str
) -> Iterator[merge.FileCheckRun]:
    number, count = place
    for each in inputs:
        outputs = split_files.outputs(each.data)
        if len(outputs) != count and number:
            continue  # Output that is not in parts is checked as a whole.
        output = outputs[number] if len(outputs) == count else each.data
        # The test's own path, as in an error message, is different in every clone.
        checks = checks_for(output.decode(errors="replace").replace(path, "\0"), full)
        if not checks:
            raise UsageError("a RUN line gives FileCheck no text to check; mend that line")
        yield merge.FileCheckRun(each.prefixes, checks)


def _lines(runs: list[merge.FileCheckRun]) -> list[str]:
    try:
        families = merge.merged(runs)
    except merge.Conflict as conflict:
        raise UsageError(
            f"RUN lines or rows with the prefixes {', '.join(conflict.args[0])} print different "
            "things; give each a prefix of its own as well, as in --check-prefixes=CHECK,OWN"
        ) from None
    written: list[str] = []
    for family in families:
        width = max((len(prefix + each.kind) for prefix, each in family), default=0)
        if written:
            written.append("///")
        for prefix, (kind, pattern) in family:
            written.append(f"/// {prefix + kind + ':':<{width + 1}} {pattern}".rstrip())
    return written


def _with_budgets(section: list[str], measurements: Measurements, text: str, end: str) -> list[str]:
    """Each run of generated RUN lines ends the command that was measured in the same turn."""
    groups: list[list[int]] = []
    for at, line in enumerate(section):
        if layout.prefix_of(line) == "RUN":
            earlier = "".join(section[groups[-1][-1] : at]) if groups else ""
            runs = LitFile(earlier).keywords("RUN")
            if not runs or not all(each.value.endswith("\\") for each in runs):
                groups.append([])
            groups[-1].append(at)
    if not groups or any(len(row) != len(groups) for row in measurements):
        raise UsageError(
            "at level budget, each hlo-opt --stage=stats command must end in '/// RUN:' lines "
            "of limits; write the test with hlo-lit new --level=budget"
        )
    for turn, group in reversed(list(enumerate(groups))):
        measured = [each for row in measurements for each in row[turn]]
        earlier = "".join(section[at] for at in group)
        several = bool(_SEVERAL_DEVICES.search(text))
        *first, last = budget.options(measured, earlier, several)
        goes_on = " \\" if section[group[-1]].rstrip().endswith("\\") else ""
        new = [*(f"/// RUN:   {each} \\" for each in first), f"/// RUN:   {last}{goes_on}"]
        section = layout.replaced(section, group, new, end)
    return section


def _complaint(command: list[str], text: str, given: Input, path: str) -> str:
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
