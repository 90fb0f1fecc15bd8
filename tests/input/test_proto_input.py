"""Modules as protocol buffers, binary and text, in each of the three messages that hold one."""

import pytest
from google.protobuf import wrappers_pb2
from helpers import ADD, DOUBLE_NEGATION, error_of, output_of

CPU = "--platform=cpu"


def wrap(message):
    """`message` as field 1 of another, as HloProto and HloSnapshot hold theirs."""
    return wrappers_pb2.BytesValue(value=message).SerializeToString()


@pytest.fixture(scope="module")
def compiled(hlo_opt):
    return output_of(hlo_opt(CPU, stdin=DOUBLE_NEGATION))


@pytest.fixture(scope="module")
def protos(hlo_opt, tmp_path_factory):
    """The module's bytes, by format and message."""
    dumps = tmp_path_factory.mktemp("dumps")
    flags = (f"--xla_dump_to={dumps}", "--xla_dump_hlo_as_proto")
    output_of(hlo_opt(CPU, *flags, stdin=DOUBLE_NEGATION))
    [dump] = dumps.glob("*.before_optimizations.hlo.pb")
    binary = dump.read_bytes()
    text = output_of(hlo_opt("--emit-proto", stdin=DOUBLE_NEGATION)).strip().encode()
    assert text.startswith(b"hlo_module {")
    return {
        ("pb", "HloModuleProto"): wrappers_pb2.BytesValue.FromString(binary).value,
        ("pb", "HloProto"): binary,
        ("pb", "HloSnapshot"): wrap(binary),
        ("pbtxt", "HloModuleProto"): text.removeprefix(b"hlo_module {").removesuffix(b"}"),
        ("pbtxt", "HloProto"): text,
        ("pbtxt", "HloSnapshot"): b'hlo { %s } execution_platform: "Host"' % text,
    }


@pytest.mark.parametrize("message", ["HloModuleProto", "HloProto", "HloSnapshot"])
@pytest.mark.parametrize("format_", ["pb", "pbtxt"])
def test_proto_compiles_as_its_text_does(hlo_opt, tmp_path, protos, compiled, format_, message):
    path = tmp_path / f"module.hlo.{format_}"
    path.write_bytes(protos[format_, message])
    assert output_of(hlo_opt(CPU, path)) == compiled


def test_format_overrides_the_extension(hlo_opt, tmp_path, protos, compiled):
    path = tmp_path / "module.hlo"
    path.write_bytes(protos["pb", "HloProto"])
    assert "--format=pb" in error_of(hlo_opt(CPU, path))
    assert output_of(hlo_opt(CPU, path, "--format=pb")) == compiled


def test_debug_flags_reach_a_module_from_a_proto(hlo_opt, protos, platform):
    options = (f"--platform={platform}", "--format=pbtxt", "--xla_disable_all_hlo_passes")
    assert " negate(" in output_of(hlo_opt(*options, stdin=protos["pbtxt", "HloProto"].decode()))


def test_emitted_proto_round_trips_with_no_pass_run(hlo_opt, protos):
    text = protos["pbtxt", "HloProto"].decode()
    assert text.count('opcode: "negate"') == 2
    assert output_of(hlo_opt("--emit-proto", "--format=pbtxt", stdin=text)).strip() == text


def test_emit_proto_prints_each_section(hlo_opt):
    text = f"{ADD}// -----\n{DOUBLE_NEGATION}"
    output = output_of(hlo_opt("--emit-proto", "--split-input-file", stdin=text))
    names = [line for line in output.splitlines() if line.startswith("  name:")]
    assert names == ['  name: "m"', '  name: "double_negation"']


@pytest.mark.parametrize("kept", [0, 0.5], ids=["empty", "half"])
def test_binary_proto_that_is_cut_short_is_refused(hlo_opt, tmp_path, protos, kept):
    whole = protos["pb", "HloProto"]
    (tmp_path / "m.pb").write_bytes(whole[: int(len(whole) * kept)])
    message = error_of(hlo_opt(CPU, "m.pb", cwd=tmp_path))
    assert message.startswith("m.pb: this is not a whole HloModuleProto, HloProto or HloSnapshot")


def test_text_proto_error_gives_its_line(hlo_opt, protos):
    lines = protos["pbtxt", "HloProto"].decode().splitlines()
    lines.insert(2, "  no_such_field: 1")
    message = error_of(hlo_opt(CPU, "--format=pbtxt", stdin="\n".join(lines)))
    assert message.startswith("<stdin>:3:3: ")
    assert "no_such_field" in message


def test_proto_that_xla_rejects_gives_its_reason(hlo_opt, protos):
    text = protos["pbtxt", "HloProto"].decode().replace('"sine"', '"sinus"')
    assert "Unknown opcode: sinus" in error_of(hlo_opt(CPU, "--format=pbtxt", stdin=text))
