"""An element that does not reach the result adds nothing to a derivative, and no more is hidden."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import workbench as wb
from tests.ad.common import HESSIANS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X = np.array([-1.0, 0.0, 4.0, 2.0])
GOOD = X > 0
W = np.arange(1.0, 13.0).reshape(3, 4) / 10
PADDED = np.array([[1.0, 2, 0, 1], [np.nan] * 4, [0.5, -1, 2, np.inf]])
MINUS_INF = np.array([0, -np.inf, 0, -np.inf])


def softmax(scores):
    weights = np.exp(scores - np.max(scores))
    return weights / np.sum(weights)


def overwritten(x):
    y = np.log(x)
    y[:2] = 0
    return np.sum(y**2)


def scanned(x, root=np.sqrt, mask=lambda x, y: y):
    return wb.scan(lambda total, pair: (np.sin(total) + mask(*pair), None), 0.0, (x, root(x)))[0]


def kept(x, y):
    return np.where(x > 0, y, 0)


def safe_root(x):
    return kept(x, np.sqrt(np.where(x > 0, x, 1)))


forward_ruled = wb.custom_jvp(lambda x: np.log(x))
forward_ruled.defjvp(lambda x, t: (forward_ruled(*x), t[0] / x[0]))
reverse_ruled = wb.custom_vjp(lambda x: np.log(x))
reverse_ruled.defvjp(lambda x: (reverse_ruled(x), x), lambda x, g: (g / x,))

#: Each function, and one that equals it near X and computes nothing that it does not use.
MASKED = {
    "where": (lambda x: np.sum(kept(x, np.sqrt(x)) ** 3), lambda x: np.sum(x[2:] ** 1.5)),
    "finite slope": (lambda x: np.sum(kept(x, (x * x) ** 0.75)), lambda x: np.sum(x[2:] ** 1.5)),
    "slice": (lambda x: np.prod(np.log(x)[2:]), lambda x: np.prod(np.log(x[2:]))),
    "take": (lambda x: np.sum((1 / x)[[3, 2, 3]]), lambda x: 1 / x[2] + 2 / x[3]),
    "mask": (lambda x: np.sum(np.sqrt(x)[GOOD]), lambda x: np.sum(np.sqrt(x[2:]))),
    "write": (overwritten, lambda x: np.sum(np.log(x[2:]) ** 2)),
    "maximum": (lambda x: np.sum(np.maximum(np.cbrt(x), 1)), lambda x: np.sum(np.cbrt(x[2:]))),
    "max": (lambda x: np.max(np.cbrt(x)), lambda x: np.cbrt(x[2])),
    "cumsum": (lambda x: np.cumsum(np.log(x[::-1]))[1] ** 2, lambda x: np.log(x[2] * x[3]) ** 2),
    "nansum": (
        lambda x: np.nansum(np.tanh(PADDED[:2] @ x / 9 - 1)),
        lambda x: np.tanh(PADDED[0] @ x / 9 - 1),
    ),
    "padded product": (
        lambda x: np.sum(np.sin(PADDED @ np.outer(x, x) @ W.T)[0]),
        lambda x: np.sum(np.sin(PADDED[0] @ np.outer(x, x) @ W.T)),
    ),
    "padded stack": (
        lambda x: np.sum(((PADDED * x).reshape(3, 2, 2) @ x.reshape(2, 2))[0] ** 2),
        lambda x: np.sum(((PADDED[0] * x).reshape(2, 2) @ x.reshape(2, 2)) ** 2),
    ),
    "padded solve": (
        lambda x: np.sum(np.linalg.solve((PADDED[:2] + x).reshape(2, 2, 2), x[2:])[0]),
        lambda x: np.sum(np.linalg.solve((PADDED[0] + x).reshape(2, 2), x[2:])),
    ),
    "padded convolution": (
        lambda x: np.convolve(PADDED.ravel(), x, "valid")[0] ** 2,
        lambda x: (PADDED[0] @ x[::-1]) ** 2,
    ),
    "temperature": (
        lambda x: softmax((x + MINUS_INF) / x[3])[0],
        lambda x: softmax(x[::2] / x[3])[0],
    ),
    "scale": (
        lambda x: softmax(np.where(MINUS_INF < 0, -np.inf, x) * x[3] / 9)[0],
        lambda x: softmax(x[::2] * x[3] / 9)[0],
    ),
    "infinite distance": (
        lambda x: np.sum(np.exp(-(((1 - MINUS_INF) / x[3]) ** 2))),
        lambda x: 2 * np.exp(-(x[3] ** -2)),
    ),
    "mask in scan": (lambda x: scanned(x, mask=kept), lambda x: scanned(x, safe_root)),
    "checkpointed in scan": (
        lambda x: scanned(x, mask=lambda *pair: wb.checkpointed(kept, *pair)),
        lambda x: scanned(x, safe_root),
    ),
    "root in scan": (
        lambda x: np.sum(wb.scan(lambda c, y: (c * y, np.sqrt(y) + c), x[3], x)[1][2:] ** 2),
        lambda x: np.sum((np.sqrt(x[2:]) + x[3] * np.cumprod(x)[1:3]) ** 2),
    ),
    "cond": (
        lambda x: np.sum(wb.cond(x[3] > 0, np.log, np.sin, x)[2:]),
        lambda x: np.sum(np.log(x[2:])),
    ),
    "checkpointed": (
        lambda x: np.sum(wb.checkpointed(kept, x, wb.checkpointed(np.log, x))),
        lambda x: np.sum(np.log(x[2:])),
    ),
    "vmap and jit": (
        lambda x: np.sum(wb.vmap(kept)(x, wb.jit(np.log)(x))),
        lambda x: np.sum(np.log(x[2:])),
    ),
    "hook": (
        lambda x: np.sum(wb.hook(lambda g: g, np.log(x))[2:]),
        lambda x: np.sum(np.log(x[2:])),
    ),
    "custom_jvp": (lambda x: np.sum(forward_ruled(x)[2:]), lambda x: np.sum(np.log(x[2:]))),
    "custom_vjp": (lambda x: np.sum(reverse_ruled(x)[2:]), lambda x: np.sum(np.log(x[2:]))),
    "inner gradient": (
        lambda x: np.sum(wb.gradient(lambda y: np.sum(y * np.log(y)), x)[0][2:] ** 2),
        lambda x: np.sum((np.log(x[2:]) + 1) ** 2),
    ),
    "unused eigenvectors": (
        lambda x: np.prod([z[..., -1].sum() for z in np.linalg.eigh(np.diag(x[[3, 3, 2]]))]) ** 2,
        lambda x: x[2] ** 2,
    ),
}
FIRST = {
    "reverse": wb.grad,
    "forward": wb.jacfwd,
    "vmap": lambda f: lambda x: wb.vmap(wb.grad(f))(np.stack([x, x]))[1],
    "jit": lambda f: wb.jit(wb.grad(f)),
    "jit, forward": lambda f: wb.jit(wb.jacfwd(f)),
    "many columns": lambda f: lambda x: wb.jacfwd(lambda y: f(y[:4]))(np.tile(x, 3))[:4],
    "many rows": lambda f: lambda x: wb.jacrev(lambda y: f(y) * np.ones(9))(x)[0],
}


@pytest.mark.parametrize("name", MASKED)
def test_what_is_left_out_adds_nothing(name):
    f, clean = MASKED[name]
    assert_allclose(f(X), clean(X) + (2 if name == "maximum" else 0))
    gradient, hessian = wb.grad(clean)(X), wb.jacfwd(wb.grad(clean))(X)
    assert np.isfinite(hessian).all()
    for mode, transform in FIRST.items():
        assert_allclose(transform(f)(X), gradient, atol=1e-12, err_msg=mode)
    for mode, transform in HESSIANS.items() if name != "unused eigenvectors" else ():
        assert_allclose(transform(f)(X), hessian, atol=1e-12, err_msg=mode)


@pytest.mark.parametrize("mode", FIRST)
@pytest.mark.parametrize(
    "identity",
    [
        lambda x: np.sqrt(x) ** 2,
        lambda x: np.cbrt(x**3),
        lambda x: np.exp(np.log(x)),
        lambda x: np.exp(np.log(x * x) / 2),
        lambda x: np.exp(-np.sqrt(np.log(x) ** 2)),
        lambda x: scipy.special.expit(np.log(x)),
        lambda x: 1 / (1 / x),
        lambda x: np.sqrt(x**1.5) ** (4 / 3),
    ],
)
def test_an_arithmetic_zero_hides_nothing(identity, mode):
    slope = FIRST[mode](lambda x: np.sum(np.where(x >= 0, identity(x), 3 * x)[:2]))(X)
    assert_allclose(slope[[0, 2, 3]], [3, 0, 0])
    assert np.isnan(slope[1]) or slope[1] == 1


@pytest.mark.parametrize("mode", FIRST)
def test_a_nan_or_inf_that_is_used_shows(mode):
    slope = FIRST[mode](lambda x: np.sum((x * np.array([np.inf, np.nan, 1, np.nan]))[:3]))(X)
    assert_allclose(slope, [np.inf, np.nan, 1, 0])


@pytest.mark.parametrize("jacobian", [wb.jacfwd, wb.jacrev])
@pytest.mark.parametrize("size", [3, 12])
@pytest.mark.parametrize("compiled", [False, True])
def test_a_nan_in_a_jacobian_stays_in_its_place(jacobian, size, compiled):
    x, f = np.arange(size) - 1.0, jacobian(np.sqrt)
    assert_allclose((wb.jit(f) if compiled else f)(x), np.diag(0.5 / np.sqrt(x)))


def test_zeros_in_a_tangent_or_cotangent_leave_elements_out():
    direction = np.array([0.0, 0, 1, 0])
    assert wb.jvp(lambda x: np.sum(np.sqrt(x)), (X,), (direction,))[1] == 0.25
    assert_allclose(wb.vjp(np.sqrt, X)[1](direction)[0], direction / 4)
    assert_allclose(
        wb.value_and_pushforward_function(np.sqrt, X, backend=wb.AutoForward())[1]((direction,)),
        direction / 4,
    )
    assert_allclose(wb.diaghessian(lambda x: np.sum(np.log(x)), X)[0], -(X**-2.0))


def test_a_zero_seed_that_is_differentiated_is_used():
    def transposed(v):
        return wb.vjp(lambda x: np.linalg.solve(W @ W.T + np.eye(3), W * x) @ x, X)[1](v)[0]

    assert_allclose(wb.jacrev(transposed)(np.zeros(3)), wb.jacrev(transposed)(np.ones(3)))


def test_a_hook_is_called_once_and_sees_no_needless_nan():
    seen = []
    slope = wb.grad(lambda x: np.sum(np.log(wb.hook(seen.append, x))[2:]))(X)
    assert_allclose([slope], seen)
    assert_allclose(slope, [0, 0, 0.25, 0.5])


@pytest.mark.parametrize(
    "use",
    [
        lambda slope, x: np.nan_to_num(slope(x)),
        lambda slope, x: (
            wb.scan(lambda y, _: (y + np.nan_to_num(slope(y)), None), x, length=1)[0] - x
        ),
        lambda slope, x: wb.cond(x[3] > 0, lambda: np.nan_to_num(slope(x)), lambda: x),
    ],
    ids=["plain", "scan", "cond"],
)
def test_a_plan_takes_care_even_where_the_nan_would_not_show(use):
    slope = wb.grad(lambda x: np.sum(np.where(x > 0, np.log(x), x)))
    f = wb.jit(lambda x: use(slope, x))
    for x in (X + 2, X, X + 2, X, X, X, X + 2):
        assert_allclose(f(x), np.where(x > 0, 1 / x, 1))
    assert f.explain().count("Trace") == 2
