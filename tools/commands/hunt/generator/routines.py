"""Operations that XLA expands into many others, or hands to a library."""

from collections.abc import Sequence

from .builder import Builder, Value, require
from .elements import FLOATS
from .elementwise import rounded

_SOLVABLE = ("f32", "f64", "c64", "c128")
_BLOCK = 32  # Of the elements that share a scale.


def _suited(b: Builder, x: Value, types: Sequence[str], ranks: Sequence[int]) -> Value:
    """The value, made into an array of one of these types and ranks."""
    sizes = x.sizes if x.rank in ranks else tuple(b.extent() for _ in range(ranks[0]))
    require(min(sizes))
    return b.fit(x, Value("", x.type if x.type in types else b.rng.choice(types), sizes))


def fft(b: Builder, x: Value) -> Value:
    x = _suited(b, x, _SOLVABLE, (1, 2, 3))
    lengths = list(x.sizes[-b.rng.randint(1, min(x.rank, 2)) :])
    if x.is_complex:
        return rounded(b.same("fft", x, fft_type=b.rng.choice(("FFT", "IFFT")), fft_length=lengths))
    sizes = (*x.sizes[:-1], x.sizes[-1] // 2 + 1)
    type_ = "c64" if x.type == "f32" else "c128"
    spectrum = b.emit("fft", type_, sizes, x, fft_type="RFFT", fft_length=lengths)
    if b.rng.random() < 0.5:
        return rounded(spectrum)
    return rounded(b.emit("fft", x.type, x.sizes, spectrum, fft_type="IRFFT", fft_length=lengths))


def solve(b: Builder, x: Value) -> Value:
    """By a triangle whose diagonal is heavy, which may be a Cholesky factor."""
    x = _suited(b, x, _SOLVABLE, (2, 3))
    require(max(x.sizes) <= 33)
    left, lower, unit = (b.rng.random() < each for each in (0.5, 0.5, 0.2))
    size = x.sizes[-2 if left else -1]
    matrix = b.parameter(x.type, (*x.sizes[:-2], size, size))
    rows, columns = (b.emit("iota", "s32", matrix.sizes, iota_dimension=x.rank - n) for n in (1, 2))
    diagonal = b.emit("compare", "pred", matrix.sizes, rows, columns, direction="EQ")
    matrix = b.emit("select", x.type, matrix.sizes, diagonal, b.splat(matrix, 2 * size), matrix)
    if b.rng.random() < 0.2:
        matrix = b.same("cholesky", matrix, lower=str(lower).lower())
    switches = {"left_side": left, "lower": lower, "unit_diagonal": unit}
    options = {key: str(each).lower() for key, each in switches.items()}
    options["transpose_a"] = b.rng.choice(("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"))
    return rounded(b.emit("triangular-solve", x.type, x.sizes, matrix, x, **options))


def batch_norm(b: Builder, x: Value) -> Value:
    x = _suited(b, x, FLOATS[:3], (2, 3, 4))
    at = b.rng.randrange(x.rank)
    vectors = [b.parameter(x.type, [x.sizes[at]]) for _ in range(4)]
    options = {"epsilon": 0.001, "feature_index": at}
    match b.rng.choice(("inference", "training", "grad")):
        case "inference":
            return rounded(b.same("batch-norm-inference", x, *vectors, **options))
        case "training":
            made = b.several("batch-norm-training", [x, *vectors[:2]], x, *vectors[:2], **options)
        case _:
            made = b.several("batch-norm-grad", [x, *vectors[:2]], x, *vectors[:3], x, **options)
    return b.element(made, 0, rounded(x))


def random_numbers(b: Builder, x: Value) -> Value:
    if x.type in FLOATS and b.rng.random() < 0.5:
        ends, distribution = (b.scalar(x.type, 0), b.scalar(x.type, 1)), ("uniform", "normal")
        kind = f"rng_{b.rng.choice(distribution)}"
        return rounded(b.same("add", x, b.emit("rng", x.type, x.sizes, *ends, distribution=kind)))
    state, bits = b.parameter("u64", [2]), Value("", b.rng.choice(("u8", "u32", "u64")), x.sizes)
    algorithm = b.rng.choice(("rng_three_fry", "rng_philox", "rng_default"))
    made = b.several("rng-bit-generator", [state, bits], state, algorithm=algorithm)
    return b.element(made, 1, bits)


def ragged_dot(b: Builder, x: Value) -> Value:
    x = _suited(b, x, FLOATS, [2])
    groups, columns = b.rng.randint(1, 4), b.extent()
    operands = x, b.parameter(x.type, (groups, x.sizes[1], columns)), b.parameter("s32", [groups])
    dimensions = {"lhs_contracting_dims": [1], "rhs_contracting_dims": [1]}
    dimensions |= {"lhs_ragged_dims": [0], "rhs_group_dims": [0]}
    return rounded(b.emit("ragged-dot", x.type, (x.sizes[0], columns), *operands, **dimensions))


def scaled_dot(b: Builder, x: Value) -> Value:
    x = _suited(b, x, FLOATS[:2], [2])
    blocks, (rows, columns) = b.rng.randint(1, 2), x.sizes
    type_ = b.rng.choice(("f8e4m3fn", "f8e5m2"))
    operands = [
        b.parameter(each, (size, length))
        for each, length in ((type_, blocks * _BLOCK), ("f8e8m0fnu", blocks))
        for size in (rows, columns)
    ]
    dimensions = {"lhs_contracting_dims": [1], "rhs_contracting_dims": [1]}
    return rounded(b.same("add", x, b.emit("scaled-dot", x.type, x.sizes, *operands, **dimensions)))
