"""Operations on each element by itself."""

from .builder import Builder, Operation, Value, require

FLOATS = ("f32", "bf16", "f16", "f64")
INTEGERS = ("s32", "s8", "u8", "s16", "u16", "u32", "s64", "u64")
DIRECTIONS = ("LT", "LE", "GT", "GE", "EQ", "NE")

_STORAGE = ("f8e4m3fn", "f8e5m2", "s4", "u4")
_SMOOTH = ("exponential", "tanh", "sine", "cosine", "logistic", "erf", "exponential-minus-one")
_OF_POSITIVES = ("sqrt", "rsqrt", "log", "log-plus-one", "cbrt")
_STEPS = ("floor", "ceil", "sign", "round-nearest-even", "round-nearest-afz")
_BITS = ("and", "or", "xor", "shift-left", "shift-right-logical", "shift-right-arithmetic")


def rounded(value: Value, rounds: bool = True) -> Value:
    return value._replace(rounded=value.is_float) if rounds else value


def unary(b: Builder, x: Value) -> Value:
    if x.type == "pred":
        return b.same("not", x)
    exact = ["negate"] if x.type[0] == "u" else ["negate", "abs"]
    if not x.is_float:
        return b.same(b.rng.choice([*exact, "not", "popcnt", "count-leading-zeros"]), x)
    opcode = b.rng.choice([*exact * 2, *_SMOOTH, *_OF_POSITIVES, *(() if x.rounded else _STEPS)])
    if opcode in _OF_POSITIVES:
        x = b.same("add", b.same("abs", x), b.splat(x, 1))
    return rounded(b.same(opcode, x), opcode not in (*exact, *_STEPS))


def binary(*opcodes: str) -> Operation:
    def operation(b: Builder, x: Value) -> Value:
        opcode = b.rng.choice(opcodes)
        require(x.type != "pred")
        operands = [x, b.operand(x.type, x.sizes)]
        result = b.same(opcode, *operands[:: b.rng.choice((1, 1, -1))])
        return rounded(result, opcode not in ("maximum", "minimum"))

    return operation


def divide(b: Builder, x: Value) -> Value:
    """By a constant, which is never zero."""
    require(x.type != "pred")
    if x.is_float and b.rng.random() < 0.3:
        return rounded(b.same("power", x, b.splat(x, b.rng.randint(0, 3))))
    opcode = "divide" if x.is_float else b.rng.choice(("divide", "remainder"))
    divisor = b.rng.choice((1, 2, 3, 4, 7, 8, *(() if x.type[0] == "u" else (-2, -3))))
    return rounded(b.same(opcode, x, b.splat(x, divisor)))


def bitwise(b: Builder, x: Value) -> Value:
    require(not x.is_float)
    opcode = b.rng.choice(_BITS[:3] if x.type == "pred" else _BITS)
    return b.same(opcode, x, b.operand(x.type, x.sizes))


def compare(b: Builder, x: Value) -> Value:
    other = b.operand(x.type, x.sizes)
    require(not (x.rounded or other.rounded))
    return b.emit("compare", "pred", x.sizes, x, other, direction=b.rng.choice(DIRECTIONS))


def select(b: Builder, x: Value) -> Value:
    if x.type == "pred":
        mask, x = x, b.operand(b.rng.choice(("f32", "s32")), x.sizes)
    else:
        mask = compare(b, b.operand("s32", x.sizes) if x.rounded else x)
    choices = [x, b.operand(x.type, x.sizes)]
    return b.emit("select", x.type, x.sizes, mask, *choices[:: b.rng.choice((1, -1))])


def clamp(b: Builder, x: Value) -> Value:
    require(x.type != "pred")
    low, high = sorted(float(str(b.number(x.type))) for _ in range(2))
    bounds = [b.splat(x, f"{each:g}") for each in (low, high)]
    return b.emit("clamp", x.type, x.sizes, bounds[0], x, bounds[1])


def convert(b: Builder, x: Value) -> Value:
    type_ = b.rng.choice((*FLOATS * 3, *INTEGERS, "pred", *_STORAGE))
    require(type_ != x.type)
    if type_ in _STORAGE:
        require(x.is_float == (type_[0] == "f") and not x.rounded)
        return b.convert(b.convert(x, type_), x.type)
    return b.convert(x, type_)


def epilogue(b: Builder, x: Value) -> Value:
    """What follows a layer's product, in any order. Backends fold these into library calls."""
    require(x.rank and x.type != "pred")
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
    require(x.type in INTEGERS)
    type_ = b.rng.choice(INTEGERS)
    old, new = int(x.type[1:]), int(type_[1:])
    if new > old:
        require(x.sizes[-1:] == (new // old,))
        return b.emit("bitcast-convert", type_, x.sizes[:-1], x)
    return b.emit("bitcast-convert", type_, (*x.sizes, old // new) if old > new else x.sizes, x)
