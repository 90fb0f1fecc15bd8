"""Whether two modules compute different values, by XLA's evaluator in double precision.

It runs in a worker, on arguments of its own, and knows nothing of how `run` draws or judges.
"""

import re

import numpy

from hlo_lit._base.section import Section
from hlo_lit._compile.session import Session
from hlo_lit._execute import dataflow, numpy_arrays
from hlo_lit._execute.devices import DeviceGrid, ModuleOnDevices
from hlo_lit._execute.interpreter.machine import Interpreter
from hlo_lit._hlo import hlo_proto

_DRAWS = 6
_MAX_TRIPS = 100


def changes_a_result(session: Session, before: str, after: str, steps: list[float]) -> bool:
    """`steps` has the relative gap between the values of each result's own type."""
    first, second = (_interpreter(session, each) for each in (before, after))
    random = numpy.random.default_rng(0)
    for _ in range(_DRAWS):
        arguments = {}
        for at, shape in dataflow.arguments(first.module).arrays().items():
            low, high = {"u": (0, 12), "p": (0, 2)}.get(shape.element_type[0], (-12, 12))
            whole, real = random.integers(low, high, shape.sizes), random.normal(size=shape.sizes)
            arguments[at] = numpy_arrays.filled(
                shape, real if shape.element_type == "f64" else whole
            )
        old, new = (each.evaluate([arguments], _MAX_TRIPS)[0].values() for each in (first, second))
        for a, b, step in zip(old, new, steps, strict=True):
            is_same = numpy.isclose(a, b, max(step, 1e-9), 1e-9, True) if step else a == b
            if not numpy.all(is_same):
                return True
    return False


def widened(text: str) -> str:
    return re.sub(r"\b(b?f16|f32|f8\w+)\[", "f64[", text)


def _interpreter(session: Session, text: str) -> Interpreter:
    section = Section("wide", "hlo", widened(text).encode())
    proto = session.schemas.parse("xla.HloModuleProto", session.load(section).serialize())
    return Interpreter(ModuleOnDevices(session, section, hlo_proto.read(proto), DeviceGrid()))
