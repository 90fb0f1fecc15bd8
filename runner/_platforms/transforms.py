"""No compiler: passes alone, borrowed from those that are installed."""

from .. import _budget
from .platform import Platform, register


class Transforms(Platform):
    name = feature = title = "transforms"
    stages = ("hlo", "stats")
    figures = _budget.MODULE_KEYS


TRANSFORMS = register(Transforms())
