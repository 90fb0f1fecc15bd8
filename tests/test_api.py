"""The Python API, used as a program would use it."""

import os
import textwrap
import warnings

import pytest
from helpers import ADD, CRASH_FLAGS, DOUBLE_NEGATION, output_of

import hlo_lit
from hlo_lit import FIXED_POINT, Compiler, Pipeline, UsageError


@pytest.fixture
def cpu():
    return Compiler("cpu")


def ran(compiler, pipeline):
    return [report.name for report in compiler.dry_run(pipeline, DOUBLE_NEGATION)]


def test_public_names():
    assert sorted(hlo_lit.__all__) == [
        "BudgetExceeded",
        "CheckFailed",
        "CompileError",
        "Compiler",
        "CompilerCrash",
        "CompilerTimeout",
        "Error",
        "FIXED_POINT",
        "Flag",
        "PassReport",
        "Pipeline",
        "Range",
        "SetupError",
        "UsageError",
        "__version__",
        "check",
        "largest",
        "lower",
        "run_executable",
        "stand_in_devices",
        "sweep",
    ]
    assert all(hasattr(hlo_lit, name) for name in hlo_lit.__all__)
    assert not hasattr(hlo_lit, "Compilers")


def test_public_names_are_offered_for_completion():
    assert set(hlo_lit.__all__) <= set(dir(hlo_lit))


def test_caller_loads_no_native_code_lit_or_jax(run):
    script = f"""
        import sys

        def report():
            packages = {{name.partition(".")[0] for name in sys.modules}}
            with open("/proc/self/maps") as maps:
                libraries = [line for line in maps if "/jaxlib/" in line or "/jax_plugins/" in line]
            print(sorted(packages & {{"jax", "jaxlib", "lit"}}), libraries)

        import hlo_lit
        print("ctypes" in sys.modules)
        report()
        hlo_lit.Compiler("cpu").compile({ADD!r})
        report()
    """
    output = output_of(run("python", "-c", textwrap.dedent(script)))
    assert output.splitlines() == ["False", "[] []", "[] []"]


def test_compile_gives_what_the_command_prints(hlo_opt, platform):
    printed = output_of(hlo_opt(f"--platform={platform}", stdin=DOUBLE_NEGATION))
    compiled = Compiler(platform).compile(DOUBLE_NEGATION)
    assert "sine(" in compiled
    assert compiled.strip() == printed.strip()


def test_module_is_text_bytes_or_a_path(cpu, add_file):
    assert cpu.compile(ADD) == cpu.compile(ADD.encode()) == cpu.compile(add_file)


def test_stage_gives_text_or_bytes(cpu):
    assert "fadd" in cpu.compile(ADD, "llvm")
    assert isinstance(cpu.compile(ADD, "executable"), bytes)


def test_compile_part_of_the_pipeline(cpu):
    text = cpu.compile(DOUBLE_NEGATION, start_from="cse", stop_after="layout-assignment")
    assert "negate(" in text
    assert "fusion(" not in text


def test_listings_are_those_of_the_command(cpu, hlo_opt):
    def listing(name):
        return output_of(hlo_opt("--platform=cpu", f"--list-{name}")).strip()

    assert cpu.stages() == listing("stages").splitlines()
    assert cpu.passes() == listing("passes").split(",")
    assert list(cpu.targets()) == [line.split()[0] for line in listing("targets").splitlines()]
    [flag] = [each for each in cpu.flags() if each.name == "xla_cpu_enable_fast_math"]
    assert isinstance(flag, hlo_lit.Flag)
    assert (flag.type, flag.default) == ("bool", "false")


def test_flag_has_its_default_until_it_is_set(cpu):
    assert cpu.flag("xla_cpu_enable_fast_math") is False
    assert cpu.flag("--xla_backend_optimization_level") == 3
    with pytest.raises(UsageError, match="did you mean xla_cpu_enable_fast_math"):
        cpu.flag("xla_cpu_enable_fast_mth")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("xla_cpu_enable_fast_math", True),
        ("xla_cpu_enable_fast_min_max", False),
        ("xla_backend_optimization_level", 0),
        ("xla_gpu_dot_merger_threshold_mb", 7),
        ("xla_gpu_auto_spmd_partitioning_memory_budget_ratio", 1.5),
        ("xla_cpu_max_isa", "AVX2"),
        ("xla_disable_hlo_passes", "algsimp,dce"),
    ],
)
def test_flag_gives_back_the_value_that_was_set(name, value):
    found = Compiler("cpu", flags={name: value}).flag(name)
    assert (found, type(found)) == (value, type(value))


def test_flags_override_the_environment(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math --xla_backend_optimization_level=1")
    compiler = Compiler("cpu", flags={"xla_backend_optimization_level": 2})
    assert compiler.flag("xla_cpu_enable_fast_math") is True
    assert compiler.flag("xla_backend_optimization_level") == 2


def test_cpu_has_no_compute_capability(cpu):
    assert (cpu.platform, cpu.compute_capability) == ("cpu", None)


@pytest.mark.cuda
@pytest.mark.parametrize(("target", "capability"), [("a6000", (8, 6)), ("h100_sxm", (9, 0))])
def test_target_decides_the_compute_capability(target, capability):
    compiler = Compiler("gpu", target)
    assert (compiler.platform, compiler.compute_capability) == ("cuda", capability)
    assert ".target sm_{}{}".format(*capability) in compiler.compile(ADD, "ptx")
    pipeline = Pipeline("dce").add("cse", when=lambda each: each.compute_capability >= (9, 0))
    assert ran(compiler, pipeline) == (["dce", "cse"] if target == "h100_sxm" else ["dce"])


def test_own_pipeline_runs_as_compile_does(cpu):
    pipeline = cpu.pipeline(DOUBLE_NEGATION)
    assert Pipeline.parse(str(pipeline)) == pipeline
    assert cpu.run(pipeline, DOUBLE_NEGATION) == cpu.compile(DOUBLE_NEGATION)


def test_output_of_run_can_be_run_again(cpu):
    numbers = ", ".join(map(str, range(100)))
    module = f"ENTRY main {{ ROOT table = s32[100] constant({{{numbers}}}) }}"
    assert numbers in cpu.run("cse", cpu.run("dce", module))


def test_dry_run_reports_what_each_pass_would_change(cpu, tmp_path):
    file = tmp_path / "module.hlo"
    file.write_text(DOUBLE_NEGATION)
    idle, busy = cpu.dry_run("dce,algsimp", file)
    assert isinstance(idle, hlo_lit.PassReport)
    assert (idle.name, idle.changed, idle.diff) == ("dce", False, "")
    assert (busy.name, busy.changed) == ("algsimp", True)
    assert "-  %twice = f32[4]{0} negate(%once)\n" in busy.diff
    assert "+  ROOT %result = f32[4]{0} sine(%x)\n" in busy.diff
    assert file.read_text() == DOUBLE_NEGATION


def test_pipelines_nest_and_repeat(cpu):
    settle = Pipeline("algsimp", name="settle", repeat=FIXED_POINT)
    pipeline = Pipeline(settle, "dce", name="rounds", repeat=2)
    assert ran(cpu, pipeline) == ["algsimp", "algsimp", "dce", "algsimp", "dce"]


def test_conditions_are_decided_by_the_compiler_that_runs_them(cpu):
    def fast(compiler):
        return compiler.flag("xla_cpu_enable_fast_math")

    inner = Pipeline("cse").add("algsimp", when=fast)
    pipeline = Pipeline(inner).add("fusion", when=False).add("dce", when=True)
    assert ran(cpu, pipeline) == ["cse", "dce"]
    fast_cpu = Compiler("cpu", flags={"xla_cpu_enable_fast_math": True})
    assert ran(fast_cpu, pipeline) == ["cse", "algsimp", "dce"]
    assert str(inner) == "cse\n?algsimp"
    assert str(inner.resolve(cpu)) == "cse"


def test_pipeline_that_holds_itself_is_refused(cpu):
    pipeline = Pipeline("dce")
    pipeline.add(pipeline)
    with pytest.raises(UsageError, match="holds itself"):
        cpu.run(pipeline, ADD)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Pipeline("dce,cse"), "'dce,cse' is not a pass"),
        (lambda: Pipeline(["dce"]), "a step is a pass's name or a Pipeline"),
        (lambda: Pipeline(name="a(b)"), "cannot name a pipeline"),
        (lambda: Pipeline(repeat=0), "cannot repeat 0 times"),
        (lambda: Pipeline(repeat=1.5), "cannot repeat 1.5 times"),
        (lambda: Pipeline(at_most=3), "pass repeat=FIXED_POINT"),
        (lambda: Compiler("tpu"), "tpu"),
        (lambda: Compiler("cpu", "h100_sxm"), "h100_sxm"),
        (lambda: Compiler("cpu", timeout=0), "seconds above 0"),
        (lambda: Compiler("cpu", flags={"xla_dump_to": "a\0b"}), "NUL"),
        (lambda: Compiler("cpu", flags={"xla_no_such": 1}).compile(ADD), "xla_no_such"),
        (lambda: Compiler("cpu").compile(ADD, "ptx"), "ptx"),
        (lambda: Compiler("cpu").run("algsmp", ADD), "did you mean algsimp"),
    ],
)
def test_mistake_is_a_usage_error(call, message):
    with pytest.raises(UsageError, match=message):
        call()


def test_rejected_module_is_a_compile_error_that_names_its_file(cpu, add_file):
    add_file.write_text(ADD.replace("add(a, b)", "add(a, missing)"))
    with pytest.raises(hlo_lit.CompileError, match=r"(?s)add\.hlo.*missing"):
        cpu.compile(add_file)


def test_warning_is_a_python_warning():
    invalid = ADD.replace("c = f32[4]", "c = f32[5]")
    with pytest.warns(UserWarning, match="invalid HLO") as caught:
        Compiler("transforms").run("dce", invalid)
    assert caught[0].filename == __file__


def test_crash_is_an_exception(cpu):
    flags = dict(each.split("=") for each in CRASH_FLAGS)
    with pytest.raises(hlo_lit.CompilerCrash, match="Check failed"):
        Compiler("cpu", flags=flags).compile(ADD)
    assert "add(" in cpu.compile(ADD)


@pytest.mark.slow
def test_timeout_is_an_exception(tmp_path):
    # Opening a FIFO that nobody reads blocks for ever.
    os.mkfifo(tmp_path / "module_0000.m.before_optimization.txt")
    compiler = Compiler("cpu", flags={"xla_dump_to": str(tmp_path)}, timeout=2)
    with pytest.raises(hlo_lit.CompilerTimeout):
        compiler.run("dce", ADD)


def test_flags_differ_between_threads_of_a_process_that_uses_jax(run, tmp_path):
    script = f"""
        from concurrent.futures import ThreadPoolExecutor

        import jax

        import hlo_lit

        def keeps_negations(disabled):
            compiler = hlo_lit.Compiler("cpu", flags={{"xla_disable_hlo_passes": disabled}})
            return "negate(" in compiler.compile({DOUBLE_NEGATION!r})

        print(jax.jit(lambda x: x + 1)(1))
        with ThreadPoolExecutor(4) as pool:
            print(*pool.map(keeps_negations, ["algsimp", "cse"] * 2))
        print("negate(" in jax.jit(lambda x: -(-x)).lower(1.0).compile().as_text())
    """
    # A file with no __main__ guard, which a child that imported it would run again.
    file = tmp_path / "program.py"
    file.write_text(textwrap.dedent(script))
    result = run("python", file, env={"JAX_PLATFORMS": "cpu"})
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines() == ["2", "True False True False", "False"]


@pytest.fixture(params=["default", "python"])
def check(request, monkeypatch):
    """hlo_lit.check, with each FileCheck."""
    if request.param == "python":
        monkeypatch.setenv("HLO_LIT_FILECHECK", "python")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield hlo_lit.check


def test_check_passes_or_explains(check):
    check(ADD, "CHECK: [[A:[a-z]+]] = {{.*}} parameter(0)\nCHECK: add([[A]], b)")
    with pytest.raises(hlo_lit.CheckFailed, match="multiply") as raised:
        check(ADD, "CHECK: multiply(")
    assert isinstance(raised.value, AssertionError)


def test_check_reads_only_the_prefixes_given(check):
    checks = "CHECK: multiply(\nONE: ENTRY\nTWO: add("
    check(ADD, checks, ["ONE", "TWO"])
    with pytest.raises(hlo_lit.CheckFailed):
        check(ADD.replace("add", "divide"), checks, ["ONE", "TWO"])


def test_empty_text_is_a_mismatch(check):
    with pytest.raises(hlo_lit.CheckFailed):
        check("", "CHECK: add(")


def test_checks_that_check_nothing_are_refused(check):
    with pytest.raises(UsageError, match="the checks cannot be used"):
        check(ADD, "CHEK: add(")
