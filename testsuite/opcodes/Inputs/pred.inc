// The opcodes of truth values.

ENTRY main {
  floats = f64[24] parameter(0)
  whole = s64[24] parameter(1)
  small = TYPE[4,6] parameter(2)
  edges = TYPE[24] convert(floats)
  x = TYPE[24,24] broadcast(edges), dimensions={0}
  y = TYPE[24,24] broadcast(edges), dimensions={1}

  not = TYPE[24] not(edges)
  copy = TYPE[24] copy(edges)
  unary = TYPE[48] concatenate(not, copy), dimensions={0}

  add = TYPE[24,24] add(x, y)
  and = TYPE[24,24] and(x, y)
  maximum = TYPE[24,24] maximum(x, y)
  minimum = TYPE[24,24] minimum(x, y)
  multiply = TYPE[24,24] multiply(x, y)
  or = TYPE[24,24] or(x, y)
  xor = TYPE[24,24] xor(x, y)
  lt = pred[24,24] compare(x, y), direction=LT
  le = pred[24,24] compare(x, y), direction=LE
  eq = pred[24,24] compare(x, y), direction=EQ
  ne = pred[24,24] compare(x, y), direction=NE
  select = TYPE[24,24] select(lt, x, y)
  clamp = TYPE[24,24] clamp(y, x, maximum)
  binary = TYPE[216,24] concatenate(add, and, maximum, minimum, multiply, or, xor, select, clamp),
    dimensions={0}
  compare = pred[96,24] concatenate(lt, le, eq, ne), dimensions={0}

  from_integer = TYPE[24] convert(whole)
  same = TYPE[24] bitcast-convert(edges)
  moved = TYPE[17,6] call(edges), to_apply=moves
  summed = TYPE[20,6] call(small), to_apply=sums
  ordered = TYPE[16,6] call(small), to_apply=orders
  ROOT results = tuple(unary, binary, compare, same, moved, summed, ordered, from_integer)
}
