"""Elementwise operators on the parts of a number: sign bit, exponent, neighbours and divisors."""

from __future__ import annotations

import numpy as np

from workbench.core.op import CallImpl, Op
from workbench.core.values import Value
from workbench.ops.declare import elementwise_op, zeros
from workbench.ops.elementwise import cast, floor_divide
from workbench.ops.maths import power

signbit = elementwise_op("signbit", np.signbit, "copysign(1, x) < 0", dtype=bool)
exponent = elementwise_op("exponent", lambda x: np.frexp(x)[1], None, dtype=np.intc)


def _scaled_in_halves(x: Value, y: Value) -> Value:
    half = floor_divide(x, x.dtype.type(2))
    first, second = (power(y.dtype.type(2), cast(n, y.dtype)) for n in (half, x - half))
    return y * first * second


#: ``2 ** x * y`` for a whole x, which is exact even where ``2 ** x`` alone would overflow.
scale_binary: Op = elementwise_op(
    "scale_binary",
    lambda x, y: np.ldexp(y, x),
    CallImpl(),
    None,
    lambda t, x: scale_binary(x, t),
    decomposition=_scaled_in_halves,
)
spacing = elementwise_op("spacing", np.spacing, None)
#: It is one rounding step from x, so its slope is 1. y only chooses the direction.
nextafter = elementwise_op(
    "nextafter", np.nextafter, None, lambda t: t, lambda t: zeros(t.shape, t.dtype)
)

gcd = elementwise_op("gcd", np.gcd, None)
lcm = elementwise_op("lcm", np.lcm, None)
bitwise_count = elementwise_op("bitwise_count", np.bitwise_count, None, dtype=np.uint8)
