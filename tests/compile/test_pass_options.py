"""name{key=value} in --passes, and --print-options: each option acts, or is refused."""

import re
import types

import pytest
from helpers import ADD, DOUBLE_NEGATION, error_of, output_of

from hlo_lit import Compiler, Pipeline, SetupError, UsageError
from hlo_lit._base.section import Section
from hlo_lit._client import Client
from hlo_lit._compile import option_trials, pass_jobs
from hlo_lit._compile.option_trials import TRIALS
from hlo_lit._request.compile import Compile
from hlo_lit.native.abi.library import copy_of
from hlo_lit.native.xla import members

CPU = "--platform=cpu"
SUM = "sum { ROOT s = f32[] add(f32[] parameter(0), f32[] parameter(1)) }\n"


def entry(body):
    return f"HloModule m, replica_count=2\n{SUM} ENTRY main {{ {body} }}"


@pytest.fixture
def changes(trace):
    """Whether each pass changed the module."""

    def changes(passes, module, *options, env=None):
        return [changed for _, changed in trace(passes, module, *options, env=env)]

    return changes


# From both ends of XLA's struct, and from each run of switches in it.
SIMPLIFIER = [
    (
        "is_layout_sensitive",
        ("true", "false"),
        "ROOT s = f32[2,3]{0,1} sine(f32[2,3]{0,1} copy(f32[2,3]{1,0} parameter(0)))",
    ),
    (
        "enable_negative_padding_replacement",
        ("false", "true"),
        "ROOT p = f32[5] pad(f32[4] parameter(0), f32[] parameter(1)), padding=-1_2",
    ),
    (
        "enable_sink_broadcast",
        ("false", "true"),
        "b = f32[2,3] broadcast(f32[3] parameter(0)), dimensions={1} ROOT s = f32[2,3] sine(b)",
    ),
    (
        "very_small_gather_size",
        ("5", "6"),
        """ROOT g = f32[3] gather(f32[6] parameter(0), s32[3] parameter(1)), offset_dims={},
            collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1}""",
    ),
    (
        "minmax_propagate_nan",
        ("false", "true"),
        "ROOT m = f32[] maximum(f32[] parameter(0), f32[] constant(-inf))",
    ),
    (
        "enable_remove_no_op_reduce_precision",
        ("false", "true"),
        "ROOT r = f32[4] reduce-precision(f32[4] parameter(0)), exponent_bits=8, mantissa_bits=23",
    ),
    (
        "enable_fold_transpose_into_scatter",
        ("false", "true"),
        """s = f32[3,8] scatter(f32[3,8] parameter(0), s32[2,1] parameter(1),
            f32[2,3,1] parameter(2)), update_window_dims={1,2}, inserted_window_dims={},
            scatter_dims_to_operand_dims={1}, index_vector_dim=1, to_apply=sum
          ROOT t = f32[8,3] transpose(s), dimensions={1,0}""",
    ),
]


@pytest.mark.parametrize(("key", "values", "body"), SIMPLIFIER, ids=[e[0] for e in SIMPLIFIER])
def test_simplifiers_option_allows_a_rewrite(changes, key, values, body):
    passes = ",".join(f"algsimp{{defaults {key}={each}}}" for each in values)
    assert changes(passes, entry(body), CPU) == [False, True]


@pytest.mark.cuda
def test_gpus_simplifier_takes_options_too(hlo_opt, changes):
    listed = output_of(hlo_opt("--platform=cuda", "--list-passes"))
    name = "gpu-algebraic-simplifier" if "gpu-algebraic-simplifier" in listed else "algsimp"
    passes = f"{name}{{enable-sink-broadcast=false}},{name}"
    assert changes(passes, entry(SIMPLIFIER[2][2]), "--platform=cuda") == [False, True]


def test_defaults_undo_what_the_pipeline_sets_and_an_option_keeps_the_rest(changes):
    """The CPU's last simplifier minds layouts, and XLA's default does not."""
    passes = "algsimp@{0},algsimp@{0}{{enable_fast_math}},algsimp@{0}{{defaults}}"
    last = max(re.findall(r"algsimp@(\d)", str(Compiler("cpu").pipeline(ADD))))
    assert changes(passes.format(last), entry(SIMPLIFIER[0][2]), CPU) == [False, False, True]


SUMS = entry("""
  a = f32[4] all-reduce(f32[4] parameter(0)), replica_groups={}, to_apply=sum
  b = f32[4] all-reduce(f32[4] parameter(1)), replica_groups={}, to_apply=sum
  c = f32[4] all-reduce(f32[4] parameter(2)), replica_groups={}, to_apply=sum
  ROOT all = (f32[4], f32[4], f32[4]) tuple(a, b, c)""")


@pytest.mark.parametrize(
    ("options", "left"),
    [("bytes=31", 3), ("bytes=32", 2), ("bytes=48", 1), ("count=2", 2)],
)
def test_threshold_is_exact(hlo_opt, options, left):
    option = "combine_threshold_" + options.replace("bytes", "in_bytes")
    output = output_of(hlo_opt(CPU, f"--passes=cpu-all-reduce-combiner{{{option}}}", stdin=SUMS))
    assert output.count(" all-reduce(") == left


@pytest.mark.cuda
def test_every_tried_option_can_be_set(hlo_opt, changes):
    listed = output_of(hlo_opt("--list-passes")).strip().split(",")
    # Before 0.11.2 no value of its one option stops the rewriter of scans, so it is refused.
    names = sorted(TRIALS.keys() & {*listed} - {"associative-scan-rewriter"})
    assert len(names) >= 14
    steps = [
        f"{name}{{{' '.join(f'{key}={int(v)}' for key, (v, _) in TRIALS[name].members.items())}}}"
        for name in names
    ]
    assert len(changes(",".join(steps), ADD)) == len(names)


def test_trial_leaves_the_other_options_as_they_were(changes):
    """The pipeline's pass sinks no broadcast, and the trial turns that on."""
    name = "while-loop-constant-sinking"
    passes = f"{name}{{sink_only_scalar_constants=false}},{name}{{sink_broadcast_of_constants}}"
    assert changes(passes, TRIALS[name].module.decode(), CPU) == [False, True]


def with_members_swapped(session):
    session.worker.retire()
    trial = TRIALS["cpu-all-reduce-combiner"]
    swapped = {"combine_threshold_count": (2, 1), "combine_threshold_in_bytes": (1024, 1)}
    option_trials.TRIALS["cpu-all-reduce-combiner"] = trial._replace(members=swapped)
    return pass_jobs.run_passes(session)


def test_layout_that_fails_its_trial_is_refused():
    passes = Pipeline("cpu-all-reduce-combiner{combine_threshold_count=2}")
    section = Section("m", "hlo", SUMS.encode())
    compile_ = Compile("transforms").replace(sections=(section,), passes=passes)
    with pytest.raises(SetupError, match="layout of cpu-all-reduce-combiner's options is not as"):
        Client(compile_).run(with_members_swapped)


@pytest.mark.parametrize(
    ("version", "message"),
    [("0.10.1", "the layout of"), ("0.13", "the layout of"), ("0.10.2", "the place of")],
)
def test_simplifier_of_an_unknown_layout_is_refused(version, message):
    library = types.SimpleNamespace(
        build=types.SimpleNamespace(version=version), members=lambda _: [], unknown=SetupError
    )
    leaf = types.SimpleNamespace(address=copy_of(bytes(256)))
    with pytest.raises(SetupError, match=message):
        members.set_simplifier(library, leaf, {"enable_fast_math": True}, False)


LIVE_TOO_LONG = """
HloModule m, is_scheduled=true
ENTRY main {
  large = f32[1024] broadcast(f32[] parameter(0)), dimensions={}
  wave = f32[1024] sine(large)
  backwards = f32[1024] reverse(wave), dimensions={0}
  small = f32[1] slice(backwards), slice={[0:1]}
  joined = f32[1025] concatenate(large, small), dimensions={0}
  ROOT result = f32[2] slice(joined), slice={[1023:1025]}
}
"""


@pytest.mark.cuda
@pytest.mark.parametrize("obstacle", ["memory_limit_bytes=13000", "recompute=false"])
def test_rematerialization_follows_its_options(changes, obstacle):
    limit = "" if "limit" in obstacle else "memory_limit_bytes=9000"
    passes = f"rematerialization{{{obstacle} {limit}}},rematerialization{{memory_limit_bytes=9000}}"
    # glibc then fills new memory with ones, so that padding looks like switches that are on.
    dirty = {"MALLOC_PERTURB_": 254}
    assert changes(passes, LIVE_TOO_LONG, "--platform=cuda", env=dirty) == [False, True]


@pytest.mark.cuda
def test_slices_fuse_into_the_named_custom_call(hlo_opt, changes):
    name = "dynamic-slice-fusion-rewriter-v2"
    if name not in output_of(hlo_opt("--platform=cuda", "--list-passes")):
        pytest.skip(f"this release has no {name}")
    module = option_trials.SLICED_CALL.decode().replace("hero", "my$kernel")
    passes = f"{name},{name}{{custom_call_target=my}},{name}{{custom_call_target=my$kernel}}"
    assert changes(passes, module, "--platform=cuda") == [False, False, True]


@pytest.mark.parametrize(
    ("passes", "message"),
    [
        ("algsimp{fast_math}", "(did you mean enable_fast_math?); it has associative_reordering_"),
        ("dce{deep}", "dce has no option deep that hlo-lit can set; drop the braces"),
        ("hlo-memory-scheduler{x=1}", "hlo-memory-scheduler has no option x"),
        ("cse{is_layout_sensitive=yes}", "is_layout_sensitive=yes for cse: the value must be true"),
        ("algsimp{very_small_gather_size}", "must be a whole number from 0 to 9223372036854775807"),
        ("algsimp{very_small_gather_size=9223372036854775808}", "must be a whole number"),
        ("algsimp{associative_reordering_threshold=nan}", "must be a number from 0 to 1e38"),
        ("tree_reduction_rewriter{reduce_window_size=0}", "must be a whole number from 1 to"),
        ("rematerialization{block_size_limit=1073741824}", "whole number from 0 to 1073741823"),
    ],
)
def test_option_is_refused_even_if_its_pass_is_disabled(hlo_opt, passes, message):
    result = hlo_opt(CPU, f"--passes={passes}", "--xla_disable_all_hlo_passes", stdin=ADD)
    assert message in error_of(result)


@pytest.mark.cuda
@pytest.mark.filterwarnings("ignore:.*Can't reduce memory use")
def test_no_number_that_is_accepted_crashes_xla():
    compiler = Compiler("cuda")
    # Neither can be set here on every release, and each shares its code with one that can.
    offered = {*compiler.passes()} - {"cpu-all-reduce-combiner", "associative-scan-rewriter"}
    cases = [
        (f"{name}{{{key}=", TRIALS[name].module)
        for name in sorted(offered & TRIALS.keys())
        for key, type_ in TRIALS[name].types().items()
        if type_ == members.INT64
    ]
    limit = "rematerialization{memory_limit_bytes=1 block_size_limit="
    for start, module in (*cases, (limit, LIVE_TOO_LONG)):
        least, most = re.search(r"from (\d+) to (\d+)", refusal(compiler, f"{start}-1}}")).groups()
        for number in (least, most):
            assert "ENTRY" in compiler.run(f"{start}{number}}}", module)


def refusal(compiler, passes):
    with pytest.raises(UsageError) as raised:
        compiler.run(passes, ADD)
    return str(raised.value)


def test_options_reach_a_pass_from_python():
    passes = Pipeline("algsimp{enable_sink_broadcast=false}")
    assert "f32[2,3]{1,0} sine(" in Compiler("cpu").run(passes, entry(SIMPLIFIER[2][2]))


@pytest.mark.parametrize(
    ("options", "line"),
    [
        ("print_result_shape=false print-percent=false", "ROOT result = sine(x)"),
        ("include_layout_in_shapes=0 print_operand_shape", "ROOT %result = f32[4] sine(f32[4] %x)"),
    ],
)
def test_print_options(hlo_opt, options, line):
    result = hlo_opt(CPU, "--passes=algsimp", f"--print-options={options}", stdin=DOUBLE_NEGATION)
    assert f"  {line}\n" in output_of(result)


def test_print_options_for_indices_and_configs(hlo_opt):
    module = entry("""x = f32[] parameter(0)
        ROOT c = f32[] custom-call(x, x, x), custom_call_target="c", backend_config="secret" """)
    options = "print_operand_index_annotation_interval=2 print_backend_config=false"
    output = output_of(hlo_opt("--passes=dce", f"--print-options={options}", stdin=module))
    assert 'custom-call(%x, %x, /*index=2*/%x), custom_call_target="c"\n' in output


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--print-options=print_percent"], "add --passes"),
        (["--passes=dce", "--print-options=percent"], "(did you mean print_percent?)"),
    ],
)
def test_print_options_that_would_do_nothing_are_refused(hlo_opt, options, message):
    assert message in error_of(hlo_opt(CPU, *options, stdin=ADD))
