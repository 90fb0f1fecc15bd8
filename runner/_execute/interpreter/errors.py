"""Why a module has no value."""


class Lacking(Exception):
    """We cannot evaluate this module, whatever its arguments."""


class Undefined(Exception):
    """XLA's semantics give this module no result on these arguments."""
