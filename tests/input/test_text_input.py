"""HLO text as users bring it: from editors, logs, dumps and bug reports, whole or split."""

import re
from pathlib import Path

import pytest
from helpers import ADD, DOUBLE_NEGATION, error_of, output_of

INPUTS = Path(__file__).parents[1] / "inputs"
CPU = "--platform=cpu"
SPLIT = "--split-input-file"

BAD_SYNTAX = ADD.replace("add(a, b)", "add(a, nobody)")  # On line 6.
BAD_SHAPE = ADD.replace("c = f32[4]", "c = f32[5]")


@pytest.fixture(scope="module")
def clean(hlo_opt):
    return output_of(hlo_opt(CPU, stdin=ADD))


@pytest.mark.parametrize("name", ["fenced", "log-glog", "log-tf", "operand-shapes"])
def test_pasted_module_gives_the_clean_result(hlo_opt, clean, name):
    assert output_of(hlo_opt(CPU, INPUTS / f"{name}.txt")) == clean


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("\N{BYTE ORDER MARK}" + ADD, id="bom"),
        pytest.param(ADD.replace("\n", "\r\n"), id="crlf"),
        pytest.param(ADD.replace("ENTRY", "\x1b[1;31mENTRY\x1b[0m"), id="colours"),
        pytest.param(f"It's slow:\n```python\nf(x)\n```\n```hlo\n{ADD}```\nWhy?", id="report"),
        pytest.param(f"// HloModule n\\n\N{NO-BREAK SPACE}\n/*\nHloModule o */{ADD}", id="comment"),
    ],
)
def test_edited_module_gives_the_clean_result(hlo_opt, clean, text):
    assert output_of(hlo_opt(CPU, stdin=text)) == clean


@pytest.mark.parametrize(
    "name", ["no-header", "no-entry", "old-metadata", "old-config-string", "dangling-frame-id"]
)
def test_other_spelling_gives_the_clean_program(hlo_opt, clean, name):
    def program(output):
        """Without the module's name and the annotations that the input carried."""
        output = re.sub(r"^HloModule \w+", "", output)
        return re.sub(r", (metadata|backend_config)=\{[^}]*\}", "", output)

    assert program(output_of(hlo_opt(CPU, INPUTS / f"{name}.txt"))) == program(clean)


@pytest.mark.parametrize(
    ("name", "operation"),
    [("lowered-hlo", " sine("), ("mesh-groups", " all-gather(")],
)
def test_module_from_jax_compiles(hlo_opt, name, operation):
    assert operation in output_of(hlo_opt(CPU, INPUTS / f"{name}.txt"))


def test_tpu_layouts_are_dropped_with_a_warning_unless_passes_are_named(hlo_opt, clean):
    result = hlo_opt(CPU, "tpu-layout.txt", cwd=INPUTS)
    assert result.stdout == clean
    assert result.stderr.startswith(
        "hlo-opt: warning: tpu-layout.txt:6: ':T(128)S(3)' is part of a"
    )
    assert "{0:T(128)S(3)}" in output_of(hlo_opt(CPU, "--passes=dce", INPUTS / "tpu-layout.txt"))


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        pytest.param(
            BAD_SYNTAX.replace("  ROOT", "\t/*é*/ ROOT"),
            [
                "<stdin>:6:31: instruction does not exist: nobody",
                "\t/*é*/ ROOT c = f32[4] add(a, nobody)",
                "\t" + " " * 29 + "^",
            ],
            id="one-error-of-four",
        ),
        pytest.param(
            "ENTRY e { a = f32[] parameter(x) }",
            ["<stdin>:1:31: expects integer", "ENTRY e { a = f32[] parameter(x) }", " " * 30 + "^"],
            id="first-line",
        ),
        pytest.param(
            ADD.replace("}", "\n"),
            [
                "<stdin>:6:28: the text ends before the module does (expects name); "
                "is it cut short?",
                "  ROOT c = f32[4] add(a, b)",
                " " * 27 + "^",
            ],
            id="cut-short",
        ),
    ],
)
def test_parse_error_is_a_place_a_line_and_a_caret(hlo_opt, text, lines):
    assert error_of(hlo_opt(CPU, stdin=text)).split("\n") == lines


def test_parse_error_quotes_only_the_near_part_of_a_long_line(hlo_opt):
    text = f"ENTRY e {{\n c = s32[9001] constant({{{'1, ' * 4500}?{', 1' * 4500}}})\n}}"
    first, line, caret = error_of(hlo_opt(CPU, stdin=text)).split("\n")
    assert first.startswith("<stdin>:2:13526: ")
    assert len(line) < 130
    assert line[caret.index("^")] == "?"


def test_folder_is_refused(hlo_opt, tmp_path):
    assert error_of(hlo_opt(CPU, tmp_path)).startswith(f"{tmp_path} is a folder with no")


@pytest.mark.parametrize(
    ("name", "line"), [("elided", 6), ("dump-before", 22), ("compiled-as-text", 28)]
)
def test_elided_constant_compiles_with_a_warning(hlo_opt, name, line):
    result = hlo_opt(CPU, f"{name}.txt", cwd=INPUTS)
    assert result.returncode == 0
    assert "\nENTRY " in result.stdout
    [warning] = result.stderr.splitlines()
    assert warning.startswith(f"hlo-opt: warning: {name}.txt:{line}: ")
    assert "invents" in warning
    assert "--xla_dump_large_constants" in warning


@pytest.mark.parametrize(
    ("name", "place", "cause"),
    [
        ("wrong-shape", ":", "shape equal to f32[4], actual shape is f32[5]"),
        ("two-modules", ":8:", "with '// -----' and pass --split-input-file"),
        ("nbsp", ":4:", "no-break space"),
        ("escaped-newlines", ":", "line ends are written as \\n"),
        ("bare-instructions", ":1:", "put bare instructions in 'ENTRY main { }'"),
        ("old-opcode", ":6:20:", "old XLA releases; write compare(...), direction=LT"),
        ("old-typed-literal", ":6:28:", "old XLA releases repeat a literal's shape"),
    ],
)
def test_unusable_file_is_refused_with_its_cause(hlo_opt, name, place, cause):
    message = error_of(hlo_opt(CPU, f"{name}.txt", cwd=INPUTS))
    assert message.startswith(f"{name}.txt{place} ")
    assert cause in message
    assert "single HloInstruction" not in message


@pytest.mark.parametrize(
    ("data", "message"),
    [
        pytest.param(b"", "in.hlo: there is no HLO here", id="empty"),
        pytest.param(b"// RUN: true\n", "in.hlo: there is no HLO here", id="comments"),
        pytest.param(b"\n\n// caf\xe9\n", "in.hlo:3: this is not UTF-8 text", id="latin-1"),
        pytest.param(b"\xef\xbb\xbf\n\n\xe9", "in.hlo:3: this is not UTF-8", id="bom-latin-1"),
        pytest.param(ADD.encode("utf-16"), "save it as UTF-8", id="utf-16"),
        pytest.param(ADD.encode() + b"\0junk", "in.hlo:8: this holds NUL bytes", id="nul"),
        pytest.param(ADD.encode()[:-10], "in.hlo:6:", id="cut-short"),
        pytest.param(f"```\r\n{BAD_SYNTAX}```".encode(), "in.hlo:7:", id="fenced-error"),
    ],
)
def test_unusable_bytes_are_refused(hlo_opt, tmp_path, data, message):
    (tmp_path / "in.hlo").write_bytes(data)
    assert message in error_of(hlo_opt(CPU, "in.hlo", cwd=tmp_path))


def test_input_is_verified_even_when_no_pass_runs(hlo_opt, platform):
    scheduled = BAD_SHAPE.replace("HloModule m", "HloModule m, is_scheduled=true")
    assert "actual shape is f32[5]" in error_of(hlo_opt(f"--platform={platform}", stdin=scheduled))


def test_split_input_gives_each_result_in_order(hlo_opt, platform):
    option = f"--platform={platform}"
    first, second = (output_of(hlo_opt(option, stdin=text)) for text in (ADD, DOUBLE_NEGATION))
    together = output_of(hlo_opt(option, SPLIT, stdin=f"{ADD}// -----\n{DOUBLE_NEGATION}"))
    assert together == first.removesuffix("\n") + second


@pytest.mark.parametrize(
    ("text", "start"),
    [
        pytest.param(f"{BAD_SYNTAX}// -----\n{ADD}", "<stdin>:6:", id="first"),
        pytest.param(f"{ADD}// -----\n{ADD}// -----\n{BAD_SYNTAX}", "<stdin>:22:", id="third"),
        pytest.param(f"{ADD}// -----\n{BAD_SHAPE}", "<stdin>:9: section 2: invalid", id="shape"),
        pytest.param(f"{ADD}// -----\n", "<stdin>:9: section 2: there is no HLO", id="empty"),
        pytest.param(f"{ADD}// ----\n{ADD}", "<stdin>:8: '// ----' is almost a", id="near-miss"),
    ],
)
def test_split_input_counts_lines_in_the_whole_file(hlo_opt, text, start):
    assert error_of(hlo_opt(CPU, SPLIT, stdin=text)).startswith(start)


def test_separator_without_the_option_is_refused(hlo_opt):
    message = error_of(hlo_opt(CPU, stdin=f"{ADD}// -----\n{ADD}"))
    assert message.startswith("<stdin>:8: ")
    assert "pass --split-input-file" in message
