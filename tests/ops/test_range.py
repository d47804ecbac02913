"""A slope that can be represented is right, even where a factor of the textbook's is not."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import workbench as wb

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("x", [*np.float64([1e-200, 1e200]), *np.float32([1e-25, 1e25])])
@pytest.mark.parametrize(
    "inverse",
    [
        lambda x: 3 / x,
        np.reciprocal,
        lambda x: x**-1,
        lambda x: np.sum(x ** -np.ones(2, np.float32)),
        lambda x: np.arctan2(1, x) if x > 1 else 1 / x,
    ],
)
def test_the_slope_of_an_inverse(inverse, x):
    assert_allclose(wb.grad(lambda x: np.log(inverse(x)))(x), -1 / x, rtol=1e-6)


@pytest.mark.parametrize("size", np.float32([1e-30, 1, 1e30]))
@pytest.mark.parametrize("wrap", [lambda f: f, wb.jit])
def test_std_has_numpys_value_and_its_true_slope(size, wrap):
    x = size * np.float32([[1, 5], [7, 3]])
    value, slope = wrap(wb.value_and_grad(lambda x: np.sum(np.std(x, 1))))(x)
    assert_allclose(value, np.sum(np.std(x, 1)))
    assert_allclose(slope, [[-0.5, 0.5], [0.5, -0.5]], rtol=1e-6)


@pytest.mark.parametrize("shape", [(5, 3), (3, 3), (2, 4)])
@pytest.mark.parametrize(
    "solve", [lambda a, b: np.linalg.pinv(a) @ b, lambda a, b: np.linalg.lstsq(a, b)[0]]
)
def test_the_curvature_of_ill_conditioned_least_squares(solve, shape):
    rng = np.random.default_rng(0)
    u, _, vh = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    a, b = u * np.geomspace(1, 1e-9, min(shape)) @ vh, rng.normal(size=shape[0])
    change = 1e-9 * rng.normal(size=shape)

    def exact(t):
        m, side = mpmath.matrix(a.tolist()) + t * mpmath.matrix(change.tolist()), b.tolist()
        if m.rows < m.cols:
            return (m.T * mpmath.lu_solve(m * m.T, side))[0]
        return mpmath.lu_solve(m.T * m, m.T * mpmath.matrix(side))[0]

    with mpmath.workdps(80):
        expected = float(mpmath.diff(exact, 0, 2))
    for inner in (wb.grad, wb.jacfwd):
        got = wb.grad(inner(lambda t: solve(a + t * change, b)[0]))(0.0)
        assert got == pytest.approx(expected, rel=1e-4)


def test_ill_conditioned_least_squares_without_full_rank_has_a_slope_and_no_curvature():
    slope = wb.grad(lambda t: np.linalg.pinv(t * np.diag([1, 1e-9, 0]))[0, 0])
    assert slope(1.0) == pytest.approx(-1)
    assert np.isnan(wb.grad(slope)(1.0))
