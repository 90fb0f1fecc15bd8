"""hlo-opt, given the text that JAX prints, compiles it to what JAX itself would run."""

import json
import re
from collections import Counter
from pathlib import Path

import pytest
from helpers import output_of

SCRIPT = Path(__file__).with_name("jax_programs.py")

# What each program in jax_programs.py is there for: text that JAX's own compile of it must have.
PROGRAMS = {
    "softmax": " fusion",
    "attention": " fusion",
    "convolution": " convolution",
    "scan": " while",
    "large_constant": r"f32\[32\]\S* constant",
    "donated_step": "input_output_alias",
    "donated_update": "input_output_alias",
    "cholesky": "lapack_spotrf",
    "qr": "lapack_sgeqrf",
    "solve": "lapack_sgetrf",
    "data_parallel": " all-reduce",
    "tensor_parallel": " all-reduce",
    "sharded_and_donated": "(?s)input_output_alias.* all-gather",
    "resharding": " all-to-all",
    "two_axes": " all-gather| collective-permute",
    "explicit_axes": " all-reduce",
    "open_argument": " all-reduce",
    "constraint_only": " all-reduce",
    "replicated_only": "num_partitions=4",
    "sharded_cholesky": r"\(f32\[2,4,4\].*lapack_spotrf",
    "shard_map_ring": " collective-permute",
    "shard_map_scatter": " reduce-scatter",
}

# as_text() gives qr's result the column-major layout of the LAPACK call. We keep a layout that is
# given; JAX's own compile replaces it.
OPTIONS = {"qr": ["--entry_computation_layout=(f32[32,32])->(f32[32,32], f32[32,32])"]}

COLLECTIVES = "all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute"


@pytest.fixture(scope="module")
def folder(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("jax")
    result = run("python", SCRIPT, "cpu", folder)
    assert result.returncode == 0, result.stderr
    return folder


def compiled(result):
    """Warnings have a test of their own, so that one cannot hide a disagreement."""
    assert result.returncode == 0, result.stderr
    return result.stdout


def instructions(hlo, opcodes):
    """The shape, opcode and remainder of each such instruction."""
    hlo = re.sub(r"/\*.*?\*/", "", hlo)
    return re.findall(rf"(?m)^ +(?:ROOT )?\S+ = (\(.*?\)|\S+) ((?:{opcodes})[-\w]*)\((.*)", hlo)


def fusions(hlo):
    found = instructions(hlo, "fusion")
    return Counter((re.search(r"kind=(\w+)", rest)[1], shape) for shape, _, rest in found)


def collectives(hlo):
    return Counter((opcode, shape) for shape, opcode, _ in instructions(hlo, COLLECTIVES))


def signature(hlo):
    """What one device is given and gives back, and the number of devices."""
    layout = re.search(r"entry_computation_layout=\{(.*?\})(?:, [a-z_]+=|\n)", hlo)[1]
    return layout, re.findall(r"num_partitions=(\d+)", hlo)


def buffer_bytes(assignment):
    """The sums that memory_analysis() reports."""
    sums = dict.fromkeys(("argument", "output", "alias", "temp"), 0)
    for size, facts in re.findall(r"(?m)^allocation \d+: size (\d+)(.*)", assignment):
        argument, output = ", parameter " in facts, "maybe-live-out" in facts
        sums["argument"] += int(size) * argument
        sums["output"] += int(size) * output
        sums["alias"] += int(size) * (argument and output)
        sums["temp"] += int(size) * ("preallocated-temp" in facts)
    return sums


@pytest.mark.parametrize("name", PROGRAMS)
def test_fusions_collectives_and_buffers_are_those_of_jax(hlo_opt, folder, name):
    theirs = json.loads((folder / f"{name}.json").read_text())
    assert re.search(PROGRAMS[name], theirs["hlo"]), "the program no longer shows its point"
    assert fusions(theirs["hlo"]) or collectives(theirs["hlo"])

    command = (folder / f"{name}.hlo", "--platform=cpu", "--target=host", *OPTIONS.get(name, ()))
    ours = compiled(hlo_opt(*command))
    assert collectives(ours) == collectives(theirs["hlo"])
    assert fusions(ours) == fusions(theirs["hlo"])
    assert signature(ours) == signature(theirs["hlo"])
    assignment = compiled(hlo_opt(*command, "--stage=buffer-assignment"))
    assert buffer_bytes(assignment) == theirs["bytes"]


def test_a_freshly_lowered_sharded_program_draws_no_warning(hlo_opt, folder):
    assert " all-to-all(" in output_of(hlo_opt(folder / "resharding.hlo", "--platform=cpu"))
