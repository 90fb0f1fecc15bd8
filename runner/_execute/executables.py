"""Runs a saved CPU executable on jaxlib's runtime, in a worker process."""

import functools
import importlib.util
import types
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from google.protobuf.wrappers_pb2 import BytesValue

from .._base.errors import CompileError, UsageError
from .._compile.session import Session
from ..native.xla.messages import element_type

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

# Not every release has all three.
_ROUTINES = ("jaxlib.cpu._lapack", "jaxlib.cpu._math", "jaxlib.cpu._sparse")

# HLO's element types in MLIR and in NumPy.
_TYPES = {
    "pred": ("i1", "bool"),
    "bf16": ("bf16", "bfloat16"),
    **{f"f{bits}": (f"f{bits}", f"float{bits}") for bits in (16, 32, 64)},
    **{f"s{bits}": (f"i{bits}", f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": (f"ui{bits}", f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"c{bits}": (f"complex<f{bits // 2}>", f"complex{bits}") for bits in (64, 128)},
}


def execute(
    session: Session, file: str, serialized: bytes, arguments: Sequence["ArrayLike"]
) -> "list[NDArray[Any]]":
    import numpy

    session.worker.announce("running", f"running {file}")
    xla = importlib.import_module("jaxlib.xla_client")
    config = session.schemas.parse("xla.cpu.CompilationResultProto", serialized).hlo_module.config
    if config.num_partitions * config.replica_count > 1:
        raise UsageError(f"{file} is for several devices; only a one-device executable can run")
    signature = config.entry_computation_layout
    results = signature.result.tuple_shapes or [signature.result]
    arrays = [numpy.asarray(each) for each in arguments]
    wanted = [(_types(file, each)[1], tuple(each.dimensions)) for each in signature.parameters]
    if (given := [(each.dtype.name, each.shape) for each in arrays]) != wanted:
        raise UsageError(f"{file} takes {wanted}, but was given {given}; pass arrays that match")

    register_routines()
    client = xla.make_cpu_client()
    device = client.devices()[0]
    devices, options = xla.DeviceList((device,)), xla.CompileOptions()
    try:
        # jaxlib loads XLA's executable only inside an envelope that describes its signature. We
        # take the envelope of a program with that signature; in a proto, the last field 1 wins.
        envelope = client.compile_and_load(
            _with_signature(file, signature.parameters, results), devices, options
        )
        field = BytesValue(value=serialized).SerializeToString()
        loaded = client.deserialize_executable(envelope.serialize() + field, devices, options)
        # Older releases use these members, which jax adds to the class.
        members = {
            "_to_xla_hlo_sharding": lambda *_: xla.HloSharding.replicate(),
            "memory_kind": None,
        }
        sharding = type("Sharding", (xla.SingleDeviceSharding,), members)(device)
        inputs = [
            xla.batched_device_put(
                types.SimpleNamespace(shape=each.shape, dtype=each.dtype, weak_type=False),
                sharding,
                [each],
                [device],
                enable_x64=True,
            )
            for each in arrays
        ]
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


def _with_signature(file: str, parameters: Sequence[Any], results: Sequence[Any]) -> str:
    def tensor(shape: Any) -> str:
        return f"tensor<{''.join(f'{each}x' for each in shape.dimensions)}{_types(file, shape)[0]}>"

    def zero(shape: Any) -> str:
        mlir = _types(file, shape)[0]
        return "(0.0,0.0)" if "complex" in mlir else "0.0" if "f" in mlir else "0"

    inputs = ", ".join(f"%p{i}: {tensor(each)}" for i, each in enumerate(parameters))
    outputs = ", ".join(map(tensor, results))
    body = [
        f"%r{i} = stablehlo.constant dense<{zero(r)}> : {tensor(r)}" for i, r in enumerate(results)
    ]
    returned = ", ".join(f"%r{i}" for i in range(len(results)))
    return "\n".join(
        [f"func.func @main({inputs}) -> ({outputs}) {{", *body, f"return {returned} : {outputs} }}"]
    )


def _types(file: str, shape: Any) -> tuple[str, str]:
    row_major = list(shape.layout.minor_to_major) == list(range(len(shape.dimensions)))[::-1]
    if element_type(shape) not in _TYPES or not row_major or any(shape.is_dynamic_dimension):
        raise UsageError(
            f"{file} has a {element_type(shape)} argument or result that cannot be passed; "
            "use static, row-major arrays of NumPy's types or bf16"
        )
    return _TYPES[element_type(shape)]
