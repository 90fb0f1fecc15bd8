"""Device counts, device assignments and entry layouts: what is refused, and what reaches XLA."""

import contextlib
import re

import pytest
from compiles import compile_of
from helpers import ADD, error_of
from hypothesis import given, settings
from hypothesis import strategies as st

import hlo_lit
from hlo_lit._request import device_options

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)

SHARDED = """\
HloModule m

ENTRY main {
  x = f32[8] parameter(0), sharding={devices=[4]<=[4]}
  ROOT result = f32[8] sine(x), sharding={replicated}
}
"""

PAIR = """\
HloModule m

ENTRY main {
  x = f32[2,3] parameter(0)
  n = s32[] parameter(1)
  ROOT result = (f32[2,3], s32[]) tuple(x, n)
}
"""

TWO_BY_THREE = ("--num_replicas=2", "--num_partitions=3", "--device_assignment=7,3,5;2,9,0")


@pytest.fixture
def refusal(hlo_opt):
    return lambda module, *flags: error_of(hlo_opt("--platform=cpu", *flags, stdin=module))


@pytest.mark.parametrize(
    ("assignment", "reason"),
    [
        ("", "empty|needs a value"),
        ("[]", "empty"),
        (";", "empty"),
        ("0,1;2", "ragged"),
        ("0,1;", "ragged"),
        ("0,1;2,1", "device 1 is repeated"),
        ("0,-3", "device -3 .* negative"),
        ("0,2147483648", "device 2147483648 .* too large"),
        ("0,a", "one row per replica, as in 0,1;2,3"),
        ("0.5", "one row per replica, as in 0,1;2,3"),
        ("[0,1]", "one row per replica, as in 0,1;2,3"),
    ],
)
def test_a_malformed_assignment_is_refused(refusal, assignment, reason):
    assert re.search(reason, refusal(ADD, f"--device_assignment={assignment}"))


@pytest.mark.parametrize(
    ("module", "flags", "counts"),
    [
        (ADD, [], "1 x 1"),
        (ADD, ["--num_replicas=3", "--num_partitions=2"], "3 x 2"),
        (ADD.replace("HloModule m", "HloModule m, replica_count=6"), [], "6 x 1"),
        (SHARDED, [], "1 x 4"),
    ],
    ids=["default", "transposed", "header", "inferred"],
)
def test_an_assignment_must_agree_with_the_counts(refusal, module, flags, counts):
    message = refusal(module, "--device_assignment=0,1,2;3,4,5", *flags)
    assert f"is 2 replicas x 3 computations, but the module has {counts}" in message


@pytest.mark.parametrize("flag", ["num_partitions", "num_replicas"])
@pytest.mark.parametrize("count", ["0", "-1", "1048577", "two"])
def test_an_impossible_count_is_refused(refusal, flag, count):
    message = refusal(ADD, f"--{flag}={count}")
    assert flag in message
    assert count in message


def test_the_count_must_agree_with_the_shardings(refusal):
    expected = "shardings are for 4 devices, but num_partitions is 2"
    assert expected in refusal(SHARDED, "--num_partitions=2")
    assert expected in refusal(SHARDED.replace("HloModule m", "HloModule m, num_partitions=2"))


def test_shardings_for_different_counts_are_not_guessed_between(refusal):
    message = refusal(SHARDED.replace("{replicated}", "{devices=[2]<=[2]}"))
    assert "shardings are for 2 and 4 devices" in message
    assert "--num_partitions" in message


@pytest.mark.parametrize(
    ("layout", "reason"),
    [
        ("(f32[2,3])->(f32[2,3], s32[])", "has 1 parameters, but the entry computation has 2"),
        ("(f32[3,2], s32[])->(f32[2,3], s32[])", "parameter 0 as f32[3,2], but it is f32[2,3]"),
        ("(f32[2,3], u32[])->(f32[2,3], s32[])", "parameter 1 as u32[], but it is s32[]"),
        ("(f32[2,3], s32[])->f32[2,3]", "the result as f32[2,3], but it is (f32[2,3], s32[])"),
        ("(f32[2,3]{0}, s32[])->(f32[2,3], s32[])", "cannot be read"),
        ("(f32[2,3]{1,1}, s32[])->(f32[2,3], s32[])", "layout"),
        ("{0,1}", "cannot be read"),
    ],
)
def test_a_layout_must_fit_the_entry_computation(refusal, layout, reason):
    message = refusal(PAIR, f"--entry_computation_layout={layout}")
    assert reason in message
    assert "crashed" not in message


def test_a_scheduled_module_keeps_its_layouts(refusal):
    scheduled = ADD.replace("HloModule m", "HloModule m, is_scheduled=true")
    flag = "--entry_computation_layout=(f32[4], f32[4])->f32[4]"
    assert "its layouts are final" in refusal(scheduled, flag)


def test_an_assignment_is_saved_in_a_cpu_executable(hlo_opt, tmp_path):
    saved = tmp_path / "program.bin"
    result = hlo_opt(
        "--platform=cpu", *TWO_BY_THREE, "--stage=executable", f"--o={saved}", stdin=ADD
    )
    assert result.returncode == 0, result.stderr
    # A DeviceAssignmentProto: the two counts, then each computation's devices.
    columns = (b"\x1a\x04\x0a\x02" + bytes(each) for each in [(7, 2), (3, 9), (5, 0)])
    assert b"\x08\x02\x10\x03" + b"".join(columns) in saved.read_bytes()


@pytest.mark.cuda
def test_an_assignment_reaches_the_cuda_compiler(hlo_opt, tmp_path):
    dump = (f"--xla_dump_to={tmp_path}", "--xla_dump_full_hlo_config", "--stage=hlo-backend")
    result = hlo_opt("--platform=gpu", *TWO_BY_THREE, *dump, stdin=ADD)
    assert result.returncode == 0, result.stderr
    [config] = tmp_path.glob("*.config.pbtxt")
    # XLA lists each computation's devices, which are our columns.
    columns = re.findall(r"computation_devices \{(.*?)\}", config.read_text(), re.DOTALL)
    assert [re.findall(r"\d+", each) for each in columns] == [["7", "2"], ["3", "9"], ["5", "0"]]


@pytest.mark.filterwarnings("ignore:.*GSPMD")
def test_the_api_takes_the_same_settings():
    compiler = hlo_lit.Compiler(
        "cpu",
        num_replicas=2,
        num_partitions=3,
        device_assignment=[[0, 1, 2], [3, 4, 5]],
        entry_computation_layout="(f32[2,3]{0,1}, s32[])->(f32[2,3], s32[])",
    )
    header = compiler.compile(PAIR).partition("\n")[0]
    assert "{(f32[2,3]{0,1}, s32[])->(f32[2,3]{1,0}, s32[])}" in header
    assert "replica_count=2, num_partitions=3" in header
    with pytest.raises(hlo_lit.UsageError, match="ragged"):
        hlo_lit.Compiler("cpu", device_assignment=[[0, 1], [2]])


any_rows = st.lists(st.lists(st.integers(-1, 12), min_size=1, max_size=3), min_size=1, max_size=3)


@seeded
@given(any_rows, st.sampled_from([",", ", ", " , "]))
def test_every_spelling_of_an_assignment_gives_its_rows(rows, comma):
    cells = [comma.join(map(str, row)) for row in rows]
    nested = "[" + comma.join(f"[{each}]" for each in cells) + "]"
    for text in (";".join(cells), nested, nested.replace("[", "{").replace("]", "}")):
        assert device_options.parse_assignment(text) == tuple(map(tuple, rows))


@seeded
@given(any_rows)
def test_only_a_rectangle_of_distinct_ordinals_is_accepted(rows):
    ordinals = [each for row in rows for each in row]
    rectangle = all(len(row) == len(rows[0]) for row in rows)
    if rectangle and len(set(ordinals)) == len(ordinals) and -1 not in ordinals:
        assert compile_of(b"", f"--device_assignment={rows}").devices.assignment == tuple(
            map(tuple, rows)
        )
    else:
        with pytest.raises(hlo_lit.UsageError):
            compile_of(b"", f"--device_assignment={rows}")


@seeded
@given(st.text("012-,;[]{} .e\N{ARABIC-INDIC DIGIT ONE}", max_size=10))
def test_any_text_is_refused_or_read_without_losing_a_number(text):
    with contextlib.suppress(hlo_lit.UsageError):
        rows = device_options.parse_assignment(text)
        assert [each for row in rows for each in row] == list(map(int, re.findall(r"-?\d+", text)))
