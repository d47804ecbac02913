"""`scipy.linalg` at its edges, and what the harness does not see: errors, signs and memory."""

import math

import mpmath
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb
from tests.harness import assert_same, check_derivatives, normal, peak_memory
from tests.numpy.cases_linalg import GENERAL, SPREAD, U
from workbench.scipy import linalg

EYE, DIRECTION = np.eye(2), normal(2, 2)
POSITIVE = GENERAL @ GENERAL.T + np.eye(3)
MATRICES = {
    "identity": EYE,
    "defective": np.array([[2.0, 1], [0, 2]]),
    "almost tied": np.array([[9.0, 1], [0, 9 + 1e-13]]),
    "spread": np.array([[1e-4, 1e-3], [0, 20]]),
    "far from normal": np.array([[1.0, 1e4], [0, 2]]),
}


def exact_derivative(name, a, order):
    """Of t ↦ f(a + t DIRECTION) at 0, by differences in 160 digits."""

    def at(t):
        x = mpmath.matrix(a.tolist()) + t * mpmath.matrix(DIRECTION.tolist())
        # For a 2 by 2 matrix, f is the line through its values at the two eigenvalues.
        mean, f = (x[0, 0] + x[1, 1]) / 2, getattr(mpmath, name[:-1])
        half = mpmath.sqrt((x[0, 0] - mean) ** 2 + x[0, 1] * x[1, 0]) or mpmath.mpf(10) ** -50
        high, low = f(mean + half), f(mean - half)
        return (high + low) / 2 * mpmath.eye(2) + (high - low) / (2 * half) * (
            x - mean * mpmath.eye(2)
        )

    with mpmath.workdps(160):
        h = mpmath.mpf(10) ** -20
        terms = [
            (-1) ** k * math.comb(order, k) * at((order / 2 - k) * h) for k in range(order + 1)
        ]
        return np.array((sum(terms[1:], terms[0]) / h**order).tolist(), complex).real


def along(f, direction):
    return lambda a: wb.jvp(f, (a,), (direction,))[1]


@pytest.mark.parametrize(
    ("name", "a"),
    [
        pytest.param("expm", 0 * EYE, id="expm-zero"),
        *(
            pytest.param(name, a, id=f"{name}-{kind}")
            for name in ("expm", "sqrtm", "logm")
            for kind, a in MATRICES.items()
        ),
    ],
)
def test_matrix_functions_to_the_third_order(name, a):
    f = getattr(linalg, name)
    for order in (1, 2, 3):
        want = exact_derivative(name, a, order)
        pulled = wb.grad(lambda a, f=f: f(a)[0, 1])(a)
        assert_allclose(np.sum(pulled * DIRECTION), want[0, 1], atol=1e-10 * np.abs(want).max())
        f = along(f, DIRECTION)
        assert_same(f(a), want, 1e-10)


@pytest.mark.parametrize("f", [linalg.expm, linalg.sqrtm, linalg.logm])
@pytest.mark.parametrize("size", [1e-140, 1e140])
def test_the_size_of_a_tangent_does_not_matter(f, size):
    a, huge = MATRICES["defective"], size * DIRECTION
    assert_same(along(f, huge)(a), size * along(f, DIRECTION)(a))
    assert_same(along(along(f, huge), huge)(a), size**2 * along(along(f, DIRECTION), DIRECTION)(a))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("f", [linalg.sqrtm, linalg.logm])
def test_a_singular_matrix_has_no_derivative_and_spoils_no_other(f):
    stack = np.array([0 * EYE, np.diag([1.0, 0]), EYE])
    for jacobian in (wb.jacfwd, wb.jacrev):
        for a in stack[:2]:
            assert not np.isfinite(jacobian(f)(a)[1, 1, 1, 1])
        assert np.isfinite(jacobian(lambda stack: f(stack)[2])(stack)).all()


@pytest.mark.parametrize("f", [linalg.sqrtm, linalg.logm])
def test_a_result_is_complex_only_if_it_must_be(f):
    compiled = wb.jit(f)
    for a in (SPREAD, -SPREAD, SPREAD):
        assert_same(compiled(a), f(a))

    def in_a_loop(a):
        return wb.scan(lambda a, _: (f(a), None), a, np.zeros(1))[0]

    assert_same(in_a_loop(SPREAD), f(SPREAD))
    with pytest.raises(ValueError, match="astype"):
        in_a_loop(-SPREAD)


@pytest.mark.parametrize("a", [POSITIVE, np.ones((3, 3)), np.float32(np.ones((3, 3)))])
@pytest.mark.parametrize("f", [linalg.eigh, linalg.eig, lambda a: linalg.eigh(a, POSITIVE)])
def test_signs_and_tied_vectors_are_scipys(f, a):
    assert_same(wb.vjp(f, a)[0], f(a))


def test_eigenvalues_in_an_interval():
    def f(a):
        w, v = linalg.eigh(a, subset_by_value=(2, np.inf))
        return w, v * v

    compiled = wb.jit(f)
    for a in (SPREAD, SPREAD / 2, SPREAD / 9):
        assert_same(compiled(a), f(a))
    check_derivatives(f, [SPREAD])


def test_generalised_problems_with_a_singular_b_or_a_tie():
    check_derivatives(lambda a: np.min(abs(linalg.eigvals(a, np.diag([1.0, 1, 0])))), [SPREAD])
    assert np.isnan(wb.grad(lambda a: linalg.eigh(a, POSITIVE)[1][0, 0])(2 * POSITIVE)[0, 0])


def test_factors_from_outside_a_transform():
    for factor, solve in (
        (linalg.cho_factor, linalg.cho_solve),
        (linalg.lu_factor, linalg.lu_solve),
    ):
        factors, inverse = factor(POSITIVE), np.linalg.inv(POSITIVE)
        assert_same(wb.jacrev(lambda b: solve(factors, b))(U), inverse)  # noqa: B023
        assert_same(wb.jit(solve)(factors, U), inverse @ U)


def test_the_factors_of_a_singular_matrix_have_derivatives():
    check_derivatives(linalg.lu, [np.array([[1.0, 2], [2, 4]])])


@pytest.mark.parametrize(
    "f",
    [
        linalg.cholesky,
        linalg.eigvalsh,
        lambda a, **options: linalg.solve_triangular(a, U, **options),
        lambda a, **options: linalg.cho_solve(
            linalg.cho_factor(a, **options), U, check_finite=False
        ),
        lambda a, **options: linalg.solve(a, U, assume_a="sym", **options),
    ],
)
def test_the_other_triangle_is_checked_but_not_read(f):
    a = np.where(np.tri(3, dtype=bool), POSITIVE, np.nan)
    for jacobian in (wb.jacfwd, wb.jacrev):
        slopes = jacobian(lambda a: f(a, lower=True, check_finite=False))
        assert_same(slopes(a), slopes(POSITIVE))
        assert_array_equal(np.triu(slopes(a), 1), 0)
    for transform in (wb.jit, wb.jacrev):
        with pytest.raises(ValueError, match="infs or NaNs"):
            transform(lambda a: f(a, lower=True))(a)


def test_a_banded_system_takes_linear_memory():
    n = 50_000
    bands, b = np.array([[-1.0], [3], [-1]]) * np.ones(n), normal(n)
    gradient = wb.grad(lambda bands: b @ linalg.solve_banded((1, 1), bands, b))
    peak, got = peak_memory(gradient, bands)
    assert peak < 12 * bands.nbytes
    assert_same(got[1], -(scipy.linalg.solve_banded((1, 1), bands, b) ** 2))


@pytest.mark.parametrize(
    "name", "inv det cholesky lu_factor lu qr svd eig eigh expm sqrtm pinv".split()
)
@pytest.mark.parametrize("n", [0, 1])
def test_the_smallest_matrices(name, n):
    f, a = getattr(linalg, name), np.full((n, n), 2.0)
    assert_same(wb.jit(f)(a), f(a))
    check_derivatives(f, [a])


@pytest.mark.parametrize(
    ("f", "error"),
    [
        (lambda a: linalg.solve_triangular(0 * a, U), np.linalg.LinAlgError),
        (lambda a: linalg.solve(-a, U, assume_a="pos"), np.linalg.LinAlgError),
        (lambda a: linalg.solveh_banded(-a, U), np.linalg.LinAlgError),
        (lambda a: linalg.eigh(a, -a), np.linalg.LinAlgError),
        (lambda a: linalg.solve(a, U, assume_a="round"), ValueError),
        (lambda a: linalg.solve_triangular(a, U, trans=3), ValueError),
        (lambda a: linalg.solve_banded((1, 0), a, U), ValueError),
        (lambda a: linalg.lu_solve((a, [0, 1, 3]), U), ValueError),
        (lambda a: linalg.solve_sylvester(a, a, U), ValueError),
        (lambda a: linalg.eigh(a, subset_by_index=[1, 3]), ValueError),
        (lambda a: linalg.eigh(a, driver="gvd"), ValueError),
        (lambda a: linalg.expm(a[:2]), ValueError),
        (lambda a: linalg.qr(a, mode="raw"), TypeError),
        (lambda a: linalg.eig(a, homogeneous_eigvals=True), TypeError),
    ],
)
def test_errors(f, error):
    with pytest.raises(error) as caught:
        wb.jit(f)(POSITIVE)
    assert isinstance(caught.value, wb.WorkbenchError)
