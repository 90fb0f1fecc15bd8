"""hlo-opt's own options, and where its input comes from and its output goes."""

import os
import resource
import signal
import stat
import subprocess
from importlib import metadata

import pytest
from helpers import ADD, BIN, DOUBLE_NEGATION, STAGES, TIME_LIMIT, error_of, output_of

CPU = "--platform=cpu"


@pytest.fixture(scope="module")
def compiled(hlo_opt):
    output = output_of(hlo_opt(CPU, stdin=ADD))
    assert output.startswith("HloModule m, ")
    assert " add(" in output
    return output


@pytest.mark.parametrize(
    "arguments",
    [
        ["add.hlo", CPU],
        [CPU, "add.hlo", "--stage=hlo", "--format=hlo", "--timeout=1e3"],
        ["--platform=CPU", "--target=AVX2", "add.hlo"],
        ["--platform=transforms", "--stage=llvm", "add.hlo", CPU, "--stage=hlo"],
        [CPU, "add.hlo", "--emit-proto", "--emit-proto=false", "--list-stages=0"],
        [CPU, "add.hlo", "--o=-"],
    ],
    ids=" ".join,
)
def test_equivalent_command_lines(hlo_opt, add_file, compiled, arguments):
    assert output_of(hlo_opt(*arguments, cwd=add_file.parent)) == compiled


def test_dash_reads_stdin(hlo_opt, compiled):
    assert output_of(hlo_opt("-", CPU, stdin=ADD)) == compiled


def test_two_dashes_end_the_options(hlo_opt, tmp_path, compiled):
    (tmp_path / "--odd name é.hlo").write_text(ADD)
    assert output_of(hlo_opt(CPU, "--", "--odd name é.hlo", cwd=tmp_path)) == compiled


def test_environment_sets_the_default_platform_only(hlo_opt, compiled):
    assert output_of(hlo_opt(stdin=ADD, env={"HLO_OPT_PLATFORM": "cpu"})) == compiled
    assert output_of(hlo_opt(CPU, stdin=ADD, env={"HLO_OPT_PLATFORM": "cuda"})) == compiled


def test_transforms_platform_runs_no_pass(hlo_opt):
    assert output_of(hlo_opt("--platform=transforms", stdin=DOUBLE_NEGATION)).count("negate(") == 2


@pytest.mark.parametrize(
    ("arguments", "stages"),
    [
        ([], {*STAGES, "ptx", "sass", "ttir", "ttgir"}),
        (["--platform=Gpu"], {*STAGES, "ptx", "sass", "ttir", "ttgir"}),
        (["--platform=CUDA"], {*STAGES, "ptx", "sass", "ttir", "ttgir"}),
        ([CPU], {*STAGES, "asm"}),
        (["--platform=rocm"], {*STAGES, "asm", "ttir", "ttgir"}),
        (["--target=mi200"], {*STAGES, "asm", "ttir", "ttgir"}),
        (["--platform=transforms"], {"hlo", "stats"}),
    ],
)
def test_list_stages(hlo_opt, arguments, stages):
    assert sorted(output_of(hlo_opt("--list-stages", *arguments)).splitlines()) == sorted(stages)


def test_help_names_the_options(hlo_opt):
    text = output_of(hlo_opt("--help"))
    assert text.startswith("usage: hlo-opt")
    for option in ("--o=", "--platform=", "--stage=", "--target=", "--timeout=", "--list-flags"):
        assert option in text
    assert output_of(hlo_opt("-h")) == text


REFUSALS = [
    ("--stge=llvm", "--stge=llvm is not an option (did you mean --stage?)"),
    ("--zzzzzz", "--zzzzzz is not an option; see --help"),
    ("--stage llvm", "write this option as --stage=NAME"),
    ("-o out.txt", "write this option as --o=FILE"),
    ("--split-input-file=maybe", "--split-input-file=true or --split-input-file=false"),
    ("--platform=tpu", "there is no platform 'tpu'; use one of cpu, gpu"),
    ("--stage=lvm", "has no stage 'lvm' (did you mean llvm?)"),
    ("--platform=cpu --stage=ptx", "--platform=cpu has no stage 'ptx'"),
    ("--emit-proto --stage=llvm", "drop it or --stage"),
    ("--format=json", "--format=json is not known; use hlo, stablehlo, mhlo, pb or pbtxt"),
    ("--format=pb --split-input-file", "a binary file cannot be split"),
    ("--target=h100_sxn", "has no target 'h100_sxn' (did you mean h100_sxm?)"),
    ("--platform=gpu --target=avx2", "pass --platform=cpu"),
    ("--platform=cpu --target=h200", "--target=h200 does not fit --platform=cpu"),
    ("--platform=transforms --list-targets", "has no targets"),
    ("--timeout=0", "--timeout=0: give a number of seconds above 0"),
    ("--timeout=soon", "--timeout=soon: give a number of seconds above 0"),
    ("--v=loud", "--v=loud: give a whole number"),
    ("--vmodule=algsimp", "--vmodule=algsimp: give FILE=LEVEL"),
    ("--minloglevel=4", "--minloglevel=4: give 0, 1, 2 or 3"),
    ("one.hlo two.hlo", "give one input file, not one.hlo, two.hlo"),
    ("absent.hlo", "cannot read absent.hlo: No such file or directory"),
    (".", ". is a folder with no"),
    ("--platform=cpu --o=absent/out.txt", "cannot write absent/out.txt: No such file"),
]


@pytest.mark.parametrize(("line", "message"), REFUSALS, ids=[line for line, _ in REFUSALS])
def test_wrong_command_line_is_explained(hlo_opt, tmp_path, line, message):
    assert message in error_of(hlo_opt(*line.split(), stdin=ADD, cwd=tmp_path))


def test_terminal_with_no_input_file_is_not_waited_on(environment):
    ours, theirs = os.openpty()
    with open(ours), open(theirs) as terminal:
        result = subprocess.run(
            [BIN / "hlo-opt"],
            stdin=terminal,
            env=environment,
            capture_output=True,
            text=True,
            timeout=TIME_LIMIT,
        )
    assert "give an input file" in error_of(result)


def test_oversized_input_is_refused(hlo_opt, tmp_path):
    sparse = tmp_path / "huge.hlo"
    sparse.touch()
    os.truncate(sparse, 2**31)
    assert "over the limit of 2 GiB" in error_of(hlo_opt(CPU, sparse))


def test_output_file_is_replaced_in_one_step(hlo_opt, tmp_path, compiled):
    path = tmp_path / "out.txt"
    path.write_text("earlier")
    path.chmod(0o640)
    with path.open() as earlier_reader:
        assert output_of(hlo_opt(CPU, f"--o={path}", stdin=ADD)) == ""
        assert earlier_reader.read() == "earlier"
    # As in XLA's tool, stdout gets one more line end than a file does.
    assert path.read_text() + "\n" == compiled
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert os.listdir(tmp_path) == ["out.txt"]


def test_output_may_replace_the_input_through_a_link(hlo_opt, add_file, compiled):
    link = add_file.with_name("link.hlo")
    link.symlink_to(add_file)
    output_of(hlo_opt(CPU, link, f"--o={link}"))
    assert link.is_symlink()
    assert add_file.read_text() + "\n" == compiled


def test_output_file_is_left_alone_when_a_later_section_fails(hlo_opt, tmp_path):
    path = tmp_path / "out.txt"
    path.write_text("earlier")
    text = f"{ADD}// -----\nHloModule broken\n"
    error_of(hlo_opt(CPU, "--split-input-file", f"--o={path}", stdin=text))
    assert path.read_text() == "earlier"
    assert os.listdir(tmp_path) == ["out.txt"]


def test_output_file_is_left_alone_when_writing_fails(hlo_opt, tmp_path):
    path = tmp_path / "out.txt"
    path.write_text("earlier")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    env = {"PYTHONDONTWRITEBYTECODE": 1}  # Python would save its bytecode cut short.
    result = hlo_opt("--help", f"--o={path}", env=env, preexec_fn=limit_file_size)
    assert f"cannot write {path}: File too large" in error_of(result)
    assert path.read_text() == "earlier"
    assert os.listdir(tmp_path) == ["out.txt"]


def test_output_to_a_special_file_does_not_replace_it(hlo_opt, tmp_path, compiled):
    fifo = tmp_path / "fifo"
    os.mkfifo(fifo)
    with open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        output_of(hlo_opt(CPU, f"--o={fifo}", stdin=ADD))
        assert reader.read() + "\n" == compiled
    assert fifo.is_fifo()
    # Only now is it safe to try: run as root, a rename would destroy the device.
    assert output_of(hlo_opt(CPU, "--o=/dev/null", stdin=ADD)) == ""


def test_closed_pipe_ends_the_command_quietly(environment, add_file):
    read_end, write_end = os.pipe()
    os.close(read_end)
    with open(write_end, "wb") as pipe:
        result = subprocess.run(
            [BIN / "hlo-opt", CPU, add_file],
            stdout=pipe,
            stderr=subprocess.PIPE,
            env=environment,
            timeout=TIME_LIMIT,
        )
    assert (result.returncode, result.stderr) == (-signal.SIGPIPE, b"")


def test_hlo_lit_prints_its_version(run):
    assert output_of(run("hlo-lit", "--version")) == f"hlo-lit {metadata.version('hlo-lit')}\n"
