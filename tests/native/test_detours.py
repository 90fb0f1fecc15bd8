"""The start of an x86-64 function can be moved, whatever a compiler has put there."""

import re
import struct
import sys

import capstone
import pytest
from helpers import ADD, output_of
from hypothesis import given, settings
from hypothesis import strategies as st
from test_hosts import Image

from hlo_lit import _platforms
from hlo_lit._base import host
from hlo_lit.native import symbol_table
from hlo_lit.native.abi import executable_memory, x86_64
from hlo_lit.native.abi.arguments import c_callback, c_function
from hlo_lit.native.symbols import DATA, FAMILY, SYMBOLS

pytestmark = pytest.mark.skipif(host.MACHINE != "x86_64", reason="it runs x86-64 code")

X86 = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)


@pytest.mark.parametrize(
    ("code", "results"),
    [
        # lea rax, [rdi + 7]; inc rax; ret
        ("488d4707 48ffc0 c3", [8, 9]),
        # mov rax, [rip + 4]; add rax, rdi; ret; then the word 40
        ("488b0504000000 4801f8 c3 2800000000000000", [40, 41]),
        # cmp byte [rip + 7], 9 has an immediate after its distance; sete al; movzx eax, al; ret
        ("803d0700000009 0f94c0 0fb6c0 c3 09", [1, 1]),
        # test edi, edi; je +6; mov eax, 5; ret; mov eax, 6; ret
        ("85ff 7406 b805000000 c3 b806000000 c3", [6, 5]),
        # push rax; call +2; pop rcx; ret; lea rax, [rdi + 3]; ret
        ("50 e802000000 59 c3 488d4703 c3", [3, 4]),
        # jmp +3; three traps; lea rax, [rdi + 2]; ret
        ("eb03 cccccc 488d4702 c3", [2, 3]),
    ],
)
def test_patched_function_reaches_its_handler_and_its_stub_does_as_before(code, results):
    code = bytes.fromhex(code)
    address = executable_memory.place(code)
    assert [c_function(address, 1)(each) for each in (0, 1)] == results
    stub = executable_memory.new_page(near=address)
    moved = x86_64.resumption(x86_64.decode_prologue(code), address, stub)
    executable_memory.write_code(stub, moved)
    handler = c_callback(lambda argument: 100 + c_function(stub, 1)(argument), 1)
    executable_memory.write_code(address, x86_64.jump(address, handler))
    assert [c_function(address, 1)(each) - 100 for each in (0, 1)] == results


@pytest.mark.parametrize(
    "code",
    [
        "31c0 ffc0 ffcf 75fa c3",  # A loop back to the second instruction.
        "ffc0 ffcf 90 90 75f8 c3",  # And to the first.
        "e304 90909090 c3",  # jrcxz has no long form.
        "06 90909090",  # No instruction.
    ],
)
def test_start_that_cannot_be_moved_is_refused(code):
    assert x86_64.decode_prologue(bytes.fromhex(code)) is None


def meaning(code, address):
    """Each instruction's text, with its distance from itself turned into an address."""
    for each in X86.disasm(code, address):
        end = each.address + each.size
        operands = re.sub(
            r"rip(?: ([+-]) (\w+))?",
            lambda found, end=end: hex(end + int("".join(found.groups("")) or "0", 0)),
            each.op_str,
        )
        yield each.mnemonic, operands


_DISTANCE = st.integers(64, 2**29) | st.integers(-(2**29), -64)
_INSTRUCTIONS = st.one_of(
    st.sampled_from(["55", "4157", "4889e5", "f30f1efa", "4883e4c0", "c5f857c0", "31c0"]),
    st.builds(
        lambda form, distance: form.replace("_", struct.pack("<i", distance).hex()),
        st.sampled_from(
            [
                "488b05_",
                "488d3d_",
                "803d_01",
                "66813d_3412",
                "c5fc2805_",
                "660f6f05_",
                "48c705_07000000",
                "62f17c482805_",
                "f0ff05_",
                "ff25_",
                "e8_",
                "e9_",
                "0f85_",
            ]
        ),
        _DISTANCE,
    ),
    st.builds("{:02x}{:02x}".format, st.sampled_from([0x74, 0x7F, 0xEB]), st.integers(16, 127)),
)


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(st.lists(_INSTRUCTIONS, min_size=5, max_size=5), st.integers(-(2**30), 2**30))
def test_moved_instructions_keep_their_meaning(instructions, distance):
    code, address = bytes.fromhex("".join(instructions)), 1 << 40
    moved = x86_64.resumption(x86_64.decode_prologue(code), address, address + distance)
    *same, back = meaning(moved, address + distance)
    end = len("".join(instructions[: len(same)])) // 2
    assert end >= x86_64.JUMP_SIZE
    assert same == list(meaning(code[:end], address))
    assert back == ("jmp", hex(address + end))


def test_every_function_that_we_name_could_be_intercepted(platform):
    library = _platforms.named(platform).build().library
    image = Image(library)
    functions = {
        name: image.read(address, size)
        for name, (address, size, _) in symbol_table.table(library).items()
        if name in SYMBOLS and SYMBOLS[name].form not in (DATA, FAMILY)
    }
    assert len(functions) > 100
    assert [name for name, code in functions.items() if not x86_64.decode_prologue(code)] == []


def test_warm_call_does_not_import_the_decoder(run, tmp_path):
    program = "from hlo_lit import hlo_opt; hlo_opt.run()"
    arguments = ("-P", "-c", program, "--platform=cpu", "--stage=llvm")
    env = {"HLO_LIT_CACHE_DIR": tmp_path / "cache"}
    first = output_of(run(sys.executable, *arguments, stdin=ADD, env=env))
    (tmp_path / "capstone.py").write_text("raise ImportError('the decoder was imported')")
    env["PYTHONPATH"] = tmp_path
    assert output_of(run(sys.executable, *arguments, stdin=ADD, env=env)) == first
    env["HLO_LIT_CACHE_DIR"] = tmp_path / "cold"
    assert "decoder was imported" in run(sys.executable, *arguments, stdin=ADD, env=env).stderr
