"""What an input says of its own compile is kept, and what it fails to say is asked for."""

import json
import re
import shutil
import tarfile

import pytest
from compiles import compile_of, outcome_of
from helpers import ADD, DOUBLE_NEGATION, error_of, output_of

import hlo_lit

NO_ALGSIMP = "--xla_disable_hlo_passes=cse,algsimp"
MATMUL = """ENTRY e {
  a = bf16[512,512] parameter(0)
  b = s8[512,512] parameter(1)
  ROOT d = bf16[512,512] dot(a, bf16[512,512] convert(b)),
    lhs_contracting_dims={1}, rhs_contracting_dims={0}
}"""


@pytest.fixture(scope="module")
def dumped(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dump")
    flags = (NO_ALGSIMP, "--xla_gpu_enable_command_buffer=", f"--xla_dump_to={folder}")
    level = '--compiler_options={"optimization_level":"O1"}'
    done = outcome_of(DOUBLE_NEGATION.encode(), "--target=l4", "--stage=stats", level, *flags)
    return folder, done.outputs[0].figures


@pytest.fixture
def dump(dumped, tmp_path):
    return shutil.copytree(dumped[0], tmp_path / "dump")


def only(folder, suffix):
    [path] = folder.glob(f"*{suffix}")
    return path


def refusal(*arguments):
    with pytest.raises(hlo_lit.UsageError) as raised:
        compile_of(*arguments)
    return str(raised.value)


@pytest.mark.cuda
@pytest.mark.parametrize("suffix", [".before_optimizations.txt", "gpu_after_optimizations.txt"])
@pytest.mark.parametrize("words", [[], ["--target=l4"], ["--passes=dce"], ["--platform=gpu"]])
def test_each_module_of_a_dump_has_its_settings(dump, suffix, words):
    compile_ = compile_of(only(dump, suffix), *words)
    assert (compile_.platform, compile_.target) == ("cuda", "l4")
    assert {*compile_.flags} == {NO_ALGSIMP, "--xla_gpu_enable_command_buffer="}
    assert compile_.compiler_options == (("optimization_level", "O1"),)


@pytest.mark.cuda
def test_the_api_has_the_dumps_figures(dumped):
    assert hlo_lit.Compiler().stats(dumped[0])["spare_bytes"] == dumped[1]["spare_bytes"]


@pytest.mark.cuda
def test_the_user_overrides_one_setting_by_any_means(dump):
    flag = "--xla_gpu_enable_command_buffer=FUSION"
    for compile_ in (
        compile_of(dump, flag),
        compile_of(dump, environment={"XLA_FLAGS": flag}),
        compile_of(dump, '--compiler_options={"xla_gpu_enable_command_buffer":"FUSION"}'),
    ):
        assert compile_.value_of("xla_gpu_enable_command_buffer") == "FUSION"
        assert NO_ALGSIMP in compile_.flags and compile_.target == "l4"
        assert ("optimization_level", "O1") in compile_.compiler_options


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("lost", "remedy"),
    [
        ([".gpu_target_config.pbtxt"], ["--target=l4"]),
        ([".config.pbtxt"], ["--compiler_options={}"]),
        (
            [".debug_options", ".config.pbtxt"],
            ["--debug_options_file=/dev/null", "--compiler_options={}"],
        ),
    ],
)
def test_a_missing_part_is_asked_for(dump, lost, remedy):
    for suffix in lost:
        only(dump, suffix).unlink()
    for words in ([], ["--platform=cuda"]):
        assert f"pass {remedy[0].partition('=')[0]}" in refusal(dump, *words)
    assert compile_of(dump, *remedy).target == "l4"


@pytest.mark.cuda
def test_the_config_stands_in_for_lost_flags(dump):
    whole = compile_of(dump).digest()
    only(dump, ".debug_options").unlink()
    assert compile_of(dump).digest() == whole


def test_a_lone_dumped_file_gets_no_default_gpu(tmp_path):
    (path := tmp_path / "module_0003.jit_f.before_optimizations.txt").write_text(ADD)
    assert "pass --target" in refusal(path)
    assert compile_of(path, "--target=l4").target == "l4"
    assert compile_of(path, "--passes=dce").platform == "transforms"


@pytest.mark.cuda
def test_a_dump_that_had_a_profile_is_not_compiled_without_it(dump):
    flag = "--xla_gpu_pgle_profile_file_or_directory_path"
    with only(dump, ".config.pbtxt").open("a") as file:
        file.write('fdo_profile: "costs { name: \\"add\\" cost_us: 1 }"\n')
    assert f"pass {flag}=FILE" in refusal(dump)
    assert compile_of(dump, f"{flag}=").target == "l4"


@pytest.mark.cuda
def test_the_dumping_machines_paths_are_neither_followed_nor_written_to(dump, tmp_path):
    (theirs := tmp_path / "tiles.textproto").write_text("config { block_m: 32 }")
    flag, options = "xla_gpu_algorithm_denylist_path", only(dump, ".debug_options")
    only(dump, ".config.pbtxt").write_text("")
    with options.open("a") as file:
        file.write(f'{flag}: "{theirs}"\nxla_gpu_kernel_cache_file: "{tmp_path}/cache"\n')
    assert f"pass --{flag}=FILE" in refusal(dump)
    assert f"pass --{flag}=FILE" in refusal(ADD.encode(), f"--debug_options_file={options}")
    assert compile_of(dump, f"--{flag}=").files == {}
    assert not outcome_of(dump, f"--{flag}=", "--stage=ptx").failure
    assert not (tmp_path / "cache").exists()


@pytest.mark.slow
@pytest.mark.cuda
def test_a_dumps_autotuning_results_choose_the_tiling(hlo_opt, hlo_lit, run, tmp_path):
    command = ["--target=h100_sxm", "--stage=ptx", "--vmodule=autotuner_cache=5"]
    if "xla_gpu_use_new_autotune_cache_format=true" in output_of(hlo_opt("--list-flags")):
        command.append("--xla_gpu_use_new_autotune_cache_format=false")
    untuned = hlo_opt(*command, f"--xla_dump_to={tmp_path}/dump", stdin=MATMUL)
    key = re.search(r"(?s)miss: .*?model='(.*?)', hlo='(.*?)', version=(\d+)", untuned.stderr)
    options = only(tmp_path / "dump", ".debug_options")
    options.write_text(re.sub(".*autotune_cache_format.*\n", "", options.read_text()))
    tiling = '"num_warps":"8"'
    assert not re.search(tiling, output_of(hlo_opt(tmp_path / "dump")))
    only(tmp_path / "dump", ".autotune_results.pbtxt").write_text(
        f"version: 3\nresults {{ device: {json.dumps(key[1])} hlo: {json.dumps(key[2])} "
        f"version: {key[3]} result {{ triton {{ block_m: 128 block_n: 32 block_k: 32 "
        "num_stages: 2 num_warps: 8 num_ctas: 1 } } }"
    )
    assert re.search(tiling, output_of(hlo_opt(tmp_path / "dump")))
    hlo_lit("init", "suite")
    assert hlo_lit("new", "dump", "-o", "suite/t.hlo", "--level=full").returncode == 0
    shutil.rmtree(tmp_path / "dump")
    assert '"num_warps":"8"' in (tmp_path / "suite/t.hlo").read_text()
    assert run("lit", tmp_path / "suite/t.hlo").returncode == 0


def test_a_file_left_from_an_earlier_compile_is_not_used(tmp_path):
    dumping = ("--platform=cpu", "--stage=stats", f"--xla_dump_to={tmp_path}")
    outcome_of(ADD.encode(), *dumping, "--xla_dump_hlo_as_proto")
    stale = only(tmp_path, ".before_optimizations.hlo.pb")
    outcome_of(ADD.replace("[4]", "[8]").encode(), *dumping)
    assert outcome_of(tmp_path, "--stage=stats").outputs[0].figures["output_bytes"] == 32
    assert "left from an earlier compile" in refusal(stale)


@pytest.mark.cuda
@pytest.mark.parametrize(
    "words",
    [["--platform=cpu", "--stage=stats"], ["--target=b200", "--stage=stats"], ["--target=b200"]],
)
def test_several_compiles_under_one_name_do_not_say_their_machine(dump, words):
    earlier = only(dump, "gpu_after_optimizations.txt")
    outcome_of(DOUBLE_NEGATION.encode(), *words, f"--xla_dump_to={dump}")
    assert "contradict each other" in refusal(dump)
    assert "contradict each other" in refusal(earlier)


def test_only_the_last_of_several_times_has_the_settings(tmp_path):
    for _ in range(2):
        dumping = (f"--xla_dump_to={tmp_path}", "--xla_dump_include_timestamp")
        outcome_of(ADD.encode(), "--platform=cpu", *dumping)
    first, last = sorted(tmp_path.glob("*.before_optimizations.txt"))
    assert "left from an earlier compile" in refusal(first, "--platform=cpu")
    assert compile_of(last, "--platform=cpu").platform == "cpu"


@pytest.mark.cuda
def test_the_users_gpu_wins_by_any_route(dump, tmp_path):
    flag, gpu = "xla_gpu_target_config_filename", tmp_path / "gpu.pbtxt"
    text = only(dump, ".gpu_target_config.pbtxt").read_text()
    gpu.write_text("\ufeff" + re.sub(r"device_memory_size: \d+", "device_memory_size: 1000", text))
    (tmp_path / "options").write_text(f'{flag}: "{gpu}"')
    for word in (
        f"--{flag}={gpu}",
        f"--compiler_options={json.dumps({flag: str(gpu)})}",
        f"--debug_options_file={tmp_path}/options",
    ):
        assert not outcome_of(dump, word, "--expect=spare_bytes<1000").failure


@pytest.mark.cuda
def test_a_link_a_cut_file_and_an_emptied_list(dump, tmp_path):
    whole = compile_of(dump).digest()
    (tmp_path / "m.hlo").symlink_to(only(dump, ".before_optimizations.txt"))
    only(dump, ".debug_options").write_text("")
    assert compile_of(tmp_path / "m.hlo").digest() == whole
    assert NO_ALGSIMP not in compile_of(dump, "--xla_disable_hlo_passes=").flags


@pytest.mark.cuda
def test_an_archive_is_read_in_place_whatever_its_members_are_called(dump, dumped, tmp_path):
    with tarfile.open(archive := tmp_path / "packed", "w:xz") as tar:
        for each in dump.iterdir():
            tar.add(each, f"../../{each.name}")
            tar.add(only(dump, ".debug_options"), f"../../._{each.name}")
    assert outcome_of(archive, "--stage=stats").outputs[0].figures == dumped[1]
    archive.write_bytes(archive.read_bytes()[:-400])
    assert "copy it again" in refusal(archive)


CAPTURE = f"// Compile with: --platform=cpu --target=host {NO_ALGSIMP}\n{DOUBLE_NEGATION}"


@pytest.mark.parametrize("text", [CAPTURE, "\ufeff" + CAPTURE.replace("\n", "\r\n")])
def test_a_captures_first_line_is_its_compile(hlo_opt, text):
    assert output_of(hlo_opt(stdin=text)).count(" negate(") == 2
    assert hlo_lit.Compiler().compile(text).count(" negate(") == 2


def test_a_test_that_began_as_a_capture_has_the_compile_of_its_run_lines():
    text = CAPTURE + "// RUN: hlo-opt %s --platform=cpu\n"
    assert compile_of(text.encode(), "--platform=cpu").words() == ["--platform=cpu"]


def test_a_module_stays_on_the_platform_that_it_was_lowered_for():
    assert "add --platform=cuda" in refusal(CAPTURE.encode(), "--target=l4")
    assert compile_of(CAPTURE.encode(), "--target=l4", "--platform=cuda").flags == (NO_ALGSIMP,)
    assert "pass --target" in refusal(f"// Compile with: --platform=cuda\n{ADD}".encode())


@pytest.mark.parametrize(
    "word", ["--o=x", "--xla_dump_to=x", "other.hlo", '\'--compiler_options={"xla_dump_to":"x"}\'']
)
def test_a_first_line_writes_nowhere(hlo_opt, tmp_path, word):
    text = f"// Compile with: --platform=cpu {word}\n{ADD}"
    assert "remove it" in error_of(hlo_opt(stdin=text, cwd=tmp_path))
    assert not any(tmp_path.iterdir())


def test_a_dumps_options_keep_how_to_print(tmp_path):
    module = b"ENTRY e {\n ROOT c = s32[12] constant({1,2,3,4,5,6,7,8,9,10,11,12})\n}"
    outcome_of(module, "--passes=dce", f"--xla_dump_to={tmp_path}", "--xla_dump_large_constants")
    options = f"--debug_options_file={only(tmp_path, '.debug_options')}"
    assert "11, 12" in outcome_of(module, "--passes=dce", options).text


@pytest.mark.cuda
def test_the_listed_flags_are_the_default_compilers(hlo_opt):
    assert hlo_opt("--list-flags").stdout == output_of(hlo_opt("--list-flags", "--platform=cuda"))


def test_a_capture_is_known_below_other_comments_and_its_files_are_asked_for():
    assert NO_ALGSIMP in compile_of(f"// Copyright\n\n{CAPTURE}".encode()).flags
    assert "one and the same" in refusal(f"{CAPTURE}// -----\n{ADD}".encode(), "--split-input-file")
    line = "// Compile with: --target=l4 --xla_gpu_ptx_file=/etc/hostname"
    assert "pass --xla_gpu_ptx_file=FILE" in refusal(f"{line}\n{ADD}".encode())


def test_a_new_test_has_the_settings_of_its_input_and_of_xla_flags(hlo_lit, tmp_path, monkeypatch):
    (tmp_path / "old.hlo").write_text(
        f"// RUN: export XLA_FLAGS={NO_ALGSIMP}\n"
        f"// RUN: cd %S && hlo-opt old.hlo --platform=cpu --debug_options_file=options\n{ADD}"
    )
    (tmp_path / "options").write_text("xla_cpu_ftz: false")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert hlo_lit("new", "../old.hlo", "-o", "new.hlo").returncode == 0
    text = (tmp_path / "elsewhere/new.hlo").read_text()
    assert "--platform=cpu" in text and f"--debug_options_file=%S/../options {NO_ALGSIMP}" in text
