"""What teams bring from production: dump folders, partitioned modules, and others' formats."""

import gzip
import json
import re
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
from helpers import ADD, REPORTS, cuda_release, error_of, output_of
from jax.experimental.custom_partitioning import custom_partitioning
from jax.experimental.layout import Format, Layout
from jax_oracle import array, gpus, line_of
from packaging.version import Version

import hlo_lit

PARTITIONED = """\
HloModule jit_step
sum { a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = f32[] add(a, b) }
ENTRY main {
  x = f32[4,16] parameter(0), sharding={devices=[16,1]<=[16]}
  id = u32[] partition-id()
  scale = f32[4,16] broadcast(f32[] convert(id)), dimensions={}
  ROOT y = f32[4,16] all-reduce(f32[4,16] multiply(x, scale)), channel_id=1,
    replica_groups=[2,8]<=[16], use_global_device_ids=true, to_apply=sum
}
"""


def stats_of(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def dumped(tmp_path_factory):
    """JAX's own dump of a sharded step for H100s, and the temp_bytes of that compile."""
    folder = tmp_path_factory.mktemp("dump")
    x = array(line_of(gpus("h100_sxm", "2x1x8")), 256, 256, spec=["x"])
    options = {"xla_gpu_enable_triton_gemm": False, "xla_gpu_enable_command_buffer": ""}
    lowered = jax.jit(lambda x: jnp.sin(x @ x) @ x).trace(x).lower(lowering_platforms=("cuda",))
    compiled = lowered.compile({**options, "xla_dump_to": str(folder)})
    return folder, compiled.memory_analysis().temp_size_in_bytes


@pytest.fixture
def dump(dumped, tmp_path):
    return Path(shutil.copytree(dumped[0], tmp_path / "dump"))


@pytest.mark.cuda
def test_a_dump_compiles_as_it_did_and_nothing_is_written_into_it(hlo_opt, dumped):
    folder, temp_bytes = dumped
    before = {each: each.stat().st_mtime_ns for each in folder.iterdir()}
    [module], [options] = folder.glob("*before_optimizations.txt"), folder.glob("*.debug_options")
    by_hand = (module, "--target=h100_sxm", f"--debug_options_file={options}")
    for arguments in ([folder], [module], [module, "--target=h100_sxm"], by_hand):
        assert stats_of(hlo_opt(*arguments, "--stage=stats", "--json"))["temp_bytes"] == temp_bytes
    assert before == {each: each.stat().st_mtime_ns for each in folder.iterdir()}
    plain = stats_of(
        hlo_opt("--target=h100_sxm", "--stage=stats", "--json", stdin=module.read_text())
    )
    assert plain["temp_bytes"] != temp_bytes


@pytest.mark.cuda
def test_the_users_machine_takes_the_place_of_the_dumps(hlo_opt, dump):
    assert ".target sm_90" in hlo_opt(dump, "--stage=ptx").stdout
    assert ".target sm_100" in hlo_opt(dump, "--stage=ptx", "--target=b200").stdout
    assert ": kernel [" in hlo_opt(dump, "--stage=thunks", "--platform=cpu").stdout


@pytest.mark.slow
@pytest.mark.cuda
def test_new_makes_a_test_that_outlives_a_real_gpus_dump(hlo_lit, run, dump, dumped, tmp_path):
    [gpu] = dump.glob("*gpu_target_config.pbtxt")
    gpu.write_text(
        re.sub(r"device_memory_size: \d+", "device_memory_size: 85017493504", gpu.read_text())
    )
    assert hlo_lit("init", "suite").returncode == 0
    assert hlo_lit("new", dump, "-o", "suite/step.hlo", "--", "--stage=stats").returncode == 0
    shutil.rmtree(dump)
    text = (tmp_path / "suite/step.hlo").read_text()
    assert f"temp_bytes: {dumped[1]}{{{{" in text
    assert "--xla_gpu_enable_command_buffer=''" in text
    # Older releases do not record the size of a slice.
    [config] = dumped[0].glob("*.config.pbtxt")
    assert ("--topology=2x1x8" in text) == ("partition_size: 8" in config.read_text())
    assert "xla_dump" not in text and "cuda_data_dir" not in text
    assert run("lit", tmp_path / "suite/step.hlo").returncode == 0


@pytest.mark.cuda
def test_a_gpus_dump_has_its_values_checked(hlo_lit, dump):
    done = hlo_lit("run", dump, "--values=positive")
    assert re.search(r"(?m)^agrees: .* on 16 devices", done.stdout), done.stderr


@pytest.mark.cuda
def test_compressed_settings_are_never_passed_over(hlo_opt, dump):
    [options] = dump.glob("*.debug_options")
    options.rename(f"{options}.gz").write_bytes(gzip.compress(b""))
    assert "debug_options.gz has settings of this compile" in error_of(hlo_opt(dump))


def test_a_dump_may_have_only_a_compressed_proto(hlo_opt, tmp_path):
    forms = {"xla_dump_hlo_as_proto": True, "xla_dump_compress_protos": True}
    jax.jit(jnp.cos).lower(jnp.ones(4)).compile({"xla_dump_to": str(tmp_path), **forms})
    assert [each.suffix for each in tmp_path.glob("*.before_optimizations.*")] == [".gz"]
    assert " cosine(" in output_of(hlo_opt(tmp_path))


@pytest.mark.cuda
def test_a_proto_dump_may_have_its_devices_in_any_order(hlo_opt, tmp_path):
    x = array(line_of(gpus("h100_sxm", "1x1x8")[::-1]), 64, 64, spec=["x"])
    lowered = jax.jit(lambda x: x.sum(0)).trace(x).lower(lowering_platforms=("cuda",))
    compiled = lowered.compile({"xla_dump_to": str(tmp_path), "xla_dump_hlo_as_proto": True})
    done = hlo_opt(tmp_path, "--stage=stats", "--json")
    assert json.loads(done.stdout)["temp_bytes"] == compiled.memory_analysis().temp_size_in_bytes


@pytest.mark.cuda
def test_the_files_of_a_dump_with_timestamps_go_together(hlo_opt, tmp_path):
    x = array(line_of(gpus("h100_sxm", "1x1x8")[:1]), 64)
    lowered = jax.jit(jnp.sin).trace(x).lower(lowering_platforms=("cuda",))
    lowered.compile({"xla_dump_to": str(tmp_path), "xla_dump_include_timestamp": True})
    assert ".target sm_90" in output_of(hlo_opt(tmp_path, "--stage=ptx"))


@pytest.mark.slow
@pytest.mark.cuda
@pytest.mark.parametrize("form", ["text", "proto", "stablehlo"])
def test_layouts_that_were_left_to_the_compiler_stay_so(hlo_lit, tmp_path, form):
    mesh = line_of(gpus("h100_sxm", "1x1x8")[:1])
    x, kernel = (
        array(mesh, 8, 64, 32, 32, dtype="bfloat16"),
        array(mesh, 64, 64, 3, 3, dtype="bfloat16"),
    )
    free = Format(Layout.AUTO, x.sharding)
    convolve = jax.jit(
        lambda x, kernel: jax.lax.conv(x, kernel, (1, 1), "SAME"),
        in_shardings=free,
        out_shardings=free,
    )
    lowered = convolve.trace(x, kernel).lower(lowering_platforms=("cuda",))
    compiled = lowered.compile({"xla_dump_to": "dump", "xla_dump_hlo_as_proto": form == "proto"})
    (tmp_path / "m.mlir").write_text(lowered.as_text())
    given = ["m.mlir", "--", "--target=h100_sxm", "--jaxlib-defaults"]
    given = given if form == "stablehlo" else ["dump", "--"]
    hlo_lit("new", "-o", "t.hlo", "--level=budget", *given, "--max_workspace_bytes=0")
    # With the default layouts, a megabyte goes to transposes.
    limit = int(re.findall(r"'temp_bytes<=(\d+)", (tmp_path / "t.hlo").read_text())[0])
    assert limit <= 1.11 * compiled.memory_analysis().temp_size_in_bytes < 1024


def test_several_modules_are_listed_by_size(hlo_opt, hlo_lit, tmp_path):
    for name, text in (("small", ADD), ("large", ADD + "// More.\n")):
        (tmp_path / f"module_0001.{name}.before_optimizations.txt").write_text(text)
    listing = rf"holds 2 modules.*\n +{len(ADD) + 9} bytes .*large.*\n +{len(ADD)} bytes .*small"
    assert re.search(listing, error_of(hlo_opt(tmp_path)))
    for command in (["run"], ["reduce", "-o", "out.hlo", "--crash"], ["explore", "-o", "out.html"]):
        assert re.search(listing, hlo_lit(command[0], tmp_path, *command[1:]).stderr)


def test_a_cpus_dump_is_compiled_for_the_host(hlo_opt, hlo_lit, tmp_path):
    lowered = jax.jit(lambda x: jax.lax.neg(jax.lax.neg(x))).lower(jnp.ones(4))
    lowered.compile({"xla_dump_to": str(tmp_path), "xla_disable_hlo_passes": "algsimp"})
    assert output_of(hlo_opt(tmp_path)).count(" negate(") == 2
    assert "may fail on another machine" in hlo_lit("new", tmp_path, "-o", "host.hlo").stderr
    assert not hlo_lit("new", tmp_path, "-o", "avx2.hlo", "--", "--target=avx2").stderr


@pytest.mark.parametrize("flags", [[], ["--is_spmd_partitioned_module"]])
def test_a_partitioned_module_keeps_its_shapes_and_its_devices(hlo_opt, platform, flags):
    text = output_of(hlo_opt("-", f"--platform={platform}", *flags, stdin=PARTITIONED))
    assert "{(f32[4,16]{1,0})->f32[4,16]{1,0}}" in text and "num_partitions=16" in text
    assert "all-reduce" in text and "partition-id" in text


def test_the_devices_of_a_module_with_no_shardings_come_from_its_collectives(hlo_opt):
    options = ("-", "--platform=cpu", "--is_spmd_partitioned_module")
    bare = PARTITIONED.replace(", sharding={devices=[16,1]<=[16]}", "")
    assert "num_partitions=16" in output_of(hlo_opt(*options, stdin=bare))
    assert "pass --num_partitions" in error_of(hlo_opt(*options, stdin=ADD))
    assert "num_partitions=4" in output_of(hlo_opt(*options, "--num_partitions=4", stdin=ADD))


def test_custom_partitioning_in_a_file_is_refused_with_the_remedy(hlo_opt):
    squash = custom_partitioning(lambda x: jnp.tanh(x))
    squash.def_partition(partition=pytest.fail, sharding_rule="i -> i")
    text = jax.jit(squash).lower(array(line_of(jax.devices()), 64, spec=["x"])).as_text()
    assert "after_spmd_partitioner" in error_of(hlo_opt("-", "--platform=cpu", stdin=text))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--topology=2x8"], "as in 2x1x8"),
        (["--topology=0x1x8"], "as in 2x1x8"),
        (["--topology=1x1x8", "--platform=cpu"], "drop it for --platform=cpu"),
        pytest.param(["--topology=1x1x8"], "needs 16 GPUs", marks=pytest.mark.cuda),
        (["--compiler_options=[1]"], "write a JSON object"),
        (['--compiler_options={"xla_cpu_ftzz":1}', "--platform=cpu"], "not a compiler option"),
        (['--compiler_options={"xla_dump_to":1}', "--platform=cpu"], "1 is no value for"),
        (['--compiler_options={"optimization_level":"O9"}', "--platform=cpu"], "O0, O1, O2 or O3"),
    ],
)
def test_a_machine_or_option_that_cannot_be_is_refused(hlo_opt, options, message):
    assert message in error_of(hlo_opt("-", *options, stdin=PARTITIONED))


def test_a_result_layout_that_jax_would_discard_is_pointed_out(hlo_opt):
    text = jax.jit(jnp.transpose).lower(jnp.ones((4, 8))).as_text("hlo")
    warned = hlo_opt("-", "--platform=cpu", stdin=text)
    remedy = re.search(r"pass (--entry_computation_layout)='(.*)'", warned.stderr)
    assert "->f32[8,4]{0,1}}" in warned.stdout
    assert "->f32[8,4]{1,0}}" in (
        output_of(hlo_opt("-", "--platform=cpu", "=".join(remedy.groups()), stdin=text))
    )


@pytest.mark.parametrize("name", ["add.hlo.gz", "add.gz", "add.hlo"])
def test_a_compressed_file_is_its_contents(hlo_opt, add_file, tmp_path, name):
    expected = output_of(hlo_opt(add_file, "--platform=cpu"))
    (tmp_path / name).write_bytes(gzip.compress(ADD.encode()))
    assert output_of(hlo_opt(tmp_path / name, "--platform=cpu")) == expected
    (tmp_path / name).write_bytes(gzip.compress(ADD.encode())[:-9])
    assert "not a whole gzip file" in error_of(hlo_opt(tmp_path / name, "--platform=cpu"))


def test_each_graph_of_a_pytorch_dump_is_a_module(hlo_opt):
    text = (REPORTS / "torch-nonzero-dump.txt").read_text()
    assert "HloModule IrToHlo.22" in output_of(hlo_opt("-", "--platform=cpu", stdin=text))
    assert "--split-input-file" in error_of(hlo_opt("-", "--platform=cpu", stdin=text * 2))
    both = output_of(hlo_opt("-", "--platform=cpu", "--split-input-file", stdin=text * 2))
    assert both.count("HloModule IrToHlo.22") == 2


@pytest.mark.parametrize("name", ["tf-entry-argmax.mlir", "torch-nonzero-dump.txt"])
def test_others_formats_run(hlo_lit, name):
    done = hlo_lit("run", REPORTS / name)
    assert done.returncode == 0 and "agree" in done.stdout


@pytest.mark.cuda
@pytest.mark.parametrize(
    "target", [None, "a6000", "l4", "h100_pcie", "h200", "gb300", "rtx6000pro"]
)
def test_a_long_sort_goes_to_cub_where_xla_has_no_figures_for_the_gpu(target):
    text = hlo_lit.Compiler(target=target).compile(REPORTS / "long-sort.hlo")
    assert re.search(r'custom_call_target="[^"]*cub', text)


@pytest.mark.cuda
def test_a_release_that_needs_a_device_for_a_long_sort_says_so(hlo_opt):
    if cuda_release() >= Version("0.12.1"):
        pytest.skip("this release needs no device for it")
    command = (REPORTS / "long-sort.hlo", "--platform=cuda", "--stage=ptx")
    message = error_of(hlo_opt(*command))
    assert "asks for a real GPU" in message
    (flag,) = re.findall(r"--xla_\w+=false", message)
    assert ".entry" in output_of(hlo_opt(*command, flag))
