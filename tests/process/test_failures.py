"""A failed compile is described by data, whatever its input is called and wherever it ran."""

import json
import os
import pickle
import re

import pytest
from compiles import outcome_of
from helpers import ADD, CRASH_FLAGS, DOUBLE_NEGATION, REPORTS, cuda_release, output_of
from packaging.version import Version

from hlo_lit import Compiler, Error
from hlo_lit._base.errors import failure_of
from hlo_lit._base.failure import Failure
from hlo_lit._client import Client
from hlo_lit._compile.trace import Trace
from hlo_lit._input import source
from hlo_lit._request.compile import Compile
from hlo_lit._request.request import Request
from hlo_lit.native.xla import passes, watching

CPU = "--platform=cpu"
NO_KERNEL = 'ENTRY e { ROOT c = f32[] custom-call(), custom_call_target="__unknown" }'
MATMUL = """ENTRY e {
  a = f16[64,64] parameter(0)
  b = f32[64,64] convert(a)
  ROOT c = f32[64,64] dot(b, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}
}"""
# Names that hold the words of our own messages.
NAMES = ["m.hlo", "loading.hlo", "starting here.hlo", "XLA crashed (Aborted): stage hlo: .hlo"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("module", "flags", "kind", "phase"),
    [
        (ADD, CRASH_FLAGS, "crash", "compiling"),
        (NO_KERNEL, ["--stage=llvm"], "error", "compiling"),
        (ADD, ["--expect=kernels>5"], "budget", "compiling"),
        (ADD.replace("add(", "ad("), [], "refusal", "reading"),
        (ADD.replace("c = f32[4]", "c = f32[5]"), [], "refusal", "verifying"),
    ],
)
def test_kind_does_not_depend_on_the_inputs_name(
    tmp_path, monkeypatch, name, module, flags, kind, phase
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text(module)
    failure = outcome_of(name, CPU, *flags).failure
    assert (failure.kind, failure.phase) == (kind, phase)
    assert str(failure).startswith(name)


def test_crash_has_the_check_that_failed_in_any_process(add_file, hlo_opt_says):
    arguments = [str(add_file), CPU, *CRASH_FLAGS]
    failure = outcome_of(*arguments).failure
    assert failure.location.startswith("hlo_pass_pipeline.cc:")
    assert "Check failed" in failure.check
    assert pickle.loads(pickle.dumps(failure)) == failure
    assert str(Failure(*json.loads(json.dumps(failure)))) == str(failure)
    assert hlo_opt_says(*arguments) == f"hlo-opt: error: {failure}\n"


def warn_and_die(session):
    session.worker.announce("compiling", "m.hlo")
    os.write(2, b"W0000 00:00:00.000000 1 old.cc:12] This is deprecated\n")
    os.abort()


def test_warning_before_a_crash_is_not_taken_for_its_check():
    with pytest.raises(Error, match="12: This is deprecated") as raised:
        Client(Compile("cpu")).run(warn_and_die)
    assert failure_of(raised.value).site == "XLA crashed (Aborted)"


def test_failure_in_code_generation_names_no_pass():
    # The emitters take only scatters that a pass has simplified.
    module = (REPORTS / "deterministic-scatter-set.hlo").read_bytes()
    flags = [CPU, "--stage=llvm", "--xla_disable_hlo_passes=scatter_simplifier"]
    failure = outcome_of(module, *flags).failure
    assert (failure.failing_pass, failure.running) == ("", "code generation")


def test_invalid_output_is_laid_to_the_verifier_and_the_pass_before_it():
    failure = outcome_of(REPORTS / "spmd-two-rotations.mlir", CPU).failure
    assert "Failed after spmd-partitioning" in failure.message
    assert failure.running == "the verifier, after spmd-partitioning"


def passes_on_record(session, section):
    """Those that a failure would name, those of the pipeline, and all that run at any depth."""
    named, trace = [], Trace(Request())
    session.worker.announce_activity = lambda *now: named.append(now)
    module, library = session.load(section), session.library
    with (
        session.working_on(section, "compiling"),
        watching.pass_names(library) as everything,
        passes.observed(library, trace),
    ):
        session.compiler.run_hlo_passes(module)
    own = [each.name.partition("@")[0] for each in trace.reports]
    running = [name.decode() for name, activity in named if activity == "pass"]
    return [re.sub(r"(?<=transforms)-\d+", "", each) for each in running], own, everything


@pytest.mark.cuda
def test_pass_that_compiles_other_modules_stays_on_record_meanwhile():
    (section,) = source.sections(MATMUL.encode(), "m", "hlo", split=False)
    running, own, everything = Client(Compile("cuda", "a6000")).run(passes_on_record, section)
    assert running == own
    # From 0.12.1 a pass tries out its kernels, and so runs passes of the backend.
    assert "remat-pipeline" in everything or cuda_release() < Version("0.12.1")


@pytest.fixture
def hlo_opt_says(run):
    return lambda *arguments: run("hlo-opt", *arguments).stderr


def test_missed_limits_carry_their_figures():
    with pytest.raises(Error) as raised:
        Compiler("cpu").stats(ADD, "argument_bytes<4", "copies==0", "output_bytes>99")
    assert failure_of(raised.value).figures == {"argument_bytes": 32, "output_bytes": 16}


def test_defect_of_ours_is_no_crash_of_xlas():
    with pytest.raises(Error, match="hlo-lit has a defect") as raised:
        Client(Compile("cpu")).run(divmod)
    assert failure_of(raised.value).kind == "refusal"


@pytest.mark.parametrize("name", NAMES[1:3])
def test_reduce_follows_a_crash_in_a_file_of_any_name(run, tmp_path, name):
    (tmp_path / name).write_text(DOUBLE_NEGATION)
    command = ("reduce", name, "-o", "out.hlo", "--crash", "--json", "--", CPU, *CRASH_FLAGS)
    report = json.loads(run("hlo-lit", *command, cwd=tmp_path).stdout)
    assert report["failure"].startswith("crash in ")
    assert report["instructions"] < report["instructions_before"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "platform"),
    [
        ("host", "cpu"),
        pytest.param("H100_SXM", "cuda", marks=pytest.mark.cuda),
        pytest.param("MI300", "rocm", marks=pytest.mark.rocm),
    ],
)
def test_named_target_brings_its_platform(run, add_file, target, platform):
    assert Compiler(target=target).platform == platform
    for options in (["--passes=dce"], ["--stage=llvm"], ["--list-passes"]):
        named = run(
            "hlo-opt",
            add_file,
            f"--target={target}",
            *options,
            env={"HLO_OPT_PLATFORM": "transforms"},
        )
        whole = run("hlo-opt", add_file, f"--target={target}", f"--platform={platform}", *options)
        assert output_of(named) == output_of(whole)
    compared = (
        "diff",
        add_file,
        "--json",
        "--",
        f"--target={target}",
        "--passes=dce",
        "--new",
        "--v=0",
    )
    assert json.loads(output_of(run("hlo-lit", *compared)))["old"]["platform"] == platform
    assert "agrees" in output_of(
        run("hlo-lit", "run", add_file, "--", f"--target={target}", "--passes=dce")
    )
