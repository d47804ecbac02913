import collections
import dataclasses
import functools
import itertools
import math
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose as close

import workbench as wb
import workbench.numpy as drop_in
from tests.harness import assert_same, normal


def forward(f):
    return lambda x: wb.jvp(f, (x,), (1.0,))[1]


def mapped(f):
    return lambda x: wb.vmap(f)(x * np.ones(2))[1]


DERIVATIVES = [wb.grad, forward, wb.jacfwd, wb.jacrev]


@pytest.mark.parametrize("outer", DERIVATIVES)
@pytest.mark.parametrize("inner", DERIVATIVES)
def test_nested_perturbations_stay_apart(outer, inner):
    assert outer(lambda x: x * inner(lambda y: x + y)(1.0))(1.0) == 1
    assert outer(lambda x: x * inner(lambda y: x * y)(1.0))(4.0) == 8
    assert outer(lambda x: x * inner(lambda y: x * y)(x))(4.0) == 8
    assert outer(lambda x: x + inner(lambda y: x * x)(1.0))(2.0) == 1


@pytest.mark.parametrize(
    "order", list(itertools.product([wb.grad, forward, mapped, wb.jit], repeat=4))
)
def test_transforms_nest_in_any_order(order):
    f = functools.reduce(lambda f, transform: transform(f), order, lambda x: x * np.exp(2 * x))
    n = sum(transform in (wb.grad, forward) for transform in order)
    close(f(0.5), 2 ** (n - 1) * (1 + n) * math.e, rtol=1e-13)


def test_a_tenth_derivative():
    f = functools.reduce(lambda f, i: DERIVATIVES[i % 2](f), range(10), np.sin)
    close(f(1.0), -np.sin(1.0))


Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Spring:
    stiffness: float
    rest: np.ndarray
    name: str = "spring"

    def __post_init__(self):
        assert self.stiffness > 0


def test_a_gradient_mirrors_its_tree():
    tree = {
        "spring": Spring(2.0, np.array([1, 2], np.float32)),
        "pair": Pair([3, None], True),
        "unused": np.ones((2, 2), np.float32),
        "other": (np.sin, wb.Const(4.0), wb.random.key(0), np.array([True])),
    }

    def f(t):
        return -t["spring"].stiffness * np.sum(t["spring"].rest) * t["pair"].left[0] * t["other"][1]

    g = wb.grad(f)(tree)
    assert list(g) == list(tree)
    assert (g["spring"].stiffness, g["spring"].name) == (-36, None)
    assert_same(g["spring"].rest, np.float32([-24, -24]))
    assert g["pair"] == Pair([-24, None], None)
    assert type(g["pair"].left[0]) is np.float64
    assert_same(g["unused"], np.zeros((2, 2), np.float32))
    assert g["other"] == (None,) * 4


def test_one_array_in_two_places_is_two_variables():
    w = np.ones(2)
    assert_same(wb.grad(lambda p: np.sum(2 * p[0] + 3 * p[1]))([w, w]), [2 * w, 3 * w])


def test_argnums_aux_and_keywords():
    def f(x, y, *, scale):
        return scale * x * y, {"sum": x + y, "note": "text"}

    (value, aux), gradients = wb.value_and_grad(f, (1, 0), has_aux=True)(2.0, 3.0, scale=10)
    assert (value, aux, gradients) == (60, {"sum": 5, "note": "text"}, (20, 30))
    assert type(aux["sum"]) is np.float64
    assert wb.grad(f, -1, has_aux=True)(2.0, 3.0, scale=1)[0] == 2


def test_an_outer_transform_sees_through_aux():
    assert wb.grad(lambda a: wb.grad(lambda x: (x, a * x * x), has_aux=True)(a)[1])(2.0) == 12


def test_const_passes_through_stacked_transforms():
    def f(x, n):
        return sum(x**k for k in range(n))

    assert wb.jit(wb.grad(f, (0, 1)))(2.0, wb.Const(3)) == (5, None)
    close(wb.vmap(wb.grad(f))(np.arange(2.0), wb.Const(3)), [1, 3])


@pytest.mark.parametrize("transform", [wb.jit, lambda f: lambda x: wb.jvp(f, (x,), (1.0,))[0]])
def test_a_python_number_stays_weak(transform):
    single = np.ones(2, np.float32)
    for f in (
        lambda s: (2 * s + 1) * single,
        lambda s: np.sin(s) * single,
        lambda s: (s > 0) + (s > 1),
    ):
        assert_same(transform(f)(2.0), f(2.0))
    assert transform(lambda s: s * single)(np.float64(2)).dtype == np.float64


def test_python_control_flow_and_recursion():
    def power(x, n):
        return 1.0 if n == 0 else x * power(x, n - 1)

    def f(x):
        while x < 10:
            x = power(x, 2)
        return x if x > 0 else 0

    assert wb.grad(f)(2.0) == 32
    assert wb.grad(lambda x: x if x > 0 else 0)(-1.0) == 0


@pytest.mark.parametrize("size", [3, 1000])
def test_later_writes_reach_no_pullback(size):
    x, c = np.full(size, 3.0), np.full(size, 2.0)
    y, pullback = wb.vjp(lambda x: np.exp(x * x * np.broadcast_to(c, (size,)) / 18), x)
    x[:], c[:], y[:] = 0, 0, 0
    close(pullback(np.ones(size))[0], 2 * np.e / 3)


@pytest.mark.parametrize("size", [2, 1000])
@pytest.mark.parametrize("transform", [wb.grad, lambda f: wb.jit(wb.grad(f)), wb.jacrev])
def test_a_buffer_may_be_refilled_between_uses(size, transform):
    def f(x):
        buffer, total = np.zeros(size), 0.0
        for k in (1, 1, 2, 4):
            buffer[:] = k
            total = total + np.sum(buffer * x)
        return total

    close(transform(f)(np.ones(size)), 8)


def test_the_callers_argument_is_never_written_into():
    def f(x):
        x *= x
        return np.sum(x)

    x = np.array([3.0])
    for gradient in (wb.grad(f), wb.jacfwd(f), wb.jit(wb.grad(f))):
        close(gradient(x), [6])
    assert x[0] == 3


def test_results_are_the_callers_own():
    cotangent = np.ones(2)
    a, b = wb.vjp(lambda a, b: a + b, np.ones(2), np.ones(2))[1](cotangent)
    summed = wb.grad(np.sum)(np.ones(2))
    a += 1
    summed[0] = 5
    assert (type(a), list(b), list(cotangent), list(summed)) == (np.ndarray, [1, 1], [1, 1], [5, 1])


def test_a_pullback_can_be_reused_and_transformed():
    x = np.array([1.0, 2.0])
    _, pullback = wb.vjp(lambda x: x**2, x)
    for f in (wb.jacfwd, wb.jacrev):
        close(f(lambda u: pullback(u)[0])(x), np.diag([2, 4]))
    close(wb.jit(wb.vmap(pullback))(np.eye(2))[0], np.diag([2, 4]))


def test_stop_gradient_holds_at_every_level():
    def f(x):
        return x**2 * wb.stop_gradient({"x": x})["x"]

    assert wb.grad(f)(3.0) == 18
    assert wb.jacfwd(wb.grad(f))(3.0) == wb.grad(wb.jit(wb.grad(f)))(3.0) == 6
    assert wb.grad(lambda x: x * float(wb.stop_gradient(x)))(3.0) == 3


def test_threads_may_share_a_traced_value():
    def f(x):
        parts = []
        threads = [
            threading.Thread(target=lambda k=k: parts.append(sum(k * x for _ in range(300))))
            for k in range(4)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return sum(parts)

    assert wb.grad(f)(1.0) == 1800


@pytest.mark.parametrize("jacobian", [wb.jacfwd, wb.jacrev])
@pytest.mark.parametrize("size", [2, 20])
def test_jacobians_of_trees(jacobian, size):
    calls = []

    def f(p, s):
        calls.append(1)
        scale = s if p["a"][0] < 99 else 0
        return {"y": scale * p["a"] ** 2, "z": (np.sum(p["b"]), "text")}, p["a"] + 1

    a, b = normal(size), np.ones((1, 2), np.float32)
    j, aux = jacobian(f, (0, 1), has_aux=True)({"a": a, "b": b}, 3.0)
    assert_same(j["y"], ({"a": np.diag(6 * a), "b": np.zeros((size, 1, 2), "f4")}, a**2))
    assert_same(j["z"][0], ({"a": np.zeros(size), "b": np.ones((1, 2), "f4")}, 0.0))
    assert_same(aux, a + 1)
    assert j["z"][1] is None
    assert len(calls) == 1


@pytest.mark.parametrize("jacobian", [wb.jacfwd, wb.jacrev])
def test_empty_jacobians(jacobian):
    assert jacobian(lambda x: x[:0])(np.ones(3)).shape == (0, 3)
    assert jacobian(lambda x: np.sum(x) + np.ones(2))(np.ones(0)).shape == (2, 0)


class TestVmap:
    def test_axes_as_trees(self):
        x, w = normal(2, 3), normal(2)

        def f(p, scale):
            return {"dot": scale * p["x"] * p["w"], "shared": p["w"], "one": 1.0}

        out = wb.vmap(f, ({"x": 1, "w": None}, 0), {"one": 0, "shared": None, "dot": -1})(
            {"w": w, "x": x}, np.arange(3.0)
        )
        assert_same(out, {"dot": np.arange(3) * x * w[:, None], "shared": w, "one": np.ones(3)})

    def test_keywords_nesting_and_empty_batches(self):
        a, b = normal(3), normal(4)
        close(wb.vmap(lambda x, y: x - y)(a, y=a), 0)
        close(wb.vmap(lambda x: wb.vmap(lambda y: x * y)(b))(a), np.outer(a, b))
        assert wb.vmap(wb.grad(lambda x: x @ x))(np.zeros((0, 2))).shape == (0, 2)

    def test_a_shape_that_only_the_batch_would_fit_is_refused(self):
        with pytest.raises(wb.WorkbenchError, match="matmul"):
            wb.vmap(lambda x: x @ np.ones(3))(np.ones(3))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
class TestStrongZero:
    X = np.array([-800.0, 0.0])

    @staticmethod
    def f(x):
        return np.sum(1 / (1 + np.exp(-x)))

    def test_it_is_off_by_default(self):
        assert np.isnan(wb.grad(self.f)(self.X)[0])

    def test_jit_follows_the_config(self):
        gradient = wb.jit(wb.grad(self.f))
        assert np.isnan(gradient(self.X)[0])
        with wb.config(strong_zero=True):
            close(gradient(self.X), [0, 0.25])
        assert np.isnan(gradient(self.X)[0])
        assert "strong_zero" in gradient.explain()

    def test_a_pullback_keeps_its_config(self):
        with wb.config(strong_zero=True):
            _, pullback = wb.vjp(self.f, self.X)
        close(pullback(1.0)[0], [0, 0.25])

    def test_it_holds_in_matrix_products(self):
        data = np.array([[1.0, 2.0], [np.nan, np.inf]])
        with wb.config(strong_zero=True):
            close(wb.grad(lambda w: (data @ w) @ np.array([1.0, 0.0]))(np.ones(2)), [1, 2])
            assert not np.isfinite(wb.grad(lambda w: np.sum(data @ w))(np.ones(2))).any()

    def test_it_belongs_to_the_thread(self):
        seen = []

        def other():
            with np.errstate(all="ignore"):
                seen.append(wb.grad(self.f)(self.X)[0])

        with wb.config(strong_zero=True):
            thread = threading.Thread(target=other)
            thread.start()
            thread.join()
        assert np.isnan(seen[0])


def test_constants_of_the_drop_in():
    grid = functools.cache(lambda: drop_in.arange(3.0))
    close(wb.grad(lambda x: np.sum(x * abs(1j * grid())))(np.ones(3)), [0, 1, 2])
    assert type(np.sum(grid())) is np.float64
    assert wb.grad(lambda x: 2 * x if drop_in.isscalar(x) else 3 * x)(1.0) == 2
