"""Full disks, closed pipes, little memory, and caches and libraries in a bad state."""

import os
import pwd
import resource
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import ADD, BIN, TIME_LIMIT, error_of, output_of, write_suite

from hlo_lit import _platforms
from hlo_lit._base import machine_limits
from hlo_lit._base.cache import _stored, remember
from hlo_lit._base.installation import jaxlib

READ = "--platform=transforms"
NO_ROOM = "there is no room for the compiler's files in {}; free some space, or set TMPDIR"


def limited(kind, size, **env):
    """Keywords for `run`. Unlike permissions, a limit on file size also stops root."""
    return {
        "preexec_fn": lambda: resource.setrlimit(kind, (size, size)),
        # Python would save its bytecode cut short.
        "env": {"PYTHONDONTWRITEBYTECODE": 1, **env},
    }


@pytest.fixture(scope="module")
def expected(hlo_opt):
    return output_of(hlo_opt(READ, stdin=ADD))


@pytest.mark.slow
def test_sixteen_first_calls_race_for_a_cache_that_ends_whole_and_private(
    hlo_opt, expected, tmp_path
):
    cache = tmp_path / "new/cache"

    def call(_):
        return output_of(hlo_opt(READ, stdin=ADD, env={"HLO_LIT_CACHE_DIR": cache}, umask=0))

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(call, range(16))) == [expected] * 16
    entries = {each: each.stat() for each in cache.iterdir()}
    assert not list(cache.glob(".*"))
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700
    assert {stat.S_IMODE(each.st_mode) for each in entries.values()} == {0o600}

    # Made read-only, it is still used: an entry that was not would be written anew, by root.
    for each in (*entries, cache):
        each.chmod(0o500)
    assert call(0) == expected
    assert all(each.stat().st_mtime_ns == was.st_mtime_ns for each, was in entries.items())
    cache.chmod(0o700)


def test_entry_that_others_could_have_written_is_not_trusted(tmp_path):
    entry = tmp_path / "entry"
    assert _stored(entry, lambda: 1) == 1
    assert _stored(entry, lambda: 2) == 1
    entry.chmod(0o666)
    assert _stored(entry, lambda: 3) == 3
    assert stat.S_IMODE(entry.stat().st_mode) == 0o600


@pytest.fixture
def own_jaxlib(install_without):
    """An installation, and the path at which it lacks jaxlib's library."""
    installation = install_without("jaxlib", "jax_plugins")
    (installation.site_packages / "jaxlib").mkdir()
    return installation, installation.site_packages / "jaxlib/libjax_common.so"


@pytest.mark.cuda
def test_library_replaced_in_place_is_read_anew(own_jaxlib, expected, tmp_path):
    (_, run), library = own_jaxlib
    env = {"HLO_LIT_CACHE_DIR": tmp_path}
    library.symlink_to(jaxlib().library)
    assert output_of(run("hlo-opt", READ, stdin=ADD, env=env)) == expected
    # The plugin has the same functions at other addresses, as a new release would.
    library.unlink()
    library.symlink_to(_platforms.CUDA.build().library)
    assert output_of(run("hlo-opt", READ, stdin=ADD, env=env)) == expected


@pytest.mark.parametrize("padded", [False, True], ids=["cut short", "zeros to the full size"])
def test_truncated_library_is_refused(own_jaxlib, padded):
    (_, run), library = own_jaxlib
    whole = jaxlib().library
    with whole.open("rb") as file:
        library.write_bytes(file.read(1 << 16))
    if padded:
        os.truncate(library, whole.stat().st_size)
    message = error_of(run("hlo-opt", READ, stdin=ADD))
    assert f"{library} is damaged" in message
    assert "reinstall its wheel" in message


def test_home_that_cannot_be_written_only_costs_time(hlo_opt, expected, tmp_path):
    env = {"HOME": "/dev/null/home", "XDG_CACHE_HOME": "", "HLO_LIT_CACHE_DIR": ""}
    assert output_of(hlo_opt(READ, stdin=ADD, env=env, cwd=tmp_path)) == expected
    assert os.listdir(tmp_path) == []


def test_user_with_no_home_at_all_gets_no_cache(monkeypatch, add_file):
    """As in a container that is run under a user id which its image does not know."""
    for name in ("HOME", "XDG_CACHE_HOME", "HLO_LIT_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    monkeypatch.chdir(add_file.parent)
    assert remember(add_file, "question", lambda: 1) == 1
    assert os.listdir() == [add_file.name]


def test_full_cache_only_costs_time(hlo_opt, expected, tmp_path):
    full = limited(resource.RLIMIT_FSIZE, 2000, HLO_LIT_CACHE_DIR=tmp_path)
    assert output_of(hlo_opt(READ, stdin=ADD, **full)) == expected
    # The small entries fit, and of the table of symbols not even a part is left.
    entries = [each.read_text() for each in tmp_path.iterdir()]
    assert any(jaxlib().digest in each for each in entries)
    assert not any("anchor" in each for each in entries)


def test_output_file_survives_a_full_disk(hlo_opt, tmp_path):
    (tmp_path / "out").write_text("earlier")
    result = hlo_opt("--help", "--o=out", cwd=tmp_path, **limited(resource.RLIMIT_FSIZE, 100))
    assert error_of(result).startswith("cannot write out: File too large; free some space")
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"out": "earlier"}


@pytest.mark.parametrize(
    ("room", "options"),
    [
        (5, [READ]),
        (150, [READ]),
        (1000, ["--platform=cpu", "--xla_dump_to=-", "--xla_dump_hlo_pass_re=.*"]),
    ],
    ids=["progress", "result", "what XLA prints"],
)
def test_full_scratch_folder_is_reported(hlo_opt, expected, scratch, room, options):
    result = hlo_opt(*options, stdin=ADD, **limited(resource.RLIMIT_FSIZE, room, TMPDIR=scratch))
    assert error_of(result) == NO_ROOM.format(scratch)


def test_full_scratch_folder_is_a_setup_error_in_python(run, expected, scratch):
    program = f"import hlo_lit; hlo_lit.Compiler('cpu').compile({ADD!r})"
    result = run(
        sys.executable, "-c", program, **limited(resource.RLIMIT_FSIZE, 99, TMPDIR=scratch)
    )
    assert result.stderr.endswith(f"MachineLimit: {NO_ROOM.format(scratch)}\n")


def test_test_with_no_scratch_folder_is_unresolved_even_if_expected_to_fail(run, tmp_path):
    suite = write_suite(tmp_path, {"a.hlo": "// XFAIL: *\n// RUN: false\n"})
    result = run("lit", "-v", suite, env={"TMPDIR": "/dev/null", "LIT_PRESERVES_TMP": 1})
    assert "UNRESOLVED: " in result.stdout
    assert "Not a directory; check the path and its permissions" in result.stdout
    assert "Traceback" not in result.stdout


@pytest.fixture
def run_into(environment, add_file):
    """The status and stderr of a command whose stdout is this descriptor."""

    def run_into(stdout, command):
        program, *arguments = command.split()
        with open(stdout, "wb"):
            done = subprocess.run(
                [BIN / program, *arguments],
                stdout=stdout,
                stderr=subprocess.PIPE,
                text=True,
                env={**environment, "PYTHONUNBUFFERED": ""},
                cwd=add_file.parent,
                timeout=TIME_LIMIT,
            )
        return done.returncode, done.stderr

    return run_into


PRINTERS = [f"hlo-opt add.hlo {READ}", "hlo-lit init suite"]


@pytest.mark.parametrize("command", PRINTERS)
def test_full_stdout_is_reported(run_into, command):
    status, stderr = run_into(os.open("/dev/full", os.O_WRONLY), command)
    [message] = stderr.splitlines()
    assert status == 1
    assert "No space left on device; free some space" in message


@pytest.mark.parametrize("command", [*PRINTERS, "hlo-lit run --help"])
def test_closed_pipe_ends_the_command_quietly(run_into, command):
    reader, writer = os.pipe()
    os.close(reader)
    status, stderr = run_into(writer, command)
    assert stderr == ""
    assert status in (-signal.SIGPIPE, 128 + signal.SIGPIPE)


def test_compile_that_runs_out_of_memory_is_reported(hlo_opt, scratch):
    module = "ENTRY main { ROOT c = f32[100000000000] constant({...}) }"
    result = hlo_opt(READ, stdin=module, **limited(resource.RLIMIT_AS, 32 << 30, TMPDIR=scratch))
    assert error_of(result).startswith("<stdin>: parsing: this machine has run out of memory; run")


def test_input_that_does_not_fit_in_memory_is_reported(hlo_opt):
    result = hlo_opt("/dev/zero", READ, **limited(resource.RLIMIT_AS, 128 << 20))
    assert error_of(result).startswith("this machine has run out of memory; run fewer jobs")


def test_library_that_does_not_fit_in_memory_is_not_called_damaged(hlo_opt, expected):
    message = error_of(hlo_opt(READ, stdin=ADD, **limited(resource.RLIMIT_AS, 160 << 20)))
    assert message.endswith("; raise the limit on memory")


@pytest.mark.cuda
def test_too_few_descriptors_are_no_defect(hlo_opt):
    result = hlo_opt("--target=h100_sxm", stdin=ADD, **limited(resource.RLIMIT_NOFILE, 128))
    assert error_of(result).endswith("run out of file descriptors; raise ulimit -n to 1024 or more")


def test_limit_of_the_machine_gives_no_verdict_whatever_a_test_expects(run, expected, tmp_path):
    cramped = f"sh -c 'ulimit -f 0; exec hlo-opt %s {READ}'"
    tests = {
        "not.hlo": f"// RUN: not {cramped}",
        "crash.hlo": f"// RUN: not --crash {cramped}",
        "xfail.hlo": f"// XFAIL: *\n// RUN: {cramped}",
        "files.hlo": f"// RUN: not sh -c 'ulimit -n 6; exec {BIN}/hlo-lit run %s'",
        "killed.hlo": "// RUN: not --crash sh -c 'kill -KILL $$'",
        "refused.hlo": "// RUN: not hlo-opt %s --no-such-option",
    }
    suite = write_suite(tmp_path, {name: f"{text}\n{ADD}" for name, text in tests.items()})
    lines = run("lit", "-j1", suite, env={"PYTHONDONTWRITEBYTECODE": 1}).stdout.splitlines()
    verdicts = {e.split()[3]: e.partition(":")[0] for e in lines if e.endswith(" of 6)")}
    judged = {"killed.hlo": "FAIL", "refused.hlo": "PASS"}
    assert verdicts == dict.fromkeys(tests, "UNRESOLVED") | judged


@pytest.mark.parametrize(
    ("line", "lack"),
    [
        ("env.cc:93] Check failed: Thread tf_x creation via pthread_create() failed.", "processes"),
        ("subprocess.cc:1] Start cannot create pipe: Too many open files", "file descriptors"),
        ("dump.cc:1] Could not write XLA debug data to a.ll: No space left on device", "disk"),
        ("LLVM ERROR: out of memory", "memory"),
    ],
)
def test_xlas_words_tell_of_a_limit_but_not_those_in_metadata(line, lack):
    assert f"has run out of {lack}" in str(machine_limits.told_in([line]))
    assert not machine_limits.told_in([f'Check failed: %x = f32[] a(), metadata={{op="{line}"}}'])
