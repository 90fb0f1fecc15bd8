"""hlo-lit releases and upgrade. One old jaxlib is downloaded; the rest uses a local index."""

import functools
import json
import os
import shutil
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import pytest
from helpers import write_suite
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.version import Version

from hlo_lit import SetupError, _installation
from hlo_lit.tools import (
    _conditions,
    _index,
    _old_syntax,
    _release_cache,
    _releases,
    _upgrade,
    _upgrade_report,
    main,
)
from hlo_lit.tools._environments import Environment
from hlo_lit.tools._module_subjects import Script

DONATED = Path(__file__).parents[1] / "testsuite/cpu/buffers/loop_reads_donated_array_in_place.hlo"
OLD = "0.11.0"  # The last release on which that test fails.

LOCATED = """\
HloModule m

FileNames
1 "a.py"

FunctionNames
1 "f"

FileLocations
1 {file_name_id=1 function_name_id=1 line=2 end_line=2 column=3 end_column=4}

StackFrames
1 {file_location_id=1 parent_frame_id=1}

ENTRY main {
  ROOT x = f32[] parameter(0), metadata={op_name="stack_frame_id=1" stack_frame_id=1}
}
"""


@pytest.fixture
def index(tmp_path, monkeypatch):
    """An index of empty jaxlib wheels, which only pip's settings name."""
    folder = tmp_path / "simple/jaxlib"
    folder.mkdir(parents=True)
    for version in ("0.7.0", "0.8.0", "0.9.0", "0.9.0.1", "0.10.0"):
        with zipfile.ZipFile(folder / f"jaxlib-{version}-py3-none-any.whl", "w") as wheel:
            files = {
                "METADATA": f"Metadata-Version: 2.1\nName: jaxlib\nVersion: {version}\n",
                "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
                "RECORD": "",
            }
            for name, text in files.items():
                wheel.writestr(f"jaxlib-{version}.dist-info/{name}", text)
    links = [f'<a href="{each.name}">{each.name}</a>' for each in folder.iterdir()]
    (folder / "index.html").write_text("\n".join(links))
    (tmp_path / "pip.conf").write_text(
        f"[global]\nindex-url = {folder.parent.as_uri()}\nextra-index-url =\nfind-links =\n"
    )
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("HLO_LIT_CACHE_DIR", str(tmp_path / "caché dir"))


def test_releases_are_listed_from_the_users_index(index):
    assert _index.releases(Version("0.7.1"), None) == ["0.8.0", "0.9.0", "0.9.0.1", "0.10.0"]
    assert _index.releases(Version("0.9"), Version("0.9.5")) == ["0.9.0", "0.9.0.1"]
    assert _index.releases(Version("0.11"), None) == []


def test_what_cannot_be_installed_is_untested(index, add_file, capsys):
    assert main(["releases", str(add_file), "--crash", "--from=0.10", "--", "--platform=cpu"]) == 1
    output, errors = capsys.readouterr()
    assert output.split("\n")[1].split()[:5] == ["0.10.0", "untested", "cannot", "be", "installed:"]
    assert "no release could be tested" in errors


def test_installs_side_by_side_leave_one_whole_environment(index, monkeypatch, capsys):
    monkeypatch.setattr(_release_cache, "_own_requirements", list)
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda _: _release_cache.prepare(["0.8.0"], False, 1), range(2)))
    assert all(each["0.8.0"].startswith("cannot be driven") for each in results)
    assert "1 release to install" in capsys.readouterr().err
    [home] = _index.folder().glob("0.8.0-*")
    assert list(home.glob("lib/*/site-packages/jaxlib-0.8.0.dist-info"))
    assert not list(_index.folder().glob("draft-*"))
    with pytest.raises(SystemExit):
        main(["releases", "--clear-cache"])
    assert list(_index.folder().iterdir()) == []


def test_every_change_is_reported_and_a_flaky_release_is_none(add_file, monkeypatch, capsys):
    answers = ["0", "1", "125", "0", "$(mkdir seen && echo 1 || echo 0)", "0"]
    found = {
        f"0.{number}": Environment(sys.executable, {"ANSWER": answer})
        for number, answer in enumerate(answers)
    }
    monkeypatch.chdir(add_file.parent)
    monkeypatch.setattr(_index, "releases", lambda *_: list(found))
    monkeypatch.setattr(_release_cache, "prepare", lambda *_, **__: found)
    monkeypatch.setattr(_conditions, "REPEATS", 2)
    assert main(["releases", "add.hlo", "--from=0", "--script=eval exit $ANSWER #"]) == 0
    lines = capsys.readouterr().out.splitlines()
    verdicts = [line.split()[1] for line in lines[1:7]]
    assert verdicts == ["good", "bad", "untested", "good", "untested", "good"]
    assert "flaky" in lines[5]
    assert lines[7:] == [
        "Breaks in 0.1, after 0.0.",
        "Mended in 0.3 or 0.2 (untested), after 0.1.",
        "Bad on 0.1.",
        "To reproduce: hlo-lit releases add.hlo --from 0.0 --to 0.3 '--script=eval exit $ANSWER #'",
    ]


def test_a_mistyped_flag_is_found_before_any_download(index, add_file, capsys):
    assert main(["releases", str(add_file), "--crash", "--", "--platform=cpu", "--xla_oops"]) == 1
    assert "--xla_oops is not a flag" in capsys.readouterr().err
    assert not _index.folder().exists()


def test_locations_are_removed_for_a_release_that_refuses_them(tmp_path):
    (tmp_path / "m.hlo").write_text(LOCATED)
    script = 'grep -q StackFrames "$1" && exit 125; hlo-opt "$1" --platform=transforms'
    subject = Script(str(tmp_path / "m.hlo"), [], script)
    [row] = _releases.survey(subject, {"0.1": Environment(sys.executable, {})}, 1)
    assert row.outcome.verdict == "good"
    assert row.module.count("\n") == LOCATED.count("\n")
    assert 'metadata={op_name="stack_frame_id=1"}' in row.module
    checked = f"// CHECK: stack_frame_id\n{LOCATED}"
    assert _old_syntax.without_locations(checked) == checked


@settings(derandomize=True, max_examples=100, database=None, deadline=None)
@given(st.text("a`|<\n ", min_size=1).filter(str.strip))
def test_markdown_code_spans_cannot_be_left(text):
    from markdown_it import MarkdownIt  # rich brings it.

    [inline] = MarkdownIt().parseInline(_upgrade_report._code(text))
    spans = [(each.type, each.content) for each in inline.children]
    assert spans == [("code_inline", " ".join(text.split()))]


def test_upgrade_sets_a_flaky_test_apart(tmp_path, monkeypatch, capsys):
    write_suite(tmp_path, {"t.hlo": "// RUN: sh -c 'mkdir %S/seen'\n"})
    sides = dict.fromkeys(["1", "2"], Environment(sys.executable, {}))
    monkeypatch.setattr(_conditions, "REPEATS", 2)
    monkeypatch.setattr(_release_cache, "prepare", lambda *_, **__: sides)
    monkeypatch.setattr(_upgrade, "_compilers", lambda *_: {})
    assert main(["upgrade", str(tmp_path), "--from=1", "--to=2", "--json"]) == 0
    assert [each["kind"] for each in json.loads(capsys.readouterr().out)["flips"]] == ["flaky"]


@pytest.mark.skipif(
    Version(_installation.jaxlib().version) <= Version(OLD), reason="not mended yet"
)
def test_upgrade_and_releases_find_a_real_regression(tmp_path, monkeypatch, capsys):
    fixture_test = (
        "import jax, execnet  # Only the user's environment has the second.\n"
        "def test_lowering(hlo):\n"
        f"    assert jax.__version__ != '{OLD}', 'old | <jax>'\n"
        "def test_unrelated():\n"
        f"    assert jax.__version__ != '{OLD}'\n"
    )
    write_suite(tmp_path / "hlo", {})
    shutil.copy(DONATED, tmp_path / "hlo/known.hlo")
    (tmp_path / "hlo/new.hlo").write_text(DONATED.read_text().replace("XFAIL", "COM"))
    (tmp_path / "test_model.py").write_text(fixture_test)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_conditions, "REPEATS", 1)
    # Without a plugin here, none is downloaded.
    monkeypatch.setattr(_installation, "cuda_plugin", Mock(side_effect=SetupError))
    assert main(["upgrade", "--to", OLD, "--json"]) == 3
    report = json.loads(capsys.readouterr().out)
    assert {each["name"]: each["kind"] for each in report["flips"]} == {
        "hlo/known.hlo": "known",
        "hlo/new.hlo": "breaks",
        "test_model.py::test_lowering": "breaks",
    }
    moved = {"name": "hlo/new.hlo", "key": "temp_bytes", "from": 196, "to": 4194436}
    assert moved in report["budgets"]
    assert report["flags"]["vanished"]
    assert report["passes"]["cpu"]["vanished"]
    assert "hlo/new.hlo temp_bytes: 196 -> 4,194,436" in _upgrade_report.text(report)
    row = r"| `test_model.py::test_lowering` | `PASS` | `FAIL` | `AssertionError: old \| <jax>` |"
    assert row in _upgrade_report.markdown(report)

    # The environment that has jax too is there already.
    prepare = functools.partial(_release_cache.prepare, jax=True)
    monkeypatch.setattr(_release_cache, "prepare", prepare)
    monkeypatch.setenv("HLO_LIT_REQUIRE", "cuda")
    assert main(["releases", "hlo/known.hlo", "--from", OLD, "--to", OLD, "--json"]) == 0
    [report] = json.loads(capsys.readouterr().out)["subjects"]
    assert report["bad"] == [[OLD, OLD]]
    assert report["releases"][0]["figures"]["temp_bytes"] == 4194436
