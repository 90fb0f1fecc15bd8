"""The tools' reader and writer of the HLO text that XLA prints."""

import contextlib

from helpers import output_of
from hypothesis import given, settings
from hypothesis import strategies as st

from hlo_lit import CompileError
from hlo_lit._hlo import hlo_text
from hlo_lit._hlo.model import Computation, Instruction, Module
from hlo_lit._hlo.shapes import Shape

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=30)

names = st.sampled_from(["x", "add.1", "get-tuple-element.2", "_", "ROOT_", "b"])
arrays = st.builds(
    Shape,
    st.sampled_from(["f32", "pred", "bf16", "token"]),
    st.lists(st.sampled_from(["1", "64", "<=8", "?"]), max_size=3).map(tuple),
    st.sampled_from(["", "{1,0}", "{0:T(8,128)S(1)}"]),
    st.just(()),
)
shapes = st.recursive(
    arrays, lambda inner: st.lists(inner, max_size=3).map(lambda e: Shape("tuple", (), "", (*e,)))
)
values = st.sampled_from(
    [
        "{0,1}",
        "[2,2]<=[4]",
        "b01f_01io->b01f",
        '{op_name="a, \\"b)\\" }"}',
        '{"k":[1,\n2]}',
        "mesh['a,'=2] {'a,'}",
        "%callee",
    ]
)
instructions = st.builds(
    Instruction,
    names,
    shapes,
    st.sampled_from(["add", "all-gather-start"]),
    st.lists(names, max_size=3),
    st.just(""),
    st.dictionaries(st.sampled_from(["calls", "window", "control-predecessors"]), values),
    st.booleans(),
)
computations = st.builds(
    Computation,
    names,
    st.lists(instructions, min_size=1, max_size=3),
    st.booleans(),
    st.sampled_from(["", ', execution_thread="host"']),
)
modules = st.builds(
    Module,
    names,
    st.dictionaries(st.just("entry_computation_layout"), values),
    st.lists(computations, min_size=1, max_size=2),
    st.sampled_from(["", 'FileNames\n1 "a {.py"']),
)

AWKWARD = r"""
HloModule m
sum { a = f32[] parameter(0)
      b = f32[] parameter(1)
      ROOT s = f32[] add(a, b) }
ENTRY main {
  x = f32[2,2] parameter(0), metadata={op_name="a, \"b)\" }"}
  k = f32[2,2] constant({{1, 2}, {3, 4}})
  z = f32[] constant(0)
  r = f32[2] reduce(k, z), dimensions={0}, to_apply=sum, control-predecessors={x}
  ROOT t = (f32[], f32[], f32[], f32[], f32[], f32[2], f32[2,2]) tuple(z, z, z, z, z, r, x)
}
"""


@seeded
@given(modules)
def test_what_is_written_is_read_back(module):
    assert hlo_text.parse(str(module)) == module


@seeded
@given(modules, st.data())
def test_text_cut_short_is_read_or_refused(module, data):
    text = str(module)
    with contextlib.suppress(CompileError):
        assert hlo_text.parse(text[: data.draw(st.integers(0, len(text)))]).name == module.name


def test_xla_reads_the_rewritten_module_as_the_same(hlo_opt):
    def printed(text):
        return output_of(hlo_opt("--platform=transforms", stdin=text))

    module = hlo_text.parse(printed(AWKWARD))
    assert module.entry.root.operands == [*"zzzzzrx"]
    assert [each.callees() for each in module.instructions() if each.callees()] == [["sum"]]
    assert printed(str(module)) == printed(AWKWARD)
