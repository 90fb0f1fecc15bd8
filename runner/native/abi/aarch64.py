"""The AArch64 calling convention, and the little machine code that detours need.

The address of a result travels in x8, which C cannot name, so a few instructions of our own stand
between ctypes and the library in both directions.
"""

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence

from . import executable_memory
from .arguments import FirstOfTwo, Prologue, c_callback, c_function

_REGISTERS = 8
_STACK_WORDS = 8  # More than any function here takes.

JUMP_SIZE = 16

_ALIGNMENT = 1 << 16
_ZEROS = ctypes.create_string_buffer(2 * _ALIGNMENT + 256)

_X16 = 16  # The scratch register of the linker's veneers, so no argument travels in it.
_BR_X16 = 0xD61F0200
_NOP = 0xD503201F

# Masks and values of the instructions that depend on their address.
_ADRP = (0x9F000000, 0x90000000)
_UNMOVABLE = (
    (0x9F000000, 0x10000000),  # adr
    (0x7C000000, 0x14000000),  # b, bl
    (0xFF000000, 0x54000000),  # b.cond
    (0x7C000000, 0x34000000),  # cbz, cbnz, tbz, tbnz
    (0x3B000000, 0x18000000),  # ldr from a literal
)


def call(address: int, arguments: Sequence[int], returns_object: bool) -> int:
    if not returns_object:
        words = lay_out(arguments)
        return c_function(address, len(words))(*words)
    result, *words = arguments[0], *lay_out(arguments[1:])
    padding = [0] * (_REGISTERS + _STACK_WORDS - len(words))
    c_function(_call_with_x8(), _REGISTERS + _STACK_WORDS + 2)(*words, *padding, result, address)
    return result


def lay_out(arguments: Sequence[int]) -> list[int]:
    """The words of the registers, then those of the stack. A Large struct goes by its address."""
    words: list[int] = []
    for each in arguments:
        if isinstance(each, FirstOfTwo) and len(words) == _REGISTERS - 1:
            words.append(0)
        words.append(each)
    return words


def zeroed_struct() -> Sequence[int]:
    """It is in two registers if small, and else goes by address.

    This address leads to zeros, and its own low bytes are zeros too.
    """
    return (ctypes.addressof(_ZEROS) + _ALIGNMENT) & -_ALIGNMENT, 0


def function(address: int, returns_object: bool, words: int) -> Callable[..., int]:
    return lambda *arguments: call(address, arguments, returns_object)


def callback(function: Callable[..., int], returns_object: bool, words: int = 0) -> int:
    def enter(*given: int) -> int:
        *registers, x8, stack = given
        on_stack = (ctypes.c_uint64 * _STACK_WORDS).from_address(stack)
        arguments = (*([x8] if returns_object else []), *registers, *on_stack)
        return function(*arguments[: words or None])

    entry = _assemble(
        0x910003E9,  # mov x9, sp
        0xA9BF7BFD,  # stp x29, x30, [sp, #-16]!
        0x910003FD,  # mov x29, sp
        0xA9BF27E8,  # stp x8, x9, [sp, #-16]!
        _load(_X16, ahead=6),
        0xD63F0200,  # blr x16
        0x910043FF,  # add sp, sp, #16
        0xA8C17BFD,  # ldp x29, x30, [sp], #16
        0xD65F03C0,  # ret
        _NOP,
    )
    return executable_memory.place(entry + struct.pack("<Q", c_callback(enter, _REGISTERS + 2)))


def members_loaded(code: bytes) -> list[int]:
    instructions = (each for (each,) in struct.iter_unpack("<I", code))
    loads = (each for each in instructions if each & 0xFFC003E0 == 0xF9400000)  # ldr r, [x0, #n]
    return [offset for each in loads if (offset := (each >> 10 & 0xFFF) * 8) >= 128]


def jump(address: int, target: int) -> bytes:
    """It may overwrite a `bti`: a page that we have written to no longer checks for one."""
    return _assemble(_load(_X16, ahead=2), _BR_X16) + struct.pack("<Q", target)


def decode_prologue(code: bytes) -> Prologue | None:
    """`paciasp` moves like any other instruction, since it signs only x30 and sp."""
    instructions = [each for (each,) in struct.iter_unpack("<I", code[:JUMP_SIZE])]
    if any(each & mask == value for each in instructions for mask, value in _UNMOVABLE):
        return None
    return [("", index, each) for index, each in enumerate(instructions)]


def resumption(prologue: Prologue, address: int, stub: int) -> bytes:
    moved = b""
    for _, index, instruction in prologue:
        if instruction & _ADRP[0] == _ADRP[1]:
            pages = (instruction >> 3 & 0x1FFFFC | instruction >> 29 & 3) ^ 1 << 20
            page = ((address + 4 * index >> 12) + pages - (1 << 20)) << 12
            # Load the page from the next word, and branch over that word.
            moved += _assemble(_load(instruction & 31, ahead=2), 0x14000003)
            moved += struct.pack("<Q", page)
        else:
            moved += _assemble(instruction)
    return moved + jump(stub + len(moved), address + JUMP_SIZE)


@functools.cache
def _call_with_x8() -> int:
    """A function that takes x8 and its real target as two more words of stack."""
    ldp_x8_x16 = 0xA94043E8 | _STACK_WORDS << 15
    return executable_memory.place(_assemble(ldp_x8_x16, _BR_X16))


def _load(register: int, ahead: int) -> int:
    """ldr of the word that stands so many instructions ahead."""
    return 0x58000000 | ahead << 5 | register


def _assemble(*instructions: int) -> bytes:
    return struct.pack(f"<{len(instructions)}I", *instructions)
