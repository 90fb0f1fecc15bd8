# The exceptions for releases before 0.12.2. Some of them lack these opcodes, or code for them.
s/ exp2(/ copy(/
s/ log2(/ copy(/
s/ fma(x, y, x)/ copy(x)/
s/ acosh*(/ copy(/
s/ asinh*(/ copy(/
s/ atanh(/ copy(/
s/ cosh(/ copy(/
s/ sinh(/ copy(/

# The evaluator of some is wrong for negative integers.
/= s[0-9]*\[/ s/ count-leading-zeros(/ copy(/
/= s[0-9]*\[/ s/ power(x, exponent)/ copy(x)/

# In some a GPU's scatter reads past its indices, which has a test of its own.
s/ scatter(small, .*/ copy(small)/
s/ scatter(barrier, .*/ copy(gather)/

# Some divide by multiplying with a reciprocal, which for a huge divisor is flushed to zero.
/= bf16\[/ s/ divide(x, y)/ copy(x)/
