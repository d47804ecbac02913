"""Cases for ufuncs, their methods, and the other elementwise functions."""

import numpy as np
import scipy.special

import workbench.numpy as wnp
from tests.numpy.common import CUBE, INTS, MASK, POSITIVE, UNIT, A, Cases, M, N, V, W

CASES = Cases()
call, use = CASES.call, CASES.use


def each(names, *args, module=np):
    for name in names.split():
        call(getattr(module, name), *args)


each(
    "negative positive conjugate square absolute fabs sign floor ceil trunc rint fix isfinite "
    "isnan isinf isposinf isneginf signbit exp exp2 expm1 cbrt sin cos arctan sinh cosh tanh "
    "arcsinh deg2rad radians rad2deg degrees modf frexp spacing sinc real imag isreal iscomplex",
    M,
)
each("log log2 log10 log1p sqrt reciprocal", POSITIVE)
each("tan arcsin arccos arctanh", UNIT)
each("arccosh", POSITIVE + 1)
each(
    "add subtract multiply maximum minimum fmax fmin hypot arctan2 logaddexp logaddexp2 copysign "
    "heaviside nextafter equal not_equal less less_equal greater greater_equal",
    M,
    V,
)
each("divide floor_divide remainder fmod divmod", 3 * M, POSITIVE[0] * np.sign(V))
each("fmod divmod gcd lcm bitwise_and bitwise_or bitwise_xor", INTS, np.array([3, -2, 5, -4, 1, 6]))
each("left_shift right_shift", INTS, INTS % 3)
each("invert bitwise_count logical_not floor", INTS)
each("logical_and logical_or logical_xor", INTS, MASK)
each("power float_power", POSITIVE, V)
each("ldexp", M, INTS % 3 - 1)
each("expit log_expit erf erfc ndtr", M, module=scipy.special)
each("cbrt exp2 expm1 log1p", UNIT, module=scipy.special)
each("logit erfinv ndtri", UNIT, module=scipy.special)
each("gamma gammaln digamma", POSITIVE, module=scipy.special)
each("gammaln digamma", -1.25 - UNIT / 2, module=scipy.special)
each("xlogy xlog1py", V, POSITIVE, module=scipy.special)
each("loggamma k0 k1 k0e k1e i0e", UNIT[0], module=scipy.special)
each("wofz", UNIT[0, :2] + 1j * UNIT[1, :2], module=scipy.special)
each("kl_div", UNIT[0], POSITIVE[0], module=scipy.special)
each("ive kn yn", np.int32([0, 3]), 1 + POSITIVE[0, :2], module=scipy.special)
use(np.heaviside, lambda x, h: np.heaviside(x * MASK, h), M, V)
use(np.add, lambda x, n: (x + 1, 2.5 * x, x + n, n / 2, x ** np.float32(2), x * (n > 0)), M, INTS)
use(np.multiply, lambda x, y: np.multiply(x, y, dtype=np.float64), M, V)
use(np.less, lambda x, y: np.less(x, y, dtype=bool), M, V)
use(np.log, lambda x, y: np.log(x, out=wnp.array(y), where=x > 0), M, N)
use(np.divmod, lambda x, y: np.divmod(x, y, out=(wnp.array(x), None)), 3 * M, POSITIVE)

for ufunc in (np.add, np.multiply, np.maximum, np.fmin, np.hypot, np.logaddexp, np.subtract):
    use(ufunc, lambda x, u=ufunc: (u.reduce(x), u.reduce(x, 1, keepdims=True)), M)
    use(ufunc, lambda x, a, u=ufunc: u.reduce(x, 1, initial=0.25, where=MASK) * a, M, A)
    use(ufunc, lambda x, u=ufunc: (u.accumulate(x), u.accumulate(x[:, :5], -1)), M)
use(np.logaddexp, lambda x: (np.logaddexp.reduce(x, (0, 2)), np.hypot.reduce(x[:0])), CUBE)
use(np.divide, lambda x: (np.divide.reduce(x), np.divide.accumulate(x)), POSITIVE)
use(np.logical_and, lambda n: (np.logical_and.reduce(n), np.logical_or.accumulate(n > 4)), INTS)
use(np.bitwise_and, lambda n: (np.bitwise_and.reduce(n), np.gcd.reduce(n, None)), INTS)
use(np.add, lambda x: (np.add.reduceat(x, [0, 4, 1, 5], 1), np.maximum.reduceat(x, [1])), M)
use(np.subtract, np.subtract.outer, M, V)
use(np.multiply, lambda x: np.multiply.outer(2.0, x), V)


def applied_at(ufunc, key=None):
    def f(x, y, *index):
        x = wnp.array(x)
        ufunc.at(x, index if key is None else key, y)
        return x

    return f


REPEATED = np.array([1, 3, 1, -3, 0, 1])
use(np.add, applied_at(np.add), V, W, REPEATED)
use(np.add, applied_at(np.add, np.s_[1:, ::2]), M, A)
use(np.subtract, applied_at(np.subtract), M, V, REPEATED, REPEATED + 1)
use(np.multiply, applied_at(np.multiply, REPEATED), V, W)
use(np.maximum, applied_at(np.maximum, np.s_[:, REPEATED]), M, W)

call(np.where, MASK, M, V)
use(np.where, lambda x: (np.where(x > 0, x, 0), np.where(x, 1.0, 2)), M)
use(np.select, lambda x, y: np.select([x > 1, x > 0], [y, x**2], 3), M, V)
use(np.choose, lambda n, x, y: np.choose(n, [x, y, 2.0], mode="wrap"), INTS, M, V)
use(np.choose, lambda n, x: np.choose(n, x), INTS % 4, M)
use(np.piecewise, lambda x: np.piecewise(x, [x > 1, x < -1], [np.log, 2, lambda t: t**2]), M)
use(np.piecewise, lambda x, a: wnp.piecewise(x, x > 0, [lambda t, k: a * t**k], 1.5), V, A)
call(np.clip, M, -POSITIVE[0], POSITIVE[1, 0])
use(np.clip, lambda x: (x.clip(min=0), np.clip(x, None, 0.5), np.clip(x, max=0.25)), M)
use(np.round, lambda x: (np.round(x), x.round(1), np.round(40 * x, -1)), M)
call(np.around, INTS * 7, decimals=-1)
call(np.isclose, M, V, atol=0.5)
call(np.allclose, M, V, rtol=1e3)
use(np.array_equal, lambda x, y: x * np.array_equal(x, x, True) + np.array_equal(x, y), M, N)
use(np.array_equiv, lambda x: np.array_equiv(x, np.stack([x, x])), V)
SPOILT = np.array([0, np.nan, 0, np.inf, -np.inf, 0], np.float32)
use(np.nan_to_num, lambda x: np.nan_to_num(x + SPOILT, nan=2, posinf=3, neginf=-4), M)
