"""No compiler: passes alone, borrowed from those that are installed."""

from .._request import budget
from .platform import Platform, register


class Transforms(Platform):
    name = feature = title = "transforms"
    stages = ("hlo", "stats")
    figures = budget.MODULE_KEYS


TRANSFORMS = register(Transforms())
