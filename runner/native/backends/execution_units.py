"""A chip's arithmetic units, which XLA takes from a table of its own when it meets a device."""

import ctypes
from typing import Any

from ..abi.library import WORD, Library, word
from ..xla import messages
from ..xla.schemas import schemas_of

_FILL, _COUNT = "FillExecutionUnitDesc", "GetFpusPerCore"
_NEEDED = (
    *(_FILL, _COUNT, "GpuDeviceInfoProto()", "GpuComputeCapabilityProto()"),
    *("DeviceDescription::FromProto", "DeviceDescription::ToProto"),
    "GpuComputeCapability::FromProto",
)
_UNITS = ("scalar_unit_description", "matrix_unit_description")


def fill_in(library: Library, device: Any) -> None:
    """Give a GpuDeviceInfoProto the units that this release would find on its chip."""
    if not all(map(library.inventory.has, _NEEDED)):
        return
    units = [each for each in _UNITS if hasattr(device, each)]
    for each in units:
        device.ClearField(each)
    proto = messages.build(library, "GpuDeviceInfoProto", device.SerializeToString())
    description = library.call_status_or("DeviceDescription::FromProto", proto)
    chip = _capability(library, device)
    # The clock is a float, which no list of words can carry.
    types: list[Any] = [*[ctypes.c_uint64] * len(chip), ctypes.c_float, ctypes.c_uint64]
    fill = ctypes.CFUNCTYPE(None, *types)(library.address(_FILL))
    fill(*chip, device.clock_rate_ghz, description)
    proto = library.construct("DeviceDescription::ToProto", description)
    filled = device.FromString(messages.serialize(library, proto))
    for each in filter(filled.HasField, units):
        getattr(device, each).CopyFrom(getattr(filled, each))
    device.fpus_per_core = library.call(_COUNT, *chip) & 0xFFFFFFFF


def _capability(library: Library, device: Any) -> tuple[int, ...]:
    """The chip as the arguments of both functions."""
    proto = schemas_of(library).new("stream_executor.GpuComputeCapabilityProto")
    for field in filter(device.HasField, ("cuda_compute_capability", "rocm_compute_capability")):
        getattr(proto, field).CopyFrom(getattr(device, field))
    message = messages.build(library, "GpuComputeCapabilityProto", proto.SerializeToString())
    capability = library.call_status_or("GpuComputeCapability::FromProto", message)
    # Older releases take the CudaComputeCapability, with which this starts, by value.
    return (word(capability), word(capability + WORD)) if library.form_of(_FILL) else (capability,)
