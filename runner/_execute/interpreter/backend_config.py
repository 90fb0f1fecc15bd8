"""Reads a custom call's backend_config."""

import json
import re
from typing import Any

from .errors import Lacking


def section(call: Any, name: str) -> dict[str, Any]:
    """A part of a GpuBackendConfig. A field that has its default value may be left out."""
    try:
        config = json.loads(call.backend_config)
        return dict(config.get(name, config))
    except (ValueError, AttributeError, TypeError):
        raise Lacking(f"the backend_config of {call.name} is not a GpuBackendConfig") from None


def scalar(call: Any, name: str) -> int:
    """A whole number or a bool, from JSON or from an MLIR dictionary. It is 0 if left out."""
    found = re.search(rf'\b{name}"? *[:=] *"?(true|\d+)', call.backend_config.decode())
    return int(found[1].replace("true", "1")) if found else 0
