"""Every route to a module gives the same Compile, and its command gives it again."""

import argparse
import shlex
import shutil
import tarfile

import pytest
from compiles import compile_of
from helpers import ADD, output_of
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import hlo_lit
from hlo_lit._client import attempt
from hlo_lit._request.options import name_of
from hlo_lit._request.settings import Settings
from hlo_lit._resolve import resolve
from hlo_lit.tools._harness import inputs

# None is at its default, since a dump lists only those that are not.
FLAGS = {
    "xla_allow_excess_precision": st.just("false"),
    "xla_backend_optimization_level": st.sampled_from("012"),
    "xla_disable_hlo_passes": st.sampled_from(["algsimp", "algsimp,cse"]),
    "xla_gpu_enable_triton_gemm": st.just("false"),
    "xla_gpu_ftz": st.just("true"),
}
flags = st.fixed_dictionaries({}, optional=FLAGS)


@st.composite
def modules(draw):
    shape = f"{draw(st.sampled_from(['f32', 'bf16']))}[{draw(st.integers(1, 9))}]"
    opcodes = draw(st.lists(st.sampled_from(["negate", "sine", "abs"]), min_size=1, max_size=3))
    lines = (f"v{at + 1} = {shape} {each}(v{at})" for at, each in enumerate(opcodes))
    name = draw(st.sampled_from(["m", "step.1"]))
    text = "\n".join([f"HloModule {name}", "ENTRY e {", f"v0 = {shape} parameter(0)", *lines, "}"])
    # As XLA prints it, which is what a dump holds.
    return attempt(compile_of(text.encode(), "--platform=transforms")).text


def as_words(values):
    return [f"--{name}={value}" for name, value in values.items()]


def identity(compile_):
    """A dump has its flags in XLA's order."""
    return compile_.replace(flags=tuple(sorted(compile_.flags, key=name_of))).digest()


def by_a_command(input_, *given):
    [resolver] = inputs.resolvers(str(input_), argparse.Namespace(run=None, section=None))
    return resolver(*given)


def again(command):
    words = shlex.split(command)
    at = words.index("hlo-opt")
    environment = dict(each.split("=", 1) for each in words[:at])
    return compile_of(*words[at + 1 :], environment=environment)


@pytest.mark.slow
@pytest.mark.parametrize(
    "targets", [["sse4_2", "avx2"], pytest.param(["l4", "h100_sxm"], marks=pytest.mark.cuda)]
)
@settings(
    derandomize=True,
    max_examples=8,
    database=None,
    deadline=None,
    phases=[Phase.generate],  # Shrinking would take minutes.
    suppress_health_check=list(HealthCheck),
)
@given(st.data())
def test_every_route_gives_the_same_compile(tmp_path_factory, targets, data):
    folder, on_cpu = tmp_path_factory.mktemp("routes"), "avx2" in targets
    if on_cpu and "avx2" not in hlo_lit.Compiler("cpu").targets():
        targets = ["neon"]
    module, values = data.draw(modules()), data.draw(flags)
    target = data.draw(st.sampled_from(targets))
    words = [f"--target={target}", *as_words(values)]
    path, dump, capture, test = (folder / e for e in ("m.hlo", "dump", "c.hlo", "t.hlo"))
    path.write_text(module)
    direct = compile_of(path, *words)
    capture.write_text(f"// Compile with: --platform={direct.platform} {' '.join(words)}\n{module}")
    test.write_text(f"// RUN: hlo-opt %s {' '.join(words)} --o=%t\n{module}")
    assert not attempt(direct.replace(stage="thunks").with_flags(f"--xla_dump_to={dump}")).failure
    [dumped] = dump.glob("*.before_optimizations.txt")
    with tarfile.open(folder / "dump.tgz", "w:gz") as tar:
        tar.add(dump, "inner")
    zipped = shutil.make_archive(str(folder / "dump"), "zip", dump)
    # A CPU's dump does not name the chip.
    chip = [f"--target={target}"] if on_cpu else []
    environment = {"XLA_FLAGS": " ".join(as_words(values))}

    routes = {
        "bytes": compile_of(module.encode(), *words),
        "XLA_FLAGS": compile_of(path, words[0], environment=environment),
        "the API": hlo_lit.Compiler(target=target, flags=values)._client_of(path).compile,
        "a capture": compile_of(capture),
        "a lit test": by_a_command(test),
        "a dump": compile_of(dump, *chip),
        "a dump, by the API": hlo_lit.Compiler(target=target)._client_of(dump).compile,
        "a dump, by a command": by_a_command(dump, Settings({"target": target})),
        "a file in it": compile_of(dumped, *chip),
        "a tar": compile_of(folder / "dump.tgz", *chip),
        "a file in that": compile_of(folder / "dump.tgz/inner" / dumped.name, *chip),
        "a zip": compile_of(zipped, *chip),
    }
    for name in routes.keys() - {"bytes"}:
        routes[f"the command of {name}"] = again(routes[name].command())
    assert [name for name, each in routes.items() if identity(each) != identity(direct)] == []


FIXTURE_TEST = """
import jax, jax.numpy as jnp
def test_it(hlo, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_disable_hlo_passes=algsimp")
    x = jax.ShapeDtypeStruct((8,), "float32")
    text = hlo.compile(lambda x: -(-x), x, platform="cpu", flags={"xla_cpu_ftz": False})
    open("printed", "w").write(text)
"""


def test_a_fixture_test_gives_the_compile_that_the_fixture_made(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "test_it.py").write_text(FIXTURE_TEST)
    compile_ = by_a_command("test_it.py::test_it")
    assert compile_.flags == ("--xla_disable_hlo_passes=algsimp", "--xla_cpu_ftz=false")
    assert again(compile_.command()).digest() == compile_.digest()
    printed = attempt(compile_.with_flags("--xla_dump_disable_metadata")).outputs[0].text
    assert printed == (tmp_path / "printed").read_bytes() and printed.count(b" negate(") == 2


def test_each_checkout_imports_its_own_code(tmp_path, monkeypatch):
    test = "import jax, model\ndef test_it(hlo):\n  hlo.compile(model.f, 1.0, platform='cpu')"
    for name, function in (("main", "sin"), ("change", "cos")):
        (tmp_path / name / "tests").mkdir(parents=True)
        (tmp_path / name / "tests/test_it.py").write_text(test)
        (tmp_path / name / "model.py").write_text(f"from jax.numpy import {function} as f")
    monkeypatch.chdir(tmp_path / "change")
    assert " sine(" in attempt(by_a_command("../main/tests/test_it.py::test_it")).text


@pytest.mark.parametrize(
    "word",
    [
        "--platform=transforms",
        "--stage=llvm",
        "--passes=a,(b,c)*,d(e)*<=3",
        "--passes=",
        "--expect=copies<=1",
        "--num_replicas=2",
        "--device_assignment=1,0;2,3",
        "--entry_computation_layout=(f32[4]{0}, f32[4]{0})->f32[4]{0}",
        '--compiler_options={"optimization_level": "O1"}',
        "--stable-syntax",
        "--as-fusion",
        "--vmodule=a=1,b=2",
        "--minloglevel=0",
        "--max_trip_count=0",
        "--max_trip_counts=a/b=1,c()=2",
        "--scope=mlp()",
        "--xla_cpu_ftz=false",
    ],
)
def test_each_setting_is_in_the_hash_and_in_the_command(add_file, word):
    plain, changed = (compile_of(add_file, "--platform=cpu", *each) for each in ([], [word]))
    assert plain.digest() != changed.digest() == again(changed.command()).digest()


def test_the_hash_follows_the_module_the_build_and_a_named_file(add_file, tmp_path):
    named = tmp_path / "profile.pbtxt"

    def digest(module=ADD, contents="one", path=named, **changes):
        path.parent.mkdir(exist_ok=True)
        path.write_text(contents)
        flag = f"--xla_gpu_pgle_profile_file_or_directory_path={path}"
        return compile_of(module.encode(), "--platform=cpu", flag).replace(**changes).digest()

    other = compile_of(add_file, "--platform=cpu").build._replace(version="0.1")
    variants = digest(ADD.replace("add", "power")), digest(contents="two"), digest(build=other)
    assert len({digest(), *variants}) == 4
    assert digest(path=tmp_path / "elsewhere/profile.pbtxt", timeout=5) == digest()


@pytest.mark.cuda
def test_the_worker_reads_a_named_file_from_the_compile(hlo_opt, tmp_path):
    results = tmp_path / "results.textproto"
    results.write_text("this is no proto")
    flag = f"--xla_gpu_load_autotune_results_from={results}"
    broken = compile_of(ADD.encode(), flag)
    results.write_text("version: 3")
    sound = compile_of(ADD.encode(), flag)
    results.unlink()
    assert attempt(sound).text == output_of(hlo_opt(stdin=ADD))
    assert "parse autotune results" in str(attempt(broken).failure)


def test_a_variant_overrides_one_setting(add_file):
    options = '--compiler_options={"optimization_level":"O1","xla_cpu_ftz":false}'
    first = compile_of(add_file, "--target=h100_sxm", "--topology=1x1x8", options)
    level = Settings({"compiler_options": (("optimization_level", "O3"),)})
    assert dict(resolve(first, level).compiler_options) == {
        "optimization_level": "O3",
        "xla_cpu_ftz": False,
    }
    amd, cpu = (resolve(first, Settings(e)) for e in ({"target": "mi300"}, {"platform": "cpu"}))
    assert (amd.platform, str(amd.devices.topology)) == ("rocm", "1x1x8")
    assert (cpu.platform, cpu.devices.topology, cpu.origins["target"]) == (
        "cpu",
        None,
        "the default",
    )
