"""Cases for the gamma and Bessel functions, and for those of the normal's tails."""

import mpmath as mp
import numpy as np
import scipy.special

from tests.harness import between
from tests.ops.cases import case

# Each crosses the places where its functions change their method.
WIDE, SHAPES, SIZES = (
    np.array([-4.2, 0.3, 3.7]),
    np.array([0.6, 2.4, 17.0]),
    np.array([0.9, 1.8, 15]),
)
UNIT, ORDERS, COUNTS = between(0.2, 0.8, 3), np.array([0, 1, 3]), np.array([1, 2, 20])


def exactly(function):
    """A function of mpmath's numbers, on arrays."""
    each = np.vectorize(lambda *xs: float(function(*(mp.mpf(float(x)) for x in xs))))
    return lambda *xs: each(*xs).astype(xs[-1].dtype)


def ufunc_case(name, *operands):
    ufunc = getattr(scipy.special, name)
    case(name, lambda *xs: ufunc(*xs).astype(xs[-1].dtype), *operands)


for name in "gammasgn rgamma log_ndtr j0 j1 i0 i1 i0e i1e".split():
    ufunc_case(name, WIDE)
for name in ["digamma", "loggamma", "y0", "y1"]:
    ufunc_case(name, SIZES)
ufunc_case("erfcx", np.array([-0.7, 0.3, 3.7]))
for name in ["erfcinv", "entr"]:
    ufunc_case(name, UNIT)
for name in ["beta", "betaln", "gammainc", "gammaincc", "rel_entr"]:
    ufunc_case(name, SHAPES, SIZES)
for name in ["poch", "gammaincinv", "gammainccinv"]:
    ufunc_case(name, SHAPES, UNIT)
for name in ["betainc", "betaincc", "betaincinv", "betainccinv"]:
    ufunc_case(name, COUNTS, COUNTS + 2, UNIT)
for name in ["stdtr", "stdtrit"]:
    ufunc_case(name, COUNTS, UNIT)
for name in ["jv", "yv", "iv", "kv", "ive", "kve"]:
    ufunc_case(name, ORDERS, 2 + UNIT)


def moment_ratio(n):
    return exactly(lambda x: n * mp.pcfd(-n - 1, x) / mp.pcfd(-n, x))


case("normal_hazard", exactly(lambda x: mp.npdf(x) / mp.ncdf(-x)), WIDE)
case("mean_excess", moment_ratio(1), WIDE)
case("moment_ratio", moment_ratio(2), WIDE, order=2)
case("rgamma_derivative", exactly(lambda x: mp.diff(mp.rgamma, x)), WIDE / 2, order=1)
case("hurwitz_zeta", exactly(mp.zeta), COUNTS + 1, 1 + UNIT)
case("digamma_difference", exactly(lambda x, y: mp.psi(0, x + y) - mp.psi(0, x)), SHAPES, UNIT)
case(
    "polygamma_difference",
    exactly(lambda x, y: mp.psi(1, x + y) - mp.psi(1, x)),
    SHAPES,
    UNIT,
    order=1,
)
case(
    "gammainc_derivative",
    exactly(lambda a, x: mp.diff(lambda a: mp.gammainc(a, 0, x, regularized=True), a)),
    SHAPES,
    SIZES,
    order=1,
)
case(
    "scaled_bessel_derivative",
    exactly(lambda v, x: mp.diff(lambda x: mp.besseli(v, x) * mp.exp(-abs(x)), x)),
    ORDERS,
    np.array([-4.2, 0.3, 40.0]),
    kind="i",
    order=1,
)
