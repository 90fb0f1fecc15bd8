"""The opcodes whose work XLA's cost model knows, by xla/service/hlo_cost_analysis.cc.

It takes any other for free, as it does a batch norm, so any other makes a cost a lower bound.
"""

# What these cost is what their computations cost.
CALLERS = ("while", "conditional", "call", "async-start")

_ELEMENTWISE = """abs acos acosh add and asin asinh atan2 atanh bitcast-convert cbrt ceil clamp
    compare complex convert cosine cosh count-leading-zeros divide erf exp2 exponential
    exponential-minus-one floor fma imag is-finite log log2 log-plus-one logistic maximum minimum
    mulhi multiply negate not or popcnt power real reduce-precision remainder round-nearest-afz
    round-nearest-even rsqrt select shift-left shift-right-arithmetic shift-right-logical sign sine
    sinh sqrt stochastic-convert subtract tan tanh xor"""
_MOVE = """add-dependency after-all bitcast broadcast concatenate constant copy copy-done copy-start
    domain dynamic-reshape dynamic-slice dynamic-update-slice gather get-dimension-size
    get-tuple-element iota opt-barrier pad parameter partition-id replica-id reshape reverse
    rng-get-and-update-state set-dimension-size slice topk transpose tuple"""
_COMMUNICATE = """all-gather all-gather-done all-gather-start all-reduce all-reduce-done
    all-reduce-start all-to-all async-done async-update collective-broadcast collective-permute
    collective-permute-done collective-permute-start infeed outfeed ragged-all-to-all recv recv-done
    reduce-scatter send send-done"""
_COMPUTE = """cholesky convolution dot fft fusion map reduce reduce-window rng rng-bit-generator
    scaled-dot scatter select-and-scatter sort triangular-solve"""

PRICED = frozenset((*CALLERS, *" ".join([_ELEMENTWISE, _MOVE, _COMMUNICATE, _COMPUTE]).split()))
# The model's answer for each of these is missing or wrong.
_UNPRICED = "batch-norm-grad batch-norm-inference batch-norm-training custom-call ragged-dot scan"
KNOWN = PRICED.union(_UNPRICED.split())
# These call nothing, and count in no figure but the cost. A multiply may be part of a matmul.
ONLY_COSTED = frozenset(f"{_ELEMENTWISE} {_MOVE}".split()) - {
    *("copy", "copy-start", "transpose", "multiply")
}
