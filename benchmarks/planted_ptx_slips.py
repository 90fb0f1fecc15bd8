"""Plants one slip at a time in XLA's PTX, and counts those that hlo-lit run --ptx catches.

    python benchmarks/planted_ptx_slips.py 300 [--seed S] [--keep FOLDER]

The kernels are those of kernels.hlo, for the A100 and the H100. The kinds of slip take turns, and
each is planted in a module and at a line drawn at random. Some slips change no result, so read
those that --keep writes out.
"""

import argparse
import collections
import itertools
import random
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hlo_lit._base.errors import Error
from hlo_lit._client import attempt
from hlo_lit._execute.run_request import PtxFile, RunRequest
from hlo_lit._input import source
from hlo_lit._request import settings
from hlo_lit._request.compile import Compile
from hlo_lit._resolve import Input, resolve
from hlo_lit.tools._cli import parallel
from hlo_lit.tools._cli.options import add_jobs
from hlo_lit.tools._invoke import opt
from hlo_lit.tools._invoke.running import ModuleRun

TARGETS = ("a100_pcie_80", "h100_sxm")
_OPPOSITES = {"add": "sub", "and": "or", "min": "max", "setp.lt": "setp.le", "setp.gt": "setp.ge"}
_OPPOSITES |= {"setp.eq": "setp.ne", "shl.b": "shr.u"}
_OPCODES = _OPPOSITES | {new: old for old, new in _OPPOSITES.items()}
_OPCODES |= {"mul.lo": "add", "mul.rn": "add.rn", "xor": "and"}
_OPCODES |= {"shfl.sync.down": "shfl.sync.up", "shfl.sync.bfly": "shfl.sync.up"}
_GUARD = r"^\s*(?:@!?%\w+\s+)?"


class Slip(NamedTuple):
    kind: str
    compile: Compile
    lines: list[str]
    at: int
    new: str


def _opcode(line: str) -> Iterator[str]:
    if found := re.match(rf"{_GUARD}({'|'.join(map(re.escape, _OPCODES))})(?=[.\d])", line):
        yield line[: found.start(1)] + _OPCODES[found[1]] + line[found.end(1) :]


def _offset(line: str) -> Iterator[str]:
    """An address moves by a whole access, since a misaligned one would be too easy."""
    access = re.match(rf"{_GUARD}(?:ld|st|atom|red)\.(?!param).*?(?:v(\d))?\.[a-z](\d+)\s", line)
    if found := access and re.search(r"(?: ?\+ ?(-?\d+))? ?\]", line):
        size = int(access[1] or 1) * int(access[2]) // 8
        yield f"{line[: found.start()]}+{int(found[1] or 0) + size}]{line[found.end() :]}"
    elif found := re.match(r"\s*(?:add|or|xor|sh[lr]|mul|mad)\.\S+\s.*, (-?\d+)\b", line):
        yield f"{line[: found.start(1)]}{int(found[1]) + 1}{line[found.end(1) :]}"


def _predicate(line: str) -> Iterator[str]:
    if found := re.match(r"\s*@(!?)(%\w+)\s(.*)", line):
        yield f"@{'' if found[1] else '!'}{found[2]} {found[3]}"
        yield found[3]
    elif found := re.match(r"(\s*selp\S+\s+\S+,) (\S+,) (\S+,)( .*)", line):
        yield f"{found[1]} {found[3]} {found[2]}{found[4]}"


def _store(line: str) -> Iterator[str]:
    if re.match(rf"{_GUARD}(?:st\.|stmatrix|atom|red\.|cp\.async\.(?:c[ag]|bulk\.tensor))", line):
        yield ""


def _barrier(line: str) -> Iterator[str]:
    if re.match(rf"{_GUARD}(?:bar\.|barrier\.|\S+\.wait_group)", line):
        yield ""


def slips(rng: random.Random) -> Iterator[Slip]:
    places: dict[str, list[list[Slip]]] = collections.defaultdict(list)
    modules = source.SECTION_END.split(Path(__file__).with_name("kernels.hlo").read_text())
    for module, target in itertools.product(modules, TARGETS):
        compile_, printing = (
            opt.with_text(resolve(Input(), settings.parse([f"--target={target}", last])), module)
            for last in ("--timeout=30", "--stage=ptx")
        )
        assert ModuleRun(compile_, RunRequest()).verdict == "agrees"
        lines = attempt(printing).text.splitlines()
        for plant in (_opcode, _offset, _predicate, _store, _barrier):
            kind, numbered = plant.__name__[1:], enumerate(lines)
            if found := [Slip(kind, compile_, lines, a, c) for a, b in numbered for c in plant(b)]:
                places[kind].append(rng.sample(found, len(found)))
    while any(places.values()):
        for pools in filter(None, places.values()):
            yield pools[at := rng.randrange(len(pools))].pop()
            if not pools[at]:
                del pools[at]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", default="0")
    parser.add_argument("--keep", type=Path, help="a folder for the PTX of each that is not caught")
    add_jobs(parser)
    options = parser.parse_args()

    def try_one(numbered: tuple[int, Slip]) -> tuple[str, str]:
        number, (kind, compile_, lines, at, new) = numbered
        text = "\n".join([*lines[:at], f"{new} // Was: {lines[at].strip()}", *lines[at + 1 :]])
        try:
            run = ModuleRun(compile_, RunRequest(ptx=PtxFile("the slip", text)))
            answer = run.verdict
        except Error as error:
            answer = f"no answer: {error}"
        if answer != "differs" and options.keep:
            options.keep.mkdir(exist_ok=True)
            (options.keep / f"{number}.ptx").write_text(f"{text}\n// {kind}: {answer}\n")
        return kind, answer.partition(":")[0]

    chosen = list(enumerate(itertools.islice(slips(random.Random(options.seed)), options.count)))
    tally = collections.Counter(parallel.each("Running", chosen, try_one, options.jobs))
    for (kind, answer), count in sorted(tally.items()):
        print(f"{count:5} {kind}: {answer}")


if __name__ == "__main__":
    main()
