"""The commands and programs that the manual shows work as shown."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from helpers import BIN, write_suite

ROOT = Path(__file__).resolve().parents[2]
INDEX = ROOT / "docs/README.md"
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *MANUAL]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page, language):
    found = re.findall(r"(?ms)^```(\w*)\n(.*?)^```$", page.read_text())
    return [body for kind, body in found if kind == language]


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", page.read_text())


def links(page):
    """The file and the anchor, which may be empty, of each link that is not to the web."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.fixture
def clone(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    shutil.copy(ROOT / "lit.cfg.py", tmp_path)
    return tmp_path


@pytest.mark.slow
@pytest.mark.cuda
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "sh")], ids=name_of)
def test_commands_succeed(run, clone, page):
    # The installation is there already, and the README's test command is this very run.
    lines = "".join(blocks(page, "sh")).splitlines()
    commands = [shlex.split(line.split(" && ")[-1]) for line in lines]
    commands = [each for each in commands if each != ["pytest", "-n", "auto"]]
    assert commands
    path = os.pathsep.join([str(BIN), os.environ["PATH"]])
    for program, *arguments in commands:
        result = run(program, *arguments, cwd=clone, env={"PATH": path})
        assert result.returncode == 0, f"{program} {arguments}: {result.stdout}{result.stderr}"


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["python.md", "executables.md"])
def test_programs_succeed(run, clone, name):
    programs = blocks(ROOT / "docs/reference" / name, "python")
    assert programs
    for program in programs:
        # JAX logs an error for each plugin that finds no GPU. We write nothing through `logging`.
        quiet = "import logging; logging.disable()\n"
        result = run(sys.executable, "-c", quiet + program, cwd=clone)
        # The CUDA plugin of 0.10.2 says this as JAX loads it.
        said = re.sub(r".*(absl::InitializeLog|cudart_stub\.cc).*\n", "", result.stderr)
        assert (result.returncode, said) == (0, "")


@pytest.mark.cuda
def test_fixture_example_passes(run, tmp_path):
    [tests] = blocks(ROOT / "docs/how-to/test-a-jax-function.md", "python")
    (tmp_path / "test_example.py").write_text(tests)
    assert "2 passed" in run("pytest", cwd=tmp_path).stdout


def test_readme_test_passes_in_a_suite_made_as_the_manual_says(run, tmp_path):
    [config] = blocks(ROOT / "docs/reference/test-files.md", "python")
    [test] = blocks(ROOT / "README.md", "")
    suite = write_suite(tmp_path, {"lit.cfg.py": config, "example.hlo": test})
    assert "Passed: 1" in run("lit", suite).stdout


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for file, anchor in links(page):
        assert file.is_file()
        assert not anchor or anchor in anchors(file)


def test_every_page_is_reachable_from_the_index():
    reached, waiting = set(), [INDEX]
    while waiting:
        page = waiting.pop()
        if page in MANUAL and page not in reached:
            reached.add(page)
            waiting += [file for file, _ in links(page)]
    assert [name_of(page) for page in MANUAL if page not in reached] == []
