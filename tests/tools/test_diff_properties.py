"""A comparison passes over every renaming, and over no other change."""

import itertools
import random
import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from hlo_lit.tools._text import align, code_blocks, compare, listings

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)

# A program is a list of functions, each a list of (operation, first operand, second operand). Its
# values 0 and 1 are parameters, its last is the result, and a "call" goes to the next function.
OPERATIONS = ("add", "mul", "call")


@st.composite
def programs(draw):
    program = []
    for remaining in reversed(range(draw(st.integers(1, 3)))):
        body = []
        for count in range(2, draw(st.integers(3, 8))):
            operation = draw(st.sampled_from(OPERATIONS[: 2 + bool(remaining)]))
            # Each value is used by the next, so no two programs are the same graph.
            body.append((operation, count - 1, draw(st.integers(0, count - 1))))
        program.append(body + [("call", len(body) + 1, 0)] * bool(remaining))
    return program


@st.composite
def changed(draw, program):
    which = draw(st.integers(0, len(program) - 1))
    body = list(program[which])
    at = draw(st.integers(0, len(body) - 1))
    operation, first, second = body[at]
    match draw(st.sampled_from(("operation", "operand", "swap", "longer"))):
        case "operation":
            body[at] = "mul" if operation == "add" else "add", first, second
        case "operand":
            body[at] = operation, first, draw(st.integers(0, first))
        case "swap":
            body[at] = operation, second, first
        case "longer":
            body.append(("add", len(body) + 1, 0))
    assume(body != program[which])
    return [*program[:which], body, *program[which + 1 :]]


def numbers(rng, count):
    return rng.sample(range(count + 3), count)


def as_hlo(program, rng):
    functions = [f"f.{n}" for n in numbers(rng, len(program))]
    texts = []
    for at, body in enumerate(program):
        names = [f"%{rng.choice('fv')}.{n}" for n in numbers(rng, len(body) + 2)]
        lines = [f"{names[n]} = f32[] parameter({n})" for n in rng.sample(range(2), 2)]
        for name, (operation, *operands) in zip(names[2:], body, strict=True):
            called = f", to_apply=%{functions[at + 1]}" if operation == "call" else ""
            metadata = f', metadata={{op_name="{rng.random()}"}}' * rng.randrange(2)
            operands = ", ".join(names[each] for each in operands)
            lines.append(f"{name} = f32[] {operation}({operands}){called}{metadata}")
        lines[-1] = f"ROOT {lines[-1]}"
        heading = f"{'ENTRY ' * (not at)}%{functions[at]} (a: f32[], b: f32[]) -> f32[] {{"
        texts.append("\n  ".join([heading, *lines]) + "\n}\n")
    return listings.hlo("\n".join([f"HloModule m{rng.randrange(9)}\n", *texts[::-1]]))


def as_llvm(program, rng):
    functions = [f"@f.{n}" for n in numbers(rng, len(program))]
    group, scope, domain = numbers(rng, 3)
    texts = [f"attributes #{group} = {{ nounwind }}"]
    texts.append(f'!{scope} = distinct !{{!{scope}, !{domain}, !"{functions[0]}: argument 0"}}')
    texts.append(f'!{domain} = distinct !{{!{domain}, !"{functions[0]}"}}')
    for at, body in enumerate(program):
        label, *names = (f"%{n}" for n in numbers(rng, len(body) + 3))
        lines = [f"define i32 {functions[at]}(i32 {names[0]}, i32 {names[1]}) #{group} {{"]
        lines += f"  br label {label}", "", f"{label[1:]}:   ; preds = %{rng.randrange(9)}"
        for name, (operation, a, b) in zip(names[2:], body, strict=True):
            if operation == "call":
                call = f"call i32 {functions[at + 1]}(i32 {names[a]}, i32 {names[b]})"
                lines.append(f"  {name} = {call}, !noalias !{scope}")
            else:
                lines.append(f"  {name} = {operation} i32 {names[a]}, {names[b]}")
        texts.append("\n".join([*lines, f"  ret i32 {names[-1]}", "}"]))
    rng.shuffle(texts)
    return code_blocks.blocks("llvm", f"; ModuleID = '{rng.random()}'\n" + "\n".join(texts) + "\n")


def as_ptx(program, rng):
    functions = [f"f_{n}" for n in numbers(rng, len(program))]
    texts = []
    for at, body in enumerate(program):
        own, label = functions[at], f"$L__BB{rng.randrange(9)}_1"
        names = [f"%r{n}" for n in numbers(rng, len(body) + 2)]
        lines = [f".func {own}(", f"\t.param .b32 {own}_param_0,", f"\t.param .b32 {own}_param_1"]
        lines += ")", "{", f"\t.reg .b32 \t%r<{rng.randrange(20, 30)}>;"
        lines += (f"\tld.param.b32 \t{names[n]}, [{own}_param_{n}];" for n in range(2))
        lines += f"\tbra.uni \t{label};", f"{label}:  // %bb.{rng.randrange(9)}"
        for name, (operation, a, b) in zip(names[2:], body, strict=True):
            if operation == "call":
                lines.append(f"\tcall.uni ({name}), {functions[at + 1]}, ({names[a]}, {names[b]});")
            else:
                lines.append(f"\t{operation}.s32 \t{name}, {names[a]}, {names[b]};")
        texts.append("\n".join([*lines, "\tret;", "}\n"]))
    rng.shuffle(texts)
    return code_blocks.blocks("ptx", ".version 9.0\n.target sm_80\n" + "".join(texts))


every_language = pytest.mark.parametrize("read", [as_hlo, as_llvm, as_ptx])
seeds = st.integers(0, 10**6).map(random.Random)


@every_language
@quick
@given(programs(), seeds)
def test_renaming_is_no_change(read, program, rng):
    assert compare.compare(read(program, rng), read(program, rng)).changes == []


@every_language
@quick
@given(st.data(), programs(), seeds)
def test_no_renaming_hides_a_change(read, data, program, rng):
    other = data.draw(changed(program))
    changes = compare.compare(read(program, rng), read(other, rng)).changes
    assert any(mark != " " for each in changes for mark, _ in each.rows)


@every_language
def test_one_new_line_in_a_long_function_is_all_that_is_shown(read):
    rng = random.Random(0)
    body = [(rng.choice(OPERATIONS[:2]), n - 1, rng.randrange(n)) for n in range(2, 1200)]
    other = list(body)
    other[1000] = "call", *body[1000][1:]
    callee = [("add", 1, 0)]
    body[5] = other[5] = "call", *body[5][1:]
    [change] = compare.compare(read([body, callee], rng), read([other, callee], rng)).changes
    assert [mark for mark, _ in change.rows if mark != " "] == ["-", "+"]


def differs(old, new):
    return bool(compare.compare(old, new).changes)


@pytest.mark.parametrize(
    ("stage", "text", "before", "after"),
    [
        ("llvm", "declare float @llvm.sin(float)\n", "sin", "cos"),
        ("llvm", "define void @f() #0 {\n}\nattributes #0 = { cold }\n", "cold", "hot"),
        ("llvm", "define void @f() !range !0 {\n}\n!0 = !{i32 0, i32 128}\n", "128", "256"),
        ("llvm", '@text = constant [4 x i8] c"%a;b"\n', "b", "c"),
        ("llvm", '@text = constant [2 x i8] c"%a"\n', "%a", "%b"),
        ("ptx", ".entry f()\n{\n.reg .b32 %r<2>;\nmov.u32 %r1, %tid.x;\n}\n", "%tid", "%ctaid"),
        ("ptx", ".entry f()\n{\n.reg .b32 %r<2>;\nmov.u32 %r1, %envreg1;\n}\n", "reg1", "reg2"),
        ("ptx", ".entry f()\n{\nld.param.b32 a, [f_param_0];\n}\n", "param_0", "param_1"),
        ("ptx", ".entry f()\n{\n.shared .b8 s[64];\n}\n", "64", "32"),
        ("ptx", ".entry min()\n{\nmin.s32 a, b, c;\n}\n", "min", "max"),
        ("asm", "\t.type\tadd,@function\nadd:\n\tadd\tw0, w0, w1\n", "add", "sub"),
        ("asm", "\t.type\tf,@function\nf:\n\tmovl\t%eax, %ebx\n", "ebx", "ecx"),
    ],
)
def test_what_only_looks_like_a_name_counts(stage, text, before, after):
    assert differs(
        code_blocks.blocks(stage, text), code_blocks.blocks(stage, text.replace(before, after))
    )


MODULE = """\
HloModule m, is_scheduled=true

ENTRY %main (x: f32[]) -> f32[] {
  %x = f32[] parameter(0)
  %a = f32[] sine(%x)
  %b = f32[] cosine(%x)
  ROOT %c = f32[] custom-call(%a, %b), custom_call_target="%t", backend_config={"n":0,"m":"%u"}
}
"""


@pytest.mark.parametrize(("before", "after"), [("%t", "%s"), ("%u", "%v"), ('"n":0,', "")])
def test_strings_and_a_users_configuration_count(before, after):
    texts = MODULE, MODULE.replace(before, after)
    assert differs(*(listings.hlo(each, across_releases=True) for each in texts))


def test_order_counts_only_in_a_schedule():
    swapped = re.sub(r"(  %a .*\n)(  %b .*\n)", r"\2\1", MODULE)
    assert differs(listings.hlo(MODULE), listings.hlo(swapped))
    unscheduled = (each.replace(", is_scheduled=true", "") for each in (MODULE, swapped))
    assert not differs(*map(listings.hlo, unscheduled))


def test_thunks_that_trade_places_differ():
    old, new = "000: kernel [a]\n001: kernel [b]\n", "000: kernel [y]\n001: kernel [x]\n"
    assert differs(listings.thunks(old, {"a": "x", "b": "y"}), listings.thunks(new, {}))
    assert not differs(listings.thunks(old, {"a": "y", "b": "x"}), listings.thunks(new, {}))


@quick
@given(*[st.lists(st.integers(0, 5), max_size=30)] * 2, st.sampled_from([1, 20]))
def test_aligned_items_are_equal_and_in_order(old, new, times):
    old, new = old * times, new * times
    pairs = align.align([[(old, new)]])
    assert all(old[a] == new[b] for a, b in pairs)
    assert all(a < c and b < d for (a, b), (c, d) in itertools.pairwise(pairs))
    assert bool(pairs) == bool(set(old) & set(new))
    assert align.align([[(old, old)]]) == [(at, at) for at in range(len(old))]
