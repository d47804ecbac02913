"""Elementwise operators on the parts of a number: sign bit, exponent, neighbours and divisors."""

from __future__ import annotations

import numpy as np

from workbench.core.op import Op
from workbench.ops.declare import elementwise_op, zeros

signbit = elementwise_op("signbit", np.signbit, "math.copysign(T(1), x) < T(0)", dtype=bool)
exponent = elementwise_op("exponent", lambda x: np.frexp(x)[1], None, dtype=np.intc)
#: ``2 ** x * y`` for a whole x, which is exact even where ``2 ** x`` alone would overflow.
scale_binary: Op = elementwise_op(
    "scale_binary", lambda x, y: np.ldexp(y, x), None, None, lambda t, x: scale_binary(x, t)
)
spacing = elementwise_op("spacing", np.spacing, None)
#: It follows x, one rounding step away. Of y only the side counts.
nextafter = elementwise_op(
    "nextafter", np.nextafter, None, lambda t: t, lambda t: zeros(t.shape, t.dtype)
)

gcd = elementwise_op("gcd", np.gcd, None)
lcm = elementwise_op("lcm", np.lcm, None)
bitwise_count = elementwise_op("bitwise_count", np.bitwise_count, None, dtype=np.uint8)
