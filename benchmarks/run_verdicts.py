"""Holds hlo-lit run to the truth, on modules from the hunt's generator.

    python benchmarks/run_verdicts.py planted 500 [--seed S] [--keep FOLDER]
    python benchmarks/run_verdicts.py sound 5000

`planted` changes one opcode, index, constant or operand, and has `run` take the new module for the
compiler's work. It counts only the changes that move a result in double precision, by more than a
step of the result's own type.

`sound` runs modules as the hunt does, and the hunt finds faults of XLA's. So a module that differs
is tried again in f64, where rounding cannot be the cause. --keep writes out each case with an
unexpected answer.
"""

import argparse
import collections
import functools
import itertools
import os
import random
import re
import time
from pathlib import Path

import double_precision

from hlo_lit._base.errors import Error, failure_of
from hlo_lit._base.failure import gist
from hlo_lit._base.section import Section
from hlo_lit._client import Client
from hlo_lit._execute import numpy_arrays
from hlo_lit._execute.run_request import RunRequest
from hlo_lit._hlo import hlo_text
from hlo_lit._hlo.model import Computation, Instruction
from hlo_lit.tools._cli import parallel
from hlo_lit.tools._cli.options import add_jobs
from hlo_lit.tools._invoke.running import ModuleRun
from hlo_lit.tools.commands.hunt import plans, steering, trials
from hlo_lit.tools.commands.hunt.generator import modules

_ALIKE = [
    each.split()
    for each in (
        "add subtract multiply maximum minimum",
        "negate abs copy",
        "exponential exponential-minus-one tanh sine cosine logistic erf",
        "sqrt rsqrt log log-plus-one cbrt",
        "floor ceil sign round-nearest-even round-nearest-afz",
        "and or xor",
        "shift-left shift-right-logical shift-right-arithmetic",
    )
]
_FAMILIES = ("f32", "bf16", "s32")
_LARGE = 10_000  # Elements in all of a module's arrays.
_MOST = 150_000  # As in a hunt.

Case = tuple[str, str, str]  # Its group, the answer, and what shows it.


def planted(seed: str, number: int) -> Case:
    """In turn for each type, two small modules and a large one."""
    family, size = _FAMILIES[number % 3], "large" if number % 9 >= 6 else "small"
    rng = random.Random(f"{seed} {number}")
    before, after = _pair(rng, family, size)
    while not _changes_a_result(before, after):
        before, after = _pair(rng, family, size)
    answer = _answer(before, ["--platform=cpu"], Section("after", "hlo", after.encode()))
    return f"{family}, {size}", answer, f"{before}// -----\n{after}"


def sound(seed: str, number: int) -> Case:
    """On one device, partitions and replicas, with the platforms, targets and flags of a hunt."""
    for attempt in itertools.count():
        plan = _planner().plan(f"{seed} {number} {attempt}")
        if _size(text := plan.module()) <= _MOST and (answer := _answer(text, list(plan.flags))):
            break
    return plan.flags[0], answer, f"// {' '.join(plan.flags)}\n{text}"


@functools.cache
def _planner() -> steering.Steering:
    machines = [plans.machine(each) for each in ("cpu", "cuda")]
    return steering.Steering(steering.Experience(), machines, set(), [])


def _answer(text: str, flags: list[str], after: Section | None = None) -> str:
    """Empty if it does not compile."""
    compile_ = trials.compile_of(text, flags).replace(timeout=60)
    try:
        run = ModuleRun(compile_, RunRequest(midway=after))
        if after or run.verdict == "agrees":
            return run.verdict
        wide = trials.compile_of(double_precision.widened(text), flags)
        is_real = ModuleRun(
            wide, RunRequest(values=run.report["values"], rtol=1e-6, atol=1e-6)
        ).failure()
        return f"differs on {run.report['values']}, {'and' if is_real else 'but not'} in f64"
    except Error as error:
        if failure_of(error).phase == "compiling" and not after:
            return ""
        return "no answer: " + gist(re.split(r" \(|, so", str(error).partition(": ")[2])[0])


def _changes_a_result(before: str, after: str) -> bool:
    results = hlo_text.parse(before).entry.root.shape.arrays().values()
    steps = [numpy_arrays.epsilon(each.element_type) for each in results]
    client = Client(trials.compile_of(before, ["--platform=cpu"]))
    try:
        return client.run(double_precision.changes_a_result, before, after, steps)
    except Error:  # The change left it invalid, or a loop with no end.
        return False


def _size(text: str) -> int:
    arrays = (each.shape.arrays().values() for each in hlo_text.parse(text).instructions())
    return sum(each.element_count for each in itertools.chain(*arrays))


def _pair(rng: random.Random, family: str, size: str) -> tuple[str, str]:
    low, high = (_LARGE, _MOST) if size == "large" else (0, _LARGE)
    while True:
        module = modules.generate(rng, rng.sample(list(modules.OPERATIONS), 4), 1)
        if module.entry.parameters()[0].shape.element_type != family:
            continue
        if low < _size(before := str(module)) <= high:
            places = [(a, b) for a in module.computations for b in a.instructions]
            for _ in range(20):
                rng.choice((_opcode, _index, _constant, _operand))(rng, *rng.choice(places))
                if str(module) != before:
                    return before, str(module)


def _opcode(rng: random.Random, _: Computation, at: Instruction) -> None:
    at.opcode = rng.choice(next((each for each in _ALIKE if at.opcode in each), [at.opcode]))
    if at.opcode == "compare":
        at.attributes["direction"] = rng.choice(("LT", "LE", "GT", "GE", "EQ", "NE"))


def _index(rng: random.Random, _: Computation, at: Instruction) -> None:
    by = rng.choice((1, -1))
    for key, pattern, form in (
        ("slice", r"\[(\d+):(\d+)", "[{}:{}"),
        ("padding", r"(-?\d+)_(-?\d+)", "{}_{}"),
        ("window", r"pad=(-?\d+)_(-?\d+)", "pad={}_{}"),
    ):
        if found := re.search(pattern, text := at.attributes.get(key, "")):
            moved = form.format(int(found[1]) + by, int(found[2]) + (by if key == "slice" else -by))
            at.attributes[key] = text.replace(found[0], moved, 1)
    for key in {"iota_dimension", "index", "dimensions"} & at.attributes.keys():
        at.attributes[key] = re.sub(
            r"\d+", lambda n: str(int(n[0]) + by), at.attributes[key], count=1
        )


def _constant(rng: random.Random, _: Computation, at: Instruction) -> None:
    if at.opcode == "constant" and (numbers := list(re.finditer(r"-?\d[\d.]*", at.literal))):
        old = rng.choice(numbers)
        is_float = numpy_arrays.is_float(at.shape.element_type)
        new = float(old[0]) * 1.125 or 0.125 if is_float else int(old[0]) + 1
        at.literal = f"{at.literal[: old.start()]}{new}{at.literal[old.end() :]}"


def _operand(rng: random.Random, computation: Computation, at: Instruction) -> None:
    if at.operands:
        earlier = computation.instructions[: computation.instructions.index(at)]
        shapes, which = {a.name: a.shape for a in earlier}, rng.randrange(len(at.operands))
        alike = [name for name, shape in shapes.items() if shape == shapes[at.operands[which]]]
        at.operands[which] = rng.choice(alike)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=("planted", "sound"))
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", default="0")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--keep", type=Path, help="a folder for the cases with another answer")
    add_jobs(parser)
    options, began = parser.parse_args(), time.monotonic()
    case, right = (planted, "differs") if options.kind == "planted" else (sound, "agrees")
    os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parent)  # For the workers.
    answers: list[tuple[str, str]] = []

    def try_one(number: int) -> None:
        if time.monotonic() < began + options.seconds:
            group, answer, text = case(options.seed, number)
            answers.append((answer, group))
            if answer != right and options.keep:
                options.keep.mkdir(exist_ok=True)
                (options.keep / f"{number}.hlo").write_text(f"// {answer}\n{text}")

    parallel.each("Running", range(options.count), try_one, options.jobs)
    tally = collections.Counter(answers)
    for (answer, group), count in sorted(tally.items()):
        print(f"{count:5} {answer} ({group})")
    print(f"{tally.total():5} in all, in {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    main()
