"""Zeros, ties, NaN, infinities and empty arrays, in all modes. The values are worked by hand."""

import warnings

import numpy as np
import pytest
import scipy.special as sp
from numpy.testing import assert_allclose

import workbench as wb
from tests.harness import assert_same
from tests.numpy.common import GRADIENTS, HESSIANS, compiled, eagerly

NAN, INF = np.nan, np.inf
FLAT = "all second derivatives are 0"


def multiplied_at(x):
    y = x[:1].copy()
    np.multiply.at(y, [0, 0], x[1:])
    return y


def written_twice(x):
    y = np.zeros_like(x)
    y[[1, 1, 0]] = x
    return y**2


# A function whose results are summed, a point, the gradient, and the Hessian.
EDGES = {
    "prod, one zero": (np.prod, [2, 0, 3], [0, 6, 0], [[0, 3, 0], [3, 0, 2], [0, 2, 0]]),
    "prod, two zeros": (np.prod, [0, 0, 3], [0, 0, 0], [[0, 3, 0], [3, 0, 0], [0, 0, 0]]),
    "cumprod, a zero": (np.cumprod, [2, 0, 3], [1, 8, 0], [[0, 4, 0], [4, 0, 2], [0, 2, 0]]),
    "nanprod": (np.nanprod, [2, NAN, 0], [0, 0, 2], [[0, 0, 1], [0, 0, 0], [1, 0, 0]]),
    "multiply.at": (multiplied_at, [2, 0, 3], [0, 6, 0], [[0, 3, 0], [3, 0, 2], [0, 2, 0]]),
    "powers of 0": (lambda x: x ** np.arange(3), [0, 0, 0], [0, 1, 0], np.diag([0, 0, 2])),
    "0 to a power": (lambda x: 0.0**x, [0.5, 1, 2], [0, 0, 0], FLAT),
    "inf to a power": (lambda x: INF**x, [-0.5, -1, -2], [0, 0, 0], FLAT),
    "vander at 0": (np.vander, [0, 0, 0], [1, 1, 1], 2 * np.eye(3)),
    "polyval at 0": (lambda x: np.polyval([4, 5, 6], x), [0, 0, 0], [5, 5, 5], 8 * np.eye(3)),
    "xlogy at 0": (lambda x: sp.xlogy([0, 0, 2], x), [0, 1, 1], [0, 0, 2], np.diag([0, 0, -2])),
    "xlogy, weight 0": (
        lambda x: sp.xlogy(x[0], x[1]),
        [0, 1, 5],
        [0, 0, 0],
        [[0, 1, 0], [1, 0, 0], [0, 0, 0]],
    ),
    "abs": (np.abs, [0, -1, 2], [0, -1, 1], FLAT),
    "copysign": (lambda x: np.copysign(x, -1), [0, -1, 2], [0, 1, -1], FLAT),
    "fmod": (lambda x: np.fmod(x, 2), [0, -1, 3], [1, 1, 1], FLAT),
    "hypot": (lambda x: np.hypot(x[0], x[1]), [0, 0, 1], [0, 0, 0], FLAT),
    "std": (np.std, [0.1, 0.1, 0.1], [0, 0, 0], FLAT),
    "nanstd": (np.nanstd, [0.1, NAN, 0.1], [0, 0, 0], FLAT),
    "max": (np.max, [2, 2, 2], [1 / 3] * 3, FLAT),
    "max with initial": (lambda x: np.max(x, initial=2), [2, 1, 0], [0.5, 0, 0], FLAT),
    "max of infinities": (np.max, [-INF, 1, -INF], [0, 1, 0], FLAT),
    "nanmin": (np.nanmin, [1, NAN, 1], [0.5, 0, 0.5], FLAT),
    "fmax": (lambda x: np.fmax(x, [NAN, 0, 0]), [1, NAN, 0], [1, 0, 0.5], FLAT),
    "ptp": (np.ptp, [1, 1, 1], [0, 0, 0], FLAT),
    "clip": (lambda x: np.clip(x, 0, 1), [0, 1, INF], [0.5, 0.5, 0], FLAT),
    "sort": (lambda x: np.sort(x) * [1, 2, 3], [5, 5, 4], [2, 3, 1], FLAT),
    "median": (np.median, [5, 5, 5], [0, 1, 0], FLAT),
    "median by an infinity": (np.median, [INF, 5, 4], [0, 1, 0], FLAT),
    "nanmedian": (np.nanmedian, [5, NAN, 4], [0.5, 0, 0.5], FLAT),
    "quantile at 1": (
        lambda x: np.quantile(x[:2], x[2]),
        [1, 4, 1],
        [0, 1, 3],
        [[0, 0, -1], [0, 0, 1], [-1, 1, 0]],
    ),
    "nanmean": (np.nanmean, [1, NAN, 3], [0.5, 0, 0.5], FLAT),
    "nanvar": (np.nanvar, [1, NAN, 3], [-1, 0, 1], [[0.5, 0, -0.5], [0, 0, 0], [-0.5, 0, 0.5]]),
    "nancumsum": (np.nancumsum, [1, NAN, 3], [3, 0, 1], FLAT),
    "nan_to_num": (lambda x: np.nan_to_num(x, posinf=9), [1, NAN, INF], [1, 0, 0], FLAT),
    "mean with where": (lambda x: np.mean(x, where=x < 9), [1, INF, NAN], [1, 0, 0], FLAT),
    "log with where": (
        lambda x: np.log(x, out=0 * x, where=x > 0),
        [0, -1, 2],
        [0, 0, 0.5],
        np.diag([0, 0, -0.25]),
    ),
    "piecewise": (
        lambda x: np.piecewise(x, [x > 0], [np.sqrt]),
        [0, -1, 4],
        [0, 0, 0.25],
        np.diag([0, 0, -1 / 32]),
    ),
    "logaddexp of log 0": (
        lambda x: np.logaddexp.reduce(x - [INF, INF, 0]),
        [1, 2, 3],
        [0, 0, 1],
        FLAT,
    ),
    "interp at samples": (lambda x: np.interp(x, [0, 1, 2], [0, 3, 4]), [0, 1, 2], [3, 1, 1], FLAT),
    "interp outside": (
        lambda x: np.interp(x, [0, 0, 2], [0, 3, 4]),
        [-INF, 1, INF],
        [0, 0.5, 0],
        FLAT,
    ),
    "repeated reads": (lambda x: x[[2, -1, 0]] ** 2, [1, 2, 3], [2, 0, 12], np.diag([2, 0, 4])),
    "repeated writes": (written_twice, [1, 2, 3], [0, 4, 6], np.diag([0, 2, 2])),
    "empty": (
        lambda x: np.prod(x[:0]) * x[0] + np.sum(np.cumprod(np.sort(x[:0]))),
        [1, 2, 3],
        [1, 0, 0],
        FLAT,
    ),
}


@pytest.mark.parametrize("name", EDGES)
def test_derivatives(name):
    function, point, gradient, hessian = EDGES[name]
    x = np.array(point, float)

    def f(x):
        return np.sum(function(x))

    assert_allclose([eagerly(f, x), compiled(f, x)], f(x), rtol=1e-14, atol=1e-15)
    for mode, run in GRADIENTS.items():
        assert_allclose(run(f, x), gradient, atol=1e-14, err_msg=mode)
    for mode, run in HESSIANS.items():
        assert_allclose(run(f, x), 0 if hessian is FLAT else hessian, atol=1e-14, err_msg=mode)


def test_a_perfect_correlation_keeps_its_curvature():
    def f(t):
        return np.corrcoef([-1, 0, 1], np.array([-1, 0, 1]) + t * np.array([1, -2, 1]))[0, 1]

    for run in HESSIANS.values():  # The correlation is 1 / sqrt(1 + 3 t²).
        assert run(f, 0.0) == pytest.approx(-3)


ODD = np.array([0.0, -0.0, 1.0, -1.0, 2.5, -2.5, 0.5, 0.1, 1e-300, 1e300, INF, -INF, NAN])
ELEMENTWISE = [
    np.sign, np.signbit, np.modf, np.frexp, np.isinf, np.fix, np.sinc, np.nan_to_num, sp.logit,
    sp.erfc, sp.ndtr, sp.gammaln, sp.digamma, sp.log_expit, np.copysign, np.heaviside, np.fmod,
    np.divmod, np.fmax, np.logaddexp, np.logaddexp2, np.hypot, np.nextafter, sp.xlogy, sp.xlog1py,
]  # fmt: skip


@pytest.mark.parametrize("function", ELEMENTWISE, ids=lambda function: function.__name__)
@pytest.mark.parametrize("run", [eagerly, compiled])
def test_special_values_give_numpys_results(function, run):
    args = (ODD[:, None], ODD)[: getattr(function, "nin", 1)]
    with np.errstate(all="ignore"):
        pairs = zip(*map(wb.tree_leaves, (run(function, *args), function(*args))), strict=True)
    for got, want in pairs:
        assert got.dtype == want.dtype
        assert_allclose(got, want, rtol=1e-13, atol=1e-308)


HOLES = np.array([[1, NAN, 3, 2], [NAN, NAN, NAN, NAN], [4, 4, INF, -1], [0, 1, 2, 3]])
ALONG_AN_AXIS = [
    np.sort, np.argsort, np.median, np.nanmedian, np.max, np.nanmax, np.nanmin, np.nanmean,
    np.nanstd, np.nansum, np.nancumprod, np.ptp, np.argmax, np.any, np.all, np.std, np.cumprod,
    lambda x, axis: np.quantile(x, 0.2, axis), lambda x, axis: np.nanquantile(x, [0.2, 0.4], axis),
]  # fmt: skip


@pytest.mark.parametrize("function", ALONG_AN_AXIS, ids=lambda function: function.__name__)
@pytest.mark.parametrize("run", [eagerly, compiled])
@pytest.mark.parametrize("x", [HOLES, np.ones((0, 4)), np.ones((4, 0))], ids=["nan", "0x4", "4x0"])
def test_missing_and_empty_data_give_numpys_results(function, run, x):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        try:
            want = function(x, 1)
        except ValueError:
            with pytest.raises(wb.WorkbenchError):
                run(lambda x: function(x, 1), x)
            return
        except IndexError:  # NumPy has no quantile of nothing, though its median is NaN.
            want = np.median(x, 1)
        got = run(lambda x: function(x, 1), x)
    if x.size or np.shape(got) == np.shape(want):
        assert_same(got, want)
    else:  # NumPy forgets the axis of q.
        assert_same(got, np.stack([want, want]))
