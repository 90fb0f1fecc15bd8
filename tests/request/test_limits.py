"""The text of a limit, as --expect takes it."""

import operator
import re
from fractions import Fraction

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
    number = "".join(pieces[:-1] if pieces[-1:] == ["KiB"] else pieces)
    text = key + comparison + "".join(pieces)
    is_number = re.fullmatch(r"-?[01]+(\.0|\.1)?", number)
    can_hold = comparison in COMPARISONS and not (
        number.endswith(".1") and comparison in ("==", "!=")
    )
    if key == "copies" and is_number and can_hold:
        assert budget.parse(text)[:2] == (key, comparison)
    else:
        with pytest.raises(UsageError, match=re.escape(f"--expect={text}: ")):
            budget.parse(text)


@seeded
@given(
    st.sampled_from(
        [("<", operator.lt), ("<=", operator.le), (">=", operator.ge), (">", operator.gt)]
    ),
    st.decimals(-9, 9, places=3),
    st.sampled_from(list(UNITS)),
    st.integers(-2, 2),
)
def test_a_fraction_passes_the_figures_that_arithmetic_does(comparison, number, unit, offset):
    (sign, holds), exact = comparison, Fraction(number) * UNITS[unit]
    figure = int(exact) + offset
    assert holds(figure, budget.parse(f"spare_bytes{sign}{number}{unit}").limit) == holds(
        figure, exact
    )
