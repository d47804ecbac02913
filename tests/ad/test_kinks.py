"""A smooth function written through a kink has its true derivatives there."""

import numpy as np
import pytest
import scipy.special
from numpy.linalg import norm
from numpy.testing import assert_allclose

import workbench as wb
from tests.ad import common

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

A = np.array([[1.0, 2.0], [-0.5, 1.0], [0.3, -2.0]])
ZERO = np.zeros(2)
HESSIANS = {
    **common.HESSIANS,
    "vmap": lambda f: lambda x: wb.vmap(wb.jacrev(wb.grad(f)))(np.stack([x + 0.5, x]))[1],
    "switch": lambda f: wb.jacrev(lambda x: wb.gradient(f, x)[0]),
    "many inputs": lambda f: (
        lambda x: wb.jacfwd(wb.jacfwd(lambda y: f(y[:2])))(np.tile(x, 5))[:2, :2]
    ),
}


def relu(x):
    return np.maximum(x, 0)


def softplus(x):
    return relu(x) + np.log1p(np.exp(-abs(x)))


def length(x):
    return np.sqrt(np.sum(x**2))


def shifted_logsumexp(x):
    top = np.maximum(x[0], x[1])
    return top + np.log(np.sum(np.exp(x - top)))


def huber(x):
    inside = np.minimum(abs(x), 1)
    return np.sum(inside**2 / 2 + abs(x) - inside)


def half_square(x):
    return x @ x / 2


def squared_distances(x):
    squares = np.sum(x * x, -1)
    return np.maximum(squares[:, None] + squares - 2 * x @ x.T, 0)


#: Each function, and one without kinks that agrees with it at 0 up to the second order.
SMOOTH = {
    "rbf": (lambda x: np.exp(-((norm(A @ x) / 2) ** 2)), lambda x: -half_square(A @ x) / 2),
    "matern": (lambda x: (1 + norm(x)) * np.exp(-norm(x)), lambda x: -half_square(x)),
    "two scales": (lambda x: (1 + norm(3 * x)) * np.exp(-3 * length(x)), lambda x: -4.5 * x @ x),
    "cos": (lambda x: np.sum(np.cos(abs(A @ x))), lambda x: -half_square(A @ x)),
    "two signs": (lambda x: abs(x) @ abs(-3 * x), lambda x: 3 * x @ x),
    "softplus": (
        lambda x: np.sum(softplus(A @ x)),
        lambda x: np.sum(np.logaddexp(A @ x, 0)),
    ),
    "logsumexp": (shifted_logsumexp, lambda x: np.logaddexp(*x)),
    "huber": (huber, half_square),
    "both halves": (lambda x: np.sum((relu(x) - np.minimum(x, 0)) ** 2), lambda x: x @ x),
    "kink of a kink": (lambda x: np.sum(np.cosh(relu(abs(x)))), half_square),
    "norm of abs": (lambda x: np.cosh(norm(abs(x) / 2) * 2), half_square),
    "touching": (lambda x: np.sum(abs(np.cos(x) - 1)), half_square),
    "clipped peak": (lambda x: np.clip(np.exp(-x @ x), 0, 1), lambda x: -x @ x),
    "chord": (lambda x: np.sum(np.sqrt(2 - 2 * np.cos(x)) * abs(3 * x)), lambda x: 3 * x @ x),
    "two reads": (lambda x: relu(x[0] * x[0]), lambda x: x[0] ** 2),
    "hypot": (lambda x: np.cosh(np.hypot(*x)), half_square),
    "std": (lambda x: np.cosh(2 * np.std(x)), lambda x: (x[0] - x[1]) ** 2 / 2),
    "power": (lambda x: np.cosh((x @ x) ** 0.5), half_square),
    "summed": (lambda x: np.sum(abs(A[:, 0] * x[0])) ** 2, lambda x: (1.8 * x[0]) ** 2),
    "abs of a square": (lambda x: abs(x @ x) + abs(-(x[0] ** 2)), lambda x: x @ x + x[0] ** 2),
    "touching a bound": (lambda x: np.sum(np.clip(1 - x * x, 0, 1)), lambda x: -x @ x),
    "touching from outside": (lambda x: np.sum(np.minimum(0, x * x)), lambda x: 0 * x @ x),
    "touching under vmap": (lambda x: wb.vmap(lambda v: relu(v @ v))(x[None])[0], lambda x: x @ x),
    "expanded distances": (
        lambda x: np.exp(-squared_distances(np.array([[1.0, 2], [1, 2]]) + np.diag(x)))[0, 1],
        lambda x: -x @ x,
    ),
    "jit": (lambda x: wb.jit(norm)(x) ** 2, lambda x: x @ x),
    "vmap": (lambda x: np.sum(np.cosh(wb.vmap(abs)(x))), half_square),
    "checkpointed": (lambda x: np.cosh(wb.checkpointed(norm, x)), half_square),
    "before a scan": (
        lambda x: wb.scan(lambda total, r: (total + np.cosh(r), None), 0.0, abs(x))[0],
        half_square,
    ),
    "in a scan": (
        lambda x: wb.scan(lambda total, y: (total + np.cosh(abs(y)), None), 0.0, x)[0],
        half_square,
    ),
    "out of a scan": (
        lambda x: np.sum(np.cosh(wb.scan(lambda _, y: (None, abs(y)), None, x)[1])),
        half_square,
    ),
    "from step to step": (
        lambda x: np.cosh(wb.scan(lambda r, y: (np.hypot(r, y), None), 0.0, x)[0]),
        half_square,
    ),
    "out of a while loop": (
        lambda x: np.cosh(
            wb.while_loop(lambda c: c[0] < 1, lambda c: (c[0] + 1, c[1] + norm(x)), (0, 0.0))[1]
        ),
        half_square,
    ),
    "out of a cond": (
        lambda x: np.cosh(wb.cond(x[0] < 1, norm, np.sum, x)),
        half_square,
    ),
    "root of a scan": (
        lambda x: np.cosh(np.sqrt(wb.scan(lambda total, y: (total + y * y, None), 0.0, x)[0])),
        half_square,
    ),
    "beside a true kink": (
        lambda x: np.sum(softplus(x) + abs(x)),
        lambda x: np.sum(np.logaddexp(x, 0)),
    ),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_a_smooth_function_has_its_curvature_at_a_kink(name):
    f, smooth = SMOOTH[name]
    expected = wb.jacfwd(wb.grad(smooth))(ZERO)
    for mode, hessian in HESSIANS.items():
        assert_allclose(hessian(f)(ZERO), expected, atol=1e-12, err_msg=mode)


@pytest.mark.parametrize("derivative", [wb.grad, wb.jacfwd])
@pytest.mark.parametrize(
    ("f", "smooth"),
    [
        (lambda x: np.exp(x) * np.cos(abs(x)), lambda x: np.exp(x) * np.cos(x)),
        (softplus, lambda x: np.logaddexp(x, 0)),
        (lambda x: (abs(x) / 2) ** 4, lambda x: x**4 / 16),
        (lambda x: np.sin(x * abs(x) * abs(2 * x)), lambda x: np.sin(2 * x**3)),
    ],
)
def test_derivatives_are_true_to_the_third_order_and_then_true_or_nan(f, smooth, derivative):
    for order in range(1, 5):
        f, smooth = derivative(f), wb.grad(smooth)
        got = f(0.0)
        assert (order > 3 and np.isnan(got)) or got == pytest.approx(smooth(0.0), abs=1e-12)


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: np.sum(abs(x) + x**2), 2 * np.eye(2)),
        (lambda x: np.sum(relu(A @ x)), np.zeros((2, 2))),
        (lambda x: np.sum(relu(x) ** 2), np.eye(2)),
        (lambda x: abs(x[0]) * abs(x[1]), np.zeros((2, 2))),
        (norm, np.zeros((2, 2))),
    ],
)
def test_a_true_kink_has_the_mean_of_its_sides(f, expected):
    for mode, hessian in HESSIANS.items():
        assert_allclose(hessian(f)(ZERO), expected, atol=1e-12, err_msg=mode)


def test_a_kink_whose_operand_has_a_saddle_takes_one_side_or_their_mean():
    for mode, hessian in HESSIANS.items():
        got = hessian(lambda x: abs(x[0] * x[1]))(ZERO)
        assert got[0, 0] == got[1, 1] == 0 and got[0, 1] == got[1, 0] in (-1, 0, 1), mode


def test_a_relu_network_at_its_kinks_keeps_the_chain_rule_with_slopes_of_one_half():
    def loss(activation):
        return lambda x: np.sum((np.tanh(activation(A @ x) @ A) - 1) ** 2)

    halved = wb.jacfwd(wb.grad(loss(lambda z: z / 2)))(ZERO)
    assert_allclose(wb.jacfwd(wb.grad(loss(relu)))(ZERO), halved)
    assert np.isfinite(wb.jacfwd(wb.jacfwd(loss(relu)))(ZERO)).all()


@pytest.mark.parametrize("f", [relu, abs, lambda x: relu(x) ** 2, lambda x: (abs(x) - 1) ** 2])
def test_a_true_kink_is_finite_at_high_orders(f):
    for _ in range(4):
        f = wb.grad(f)
        assert np.isfinite(f(0.0))


@pytest.mark.parametrize("inner", [wb.grad, wb.jacfwd])
def test_an_enclosing_differentiation_changes_no_first_derivative(inner):
    for f in (lambda x: abs(x) ** 1.5, softplus, lambda x: relu(relu(x))):
        assert wb.jvp(inner(f), (0.0,), (1.0,))[0] == inner(f)(0.0)


@pytest.mark.parametrize("name", ["softplus", "matern", "abs of a square", "checkpointed"])
def test_a_recording_follows_a_second_derivative_through_a_kink(name):
    def slope(x):
        return np.sum(wb.grad(SMOOTH[name][0])(x))

    assert_allclose(wb.record(slope, ZERO).inputs[0].adjoint, wb.grad(slope)(ZERO))
    assert wb.explain_nan(slope, ZERO) is None
    assert wb.explain_nan(wb.grad(lambda x: SMOOTH[name][0](x**1.5)), ZERO).op == "power"


def test_an_elementwise_derivative_does_not_depend_on_its_first_use():
    def f(x):
        return softplus(x) + np.where(x > 1, np.sqrt(x - 1), 0)

    g = wb.elementwise(lambda x: np.logaddexp(x, 0) + max(x - 1, 0) ** 0.5, wb.grad(f))
    assert wb.jit(wb.grad(g))(2.0) == pytest.approx(wb.grad(f)(2.0))
    assert (wb.grad(g)(0.0), wb.grad(wb.grad(g))(0.0)) == (0.5, 0.25)


POINTS = np.array([[0.0, 1.0], [2.0, 0.5], [-1.0, -1.0]])


@pytest.mark.parametrize(
    "distances",
    [
        lambda x, d: np.sqrt(np.sum(d**2, -1)),
        lambda x, d: np.sqrt(d[..., 0] * d[..., 0] + np.square(d[..., 1])),
        lambda x, d: np.einsum("ijk,ijk->ij", d, d) ** 0.5,
        lambda x, d: np.sqrt(2 * np.mean(abs(d) ** 2, -1)),
        lambda x, d: np.sqrt(np.sum(abs(d) * abs(d), -1)),
        lambda x, d: np.sqrt(wb.vmap(wb.vmap(lambda v: v @ v))(d)),
        lambda x, d: np.sqrt(wb.checkpointed(lambda: np.sum(d**2, -1))),
    ],
)
def test_the_root_of_a_sum_of_squares_is_a_norm(distances):
    def energy(x):
        return np.sum(np.exp(-distances(x, x[:, None] - x)))

    def without_diagonal(x):
        return 2 * np.sum(np.exp(-norm(x - np.roll(x, 1, 0), axis=1)))

    for transform in (wb.grad, wb.jacfwd, lambda f: wb.jit(wb.grad(f)), HESSIANS["jit"]):
        assert_allclose(transform(energy)(POINTS), transform(without_diagonal)(POINTS), atol=1e-12)


@pytest.mark.parametrize("derivative", [wb.grad, wb.jacfwd])
@pytest.mark.parametrize("scale", [np.multiply, np.divide])
def test_a_scale_with_a_kink_elsewhere_leaves_a_norm_a_norm(scale, derivative):
    squares = np.array([0.0, 4.0])
    slope = derivative(lambda w: np.sum(np.sqrt(scale(squares, softplus(w)))))
    expected = wb.grad(lambda w: np.sqrt(scale(4, np.logaddexp(w, 0))))(0.5)
    assert_allclose([slope(0.5), wb.jit(slope)(0.5)], expected)


@pytest.mark.parametrize("derivative", [wb.grad, wb.jacfwd])
@pytest.mark.parametrize(
    "f",
    [
        np.sqrt,
        lambda x: np.sqrt(x * (1 + x)),
        lambda x: np.sqrt(x**1.5 * (1 + x)),
        lambda x: np.sqrt(abs(x)),
        lambda x: (x**1.5) ** 0.5,
    ],
)
def test_any_other_root_keeps_its_infinite_slope(f, derivative):
    assert not np.isfinite([derivative(f)(0.0), wb.jit(derivative(f))(0.0)]).any()


@pytest.mark.parametrize(
    ("f", "point", "finite"),
    [
        (np.power, [0.0, 1.0], False),
        (np.power, [0.0, 0.0], False),
        (np.power, [0.0, 0.5], False),
        (np.power, [0.0, 2.0], True),
        (np.power, [0.0, 3.5], True),
        (scipy.special.xlogy, [0.0, 0.0], False),
        (scipy.special.xlog1py, [0.0, -1.0], False),
    ],
)
def test_a_mixed_derivative_at_zero_is_true_or_not_finite(f, point, finite):
    for mode, hessian in HESSIANS.items():
        mixed = hessian(lambda p: f(p[0], p[1]))(np.array(point))[[0, 1], [1, 0]]
        assert (mixed == 0).all() if finite else not np.isfinite(mixed).any(), mode


@pytest.mark.parametrize("inner", [wb.grad, wb.jacfwd])
def test_mixed_third_derivatives_at_a_kink(inner):
    got, expected = (
        wb.jacfwd(wb.jacfwd(inner(lambda x, f=f: np.cosh(f(x[0] / (1 - x[1]))))))(ZERO)
        for f in (abs, np.positive)
    )
    assert_allclose(got, expected)
