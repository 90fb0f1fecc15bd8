"""The modules of a hunt, and the suite's table of opcodes, beside what the compiler has."""

import random
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from helpers import ADD

from hlo_lit import Error
from hlo_lit._hlo import hlo_text
from hlo_lit.testing._model import LitFile
from hlo_lit.tools._invoke import opt
from hlo_lit.tools.commands.hunt import faults, jobs, seeds
from hlo_lit.tools.commands.hunt.generator import modules, mutations, sharding, vocabulary
from hlo_lit.tools.commands.hunt.plans import HuntedPlatform, TrialPlan
from hlo_lit.tools.commands.hunt.steering import Experience, Steering

TABLE = Path(__file__).parents[2] / "testsuite/opcodes"
KINDS = sorted(modules.OPERATIONS | modules.COLLECTIVES)
NEVER_GENERATED = {
    "only a compile makes it, and the passes before that need not accept it": """
        all-gather-done all-gather-start all-reduce-done all-reduce-start async-done async-start
        async-update bitcast collective-permute-done collective-permute-start copy-done copy-start
        domain fusion rng-get-and-update-state""",
    "it needs a host to talk to": "infeed outfeed recv recv-done send send-done",
    "it takes only sparse or block-scaled operands, in a form that is not published": "dot-general",
}
NOT_IN_THE_TABLE = NEVER_GENERATED | {
    "there is no reference for it": """batch-norm-grad batch-norm-inference batch-norm-training
        cholesky collective-reduce rng rng-bit-generator""",
    "the CPU has no code for it": "collective-broadcast ragged-all-to-all ragged-dot scaled-dot",
    "it reads no element": "custom-call get-dimension-size partition-id",
    "a pass expands it into opcodes that are there": """dynamic-reshape scan set-dimension-size
        shuffle stochastic-convert triangular-solve""",
}


def excused(reasons):
    return {*" ".join(reasons.values()).split()}


def generated(kinds, changes=(), count=30):
    plans = (TrialPlan(str(n), "", kinds, 1, changes, []) for n in range(count))
    return [hlo_text.parse(each.module()) for each in plans]


def test_every_opcode_and_type_of_the_compiler_is_generated():
    known = vocabulary.installed()
    assert len(known.opcodes) > 120 and known.elementwise["f32"]["atan2"] == 2
    assert "shift-left" in known.elementwise["u8"].keys() - known.elementwise["f32"]
    missing = {*known.opcodes, *known.types} - excused(NEVER_GENERATED)
    steering = Steering(Experience(), [HuntedPlatform("cpu", ["host"], {})], set(), [])
    for number in range(6000):
        module = hlo_text.parse(steering.plan(str(number)).module())
        missing -= {each.opcode for each in module.instructions()} | faults.types_of(module)
        if not missing:
            break
    assert missing == set(), "generate these, or give the reason in NEVER_GENERATED"


def test_every_operation_gives_valid_modules_with_any_signature():
    signatures = [], ["spmd", "layout"], ["extend", "tuple", "alias"], ["loop"], ["shardy"]
    for number, kind in enumerate(KINDS * len(signatures)):
        kinds, changes = (
            [kind, random.Random(number).choice(KINDS)],
            signatures[number // len(KINDS)],
        )
        replicas = 4 if kind in modules.COLLECTIVES else 1
        text = TrialPlan(str(number), "", kinds, replicas, changes, []).module()
        assert opt.verifier_error(text) is None, text
        module = hlo_text.parse(text)
        assert sharding.is_split_evenly(module) and sharding.keeps_unchecked_rules(module), text


@pytest.mark.parametrize("name", [*mutations.OF_BODIES, *mutations.OF_SIGNATURES])
def test_each_mutation_changes_a_users_module_and_leaves_it_valid(tmp_path, name):
    (tmp_path / "m.hlo").write_text(ADD.replace("[4]", "[4,6]"))
    [seed] = seeds.modules([tmp_path / "m.hlo"], jobs=1)
    mutants = {TrialPlan(str(n), seed, ["pad"], 1, [name], []).module() for n in range(4)}
    assert mutants - {seed}
    assert [opt.verifier_error(each) for each in mutants] == [None] * len(mutants)


def sources(module, instruction):
    return {instruction.name}.union(*(sources(module, e) for e in module.operands(instruction)))


def is_computed_divisor(module, each):
    return each.opcode == "divide" and module.operands(each)[1].opcode in ("or", "select")


def updates_from_itself(module, each):
    is_update = each.opcode == "dynamic-update-slice"
    return is_update and each.operands[0] in sources(module, module.operands(each)[1])


def does_real_work(module, each):
    return any(
        len(callee.instructions) > len(callee.parameters()) + 1 for callee in module.callees(each)
    )


def is_denormal(_, each):
    return each.opcode == "constant" and re.search(r"\de-(39|309)\b", each.literal)


def donates_part_of_a_tuple(module, _):
    return re.search(r"\(0, \{\d\}", module.attributes.get("input_output_alias", ""))


def adds_narrow_integers(_, each):
    return each.opcode == "add" and each.shape.element_type in ("s4", "u4")


@pytest.mark.parametrize(
    ("kind", "changes", "is_in_region"),
    [
        ("divide", [], is_computed_divisor),
        ("in-place", [], updates_from_itself),
        ("sort", [], does_real_work),
        ("reduce", [], does_real_work),
        ("multiply", [], is_denormal),
        ("add", ["tuple", "alias"], donates_part_of_a_tuple),
        ("wrap", [], adds_narrow_integers),
    ],
)
def test_a_region_is_reached(kind, changes, is_in_region):
    made = generated([kind], changes, 60)
    assert any(is_in_region(module, each) for module in made for each in module.instructions())


@pytest.mark.parametrize("kind", ["dot", "reduce", "scatter"])
def test_a_sum_may_be_left_unreduced_and_reaches_the_compiler_in_shardys_form(kind):
    module = next(each for each in generated([kind], ["shardy"], 150) if "unreduced" in str(each))
    text = jobs.as_stablehlo(str(module))
    assert re.search(r'sdy.sharding_constraint .*unreduced=\{"\w"\}', text)
    assert "mhlo.sharding" not in text and opt.verifier_error(text) is None

    constraint = next(e for e in module.instructions() if e.sharding and e.sharding.is_unreduced)
    module.operands(constraint)[0].opcode = "copy"
    assert not sharding.keeps_unchecked_rules(module)


@pytest.mark.parametrize("test", sorted(TABLE.glob("*.hlo")), ids=lambda each: each.stem)
def test_the_table_has_a_row_for_every_type_with_each_opcode_that_takes_it(test):
    known, opcodes = vocabulary.installed(), {}
    for row in LitFile(test.read_text()).rows():
        command = ["sed", *shlex.split(row.options)]
        text = subprocess.check_output(command, cwd=TABLE / "Inputs", text=True)
        opcodes[row.name.lower()] = {*re.findall(r"([a-z][\w-]*)\(", text)}
    # XLA's parser and evaluator take no value of one bit.
    assert {*known.types} - opcodes.keys() == {"s1", "u1"}
    for type_, own in opcodes.items():
        assert known.elementwise.get(type_, {}).keys() - own == set(), type_
    assert {*known.opcodes}.difference(*opcodes.values()) - excused(NOT_IN_THE_TABLE) == set()


@pytest.mark.parametrize(
    ("header", "body"),
    [
        # The conversion flattens the tuple, and the alias then names another parameter.
        (
            "input_output_alias={ {}: (1, {}) }",
            "t = (f32[1], f32[1]) parameter(0)\nROOT x = f32[2] parameter(1)",
        ),
        (
            "replica_count=2",
            "ROOT y = f32[8] all-gather(f32[2] parameter(0)), replica_groups={}, dimensions={0}",
        ),
    ],
    ids=["alias", "invalid"],
)
def test_a_module_whose_stablehlo_would_be_invalid_has_none(header, body):
    with pytest.raises(Error):
        jobs.as_stablehlo(f"HloModule m, {header}\nENTRY main {{\n{body}\n}}")


def test_the_entry_is_stablehlos_main_though_a_callee_had_that_name():
    text = jobs.as_stablehlo("""HloModule m
main {
  ROOT x = f32[2] parameter(0)
}
ENTRY outer {
  given = f32[2] parameter(0)
  y = f32[2] call(given), to_apply=main
  ROOT z = f32[1] slice(y), slice={[0:1]}
}""")
    assert "func.func @main(%arg0: tensor<2xf32>) -> tensor<1xf32>" in text


@pytest.mark.parametrize(("length", "is_valid"), [(4, True), (256, False)])
def test_an_fft_is_as_long_as_its_operand(length, is_valid):
    body = "x = c64[2,4] parameter(0)\n"
    body += f"ROOT y = c64[2,4] fft(x), fft_type=IFFT, fft_length={{{length}}}"
    module = hlo_text.parse(f"HloModule m\nENTRY main {{\n{body}\n}}")
    assert sharding.keeps_unchecked_rules(module) == is_valid
