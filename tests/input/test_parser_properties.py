"""Properties of the parsers of input text, XLA_FLAGS, the command line and features."""

import contextlib
import operator
import re
from unittest import mock

import pytest
from helpers import ADD
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hlo_lit._base.errors import CompileError, UsageError
from hlo_lit._base.section import Section
from hlo_lit._hlo import syntax
from hlo_lit._input import source
from hlo_lit._request import debug_flags
from hlo_lit._request.settings import parse
from hlo_lit._resolve import Input, resolve
from hlo_lit.testing._lit.features import is_near_miss, undeclared, version_ranges

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=12).map("".join)


lines = made_of("x", " ", "\t", "{", "}", "=", "é", "\f", "\N{LINE SEPARATOR}", "// note")
line_ends = st.sampled_from(["\n", "\r\n", "\r"])
log_prefixes = st.sampled_from(
    [
        "",
        "I0101 10:00:00.000001    77 service.cc:10] ",
        "E0000 00:00:1735689600.123456 1234567 hlo_module.cc:896] ",
        "2024-01-01 10:00:00.000001: W tensorflow/compiler/xla/x.cc:98] ",
    ]
)


def sections(text, split):
    return source.sections(text.encode(), "in.hlo", "hlo", split)


@seeded
@given(st.lists(lines, min_size=1), st.booleans(), line_ends, log_prefixes)
def test_cleaning_gives_back_the_original_lines(original, bom, end, prefix):
    text = "\N{BYTE ORDER MARK}" * bom + end.join(prefix + line for line in original)
    [section] = sections(text, split=False)
    assert section.data.decode() == "\n".join(original)


@seeded
@given(st.lists(st.lists(lines, max_size=4), min_size=1, max_size=5), line_ends, log_prefixes)
def test_every_line_of_a_section_is_located_in_the_whole_file(parts, end, prefix):
    whole = [line for part in parts for line in ["// -----", *part]][1:]
    found = sections("".join(prefix + line + end for line in whole), split=True)
    assert [each.data.decode().split("\n")[:-1] for each in found] == parts
    numbers = [
        section.locate(index + 1)
        for section, part in zip(found, parts, strict=True)
        for index in range(len(part))
    ]
    assert numbers == [f"in.hlo:{n}" for n, line in enumerate(whole, 1) if line != "// -----"]


@seeded
@given(
    st.binary()
    | made_of(
        *("HloModule m", "ENTRY e {", "}", "// -----", "// ---", "/*", "*/", '"', "\\", "\\n"),
        *("\n", "\r", "\0", "```", "constant({...})", "\N{NO-BREAK SPACE}"),
    ).map(str.encode),
    st.booleans(),
)
def test_any_bytes_are_accepted_or_refused_at_a_place_in_the_file(data, split):
    messages = []
    try:
        for section in source.sections(data, "in.hlo", "hlo", split):
            syntax.review(section, messages.append)
    except CompileError as error:
        messages = [str(error)]
    for message in messages:
        line = re.match(r"in\.hlo(?::(\d+))?: ", message)[1]
        assert 1 <= int(line or 1) <= len(data.splitlines()) + 1


@seeded
@given(made_of("HloModule x ", "\\n", "\N{NO-BREAK SPACE}", "constant({...})", '"', "/* ", "//"))
def test_review_looks_past_comments_and_strings(text):
    quoted = text.replace("\\", "\\\\").replace('"', '\\"')
    module = ADD.replace("(a, b)", f'(a, b), metadata={{op_name="{quoted}"}}')
    [section] = sections(f"// {text}\n/*\n{text} */\n{module}", split=False)
    assert syntax.review(section, pytest.fail) == section.data


@seeded
@given(made_of('"', "\\", "\n", "//", "/*", "*/", "HloModule m", " ", "(", ")"), st.integers(1, 8))
def test_text_is_reviewed_the_same_wherever_its_pieces_end(text, piece):
    def verdict():
        section = Section("in.hlo", "hlo", f"HloModule m\n{text}".encode())
        try:
            return syntax.review(section, pytest.fail)
        except CompileError as error:
            return str(error)

    with mock.patch.object(syntax, "MAX_NESTING", 2):
        whole = verdict()
        with mock.patch.object(syntax, "_PIECE", piece):
            assert verdict() == whole


flag_names = st.sampled_from(["--xla_dump_to", "--xla_gpu_ftz", "--xla_cpu_use_xnn2"])
flag_values = made_of("a", "1", " ", "\n", "'", '"', "\\", "=", ",", "--", "é")


@st.composite
def spelled_flags(draw):
    """A flag as XLA should get it, and one way to write it in XLA_FLAGS."""
    name, value = draw(flag_names), draw(st.none() | flag_values)
    if value is None:
        return name, name
    spellings = ['"' + re.sub(r'(["\\])', r"\\\1", value) + '"']
    if "'" not in value:
        spellings.append(f"'{value}'")
    if not re.search(r"""^['"]|\s""", value):
        spellings.append(value)
    return f"{name}={value}", f"{name}={draw(st.sampled_from(spellings))}"


@seeded
@given(st.lists(spelled_flags(), max_size=5), st.sampled_from([" ", "\n", " \t "]))
def test_xla_flags_split_into_the_flags_that_were_written(flags, gap):
    text = gap + gap.join(written for _, written in flags) + gap
    assert debug_flags.split_environment(text) == [flag for flag, _ in flags]


@seeded
@given(spelled_flags(), st.sampled_from(["dumps", "xla_gpu_ftz=1", "-v", "#"]), spelled_flags())
def test_stray_word_in_xla_flags_is_refused(before, word, after):
    with pytest.raises(UsageError, match=f"'{word}' is not a flag"):
        debug_flags.split_environment(f"{before[1]} {word} {after[1]}")


file_names = st.sampled_from(["-", "a.hlo", "o=x", "xla_dump.txt", "a --b"])
BOOLEANS = {"": True, "=true": True, "=TRUE": True, "=1": True, "=False": False, "=0": False}


@seeded
@given(
    st.lists(
        st.tuples(st.just("input"), file_names)
        | st.tuples(st.just("xla"), spelled_flags().map(operator.itemgetter(0)))
        | st.tuples(st.sampled_from(["o", "stage"]), flag_values.filter(bool))
        | st.tuples(st.just("emit-proto"), st.sampled_from(sorted(BOOLEANS))),
        max_size=8,
    ),
    st.lists(st.sampled_from(["--", "--help", "--xla_gpu_ftz", "-x"]), max_size=2),
)
def test_arguments_are_sorted_by_kind_and_the_last_option_wins(words, after_dashes):
    forms = {"o": "--o={}", "stage": "--stage={}", "emit-proto": "--emit-proto{}"}
    arguments = [forms.get(kind, "{}").format(value) for kind, value in words]
    line = parse([*arguments, "--", *after_dashes])
    assert line.inputs == [value for kind, value in words if kind == "input"] + after_dashes
    assert line.flags == [value for kind, value in words if kind == "xla"]
    last = dict(words)
    assert (line.options.get("o"), line.options.get("stage")) == (last.get("o"), last.get("stage"))
    assert bool(line.options.get("emit-proto")) == BOOLEANS[last.get("emit-proto", "=0")]
    assert not line.options.get("help")


@seeded
@given(
    st.sampled_from(["", "-", "--", "---"]),
    st.sampled_from(["", "v", "vmodule", "minloglevel", "timeout", "help", "xla_", "zzz"]),
    st.sampled_from(["", "="]),
    made_of("1", "-", "=", ",", ".", "e", "nan", "inf", "true", "\N{SUPERSCRIPT TWO}", " "),
)
@example("--", "timeout", "=", "nan")
@example("--", "v", "=", "\N{SUPERSCRIPT TWO}")
def test_any_argument_gives_sound_settings_or_a_usage_error(dashes, name, equals, value):
    with contextlib.suppress(UsageError):
        line = parse([dashes + name + equals + value])
        compile_ = resolve(Input(), line, environment={})
        assert compile_.timeout is None or compile_.timeout > 0
        logging = compile_.logging
        assert logging.min_severity in range(4)
        assert 0 <= logging.v < 2**31


releases = st.lists(st.sampled_from([0, 1, 2, 9, 10, 11]), min_size=1, max_size=3).map(tuple)
COMPARISONS = ("lt", "le", "eq", "ge", "gt")


def dotted(release):
    return ".".join(map(str, release))


@seeded
@given(releases, st.sampled_from(["", ".dev20260101", "rc1", "+local"]), releases)
@example((0, 11, 2), "", (0, 11))
@example((0, 10, 2), "", (0, 9, 9))
def test_versions_compare_as_numbers_as_far_as_the_feature_goes(installed, suffix, bound):
    difference = next((a - b for a, b in zip((*installed, 0, 0), bound, strict=False) if a != b), 0)
    features = {each: f"jaxlib-{each}-{dotted(bound)}" for each in COMPARISONS}
    text = f"// REQUIRES: ({' || '.join(features.values())}), cuda-plugin-ge-0\n"
    holding = version_ranges(text, {"jaxlib": dotted(installed) + suffix})
    assert holding == {
        features[each] for each in features if getattr(operator, each)(difference, 0)
    }


@seeded
@given(st.sampled_from(["jaxlib", "cuda-plugin"]), st.sampled_from(COMPARISONS), releases)
def test_near_misses_of_a_feature_are_told_from_it(component, comparison, bound):
    right = f"{component}-{comparison}-{dotted(bound)}"
    wrong = [right.upper(), f"{right}.", f"{right}rc1", right.replace(f"-{comparison}-", "-")]
    test = mock.Mock(getSourcePath=lambda: "/t.hlo")
    test.config.available_features, test.suite.source_root = set(), "/"
    strange = undeclared([right, "cpu", "cuda", "gpu", "my-own", *wrong], test)
    assert strange == ["my-own", *wrong]
    assert list(filter(is_near_miss, strange)) == wrong
    assert version_ranges(" ".join(wrong), {component: dotted(bound)}) == set()
