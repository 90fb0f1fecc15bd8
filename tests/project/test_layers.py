"""The import contract holds, and fails when it is broken. A platform is one module."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from helpers import ADD, error_of, output_of, write_suite

ROOT = Path(__file__).parents[2]

TOY = """
from .cpu import Cpu
from .platform import register


class Toy(Cpu):
    name = feature = title = "toy"
    stages = (*Cpu.stages, "shout")
    default_target = self_test_target = "toy_1"

    def targets(self):
        return {"toy_1": "the first toy"}

    def level(self, context, target):
        return super().level(context, Cpu.self_test_target)

    def own_stage(self, stage, context, compiler):
        watch = super().own_stage("thunks" if stage == "shout" else stage, context, compiler)
        if stage == "shout":
            return watch._replace(output=lambda executable: watch.output(executable).upper())
        return watch


register(Toy())
"""


@pytest.fixture
def package(tmp_path):
    """A copy of the source, under its installed name."""
    unwanted = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "runner", tmp_path / "site/hlo_lit", ignore=unwanted)
    shutil.copytree(ROOT / "tools", tmp_path / "site/hlo_lit/tools", ignore=unwanted)
    shutil.copy(ROOT / "pyproject.toml", tmp_path / "site")
    return tmp_path / "site/hlo_lit"


@pytest.mark.parametrize(
    ("file", "line", "contracts"),
    [
        ("_base/cache.py", "", []),
        ("_process/warm.py", "from .._compile import jobs", ["Imports run down", "No cycle"]),
        ("_compile/trace.py", "from . import stages", ["No cycle"]),
        ("tools/commands/init.py", "from . import audit", ["No command imports"]),
        ("hlo_opt.py", "from hlo_lit.tools import main", ["Imports run down"]),
        ("_compile/jobs.py", "import ctypes", ["No pointer leaves"]),
        ("_compile/jobs.py", "from ..native.abi.library import word", ["No pointer leaves"]),
    ],
)
def test_contract_notices_a_forbidden_import(run, package, file, line, contracts):
    with (package / file).open("a") as source:
        print(line, file=source)
    result = run("lint-imports", "--no-cache", cwd=package.parent)
    assert re.findall(r"(?m)^(\w+ \w+(?: \w+)?).* BROKEN", result.stdout) == contracts
    assert result.returncode == bool(contracts)


def test_no_address_is_touched_outside_the_native_layer():
    files = [*(ROOT / "runner").rglob("*.py"), *(ROOT / "tools").rglob("*.py")]
    touching = {
        each.relative_to(ROOT).parts[:2]
        for each in files
        if re.search(r"\.(address|ctypes)\b|library\.(call|construct)", each.read_text())
    }
    assert touching == {("runner", "native")}


@pytest.mark.slow
def test_new_platform_needs_one_module_and_one_line(run, package, add_file, tmp_path):
    (package / "_platforms/toy.py").write_text(TOY)
    registry = package / "_platforms/__init__.py"
    registry.write_text(registry.read_text().replace("rocm, transforms", "rocm, toy, transforms"))

    def there(*command, **options):
        return run(*command, env={"PYTHONPATH": package.parent}, **options)

    assert "KERNEL [" in output_of(there("hlo-opt", add_file, "--target=toy_1", "--stage=shout"))
    assert " fadd " in output_of(there("hlo-opt", add_file, "--platform=toy", "--stage=llvm"))
    assert " add(" in output_of(there("hlo-opt", add_file, "--target=toy_1", "--passes=algsimp"))
    assert "the first toy (default)" in output_of(
        there("hlo-opt", "--platform=toy", "--list-targets")
    )
    assert "--platform=toy" in error_of(
        there("hlo-opt", add_file, "--platform=cpu", "--target=toy_1")
    )
    assert "\ntoy: jaxlib " in output_of(there("hlo-opt", "--version"))
    assert re.search(r"(?m)^toy +ok .* passed the self-test", output_of(there("hlo-lit", "doctor")))
    suite = write_suite(tmp_path / "suite", {})
    there("hlo-lit", "new", add_file, "-o", suite / "a.hlo", "--", "--target=toy_1")
    assert "// REQUIRES: toy\n" in (suite / "a.hlo").read_text()
    assert "Passed: 1" in there("lit", suite).stdout


def test_hlo_opt_runs_as_a_module(run):
    command = (sys.executable, "-m", "hlo_lit.hlo_opt", "--platform=cpu")
    assert " add(" in output_of(run(*command, stdin=ADD))
    assert "--stage" in error_of(run(*command, "--stag=hlo", stdin=ADD))


def test_each_class_has_a_name_of_its_own():
    sources = (
        path.read_text() for top in ("runner", "tools") for path in (ROOT / top).rglob("*.py")
    )
    names = [name for text in sources for name in re.findall(r"(?m)^ *class _?(\w+)", text)]
    assert len(names) > 200
    assert sorted({each for each in names if names.count(each) > 1}) == []
