"""What stands in for library calls is held to the evaluator, on the HLO that each call replaced."""

import itertools
import json
from importlib import metadata

import jax
import numpy
import pytest
from helpers import REPORTS
from verdicts import MODULES, entry, judged

from hlo_lit import Error

GPU = ("--platform=cuda", "--target=h100_sxm", "--xla_gpu_enable_triton_gemm=false")


@pytest.mark.slow
@pytest.mark.cuda
@pytest.mark.parametrize(
    ("name", "made"),
    [
        ("matmuls", ["BIAS_RELU", "GELU_AUX", '"beta":1', '"alpha_real":3']),
        ("scaled_fp8", ["__cublas$lt$matmul$f8"]),
        ("convolutions", ["$convForward", "$convBias", "BackwardInput", "BackwardFilter"]),
        ("sorts", ["cub", "__gpu$TopK"]),
        ("dynamic", ["PadToStatic", "SliceToDynamic"]),
    ],
)
def test_the_whole_gpu_pipeline_keeps_values(name, made, hlo_opt):
    path = MODULES / f"{name}.hlo"
    flags = GPU
    if name == "convolutions":
        # From 0.12.2 they are fusions by default, and calls only without those.
        assert judged(path, *GPU).verdict == "agrees"
        flags = (*GPU, "--xla_gpu_experimental_enable_conv_fusion=false")
    compiled = hlo_opt(path, *flags).stdout
    assert [each for each in made if each not in compiled] == []
    # Before 0.12.1, the code for a sort by CUB takes a real GPU.
    is_old = name == "sorts" and metadata.version("jaxlib").startswith(("0.10.", "0.11."))
    assert judged(path, *flags, passes_only=is_old).verdict == "agrees"


@pytest.mark.cuda
def test_cudnn_fusions_keep_values_though_a_gradient_loses_its_reverse():
    passes = "--passes=conv-kind-assignment,conv-fusion-rewriter"
    assert judged(MODULES / "convolutions.hlo", "--platform=cuda", passes).verdict == "agrees"


@pytest.mark.cuda
def test_a_triton_fusion_is_the_hlo_that_it_holds(hlo_opt):
    path, flags = REPORTS / "scaled-bias.hlo", ("--platform=cuda", "--target=a100_pcie_80")
    assert "__triton" in hlo_opt(path, *flags).stdout
    assert judged(path, *flags).verdict == "agrees"


@pytest.mark.parametrize(("bias", "verdict"), [("b", "differs"), ("scaled", "agrees")])
def test_alpha_does_not_reach_the_bias(bias, verdict):
    numbers = {"lhs_contracting_dimensions": ["1"], "rhs_contracting_dimensions": ["0"]}
    config = {"alpha_real": 0.1, "dot_dimension_numbers": numbers, "epilogue": "BIAS"}
    after = entry(f"""
        x = f32[100,16] parameter(0)
        w = f32[16,32] parameter(1)
        b = f32[32] parameter(2)
        scaled = f32[32] multiply(b, f32[32] broadcast(f32[] constant(0.1)))
        ROOT y = f32[100,32] custom-call(x, w, {bias}), custom_call_target="__cublas$lt$matmul",
          backend_config={json.dumps({"gemm_backend_config": config})}""")
    assert judged(REPORTS / "scaled-bias.hlo", after=after).verdict == verdict


@pytest.mark.cuda
def test_a_bias_may_be_shorter_than_the_rows_of_a_padded_matmul():
    body = """y = f32[3,2,3] dot(bf16[3,2,2] parameter(0), bf16[3,2,3] parameter(1)),
        lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={2}, rhs_contracting_dims={1}
      bias = f32[3,2,3] broadcast(f32[3] parameter(2)), dimensions={2}
      ROOT z = f32[3,2,3] add(y, bias)"""
    assert judged(entry(body), "--platform=cuda").verdict == "agrees"


def test_a_comparator_may_read_the_bits_of_a_float():
    less = """less { ROOT c = pred[] compare(s32[] X(f32[] parameter(0)),
      s32[] X(f32[] parameter(1))), direction=LT }"""
    sort = "ROOT y = f32[16] sort(f32[16] parameter(0)), dimensions={0}, to_apply=less"
    before, after = (entry(sort, less.replace("X", a)) for a in ("bitcast-convert", "bitcast"))
    assert judged(before, after=after).verdict == "agrees"


@pytest.mark.parametrize("note", ["none", "descending = true"])
def test_a_string_in_a_sorts_config_does_not_turn_it(note):
    less = "less { ROOT c = pred[] compare(s32[] parameter(0), s32[] parameter(1)), direction=LT }"
    before = "ROOT y = s32[16] sort(s32[16] parameter(0)), dimensions={0}, to_apply=less"
    after = f"""both = (s32[16], u8[1]) custom-call(s32[16] parameter(0)),
        custom_call_target="xla.gpu.ext.cub_sort_keys", api_version=API_VERSION_TYPED_FFI,
        backend_config={{about = "{note}", batch_size = 1 : i64, descending = false}}
      ROOT y = s32[16] get-tuple-element(both), index=0"""
    assert judged(entry(before, less), after=entry(after)).verdict == "agrees"


def test_top_k_agrees_with_the_cpus_code():
    assert judged(MODULES / "sorts.hlo").verdict == "agrees"


@pytest.mark.skipif(
    metadata.version("jaxlib") == "0.10.2", reason="its CPU takes no dynamic parameter"
)
def test_dynamic_shapes_agree_with_the_cpus_code():
    assert judged(MODULES / "dynamic.hlo").verdict == "agrees"


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        ("s32[1,<=3] slice(d), slice={[1:2],[0:3]}", "[[4, 5]]"),
        ("s32[1,<=3] dynamic-slice(d, two, two), dynamic_slice_sizes={1,3}", "[[4, 5]]"),
        ("s32[<=3,2] transpose(d), dimensions={1,0}", "[[1, 4], [2, 5]]"),
        ("s32[2,<=3] reverse(d), dimensions={1}", "[[2, 1], [5, 4]]"),
        ("s32[2,<=4] pad(d, two), padding=0_0x0_1", "[[1, 2, 2], [4, 5, 2]]"),
        ("s32[2,<=3] add(d, x)", "[[2, 4], [8, 10]]"),
        ("s32[4,<=3] concatenate(d, x), dimensions={0}", "[[1, 2], [4, 5], [1, 2], [4, 5]]"),
    ],
)
def test_only_the_true_part_of_a_dynamic_array_is_read(operation, expected):
    before = f"""x = s32[2,3] constant({{{{1, 2, 3}}, {{4, 5, 6}}}})
      two = s32[] constant(2)
      d = s32[2,<=3] set-dimension-size(x, two), dimensions={{1}}
      ROOT y = {operation}"""
    shape, values = operation.split()[0], numpy.array(json.loads(expected))
    axis = int("[<=" not in shape)
    whole = numpy.pad(values, [(0, 1 - axis), (0, axis)], constant_values=9)
    literal = str(whole.tolist()).replace("[", "{").replace("]", "}")
    after = f"""whole = {shape.replace("<=", "")} constant({literal})
      size = s32[] constant({values.shape[axis]})
      ROOT y = {shape} set-dimension-size(whole, size), dimensions={{{axis}}}"""
    assert judged(entry(before), after=entry(after)).verdict == "agrees"


def test_a_wrong_dynamic_size_differs():
    body = """ROOT y = s32[<=4] set-dimension-size(s32[4] parameter(0), s32[] constant({})),
      dimensions={{0}}"""
    run = judged(entry(body.format(2)), after=entry(body.format(3)))
    assert run.report["results"][0]["examples"][0]["got"] == "the sizes [3]"


def test_dynamic_sizes_that_do_not_match_have_no_result():
    body = entry("""x = f32[8] parameter(0)
      a = f32[<=8] set-dimension-size(x, s32[] parameter(1)), dimensions={0}
      b = f32[<=8] set-dimension-size(x, s32[] parameter(2)), dimensions={0}
      ROOT y = f32[<=8] add(a, b)""")
    assert judged(body, "--passes=dce", given={1: "3", 2: "3"}).verdict == "agrees"
    with pytest.raises(Error, match=r"undefined: y joins dimensions of the sizes \[1, 8\]"):
        judged(body, "--passes=dce", given={1: "1", 2: "8"})


def test_jaxlibs_routines_for_special_functions_run(tmp_path):
    def special(x):
        return jax.lax.lgamma(jax.numpy.cumsum(x)) + jax.lax.digamma(x)

    lowered = jax.jit(special).lower(jax.numpy.ones(1000, "float32"))
    (tmp_path / "m.mlir").write_text(lowered.as_text())
    assert judged(tmp_path / "m.mlir", values="positive").verdict == "agrees"


def test_ffts_in_double_precision_agree_with_the_cpus_code():
    body = """x = f64[3,4,6] parameter(0)
      z = c128[3,4,4] parameter(1)
      a = c128[3,4,4] fft(x), fft_type=RFFT, fft_length={4,6}
      b = f64[3,4,6] fft(z), fft_type=IRFFT, fft_length={4,6}
      c = c128[3,4,4] fft(z), fft_type=FFT, fft_length={4}
      d = c128[3,4,4] fft(z), fft_type=IFFT, fft_length={3,4,4}
      ROOT t = tuple(a, b, c, d)"""
    assert judged(entry(body)).verdict == "agrees"


def solve(left, lower, unit, form):
    shape, known = ("c64[2,5,3]", "b") if left == "true" else ("c64[2,3,5]", "c")
    options = f"left_side={left}, lower={lower}, unit_diagonal={unit}, transpose_a={form}"
    return f"{shape} triangular-solve(a, {known}), {options}"


def solves(*forms):
    lines = ["a = c64[2,5,5] parameter(0)", "b = c64[2,5,3] parameter(1)"]
    lines += ["c = c64[2,3,5] parameter(2)", *(f"x{n} = {solve(*e)}" for n, e in enumerate(forms))]
    names = ", ".join(f"x{n}" for n in range(len(forms)))
    return entry("\n".join([*lines, f"ROOT t = tuple({names})"]))


def test_every_form_of_triangular_solve_agrees_with_xlas_expansion(platform):
    forms = itertools.product(*[("true", "false")] * 3, ("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"))
    stop = ["--passes=triangular_solve_expander"] if platform == "cpu" else []
    run = judged(solves(*forms), f"--platform={platform}", *stop, values="signed")
    assert run.verdict == "agrees"


def test_a_solve_that_overflows_is_open():
    """Its expansion inverts the matrix first, and so has a NaN where substitution has none."""
    body = """ROOT x = f32[2,1] triangular-solve(f32[2,2] parameter(0), f32[2,1] parameter(1)),
      left_side=true, lower=true, transpose_a=NO_TRANSPOSE"""
    with pytest.raises(Error, match="left open"):
        judged(entry(body), given={0: "1e-30,0,1,1e-30", 1: "0,1e-30"})


def test_a_solve_with_the_other_triangle_differs():
    lower, upper = (solves(("true", each, "false", "TRANSPOSE")) for each in ("true", "false"))
    assert judged(lower, after=upper).verdict == "differs"


def test_lapack_is_called():
    """The factor of this matrix is [[2,0,0],[1,2,0],[0,1,2]], so the solution is all ones."""
    given = {0: "4,2,0,2,5,2,0,2,5", 1: "2,2,3,3,3,3"}
    assert judged(MODULES / "lapack.hlo", given=given).verdict == "agrees"
    ones = """x = f32[2,3,3] parameter(0)
        b = f32[2,3,2] parameter(1)
        ROOT ones = f32[2,3,2] broadcast(f32[] constant(1))"""
    assert judged(MODULES / "lapack.hlo", after=entry(ones), given=given).verdict == "agrees"
    assert judged(MODULES / "lapack.hlo", after=entry(ones)).verdict == "differs"


def test_an_inverse_fft_gives_back_a_signal_on_which_the_evaluator_errs():
    body = """x = f32[2,4,4] parameter(0)
      spectrum = c64[2,4,3] fft(x), fft_type=RFFT, fft_length={4,4}
      ROOT y = f32[2,4,4] fft(spectrum), fft_type=IRFFT, fft_length={4,4}"""
    given = {0: "2,0,2,2,2,-2,-1,1,0,-1,0,1,-1,1,-2,-2,1,1,2,-2,-1,0,2,0,0,0,0,0,0,2,1,-2"}
    same = entry("ROOT x = f32[2,4,4] parameter(0)")
    assert judged(entry(body), after=same, given=given).verdict == "agrees"
