"""Write runner/data/gpu_targets.json from the installed CUDA plugin, which should be the newest."""

import json
import re
import sys
from pathlib import Path
from typing import Any

from google.protobuf import json_format, text_format

from hlo_lit import _platforms
from hlo_lit.native.abi.library import Library
from hlo_lit.native.xla.schemas import Schemas

OUTPUT = Path(__file__).parents[1] / "runner/data/gpu_targets.json"

# What every supported release of XLA can compile for, with the ptxas of CUDA 12 or 13.
CHIPS = ("gfx90a", "gfx942", "gfx950")
CAPABILITIES = {(6, 0), (7, 0), (8, 0), (8, 6), (8, 9), (9, 0), (10, 0), (10, 3), (12, 0)}

# These record the machine of a specification's author. Gpu.software gives the plugin's.
VERSIONS = (
    *("compile_time_toolkit_version", "runtime_version", "dnn_version"),
    *("driver_version", "kernel_mode_driver_version"),
)

# XLA has no specification for sm_89, so these are the RTX A6000's with NVIDIA's published figures:
# the name, SMs, boost clock in GHz, bandwidth in GB/s and L2 cache in MiB.
ADA = {
    "l4": ("NVIDIA L4", 58, 2.04, 300, 48),
    "l40s": ("NVIDIA L40S", 142, 2.52, 864, 96),
    "rtx4090": ("NVIDIA GeForce RTX 4090", 128, 2.52, 1008, 72),
}

# The MiB that the driver offers a program, which are fewer than the card's. Like the next two
# tables, they are from published logs of deviceQuery, PyTorch and llama.cpp.
MEMORY = {
    "a100_pcie_80": 81038,
    "h200": 143156,
    "l4": 22565,
    "l40s": 45455,
    "mi200": 65520,
    "mi300": 196592,
    "rtx4090": 24080,
    "rtx6000pro": 97247,
}
NAMES = {
    "h200": "NVIDIA H200",
    "mi200": "AMD Instinct MI250X/MI250",
    "mi300": "AMD Instinct MI300X",
    "mi350": "AMD Instinct MI350X",
}
CORRECTIONS: dict[str, dict[str, Any]] = {
    "a100_pcie_80": {"clock_rate_ghz": 1.41, "memory_bandwidth": "1935360000000"},
    "h200": {"l2_cache_size": str(60 * 2**20)},
    "rtx6000pro": {"shared_memory_per_core": 102400},
}

# NVLinks, or on AMD the other GPUs of a host that xGMI reaches. PCIe cards have no bridge.
LINKS = {"a100_sxm_40": 12, "a100_sxm_80": 12, "mi200": 7, "mi300": 7, "mi350": 7}
PCIE_5 = ("h100_pcie", "mi300", "mi350", "rtx6000pro")  # Others that do not say have PCIe 4.
BLOCKS_PER_SM = {(8, 6): 16, (8, 9): 24, (12, 0): 24}  # The others hold 32.

# With no device, XLA sorts with CUB only on GPUs for which it has recorded CUB's scratch sizes.
# Each of these takes the sizes of a relative.
SORTS_AS = {
    **dict.fromkeys(("a100_pcie_80", "a100_sxm_80", "a6000", *ADA), "a100_sxm_40"),
    **dict.fromkeys(("h100_pcie", "h200"), "h100_sxm"),
    **dict.fromkeys(("b300", "gb300", "rtx6000pro"), "b200"),
}


def figures(schemas: Schemas, text: str) -> dict[str, Any] | None:
    if not re.search("(cuda|rocm)_compute_capability", text):
        return None
    proto = schemas.new("stream_executor.GpuTargetConfigProto")
    # A few specifications keep fields that the plugin's own schema has dropped.
    text_format.Parse(text, proto, allow_unknown_field=True)
    device = proto.gpu_device_info
    capability = device.cuda_compute_capability
    is_nvidia = (capability.major, capability.minor) in CAPABILITIES
    if not is_nvidia and not device.rocm_compute_capability.gcn_arch_name.startswith(CHIPS):
        return None
    for field in VERSIONS:
        device.ClearField(field)
    proto.ClearField("runtime_version")
    result: dict[str, Any] = json_format.MessageToDict(proto, preserving_proto_field_name=True)
    return result


def ada(a6000: dict[str, Any], target: str) -> dict[str, Any]:
    name, cores, clock, bandwidth, cache = ADA[target]
    device = a6000["gpu_device_info"] | {
        "clock_rate_ghz": clock,
        "core_count": cores,
        "cuda_compute_capability": {"feature_extension": "NONE", "major": 8, "minor": 9},
        "l2_cache_size": str(cache * 2**20),
        "memory_bandwidth": str(bandwidth * 10**9),
    }
    return a6000 | {"device_description_str": name, "gpu_device_info": device, "source": "hlo-lit"}


def as_on_its_machine(target: str, gpu: dict[str, Any]) -> None:
    """Add what XLA's executors ask a driver for, where the specification lacks it or is wrong."""
    device = gpu["gpu_device_info"]
    device |= CORRECTIONS.get(target, {})
    name = NAMES.get(target, device.get("name", gpu["device_description_str"]))
    device["name"] = gpu["device_description_str"] = name
    if target in MEMORY:
        device["device_memory_size"] = str(MEMORY[target] * 2**20)
    if target in LINKS:
        device["device_interconnect_info"] = {"active_links": LINKS[target]}
    device.setdefault("pcie_bandwidth", str((64 if target in PCIE_5 else 32) * 2**30))
    if capability := device.get("cuda_compute_capability"):
        chip = capability["major"], capability.get("minor", 0)
        if chip >= (9, 0):
            capability["feature_extension"] = "ACCELERATED_FEATURES"
        if chip >= (8, 0):
            device.setdefault("reserved_shared_memory_per_block", "1024")
        device.setdefault("max_blocks_per_multiprocessor", str(BLOCKS_PER_SM.get(chip, 32)))
        device.setdefault("collective_memory_granularity", str(2 * 2**20))
    else:
        device.setdefault("registers_per_block_limit", "131072")
        device.setdefault("registers_per_core_limit", "131072")


def main() -> None:
    plugin = _platforms.CUDA.build()
    library = Library(plugin)
    if not library.inventory.found("GPU specification"):
        sys.exit(f"{plugin} embeds no GPU specifications; install the newest plugin")
    schemas = Schemas(library)
    found = {
        name: figures(schemas, library.contents(f"GPU specification {name}").rstrip(b"\0").decode())
        for name in library.members("GPU specification")
    }
    known = {name: each for name, each in found.items() if each}
    known |= {name: ada(known["a6000"], name) for name in ADA if name not in known}
    for name, each in known.items():
        as_on_its_machine(name, each)
    for name, other in SORTS_AS.items():
        known[name]["sorts_as"] = known[other]["device_description_str"]
        version = known[other]["gpu_device_info"]["cub_version"]
        known[name]["gpu_device_info"].setdefault("cub_version", version)
    rows = [
        f"  {json.dumps(name)}: {json.dumps(each, sort_keys=True)}"
        for name, each in sorted(known.items())
    ]
    source = f"XLA's GPU specifications (Copyright The OpenXLA Authors, Apache-2.0) in {plugin}"
    body = ",\n".join(rows)
    OUTPUT.write_text(f'{{"source": {json.dumps(source)},\n "targets": {{\n{body}\n}}}}\n')


if __name__ == "__main__":
    main()
