"""Commands that ask different things of one compile share it."""

import pytest
from compiles import compile_of
from helpers import ADD, DOUBLE_NEGATION, write_suite

from hlo_lit import _platforms
from hlo_lit._client import Client, attempt
from hlo_lit._request import budget, questions
from hlo_lit._request.request import Request

TWO = f"""{DOUBLE_NEGATION}// -----
ENTRY e {{
  x = bf16[64,64] parameter(0)
  ROOT y = bf16[64,64] dot(x, x), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
}}""".encode()


def limit(stage, text):
    return Request(stage, expect=(budget.parse(text),))


def outcomes(compile_, requests, jobs):
    """Shared, then each from its own compile; and the jobs that the first took."""
    variants = [compile_.replace(request=each) for each in requests]
    jobs.clear()
    Client(variants[0]).prepare_beside(requests[1:])
    shared, count = list(map(attempt, variants)), len(jobs)
    return shared, list(map(attempt, variants)), count


@pytest.mark.slow
@pytest.mark.parametrize("with_figures", [False, True])
def test_one_compile_gives_what_each_would(jobs, platform, with_figures):
    compile_ = compile_of(TWO, f"--platform={platform}", "--split-input-file")
    stages = {*_platforms.named(platform).stages} - {"executable", "html", "sass", "stats"}
    stages -= {"llvm-after-optimizations"}  # It is another name of llvm.
    requests = list(map(Request, sorted(stages)))
    if with_figures:
        requests = list(map(Request, sorted({"hlo", "hlo-backend", "ptx"} & stages)))
        requests += [Request("stats"), limit("hlo", "kernels<9"), limit("stats", "copies==0")]
    attempt(compile_)  # A build that is new to us is self-tested first.
    shared, alone, count = outcomes(compile_, requests, jobs)
    assert (shared, count) == (alone, 1)
    assert not any(each.failure for each in alone)


def test_a_failure_stays_with_the_request_that_has_it(jobs):
    requests = [Request(), limit("hlo", "kernels==9"), Request("stats")]
    shared, alone, _ = outcomes(compile_of(ADD.encode(), "--platform=cpu"), requests, jobs)
    assert shared == alone
    assert [bool(each.failure) for each in shared] == [False, True, False]


def test_a_warning_stays_with_the_request_that_has_it(jobs):
    compile_ = compile_of(ADD.encode(), "--platform=cpu", "--xla_disable_hlo_passes=nothing")
    shared, alone, _ = outcomes(compile_, [Request(), Request("llvm")], jobs)
    assert shared == alone and shared[0].warnings


def test_only_commands_that_are_alike_are_grouped():
    script = """\
hlo-opt %s --platform=cpu | FileCheck %s
hlo-opt %s --stage=llvm --platform=cpu > %t && hlo-opt %s --platform=cpu '--expect=copies<1'
hlo-opt %s --platform=cpu --xla_cpu_ftz | hlo-opt - --platform=cpu --stage=asm
not hlo-opt %s --platform=cpu --stage=thunks"""
    value = questions.of_script([script])

    def beside(*words):
        return list(questions.beside(["a.hlo", "--platform=cpu", *words], value))

    assert beside() == [Request("llvm"), limit("hlo", "copies<1")]
    assert beside("--xla_cpu_ftz") == beside("--stage=asm") == []
    assert list(questions.beside([], "[1")) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("header", "cache"),
    [
        ("RUN: hlo-opt %s --platform=cpu\n// RUN: hlo-opt %s --platform=cpu --stage=llvm", 0),
        ("MATRIX: A\n// MATRIX: B --stage=llvm\n// RUN: hlo-opt %s --platform=cpu %{options}", 1),
    ],
    ids=["lines", "rows"],
)
def test_lit_compiles_once(run, tmp_path, header, cache):
    (tmp_path / "sitecustomize.py").write_text(
        "from hlo_lit._process.isolation import WorkerProcess as W\n"
        f"note = lambda: open({str(tmp_path / 'jobs')!r}, 'ab', 0).write(b'.')\n"
        "W.follow = lambda *each, follow=W.follow: note() and follow(*each)\n"
    )
    suite = write_suite(tmp_path / "suite", {"a.hlo": f"// {header}\n{ADD}"})
    env = {"PYTHONPATH": tmp_path, "HLO_LIT_RESULT_CACHE": cache}
    assert run("lit", "-j2", suite, env=env).returncode == 0
    assert (tmp_path / "jobs").read_text() == "."
