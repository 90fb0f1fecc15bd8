"""hlo-lit new: writes a complete test from a module."""

import argparse
import contextlib
import os
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path

from hlo_lit._base.errors import CompileError, Error, UsageError
from hlo_lit._base.files import write_whole
from hlo_lit._base.section import SEPARATOR
from hlo_lit._platforms.cpu import DEFAULT_CPU, HOST
from hlo_lit._request.compile import Compile
from hlo_lit._request.options import AUTO_LAYOUT_FLAG
from hlo_lit._request.settings import Settings
from hlo_lit._resolve import resolve
from hlo_lit._resolve.inputs import CAPTURED

from .._cli.messages import trying_to, warn
from .._cli.options import add_output
from .._generate import commands, failing, layout, module, refresh
from .._harness import placing
from .._harness.findings import findings_in
from .._harness.suites import DRAFT, Suite, is_in_a_suite
from .._invoke import opt

_MOST_PINNED = 100_000  # Elements of a constant.
_WAIVER = "// AUDIT-OK: unoptimized, the claim is that the compiler leaves this as it is."
# For a figure that has no upper bound, and so no limit.
_UNBOUNDED = {
    "total_bytes_accessed": "the totals for one call have no limits; if XLA does not know a loop's "
    "trip count, pass -- --max_trip_count=N",
    "temp_bytes": "memory has no limits, as only a GPU can size a library's workspace; "
    "pass -- --max_workspace_bytes=N",
    "flops": "flops has no limit; --explain=flops says why",
}
_THIS_HOST = (
    "the dump does not name its CPU, so the test has --target=host and may fail on another "
    "machine; to pin one, pass -- --target=avx2"
)
_UNCHANGED = "the compiler changes nothing that these checks pin, so that is their claim"

# A test, warnings about it, and the sizes of the constants whose values it does not pin.
_Written = tuple[str, list[str], list[int]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s INPUT -o TEST [--level LEVEL | --failing] [--force] [-- OPTIONS]"
    parser.epilog = "After '--', --platform, --target and --stage may be repeated or hold lists."
    parser.add_argument("input", metavar="INPUT", help="anything that hlo-opt reads, or -")
    add_output(parser, "TEST", "the file to write")
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument("--failing", action="store_true", help="pin a compile that fails, as XFAIL")
    kinds.add_argument(
        "--level",
        choices=layout.LEVELS,
        default=layout.LEVELS[0],
        help="pin the structure (the default), every line, or figures with headroom",
    )
    parser.add_argument("--force", action="store_true", help="replace TEST if it exists")
    parser.set_defaults(rest=[])


def run(options: argparse.Namespace) -> int:
    test = Path(options.output)
    if os.path.isdir(test) or test.suffix != ".hlo":
        raise UsageError(f"lit and pytest would not find {test}; name a file that ends in .hlo")
    if os.path.lexists(test) and not options.force:
        raise UsageError(f"{test} exists; pass --force to replace it, or use hlo-lit update")
    level = "failing" if options.failing else options.level
    plan = commands.plan(options.input, options.rest, level, test.parent)
    plan = plan._replace(chips=[_for_any_host(each, test) for each in plan.chips])
    unconverted = opt.unconvertible(plan.chips[0]) if options.failing else None
    modules = [] if unconverted else module.sections(plan)
    is_named = plan.chips[0].value_of(AUTO_LAYOUT_FLAG) is not None
    if not is_named and any(map(module.leaves_layouts_open, modules)):
        plan = plan._replace(chips=[e.with_flags(f"--{AUTO_LAYOUT_FLAG}=true") for e in plan.chips])
    body = unconverted or f"\n{SEPARATOR}\n\n".join(map(str, modules))

    def completed(plan: commands.RunLinePlan) -> _Written:
        if options.failing:
            lines = failing.run_lines(plan)
            with _draft("\n".join([*lines, "", body]), test, options.input) as (_, suite):
                lines += failing.expectation(suite, options.input)
            return "\n".join([*lines, failing.NOTE, "", body]), [], []
        header = "\n".join([*plan.header(options.level), layout.note(options.level)])
        return _completed(f"{header}\n\n{body}", test, options.level, options.input)

    writing = trying_to(f"write {test}", "name another place")
    with writing, placing.beside(test, plan.chips, options.force) as place:
        plan = plan._replace(place=place)
        text, warnings, elided = completed(plan)
        if elided:
            if max(elided) > _MOST_PINNED or any(map(module.leaves_constants_open, modules)):
                warnings.append(layout.UNPINNED)
            else:
                text, warnings, _ = completed(plan._replace(whole_constants=True))
        if level == "budget" and "'kernels" in text:
            keys = plan.chips[0].request.measurable(_UNBOUNDED)
            warnings += (_UNBOUNDED[key] for key in keys if f"'{key}<=" not in text)
        write_whole(test, text.encode(errors="surrogateescape"))
    for copy in place.copies.values():
        print(f"Wrote {copy}, which the test needs of the dump.")
    for warning in warnings:
        warn(f"{test}: {warning}")
    if not is_in_a_suite(test):
        print(f"It is in no suite yet; make one with: hlo-lit init {shlex.quote(str(test.parent))}")
    print(f"Wrote {test}. Read its checks, then run it with: lit -v {shlex.quote(str(test))}")
    return 0


def _for_any_host(chip: Compile, test: Path) -> Compile:
    """A test should give the same verdict on every machine."""
    if chip.target != HOST or "target" not in chip.origins:
        return chip
    if CAPTURED.encode() in chip.sections[0].data or chip.file.endswith(".mlirbc"):
        return resolve(chip, Settings({"target": DEFAULT_CPU}))
    warn(f"{test}: {_THIS_HOST}")
    return chip


@contextlib.contextmanager
def _draft(text: str, test: Path, input_: str) -> Iterator[tuple[Path, Suite]]:
    """It stands where the test will, so that %S is the same."""
    with tempfile.NamedTemporaryFile(dir=test.parent, suffix=DRAFT) as file:
        draft = Path(file.name).absolute()
        draft.write_bytes(text.encode(errors="surrogateescape"))
        try:
            yield draft, Suite([str(draft)])
        except Error as error:
            raise type(error)(str(error).replace(str(draft), input_)) from None


def _completed(skeleton: str, test: Path, level: str, input_: str) -> _Written:
    """The test with its checks, and what the audit makes of it."""
    with _draft(skeleton, test, input_) as (draft, suite):
        try:
            text, complaint, elided = refresh.refreshed(suite, suite.tests, skeleton, level)
        except CompileError as error:
            raise CompileError(f"{error}\n  If XLA is at fault, --failing pins that.") from None
        if complaint:
            raise CompileError(
                f"{input_}: FileCheck fails the checks for it; try another --level:\n"
                + complaint.replace(str(draft), str(test))
            )
        draft.write_bytes(text.encode(errors="surrogateescape"))
        findings = findings_in(suite, suite.tests)
    lines = text.split("\n")
    warnings = [each["message"] for each in findings if each["kind"] != "unoptimized"]
    for each in reversed(findings):
        if each["kind"] == "unoptimized":
            lines.insert(each["line"] - 1, _WAIVER)
            warnings.append(_UNCHANGED)
    return "\n".join(lines), list(dict.fromkeys(warnings)), elided
