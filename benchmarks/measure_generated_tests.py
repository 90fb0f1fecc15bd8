"""Measures `hlo-lit new` on every module of the suite. See docs/internals/generated-checks.md.

sweep FOLDER     write a test at each level, of every stage; run audit and update on them
write FOLDER     write tests of the HLO stage, and keep what it printed
strength FOLDER  of written tests: do they fail when a pass that shaped the result is disabled?
drift FOLDER     of tests written under another release: do they pass, or fail for a real change?
"""

import argparse
import collections
import contextlib
import io
import re
import subprocess
from pathlib import Path

from suite_modules import Module, modules

from hlo_lit import tools
from hlo_lit._client import attempt
from hlo_lit._hlo import hlo_text
from hlo_lit._hlo.model import Computation
from hlo_lit._request import settings
from hlo_lit._resolve import resolve
from hlo_lit._resolve.layers import platform_for
from hlo_lit.testing._filecheck import finder
from hlo_lit.testing._lit import configure
from hlo_lit.tools._cli import parallel
from hlo_lit.tools._cli.options import add_jobs

LEVELS = ("structure", "full")
LEFT_OUT = ("executable", "html", "llvm-after-optimizations")  # Not text, or the same as llvm.
ALIKE_AT_BOTH_LEVELS = ("buffer-assignment", "stats", "thunks")
CONFIG = "from hlo_lit.testing import configure\nconfigure(config, lit_config, __file__)\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    tasks = {each.__name__: each for each in (sweep, write, strength, drift)}
    parser.add_argument("task", choices=tasks)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take only every Nth module")
    add_jobs(parser)
    options = parser.parse_args()
    # A whole program at nine stages can take longer than a test usually may.
    configure.DEFAULT_TIMEOUT = 3600
    tasks[options.task](options.folder, modules()[:: options.every], options.jobs)


def sweep(folder: Path, chosen: list[Module], jobs: int) -> None:
    """Each module's outcome is kept, so a sweep that is stopped goes on where it was."""

    def outcome(module: Module) -> str:
        if not (record := folder / "Inputs" / f"{module.name}.outcome").exists():
            record.write_text(sweep_one(folder, module))
        return record.read_text()

    (folder / "Inputs").mkdir(parents=True, exist_ok=True)
    (folder / "lit.cfg.py").write_text(CONFIG)
    outcomes = parallel.each("Sweeping", chosen[::-1], outcome, jobs)
    print(*(f"{n} modules: {what}" for what, n in collections.Counter(outcomes).items()), sep="\n")
    waived = sum("AUDIT-OK" in each.read_text() for each in folder.glob("*/*.hlo"))
    print(f"{waived} tests say that the compiler leaves their module as it is")


def sweep_one(folder: Path, module: Module) -> str:
    platform = platform_for(settings.parse([f"--platform={module.platform}", *module.options]), {})
    every = [each for each in platform.stages if each not in LEFT_OUT]
    stages = every
    if not new(folder, module, "structure", f"--stage={','.join(stages)}"):
        # Some modules are there to be refused, and some cannot go through the backend.
        stages = [each for each in every if compiled(module, f"--stage={each}") is not None]
        if not stages:
            return "does not compile"
        if not new(folder, module, "structure", f"--stage={','.join(stages)}"):
            return "FAILED to be written"
    differing = ",".join(each for each in stages if each not in ALIKE_AT_BOTH_LEVELS)
    wanted = {"full": [f"--stage={differing}"], **({"budget": []} if "stats" in stages else {})}
    if not all(new(folder, module, level, *options) for level, options in wanted.items()):
        return "FAILED to be written"
    tests = [str(folder / level / f"{module.name}.hlo") for level in ("structure", *wanted)]
    # update runs the RUN lines in lit's engine, and fails if FileCheck does on what they print.
    for command in (["audit"], ["update", "--check"]):
        if tools.main([*command, "-j1", *tests]):
            return f"FAILED {command[0]}"
    return "sound at every stage" if stages == every else "sound at the stages that compile"


def write(folder: Path, chosen: list[Module], jobs: int) -> None:
    def write_both(module: Module) -> None:
        if (output := compiled(module)) is not None:
            assert all(new(folder, module, level) for level in LEVELS), module.name
            test = folder / "structure" / f"{module.name}.hlo"
            output = compiled(module._replace(text=test.read_text())) or ""
            (folder / f"{module.name}.output").write_text(output)

    with contextlib.redirect_stdout(io.StringIO()):
        parallel.each("Writing", chosen, write_both, jobs)


def strength(folder: Path, chosen: list[Module], jobs: int) -> None:
    def try_each_pass(module: Module) -> list[tuple[str, dict[str, bool]]]:
        usual = without_names(compiled(module) or "")
        changed = re.findall(r"(?m)^(\S+)@\d+ ", compiled(module, "--print-changed") or "")
        found = []
        for name in sorted(set(changed)):
            output = compiled(module, f"--xla_disable_hlo_passes={name}")
            # A compile that breaks fails any test, and so says nothing of the checks.
            if output is not None and without_names(output) != usual:
                found.append((name, {e: not passes(folder, module, e, output) for e in LEVELS}))
        return found

    results = parallel.each("Disabling", written(folder, chosen), try_each_pass, jobs)
    shaped = [each for each in results if each]
    for level in LEVELS:
        caught = [[failed[level] for _, failed in each] for each in shaped]
        missed = collections.Counter(n for each in shaped for n, f in each if not f[level])
        print(f"{level}: of tests whose result a pass shaped,")
        print(f"  {share(list(map(any, caught)))} fail without at least one such pass")
        print(f"  {share(list(map(all, caught)))} fail without each such pass")
        print(f"  {share([c for each in caught for c in each])} pairs of test and pass fail")
        print(f"  missed: {missed.most_common()}")


def drift(folder: Path, chosen: list[Module], jobs: int) -> None:
    def judge(module: Module) -> dict[str, str]:
        output = compiled(module)
        earlier = (folder / f"{module.name}.output").read_text()
        failure = "real" if output and graph(output) != graph(earlier) else "noise"
        return {
            e: "pass" if output and passes(folder, module, e, output) else failure for e in LEVELS
        }

    tests = written(folder, chosen)
    verdicts = parallel.each("Running", tests, judge, jobs)
    for level in LEVELS:
        counts = collections.Counter(each[level] for each in verdicts)
        print(
            f"{level}: {share([each[level] != 'noise' for each in verdicts])} hold: {dict(counts)}"
        )
        noisy = [t.name for t, each in zip(tests, verdicts, strict=True) if each[level] == "noise"]
        print(f"  failing for no real change: {' '.join(noisy)}")


def new(folder: Path, module: Module, level: str, *options: str) -> bool:
    source, test = folder / "Inputs" / module.name, folder / level / f"{module.name}.hlo"
    source.parent.mkdir(parents=True, exist_ok=True)
    source.write_text(module.text)
    machine = [f"--platform={module.platform}", *module.options]
    command = ["new", str(source), "-o", str(test), "--force", f"--level={level}"]
    return tools.main([*command, "--", *machine, *options]) == 0


def written(folder: Path, chosen: list[Module]) -> list[Module]:
    """The modules as their tests hold them."""
    paths = ((each, folder / "structure" / f"{each.name}.hlo") for each in chosen)
    return [each._replace(text=path.read_text()) for each, path in paths if path.exists()]


def compiled(module: Module, *options: str) -> str | None:
    arguments = [f"--platform={module.platform}", *module.options, "--stable-syntax", *options]
    done = attempt(resolve(module.text.encode(), settings.parse(arguments)))
    return None if done.failure else done.text


def passes(folder: Path, module: Module, level: str, output: str) -> bool:
    command = [*finder.find_filecheck().command, str(folder / level / f"{module.name}.hlo")]
    return not subprocess.run(command, input=output.encode(), capture_output=True).returncode


def without_names(output: str) -> str:
    """Everything that a module's text says, backend configs included, but names and metadata."""
    module = hlo_text.parse(output)
    for each in module.instructions():
        each.attributes.pop("metadata", None)
    module.source_tables = ""
    numbers: dict[str, int] = {}
    return re.sub(r"%[\w.-]+", lambda n: f"%{numbers.setdefault(n[0], len(numbers))}", str(module))


def graph(output: str) -> int:
    """A hash of opcodes, shapes and data flow, whatever the order of lines or fused operands."""
    module = hlo_text.parse(output)
    computations = {each.name: each for each in module.computations}

    def of(computation: Computation, arguments: list[int] | None) -> int:
        values: dict[str, int] = {}
        for each in computation.instructions:
            operands = [values[name] for name in each.operands]
            source: object = operands
            if each.opcode == "parameter":
                source = arguments[int(each.literal)] if arguments else each.literal
            elif each.opcode == "fusion":
                source = of(computations[each.callees()[0]], operands)
            elif each.callees():
                source = operands, [of(computations[name], None) for name in each.callees()]
            values[each.name] = hash(repr((each.opcode, each.shape, source)))
        return hash((values[computation.root.name], *sorted(values.values())))

    return of(module.entry, None)


def share(outcomes: list[bool]) -> str:
    return f"{sum(outcomes)} of {len(outcomes)} ({sum(outcomes) / len(outcomes):.1%})"


if __name__ == "__main__":
    main()
