"""The pin stands in pyproject.toml, and scripts/move_pin.py moves it."""

import importlib.util
import json
import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from hlo_lit._base import known_releases

ROOT = Path(__file__).parents[2]
TEXT = (ROOT / "pyproject.toml").read_text()
PROJECT = tomllib.loads(TEXT)
EXTRAS = PROJECT["project"]["optional-dependencies"]


@pytest.fixture
def script():
    spec = importlib.util.spec_from_file_location("move_pin", ROOT / "scripts/move_pin.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def test_every_pinned_compiler_has_passed_its_self_test():
    requirements = map(Requirement, [*EXTRAS["test"], *PROJECT["dependency-groups"]["ci"]])
    pins = [(each.name, str(each.specifier)) for each in requirements]
    compilers = [(name, pin) for name, pin in pins if re.fullmatch("jaxlib|jax-.*", name)]
    assert len(compilers) == 8
    for name, pin in compilers:
        assert known_releases.is_verified(name, pin.removeprefix("==")), name
    assert ("jaxlib", f"=={known_releases.pinned('jaxlib')}") in compilers


def test_product_has_no_upper_bound_and_the_pytest_extra_is_light():
    [jaxlib] = [each for each in PROJECT["project"]["dependencies"] if each.startswith("jaxlib")]
    assert Requirement(jaxlib).specifier.contains("99")
    assert [Requirement(each).name for each in EXTRAS["pytest"]] == ["pytest", "pytest-xdist"]


@pytest.fixture
def trial(script, tmp_path, monkeypatch, capsys):
    """Runs the script on copies of its files, for a made-up release 9.9."""
    for name in ("PROJECT", "SURVEY", "FIGURES"):
        (tmp_path / name).write_bytes(getattr(script, name).read_bytes())
        monkeypatch.setattr(script, name, tmp_path / name)

    def trial(verdict="PASS", lost=None):
        def run(_python, program, *arguments):
            if not arguments:
                script.FIGURES.write_text(script.FIGURES.read_text().replace("1.98", "2.5", 1))
                return ""
            missing = lost if lost and arguments[1] == "jaxlib" else {}
            causes = {feature: "no symbol" for each in missing.values() for feature in each}
            return json.dumps({"version": "9.9", "size": 7, "symbols": missing, "lost": causes})

        sides = {"old": {"a.hlo": "PASS"}, "new": {"a.hlo": verdict}}
        monkeypatch.setattr(script, "resolve", lambda _, names, __: dict.fromkeys(names, "9.9"))
        monkeypatch.setattr(script, "install", lambda folder, _: folder)
        monkeypatch.setattr(script, "verdicts", lambda folder: sides[folder.name])
        monkeypatch.setattr(script, "run", run)
        monkeypatch.setattr(script, "survey", lambda *_: None)
        return script.move(None, tmp_path), capsys.readouterr().out

    return trial


def test_pin_moves_for_the_newer_pythons_alone(script, trial):
    status, said = trial(verdict="UNSUPPORTED")
    assert status == 0
    assert "a.hlo: PASS -> UNSUPPORTED" in said
    assert "GPUs whose figures changed: h100_sxm\n" in said
    moved = script.PROJECT.read_text()
    changed = set(moved.splitlines()) - set(TEXT.splitlines())
    assert len(changed) == 9
    assert all("==9.9" in each and "python_version <" not in each for each in changed)
    assert json.loads(script.SURVEY.read_text())["jaxlib"]["9.9"] == [7]
    assert trial() == (0, "The pin is at jaxlib 9.9 and its newest plugins already.\n")


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        ({"verdict": "FAIL"}, "a.hlo: PASS -> FAIL"),
        ({"verdict": "XPASS"}, "a.hlo: PASS -> XPASS"),
        ({"lost": {"parseIR": ["asm"]}}, "lost symbol parseIR: asm"),
    ],
)
def test_pin_stays_while_something_must_be_mended(script, trial, fault, report):
    status, said = trial(**fault)
    assert (status, script.PROJECT.read_text()) == (1, TEXT)
    assert report in said
    assert "9.9" not in script.SURVEY.read_text()
