"""What `upgrade` says of figures and times. The other release is this one, with a flag."""

import json
import re

import pytest
from helpers import write_suite

from hlo_lit.tools.commands import upgrade
from hlo_lit.tools.commands.upgrade import programs, upgrade_report

# algsimp removes the product with zero, which is all of the work.
WASTEFUL = """
HloModule m
ENTRY main {
  x = s32[256,256] parameter(0)
  zero = s32[] constant(0)
  zeros = s32[256,256] broadcast(zero), dimensions={}
  square = s32[256,256] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  ROOT none = s32[256,256] multiply(square, zeros)
}
"""
INFEED = """
HloModule m
ENTRY main {
  t = token[] after-all()
  ROOT i = (f32[4], token[]) infeed(t)
}
"""
RUN = "// RUN: hlo-opt %s --platform=cpu"


@pytest.fixture
def timed(monkeypatch, installed_as_any_release):
    """Release 2 has no algsimp. This gives the releases in the order that they were timed."""
    order = []

    def on_either(function):
        def measure(compile_):
            if function.__name__ == "seconds_of":
                order.append(compile_.release)
            flags = ["--xla_disable_hlo_passes=algsimp"] if compile_.release == "2" else []
            return function(compile_.with_flags(*flags))

        monkeypatch.setattr(programs, function.__name__, measure)

    on_either(programs.figures_of)
    on_either(programs.seconds_of)
    monkeypatch.setattr(programs, "ROUNDS", 2)
    nothing = {"flags": {"defaults": []}, "passes": {}}
    monkeypatch.setattr(upgrade, "_compilers", lambda *_: nothing)
    return order


def test_figures_move_with_or_without_a_limit(hlo_lit, tmp_path, timed):
    tests = {
        "limited.hlo": f"{RUN}\n{RUN} --expect='flops>=0'\n{WASTEFUL}",
        "split.hlo": f"{RUN} --split-input-file\n{INFEED}// -----\n{WASTEFUL}",
        "stopped.hlo": f"{RUN} --stop-after=dce\n{WASTEFUL}",
    }
    write_suite(tmp_path, tests)
    report = json.loads(hlo_lit("upgrade", "--from=1", "--to=2", "--json").stdout)
    assert [(each["name"], each["key"]) for each in report["budgets"]] == [("limited.hlo", "flops")]
    assert [
        (each["name"], each["key"], each["from"], each["to"], each["cause"])
        for each in report["figures"]
        if "matmul" in each["key"]
    ] == [
        ("limited.hlo", "int_matmul_flops", 0, 2 * 256**3, "XLA"),
        ("split.hlo", "int_matmul_flops in section 2", 0, 2 * 256**3, "XLA"),
    ]
    assert (report["times"], report["not_compared"], timed) == (None, [], [])
    assert "limited.hlo int_matmul_flops: 0 -> 33,554,432" in upgrade_report.text(report)


def test_programs_are_timed_in_turns(hlo_lit, tmp_path, timed):
    write_suite(tmp_path, {"t.hlo": f"{RUN} --split-input-file\n{WASTEFUL}// -----\n{INFEED}"})
    done = hlo_lit("upgrade", "--from=1", "--to=2", "--time")
    assert done.returncode == 0
    assert timed == ["1", "2", "2", "1", "1"]
    time = r"[\d.]+ ms \([\d.]+ to [\d.]+\)"
    assert re.search(rf"t.hlo in section 1: {time} -> {time}  \+[\d.]+% slower\n", done.stdout)
    assert re.search(r"t.hlo in section 2 \(time\): on 1, .* needs a host", done.stdout)
    assert done.stdout.endswith("--to 2 --time\n")


@pytest.mark.parametrize(
    ("new", "verdict"), [([4, 5, 6], "slower"), ([2.9, 50, 60], "unclear"), ([0.5] * 3, "faster")]
)
def test_a_difference_within_the_spread_gets_no_verdict(new, verdict):
    assert programs.compared([1, 2, 3], new)["verdict"] == verdict
