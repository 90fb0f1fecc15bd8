"""--stage=stats, against arithmetic, JAX's memory_analysis() and ptxas -v."""

import json
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import ADD, cuda_release, output_of
from packaging.version import Version
from small_modules import DOT, NO_COLLECTIVES, module, split

from hlo_lit import Compiler
from hlo_lit._compile import kernels

PLUS = """
plus {
  l = f32[] parameter(0)
  r = f32[] parameter(1)
  ROOT s = f32[] add(l, r)
}
"""


def part(stats, keys):
    return {key: stats[key] for key in keys}


def from_text(text):
    return {key: int(value) for key, value in (line.split(": ") for line in text.splitlines())}


@pytest.fixture(scope="module")
def measure(hlo_opt):
    """The figures of each module, from one run."""

    def measure(modules, *options):
        options = ("--split-input-file", "--stage=stats", "--json", *options)
        result = hlo_opt(*options, stdin=split(*modules))
        # XLA warns of spills, and of some shardings.
        assert result.returncode == 0, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    return measure


DONATED = ADD.replace("HloModule m", "HloModule m, input_output_alias={ {}: (0, {}, may-alias) }")


def test_every_figure_of_a_sum(hlo_opt, platform):
    stats = from_text(
        output_of(hlo_opt(f"--platform={platform}", "--stage=stats", stdin=ADD)).strip()
    )
    if platform == "cuda":
        assert stats.pop("registers") > 0
        assert (stats.pop("spill_bytes"), stats.pop("shared_bytes")) == (0, 0)
        assert stats.pop("estimated_ns") > 0
        assert stats.pop("spare_bytes") == 81038 * 2**20 - 48
    assert stats == {
        "temp_bytes": 0,
        "argument_bytes": 32,
        "output_bytes": 16,
        "alias_bytes": 0,
        "flops": 12 if platform == "cuda" else 4,
        "bytes_accessed": 48,
        "kernels": 1,
        "instructions": 3,
        "fusions": 1,
        "copies": 0,
        **NO_COLLECTIVES,
        "peak_bytes": 48,
        "total_flops": 12 if platform == "cuda" else 4,
        "total_bytes_accessed": 48,
        "total_kernels": 1,
        "total_copy_bytes": 0,
        **{f"total_{key}": 0 for key in NO_COLLECTIVES},
        **{f"total_{way}_{what}": 0 for way in ("send", "recv") for what in ("count", "bytes")},
        "involuntary_remats": 0,
    }


def test_figures_of_small_modules(measure, platform):
    cases = {
        DONATED: {"argument_bytes": 32, "output_bytes": 16, "alias_bytes": 16, "temp_bytes": 0},
        module("x = f32[4] parameter(0)"): {"copies": 1, "kernels": 0, "output_bytes": 16},
        module(
            "x = f32[8,4]{1,0} parameter(0)",
            "y = f32[8,4]{0,1} copy(x)",
        ): {"kernels": 1, "flops": 0, "bytes_accessed": 256},
        module(
            "x = f32[1024] parameter(0)",
            "y = f32[1024] sort(x), dimensions={0}, to_apply=less",
            "front = f32[4] slice(y), slice={[100:104]}",
            before=PLUS.replace("plus", "less").replace(
                "f32[] add(l, r)", "pred[] compare(l, r), direction=LT"
            ),
        ): {"temp_bytes": 4096, "argument_bytes": 4096, "output_bytes": 16},
    }
    found = measure(cases, f"--platform={platform}")
    assert [part(*each) for each in zip(found, cases.values(), strict=True)] == [*cases.values()]


def test_library_call_has_flops_but_is_no_kernel(measure, platform):
    product = DOT.replace("[8,16]", "[64,128]").replace("[16,4]", "[128,32]")
    product = product.replace("[8,4]", "[64,32]")
    [stats] = measure([product], f"--platform={platform}", "--xla_gpu_enable_triton_gemm=false")
    assert part(stats, ["flops", "kernels"]) == {"flops": 2 * 64 * 128 * 32, "kernels": 0}


def test_fused_instructions_count_only_as_copies(measure):
    fused = """
    inner {
      p = f32[4] parameter(0)
      ROOT c = f32[4] copy(p)
    }
    outer {
      p = f32[4] parameter(0)
      ROOT f = f32[4] fusion(p), kind=kLoop, calls=inner
    }
    """
    text = module(
        "x = f32[4] parameter(0)",
        "f = f32[4] fusion(x), kind=kLoop, calls=outer",
        "start = (f32[4], f32[4], u32[]) copy-start(f)",
        "done = f32[4] copy-done(start)",
        "c = f32[4] copy(done)",
        before=fused,
    )
    expected = {"instructions": 5, "fusions": 1, "copies": 3, **NO_COLLECTIVES}
    assert measure([text], "--platform=transforms") == [expected]


JAX_SCRIPT = """
import json, jax, jax.numpy as jnp
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
x = jax.ShapeDtypeStruct((32, 32), "float32")
rows = jax.NamedSharding(jax.make_mesh((2,), ("x",), (jax.sharding.AxisType.Auto,)), jax.P("x"))
programs = [
    jax.jit(lambda x: jnp.tanh(x @ x) @ x).lower(x),
    jax.jit(lambda x, y: (x @ y + x, y.sum()), donate_argnums=0).lower(x, x),
    jax.jit(lambda x: jax.lax.scan(lambda h, r: (h * r + 1, h), x[0], x)).lower(x),
    jax.jit(lambda x: jnp.sin(x).sum(0), in_shardings=rows).lower(x),
]
for lowered in programs:
    memory = lowered.compile().memory_analysis()
    kinds = ("temp", "argument", "output", "alias")
    sizes = {f"{kind}_bytes": getattr(memory, f"{kind}_size_in_bytes") for kind in kinds}
    print(json.dumps([lowered.as_text("hlo"), sizes]))
"""


def test_memory_is_what_jax_reports(run, measure):
    result = run("python", "-c", JAX_SCRIPT)
    assert result.returncode == 0, result.stderr
    modules, theirs = zip(*map(json.loads, result.stdout.splitlines()), strict=True)
    assert all(any(each[key] for each in theirs) for key in theirs[0])
    ours = measure(modules, "--platform=cpu", "--target=host")
    assert [part(each, theirs[0]) for each in ours] == list(theirs)


# The result's shape and size, the attributes, and the shape of the -start where there is one.
PAIR = "replica_groups={{0,1}}"
FORMS = {
    "all-gather": ("f32[16]", 64, f"dimensions={{0}}, {PAIR}", "(f32[8], f32[16])"),
    "all-reduce": ("f32[8]", 32, f"to_apply=plus, {PAIR}", "f32[8]"),
    "all-to-all": ("f32[8]", 32, f"dimensions={{0}}, {PAIR}", None),
    "collective-broadcast": ("f32[8]", 32, PAIR, None),
    "collective-permute": ("f32[8]", 32, "source_target_pairs={{0,1},{1,0}}", "(f32[8], f32[8])"),
    "ragged-all-to-all": ("f32[8]", 32, PAIR, None),
    "reduce-scatter": ("f32[4]", 16, f"dimensions={{0}}, to_apply=plus, {PAIR}", None),
}


def forms_of(opcode):
    """The same collective: synchronous, as -start and -done, and wrapped in async-start."""
    result, _, attributes, start = FORMS[opcode]
    shapes = ["f32[8]"] * 2 + ["s32[2]"] * 4 if opcode == "ragged-all-to-all" else ["f32[8]"]
    parameters = [f"p{i} = {shape} parameter({i})" for i, shape in enumerate(shapes)]
    operands = ", ".join(f"p{i}" for i in range(len(shapes)))
    state = f"(({', '.join(shapes)}), {result})"
    plain = f"c = {result} {opcode}({operands}), {attributes}"
    wrapped = "wrapped {\n" + "\n".join([*parameters, plain]) + "\n}\n"

    def form(*lines, before=""):
        return module(*parameters, *lines, header=", replica_count=2", before=PLUS + before)

    return [
        form(plain),
        form(
            f"s = {start or state} {opcode}-start({operands}), {attributes}",
            f"d = {result} {opcode}-done(s)",
        ),
        form(
            f"s = {state} async-start({operands}), calls=wrapped",
            f"d = {result} async-done(s)",
            before=wrapped,
        ),
    ]


def only(opcode, size, count=1):
    key = opcode.replace("-", "_")
    return {**NO_COLLECTIVES, f"{key}_count": count, f"{key}_bytes": size}


def test_collectives_count_alike_in_every_form(measure):
    found = measure([each for name in FORMS for each in forms_of(name)], "--platform=transforms")
    expected = [only(name, size) for name, (_, size, *_) in FORMS.items() for _ in range(3)]
    assert [part(each, NO_COLLECTIVES) for each in found] == expected


def test_compiled_collectives_count_as_written(measure, platform):
    """The CUDA compiler makes them asynchronous, and the CPU compiler does not."""
    names = ("all-gather", "all-reduce", "all-to-all", "collective-permute", "reduce-scatter")
    found = measure([forms_of(name)[0] for name in names], f"--platform={platform}")
    expected = [only(name, FORMS[name][1]) for name in names]
    assert [part(each, NO_COLLECTIVES) for each in found] == expected


def test_collective_bytes_follow_the_type_and_add_up(measure):
    sizes = {"pred": 16, "s4": 8, "f8e4m3fn": 16, "bf16": 32, "f64": 128, "c64": 128}
    modules = [forms_of("all-gather")[0].replace("f32", name) for name in sizes]
    modules.append(
        module(
            "x = f32[8] parameter(0)",
            "y = s8[8] parameter(1)",
            f"both = (f32[16], s8[16]) all-gather(x, y), dimensions={{0}}, {PAIR}",
            f"again = f32[16] all-gather(x), dimensions={{0}}, {PAIR}",
            "all = ((f32[16], s8[16]), f32[16]) tuple(both, again)",
            header=", replica_count=2",
        )
    )
    modules = [re.sub(r"(?s)plus \{.*?\n\}", "", each) for each in modules]
    expected = [*(only("all-gather", size) for size in sizes.values()), only("all-gather", 144, 2)]
    found = measure(modules, "--platform=transforms")
    assert [part(each, NO_COLLECTIVES) for each in found] == expected


def spilling(values=150):
    """A kernel that makes more doubles than 255 registers hold, and then uses them backwards."""
    lines = ["v0 = f64[1024] parameter(0)"]
    lines += [f"v{i + 1} = f64[1024] multiply(v{i}, v{i})" for i in range(values)]
    lines += [f"w{values} = f64[1024] negate(v{values})"]
    lines += [f"w{i} = f64[1024] add(w{i + 1}, v{i})" for i in reversed(range(values))]
    return module(
        "x = f64[1024] parameter(0)",
        "f = f64[1024] fusion(x), kind=kLoop, calls=chain",
        before="chain {\n" + "\n".join(lines) + "\n}\n",
    )


TRANSPOSE_AND_SINE = module(
    "x = f32[256,256] parameter(0)",
    "y = f64[64] parameter(1)",
    "t = f32[256,256] transpose(x), dimensions={1,0}",
    "s = f64[64] sine(y)",
    "both = (f32[256,256], f64[64]) tuple(t, s)",
)


@pytest.fixture
def ptxas(run, tmp_path):
    """The most that `ptxas -v` reports of any kernel in this text, and the number of kernels."""
    program = next(path for each in sys.path for path in Path(each).glob("nvidia/*/bin/ptxas"))

    def ptxas(ptx):
        report = ""
        # Where XLA compiles its kernels apart, each has a header of its own.
        for unit in re.split(r"(?m)^(?=\.version )", ptx)[1:]:
            (tmp_path / "in.ptx").write_text(unit)
            architecture = re.search(r"\.target (\w+)", unit)[1]
            result = run(program, "-v", f"-arch={architecture}", "in.ptx", cwd=tmp_path)
            assert result.returncode == 0, result.stderr
            report += result.stdout + result.stderr

        def most(what):
            return max(map(int, re.findall(rf"(\d+) {what}", report)), default=0)

        return {
            "kernels": report.count("Compiling entry function"),
            "registers": most("registers"),
            "spill_bytes": most("bytes spill stores"),
            "shared_bytes": most("bytes smem"),
        }

    return ptxas


@pytest.mark.cuda
@pytest.mark.parametrize("target", ["a100_pcie_80", "h100_sxm"])
def test_registers_and_shared_memory_are_those_of_ptxas(hlo_opt, measure, ptxas, target):
    theirs = ptxas(
        output_of(hlo_opt(f"--target={target}", "--stage=ptx", stdin=TRANSPOSE_AND_SINE))
    )
    assert theirs["kernels"] == 2
    assert theirs["shared_bytes"] > 0
    [ours] = measure([TRANSPOSE_AND_SINE], f"--target={target}")
    assert part(ours, theirs) == theirs


@pytest.mark.cuda
def test_spills_are_those_of_ptxas_and_stay_with_their_module(hlo_opt, measure, ptxas):
    theirs = ptxas(hlo_opt("--target=h100_sxm", "--stage=ptx", stdin=spilling()).stdout)
    assert theirs["spill_bytes"] > 0
    first, again, other = measure([spilling(), spilling(), ADD], "--target=h100_sxm")
    assert part(first, theirs) == part(again, theirs) == theirs
    assert other["spill_bytes"] == 0


@pytest.mark.cuda
def test_a_spill_is_of_its_own_kernels_scope(measure):
    chain = re.sub(r"(?m)^[vw]\d+ = .*", r'\g<0>, metadata={op_name="m/a/mul"}', spilling())
    other = 'y = f32[4] parameter(1)\ns = f32[4] sine(y), metadata={op_name="m/b/sin"}'
    text = chain.replace(
        "calls=chain", f"calls=chain\n{other}\nt = (f64[1024], f32[4]) tuple(f, s)"
    )
    a, b = (measure([text], "--target=h100_sxm", f"--scope={each}")[0] for each in "ab")
    [whole] = measure([text], "--target=h100_sxm")
    assert whole["spill_bytes"] == a["spill_bytes"] > 0 == b["spill_bytes"]
    assert whole["registers"] == a["registers"] > b["registers"]


@pytest.mark.cuda
def test_spills_that_ptxas_may_not_report_are_unknown(measure):
    flag = "--xla_gpu_ptx_compiler_extra_flags=-w"
    found = measure([spilling(), spilling(), ADD], "--target=h100_sxm", flag)
    assert [each["spill_bytes"] for each in found] == [None, None, 0]


@pytest.mark.cuda
def test_a_generated_collective_kernel_counts(hlo_opt, measure, ptxas):
    if cuda_release() < Version("0.12"):
        pytest.skip("this release leaves the all-reduce to NCCL")
    text = module(
        "x = f32[2048] parameter(0)",
        "y = f32[2048] all-reduce(x), replica_groups={{0,1,2,3}}, to_apply=plus",
        before=PLUS,
    )
    options = ("--target=h100_sxm", "--num_replicas=4")
    theirs = ptxas(hlo_opt(*options, "--stage=ptx", stdin=text).stdout)
    [ours] = measure([text], *options)
    assert (ours["kernels"], ours["registers"]) == (1, theirs["registers"])


LIST_THUNKS = """
import sys
from hlo_lit import _platforms
from hlo_lit._compile.thunk_kinds import KNOWN
from hlo_lit.native.xla import loading, schemas
platform = _platforms.named(sys.argv[1])
library, _ = loading.load_library(platform.build())
executable = schemas.schemas_of(library).new(platform.executable_proto)
file = executable.DESCRIPTOR.file
kinds = file.pool.FindMessageTypeByName(f"{file.package}.ThunkProto").oneofs_by_name["impl"].fields
print(len(kinds) > 10, sorted({each.name for each in kinds} - KNOWN))
"""


def test_every_kind_of_thunk_is_classified(run, platform):
    assert run("python", "-c", LIST_THUNKS, platform).stdout == "True []\n"


def test_an_unknown_kind_of_thunk_is_reported(monkeypatch):
    def thunk(kind):
        info = SimpleNamespace(op_name="sum")
        return SimpleNamespace(info=info, WhichOneof=lambda _: kind, **{kind: kind})

    monkeypatch.setattr(kernels, "_thunks", iter)
    thunks = map(thunk, ["kernel_thunk", "gemm_thunk", "novel_thunk"])
    assert kernels.launches(thunks, ["sum"]) == ([("sum", "kernel_thunk")], ["novel_thunk"])


@pytest.mark.cuda
def test_dynamic_shared_memory_counts(hlo_opt, measure):
    product = module(
        "a = bf16[64,64] parameter(0)",
        "b = s8[64,64] parameter(1)",
        "c = bf16[64,64] convert(b)",
        "d = bf16[64,64] dot(a, c), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
    )
    thunks = output_of(hlo_opt("--target=h100_sxm", "--stage=thunks", stdin=product))
    dynamic = max(map(int, re.findall(r"(?:shmem_bytes|shared_memory)\W+(\d+)", thunks)))
    assert measure([product], "--target=h100_sxm")[0]["shared_bytes"] == dynamic > 0


def test_json_has_the_figures_of_the_text(hlo_opt, measure):
    text = output_of(hlo_opt("--platform=cpu", "--stage=stats", stdin=DOT))
    [stats] = measure([DOT], "--platform=cpu")
    assert (stats.pop("highest_matmul_flops"), stats.pop("total_host_callbacks")) == (1024, 0)
    shown = [(key, n) for key, n in stats.items() if n or not re.search("^host_|_matmul_", key)]
    assert shown == list(from_text(text.strip()).items())
    assert (stats["f32_matmul_flops"], stats["bf16_matmul_flops"]) == (2 * 8 * 16 * 4, 0)


def test_compiler_stats_gives_the_figures_of_the_command(measure):
    assert [Compiler("cpu").stats(DONATED, "copies==0")] == measure([DONATED], "--platform=cpu")
