"""What hlo.expect returns."""

from collections.abc import Callable
from typing import Any


class Figures(dict[str, int]):
    """Those that cost more of a compile are measured when one of them is first looked at."""

    def __init__(self, known: dict[str, int], rest: Callable[[], dict[str, int]]) -> None:
        super().__init__(known)
        self._rest: Callable[[], dict[str, int]] | None = rest

    def __missing__(self, key: str) -> int:
        self.complete()
        return dict(self)[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def complete(self) -> None:
        if self._rest:
            whole, self._rest = self._rest(), None
            super().clear()
            super().update(whole)


def _completing(name: str) -> Callable[..., Any]:
    def method(*arguments: Any, **keywords: Any) -> Any:
        for each in arguments:
            if isinstance(each, Figures):
                each.complete()
        return getattr(dict, name)(*arguments, **keywords)

    return method


_SEE_ALL = """__contains__ __delitem__ __eq__ __iter__ __len__ __ne__ __or__ __repr__ __reversed__
    __ror__ __setitem__ copy get items keys pop popitem setdefault update values"""
for _name in _SEE_ALL.split():
    setattr(Figures, _name, _completing(_name))
