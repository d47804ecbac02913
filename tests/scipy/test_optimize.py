"""`scipy.optimize` against closed forms: every method, bounds, fields and failures."""

import math
import warnings

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
from numpy.testing import assert_allclose

import workbench as wb
from tests import harness
from workbench.scipy import integrate, optimize

WITH_CONSTRAINTS = ["COBYLA", "COBYQA", "SLSQP", "trust-constr"]
WITH_BOUNDS = ["Nelder-Mead", "Powell", "L-BFGS-B", "TNC", *WITH_CONSTRAINTS]
METHODS = [*WITH_BOUNDS, "CG", "BFGS", "Newton-CG", "dogleg"]
METHODS += ["trust-ncg", "trust-exact", "trust-krylov"]
TIMES, DATA = np.linspace(0, 2, 6), np.array([2.2, 0.9, 1.1, 0.2, 0.6, 0.9])
TIGHT = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}


def valley(x, a, steepness=100):
    """Its minimum is at (a, a²), where it is a³."""
    return (a - x[0]) ** 2 + steepness * (x[1] - x[0] ** 2) ** 2 + a**3


def inside_grad(f, *args):
    return wb.vjp(lambda *args: (0.0, f(*args)), *args, has_aux=True)[2]


def slope(f, x, h=1e-2):
    return (8 * (f(x + h) - f(x - h)) - f(x + 2 * h) + f(x - 2 * h)) / (12 * h)


def cube_root(a):
    return optimize.brentq(lambda x: x**3 - a, 0, 9)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_of_minimize(method):
    def solve(a):
        return optimize.minimize(valley, [0.8, 0.6], (a, 2), method)

    slopes = wb.jacrev(lambda a: (lambda found: [*found.x, found.fun])(solve(a)))(1.1)
    assert_allclose(slopes, [1, 2.2, 3.63], rtol=1e-8)
    eager, staged = inside_grad(solve, 1.1), wb.jit(solve)(1.1)
    assert type(eager) is type(staged) is scipy.optimize.OptimizeResult
    for key in staged.keys() & {"x", "fun", "nit", "nfev", "njev", "nhev", "status", "success"}:
        assert_allclose(staged[key], eager[key])


@pytest.mark.parametrize("method", WITH_BOUNDS)
def test_an_active_bound_moves_the_solution(method):
    def solution(a, top):
        return optimize.minimize(valley, [0.5, 0.5], (a, 2), method, bounds=[(0, top), (0, None)]).x

    assert_allclose(wb.jacfwd(solution, (0, 1))(2.0, 0.9), [[0, 0], [1, 1.8]], atol=1e-8)


def test_bounds_in_every_form_and_to_second_order():
    def least(bounds_of):
        return lambda b: optimize.minimize(valley, [0.5, 0.5], (2, 2), bounds=bounds_of(b)).fun

    forms = [
        lambda b: optimize.Bounds(0, [b, np.inf]),
        lambda b: np.stack([np.stack([0 * b, b]), [0, 9]]),
        lambda b: [(b, b), (None, None)],
    ]
    for f in map(least, forms):
        assert_allclose([wb.grad(f)(0.9), wb.grad(wb.grad(f))(0.9)], [-2.2, 2])


@pytest.mark.parametrize("method", ["Nelder-Mead", "L-BFGS-B", "trust-constr"])
def test_a_weakly_active_bound_has_the_slope_of_one_side(method):
    def f(a):
        return optimize.minimize(valley, [0.5, 0.5], (a, 2), method, bounds=[(0, 1), (0, 9)]).x[0]

    assert round(wb.grad(f)(1.0), 8) in (0, 1)


@pytest.mark.parametrize("method", WITH_CONSTRAINTS)
def test_constraints(method):
    def on_a_disc(p):
        disc = {"type": "ineq", "fun": lambda x, r: r * r - x @ x, "args": (p[2],)}
        idle = optimize.LinearConstraint([1, 0], -5, 5)
        return optimize.minimize(lambda x: -p[:2] @ x, [0.1, 0.1], (), method, constraints=[disc, idle]).x  # fmt: skip

    def on_a_simplex(p):
        options = {"bounds": [(0, None)] * 3, "constraints": optimize.NonlinearConstraint(np.sum, 1, 1)}  # fmt: skip
        return optimize.minimize(lambda x: np.sum((x - p) ** 2), np.ones(3) / 3, (), method, **options).x  # fmt: skip

    p = np.array([3.0, 4, 2])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "delta_grad == 0")
        closed = wb.jacrev(lambda p: p[:2] / np.hypot(*p[:2]) * p[2])(p)
        assert_allclose(wb.jacrev(on_a_disc)(p), closed)
        if method == "COBYLA" and scipy.__version__ < "1.16":  # It takes no equations.
            return
        closed = [[0.5, -0.5, 0], [-0.5, 0.5, 0], [0, 0, 0]]
        assert_allclose(wb.jacfwd(on_a_simplex)(np.array([0.9, 0.5, -1])), closed, atol=1e-12)


def pair(x, a):
    return [x[0] + 0.1 * x[1] ** 2 - a, x[1] - 1]


#: Each is a function of a whose slope is 1 at 1.
UNIT_SLOPES = {
    **{
        f"root {method}": lambda a, method=method: optimize.root(pair, [1, 1], (a,), method).x[0]
        for method in ("lm", "broyden1", "anderson", "krylov", "df-sane")
    },
    "root, jac=True": lambda a: optimize.root(lambda x: (pair(x, a), [[1, x[1] / 5], [0, 1]]), [1, 2], jac=True).x[0],
    "root, too many": lambda a: optimize.root(lambda x: [x[0], x[0] - 2 * a], 0, method="lm").x[0],
    "col_deriv": lambda a: optimize.fsolve(pair, [3, 2], a, col_deriv=True)[0],
    "start at the root": lambda a: optimize.newton(lambda x: x**3 - a**3, a),
    "start at the minimum": lambda a: optimize.minimize(valley, [1, 1], (a,)).x[0],
    "array of traced starts": lambda a: optimize.fsolve(pair, np.array([a, 2]), a)[0],
    "traced bracket": lambda a: optimize.ridder(lambda x: x**3 - a**3, a, 2 * a),
    "halley": lambda a: optimize.root_scalar(lambda x: (x * x - a * a, 2 * x, 2), x0=2, fprime=True, fprime2=True).root,
    "fprime with math": lambda a: optimize.newton(lambda x: np.exp(x - a) - 1, 0, lambda x: math.exp(x - a)),
    "coupled": lambda a: optimize.fixed_point(lambda x: np.stack([a, 0 * a]) + x[::-1] / 2, [0, 0])[0] * 0.75,
    "broadcast start": lambda a: optimize.fixed_point(lambda x: (a * np.ones(2) + x) / 2, 0)[1],
    "complex": lambda a: optimize.newton(lambda z: z * z + a * a, 0.5 + 1j).imag,
    "jac=True, hessp": lambda a: optimize.minimize(lambda x: (np.sum((x - a) ** 2), 2 * (x - a)), [0], jac=True, hessp=lambda x, v: 2 * v, method="Newton-CG").x[0],
    "golden": lambda a: optimize.minimize_scalar(lambda x: np.cosh(x - a), method="golden").x,
    "bounded": lambda a: optimize.minimize_scalar(lambda x: -x * x, bounds=(0, a)).x,
    "a narrow box": lambda a: 2e3 * optimize.minimize_scalar(lambda x: 10 * x - np.exp(-((1e4 * x - 5 * a) ** 2)), bounds=(0, 1e-3), options={"xatol": 1e-12}).x,
    "branches": lambda a: optimize.minimize(lambda x: (x[0] - a) ** 2 if x[0] > 0 else a * (a - 2 * x[0]), [-1]).x[0],
    "loss of precision": lambda a: optimize.minimize(lambda x: valley(x, a) + 1e3, [-1, 1], tol=1e-16).x[0],
    "root at 0": lambda a: optimize.brentq(lambda x: np.sin(x) - (a - 1), -1, 0.7),
    "root far from 0": lambda a: optimize.brentq(lambda x: np.tanh(x - 1.7e9 - a), 1.7e9, 1.8e9),
    "tiny": lambda a: optimize.fsolve(lambda x: [(1e12 * x[0]) ** 3 - a**3, 1e-9 * (x[1] - 1e12 * x[0])], [2e-12, 2])[1],
    "huge": lambda a: optimize.fsolve(lambda x: [(1e-12 * x[0]) ** 3 - a**3, 1e9 * (x[1] - 1e-12 * x[0])], [2e12, 2])[1],
    "float32": lambda a: optimize.minimize(valley, np.float32([0.8, 0.6]), (a.astype(np.float32),)).x[0],
    "untraceable": lambda a: a * optimize.fsolve(lambda x: math.log(x[0]), 1.5 * a)[0],
    "nested": lambda a: optimize.minimize_scalar(lambda y: (optimize.minimize(lambda x: np.cosh(x[0] - y), [0]).x[0] - a) ** 2).x,
}  # fmt: skip


@pytest.mark.parametrize("f", UNIT_SLOPES.values(), ids=UNIT_SLOPES)
def test_a_slope_of_one(f):
    assert_allclose([wb.jit(wb.grad(f))(1.0), wb.jacfwd(f)(1.0)], 1, rtol=1e-5)


#: Each has no derivative at 0, for the reason in its name.
FAILURES = {
    "saddle": lambda a: optimize.minimize(lambda x: (x[0] - a) ** 2 - x[1] ** 2, [1, 0]).x[0],
    "saddle, at a bound": lambda a: optimize.minimize(lambda x: -((x[0] - a) ** 2), [0], bounds=[(0, 1)]).x[0],
    "singular, quartic": lambda a: optimize.minimize(lambda x: x[0] ** 4 - a * x[0], [1]).x[0],
    "singular, flat": lambda a: optimize.least_squares(lambda x: 0.3 * x[0] + 0.7 * x[1] - a, [1, 0]).x[0],
    "singular, a line through 0": lambda a: optimize.fsolve(lambda x: np.array([0.1, 0.3]) * (x[0] + 0.7 * x[1] - a), [0, 0])[1],
    "singular, small beside large": lambda a: optimize.root(lambda x: [x[0] - 1e8, (1e6 * x[1] - 1) ** 2 - a], [9e7, 2e-6], tol=1e-15).x[1],
    "singular, float32": lambda a: optimize.newton(lambda x: x * x - 2 * x + 1 - a.astype(np.float32), np.float32(2), tol=1e-4),
    "singular, a jump": lambda a: optimize.brentq(lambda x: 1 if x > a else -1, -1, 2),
    "singular, a pole": lambda a: optimize.brentq(lambda x: 1 / (x - a - 0.1), -1, 2),
    "converge, few steps": lambda a: optimize.minimize(valley, [-1, 1], (a + 1,), options={"maxiter": 25}).x[0],
    "converge, in the start": lambda a: optimize.newton(lambda x: x * x - 2, a + 1, maxiter=1, disp=False),
    "converge, false success": lambda a: optimize.minimize(lambda x: 1e-9 * (x[0] - a) ** 2, [1]).x[0],
    "converge, no root": lambda a: optimize.root(lambda x: x * x + 1 + a, 1).x[0],
    "converge, a small jump": lambda a: optimize.brentq(lambda x: x + 1e-4 * np.sign(x - a), -1, 2),
    "converge, a kink": lambda a: optimize.minimize_scalar(lambda x: (x - a - 1e-4) ** 2 + 1e-3 * abs(x)).x,
}  # fmt: skip


@pytest.mark.parametrize("name", FAILURES)
def test_no_finite_derivative(name):
    f = FAILURES[name]
    for derivative in (wb.grad(f), wb.jacfwd(f)):
        with pytest.warns(RuntimeWarning, match=f"is NaN.*({name.split(',')[0]}|singular)"):
            assert np.isnan(derivative(0.0))
    assert np.isfinite(inside_grad(f, 0.0))  # The value alone is not tested.


def test_a_failure_stays_in_its_place():
    def masked(a):
        found = optimize.root(lambda x: x * x - a, [1, 1])
        return np.where(found.success, found.x[0], 0)

    a = np.array([4.0, -1])
    with pytest.warns(RuntimeWarning):
        assert_allclose(wb.grad(lambda a: np.sum(wb.vmap(masked)(a)))(a), [0.25, 0])
        slopes = wb.grad(lambda a: np.sum(optimize.newton(lambda x: x * x - a, [1.0, 1.0])))(a)
    assert_allclose(slopes, [0.25, np.nan])


def test_scipys_own_errors_and_warnings_stay():
    with pytest.raises(ValueError, match="different signs"):
        wb.jit(cube_root)(-1.0)
    with pytest.raises(RuntimeError, match="Failed to converge"):
        wb.grad(lambda a: optimize.fixed_point(lambda x: x + a, 0.0))(1.0)
    with pytest.warns(RuntimeWarning, match="not making good progress"):
        wb.jit(lambda a: optimize.fsolve(lambda x: x * x + a, 1))(1.0)
    with pytest.raises(wb.WorkbenchError, match="drop the derivative"):
        wb.grad(lambda a: optimize.brentq(lambda x: math.cos(x) - a, 0, 2))(0.2)


def test_higher_orders_loops_and_batches():
    factors = np.cumprod([1, 1 / 3, -2 / 3, -5 / 3, -8 / 3])
    assert_allclose(wb.taylor(cube_root, 1.0, order=4), factors)

    def total(a):
        return np.sum(wb.vmap(wb.vmap(cube_root))(a * np.array([[1.0, 8.0]])))

    assert_allclose(wb.jit(wb.jacfwd(wb.grad(total)))(1.0), 3 * factors[2])
    assert_allclose(wb.grad(lambda a: wb.while_loop(lambda x: x > 3, cube_root, a))(512.0), 2 / 9 / 512)  # fmt: skip


def test_the_fit_of_an_ode():
    def rate(s):
        def residuals(p):
            options = {"t_eval": TIMES, "rtol": 1e-8, "atol": 1e-10}
            found = integrate.solve_ivp(lambda t, y: -p[0] * y, (0, 2), [1.0], **options)
            return found.y[0] - decay(TIMES, 1, s)

        return optimize.least_squares(residuals, [0.5]).x[0]

    assert_allclose(wb.grad(rate)(1.0), 1, rtol=1e-6)


def test_a_python_float_keeps_float32():
    assert inside_grad(lambda a: cube_root(a) * a, np.float32(8)).dtype == np.float32


def decay(t, height, rate):
    return height * np.exp(-rate * t)


def cauchy(z):
    return np.stack([np.log1p(z), 1 / (1 + z), -1 / (1 + z) ** 2])


@pytest.mark.parametrize(
    "options",
    [
        lambda s: {"method": "lm"},
        lambda s: {"x_scale": "jac", "jac_sparsity": np.ones((6, 2))},
        lambda s: {"method": "dogbox", "bounds": ([0, s], 9)},
        lambda s: {"bounds": ([0, s], 9)},
        *(lambda s, loss=loss: {"loss": loss, "f_scale": s / 2} for loss in ("soft_l1", "huber", "cauchy", "arctan", cauchy)),
    ],
)  # fmt: skip
def test_least_squares_with_large_residuals(options):
    def fields(s):
        residuals = lambda p: decay(TIMES, *p) - DATA**s  # noqa: E731
        found = optimize.least_squares(residuals, [2, 1.5], "cs", **options(s), **TIGHT)
        return np.hstack([found.x, found.cost, found.fun, found.grad])

    assert_allclose(wb.jacrev(fields)(1.0), slope(fields, 1.0), atol=2e-5)


@pytest.mark.parametrize("sigma", [None, 1 + TIMES, np.eye(6) + 0.2])
def test_curve_fit_and_its_covariance(sigma):
    def fit(s):
        found = optimize.curve_fit(decay, s * TIMES, DATA**s, sigma=sigma, method="trf", jac="3-point", **TIGHT)  # fmt: skip
        return np.append(*found)

    assert_allclose(wb.jacfwd(fit)(1.0), slope(fit, 1.0), atol=2e-5)


@pytest.mark.parametrize(
    ("method", "read", "run"),
    [
        ("BFGS", lambda found: found.hess_inv[0, 0], wb.grad),
        ("BFGS", lambda found: found.hess_inv[0, 0], lambda f: wb.jit(wb.grad(f))),
        ("L-BFGS-B", lambda found: found.hess_inv.todense()[0, 0], wb.grad),
        ("Nelder-Mead", lambda found: found.final_simplex[1][0], wb.grad),
        ("BFGS", lambda found: "success" in found.message, wb.jit),
    ],
)
def test_no_field_is_silently_constant(method, read, run):
    with pytest.raises(wb.WorkbenchError, match=r"hess_inv|final_simplex|message"):
        run(lambda a: read(optimize.minimize(valley, [1, 1], (a, 2), method)))(1.1)


def test_a_jitted_function_may_return_the_whole_result():
    solve = wb.jit(lambda a: optimize.minimize(valley, [1, 1], (a, 2)))
    assert_allclose([wb.grad(lambda a: solve(a).x[1])(1.1) for _ in range(3)], 2.2)
    assert wb.vmap(solve)(np.array([1.0, 1.1])).success.tolist() == [True, True]
    assert np.isnan(wb.jacfwd(lambda a: solve(a).hess_inv)(1.1)).all()


def test_the_solver_gets_our_gradient_and_calls_the_users_callback():
    def solve(a):
        return optimize.minimize(valley, [-1, 1], (a,), callback=lambda x: points.append(x))

    points = []
    found = wb.jit(solve)(1.0)
    assert len(points) == found.nit
    assert found.nfev < solve(1.0).nfev / 2


SIZE = 10_000


def test_an_ill_conditioned_sparse_system():
    def bratu(u, rate):
        padded = np.pad(u, 1)
        return (padded[2:] - 2 * u + padded[:-2]) * (SIZE + 1) ** 2 + rate * np.exp(u)

    def chord(residual, u):
        bands = np.outer([1, -2, 1], np.full(SIZE, (SIZE + 1.0) ** 2))
        for _ in range(12):
            u = u - scipy.linalg.solve_banded((1, 1), bands, residual(u))
        return u

    def middle(rate):
        return wb.custom_root(lambda u: bratu(u, rate), np.zeros(SIZE), chord)[SIZE // 2]

    def closed(rate):
        t = optimize.brentq(lambda t: t - np.sqrt(2 * rate) * np.cosh(t / 4), 0, 4)
        return 2 * np.log(np.cosh(t / 4))

    peak, got = harness.peak_memory(wb.jvp, wb.grad(middle), (1.0,), (1.0,))
    assert_allclose(got, wb.jvp(wb.grad(closed), (1.0,), (1.0,)), rtol=1e-6)
    assert peak < 8 * SIZE**2 / 10


@pytest.mark.parametrize("coupling", [lambda x: 0, lambda x: np.sum(x) ** 2 / SIZE])
def test_a_large_minimum_and_a_large_saddle(coupling):
    def second(a, sign):
        def objective(x):
            return sign * x[0] ** 2 + np.sum((x[1:] - a) ** 2) + coupling(x[1:])

        return optimize.minimize(objective, np.zeros(SIZE), method="CG").x[1]

    peak, got = harness.peak_memory(wb.grad(second), 1.0, 1)
    assert_allclose(got, inside_grad(second, 1.0, 1), rtol=1e-6)
    assert peak < 8 * SIZE**2 / 10
    with pytest.warns(RuntimeWarning, match="saddle"):
        assert np.isnan(wb.grad(second)(1.0, -1))
