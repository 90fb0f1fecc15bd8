"""hlo-lit diff, on real compiles."""

import json
import platform
import re
import shlex
import subprocess

import pytest
from helpers import CRASH_FLAGS, DOUBLE_NEGATION, TWO_BY_TWO, output_of

from hlo_lit._compile.journal import ModuleState, PassRun, Recording
from hlo_lit.tools import main
from hlo_lit.tools.commands.diff.divergences import Pipelines

MODULE = """\
HloModule m

less {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT lower = pred[] compare(a, b), direction=LT
}

ENTRY main {
  x = f32[256] parameter(0)
  y = f32[256] parameter(1)
  first = f32[256] subtract(x, y)
  sorted = f32[256] sort(first), dimensions={0}, to_apply=less
  ROOT product = f32[256] multiply(sorted, first)
}
"""


@pytest.fixture
def diff(tmp_path, monkeypatch, capfd):
    """Runs it on a module, or on two, in a folder of their own."""
    monkeypatch.chdir(tmp_path)

    def diff(texts, *arguments):
        names = ("a é.hlo", "b.hlo")[: len(texts)]
        for name, text in zip(names, texts, strict=True):
            (tmp_path / name).write_text(text)
        status = main(["diff", *names, *arguments])
        return subprocess.CompletedProcess(arguments, status, *capfd.readouterr())

    return diff


def test_it_leads_with_stats_and_names_the_pass(diff, run, tmp_path):
    flags = (
        "--platform=cpu",
        "--passes=dce,algsimp,cse",
        "--new",
        "--xla_disable_hlo_passes=algsimp",
    )
    result = diff([DOUBLE_NEGATION], "--", *flags)
    assert (result.returncode, result.stderr) == (1, "")
    _, stats, divergence, lines, verdict = result.stdout.split("\n\n")
    assert stats.split("\n")[1].split() == ["instructions", "2", "4", "+2", "(+100.0%)"]
    assert divergence.startswith("They first part at algsimp, which only the old side runs there.")
    assert "\n+  %once = f32[4]{0} negate(%x)\n" in lines

    # The command that it gives shows that pass.
    after = run(*shlex.split(divergence.split("\n")[1]), cwd=tmp_path)
    assert "// After algsimp (changed)" in output_of(after)
    assert verdict.endswith(f"To reproduce: hlo-lit diff 'a é.hlo' -- {' '.join(flags)}\n")


@pytest.mark.parametrize("stage", ["llvm", "thunks"])
def test_other_names_are_no_change(diff, hlo_opt, stage):
    # XLA names a kernel after a fusion that it is given, and so the two listings differ as text.
    fusion = "body {\n p = f32[256] parameter(0)\n ROOT s = f32[256] sine(p)\n}\n\nENTRY"
    old = MODULE.replace("ENTRY", fusion).replace(
        "subtract(x, y)", "fusion(x), kind=kLoop, calls=body"
    )
    new = re.sub(r"\b(first|sorted|x|less|body)\b", r"z_\1.7", old)
    flags = "--platform=cpu", f"--stage={stage}"
    assert len({output_of(hlo_opt(*flags, stdin=each)) for each in (old, new)}) == 2
    report = json.loads(output_of(diff([old, new], "--json", "--", *flags)))
    assert (report["same"], report["changes"], report["partings"]) == (True, [], [])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these targets need an x86 jaxlib")
def test_targets_differ_in_code_and_in_no_pass(diff):
    flags = "--platform=cpu", "--stage=asm", "--old", "--target=sse2", "--new", "--target=avx2"
    result = diff([DOUBLE_NEGATION.replace("sine", "abs")], "--", *flags)
    assert result.returncode == 1
    assert "No pass sets them apart" in result.stdout
    assert set(re.findall(r"(?m)^([-+])\tv", result.stdout)) == {"+"}  # AVX's instructions.


def test_a_large_constant_counts(diff):
    text = "HloModule m\nENTRY e {{\n  ROOT c = s32[99] constant({{{}}})\n}}\n"
    texts = [text.format(", ".join(["1"] * 98 + [last])) for last in "23"]
    result = diff(texts, "--", "--platform=transforms")
    assert result.returncode == 1
    assert "They differ before any pass." in result.stdout


def test_a_test_with_two_rows_is_compared_with_itself(diff):
    rows = (
        "// MATRIX: A --platform=cpu --passes=dce\n// MATRIX: B --platform=cpu --passes=algsimp\n"
    )
    result = diff([f"{rows}// RUN: hlo-opt %s %{{options}}\n{DOUBLE_NEGATION}"], "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["stats"]) == (1, {"instructions": [4, 2]})
    assert [(each["pass"], each["side"]) for each in report["partings"]] == [("algsimp", "new")]


def test_brief_leaves_the_lines_out(diff):
    flags = "--", "--passes=algsimp", "--new", "--passes=dce"
    whole, brief = (diff([DOUBLE_NEGATION], *more, *flags) for more in ([], ["--brief"]))
    assert "negate(%x)" in whole.stdout
    kept = [part for part in whole.stdout.split("\n\n") if not part.startswith("@@")]
    assert (brief.returncode, brief.stdout.split("\n\n")) == (1, kept)


def test_run_and_section_pick_one_compile_of_a_test(diff):
    def stats(*choice):
        flags = "--new", "--xla_disable_hlo_passes=algsimp"
        return json.loads(diff([TWO_BY_TWO], "--json", *choice, *flags).stdout)["stats"]

    assert stats("--run=2", "--section=2") == {"instructions": [2, 4]}
    assert stats("--run=1", "--section=2") == stats("--run=2", "--section=1") == {}


def test_a_crash_is_trouble(diff):
    result = diff([DOUBLE_NEGATION], "--", "--platform=cpu", "--new", *CRASH_FLAGS)
    assert result.returncode == 2
    assert "A compile fails before --stage=hlo." in result.stdout
    assert result.stderr.startswith("hlo-lit: error: new: a é.hlo: compiling: XLA crashed")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "nothing tells the two sides apart"),
        (["absent.hlo"], "cannot read absent.hlo"),
        (["--new", "--stage=llvm"], "give one --stage for both"),
        (["--", "--stage=html", "--new", "--xla_gpu_ftz"], "no listing to compare"),
        (["--new", "--expect=copies==0"], "cannot be among the flags"),
        (["--", "--platform=cpu", "--passes=dce", "--new", "--stop-after=cse"], "new: a é.hlo"),
    ],
)
def test_refusals(diff, arguments, message):
    result = diff([DOUBLE_NEGATION], *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def recording(steps):
    """From "pass" for one that changes nothing, "pass=opcode", or "pass=!" that fails."""
    made = Recording()

    def add_state(opcode):
        name = f"%v{len(made.lines)}.{len(steps)}"
        made.states.append(ModuleState([len(made.lines), 4], {}))
        made.lines += "HloModule m", "ENTRY %e () -> f32[] {", f"  {name} = f32[] {opcode}()", "}"

    add_state("abs")
    for name, _, opcode in (each.partition("=") for each in steps.split()):
        if opcode == "!":
            made.running, made.error = name, "it failed"
            break
        if opcode:
            add_state(opcode)
        made.steps.append(PassRun(name, 0, len(made.states) - 1, False))
    return made


@pytest.mark.parametrize(
    ("old", "new", "divergences"),
    [
        ("a=sine b=tan", "a=sine rename=sine b=tan", []),
        ("a=sine b=tan", "a=sine b=log", [("b", "both")]),
        ("a b=tan c=log", "a b c=cosine", [("b", "old")]),
        ("a=sine b=tan c=log", "a=sine b=!", []),
        ("a x=sine b=tan", "a b=!", [("x", "old")]),
        ("a b=tan", "a x=sine b=log", [("x", "new")]),
        ("a@1 b a@2=tan", "a@1=sine b a@2", [("a@1", "new")]),
        ("a=sine b=tan", "a b=tan", [("a", "old")]),
        ("a=sine b=tan c d=log", "a b=tan c=sine d", [("a", "old"), ("c", "new")]),
    ],
)
def test_the_diverging_pass(old, new, divergences):
    sides = recording(old), recording(new)
    found = Pipelines(*sides, False).divergences()
    assert [(each.step.name, each.side) for each in found] == divergences


@pytest.mark.parametrize("stage", ["hlo", "stats"])
@pytest.mark.parametrize("constant", ["f32[16] constant({...})", "(f32[16]) constant(({...}))"])
def test_modules_with_elided_constants_are_never_the_same(diff, constant, stage):
    module = f"ENTRY e {{\n  ROOT k = {constant}\n}}\n"
    result = diff([module, module], "--", "--platform=cpu", f"--stage={stage}")
    assert result.returncode == 2
    assert "the values of constants were left out of a é.hlo and b.hlo; dump with" in result.stdout


def test_a_large_constant_is_printed_only_when_a_pass_changes_the_module(run, tmp_path):
    values = ",".join(map(str, range(5000)))
    constant = f"multiply(twice, f32[5000] constant({{{values}}}))"
    module = DOUBLE_NEGATION.replace("[4]", "[5000]").replace("sine(twice)", constant)
    (tmp_path / "m.hlo").write_text(module)
    program = """if True:
        import os
        from pathlib import Path
        from hlo_lit._client import Client, Sinks
        from hlo_lit._compile import journal, recording
        from hlo_lit._request.settings import parse
        from hlo_lit._resolve import resolve
        from hlo_lit.native.xla.module import HloModule

        to_text = HloModule.to_text
        HloModule.to_text = lambda self: os.write(2, b"printed\\n") and to_text(self)
        compile_ = resolve("m.hlo", parse(["--platform=cpu", "--xla_dump_large_constants"]))
        Client(compile_, Sinks(log=print), fork=True).run(recording.record, "passes", Path("j"))
        done = journal.read(Path("j"))
        print(len(done.steps), *(a.name for a in done.steps if a.state == 1))
    """
    *printed, last = output_of(run("python", "-c", program, cwd=tmp_path)).splitlines()
    steps, first_to_change = last.split()[:2]
    assert first_to_change.startswith("algsimp")
    assert 0 < len(printed) < int(steps) / 4
