"""Feeds our parsers mutated text, and reports each exception that is no refusal, and each stall.

    python scripts/fuzz_parsers.py [--seconds N] [--seed N] [PARSER...]

Some mutations repeat a few characters up to 64 KB, on which a pattern that backtracks stalls.
Keep what this finds in tests/input/test_parser_limits.py.
"""

import argparse
import random
import re
import signal
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from hlo_lit import Error, Pipeline
from hlo_lit._hlo import hlo_text, shardings, syntax
from hlo_lit._input import source
from hlo_lit._request import budget, debug_flags, device_options
from hlo_lit.testing._filecheck import fallback
from hlo_lit.testing._lit import features, format
from hlo_lit.testing._model import LitFile, prefixes_in
from hlo_lit.tools._harness import lint

_ROOT = Path(__file__).parents[1]
_LONG = 1 << 16
_STALL_SECONDS = 1.0
_WORDS = (
    *" \t\n\r\0\\\"'`~%@*?,;:=<>()[]{}-09é\ufeff\u2028\u0663",
    *("//", "/*", "*/", "// -----\n", "```", "{{", "}}", "[[", "]]", "\x1b[", "-> ", "9" * 5000),
)


class _Parser(NamedTuple):
    read: Callable[[str], object]
    seeds: list[str]


class _Stall(Exception):
    pass


def _pipeline(text: str) -> None:
    parsed = Pipeline.parse(text)
    assert str(Pipeline.parse(str(parsed))) == str(parsed)


def _clean_up(text: str) -> None:
    for section in source.sections(text.encode(), "input", "hlo", split="// ---" in text):
        syntax.states_entry_layout(section)
        shardings.shardy_meshes(text)
        section = syntax.without_tpu_layouts(section, lambda _: None)
        reviewed = syntax.review(section, lambda _: None)
        assert reviewed.count(b"\n") == section.data.count(b"\n")


def _test_lines(text: str) -> None:
    try:
        format._refuse_what_lit_would_misread(LitFile(text), text.encode())
        rows = (file := LitFile(text)).rows()
    except ValueError as error:
        assert "; " in str(error), "a refusal gives the next step"
        return
    for row in rows[:3]:
        format._substitutions(row, file)
    features.version_ranges(text, {"jaxlib": "0.12.1"})
    file.directives(prefixes_in(text.split()))
    list(lint.findings(file))
    fallback._review(text, "test", ["CHECK"])


def _printed_hlo(text: str) -> None:
    module = hlo_text.parse(text)
    str(module)
    for computation in module.computations:
        computation.root.callees()


def _parsers() -> dict[str, _Parser]:
    inputs = [each.read_text()[:1500] for each in sorted(_ROOT.glob("tests/inputs/*.txt"))]
    sharded = "ENTRY e { x = f32[8] parameter(0), sharding={devices=[2,1]<=[2]}, a=mesh<[x=2]> }"
    tests = [
        "".join(re.findall(r"//.*\n", each.read_text())[:12])
        for each in sorted(_ROOT.glob("testsuite/**/*.hlo"))
    ]
    return {
        "pipeline": _Parser(_pipeline, ["a, b@2*3", "outer(a*, in ner(b,c)*<=5\n d)*2 "]),
        "expect": _Parser(budget.parse, ["temp_bytes <= 4 KiB", "copies==0 "]),
        "assignment": _Parser(
            device_options.parse_assignment, ["0,1;2,3", "[[0, 1] , [2,3]]", "{{0}}"]
        ),
        "flags": _Parser(
            lambda text: debug_flags.split_environment(f"--{text}"), ["a='b c' --d=\"e\""]
        ),
        "clean-up": _Parser(_clean_up, [*inputs, *[sharded] * 4]),
        "test-lines": _Parser(_test_lines, tests),
        "printed-hlo": _Parser(_printed_hlo, [each for each in inputs if each.startswith("HloM")]),
    }


def _mutate(seeds: list[str], chance: random.Random) -> str:
    text = chance.choice(seeds)
    for _ in range(chance.randint(0, 4)):
        at, other = chance.randint(0, len(text)), chance.choice(seeds)
        start = chance.randint(0, len(other))
        piece = chance.choice(["", chance.choice(_WORDS), other[start : start + 20]])
        text = text[:at] + piece + text[at + chance.choice([0, 0, 1, 5]) :]
    if chance.random() < 0.2:
        at = chance.randint(0, len(text))
        piece = chance.choice([chance.choice(_WORDS), text[at : at + chance.randint(1, 12)] or " "])
        rest = chance.choice([text[at:], "!" + text[at:], ""])
        text = text[:at] + piece * (_LONG // len(piece)) + rest
    return text


def _fuzz(name: str, parser: _Parser, seconds: float, chance: random.Random) -> int:
    found, runs = set(), 0
    deadline = time.process_time() + seconds
    while time.process_time() < deadline:
        text = _mutate(parser.seeds, chance)
        runs += 1
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, _STALL_SECONDS)
            try:
                parser.read(text)
            finally:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        except Error:
            pass
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [each for each in frames if re.search("/(hlo_lit|runner|tools)/", each.filename)]
            last = (ours or frames[1:])[-1 if ours else 0]
            site = f"{type(error).__name__} at {Path(last.filename).name}:{last.lineno}"
            if site not in found:
                found.add(site)
                short = re.sub(r"(?s)(.{1,12}?)\1{30,}", r"<\1>...", text)
                middle = max(short.find(">...") - 100, 0)
                print(f"{name}: {site}: {short[middle : middle + 200]!r}", flush=True)
    print(f"{name}: {runs} inputs, {len(found)} faults", flush=True)
    return len(found)


def _stall(*_: object) -> None:
    raise _Stall


def main() -> int:
    parsers = _parsers()
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="PARSER", help=", ".join(parsers))
    parser.add_argument("--seconds", type=float, default=25, help="of CPU time for each parser")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    signal.signal(signal.SIGVTALRM, _stall)
    faults = sum(
        _fuzz(name, parsers[name], options.seconds, random.Random(options.seed))
        for name in options.names or parsers
    )
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
