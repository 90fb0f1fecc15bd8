"""Results as JSON. A cache may be restored from anywhere, so reading one runs no code of its."""

import json
import math
import sys
from typing import Any

from .._base.ranges import Range
from .._compile.trace import PassReport

_SEQUENCES = {"list": list, "tuple": tuple}


def dumps(value: object) -> bytes:
    """Raises TypeError for what `loads` could not give back."""
    return json.dumps(_encoded(value)).encode()


def loads(data: bytes) -> Any:
    """Raises ValueError for what `dumps` did not write."""
    try:
        return _decoded(json.loads(data))
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(error) from None


def _encoded(value: Any) -> object:
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind is bytes:
        return ["bytes", value.decode("latin-1")]
    if kind is dict:
        return ["dict", *map(_encoded, value.items())]
    if kind is Range:
        return ["range", value.least, value.most, _encoded(value.reasons)]
    if kind in _SEQUENCES.values():
        return [kind.__name__, *map(_encoded, value)]
    if kind is PassReport:
        value = value._replace(seconds=math.nan)
    name = f"{kind.__module__} {kind.__name__}"
    if _record_named(name) is not kind:
        raise TypeError(name)
    return [name, *map(_encoded, value)]


def _decoded(data: Any) -> Any:
    if not isinstance(data, list):
        return data
    name, *parts = data[0], *map(_decoded, data[1:])
    if name == "bytes":
        return parts[0].encode("latin-1")
    if name == "dict":
        return dict(parts)
    if name == "range":
        return Range(*parts)
    return _SEQUENCES[name](parts) if name in _SEQUENCES else _record_named(name)._make(parts)


def _record_named(name: str) -> Any:
    """A NamedTuple of ours, from a module that is loaded already."""
    module, _, own = name.partition(" ")
    is_ours = module.startswith("hlo_lit.") and module in sys.modules
    found = vars(sys.modules[module]).get(own) if is_ours else None
    if not (isinstance(found, type) and issubclass(found, tuple)):
        raise TypeError(name)
    return found
