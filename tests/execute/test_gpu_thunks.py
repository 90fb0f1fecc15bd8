"""A GPU's run executes its thunks over its buffers, and says what stood for each."""

import json

import pytest
from compiles import compile_of
from verdicts import MODULES, entry, judged

from hlo_lit import Error
from hlo_lit._client import Client
from hlo_lit._execute import run_job, thunks
from hlo_lit._execute.run_request import RunRequest

A100 = "--target=a100_pcie_80"
ALL_KINDS = MODULES / "thunks.hlo"


@pytest.mark.cuda
def test_every_kind_of_control_and_of_buffer_runs():
    run = judged(ALL_KINDS, A100)
    assert (run.verdict, run.executed) == ("agrees", True)
    assert run.report["ran"]["ptx"] >= 6 and not run.report["ran"]["hlo"]


@pytest.mark.rocm
def test_for_amd_the_buffers_are_run_and_not_the_code(hlo_lit):
    done = hlo_lit("run", ALL_KINDS, "--values=signed", "--", "--target=mi200")
    *_, ran, verdict = done.stdout.splitlines()
    assert ran.endswith("kernels, and not the code") and "PTX" not in ran
    assert verdict.startswith("agrees: ")


@pytest.mark.cuda
def test_stage_hlo_asks_for_the_passes_alone(hlo_lit, add_file):
    done = hlo_lit("run", add_file, "--json", "--", A100, "--stage=hlo")
    report = json.loads(done.stdout)
    assert (report["verdict"], report["executed"], report["ran"]) == ("agrees", False, None)
    assert report["command"].endswith(f"{A100} --stage=hlo")


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--", A100, "--stage=ptx"], "a run has no --stage=ptx"),
        (["--time", "--", A100], "it has no time"),
        (["--no-compare", "--", A100, "--stage=hlo"], "leave nothing to execute"),
    ],
)
def test_what_a_gpus_run_cannot_do_is_refused(hlo_lit, add_file, words, said):
    done = hlo_lit("run", add_file, *words)
    assert done.returncode == 1 and said in done.stderr


@pytest.mark.cuda
def test_a_thunk_that_we_lack_gives_no_answer_by_name():
    body = """t = token[] after-all()
      fed = (f32[4], token[]) infeed(t)
      ROOT x = f32[4] get-tuple-element(fed), index=0"""
    with pytest.raises(Error, match="has a thunk that we cannot run: infeed"):
        judged(entry(body), A100, compare=False)


def verdict_after(change, module):
    """On the program that XLA made, with each of its outermost thunks changed."""
    transformed, program = Client(compile_of(module.encode(), A100)).run(run_job.compile_for_gpu)
    changed = [each._replace(work=work) for each in program.thunks if (work := change(each.work))]
    assert changed != program.thunks
    request = RunRequest(transformed=transformed, program=program._replace(thunks=changed))
    return Client(compile_of(module.encode(), "--platform=cpu")).run(run_job.run, request)


@pytest.mark.cuda
def test_a_result_that_no_thunk_writes_is_found_though_poison_is_true():
    body = "ROOT all = pred[4] constant({true, true, true, true})"
    fault = verdict_after(lambda _: None, entry(body))["fault"]
    assert "it returns its result, of which nothing has written 4 of 4 bytes" in fault["message"]


@pytest.mark.cuda
def test_a_loop_takes_the_trips_that_its_thunk_says():
    def shortened(work):
        is_counted = isinstance(work, thunks.WhileThunk) and work.trip_count
        return work._replace(trip_count=2) if is_counted else work

    report = verdict_after(shortened, ALL_KINDS.read_text())
    assert [each["wrong"] for each in report["results"]] == [8, 0, 0, 0]
    assert report["fault"] is None


@pytest.mark.cuda
def test_a_race_that_the_module_itself_invites_is_no_fault():
    body = """ROOT s = f32[4] scatter(f32[4] parameter(0),
      s32[64,1] parameter(1), f32[64] parameter(2)),
      update_window_dims={}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0},
      index_vector_dim=1, unique_indices=true, to_apply=add"""
    add = "add { ROOT c = f32[] add(f32[] parameter(0), f32[] parameter(1)) }"
    assert judged(entry(body, add), A100, given={1: "0"}, compare=False).verdict == "ran"
