"""Operations on each element by itself."""

from hlo_lit._hlo.shapes import bits_of

from . import elements, vocabulary
from .builder import Builder, Operation, Value, require
from .elements import FLOATS, INTEGERS

DIRECTIONS = ("LT", "LE", "GT", "GE", "EQ", "NE")

_OF_POSITIVES = ("sqrt", "rsqrt", "log", "log2", "log-plus-one", "acosh", "power")
_OF_FRACTIONS = ("acos", "asin", "atanh")
_STEPS = ("floor", "ceil", "sign", "round-nearest-even", "round-nearest-afz", "remainder")
_EXACT = ("abs", "negate", "maximum", "minimum", "copy", "real", "imag", *_STEPS)
_HAVE_THEIR_OWN = ("clamp", "convert", "bitcast-convert", "divide")
_COMPLEX_OF = {"f32": "c64", "f64": "c128"}


def rounded(value: Value, rounds: bool = True) -> Value:
    return value._replace(rounded=value.is_float) if rounds else value


def _applied(b: Builder, opcode: str, x: Value) -> Value:
    """With the other operands that it needs. Mostly they are in its domain."""
    arity = vocabulary.installed().elementwise[x.type].get(opcode, 0)
    require(arity)
    operands = [x, *(b.operand(x.type, x.sizes) for _ in range(arity - 1))]
    operands = operands[:: b.rng.choice((1, 1, -1))]
    require(opcode not in _STEPS or not any(each.rounded for each in operands))
    if x.is_float and x.is_ordered and b.rng.random() < 0.85:
        first = operands[0]
        if opcode in _OF_POSITIVES:
            operands[0] = b.same("add", b.same("abs", first), b.splat(x, 1))
        elif opcode in _OF_FRACTIONS:
            operands[0] = b.same("clamp", b.splat(x, -0.75), first, b.splat(x, 0.75))
    return rounded(b.same(opcode, *operands), opcode not in _EXACT or not x.is_ordered)


def one_of(*opcodes: str) -> Operation:
    return lambda b, x: _applied(b, b.rng.choice(opcodes), x)


def any_opcode(b: Builder, x: Value) -> Value:
    """Of those that the compiler has for the type, so a new one needs no line here."""
    taken = vocabulary.installed().elementwise[x.type]
    return _applied(b, b.rng.choice([each for each in taken if each not in _HAVE_THEIR_OWN]), x)


def _nonzero(b: Builder, like: Value) -> Value:
    """A constant, or a value that is computed."""
    if b.rng.random() < 0.5 or not like.is_ordered:
        return b.splat(like, b.number(like.type) or 1)
    value, zero = b.operand(like.type, like.sizes), b.splat(like, 0)
    if value.is_float:
        return rounded(b.same("add", b.same("abs", value), b.splat(like, 0.5)))
    if b.rng.random() < 0.5:
        return b.same("or", value, b.splat(like, 1))
    is_zero = b.emit("compare", "pred", like.sizes, value, zero, direction="EQ")
    return b.emit("select", like.type, like.sizes, is_zero, b.splat(like, 3), value)


def divide(b: Builder, x: Value) -> Value:
    require(x.type != "pred")
    if x.is_float and b.rng.random() < 0.3:
        return rounded(b.same("power", x, b.splat(x, b.rng.choice((0, 1, 2, 3, -1, 0.5, -0.5)))))
    opcode = "divide" if x.is_float else b.rng.choice(("divide", "remainder"))
    operands = (x, _nonzero(b, x)) if b.rng.random() < 0.8 else (b.operand(x.type, x.sizes), x)
    return rounded(b.same(opcode, *operands))


def compare(b: Builder, x: Value) -> Value:
    other = b.operand(x.type, x.sizes)
    require(not (x.rounded or other.rounded))
    if x.is_float and x.is_ordered and b.rng.random() < 0.15:
        return b.emit("is-finite", "pred", x.sizes, x)
    direction = b.rng.choice(DIRECTIONS[4:] if x.is_complex else DIRECTIONS)
    operands = [x, other][:: b.rng.choice((1, -1))]
    return b.emit("compare", "pred", x.sizes, *operands, direction=direction)


def select(b: Builder, x: Value) -> Value:
    if x.type == "pred":
        mask, x = x, b.operand(b.rng.choice(("f32", "s32", "pred")), x.sizes)
    else:
        mask = compare(b, b.operand("s32", x.sizes) if x.rounded else x)
    choices = [x, b.operand(x.type, x.sizes)]
    return b.emit("select", x.type, x.sizes, mask, *choices[:: b.rng.choice((1, -1))])


def clamp(b: Builder, x: Value) -> Value:
    require(x.is_ordered)
    low, high = (b.splat(x, each) for each in sorted(b.number(x.type).real for _ in range(2)))
    if b.rng.random() < 0.3:
        low = b.operand(x.type, x.sizes)
        high = b.same("maximum", low, high)
    return b.same("clamp", low, x, high)


def convert(b: Builder, x: Value) -> Value:
    """To another type, or there and back."""
    unusual = [*filter(elements.family, vocabulary.installed().types)]
    type_ = b.rng.choice(unusual if b.rng.random() < 0.4 else (*FLOATS * 2, *INTEGERS, "pred"))
    require(type_ != x.type)
    result = b.convert(x, type_)
    stays = type_ in elements.computable() and b.rng.random() < 0.7
    return result if stays else b.convert(result, x.type)


def wrap_around(b: Builder, x: Value) -> Value:
    """Arithmetic in a narrow integer, whose result a wider one or a comparison reads."""
    narrow = [each for each in elements.computable() if each[0] in "su" and bits_of(each) <= 16]
    value = b.convert(x, b.rng.choice(narrow))
    for _ in range(b.rng.randint(1, 2)):
        opcode = b.rng.choice(("add", "subtract", "multiply", "negate", "shift-left"))
        value = _applied(b, opcode, value)
    return compare(b, value) if b.rng.random() < 0.3 else b.convert(value, x.type)


def reduce_precision(b: Builder, x: Value) -> Value:
    require(x.is_float and x.is_ordered and not x.rounded)
    if x.type in FLOATS and b.rng.random() < 0.3:
        bits = b.parameter(f"u{bits_of(x.type)}", x.sizes)
        return b.emit("stochastic-convert", b.rng.choice(("s8", "s16", "s32")), x.sizes, x, bits)
    exponent, mantissa = b.rng.choice((2, 4, 5, 8, 11)), b.rng.choice((0, 1, 3, 7, 10, 23))
    return b.same("reduce-precision", x, exponent_bits=exponent, mantissa_bits=mantissa)


def complex_parts(b: Builder, x: Value) -> Value:
    if x.is_complex:
        opcode = b.rng.choice(("real", "imag", "abs"))
        return rounded(b.emit(opcode, f"f{bits_of(x.type) // 2}", x.sizes, x), opcode == "abs")
    require(x.type in _COMPLEX_OF)
    return b.emit("complex", _COMPLEX_OF[x.type], x.sizes, x, b.operand(x.type, x.sizes))


def epilogue(b: Builder, x: Value) -> Value:
    """What follows a layer's product, in any order. Backends fold these into library calls."""
    require(x.rank and x.is_ordered)
    for step in b.rng.sample(("bias", "scale", "residual", "activation"), b.rng.randint(1, 3)):
        if step == "bias":
            at = b.rng.choice((x.rank - 1, b.rng.randrange(x.rank)))
            x = b.same("add", x, b.broadcast(b.parameter(x.type, [x.sizes[at]]), x.sizes, [at]))
        elif step == "scale":
            x = b.same("multiply", x, b.splat(x, b.number(x.type)))
        elif step == "residual":
            x = b.same("add", x, b.operand(x.type, x.sizes))
        elif x.is_float and b.rng.random() < 0.3:
            x = b.same("multiply", x, b.same("logistic", x))
        else:
            x = b.same("maximum", x, b.splat(x, 0))
    return rounded(x)


def bitcast_convert(b: Builder, x: Value) -> Value:
    """To integers alone, as arbitrary bits make NaNs."""
    require(x.type in (*INTEGERS, *FLOATS) and not x.rounded)
    type_ = b.rng.choice(INTEGERS)
    old, new = bits_of(x.type), bits_of(type_)
    if new > old:
        require(x.sizes[-1:] == (new // old,))
        return b.emit("bitcast-convert", type_, x.sizes[:-1], x)
    return b.emit("bitcast-convert", type_, (*x.sizes, old // new) if old > new else x.sizes, x)


def mapped(b: Builder, x: Value) -> Value:
    require(x.type != "pred")
    opcodes = b.rng.choices(("add", "subtract", "multiply"), k=2)
    function = b.scalar_function(
        [x.type] * 2,
        lambda inner, both: inner.same(opcodes[0], inner.same(opcodes[1], *both), both[0]),
    )
    operands = x, b.operand(x.type, x.sizes)
    return rounded(b.same("map", *operands, dimensions=[*range(x.rank)], to_apply=function))
