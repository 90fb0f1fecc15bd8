"""Plants faults whose pass is known in a larger module, and counts how often blame names it.

Each piece takes `p`, an f32[8,8], and gives `planted`. Needs the CUDA compiler.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

# Around the piece stands a layer of a network, which gives many other passes work.
MODULE = """
HloModule planted

plus {
  l = f32[] parameter(0)
  r = f32[] parameter(1)
  ROOT s = f32[] add(l, r)
}

rectify {
  v = f32[64,32] parameter(0)
  zero = f32[] constant(0)
  zeros = f32[64,32] broadcast(zero), dimensions={}
  ROOT m = f32[64,32] maximum(v, zeros)
}
COMPUTATIONS
ENTRY main {
  p = f32[8,8] parameter(0)
  x = f32[64,128] parameter(1)
  w = f32[128,32] parameter(2)
  ones = f32[] constant(1)
  scale = f32[64,128] broadcast(ones), dimensions={}
  scaled = f32[64,128] multiply(x, scale)
  h = f32[64,32] dot(scaled, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  a = f32[64,32] call(h), to_apply=rectify
  e = f32[64,32] exponential(a)
  again = f32[64,32] exponential(a)
  both = f32[64,32] add(e, again)
  nothing = f32[] constant(0)
  layer = f32[64] reduce(both, nothing), dimensions={1}, to_apply=plus
PIECE
  ROOT result = tuple(planted, layer)
}
"""

LOOP = """
body {
  state = (s32[], f32[8,8]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  v = f32[8,8] get-tuple-element(state), index=1
  one = s32[] constant(1)
  ROOT next = tuple(add(i, one), sine(v))
}

once {
  state = (s32[], f32[8,8]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  one = s32[] constant(1)
  ROOT go = pred[] compare(i, one), direction=LT
}
"""

HALF_SUM = """
half_plus {
  l = bf16[] parameter(0)
  r = bf16[] parameter(1)
  ROOT s = bf16[] add(l, r)
}
"""

THIRD = """three = f32[] constant(3)
threes = f32[8,8] broadcast(three), dimensions={}
planted = f32[8,8] divide(p, threes)"""


class Case(NamedTuple):
    culprit: str
    piece: str
    condition: str  # Words for blame, then for hlo-opt. CHECKS is a file of `checks`.
    checks: str = ""
    computations: str = ""


CHECK_CPU = "--check CHECKS -- --platform=cpu"
CASES = [
    Case("algsimp", THIRD, f"{CHECK_CPU} --stage=llvm-before-optimizations", "CHECK: fdiv"),
    Case("cse", "planted = f32[8,8] atan2(sine(p), sine(p))", CHECK_CPU, "CHECK-COUNT-2: sine("),
    Case(
        "constant_folding",
        "six = s32[] constant(6)\nplanted = s32[] popcnt(six)",
        CHECK_CPU,
        "CHECK: popcnt(",
    ),
    Case("logistic-expander", "planted = f32[8,8] logistic(p)", CHECK_CPU, "CHECK: logistic("),
    Case(
        "simplify-while-loops",
        "first = s32[] constant(0)\nstart = tuple(first, p)\n"
        "planted = (s32[], f32[8,8]) while(start), condition=once, body=body",
        CHECK_CPU,
        "CHECK: while(",
        LOOP,
    ),
    Case("copy-insertion", "planted = tuple(p, p)", "--expect copies==0 -- --platform=cpu"),
    Case(
        "layout-assignment",
        "turned = f32[8,8] transpose(p), dimensions={1,0}\n"
        'planted = f32[8,8] custom-call(turned), custom_call_target="f"',
        "--matches CHECKS -- --platform=cpu",
        "CHECK: f32[8,8]{0,1} {{transpose|bitcast}}(",
    ),
    Case(
        "unstable-reduction-detector",
        "half = bf16[8,8] convert(p)\nnone = bf16[] constant(0)\n"
        "planted = bf16[8] reduce(half, none), dimensions={0}, to_apply=half_plus",
        "--error -- --platform=gpu --xla_detect_unstable_reductions=fail",
        computations=HALF_SUM,
    ),
    Case(
        "simplify-fp-conversions",
        "half = bf16[8,8] convert(p)\nplanted = f32[8,8] convert(half)",
        "--check CHECKS -- --platform=gpu --stage=ptx",
        "CHECK: cvt.rn.bf16",
    ),
    Case(
        "cublas-gemm-rewriter",
        "z = c64[8,8] complex(p, p)\n"
        "planted = c64[8,8] dot(z, z), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
        "--matches CHECKS -- --platform=gpu",
        'CHECK: c64{{.*}}custom_call_target="__cublas',
    ),
]


def blame(case: Case, folder: Path) -> str:
    module, checks = folder / "planted.hlo", folder / "checks"
    text = MODULE.replace("COMPUTATIONS", case.computations).replace("PIECE", case.piece)
    module.write_text(text)
    checks.write_text(case.checks)
    words = [str(checks) if each == "CHECKS" else each for each in case.condition.split()]
    command = [str(Path(sys.executable).with_name("hlo-lit")), "blame", str(module), "--json"]
    done = subprocess.run([*command, *words], stdout=subprocess.PIPE)
    report = json.loads(done.stdout or '{"pass": null, "remedies": []}')
    remedy = next((each["xla_flags"] for each in report["remedies"]), "no remedy")
    print(f"{case.culprit:<30}{report['pass']!s:<30}{remedy}", flush=True)
    return str(report["pass"])


def main() -> int:
    cases = [each for each in CASES if each.culprit in sys.argv[1:]] or CASES
    print(f"{'Planted':<30}{'Blamed':<30}First remedy")
    with tempfile.TemporaryDirectory() as folder:
        right = sum(blame(case, Path(folder)) == case.culprit for case in cases)
    print(f"{right} of {len(cases)} right")
    return right != len(cases)


if __name__ == "__main__":
    sys.exit(main())
