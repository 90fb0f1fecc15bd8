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

# Without a runtime version XLA silently drops rewrites, FP8 matmuls among them. This is the
# version that most of its other specifications give.
FALLBACK_RUNTIME = "12.8.0"
FALLBACK_ROCM_RUNTIME = "7.0.0"  # The oldest that the ROCm 7 plugin runs on.

# XLA has no specification for sm_89, so these are the RTX A6000's with NVIDIA's published figures:
# the name, SMs, boost clock in GHz, memory in GiB, bandwidth in GB/s and L2 cache in MiB.
ADA = {
    "l4": ("NVIDIA L4", 58, 2.04, 22.5, 300, 48),
    "l40s": ("NVIDIA L40S", 142, 2.52, 45, 864, 96),
    "rtx4090": ("NVIDIA GeForce RTX 4090", 128, 2.52, 24, 1008, 72),
}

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
    if (capability.major, capability.minor) in CAPABILITIES:
        device.runtime_version = device.runtime_version or FALLBACK_RUNTIME
    elif device.rocm_compute_capability.gcn_arch_name.startswith(CHIPS):
        device.runtime_version = device.runtime_version or FALLBACK_ROCM_RUNTIME
    else:
        return None
    result: dict[str, Any] = json_format.MessageToDict(proto, preserving_proto_field_name=True)
    # Older releases read both versions from fields at the top level, which newer ones lack.
    for field, version in (
        ("runtime_version", device.runtime_version),
        ("dnn_version_info", device.dnn_version),
    ):
        numbers = map(int, (version or "0.0.0").split("."))
        result[field] = dict(zip(("major", "minor", "patch"), numbers, strict=True))
    return result


def ada(a6000: dict[str, Any], target: str) -> dict[str, Any]:
    name, cores, clock, memory, bandwidth, cache = ADA[target]
    device = a6000["gpu_device_info"] | {
        "clock_rate_ghz": clock,
        "core_count": cores,
        "cuda_compute_capability": {"feature_extension": "NONE", "major": 8, "minor": 9},
        "device_memory_size": str(int(memory * 2**30)),
        "l2_cache_size": str(cache * 2**20),
        "memory_bandwidth": str(bandwidth * 10**9),
    }
    return a6000 | {"device_description_str": name, "gpu_device_info": device, "source": "hlo-lit"}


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
