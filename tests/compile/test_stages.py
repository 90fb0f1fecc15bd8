"""What each stage prints, how far it takes the compiler, and how it agrees with XLA's dumps."""

import re

import pytest
from helpers import ADD, DOUBLE_NEGATION, error_of, every_stage, output_of

# The HLO passes accept this call. The backend looks for its handler, and fails.
BACKEND_FAILS = """\
HloModule backend_fails

ENTRY main {
  x = f32[4] parameter(0)
  ROOT y = f32[4] custom-call(x), custom_call_target="__nobody"
}
"""

EXPECTED = {
    "hlo": r"\AHloModule m, (?!.*is_scheduled)(?s:.*) add\(",
    "hlo-backend": r"\AHloModule m, is_scheduled=true(?s:.*) add\(",
    "buffer-assignment": r"allocation \d+: size 16\b|parameter allocation: +32B",
    "mlir": r"(?s)\A// Kernel wrapped_add(_1)?\n.*(arith\.addf|stablehlo\.add) ",
    "ttir": r"\A// This module has no Triton kernel",
    "ttgir": r"\A// This module has no Triton kernel",
    "llvm-before-optimizations": r"(?ms)^define .* fadd ",
    "llvm-after-optimizations": r"(?ms)^define .* fadd ",
    "llvm": r"(?ms)^define .* fadd ",
    # From 0.11, XLA's viewer is a Python zip application that serves the page.
    "html": r"\A\s*<!DOCTYPE html>(?s:.*)</html>\s*\Z|\A#!/usr/bin/env python3\nPK(?s:.*)viewer",
    "stats": r"(?m)^argument_bytes: 32$",
    "thunks": r"(?i)\A\d+: \w*kernel .*wrapped_add",
    "executable": r'(?s)wrapped_add.*"hlo-lit-executable":1,',
    "ptx": r"(?s)\.target sm_80.*\.entry .*add(\.rn)?\.f32",
    "sass": r"(?ms)\.target\ssm_80.*^wrapped_add(_1)?:.* FADD ",
    "asm": r"(?ms)^wrapped_add:.*^\t(vaddps|fadd)\t",
}


@pytest.fixture(scope="module")
def compiled(hlo_opt):
    """The output for ADD, compiled once for each platform and stage."""
    outputs = {}

    def compiled(platform, stage):
        if (platform, stage) not in outputs:
            result = hlo_opt(f"--platform={platform}", f"--stage={stage}", stdin=ADD)
            outputs[platform, stage] = output_of(result)
        return outputs[platform, stage]

    return compiled


@every_stage
def test_stage_prints_its_form_of_the_program(compiled, platform, stage):
    assert re.search(EXPECTED[stage], compiled(platform, stage))


def test_llvm_is_the_ir_after_optimizations(compiled, platform):
    assert compiled(platform, "llvm") == compiled(platform, "llvm-after-optimizations")
    assert compiled(platform, "llvm") != compiled(platform, "llvm-before-optimizations")


@every_stage
def test_dumping_works_and_leaves_the_output_alone(hlo_opt, compiled, tmp_path, platform, stage):
    options = (f"--platform={platform}", f"--stage={stage}", f"--xla_dump_to={tmp_path}")
    if stage == "executable":
        # An executable holds its flags, the dump folder among them, so we compare its program.
        output_of(hlo_opt(*options, f"--o={tmp_path}/saved", stdin=ADD))
        assert re.search(r"%wrapped_add(\.1)? = ", output_of(hlo_opt(tmp_path / "saved")))
    else:
        assert output_of(hlo_opt(*options, stdin=ADD)) == compiled(platform, stage)

    def dumped(ending):
        [path] = tmp_path.glob(f"*{ending}")
        return path.read_text().strip()

    assert "ROOT %c = f32[4]{0} add(%a, %b)" in dumped(".before_optimizations.txt")
    if stage in ("hlo", "html"):
        assert not list(tmp_path.glob("*buffer-assignment*"))
        return
    assert dumped("_after_optimizations.txt") == compiled(platform, "hlo-backend").strip()
    if platform == "cpu":
        assert dumped("-buffer-assignment.txt") == compiled("cpu", "buffer-assignment").strip()
        # The last thing that the backend dumps, so it was not stopped early.
        assert list(tmp_path.glob("*.o"))
    else:
        assert list(tmp_path.glob("*thunk_sequence*"))


def test_dump_to_stdout_comes_before_the_result(hlo_opt):
    # XLA warns of the dumps that it writes only to files.
    options = ("--platform=cpu", "--xla_dump_to=-", "--minloglevel=3")
    output = output_of(hlo_opt(*options, stdin=DOUBLE_NEGATION))
    dumps, _, result = output.rpartition("HloModule ")
    assert " negate(" in dumps
    assert " negate(" not in result
    assert " sine(" in result


def test_hlo_stage_never_runs_the_backend(hlo_opt, platform):
    option = f"--platform={platform}"
    assert '"__nobody"' in output_of(hlo_opt(option, "--stage=hlo", stdin=BACKEND_FAILS))
    message = error_of(hlo_opt(option, "--stage=llvm", stdin=BACKEND_FAILS))
    assert re.match(r"<stdin>: stage llvm: .*__nobody", message)


def test_scheduled_module_skips_the_hlo_passes(hlo_opt, platform):
    scheduled = DOUBLE_NEGATION.replace("\n", ", is_scheduled=true\n", 1)
    text = f"{scheduled}// -----\n{DOUBLE_NEGATION}"
    output = output_of(hlo_opt(f"--platform={platform}", "--split-input-file", stdin=text))
    assert [module.count(" negate(") for module in output.split("HloModule")[1:]] == [2, 0]


def test_backend_output_compiles_to_the_same_code(hlo_opt, compiled, platform):
    scheduled = compiled(platform, "hlo-backend")
    again = output_of(hlo_opt(f"--platform={platform}", "--stage=llvm", stdin=scheduled))
    assert again == compiled(platform, "llvm")


def test_a_plain_compile_imports_nothing_that_is_slow_and_unused(hlo_opt):
    result = hlo_opt(
        "--platform=cpu", "--minloglevel=0", stdin=ADD, env={"PYTHONPROFILEIMPORTTIME": 1}
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0 and "hlo_lit._client" in imported
    assert not imported & {"google.protobuf", "numpy", "capstone", "socket", "lit"}


@pytest.mark.cuda
def test_a_kernel_cache_hides_no_kernel(hlo_opt, tmp_path):
    options = ("--target=h100_sxm", "--stage=ptx", f"--xla_gpu_kernel_cache_file={tmp_path}/cache")
    first, second = (hlo_opt(*options, stdin=ADD) for _ in range(2))
    assert ".entry" in second.stdout
    assert first.stdout == second.stdout
    assert "--xla_gpu_kernel_cache_file is left out" in second.stderr
