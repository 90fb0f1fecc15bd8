"""Results as JSON."""

import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hlo_lit import BudgetExceeded, Range
from hlo_lit._compile.trace import StageOutput
from hlo_lit._reuse import plain_data

RANGES = st.builds(Range, st.integers(), st.just(math.inf), st.lists(st.text()))
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(st.characters()) | st.binary() | RANGES,
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.dictionaries(st.text() | st.integers(), inner)
        | st.builds(StageOutput, inner, inner, inner)
    ),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(VALUES)
def test_a_value_comes_back_as_it_was(value):
    back = plain_data.loads(plain_data.dumps(value))
    assert back == value and repr(back) == repr(value)


@pytest.mark.parametrize("value", [BudgetExceeded("x"), {1}, object(), Range])
def test_other_values_are_refused(value):
    with pytest.raises(TypeError):
        plain_data.dumps([value])


@pytest.mark.parametrize(
    "name", ["os system", "hlo_lit._base.cache write_entry", "hlo_lit._base.cache Path", 3]
)
def test_data_can_name_nothing_but_a_record_of_ours(name):
    with pytest.raises(ValueError):
        plain_data.loads(json.dumps([name, "x"]).encode())
