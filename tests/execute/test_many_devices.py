"""hlo-lit run on several devices. XLA's runtime is the check on our collectives and shardings."""

import jax
import pytest
from helpers import REPORTS
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from verdicts import MODULES, entry, judged

from hlo_lit import Error


@pytest.mark.parametrize("name", ["collectives.hlo", "shardings.hlo", "shard_map.mlir"])
def test_the_runtime_agrees_with_the_reference(name):
    run = judged(MODULES / name)
    assert (run.verdict, run.executed, run.report["devices"]) == ("agrees", True, 4)


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["collectives.hlo", "shardings.hlo"])
def test_a_gpus_thunks_run_on_every_device(name):
    run = judged(MODULES / name, "--platform=cuda", "--target=a100_pcie_80")
    assert (run.verdict, run.executed, run.report["devices"]) == ("agrees", True, 4)
    assert run.report["ran"]["collective"] >= 3


def across(axis, body, spec):
    return jax.shard_map(body, in_specs=spec, out_specs=spec, axis_names={axis})


@pytest.mark.parametrize(
    "body",
    [
        lambda a: a + jax.lax.axis_index("x"),
        lambda a: a + jax.lax.psum(a, "x"),
        lambda a: across("y", lambda b: b + jax.lax.psum(b, "y"), P(None, "y"))(a),
    ],
    ids=["index", "sum", "nested"],
)
def test_a_region_may_be_manual_along_some_axes(body, tmp_path):
    mesh = jax.make_mesh((2, 2), ("x", "y"), (AxisType.Auto,) * 2)
    x = jax.ShapeDtypeStruct((4, 4), "int32", sharding=NamedSharding(mesh, P("x", "y")))
    with jax.set_mesh(mesh):
        (tmp_path / "m.mlir").write_text(jax.jit(across("x", body, P("x"))).lower(x).as_text())
    assert judged(tmp_path / "m.mlir").verdict == "agrees"


def test_the_update_that_the_partitioner_loses_is_found(hlo_lit):
    report = REPORTS / "spmd-update-clamp.mlir"
    done = hlo_lit("run", report, "--argument=0=1,2,3,4", "--argument=1=8,9", "--argument=2=2")
    assert done.returncode == 3 and "on 2 devices" in done.stdout
    assert "at [0, 1]: 2, but the reference has 8" in done.stdout
    # With no arguments, and around the partitioner alone.
    run = judged(report, "--platform=cpu", "--stop-after=spmd-partitioning")
    assert (run.verdict, run.executed) == ("differs", False)


def test_blame_takes_the_options_of_run_and_names_the_partitioner(hlo_lit):
    done = hlo_lit("blame", REPORTS / "spmd-update-clamp.mlir", "--wrong-result", "--argument=2=2")
    assert "Pass: spmd-partitioning (the values are right before it" in done.stdout
    assert "spmd-update-clamp.mlir --argument=2=2 -- --platform=cpu\n" in done.stdout


def test_a_copy_that_is_wrong_on_one_device_is_found():
    x, header = "x = u32[] parameter(0)\n", ", replica_count=2"
    after = entry(f"{x}ROOT y = u32[] add(x, u32[] replica-id())", header=header)
    run = judged(entry(f"{x}ROOT y = u32[] copy(x)", header=header), after=after)
    assert "1 of 1 elements differ on device 1" in run.failure().message


def test_replicas_get_arguments_of_their_own():
    x, header = "x = f32[4] parameter(0)\n", ", replica_count=2"
    swap = "ROOT y = f32[4] collective-permute(x), source_target_pairs={{0,1},{1,0}}"
    after = entry(f"{x}ROOT y = f32[4] copy(x)", header=header)
    assert judged(entry(x + swap, header=header), after=after).verdict == "differs"


def test_groups_beyond_the_devices_are_refused():
    gather = (
        "ROOT y = f32[2] all-gather(f32[1] parameter(0)), dimensions={0}, replica_groups={{0,1}}"
    )
    with pytest.raises(Error, match=r"y names device 1 of 1; pass -- --num_replicas=N"):
        judged(entry(gather), "--passes=dce")


def test_one_partition_is_said_to_check_no_partitioning(hlo_lit):
    done = hlo_lit("run", REPORTS / "spmd-update-clamp.mlir", "--", "--num_partitions=1")
    assert done.returncode == 0 and "nothing of the partitioner is checked" in done.stderr
