"""XLA's debug and logging flags: their sources, their order and their refusal."""

import random
import re
from importlib import metadata
from pathlib import Path

import pytest
from compiles import compile_of
from helpers import ADD, DOUBLE_NEGATION, error_of, output_of
from packaging.version import Version

from hlo_lit._client import Client
from hlo_lit._request.compile import Compile

CPU = "--platform=cpu"
NO_PASSES = "xla_disable_all_hlo_passes"
WARNS = Path(__file__).parents[2] / "testsuite/cpu/devices/gspmd_shardings_give_the_partitions.hlo"


@pytest.mark.parametrize(
    ("in_file", "in_environment", "on_line", "disabled"),
    [
        (None, None, None, False),
        ("true", None, None, True),
        ("true", "false", None, False),
        ("false", "true", None, True),
        ("true", None, "false", False),
        ("true", "true", "false", False),
        ("false", "false", "true", True),
    ],
)
def test_command_line_beats_environment_beats_file(
    hlo_opt, tmp_path, in_file, in_environment, on_line, disabled
):
    arguments = [f"--{NO_PASSES}={on_line}"] if on_line else []
    env = {"XLA_FLAGS": f"--{NO_PASSES}={in_environment}"} if in_environment else {}
    if in_file:
        (tmp_path / "options").write_text(f"{NO_PASSES}: {in_file}")
        arguments.append("--debug_options_file=options")
    output = output_of(hlo_opt(CPU, *arguments, stdin=DOUBLE_NEGATION, env=env, cwd=tmp_path))
    assert (" negate(" in output) == disabled


def test_flags_from_all_three_sources_are_combined(hlo_opt, tmp_path, platform):
    (tmp_path / "options").write_text("xla_dump_hlo_as_dot: true")
    result = hlo_opt(
        f"--platform={platform}",
        "--xla_dump_hlo_as_proto",
        "--debug_options_file=options",
        stdin=ADD,
        env={"XLA_FLAGS": "--xla_dump_to='my dumps'\n --xla_dump_hlo_as_text"},
        cwd=tmp_path,
    )
    output_of(result)
    dumps = (tmp_path / "my dumps").glob("*before_optimizations*")
    assert {each.suffix for each in dumps} == {".dot", ".pb", ".txt"}


def test_options_file_keeps_the_defaults_that_it_does_not_name(hlo_opt, tmp_path):
    (tmp_path / "options").write_text("xla_gpu_ftz: true")
    options = (CPU, "--stage=llvm")
    with_file = hlo_opt(*options, "--debug_options_file=options", stdin=ADD, cwd=tmp_path)
    assert output_of(with_file) == output_of(hlo_opt(*options, stdin=ADD))


def test_options_file_may_be_laid_out_in_any_way():
    fields = {
        "a: true": [("a", "true")],
        "b :\n-1.5e+3": [("b", "-1.5e+3")],
        "c: # x: 1\n ON": [("c", "ON")],
        """d: "y: 2 # z" '/"]'""": [("d", 'y: 2 # z/"]')],
        """e: ["one", # "no" ]\n 'two']""": [("e", "one"), ("e", "two")],
        "f: []": [("f", "")],
        'g: { key: "k" }': [("g", ""), ("key", "k")],
    }
    chance = random.Random(0)
    for _ in range(200):
        chosen = chance.sample(sorted(fields), 4)
        text = "".join(e + chance.choice([" ", ",", ";", "\r\n", "# it's: 3\n"]) for e in chosen)
        compile_ = Compile(debug_options_file="o", files={"o": text.encode()})
        assert compile_.debug_options() == [pair for each in chosen for pair in fields[each]]


def test_options_file_may_name_several_files_for_one_flag(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.ptx").touch(), Path("b.ptx").touch()
    Path("options").write_text('xla_gpu_ptx_file: "a.ptx"\nxla_gpu_ptx_file: "b.ptx"')
    compile_ = compile_of(ADD.encode(), CPU, "--debug_options_file=options")
    assert re.findall(r"\w\.ptx", Client(compile_).run(ptx_files)) == ["a.ptx", "b.ptx"]


def ptx_files(session):
    return str(session.schemas.parse("xla.DebugOptions", session.options.serialize()))


def test_last_use_of_a_flag_wins(hlo_opt):
    result = hlo_opt(CPU, f"--{NO_PASSES}", f"--{NO_PASSES}=false", stdin=DOUBLE_NEGATION)
    assert " negate(" not in output_of(result)


def test_xla_flags_may_name_a_file_of_flags(hlo_opt, tmp_path):
    (tmp_path / "flags").write_text(f"--xla_gpu_ftz\n--{NO_PASSES}\n")
    result = hlo_opt(CPU, stdin=DOUBLE_NEGATION, env={"XLA_FLAGS": tmp_path / "flags"})
    assert " negate(" in output_of(result)


@pytest.fixture(scope="module")
def listed(hlo_opt):
    """The default, type and help of each flag in --list-flags."""
    lines = output_of(hlo_opt("--list-flags", CPU)).splitlines()
    rows = [re.fullmatch(r"--(\w+)=(.*?)\t(\w+)\t(.*)", line) for line in lines]
    assert all(rows)
    return {row[1]: row.groups()[1:] for row in rows}


def test_list_flags_gives_default_type_and_help(listed):
    assert len(listed) > 250
    assert list(listed) == sorted(listed)
    assert listed["xla_backend_optimization_level"][:2] == ("3", "int32")
    assert listed["xla_dump_to"][:2] == ('""', "string")
    assert listed["xla_gpu_ftz"][:2] == ("false", "bool")
    assert "flush-to-zero" in listed["xla_gpu_ftz"][2]


def test_listed_defaults_are_accepted_and_change_nothing(hlo_opt, listed):
    flags = [f"--{name}={value}" for name, (value, type_, _) in listed.items() if type_ == "bool"]
    assert len(flags) > 100
    plain = output_of(hlo_opt(CPU, stdin=DOUBLE_NEGATION))
    # XLA warns that some of them are deprecated.
    result = hlo_opt(CPU, *flags, stdin=DOUBLE_NEGATION)
    assert (result.returncode, result.stdout) == (0, plain), result.stderr


REFUSALS = [
    ("--xla_gpu_fzt", "--xla_gpu_fzt is not a flag of this XLA (did you mean --xla_gpu_ftz?)"),
    ("--xla_cpu_use_mkl_dnn=true", "was dropped from XLA; use --xla_cpu_use_onednn"),
    ("--xla_gpu_enable_async_all_reduce", "--xla_gpu_disable_async_collectives"),
    ("--xla_cpu_use_xla_runtime", "was dropped from XLA; nothing replaces it"),
    ("--xla_gpu_ftz=maybe", "--xla_gpu_ftz=maybe: XLA does not accept this value (bool"),
    ("--xla_backend_optimization_level=3x", "XLA does not accept this value (int32"),
    ("--xla_gpu_enable_command_buffer=NOPE", "=NOPE: XLA does not accept this value"),
    ("--xla_dump_to", "write this flag as --xla_dump_to=<string>"),
    ("-xla_gpu_ftz=true", "write this flag as --xla_gpu_ftz=<bool>"),
    ("--xla_cpu_max_isa=NEON", "--xla_cpu_max_isa=NEON is not an x86 level; use one of SSE4_2"),
]


@pytest.mark.parametrize(("flag", "message"), REFUSALS, ids=[flag for flag, _ in REFUSALS])
def test_wrong_flag_is_explained(hlo_opt, flag, message):
    assert message in error_of(hlo_opt(CPU, flag, stdin=ADD))


@pytest.mark.parametrize(
    ("value", "start"),
    [
        ("--xla_gpu_ftz --xla_gpu_fzt", "XLA_FLAGS: --xla_gpu_fzt is not a flag of this XLA"),
        ("--xla_dump_to dumps", "XLA_FLAGS: 'dumps' is not a flag"),
        ("xla_gpu_ftz=true", "XLA_FLAGS does not start with '--', so it names a file"),
    ],
)
def test_wrong_xla_flags_are_blamed_on_the_variable(hlo_opt, tmp_path, value, start):
    result = hlo_opt(CPU, stdin=ADD, env={"XLA_FLAGS": value}, cwd=tmp_path)
    assert error_of(result).startswith(start)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read options: No such file"),
        (b"xla_gpu_ftz: true\nxla_gpu_fzt: true", "options:2:1"),
        (b"\xff\xfe", "options is not UTF-8 text"),
    ],
)
def test_wrong_options_file_is_explained(hlo_opt, tmp_path, content, message):
    if content:
        (tmp_path / "options").write_bytes(content)
    result = hlo_opt(CPU, "--debug_options_file=options", stdin=ADD, cwd=tmp_path)
    assert error_of(result).startswith(f"--debug_options_file: {message}")


def test_verbose_logs_go_to_stderr_from_the_chosen_files(hlo_opt, platform):
    option = f"--platform={platform}"
    quiet = output_of(hlo_opt(option, stdin=ADD))

    def files_that_log(flag):
        result = hlo_opt(option, flag, stdin=ADD)
        assert (result.returncode, result.stdout) == (0, quiet)
        return set(re.findall(r"(?m)^I\d{4} .*? (\w+)\.cc:\d+\]", result.stderr))

    assert files_that_log("--v=1") > {"hlo_pass_pipeline", "hlo_dataflow_analysis"}
    assert files_that_log("--vmodule=hlo_pass_pipeline=1") == {"hlo_pass_pipeline"}


def test_xla_warning_is_shown_as_the_logging_flags_say(hlo_opt):
    warning = r"sharding_propagation\.cc:\d+[]:] GSPMD sharding propagation is going .*\n"
    assert re.fullmatch(f"hlo-opt: warning: {warning}", hlo_opt(CPU, WARNS).stderr)
    for flag in ("--logtostderr", "--alsologtostderr"):
        assert re.search(rf"(?m)^W\d+ .* {warning}", hlo_opt(CPU, WARNS, flag).stderr)
    output_of(hlo_opt(CPU, WARNS, "--minloglevel=2"))


def test_tensorflow_logging_variables_leave_stderr_empty(hlo_opt):
    env = {"TF_CPP_MIN_LOG_LEVEL": 0, "TF_CPP_MAX_VLOG_LEVEL": 2}
    output_of(hlo_opt(CPU, stdin=ADD, env=env))


def test_stable_syntax_keeps_a_tuples_element_on_its_own_line(hlo_opt):
    module = """
        ENTRY main {
          pair = (f32[], f32[]) parameter(0)
          first = f32[] get-tuple-element(pair), index=0
          ROOT result = f32[] sine(first)
        }
    """
    plain, stable = (
        output_of(hlo_opt("--passes=dce", *flags, stdin=module))
        for flags in ([], ["--stable-syntax"])
    )
    assert "sine(%first)" in stable
    compact = Version(metadata.version("jaxlib")) >= Version("0.12.1")
    assert ("sine(%pair#0)" if compact else "sine(%first)") in plain
