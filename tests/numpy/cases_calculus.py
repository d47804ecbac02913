"""Cases for differences, integrals, interpolation, convolution and polynomials."""

import numpy as np

import workbench.numpy as wnp
from tests.numpy.common import INTS, MASK, POSITIVE, SHORT, A, B, Cases, M, V, W

CASES = Cases()
call, use = CASES.call, CASES.use
GRID = np.cumsum(POSITIVE[0]) / 2 - 2

use(np.diff, lambda x: (np.diff(x), np.diff(x, 2, 0), np.diff(x, 0), np.diff(x, 9)), M)
use(np.diff, lambda x, a: np.diff(x, 1, 0, a, x[:2]), M, A)
use(np.diff, lambda n, mask: (np.diff(n, prepend=0), np.diff(mask)), INTS, MASK)
use(np.ediff1d, lambda x, a: (np.ediff1d(x), np.ediff1d(x, x[0], a)), M, A)
use(np.gradient, lambda x: (np.gradient(x), np.gradient(x, 0.5, 2.0, edge_order=2)), M)
use(np.gradient, lambda x, t: [np.gradient(x, t, axis=1, edge_order=k) for k in (1, 2)], M, GRID)
call(np.gradient, M, POSITIVE[0, 0], axis=0)
call(np.gradient, INTS[0])
call(np.trapezoid, M, GRID)
use(
    np.trapezoid,
    lambda y, x, a: (np.trapezoid(y, x, axis=0), np.trapezoid(y, None, a, 0)),
    M,
    POSITIVE,
    A,
)
use(np.trapezoid, lambda y, x: np.trapezoid(y.T, x, axis=0), M, GRID)
call(np.interp, 2 * M, GRID, V)
use(np.interp, lambda x, f, a, b: wnp.interp(x, GRID, f, a, b), 2 * M, V, A, B)
use(np.interp, lambda x, t, f: (np.interp(x[0], t, f), np.interp(x, t[:1], f[:1])), W, GRID, V)
call(np.interp, 2 * M, GRID, V, period=1.75)
use(np.unwrap, lambda x: (np.unwrap(4 * x), np.unwrap(x, 1.5, 0, period=2)), M)
for function in (np.convolve, np.correlate):
    for mode in ("full", "same", "valid"):
        use(
            function,
            lambda x, y, f=function, m=mode: (
                f(x, y, m),
                f(y, x, m),
                f(y[:2], x, m),
                f(x, y[:2], m),
            ),
            V,
            SHORT,
        )
call(np.convolve, INTS[0], V)
call(np.correlate, V, W)
call(np.polyval, SHORT, M)
use(np.polyval, lambda x: (np.polyval([1, 0, -2], x), np.polyval(x, 2.0)), V)
call(np.polyadd, SHORT, V)
call(np.polysub, V, SHORT)
call(np.polyder, V, m=2)
use(np.polyint, lambda p: (np.polyint(p), np.polyint(p, 2, [1, 2])), SHORT)
use(np.vander, lambda x: (np.vander(x), np.vander(x, 3, True)), V)
