# Where an opcode does not take a type, a copy stands in for it.

# An unsigned integer has no sign.
/= u[0-9]*\[/ s/ abs(/ copy(/
/= u[0-9]*\[/ s/ sign(/ copy(/

# The evaluator has no high half of a product for integers narrower than a byte.
/= [su][24]\[/ s/ mulhi(x, y)/ copy(x)/

# The backends fuse a product and a sum only in f32 and f64.
/= f32\[/! { /= f64\[/! s/ fma(x, y, x)/ copy(x)/; }

# Both backends crash on these: see inverse_hyperbolics_of_complex_numbers_compile.hlo.
/= c[0-9]*\[/ s/ a[a-z]*h(edges)/ copy(edges)/

# This type has no zero to start a sum from.
/= f8e8m0fnu\[/ s/ call(small).*/ broadcast(f8e8m0fnu[] constant(1)), dimensions={}/
