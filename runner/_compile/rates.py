"""How quickly an NVIDIA GPU multiplies and moves data, by published figures."""

import math
from typing import Any, NamedTuple

from .._base import ranges
from .._base.ranges import Figure

# Dense multiply-adds for each core and clock, by compute capability and type.
#
# 8.0, 9.0 and 10.0 are XLA's (stream_executor/cuda/cuda_core_info_table.cc). 10.3 is 10.0 with few
# f64 units, and without int8, whose rate is lower there. The rest are the rates in NVIDIA's data
# sheets over the cores and the clock: P100, V100, T4, RTX A6000, L40S and RTX PRO 6000.
_MULTIPLY_ADDS = {
    (6, 0): {"f64": 32, "f16": 128},
    (7, 0): {"f64": 32, "f16": 512, "int8": 256},
    (7, 5): {"f64": 2, "f16": 512, "int8": 1024},
    (8, 0): {"f64": 64, "tf32": 512, "f16": 1024, "int8": 2048},
    (8, 6): {"f64": 2, "tf32": 256, "f16": 512, "int8": 1024},
    (8, 9): {"f64": 2, "tf32": 256, "f16": 512, "int8": 1024, "f8": 1024},
    (9, 0): {"f64": 128, "tf32": 1024, "f16": 2048, "int8": 4096, "f8": 4096},
    (10, 0): {"f64": 64, "tf32": 2048, "f16": 4096, "int8": 8192, "f8": 8192, "f4": 16384},
    (10, 3): {"f64": 2, "tf32": 2048, "f16": 4096, "f8": 8192, "f4": 16384},
    (12, 0): {"f64": 2, "tf32": 256, "f16": 512, "int8": 1024, "f8": 1024, "f4": 2048},
}
_TENSOR_CLOCK = {9: 0.924, 10: 0.934}  # As a part of the GPU's, for all but f64. Also XLA's.
_HALVED_ON_GEFORCE = ("tf32", "f16", "f8")  # When they accumulate in f32, as XLA's do.
_INT32_UNITS = 64


class Links(NamedTuple):
    """One GPU's bytes in a nanosecond, each way. 0 if it has no such link, or no usual one."""

    host: float = 0
    nvlink: float = 0
    network: float = 0


# PCIe and NVLink by their generation, and the network as in NVIDIA's DGX with that GPU.
_LINKS = {
    (6, 0): Links(16, 80, 6.25),
    (7, 0): Links(16, 150, 6.25),
    (7, 5): Links(16),
    (8, 0): Links(32, 300, 25),
    (8, 6): Links(32),
    (8, 9): Links(32),
    (9, 0): Links(64, 450, 50),
    (10, 0): Links(64, 900, 50),
    (10, 3): Links(64, 900, 100),
    (12, 0): Links(64),
}
_TO_GRACE = 450  # NVLink-C2C.


class Rates(NamedTuple):
    """All are for a nanosecond. One that is 0 or missing is not known."""

    flops: dict[str, float]  # Of matmuls, by type. "f32" is without tensor cores.
    memory: float
    links: Links


def rates_of(specification: Any) -> Rates:
    """Of a GpuTargetConfigProto."""
    device, name = specification.gpu_device_info, specification.device_description_str.upper()
    chip = device.cuda_compute_capability.major, device.cuda_compute_capability.minor
    units: dict[str, float] = {"f32": device.fpus_per_core, "int32": _INT32_UNITS}
    if (8, 0) < chip < (9, 0):
        units["f32"] = 128  # XLA describes every sm_8x with the A100's 64.
    for kind, count in _MULTIPLY_ADDS.get(chip, {}).items():
        units[kind] = count * (1 if kind == "f64" else _TENSOR_CLOCK.get(chip[0], 1))
        if "GEFORCE" in name and kind in _HALVED_ON_GEFORCE:
            units[kind] /= 2
    if chip[0] < 8:
        units["tf32"] = units["f32"]
    links = _LINKS.get(chip, Links())
    if "PCIE" in name:
        links = Links(links.host)
    elif any(each in name for each in ("GH200", "GB200", "GB300")):
        links = links._replace(host=_TO_GRACE)
    clocks = device.core_count * device.clock_rate_ghz
    flops = {kind: 2 * count * clocks for kind, count in units.items()}
    return Rates(flops, device.memory_bandwidth / 1e9, links)


def time_at(rate: float, amount: Figure, what: str) -> Figure:
    """The whole nanoseconds that it takes."""
    if rate <= 0 and amount != 0:
        return ranges.unknown(f"estimated_ns does not know this GPU's rate for {what}.")
    ends = ranges.least(amount), ranges.most(amount)
    least, most = (int(each / rate) if 0 < each < math.inf else each for each in ends)
    return ranges.between(least, most, *ranges.reasons(amount))
