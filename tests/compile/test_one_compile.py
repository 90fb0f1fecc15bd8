"""A stage and the figures come from one compile, and neither changes the other."""

import re

import pytest
from helpers import ADD, output_of

from hlo_lit._request import budget


@pytest.mark.parametrize("stage", ["hlo", "buffer-assignment", "mlir", "llvm", "thunks"])
def test_a_limit_beside_a_stage_costs_no_second_compile(hlo_opt, platform, stage):
    options = ("-", f"--platform={platform}", f"--stage={stage}", "--vmodule=hlo_pass_pipeline=1")
    limited = hlo_opt(*options, "--expect=total_kernels>0", stdin=ADD)
    assert limited.stdout == output_of(hlo_opt(*options[:-1], stdin=ADD))
    runs = re.findall(r"on module m: (\S+)", limited.stderr)
    assert runs.count(runs[0]) == 1


def test_no_later_key_can_pass_for_an_earlier_one_that_is_0(hlo_opt, platform):
    text = output_of(hlo_opt("-", f"--platform={platform}", "--stage=stats", stdin=ADD))
    keys = re.findall(r"(?m)^(\w+): ", text)
    first = [each for each in budget.FIRST_KEYS if each in keys]
    assert keys[: len(first)] == first and "peak_bytes" in keys
    for key in first:
        assert (f"{key}: 0\n" in text) == bool(re.search(rf"(?m)^{key}: 0$", text)), key


def test_no_comment_decides_which_figures_are_printed(hlo_opt):
    options = ("-", "--platform=cpu", "--stage=stats")
    pinned = "/// CHECK-LABEL: {{^ *}}temp_bytes: 0{{ *$}}\n" + ADD
    assert output_of(hlo_opt(*options, stdin=pinned)) == output_of(hlo_opt(*options, stdin=ADD))
