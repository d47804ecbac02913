"""Plans factor small matrices in kernels, and leave the hard ones to LAPACK."""

import numpy as np
import pytest
from workbench.scipy.linalg import solve_triangular

import workbench as wb
from tests import harness
from tests.harness import normal

FUNCTIONS = {
    "solve": lambda a: np.linalg.solve(a, np.ones((2, 1, a.shape[-1], 3), a.dtype)),
    "inv": np.linalg.inv,
    "det": np.linalg.det,
    "slogdet": lambda a: tuple(np.linalg.slogdet(a)),
    "cofactors": wb.grad(lambda a: np.linalg.det(a).sum()),
    "cholesky": lambda a: np.linalg.cholesky(a @ a.mT),
    "upper": lambda a: solve_triangular(a[0], a[-1], check_finite=False),
    "lower": lambda a: solve_triangular(
        a[0], a[-1], lower=True, unit_diagonal=True, check_finite=False
    ),
}
each_function = pytest.mark.parametrize("f", FUNCTIONS.values(), ids=FUNCTIONS)


@each_function
@pytest.mark.parametrize(("size", "dtype"), [(1, float), (3, np.float32), (16, float)])
def test_kernels_agree_with_lapack(f, size, dtype):
    a = (normal(4, size, size) + np.eye(size)[::-1] * 6).astype(dtype)  # Rows must be exchanged.
    plan = wb.jit(f)
    harness.assert_same(plan(a), f(a))
    assert not harness.returns_to_python(plan, a)


@np.errstate(all="ignore")
@each_function
@pytest.mark.parametrize(
    "hard",
    [np.zeros((3, 3)), np.arange(9.0).reshape(3, 3), np.diag([1, np.nan, 1]), np.diag([np.inf, 1, 1]), np.diag([1e-200, 1e-200, 1]), 1e150 * np.eye(3)],
)  # fmt: skip
def test_a_hard_matrix_has_lapacks_result_or_error(f, hard):
    a = np.stack([hard, np.eye(3)])
    try:
        want = f(a)
    except np.linalg.LinAlgError:
        with pytest.raises(np.linalg.LinAlgError):
            wb.jit(f)(a)
    else:
        harness.assert_same(wb.jit(f)(a), want)


def test_a_long_graph_goes_on_after_a_hard_matrix():
    def f(x):
        for i in range(2100):
            x = x * 0.999 + (np.linalg.det(np.diag(np.stack([x, 0 * x]))) if i == 1000 else 0.001)
        return x

    harness.assert_same(wb.jit(f)(2.0), f(np.float64(2)))
