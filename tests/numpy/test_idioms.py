"""The ways in which people write NumPy, with plain NumPy and with the drop-in."""

import copy
import math
import pickle

import numpy as np
import pytest

import workbench as wb
import workbench.numpy as wnp
from tests.harness import assert_same
from tests.numpy.common import GRADIENTS, compiled, eagerly
from workbench.core.errors import DroppedDerivativeError

X = np.array([0.5, -1.5, 2.0])
MATRIX = np.arange(6.0).reshape(2, 3)


def fill(np, x):
    out = np.zeros(3)
    for i in range(3):
        out[i] = x[i] * x[i - 1]
    return out


def fill_rows(np, x):
    out = np.empty((2, 3))
    out[0], out[1, :] = x, np.sin(x)
    return out


def accumulate(np, x):
    total = np.ones(3)
    same = total
    total += x**2
    total *= x
    return same


def fill_identity(np, x):
    out = np.eye(3)
    out[[0, 1], [1, 2]] = x[:2]
    np.fill_diagonal(out, x)
    return out @ out


def fill_grid(np, x):
    grid = np.linspace(0, 1, 6).reshape(2, 3)
    grid[1] *= x
    return grid


def add_at(np, x):
    out = np.zeros(2)
    np.add.at(out, [0, 1, 0], x)
    return out


def with_out(np, x):
    out = np.zeros(3)
    np.multiply(x, x, out=out)
    return out


UNDISPATCHED = [
    fill, fill_rows, accumulate, fill_identity, fill_grid, add_at, with_out,
    lambda np, x: np.asarray(x, dtype=float) ** 2,
    lambda np, x: np.mean([x, x**2]),
    lambda np, x: np.std([x[0], x[1], 3.0]),
    lambda np, x: np.max([x[0], x[1]]),
    lambda np, x: np.exp([x[0], 1.0]),
    lambda np, x: np.maximum((x[0], x[1]), 0),
    lambda np, x: np.add.reduce([x, x**2]),
    lambda np, x: np.array([x[0], x[1]], dtype=float),
    lambda np, x: np.linalg.norm([x[0], x[1]]),
    lambda np, x: np.sort([x[0], x[1]]) * [1, 2],
    lambda np, x: np.diag([x[0], x[1]]),
    lambda np, x: np.full(2, x[0]),
    lambda np, x: np.r_[x, 1.0, x[0]],
    lambda np, x: np.c_[x, x**2],
    lambda np, x: np.array(MATRIX).dot(x),
    lambda np, x: np.take(MATRIX[1], np.argsort(x)) * x,
    lambda np, x: np.interp(0.5, [0, 1], [x[0], x[1]]),
    lambda np, x: np.polyval([x[0], x[1]], MATRIX),
    lambda np, x: np.pad(X, 1, constant_values=x[0]),
    lambda np, x: np.apply_along_axis(lambda row: row @ x, 1, MATRIX),
    lambda np, x: np.vectorize(lambda t: t * t)(x),
    lambda np, x: np.fromiter((t * t for t in x), float),
]  # fmt: skip


def slopes(f, x, h=1e-6):
    return np.array([(f(x + h * e) - f(x - h * e)) / (2 * h) for e in np.eye(len(x))])


def story(error):
    """All that a traceback would show."""
    if error is None:
        return ""
    return " ".join([str(error), *getattr(error, "__notes__", []), story(error.__cause__)])


@pytest.mark.parametrize("idiom", UNDISPATCHED)
def test_the_drop_in_covers_what_numpy_does_not_dispatch(idiom):
    def f(x):
        return wnp.sum(wnp.sin(idiom(wnp, x)))

    assert type(idiom(wnp, X)) is type(idiom(np, X))
    assert_same(idiom(wnp, X), idiom(np, X))
    for gradient in GRADIENTS.values():
        assert_same(gradient(f, X), slopes(f, X), 1e-6)


@pytest.mark.parametrize("idiom", UNDISPATCHED)
@pytest.mark.parametrize("mode", GRADIENTS)
def test_plain_numpy_is_right_or_names_the_drop_in(idiom, mode):
    def f(x):
        return np.sum(idiom(np, x) ** 2)

    try:
        got = GRADIENTS[mode](f, X)
    except Exception as error:
        assert "workbench.numpy" in story(error)
    else:
        assert_same(got, slopes(f, X), 1e-6)


@pytest.mark.parametrize("mode", GRADIENTS)
def test_an_object_array_supports_arithmetic_products_indexing_and_sums(mode):
    def f(x):
        rotation = np.array([[x[0], -x[1]], [x[1], 1.0]])
        y = rotation @ np.array([x[2], 2.0]) * 3 - MATRIX[:, :2] @ rotation[0] + x[:2]
        return y[0] * y.sum() + np.sum(y[::-1] / x[1:])

    assert_same(GRADIENTS[mode](f, X), slopes(f, X), 1e-6)


def test_an_object_array_may_be_returned():
    want = np.array([[-1.5, 0.5, 0], [0, 0, 0]])
    for jacobian in (wb.jacfwd, wb.jacrev):
        assert_same(jacobian(lambda x: np.array([x[0] * x[1], 1.0]))(X), want)


def test_a_large_array_is_not_taken_apart():
    assert wb.grad(lambda x: np.asarray(x).sum())(np.ones(1000)).sum() == 1000
    with pytest.raises(DroppedDerivativeError, match=r"workbench\.numpy"):
        wb.grad(lambda x: np.asarray(x).sum())(np.ones(1001))


@pytest.mark.parametrize(
    "drop", [float, complex, math.sin, np.float64, pickle.dumps, lambda x: x.item()]
)
def test_a_derivative_is_never_dropped_in_silence(drop):
    with pytest.raises(Exception, match=r"derivative|sequence") as caught:
        wb.grad(lambda x: drop(x) * x)(2.0)
    assert "would drop the derivative" in story(caught.value)


def test_python_just_works():
    def power(x, n):
        return 1 if n == 0 else x * power(x, n - 1)

    def f(x):
        assert (f"{x:.3f}", str(x), int(x), round(x)) == ("1.500", "1.5", 1, 2)
        while x < 2:
            x = x * 2
        return power(max(copy.deepcopy(x), 1), 2) + abs(-x) + divmod(x, 2)[1]

    assert wb.grad(f)(1.5) == 16


@pytest.mark.parametrize("run", [eagerly, compiled])
def test_python_numbers_stay_weak(run):
    single = X.astype(np.float32)

    def f(a, n):
        b = -a * 2 + 1 / a**n
        return (
            single * b, np.maximum(single, a), np.where(single > 0, a, single), single**n,
            np.clip(single, a, 2), np.exp(a) * single, np.clip(a, single, 9), np.sum(a) * single,
            np.stack([single[0], a]), np.quantile(single, a), np.linspace(single[0], a, 3),
        )  # fmt: skip

    assert_same(run(lambda a: f(a, 2), 0.5), f(0.5, 2))


def test_outside_a_transform_the_drop_in_is_numpy():
    assert set(np.__all__) <= set(dir(wnp))
    assert (wnp.ndarray, wnp.float32, wnp.pi, wnp.random) == (
        np.ndarray,
        np.float32,
        np.pi,
        np.random,
    )
    assert wnp.asarray(X) is X
    assert wnp.add.identity == 0
    for result in (wnp.zeros(3), wnp.sin([1.0]), wnp.array(["a"]), wnp.add.outer(X, X)):
        assert type(result) is np.ndarray
    out = np.zeros(3)
    assert wnp.negative(X, out) is out
    assert pickle.loads(pickle.dumps(wnp.sum))(X) == 1
    assert pickle.loads(pickle.dumps(wnp.sin))(0) == 0


def test_constants_of_the_drop_in_serve_functions_that_have_no_rule():
    def f(x):
        t = wnp.linspace(0, 1, 3)
        weights = np.abs(np.fft.fft(t)) + wnp.histogram(t, 3)[0] + math.sin(t[1]) + float(t[2])
        return np.sum(weights * x)

    assert_same(wb.grad(f)(X), slopes(f, X), 1e-8)
