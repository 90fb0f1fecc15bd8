"""FileCheck by way of the filecheck package, for hosts where LLVM's does not run.

The package passes some checks that LLVM's FileCheck fails. Where that can be told from the
command line or the check file, we refuse; the rest is why its verdicts are called weaker.
"""

import argparse
import re
import signal
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from ..._base.errors import Error, UsageError
from ..._base.files import read_text

_SUFFIX = re.compile(r"(-(NEXT|SAME|NOT|DAG|LABEL|EMPTY|COUNT-[1-9]\d*))?(\{LITERAL\})?")
_REGEX = re.compile(r"\{\{(.*?)(?:\}\}|$)|\[\[\$?\w+:(.*?)(?:\]\](?!\])|$)")

# What the package reads differently from LLVM, in a pattern and in a regular expression.
_IN_PATTERN = {
    r"\[\[[#@]": "numeric variables and @LINE",
    r"\}\}\}": "'}}}'",
    r" \{\{ ": "a space before a regular expression that starts with one",
}
_IN_REGEX = {
    r"\\[A-Za-z]": "escapes such as \\d, which POSIX does not have",
    r"\(\?|[*+?]\?": "Python's extensions to regular expressions",
    r"^$|^\{|(?<!\\)\},\{": "a malformed regular expression",
    r"(?<!\\)\(.*(?<!\\)\(": "more than one group in a regular expression",
}


class _StrictArguments(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; the filecheck package would ignore or misread it")


def main() -> None:
    try:
        sys.exit(_check(sys.argv[1:]))
    except Error as error:
        print(f"FileCheck (Python stand-in): error: {error}", file=sys.stderr, flush=True)
        # By a signal, so that `not FileCheck` does not take a refusal for a mismatch.
        signal.raise_signal(signal.SIGKILL)


def _check(arguments: list[str]) -> int:
    from filecheck.options import parse_argv_options

    from .matcher import StrictMatcher

    options = _parse(arguments)
    prefixes = [each for value in options.prefixes or ["CHECK"] for each in value.split(",")]
    text = read_text(options.check_file, "the check file")
    used = _review(text, options.check_file, prefixes)
    unused = [prefix for prefix in prefixes if prefix not in used]
    if not used or (unused and not options.allow_unused_prefixes):
        raise UsageError(f"{options.check_file}: no check has the prefix '{unused[0]}:'")

    if options.input_file == "-":
        data = sys.stdin.buffer.read()
    else:
        data = read_text(options.input_file, "--input-file").encode()
    if not data and not options.allow_empty:
        print("FileCheck: error: the input is empty", file=sys.stderr)
        return 2
    # As LLVM does. The package also overlooks a last line that has no end.
    content = data.decode(errors="replace").replace("\r\n", "\n").removesuffix("\n") + "\n"
    if not options.strict_whitespace:
        content = re.sub(r"[ \t]+", " ", content)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "input").write_text(content, encoding="utf-8")
        passed_on = [
            options.check_file,
            f"--input-file={folder}/input",
            f"--check-prefixes={','.join(prefixes)}",
            "--allow-empty",
            *(["--strict-whitespace"] if options.strict_whitespace else []),
            *(f"-D{definition}" for definition in options.definitions),
        ]
        try:
            plain = StrictMatcher.from_opts(parse_argv_options(["filecheck", *passed_on]))
            return int(StrictMatcher(plain.opts, plain.file, plain.operations).run())
        except Exception as error:
            raise UsageError(
                f"{options.check_file}: the filecheck package failed on it ({error!r}); "
                "put LLVM's FileCheck on PATH"
            ) from None


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = _StrictArguments(add_help=False, allow_abbrev=False)
    parser.add_argument("check_file")
    parser.add_argument("--check-prefix", "--check-prefixes", dest="prefixes", action="append")
    parser.add_argument("--input-file", default="-")
    parser.add_argument("--dump-input")
    parser.add_argument("-D", dest="definitions", action="append", default=[])
    for switch in ("--strict-whitespace", "--allow-empty", "--allow-unused-prefixes"):
        parser.add_argument(switch, action="store_true")
    # LLVM takes one dash as well as two.
    return parser.parse_args([re.sub(r"^-(?=[a-z]{2})", "--", each) for each in arguments])


def _review(text: str, file: str, prefixes: list[str]) -> set[str]:
    """The prefixes that have checks. Refuses a check that the package would get wrong."""
    if len(set(prefixes)) < len(prefixes):
        raise UsageError(f"a prefix is given twice in {','.join(prefixes)}")
    any_prefix = "|".join(map(re.escape, sorted(prefixes, key=len, reverse=True)))
    directive = re.compile(rf"(?<![-\w])(COM|RUN|{any_prefix})([-_][-\w]+)?(\{{[^{{}}]*\}})?:(.*)")
    used, kinds = set(), set[str]()
    for number, line in enumerate(text.split("\n"), start=1):
        found = directive.search(line)
        if not found or (found[1] in ("COM", "RUN") and not found[2]):
            continue
        suffix = (found[2] or "") + (found[3] or "")
        if found[1] not in prefixes or not re.match(
            r"$|\{|[-_](NEXT|SAME|NOT|DAG|LABEL|EMPTY|COUNT)", suffix
        ):
            continue  # Another prefix, such as CHECK-SM90.
        kind = (found[2] or "")[1:]
        problems = list(_problems(kind, found[4].strip(), kinds))
        if not _SUFFIX.fullmatch(suffix):
            problems.append(f"the directive '{found[1]}{suffix}:'")
        if re.match(rf"(?>.*?(COM|RUN)).*({any_prefix})", line):
            problems.append("COM or RUN on the line of a check, which it takes for a comment")
        if problems:
            raise UsageError(
                f"{file}:{number}: the filecheck package mishandles {problems[0]}; "
                "reword the check, or put LLVM's FileCheck on PATH"
            )
        used.add(found[1])
        kinds.add(kind)
    return used


def _problems(kind: str, pattern: str, earlier: set[str]) -> Iterator[str]:
    if kind in ("NEXT", "SAME", "EMPTY") and earlier <= {"DAG", "NOT"}:
        yield f"-{kind} with no plain check before it"
    if kind == "EMPTY" and pattern:
        yield "-EMPTY with a pattern"
    if kind == "LABEL" and re.search(r"\[\[\$?\w+[]:]", pattern):
        yield "a variable in a -LABEL"
    if kind == "NEXT" and re.match(r"\[\[\$?\w+:", pattern):
        yield "a -NEXT that starts with a capture"
    if kind == "NOT" and pattern.startswith("{{^"):
        yield "'^' in a -NOT"
    yield from (what for shape, what in _IN_PATTERN.items() if re.search(shape, pattern))
    for anonymous, captured in _REGEX.findall(pattern):
        regex = anonymous or captured
        yield from (what for shape, what in _IN_REGEX.items() if re.search(shape, regex))
        if re.search(r"(?<!\\)\|", captured):
            yield "'|' in a capture, where POSIX takes the longest match"
