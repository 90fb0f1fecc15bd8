"""The text that --passes takes and --print-pipeline prints."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hlo_lit import FIXED_POINT, Pipeline, UsageError

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


@pytest.mark.parametrize(
    ("text", "steps"),
    [
        ("", []),
        (" \n\n", []),
        ("a", ["a"]),
        ("a,b-c,d_e", ["a", "b-c", "d_e"]),
        (" a ,\tb ", ["a", "b"]),
        ("a\n\nb,\nc,", ["a", "b", "c"]),
        ("a\r\nb\r\n", ["a", "b"]),
        ("a@2,a@10", ["a@2", "a@10"]),
        ("a{k=1 on},b@2 {\n x-y=z\n}", ["a{k=1 on=true}", "b@2{x_y=z}"]),
        ("a{}", ["a"]),
        ("a{k=1}*2", [Pipeline("a{k=1}", repeat=2)]),
        ("()", [Pipeline()]),
        ("(a,b),c", [Pipeline("a", "b"), "c"]),
        ("tidy(a)", [Pipeline("a", name="tidy")]),
        ("after layout (\n  a\n)", [Pipeline("a", name="after layout")]),
        ("a\n(b)", ["a", Pipeline("b")]),
        ("a*3", [Pipeline("a", repeat=3)]),
        ("a@2 *", [Pipeline("a@2", repeat=FIXED_POINT)]),
        ("(a,b)*", [Pipeline("a", "b", repeat=FIXED_POINT)]),
        ("(a)*<=25", [Pipeline("a", repeat=FIXED_POINT, at_most=25)]),
        ("x(a,y(b)*2)*3", [Pipeline("a", Pipeline("b", name="y", repeat=2), name="x", repeat=3)]),
    ],
)
def test_text_is_read_as(text, steps):
    assert Pipeline.parse(text).steps == steps


def test_text_is_printed_with_a_step_on_each_line():
    printed = str(Pipeline.parse("a,tidy(b@2,c*3)*<=5,(d)*"))
    assert printed == "a\ntidy(\n  b@2\n  (\n    c\n  )*3\n)*<=5\n(\n  d\n)*"


@pytest.mark.parametrize(
    ("text", "line", "column", "message"),
    [
        (",a", 1, 1, "give the name of a pass here"),
        ("a,,b", 1, 3, "give the name of a pass here"),
        ("a\n  *2", 2, 3, "give the name of a pass here"),
        ("a\n?b", 2, 1, "give the name of a pass here"),
        ("a,b)", 1, 4, "this ')' closes nothing"),
        ("(a\n)\n )", 3, 2, "this ')' closes nothing"),
        ("x(a,\n  b", 2, 4, "a '(' is not closed; add ')'"),
        ("(a) b", 1, 5, "put a comma between steps"),
        ("a\n(b)(c)", 2, 4, "put a comma between steps"),
        ("a*2*3", 1, 4, "put a comma between steps"),
        ("{k=1}", 1, 1, "give the name of a pass here"),
        ("(a){k=1}", 1, 4, "put a comma between steps"),
        ("a{k=1}@2", 1, 7, "put a comma between steps"),
        ("a*-1", 1, 3, "put a comma between steps"),
    ],
)
def test_error_gives_the_line_and_column(text, line, column, message):
    with pytest.raises(UsageError) as raised:
        Pipeline.parse(text)
    assert str(raised.value) == f"pipeline text, line {line}, column {column}: {message}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a@", "'a@' is not a pass"),
        ("a@0", "'a@0' is not a pass"),
        ("a@first", "'a@first' is not a pass"),
        ("a@1@2", "'a@1@2' is not a pass"),
        ("x@2(a)", "'x@2' cannot name a pipeline"),
        ("a{k=1", "the options of a are not closed"),
        ("a{k=1,l=2}", "'k=1,l=2' is not an option of a; write KEY=VALUE, with a space"),
        ("a{k = 1}", "'=' is not an option of a"),
        ("a{k-l=1 k_l=2}", "a has the option k_l twice"),
        ("a*0", "cannot repeat 0 times; give 1 to 10000"),
        ("a*<=0", "cannot repeat 0 times"),
        ("a*10001", "cannot repeat 10001 times"),
        ("a*<=10001", "cannot repeat 10001 times"),
        ("a*<=", "write *, *N or *<=N"),
        pytest.param("a*" + "9" * 5000, "write *, *N or *<=N", id="huge count"),
        pytest.param("(" * 33 + ")" * 33, "column 33: groups nest deeper than 32", id="deep"),
        pytest.param("(" * 5000, "groups nest deeper than 32", id="very deep"),
    ],
)
def test_bad_name_or_count_is_refused(text, message):
    with pytest.raises(UsageError) as raised:
        Pipeline.parse(text)
    assert message in str(raised.value)


def test_the_limits_themselves_are_allowed():
    assert Pipeline.parse("a*10000").steps == [Pipeline("a", repeat=10_000)]
    deepest = Pipeline("a")
    for _ in range(32):
        deepest = Pipeline(deepest)
    assert Pipeline.parse("(" * 32 + "a" + ")" * 32) == deepest


names = st.lists(st.text("ab_-.<=7é", min_size=1, max_size=4), min_size=1, max_size=2).map(" ".join)
passes = names | st.builds("{}@{}".format, names, st.integers(1, 999))
options = st.dictionaries(st.sampled_from(["k", "k_2"]), st.text("a1.-$", min_size=1, max_size=3))
passes |= st.builds(
    lambda step, given: f"{step}{{{' '.join(map('='.join, given.items()))}}}", passes, options
)
counts = st.integers(1, 10_000)
repeats = st.one_of(
    st.just({}),
    st.fixed_dictionaries({"repeat": counts}),
    st.fixed_dictionaries({"repeat": st.just(FIXED_POINT)}, optional={"at_most": counts}),
)


def groups(steps):
    return st.builds(
        lambda steps, name, repeat: Pipeline(*steps, name=name, **repeat),
        st.lists(steps, max_size=3),
        st.just("") | names,
        repeats,
    )


pipelines = st.lists(st.recursive(passes, groups, max_leaves=6), max_size=4).map(
    lambda steps: Pipeline(*steps)
)
pieces = st.sampled_from([*"ab,()*@?{=}012 \n\r\t\f\0²\N{LINE SEPARATOR}", "<=", "a(", ")*"])


@seeded
@given(pipelines)
def test_printed_text_is_read_back(pipeline):
    text = str(pipeline)
    assert Pipeline.parse(text) == pipeline
    assert Pipeline.parse(text.replace("(\n", "(").replace("\n", ",")) == pipeline


@settings(seeded, max_examples=500)
@given(st.text() | st.lists(pieces, max_size=12).map("".join))
def test_any_text_is_a_pipeline_or_a_usage_error(text):
    try:
        pipeline = Pipeline.parse(text)
    except UsageError:
        return
    assert Pipeline.parse(str(pipeline)) == pipeline
