"""`new` and `diff` on the stages between HLO and LLVM."""

import pytest
from helpers import DOUBLE_NEGATION

DOT = """\
HloModule m
ENTRY e {
  x = bf16[256,256] parameter(0)
  y = s8[256,256] parameter(1)
  wide = bf16[256,256] convert(y)
  ROOT product = bf16[256,256] dot(x, wide), lhs_contracting_dims={1}, rhs_contracting_dims={0}
}
"""
CASES = [
    (DOUBLE_NEGATION, ["--platform=cpu", "--stage=mlir"], ("sine", "cosine"), "math.sin"),
    *(
        pytest.param(
            DOT,
            ["--target=h100_sxm", f"--stage={each}"],
            ("bf16", "f16"),
            text,
            marks=pytest.mark.cuda,
        )
        for each, text in (("mlir", "xtile.extract"), ("ttir", "tt.dot"), ("ttgir", "ttg."))
    ),
]
each_case = pytest.mark.parametrize(("module", "flags", "change", "shown"), CASES, ids=lambda _: "")


@pytest.mark.slow
@each_case
@pytest.mark.parametrize("level", ["structure", "full"])
def test_new_pins_what_a_kernel_does(hlo_lit, run, tmp_path, level, module, flags, change, shown):
    (tmp_path / "in.hlo").write_text(module)
    hlo_lit("init", "suite")
    done = hlo_lit("new", "in.hlo", "-o", "suite/t.hlo", f"--level={level}", "--", *flags)
    assert done.returncode == 0, done.stderr
    test = tmp_path / "suite/t.hlo"
    checks, _, body = test.read_text().partition("\nHloModule")
    assert shown in checks
    test.write_text(f"{checks}\nHloModule{body.replace(*change)}")
    assert "CHECK" in run("lit", "-v", test).stdout.partition("error: ")[2]


@pytest.mark.slow
@each_case
def test_diff_sees_a_change_and_not_a_name(hlo_lit, tmp_path, module, flags, change, shown):
    renamed = module.replace("result", "outcome").replace("product", "outcome")
    for name, text in (("old", module), ("renamed", renamed), ("new", module.replace(*change))):
        (tmp_path / name).write_text(text)
    assert hlo_lit("diff", "old", "renamed", "--", *flags).returncode == 0
    changed = hlo_lit("diff", "old", "new", "--", *flags)
    assert changed.returncode == 1
    assert any(change[1][:3] in e for e in changed.stdout.split("\n") if e.startswith("+  "))
