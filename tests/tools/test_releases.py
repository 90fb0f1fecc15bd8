"""Commands that use other releases. One old release is downloaded; the rest uses a local index."""

import contextlib
import functools
import http.server
import json
import os
import re
import shutil
import socket
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import ADD, write_suite, write_wheel
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.version import Version

from hlo_lit import _platforms
from hlo_lit._base import installation
from hlo_lit._base.errors import SetupError
from hlo_lit._base.section import Section
from hlo_lit._builds import package_index, store
from hlo_lit._hlo import old_syntax
from hlo_lit.tools import main
from hlo_lit.tools._invoke import builds
from hlo_lit.tools._predicates import conditions
from hlo_lit.tools.commands import upgrade as _upgrade
from hlo_lit.tools.commands.upgrade import upgrade_report

DONATED = Path(__file__).parents[2] / "testsuite/cpu/buffers/loop_reads_donated_array_in_place.hlo"
OLD = "0.11.0"  # The last release on which that test fails.

newer_than_old = pytest.mark.skipif(
    Version(installation.jaxlib().version) <= Version(OLD), reason=f"compares with {OLD}"
)

PUBLISHED = {
    "jaxlib": ["0.7.0", "0.8.0", "0.9.0", "0.9.0.1", "0.10.0"],
    "jax-cuda12-pjrt": ["0.8.0"],
    "jax-cuda13-pjrt": ["0.0.1", "0.10.0"],
    "jax-rocm7-pjrt": ["0.8.0", "0.9.0", "0.9.0.post1", "0.11.0"],
    **{
        f"nvidia-{tool}": ["13.0"]
        for tool in ("cuda-nvcc", "cuda-nvcc-cu12", "cuda-nvdisasm", "nvvm")
    },
}

THREE_PLATFORMS = f"""\
// MATRIX: HOST --platform=cpu
// MATRIX: NVIDIA --target=h100_sxm
// MATRIX: AMD --target=MI300
// REQUIRES: row-HOST || (row-NVIDIA && cuda) || (row-AMD && rocm)
// RUN: hlo-opt %s %{{options}}
{ADD}"""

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
    """An index of empty wheels, which only pip's settings name."""
    root = tmp_path / "simple"
    for project, versions in PUBLISHED.items():
        folder = root / project
        for version in versions:
            write_wheel(folder, project, version)
        links = [f'<a href="{each.name}">{each.name}</a>' for each in folder.iterdir()]
        (folder / "index.html").write_text("\n".join(links))
    (tmp_path / "pip.conf").write_text(
        f"[global]\nindex-url = {root.as_uri()}\nextra-index-url =\nfind-links =\n"
    )
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("HLO_LIT_CACHE_DIR", str(tmp_path / "caché dir"))


@pytest.fixture
def installed(index):
    """Gives the wheels of JAX that have been unpacked."""
    return lambda: sorted(each.stem for each in store.folder().glob("*/jax*.dist-info"))


def test_releases_are_listed_from_the_users_index(index):
    assert package_index.releases(Version("0.7.1"), None) == ["0.8.0", "0.9.0", "0.9.0.1", "0.10.0"]
    assert package_index.releases(Version("0.9"), Version("0.9.5")) == ["0.9.0", "0.9.0.1"]
    assert package_index.releases(Version("0.11"), None) == []


@pytest.fixture
def served(index, tmp_path, monkeypatch):
    """Starts a server of that index on loopback, and gives its address. /401 and /403 refuse."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            first = self.path.split("/")[1]
            self.send_error(int(first)) if first.isdecimal() else super().do_GET()

        def log_message(self, *_):
            pass

    def served(context=None):
        handler = functools.partial(Handler, directory=tmp_path)
        server = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler))
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(server.shutdown)
        return f"{'https' if context else 'http'}://127.0.0.1:{server.server_port}"

    with contextlib.ExitStack() as stack:
        yield served


@pytest.mark.parametrize(
    ("setting", "status"), [("INDEX_URL", 401), ("INDEX_URL", 403), ("EXTRA_INDEX_URL", 401)]
)
def test_an_index_that_refuses_is_not_said_to_lack_a_release(served, monkeypatch, setting, status):
    monkeypatch.setenv(f"PIP_{setting}", f"{served()}/{status}")
    with pytest.raises(SetupError, match=f"^the package index refuses access; .* \\(?{status} "):
        package_index.newest("jaxlib", ">=1")
    assert "refuses access" in builds.problem_with("0.10.1", ["cuda"])


def test_an_index_that_does_not_answer_is_reported(served, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.raises(SetupError, match=r"^the package index does not answer; .*refused"):
            package_index.newest("jaxlib", "")


def test_pips_no_index_leaves_only_its_links(served, monkeypatch, tmp_path):
    (links := tmp_path / "links").mkdir()
    shutil.copy(tmp_path / "simple/jaxlib/jaxlib-0.8.0-py3-none-any.whl", links)
    monkeypatch.setenv("PIP_INDEX_URL", f"{served()}/simple")
    monkeypatch.setenv("PIP_FIND_LINKS", str(links))
    assert package_index.newest("jaxlib", "") == "0.10.0"
    monkeypatch.setenv("PIP_NO_INDEX", "yes")
    assert package_index.releases(Version("0.7.1"), None) == ["0.8.0"]


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
@pytest.mark.parametrize("setting", ["cert = {}/cert.pem", "trusted-host = 127.0.0.1"])
def test_pips_trust_in_an_index_is_shared(served, monkeypatch, tmp_path, setting):
    make = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=index "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE "
        "-keyout key.pem -out cert.pem"
    )
    subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    monkeypatch.setenv("PIP_INDEX_URL", f"{served(context)}/simple")
    with pytest.raises(SetupError, match=r"does not answer; .*invalid peer certificate"):
        package_index.newest("jaxlib", "")
    with (tmp_path / "pip.conf").open("a") as file:
        file.write(setting.format(tmp_path))
    assert package_index.newest("jaxlib", "") == "0.10.0"


def test_what_cannot_be_driven_is_untested(index, add_file, capsys):
    assert main(["releases", str(add_file), "--crash", "--from=0.10", "--", "--platform=cpu"]) == 1
    output, errors = capsys.readouterr()
    assert output.split("\n")[1].split()[:5] == ["0.10.0", "untested", "cannot", "be", "driven:"]
    assert "no release could be tested" in errors


def test_installs_side_by_side_leave_one_whole_wheel(served, installed, monkeypatch, capfd):
    monkeypatch.setenv("PIP_INDEX_URL", f"{served()}/simple")
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda _: builds.problem_with("0.8.0", ()), range(2)))
    assert all(each.startswith("cannot be driven") for each in results)
    assert capfd.readouterr().err.count("installing jaxlib 0.8.0") == 1
    assert installed() == ["jaxlib-0.8.0"]
    assert not list(store.folder().glob("draft-*"))
    with pytest.raises(SystemExit):
        main(["releases", "--clear-cache"])
    assert list(store.folder().iterdir()) == []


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


def test_a_release_with_no_plugin_gets_the_newest_before_it(installed, hlo_lit, add_file):
    errors = hlo_lit("diff", add_file, "--release=0.10.0", "--", "--target=mi300").stderr
    assert "jax-rocm7-pjrt 0.9.0.post1 has no compiler" in errors
    assert installed() == ["jax_rocm7_pjrt-0.9.0.post1"]


def test_a_release_before_the_first_plugin_is_refused(installed, hlo_lit, add_file):
    done = hlo_lit("diff", add_file, "--against=0.7.0", "--", "--platform=cuda")
    assert done.returncode == 2
    assert "0.7.0 has no CUDA plugin of its own, nor has any earlier release" in done.stderr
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


def test_locations_are_removed_for_a_release_that_refuses_them():
    said = []
    text = old_syntax.readable(Section("m", "hlo", LOCATED.encode()), said.append).data.decode()
    assert "StackFrames" not in text and "source locations are removed" in said[0]
    assert text.count("\n") == LOCATED.count("\n")
    assert 'metadata={op_name="stack_frame_id=1"}' in text
    checked = f"// CHECK: stack_frame_id\n{LOCATED}"
    assert old_syntax.without_locations(checked) == checked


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
    monkeypatch.setattr(_upgrade, "_compilers", lambda *_: {})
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


@pytest.mark.slow
@pytest.mark.downloads
@pytest.mark.rocm
@newer_than_old
def test_amd_tests_run_on_an_old_releases_plugin(hlo_lit, tmp_path, monkeypatch):
    test = f"// RUN: hlo-opt %s --target=mi300\n// REQUIRES: rocm\n{ADD}"
    write_suite(tmp_path, {"t.hlo": f"{test}// RUN: %if rocm-plugin-eq-{OLD} %{{ false %}}\n"})
    monkeypatch.setattr(conditions, "REPEATS", 1)
    report = json.loads(hlo_lit("upgrade", "--to", OLD, "--json").stdout)
    assert [(each["from"], each["to"]) for each in report["flips"]] == [("PASS", "FAIL")]
    assert report["plugins"].keys() == {"rocm"}
    assert report["plugins"]["rocm"]["from"] == str(_platforms.named("rocm").build())
    assert report["plugins"]["rocm"]["to"].startswith(f"jax-rocm7-pjrt {OLD}")
    assert report["passes"]["rocm"]["vanished"]
    assert f"Bad on {OLD}." in hlo_lit("releases", "t.hlo", "--from", OLD, "--to", OLD).stdout


@pytest.mark.downloads
@newer_than_old
@pytest.mark.parametrize(("side", "other"), [("old", "new"), ("new", "old")])
def test_diff_compiles_one_side_with_another_release(hlo_lit, side, other):
    done = hlo_lit(
        "diff", DONATED, f"--{'against' if side == 'old' else 'release'}={OLD}", "--json"
    )
    report = json.loads(done.stdout)
    assert done.returncode == 1
    assert OLD in report[side]["release"] and OLD not in report[other]["release"]
    temporaries = dict(zip(("old", "new"), report["stats"]["temp_bytes"], strict=True))
    assert temporaries[other] < 1024 < 2**22 < temporaries[side]


@pytest.mark.slow
@pytest.mark.downloads
@newer_than_old
def test_reduce_keeps_only_what_is_good_on_another_release(hlo_lit, add_file):
    # On the old release the script is good for as long as the addition is there.
    script = f'--script=hlo-opt --version | grep -q "jaxlib {OLD}" && grep -q "add(" "$1"'
    assert hlo_lit("reduce", add_file, "-o", "any.hlo", script).returncode == 0
    assert hlo_lit("reduce", add_file, "-o", "good.hlo", script, f"--against={OLD}").returncode == 0
    assert " add(" not in Path("any.hlo").read_text()
    assert " add(" in Path("good.hlo").read_text()


@pytest.mark.slow
@pytest.mark.downloads
@newer_than_old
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
    monkeypatch.setattr(conditions, "REPEATS", 1)
    # Without a plugin here, none is downloaded.
    monkeypatch.setattr(_upgrade, "_works_here", lambda _: False)
    assert main(["upgrade", "--to", OLD, "--json"]) == 3
    report = json.loads(capsys.readouterr().out)
    assert {each["name"]: each["kind"] for each in report["flips"]} == {
        "hlo/known.hlo": "known",
        "hlo/new.hlo": "breaks",
        "test_model.py::test_lowering": "breaks",
    }
    [moved] = (each for each in report["budgets"] if each["name"] == "hlo/new.hlo")
    assert (moved["key"], moved["to"]) == ("temp_bytes", 4194436) and moved["from"] < 1024
    assert report["flags"]["vanished"]
    assert report["passes"]["cpu"]["vanished"]
    assert f"hlo/new.hlo temp_bytes: {moved['from']} -> 4,194,436" in upgrade_report.text(report)
    row = r"| `test_model.py::test_lowering` | `PASS` | `FAIL` | `AssertionError: old \| <jax>` |"
    assert row in upgrade_report.markdown(report)

    monkeypatch.setenv("HLO_LIT_REQUIRE", "cuda")
    assert main(["releases", "hlo/known.hlo", "--from", OLD, "--to", OLD, "--json"]) == 0
    [report] = json.loads(capsys.readouterr().out)["subjects"]
    assert report["bad"] == [[OLD, OLD]]
    assert report["releases"][0]["figures"]["temp_bytes"] == 4194436
