// The opcodes that take every type. A test puts its own type in place of the word in capitals.
// `edges` are the type's hard values, and `small` are whole numbers whose sums are exact.

HloModule jit_opcodes, replica_count=2

sum {
  a = TYPE[] parameter(0)
  b = TYPE[] parameter(1)
  ROOT sum = TYPE[] add(a, b)
}

last {
  a = TYPE[] parameter(0)
  ROOT b = TYPE[] parameter(1)
}

reversed {
  a = TYPE[4,6] parameter(0)
  ROOT reverse = TYPE[4,6] reverse(a), dimensions={1}
}

kept {
  ROOT a = TYPE[4,6] parameter(0)
}

trip {
  state = (s32[], TYPE[4,6]) parameter(0)
  count = s32[] get-tuple-element(state), index=0
  next = s32[] add(count, s32[] constant(1))
  array = TYPE[4,6] get-tuple-element(state), index=1
  call = TYPE[4,6] call(array), to_apply=reversed
  ROOT tuple = (s32[], TYPE[4,6]) tuple(next, call)
}

goes_on {
  state = (s32[], TYPE[4,6]) parameter(0)
  count = s32[] get-tuple-element(state), index=0
  ROOT compare = pred[] compare(count, s32[] constant(3)), direction=LT
}

// None of these leaves a result open, so each takes the result of the one before.
moves {
  edges = TYPE[24] parameter(0)
  replica = s32[] convert(u32[] replica-id())
  places = s32[4,1] constant({{3}, {0}, {9}, {1}})
  reshape = TYPE[6,4] reshape(edges)
  transpose = TYPE[4,6] transpose(reshape), dimensions={1,0}
  while = (s32[], TYPE[4,6]) while((s32[], TYPE[4,6]) tuple(replica, transpose)), condition=goes_on, body=trip
  element = TYPE[4,6] get-tuple-element(while), index=1
  conditional = TYPE[4,6] conditional(replica, element, element), branch_computations={reversed, kept}
  barrier = TYPE[4,6] opt-barrier(TYPE[4,6] add-dependency(conditional, token[] after-all()))
  slice = TYPE[1] slice(edges), slice={[5:6]}
  pad = TYPE[9,6] pad(barrier, TYPE[] reshape(slice)), padding=1_1_1x0_0_0
  gather = TYPE[4,6] gather(pad, places), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1,6}
  scatter = TYPE[4,6] scatter(barrier, places, gather), update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=last
  piece = TYPE[2,3] dynamic-slice(barrier, replica, replica), dynamic_slice_sizes={2,3}
  update = TYPE[4,6] dynamic-update-slice(scatter, piece, replica, s32[] constant(5))
  exchange = TYPE[4,6] all-to-all(update), replica_groups={{0,1}}, dimensions={0}
  permute = TYPE[4,6] collective-permute(exchange), source_target_pairs={{0,1},{1,0}}
  both = TYPE[8,6] all-gather(permute), replica_groups={{0,1}}, dimensions={0}
  ROOT concatenate = TYPE[17,6] concatenate(both, TYPE[9,6] copy(pad)), dimensions={0}
}

sums {
  small = TYPE[4,6] parameter(0)
  zero = TYPE[] convert(pred[] constant(false))
  pairs = TYPE[2,6] slice(small), slice={[0:2], [0:6]}
  reduce = TYPE[6] reduce(pairs, zero), dimensions={0}, to_apply=sum
  window = TYPE[3,6] reduce-window(small, zero), window={size=2x1}, to_apply=sum
  scatter = TYPE[4,6] scatter(small, s32[2,1] constant({{3}, {1}}), pairs), update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum
  map = TYPE[2,6] map(pairs, pairs), dimensions={0,1}, to_apply=sum
  dot = TYPE[6,6] dot(pairs, pairs), lhs_contracting_dims={0}, rhs_contracting_dims={0}
  total = TYPE[2,6] all-reduce(pairs), replica_groups={{0,1}}, to_apply=sum
  share = TYPE[2,6] reduce-scatter(small), replica_groups={{0,1}}, dimensions={0}, to_apply=sum
  ROOT all = TYPE[20,6] concatenate(TYPE[1,6] reshape(reduce), window, scatter, map, dot, total, share), dimensions={0}
}
