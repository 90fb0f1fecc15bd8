"""Write runner/data/gpu_targets.json from the installed CUDA plugin, which should be the newest."""

import json
import re
import sys
from pathlib import Path
from typing import Any

from google.protobuf import json_format, text_format

from hlo_lit import _platforms
from hlo_lit.native.abi.library import Library
from hlo_lit.native.backends.gpu import embedded_specifications
from hlo_lit.native.xla.schemas import Schemas

OUTPUT = Path(__file__).parents[1] / "runner/data/gpu_targets.json"

# What every supported release of XLA can compile for, with the ptxas of CUDA 12 or 13.
CHIPS = ("gfx90a", "gfx942", "gfx950")
CAPABILITIES = {(6, 0), (7, 0), (8, 0), (8, 6), (9, 0), (10, 0), (10, 3), (12, 0)}

# Without a runtime version XLA silently drops rewrites, FP8 matmuls among them. This is the
# version that most of its other specifications give.
FALLBACK_RUNTIME = "12.8.0"
FALLBACK_ROCM_RUNTIME = "7.0.0"  # The oldest that the ROCm 7 plugin runs on.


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


def main() -> None:
    plugin = _platforms.CUDA.build()
    library = Library(plugin)
    schemas = Schemas(library)
    found = {
        name: figures(schemas, text) for name, text in embedded_specifications(library).items()
    }
    rows = [
        f"  {json.dumps(name)}: {json.dumps(each, sort_keys=True)}"
        for name, each in sorted(found.items())
        if each
    ]
    if not rows:
        sys.exit(f"{plugin} embeds no GPU specifications; install the newest plugin")
    source = f"XLA's GPU specifications (Copyright The OpenXLA Authors, Apache-2.0) in {plugin}"
    body = ",\n".join(rows)
    OUTPUT.write_text(f'{{"source": {json.dumps(source)},\n "targets": {{\n{body}\n}}}}\n')


if __name__ == "__main__":
    main()
