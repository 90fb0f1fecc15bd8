"""hlo-lit hunt."""

import contextlib
import json
import os
import signal
from pathlib import Path

import pytest
from helpers import ADD, DOUBLE_NEGATION, REPORTS, TIME_LIMIT, cuda_release, write_suite
from packaging.version import Version

from hlo_lit._base.failure import Failure
from hlo_lit._client import Client, Outcome, attempt
from hlo_lit._hlo import hlo_text
from hlo_lit.tools._invoke.running import ModuleRun
from hlo_lit.tools.commands.hunt import campaign, conditions, faults, finds, seeds, trials
from hlo_lit.tools.commands.hunt.generator import modules
from hlo_lit.tools.commands.hunt.pace import Pace
from hlo_lit.tools.commands.hunt.plans import HuntedPlatform, TrialPlan
from hlo_lit.tools.commands.hunt.steering import Experience, Steering

CPU = "--platform=cpu"
# On every supported release the partitioner crashes on this pad.
CRASHES = """HloModule m
ENTRY e {
  x = s32[2] parameter(0), sharding={devices=[2]<=[2]}
  y = s32[2] negate(x)
  one = s32[] constant(1)
  cut = s32[1] pad(y, one), padding=-2_1
  ROOT z = s32[1] multiply(cut, cut)
}
"""
# And it loses this update, if the start is out of range.
LOSES_AN_UPDATE = """HloModule m
ENTRY e {
  x = s32[2] parameter(0), sharding={devices=[2]<=[2]}
  new = s32[1] parameter(1), sharding={replicated}
  at = s32[] parameter(2), sharding={replicated}
  y = s32[2] dynamic-update-slice(x, new, at)
  ROOT z = s32[2] negate(y), sharding={devices=[2]<=[2]}
}
"""


@pytest.fixture
def hunt(hlo_lit):
    def hunt(*arguments, folder="finds"):
        done = hlo_lit("hunt", "-o", folder, CPU, "--json", *arguments)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return hunt


@pytest.fixture
def planting(monkeypatch):
    """Makes a hunt try this module, and nothing else."""

    def planting(module, *flags, stablehlo=False):
        plan = TrialPlan("", module, [], 1, [], [CPU, *flags], stablehlo)
        monkeypatch.setattr(Steering, "plan", lambda *_: plan)

    return planting


@pytest.mark.parametrize(
    ("root", "is_taken"),
    [
        ("negate(x), sharding={mesh['manual'=2], [{'manual'}]}", True),
        ("negate(x), sharding={manual}", False),
        ('custom-call(x), custom_call_target="Sharding"', True),
        ('custom-call(x), custom_call_target="mine"', False),
        ('negate(x), backend_config="mine"', False),
        ("bitcast(x)", False),
        ("constant({...})", True),  # XLA has invented its values.
    ],
)
def test_what_a_module_does_decides_whether_it_is_a_seed(tmp_path, root, is_taken):
    text = f"HloModule m\nENTRY e {{\nx = f32[4] parameter(0)\nROOT y = f32[4] {root}\n}}\n"
    (tmp_path / "m.hlo").write_text(text)
    assert len(seeds.modules([tmp_path], jobs=1)) == is_taken


def test_steering_favours_what_reaches_rare_passes_and_what_names_an_idle_one():
    def share(memory, passes, kind):
        steering = Steering(memory, [HuntedPlatform("cpu", ["host"], {})], passes, [])
        return sum(kind in steering.plan(str(n)).kinds for n in range(600))

    memory = Experience()
    for kind in [*modules.OPERATIONS] * 3:
        passes = ["dce", *["rare"] * (kind == "sort")]
        memory.learn(TrialPlan("", "", [kind], 1, [], [CPU]), ADD, passes)
    assert share(memory, set(), "sort") > 1.5 * share(Experience(), set(), "sort")
    assert share(Experience(), {"topk-decomposer"}, "topk") > 1.2 * share(
        Experience(), set(), "topk"
    )


@pytest.mark.parametrize(
    ("platform", "wanted"),
    [
        ("cpu", {"algsimp", "emitter: cpu kLoop fusion with elementwise"}),
        pytest.param(
            "cuda",
            {"emitter: cuda kLoop fusion with elementwise", "PTX: ret"},
            marks=pytest.mark.cuda,
        ),
    ],
)
def test_a_trial_tells_steering_what_it_reached(platform, wanted):
    plan = TrialPlan("", DOUBLE_NEGATION, [], 1, [], [f"--platform={platform}"])
    trial = trials.carry_out(plan, None, Pace())
    assert (trial.verdict, wanted - trial.reached) == ("agrees", set())


@pytest.mark.cuda
def test_a_gpus_code_is_held_to_the_reference():
    """On every supported release this kernel gives 256 for what overflows."""
    module = """HloModule m
ENTRY e {
  x = f8e4m3fn[64] parameter(0)
  ROOT y = f8e4m3fn[64] reduce-precision(x), exponent_bits=2, mantissa_bits=1
}
"""
    trial = trials.carry_out(TrialPlan("", module, [], 1, [], ["--platform=cuda"]), None, Pace())
    assert trial.suspect.symptom == "wrong result in the GPU backend"


def test_a_seed_gives_the_same_modules_whatever_the_cores_and_pauses(hunt, monkeypatch):
    tried = []

    def carry_out(plan, *_):
        tried.append(json.dumps(plan))
        return trials.Trial(ADD, "agrees", frozenset(plan.kinds))

    monkeypatch.setattr(trials, "carry_out", carry_out)
    monkeypatch.setattr(campaign, "_LAG", 4)
    assert hunt("--modules=60", "-j1", folder="whole")["modules"] == 60
    whole, tried[:] = sorted(tried), []
    hunt("--modules=25", "-j3", folder="parts")
    assert hunt("--modules=35", "-j4", folder="parts")["modules"] == 60
    assert sorted(tried) == whole
    hunt("--modules=60", "--seed=1", folder="parts")
    assert len(set(tried)) == 120


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "fault", "size", "said"),
    [
        (CRASHES, "crash in spmd-partitioning: spmd_partitioner.cc Check", 4, "shard_count > 1"),
        (LOSES_AN_UPDATE, "wrong result in spmd-partitioning [dynamic-update-slice]", 5, "differ"),
    ],
    ids=["crash", "wrong result"],
)
def test_a_fault_is_reduced_blamed_and_written_once(
    hunt, planting, run, tmp_path, module, fault, size, said
):
    planting(module, "--xla_cpu_multi_thread_eigen=false")
    [find] = hunt("--modules=2")["found"]
    assert find["fault"].startswith(fault)
    assert find["instructions"] <= size
    test = tmp_path / find["test"]
    assert "eigen" not in test.read_text()
    report = test.with_suffix(".md").read_text()
    assert "Pass: spmd-partitioning (" in report
    assert said in report
    assert "hlo-lit-" not in report
    result = run("lit", "-v", "finds", cwd=tmp_path)
    assert (result.returncode, said in result.stdout) == (1, True)

    again = hunt("--modules=1", "finds", folder="elsewhere")
    assert (again["verdicts"], again["found"]) == ({"suspect": 1}, [])


def test_the_symptoms_of_one_handler_share_a_cause():
    def shown(symptom, *roots, type_="s32"):
        lines = (f"y{at} = s32[2] {root}" for at, root in enumerate(roots))
        text = f"HloModule m\nENTRY e {{\nx = s32[2] parameter(0)\n{chr(10).join(lines)}\n}}\n"
        return faults.Fault(symptom).narrowed_to(hlo_text.parse(text.replace("s32", type_)))

    crash = shown("crash in spmd-partitioning: a.cc Check", "pad(x, x)", "negate(y0)")
    assert crash.shares_cause(shown("wrong result in spmd-partitioning", "abs(x)", "pad(y0, x)"))
    assert crash.shares_cause(shown("invalid HLO after spmd-partitioning: shape", "pad(x, x)"))
    assert not crash.shares_cause(shown("wrong result in spmd-partitioning", "reverse(x)"))
    assert not crash.shares_cause(shown("wrong result in algsimp", "pad(x, x)"))
    split = ("abs(x), sharding={devices=[2]<=[2]}", "reverse(x), sharding={devices=[2]<=[2]}")
    first, second = (shown("wrong result in the backend", e, "convert(x)") for e in split)
    assert not first.shares_cause(second)
    first, second = (shown("wrong result in the backend", e, type_="s2") for e in split)
    assert first.shares_cause(second)
    # A signal says nothing of the cause.
    dies = "crash in code generation: XLA crashed Segmentation fault"
    assert not shown(dies, "pad(x, x)").shares_cause(shown(dies, "reverse(x)"))


@pytest.mark.slow
def test_another_symptom_of_a_known_cause_is_listed_and_not_written(hunt, planting, tmp_path):
    known = "wrong result in spmd-partitioning [pad]"
    (tmp_path / "known.hlo").write_text(f"{faults.MARK}{known}\n{CRASHES}")
    planting(CRASHES)
    report = hunt("--modules=1", "known.hlo")
    assert report["found"] == [] and report["grouped"][known][0].startswith("crash in spmd")


def test_a_module_is_given_as_stablehlo_until_its_fault_shows_without(hunt, planting, monkeypatch):
    formats, compile_ = [], Client.run

    def noting(client, *arguments):
        formats.extend(each.format for each in client.compile.sections)
        return compile_(client, *arguments)

    monkeypatch.setattr(Client, "run", noting)
    planting(CRASHES.replace("HloModule m", "HloModule m, num_partitions=2"), stablehlo=True)
    [find] = hunt("--modules=1")["found"]
    assert "stablehlo" in formats and "HloModule" in Path(find["test"]).read_text()


RANDOM_BITS = """HloModule m
ENTRY e {
  state = u64[2] parameter(0)
  ROOT bits = (u64[2], u32[8]) rng-bit-generator(state), algorithm=rng_three_fry
}
"""


def test_with_no_reference_a_flag_may_not_change_the_result(hunt, planting, monkeypatch, run):
    flag = "--xla_backend_optimization_level=0"
    planting(RANDOM_BITS, flag)
    assert hunt("--modules=1", folder="sound")["verdicts"] == {"agrees with no flags": 1}

    def with_other_arguments(compile_, request):
        return ModuleRun(compile_, request._replace(seed=int(flag not in compile_.flags)))

    monkeypatch.setattr(conditions, "ModuleRun", with_other_arguments)
    [find] = hunt("--modules=1")["found"]
    assert find["fault"].startswith("a flag changes the result")
    assert (
        "CHECK: expected string not found" in run("lit", "-v", Path(find["test"]).absolute()).stdout
    )


@pytest.mark.parametrize(
    ("algorithm", "words", "verdict"),
    [("three_fry", 1, "invalid"), ("three_fry", 3, "invalid"), ("philox", 3, "no answer")],
)
def test_a_random_generators_state_must_suit_its_algorithm(algorithm, words, verdict):
    module = RANDOM_BITS.replace("u64[2]", f"u64[{words}]").replace("three_fry", algorithm)
    trial = trials.carry_out(TrialPlan("", module, [], 1, [], [CPU]), None, Pace())
    assert trial.verdict == verdict


@pytest.mark.cuda
@pytest.mark.parametrize(("type_", "said"), [("c64", "must have floating"), ("f8e3m4", "only")])
def test_a_gpu_may_decline_a_type_of_convolution(type_, said):
    module = """HloModule m
ENTRY e {
  x = c64[1,1,1] parameter(0)
  ROOT y = c64[1,1,1] convolution(x, x), window={size=1 stride=3 pad=1_0}, dim_labels=b0f_0io->b0f
}
""".replace("c64", type_)
    trial = trials.carry_out(TrialPlan("", module, [], 1, [], ["--platform=cuda"]), None, Pace())
    assert (trial.verdict, said in trial.reason) == ("declined", True)


@pytest.mark.parametrize(
    ("type_", "start", "is_determined"), [("s32", 0, True), ("s32", 1, False), ("f32", 0, False)]
)
def test_a_flag_may_change_what_rounds_or_is_left_open(type_, start, is_determined):
    text = f"""HloModule m
sum {{
  a = s32[] parameter(0)
  b = s32[] parameter(1)
  ROOT c = s32[] add(a, b)
}}
ENTRY e {{
  x = s32[9] parameter(0)
  start = s32[] constant({start})
  ROOT y = s32[] reduce(x, start), dimensions={{0}}, to_apply=sum
}}
"""
    assert conditions.is_determined(hlo_text.parse(text.replace("s32", type_))) == is_determined


def test_a_fault_that_a_suite_expects_is_not_written(hunt, planting, tmp_path):
    write_suite(tmp_path / "suite", {"a.hlo": f"// RUN: hlo-opt %s {CPU}\n// XFAIL: *\n{CRASHES}"})
    planting(CRASHES)
    report = hunt("--modules=1", "suite")
    assert (report["verdicts"], report["found"]) == ({"suspect": 1}, [])


def test_a_hang_that_reduces_to_mere_slowness_is_written_whole(monkeypatch):
    flag = "--xla_cpu_multi_thread_eigen=false"

    def hanging(compile_):
        is_whole = flag in compile_.flags and compile_.sections[0].data.count(b"negate(") == 2
        stop = Failure("timeout", "stopped", "compiling", last_pass="cse", activity="pass")
        return Outcome(failure=stop if is_whole or compile_.timeout < 30 else None)

    monkeypatch.setattr("hlo_lit.tools._predicates.on_modules.attempt", hanging)
    suspect = trials.Suspect(DOUBLE_NEGATION, [CPU, flag], "timeout", "hang in cse", [], None)
    monkeypatch.setattr(Pace, "_measuring", contextlib.nullcontext)
    find = finds.investigate(suspect, None, Pace())
    assert (str(find.module).count("negate("), find.predicate.compile.flags) == (2, (flag,))


def test_an_annotation_that_changes_a_shape_is_no_fault_of_xlas(hunt, planting):
    planting("""HloModule m, num_partitions=2
ENTRY e {
  x = f32[1] parameter(0)
  ROOT y = f32[2] custom-call(x), custom_call_target="Sharding", sharding={devices=[2]<=[2]}
}""")
    assert hunt("--modules=1")["verdicts"] == {"invalid": 1}


@pytest.mark.cuda
def test_a_missing_gpu_is_no_fault_of_xlas():
    if cuda_release() >= Version("0.12.1"):
        pytest.skip("this release needs no device for a long sort")
    module = (REPORTS / "long-sort.hlo").read_text()
    trial = trials.carry_out(TrialPlan("", module, [], 1, [], ["--platform=cuda"]), None, Pace())
    assert trial.suspect is None and "asks for a real GPU" in trial.reason


def test_a_check_that_refuses_two_opcodes_is_one_fault():
    first, second = (
        faults.of_failure(Failure("crash", "", location="a.cc:1", check=f"Invalid opcode {each}"))
        for each in ("select", "get-tuple-element")
    )
    assert first == second


def test_what_a_fresh_worker_does_not_show_is_not_written(hunt, monkeypatch, tmp_path):
    suspect = trials.Suspect(ADD, [CPU], faults.WRONG_RESULT, "wrong result in x", ["add"], None)
    trial = trials.Trial(ADD, "suspect", suspect=suspect)
    monkeypatch.setattr(trials, "carry_out", lambda *_: trial)
    assert hunt("--modules=1")["unconfirmed"] == {"wrong result in x": 1}
    assert list(tmp_path.glob("finds/*.hlo")) == []


def test_a_figure_that_another_release_keeps_lower_becomes_a_limit(
    hunt, planting, monkeypatch, run, tmp_path
):
    def with_no_copies_there(compile_):
        done = attempt(compile_)
        if not compile_.release:
            return done
        [output] = done.outputs
        return done._replace(outputs=[output._replace(figures={**output.figures, "copies": 0})])

    monkeypatch.setattr("hlo_lit.tools.commands.hunt.conditions.attempt", with_no_copies_there)
    planting(
        DOUBLE_NEGATION.replace(
            "f32[4] sine(twice)", f"({'f32[4], ' * 3}f32[4]) tuple(x, x, x, twice)"
        )
    )
    [find] = hunt("--modules=1", "--against=installed")["found"]
    assert find["fault"].startswith("copies grew")
    assert "but copies is" in run("lit", "-v", find["test"], cwd=tmp_path).stdout


def test_ctrl_c_saves_the_hunt_and_leaves_nothing_running(start, scratch, tmp_path):
    process = start("hlo-lit", "hunt", "-o", tmp_path / "finds", CPU, tmpdir=scratch)
    assert " modules, " in process.stderr.readline()
    os.killpg(process.pid, signal.SIGINT)
    printed, _ = process.communicate(timeout=TIME_LIMIT)
    assert (process.returncode, "The same command goes on" in printed) == (130, True)
    assert len(list(tmp_path.glob("finds/.hunt-0-*.json"))) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "finds", "absent.hlo"], "there is no seed absent.hlo"),
        (["-o", "finds", "broken.hlo"], "broken.hlo is no seed: "),
        (["-o", "broken.hlo/finds"], "cannot write to broken.hlo/finds"),
    ],
)
def test_bad_input_is_refused(hlo_lit, tmp_path, arguments, message):
    (tmp_path / "broken.hlo").write_text(ADD[:-5])
    done = hlo_lit("hunt", CPU, *arguments)
    assert (done.returncode, message in done.stderr) == (1, True), done.stderr
