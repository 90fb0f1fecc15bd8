"""The limits on input, and text on which our parsers once stalled or raised an exception."""

import contextlib
import os
import signal

import pytest
from helpers import error_of, output_of

from hlo_lit import CompileError, Error, Pipeline
from hlo_lit._hlo import hlo_text
from hlo_lit._hlo.shardings import shardy_meshes
from hlo_lit._input import source
from hlo_lit._request import budget, device_options
from hlo_lit.testing._filecheck.fallback import _review
from hlo_lit.testing._lit import format
from hlo_lit.testing._model import LitFile

READ = "--platform=transforms"


def nested_hlo(depth):
    return f"HloModule m\nENTRY e {{\n  x = {'(' * depth}f32[]{')' * depth} parameter(0)\n}}\n"


def nested_stablehlo(depth):
    shape = f"{'tuple<' * depth}tensor<f32>{'>' * depth}"
    return f"module @m {{\n\nfunc.func @main(%x: {shape}) -> () {{ return }}\n}}\n"


@pytest.mark.parametrize("nested", [nested_hlo, nested_stablehlo])
def test_nesting_past_the_limit_is_refused(hlo_opt, nested):
    assert error_of(hlo_opt(READ, stdin=nested(200_000))) == (
        "<stdin>:3: brackets nest deeper than the limit of 1000; close them, or flatten the module"
    )


def test_nesting_up_to_the_limit_is_read_and_strings_do_not_count(hlo_opt):
    text = nested_hlo(998).replace("(0)", f'(0), metadata={{op_name="{"(" * 2000}"}}')
    assert "(" * 998 + "f32[]" in output_of(hlo_opt(READ, stdin=text))


def test_file_past_the_limit_is_refused_unread(hlo_opt, add_file):
    os.truncate(add_file, 2**31)
    assert "is over the limit of 2 GiB" in error_of(hlo_opt(READ, add_file))


def clean_up(text):
    return source.sections(text.encode(), "input", "hlo", split=False)


def shardings(text):
    return {mesh.sizes for mesh in shardy_meshes(text)}


def fallback(text):
    return _review(text, "test", ["CHECK"])


def misread(text):
    return format._refuse_what_lit_would_misread(LitFile(text), text.encode())


# A parser, and the start, the repeated middle and the end of its input.
STALLS = [
    (Pipeline.parse, "a", " ", ""),
    (budget.parse, "copies==0", " ", "!"),
    (device_options.parse_assignment, "[", "[0] ", "!"),
    (clean_up, "```", " ", "!"),
    (shardings, "", "mesh<[", ""),
    (misread, "", "RUN:", ""),
    (lambda text: LitFile(text).features(), "RUN: ", "%if ", ""),
    (lambda text: LitFile(text).features(), "REQUIRES: ", "{{", ""),
    (lambda text: LitFile(text).keywords(), "XFAIL-REASON: a", " ", "b"),
    (lambda text: LitFile(text).rows(), "// MATRIX: A --b\n", "RUN:", "\nRUN: %{options}"),
    (fallback, "CHECK: ", "{{a", ""),
    (fallback, "CHECK: ", "RUN", ""),
    (fallback, "", "CHECK{", ""),
    (hlo_text.parse, "HloModule m\ne (", "-> ", ""),
    (hlo_text.parse, 'HloModule m, a="', '\\"', ""),
    (hlo_text.parse, "HloModule m\ne {\n  x = f32[] add(", "/* ", ")\n}"),
]


@pytest.mark.parametrize(("parse", "start", "middle", "end"), STALLS)
def test_repeated_text_does_not_stall_a_parser(parse, start, middle, end):
    # In linear time these take a moment, and in quadratic time many minutes.
    previous = signal.signal(signal.SIGVTALRM, lambda *_: pytest.fail("it has stalled"))
    signal.setitimer(signal.ITIMER_VIRTUAL, 20)
    try:
        with contextlib.suppress(Error):
            parse(start + middle * 400_000 + end)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def test_string_that_is_nearly_a_sharding_names_no_devices():
    assert shardings(f'mesh<["x"=,1]> mesh<["x"={"9" * 5000}]>') == {()}


def test_printed_computation_needs_an_instruction():
    with pytest.raises(CompileError, match="should have an instruction"):
        hlo_text.parse("HloModule m\n\nENTRY main {\n}\n")


def test_tuples_too_deep_to_measure_are_refused(hlo_opt):
    module = f"ENTRY e {{\n ROOT x = {'(' * 120}f32[]{')' * 120} parameter(0)\n}}"
    message = error_of(hlo_opt("--platform=cpu", "--stage=stats", stdin=module))
    assert "tuples nest too deeply" in message
