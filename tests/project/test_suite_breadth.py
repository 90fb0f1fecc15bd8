"""testsuite/ has a test for each target."""

import re
from pathlib import Path

from hlo_lit import _platforms as platforms
from hlo_lit.testing._model import LitFile

SUITE = Path(__file__).parents[2] / "testsuite"


def targets_of(path):
    test = LitFile.read(str(path))
    commands = " ".join([test.commands, *(row.options for row in test.rows())])
    return re.findall(r"--target=(\w+)", commands)


def test_each_target_is_named_by_a_test():
    named = {target for path in SUITE.rglob("*.hlo") for target in targets_of(path)}
    targets = {target for each in platforms.registered for target in each.targets()}
    assert {"host", "h200", "mi300"} <= targets
    assert not targets - named
