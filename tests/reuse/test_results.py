"""The cache of results: it answers only what has not changed, and its faults cost only time."""

import os
import random
import shutil
import stat
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from compiles import compile_of, outcome_of
from helpers import ADD, BIN, CRASH_FLAGS, DOUBLE_NEGATION, output_of

import hlo_lit
from hlo_lit import _platforms, _selftest
from hlo_lit._base import installation
from hlo_lit._client import attempt
from hlo_lit._process import resident
from hlo_lit._reuse import store
from hlo_lit._reuse.results import _sources

pytestmark = pytest.mark.usefixtures("results")

CPU = "--platform=cpu"
SHARDED = b"""ENTRY e { x = f32[8] parameter(0), sharding={devices=[2]<=[2]}
  ROOT y = f32[8] negate(x) }"""


def compiled(*words, module=ADD):
    return outcome_of(module.encode(), CPU, *words)


def entries(folder):
    return sorted(each for each in folder.rglob("*") if each.is_file())


@pytest.mark.parametrize("words", [(), ("--stage=stats",), ("--stage=executable",)])
def test_a_second_call_is_answered_with_no_job(jobs, words):
    first = compiled(*words)
    jobs.clear()
    assert (compiled(*words), jobs) == (first, [])
    assert first.text


def test_warnings_come_with_a_kept_result(jobs):
    first = outcome_of(SHARDED, CPU, "--num_partitions=2")
    assert any("GSPMD" in each for each in first.warnings)
    jobs.clear()
    assert (outcome_of(SHARDED, CPU, "--num_partitions=2"), jobs) == (first, [])


def test_one_changed_input_at_a_time_never_gets_the_old_answer(tmp_path, monkeypatch):
    options = tmp_path / "options.txt"
    choices = {
        "module": [DOUBLE_NEGATION.replace("sine", each) for each in ("sqrt", "abs")],
        "flag": ["--target=avx2", "--target=sse2"],
        "variable": ["", "--xla_disable_hlo_passes=algsimp"],
        "file": [f"xla_backend_optimization_level: {level}" for level in (0, 3)],
    }
    state, seen, chance = dict.fromkeys(choices, 0), {}, random.Random(0)
    for _ in range(40):
        state[chance.choice(sorted(choices))] ^= 1
        now = {name: choices[name][at] for name, at in state.items()}
        options.write_text(now["file"])
        os.utime(options, (0, 0))
        monkeypatch.setenv("XLA_FLAGS", now["variable"])
        words = "--stage=asm", now["flag"], f"--debug_options_file={options}"
        if (key := tuple(state.values())) not in seen:
            with resident.fresh():
                seen[key] = compiled(*words, module=now["module"]).text
        assert compiled(*words, module=now["module"]).text == seen[key]
    assert len(set(seen.values())) == len(seen) > 8


@pytest.mark.cuda
def test_a_file_that_is_named_late_in_a_line_of_options_is_an_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "xla_gpu_override_triton_configs_file"
    if name not in {each.name for each in hlo_lit.Compiler("cuda").flags()}:
        name = "xla_gpu_gemm_autotuner_override_file"
    Path("options").write_text(f'xla_gpu_ftz: true {name}: "tile"')
    dot = """ENTRY e { x = f16[64,64] parameter(0)
      ROOT y = f16[64,64] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0} }"""
    for warps in (1, 2):
        sizes = "block_m: 32 block_n: 32 block_k: 32 num_stages: 1 num_ctas: 1"
        Path("tile").write_text(f"config {{ {sizes} num_warps: {warps} }}")
        found = compiled("--platform=cuda", "--debug_options_file=options", module=dot)
        assert f'"num_warps":"{warps}"' in found.text


def mirror(source, folder, but):
    """Links to all of a folder's files but one, which is returned."""
    for each in filter(Path.is_file, source.rglob("*")):
        (folder / each.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        if each != source / but:
            (folder / each.relative_to(source)).symlink_to(each)
    return folder / but


def rewrite(path, data):
    """As a build tool may: in place, with the time that it had."""
    path.write_bytes(data)
    path.chmod(0o755)
    os.utime(path, (0, 0))


@pytest.mark.cuda
@pytest.mark.slow
def test_a_changed_ptxas_never_gets_the_old_answer(tmp_path, monkeypatch):
    real = _platforms.CUDA.tools["ptxas"].find()
    toolkit = tmp_path / "site/nvidia" / real.parents[1].name
    ptxas = mirror(real.parents[1], toolkit, "bin/ptxas")
    monkeypatch.syspath_prepend(tmp_path / "site")
    found = []
    for level in "303":
        rewrite(ptxas, f'#!/bin/sh\nexec {real} "$@" -O{level}\n'.encode())
        found.append(compiled("--platform=cuda", "--stage=sass").text)
    assert "" != found[0] == found[2] != found[1]


@pytest.mark.cuda
def test_a_named_toolkit_that_is_replaced_gets_another_worker(tmp_path):
    real = _platforms.CUDA.tools["ptxas"].find()
    ptxas = mirror(real.parents[1], tmp_path, "bin/ptxas")
    words = "--platform=cuda", "--stage=ptx", f"--xla_gpu_cuda_data_dir={tmp_path}"
    for minor in (3, 5):
        # XLA learns which PTX it knows from one of these, depending on the release.
        script = f"""#!/bin/sh
            case "$*" in
              *99.99*) echo "Unsupported .version 99.99; current version is '8.{minor}'" >&2
                false;;
              *--version*) echo "Cuda compilation tools, release 12.{minor}, V12.{minor}.100";;
              *) exec {real} "$@";;
            esac"""
        rewrite(ptxas, script.encode())
        assert f".version 8.{minor}" in compiled(*words).text


@pytest.mark.slow
def test_a_changed_wheel_never_gets_the_old_answer(tmp_path, monkeypatch):
    real = installation.jaxlib()
    library = mirror(real.library.parent, tmp_path / "site/jaxlib", real.library.name)
    (tmp_path / f"site/jaxlib-{real.version}.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setattr(_selftest, "is_known", lambda _: True)
    rewrite(library, contents := real.library.read_bytes())
    assert "%wrapped_add" in compiled().text
    rewrite(library, contents.replace(b"wrapped_\0", b"changed_\0"))
    assert "%changed_add" in compiled().text
    library.unlink()


@pytest.mark.slow
def test_an_edit_of_hlo_lit_never_gets_the_old_answer(run, environment, tmp_path):
    package = shutil.copytree(Path(hlo_lit.__file__).parent, tmp_path / "site/hlo_lit")
    shutil.copytree(environment["HLO_LIT_CACHE_DIR"], tmp_path / "cache", ignore=folders_in)
    env = {"PYTHONPATH": package.parent, "HLO_LIT_RESULT_CACHE": 1}
    env["HLO_LIT_CACHE_DIR"] = tmp_path / "cache"

    def stats():
        return output_of(run(BIN / "hlo-opt", "-", CPU, "--stage=stats", stdin=ADD, env=env))

    # A process keeps nothing if our files changed just as it started.
    assert stats() == stats() and len(entries(tmp_path / "cache/results")) == 1
    with (package / "_request/budget.py").open("a") as file:
        file.write("render = lambda *_: b'edited'\n")
    assert stats() == "edited\n\n"


def folders_in(folder, names):
    return [each for each in names if os.path.isdir(os.path.join(folder, each))]


def test_nothing_is_kept_once_our_files_are_newer_than_this_process(results, monkeypatch):
    compiled("--stage=stats")
    monkeypatch.setattr("hlo_lit._reuse.results.LOADED_AT", 0)
    compiled()
    assert len(entries(results)) == 1


def test_an_editors_lock_among_our_files_is_passed_over(tmp_path, monkeypatch):
    (package := tmp_path / "package").mkdir()
    (package / "a.py").touch()
    (package / ".#a.py").symlink_to("me@host.1")
    monkeypatch.setattr("hlo_lit._reuse.results._PACKAGE", str(package))
    assert [name for name, *_ in _sources()] == ["/a.py"]


def test_the_working_folder_is_an_input(tmp_path, monkeypatch):
    placed = f'metadata={{source_file="{tmp_path}/model.py" source_line=3}}'
    module = ADD.replace("(a, b)", f"(a, b), {placed}")
    assert f"{tmp_path}/model.py:3" in compiled("--explain=flops", module=module).text
    monkeypatch.chdir(tmp_path)
    assert " model.py:3" in compiled("--explain=flops", module=module).text


@pytest.mark.parametrize(
    "words",
    [
        CRASH_FLAGS,
        ("--timeout=0.000001",),
        ("--print-changed",),
        ("--expect=kernels==9",),
        ("--target=host",),
        ("--logtostderr",),
        ("--xla_dump_to=-",),
    ],
    ids=lambda words: words[0],
)
def test_what_is_never_kept(results, words):
    compiled(*words)
    assert entries(results) == []


def test_a_kept_result_does_not_spare_a_call_its_timeout_or_its_dumps(tmp_path):
    compiled()
    assert compiled("--timeout=0.000001").failure.kind == "timeout"
    for _ in range(2):
        compiled(f"--xla_dump_to={tmp_path / 'dumps'}")
        assert entries(tmp_path / "dumps")
        shutil.rmtree(tmp_path / "dumps")


@pytest.mark.parametrize("word", ["0", "off"])
def test_it_can_be_turned_off(results, jobs, monkeypatch, word):
    compiled()
    monkeypatch.setenv("HLO_LIT_RESULT_CACHE", word)
    compiled(), compiled("--stage=stats")
    assert (len(jobs), len(entries(results))) == (3, 1)


def test_a_tool_that_repeats_compiles_does_without_it(results, hlo_lit, add_file):
    done = hlo_lit("blame", add_file, "--expect=kernels==0", "--", CPU)
    assert "kernels" in done.stdout + done.stderr
    assert entries(results) == []


DAMAGE = {
    "emptied": lambda path, _: path.write_bytes(b""),
    "cut": lambda path, _: path.write_bytes(path.read_bytes()[:-1]),
    "swapped": lambda path, other: shutil.copy(other, path),
    "open to others": lambda path, _: path.chmod(0o666),
    "a pipe": lambda path, _: (path.unlink(), os.mkfifo(path)),
    "a folder": lambda path, _: (path.unlink(), path.mkdir()),
    "in a file": lambda path, _: (shutil.rmtree(path.parent), path.parent.touch()),
}


@pytest.mark.parametrize("how", DAMAGE)
def test_damage_costs_only_time(results, jobs, how):
    first = compiled()
    [entry] = entries(results)
    compiled("--stage=stats")
    DAMAGE[how](entry, *{*entries(results)} - {entry})
    jobs.clear()
    assert (compiled(), len(jobs)) == (first, 1)


def test_a_full_disk_costs_only_time(results, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    with resident.fresh():
        expected = compiled()
    monkeypatch.setattr("hlo_lit._base.cache.write_whole", full)
    assert (compiled(), entries(results)) == (expected, [])


def test_it_keeps_to_its_size_and_drops_what_is_least_used(results, monkeypatch):
    monkeypatch.setattr(store, "_SHARDS", 1)
    monkeypatch.setattr(store, "_LIMIT", 3 * store._LEAST)
    for age, key in enumerate("abc"):
        store.write(key, key.encode())
        os.utime(store._path(key), (age, age))
    store.read("a")
    store.write("d", b"d")
    store.write("too large", random.Random(0).randbytes(4 * store._LEAST))
    assert [store.read(key) for key in (*"abcd", "too large")] == [b"a", None, b"c", b"d", None]


def test_it_makes_room_only_from_its_own_files(results, monkeypatch):
    monkeypatch.setattr(store, "_LIMIT", store._SHARDS * store._LEAST)
    (theirs := store._path("a").with_name("weights.npy")).parent.mkdir(parents=True)
    theirs.touch()
    os.utime(theirs, (0, 0))
    store.write("a", b"a")
    assert theirs.exists() and store.read("a") == b"a"


def test_readers_and_writers_that_race_see_whole_entries_of_their_own(results, monkeypatch):
    monkeypatch.setattr(store, "_SHARDS", 1)
    monkeypatch.setattr(store, "_LIMIT", 3 * store._LEAST)

    def race(number):
        key, data = str(number % 5), bytes([number % 5]) * 9999
        store.write(key, data)
        return store.read(key) in (data, None)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(race, range(300)))


def test_it_is_private_and_serves_a_copy_of_the_installation(run, environment, tmp_path):
    shutil.copytree(environment["HLO_LIT_CACHE_DIR"], tmp_path / "a", ignore=folders_in)
    program = f"""if True:
        import sys
        from hlo_lit import Compiler
        from hlo_lit._process import isolation
        if sys.argv[1:]:
            isolation.WorkerProcess.follow = None
        print(Compiler("cpu").compile({ADD!r}))
    """

    def printed(folder, *arguments, **more):
        env = {"HLO_LIT_RESULT_CACHE": 1, "HLO_LIT_CACHE_DIR": tmp_path / folder, **more}
        return output_of(run(sys.executable, "-c", program, *arguments, env=env, umask=0))

    first = printed("a")
    made = [tmp_path / "a/results", *(tmp_path / "a/results").rglob("*")]
    assert [stat.S_IMODE(each.stat().st_mode) for each in made] == [0o700, 0o700, 0o600]
    shutil.copytree(Path(hlo_lit.__file__).parent, tmp_path / "site/hlo_lit")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert printed("b", "with no worker", PYTHONPATH=tmp_path / "site") == first


def test_no_time_is_kept():
    compile_ = compile_of(DOUBLE_NEGATION.encode(), "--passes=algsimp")
    first, second = (attempt(compile_).outputs[0].passes[0] for _ in range(2))
    assert first.seconds > 0 and second.seconds != second.seconds
