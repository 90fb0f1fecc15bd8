"""Reads XLA's ThunkProto. What it does not know becomes an UnknownThunk."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..._hlo.shapes import enum_name
from ..thunks import (
    BufferSlice,
    ConditionalThunk,
    CopyThunk,
    DynamicSliceThunk,
    KernelSequence,
    KernelThunk,
    MemsetThunk,
    MovingSlice,
    ReferenceThunk,
    Thunk,
    UnknownThunk,
    WhileThunk,
)

_COLLECTIVES = """all_gather all_reduce all_to_all collective_broadcast collective_kernel
    collective_permute reduce_scatter"""
# An asynchronous thunk does all its work at its start. `live_values` checks the time until its end.
_WAITS = ("async_done", "collective_done", "copy_done", "wait_for_streams")


def read(protos: Iterable[Any]) -> list[Thunk]:
    thunks = []
    for name, group in itertools.groupby(_flattened(protos, ""), lambda each: each[0]):
        parts = [_work(kind, proto) for _, kind, proto in group]
        kinds = set(map(type, parts))
        if KernelThunk in kinds and kinds <= {KernelThunk, CopyThunk, MemsetThunk}:
            parts = [KernelSequence(parts)]
        elif KernelThunk in kinds:
            parts = [KernelSequence([e]) if isinstance(e, KernelThunk) else e for e in parts]
        thunks += [Thunk(name, each) for each in parts]
    return thunks


def _flattened(protos: Iterable[Any], outer: str) -> Iterator[tuple[str, str, Any]]:
    """The instruction, the kind and the proto of each."""
    for each in protos:
        # One that is part of another may have no name of its own.
        name, field = each.thunk_info.profile_annotation or outer, each.WhichOneof("impl")
        kind, proto = field.removesuffix("_thunk"), getattr(each, field)
        if kind in ("sequential", "collective_group"):
            yield from _flattened(proto.thunks, name)
        elif kind == "async_start":
            yield from _flattened(proto.thunks.thunks, name)
        elif kind not in _WAITS:
            yield name, kind, proto


def _work(kind: str, proto: Any) -> Any:
    match kind:
        case "device_to_device_copy" | "device_to_host_copy" | "host_to_device_copy":
            copy = proto.copy_thunk
            ends = map(_slice, (copy.source_buffer, copy.destination_buffer))
            return CopyThunk(*(each._replace(size=copy.mem_size) for each in ends))
        case "memzero":
            return MemsetThunk(_slice(proto.dest_buffer), b"\0")
        case "memset32bit_value":
            return MemsetThunk(_slice(proto.dest_buffer), proto.value.to_bytes(4, "little"))
        case "kernel":
            dimensions = _dimensions(proto.launch_dimensions, proto.shmem_bytes, proto)
            return _kernel(proto, proto.kernel_name, dimensions, range(len(proto.args)))
        case "custom_kernel":
            return _custom_kernel(proto)
        case "while":
            parts = (proto.condition_thunk_sequence, proto.body_thunk_sequence)
            condition, body = (read(each.thunks) for each in parts)
            trips = proto.trip_count if proto.HasField("trip_count") else None
            return WhileThunk(_slice(proto.condition_result_buffer_index), condition, body, trips)
        case "conditional":
            branches = [read(each.thunks) for each in proto.branch_thunks]
            return ConditionalThunk(_slice(proto.branch_index_buffer), branches)
        case "dynamic_slice_fusion":
            return _dynamic_slice(proto)
    if buffers := _BUFFERS.get(kind.removesuffix("_start")):
        return ReferenceThunk(list(map(_slice, buffers(proto))))
    return UnknownThunk(kind)


def _slice(proto: Any) -> BufferSlice:
    proto = getattr(proto, "slice", proto)  # Of a ShapedSliceProto.
    return BufferSlice(proto.buffer_allocation_index, proto.offset, proto.size)


def _present(proto: Any, *fields: str) -> list[Any]:
    """Those that this release has, and that are set."""
    return [getattr(proto, e) for e in fields if hasattr(proto, e) and proto.HasField(e)]


def _custom_kernel(proto: Any) -> KernelThunk | UnknownThunk:
    kernel = proto.custom_kernel
    if hasattr(kernel, "spec") and kernel.HasField("spec"):
        spec = kernel.spec
        dimensions = _dimensions(spec.launch_dimensions, spec.scratch_bytes, spec)
    else:
        grid, block = _triple(kernel.block_dims), _triple(kernel.thread_dims)
        cluster = map(_triple, _present(kernel, "cluster_dim"))
        dimensions = grid, block, kernel.shared_memory_bytes, *cluster
    arguments: list[int | bytes] = [*range(len(proto.args))]
    for packing in _present(kernel.kernel_spec, "kernel_args_packing_spec"):
        packed = packing.kernel_arguments
        if any(len(each.relocations) + bool(each.data) != 1 for each in packed):
            return UnknownThunk("custom_kernel with a structure for an argument")
        arguments = [each.data or each.relocations[0].argument_index for each in packed]
    return _kernel(proto, kernel.kernel_spec.kernel_name, dimensions, arguments)


def _kernel(
    proto: Any, name: str, dimensions: tuple[Any, ...], arguments: Iterable[int | bytes]
) -> KernelThunk | UnknownThunk:
    maps = {}
    for number, each in proto.tma_metadata.arg_index_to_tma_info.items():
        if each.interleave or each.float_oob_fill:
            return UnknownThunk("kernel with a tensor map that interleaves, or fills with NaN")
        lists = each.global_dims, each.global_strides, each.box_dims, each.element_strides
        swizzle = enum_name(each, "swizzle").removeprefix("SWIZZLE_").removeprefix("BYTES")
        maps[number] = each.element_size, *map(tuple, lists), int(swizzle) if each.swizzle else 0
    buffers = list(map(_slice, proto.args))
    zeroed = list(getattr(proto, "zeroed_output_buffer_indices", ()))
    written, use_pdl = [*proto.written], getattr(proto, "use_pdl", False)
    return KernelThunk(name, buffers, written, zeroed, [*arguments], maps, dimensions, use_pdl)


def _dimensions(launch: Any, shared_bytes: int, owner: Any) -> tuple[Any, ...]:
    clusters = [*_present(launch, "cluster_dims"), *_present(owner, "cluster_dim")]
    grid, block = _triple(launch.block_counts), _triple(launch.thread_counts_per_block)
    return grid, block, shared_bytes, *map(_triple, clusters[:1])


def _triple(proto: Any) -> tuple[int, int, int]:
    return proto.coordinates.x, proto.coordinates.y, proto.coordinates.z


def _dynamic_slice(proto: Any) -> DynamicSliceThunk:
    wholes = [proto.parameter_buffers[each.parameter_number] for each in proto.parameters]
    wholes += [proto.result_buffers[each.result_number] for each in proto.results]
    parts, allocations = [*proto.parameters, *proto.results], []
    for part, whole, allocation in zip(parts, wholes, proto.slice_allocations, strict=True):
        moving = MovingSlice(_slice(whole), whole.size)
        for config in _present(part, "slice_config", "update_config"):
            linear = next(iter(_present(config, "linear")), config)
            table = [offset for each in _present(config, "table") for offset in each.offsets]
            loop = config.loop_index if config.HasField("loop_index") else None
            steps = linear.byte_offset, linear.byte_stride, table
            moving = MovingSlice(moving.whole, allocation.size, loop, *steps)
        allocations.append(moving)
    return DynamicSliceThunk(allocations, read(proto.embedded_thunks.thunks))


def _gemm(proto: Any) -> list[Any]:
    outputs = [proto.output_buffer] * (2 if proto.gemm_config.beta else 1)
    return [proto.lhs_buffer, proto.rhs_buffer, *outputs]


def _cublas_lt(proto: Any) -> list[Any]:
    matrices = ["a", "b", "c"] if proto.gemm_config.beta else ["a", "b"]
    return _present(proto, *matrices, "a_scale", "b_scale", "bias", "d_scale", "d", "aux", "d_amax")


def _custom_call(proto: Any) -> list[Any]:
    return [e for each in (*proto.operands, *proto.results) for e in _present(each, "shaped_slice")]


def _collective(proto: Any) -> list[Any]:
    return [
        *(e.source_buffer for e in proto.buffers),
        *(e.destination_buffer for e in proto.buffers),
    ]


def _ragged_all_to_all(proto: Any) -> list[Any]:
    return [*(each.source_buffer for each in proto.buffers), proto.buffers[1].destination_buffer]


# In the order of the instruction's operands, and then of its results.
_BUFFERS: dict[str, Callable[[Any], list[Any]]] = {
    **dict.fromkeys(_COLLECTIVES.split(), _collective),
    **dict.fromkeys(("partition_id", "replica_id"), lambda proto: [proto.dest_buffer]),
    **dict.fromkeys(("cudnn", "select_k"), lambda proto: [*proto.args]),
    "convolution": lambda proto: [*proto.operand_buffers, *proto.result_buffers],
    "cublas_lt_matmul": _cublas_lt,
    "custom_call": _custom_call,
    "fft": lambda proto: [proto.input_buffer, proto.output_buffer],
    "gemm": _gemm,
    "ragged_all_to_all": _ragged_all_to_all,
    "triangular_solve": lambda proto: [proto.a_buffer, proto.b_buffer, proto.b_buffer],
}
