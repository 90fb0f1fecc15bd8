// The opcodes that take every type whose values have an order.

less {
  a = TYPE[] parameter(0)
  b = TYPE[] parameter(1)
  ROOT compare = pred[] compare(a, b), direction=LT
}

orders {
  small = TYPE[4,6] parameter(0)
  zero = TYPE[] convert(pred[] constant(false))
  sort = TYPE[4,6] sort(small), dimensions={1}, is_stable=true, to_apply=less
  top = (TYPE[4,6], s32[4,6]) topk(small), k=6, largest=true
  largest = TYPE[4,6] get-tuple-element(top), index=0
  source = TYPE[2,6] slice(small), slice={[1:3], [0:6]}
  spread = TYPE[4,6] select-and-scatter(small, source, zero), window={size=2x1 stride=2x1}, select=less, scatter=sum
  taps = TYPE[1,2] slice(small), slice={[0:1], [0:2]}
  kernel = TYPE[1,2,1] reshape(taps)
  convolution = TYPE[4,6,1] convolution(TYPE[4,6,1] reshape(small), kernel), window={size=2 pad=0_1}, dim_labels=b0f_i0o->b0f
  ROOT all = TYPE[16,6] concatenate(sort, largest, spread, TYPE[4,6] reshape(convolution)), dimensions={0}
}
