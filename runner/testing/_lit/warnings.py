"""What a test's commands warned of. A test that passes shows none of its output."""

import re
from typing import Any

# As lit logs what a command wrote. A warning that the test itself reads does not get there.
_WARNING = re.compile(r"(?m)^# \| hlo-(?:opt|lit[ a-z]*): warning: (.*)")


def of(test: Any) -> list[str]:
    """None for a test that failed, whose whole output is shown."""
    return [] if not test.result or test.result.code.isFailure else in_output(test.result.output)


def in_output(output: str) -> list[str]:
    return list(dict.fromkeys(_WARNING.findall(output)))
