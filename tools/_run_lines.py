"""The compiles that an input stands for: a module with flags, or what a test's RUN lines do."""

import argparse
import copy
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from hlo_lit import UsageError, _command_line, _flags, _platforms

from . import _parallel

# These shape what hlo-opt prints or checks, and not the compile.
_OUTPUT_ONLY = re.compile(r"--(o|expect|json|print-[\w-]+|emit-proto|xla_dump_to)(=.*)?", re.DOTALL)


class Compile(NamedTuple):
    path: str
    flags: tuple[str, ...]
    section: int | None = None  # In a split file.

    def adding(self, flags: Sequence[str]) -> "Compile":
        """With these flags after its own. An option among them replaces one of the same name, and
        a platform or a target makes way for one that it does not fit."""
        own, given = (_command_line.parse(each).values for each in (self.flags, flags))
        options = {_flags.name_of(each) for each in flags} & set(_command_line.OPTIONS)
        platform, target = ((own | given).get(each, "").lower() for each in ("platform", "target"))
        owner = next((each for each in _platforms.COMPILERS if target in each.targets()), None)
        if owner and platform and platform not in (owner.name, owner.maker and "gpu"):
            if "platform" not in given and "target" in given:
                options, flags = options | {"platform"}, [f"--platform={owner.name}", *flags]
            elif "platform" in given:
                options.add("target")
        kept = (each for each in self.flags if _flags.name_of(each) not in options)
        return self._replace(flags=(*kept, *flags))

    def without(self, option: str) -> "Compile":
        return self._replace(flags=tuple(f for f in self.flags if _flags.name_of(f) != option))

    def command(self, *more: str) -> str:
        """For a shell. On a split file it compiles every section."""
        return in_environment(shlex.join(["hlo-opt", self.path, *self.adding(more).flags]))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--run",
        dest="call",
        type=_parallel.positive,
        metavar="N",
        help="in a test, take the Nth call of hlo-opt instead of the first",
    )
    parser.add_argument(
        "--section", type=_parallel.positive, metavar="N", help="in a split file, the Nth module"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.set_defaults(rest=[])


def in_environment(command: str) -> str:
    flags = os.environ.get("XLA_FLAGS")
    return f"XLA_FLAGS={shlex.quote(flags)} {command}" if flags else command


def check_flags(flags: Sequence[str]) -> None:
    if words := _command_line.parse(flags).inputs:
        raise UsageError(f"'{words[0]}' after '--' is no flag; write --name=value")
    for flag in flags:
        if flag == "--json":
            raise UsageError("--json stands among the flags for hlo-opt; put it before them")
        if _OUTPUT_ONLY.fullmatch(flag) or re.match(r"--(list-|help|version)|-h$", flag):
            raise UsageError(f"{flag} would have no effect among the flags for hlo-opt; drop it")


def compiles(input_: str, options: argparse.Namespace) -> list[Compile]:
    """There are several for a test with several rows or calls, unless the input picks one."""
    path, row = input_, None
    if not os.path.exists(path) and os.path.isfile(path.rpartition("@")[0]):
        path, _, row = path.rpartition("@")
    if not os.path.isfile(path):
        cause = "it is not a plain file" if os.path.exists(path) else "there is no such file"
        raise UsageError(f"cannot read {path}: {cause}; give the path of a module or a test")
    if not _is_test(path):
        if row or options.call:
            choice = f"@{row}" if row else "--run"
            raise UsageError(f"{path} has no RUN line, so {choice} has nothing to pick; drop it")
        flags = ("--split-input-file",) if options.section else ()
        return [Compile(path, flags, options.section)]

    found = []
    for calls in _calls_by_row(path, row):
        if options.call and options.call > len(calls):
            raise UsageError(
                f"{path} has {len(calls)} calls of hlo-opt on a file, so --run={options.call} "
                "picks none; give a lower number"
            )
        found += calls[options.call - 1 : options.call] if options.call else calls
    if not found:
        raise UsageError(
            f"no RUN line of {path} calls hlo-opt on a file; save the module without RUN lines, "
            "and give its flags after '--'"
        )
    return [each._replace(section=options.section) for each in dict.fromkeys(found)]


def _is_test(path: str) -> bool:
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return any(re.match(r"\s*//\s*RUN:", line) for line in file)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}; check the file") from None


def _calls_by_row(path: str, row: str | None) -> Iterator[list[Compile]]:
    from . import _test_subjects

    _test_subjects.rows_of(path, row)
    for test in _test_subjects.suite_of(path).tests:
        if not row or test.row.name == row:
            try:
                calls = (_call_in(words) for words in commands(test, path))
                yield [each for each in calls if each]
            except ValueError as error:
                raise UsageError(f"{path}: {error}; mend the test") from None


def commands(test: Any, path: str) -> Iterator[list[str]]:
    """The words of each command in the RUN lines, by lit's own substitution and shell parser."""
    import lit.ShUtil
    import lit.TestRunner as runner

    test = copy.copy(test)
    test.getSourcePath = lambda: os.path.abspath(path)
    test.config.test_format.prepare(test)
    script = runner._parseKeywords(path)["RUN:"]
    substitutions = runner.getDefaultSubstitutions(test, *runner.getTempPaths(test))
    # A path with spaces stays one word, whether or not the line quotes it.
    folder = os.path.dirname(os.path.abspath(path))
    masks = {"\ue000": path, "\ue001": folder}
    mask_of = {"%s": "\ue000", "%S": "\ue001", "%p": "\ue001"}
    substitutions = [(key, mask_of.get(key, value)) for key, value in substitutions]
    features = dict.fromkeys(test.config.available_features, True)
    limit = test.config.recursiveExpansionLimit
    for line in runner.applySubstitutions(script, substitutions, features, limit):
        text = re.sub(r"^\s*%dbg\([^)]*\)", "", line)
        pending = [lit.ShUtil.ShParser(text).parse()] if text.strip() else []
        while pending:
            part = pending.pop()
            if isinstance(part, lit.ShUtil.Seq):
                pending += part.rhs, part.lhs
                continue
            for command in part.commands:
                inputs = [target for kind, target in command.redirects if kind == ("<",)]
                words = (getattr(each, "pattern", each) for each in (*command.args, *inputs))
                yield [word.translate(str.maketrans(masks)) for word in words]


def _call_in(words: list[str]) -> Compile | None:
    """What follows `not` or `env` counts. A call that reads a pipe, or a file made on the way,
    does not."""
    if "hlo-opt" not in words:
        return None
    at = words.index("hlo-opt")
    paths = [each for each in words[at + 1 :] if not each.startswith("-")]
    if len(paths) != 1 or not os.path.isfile(paths[0]):
        return None
    settings = [each.partition("=")[2] for each in words[:at] if each.startswith("XLA_FLAGS=")]
    inherited = _flags.split_environment(settings[-1]) if settings else []
    flags = (each for each in (*inherited, *words[at + 1 :]) if each.startswith("--"))
    return Compile(paths[0], tuple(each for each in flags if not _OUTPUT_ONLY.fullmatch(each)))
