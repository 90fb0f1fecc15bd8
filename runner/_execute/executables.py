"""Runs a saved CPU executable on jaxlib's runtime, in a worker process."""

import functools
import importlib.util
import types
from collections.abc import Sequence

import numpy
from google.protobuf.wrappers_pb2 import BytesValue
from numpy.typing import ArrayLike

from .._base.errors import CompileError, UsageError
from .._compile.session import Session
from .._hlo.shapes import Shape, shape_of
from .numpy_arrays import Array, dtype

# Not every release has all three.
_ROUTINES = ("jaxlib.cpu._lapack", "jaxlib.cpu._math", "jaxlib.cpu._sparse")

# HLO's element types in MLIR.
_TYPES = {
    "pred": "i1",
    **{each: each for each in ("bf16", "f16", "f32", "f64")},
    **{f"s{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"ui{bits}" for bits in (8, 16, 32, 64)},
    **{f"c{bits}": f"complex<f{bits // 2}>" for bits in (64, 128)},
}


def execute(
    session: Session, file: str, serialized: bytes, arguments: Sequence[ArrayLike]
) -> list[Array]:
    session.worker.announce("running", f"running {file}")
    session.worker.retire()  # jaxlib's client keeps threads and settings of its own.
    xla = importlib.import_module("jaxlib.xla_client")
    config = session.schemas.parse("xla.cpu.CompilationResultProto", serialized).hlo_module.config
    if config.num_partitions * config.replica_count > 1:
        raise UsageError(f"{file} is for several devices; only a one-device executable can run")
    signature = config.entry_computation_layout
    parameters, result = list(map(shape_of, signature.parameters)), shape_of(signature.result)
    results = result.elements or [result]
    for each in (*parameters, *results):
        if each.element_type not in _TYPES or each != each.row_major() or each.is_dynamic:
            raise UsageError(
                f"{file} has a {each.element_type} argument or result that cannot be passed; "
                "use static, row-major arrays of NumPy's types or bf16"
            )
    arrays = [numpy.asarray(each) for each in arguments]
    wanted = [(dtype(each.element_type).name, each.sizes) for each in parameters]
    if (given := [(each.dtype.name, each.shape) for each in arrays]) != wanted:
        raise UsageError(f"{file} takes {wanted}, but was given {given}; pass arrays that match")

    register_routines()
    client = xla.make_cpu_client()
    device = client.devices()[0]
    devices, options = xla.DeviceList((device,)), xla.CompileOptions()
    try:
        # jaxlib loads XLA's executable only inside an envelope that describes its signature. We
        # take the envelope of a program with that signature; in a proto, the last field 1 wins.
        envelope = client.compile_and_load(_with_signature(parameters, results), devices, options)
        field = BytesValue(value=serialized).SerializeToString()
        loaded = client.deserialize_executable(envelope.serialize() + field, devices, options)
        # Older releases use these members, which jax adds to the class.
        members = {
            "_to_xla_hlo_sharding": lambda *_: xla.HloSharding.replicate(),
            "memory_kind": None,
        }
        sharding = type("Sharding", (xla.SingleDeviceSharding,), members)(device)
        inputs = []
        for each in arrays:
            aval = types.SimpleNamespace(shape=each.shape, dtype=each.dtype, weak_type=False)
            inputs.append(xla.batched_device_put(aval, sharding, [each], [device], enable_x64=True))
        return [numpy.array(each) for each in loaded.execute(inputs)]
    except RuntimeError as error:
        raise CompileError(f"{file}: running it failed: {error}") from None


@functools.cache
def register_routines() -> None:
    """Give XLA jaxlib's handlers for the calls that JAX emits, to LAPACK and its own routines."""
    # jaxlib.xla_client would hold them back until it has made a client.
    xla = importlib.import_module("jaxlib.xla_client")._xla
    importlib.import_module("jaxlib.cpu._lapack").initialize()
    for library in filter(importlib.util.find_spec, _ROUTINES):
        for name, handler in importlib.import_module(library).registrations().items():
            xla.register_custom_call_target(name, handler, "cpu", int(name.endswith("_ffi")))


def _with_signature(parameters: Sequence[Shape], results: Sequence[Shape]) -> str:
    def tensor(shape: Shape) -> str:
        return f"tensor<{'x'.join([*shape.dimensions, _TYPES[shape.element_type]])}>"

    inputs = ", ".join(f"%p{i}: {tensor(each)}" for i, each in enumerate(parameters))
    outputs = ", ".join(map(tensor, results))
    lines = [f"func.func @main({inputs}) -> ({outputs}) {{"]
    for i, each in enumerate(results):
        zero = {"c": "(0.0,0.0)", "f": "0.0", "b": "0.0"}.get(each.element_type[0], "0")
        lines.append(f"%r{i} = stablehlo.constant dense<{zero}> : {tensor(each)}")
    returned = ", ".join(f"%r{i}" for i in range(len(results)))
    return "\n".join([*lines, f"return {returned} : {outputs} }}"])
