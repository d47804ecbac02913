"""Taylor mode and the Laplacian: high orders, calls, edge cases and other transforms."""

import mpmath
import numpy as np
import pytest
import scipy.optimize
import scipy.spatial
import scipy.special
from numpy.testing import assert_allclose

import workbench as wb
from tests import harness
from tests.harness import complex_normal, normal
from tests.series.test_every_operator import nested

RUNS = {"eager": lambda f, x: f(x), "jit": lambda f, x: wb.jit(f)(x), "vmap": lambda f, x: wb.tree_map(lambda y: y[0], wb.vmap(f)(np.array([x, x])))}  # fmt: skip
each_run = pytest.mark.parametrize("run", RUNS.values(), ids=RUNS)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda x: np.tanh(x) * np.sin(x * x), lambda x: mpmath.tanh(x) * mpmath.sin(x * x)),
        (lambda x: np.log1p(x) / np.sqrt(2 + x**3), lambda x: mpmath.log1p(x) / mpmath.sqrt(2 + x**3)),
        (lambda x: (1 + x * x) ** 1.7 + x**x + np.cos(x) ** -3, lambda x: (1 + x * x) ** 1.7 + x**x + mpmath.cos(x) ** -3),
        (lambda x: np.arctan2(x, 1 + x) + np.arcsin(x), lambda x: mpmath.atan2(x, 1 + x) + mpmath.asin(x)),
        (lambda x: np.logaddexp(x, 0) + scipy.special.erf(x), lambda x: mpmath.log1p(mpmath.exp(x)) + mpmath.erf(x)),
        (lambda x: scipy.special.gammaln(2 + np.sin(x)), lambda x: mpmath.log(mpmath.gamma(2 + mpmath.sin(x)))),
        (lambda x: np.exp(1j * x) / (2j + x), lambda x: mpmath.exp(1j * x) / (2j + x)),
        (lambda x: np.tanh(x + 30), lambda x: mpmath.tanh(x + 30)),
    ],
)  # fmt: skip
def test_order_twenty(ours, theirs):
    with mpmath.workdps(15):
        want = [complex(x) for x in mpmath.diffs(theirs, mpmath.mpf(0.4), 20)]
    assert_allclose(wb.taylor(ours, 0.4, order=20), want, rtol=1e-8)


def test_the_work_grows_as_the_order_squared():
    def count(order):
        f = lambda x: np.tanh(np.sin(x) / np.log(x)) ** 2.5 + np.arctan(x)  # noqa: E731
        return len(wb.extend.stage(lambda x: wb.taylor(f, x, order=order), 2.0).graph.nodes)

    assert count(32) < 4.2 * count(16)


@pytest.mark.parametrize(("x", "order", "rate"), [(np.float32(0), 24, 0.1), (0.0, 200, 1.0)])
def test_high_derivatives_do_not_underflow(x, order, rate):
    found = wb.taylor(lambda t: np.exp(rate * t), x, order=order)
    assert found[-1].dtype == np.result_type(x)
    assert_allclose(found, rate ** np.arange(order + 1), rtol=1e-5)


@wb.custom_jvp
def softplus(x):
    return np.logaddexp(0, x)


softplus.defjvp(lambda xs, ts: (softplus(*xs), ts[0] * scipy.special.expit(*xs)))


@wb.custom_vjp
def sine(x):
    return wb.callback(np.sin, x, x)


sine.defvjp(lambda x: (sine(x), x), lambda x, g: (g * sine(x + np.pi / 2),))


def halving(x):
    return wb.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, np.sin(c[1] * x)), (0, x))[1]


def with_time(x):
    """The time does not move, so its root at 0 has no infinite slope to pass on."""
    return wb.scan(
        lambda c, u: ((c[0] + 1, c[1] * np.sqrt(c[0]) + np.cos(c[1] + u)), c[1]), (0.0, 0.0), x
    )[1]


PROGRAMS = {
    "scan": with_time,
    "while_loop": halving,
    "gradient of a while_loop": wb.grad(lambda x: halving(x).sum()),
    "cond": lambda x: wb.cond(x[0] > x[1], lambda: np.exp(x), lambda: x * np.sin(x[0])),
    "branch": lambda x: np.exp(x) if x[0] > x[1] else x**3,
    "jit and checkpointed": lambda x: wb.checkpointed(wb.jit(np.tanh), x * x),
    "custom_jvp": softplus,
    "custom_vjp and callback": sine,
    "custom_root": lambda x: wb.custom_root(lambda y: y**3 + y - x, np.zeros(2), lambda r, y: scipy.optimize.fsolve(r, y, xtol=1e-12)),
    "a constant callback": lambda x: np.exp(x * wb.callback(np.cos, x, wb.stop_gradient(x * 0))),
    "a tree": lambda x: {"a": np.sort(x) ** 3, "b": 2.0, "c": np.argmax(x)},
    "taylor": lambda x: wb.taylor(np.tanh, x, x, order=2),
}  # fmt: skip


@pytest.mark.parametrize("run", [RUNS["eager"], RUNS["jit"]], ids=["eager", "jit"])
@pytest.mark.parametrize("f", PROGRAMS.values(), ids=PROGRAMS)
def test_program(f, run):
    x, v = np.array([0.3, 0.8]), np.array([1.0, -0.5])
    harness.assert_same(
        run(lambda x: wb.taylor(f, x, v, order=3), x)[1:], nested(f, x, v, 3)[1:], 1e-9
    )
    trace = wb.tree_map(np.add, *(nested(f, x, unit, 2)[2] for unit in np.eye(2)))
    harness.assert_same(run(wb.laplacian(f), x), trace, 1e-9)


def test_a_loop_takes_high_orders_too():
    found = wb.taylor(
        lambda x: wb.scan(lambda c, _: (c * np.exp(x / 100), None), 1.0, length=100)[0],
        0.0,
        order=25,
    )
    assert_allclose(found, np.ones(26), rtol=1e-10)


def network(w, x):
    return np.tanh(np.maximum(x @ w, -0.3) @ w.T) * np.linalg.norm(x)


@pytest.mark.parametrize(
    "f",
    [
        lambda w, x: wb.taylor(lambda x: network(w, x), x, w[:, 0], order=3),
        lambda w, x: wb.laplacian(network, 1)(w, x),
    ],
)
def test_under_every_transform(f):
    harness.check(f, normal(2, 3) / 2, normal(2))


def in_loop(f):
    return lambda x: wb.scan(lambda c, _: (c + f(x), None), 0.0, length=1)[0]


@each_run
@pytest.mark.parametrize(
    ("f", "want"),
    [
        (lambda x: np.cos(abs(x)), [1, 0, -1, 0, 1, 0, -1]),
        (in_loop(lambda x: np.cos(abs(x))), [1, 0, -1, 0, 1]),
        (lambda x: abs(x) * abs(2 * x + x * x), [0, 0, 4, 6]),
        (lambda x: np.maximum(x, 0) - np.maximum(-x, 0), [0, 1, 0, 0]),
        (lambda x: np.maximum(x * x, 0), [0, 0, 2, 0]),
        (lambda x: np.cos(np.hypot(0.6 * x, 0.8 * x)), [1, 0, -1, 0, 1]),
        (lambda x: np.cos(np.linalg.norm(x * np.array([0.6, 0.8]))), [1, 0, -1, 0, 1]),
        (lambda x: np.cos(np.sqrt(np.sin(x) ** 2)), [1, 0, -1, 0, 5]),
        (lambda x: np.sqrt((x - x) ** 2) + x, [0, 1, 0]),
        (lambda x: np.maximum(x, 0), [0, 0.5, 0]),
        (abs, [0, 0, 0]),
        (lambda x: x**2.5 + x**3 + x**0, [1, 0, 0]),
        (lambda x: np.maximum(x - 1, 0) ** 1.5 + x, [0, 1, 0, 0]),
        (lambda x: np.exp(np.array([-np.inf, 1]) * np.exp(x) - 1).sum(), [1, 1, 2, 5]),
        (lambda x: np.where(x > 0, np.log(x), np.exp(x)), [1, 1, 1]),
    ],
)
def test_at_a_kink(f, want, run):
    with np.errstate(all="ignore"):
        assert_allclose(run(lambda x: wb.taylor(f, x, order=len(want) - 1), 0.0), want, atol=1e-13)
        assert_allclose(run(wb.laplacian(f), 0.0), want[2], atol=1e-13)


@each_run
@pytest.mark.parametrize(
    ("f", "k", "true"),
    [(np.sqrt, 1, np.inf), (lambda x: np.sqrt(x**4), 2, 2), (lambda x: np.sqrt(x**3), 2, np.inf), (lambda x: x**2.5, 3, np.inf), (lambda x: np.sqrt(x) ** 2, 1, 1)],
)  # fmt: skip
def test_a_derivative_is_true_or_not_finite(f, k, true, run):
    with np.errstate(all="ignore"):
        found = run(lambda x: wb.taylor(f, x, order=k), 0.0)[k]
    assert found == true or not np.isfinite(found)


def test_a_derivative_of_a_series_at_a_kink():
    assert_allclose(
        wb.jacrev(lambda x: wb.taylor(lambda x: np.cos(abs(x)), x, order=3))(0.0), [0, -1, 0, 1]
    )


@each_run
def test_an_element_that_does_not_move_adds_nothing(run):
    with np.errstate(all="ignore"):
        found = run(lambda x: wb.taylor(lambda x: np.sum(np.log(x) * 0 + np.cbrt(x)), x, np.array([0, 1.0]), order=2), np.array([0.0, 1.0]))  # fmt: skip
    assert_allclose(found[1:], [1 / 3, -2 / 9])


@each_run
def test_the_laplacian_of_pairwise_distances(run):
    def energy(x):
        return np.sum(np.sqrt(np.sum((x[:, None] - x) ** 2, -1)))

    x = normal(4, 3)
    want = 4 * np.sum(1 / scipy.spatial.distance.pdist(x)) * 2
    assert_allclose(run(wb.laplacian(energy), x), want)


def test_the_laplacian_in_trees_and_complex_numbers():
    z = complex_normal(2)
    assert_allclose(wb.laplacian(lambda p, y: np.sum(abs(p["z"]) ** 2) + p["x"] ** 2 * y + y**3, (0, 1))({"z": z, "x": 1.0}, 2.0), 8 + 4 + 12)  # fmt: skip
    assert_allclose(wb.laplacian(np.exp)(z), 0, atol=1e-14)


def test_the_laplacian_of_many_inputs_forms_no_square_matrix():
    x = normal(8001)
    peak, found = harness.peak_memory(wb.laplacian(lambda x: np.sum(np.sin(x))), x)
    assert_allclose(found, -np.sum(np.sin(x)))
    assert peak < 8 * x.size**2 / 3


def test_order_zero_and_bad_arguments():
    assert wb.taylor(np.exp, 0, order=0) == [1]
    for options, what in [({"order": -1}, "order is -1"), ({"order": 1.5}, "order"), ({"order": 10**6}, "1,000"), ({"v": np.ones(2), "order": 1}, "shape")]:  # fmt: skip
        with pytest.raises(wb.WorkbenchError, match=what):
            wb.taylor(np.exp, 0.0, **options)


@pytest.mark.parametrize("outer", [wb.jacfwd, wb.jacrev, lambda f: wb.jit(wb.jacrev(f))])
def test_derivatives_of_the_laplacian_at_the_centre_of_a_radial_function(outer):
    def f(x, a):
        return np.cos(np.linalg.norm(a * x)) * (1 + x[0])

    centre = np.zeros(2)
    with np.errstate(all="ignore"):
        assert_allclose(outer(lambda x: wb.laplacian(f)(x, 1.0))(centre), [-4, 0], atol=1e-14)
        assert_allclose(outer(lambda a: wb.laplacian(f)(centre, a))(3.0), -12)
        second = outer(wb.grad(lambda x: wb.laplacian(f)(x, 1.0)))(centre)
    assert not np.isfinite(second[0, 0]) or second[0, 0] == pytest.approx(4 / 3)


@pytest.mark.parametrize("size", [1e-6, 1, 1e4])
def test_matrix_functions_at_high_order(size):
    a, order = normal(3, 3) / 2, 14
    found = wb.taylor(lambda t: wb.scipy.linalg.expm(a * (1 + size * t)), 0.0, order=order)
    harness.assert_same(found[-1], np.linalg.matrix_power(size * a, order) @ found[0], 1e-8)
    found = wb.taylor(lambda t: wb.scipy.linalg.logm(np.eye(3) + size * t * a), 0.0, order=9)
    harness.assert_same(found[-1], 40320 * np.linalg.matrix_power(size * a, 9), 1e-7)
