"""--expect: what a limit is held to, and what a miss leaves behind."""

import json
import re

import pytest
from helpers import ADD, DOUBLE_NEGATION, error_of, output_of
from small_modules import DOT, NO_COLLECTIVES, split

import hlo_lit
from hlo_lit import Compiler, UsageError


@pytest.mark.parametrize(
    ("platform", "stage"),
    [
        *(("cpu", stage) for stage in ("hlo", "buffer-assignment", "llvm", "stats")),
        pytest.param("cuda", "ptx", marks=pytest.mark.cuda),
    ],
)
def test_expect_judges_any_stage_and_leaves_its_output_alone(hlo_opt, platform, stage):
    def run(*options):
        return hlo_opt(f"--platform={platform}", f"--stage={stage}", *options, stdin=ADD)

    met = run("--expect=output_bytes==16", "--expect=kernels==1")
    assert output_of(met) == output_of(run())
    missed = error_of(run("--expect=output_bytes<16"))
    assert missed.startswith("<stdin>: expected output_bytes<16, but output_bytes is 16\n")


def test_every_miss_is_reported_and_nothing_else(hlo_opt):
    holds = ["<4", "<=3", "<=4", "==3", "!=2", "!=4", ">=3", ">=2", ">2"]
    misses = ["<3", "<2", "<=2", "==2", "==4", "!=3", ">=4", ">3", ">4"]
    options = [f"--expect=instructions{each}" for each in (*holds, *misses)]
    message = error_of(hlo_opt("--platform=transforms", *options, stdin=ADD))
    assert re.findall(r"expected instructions(\S+), but instructions is 3", message) == misses


def test_expect_with_passes_measures_the_module_as_printed(hlo_opt):
    def run(passes):
        return hlo_opt(f"--passes={passes}", "--expect=instructions==2", stdin=DOUBLE_NEGATION)

    assert "sine(" in output_of(run("algsimp"))
    assert error_of(run("dce")).endswith("but instructions is 4")
    expected = {"instructions": 2, "fusions": 0, "copies": 0, **NO_COLLECTIVES}
    options = ("--platform=cpu", "--passes=algsimp", "--stage=stats", "--json")
    assert json.loads(output_of(hlo_opt(*options, stdin=DOUBLE_NEGATION))) == expected


def test_expect_applies_to_each_section_and_locates_the_miss(hlo_opt, tmp_path):
    (tmp_path / "in.hlo").write_text(split(ADD, DOT, ADD))

    def run(limit):
        options = ("--platform=cpu", "--split-input-file", f"--expect=output_bytes<={limit}")
        return hlo_opt("in.hlo", *options, cwd=tmp_path)

    assert output_of(run(128)).count("HloModule") == 3
    message = error_of(run(16))
    assert message.startswith(f"in.hlo:{len(ADD.splitlines()) + 2}")
    assert message.split("\n")[0].endswith("expected output_bytes<=16, but output_bytes is 128")


def test_miss_writes_no_output_file(hlo_opt, tmp_path):
    error_of(hlo_opt("--platform=cpu", "--expect=copies>0", f"--o={tmp_path}/out", stdin=ADD))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--expect=temp_bytes", "write a comparison in quotes"),
        ("--expect=", "write a comparison in quotes"),
        ("--expect=temp_bytes=4", "write a comparison in quotes"),
        ("--expect=temp_bytes<=1e3", "write a comparison in quotes"),
        ("--expect=temp_bytes==0.1KiB", "no whole number"),
        ("--expect=temp_bytes<=4KB", "write a comparison in quotes"),
        ("--expect", "--expect"),
        ("--expect=temp_byte<=4", "no key 'temp_byte'.*'?temp_bytes'?.*see --stage=stats"),
        ("--expect=registers<=32", "registers needs --platform=gpu"),
        ("--expect=kernels==1 --passes=dce", "kernels needs .*without --passes"),
        ("--expect=flops>0 --platform=transforms", "flops needs --platform=cpu or gpu"),
        ("--expect=copies==0 --stop-after=dce", "drop it or --stop-after"),
        ("--expect=copies==0 --emit-proto", "--emit-proto runs no pass; drop it or --expect"),
        ("--expect=copies==0 --print-pipeline", "runs no pass; drop it or --expect"),
        ("--json", "--json is a form of --stage=stats"),
    ],
)
def test_refusal(hlo_opt, options, message):
    default = [] if "--platform" in options else ["--platform=cpu"]
    assert re.search(message, error_of(hlo_opt(*default, *options.split(), stdin=ADD)))


def test_saved_executable_cannot_pass_a_budget_that_it_misses(hlo_opt, tmp_path):
    saved = tmp_path / "add.bin"
    output_of(hlo_opt("--platform=cpu", "--stage=executable", f"--o={saved}", stdin=ADD))
    assert "HloModule" in output_of(hlo_opt(saved, "--format=executable"))
    assert error_of(hlo_opt(saved, "--format=executable", "--expect=output_bytes==0"))


def test_compiler_stats_raises_for_a_miss_and_for_a_wrong_key():
    cpu = Compiler("cpu")
    with pytest.raises(hlo_lit.Error, match="but output_bytes is 16") as miss:
        cpu.stats(ADD, "copies==0", "output_bytes>=1KiB")
    assert not isinstance(miss.value, UsageError)
    with pytest.raises(UsageError, match="no key 'copy'"):
        cpu.stats(ADD, "copy==0")
    with pytest.raises(UsageError, match="registers needs"):
        cpu.stats(ADD, "registers<=32")
