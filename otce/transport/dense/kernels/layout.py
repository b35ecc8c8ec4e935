"""What the two kernels share: each problem's record, and the form of their sums."""

import triton.language as tl

# The fields of a problem's float64 record. Scalars passed to a kernel would be rounded to float32.
INVERSE_EPSILON, TOLERANCE, ERROR, DUAL, SLOPE, LIMIT, SHORTENED, PASSES = map(tl.constexpr, range(8))
FIELDS = tl.constexpr(8)
# Sums across programs are whole multiples of 1 / this, so that their order changes nothing.
FIXED_POINT = tl.constexpr(2.0**61)
