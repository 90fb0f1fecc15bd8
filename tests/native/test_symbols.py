"""A lost symbol costs the features that need it, and no other."""

import functools
import json
import mmap
import re
import shutil
import sys
import types
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2
from helpers import ADD, error_of, output_of, self_testing_hlo_opt, write_suite

from hlo_lit import _platforms, _selftest
from hlo_lit._base import installation, known_releases
from hlo_lit._base.installation import Build
from hlo_lit.native import features
from hlo_lit.native.symbols import SYMBOLS
from hlo_lit.native.xla.schemas import Schemas

CPU = "--platform=cpu"
JAXLIB = installation.jaxlib()
NEWER = f"{JAXLIB.version}.99"
MARKS = {"cpu": (), "cuda": pytest.mark.cuda, "rocm": pytest.mark.rocm}

every_compiler = pytest.mark.parametrize(
    "compiler", [pytest.param(name, marks=marks) for name, marks in MARKS.items()]
)


@pytest.fixture(scope="session")
def altered(run):
    @functools.cache
    def altered(*arguments):
        script = Path(__file__).with_name("altered_library.py")
        return json.loads(output_of(run(sys.executable, script, *arguments)))

    return altered


def needed(compiler, feature=None):
    version = _platforms.named(compiler).build().version
    return {
        name
        for name, symbol in SYMBOLS.items()
        if features.is_needed(symbol, compiler, version)
        and (needing := features.needing(symbol, compiler))
        and feature in (None, *needing)
    }


def varies(compiler, feature):
    """ROCm 0.10.2 ends an executable's binary with 16 bytes that differ in every compile."""
    version = _platforms.named(compiler).build().version
    return (compiler, feature) == ("rocm", "executable") and version.startswith("0.10.2")


def hiding_places():
    """Each symbol in each library that may need it. ROCm's shares most of CUDA's uses."""
    for name, symbol in SYMBOLS.items():
        uses = {each: features.needing(symbol, each) for each in MARKS}
        if set(uses["rocm"]) <= set(uses["cuda"]):
            uses["rocm"] = []
        for compiler in [each for each in uses if uses[each]] or ["cuda"]:
            yield pytest.param(compiler, name, marks=MARKS[compiler])


@pytest.mark.slow
@pytest.mark.parametrize(("compiler", "name"), list(hiding_places()))
def test_without_a_symbol_each_feature_is_the_same_or_refused(altered, compiler, name):
    whole, found = altered(compiler, "hide"), altered(compiler, "hide", name)
    assert "passed the self-test" in whole["doctor"]
    assert list(found["verdicts"]) == features.of(compiler)
    refused = [each for each, (fault, _) in found["verdicts"].items() if fault]
    for feature, (fault, digest) in found["verdicts"].items():
        if fault:
            assert f"has no {name} " in fault
        elif not varies(compiler, feature):
            assert digest == whole["verdicts"][feature][1], feature

    expected = features.needing(SYMBOLS[name], compiler) if name in needed(compiler) else []
    assert refused == expected
    if "hlo" in refused:
        assert "every compile" in found["doctor"]
    else:
        assert re.findall(r"(?m)^ +lost: (\S+)", found["doctor"]) == refused


@pytest.mark.slow
@every_compiler
def test_self_test_reaches_every_symbol_and_records_say_which_features_do(altered, compiler):
    traced = altered(compiler, "trace")
    # These are used where they are found. The last two only help to say what a crash was doing.
    spare = {name for name, each in SYMBOLS.items() if not each.features}
    spare |= {"HloPassPipeline::name", "BufferAssigner::Run"}
    for feature, touched in traced.items():
        # That probe goes on to LLVM IR where it can.
        borrowed = needed(compiler, "llvm") if feature == "custom-calls" else set()
        # Figures read the module's devices where they can. Where not, it has only one.
        if "stats" in features.foundations(feature, compiler):
            borrowed |= {"HloModuleConfig::ToProto", "HloModule::mutable_config"}
        assert set(touched) - needed(compiler, feature) - borrowed - spare == set(), feature
    for name in needed(compiler):
        assert any(name in traced[each] for each in features.needing(SYMBOLS[name], compiler)), name


@pytest.mark.slow
@every_compiler
def test_feature_that_failed_its_self_test_is_refused(altered, compiler):
    for feature, said in altered(compiler, "distrust").items():
        assert f"(the feature '{feature}') cannot work: it went wrong" in str(said)


def test_records_name_only_features_that_exist():
    texts = [each.features for each in SYMBOLS.values()]
    texts += [each.builds_on for each in features.FEATURES.values()]
    words = [word.rpartition(":") for word in " ".join(texts).split()]
    assert {name for *_, name in words} <= features.FEATURES.keys()
    assert {scope for scope, *_ in words} <= {"", "cpu", "cuda", "rocm", "gpu"}


def inventory(version, *absent, distribution="jaxlib"):
    compiler = "cpu" if distribution == "jaxlib" else "cuda"
    return features.Inventory(
        Build(distribution, version, Path("x"), compiler), SYMBOLS.keys() - {*absent}
    )


@pytest.mark.parametrize("version", ["0.10.1", "0.12.1", "99.0", "0.12.3.dev20270101", "unknown"])
def test_loss_is_not_taken_for_an_old_release(version):
    assert not inventory("0.10.0", "ShouldProcess").has("ShouldProcess")
    assert inventory("0.10.0", "ShouldProcess").lost() == []
    with pytest.raises(features.Unavailable, match="no ShouldProcess"):
        inventory(version, "ShouldProcess").has("ShouldProcess")
    assert "hlo" in inventory(version, "hash seed").lost()


def test_refusal_names_the_nearest_release_that_has_the_feature():
    def advice(version, *absent, feature="asm", **more):
        return str(inventory(version, *absent, **more).refusal(feature)).partition("has it is ")[2]

    assert advice("0.8.0", "parseIR").startswith("jaxlib 0.9.1; run: pip install jaxlib==0.9.1")
    newest = known_releases.pinned("jaxlib")
    assert advice("99.0", "parseIR").startswith(f"jaxlib {newest}; run: pip install jaxlib==")
    assert advice("0.10.2", "parseIR").startswith("the published jaxlib 0.10.2; run: pip install -")
    plugin = advice("0.8.0", "ThunkExecutor()", feature="thunks", distribution="jax-cuda13-pjrt")
    assert plugin == "jax-cuda13-pjrt 0.9.2; run: pip install jax-cuda13-pjrt==0.9.2"


@pytest.fixture(scope="module")
def lacking(tmp_path_factory):
    """The variables for a newer jaxlib, whose file lacks one symbol of flops and one of asm."""
    site = tmp_path_factory.mktemp("site")
    (site / "jaxlib").mkdir()
    (site / f"jaxlib-{NEWER}.dist-info").mkdir()
    (site / f"jaxlib-{NEWER}.dist-info/METADATA").write_text(f"Name: jaxlib\nVersion: {NEWER}\n")
    library = Path(shutil.copy(JAXLIB.library, site / "jaxlib"))
    with library.open("r+b") as file, mmap.mmap(file.fileno(), 0) as image:
        for name in (b"_ZN3xla15HloCostAnalysis11Postprocess", b"_ZN4llvm11LLVMContextC"):
            at = 0
            while (at := image.find(name, at + 1)) > 0:
                image[at + len(name) - 2] ^= 1
    yield {"PYTHONPATH": site}
    library.unlink()


def test_lost_figure_is_unknown_and_the_others_stand(hlo_opt, lacking):
    whole = json.loads(output_of(hlo_opt(CPU, "--stage=stats", "--json", stdin=ADD)))
    result = hlo_opt(CPU, "--stage=stats", "--json", stdin=ADD, env=lacking)
    lost = ("flops", "bytes_accessed", "total_flops", "total_bytes_accessed")
    assert json.loads(result.stdout) == {**whole, **dict.fromkeys(lost)}
    assert re.match(r"hlo-opt: warning: .* flops, bytes_accessed .* cannot work", result.stderr)
    assert "\nflops: unknown\n" in hlo_opt(CPU, "--stage=stats", stdin=ADD, env=lacking).stdout
    output_of(hlo_opt(CPU, "--expect=kernels==1", stdin=ADD, env=lacking))
    for limit in ("flops<=100", "flops!=0", "bytes_accessed>=0"):
        assert "'flops'" in error_of(hlo_opt(CPU, f"--expect={limit}", stdin=ADD, env=lacking))


def test_tools_do_without_a_lost_figure_or_stage(run, lacking, add_file, tmp_path):
    page = tmp_path / "page.html"
    result = run("hlo-lit", "explore", add_file, "-o", page, "--", CPU, env=lacking)
    assert (result.returncode, page.exists()) == (0, True), result.stderr
    assert "--stage=asm" in result.stderr
    result = run("hlo-lit", "blame", add_file, "--expect=flops<=1", "--", CPU, env=lacking)
    assert "cannot be judged" in result.stderr
    compared = ("diff", add_file, "--", CPU, "--stage=stats", "--new", "--xla_gpu_ftz")
    assert [run("hlo-lit", *compared, env=env).returncode for env in ({}, lacking)] == [0, 2]
    test = write_suite(tmp_path / "suite", {}) / "budget.hlo"
    result = run("hlo-lit", "new", add_file, "-o", test, "--level=budget", "--", CPU, env=lacking)
    assert result.returncode == 0, result.stderr
    assert "temp_bytes" in test.read_text()
    assert not re.search("flops|None|unknown", test.read_text())


@pytest.mark.slow
def test_doctor_and_a_runs_header_name_the_lost_features(run, lacking, tmp_path):
    doctor = run("hlo-lit", "doctor", "--symbols", env=lacking)
    assert doctor.returncode == 1
    assert f"BROKEN jaxlib {NEWER} has lost asm, flops\n" in doctor.stdout
    assert re.findall(r"(?m)^  MISSING +(\S+) +(.*)", doctor.stdout) == [
        ("HloCostAnalysis::Postprocess", "flops"),
        ("LLVMContext()", "asm"),
    ]
    assert re.search(r"(?m)^  found +CpuCompiler\(\) +all$", doctor.stdout)
    assert f"newer than {known_releases.pinned('jaxlib')}," in doctor.stdout
    suite = write_suite(tmp_path, {"a.hlo": f"// RUN: hlo-opt %s {CPU} --stage=asm\n{ADD}"})
    result = run("lit", "-v", suite, env=lacking)
    assert f"jaxlib {NEWER} has lost asm, flops, so tests of that fail" in result.stderr
    assert f"has it is jaxlib {known_releases.pinned('jaxlib')};" in result.stdout


@pytest.mark.slow
def test_probe_that_crashes_or_is_wrong_costs_only_its_feature(run, tmp_path):
    program = self_testing_hlo_opt(
        "probes.PROBES['html'] = probes.Probe(lambda _: os.abort(), b'')",
        "probes.PROBES['hlo-backend'] = probes.Probe(lambda _: b'wrong', b'right')",
    )

    def stage(name):
        env = {"HLO_LIT_CACHE_DIR": tmp_path}
        return run(sys.executable, "-P", "-c", program, CPU, f"--stage={name}", stdin=ADD, env=env)

    assert re.search("'html'.* failed its self-test .*crashed", error_of(stage("html")))
    assert "its output was wrong" in error_of(stage("buffer-assignment"))
    assert " fadd " in output_of(stage("llvm"))


def test_feature_that_a_probe_finds_changed_is_lost_in_one_plain_line(run, tmp_path):
    program = self_testing_hlo_opt(
        "gone = lambda bench: bench.session().schemas.new('xla.Gone')",
        "probes.PROBES['flops'] = probes.Probe(gone, b'')",
    )
    env = {"HLO_LIT_CACHE_DIR": tmp_path}
    result = run(sys.executable, "-P", "-c", program, CPU, "--stage=stats", stdin=ADD, env=env)
    [warning] = result.stderr.splitlines()
    assert warning.startswith(
        f"hlo-opt: warning: with {JAXLIB}, the figures flops, bytes_accessed and estimated_ns (the "
        "feature 'flops') cannot work: it failed its self-test (the schema of xla.Gone is not as "
        "hlo-lit knows it), which hlo-lit doctor repeats. The nearest release that has it is "
    )


def test_schema_is_found_by_its_name_in_whichever_file():
    def file(name, package, message, *imports):
        proto = descriptor_pb2.FileDescriptorProto(name=name, package=package, dependency=imports)
        proto.message_type.add(name=message).field.add(name=package, number=1, type=5, label=1)
        return proto.SerializeToString() + b"\0"

    files = {
        "a_2eproto": file("a.proto", "other", "HloProto"),
        "new_2fb_2eproto": file("new/b.proto", "xla", "HloProto", "a.proto"),
    }
    library = types.SimpleNamespace(
        members=lambda _: list(files), contents=lambda name: files[name.partition(" ")[2]]
    )
    assert Schemas(library).parse("xla.HloProto", b"\x08\x07").xla == 7


def test_failed_self_test_reaches_a_worker_that_is_no_fork(monkeypatch):
    from hlo_lit import Compiler, SetupError

    faulty = JAXLIB._replace(faults=(("llvm", "it went wrong"),))
    monkeypatch.setattr(_selftest, "require_sound", lambda *_: faulty)
    with pytest.raises(SetupError, match="it went wrong"):
        Compiler("cpu").compile(ADD, "llvm")
    assert " add(" in Compiler("cpu").compile(ADD)
