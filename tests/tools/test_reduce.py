"""hlo-lit reduce: its steps give valid HLO, and its search keeps the fault and nothing else."""

import functools
import json
import os
import re
import signal
import subprocess
import time

import pytest
from helpers import BIN, TIME_LIMIT, write_suite
from hypothesis import given, settings
from hypothesis import strategies as st
from processes import heed_signals

from hlo_lit._hlo import hlo_text
from hlo_lit.tools._invoke import opt
from hlo_lit.tools._reducer import names, steps
from hlo_lit.tools._reducer.draft import Draft
from hlo_lit.tools._reducer.search import Search

NESTED = """\
HloModule jit_secret_model, input_output_alias={ {1}: (1, {}, may-alias) }

%secret_plus {
  %l = f32[] parameter(0)
  %r = f32[] parameter(1)
  ROOT %s = f32[] add(%l, %r)
}

%secret_layer {
  %in = f32[8,6]{1,0} parameter(0)
  %gain = f32[8,6]{1,0} parameter(1)
  %scaled = f32[8,6]{1,0} multiply(%in, %gain), metadata={source_file="/secret/a.py"}
  %flat = f32[48]{0} reshape(%scaled)
  ROOT %wave = f32[48]{0} sine(%flat)
}

%secret_more {
  %now = (s32[], f32[8,6]{1,0}, f32[8]{0}) parameter(0)
  %k = s32[] get-tuple-element(%now), index=0
  %n = s32[] constant(5)
  ROOT %go = pred[] compare(%k, %n), direction=LT
}

%secret_step {
  %state = (s32[], f32[8,6]{1,0}, f32[8]{0}) parameter(0)
  %i = s32[] get-tuple-element(%state), index=0
  %x = f32[8,6]{1,0} get-tuple-element(%state), index=1
  %one = s32[] constant(1)
  %j = s32[] add(%i, %one)
  %grown = f32[8,6]{1,0} exponential(%x)
  %layer = f32[48]{0} call(%grown, %x), to_apply=%secret_layer
  %part = f32[24]{0} slice(%layer), slice={[8:32]}
  %rounded = f32[24]{0} floor(%part)
  %twice = f32[48]{0} concatenate(%rounded, %rounded), dimensions={0}
  %y = f32[8,6]{1,0} reshape(%twice)
  %zero = f32[] constant(0)
  %sums = f32[8]{0} reduce(%y, %zero), dimensions={1}, to_apply=%secret_plus
  ROOT %next = (s32[], f32[8,6]{1,0}, f32[8]{0}) tuple(%j, %y, %sums)
}

ENTRY %secret_main {
  %secret_a = f32[8,4]{1,0} parameter(0)
  %secret_b = f32[8]{0} parameter(1)
  %table = f32[4,6]{1,0} constant({{1,2,3,4,5,6}, {2,3,4,5,6,7}, {3,4,5,6,7,8}, {4,5,6,7,8,9}})
  %p = f32[8,6]{1,0} dot(%secret_a, %table), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  %first = s32[] constant(0)
  %init = (s32[], f32[8,6]{1,0}, f32[8]{0}) tuple(%first, %p, %secret_b)
  %loop = (s32[], f32[8,6]{1,0}, f32[8]{0}) while(%init), condition=%secret_more, body=%secret_step
  %last = f32[8,6]{1,0} get-tuple-element(%loop), index=1
  %total = f32[8]{0} get-tuple-element(%loop), index=2
  %kernel = f32[8]{0} custom-call(%total), custom_call_target="secret_kernel"
  ROOT %both = (f32[8,6]{1,0}, f32[8]{0}) tuple(%last, %kernel)
}
"""

SMALL = """\
HloModule secret
ENTRY secret_main {
  secret_x = f32[2] parameter(0), metadata={op_name="secret"}
  a = f32[2] sine(secret_x)
  b = f32[2] custom-call(a), custom_call_target="secret_kernel"
  ROOT c = f32[2] cosine(b)
}
"""


complaint = functools.cache(opt.verifier_error)
STEPS = steps.all_steps(complaint, executes=False)


@pytest.fixture(autouse=True)
def _setting(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my modèl.hlo").write_text(SMALL)


def reduced(wanted, jobs=1, text=NESTED):
    """The search's result, where the fault is that a regular expression matches."""
    search = Search(
        hlo_text.parse(text), True, lambda t: bool(re.search(wanted, t)) and not complaint(t), jobs
    )
    list(search.gains(STEPS))
    return search.best


def opcodes(module):
    return [each.opcode for each in module.instructions()]


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_every_step_keeps_a_module_valid(data):
    module = hlo_text.parse(NESTED)
    for step in data.draw(st.lists(st.sampled_from(STEPS), min_size=2, max_size=3)):
        if places := step.places(Draft(module)):
            first = data.draw(st.integers(0, len(places) - 1))
            # Sizes that are picked apart can contradict each other.
            most = 6 if step.together and step.name != "shrink dimensions" else 1
            before, draft = str(module), Draft(module)
            step.apply(draft, places[first : first + data.draw(st.integers(1, most))])
            changed = draft.finish()
            assert str(module) == before
            if step.name == "shrink dimensions" and complaint(str(changed)):
                return
            module = changed
    assert complaint(str(module)) is None


def test_a_chain_is_lifted_out_of_its_loop_and_call_whatever_the_jobs():
    wanted = r"(?s)(?=.*exponential\()(?=.*sine\()(?=.*floor\(%part)"
    module = reduced(wanted)
    assert len(module.computations) == 1 and len(opcodes(module)) <= 7
    assert {size for each in module.instructions() for size in each.shape.dimensions} == {"1"}
    assert str(reduced(wanted, jobs=3)) == str(module)


def test_a_loop_that_is_needed_loses_the_rest_of_its_state():
    module = reduced(r"(?s)floor\(.*while\(")
    [loop] = (each for each in module.instructions() if each.opcode == "while")
    assert len(loop.shape.elements) == 1
    assert len(opcodes(module)) <= 9


def test_dimensions_shrink_through_reshapes_slices_and_constants():
    search = Search(hlo_text.parse(NESTED), True, lambda text: not complaint(text), 1)
    list(search.gains([each for each in STEPS if each.name == "shrink dimensions"]))
    assert opcodes(search.best) == opcodes(hlo_text.parse(NESTED))
    assert max(int(n) for each in search.best.instructions() for n in each.shape.dimensions) == 2


def test_donation_follows_its_parameter_and_result():
    draft = Draft(hlo_text.parse(NESTED))
    [cut] = (each for each in STEPS if each.name == "cut instructions")
    cut.apply(draft, ["p"])
    assert draft.finish().attributes["input_output_alias"] == "{ {1}: (0, {}, may-alias) }"


def test_anonymous_modules_are_valid_and_say_what_is_left():
    module = names.anonymized(hlo_text.parse(NESTED))
    assert re.findall(r"\w*secret\w*", str(module)) == ["secret_kernel"]
    assert names.free_text(module) == ['"secret_kernel"'] and complaint(str(module)) is None


def test_anonymous_modules_lose_their_debug_attributes():
    module = hlo_text.parse(NESTED)
    module.attributes["debug_attributes"] = '{{"secret"}:({log_mode=default,callback_id=1})}'
    assert "debug_attributes" not in str(names.anonymized(module))


def test_the_result_is_an_anonymous_test(run, tmp_path):
    (tmp_path / "checks").write_text("CHECK: custom-call(\n")
    write_suite(tmp_path, {})
    arguments = [
        "-o",
        "out.hlo",
        "--anonymize",
        "--json",
        "--matches=checks",
        "--",
        "--platform=cpu",
    ]
    done = run("hlo-lit", "reduce", "my modèl.hlo", *arguments)
    report = json.loads(done.stdout)
    assert (report["instructions"], report["leftovers"], report["ending"]) == (1, [], "finished")
    assert not re.search(f"secret|modèl|{tmp_path.name}", (tmp_path / "out.hlo").read_text())
    assert run("lit", "out.hlo").returncode == 0


def test_a_split_test_keeps_the_section_that_fails(run, tmp_path):
    command = "// RUN: hlo-opt %s --platform=cpu --split-input-file | FileCheck %s\n"
    sections = [f"// CHECK: cosine(\n{SMALL}", f"// CHECK-NOT: = f32[2]{{0}} sine(\n{SMALL}"]
    write_suite(tmp_path, {"t.hlo": command + "// -----\n".join(sections)})
    assert run("hlo-lit", "reduce", "t.hlo", "-o", "out.hlo").returncode == 0
    text = (tmp_path / "out.hlo").read_text()
    assert opcodes(hlo_text.parse(text)) == ["parameter", "sine"] and "cosine" not in text
    assert "excluded string found" in run("lit", "-v", "out.hlo").stdout


def test_good_with_must_avoid_the_fault(run):
    arguments = ["-o", "out.hlo", "--expect=instructions<=1", "--good-with=--target=sse2"]
    done = run("hlo-lit", "reduce", "my modèl.hlo", *arguments, "--", "--platform=cpu")
    assert done.returncode == 1 and "give flags or a release that avoid" in done.stderr


def test_a_search_that_runs_out_of_time_leaves_the_best_so_far(hlo_lit, tmp_path):
    # Each candidate takes all the time that there is.
    script = '--script=grep -q cosine "$1" && exit 1; sleep 1'
    arguments = "--output=out.hlo", "--stop-after-seconds=1", "--json", "-j1", script
    report = json.loads(hlo_lit("reduce", "my modèl.hlo", *arguments).stdout)
    assert report["ending"] == "out of time"
    assert "cosine" in opcodes(hlo_text.parse((tmp_path / "out.hlo").read_text()))


@pytest.mark.rocm
def test_a_result_for_amd_requires_rocm(hlo_lit, run, tmp_path):
    write_suite(tmp_path, {"m.txt": SMALL, "checks": "CHECK: custom-call(\n"})
    arguments = "-o", "out.hlo", "--matches=checks", "--", "--target=MI300"
    assert hlo_lit("reduce", "m.txt", *arguments).returncode == 0
    assert re.findall("REQUIRES: (.*)", (tmp_path / "out.hlo").read_text()) == ["rocm"]
    assert "Passed: 1" in run("lit", "out.hlo").stdout


def test_ctrl_c_leaves_the_best_so_far(environment, tmp_path):
    # Once the output exists, the script waits on any module that has lost the custom call.
    script = 'grep -q custom-call "$1" && exit 1; touch waiting; exec sleep 100'
    command = [BIN / "hlo-lit", "reduce", "my modèl.hlo", "-o", "out.hlo", f"--script={script}"]
    with subprocess.Popen(
        command,
        env=environment,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=heed_signals,
    ) as process:
        deadline = time.monotonic() + TIME_LIMIT
        while not (tmp_path / "waiting").exists():
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGINT)
        assert "(interrupted)" in process.communicate()[0] and process.returncode == 130
    assert "custom-call" in opcodes(hlo_text.parse((tmp_path / "out.hlo").read_text()))


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("my modèl.hlo", "is the input"),
        ("no/out.hlo", "no folder"),
        ("out.hlo", "good as it stands"),
    ],
)
def test_refusals_write_nothing(run, tmp_path, output, message):
    done = run("hlo-lit", "reduce", "my modèl.hlo", "-o", output, "--crash", "--", "--platform=cpu")
    assert done.returncode == 1 and message in done.stderr
    assert [each.read_text() for each in tmp_path.glob("*.hlo")] == [SMALL]
