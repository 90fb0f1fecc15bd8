"""The text of a limit, as --expect takes it."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hlo_lit import UsageError
from hlo_lit._request import budget

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)

UNITS = {"": 1, "KiB": 1024, "MiB": 1024**2, "GiB": 1024**3}
COMPARISONS = ("<", "<=", "==", "!=", ">=", ">")


@seeded
@given(
    st.sampled_from(budget.ALL_KEYS),
    st.sampled_from(COMPARISONS),
    st.integers(0, 2**64),
    st.sampled_from(list(UNITS)),
    st.sampled_from(["", " ", " \t"]),
)
def test_parse_reads_what_was_written(key, comparison, number, unit, space):
    parsed = budget.parse(space.join(["", key, comparison, str(number), unit, ""]))
    assert parsed == (key, comparison, number * UNITS[unit])
    assert budget.parse(str(parsed)) == parsed


@seeded
@given(
    st.sampled_from(["copies", "copy", "Copies", ""]),
    st.sampled_from([*COMPARISONS, "=", "=<", "<>", ""]),
    st.lists(st.sampled_from(["1", "0", "-", ".", "_", "KiB", "kb", "²", "٣"]), max_size=3),
)
def test_parse_refuses_everything_else(key, comparison, pieces):
    digits = pieces[:-1] if pieces[-1:] == ["KiB"] else pieces
    text = key + comparison + "".join(pieces)
    if key == "copies" and comparison in COMPARISONS and digits and set(digits) <= {"0", "1"}:
        assert budget.parse(text)[:2] == (key, comparison)
    else:
        with pytest.raises(UsageError, match=re.escape(f"--expect={text}: ")):
            budget.parse(text)
