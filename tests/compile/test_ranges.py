"""What is not known makes a figure a bound, and a limit holds only on the whole of that."""

import json
import math
import mmap
import pickle
import re
from functools import partial

import jax
import jax.numpy as jnp
import pytest
from helpers import error_of, output_of
from jax import lax

from hlo_lit import BudgetExceeded, Compiler, Error, Range, UsageError, _platforms
from hlo_lit._base import ranges
from hlo_lit._compile import custom_calls, totals
from hlo_lit._compile.costs import Costs
from hlo_lit._hlo import hlo_text
from hlo_lit._hlo.model import Instruction
from hlo_lit._hlo.shapes import array_of
from hlo_lit._request import budget
from hlo_lit.native.xla.cost import Cost

Array = jax.ShapeDtypeStruct
EVERY_PLATFORM = [
    "cpu",
    *(pytest.param(e, marks=getattr(pytest.mark, e)) for e in ("cuda", "rocm")),
]
WIDENING = ("collective-reduce", "dot-general", "shuffle")
H100 = {"target": "h100_sxm"}
OPAQUE = """ENTRY e {
  x = f32[64] parameter(0)
  y = f32[64] add(x, x)
  ROOT z = f32[64] custom-call(y), custom_call_target="somebodys_kernel", api_version=API_VERSION_TYPED_FFI
}"""  # noqa: E501
CONVOLUTION = """ENTRY e {
  x = f32[8,16,16,32] parameter(0)
  k = f32[32,3,3,32] parameter(1)
  ROOT c = f32[8,16,16,32] convolution(x, k), window={size=3x3 pad=1_1x1_1},
    dim_labels=b01f_o01i->b01f
}"""


def lowered(function, *arrays, platform="cuda"):
    return jax.jit(function).trace(*arrays).lower(lowering_platforms=(platform,)).as_text()


def floats(*shapes):
    return [Array(each, "float32") for each in shapes]


@pytest.mark.parametrize("comparison", ["<", "<=", "==", "!=", ">=", ">"])
def test_a_limit_holds_on_a_range_if_it_holds_on_each_number_in_it(comparison):
    for limit in range(1, 9):
        expectation = budget.parse(f"flops{comparison}{limit}")
        each = [eval(f"{value} {comparison} {limit}") for value in range(3, 7)]
        assert expectation.holds(Range(3, 6, [])) == all(each)
        assert expectation.is_broken(Range(3, 6, [])) == (not any(each))
        assert not expectation.holds(ranges.unknown())


def test_arithmetic_on_ranges_keeps_their_reasons_and_ends():
    some, trips = ranges.between(2, 3, "a"), ranges.unknown("b")
    assert (some * trips + 5, (some * trips).reasons) == (ranges.at_least(5), ("a", "b"))
    assert (10 - some, trips * 0, 10 - trips) == (Range(7, 8, []), 0, Range(-math.inf, 10, []))


def test_a_bound_is_never_printed_as_a_number(hlo_opt):
    stats = partial(hlo_opt, "--platform=cpu", "--stage=stats", stdin=OPAQUE)
    assert "\nflops: at least 64\n" in output_of(stats())
    found = json.loads(output_of(stats("--json")))
    assert (found["flops"]["at_least"], found["bf16_matmul_flops"]) == (64, None)
    assert "somebodys_kernel" in found["flops"]["reasons"][0]
    refusal = error_of(stats("--expect=flops<1000000"))
    assert re.search(r"(?s)flops is at least 64.*somebodys_kernel", refusal)


def test_python_keeps_bounds_apart_from_exact_figures(hlo):
    opaque = jax.ffi.ffi_call("somebodys_kernel", Array((64,), "float32"))
    by_fixture = hlo.expect(
        lambda x: opaque(x + x), *floats((64,)), platform="cpu", limits="flops>9"
    )
    for found in (
        Compiler("cpu").stats(OPAQUE),
        by_fixture,
        pickle.loads(pickle.dumps(by_fixture)),
    ):
        assert "total_bytes_accessed" not in found and found["output_bytes"] == 256
        assert (found.ranges["flops"].least, found.ranges["flops"].most) == (64, math.inf)
        with pytest.raises(KeyError, match="flops is at least 64"):
            found["flops"]


LIST_OPCODES = """
import sys
from hlo_lit import _platforms
from hlo_lit._compile.opcodes import KNOWN
from hlo_lit.native import symbol_table
from hlo_lit.native.xla import loading
build = _platforms.named(sys.argv[1]).build()
library, _ = loading.load_library(build)
[symbol] = symbol_table._elf_symbols(build.library, (b"_ZN3xla15HloOpcodeStringE",))
names = []
while "xor" not in names:  # The last of XLA's list.
    names.append(library.call_view(library._base + symbol[1], len(names)).decode())
print(len(names) > 120, *({*names} - KNOWN))
"""


@pytest.mark.parametrize("name", EVERY_PLATFORM)
def test_every_opcode_of_the_installed_xla_is_known_or_meant_to_widen(run, name):
    is_whole, *others = run("python", "-c", LIST_OPCODES, name).stdout.split()
    assert is_whole == "True" and {*others} <= {*WIDENING}


@pytest.mark.parametrize("name", EVERY_PLATFORM[1:])
def test_every_library_call_of_the_installed_xla_is_taught(name):
    with _platforms.named(name).build().library.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    found = re.finditer(rb"\0(__(?:cublas|cudnn|onednn)\$[\w$]+)(?=\0)", data)
    # At aligned places the compiler keeps the first 16 bytes of names, and "fusion" is no call.
    targets = {each[1].decode() for each in found if each.start(1) % 16} - {"__cudnn$fusion"}
    assert len(targets) > 10 and [each for each in targets if not is_taught(each)] == []


@pytest.mark.parametrize(
    "work",
    [
        'f32[] custom-call(a, b), custom_call_target="somebodys_kernel"',
        "f32[] while(a), condition=more, body=double",
    ],
)
def test_unpriced_work_in_a_reduction_widens_its_flops(hlo_opt, work):
    text = f"""more {{
      x = f32[] parameter(0) c = f32[] constant(9) ROOT m = pred[] compare(x, c), direction=LT
    }}
    double {{ y = f32[] parameter(0) ROOT d = f32[] add(y, y) }}
    combine {{ a = f32[] parameter(0) b = f32[] parameter(1) w = {work} ROOT s = f32[] add(w, b) }}
    ENTRY e {{
      v = f32[16] parameter(0)
      zero = f32[] constant(0)
      ROOT r = f32[] reduce(v, zero), dimensions={{0}}, to_apply=combine
    }}"""
    refused = hlo_opt("--platform=cpu", "--expect=flops<1000000", stdin=text)
    assert refused.returncode == 1 and "XLA's cost model does not know" in refused.stderr


@pytest.mark.parametrize("opcode", [*WIDENING, "novel"])
def test_an_opcode_that_is_not_known_widens_every_total(opcode):
    lines = (
        "HloModule m",
        "ENTRY e {",
        "  x = f32[4] parameter(0)",
        f"  ROOT y = f32[4] {opcode}(x)",
    )
    program = hlo_text.parse("\n".join([*lines, "}"]))
    costs = Costs(program, {"x": Cost(0, 0), "y": Cost(4, 32)})
    amounts = totals.work_of(program, costs, None, None)(program.entry.root)
    assert {ranges.most(amounts[e]) for e in (*budget.TOTAL_KEYS, *budget.MATMUL_KEYS)} == {
        math.inf
    }


def test_a_cost_that_a_call_claims_for_itself_is_not_taken_on_trust():
    program = hlo_text.parse(f"HloModule m\n{OPAQUE}")
    costs = Costs(program, {each.name: Cost(7, 7) for each in program.instructions()})
    assert all(map(ranges.is_unknown, costs.of(program.entry.root).values()))


def test_every_solver_that_jax_calls_is_taught():
    from jax._src.export._export import _CUSTOM_CALL_TARGETS_GUARANTEED_STABLE as stable
    from jaxlib import lapack

    targets = {*stable, *(each[0] for each in lapack.registrations()["cpu"])}
    solvers = [each for each in targets if re.match(r"lapack_|(cu|hip)(solver|sparse)?_", each)]
    assert len(solvers) > 60
    assert [each for each in solvers if not is_taught(each)] == []


def is_taught(target):
    attributes = {"custom_call_target": f'"{target}"'}
    call = Instruction("c", array_of("f32", []), "custom-call", attributes=attributes)
    return custom_calls.is_taught(call)


def test_a_name_that_only_starts_like_a_taught_one_is_not_taught():
    assert is_taught("TopK") and is_taught("lapack_sgetrf_ffi")
    assert not any(map(is_taught, ["TopK_and_more", "lapack_snovel_ffi", "__cudnn$convNovel"]))


@pytest.mark.parametrize(
    ("function", "shapes", "flops"),
    [
        # LAPACK Working Note 41.
        (partial(lax.linalg.cholesky, symmetrize_input=False), [(3, 300, 300)], 300**3),
        (lambda a: lax.linalg.lu(a)[0], [(600, 300)], 600 * 300**2 - 300**3 // 3),
        (partial(lax.linalg.triangular_solve, left_side=True), [(300, 300), (300, 200)], 18e6),
        (lax.linalg.qr, [(300, 300)], 8 * 300**3 // 3),
    ],
    ids=["cholesky", "lu", "solve", "qr"],
)
def test_a_direct_solver_has_the_flops_of_the_textbook(platform, function, shapes, flops):
    text = lowered(function, *floats(*shapes), platform=platform)
    found = Compiler(platform).stats(text)
    # JAX also masks a triangle, and looks for a failure.
    assert flops <= found["flops"] == found["total_flops"] < 1.2 * flops


def test_an_iterative_solver_has_a_lower_bound():
    text = lowered(jnp.linalg.eigvalsh, *floats((300, 300)), platform="cpu")
    found = Compiler("cpu").stats(text, f"flops>={4 * 300**3 // 3}", "f32_matmul_flops==0")
    assert found.ranges["flops"].most == math.inf


def test_a_call_in_a_loop_is_not_lost():
    solve = partial(lax.linalg.cholesky, symmetrize_input=False)
    loop = lowered(
        lambda x: lax.fori_loop(0, 5, lambda _, x: solve(x), x), *floats((90, 90)), platform="cpu"
    )
    Compiler("cpu").stats(loop, f"flops>={90**3 // 3}", f"total_flops>={5 * 90**3 // 3}")


@pytest.mark.cuda
def test_attention_has_its_flops_and_a_workspace_that_only_the_user_can_bound(hlo):
    query = Array((2, 1024, 4, 64), "bfloat16")
    attention = partial(jax.nn.dot_product_attention, implementation="cudnn")
    expect = partial(hlo.expect, attention, query, query, query, **H100)
    work = 4 * 2 * 4 * 1024**2 * 64
    found = expect(limits=[f"flops>={work}", f"flops<{1.01 * work}", f"bf16_matmul_flops=={work}"])
    least = found.ranges["temp_bytes"].least
    with pytest.raises(BudgetExceeded, match=r"(?s)autotuning results.*--max_workspace_bytes"):
        expect(limits="temp_bytes<1GiB")
    expect(limits=[f"temp_bytes<={least + 999}", "spare_bytes>0"], max_workspace_bytes=999)
    with pytest.raises(BudgetExceeded):
        expect(limits=f"temp_bytes<{least + 999}", max_workspace_bytes=999)


@pytest.mark.parametrize(
    "target",
    [
        pytest.param("h100_sxm", marks=pytest.mark.cuda),
        pytest.param("mi300", marks=pytest.mark.rocm),
    ],
)
def test_a_convolution_has_a_workspace(hlo_opt, target):
    limited = partial(hlo_opt, f"--target={target}", "--expect=peak_bytes<1GiB", stdin=CONVOLUTION)
    assert "peak_bytes is at least" in error_of(limited())
    assert output_of(limited("--max_workspace_bytes=0.5GiB"))


@pytest.mark.cuda
def test_autotuning_results_make_a_workspace_exact(hlo_opt, tmp_path):
    flags = output_of(hlo_opt("--target=h100_sxm", "--list-flags"))
    older = ("xla_gpu_use_new_autotune_cache_format", "xla_gpu_experimental_enable_conv_fusion")
    command = ["--target=h100_sxm", *(f"--{each}=false" for each in older if each in flags)]
    untuned = hlo_opt(*command, "--vmodule=autotuner_cache=5", stdin=CONVOLUTION)
    key = re.search(r"(?s)miss: .*?model='(.*?)', hlo='(.*?)', version=(\d+)", untuned.stderr)
    for size in (0, 65536):
        (tmp_path / "tuned.textproto").write_text(
            f"version: 3 results {{ device: {json.dumps(key[1])} hlo: {json.dumps(key[2])} "
            f"version: {key[3]} result {{ algorithm {{ algo_id: 28 "
            f"workspace_size {{ value: {size} }} }} }} }}"
        )
        tuned = f"--xla_gpu_load_autotune_results_from={tmp_path}/tuned.textproto"
        limits = f"--expect=temp_bytes>={size}", f"--expect=temp_bytes<{size + 1024}"
        assert output_of(hlo_opt(*command, tuned, *limits, stdin=CONVOLUTION))


@pytest.mark.rocm
@pytest.mark.filterwarnings("ignore:.*Missing deviceless CUB")
def test_a_long_sort_on_amd_has_a_workspace_unless_the_library_is_off():
    long, short = (lowered(jnp.sort, *floats((n,)), platform="rocm") for n in (16385, 16384))
    assert "a long sort" in Compiler(target="mi300").stats(long).ranges["temp_bytes"].reasons[0]
    assert "temp_bytes" in Compiler(target="mi300").stats(short)
    own = Compiler(target="mi300", flags={"xla_gpu_enable_cub_radix_sort": False})
    assert "temp_bytes" in own.stats(long)


@pytest.mark.cuda
def test_a_solver_takes_memory_outside_xlas_buffers():
    found = Compiler(**H100).stats(lowered(jnp.linalg.cholesky, *floats((64, 64))))
    assert "temp_bytes" in found and found.ranges["spare_bytes"].least == -math.inf


@pytest.mark.parametrize("bound", ["-1", "lots", "1e3", ""])
def test_a_bad_bound_is_refused(hlo_opt, bound):
    assert "a number of bytes" in error_of(hlo_opt(f"--max_workspace_bytes={bound}", stdin=OPAQUE))
    with pytest.raises(UsageError, match="max_workspace_bytes"):
        Compiler("cpu").stats(OPAQUE, max_workspace_bytes=bound)


@pytest.mark.cuda
def test_a_workspace_is_no_memory_traffic():
    def layers(x, weights):
        return lax.scan(lambda x, w: (x @ w, None), x, weights)[0]

    text = lowered(layers, *floats((256, 256), (8, 256, 256)))
    compiler = Compiler(**H100, flags={"xla_gpu_enable_triton_gemm": False})
    compiler.stats(text, "total_bytes_accessed>=6MiB", "total_bytes_accessed<16MiB")


@pytest.mark.parametrize(
    ("platform", "order", "copies"),
    [
        ("cpu", "0,1,2", 1),
        pytest.param("cuda", "0,1,2", 1, marks=pytest.mark.cuda),
        pytest.param("cuda", "1,2,0", 0, marks=pytest.mark.cuda),
    ],
)
def test_a_change_of_layout_is_a_copy_if_it_moves_elements(platform, order, copies):
    layouts = f"(f32[64,1,32]{{2,1,0}})->f32[64,1,32]{{{order}}}"
    text = f"""HloModule m, entry_computation_layout={{{layouts}}}
    ENTRY e {{
      x = f32[64,1,32] parameter(0)
      ROOT y = f32[64,1,32]{{{order}}} negate(x)
    }}"""
    Compiler(platform).stats(text, f"copies=={copies}", f"total_copy_bytes=={copies * 8192}")


def test_work_that_feeds_a_loops_counter_counts(platform):
    def loop(starts, x):
        return lax.fori_loop(starts.sum(), 10, lambda _, x: x * 1.5 + 1, x)

    text = lowered(loop, Array((8192,), "int32"), *floats((8,)), platform=platform)
    Compiler(platform).stats(text, "total_bytes_accessed>=32KiB", "total_flops>8000")


@pytest.mark.cuda
def test_a_sum_of_products_that_may_have_been_a_dot_is_a_range():
    def both(w, v, x):
        return w @ x, (v * x).sum(-1)

    found = Compiler(**H100).stats(lowered(both, *floats((64, 256), (64, 256), (256,))))
    assert found.ranges["f32_matmul_flops"] == Range(0, 4 * 64 * 256, [])


@pytest.mark.cuda
def test_a_norm_leaves_the_products_of_a_decoding_step_exact():
    def step(x, w):
        wide = x.astype("float32")
        return (wide * lax.rsqrt((wide * wide).mean())).astype(x.dtype) @ w

    text = lowered(step, Array((1, 256), "bfloat16"), Array((256, 512), "bfloat16"))
    Compiler(**H100).stats(text, f"bf16_matmul_flops=={2 * 256 * 512}", "f32_matmul_flops==0")


@pytest.mark.parametrize("columns", [1, 64])
def test_a_ragged_dot_is_matmul_work(platform, columns):
    arrays = *floats((128, 64), (4, 64, columns)), Array((4,), "int32")
    found = Compiler(platform).stats(lowered(lax.ragged_dot, *arrays, platform=platform))
    # Without a library for it, XLA multiplies every row by every group.
    assert found["f32_matmul_flops"] == 4 * 2 * 128 * 64 * columns


def test_no_limit_holds_on_a_program_whose_code_cannot_be_generated(hlo, hlo_opt):
    half = Array((), "float16")
    with pytest.raises(Error) as failure:
        hlo.expect(jnp.greater, half, half, target="sse2", limits="temp_bytes==0")
    assert not isinstance(failure.value, BudgetExceeded)
    command = partial(
        hlo_opt, "--target=sse2", stdin=lowered(jnp.greater, half, half, platform="cpu")
    )
    assert output_of(command()) and command("--expect=temp_bytes==0").returncode
    # A miss is still found before any code is made.
    assert "temp_bytes is 0" in error_of(command("--expect=temp_bytes>0"))


def test_the_tools_show_a_bound_and_take_it_for_no_number(hlo_lit, tmp_path):
    for name, text in {"a": OPAQUE, "b": OPAQUE.replace("add", "subtract")}.items():
        (tmp_path / f"{name}.hlo").write_text(text)
    (tmp_path / "c.hlo").write_text(OPAQUE.replace("64", "96"))
    both = "--", "--platform=cpu", "--stage=stats"
    grown = hlo_lit("diff", "a.hlo", "c.hlo", *both)
    assert re.search(r"flops +at least 64 +at least 96 +\+32", grown.stdout)
    assert json.loads(hlo_lit("diff", "a.hlo", "b.hlo", "--json", *both).stdout)["same"] is None
    new = hlo_lit("new", "a.hlo", "-o", "t.hlo", "--level=budget", "--", "--platform=cpu")
    assert "flops has no limit" in new.stderr and "flops" not in (tmp_path / "t.hlo").read_text()
    page = hlo_lit("explore", "a.hlo", "-o", "a.html", "--json", "--", "--platform=cpu")
    assert json.loads(page.stdout)["stats"]["flops"]["at_least"] == 64
    blame = hlo_lit("blame", "a.hlo", "--expect=flops<100", "--", "--platform=cpu")
    assert blame.returncode and "flops is at least 64, which may meet" in blame.stderr


def test_a_warning_reaches_the_summary_of_each_runner(run, hlo_lit, tmp_path):
    loop = lowered(
        lambda x: lax.fori_loop(0, 5, lambda _, x: x @ x, x), *floats((8, 8)), platform="cpu"
    )
    command = "// RUN: hlo-opt %S/Inputs/loop.mlir --platform=cpu --expect='flops<2000'"
    hlo_lit("init", "suite")
    (tmp_path / "suite/Inputs").mkdir(exist_ok=True)
    (tmp_path / "suite/Inputs/loop.mlir").write_text(loop)
    (tmp_path / "suite/t.hlo").write_text(f"{command}\n")
    for runner in (["lit"], ["pytest", "-q"], ["hlo-lit", "audit"]):
        done = run(*runner, tmp_path / "suite/t.hlo")
        assert re.search(r"t\.hlo.*put a limit on total_flops", done.stdout), runner
        assert done.returncode == 0
