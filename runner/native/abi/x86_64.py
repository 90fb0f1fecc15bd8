"""The System V calling convention of x86-64, and the machine code that detours need."""

import re
import struct
from collections.abc import Callable, Sequence

from . import executable_memory
from .arguments import FirstOfTwo, Large, Prologue, c_callback, c_function

_REGISTERS = 6
_STACK_WORDS = 8  # More than any intercepted function takes.

JUMP_SIZE = 5

_CALL, _JMP, _SHORT_JMP = 0xE8, 0xE9, 0xEB


def call(address: int, arguments: Sequence[int], returns_object: bool) -> int:
    """A result's address is an ordinary first argument here."""
    plain = len(arguments) <= _REGISTERS and Large not in map(type, arguments)
    words = [*arguments, *[0] * (_REGISTERS - len(arguments))] if plain else lay_out(arguments)
    return c_function(address, len(words))(*words)


def lay_out(arguments: Sequence[int]) -> list[int]:
    """The words of the registers, then those of the stack."""
    registers: list[int] = []
    stack: list[int] = []
    remaining = iter(arguments)
    for each in remaining:
        if isinstance(each, Large):
            stack += each.words
        else:
            words = [each, next(remaining)] if isinstance(each, FirstOfTwo) else [each]
            (registers if len(registers) + len(words) <= _REGISTERS else stack).extend(words)
    return registers + [0] * (_REGISTERS - len(registers)) + stack


def zeroed_struct() -> Sequence[int]:
    """It is in registers if small, and else on the stack."""
    return [0] * 20


def function(address: int, returns_object: bool, words: int) -> Callable[..., int]:
    return c_function(address, words)


def callback(function: Callable[..., int], returns_object: bool, words: int = 0) -> int:
    return c_callback(function, words or _REGISTERS + _STACK_WORDS)


def members_loaded(code: bytes) -> list[int]:
    loads = re.findall(rb"(?s)[\x48\x4c]\x8b[\x87\x9f\xb7\xbf](..)\0\0", code)  # mov r, [rdi + n]
    return [int.from_bytes(each, "little") for each in loads]


def jump(address: int, target: int) -> bytes:
    """A short jump overwrites the least, so it goes by way of a page within its reach."""
    page = executable_memory.new_page(near=address)
    executable_memory.write_code(page, b"\xff\x25\0\0\0\0" + struct.pack("<Q", target))  # jmp [rip]
    return struct.pack("<Bi", _JMP, page - address - JUMP_SIZE)


def decode_prologue(code: bytes) -> Prologue | None:
    """Each piece is an instruction in hex, the place of its 32-bit distance, and its target."""
    import capstone

    decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    decoder.detail = True
    pieces: Prologue = []
    end = 0
    while end < JUMP_SIZE:
        each = next(decoder.disasm(code[end : end + 15], end, count=1), None)
        if each is None:
            return None
        end += each.size
        if each.group(capstone.CS_GRP_BRANCH_RELATIVE):
            if not (opcode := _with_32_bits(each.opcode)):
                return None
            pieces.append((opcode.hex() + "00" * 4, len(opcode), _signed(each.operands[0].imm)))
        elif "[rip" in each.op_str:
            # The distance follows the ModRM byte. capstone's disp_offset misleads after a prefix.
            at = each.modrm_offset + 1
            pieces.append((each.bytes.hex(), at, end + struct.unpack_from("<i", each.bytes, at)[0]))
        else:
            pieces.append((each.bytes.hex(), 0, 0))
    # A loop that leads back among these instructions would land in our jump.
    decoder.detail, decoder.skipdata = False, True
    for _, _, mnemonic, operand in decoder.disasm_lite(code, 0):
        is_jump = re.search(r"\b(j|loop)", mnemonic) and re.fullmatch(r"\d|0x\w+", operand)
        if is_jump and int(operand, 0) < end:
            return None
    return [*pieces, (f"{_JMP:x}" + "00" * 4, 1, end)]


def resumption(prologue: Prologue, address: int, stub: int) -> bytes:
    moved = bytearray()
    for instruction, at, target in prologue:
        start = len(moved)
        moved += bytes.fromhex(instruction)
        if at:
            struct.pack_into("<i", moved, start + at, address + target - stub - len(moved))
    return bytes(moved)


def _with_32_bits(opcode: Sequence[int]) -> bytes | None:
    """The form of a relative branch that takes a 32-bit distance. `loop` and its kin have none."""
    if opcode[0] in (_CALL, _JMP, _SHORT_JMP):
        return bytes([_CALL if opcode[0] == _CALL else _JMP])
    if opcode[0] >> 4 == 7:
        return bytes([0x0F, opcode[0] + 0x10])
    return bytes(opcode[:2]) if opcode[0] == 0x0F else None


def _signed(word: int) -> int:
    return (word + 2**63) % 2**64 - 2**63
