"""Compares hlo-opt on StableHLO with JAX's own compile: `compare_stablehlo.py cpu|cuda [REGEX]`.

Each program of tests/compile/jax_programs.py, and a few more, reaches hlo-opt in four forms. Its
scheduled HLO is the same as JAX's if they are equal line for line, but for names and metadata. JAX
compiles for CUDA through the plugin's own PJRT entry point, with no device.
"""

import difflib
import functools
import io
import os
import re
import runpy
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import hlo_lit

FORMS = ("text", "bytecode", "export", "capture")
BIN = Path(sys.executable).parent
AS_JAX_PRINTS = {"xla_dump_compact_gte": "false", "xla_syntax_sugar_async_ops": "true"}
TARGET = "h100_sxm"


def programs() -> dict[str, Any]:
    known = runpy.run_path(str(Path(__file__).parents[1] / "tests/compile/jax_programs.py"))
    import jax
    import jax.numpy as jnp
    from jax.experimental.layout import Format, Layout

    f32, on = known["f32"], known["on"]
    columns = Format(Layout((1, 0)), on())
    # No arcsin: jax.export itself expands that one.
    rare = (jnp.sinh, jnp.cosh, jnp.arccos, jnp.arcsinh, jnp.arccosh, jnp.arctanh)
    int4 = f32(8, 8).update(dtype="int4")
    more = {
        "layouts": (jax.jit(jnp.sin, in_shardings=columns, out_shardings=columns), f32(8, 16)),
        "rare_functions": (jax.jit(lambda x: [each(x) for each in rare]), f32(8)),
        "top_k": (jax.jit(lambda x: jax.lax.top_k(jax.lax.erf(x), 2)), f32(4, 64)),
        "four_bits": (jax.jit(lambda x: (x.astype("int8") + 1).astype("int4")), int4),
    }
    qr = type(jax.eval_shape(jnp.linalg.qr, f32(2, 2)))
    jax.export.register_namedtuple_serialization(qr, serialized_name="qr")
    return {**known["cpu_programs"](), **more}


def write_forms(platform: str, pattern: str, folder: Path) -> None:
    """Runs under hlo-lit capture."""
    if platform == "cuda":
        _use_absent_gpus(folder)
    chosen = {name: each for name, each in programs().items() if re.search(pattern, name)}
    import jax

    for name, (function, *arguments) in chosen.items():
        if platform == "cuda" and re.search("cholesky|qr|solve|convolution", name):
            continue  # JAX's compile of these needs cuSOLVER or cuDNN.
        lowered = function.trace(*arguments).lower(lowering_platforms=(platform,))
        bytecode = io.BytesIO()
        lowered.compiler_ir().operation.write_bytecode(bytecode)
        exported = jax.export.export(function, platforms=[platform])
        (folder / f"{name}.text").write_text(lowered.as_text())
        (folder / f"{name}.bytecode").write_bytes(bytecode.getvalue())
        (folder / f"{name}.export").write_bytes(exported(*arguments).serialize())
        # Capture knows a module by this name.
        with lowered.compiler_ir().context:
            attributes = lowered.compiler_ir().operation.attributes
            attributes["sym_name"] = type(attributes["sym_name"]).get(f"jit_{name}")
        (folder / f"{name}.jax").write_text(lowered.compile().as_text())


def _use_absent_gpus(folder: Path) -> None:
    """Make JAX's meshes and default device those of four GPUs that the plugin only describes."""
    os.environ.update(JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1", JAX_PLATFORMS="cpu")
    import jax
    from jax.experimental import topologies

    compiler = hlo_lit.Compiler("cuda", TARGET, {"xla_dump_to": str(folder / "dump")})
    compiler.compile("ENTRY e { x = f32[] parameter(0) }", "ptx")
    specification = next(folder.glob("dump/*gpu_target_config.pbtxt")).read_text()
    gpus = topologies.get_topology_desc("", "cuda", target_config=specification, topology="1x1x4")
    jax.make_mesh = functools.partial(jax.make_mesh, devices=gpus.devices)
    jax.config.update("jax_default_device", gpus.devices[0])  # type: ignore[no-untyped-call]


def plain(hlo: str) -> list[str]:
    """Without names, metadata, and the fingerprint that follows from them."""
    hlo = re.sub(r"(?s)\nFileNames\n.*?\nStackFrames\n.*?\n\n", "", hlo)
    hlo = re.sub(r', metadata=\{(?:"(?:\\.|[^"\\])*"|[^}"])*\}', "", hlo)
    hlo = re.sub(r'fingerprint_before_lhs="\w+"', "", hlo)
    # The two print the keys of a backend_config in different orders.
    hlo = re.sub(r"(?<=backend_config=).*", lambda at: str(sorted(re.split("[{},]", at[0]))), hlo)
    hlo = re.sub(r"^HloModule \S+|, allow_spmd_\w+=\{[^}]*\}", "", hlo)
    hlo = re.sub(r"(?m)^((?:ENTRY )?%\S+) \(.*\{$", r"\1 {", hlo)
    numbers: dict[str, int] = {}
    hlo = re.sub(r"%[-\w.]+", lambda name: f"%{numbers.setdefault(name[0], len(numbers))}", hlo)
    return [line for line in hlo.splitlines() if line]


def compare(ours: list[str], theirs: list[str]) -> str:
    def unordered(lines: list[str]) -> list[str]:
        return sorted(re.sub(r"%\d+", "%", line) for line in lines)

    if ours == theirs:
        return "same"
    if unordered(ours) == unordered(theirs):
        return "reordered"
    lines = difflib.unified_diff(unordered(theirs), unordered(ours), n=0, lineterm="")
    print(*list(lines)[2:8], sep="\n", file=sys.stderr)
    return "DIFFERENT"


def main(platform: str, pattern: str = "") -> int:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        inner = [sys.executable, __file__, "--write", platform, pattern, scratch]
        capture = [str(BIN / "hlo-lit"), "capture", "-o", scratch, "--", *inner]
        if (run := subprocess.run(capture, capture_output=True, text=True)).returncode:
            sys.exit(run.stderr)
        known = [each.name for each in hlo_lit.Compiler("cpu").flags()]
        printing = [f"--{name}={value}" for name, value in AS_JAX_PRINTS.items() if name in known]
        counts = {form: Counter[str]() for form in FORMS}
        for reference in sorted(folder.glob("*.jax")):
            captured = folder / f"jit_{reference.stem}.hlo"
            flags = shlex.split(captured.read_text().partition("\n")[0].partition(": ")[2])
            for form in FORMS:
                path = captured if form == "capture" else reference.with_suffix(f".{form}")
                command = [str(BIN / "hlo-opt"), str(path), "--stage=hlo-backend"]
                ours = subprocess.check_output([*command, *flags, *printing], text=True)
                verdict = compare(plain(ours), plain(reference.read_text()))
                counts[form][verdict] += 1
                if verdict != "same":
                    print(f"{reference.stem} as {form}: {verdict}", file=sys.stderr)
    for form, count in counts.items():
        print(f"{form}: {', '.join(f'{n} {verdict}' for verdict, n in count.most_common())}")
    return int(any("DIFFERENT" in count or not count for count in counts.values()))


if __name__ == "__main__":
    if sys.argv[1] == "--write":
        write_forms(sys.argv[2], sys.argv[3], Path(sys.argv[4]))
    else:
        sys.exit(main(*sys.argv[1:]))
