"""No text in metadata, in a name or in a comment changes a figure, the devices or the flags."""

import functools
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hlo_lit._hlo import old_syntax, stablehlo_text

seeded = settings(derandomize=True, database=None, deadline=None)

WORDS = (
    *("manual", "xla.sdy.meshes", "{devices=[8,1]<=[8]}", "sharding={mesh['x'=3]", "mesh<[x=5]>"),
    *(", num_partitions=3", ", replica_count=3", ", is_scheduled=true", "allow_spmd_", "Sharding"),
    *(" partition-id()", "use_global_device_ids=true", "replica_groups=[3,3]", "/dot_general"),
    *(' custom-call(%x), custom_call_target="CustomSPMDPartitioning"', "custom_call_target="),
    *("api_version=API_VERSION_TYPED_FFI", "convert_element_type", " dot(%x, %x)", "/*", "//"),
    *("entry_computation_layout={", "\nENTRY %e_spmd (", "\n\nHloModule jit_m", "\\", '"', "'"),
)
texts = st.lists(st.sampled_from(WORDS), max_size=6).map("".join)
# Only the entry's `_spmd` and the module's `jit_` are marks, XLA's and JAX's own.
NAMES = ("manual", "scalar_add_computation", "copy", "xla.sdy.body", "f_spmd", "dot_general")
names = st.sampled_from(NAMES)

# Each @ is for metadata, and each $ for a name.
SUM = """\
$sum {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = f32[] add(a, b)
}
"""
PRODUCTS = f"""{SUM}
ENTRY e {{
  $x = bf16[4,32,16] parameter(0)@
  v = bf16[4,16] parameter(1)@
  d = bf16[4,32] dot($x, v), lhs_batch_dims={{0}}, rhs_batch_dims={{0}},
    lhs_contracting_dims={{2}}, rhs_contracting_dims={{1}}@
  y = f32[8,64] parameter(2)@
  z = f32[8,64] parameter(3)@
  own = f32[8,64] multiply(y, z)@
  zero = f32[] constant(0)
  total = f32[8] reduce(own, zero), dimensions={{1}}, to_apply=$sum@
  ROOT both = (bf16[4,32], f32[8]) tuple(d, total)@
}}"""
SHARDED = f"""{SUM}
ENTRY e {{
  $x = f32[8,8] parameter(0), sharding={{devices=[2,1]<=[2]}}@
  zero = f32[] constant(0)@
  ROOT total = f32[8] reduce($x, zero), dimensions={{0}}, to_apply=$sum@
}}"""
PARTITIONED = """\
ENTRY e_spmd {
  $x = f32[4,8]{0,1} parameter(0), sharding={devices=[2,1]<=[2]}@
  ROOT y = f32[4,8] negate($x)@
}"""
# The rest of the header, the body, and lines of the figures that show how it was taken.
MODULES = {
    "products": ("", PRODUCTS, ["matmul_flops: 4096", "all_reduce_count: 0"]),
    "sharded": ("", SHARDED, ["argument_bytes: 128", "all_reduce_count: 1"]),
    "partitioned": (", num_partitions=2", PARTITIONED, ["argument_bytes: 128"]),
}


def written(kind, text, name):
    header, body, _ = MODULES[kind]
    string = '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", "\\n") + '"'
    body = body.replace("$sum", f"%{name}").replace("$x", f"%{name}.x")
    body = body.replace("@", f", metadata={{op_name={string} source_file={string}}}")
    note = f"frontend_attributes={{note={string}}}"
    return f"/* {text.replace('*/', '')} */\nHloModule m{header}, {note}\n{body}\n"


@pytest.fixture(scope="module")
def outcome(hlo_opt):
    """The figures, and the header, which shows the devices, the layouts and what may propagate."""

    @functools.cache
    def outcome(module):
        done = [hlo_opt("--target=avx2", f"--stage={e}", stdin=module) for e in ("stats", "hlo")]
        header = done[1].stdout.partition("\n")[0].partition(", frontend_attributes")[0]
        return done[0].stdout, header, [each.stderr for each in done]

    return outcome


@pytest.mark.slow
@pytest.mark.parametrize("kind", MODULES)
@settings(seeded, max_examples=6)
@given(text=texts, name=names)
@example(text=" ".join(WORDS), name="scalar_add_computation")
@example(text="jit(manual_step)/dot_general", name="manual")
@example(text="custom_call_target=", name="xla.sdy.body")
def test_words_change_neither_figures_nor_devices(outcome, kind, text, name):
    plain = outcome(written(kind, "", "plain"))
    assert all(each in plain[0] for each in MODULES[kind][2]), plain
    assert outcome(written(kind, text, name)) == plain


@seeded
@given(
    st.lists(
        st.sampled_from([" sdy.mesh", " mhlo.num_partitions = 8", " sdy.sharding = ", "?}", *"{,<"])
    ).map("".join)
)
def test_words_in_stablehlo_change_no_option(text):
    port = f'tensor<4xf32> {{jax.info = "{text}"}}'
    outline = (
        f'module @"m{text}" attributes {{a = "{text}", mhlo.num_partitions = 2 : i32}} {{\n'
        f"  func.func public @main(%arg0: {port}) -> ({port}) {{\n"
    )
    main = stablehlo_text.functions(outline)["main"]
    assert [each.is_open for each in (*main.arguments, *main.results)] == [True, True]
    assert stablehlo_text.module_attributes(outline)["mhlo.num_partitions"] == "2"
    assert not stablehlo_text.uses_shardy(outline)


def test_a_string_is_no_check_of_locations():
    line = 'x = f32[] parameter(0), metadata={op_name="a://b: source_" stack_frame_id=1}'
    assert "stack_frame_id" not in old_syntax.without_locations(line)
