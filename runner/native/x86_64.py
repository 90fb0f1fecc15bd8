"""The System V calling convention of x86-64, and the little machine code that detours need."""

import re
import struct
from collections.abc import Callable, Sequence

from .arguments import FirstOfTwo, Large, c_callback, c_function

_REGISTERS = 6
_STACK_WORDS = 8  # More than any intercepted function takes.

# The instructions that start a function and mean the same at any address.
_MOVABLE = re.compile(
    rb"""
      \xf3\x0f\x1e\xfa        # endbr64
    | \x41?[\x50-\x57]        # push
    | [\x48\x49\x4c\x4d]\x89[\xc0-\xff]  # mov between registers
    | \x48\x8b\x06            # mov rax, [rsi]
    | \xff\x50.               # call [rax + disp8]
    | \xc5\xf8\x57\xc0        # vxorps xmm0, xmm0, xmm0
    | \xc5\xf8\x11\x07        # vmovups [rdi], xmm0
    | \x48\xc7\x47.....       # mov qword [rdi + disp8], imm32
    | \x48\x83\xec.           # sub rsp, imm8
    | \x48\x81\xec....        # sub rsp, imm32
    """,
    re.VERBOSE | re.DOTALL,
)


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


def callback(function: Callable[..., int], returns_object: bool) -> int:
    return c_callback(function, _REGISTERS + _STACK_WORDS)


def members_loaded(code: bytes) -> list[int]:
    loads = re.findall(rb"(?s)[\x48\x4c]\x8b[\x87\x9f\xb7\xbf](..)\0\0", code)  # mov r, [rdi + n]
    return [int.from_bytes(each, "little") for each in loads]


def jump_to(address: int) -> bytes:
    """movabs r11, address; jmp r11. No argument travels in r11."""
    return b"\x49\xbb" + struct.pack("<Q", address) + b"\x41\xff\xe3"


def resumption(code: bytes, address: int) -> bytes | None:
    moved = 0
    while moved < len(jump_to(0)):
        instruction = _MOVABLE.match(code, moved)
        if not instruction:
            return None
        moved = instruction.end()
    return code[:moved] + jump_to(address + moved)
