// The opcodes of floats, on each edge value and each pair of them.

ENTRY main {
  edges = TYPE[24] parameter(0)
  whole = s64[24] parameter(1)
  bits = pred[4,6] parameter(2)
  small = TYPE[4,6] convert(bits)
  x = TYPE[24,24] broadcast(edges), dimensions={0}
  y = TYPE[24,24] broadcast(edges), dimensions={1}

  abs = TYPE[24] abs(edges)
  acos = TYPE[24] acos(edges)
  acosh = TYPE[24] acosh(edges)
  asin = TYPE[24] asin(edges)
  asinh = TYPE[24] asinh(edges)
  atanh = TYPE[24] atanh(edges)
  cbrt = TYPE[24] cbrt(edges)
  ceil = TYPE[24] ceil(edges)
  cosine = TYPE[24] cosine(edges)
  cosh = TYPE[24] cosh(edges)
  erf = TYPE[24] erf(edges)
  exp2 = TYPE[24] exp2(edges)
  exponential = TYPE[24] exponential(edges)
  exponential-minus-one = TYPE[24] exponential-minus-one(edges)
  floor = TYPE[24] floor(edges)
  imag = TYPE[24] imag(edges)
  log = TYPE[24] log(edges)
  log-plus-one = TYPE[24] log-plus-one(edges)
  log2 = TYPE[24] log2(edges)
  logistic = TYPE[24] logistic(edges)
  negate = TYPE[24] negate(edges)
  real = TYPE[24] real(edges)
  round-nearest-afz = TYPE[24] round-nearest-afz(edges)
  round-nearest-even = TYPE[24] round-nearest-even(edges)
  rsqrt = TYPE[24] rsqrt(edges)
  sign = TYPE[24] sign(edges)
  sine = TYPE[24] sine(edges)
  sinh = TYPE[24] sinh(edges)
  sqrt = TYPE[24] sqrt(edges)
  tan = TYPE[24] tan(edges)
  tanh = TYPE[24] tanh(edges)
  unary = TYPE[744] concatenate(abs, acos, acosh, asin, asinh, atanh, cbrt, ceil, cosine, cosh, erf,
    exp2, exponential, exponential-minus-one, floor, imag, log, log-plus-one, log2, logistic,
    negate, real, round-nearest-afz, round-nearest-even, rsqrt, sign, sine, sinh, sqrt, tan, tanh),
    dimensions={0}

  add = TYPE[24,24] add(x, y)
  atan2 = TYPE[24,24] atan2(x, y)
  divide = TYPE[24,24] divide(x, y)
  maximum = TYPE[24,24] maximum(x, y)
  minimum = TYPE[24,24] minimum(x, y)
  multiply = TYPE[24,24] multiply(x, y)
  power = TYPE[24,24] power(x, y)
  remainder = TYPE[24,24] remainder(x, y)
  subtract = TYPE[24,24] subtract(x, y)
  lt = pred[24,24] compare(x, y), direction=LT
  le = pred[24,24] compare(x, y), direction=LE
  eq = pred[24,24] compare(x, y), direction=EQ
  ne = pred[24,24] compare(x, y), direction=NE
  select = TYPE[24,24] select(lt, x, y)
  clamp = TYPE[24,24] clamp(minimum, x, y)
  fma = TYPE[24,24] fma(x, y, x)
  binary = TYPE[288,24] concatenate(add, atan2, divide, maximum, minimum, multiply, power, remainder,
    subtract, select, clamp, fma), dimensions={0}
  compare = pred[96,24] concatenate(lt, le, eq, ne), dimensions={0}

  finite = pred[24] is-finite(edges)
  coarse = TYPE[24] reduce-precision(edges), exponent_bits=2, mantissa_bits=1
  wide = f64[24] convert(edges)
  from_integer = TYPE[24] convert(whole)
  iota = TYPE[2,3] iota(), iota_dimension=0
  same = TYPE[24] bitcast-convert(edges)
  moved = TYPE[17,6] call(edges), to_apply=moves
  summed = TYPE[20,6] call(small), to_apply=sums
  ordered = TYPE[16,6] call(small), to_apply=orders
  ROOT results = tuple(unary, binary, compare, iota, same, moved, summed, ordered, finite, coarse, wide,
    from_integer)
}
