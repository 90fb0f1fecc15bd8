"""blame, reduce and releases follow a wrong kernel of XLA's, and a bad access in one."""

import json

import pytest
from helpers import write_suite
from verdicts import entry

from hlo_lit.tools import main
from hlo_lit.tools._culprit.evidence import Inquiry
from hlo_lit.tools._predicates import conditions
from hlo_lit.tools._predicates.on_tests import LitTest

pytestmark = pytest.mark.cuda

# XLA gives each one-bit element a byte, past the end of the result. With one element there is
# room, and another fault shows: a fraction becomes -1.
ONE_BIT = entry("""
  x = f16[8] parameter(0)
  y = f32[8] parameter(1)
  flipped = f16[8] negate(x)
  bits = s1[8] convert(flipped), metadata={source_file="model.py" source_line=9}
  squares = f32[8] multiply(y, y)
  ROOT both = (s1[8], f32[8]) tuple(bits, squares)
""")
CONDITION = ["--json", "--wrong-result", "--values=signed", "--", "--platform=cuda"]
BAD_ACCESS = "wrong result from code generation: out-of-bounds"


@pytest.fixture(autouse=True)
def _module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(conditions, "REPEATS", 1)
    (tmp_path / "m.hlo").write_text(ONE_BIT)


def test_reduce_does_not_slip_from_a_bad_access_to_a_wrong_value(capsys):
    assert main(["reduce", "m.hlo", "-o", "small.hlo", *CONDITION]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["instructions"] == 2
    assert "writes" in report["headline"] and "which has 1" in report["headline"]


@pytest.mark.usefixtures("installed_as_any_release")
def test_releases_shows_the_access_and_its_python_line(capsys):
    main(["releases", "m.hlo", "--from=1", *CONDITION])
    [[row]] = (each["releases"] for each in json.loads(capsys.readouterr().out)["subjects"])
    assert (row["verdict"], row["signature"]) == ("bad", BAD_ACCESS)
    assert "line " in row["headline"] and row["headline"].endswith("(model.py:9)")


@pytest.mark.parametrize(
    ("body", "argument", "name", "evidence"),
    [
        ("s1[1] convert(f16[1] parameter(0))", "-0.5", None, "go wrong in code generation"),
        (
            "f32[1] convert(bf16[1] convert(f32[1] parameter(0)))",
            "0.1 --rtol=0",
            "simplify-fp-conversions",
            "right before it, and wrong after it",
        ),
    ],
    ids=["a kernel", "a pass"],
)
def test_blame_follows_the_values_of_a_tests_run_line(tmp_path, body, argument, name, evidence):
    line = f"// RUN: hlo-lit run %s --argument 0={argument} -- --platform=cuda\n"
    write_suite(tmp_path, {"t.hlo": line + entry(f"ROOT y = {body}")})
    test = LitTest("t.hlo", None)
    culprit = Inquiry(test, test.attempt(), 1, tmp_path).culprit()
    assert (culprit.name, culprit.direct) == (name, True)
    assert evidence in culprit.evidence
