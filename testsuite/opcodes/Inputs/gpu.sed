# The exceptions that only a GPU needs.

# cuDNN convolves neither integers nor, on this GPU, floats of eight bits.
/= [su][0-9]*\[/ s/\] convolution(.*/] reshape(small)/
/= f8[a-z0-9]*\[/ s/\] convolution(.*/] reshape(small)/

# A stable sort of values narrower than a byte does not compile, and has a test of its own.
/= [suf][246][[e]/ s/ sort(small).*/ copy(small)/
/^  largest = [suf][246][[e]/ s/ get-tuple-element(top).*/ copy(small)/

# In a float with no infinity these overflow wrongly, and each has a test of its own.
/= f[48][a-z0-9]*fnu*z*\[/ s/ logistic(/ copy(/
/= f[48][a-z0-9]*fnu*z*\[/ s/ reduce-precision(edges).*/ copy(edges)/

# This type has no value for a zero or a negative number.
/= f8e8m0fnu\[/ s/ imag(/ copy(/
/= f8e8m0fnu\[/ s/ convert(whole)/ copy(edges)/
