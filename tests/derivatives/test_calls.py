import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose as close

import workbench as wb
from tests.harness import assert_same, normal


class Pushing(wb.Backend):
    def pushforward_function(self, f, *args):
        return lambda tangents: wb.jvp(f, args, tangents)[1]


class Pulling(wb.Backend):
    def value_and_pullback_function(self, f, *args):
        return wb.vjp(f, *args)


class Whole(wb.Backend):
    def jacobian(self, f, *args):
        return wb.jacobian(f, *args)


R, F, D = wb.AutoReverse(), wb.AutoForward(), wb.AutoFiniteDiff()
BACKENDS = [
    R, F, D, wb.AutoReverse(compile=True), wb.AutoForward(compile=True), Pushing(), Pulling(), Whole(),
    wb.SecondOrder(R, F), wb.SecondOrder(D, wb.AutoReverse(compile=True)), wb.SecondOrder(F, Whole()),
    wb.SecondOrder(wb.AutoReverse(compile=True), R),
]  # fmt: skip
A = np.array([[1.0, 2.0], [3.0, 0.5]])


def same(got, want):
    assert_same(got, want, 1e-6)


@pytest.mark.parametrize("backend", BACKENDS, ids=lambda b: repr(b).partition(" object")[0])
class TestEveryBackend:
    def test_gradient(self, backend):
        def f(p, s, n, label):
            return s * np.sum(p["a"] ** n) * len(label)

        got = wb.gradient(
            f, {"a": A, "unused": np.ones(1, "f4")}, 3, wb.Const(2), "ab", backend=backend
        )
        assert_same(got, ({"a": 12 * A, "unused": np.zeros(1, "f4")}, 2 * np.sum(A**2)), 1e-3)
        assert got[2:] == (None, None)

    def test_withgradient(self, backend):
        val, (grad,) = wb.withgradient(
            lambda a: (np.sum(a**2), {"max": a.max()}, "text"), A, backend=backend
        )
        same([val[:2], grad], [(14.25, {"max": 3.0}), 2 * A])
        assert val[2] == "text"

    def test_jacobian_in_c_order(self, backend):
        result = wb.withjacobian(
            lambda a, t: a.T * t[0], np.asfortranarray(A), (2.0, "text"), backend=backend
        )
        same(result.val, 2 * A.T)
        same(result.grad, (2 * np.eye(4)[[0, 2, 1, 3]], (A.T.ravel(), None)))
        same(wb.jacobian(np.sum, A, backend=backend)[0], np.ones((1, 4)))
        same(wb.jacobian(np.square, 3, backend=backend)[0], np.array([6.0]))

    def test_second_derivatives(self, backend):
        def f(a):
            return np.sum(a**3) + a[0, 0] * a[0, 1]

        want = np.diag(6 * A.ravel())
        want[0, 1] = want[1, 0] = 1
        same(wb.hessian(f, A, backend=backend), want)
        same(wb.hessian(np.sin, 1, backend=backend), -np.sin(1))
        same(wb.hvp(f, A, A.T, backend=backend), (want @ A.T.ravel()).reshape(2, 2))
        got = wb.diaghessian(lambda a, t: f(a) * t[0] ** 2, A, (1.0, "text"), backend=backend)
        same(got, (6 * A, (2 * f(A), None)))

    def test_derivative(self, backend):
        same(
            wb.derivative(lambda t: {"y": t * A, "z": t**2}, 3, backend=backend), {"y": A, "z": 6.0}
        )

    def test_pushforward_and_pullback(self, backend):
        def f(a, s):
            return [s * a**2, np.sum(a)]

        a = A.copy()
        value, push = wb.value_and_pushforward_function(f, a, 2.0, backend=backend)
        again, pull = wb.value_and_pullback_function(f, a, 2.0, backend=backend)
        a[:] = 0
        same([value, again], [f(A, 2.0)] * 2)
        for _ in range(2):
            same(push((np.ones((2, 2)), 1.0)), [4 * A + A**2, 4.0])
            cotangent = [np.ones((2, 2)), 1.0]
            same([pull(cotangent), pull((cotangent,))], [(4 * A + 1, np.sum(A**2))] * 2)
        for wrong in ([np.ones(2), 1.0], ["text", 1.0], np.ones((2, 2))):
            with pytest.raises(wb.WorkbenchError):
                pull(wrong)
        with pytest.raises(wb.WorkbenchError, match="tuple of 2"):
            push(A)

    def test_implicit_parameters(self, backend):
        w, b, unused = wb.Param(A.copy()), wb.Param(np.array([1, 2])), wb.Param(1.0)
        params = wb.Params([w, b, unused])
        val, grads = wb.withgradient(
            lambda: np.sum(w @ b + 2 * b[0] - w.T), params, backend=backend
        )
        same([val, *grads.values()], [19.5, np.array([[1.0, 3], [1, 3]]), np.array([16.0, 5]), 0.0])
        same(wb.jacobian(lambda: A @ b, params, backend=backend)[b], A)
        close(w, A)

    def test_it_can_be_differentiated(self, backend):
        close(
            wb.grad(lambda w: wb.gradient(lambda x: w**2 * x**2, 3.0, backend=backend)[0])(2.0),
            24,
            rtol=1e-6,
        )

    def test_it_trains(self, backend):
        def objective(model, ps, st, x):
            return np.sum((ps["w"] * x) ** 2), st, {}

        ts = wb.TrainState(None, {"w": np.ones(1)}, {}, wb.optim.Descent(0.1))
        same(
            wb.single_train_step(backend, objective, np.array([2.0]), ts)[3].parameters,
            {"w": np.array([0.2])},
        )

    def test_its_three_methods(self, backend):
        x = np.array([3.0])
        close(backend.jacobian(np.square, x)[0], [[6]])
        close(backend.pushforward_function(np.square, x)((x,)), [18])
        close(backend.value_and_pullback_function(np.square, x)[1](x)[0], [18])

    @pytest.mark.parametrize(
        ("call", "f", "words"),
        [
            (wb.gradient, np.sin, "scalar"),
            (wb.hessian, np.sin, "scalar"),
            (wb.jacobian, lambda x: (x, x), "tuple"),
            (wb.jacobian, lambda x: "text", "str"),
            (wb.jacobian, lambda x: 1j * x, "[Cc]omplex"),
            (wb.derivative, np.sin, "number"),
        ],
    )
    def test_bad_functions(self, backend, call, f, words):
        with pytest.raises(wb.WorkbenchError, match=words):
            call(f, A, backend=backend)


def test_an_integer_still_serves_as_an_axis_or_index():
    a, axis = wb.jacobian(lambda a, d: np.prod(a, axis=d), np.array([[1, 2], [3, 4]]), 1)
    assert_same([a, axis], [np.array([[2.0, 1, 0, 0], [0, 0, 4, 3]]), np.zeros(2)])
    compiled = wb.AutoReverse(compile=True)
    close(wb.gradient(lambda a, i: a[i, i], A, 1, backend=compiled)[0], [[0, 0], [0, 1]])
    for axis, expected in enumerate([[[1, 0], [1, 0]], [[1, 1], [0, 0]]]):
        close(
            wb.gradient(lambda a, d: np.sum(a, axis=d)[0], A, axis, backend=compiled)[0], expected
        )
    with pytest.raises(TypeError, match="Const"):
        wb.gradient(lambda a, d: np.sum(a, axis=d)[0], A, 1, backend=D)


def test_a_compiled_backend_keeps_its_plan_and_does_not_go_stale():
    calls, scale, backend = [], 2.0, wb.AutoReverse(compile=True)
    p = wb.Param(np.ones(1))

    def f():
        calls.append(1)
        return scale * np.sum(p**2)

    for want in (4, 8, 12):
        close(wb.gradient(f, wb.Params([p]), backend=backend)[p], want)
        p += 1
    assert len(calls) == 1
    scale = 1.0
    close(wb.gradient(f, wb.Params([p]), backend=backend)[p], 8)


def test_finite_differences_need_no_tracing():
    close(wb.gradient(scipy.optimize.rosen, A[0], backend=D)[0], scipy.optimize.rosen_der(A[0]))
    close(wb.gradient(lambda x: float(x) ** 2, 1e9, backend=D)[0], 2e9)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda g: 0.1 * g, lambda g: 2 * g, lambda g: A - g, lambda g: g + g, lambda g: -g, np.asarray,
        np.sum, lambda g: g.shape, lambda g: g[0, 0], lambda g: wb.grad(lambda a: np.sum(a * g))(A),
    ],
)  # fmt: skip
def test_a_returned_tuple_is_no_array(misuse):
    with pytest.raises(wb.WorkbenchError, match=r"\(g,\) = \.\.\."):
        misuse(wb.gradient(np.sum, A))


def test_a_returned_tuple_is_a_tuple_and_a_tree():
    g = wb.gradient(lambda x, y: x * y["b"], 2.0, {"b": 3.0})
    assert isinstance(g, tuple)
    assert g == (3, {"b": 2})
    assert wb.tree_map(lambda a, b: a - b, (2.0, {"b": 3.0}), g) == (-1, {"b": 1})
    assert wb.tree_map(lambda a, b: a - b, g, (2.0, {"b": 3.0})) == (1, {"b": -1})


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: wb.gradient(np.sin), r"wb\.grad\(f\)"),
        (lambda: wb.withgradient(np.sin), "value_and_grad"),
        (lambda: wb.jacobian(np.sin), "jacrev"),
        (lambda: wb.hessian(np.sin), r"jacfwd\(wb.grad"),
        (lambda: wb.hvp(np.sin, 1.0), "jvp"),
        (lambda: wb.pullback_function(np.sin), "vjp"),
        (lambda: wb.hessian(np.sum, {"a": A}), "ravel"),
        (lambda: wb.gradient(np.sin, 1.0, backend=wb.AutoForward), "instance"),
        (
            lambda: wb.gradient(np.sin, 1.0, backend=type("Empty", (wb.Backend,), {})()),
            "pushforward_function",
        ),
        (lambda: wb.AutoReverse(device="tpu"), "cpu"),
        (lambda: wb.Params([A]), "Param"),
        (lambda: wb.gradient(lambda: 1.0, wb.Params([]))[wb.Param(A)], "not among"),
        (lambda: wb.gradient(np.sin, wb.Params([]), 1.0), "lambda"),
    ],
)
def test_bad_calls(call, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        call()


def test_a_backend_that_gives_a_transposed_jacobian_is_caught():
    class Transposed(wb.Backend):
        def jacobian(self, f, *args):
            return tuple(j.T for j in wb.jacobian(f, *args))

    with pytest.raises(wb.WorkbenchError, match="Transposed"):
        wb.jacobian(lambda x: x[:2], normal(3), backend=Transposed())


def test_params_nest_and_pass_through_jit():
    p = wb.Param(np.array(2.0))
    cube = wb.jit(lambda: p**3)
    assert cube() == 8
    params = wb.Params([p])
    assert wb.gradient(lambda: p * wb.gradient(cube, params)[p], params)[p] == 36
    with pytest.raises(wb.WorkbenchError):
        wb.gradient(lambda: float(p), params)


def test_ravel():
    tied = np.float32([1, 2])
    tree = {"a": tied, "b": [3, "text", tied], "c": A}
    vector, unravel = wb.ravel(tree)
    assert_same(vector, np.array([1, 2, 3, *A.ravel()]))
    back = unravel(vector)
    vector[:] = 0
    assert back["a"] is back["b"][2]
    assert_same([back["a"], back["b"][0], back["c"]], [tied, 3.0, A])
    vector, unravel = wb.ravel(tree, np.float64)
    assert unravel(vector)["a"].dtype == np.float64
    with pytest.raises(wb.WorkbenchError, match="7 numbers"):
        unravel(vector[1:])

    def loss(t):
        return np.sum((t["a"] + t["b"][2] - 1) ** 2) + t["b"][0] ** 2 + np.sum((t["c"] - A.T) ** 2)

    best = scipy.optimize.minimize(
        wb.jit(wb.value_and_grad(lambda v: loss(unravel(v)))), vector, jac=True
    )
    close(best.x, [0.5, 0.5, 0, *A.T.ravel()], atol=1e-5)


def test_a_param_that_is_returned_as_it_is():
    p = wb.Param(3.0)
    assert wb.gradient(lambda: max(p, 1.0), wb.Params([p]))[p] == 1


def test_finite_differences_in_a_param_through_jit():
    p = wb.Param(np.ones(1))
    f = wb.jit(lambda x: np.sum(p * x))
    close(wb.gradient(lambda: f(2.0), wb.Params([p]), backend=D)[p], 2)
    p += 1
    assert f(2.0) == 4


def test_finite_differences_along_numbers_of_unlike_size():
    push = wb.pushforward_function(lambda x: np.sin(x[1]), np.array([1e6, 1.0]), backend=D)
    close(push((np.ones(2),)), np.cos(1))


def test_finite_differences_refuse_a_function_that_changes():
    rng, scale, backend = np.random.default_rng(0), np.ones(2), wb.AutoFiniteDiff()
    with pytest.raises(wb.WorkbenchError, match="another value at the same point"):
        wb.gradient(lambda x: x + rng.normal(), 1.0, backend=backend)
    push = wb.pushforward_function(lambda x: scale * x, 3.0, backend=backend)
    np.testing.assert_allclose(push((1.0,)), 1)
    scale *= 2
    with pytest.raises(wb.WorkbenchError, match="another value at the same point"):
        push((1.0,))
