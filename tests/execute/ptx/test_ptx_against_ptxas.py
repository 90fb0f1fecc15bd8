"""Holds instructions to NVIDIA's assembler, which works out many whose operands are constant."""

import random
import re
import struct
import subprocess
import sysconfig
from pathlib import Path

import pytest
from ptx_kernels import FRACTIONS, bits_in, drawn, kernel, launch

pytestmark = [pytest.mark.cuda, pytest.mark.slow]

DRAWS = 16
INTEGERS = ("s16", "u16", "s32", "u32", "s64", "u64")
WORDS = INTEGERS[2:]


def conversions(modifiers, pairs):
    for result, source in (each.split(".") for each in pairs.split()):
        yield from (f"cvt{each}.{result}.{source} {result} {source}" for each in modifiers)


# Those that ptxas works out, each with the kinds of its result and operands.
FORMS = [
    *(f"{a}.{b} {b} {b} {b}" for a in ("add", "sub", "mul.lo", "min", "max") for b in INTEGERS),
    *(f"mul.hi.{a} {a} {a} {a}" for a in INTEGERS if a != "s64"),
    *(f"mul.wide.{a}{n} u{2 * n} {a}{n} {a}{n}" for a in "su" for n in (16, 32)),
    *(f"mad.lo.{a} {a} {a} {a} {a}" for a in WORDS),
    *(f"{name}.{a} {a} {a}" for name in ("abs", "neg") for a in ("s16", "s32", "s64")),
    *(f"shr.{a} {a} {a} count" for a in INTEGERS),
    *(f"shl.b{n} u{n} u{n} count" for n in (16, 32, 64)),
    *(f"shf.{a}.{b}.b32 u32 u32 u32 count" for a in "lr" for b in ("wrap", "clamp")),
    *(f"bfe.{a} {a} {a} count count" for a in WORDS),
    *(f"bfi.b{n} u{n} u{n} u{n} count count" for n in (32, 64)),
    *(f"{name}.b{n} u32 u{n}" for name in ("clz", "popc") for n in (32, 64)),
    *(f"bfind{a}.{b} u32 {b}" for a in ("", ".shiftamt") for b in WORDS),
    *(f"brev.b{n} u{n} u{n}" for n in (32, 64)),
    *(f"szext.clamp.{a} {a} {a} count" for a in ("s32", "u32")),
    *(f"mul24.{a}.{b} {b} {b} {b}" for a in ("lo", "hi") for b in ("s32", "u32")),
    "add.sat.s32 s32 s32 s32",
    *conversions(["", ".sat"], "s16.s64 u32.s64 s32.u32 u64.s16"),
    *(f"{a}.rn{b}.f32 f32 f32 f32" for a in ("add", "sub", "mul") for b in ("", ".ftz")),
    *(f"{name}{a}.f32 f32 f32 f32" for name in ("min", "max") for a in ("", ".ftz")),
    *(f"{name}.f64 f64 f64 f64" for name in ("min", "max")),
    *conversions([".rn"], "f32.f64 f16.f32 f16.f64 bf16.f32 f32.s32 f16.s32"),
    *conversions([".rni", ".rzi"], "s32.f32 u32.f32 s64.f32 u16.f32 s32.f64 u64.f64"),
    *conversions([".rni", ".rzi", ".rmi", ".rpi"], "f32.f32 f64.f64"),
    *conversions([""], "f32.f16 f64.f32 f32.bf16"),
    *conversions([".ftz"], "f64.f32"),
    *conversions([".sat"], "f32.f32"),
    "cvt.rna.tf32.f32 u32 f32",
    "cvt.rn.f16x2.f32 f16x2 f32 f32",
    *(f"setp.{a}{b}.f32 pred f32 f32" for a in ("eq", "ne", "lt", "ge") for b in ("", "u", ".ftz")),
    *(f"setp.{a}.f32 pred f32 f32" for a in ("le", "gt", "leu", "gtu", "num", "nan")),
    *(f"setp.{a}.u32 pred u32 u32" for a in ("lo", "ls", "hi", "hs")),
    *(f"set.lt.{a}.f32 {a} f32 f32" for a in ("u32", "f32")),
    *(f"testp.{a}.f32 pred f32" for a in ("finite", "infinite", "number", "normal", "subnormal")),
]


def case(form, rng, number):
    """PTX that stores one result in 8 bytes of the output."""
    mnemonic, result, *kinds = form.split()
    registers = {16: "%h", 32: "%r", 64: "%d"}
    lines, operands = [], []
    for place, kind in enumerate(kinds, 2):
        value, name = drawn(kind, rng), f"{registers[bits_in(kind)]}{place}"
        lines.append(f"mov.b{bits_in(kind)} {name}, {value:#x};")
        operands.append(name)
    into = "%p1" if result == "pred" else f"{registers[bits_in(result)]}1"
    lines.append(f"{mnemonic} {into}, {', '.join(operands)};")
    if result == "pred":
        lines.append("selp.b32 %r1, 1, 0, %p1;")
    if bits_in(result) == 16:
        lines.append("cvt.u32.u16 %r1, %h1;")
    lines.append("mov.b64 {%r1, %r2}, %d1;" if bits_in(result) == 64 else "mov.b32 %r2, 0;")
    stores = (f"st.volatile.global.b32 [%out+{8 * number + 4 * a}], %r{a + 1};" for a in (0, 1))
    return " ".join(lines), " ".join(stores)


def folded(text, folder):
    """The constants that the machine code stores, by offset."""
    programs = Path(sysconfig.get_path("purelib"), "nvidia/cu13/bin")
    (folder / "k.ptx").write_text(text)
    subprocess.run(
        [programs / "ptxas", "-arch=sm_90a", "k.ptx", "-o", "k.cubin"], cwd=folder, check=True
    )
    listing = subprocess.check_output([programs / "nvdisasm", "k.cubin"], cwd=folder, text=True)
    known, stored = {}, {}
    for guard, opcode, rest in re.findall(r"\*/\s+(@\S+ )?([A-Z][\w.]*) ([^;]*?) ?;", listing):
        first, *others = (each.removesuffix(".reuse") for each in rest.split(", "))
        known["RZ"] = 0
        if opcode.startswith("STG"):
            offset = re.search(r"\+(0x\w+)\]", first)
            stored[int(offset[1], 16) if offset else 0] = None if guard else known.get(others[0])
        elif not guard and (
            opcode == "MOV" or (opcode.startswith("IMAD.MOV") and others[:2] == ["RZ"] * 2)
        ):
            is_number = "0x" in others[-1] and "[" not in others[-1]
            known[first] = int(others[-1], 16) % 2**32 if is_number else known.get(others[-1])
        elif (
            not guard
            and opcode == "HFMA2.MMA"
            and others[:2] == ["-RZ", "RZ"]
            and not re.search("R|NAN", "".join(others[2:]))
        ):
            known[first] = int.from_bytes(struct.pack(">2e", *map(float, others[2:])))
        else:
            # It may write a pair, or name a predicate first.
            for number in re.findall(
                r"^R(\d+)$", first if first[:1] == "R" else "".join(others[:1])
            ):
                known[f"R{number}"] = known[f"R{int(number) + 1}"] = None
    return stored


def is_nan(bits, kind):
    if kind not in FRACTIONS:
        return False
    magnitudes = (1 << bits_in(kind) - 1) - 1
    return bits & magnitudes > magnitudes >> FRACTIONS[kind] << FRACTIONS[kind]


def test_instructions_give_the_bits_that_ptxas_works_out(tmp_path):
    rng, wrong, checked = random.Random(0), [], []
    for first in range(0, len(FORMS), 8):
        forms = [each for each in FORMS[first : first + 8] for _ in range(DRAWS)]
        cases = [case(form, rng, number) for number, form in enumerate(forms)]
        text = kernel("\n".join(map(" ".join, cases)))
        ours, theirs = (
            launch(text, threads=1, out=8 * len(forms), dtype="u8"),
            folded(text, tmp_path),
        )
        for number, form in enumerate(forms):
            low, high, kind = theirs.get(8 * number), theirs.get(8 * number + 4), form.split()[1]
            if low is not None and high is not None:
                checked.append(form)
                got, wanted = int(ours[number]), high << 32 | low
                if got != wanted and not (is_nan(got, kind) and is_nan(wanted, kind)):
                    wrong.append(f"{cases[number][0]} gives {got:#x}, not {wanted:#x}")
    assert not wrong
    assert set(checked) == set(FORMS)
    assert len(checked) > 0.8 * DRAWS * len(FORMS)
