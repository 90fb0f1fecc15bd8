"""Executables that are saved, read back and run, and autotuning results that are loaded."""

import json
import re

import numpy
import pytest
from helpers import ADD, cuda_release, error_of, output_of
from numpy.testing import assert_allclose, assert_array_equal
from packaging.version import Version

import hlo_lit

# Has a parameter that is donated, one that is not, a constant and a temporary.
LAYER = """\
HloModule layer, input_output_alias={ {0}: (0, {}, may-alias) }

ENTRY main {
  x = f32[2,3] parameter(0)
  y = f32[2,3] parameter(1)
  weights = f32[2,3] constant({{1, 20, 3}, {40, 5, 60}})
  scaled = f32[2,3] multiply(x, weights)
  held = f32[2,3] opt-barrier(scaled)
  difference = f32[2,3] subtract(held, y)
  flipped = f32[2,3] reverse(held), dimensions={1}
  ROOT result = (f32[2,3], f32[2,3]) tuple(difference, flipped)
}
"""

CHOLESKY = """\
HloModule cholesky, entry_computation_layout={(f64[2,2]{1,0})->(f64[2,2]{1,0}, s32[])}

ENTRY main {
  a = f64[2,2] parameter(0)
  ROOT factor = (f64[2,2]{0,1}, s32[]) custom-call(a), custom_call_target="lapack_dpotrf_ffi",
    operand_layout_constraints={f64[2,2]{0,1}}, output_to_operand_aliasing={{0}: (0, {})},
    api_version=API_VERSION_TYPED_FFI, backend_config={uplo = 76 : ui8}
}
"""

MATMUL = """\
HloModule matmul

ENTRY main {
  a = f16[256,32] parameter(0)
  b = f16[32,256] parameter(1)
  ROOT c = f16[256,256] dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}
}
"""

FOUR = numpy.arange(4, dtype="float32")


@pytest.fixture(scope="module")
def save(hlo_opt, tmp_path_factory):
    """Compiles a module to a new file, in a process that has ended by the time it is used."""

    def save(module, platform="cpu", *flags):
        path = tmp_path_factory.mktemp("saved") / "program.bin"
        command = (f"--platform={platform}", "--stage=executable", f"--o={path}", *flags)
        assert output_of(hlo_opt(*command, stdin=module)) == ""
        return path

    return save


@pytest.fixture(scope="module")
def saved_add(save):
    return save(ADD)


def stamp_of(data):
    return json.loads(data[-256:])


def restamped(data, **facts):
    text = json.dumps(stamp_of(data) | facts, separators=(",", ":"))
    return data[:-256] + text.encode().ljust(256)


def with_sorted_keys(hlo):
    """Some releases sort each backend_config as they save it."""
    return re.sub(
        r"(?m)(?<=backend_config=)\{.*\}$",
        lambda found: json.dumps(json.loads(found[0]), sort_keys=True),
        hlo,
    )


def test_several_results_come_back_and_a_donated_argument_survives(save):
    x = numpy.arange(6, dtype="float32").reshape(2, 3)
    difference, flipped = hlo_lit.run_executable(save(LAYER), x, numpy.full_like(x, 0.5))
    assert_array_equal(difference, [[-0.5, 19.5, 5.5], [119.5, 19.5, 299.5]])
    assert_array_equal(flipped, [[6, 20, 0], [300, 20, 120]])
    assert_array_equal(x, [[0, 1, 2], [3, 4, 5]])


@pytest.mark.parametrize(
    ("element", "dtype", "value"),
    [
        ("u8", "uint8", 254),
        ("s64", "int64", 2**60 + 1),
        ("f64", "float64", 1 + 2**-40),
        ("c64", "complex64", 1 + 2j),
    ],
)
def test_each_type_keeps_its_precision(save, element, dtype, value):
    a, b = numpy.full(4, value, dtype), numpy.arange(4).astype(dtype)
    [result] = hlo_lit.run_executable(save(ADD.replace("f32", element)), a, b)
    assert_array_equal(result, a + b, strict=True)


def test_a_lapack_call_runs_the_real_routine(save):
    factor, info = hlo_lit.run_executable(save(CHOLESKY), [[4.0, 6.0], [6.0, 25.0]])
    assert_allclose(numpy.tril(factor), [[2, 0], [3, 4]])
    assert info == 0


def test_a_call_that_nothing_implements_is_an_error_to_run(save):
    saved = save(CHOLESKY.replace("lapack_dpotrf_ffi", "my_kernel"))
    with pytest.raises(hlo_lit.CompileError, match="my_kernel"):
        hlo_lit.run_executable(saved, numpy.eye(2))


def test_the_api_gives_bytes_that_run():
    executable = hlo_lit.Compiler("cpu").compile(ADD, "executable")
    assert_array_equal(hlo_lit.run_executable(executable, FOUR, FOUR * 10), [[0, 11, 22, 33]])


@pytest.mark.parametrize(
    "arguments",
    [[FOUR], [FOUR, FOUR[:3]], [FOUR, FOUR.astype("int32")]],
    ids=["count", "shape", "type"],
)
def test_wrong_arguments_are_refused(saved_add, arguments):
    with pytest.raises(hlo_lit.UsageError, match=r"takes .*float32.*4.*but was given"):
        hlo_lit.run_executable(saved_add, *arguments)


@pytest.mark.parametrize(
    ("flag", "reason"),
    [
        ("--num_replicas=2", "several devices"),
        ("--entry_computation_layout=(f32[2,2]{0,1}, f32[2,2])->f32[2,2]", "row-major"),
    ],
)
def test_what_would_run_wrongly_is_refused(save, flag, reason):
    saved = save(ADD.replace("[4]", "[2,2]"), "cpu", flag)
    with pytest.raises(hlo_lit.UsageError, match=reason):
        hlo_lit.run_executable(saved, *[FOUR.reshape(2, 2)] * 2)


def test_the_same_module_gives_the_same_bytes(save, platform):
    assert save(LAYER, platform).read_bytes() == save(LAYER, platform).read_bytes()


def test_the_module_that_is_read_back_is_the_scheduled_one(hlo_opt, save, platform):
    read = output_of(hlo_opt(save(LAYER, platform), f"--platform={platform}"))
    compiled = output_of(hlo_opt(f"--platform={platform}", "--stage=hlo-backend", stdin=LAYER))
    assert "is_scheduled=true" in read
    assert with_sorted_keys(read) == with_sorted_keys(compiled)


def test_the_buffers_that_are_read_back_are_the_assigned_ones(hlo_opt, save, platform):
    command = (f"--platform={platform}", "--stage=buffer-assignment")
    read = output_of(hlo_opt(save(LAYER, platform), *command))
    compiled = output_of(hlo_opt(*command, stdin=LAYER))
    if platform == "cuda" and cuda_release() < Version("0.11"):
        # Releases that save no summary give the list of allocations that it would add up.
        total = sum(map(int, re.findall(r"(?m)^allocation \d+: size (\d+)", read)))
        assert re.search(rf"total allocation: +{total}B", compiled)
    else:
        assert read == compiled
    assert "f32[2,3]" in read


@pytest.mark.parametrize(
    ("flag", "reason"), [("--stage=llvm", "no stage llvm"), ("--passes=dce", "no pass runs")]
)
def test_an_executable_is_not_compiled_again(hlo_opt, saved_add, flag, reason):
    assert reason in error_of(hlo_opt(saved_add, "--platform=cpu", flag))


@pytest.mark.cuda
def test_another_platform_is_refused(hlo_opt, save, saved_add):
    for_cuda = save(ADD, "cuda")
    cpu, cuda = (
        "{distribution} {version}".format(**stamp_of(each.read_bytes()))
        for each in (saved_add, for_cuda)
    )
    message = error_of(hlo_opt(saved_add, "--platform=cuda"))
    assert f"for cpu by {cpu}, but this is cuda with {cuda}; pass --platform=cpu" in message
    message = error_of(hlo_opt(for_cuda, "--platform=cpu"))
    assert f"for cuda by {cuda}, but this is cpu with {cpu}; pass --platform=cuda" in message
    with pytest.raises(hlo_lit.UsageError, match="only CPU executables"):
        hlo_lit.run_executable(for_cuda, FOUR, FOUR)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda data: restamped(data, version="0.4.1"), "jaxlib 0.4.1, but .* jaxlib {version}"),
        (lambda data: restamped(data, **{"hlo-lit-executable": 2}), "newer hlo-lit"),
        (lambda data: data[:99] + bytes([data[99] ^ 1]) + data[100:], "damaged"),
        (lambda data: data[:-100] + b"x" * 100, "damaged"),
        (lambda data: data[: len(data) // 2], "executable"),
        (lambda data: data[50:], "damaged"),
    ],
    ids=["release", "format", "one bit", "stamp", "second half", "start"],
)
def test_a_file_that_cannot_be_trusted_is_refused(hlo_opt, saved_add, tmp_path, change, reason):
    data, path = saved_add.read_bytes(), tmp_path / "changed.bin"
    path.write_bytes(change(data))
    reason = reason.format(**stamp_of(data))
    with pytest.raises(hlo_lit.CompileError, match=reason):
        hlo_lit.run_executable(path, FOUR, FOUR)
    assert re.search(reason, error_of(hlo_opt(path, "--platform=cpu")))


@pytest.mark.cuda
def test_loaded_autotuning_results_choose_the_tiling(hlo_opt, tmp_path):
    command = ["--platform=gpu", "--target=h100_sxm"]
    # From 0.12 the default format has hashes for keys, which only a run on a GPU writes down.
    if "--xla_gpu_use_new_autotune_cache_format=true" in output_of(hlo_opt("--list-flags")):
        command.append("--xla_gpu_use_new_autotune_cache_format=false")
    untuned = hlo_opt(*command, "--vmodule=autotuner_cache=5", stdin=MATMUL)
    key = re.search(r"(?s)miss: .*?model='(.*?)', hlo='(.*?)', version=(\d+)", untuned.stderr)
    results = tmp_path / "results.textproto"
    results.write_text(f"""
        version: 3
        results {{
          device: {json.dumps(key[1])} hlo: {json.dumps(key[2])} version: {key[3]}
          result {{
            triton {{ block_m: 128 block_n: 32 block_k: 32 num_stages: 2 num_warps: 8 num_ctas: 1 }}
          }}
        }}""")

    tiling = r'"num_warps":"8".*"output_tiles":\[\{"sizes":\["128","32"\]'
    assert "output_tiles" in untuned.stdout
    assert not re.search(tiling, untuned.stdout)
    command.append(f"--xla_gpu_load_autotune_results_from={results}")
    assert re.search(tiling, output_of(hlo_opt(*command, stdin=MATMUL)))


@pytest.mark.cuda
def test_a_missing_file_of_autotuning_results_is_an_error(hlo_opt, tmp_path):
    flag = f"--xla_gpu_load_autotune_results_from={tmp_path}/absent.textproto"
    assert "absent.textproto" in error_of(hlo_opt("--platform=gpu", flag, stdin=MATMUL))


@pytest.mark.cuda
def test_an_executable_is_the_same_wherever_cuda_is_installed(hlo_opt, tmp_path):
    from hlo_lit._platforms import cuda

    (tmp_path / "elsewhere").symlink_to(cuda.cuda_toolkit(cuda.CUDA.build()))
    for name, flags in {"a": [], "b": [f"--xla_gpu_cuda_data_dir={tmp_path}/elsewhere"]}.items():
        options = ("--target=h100_sxm", "--stage=executable", f"--o={tmp_path / name}")
        output_of(hlo_opt(*options, *flags, stdin=ADD))
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
