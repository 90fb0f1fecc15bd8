# The exceptions that only the CPU needs.

# A sort or an all-gather of two-bit integers is wrong, and has a test of its own.
/= [su]2\[/ s/ sort(small).*/ copy(small)/
/= [su]2\[/ s/ all-gather(permute).*/ concatenate(permute, permute), dimensions={0}/
/^  largest = [su]2\[/ s/ get-tuple-element(top).*/ copy(small)/

# Collectives do not sum these types.
/= [su]2\[/ s/ [a-z]*-[a-z]*(.*replica_groups.*to_apply.*/ copy(pairs)/
/= f6[a-z0-9]*\[/ s/ [a-z]*-[a-z]*(.*replica_groups.*to_apply.*/ copy(pairs)/
/= f8e5m3fnu\[/ s/ [a-z]*-[a-z]*(.*replica_groups.*to_apply.*/ copy(pairs)/
