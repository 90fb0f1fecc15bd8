"""FileCheck as tests call it. In a split file, each section's checks see its own output alone."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

from .._model import LitFile, prefixes_in
from . import empty_stages, near_miss

_OUTPUT_SEPARATOR = re.compile(rb"(?m)^// -----\n")


class SectionVerdict(NamedTuple):
    section: int  # From 1, or 0 for the file as a whole.
    status: int
    explanation: bytes


def outputs(data: bytes) -> list[bytes]:
    """Each section's part of what hlo-opt printed. With --json, that is a line."""
    is_json = re.fullmatch(rb'(?:\{"[^\n]*+(?<=\})\n)++', data)
    return data.splitlines(keepends=True) if is_json else _OUTPUT_SEPARATOR.split(data)


def check(
    command: Sequence[str], arguments: Sequence[str], test_file: str, data: bytes | None = None
) -> list[SectionVerdict]:
    """Run FileCheck on `data` or its input, once for each section where that has as many parts."""

    def run(section: int, given: Sequence[str], data: bytes) -> SectionVerdict:
        def on(text: bytes) -> subprocess.CompletedProcess[bytes]:
            return subprocess.run([*command, *given], input=text, capture_output=True)

        done = on(data)
        if not done.returncode and empty_stages.proves_nothing(
            data, lambda other: not on(other).returncode
        ):
            return SectionVerdict(section, 1, f"{empty_stages.EXPLANATION}:\n".encode() + data)
        return SectionVerdict(section, done.returncode, explained(done.stdout + done.stderr, data))

    def explained(said: bytes, data: bytes) -> bytes:
        if "dump-input" in " ".join([*arguments, os.environ.get("FILECHECK_OPTS", "")]):
            return said
        whole = os.fsdecode(said)
        short = near_miss.condensed(whole, os.fsdecode(data))
        # An XFAIL-REASON may quote a line of the dump.
        reasons = (each.value for each in file.keywords("XFAIL-REASON"))
        return said if any(e in whole and e not in short for e in reasons) else os.fsencode(short)

    prefixes = prefixes_in(arguments)
    if data is None:
        arguments, data = input_of(arguments)
    file = LitFile.read(test_file)
    parts, printed = file.sections(), outputs(data)
    unused = set(prefixes) - {each.prefix for each in file.directives(prefixes)}
    excused = unused != set(prefixes) and any("allow-unused-prefixes" in each for each in arguments)
    # An error message, or output that went through a filter, has no parts to keep apart.
    if (
        test_file not in arguments
        or len(printed) != len(parts)
        or len(parts) == 1
        or (unused and not excused)
    ):
        return [run(0, arguments, data)]

    verdicts = []
    with tempfile.TemporaryDirectory() as folder:
        alone = Path(folder, "checks")
        given = [str(alone) if each == test_file else each for each in arguments]
        given = [each for each in given if "allow-unused-prefixes" not in each]
        for number, (part, output) in enumerate(zip(parts, printed, strict=True), start=1):
            # Blank lines stand for the earlier sections, so that line numbers stay the file's.
            checks = "\n" * (part.first_line - 1) + part.text
            has_checks = bool(part.directives(prefixes))
            if has_checks or re.search(rf"\b({'|'.join(map(re.escape, prefixes))})[-_{{]", checks):
                # FileCheck judges what may be a malformed directive, and needs one that is not.
                if not has_checks:
                    checks += f"\n{prefixes[0]}: {{{{^}}}}\n"
                alone.write_text(checks, encoding="utf-8", errors="surrogateescape")
                verdict = run(number, [*given, "--allow-unused-prefixes"], output)
                if not has_checks and verdict.status in (0, 1):
                    continue
                line = part.first_line if number == 1 else part.first_line + 1
                heading = f"{test_file}:{line}: in section {number}:\n"
                explanation = verdict.explanation.replace(
                    os.fsencode(alone), os.fsencode(test_file)
                )
                verdicts.append(verdict._replace(explanation=os.fsencode(heading) + explanation))
    # A pattern that must appear nowhere applies to the sections without checks as well.
    if any("implicit-check-not" in each for each in arguments):
        verdicts.append(run(0, arguments, data))
    return verdicts


def main() -> NoReturn:
    command, test_file = json.loads(os.environ["HLO_LIT_SECTIONS"])
    failures = [each for each in check(command, sys.argv[1:], test_file) if each.status]
    sys.stderr.buffer.write(b"".join(each.explanation for each in failures))
    sys.stderr.flush()
    if any(each.status < 0 for each in failures):
        signal.raise_signal(signal.SIGKILL)
    sys.exit(max((each.status for each in failures), default=0))


def input_of(arguments: Sequence[str]) -> tuple[list[str], bytes]:
    """The text to check, and the arguments without the one that names it."""
    for index, argument in enumerate(arguments):
        if found := re.fullmatch(r"--?input-file(?:=(.*))?", argument):
            end = index + (1 if found[1] is not None else 2)
            path = found[1] if found[1] is not None else "".join(arguments[index + 1 : end])
            if os.path.isfile(path):
                return [*arguments[:index], *arguments[end:]], Path(path).read_bytes()
    return list(arguments), sys.stdin.buffer.read()
