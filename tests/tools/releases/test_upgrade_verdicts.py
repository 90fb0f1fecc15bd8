"""What `upgrade` says of tests whose verdicts change."""

import json

import pytest
from helpers import THREE_PLATFORMS, write_suite
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.version import Version

from hlo_lit import _platforms
from hlo_lit.tools import main
from hlo_lit.tools._predicates import conditions
from hlo_lit.tools.commands import upgrade
from hlo_lit.tools.commands.upgrade import upgrade_report


@settings(derandomize=True, max_examples=100, database=None, deadline=None)
@given(st.text("a`|<\n ", min_size=1).filter(str.strip))
def test_markdown_code_spans_cannot_be_left(text):
    from markdown_it import MarkdownIt  # rich brings it.

    [inline] = MarkdownIt().parseInline(upgrade_report._code(text))
    spans = [(each.type, each.content) for each in inline.children]
    assert spans == [("code_inline", " ".join(text.split()))]


@pytest.mark.usefixtures("installed_as_any_release")
def test_upgrade_sets_a_flaky_test_apart(tmp_path, monkeypatch, capsys):
    write_suite(tmp_path, {"t.hlo": "// RUN: sh -c 'mkdir %S/seen'\n"})
    monkeypatch.setattr(conditions, "REPEATS", 2)
    monkeypatch.setattr(upgrade, "_compilers", lambda *_: {})
    assert main(["upgrade", str(tmp_path), "--from=1", "--to=2", "--json"]) == 0
    assert [each["kind"] for each in json.loads(capsys.readouterr().out)["flips"]] == ["flaky"]


@pytest.mark.slow
@pytest.mark.cuda
@pytest.mark.rocm
@pytest.mark.usefixtures("installed_as_any_release")
def test_upgrade_names_the_plugins_and_follows_a_failure_from_its_plugin(hlo_lit, tmp_path):
    once = "// RUN: %if row-AMD %{ sh -c 'mkdir %S/seen' %}\n"
    write_suite(tmp_path, {"t.hlo": once + THREE_PLATFORMS})
    done = hlo_lit("upgrade", "--from=1", "--to=2", "--markdown")
    assert done.returncode == 3
    assert done.stdout.startswith("## jaxlib 1 to 2\n")
    assert "skipped on both: 0" in done.stdout
    cuda, rocm = _platforms.CUDA.build(), _platforms.named("rocm").build()
    assert f"| `CUDA` | `{cuda}` | `{cuda}` | `the same` |" in done.stdout
    assert f"| `ROCm` | `{rocm}` | `{rocm}` | `the same` |" in done.stdout
    first = Version(rocm.version).base_version
    assert f"`hlo-lit releases t.hlo@AMD --from {first} --to 2`" in done.stdout
