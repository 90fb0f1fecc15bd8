"""Which kinds of thunk launch a generated kernel, by their fields in XLA's ThunkProto."""

from typing import Any

_ALWAYS = {"kernel_thunk", "custom_kernel_thunk"}
# These launch one if they name one, and otherwise call NCCL.
_SOMETIMES = {"collective_kernel_thunk", "all_reduce_thunk", "all_reduce_start_thunk"}

_HOLD_OTHERS = """async_start call collective_group conditional dynamic_slice dynamic_slice_fusion
    host_execute_start sequential while"""
_CALL_A_LIBRARY = """convolution convolution_reorder cub_scan cub_sort cublas_lt_matmul cudnn
    custom_call dot fft gemm norm onednn_custom_call select_k sort top_k triangular_solve xnn_fusion
    ynn_fusion"""
_COMMUNICATE = """all_gather all_gather_start all_to_all all_to_all_start collective
    collective_broadcast collective_broadcast_start collective_permute collective_permute_start
    collective_reduce host_recv host_send infeed outfeed ragged_all_to_all ragged_all_to_all_start
    recv reduce_scatter send"""
_MOVE_OR_WAIT = """async_done collective_done copy copy_done device_to_device_copy
    device_to_host_copy dynamic_memcpy host_execute_done host_recv_done host_send_done
    host_to_device_copy memset32bit_value memzero partition_id replica_id rng_get_and_update_state
    rng_seed wait_for_streams"""
_NEVER = " ".join([_HOLD_OTHERS, _CALL_A_LIBRARY, _COMMUNICATE, _MOVE_OR_WAIT]).split()

KNOWN = {*_ALWAYS, *_SOMETIMES, *(f"{each}_thunk" for each in _NEVER)}


def is_launch(kind: str, thunk: Any) -> bool:
    return kind in _ALWAYS or (kind in _SOMETIMES and bool(getattr(thunk, "kernel_name", "")))
