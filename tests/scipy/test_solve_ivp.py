"""solve_ivp against SciPy's values, and against the derivatives of closed forms."""

import math

import numpy as np
import pytest
import scipy.integrate
import scipy.sparse
from numpy.testing import assert_allclose
from workbench.scipy.integrate import solve_ivp

import workbench as wb
from workbench.core.errors import ConcreteValueError, UnsupportedError

TIGHT = {"rtol": 1e-8, "atol": 1e-10}
LOOSE = {"rtol": 1e-5, "atol": 1e-7}


def event(function, **attributes):
    vars(function).update(attributes)
    return function


def swing(t, y, k):
    return [y[1], -k * np.sin(y[0]) + 0.1 * np.cos(t)]


def fields(sol):
    arrays = [sol.t, sol.y, *(sol.t_events or ()), *(sol.y_events or ())]
    return [*arrays, sol.status, sol.nfev, sol.njev, sol.nlu]


CROSSINGS = [
    event(lambda t, y, k: y[0]),
    event(lambda t, y, k: y[1], direction=1, terminal=2),
    event(lambda t, y, k: y[0] - 5),
]


@pytest.mark.parametrize(
    ("span", "options"),
    [
        ((0, 5), {}),
        ((5, 0), {"method": "RK23", "t_eval": [5, 4.9, 4.8, 1], "atol": [1e-4, 1e-7]}),
        ((0, 20), {"method": "DOP853", "t_eval": [0.1, 1, 19], "events": CROSSINGS}),
        ((1, 1), {}),
        ((0, 5), {"max_step": 0.3, "first_step": 0.01, "vectorized": True}),
        ((0, 9), {"method": "Radau", "events": CROSSINGS}),
        ((0, 5), {"method": "LSODA", "t_eval": [0, 2]}),
    ],
)
def test_the_result_is_scipys(span, options):
    def f(k, solve=solve_ivp):
        sol = solve(swing, span, [k / 2, 0], args=(k,), **options)
        assert type(sol) is type(want)
        assert (str(sol.message), bool(sol.success)) == (want.message, want.success)
        return fields(sol)

    want = scipy.integrate.solve_ivp(swing, span, [1.0, 0], args=(2.0,), **options)
    for got, x in zip(wb.jit(f)(2.0), fields(want), strict=True):
        assert np.shape(got) == np.shape(x)
        assert_allclose(got, x, atol=1e-9)


def forced(p, method="RK45"):
    """At rest for p = 0, where the solution alone would be taken in a few long steps."""
    rates = lambda t, y: -y + p**2 * np.cos(9 * t)  # noqa: E731
    return solve_ivp(rates, (0, 3), [0.0], method, **LOOSE).y[0, -1]


def forward(f):
    return lambda x: wb.jvp(f, (x,), (1.0,))[1]


@pytest.mark.parametrize(
    ("outer", "inner", "method"),
    [
        (wb.grad, wb.grad, "RK45"),
        (forward, forward, "RK45"),
        (wb.grad, wb.grad, "LSODA"),
        (wb.grad, forward, "LSODA"),
        (forward, wb.grad, "LSODA"),
    ],
)
def test_second_derivative_at_rest(outer, inner, method):
    want = 2 * (np.cos(27) + 9 * np.sin(27) - np.exp(-3)) / 82
    assert_allclose(outer(inner(lambda p: forced(p, method)))(0.0), want, rtol=3e-4)


@pytest.mark.parametrize("method", ["RK45", "BDF"])
def test_tiny_seeds_at_an_equilibrium(method):
    def f(y0):
        return 1e-20 * solve_ivp(lambda t, y: [y[1], -y[0]], (0, 7), y0, method, **LOOSE).y[0, -1]

    assert_allclose(wb.grad(f)(np.zeros(2)), 1e-20 * np.array([np.cos(7), np.sin(7)]), rtol=1e-3)
    assert_allclose(
        wb.jvp(f, (np.zeros(2),), (np.array([1e-20, 0]),))[1], 1e-40 * np.cos(7), rtol=1e-3
    )


@pytest.mark.parametrize("method", ["RK45", "LSODA"])
def test_hessian_in_the_times(method):
    def f(p):
        t0, t, k = p
        sol = solve_ivp(lambda t, y: k * t * y, (t0, -1), [k], method, [t, -0.5], **TIGHT)
        return np.sum(sol.y)

    def exact(p):
        t0, t, k = p
        return k * np.sum(np.exp(k * (np.stack([t, -0.5]) ** 2 - t0**2) / 2))

    p, v = np.array([1.0, 0.6, 0.8]), np.array([0.3, -1.0, 0.5])
    assert_allclose(wb.hvp(f, p, v), wb.hvp(exact, p, v), rtol=1e-5)


def fall(p, **options):
    ground = event(lambda t, y: y[0] - p[2] * t, terminal=True, direction=-1)
    return solve_ivp(lambda t, y: [y[1], -p[1]], (0, 3), [p[0], 0], events=ground, **options)


def landing(p):
    return (np.sqrt(p[2] ** 2 + 2 * p[0] * p[1]) - p[2]) / p[1]


def test_a_terminal_event_to_second_order():
    def f(p):
        sol = fall(p)
        return sol.t_events[0][0] + sol.y[1, -1]

    p, v = np.array([5.0, 9.8, 0.5]), np.array([0.3, -1.0, 0.5])
    assert_allclose(wb.hvp(f, p, v), wb.hvp(lambda p: landing(p) * (1 - p[1]), p, v), rtol=1e-8)


def test_under_vmap_each_example_stops_by_itself():
    ps = np.array([[5.0, 9.8, 0.5], [100, 1.0, 0]])
    values, slopes = wb.vmap(wb.value_and_grad(lambda p: fall(p).t[-1]))(ps)
    assert_allclose(values, [landing(ps[0]), 3])
    assert_allclose(slopes, [wb.grad(landing)(ps[0]), np.zeros(3)], atol=1e-12)
    with pytest.raises(IndexError, match="did not occur"):
        wb.vmap(lambda p: fall(p).y_events[0][0, 1])(ps)
    with pytest.raises(ConcreteValueError, match="t_eval"):
        wb.vmap(lambda p: fall(p).y.sum())(ps)


def test_every_occurrence_and_step_has_a_derivative():
    def f(k):
        rates = lambda t, y: [k * y[1], -k * y[0]]  # noqa: E731
        sol = solve_ivp(rates, (0, 4), [1, 0], events=lambda t, y: y[0], **TIGHT)
        return sol.t_events[0], sol.t, sol.y[0]

    (zeros, t, _), (of_zeros, of_t, of_y) = wb.jvp(f, (2.0,), (1.0,))
    assert_allclose([zeros, of_zeros], np.outer([1 / 2, -1 / 4], np.pi * np.arange(0.5, 3)), 1e-7)
    assert_allclose(of_y, -t * np.sin(2 * t), atol=1e-6)
    assert not of_t.any()


def test_dense_output():
    def f(k, t, solve=solve_ivp):
        return solve(lambda t, y: -k * y, (0, 2), [1.0], dense_output=True, **LOOSE).sol(t)

    t = np.array([1.5, 0.2])
    value, pull = wb.vjp(f, 0.7, t)
    assert_allclose(value, f(0.7, t, scipy.integrate.solve_ivp), rtol=1e-12)
    of_k, of_t = pull(np.ones((1, 2)))
    assert_allclose([of_k, *of_t], [-t @ np.exp(-0.7 * t), *-0.7 * np.exp(-0.7 * t)], rtol=1e-4)
    assert np.isnan(wb.grad(lambda k: f(k, 2.5)[0])(0.7))


@pytest.mark.parametrize("method", ["RK45", "BDF"])
def test_complex_state(method):
    def f(k):
        return solve_ivp(lambda t, y: k * 1j * y, (0, 1), [1 + 0j], method, **LOOSE).y[0, -1].imag

    assert_allclose(
        wb.grad(f)(0.5 + 0.2j), wb.grad(lambda k: np.exp(k * 1j).imag)(0.5 + 0.2j), 1e-3
    )


@pytest.mark.parametrize("method", ["RK45", "LSODA"])
def test_a_function_that_cannot_be_traced(method):
    def f(k):
        total = 0
        for dose in (1.0, 2.0):  # The derivative must see each, though the variable is rebound.
            held = {"rate": k}

            def rates(t, y):
                return [held["rate"] * dose * math.cos(t) if y[0] >= -1 else 0]  # noqa: B023

            total = total + solve_ivp(rates, (0, 1), [0.0], method, **LOOSE).y[0, -1] ** 2
        return total

    for gradient in (wb.grad(f), wb.jit(wb.grad(f))):
        assert_allclose(gradient(0.5), 5 * np.sin(1) ** 2, rtol=1e-4)


@pytest.mark.parametrize(
    ("rates", "method"),
    [
        (lambda t, y, k: np.where(t < k, 0.0, 1.0), "RK23"),
        (lambda t, y, k: k if y[0] < 0.5 else 3.0, "LSODA"),
    ],
)
def test_a_jump_that_moves_is_refused(rates, method):
    with pytest.raises(UnsupportedError, match="jumps"):
        wb.grad(lambda k: solve_ivp(rates, (0, 2), [0.0], method, args=(k,)).y[0, -1])(0.7)


def step_at(t, k):
    return np.where(t < k, 0.0, 1.0)


@pytest.mark.parametrize(
    "step",
    [
        lambda t, k: wb.cond(t >= 0, step_at, np.add, t, k),
        lambda t, k: wb.scan(lambda c, _: (c + step_at(t, k), None), 0.0, length=2)[0],
        lambda t, k: wb.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, step_at(t, k)), (0, 0.0))[1],
        lambda t, k: wb.checkpointed(step_at, t, k),
    ],
)  # fmt: skip
def test_a_jump_inside_a_call_is_refused_too(step):
    with pytest.raises(UnsupportedError, match="jumps"):
        wb.grad(lambda k: solve_ivp(lambda t, y: [step(t, k)], (0, 2), [0.0]).y[0, -1])(0.7)


def test_a_kink_and_a_fixed_jump_are_served():
    def f(k):
        rates = lambda t, y: [np.where(t < 1, k, 0), np.where(y[0] > 0.5, y[0] - 0.5, 0)]  # noqa: E731
        return solve_ivp(rates, (0, 2), [0, 0], "RK23", **LOOSE).y[1, -1]

    exact = wb.grad(lambda k: (k - 0.5) ** 2 / (2 * k) + k - 0.5)
    assert_allclose(wb.grad(f)(2.0), exact(2.0), rtol=1e-3)
    with pytest.raises(UnsupportedError, match="kink"):  # The slopes would add up to 0.
        wb.hessian(f, 2.0)


@pytest.mark.parametrize("method", ["RK23", "BDF"])
def test_a_failed_solve(method):
    def f(y0, **options):
        return solve_ivp(lambda t, y: y**2, (0, 2), [y0], method, **options).y[0, -1]

    value, slope = wb.value_and_grad(f)(1.0)
    assert value > 1e6
    assert np.isnan(slope)
    with pytest.raises(ValueError, match="failed before"):
        wb.jit(lambda y0: f(y0, t_eval=[0.5, 2]))(1.0)


def test_the_adjoint_of_robertsons_kinetics():
    def f(k):
        def rates(t, y):
            slow, fast = k * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
            return [-slow, slow - fast, fast]

        return (
            solve_ivp(rates, (0, 100), [1, 0, 0], "LSODA", [1, 100], rtol=1e-6, atol=1e-10)
            .y[2]
            .sum()
        )

    assert_allclose(wb.grad(f)(0.04), forward(f)(0.04), rtol=2e-5)


N = 3000
DRIFT = scipy.sparse.diags_array([2.0, -3.0, 1.0], offsets=[-1, 0, 2], shape=(N, N), format="csr")


@pytest.mark.parametrize(
    "options",
    [
        lambda k: {"method": "BDF", "jac_sparsity": DRIFT},
        lambda k: {"method": "Radau", "jac": lambda t, y: float(k) * DRIFT},
        lambda k: {"method": "LSODA", "lband": 1, "uband": 2},
    ],
)
def test_a_large_stiff_problem(options):
    y0, weights = np.sin(np.arange(N) / 100), np.cos(np.arange(N) / 70)

    def f(k):
        sol = solve_ivp(lambda t, y: k * (DRIFT @ y), (0, 1), y0, rtol=1e-4, **options(k))
        return weights @ sol.y[:, -1]

    want = weights @ DRIFT @ scipy.sparse.linalg.expm_multiply(30 * DRIFT, y0)
    assert_allclose(wb.grad(f)(30.0), want, rtol=2e-3)


def test_under_jit_it_is_one_loop_with_no_python():
    graph = wb.extend.stage(wb.grad(lambda p: fall(p).t[-1]), np.ones(3)).graph
    assert all(call.inlined() or call.name in ("while_loop", "sweeps") for call in graph.calls())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"t_eval": [0.5, 2]}, "within"),
        ({"t_eval": [0.5, 0.1]}, "sorted"),
        ({"t_eval": [[0.5]]}, "1-dimensional"),
        ({"method": "Euler"}, "must be one of"),
        ({"atol": [1, 2]}, "wrong shape"),
        ({"first_step": 2}, "exceeds"),
        ({"events": event(lambda t, y: t, terminal=-1)}, "terminal"),
    ],
)
def test_bad_arguments(options, words):
    with pytest.raises(ValueError, match=words):
        wb.grad(lambda k: solve_ivp(lambda t, y: k * y, (0, 1), [1], **options).y[0, -1])(1.0)


def test_a_function_that_draws_numbers_is_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(UnsupportedError, match="drawn"):
        wb.grad(lambda k: solve_ivp(lambda t, y: k * rng.random(), (0, 1), [1]).y[0, -1])(1.0)


def test_a_transformed_function_can_return_the_result():
    sol = wb.jit(fall)(np.array([5.0, 9.8, 0.5]))
    assert (sol.status, sol.message) == (1, "A termination event occurred.")
    assert_allclose(sol.t_events, [[landing([5.0, 9.8, 0.5])]])


def test_with_nothing_traced_it_is_scipys_own():
    def f(x):
        y = solve_ivp(lambda t, y: -math.cos(t) * y, (0, 1), [1.0]).y
        assert type(y) is np.ndarray
        return x * y[0, -1]

    assert_allclose(wb.jit(wb.grad(f))(1.0), np.exp(-np.sin(1)), rtol=1e-3)
