"""Finds the module in an input that is a protocol buffer."""

from google.protobuf import message, text_format

from .._base.errors import CompileError
from .._base.section import Section
from ..native.xla.schemas import Schemas


def module_proto(schemas: Schemas, section: Section) -> bytes:
    """The serialized HloModuleProto in a section that holds one, an HloProto or an HloSnapshot."""
    syntax_errors: list[text_format.ParseError] = []
    for name, path in (
        ("xla.HloModuleProto", ()),
        ("xla.HloProto", ("hlo_module",)),
        ("xla.HloSnapshot", ("hlo", "hlo_module")),
    ):
        proto = schemas.new(name)
        try:
            if section.format == "pb":
                proto.ParseFromString(section.data)
            else:
                text_format.Parse(section.data, proto)
        except text_format.ParseError as error:
            syntax_errors.append(error)
            continue
        except (message.DecodeError, RecursionError):
            continue
        for field in path:
            proto = getattr(proto, field)
        # The bytes of one type can happen to parse as another, but not with a program in them.
        if proto.computations and proto.HasField("host_program_shape"):
            return bytes(proto.SerializeToString())
    if len(syntax_errors) == 3:
        # The type that got furthest is the one that was meant.
        furthest = max(syntax_errors, key=lambda e: (e.GetLine() or 0, e.GetColumn() or 0))
        place = section.locate(furthest.GetLine(), furthest.GetColumn())
        raise CompileError(f"{place}: {str(furthest).partition(' : ')[2] or furthest}")
    raise CompileError(
        f"{section.locate()}: this is not a whole HloModuleProto, HloProto or HloSnapshot; "
        "check that it is not cut short and that --format is right"
    )
