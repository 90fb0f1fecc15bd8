"""--list-passes and --passes: which passes there are, that each runs, and what is refused."""

import functools
import re
from importlib import metadata

import pytest
from helpers import ADD, DOUBLE_NEGATION, error_of, output_of
from packaging.version import Version

from hlo_lit import _platforms
from hlo_lit._client import Client
from hlo_lit._compile import pass_jobs
from hlo_lit._compile.session import Session
from hlo_lit._platforms import variants
from hlo_lit._platforms.variants import NEED_A_FILE
from hlo_lit._request.compile import Compile

CPU = "--platform=cpu"
SCHEDULED = ADD.replace("HloModule m", "HloModule m, is_scheduled=true")
NEED_A_SCHEDULE = {
    "pdl-launch-annotation",
    "rematerialization",
    "scheduler-memory-fencing",
    "scheduling-instruction-annotator",
}

WRONG_SHAPE = DOUBLE_NEGATION.replace("result = f32[4]", "result = f32[5]")

every_platform = pytest.mark.parametrize(
    "platform", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda), "transforms"]
)


@pytest.fixture(scope="session")
def listed(hlo_opt):
    @functools.cache
    def listed(platform):
        return output_of(hlo_opt(f"--platform={platform}", "--list-passes")).strip().split(",")

    return listed


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("platform", "floor", "older_floor"),
    [("cpu", 90, 90), ("cuda", 190, 180), ("transforms", 218, 200)],
)
def test_number_of_passes(listed, platform, floor, older_floor):
    older = Version(metadata.version("jaxlib")) < Version("0.12")
    assert len(listed(platform)) >= (older_floor if older else floor)


def test_list_is_one_sorted_line_of_names(listed):
    names = listed("cpu")
    assert names == sorted(set(names))
    assert [each for each in names if not re.fullmatch(r"[\w-]+", each)] == []
    assert {"algsimp", "layout-assignment", "spmd-partitioning"} <= set(names)


@pytest.mark.cuda
def test_no_platform_offers_the_passes_of_both(hlo_opt, listed):
    names = output_of(hlo_opt("--list-passes")).strip().split(",")
    # XLA's smoke test runs all that are listed, so those that need a file are left out.
    assert set(names) == {*listed("cpu"), *listed("cuda")} - variants.NEED_A_FILE.keys()
    assert "priority-fusion" not in listed("cpu")
    assert "cpu-parallel-task-assigner" not in listed("cuda")


def test_cpu_has_its_own_passes_without_the_plugin(install_without):
    run = install_without("jax_plugins", "jax_cuda*").run
    names = output_of(run("hlo-opt", CPU, "--list-passes")).strip().split(",")
    assert len(names) >= 90
    assert "all-reduce-folder" not in names
    message = error_of(run("hlo-opt", CPU, "--passes=all-reduce-folder", stdin=ADD))
    assert "Pass all-reduce-folder not found" in message
    assert "The CUDA compiler has more passes" in message


def passes_in(session, build):
    return pass_jobs.list_passes(Session(session.compile.replace(build=build), session.worker))


@pytest.fixture(scope="module")
def newer_than_the_plugin():
    builds = _platforms.CPU.build(), _platforms.CUDA.build()
    own, lent = (Client(Compile("transforms")).run(passes_in, each) for each in builds)
    return own - lent


@pytest.mark.cuda
def test_passes_of_two_releases_are_not_mixed(hlo_opt, newer_than_the_plugin):
    if not newer_than_the_plugin:
        pytest.skip("the plugin has all of jaxlib's passes")
    name = min(newer_than_the_plugin)
    message = error_of(hlo_opt(CPU, f"--passes={name},all-reduce-folder", stdin=ADD))
    assert re.match(f"all-reduce-folder is only in .*, and {name} only in jaxlib; run", message)


@pytest.mark.slow
@every_platform
def test_every_listed_pass_runs_on_the_module_as_given(
    listed, trace, platform, newer_than_the_plugin
):
    """A process for each would take minutes, so the passes that change nothing share one."""
    option = f"--platform={platform}"
    names = set(listed(platform)) - NEED_A_FILE.keys()
    # In one run, a scheduler would hand every later pass a scheduled module.
    alone = names & {"hlo-memory-scheduler", "latency-hiding-scheduler"}
    # A jaxlib that is ahead of its plugin has passes that cannot share a run with the plugin's.
    alone |= names & newer_than_the_plugin
    together = sorted(names - NEED_A_SCHEDULE - alone)
    while True:
        ran = trace(",".join(together), ADD, option)
        assert [name for name, _ in ran] == together
        changers = {name for name, changed in ran if changed}
        if not changers:
            break
        alone |= changers
        together = [name for name in together if name not in changers]

    for name in sorted(alone | (names & NEED_A_SCHEDULE)):
        [(ran, _)] = trace(name, SCHEDULED if name in NEED_A_SCHEDULE else ADD, option)
        assert ran == name


@pytest.mark.cuda
def test_pass_that_needs_a_schedule_says_so(hlo_opt, listed, trace):
    for name in sorted(NEED_A_SCHEDULE & set(listed("cuda"))):
        message = error_of(hlo_opt("--platform=cuda", f"--passes={name}", stdin=ADD))
        assert f"{name}: it needs a schedule; put hlo-memory-scheduler before it" in message
    ran = trace("hlo-memory-scheduler,rematerialization", ADD, "--platform=cuda")
    assert ran == [("hlo-memory-scheduler", True), ("rematerialization", False)]


@pytest.mark.cuda
@pytest.mark.parametrize(("name", "flag"), NEED_A_FILE.items())
def test_pass_that_reads_a_file_asks_for_it(hlo_opt, listed, name, flag):
    assert name in listed("cuda") and name not in listed("transforms")
    message = error_of(hlo_opt("--platform=cuda", f"--passes={name}", stdin=SCHEDULED))
    assert f"{name} reads a file; pass --{flag}=FILE" in message


def test_renaming_passes_of_xlas_tool_run_in_order(hlo_opt):
    module = "ENTRY main { food = f32[] parameter(0)  ROOT foo = f32[] sine(food) }"
    both = ["test-only-foo2bar", "test-only-bar2hello"]
    for passes, name in ((both, "hello"), (both[::-1], "bar")):
        output = output_of(hlo_opt(f"--passes={','.join(passes)}", stdin=module))
        assert f"ROOT %{name} = f32[] sine(%food)" in output


def test_stitcher_needs_what_the_splitter_took(hlo_opt):
    module = """ENTRY main {
      ROOT c = f32[] custom-call(), custom_call_target="_xla_multi_module_call" }"""
    message = error_of(hlo_opt("--passes=hlo-module-stitcher", stdin=module))
    assert "put hlo-module-splitter first" in message


@pytest.mark.cuda
def test_latency_hiding_warns_that_it_keeps_a_schedule(hlo_opt):
    result = hlo_opt("--platform=cuda", "--passes=latency-hiding-scheduler", stdin=SCHEDULED)
    assert result.returncode == 0
    assert "warning: latency-hiding-scheduler leaves a module that has a schedule" in result.stderr


@pytest.mark.parametrize(
    ("passes", "expected"),
    [
        ("dce,algsimp,dce", "dce algsimp! dce"),
        ("dce\nalgsimp@2\n", "dce algsimp@2!"),
        ("algsimp*3", "algsimp! algsimp algsimp"),
        ("outer(dce,inner(cse)*2)*2", "dce cse cse dce cse cse"),
        ("(algsimp,dce)*", "algsimp! dce algsimp dce"),
        ("(algsimp,dce)*<=1,cse", "algsimp! dce cse"),
        ("(algsimp)*<=9", "algsimp! algsimp"),
        ("(dce,(algsimp)*)*", "dce algsimp! algsimp dce algsimp"),
    ],
)
def test_exactly_these_passes_run(trace, passes, expected):
    ran = trace(passes, DOUBLE_NEGATION, CPU)
    assert " ".join(name + "!" * changed for name, changed in ran) == expected


def test_fixed_point_that_is_never_reached_is_an_error(hlo_opt):
    # The scheduler reports a change every time.
    message = error_of(hlo_opt(CPU, "--passes=again(hlo-memory-scheduler)*", stdin=ADD))
    assert "again (hlo-memory-scheduler) still changes the module after 100 rounds" in message


def test_disabled_pass_is_skipped(hlo_opt, trace):
    flag = "--xla_disable_hlo_passes=algsimp"
    assert trace("dce,algsimp,(algsimp@2,cse)", DOUBLE_NEGATION, CPU, flag) == [
        ("dce", False),
        ("cse", False),
    ]
    assert "negate(" in output_of(hlo_opt(CPU, "--passes=algsimp", flag, stdin=DOUBLE_NEGATION))


def test_group_is_disabled_by_its_name(trace):
    flag = "--xla_disable_hlo_passes=tidy"
    assert trace("tidy(algsimp,cse),dce", DOUBLE_NEGATION, CPU, flag) == [("dce", False)]


def test_dumps_show_the_users_passes_and_no_others(hlo_opt, platform, tmp_path):
    flags = (f"--xla_dump_to={tmp_path}", "--xla_dump_hlo_pass_re=.*", "--xla_dump_hlo_as_text")
    options = (f"--platform={platform}", "--passes=algsimp,dce")
    output_of(hlo_opt(*options, *flags, stdin=DOUBLE_NEGATION))

    def dump(pattern):
        [file] = tmp_path.glob(pattern)
        return file.read_text()

    assert "negate(" in dump("*.before_optimization.txt")
    assert "sine(%x)" in dump("*.transforms_pipeline.after_algsimp.*")
    assert "negate(" not in dump("*.after_optimization.txt")
    after = {re.search(r"\.after_([^.]+)\.before_", each.name) for each in tmp_path.iterdir()}
    assert {found[1] for found in after if found} <= {"pipeline-start", "algsimp", "dce"}


def test_passes_file_holds_the_same_text(hlo_opt, tmp_path):
    file = tmp_path / "passes"
    file.write_text("tidy(\n  algsimp\n  dce\n)*\n")
    output = output_of(hlo_opt(CPU, f"--passes-file={file}", stdin=DOUBLE_NEGATION))
    assert "sine(%x)" in output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--passes=algsmp"], "Pass algsmp not found. See --list-passes (did you mean algsimp?)"),
        (["--passes=algsimp@99"], "algsimp@99: the cpu pipeline has algsimp only"),
        (["--passes=algsimp@0"], "'algsimp@0' is not a pass; write NAME, or NAME@N with N from 1"),
        (["--passes=thunk-buffer-debug"], "it rewrites thunks and not HLO; see --stage=thunks"),
        (["--passes=dce,(cse"], "line 1, column 9: a '(' is not closed"),
        (["--passes=dce", "--stage=llvm"], "--passes prints HLO, not --stage=llvm"),
        (["--passes-file=absent"], "absent"),
        pytest.param(
            ["--passes=priority-fusion"],
            "priority-fusion is a cuda pass; pass --platform=cuda",
            marks=pytest.mark.cuda,
        ),
    ],
)
def test_passes_that_cannot_run_are_refused(hlo_opt, options, message, tmp_path):
    assert message in error_of(hlo_opt(CPU, *options, stdin=ADD, cwd=tmp_path))


def test_passes_and_a_passes_file_together_are_refused(hlo_opt, tmp_path):
    (tmp_path / "passes").write_text("cse")
    result = hlo_opt(CPU, "--passes=dce", "--passes-file=passes", stdin=ADD, cwd=tmp_path)
    assert "--passes-file" in error_of(result)


def test_invalid_input_is_refused_with_a_platform(hlo_opt, platform):
    result = hlo_opt(f"--platform={platform}", "--passes=dce", stdin=WRONG_SHAPE)
    assert "invalid HLO" in error_of(result)


def test_invalid_input_is_a_warning_with_no_platform(hlo_opt):
    result = hlo_opt("--passes=algsimp", stdin=WRONG_SHAPE)
    assert result.returncode == 0
    assert re.match(r"hlo-opt: warning: .*invalid HLO", result.stderr)
    assert "sine(%x)" in result.stdout


def test_pass_that_leaves_invalid_hlo_is_refused(hlo_opt):
    # The verifier takes a state of any length, but the expansion always returns two words.
    module = """
        ENTRY main {
          state = u64[5] parameter(0)
          ROOT bits = (u64[5], u32[8]) rng-bit-generator(state), algorithm=rng_three_fry
        }
    """
    message = error_of(hlo_opt(CPU, "--passes=rng-bit-generator-expander", stdin=module))
    assert "the passes left invalid HLO" in message
    # With no platform it is a warning, as XLA's own tool does not verify.
    done = hlo_opt("--passes=rng-bit-generator-expander", stdin=module)
    assert done.returncode == 0 and "HloModule" in done.stdout
    assert done.stderr.startswith("hlo-opt: warning: ") and "left invalid HLO" in done.stderr


def test_pass_that_removes_scheduled_instructions_keeps_the_schedule(hlo_opt):
    module = DOUBLE_NEGATION.replace("double_negation", "m, is_scheduled=true")
    output = output_of(hlo_opt(CPU, "--passes=algsimp", stdin=module))
    assert "is_scheduled=true" in output
    assert "sine(%x)" in output
