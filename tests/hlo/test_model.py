"""The model of a module is the same whether it is made from XLA's proto or from its text."""

import sys
from importlib import metadata

import pytest
from google.protobuf import descriptor_pb2, message_factory, text_format
from helpers import output_of
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.version import Version

from hlo_lit._hlo import hlo_proto, hlo_text, scan
from hlo_lit._hlo.shapes import parse_shape

READ = ["--platform=transforms"]
if Version(metadata.version("jaxlib")) >= Version("0.12.2"):
    READ.append("--xla_dump_compact_gte=false")

# XLA's library stays out of the process that runs the tests.
DESCRIPTORS = """\
from google.protobuf import descriptor_pb2
from hlo_lit import _platforms
from hlo_lit.native.xla import loading, schemas
library, _ = loading.load_library(_platforms.CPU.build())
files = [schemas.schemas_of(library).new("xla.HloProto").DESCRIPTOR.file]
for each in files:
    files += [other for other in each.dependencies if other not in files]
protos = [descriptor_pb2.FileDescriptorProto.FromString(each.serialized_pb) for each in files]
print(descriptor_pb2.FileDescriptorSet(file=protos).SerializeToString().hex())
"""

MODULE = """\
HloModule m, frontend_attributes={{note={text}}}

body {{
  state = {shape} parameter(0)
  ROOT next = {shape} custom-call(state), custom_call_target="kernel", backend_config={config}
}}

condition {{
  seen = {shape} parameter(0)
  ROOT more = pred[] constant(false)
}}

fused {{
  inner = f32[4,4] parameter(0)
  ROOT turned = f32[4,4] transpose(inner), dimensions={{1,0}}
}}

ENTRY main {{
  y = f32[4,4] parameter(1), sharding={sharding}, frontend_attributes={{note={text}}}
  x = {shape} parameter(0), metadata={{op_name={text} source_file="model.py" source_line=7}}
  loop = {shape} while(x), condition=condition, body=body
  fusion = f32[4,4] fusion(y), kind=kLoop, calls=fused
  pair = (f32[4,4], f32[4,4]) tuple(y, fusion), sharding={{{sharding}, {{replicated}}}}
  ROOT second = f32[4,4] get-tuple-element(pair), index=1
  after = f32[4,4] add(second, second)
}}
"""

arrays = st.builds(
    "{}{}".format,
    st.sampled_from(["f32", "bf16", "pred", "s4", "c64", "f8e4m3fn"]),
    st.sampled_from(["[]", "[0]", "[3,5]{0,1}", "[<=7,2]", "[9]{0:E(4)S(5)}"]),
)
shapes = st.recursive(
    arrays | st.just("token[]"),
    lambda inner: st.lists(inner, max_size=7).map(lambda each: f"({', '.join(each)})"),
)
TILES = (
    *("{replicated}", "{manual}", "{maximal device=3}", "{devices=[2,2]3,1,0,2}"),
    "{devices=[2,4]<=[2,2,2]T(2,0,1)}",
    '{devices=[1,2,2]<=[4] last_tile_dim_replicate metadata={op_name="manual"}}',
    "{devices=[2,1,2,2]<=[8] last_tile_dims={manual, replicated}}",
)
NAMED = (
    "{mesh['a'=2,'b'=2], replicated}",
    "{mesh['a'=2,'b'=2], device_ids=(3,2,1,0), [{'a'}, {}], manual={'b'}}",
    "{mesh['a'=2,'b'=2], device_ids=([2,2]T(1,0)), [{'b', 'a'}, {?}]}",
    "{mesh['a'=4,'b'=2], [{'a':(2)2}, {'a':(1)2}], unreduced={'b'}}",
)
strings = st.lists(st.sampled_from([*"a ,={}()'é", '\\"', "\\\\", "\\n", "/*"]), max_size=8).map(
    lambda each: f'"{"".join(each)}"'
)
configs = strings | st.sampled_from(['{"a":{"b":[1,"}"]}}', '"[1]"', '{k = "v", n = 1 : i64}'])


@pytest.fixture(scope="module")
def hlo_proto_class(run):
    serialized = bytes.fromhex(output_of(run(sys.executable, "-c", DESCRIPTORS)))
    files = descriptor_pb2.FileDescriptorSet.FromString(serialized).file
    return message_factory.GetMessages(files)["xla.HloProto"]


@pytest.fixture(scope="module")
def known_shardings(hlo_opt):
    """Old releases have no named axes."""
    text = f"ENTRY e {{ x = f32[4,4] parameter(0), sharding={NAMED[1]} }}"
    return TILES if hlo_opt(*READ, stdin=text).returncode else (*TILES, *NAMED)


def meaning(sharding):
    if not sharding:
        return None
    tilings = [each._replace(is_unreduced=False).tiling(2, 4) for each in sharding.parts]
    flags = [(e.is_manual, e.is_unreduced, e.is_tiled, e.manual_axes) for e in sharding.parts]
    return tilings, flags, sharding.manual_groups()


def facts(module):
    found = {"": (module.name, module.entry.name, module.frontend_attributes)}
    for each in module.instructions():
        fusion = module.fusion_around(each)
        found[each.name] = (
            *(each.opcode, each.shape, each.operands, each.is_root, each.callees()),
            *(each.dimensions, each.target, each.frontend_attributes, each.metadata),
            *(each.backend_config, each.config, meaning(each.sharding)),
            each.parameter_number if each.opcode == "parameter" else None,
            each.tuple_index if each.opcode == "get-tuple-element" else None,
            sorted(user.name for user in module.users(each)),
            (module.parent(each).name, fusion and fusion.name),
        )
    return found


@pytest.mark.slow
@settings(derandomize=True, database=None, deadline=None, max_examples=40, phases=["generate"])
@given(shapes, strings, configs, st.data())
def test_text_and_proto_give_one_model(
    hlo_opt, hlo_proto_class, known_shardings, shape, text, config, data
):
    sharding = data.draw(st.sampled_from(known_shardings))
    source = MODULE.format(shape=shape, text=text, config=config, sharding=sharding)
    printed, emitted = (hlo_opt(*READ, e, stdin=source) for e in ("--passes=", "--emit-proto"))
    assert (printed.returncode, emitted.returncode) == (0, 0), printed.stderr + emitted.stderr
    proto = text_format.Parse(emitted.stdout, hlo_proto_class()).hlo_module
    from_text, from_proto = facts(hlo_text.parse(printed.stdout)), facts(hlo_proto.read(proto))
    assert from_text.keys() == from_proto.keys()
    for name, found in from_text.items():
        assert found == from_proto[name]


@pytest.mark.parametrize(
    ("shape", "in_memory", "packed"),
    [
        ("s4[9]", 9, 5),
        ("s4[9]{0:E(4)}", 5, 5),
        ("(pred[<=3], (c64[2], token[]), ())", 19, 19),
    ],
)
def test_the_bytes_of_a_shape(shape, in_memory, packed):
    assert (parse_shape(shape).byte_size, parse_shape(shape).packed_bytes) == (in_memory, packed)


def test_the_scan_reads_a_custom_call_and_nothing_that_looks_like_one(hlo_opt):
    source = """ENTRY e {
      x = f32[] parameter(0), metadata={op_name=" custom-call(x), custom_call_target="}
      ROOT y = f32[] custom-call(x), custom_call_target="real", backend_config={hash = "a, b"},
        metadata={op_name="api_version=API_VERSION_TYPED_FFI, num_batch_dims=1"}
    }"""
    [call] = scan.custom_calls(output_of(hlo_opt(*READ, stdin=source)).encode())
    assert (call.target, call.is_typed, call.is_batched) == (b"real", False, False)
    assert call.setting("hash") == '"a, b"'
