"""The `hlo` fixture. A user's tests get a pytest of their own, to keep JAX out of this one."""

import re
from xml.etree import ElementTree

import pytest

import hlo_lit

TESTS = '''
import jax, jax.numpy as jnp, pytest
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec as P

import hlo_lit

X = jax.ShapeDtypeStruct((64, 64), "float32")

def test_plain_function(hlo):
    hlo.check(lambda x: jnp.sin(-(-x)), X, platform="cpu", checks="""
        # The negations cancel.
        CHECK-NOT: negate
        CHECK: sine(
    """)

def test_mesh_of_absent_devices(hlo):
    mesh = AbstractMesh((16,), ("x",), (AxisType.Auto,))
    rows = X.update(sharding=NamedSharding(mesh, P("x")))
    step = jax.jit(lambda w, x: w - (x.T @ x).sum(), donate_argnums=0)
    limits = ["all_reduce_count==1", "alias_bytes==1024"]
    assert hlo.expect(step, rows, rows, platform="cpu", limits=limits)["argument_bytes"] == 2048

def test_options_of_jit_and_a_traced_function(hlo):
    function = jax.jit(lambda x: -(-x), compiler_options={"xla_disable_hlo_passes": "algsimp"})
    text = hlo.compile(function.trace(X), platform="cpu")
    assert " negate(" in text
    assert "test_options" not in text and "test_user" not in text

def test_gpu(hlo):
    hlo.check(jnp.sin, X, target="h100_sxm", stage="ptx", checks="CHECK: .target sm_90")

def test_lost_donation(hlo):
    hlo.expect(jnp.sin, X, platform="cpu", limits="alias_bytes>0")  # budget

def test_mismatch(hlo):
    hlo.check(jnp.sin, X, platform="cpu", checks="""
        CHECK: sine(
        CHECK: cosine(
    """)

def test_without_the_fixture():
    pass
'''


def line_of(text):
    return next(number for number, line in enumerate(TESTS.split("\n"), 1) if text in line)


@pytest.fixture(scope="module")
def results(run, tmp_path_factory):
    """Each test's outcome and report."""
    folder = tmp_path_factory.mktemp("user")
    (folder / "test_user.py").write_text(TESTS)
    options = ("-m", "hlo_fixture", "--junitxml=out.xml", "-p", "no:hypothesispytest")
    run("pytest", *options, cwd=folder, env={"JAX_PLATFORMS": "cpu"})
    return {
        case.get("name"): next(((each.tag, each.text) for each in case), ("passed", ""))
        for case in ElementTree.parse(folder / "out.xml").iter("testcase")
    }


@pytest.mark.parametrize(
    "name",
    [
        "plain_function",
        "mesh_of_absent_devices",
        "options_of_jit_and_a_traced_function",
        pytest.param("gpu", marks=pytest.mark.cuda),
    ],
)
def test_true_claim_passes(results, name):
    assert results[f"test_{name}"] == ("passed", "")


def test_the_marker_selects_only_tests_that_use_the_fixture(results):
    assert "test_without_the_fixture" not in results


@pytest.mark.parametrize(
    ("name", "message", "line"),
    [
        ("lost_donation", "expected alias_bytes>0, but alias_bytes is 0", "# budget"),
        ("mismatch", "error: CHECK: expected string not found", "CHECK: cosine("),
    ],
)
def test_failure_points_at_the_users_line(results, name, message, line):
    outcome, report = results[f"test_{name}"]
    assert outcome == "failure"
    assert message in report
    assert f"test_user.py:{line_of(line)}: " in report
    assert set(re.findall(r"(\w+\.py):\d+", report)) == {"test_user.py"}


def test_missing_platform_is_a_loud_skip_or_a_failure(install_without, tmp_path):
    run = install_without("jax_plugins", "jax", "*hypothesis*").run
    (tmp_path / "test_gpu.py").write_text("def test(hlo):\n    hlo.compile(abs)\n")
    skipped = run("pytest", "-q", cwd=tmp_path)
    assert "1 skipped because hlo-lit cannot compile for cuda: " in skipped.stdout
    failed = run("pytest", "-q", cwd=tmp_path, env={"HLO_LIT_REQUIRE": "cuda"})
    assert failed.returncode == 1
    assert "HLO_LIT_REQUIRE names cuda" in failed.stdout


@pytest.mark.parametrize(
    ("checks", "message"),
    [
        ("", "there are no CHECK lines"),
        ("COM: CHECK: add", "there are no CHECK lines"),
        ("CHECK: add\nCHEK: sine", "'CHEK: sine' would check nothing"),
        ("CHECK: add\n# CHECK-NXT: sine", "'# CHECK-NXT: sine' would check nothing"),
        ("CHECK: add\nsine", "'sine' would check nothing"),
    ],
)
def test_checks_that_cannot_fail_are_refused(hlo, checks, message):
    with pytest.raises(hlo_lit.UsageError, match=message):
        hlo.check(abs, checks=checks)


def test_no_limits_are_refused(hlo):
    with pytest.raises(hlo_lit.UsageError, match="there are no limits"):
        hlo.expect(abs, limits=[])


def test_a_run_without_the_fixture_imports_none_of_its_parts(run, tmp_path):
    parts = '{"jax", "lit", "hlo_lit._api", "hlo_lit._functions"}'
    test = f"import sys\ndef test():\n    assert not {parts} & set(sys.modules)\n"
    (tmp_path / "test_other.py").write_text(test)
    assert "1 passed" in run("pytest", "-q", cwd=tmp_path).stdout


def test_a_changed_global_is_traced_anew(hlo):
    import jax

    settings = {"operation": jax.numpy.sin}
    helper = jax.jit(lambda x: settings["operation"](x))

    def model(x):
        return helper(x)

    x = jax.ShapeDtypeStruct((4,), "float32")
    assert " sine(" in hlo.compile(model, x, platform="cpu")
    settings["operation"] = jax.numpy.cos
    assert " cosine(" in hlo.compile(model, x, platform="cpu")
