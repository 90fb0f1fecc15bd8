"""Versions, hlo-lit doctor, the cache and the self-test, in sound and unsound environments."""

import importlib.metadata
import os
import re
import sys
from pathlib import Path

import pytest
from helpers import ADD, error_of, output_of, self_testing_hlo_opt, write_suite

from hlo_lit import _platforms

CPU = "--platform=cpu"
OURS = importlib.metadata.version("hlo-lit")
JAXLIB = importlib.metadata.version("jaxlib")


def findings(doctor):
    """The doctor's verdict on each part."""
    assert "Traceback" not in doctor.stderr
    return dict(re.findall(r"(?m)^(\w+) +(ok|note|BROKEN) ", doctor.stdout))


def set_version(site_packages, pattern, version):
    """Make the linked distribution that matches `pattern` claim another version."""
    [link] = site_packages.glob(f"{pattern}-*.dist-info")
    name = link.name.partition("-")[0]
    link.unlink()
    folder = site_packages / f"{name}-{version}.dist-info"
    folder.mkdir()
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")


def test_version_gives_ours_and_jaxlibs(run, hlo_opt):
    lines = output_of(hlo_opt("--version")).splitlines()
    assert lines[:2] == [f"hlo-opt (hlo-lit) {OURS}", f"cpu: jaxlib {JAXLIB}"]
    assert output_of(run("hlo-lit", "--version")) == f"hlo-lit {OURS}\n"


def test_importing_loads_no_compiler(run):
    program = "import hlo_lit, hlo_lit.testing; print(open('/proc/self/maps').read())"
    mapped = output_of(run(sys.executable, "-P", "-c", program))
    assert "[stack]" in mapped
    assert not re.search("libjax_common|xla_cuda_plugin", mapped)


@pytest.mark.slow
@pytest.mark.cuda
@pytest.mark.cuda12
@pytest.mark.rocm
def test_doctor_finds_everything(run):
    doctor = run("hlo-lit", "doctor")
    assert f"jaxlib {JAXLIB} passed the self-test" in output_of(doctor)
    parts = ("cpu", "cuda", "ptxas", "nvdisasm", "cuda12", "rocm", "FileCheck", "cache")
    assert findings(doctor) == dict.fromkeys(parts, "ok")
    paths = [Path(each) for each in re.findall(r"(?m)^ +(/.*)$", doctor.stdout)]
    cuda, rocm = "xla_cuda_plugin.so", "xla_rocm_plugin.so"
    names = ["libjax_common.so", cuda, "ptxas", "nvdisasm", cuda, rocm, "FileCheck"]
    assert [path.name for path in paths if path.is_file()] == names


def test_cpu_works_without_cuda_and_gpu_names_the_install_command(install_without):
    run = install_without("jax_plugins", "jax_cuda*", "nvidia*").run
    assert " fadd " in output_of(run("hlo-opt", CPU, "--stage=llvm", stdin=ADD))
    assert "--xla_gpu_ftz=" in output_of(run("hlo-opt", "--list-flags"))
    assert "cuda: not installed" in output_of(run("hlo-opt", "--version"))
    assert f"pip install 'jax-cuda13-pjrt<={JAXLIB}'" in error_of(run("hlo-opt", stdin=ADD))
    doctor = run("hlo-lit", "doctor")
    assert 'pip install ".[cuda]"' in output_of(doctor)
    assert findings(doctor).items() >= {"cpu": "ok", "cuda": "note"}.items()


@pytest.mark.slow
@pytest.mark.cuda
def test_missing_ptxas_names_its_wheels(install_without):
    run = install_without("nvidia*").run
    advice = "ptxas and libdevice are not installed; run: pip install nvidia-cuda-nvcc"
    assert advice in error_of(run("hlo-opt", "--stage=ptx", stdin=ADD))
    doctor = run("hlo-lit", "doctor")
    assert (doctor.returncode, findings(doctor)["ptxas"]) == (1, "BROKEN")
    assert advice in doctor.stdout


@pytest.mark.cuda
def test_files_that_a_wheel_has_moved_are_found_in_its_list(hlo_opt, install_without):
    site_packages, run = install_without("jax_plugins", "jax_cuda*", "nvidia*")
    plugin = _platforms.CUDA.build()
    toolkit = _platforms.CUDA.tools["ptxas"].find().parents[1]
    (site_packages / "moved").symlink_to(plugin.library.parent)
    (site_packages / "cu99").symlink_to(toolkit)
    for name, file in (
        (plugin.distribution, f"moved/{plugin.library.name}"),
        ("nvidia-cuda-nvcc", "cu99/bin/ptxas"),
        ("nvidia-cuda-nvdisasm", "cu99/bin/nvdisasm"),
    ):
        folder = site_packages / f"{name.replace('-', '_')}-{plugin.version}.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: {plugin.version}\n")
        (folder / "RECORD").write_text(f"other/file.py,,\n{file},sha256=x,1\n")
    found = run("hlo-opt", "--stage=sass", stdin=ADD)
    assert output_of(found) == output_of(hlo_opt("--stage=sass", stdin=ADD))


def test_missing_jaxlib_names_the_install_command(install_without):
    result = install_without("jaxlib*").run("hlo-opt", CPU, stdin=ADD)
    assert "pip install 'jaxlib>=" in error_of(result)


@pytest.mark.slow
@pytest.mark.cuda
def test_plugin_ahead_of_jaxlib_is_used_with_a_warning(hlo_opt, install_without):
    site_packages, run = install_without()
    for each in list(site_packages.glob("jax_cuda1?_pjrt-*")):
        set_version(site_packages, each.name.partition("-")[0], "98.0")
    assert re.search(r"(?m)^cuda: jax-cuda1.-pjrt 98\.0$", output_of(run("hlo-opt", "--version")))
    result = run("hlo-opt", stdin=ADD)
    assert (result.returncode, result.stdout) == (0, output_of(hlo_opt(stdin=ADD)))
    [warning] = result.stderr.splitlines()
    assert re.match(rf"hlo-opt: warning: \S+ 98\.0 differs from jaxlib {JAXLIB}", warning)
    assert warning.endswith(f"-pjrt<={JAXLIB}'")
    output_of(run("hlo-opt", CPU, stdin=ADD))


@pytest.mark.slow
@pytest.mark.cuda
def test_plugin_that_trails_jaxlib_is_told_of_once_and_not_by_each_call(install_without, tmp_path):
    site_packages, run = install_without("jax_cuda12*", "jax_rocm*", "jax_plugins")
    (site_packages / "jax_plugins").mkdir()
    plugin = _platforms.CUDA.build().library.parent
    (site_packages / "jax_plugins" / plugin.name).symlink_to(plugin)
    set_version(site_packages, "jaxlib", newer := f"{JAXLIB}.99")
    assert " add(" in output_of(run("hlo-opt", stdin=ADD))
    doctor = output_of(run("hlo-lit", "doctor"))
    test = f"// RUN: hlo-opt %s\n{ADD}"
    header = run("lit", write_suite(tmp_path, {"a.hlo": test, "b.hlo": test})).stderr
    for said in (doctor, header):
        assert said.count(f"trails jaxlib {newer}") == 1
        assert f"=={newer}" not in said


def test_unknown_build_that_passes_the_self_test_is_used(hlo_opt, install_without):
    site_packages, run = install_without()
    set_version(site_packages, "jaxlib", "99.0")
    assert output_of(run("hlo-opt", CPU, stdin=ADD)) == output_of(hlo_opt(CPU, stdin=ADD))


def test_unknown_build_that_gives_wrong_output_is_refused(run, tmp_path):
    program = self_testing_hlo_opt(
        "probes.PROBES['hlo'] = probes.PROBES['hlo']._replace(expected=b'what none prints')",
    )
    env = {"HLO_LIT_CACHE_DIR": tmp_path}
    message = error_of(run(sys.executable, "-P", "-c", program, CPU, stdin=ADD, env=env))
    assert message.startswith(f"jaxlib {JAXLIB} failed hlo-lit's self-test")
    assert "its output was wrong" in message
    assert "that hlo-lit is verified on, run: pip install " in message


def test_damaged_library_is_refused(install_without):
    site_packages, run = install_without("jaxlib", "jax_plugins")
    (site_packages / "jaxlib").mkdir()
    (site_packages / "jaxlib/libjax_common.so").write_bytes(b"\x7fELF, and then the disk was full")
    message = error_of(run("hlo-opt", CPU, stdin=ADD))
    assert message.startswith(f"jaxlib {JAXLIB} failed hlo-lit's self-test")
    assert "libjax_common.so" in message
    doctor = run("hlo-lit", "doctor")
    assert (doctor.returncode, findings(doctor)["cpu"]) == (1, "BROKEN")


def test_self_test_is_repeated_until_it_passes_and_then_remembered(monkeypatch, tmp_path):
    from hlo_lit import _platforms, _selftest
    from hlo_lit._base import known_releases
    from hlo_lit._base.errors import SetupError

    outcomes = [True, False]

    def self_test(_platform, _release):
        if not outcomes.pop():
            raise SetupError("failed")
        return _platform.build(), {}

    monkeypatch.setenv("HLO_LIT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(known_releases, "is_verified", lambda *_: False)
    monkeypatch.setattr(_selftest.cache, "_answers", {})
    monkeypatch.setattr(_selftest, "examine", self_test)
    with pytest.raises(SetupError):
        _selftest.require_sound(_platforms.CPU)
    for _ in range(2):
        assert _selftest.require_sound(_platforms.CPU).version == JAXLIB
        assert outcomes == []


def test_cache_is_reused_and_mended_when_damaged(hlo_opt, tmp_path):
    def compile_():
        return output_of(hlo_opt(CPU, stdin=ADD, env={"HLO_LIT_CACHE_DIR": tmp_path}))

    expected = compile_()
    entries = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert entries
    inodes = [path.stat().st_ino for path in entries]
    assert compile_() == expected
    assert [path.stat().st_ino for path in entries] == inodes

    # The entries stay well-formed, but their addresses and versions are wrong.
    for path, data in entries.items():
        checksum, _, body = data.partition(b"\n")
        path.write_bytes(checksum + b"\n" + body.replace(b"1", b"2"))
    assert compile_() == expected
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == entries


def test_unwritable_cache_only_costs_time(hlo_opt, add_file):
    # Permissions would not stop root, but nobody can make a folder inside a file.
    env = {"HLO_LIT_CACHE_DIR": add_file / "cache"}
    assert output_of(hlo_opt(CPU, add_file, env=env)) == output_of(hlo_opt(CPU, add_file))


def test_doctor_notes_what_is_merely_worth_mending(install_without, add_file):
    env = {"HLO_LIT_CACHE_DIR": add_file / "cache", "HLO_LIT_FILECHECK": "python"}
    doctor = install_without("jax_plugins").run("hlo-lit", "doctor", env=env)
    assert "set HLO_LIT_CACHE_DIR" in output_of(doctor)
    assert findings(doctor).items() >= {"FileCheck": "note", "cache": "note"}.items()


def test_cache_entry_belongs_to_one_question_and_one_library_file(monkeypatch, tmp_path):
    from hlo_lit._base import cache

    def remember(*arguments):
        monkeypatch.setattr(cache, "_answers", {})  # As in a new process.
        return cache.remember(*arguments)

    monkeypatch.setenv("HLO_LIT_CACHE_DIR", str(tmp_path / "cache"))
    library = tmp_path / "library.so"
    library.write_text("one")
    assert remember(library, "question", lambda: 1) == 1
    assert remember(library, "question", lambda: 2) == 1
    assert remember(library, "another", lambda: 3) == 3
    library.write_text("two")
    os.utime(library, (1, 1))
    assert remember(library, "question", lambda: 4) == 4
    for entry in (tmp_path / "cache").iterdir():
        entry.write_bytes(b"")
    assert remember(library, "question", lambda: 5) == 5
