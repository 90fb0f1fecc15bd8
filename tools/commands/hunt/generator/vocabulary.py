"""The opcodes and types of the installed compiler, which it lists itself."""

import contextlib
import functools
import itertools
from typing import NamedTuple

import numpy

from hlo_lit import _platforms as platforms
from hlo_lit._base import cache
from hlo_lit._base.errors import CompilerCrash, UsageError
from hlo_lit._client import Client
from hlo_lit._compile.session import Session
from hlo_lit._execute import numpy_arrays
from hlo_lit._hlo.shapes import array_of
from hlo_lit._request.compile import Compile
from hlo_lit.native.status import StatusError
from hlo_lit.native.xla import module
from hlo_lit.native.xla.execution import Evaluator

_NO_ARRAYS = {"primitive_type_invalid", "tuple", "opaque_type", "token", "buffer"}
_MOST_OPERANDS = 3


class Vocabulary(NamedTuple):
    opcodes: list[str]
    types: list[str]
    # By type, the elementwise opcodes whose operands and result all have it, and their arity.
    elementwise: dict[str, dict[str, int]]


@functools.cache
def installed() -> Vocabulary:
    return Vocabulary(*cache.remember(platforms.named("cpu").build().library, "vocabulary", _asked))


def _asked() -> Vocabulary:
    client = Client(Compile("cpu"))
    opcodes, types = client.run(_listed)
    elementwise: dict[str, dict[str, int]] = {each: {} for each in types}
    for each in types:
        with contextlib.suppress(CompilerCrash):  # A type may have a name before it has values.
            elementwise[each] = client.run(_taken, [*filter(opcodes.get, opcodes)], each)
    return Vocabulary(list(opcodes), types, elementwise)


def _listed(session: Session) -> tuple[dict[str, bool], list[str]]:
    enum = session.schemas.new("xla.ShapeProto").DESCRIPTOR.fields_by_name["element_type"].enum_type
    types = [name for each in enum.values if (name := each.name.lower()) not in _NO_ARRAYS]
    return module.opcodes(session.library), types


def _taken(session: Session, opcodes: list[str], type_: str) -> dict[str, int]:
    tried = itertools.product(opcodes, range(1, _MOST_OPERANDS + 1))
    return {opcode: arity for opcode, arity in tried if _takes(session, opcode, type_, arity)}


def _takes(session: Session, opcode: str, type_: str, arity: int) -> bool:
    """The verifier alone would let a float be shifted, so the evaluator must have a rule too."""
    shape, argument = array_of(type_, [1]), session.schemas.new("xla.LiteralProto")
    operands = ", ".join(["x"] * arity)
    text = f"ENTRY e {{ x = {shape} parameter(0) ROOT y = {shape} {opcode}({operands}) }}"
    with contextlib.suppress(StatusError, UsageError):
        parsed = module.HloModule.parse(session.library, session.options, text.encode())
        parsed.verify()
        numpy_arrays.fill_literal(argument, shape, numpy_arrays.filled(shape, numpy.ones(1, bool)))
        Evaluator(parsed).evaluate(argument.SerializeToString(), None)
        return True
    return False
