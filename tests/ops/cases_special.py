"""Cases for the special functions, and for the operators on the parts of a number."""

import mpmath
import numpy as np
import scipy.special

from tests.ops.cases import INTS, POSITIVE, UNIT, X, Y, case

for name in ["erfc", "erfinv"]:
    case(name, getattr(scipy.special, name), UNIT)
for name in ["logit", "ndtri"]:
    case(name, getattr(scipy.special, name), (UNIT + 1) / 2)
for name in ["gamma", "gammaln"]:
    case(name, getattr(scipy.special, name), POSITIVE)
for name in ["xlogy", "xlog1py"]:
    case(name, getattr(scipy.special, name), Y, POSITIVE)
case("polygamma", scipy.special.digamma, POSITIVE, order=0)
case("gaussian", lambda x: np.exp(-(x**2)), X)
case("gap", np.subtract, X, Y)
case("direction", lambda x, y: np.cos(np.arctan2(y, x)), X, Y)
case("logaddexp2", np.logaddexp2, X, Y)
case("sinc", np.sinc, X)
third = np.vectorize(lambda x: float(mpmath.diff(mpmath.sincpi, float(x), 3)))
case("sinc_derivative", lambda x: third(x).astype(x.dtype), X, order=3)

case("signbit", np.signbit, X)
case("exponent", lambda x: np.frexp(x)[1], X)
case("scale_binary", lambda n, x: np.ldexp(x, n), INTS % 4 - 2, X)
case("spacing", np.spacing, X)
case("nextafter", np.nextafter, X, Y)
case("gcd", np.gcd, INTS, INTS[1])
case("lcm", np.lcm, INTS, INTS[1])
case("bitwise_count", np.bitwise_count, INTS)
