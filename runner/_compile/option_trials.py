"""For passes whose class starts with plain members: a trial that shows where those are.

The pass must change the trial's module while every member has the first of its two values, and
must leave it alone when any one has the second. No layout is trusted until it has done both.
"""

from typing import NamedTuple

from ..native.xla.members import BOOL, INT64, Value


class OptionTrial(NamedTuple):
    module: bytes
    members: dict[str, tuple[Value, Value]]  # In the order of the class.

    def types(self) -> dict[str, str]:
        return {
            key: BOOL if isinstance(values[0], bool) else INT64
            for key, values in self.members.items()
        }


_ON, _OFF = (True, False), (False, True)
_THRESHOLDS = {"combine_threshold_in_bytes": (1024, 1), "combine_threshold_count": (2, 1)}
_SUM = "sum { ROOT s = f32[] add(f32[] parameter(0), f32[] parameter(1)) }\n"


def _entry(body: str, computations: str = _SUM) -> bytes:
    return f"HloModule trial, replica_count=2\n{computations} ENTRY main {{ {body} }}".encode()


def _in_a_loop(first: str, second: str) -> bytes:
    """Two instructions that read `x` and `y` in the body of a loop."""
    state = "(f32[2,2], f32[2,2])"
    return _entry(
        f"ROOT w = {state} while({state} parameter(0)), condition=forever, body=body",
        f"""{_SUM}
        forever {{ p = {state} parameter(0) ROOT c = pred[] constant(true) }}
        body {{
          ROOT p = {state} parameter(0)
          x = f32[2,2] get-tuple-element(p), index=0
          y = f32[2,2] get-tuple-element(p), index=1
          a = {first}
          b = {second}
        }}""",
    )


_ALL_GATHER = OptionTrial(
    _in_a_loop(
        "f32[4,2] all-gather(x), replica_groups={{0,1}}, dimensions={0}",
        "s32[2,4] all-gather(s32[2,2] convert(y)), replica_groups={{0,1}}, dimensions={1}",
    ),
    {
        **_THRESHOLDS,
        "combine_by_dim": _OFF,
        "combine_different_dtypes": _ON,
        "combine_while_loops": _ON,
    },
)
_REDUCE_SCATTER = OptionTrial(
    _in_a_loop(
        "f32[1,2] reduce-scatter(x), replica_groups={{0,1}}, dimensions={0}, to_apply=sum",
        "f32[2,1] reduce-scatter(y), replica_groups={{0,1}}, dimensions={1}, to_apply=sum",
    ),
    {**_THRESHOLDS, "combine_by_dim": _OFF, "combine_while_loops": _ON},
)
_ALL_REDUCE = OptionTrial(
    _in_a_loop(*(f"f32[2,2] all-reduce({e}), replica_groups={{}}, to_apply=sum" for e in "xy")),
    {**_THRESHOLDS},
)
_PERMUTES = (f"f32[2,2] collective-permute({e}), source_target_pairs={{{{0,1}}}}" for e in "xy")
_LONG_ROWS = "x = f32[2,64] parameter(0) zero = f32[] constant(0)"

SLICED_CALL = _entry("""
  row = f32[1,64] slice(f32[2,64] parameter(0)), slice={[1:2], [0:64]}
  ROOT call = f32[1,64] custom-call(row), custom_call_target="hero"
""")

TRIALS = {
    "all-gather-combiner": _ALL_GATHER,
    "gpu-all-gather-combiner": _ALL_GATHER,
    "all-reduce-combiner": _ALL_REDUCE,
    "cpu-all-reduce-combiner": _ALL_REDUCE,
    "gpu-all-reduce-combiner": _ALL_REDUCE,
    "reduce-scatter-combiner": _REDUCE_SCATTER,
    "gpu-reduce-scatter-combiner": _REDUCE_SCATTER,
    "collective-permute-combiner": OptionTrial(_in_a_loop(*_PERMUTES), {**_THRESHOLDS}),
    "associative-scan-rewriter": OptionTrial(
        _entry(
            f"""{_LONG_ROWS}
            zeros = f32[2] broadcast(zero), dimensions={{}}
            s = (f32[2,64], f32[2]) scan(x, zeros), dimensions={{1}}, num_carries=1,
              is_associative=true, to_apply=step
            ROOT sums = f32[2,64] get-tuple-element(s), index=0""",
            """step {
              s = f32[2] add(f32[2] parameter(0), f32[2] parameter(1))
              ROOT both = (f32[2], f32[2]) tuple(s, s)
            }""",
        ),
        {"base_length": (8, 1)},
    ),
    "call-inliner": OptionTrial(
        _entry("""
          x = f32[] parameter(0)
          once = f32[] call(x, x), to_apply=sum
          ROOT twice = f32[] call(once, x), to_apply=sum"""),
        {"single_call_site": _OFF},
    ),
    "cse": OptionTrial(
        _entry("""
          x = f32[2,2] parameter(0)
          a = f32[2,2]{0,1} negate(x)
          ROOT b = f32[2,2] add(a, f32[2,2]{1,0} negate(x))"""),
        {"is_layout_sensitive": _OFF},
    ),
    "dot-merger": OptionTrial(
        _entry("""
          x = f32[4,4] parameter(0)
          a = f32[4,4] dot(x, f32[4,4] parameter(1)),
            lhs_contracting_dims={1}, rhs_contracting_dims={0}
          b = f32[4,4] dot(x, f32[4,4] parameter(2)),
            lhs_contracting_dims={1}, rhs_contracting_dims={0}
          ROOT both = f32[4,4] add(a, b)"""),
        {"max_size_to_merge": (4096, 1)},
    ),
    "dot_dimension_normalizer": OptionTrial(
        _entry("""
          ROOT d = f32[2,3,5] dot(f32[2,3,4] parameter(0), f32[4,5] parameter(1)),
            lhs_contracting_dims={2}, rhs_contracting_dims={0}"""),
        {"normalize_noncontracting_dimensions": _ON},
    ),
    "reduce-window-rewriter": OptionTrial(
        _entry(f"""{_LONG_ROWS}
          ROOT r = f32[2,64] reduce-window(x, zero), window={{size=1x64 pad=0_0x63_0}},
            to_apply=sum"""),
        {"base_length": (8, 128)},
    ),
    "tree_reduction_rewriter": OptionTrial(
        _entry(f"{_LONG_ROWS} ROOT r = f32[2] reduce(x, zero), dimensions={{1}}, to_apply=sum"),
        {"reduce_window_size": (8, 128)},
    ),
    "while-loop-constant-sinking": OptionTrial(
        _entry(
            """
            ones = f32[2] broadcast(f32[] constant(1)), dimensions={}
            ROOT w = (f32[2], f32[2]) while((f32[2], f32[2]) tuple(ones, f32[2] parameter(0))),
              condition=forever, body=body""",
            """
            forever { p = (f32[2], f32[2]) parameter(0) ROOT c = pred[] constant(true) }
            body {
              p = (f32[2], f32[2]) parameter(0)
              step = f32[2] get-tuple-element(p), index=0
              total = f32[2] get-tuple-element(p), index=1
              ROOT next = (f32[2], f32[2]) tuple(step, f32[2] add(total, step))
            }""",
        ),
        {"sink_broadcast_of_constants": _ON, "sink_only_scalar_constants": _OFF},
    ),
}
