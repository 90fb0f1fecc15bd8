"""How a scope is spelled: `NAME` for a jax.named_scope, and `[FILE:]NAME()` for a function."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

from .._base.errors import UsageError

ScopeName = str | Callable[..., Any]
TripCounts = tuple[tuple[str, int], ...]

_TRIP_COUNT = re.compile(r"(.+?)=([0-9]{1,9})(?:,|\Z)", re.DOTALL)


def function_of(scope: str) -> tuple[str, str] | None:
    """The file, which may be empty, and the qualified name. None for a named scope."""
    file, _, name = scope.removesuffix("()").rpartition(":")
    return (file, name) if scope.endswith("()") else None


def parse_trip_counts(text: str) -> TripCounts:
    found = list(_TRIP_COUNT.finditer(text))
    if "".join(each[0] for each in found) != text:
        raise ValueError("give SCOPE=N, with commas between several")
    return tuple((each[1], int(each[2])) for each in found)


def as_fields(
    scope: ScopeName | None, max_trip_counts: Mapping[ScopeName, int] | None
) -> dict[str, Any]:
    """Those of a Request, from the arguments that Python's callers give."""
    if not isinstance(max_trip_counts, Mapping | None):
        raise UsageError(f"max_trip_counts is {max_trip_counts!r}; give a dict from scope to count")
    counts = tuple((_spelled(name), count) for name, count in (max_trip_counts or {}).items())
    return {"scope": None if scope is None else _spelled(scope), "max_trip_counts": counts}


def _spelled(scope: object) -> str:
    if isinstance(scope, str):
        return scope
    if isinstance(scope, functools.partial):
        return _spelled(scope.func)
    if inner := getattr(scope, "__wrapped__", None):
        return _spelled(inner)
    code = getattr(scope, "__code__", None)
    # A stack names a lambda as it does every other in the same function.
    if code is None or code.co_name == "<lambda>":
        raise UsageError(
            f"{scope!r} cannot be a scope; give the name of a jax.named_scope, or a function or "
            "method that is made by def"
        )
    return f"{code.co_filename}:{code.co_qualname}()"
