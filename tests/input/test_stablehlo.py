"""StableHLO as text, bytecode and jax.export artifacts."""

import re
from pathlib import Path

import pytest
from helpers import ADD, error_of, output_of
from hypothesis import given, settings
from hypothesis import strategies as st

import hlo_lit
from hlo_lit._hlo import stablehlo_text
from hlo_lit._input import jax_export

CPU = "--platform=cpu"

SINE = """\
module @m {
  func.func @main(%x: tensor<2x4xf32>) -> tensor<2x4xf32> {
    %0 = stablehlo.sine %x : tensor<2x4xf32>
    return %0 : tensor<2x4xf32>
  }
}
"""

EXPORTS = """
import jax, jax.numpy as jnp
from jax import export

def save(name, platforms, shape=(4, 4)):
    function = jax.jit(lambda x: jnp.linalg.cholesky(x), donate_argnums=0)
    exported = export.export(function, platforms=platforms)(jax.ShapeDtypeStruct(shape, "float32"))
    open(name, "wb").write(exported.serialize())
    open(name + ".mlirbc", "wb").write(exported.mlir_module_serialized)

save("cpu", ["cpu"])
save("cuda", ["cuda"])
save("both", ["cuda", "cpu"])
save("polymorphic", ["cpu"], export.symbolic_shape("b, 4, 4"))
"""

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


@pytest.fixture(scope="module")
def clean(hlo_opt):
    output = output_of(hlo_opt(CPU, stdin=SINE))
    assert " sine(" in output
    return output


@pytest.fixture(scope="module")
def exports(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    result = run("python", "-c", EXPORTS, cwd=folder, env={"JAX_PLATFORMS": "cpu"})
    assert result.returncode == 0, result.stderr
    return folder


def test_every_form_compiles_to_what_jax_compiles(run):
    script = Path(__file__).parents[2] / "benchmarks/compare_stablehlo.py"
    result = run("python", script, "cpu", "sharded_and_donated")
    assert result.stdout.count(": 1 same\n") == 4, result.stderr


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("m.pb", f"\N{BYTE ORDER MARK}// A comment.\n\n{SINE}".replace("\n", "\r\n"), []),
        ("m.md", f"See:\n```mlir\n{SINE}```\n", []),
        ("m.txt", SINE.replace("stablehlo.", "mhlo."), ["--format=mhlo"]),
    ],
    ids=["misnamed-and-edited", "pasted", "mhlo"],
)
def test_text_gives_the_clean_result(hlo_opt, tmp_path, clean, name, text, options):
    (tmp_path / name).write_bytes(text.encode())
    assert output_of(hlo_opt(CPU, tmp_path / name, *options)) == clean


def test_the_api_takes_it(clean):
    assert hlo_lit.Compiler("cpu").compile(SINE).strip() == clean.strip()


def test_sections_may_mix_languages_and_errors_count_in_the_whole_file(hlo_opt):
    text = f"{ADD}// -----\n{SINE}"
    output = output_of(hlo_opt(CPU, "--split-input-file", stdin=text))
    assert re.search(r"(?s) add\(.* sine\(", output)
    message = error_of(hlo_opt(CPU, "--split-input-file", stdin=text.replace("sine", "sinus")))
    assert message.split("\n") == [
        "<stdin>:11:10: custom op 'stablehlo.sinus' is unknown",
        "    %0 = stablehlo.sinus %x : tensor<2x4xf32>",
        "         ^",
    ]


def test_error_in_an_operation_with_a_location_cites_the_input(hlo_opt):
    wrong = '    %1 = stablehlo.abs %x : (tensor<2x4xf32>) -> tensor<f32> loc("f"(#loc1))\n'
    text = '#loc1 = loc("f.py":9:9)\n' + SINE.replace("    return", f"{wrong}    return")
    assert error_of(hlo_opt(CPU, stdin=text)).startswith("<stdin>:5:10: 'stablehlo.abs' op ")


def test_attributes_reach_the_header(hlo_opt):
    argument = (
        '{mhlo.layout_mode = "{0,1}", mhlo.memory_kind = "pinned_host", jax.buffer_donor = true}'
    )
    text = SINE.replace("xf32>)", f"xf32> {argument})")
    text = text.replace("@m {", "@m attributes {mhlo.num_replicas = 2 : i32} {")
    header = output_of(hlo_opt("--platform=transforms", stdin=text)).partition("\n")[0]
    assert "buffer_donor={ (0, {}) }" in header
    assert "{(f32[2,4]{0,1:S(5)})->f32[2,4]{1,0}}" in header
    assert "replica_count=2" in header


def test_each_platform_keeps_the_functions_that_its_client_keeps(hlo_opt, platform):
    text = SINE.replace("stablehlo.sine %x :", "chlo.atanh %x : tensor<2x4xf32> ->")
    output = output_of(hlo_opt(f"--platform={platform}", "--passes=", stdin=text))
    assert (" atanh(" in output) == (platform == "cuda")


@pytest.mark.parametrize(
    ("old", "new", "start"),
    [
        ("@main", "@g() { return }\nfunc.func @f", "<stdin>: there is no function @main"),
        ("  return", "\N{NO-BREAK SPACE} return", "<stdin>:4: this line has a no-break space"),
        ("sine %x", "constant dense_resource<__elided__>", "<stdin>:3:10: this constant's values"),
        ("xf32>)", 'xf32> {mhlo.layout_mode = "{1,0:T(8,128)}"})', "<stdin>: @main asks for"),
        ("xf32>)", 'xf32> {mhlo.layout_mode = "{0}"})', "<stdin>: the layout {0} in @main"),
    ],
)
def test_unusable_text_is_refused_with_its_cause(hlo_opt, old, new, start):
    assert error_of(hlo_opt(CPU, stdin=SINE.replace(old, new))).startswith(start)


def test_export_for_several_platforms_is_that_for_the_one_chosen(hlo_opt, exports, platform):
    def outline(name):
        output = output_of(hlo_opt(f"--platform={platform}", exports / name))
        found = re.findall(r'_alias=\{.*?\) \}|custom_call_target="\w+"|\S+ [-a-z]+\(', output)
        return sorted(found)

    alone = outline(platform)
    assert any(("lapack" if platform == "cpu" else "cusolver") in each for each in alone)
    assert outline("both") == alone


@pytest.mark.parametrize(
    ("name", "kept", "cause"),
    [
        ("cuda", None, "was exported for cuda, and each platform is lowered in its own way; pass"),
        ("polymorphic", None, "argument 0 is tensor<?x4x4xf32>"),
        ("both.mlirbc", None, "lowered for several platforms, which it does not name"),
        ("cpu", 500, "this jax.export artifact is cut short"),
        ("cpu.mlirbc", 500, "cannot read this bytecode"),
    ],
)
def test_unusable_artifact_gets_one_sentence(hlo_opt, exports, tmp_path, name, kept, cause):
    (tmp_path / "m").write_bytes((exports / name).read_bytes()[:kept])
    [message] = error_of(hlo_opt(CPU, "m", cwd=tmp_path)).splitlines()
    assert cause in message


@seeded
@given(st.integers(0, 400), st.binary(min_size=1, max_size=4), st.none() | st.integers(0, 3000))
def test_damaged_export_is_read_or_refused(exports, at, junk, kept):
    whole = (exports / "both").read_bytes()
    data = (whole[:at] + junk + whole[at + len(junk) :])[:kept]
    if jax_export.is_export(data):
        try:
            assert jax_export.read(data, "m").bytecode in data
        except hlo_lit.CompileError as error:
            assert "cut short or damaged" in str(error)


@seeded
@given(
    st.lists(
        st.recursive(
            st.sampled_from(["x", '"a, )"', r'"\", ("', "() -> i1"]),
            lambda inner: st.builds(
                lambda ends, items: ends[0] + ", ".join(items) + ends[1],
                st.sampled_from(["()", "[]", "{}", "<>"]),
                st.lists(inner, max_size=3),
            ),
        )
    )
)
def test_signature_splits_into_its_items(items):
    assert stablehlo_text._items(f"({', '.join(items)}) -> (y)") == (items, " -> (y)")
