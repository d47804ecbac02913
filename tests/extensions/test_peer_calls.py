"""Every call that takes a backend, with JAX and with PyTorch."""

import dataclasses

import numpy as np
import pytest
import scipy.special

import workbench as wb
from tests.calls import RepeatInPython, repeated
from tests.harness import assert_same, normal

pytestmark = pytest.mark.peers
X, V, W = normal(3), normal(3, seed=1), normal(4, 3)


def loss(x):
    return np.sum(np.tanh(W.astype(x.dtype) @ x) ** 2)


def tall(x):
    return np.sin(np.outer(x, x))


def of_trees(p, scale):
    return {"a": p["x"] * scale, "b": [np.sum(p["x"] ** 2) * p["y"], 3], "c": "text"}


TREE = {"x": X, "y": np.float32(2), "name": "text"}
CALLS = {
    "gradient": lambda **b: wb.gradient(loss, X, **b),
    "float32": lambda **b: wb.gradient(loss, X.astype("f4"), **b),
    "withgradient": lambda **b: wb.withgradient(lambda x: (loss(x), x > 0, x * 2), X, **b),
    "derivative": lambda **b: wb.derivative(lambda t: np.exp(t * X), 2, **b),
    "tall jacobian": lambda **b: wb.withjacobian(lambda x, s: tall(x) * s, X, 2.0, **b),
    "wide jacobian": lambda **b: wb.jacobian(lambda w: np.exp(w @ X), W, **b),
    "large jacobian": lambda **b: wb.jacobian(np.cumprod, 1 + normal(12) / 9, **b),
    "empty jacobian": lambda **b: wb.jacobian(lambda x: x[:0], X, **b),
    "constant": lambda **b: wb.gradient(lambda x, y: 1.0, X, np.zeros(0), **b),
    "nothing to differentiate": lambda **b: wb.gradient(lambda name: 1.0, "text", **b),
    "hessian": lambda **b: wb.hessian(loss, X, **b),
    "hessian at zero": lambda **b: wb.hessian(lambda x: x**2 + x**1 + x**0, 0.0, **b),
    "hvp": lambda **b: wb.hvp(lambda p: loss(p["x"]), {"x": X}, {"x": V}, **b),
    "diaghessian": lambda **b: wb.diaghessian(lambda x, s: loss(x * s), X, 0.5, **b),
    "pushforward": lambda **b: wb.pushforward_function(of_trees, TREE, 2.0, **b)(
        ({"x": V, "y": 1.0, "name": None}, 0.5)
    ),
    "pullback": lambda **b: wb.pullback_function(of_trees, TREE, 2.0, **b)(
        {"a": V, "b": [0.5, 0.0], "c": None}
    ),
}


def assert_agree(found, expected, tolerance=None):
    def numbers(tree):
        tree = tuple(tree) if isinstance(tree, tuple) else tree
        return [x for x in wb.tree_leaves(tree) if not isinstance(x, str | None)]

    assert list(map(type, numbers(found))) == list(map(type, numbers(expected)))
    assert_same(numbers(found), numbers(expected), tolerance)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_each_call_gives_what_the_default_backend_does(peer, call):
    assert_agree(call(backend=peer), call())


def test_second_order_in_any_pairing(peer):
    for other in (wb.AutoReverse(), wb.AutoForward(), wb.AutoJax(), wb.AutoTorch()):
        for pair in (wb.SecondOrder(peer, other), wb.SecondOrder(other, peer)):
            assert_same(wb.hessian(loss, X, backend=pair), wb.hessian(loss, X))


NESTED = {
    "grad": lambda g: wb.grad(lambda s: np.sum(g(lambda x: loss(s * x), s * X) ** 2))(0.7),
    "jvp": lambda g: wb.jvp(lambda x: g(loss, x), (X,), (V,)),
    "vmap": lambda g: wb.vmap(lambda x: g(loss, x))(W),
    "jit": lambda g: wb.jit(lambda x: g(loss, x))(X),
    "scan": lambda g: wb.scan(lambda x, _: (x - g(loss, x) / 9, None), X, length=3)[0],
    "third": lambda g: g(lambda x: g(lambda y: g(lambda z: np.sin(z * y), y), x), 0.3),
    "inner grad": lambda g: g(lambda x: np.sum(wb.grad(loss)(x) ** 2), X),
    "inner switch": lambda g: wb.grad(lambda y: g(lambda x: wb.gradient(np.sin, x)[0], y))(0.3),
    "mapped while": lambda g: wb.vmap(
        lambda x: g(lambda x: wb.while_loop(lambda y: y > 1, lambda y: np.sqrt(y - 1), x), x)
    )(np.array([-1.0, 30.0])),
    "mapped cond": lambda g: wb.vmap(lambda x: g(lambda x: wb.cond(x > 0, np.sqrt, np.sin, x), x))(
        np.array([-1.0, 4.0])
    ),
}


@pytest.mark.parametrize("nest", NESTED.values(), ids=NESTED)
def test_it_nests_with_our_transforms(peer, nest):
    found = nest(lambda f, x: wb.gradient(f, x, backend=peer)[0])
    assert_same(found, nest(lambda f, x: wb.grad(f)(x)))


def branching(x):
    while np.sum(x**2) < 50:
        x = x * 2 if x[0] > 0 else x * 3
    return np.sum(x[x > 0] ** 3)


def writing(x):
    y = x * 1
    y[::-2] = np.sin(x[:2])
    y[[0, 0, 1]] += x**2
    return np.sum(y**2) * wb.stop_gradient(x[0])


def looping(x):
    def step(carry, row):
        h, count = carry
        h = wb.cond(row[0] > 0, lambda: np.sqrt(row[0]) * np.tanh(h * x), lambda: h + row * x)
        return (h, count + 1), np.median(h) * np.sort(h)[count % 3] + np.partition(h, 1)[0]

    (h, _), ys = wb.scan(step, (x, 0), W)
    return np.sum(h**2) + np.sum(np.sin(ys)) + wb.scan(step, (x, 0), W[:0])[0][0][0]


def stopping(x):
    def step(c):
        inner = wb.while_loop(lambda y: y @ y < 2, lambda y: 1.2 * y, np.sin(c[1] * x))
        return c[0] + 0.25 + x[0] ** 2 / 99, inner

    return np.sum(wb.while_loop(lambda c: c[0] < 5, step, (0, x))[1] ** 3)


def slope_of_a_while_loop(x):
    def f(x):
        return np.sum(wb.while_loop(lambda y: y @ y < 4 * x @ x, lambda y: y + np.tanh(y) / 20, x))

    return wb.grad(f)(x) @ V


def factoring(x):
    a = W * x + np.eye(4, 3)
    u, s, vh = np.linalg.svd(a.T, full_matrices=False)
    vectors = np.linalg.eigh(a @ a.T + np.diag(np.arange(4.0)))[1]
    return np.sum(u) + np.sum(vh) + np.sum(vectors) + np.sum(np.linalg.qr(a)[1]) + s[0]


PROGRAMS = [
    branching,
    writing,
    looping,
    stopping,
    factoring,
    slope_of_a_while_loop,
    lambda x: wb.grad(looping)(x) @ V,
    lambda x: wb.checkpointed(lambda y: np.sum(np.sin(y * x)), x**2),
    lambda x: wb.jit(loss)(x) + np.sum(wb.vmap(loss)(W * x)),
    lambda x: np.sum(scipy.special.gamma(x - 2.5)) + np.linalg.norm(x),
    lambda x: np.linalg.svd(normal(6, 3) * x)[1][0],
]


@pytest.mark.parametrize("f", PROGRAMS)
def test_whole_programs(peer, f):
    assert_same(wb.gradient(f, X, backend=peer), wb.gradient(f, X))
    assert_same(wb.hvp(f, X, V, backend=peer), wb.hvp(f, X, V), 1e-8)


def test_each_point_gets_its_own_branches_and_constants(peer):
    for x in (X, -X, X[::-1], 3 * X):
        assert_same(wb.gradient(branching, x, backend=peer), wb.gradient(branching, x))


def test_params_and_shadows(peer):
    p = wb.Param(X.copy())
    assert_same(wb.gradient(lambda: loss(p * 1), wb.Params([p]), backend=peer)[p], wb.grad(loss)(X))
    shadowed = wb.Duplicated(X.copy())
    wb.gradient(loss, shadowed, backend=peer)
    assert_same(shadowed.dval, wb.grad(loss)(X))


def test_the_function_runs_once(peer):
    calls = []
    for call in (wb.gradient, wb.jacobian, wb.hessian):
        call(lambda x: calls.append(1) or loss(x), X, backend=peer)
    assert len(calls) == 3


def test_none_of_our_rules_takes_part(peer):
    def refuse(*args, **kwargs):
        raise AssertionError("one of our rules ran")

    expected = wb.hessian(looping, X)
    kept = {op: op.derivative for op in wb.extend.operators.values() if op.derivative}
    try:
        for op, rules in kept.items():
            object.__setattr__(op, "derivative", rules._replace(jvp=refuse, vjp=refuse))
        with pytest.raises(AssertionError, match="our rules"):
            wb.gradient(looping, X)
        assert_same(wb.hessian(looping, X, backend=peer), expected)
    finally:
        for op, rules in kept.items():
            object.__setattr__(op, "derivative", rules)


def cube(x):
    return x * x * x


@wb.custom_vjp
def clipped(x):
    return x


clipped.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -1, 1),))


@wb.custom_jvp
def steep(x):
    return x


steep.defjvp(lambda xs, ts: (xs[0], 2 * ts[0]))


@pytest.mark.parametrize(
    ("f", "name"),
    [
        (clipped, "clipped"),
        (steep, "steep"),
        (lambda x: wb.vmap(steep)(x * X)[0], "steep"),
        (lambda x: wb.scan(lambda c, _: (clipped(c), None), x, length=2)[0], "clipped"),
        (lambda x: wb.hook(np.negative, x), "hook"),
        (wb.elementwise(cube, lambda x: 3 * x * x), "operator cube"),
        (lambda x: np.sum(np.linalg.svd(normal(5, 2) * x)[0]), "complete basis of svd"),
    ],
)
def test_what_cannot_be_translated_raises_by_name(peer, f, name):
    with pytest.raises(
        wb.WorkbenchError, match=rf"(?s){name} cannot be translated.*test_peer_calls"
    ):
        wb.gradient(f, 1.0, backend=peer)


def test_anothers_operator_is_not_taken_for_ours_of_that_name(peer):
    ours = wb.extend.operators["sin"]
    graph, arrays, _ = wb.extend.stage(np.sin, 1.0)
    graph.nodes[0].op = dataclasses.replace(ours, impl=np.cos)
    with pytest.raises(wb.WorkbenchError, match="operator sin cannot be translated"):
        peer.compute(graph, (), arrays)


def test_a_new_kind_of_call_is_translated_through_its_lowering(peer):
    def f(x):
        return np.sum(repeated(x))

    assert_same(wb.gradient(f, X / 9, backend=peer), wb.gradient(f, X / 9))
    with pytest.raises(wb.WorkbenchError, match="call repeat cannot be translated"):
        wb.gradient(lambda x: np.sum(repeated(x, RepeatInPython)), X, backend=peer)


def test_a_rule_that_no_derivative_passes_is_no_obstacle(peer):
    result = wb.withgradient(lambda x: (x * steep(3.0), steep(x)), 1.0, backend=peer)
    assert (result.val, *result.grad) == ((3.0, 1.0), 3.0)


def test_a_bad_index_raises_under_jit(peer):
    with pytest.raises(IndexError, match="7"):
        wb.jit(lambda x, i: wb.gradient(lambda x: x[i], x, backend=peer)[0])(X, np.int64(7))


def test_jaxs_settings_stay_as_they_are():
    import jax

    with jax.numpy_rank_promotion("raise"):
        assert_same(wb.gradient(factoring, X, backend=wb.AutoJax()), wb.gradient(factoring, X))
    assert not jax.config.jax_enable_x64
    assert jax.numpy.ones(1).dtype == np.float32


def test_torchs_settings_stay_as_they_are():
    import torch

    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert_same(wb.hessian(loss, X, backend=wb.AutoTorch()), wb.hessian(loss, X))
            assert not torch.is_grad_enabled()
    assert torch.get_default_dtype() == torch.float32


def test_a_large_factorisation(peer):
    def f(a):
        return np.sum(np.linalg.qr(a @ a.T + np.eye(300))[1])

    a = normal(300, 300) / 20
    assert_same(wb.gradient(f, a, backend=peer), wb.gradient(f, a), 1e-9)
