"""--release with a wheel, a folder of wheels, an environment, and versions that are not final."""

import json
import os
import re
import sys
from pathlib import Path

import pytest
from compiles import compile_of
from helpers import ADD, error_of, output_of, write_suite, write_wheel

from hlo_lit import CompileError, Compiler, SetupError, UsageError, _builds, _platforms, _selftest
from hlo_lit._base import cache, installation, known_releases
from hlo_lit._builds import series, store
from hlo_lit._client import build_digest
from hlo_lit._input import saved_executable
from hlo_lit.native import features
from hlo_lit.native.symbols import SYMBOLS

JAXLIB = installation.jaxlib()
LATER = f"{JAXLIB.version}.0.0.9"
NIGHTLY = f"{LATER}.dev1+mine"
LIBRARY = f"jaxlib/{JAXLIB.library.name}"
PLUGINS = {
    "cuda": ("jax-cuda13-pjrt", "jax_plugins/xla_cuda13/xla_cuda_plugin.so"),
    "cuda12": ("jax-cuda12-pjrt", "jax_plugins/xla_cuda12/xla_cuda_plugin.so"),
    "rocm": ("jax-rocm7-pjrt", "jax_plugins/xla_rocm7/xla_rocm_plugin.so"),
}


def jaxlib_wheel(folder, version="1.0", library="code"):
    return write_wheel(folder, "jaxlib", version, {LIBRARY: library})


def plugin_wheel(folder, extra, version):
    name, library = PLUGINS[extra]
    return write_wheel(folder, name, version, {library: f"{extra} {version}"})


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HLO_LIT_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def links(own_cache, tmp_path, monkeypatch):
    """A folder that is the whole package index."""
    for name in [name for name in os.environ if name.startswith(("UV_", "PIP_"))]:
        monkeypatch.delenv(name)
    (folder := tmp_path / "links").mkdir()
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    for tool in ("cuda-nvcc", "cuda-nvcc-cu12", "nvvm"):
        write_wheel(folder, f"nvidia-{tool}", "13.0")
    return folder


@pytest.mark.slow
def test_wheels_that_differ_in_a_byte_are_two_builds(tmp_path, request):
    """It is rebuilt in place, with the version, the size and the time of the first."""
    library, seen = JAXLIB.library.read_bytes(), []
    at = library.index(b"Dumps HLO modules as text before and after")
    request.addfinalizer(lambda: store.remove(*(each.library.parents[1] for each in seen)))
    for letter in ("J", "L"):
        wheel = jaxlib_wheel(
            tmp_path, JAXLIB.version, library[:at] + letter.encode() + library[at + 1 :]
        )
        os.utime(wheel, ns=(0, 0))
        helps = (each.help for each in Compiler("cpu", release=wheel).flags())
        assert any(each.startswith(f"{letter}umps HLO modules as text") for each in helps)
        seen.append(_platforms.CPU.build(str(wheel)))
    wheel.unlink()
    assert len({*map(str, seen), str(JAXLIB)}) == 3
    assert not any(map(_selftest.is_known, seen))


@pytest.mark.usefixtures("own_cache")
def test_a_library_is_read_again_only_when_it_is_touched(tmp_path, monkeypatch):
    (library := tmp_path / "library").write_text("one")
    monkeypatch.setattr(cache, "_TICK_NS", 0)
    first = cache.remember(library, "question", library.read_text)
    with monkeypatch.context() as patch:
        patch.setattr(cache.hashlib, "file_digest", None)
        patch.setattr(cache, "_answers", {})
        assert cache.remember(library, "question", None) == first == "one"
    before = library.stat()
    while library.stat().st_ctime_ns == before.st_ctime_ns:
        library.write_text("two")
        os.utime(library, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cache.remember(library, "question", library.read_text) == "two"
    (copy := tmp_path / "copy").write_text("one")
    assert cache.remember(copy, "question", None) == "one"


def test_a_library_that_its_wheel_did_not_hold_is_not_taken_for_the_release(tmp_path, monkeypatch):
    monkeypatch.setattr(known_releases, "is_verified", lambda *_: True)
    metadata = f"jaxlib-{JAXLIB.version}.dist-info"
    (tmp_path / metadata).symlink_to(JAXLIB.library.parents[1] / metadata)
    (tmp_path / "jaxlib").mkdir()
    (tmp_path / LIBRARY).symlink_to(JAXLIB.library)
    assert _selftest.is_known(_platforms.CPU.build(str(tmp_path)))
    (tmp_path / LIBRARY).unlink()
    (tmp_path / LIBRARY).write_text("patched")
    assert not _selftest.is_known(_platforms.CPU.build(str(tmp_path)))


@pytest.mark.parametrize("version", ["0.13.0.dev20270101", "0.13.0+mine", "0.13.0.dev0+a1.b2"])
@pytest.mark.parametrize("extra", PLUGINS)
def test_a_version_that_is_not_final_gets_its_own_plugin(links, version, extra):
    for each in (version, "0.12.9", "0.13.0.dev0+zz", "0.13.0.dev20270102", "0.13.0+other"):
        jaxlib_wheel(links, each, library=each)
        plugin_wheel(links, extra, each)
    assert _platforms.CPU.build(version).library.read_text() == version
    assert _platforms.EXTRAS[extra].build(version).library.read_text() == f"{extra} {version}"


@pytest.mark.parametrize("version", ["0.13.0.dev0+mine", JAXLIB.version])
def test_a_version_that_is_rebuilt_is_not_served_from_the_cache(links, add_file, version):
    seen = []
    for library in ("one", "two"):
        jaxlib_wheel(links, version, library)
        compile_ = compile_of(add_file, "--platform=cpu", f"--release={version}")
        assert compile_.build.library.read_text() == library
        seen += compile_.digest(), build_digest(compile_), str(compile_.build)
    assert len(set(seen)) == 6


def test_a_borrowed_pass_counts_the_plugins_contents(links, add_file):
    jaxlib_wheel(links, "1.0")
    seen = set()
    for library in ("one", "two"):
        write_wheel(links, "jax-cuda13-pjrt", "1.0", {PLUGINS["cuda"][1]: library})
        seen.add(build_digest(compile_of(add_file, "--passes=gemm-fusion", "--release=1.0")))
    assert len(seen) == 2


@pytest.mark.usefixtures("own_cache")
def test_an_executable_is_refused_by_a_rebuild(tmp_path):
    first, second = (_platforms.CPU.build(str(jaxlib_wheel(tmp_path, library=e))) for e in "ab")
    saved = saved_executable.read(saved_executable.stamp(b"code", "cpu", first), "f")
    saved.require("f", "cpu", first)
    with pytest.raises(CompileError, match="give --release the build that made it"):
        saved.require("f", "cpu", second)


def test_a_nightly_may_lack_a_symbol_that_came_with_its_release():
    symbol = SYMBOLS["chlo options: CPU"]._replace(releases="0.12.2..")
    versions = ("0.12.2.dev1", "0.12.2", "0.12.3.dev1")
    assert [features.is_recorded(symbol, "cpu", each) for each in versions] == [False, True, True]


def test_a_plugin_of_another_night_is_told_of(links):
    jaxlib_wheel(links, "0.13.0.dev2")
    plugin_wheel(links, "rocm", "0.12.0")
    plugin_wheel(links, "rocm", "0.13.0.dev1")
    said = installation.mismatch(_platforms.EXTRAS["rocm"].build("0.13.0.dev2"))
    assert re.match(r"jax-rocm7-pjrt 0.13.0.dev1 \(\w+\) differs from jaxlib 0.13.0.dev2", said)


@pytest.mark.usefixtures("own_cache")
def test_an_installed_compiler_never_stands_in_for_one_that_a_build_lacks(tmp_path, add_file):
    jaxlib, plugin = jaxlib_wheel(tmp_path / "a"), plugin_wheel(tmp_path / "b", "cuda", "1.0")
    with pytest.raises(SetupError, match="has no CUDA plugin; give --release a folder"):
        compile_of(add_file, "--target=h100_sxm", f"--release={jaxlib}")
    for option in ("--platform=cpu", "--passes=algsimp"):
        with pytest.raises(SetupError, match="has no jaxlib, so it compiles only for a GPU"):
            compile_of(add_file, option, f"--release={plugin}")
    build = compile_of(add_file, "--target=h100_sxm", f"--release={plugin.parent}").build
    assert build.library.read_text() == "cuda 1.0"


@pytest.mark.usefixtures("own_cache")
def test_a_folder_is_in_the_order_of_versions_and_then_of_times(tmp_path):
    order = ["0.9", "0.10.dev2+ff", "0.10.dev2+aa", "0.10.dev10", "0.10"]
    for time, version in enumerate(order):
        for wheel in (jaxlib_wheel(tmp_path, version), plugin_wheel(tmp_path, "rocm", version)):
            os.utime(wheel, (0, time if "+" in version else 100 - time))
    found = series.builds_in(tmp_path)
    assert [*found] == order
    for version, name in found.items():
        assert _platforms.EXTRAS["rocm"].build(_builds.name_of(name)).version == version
    with pytest.raises(UsageError, match=r"holds both .* try them all with hlo-lit releases"):
        _platforms.CPU.build(str(tmp_path))


def test_releases_bisects_folders_of_wheels(own_cache, hlo_lit, add_file, tmp_path, monkeypatch):
    monkeypatch.setattr("hlo_lit.tools._invoke.builds.problem_with", lambda *_: None)
    for number in range(1, 13):
        jaxlib_wheel(tmp_path / f"builds/b{number}", library="BAD" if number >= 10 else "good")
    script = '--script=! grep -q BAD "$HLO_LIT_RELEASE"/*.whl #'
    done = hlo_lit("releases", add_file, "--wheels=builds", "--bisect", "--json", script)
    [report] = json.loads(done.stdout)["subjects"]
    assert [(each["after"], each["release"]) for each in report["changes"]] == [("b9", "b10")]
    assert len(report["not_tried"]) >= 6
    assert "--from b9 --to b10 --wheels=builds" in report["reproduce"]


@pytest.mark.parametrize(
    ("versions", "answer", "status"),
    [("1", 0, 0), ("1", 7, 1), ("1", 125, 125), ("12", 0, 255), ("", 0, 255)],
)
def test_git_bisect_gets_the_status_that_it_expects(
    own_cache, hlo_lit, add_file, tmp_path, monkeypatch, versions, answer, status
):
    monkeypatch.setattr("hlo_lit.tools._invoke.builds.problem_with", lambda *_: None)
    for version in versions:
        jaxlib_wheel(tmp_path / "dist", version)
    options = ("--wheels=dist", "--git-bisect", f"--script=exit {answer} #")
    assert hlo_lit("releases", add_file, *options).returncode == status


@pytest.mark.usefixtures("own_cache")
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent", "it is no version, and there is no such file; give a version"),
        (".", "has no jaxlib and no plugin; give a wheel"),
        ("notes.txt", "is no wheel and no Python"),
        ("renamed.whl", "is not named as a wheel is"),
        ("jaxlib-1-py3-none-any.whl", "is no whole wheel"),
        ("jaxlib-1-py3-none-win_amd64.whl", "holds no compiler for this machine"),
        ("numpy-1-py3-none-any.whl", "holds no compiler for this machine"),
        ("python", "does not run"),
    ],
)
def test_what_is_no_build_is_refused(tmp_path, monkeypatch, name, message):
    monkeypatch.chdir(tmp_path)
    if name not in ("absent", "."):
        Path(name).write_text("text")
    with pytest.raises((UsageError, SetupError), match=message):
        Compiler("cpu", release=name).compile(ADD)
    assert not [*store.folder().glob("jaxlib*")]


def test_an_input_cannot_choose_the_code_that_is_loaded(hlo_opt):
    module = f"// Compile with: --platform=cpu --release={sys.prefix}\n{ADD}"
    assert "--release is no setting of a compile" in error_of(hlo_opt(stdin=module))


def test_the_option_wins_over_the_variable(hlo_opt, tmp_path):
    env = {"HLO_LIT_RELEASE": tmp_path}
    assert "has no jaxlib" in error_of(hlo_opt("--platform=cpu", stdin=ADD, env=env))
    assert output_of(hlo_opt("--platform=cpu", "--release=installed", stdin=ADD, env=env))


@pytest.fixture(scope="module")
def nightly(tmp_path_factory):
    """A folder as site-packages is: the installed jaxlib under a later version, and no plugin."""
    site = tmp_path_factory.mktemp("nightly")
    (site / "jaxlib").symlink_to(JAXLIB.library.parent)
    (site / f"jaxlib-{NIGHTLY}.dist-info").mkdir()
    return site


@pytest.mark.parametrize("runner", ["lit -a -j1 -Drelease=", "pytest -v -rs --hlo-release="])
def test_a_suite_and_its_features_follow_the_build(run, tmp_path, nightly, runner):
    tests = {
        "own.hlo": f"// RUN: hlo-opt --version | FileCheck %s\n// CHECK: jaxlib {NIGHTLY}\n",
        "runs.hlo": f"// RUN: hlo-lit run %s\n// REQUIRES: jaxlib-ge-{LATER}\n{ADD}",
        "known.hlo": f"// RUN: false\n// XFAIL: jaxlib-eq-{LATER}\n",
        "gpu.hlo": "// RUN: false\n// REQUIRES: cuda\n",
    }
    done = run(*f"{runner}{nightly}".split(), write_suite(tmp_path, tests))
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(re.findall(r"(?m)^PASS:| PASSED", done.stdout)) == 2
    assert f"{nightly} has no CUDA plugin" in done.stdout


@pytest.mark.parametrize("runner", ["lit -Drelease=", "pytest --hlo-release="])
def test_a_build_left_empty_is_not_taken_for_the_installed_one(run, tmp_path, runner):
    done = run(*runner.split(), write_suite(tmp_path, {"a.hlo": "// RUN: true\n"}))
    assert done.returncode and "release=: it is no version" in done.stderr


def test_a_snapshot_is_taken_with_the_build(run, tmp_path, nightly):
    (tmp_path / "test_f.py").write_text(
        "import numpy\ndef test_f(hlo):\n"
        "    hlo.snapshot(lambda x: x * x, numpy.ones(4, 'f'), platform='cpu')\n"
    )
    done = run("pytest", "--hlo-update", f"--hlo-release={nightly}", cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    [snapshot] = tmp_path.rglob("*.toml")
    assert f"jaxlib {NIGHTLY}" in snapshot.read_text()


def test_a_written_test_leaves_the_build_to_whoever_runs_it(hlo_lit, add_file, nightly):
    common = ("-o", "out.hlo", f"--release={nightly}", "--force")
    done = hlo_lit("reduce", add_file, *common, "--expect=instructions<1", "--", "--passes=dce")
    assert f"--release={nightly}" in done.stdout
    text = Path("out.hlo").read_text()
    assert f"with jaxlib {NIGHTLY}" in text and "--release" not in text
    assert hlo_lit("new", add_file, *common, "--", "--platform=cpu").returncode == 0
    assert "--release" not in Path("out.hlo").read_text()
    assert "HLO_LIT_RELEASE" not in os.environ
