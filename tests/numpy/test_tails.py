"""First and second derivatives at huge, tiny and special arguments, against mpmath.

A RuntimeWarning fails a test, so these also show that no rule overflows on its way.
"""

import mpmath as mp
import numpy as np
import pytest
import scipy.special as sp
from numpy.testing import assert_allclose

import workbench as wb
from tests.numpy.common import GRADIENTS, HESSIANS

TINY, HUGE = [1e-100, 1e-20, 1e-8], [1e8, 1e20, 1e100]
SIGNED = [*TINY, -1e-20, 0.0, 0.7, 20.0, -20.0, 300.0, -300.0]
ANY = [*SIGNED, *HUGE, -1e20, 1e200]
NEAR_ONE = [0.0, 1e-20, -1e-8, 1 - 1e-12, -1 + 1e-15]


def logistic(x):
    return 1 / (1 + mp.exp(-x))


def bell(x):
    return 2 / mp.sqrt(mp.pi) * mp.exp(-x * x)


def slope_of(function):
    return lambda x: mp.diff(function, x, h=mp.mpf(10) ** -(mp.mp.dps // 3) * (abs(x) or 1))


# The function, its slope in high precision, and the points.
SLOPES = {
    "exp": (np.exp, mp.exp, SIGNED),
    "expm1": (np.expm1, mp.exp, SIGNED),
    "log": (np.log, lambda x: 1 / x, [*TINY, *HUGE, 1e200]),
    "log10": (np.log10, lambda x: 1 / x / mp.log(10), [*TINY, *HUGE]),
    "log1p": (np.log1p, lambda x: 1 / (1 + x), [*NEAR_ONE, *HUGE]),
    "sqrt": (np.sqrt, lambda x: 0.5 / mp.sqrt(x), [*TINY, *HUGE, 1e-200, 1e200]),
    "cbrt": (np.cbrt, lambda x: mp.cbrt(x * x) ** -1 / 3, [*TINY, *HUGE, -1e-150]),
    "reciprocal": (np.reciprocal, lambda x: -(x**-2), [*TINY, *HUGE]),
    "power": (lambda x: x**2.5, lambda x: 2.5 * x**1.5, [*TINY, *HUGE]),
    "exponent": (lambda x: 0.5**x, lambda x: mp.log(0.5) * mp.mpf(0.5) ** x, SIGNED),
    "tan": (np.tan, lambda x: mp.sec(x) ** 2, [*TINY, np.pi / 2]),
    "tanh": (np.tanh, lambda x: mp.sech(x) ** 2, ANY),
    "arcsin": (np.arcsin, lambda x: 1 / mp.sqrt(1 - x * x), NEAR_ONE),
    "arccos": (np.arccos, lambda x: -1 / mp.sqrt(1 - x * x), NEAR_ONE),
    "arctanh": (np.arctanh, lambda x: 1 / (1 - x * x), NEAR_ONE),
    "arctan": (np.arctan, lambda x: 1 / (1 + x * x), ANY),
    "arcsinh": (np.arcsinh, lambda x: 1 / mp.sqrt(1 + x * x), ANY),
    "arccosh": (np.arccosh, lambda x: 1 / mp.sqrt(x * x - 1), [1 + 1e-15, *HUGE, 1e200]),
    "hypot": (lambda x: np.hypot(x, 2), lambda x: x / mp.sqrt(4 + x * x), ANY),
    "arctan2": (lambda x: np.arctan2(2, x), lambda x: -2 / (4 + x * x), ANY),
    "logaddexp": (lambda x: np.logaddexp(0, x), logistic, ANY),
    "logaddexp2": (lambda x: np.logaddexp2(x, 0), lambda x: logistic(x * mp.log(2)), ANY),
    "expit": (sp.expit, lambda x: logistic(x) * logistic(-x), ANY),
    "log_expit": (sp.log_expit, lambda x: logistic(-x), ANY),
    "logit": (sp.logit, lambda x: 1 / x / (1 - x), [*TINY, 0.5, 0.5 + 1e-12, 1 - 1e-15]),
    "erf": (sp.erf, bell, ANY),
    "erfc": (sp.erfc, lambda x: -bell(x), ANY),
    "ndtr": (sp.ndtr, lambda x: bell(x / mp.sqrt(2)) / mp.sqrt(8), ANY),
    "gammaln": (sp.gammaln, mp.digamma, [*TINY, *HUGE, -0.5, -30.25]),
    "digamma": (sp.digamma, lambda x: mp.psi(1, x), [*TINY, *HUGE, -0.25, -30.25]),
    "xlogy": (lambda x: sp.xlogy(x, x), lambda x: mp.log(x) + 1, [*TINY, *HUGE]),
    "xlog1py": (lambda x: sp.xlog1py(3, x), lambda x: 3 / (1 + x), [*NEAR_ONE, *HUGE]),
    "sinc": (np.sinc, slope_of(mp.sincpi), [*TINY, 0.0, 0.3, 0.48, 0.64, -7.0, 1e8 + 0.25]),
}


@pytest.mark.parametrize("name", SLOPES)
def test_slope_and_curvature(name):
    function, slope, points = SLOPES[name]
    with mp.workdps({"gammaln": 100, "digamma": 100}.get(name, 900)):
        exact = [mp.mpf(x) for x in points]
        slopes = [float(slope(x)) for x in exact]
        curvatures = [float(slope_of(slope)(x)) for x in exact]

    def f(x):
        return np.sum(function(x))

    x = np.array(points)
    for mode, gradient in GRADIENTS.items():
        assert_allclose(gradient(f, x), slopes, rtol=1e-11, atol=1e-300, err_msg=mode)
    for mode, hessian in HESSIANS.items():
        assert_allclose(hessian(f, x), np.diag(curvatures), rtol=1e-11, atol=1e-300, err_msg=mode)


@pytest.mark.parametrize(
    ("function", "exact", "points"),
    [
        (np.sinc, mp.sincpi, [0.0, 1e-9, 0.3, 0.7, 1.0, 1.3, 1.7, 40.1]),
        (sp.gammaln, mp.loggamma, [0.01, 1.5, 300.0]),
    ],
)
def test_high_orders(function, exact, points):
    for order in range(1, 8):
        function = wb.grad(function)
        with mp.workdps(60):
            want = [float(mp.diff(exact, x, order)) for x in points]
        assert_allclose(wb.vmap(function)(np.array(points)), want, rtol=1e-11, atol=1e-40)


@pytest.mark.parametrize(
    ("function", "x", "slope"),
    [
        (np.tanh, 12.0, 1.510053817597454e-10),
        (sp.expit, 30.0, 9.357622968838423e-14),
        (np.arcsinh, 1e30, 1e-30),
        (lambda x: np.hypot(x, x), 1e30, np.sqrt(2)),
        (sp.erf, 1e30, 0),
        (np.sinc, 1e-5, -1e-5 * np.pi**2 / 3),
    ],
)
def test_float32_tails(function, x, slope):
    for gradient in GRADIENTS.values():
        got = gradient(function, np.float32(x))
        assert got.dtype == np.float32
        assert got == pytest.approx(slope, rel=1e-5, abs=0)
