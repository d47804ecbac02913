"""The float32 sums inside derivatives do not drift, and a user's own sums keep NumPy's value."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb

N = 100_000
TENTHS, FIRST = np.full((N, 2), 0.1, np.float32), np.zeros(N, int)

#: In each, the slope in w[0] is a sum of N tenths.
SUMS = {
    "a broadcast bias": lambda w, x, rows: np.sum(x * (1 + w)),
    "a sum of rows": lambda w, x, rows: (x * w).sum(0)[0],
    "a repeated index": lambda w, x, rows: np.sum(w[rows] * x[:, 0]),
    "a weight vector": lambda w, x, rows: np.sum(x @ w),
    "a weight column": lambda w, x, rows: np.sum(
        (x @ w[:, None]) * (1 + rows[:, None]).astype("f4")
    ),
    "a filter": lambda w, x, rows: np.sum(np.convolve(x[:, 0], w)),
    "a running sum": lambda w, x, rows: np.cumsum(x[:, 0] * w[0])[-1],
    "a first term": lambda w, x, rows: np.sum(np.cumsum(np.append(w, x[2:, 0])) * x[:, 0]),
}


@pytest.mark.parametrize("slope", [wb.grad, wb.jacfwd, lambda f: wb.jit(wb.grad(f))])
@pytest.mark.parametrize("name", SUMS)
def test_a_long_sum_in_a_derivative_does_not_drift(name, slope):
    got = slope(SUMS[name])(np.ones(2, np.float32), TENTHS, FIRST)
    assert got.dtype == np.float32
    assert_allclose(got[0], N / 10, rtol=2e-6)


def test_the_cotangents_of_a_long_scan_do_not_drift():
    def last(w, xs):
        return wb.scan(lambda total, x: (total + w * x, None), np.float32(0), xs)[0]

    got = wb.jit(wb.grad(last))(np.float32(1), TENTHS[:, 0])
    assert got.dtype == np.float32
    assert_allclose(got, N / 10, rtol=2e-6)


@pytest.mark.parametrize("f", [lambda x: x.sum(0), lambda x: x.cumsum(0)])
def test_a_users_own_sum_is_numpys(f):
    assert_array_equal(wb.vjp(f, TENTHS)[0], f(TENTHS), strict=True)
