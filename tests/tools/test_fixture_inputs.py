"""A test that uses the fixture, as the input of a tool."""

import json
import re
import sys

import pytest

from hlo_lit.tools.commands.upgrade import programs, pytest_process
from hlo_lit.tools.commands.upgrade.programs import figures_of

TESTS = """
import os
import jax, jax.numpy as jnp, numpy
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

X = jax.ShapeDtypeStruct((64, 64), "float32")

def test_copies(hlo):
    def step(x, y):
        return jnp.sin(y), x.at[0].set(1.0)  # update
    hlo.compile(jnp.cos, X, platform="cpu")
    hlo.expect(step, X, X, platform="cpu", limits="total_copy_bytes==0")

def test_rule(hlo):
    rows = NamedSharding(Mesh(numpy.array(jax.devices()), "x"), P("x"))
    squash = custom_partitioning(lambda x: jnp.tanh(x))
    rule = lambda mesh, *_: (mesh, jnp.exp, rows, (rows,))
    squash.def_partition(partition=rule, sharding_rule="i j -> i j")
    hlo.check(squash, X.update(sharding=rows), platform="cpu", checks="CHECK: exponential")

def test_lowering(hlo):
    x = X.update(shape=(int(os.environ.get("ROWS", 8)), 8))
    hlo.expect(lambda x: jnp.sin(-(-x)), x, platform="cpu", limits=["output_bytes>0", "flops>=0"])
"""


@pytest.fixture(autouse=True)
def _users_tests(tmp_path, monkeypatch):
    (tmp_path / "test_user.py").write_text(TESTS)
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "2")
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:hypothesispytest")


@pytest.mark.slow
def test_diff_lists_the_copy_that_came_with_its_line(hlo_lit):
    done = hlo_lit(
        "diff", "test_user.py::test_copies", "--run=2", "--json", "--old", "--passes=dce"
    )
    assert done.returncode == 1, done.stderr
    first = hlo_lit("diff", "test_user.py::test_copies", "--new", "--target=sse2")
    assert first.returncode == 0, first.stderr
    cosine = re.search(r"--- hlo-opt (\S+)", first.stdout)[1]
    copying = json.loads(done.stdout)["new"]["command"].split()[1]
    listed = hlo_lit("diff", cosine, copying, "--brief", "--", "--platform=cpu").stdout
    line = TESTS[: TESTS.index("# update")].count("\n") + 1
    assert re.search(
        rf"Copies that went.*\n\+ 16.0 KiB +f32\[64,64\] .*test_user.py:{line} ", listed
    )


def test_reduce_follows_the_limit_of_the_call_that_fails(hlo_lit, tmp_path):
    done = hlo_lit("reduce", "test_user.py::test_copies", "-o", "small.hlo")
    assert done.returncode == 0 and "call 2 of 2" in done.stderr, done.stderr
    text = (tmp_path / "small.hlo").read_text()
    assert "total_copy_bytes==0" in text and "sine" not in text


def test_a_module_with_custom_partitioning_is_saved_after_it(hlo_lit, tmp_path):
    done = hlo_lit("explore", "test_user.py::test_rule", "-o", "page.html")
    assert done.returncode == 0, done.stderr
    saved = re.search(r"hlo-opt (\S+) .*--is_spmd_partitioned_module", done.stdout)[1]
    assert re.search(r"f32\[32,64\]\S* exponential", (tmp_path / saved).read_text())


@pytest.mark.parametrize(
    ("name", "message"), [("test_absent", "made no call"), ("test_rule", "good as it stands")]
)
def test_a_test_with_nothing_to_follow_is_refused(hlo_lit, name, message):
    done = hlo_lit("blame", f"test_user.py::{name}")
    assert done.returncode == 1 and message in done.stderr


@pytest.mark.slow
@pytest.mark.usefixtures("installed_as_any_release")
def test_upgrade_tells_jaxs_lowering_from_xla(hlo_lit, monkeypatch, tmp_path):
    """The other release is this one, with a variable that the test reads and one that XLA does."""
    flag = "--xla_disable_hlo_passes=algsimp"

    def without_algsimp(compile_):
        # A saved compile is complete, so no variable reaches it.
        return figures_of(compile_.with_flags(flag) if compile_.release == "1" else compile_)

    def python_for(release, _):
        return sys.executable, {"ROWS": "16", "XLA_FLAGS": flag} if release == "1" else {}

    monkeypatch.setattr(programs, "figures_of", without_algsimp)
    monkeypatch.setattr(pytest_process, "_python_for", python_for)
    text = (tmp_path / "test_user.py").read_text()
    (tmp_path / "test_user.py").write_text(
        text.replace("def test_c", "def c").replace("def test_r", "def r")
    )
    report = json.loads(hlo_lit("upgrade", "test_user.py", "--to=1", "--json").stdout)
    assert [
        (each["key"], each["from"], each["to"], each["cause"]) for each in report["budgets"]
    ] == [
        ("output_bytes", 256, 512, "JAX's lowering"),
        ("flops", 0, 256, "JAX's lowering and XLA"),
    ]
    others = {each["key"]: (each["from"], each["to"], each["cause"]) for each in report["figures"]}
    assert others["argument_bytes"] == (256, 512, "JAX's lowering")
