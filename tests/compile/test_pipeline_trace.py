"""--print-pipeline, and the options that show a module part-way through the pipeline."""

import importlib.metadata
import re
import signal
from collections import defaultdict
from pathlib import Path

import psutil
import pytest
from compiles import outcome_of
from helpers import ADD, DOUBLE_NEGATION, REPORTS, error_of, output_of

from hlo_lit.testing._lit import features

CPU = "--platform=cpu"
SPLIT = "--split-input-file"
SEPARATOR = "\n// -----\n"
SUITE = Path(__file__).parents[2] / "testsuite"


def runs_here(text):
    version = importlib.metadata.version("jaxlib")
    holding = features.version_ranges(text, {"jaxlib": version, "cuda-plugin": version})
    return set(re.findall(r"REQUIRES:.*?((?:jaxlib|cuda-plugin)-[-.\w]+)", text)) <= holding


def suite_modules(folder):
    """Each module in one folder of the suite that this release can take, without its comments."""
    for path in sorted((SUITE / folder).rglob("*.hlo")):
        text = path.read_text()
        if not re.search(r"\bnot (--crash )?hlo-opt|XFAIL:", text) and runs_here(text):
            for section in text.split(SEPARATOR):
                module = re.sub(r"(?m)^\s*//.*\n", "", section)
                if module.strip():
                    yield module


def headings(output):
    return re.findall(r"(?m)^// After (.+) \((changed|unchanged)\)$", output)


def succeeded(result):
    """The stdout of a run that may have warned."""
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.slow
def test_printed_pipeline_fed_back_gives_the_compiled_module(hlo_opt, platform, tmp_path):
    def on(modules, *arguments):
        text = SEPARATOR.join(modules)
        return succeeded(hlo_opt(f"--platform={platform}", SPLIT, *arguments, stdin=text))

    # A module takes up to half a second, and a whole transformer far longer, so this is a sample.
    folder, step = ("cpu", 3) if platform == "cpu" else ("gpu", 8)
    programs = (each for each in suite_modules("programs") if each.count("\n") < 200)
    sample = [*list(suite_modules(folder))[::step], *programs]
    # The manual excepts late calls, which the CPU compiles outside any pass.
    sample = [each for each in sample if 'inlineable="xla_late"' not in each]
    # A few are written for one pass or another target, and XLA cannot compile them here.
    outcomes = {each: outcome_of(each.encode(), f"--platform={platform}") for each in sample}
    modules = [each for each in sample if not outcomes[each].failure]
    assert len(modules) >= max(40, 0.9 * len(sample))
    pipelines = on(modules, "--print-pipeline").removesuffix("\n").split(SEPARATOR)
    groups = defaultdict(list)
    for pipeline, module in zip(pipelines, modules, strict=True):
        groups[pipeline].append(module)

    file = tmp_path / "pipeline"
    for pipeline, group in groups.items():
        file.write_text(pipeline)
        fed_back = on(group, f"--passes-file={file}").split("HloModule ")
        assert len(fed_back) == 1 + len(group)
        compiled = "".join(outcomes[each].text for each in group).split("HloModule ")
        pairs = zip(map(str.strip, fed_back), map(str.strip, compiled), strict=True)
        assert [theirs.partition(",")[0] for ours, theirs in pairs if ours != theirs] == []


def test_printed_pipeline_can_be_edited(hlo_opt):
    pipeline = output_of(hlo_opt(CPU, "--print-pipeline", stdin=DOUBLE_NEGATION))
    edited = re.sub(r"(?m)^ *algsimp@\d+\n", "", pipeline)
    assert "negate(" not in output_of(hlo_opt(CPU, f"--passes={pipeline}", stdin=DOUBLE_NEGATION))
    assert "negate(" in output_of(hlo_opt(CPU, f"--passes={edited}", stdin=DOUBLE_NEGATION))


def test_printed_pipeline_follows_the_module(hlo_opt):
    partitioned = ADD.replace("HloModule m", "HloModule m, num_partitions=2")
    scheduled = ADD.replace("HloModule m", "HloModule m, is_scheduled=true")
    text = SEPARATOR.join([ADD, scheduled, partitioned])
    one, none, two = output_of(hlo_opt(CPU, SPLIT, "--print-pipeline", stdin=text)).split(SEPARATOR)
    assert "layout-assignment" in one
    assert "spmd-partitioning" not in one
    assert none == ""
    assert "spmd-partitioning" in two


@pytest.mark.cuda
def test_printed_pipeline_follows_the_flags(hlo_opt):
    def steps(value):
        flag = f"--xla_gpu_async_dot={value}"
        return output_of(hlo_opt("--platform=cuda", "--print-pipeline", flag, stdin=ADD)).split()

    assert "async-wrapper" in steps("true")
    assert "async-wrapper" not in steps("false")


def test_printed_pipeline_honours_disabled_passes_when_fed_back(hlo_opt):
    options = (CPU, "--xla_disable_hlo_passes=algsimp")
    pipeline = output_of(hlo_opt(*options, "--print-pipeline", stdin=DOUBLE_NEGATION))
    fed_back = output_of(hlo_opt(*options, f"--passes={pipeline}", stdin=DOUBLE_NEGATION))
    assert "negate(" in fed_back
    assert fed_back == output_of(hlo_opt(*options, stdin=DOUBLE_NEGATION))


def test_occurrence_numbers_are_those_of_the_printed_pipeline(hlo_opt, platform):
    option = f"--platform={platform}"
    pipeline = output_of(hlo_opt(option, "--print-pipeline", stdin=ADD))
    printed = re.findall(r"(?m)^ *((?:dce|cse)@\d+)$", pipeline)
    ran = headings(output_of(hlo_opt(option, "--print-after=^(dce|cse)$", stdin=ADD)))
    assert len(printed) > 2
    assert list(dict.fromkeys(name for name, _ in ran)) == printed


def test_stop_after_and_start_from_divide_the_pipeline(hlo_opt):
    before = output_of(hlo_opt(CPU, "--stop-after=layout-assignment", stdin=DOUBLE_NEGATION))
    steps = output_of(hlo_opt(CPU, "--print-pipeline", stdin=DOUBLE_NEGATION)).split()
    following = steps[steps.index("layout-assignment") + 1]
    whole = output_of(hlo_opt(CPU, stdin=DOUBLE_NEGATION))
    assert "fusion(" not in before
    assert "fusion(" in whole
    assert output_of(hlo_opt(CPU, f"--start-from={following}", stdin=before)) == whole


@pytest.mark.parametrize(("stop", "last"), [("dce", "dce@1"), ("dce@2", "dce@2")])
def test_stop_after_takes_the_first_occurrence_unless_told(hlo_opt, stop, last):
    output = output_of(hlo_opt(CPU, f"--stop-after={stop}", "--print-after=.", stdin=ADD))
    assert headings(output)[-1][0] == last


@pytest.mark.cuda
def test_bare_name_means_the_same_run_in_every_option(hlo_opt):
    name, module = "cublas-gemm-rewriter", REPORTS / "scaled-bias.hlo"
    options = (
        module,
        "--xla_gpu_enable_triton_gemm=false",
        "--platform=cuda",
        f"--print-after={name}",
    )
    stopped = succeeded(hlo_opt(*options, f"--stop-after={name}"))
    assert headings(stopped) == [(f"{name}@1", "unchanged"), (f"{name}@2", "changed")]
    started = succeeded(hlo_opt(*options, f"--start-from={name}", f"--stop-after={name}"))
    assert headings(started) == [(f"{name}@2", "changed")]
    assert headings(succeeded(hlo_opt(*options, f"--passes={name}"))) == [(name, "changed")]


def test_what_ran_before_an_error_is_printed(hlo_opt, tmp_path):
    module = REPORTS / "spmd-two-rotations.mlir"
    done = hlo_opt(module, CPU, "--print-after=shardy|spmd-part", "--o=out", cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (1, [])
    assert [name for name, _ in headings(done.stdout)] == ["shardy-xla@1", "spmd-partitioning@1"]
    assert "Failed after spmd-partitioning" in done.stderr


def test_what_ran_before_a_crash_is_printed(start, trap, scratch):
    arguments = [each.replace("=llvm", "=hlo-backend") for each in trap.arguments]
    process = start("hlo-opt", *arguments, "--print-changed", tmpdir=scratch)
    trap.await_(process)
    psutil.Process(process.pid).children()[0].send_signal(signal.SIGSEGV)
    printed, complaint = process.communicate()
    assert re.search(r"(?m)^layout-assignment@1 +[\d.]+ ms$", printed)
    assert "XLA crashed" in complaint


def test_start_from_includes_its_pass(hlo_opt):
    output = output_of(hlo_opt(CPU, "--start-from=dce@2", "--print-after=.", stdin=ADD))
    assert headings(output)[0][0] == "dce@2"


def test_print_after_can_name_one_occurrence(hlo_opt):
    output = output_of(hlo_opt(CPU, "--print-after=^algsimp@2$", stdin=DOUBLE_NEGATION))
    assert headings(output) == [("algsimp@2", "unchanged")]
    assert "sine(%x)" in output


def test_trace_options_apply_to_passes(hlo_opt):
    options = ("--passes=dce,cse,algsimp,dce", "--start-from=cse", "--stop-after=algsimp")
    output = output_of(hlo_opt(CPU, *options, "--print-after=.", stdin=DOUBLE_NEGATION))
    assert headings(output) == [("cse", "unchanged"), ("algsimp", "changed")]


def test_stop_after_can_name_a_later_round(hlo_opt):
    def after(stop):
        passes = "--passes=dce,algsimp,dce"
        return hlo_opt(CPU, passes, f"--stop-after={stop}", stdin=DOUBLE_NEGATION)

    assert "negate" in output_of(after("dce"))
    assert output_of(after("dce:1")) == output_of(after("dce"))
    assert "negate" not in output_of(after("dce:2"))
    assert "--stop-after=dce:3 matches no pass that ran" in error_of(after("dce:3"))


def test_each_section_is_traced_afresh(hlo_opt):
    text = SEPARATOR.join([DOUBLE_NEGATION, ADD])
    options = ("--start-from=algsimp", "--stop-after=algsimp", "--print-after=.")
    output = output_of(hlo_opt(CPU, SPLIT, *options, stdin=text))
    assert headings(output) == [("algsimp@1", "changed"), ("algsimp@1", "unchanged")]


def test_print_changed_says_when_nothing_changed(hlo_opt):
    output = output_of(hlo_opt(CPU, "--passes=dce,cse", "--print-changed", stdin=ADD))
    assert output.strip() == "// No pass changed the module."


@pytest.mark.cuda
def test_print_after_shows_backend_passes_only_at_the_backend_stage(hlo_opt):
    options = ("--platform=cuda", "--print-after=^rematerialization$")
    assert "--stage=hlo-backend" in error_of(hlo_opt(*options, stdin=ADD))
    output = output_of(hlo_opt(*options, "--stage=hlo-backend", stdin=ADD))
    assert headings(output) == [("rematerialization@1", "unchanged")]
    assert "is_scheduled=true" in output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--stop-after=algsmp"], "--stop-after=algsmp matches no pass that ran (did you mean alg"),
        (["--start-from=algsmp"], "--start-from=algsmp matches no pass that ran"),
        (["--stop-after=algsimp@99"], "--stop-after=algsimp@99 matches no pass that ran"),
        (["--print-after=^nothing$"], "--print-after=^nothing$ matches no pass that ran"),
        (["--start-from=fusion", "--stop-after=algsimp@1"], "--stop-after=algsimp@1 matches no"),
        (["--passes=dce", "--stop-after=cse"], "--stop-after=cse matches no pass that ran"),
        (["--stop-after=dce@0"], "'dce@0' is not a pass; write NAME, or NAME@N"),
        (["--print-after=("], "--print-after=( is not a regex"),
        (["--print-after=dce", "--print-changed"], "each replace the output; keep one"),
        (["--stop-after=dce", "--stage=llvm"], "use --stage=hlo or hlo-backend, not llvm"),
        (["--print-pipeline", "--passes=dce"], "--print-pipeline runs no pass"),
        (["--print-pipeline", "--emit-proto"], "each replace the output; keep one"),
    ],
)
def test_option_that_cannot_be_honoured_is_refused(hlo_opt, options, message):
    assert message in error_of(hlo_opt(CPU, *options, stdin=ADD))
