"""Properties of the patterns, merging and layout of generated checks."""

import re
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hlo_lit.testing._filecheck import finder
from hlo_lit.tools._generate import budget, layout, merge, pattern, refresh
from hlo_lit.tools._generate.pattern import Check

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)

awkward = st.lists(
    st.sampled_from(
        [*"{}[]\\:*$#%é\x01", "{{", "}}", "[[", "]]", "x y", "RUN", "CHECK-NOT", "END.", "// -----"]
    ),
    max_size=8,
).map("".join)

HLO = """\
HloModule m, input_output_alias={ {}: (0, {}, may-alias) }

%sum.1 (a: f32[], b: f32[]) -> f32[] {
  %a.2 = f32[] parameter(0)
  %b.3 = f32[] parameter(1)
  ROOT %s.4 = f32[] add(%a.2, %b.3), metadata={op_name="one"}
}

ENTRY %main (t: (f32[4], f32[4])) -> f32[4] {
  %t.5 = (f32[4]{0}, f32[4]{0}) parameter(0)
  %x.6 = f32[4]{0} get-tuple-element(%t.5), index=1
  %y.7 = f32[4]{0} all-reduce(%x.6), channel_id=1, replica_groups={{0,1}}, to_apply=%sum.1
  ROOT %z.8 = f32[4]{0} subtract(%x.6, %y.7), backend_config={"queue":"0"}
}
"""
LLVM = """\
target triple = "nvptx64"

define ptx_kernel void @kernel_1(ptr noalias %0, ptr %1) #0 {
  %3 = load <4 x float>, ptr %0, align 16, !invariant.load !9
  %4 = fmul <4 x float> %3, %3
  %5 = atomicrmw fadd ptr %1, <4 x float> %4 monotonic
  ret void
}
"""
PTX = """\
.version 9.5
.target sm_80

.visible .entry kernel_1(
\t.param .u64 kernel_1_param_0
)
.reqntid 32, 1, 1
{
\tld.global.b32 \t%r1, [%rd1];
\tor.b32 \t%r2, %r1, 1;
\tst.global.b32 \t[%rd1], %r2;
\tret;
}
"""


@pytest.fixture(scope="module")
def accepts(tmp_path_factory):
    file, command = (
        tmp_path_factory.mktemp("checks") / "checks",
        finder.find_filecheck().command,
    )

    def accepts(checks, text):
        file.write_text("".join(f"CHECK{kind}: {pattern}\n" for kind, pattern in checks))
        status = subprocess.run([*command, file], input=text.encode(), capture_output=True)
        assert status.returncode in (0, 1), status.stderr
        return not status.returncode

    return accepts


@seeded
@given(awkward, awkward, awkward)
def test_text_around_syntax_matches_itself_and_starts_no_directive(accepts, one, two, three):
    one, two, three = map(pattern.printable, (one, two, three))
    names = pattern.Variables()
    value = names.define("v", "V", "[0-9]+")
    found = pattern.check("", f"<{one}{value}{two}{pattern.regex('@')}{three}>")
    assert not re.search(r"RUN:|CHECK-NOT:|END\.|// -----", found.pattern)
    assert accepts([found], f"<{one}12{two}@{three}>\n")
    assert not accepts([found], f"<{one}{two}@{three}>\n")


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        (HLO, "subtract(%x.6, %y.7)", "subtract(%y.7, %x.6)"),
        (HLO, "index=1", "index=12"),
        (HLO, "%x.6 = f32[4]", "%x.6 = f64[4]"),
        (HLO, " add(", " maximum("),
        (HLO, "{{0,1}}", "{{0},{1}}"),
        (HLO, "to_apply=%sum.1", "to_apply=%sum.10"),
        (HLO, ", input_output_alias={ {}: (0, {}, may-alias) }", ", x=1"),
        (HLO, '"0"}\n', '"0"}\n  %dead = f32[] constant(0)\n'),
        (LLVM, "fmul <4", "fmul fast <4"),
        (LLVM, "load <4", "load <2"),
        (LLVM, "atomicrmw fadd", "cmpxchg"),
        (LLVM, ", ptr %1)", ", ptr %1, ptr %2)"),
        (LLVM, "ret void\n}\n", "ret void\n}\ndefine void @second() {\n}\n"),
        (PTX, "or.b32", "xor.b32"),
        (PTX, "sm_80", "sm_80a"),
        (PTX, "32, 1, 1", "32, 1, 16"),
    ],
    ids=lambda each: each[:20],
)
def test_real_change_fails(accepts, text, old, new, full):
    checks = refresh.checks_for(text, full)
    assert accepts(checks, text)
    assert old in text
    assert not accepts(checks, text.replace(old, new))


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("text", [HLO, LLVM, PTX], ids=["hlo", "llvm", "ptx"])
def test_numbering_and_metadata_are_not_pinned_and_configs_only_in_full(accepts, text, full):
    numbered = r"(%\w+\.|%|%rd?|#|!|kernel_|channel_id=|version |queue\":\")(\d)"
    changed = re.sub(numbered, r"\g<1>7\2", text).replace('"one"', '"two"')
    if full and text is HLO:
        assert refresh.checks_for(text, full) != refresh.checks_for(changed, full)
        changed = changed.replace('"queue":"70"', '"queue":"0"')
    checks = refresh.checks_for(text, full)
    assert accepts(checks, changed)
    assert checks == refresh.checks_for(changed, full)


@pytest.mark.parametrize("full", [False, True])
def test_every_module_of_llvm_ir_is_checked(accepts, full):
    first = LLVM + "\n!9 = !{}\n\n"
    checks = refresh.checks_for(first + LLVM.replace("fmul", "fdiv"), full)
    assert accepts(checks, first + LLVM.replace("fmul", "fdiv"))
    assert not accepts(checks, first + LLVM)


@seeded
@given(st.lists(st.tuples(st.sampled_from("AB"), st.text("abc", max_size=8)), max_size=4))
def test_each_run_sees_exactly_its_own_checks(given_runs):
    runs = [
        merge.FileCheckRun(["CHECK", family, f"OWN{number}"], [Check("", each) for each in text])
        for number, (family, text) in enumerate(given_runs)
    ]
    lines = [line for family in merge.merged(runs) for line in family]
    for run in runs:
        assert [check for prefix, check in lines if prefix in run.prefixes] == run.checks
    if len({text for _, text in given_runs}) == 1:
        assert {prefix for prefix, _ in lines} <= {"CHECK"}


generated = st.sampled_from(["/// CHECK: a", "/// CHECK-NEXT: b", "/// CHECK: c", "///"])


@seeded
@given(
    st.lists(generated | st.sampled_from(["// CHECK: a", "// note", "", "ENTRY e {"])),
    st.lists(generated),
    st.sampled_from(["\n", "\r\n"]),
)
def test_replacing_keeps_every_other_line_and_settles(texts, new, end):
    def ours(lines):
        return [at for at, line in enumerate(lines) if layout.prefix_of(line) is not None]

    def others(lines):
        return [line for line in lines if layout.prefix_of(line) is None and line.strip()]

    before = [each + end for each in texts]
    after = layout.replaced(before, ours(before), new, end)
    assert [after[at] for at in ours(after)] == [each + end for each in new]
    assert others(after) == others(before)
    assert layout.replaced(after, ours(after), new, end) == after


@seeded
@given(st.integers(0, 10**15))
def test_limit_holds_with_modest_headroom_and_then_stays(value):
    figures = [{"temp_bytes": value, "kernels": 0}]
    lines = budget.options(figures, "", several_devices=False)
    limit = int(re.search(r"temp_bytes<=(\d+)", lines[0])[1])
    assert value * 11 <= limit * 10 <= value * 11.2 + 10
    assert budget.options(figures, " ".join(lines), several_devices=False) == lines
