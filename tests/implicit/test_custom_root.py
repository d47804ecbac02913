"""custom_root, against closed forms."""

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

import workbench as wb
from tests import harness
from tests.harness import between, normal
from tests.numpy.common import GRADIENTS, HESSIANS


def newton(residual, x):
    """It differentiates the residual itself, on plain arrays."""
    vector, unravel = wb.ravel(x)
    assert type(vector) is np.ndarray

    def on_vector(v):
        return wb.ravel(residual(unravel(v)))[0]

    for _ in range(12):
        vector = vector - np.linalg.solve(wb.jacfwd(on_vector)(vector), on_vector(vector))
    return unravel(vector)


def bisect(residual, x0):
    return scipy.optimize.bisect(residual, -3, 9, xtol=1e-15)


def secant(residual, x0):
    return scipy.optimize.newton(residual, x0, tol=1e-6, maxiter=500)


def test_a_system_in_a_tree_under_every_transform():
    def f(a, b):
        def residual(x):
            return [x["u"] ** 2 - a, x["v"] * x["u"].sum() - b]

        return wb.custom_root(residual, {"u": np.ones_like(a), "v": b * 0}, newton)

    def closed(a, b):
        return {"u": np.sqrt(a), "v": b / np.sqrt(a).sum()}

    harness.check(f, between(1, 2, 2), normal(), reference=closed)


@pytest.mark.parametrize("start", [1.0, 2.0])
def test_higher_orders_do_not_depend_on_the_steps(start):
    f, factor = lambda a: wb.custom_root(lambda x: x**3 - a, start, secant), 2.0
    for order in range(4):
        assert_allclose([f(8.0), wb.jit(f)(8.0)], factor, rtol=1e-8)
        f, factor = wb.grad(f), factor * (1 / 3 - order) / 8


def test_the_value_is_the_solvers_and_the_derivative_is_better():
    value, slope = wb.value_and_grad(lambda a: wb.custom_root(lambda x: x * x - a, 1.0, lambda r, x: 2.0001))(4.0)  # fmt: skip
    assert value == 2.0001
    assert_allclose(slope, 0.25, rtol=1e-8)


@pytest.mark.parametrize("run", [lambda f: f, wb.jit])
def test_a_residual_that_branches(run):
    def f(a):
        return wb.custom_root(lambda x: (x**3 if x > 0 else 2 * x) - a, 1.0, bisect)

    slope = run(wb.value_and_grad(f))
    assert_allclose([slope(8.0), slope(-1.0), slope(8.0)], [(2, 1 / 12), (-0.5, 0.5), (2, 1 / 12)])


def test_a_complex_root():
    def f(a):
        return wb.custom_root(
            lambda z: z * z + abs(z) ** 2 * 0 - a, 1j, lambda r, z: scipy.optimize.newton(r, z)
        )

    assert_allclose(wb.jvp(f, (-3 + 4j,), (1,)), [1 + 2j, 0.5 / (1 + 2j)])


def test_inside_loops_and_inside_another_root():
    def root(a):
        return wb.custom_root(lambda x: x**3 - a, 1.0, secant)

    assert_allclose(wb.jit(wb.grad(lambda a: wb.scan(lambda c, _: (root(c), None), a, length=2)[0]))(512.0), 2 / 9 / 512)  # fmt: skip
    assert_allclose(wb.grad(lambda a: wb.custom_root(lambda x: root(x) - a, 7.0, secant))(2.0), 12)


@pytest.mark.parametrize("gradient", [*GRADIENTS.values(), *HESSIANS.values()])
@pytest.mark.parametrize(
    ("residual", "solve"),
    [
        (lambda x, a: x**3 - a, bisect),
        (lambda x, a: x**2 - a, secant),
        (lambda x, a: x**2 - a, lambda r, x: 0.0),
        (lambda x, a: x * x - 2 * x + 1 - a, lambda r, x: 1 + 3e-9),  # The residual rounds to 0.
    ],
)
def test_a_multiple_root_has_no_finite_derivative(residual, solve, gradient):
    with pytest.warns(RuntimeWarning, match="singular"), np.errstate(all="ignore"):
        assert not np.isfinite(
            gradient(lambda a: wb.custom_root(lambda x: residual(x, a), 1.0, solve), 0.0)
        )


def test_a_line_of_roots_has_no_finite_derivative():
    def f(a):
        return wb.custom_root(lambda x: np.array([0.1, 0.3]) * (x[0] + 0.7 * x[1] - a), np.zeros(2), lambda r, x: np.array([1.0, 0]))  # fmt: skip

    with pytest.warns(RuntimeWarning, match="singular"), np.errstate(all="ignore"):
        assert not np.isfinite(wb.jacrev(f)(1.0)).any()


def test_a_root_far_from_zero_is_not_taken_for_a_multiple_one():
    def f(a):
        return wb.custom_root(
            lambda t: np.sin(t - 1.7e9) - a, 1.7e9, lambda r, t: t + np.arcsin(0.6)
        )

    assert_allclose(wb.grad(f)(0.6), 1.25, rtol=1e-6)


@pytest.mark.parametrize("run", [lambda f: f, wb.jit, wb.grad, lambda f: wb.jit(wb.grad(f)), lambda f: lambda a: wb.vmap(f)(np.array([a]))])  # fmt: skip
@pytest.mark.parametrize(
    ("residual", "solve"),
    [
        (lambda x, a: x * x + a, lambda r, x: x),
        (lambda x, a: x - a, lambda r, x: np.nan),
        (lambda x, a: np.sign(x - a) + 0.5, bisect),
        (lambda x, a: a * np.exp(-x), lambda r, x: 50.0),
    ],
)
def test_a_point_that_is_no_root_raises(residual, solve, run):
    with pytest.raises(wb.WorkbenchError, match="not a root"):
        run(lambda a: wb.custom_root(lambda x: residual(x, a), 1.0, solve))(2.0)


def test_equations_and_unknowns_must_be_as_many():
    with pytest.raises(wb.WorkbenchError, match="2 real numbers for 1 unknown"):
        wb.custom_root(lambda x: np.stack([x, x]), 0.0, lambda r, x: x)


@pytest.mark.parametrize("run", [lambda f: f, wb.jit])
def test_a_large_system_needs_no_dense_jacobian(run):
    n = 6000
    a, v = between(1, 2, n), normal(n)

    def total(a):
        def iterate(residual, x):
            for _ in range(80):
                x = x - residual(x) / 4
            return x

        return np.sum(
            wb.custom_root(
                lambda x: 2 * x + np.sin(np.roll(x, 1)) + x.mean() - a, np.zeros(n), iterate
            )
            ** 2
        )

    peak, (gradient, product) = harness.peak_memory(
        run(lambda a: wb.jvp(wb.grad(total), (a,), (v,))), a
    )
    assert peak < 8 * n * n / 10
    assert_allclose(gradient @ v, (total(a + 1e-5 * v) - total(a - 1e-5 * v)) / 2e-5, rtol=1e-6)
    assert_allclose(wb.grad(lambda a: wb.grad(total)(a) @ v)(a), product, atol=1e-8)
