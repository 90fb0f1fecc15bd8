"""Holds the arithmetic that ptxas does not work out to exact fractions and Python's integers."""

import math
import random
from fractions import Fraction

import ml_dtypes
import numpy
import pytest
from ptx_kernels import bits_in, drawn, kernel, launch

MODES = ("rn", "rz", "rm", "rp")
FLOATS = {"f16": "f2", "bf16": ml_dtypes.bfloat16, "f32": "f4", "f64": "f8"}
FP8 = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
COUNT = 400


def applied(instruction, result, kinds, rows):
    """The bits that the instruction gives for each row of operands."""
    registers = {16: "%h", 32: "%r", 64: "%d"}
    names = [f"{registers[bits_in(kind)]}{at}" for at, kind in enumerate([result, *kinds], 1)]
    lines = [f"mad.wide.u32 %d8, %t, {8 * len(kinds)}, %in;", "mad.wide.u32 %d7, %t, 8, %out;"]
    for at, kind in enumerate(kinds):
        lines.append(f"ld.global.b{bits_in(kind)} {names[at + 1]}, [%d8+{8 * at}];")
    lines += [
        f"{instruction} {', '.join(names)};",
        f"st.global.b{bits_in(result)} [%d7], {names[0]};",
    ]
    text, out = kernel("\n".join(lines)), numpy.zeros(len(rows), "u8")
    return launch(text, numpy.array(rows, "u8"), 1, len(rows), out, "u8").tolist()


def value_of(bits, kind):
    if kind in FLOATS:
        return float(numpy.array(bits, f"u{bits_in(kind) // 8}").view(FLOATS[kind]))
    return bits - (bits >> bits_in(kind) - 1 << bits_in(kind)) if kind[0] == "s" else bits


def bits_of(value, kind):
    return int(numpy.array(value).astype(FLOATS[kind]).view(f"u{bits_in(kind) // 8}"))


def rounded(exact, dtype, mode):
    limits = ml_dtypes.finfo(dtype)
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, limits.minexp) - limits.nmant)
    whole = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}[mode](exact / unit)
    sign = 1 if exact > 0 else -1
    if abs(whole * unit) <= float(limits.max):
        return math.copysign(float(whole * unit), sign)
    is_outward = mode in ("rn", "rp" if exact > 0 else "rm")
    return sign * (math.inf if is_outward else float(limits.max))


EXACT = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: b and a / b,
    "rcp": lambda a: a and 1 / a,
    "fma": lambda a, b, c: a * b + c,
    "sqrt": lambda a: Fraction(math.isqrt(int(max(a, 0) * 4**1200)), 2**1200),
    "cvt": lambda a: a,
}
CONVERSIONS = "f32.f64 f16.f32 f16.f64 bf16.f32 bf16.f64 f32.s32 f32.u64 f64.s64 f16.s32 bf16.s64"
ROUNDED = [
    *((a, b, b, MODES) for a in EXACT if a != "cvt" for b in ("f32", "f64")),
    *((a, b, b, ["rn"]) for a in ("add", "mul", "fma") for b in ("f16", "bf16")),
    *(("cvt", *each.split("."), MODES) for each in CONVERSIONS.split()),
]


@pytest.mark.parametrize(("name", "result", "source", "modes"), ROUNDED)
def test_a_result_is_the_exact_one_rounded_once(name, result, source, modes):
    rng, arity = random.Random(0), EXACT[name].__code__.co_argcount
    rows = [[drawn(source, rng) for _ in range(arity)] for _ in range(COUNT)]
    values = [[value_of(each, source) for each in row] for row in rows]
    exact = [all(map(math.isfinite, a)) and EXACT[name](*map(Fraction, a)) for a in values]
    assert sum(map(bool, exact)) > COUNT / 4
    for mode in modes:
        types = f"{result}.{source}" if name == "cvt" else result
        got = applied(f"{name}.{mode}.{types}", result, [source] * arity, rows)
        for operands, wanted, bits in zip(values, exact, got, strict=True):
            if wanted:
                assert value_of(bits, result) == rounded(wanted, FLOATS[result], mode), (
                    mode,
                    operands,
                )


@pytest.mark.parametrize(
    ("instruction", "operands", "wanted"),
    [
        # Rounded to f64 first, this sum would be a tie, and go down.
        ("fma.rn.f32", [1 + 2**-12, 1 + 2**-12, 2**-80], 1 + 2**-11 + 2**-23),
        ("fma.rn.f64", [1 + 2**-30, 1 - 2**-30, -1.0], -(2**-60)),
        ("fma.rn.f64", [1e308, 10.0, -math.inf], -math.inf),
        ("fma.rn.f64", [-0.0, 1.0, -0.0], -0.0),
        ("fma.rn.relu.f16", [-2.0, 3.0, 1.0], 0.0),
        ("add.rm.f32", [1.0, -1.0], -0.0),
        ("add.rz.f32", [1.0, -1.0], 0.0),
        ("add.rn.sat.f32", [math.inf, -math.inf], 0.0),
        ("mul.rn.sat.f32", [3.0, 0.5], 1.0),
        ("div.rz.f64", [1.0, 0.0], math.inf),
        ("div.approx.f32", [2.0**127, 2.0**127], 0.0),
        ("div.full.f32", [2.0**127, 2.0**127], 1.0),
        ("ex2.approx.f32", [-130.0], 2.0**-130),
        ("ex2.approx.ftz.f32", [-130.0], 0.0),
        ("rsqrt.approx.ftz.f32", [-(2.0**-130)], -math.inf),
        ("rcp.approx.ftz.f64", [3.0], math.floor(2**22 / 3) / 2**22),
        ("copysign.f32", [-1.0, 2.0], -2.0),
        ("min.f32", [0.0, -0.0], -0.0),
        ("max.bf16", [math.nan, -1.0], -1.0),
    ],
)
def test_the_isas_special_cases(instruction, operands, wanted):
    kind = instruction.split(".")[-1]
    row = [bits_of(each, kind) for each in operands]
    assert applied(instruction, kind, [kind] * len(row), [row]) == [bits_of(wanted, kind)]


@pytest.mark.parametrize("instruction", ["mul.f32", "max.NaN.f32"])
def test_a_nan_is_the_gpus_own(instruction):
    assert applied(instruction, "f32", ["f32"] * 2, [[0xFFC00001, 0]]) == [0x7FFFFFFF]


@pytest.mark.parametrize("name", FP8)
def test_fp8_saturates_and_packs_its_first_operand_high(name):
    rng, top = random.Random(0), float(ml_dtypes.finfo(FP8[name]).max)
    rows = [[drawn("f32", rng), drawn("f32", rng)] for _ in range(COUNT)]
    with numpy.errstate(invalid="ignore"):
        wanted = numpy.array(rows, "u4").view("f4")[:, ::-1].clip(-top, top).astype(FP8[name])
    packed = applied(f"cvt.rn.satfinite.{name}x2.f32", "u16", ["f32"] * 2, rows)
    unpacked = applied(f"cvt.rn.f16x2.{name}x2", "u32", ["u16"], [[each] for each in packed])
    for got in numpy.array(packed, "u2").view(FP8[name]), numpy.array(unpacked, "u4").view("f2"):
        numpy.testing.assert_array_equal(got.astype("f4"), wanted.astype("f4").ravel())


def test_a_pair_is_two_values_side_by_side():
    rng = random.Random(0)
    rows = [[drawn("bf16x2", rng) for _ in range(3)] for _ in range(COUNT)]
    low, high = (
        applied("fma.rn.bf16", "bf16", ["bf16"] * 3, numpy.array(rows) >> shift & 0xFFFF)
        for shift in (0, 16)
    )
    wanted = [a | b << 16 for a, b in zip(low, high, strict=True)]
    assert applied("fma.rn.bf16x2", "u32", ["u32"] * 3, rows) == wanted


def permuted(a, b, selectors):
    pool, picks = (b << 32 | a).to_bytes(8, "little"), [selectors >> 4 * at & 15 for at in range(4)]
    return int.from_bytes(
        [pool[a] if a < 8 else -(pool[a - 8] >> 7) % 256 for a in picks], "little"
    )


def byte_products(a, b, c):
    signed = numpy.array([a], "i4").view("i1").tolist()
    return c + sum(x * y for x, y in zip(signed, (b % 2**32).to_bytes(4, "little"), strict=True))


@pytest.mark.parametrize(
    ("instruction", "kind", "function"),
    [
        ("mul.hi.s64", "s64", lambda a, b: a * b >> 64),
        ("mad.hi.s32", "s32", lambda a, b, c: (a * b >> 32) + c),
        ("mad.hi.u64", "u64", lambda a, b, c: (a * b >> 64) + c),
        ("div.s64", "s64", lambda a, b: math.trunc(Fraction(a, b)) if b else -1),
        ("div.u16", "u16", lambda a, b: a // b if b else -1),
        ("rem.s32", "s32", lambda a, b: a - b * math.trunc(Fraction(a, b or 1))),
        ("sad.s32", "s32", lambda a, b, c: abs(a - b) + c),
        ("prmt.b32", "u32", permuted),
        ("dp4a.s32.u32", "s32", byte_products),
    ],
)
def test_integers(instruction, kind, function):
    rng, arity = random.Random(0), function.__code__.co_argcount
    rows = [[drawn(kind, rng) for _ in range(arity)] for _ in range(COUNT)]
    wanted = [function(*(value_of(a, kind) for a in row)) % 2 ** bits_in(kind) for row in rows]
    assert applied(instruction, kind, [kind] * arity, rows) == wanted


@pytest.mark.parametrize(("name", "sign"), [("add", 1), ("sub", -1)])
def test_a_carry_goes_through_three_words(name, sign):
    rng = random.Random(0)
    words = [[drawn("u32", rng) for _ in range(6)] for _ in range(64)]
    body = "mad.wide.u32 %d1, %t, 24, %in; mad.wide.u32 %d2, %t, 12, %out;"
    for at, form in enumerate((f"{name}.cc", f"{name}c.cc", f"{name}c")):
        body += f"""ld.global.u32 %r1, [%d1+{4 * at}]; ld.global.u32 %r2, [%d1+{12 + 4 * at}];
            {form}.u32 %r3, %r1, %r2; st.global.u32 [%d2+{4 * at}], %r3;"""
    given = numpy.array(words, "u4")
    for row, got in zip(
        given, launch(kernel(body), given, out=64 * 12).reshape(-1, 3), strict=True
    ):
        a, b, total = (int.from_bytes(each.tobytes(), "little") for each in (row[:3], row[3:], got))
        assert total == (a + sign * b) % 2**96


def test_lop3_looks_up_its_table():
    body = "lop3.b32 %r1, 0xF0, 0xCC, 0xAA, 0x1A; st.global.u32 [%my_out], %r1;"
    assert launch(kernel(body), threads=1).tolist() == [0x1A]
