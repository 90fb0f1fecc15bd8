# The exceptions that only a GPU needs.

# cuDNN convolves neither integers nor, on this GPU, floats of eight bits.
/= [su][0-9]*\[/ s/\] convolution(.*/] reshape(small)/
/= f8[a-z0-9]*\[/ s/\] convolution(.*/] reshape(small)/

# A stable sort of values narrower than a byte does not compile, and has a test of its own.
/= [suf][246][[e]/ s/ sort(small).*/ copy(small)/
/^  largest = [suf][246][[e]/ s/ get-tuple-element(top).*/ copy(small)/

# In a float with no infinity or a short range these overflow wrongly. Each has a test of its own.
/= f8e3m4\[/ s/ logistic(/ copy(/
/= f[48][a-z0-9]*fnu*z*\[/ s/ logistic(/ copy(/
/= f[48][a-z0-9]*fnu*z*\[/ s/ reduce-precision(edges).*/ copy(edges)/

# This type has no value for a zero or a negative number.
/= f8e8m0fnu\[/ s/ imag(/ copy(/
/= f8e8m0fnu\[/ s/ convert(whole)/ copy(edges)/

# NCCL sends none of these types.
/= [su]2\[/ s/$/ UNSENT/
/= f8e[34]m[34]\[/ s/$/ UNSENT/
/= f8e[45]m[23]fnuz*\[/ s/$/ UNSENT/
s/ all-gather(permute).*UNSENT/ concatenate(permute, permute), dimensions={0}/
s/ reduce-scatter(small).*UNSENT/ copy(pairs)/
s/ [a-z]*-[a-z-]*(\([a-z]*\)), [a-z_]*={{0,1}.*UNSENT/ copy(\1)/
s/ UNSENT//
