// The opcodes of integers, on each edge value and each pair of them.

ENTRY main {
  floats = f64[24] parameter(0)
  whole = s64[24] parameter(1)
  bits = pred[4,6] parameter(2)
  edges = TYPE[24] convert(whole)
  small = TYPE[4,6] convert(bits)
  x = TYPE[24,24] broadcast(edges), dimensions={0}
  y = TYPE[24,24] broadcast(edges), dimensions={1}

  abs = TYPE[24] abs(edges)
  count-leading-zeros = TYPE[24] count-leading-zeros(edges)
  negate = TYPE[24] negate(edges)
  not = TYPE[24] not(edges)
  popcnt = TYPE[24] popcnt(edges)
  sign = TYPE[24] sign(edges)
  unary = TYPE[144] concatenate(abs, count-leading-zeros, negate, not, popcnt, sign), dimensions={0}

  // XLA leaves open a division by zero or that overflows, and a power whose exponent is large.
  ones = TYPE[24,24] broadcast(TYPE[] constant(1)), dimensions={}
  next = TYPE[24,24] add(y, ones)
  is_safe = pred[24,24] compare(TYPE[24,24] or(next, ones), ones), direction=NE
  divisor = TYPE[24,24] select(is_safe, y, ones)
  exponent = TYPE[24,24] minimum(y, TYPE[24,24] popcnt(TYPE[24,24] shift-right-logical(y, ones)))
  add = TYPE[24,24] add(x, y)
  and = TYPE[24,24] and(x, y)
  divide = TYPE[24,24] divide(x, divisor)
  maximum = TYPE[24,24] maximum(x, y)
  minimum = TYPE[24,24] minimum(x, y)
  mulhi = TYPE[24,24] mulhi(x, y)
  multiply = TYPE[24,24] multiply(x, y)
  or = TYPE[24,24] or(x, y)
  power = TYPE[24,24] power(x, exponent)
  remainder = TYPE[24,24] remainder(x, divisor)
  shift-left = TYPE[24,24] shift-left(x, y)
  shift-right-arithmetic = TYPE[24,24] shift-right-arithmetic(x, y)
  shift-right-logical = TYPE[24,24] shift-right-logical(x, y)
  subtract = TYPE[24,24] subtract(x, y)
  xor = TYPE[24,24] xor(x, y)
  lt = pred[24,24] compare(x, y), direction=LT
  le = pred[24,24] compare(x, y), direction=LE
  eq = pred[24,24] compare(x, y), direction=EQ
  ne = pred[24,24] compare(x, y), direction=NE
  select = TYPE[24,24] select(lt, x, y)
  clamp = TYPE[24,24] clamp(y, x, maximum)
  binary = TYPE[408,24] concatenate(add, and, divide, maximum, minimum, mulhi, multiply, or, power,
    remainder, shift-left, shift-right-arithmetic, shift-right-logical, subtract, xor, select,
    clamp), dimensions={0}
  compare = pred[96,24] concatenate(lt, le, eq, ne), dimensions={0}

  wide = s64[24] convert(edges)
  to_float = f32[24] convert(edges)
  from_float = TYPE[24] convert(floats)
  iota = TYPE[2,3] iota(), iota_dimension=0
  same = TYPE[24] bitcast-convert(edges)
  moved = TYPE[17,6] call(edges), to_apply=moves
  summed = TYPE[20,6] call(small), to_apply=sums
  ordered = TYPE[16,6] call(small), to_apply=orders
  ROOT results = tuple(unary, binary, compare, iota, same, moved, summed, ordered, wide, to_float, from_float)
}
