"""The commands and programs that the manual shows work as shown."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from helpers import BIN, write_suite

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    found = re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", page.read_text())
    return [body for kind, body in found if kind == language]


@pytest.fixture
def clone(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copy(ROOT / "lit.cfg.py", tmp_path)
    return tmp_path


@pytest.mark.cuda
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "sh")], ids=lambda p: p.name)
def test_commands_succeed(run, clone, page):
    # The installation is there already, and the README's test command is this very run.
    lines = "".join(blocks(page, "sh")).splitlines()
    commands = [shlex.split(line.split(" && ")[-1]) for line in lines]
    commands = [each for each in commands if each != ["pytest", "-n", "auto"]]
    assert commands
    for program, *arguments in commands:
        result = run(BIN / program, *arguments, cwd=clone)
        assert result.returncode == 0, f"{program} {arguments}: {result.stdout}{result.stderr}"


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["python.md", "executables.md"])
def test_programs_succeed(run, clone, name):
    programs = blocks(ROOT / "docs" / name, "python")
    assert programs
    for program in programs:
        result = run(sys.executable, "-c", program, cwd=clone)
        assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.cuda
def test_fixture_example_passes(run, tmp_path):
    [tests] = blocks(ROOT / "docs/jax.md", "python")
    (tmp_path / "test_example.py").write_text(tests)
    assert "2 passed" in run("pytest", cwd=tmp_path).stdout


def test_readme_test_passes_in_a_suite_made_as_the_manual_says(run, tmp_path):
    [config] = blocks(ROOT / "docs/testing.md", "python")
    [test] = blocks(ROOT / "README.md", "")
    suite = write_suite(tmp_path, {"lit.cfg.py": config, "example.hlo": test})
    assert "Passed: 1" in run("lit", suite).stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        text = (page.parent / path if path else page).read_text(errors="replace")
        headings = re.findall(r"(?m)^#+ (.*)", text)
        anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
        assert not anchor or anchor in anchors
