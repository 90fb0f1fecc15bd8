// The opcodes of complex numbers. The type of their parts is given too.

ENTRY main {
  floats = PART[24] parameter(0)
  // The evaluator and the backends each have their own way with an infinite or huge part.
  counts = PART[24] iota(), iota_dimension=0
  finite = PART[24] select(pred[24] is-finite(floats), floats, counts)
  least = PART[24] broadcast(PART[] constant(-7)), dimensions={}
  most = PART[24] broadcast(PART[] constant(5)), dimensions={}
  parts = PART[24] clamp(least, finite, most)
  whole = s64[24] parameter(1)
  bits = pred[4,6] parameter(2)
  others = PART[24] reverse(parts), dimensions={0}
  edges = TYPE[24] complex(parts, others)
  small = TYPE[4,6] convert(bits)
  x = TYPE[24,24] broadcast(edges), dimensions={0}
  y = TYPE[24,24] broadcast(edges), dimensions={1}

  cosine = TYPE[24] cosine(edges)
  exp2 = TYPE[24] exp2(edges)
  exponential = TYPE[24] exponential(edges)
  log = TYPE[24] log(edges)
  log2 = TYPE[24] log2(edges)
  logistic = TYPE[24] logistic(edges)
  negate = TYPE[24] negate(edges)
  rsqrt = TYPE[24] rsqrt(edges)
  sign = TYPE[24] sign(edges)
  sine = TYPE[24] sine(edges)
  sqrt = TYPE[24] sqrt(edges)
  tan = TYPE[24] tan(edges)
  tanh = TYPE[24] tanh(edges)
  // The real axis has a branch cut of these two.
  step = TYPE[] constant((0, 0.125))
  steps = TYPE[24] broadcast(step), dimensions={}
  off_axis = TYPE[24] add(edges, steps)
  acos = TYPE[24] acos(off_axis)
  acosh = TYPE[24] acosh(edges)
  asin = TYPE[24] asin(off_axis)
  asinh = TYPE[24] asinh(edges)
  atanh = TYPE[24] atanh(edges)
  cosh = TYPE[24] cosh(edges)
  sinh = TYPE[24] sinh(edges)
  unary = TYPE[480] concatenate(cosine, exp2, exponential, log, log2, logistic, negate, rsqrt, sign,
    sine, sqrt, tan, tanh, acos, acosh, asin, asinh, atanh, cosh, sinh), dimensions={0}

  add = TYPE[24,24] add(x, y)
  shift = TYPE[] constant((20, 1))
  shifts = TYPE[24,24] broadcast(shift), dimensions={}
  far = TYPE[24,24] add(y, shifts)
  atan2 = TYPE[24,24] atan2(x, far)
  divide = TYPE[24,24] divide(x, y)
  multiply = TYPE[24,24] multiply(x, y)
  power = TYPE[24,24] power(x, y)
  subtract = TYPE[24,24] subtract(x, y)
  eq = pred[24,24] compare(x, y), direction=EQ
  select = TYPE[24,24] select(eq, x, y)
  binary = TYPE[168,24] concatenate(add, atan2, divide, multiply, power, subtract, select),
    dimensions={0}

  abs = PART[24] abs(edges)
  real = PART[24] real(edges)
  imag = PART[24] imag(edges)
  fft = TYPE[4,6] fft(small), fft_type=FFT, fft_length={6}
  iota = TYPE[2,3] iota(), iota_dimension=0
  same = TYPE[24] bitcast-convert(edges)
  moved = TYPE[17,6] call(edges), to_apply=moves
  summed = TYPE[20,6] call(small), to_apply=sums
  ROOT results = tuple(unary, binary, eq, iota, same, moved, summed, abs, real, imag, fft)
}
