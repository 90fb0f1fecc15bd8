"""Which releases `hlo-lit releases` tries, and what it makes of their answers."""

import json
import re
from pathlib import Path

import pytest
from helpers import THREE_PLATFORMS

from hlo_lit._builds import package_index, store
from hlo_lit.tools import main
from hlo_lit.tools._invoke import builds
from hlo_lit.tools._predicates import conditions


def test_what_cannot_be_driven_is_untested(index, add_file, capsys):
    assert main(["releases", str(add_file), "--crash", "--from=0.10", "--", "--platform=cpu"]) == 1
    output, errors = capsys.readouterr()
    assert output.split("\n")[1].split()[:5] == ["0.10.0", "untested", "cannot", "be", "driven:"]
    assert "no release could be tested" in errors


def test_a_row_gets_the_releases_own_plugin_or_is_untested(installed, hlo_lit, tmp_path):
    (tmp_path / "t.hlo").write_text(THREE_PLATFORMS)
    done = hlo_lit("releases", "t.hlo", "--from=0.9", "--to=0.9.5", "--json")
    reasons = {
        each["name"]: [row["detail"].partition(":")[0] for row in each["releases"]]
        for each in json.loads(done.stdout)["subjects"]
    }
    assert reasons == {
        "t.hlo@HOST": ["cannot be driven"] * 2,
        "t.hlo@NVIDIA": ["has no CUDA plugin of its own"] * 2,
        "t.hlo@AMD": ["cannot be driven", "has no ROCm plugin of its own"],
    }
    assert installed() == ["jaxlib-0.9.0", "jaxlib-0.9.0.1"]


@pytest.mark.parametrize(
    ("option", "releases"), [("--cuda", ["0.8.0", "0.10.0"]), ("--rocm", ["0.8.0", "0.9.0"])]
)
def test_a_script_is_tried_where_the_plugin_is(installed, hlo_lit, add_file, option, releases):
    done = hlo_lit("releases", add_file, "--script=true", "--from=0.7", option)
    assert re.findall(r"(\S+) +untested +cannot be driven", done.stdout) == releases
    assert f"--to 0.10.0 {option} " in done.stdout


def test_a_dry_run_installs_nothing(served, installed, hlo_lit, add_file, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", f"{served()}/simple")
    done = hlo_lit("releases", add_file, "--crash", "--dry-run", "--", "--target=mi300")
    assert (done.returncode, done.stdout) == (0, "0.8.0 0.9.0 0.9.0.1 0.10.0\n")
    assert "2 releases to install" in done.stderr
    assert re.findall(r"(\S+) has no ROCm plugin", done.stderr) == ["0.9.0.1", "0.10.0"]
    assert installed() == []


@pytest.fixture
def history(index, add_file, monkeypatch, hlo_lit):
    """Runs `releases` on 0.0, 0.1 and so on, with a script that exits with these statuses."""

    def history(answers, *options):
        for number, answer in enumerate(answers):
            Path(f"0.{number}.sh").write_text(f"exit {answer}")
        versions = [f"0.{number}" for number in range(len(answers))]
        monkeypatch.setattr(package_index, "releases", lambda *_: versions)
        script = "--script=sh $HLO_LIT_RELEASE.sh #"
        return hlo_lit("releases", "add.hlo", "--from=0", script, *options)

    monkeypatch.setattr(builds, "problem_with", lambda *_: None)
    monkeypatch.setattr(builds, "downloads", lambda *_: [])
    monkeypatch.setattr(conditions, "REPEATS", 2)
    return history


def test_every_change_is_reported_and_a_flaky_release_is_none(history):
    done = history([0, 1, 125, 0, "$(mkdir seen && echo 1 || echo 0)", 0])
    assert done.returncode == 0
    lines = done.stdout.splitlines()
    verdicts = [line.split()[1] for line in lines[1:7]]
    assert verdicts == ["good", "bad", "untested", "good", "untested", "good"]
    assert "flaky" in lines[5]
    assert lines[7:] == [
        "Breaks in 0.1, after 0.0.",
        "Mended in 0.3 or 0.2 (untested), after 0.1.",
        "Bad on 0.1.",
        "To reproduce: hlo-lit releases add.hlo --from 0.0 --to 0.3 "
        "'--script=sh $HLO_LIT_RELEASE.sh #'",
    ]


@pytest.mark.parametrize(
    ("answers", "finding", "tried"),
    [
        ([0] * 11 + [1] * 21, "Breaks in 0.11, after 0.10.", 7),
        ([1] * 31 + [0], "Mended in 0.31, after 0.30.", 6),
        ([125, 0, 0, 125, 1, 1, 125], "Breaks in 0.4 or 0.3 (untested), after 0.2.", 7),
        ([0, "$(mkdir seen && echo 1 || echo 0)", 1], "Breaks in 0.2 or 0.1 (untested), a", 3),
    ],
)
def test_a_bisection_finds_a_change_in_few_steps(history, answers, finding, tried):
    done = history(answers, "--bisect")
    assert done.returncode == 0 and finding in done.stdout
    assert len(re.findall(r"(?m)^  0\.", done.stdout)) == tried


def test_a_bisection_between_like_ends_claims_nothing(history):
    done = history([0, 1, 0], "--bisect")
    assert done.returncode == 1 and "the two ends do not differ" in done.stderr
    assert "Good on every" not in done.stdout and "1 more were not tried" in done.stdout


def test_a_mistyped_flag_is_found_before_any_download(index, add_file, capsys):
    assert main(["releases", str(add_file), "--crash", "--", "--platform=cpu", "--xla_oops"]) == 1
    assert "--xla_oops is not a flag" in capsys.readouterr().err
    assert not store.folder().exists()
