"""hlo-lit hunt."""

import json
import os
import random
import signal

import pytest
from helpers import ADD, DOUBLE_NEGATION, REPORTS, TIME_LIMIT, cuda_release, write_suite
from packaging.version import Version

from hlo_lit._base.failure import Failure
from hlo_lit._client import Outcome, attempt
from hlo_lit._hlo import hlo_text
from hlo_lit.tools._invoke import opt
from hlo_lit.tools.commands.hunt import campaign, faults, finds, seeds, trials
from hlo_lit.tools.commands.hunt.generator import modules, mutations
from hlo_lit.tools.commands.hunt.plans import HuntedPlatform, TrialPlan
from hlo_lit.tools.commands.hunt.steering import Experience, Steering

CPU = "--platform=cpu"
KINDS = sorted(modules.OPERATIONS | modules.COLLECTIVES)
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

    def planting(module, *flags):
        plan = TrialPlan("", module, [], 1, [], [CPU, *flags])
        monkeypatch.setattr(Steering, "plan", lambda *_: plan)

    return planting


def test_every_operation_gives_valid_modules_with_any_sharding_and_layout():
    opcodes = set()
    for number, kind in enumerate(KINDS * 5):
        rng = random.Random(number)
        replicas = 4 if kind in modules.COLLECTIVES else 1
        changes = rng.choice(([], ["spmd", "layout"], ["extend", "alias"], ["loop"]))
        text = TrialPlan(
            str(number), "", [kind, *rng.sample(KINDS, 1)], replicas, changes, []
        ).module()
        assert opt.verifier_error(text) is None, text
        module = hlo_text.parse(text)
        assert mutations.is_split_evenly(module)
        opcodes |= {each.opcode for each in module.instructions()}
    assert opcodes >= {"convolution", "dot", "scatter", "gather", "while", "all-to-all", "topk"}


@pytest.mark.parametrize("name", [*mutations.OF_BODIES, *mutations.OF_SIGNATURES])
def test_each_mutation_changes_a_users_module_and_leaves_it_valid(tmp_path, name):
    (tmp_path / "m.hlo").write_text(ADD.replace("[4]", "[4,6]"))
    [seed] = seeds.modules([tmp_path / "m.hlo"], jobs=1)
    mutants = {TrialPlan(str(n), seed, ["pad"], 1, [name], []).module() for n in range(4)}
    assert mutants - {seed}
    assert [opt.verifier_error(each) for each in mutants] == [None] * len(mutants)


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


def test_a_seed_gives_the_same_modules_whatever_the_cores_and_pauses(hunt, monkeypatch):
    tried = []

    def carry_out(plan, _other):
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
        return Outcome(failure=stop if is_whole or compile_.timeout == 3 else None)

    monkeypatch.setattr("hlo_lit.tools._predicates.on_modules.attempt", hanging)
    suspect = trials.Suspect(DOUBLE_NEGATION, [CPU, flag], "timeout", "hang in cse", [], None)
    find = finds.investigate(suspect, None)
    assert (str(find.module).count("negate("), find.predicate.compile.flags) == (2, (flag,))


def test_an_annotation_that_changes_a_shape_is_no_fault_of_xlas(hunt, planting):
    planting("""HloModule m, num_partitions=2
ENTRY e {
  x = f32[1] parameter(0)
  ROOT y = f32[2] custom-call(x), custom_call_target="Sharding", sharding={devices=[2]<=[2]}
}""")
    assert hunt("--modules=1")["verdicts"] == {"invalid": 1}


@pytest.mark.cuda
def test_a_missing_gpu_is_no_fault_of_xlas(monkeypatch):
    if cuda_release() >= Version("0.12.1"):
        pytest.skip("this release needs no device for a long sort")
    monkeypatch.setattr(trials, "_GPU_BACKEND_SHARE", 1)
    module = (REPORTS / "long-sort.hlo").read_text()
    trial = trials.carry_out(TrialPlan("", module, [], 1, [], ["--platform=cuda"]), None)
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
