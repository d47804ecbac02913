"""StatefulLayer: its state moves once for each plain call, whatever differentiates it."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose as close

import workbench as wb
from workbench.nn import StatefulLayer


class Remember(wb.nn.Layer):
    """Scales its input, adds noise and half of the last output, and counts its calls."""

    def init(self, rng, dtype):
        st = {"last": np.zeros(3), "calls": np.int64(0), "key": wb.random.key(0), "on": True}
        return {"w": np.array([1.0, 2.0, 3.0])}, st

    def __call__(self, x, ps, st):
        if not st["on"]:
            return np.sin(ps["w"] * x), st
        key, other = wb.random.split(st["key"])
        y = np.sin(ps["w"] * x) * wb.random.uniform(other, (3,), dtype=float) + 0.5 * st["last"]
        st["calls"] += 1  # A layer may write into the states that it is given.
        return y, {**st, "last": y, "key": key}


X = np.array([0.3, -0.2, 0.5])


def made():
    return StatefulLayer(Remember(), *wb.nn.setup(0, Remember()))


def twice(m, x=X):
    return np.sum(m(m(x)) ** 2)


def explicit(ps, x=X):
    st = wb.nn.setup(0, Remember())[1]
    y, st = Remember()(x, ps, st)
    return np.sum(Remember()(y, ps, st)[0] ** 2)


def assert_as_after_one_call(st):
    plain = made()
    twice(plain)
    assert type(st["last"]) is np.ndarray and st["calls"] == 2 and st["key"] == plain.st["key"]
    close(st["last"], plain.st["last"])


class ByPullback(wb.Backend):
    def value_and_pullback_function(self, f, *args):
        return wb.vjp(f, *args)


EAGER = [wb.AutoReverse(), wb.AutoForward(), wb.AutoFiniteDiff(), ByPullback()]
COMPILED = [wb.AutoReverse(compile=True), wb.AutoForward(compile=True)]


@pytest.mark.parametrize("backend", EAGER + COMPILED)
def test_passed(backend):
    m = made()
    (g,) = wb.gradient(twice, m, backend=backend)
    close(g.ps["w"], wb.grad(explicit)(made().ps)["w"], rtol=1e-6)
    assert_as_after_one_call(m.st)


def _in_x(m):
    return lambda x: twice(m, x)


WAYS = {
    **{f"gradient {i}": lambda f, b=b: wb.gradient(f, X, backend=b)[0] for i, b in enumerate(EAGER)},
    **{f"hessian {i}": lambda f, b=b: wb.hessian(f, X, backend=b) for i, b in enumerate(EAGER)},
    **{f"diagonal {i}": lambda f, b=b: wb.diaghessian(f, X, backend=b)[0] for i, b in enumerate(EAGER)},
    "jvp": lambda f: wb.jvp(f, (X,), (X,))[1],
    "jacrev": lambda f: wb.jacrev(f)(X),
    "hvp": lambda f: wb.hvp(f, X, X),
    "pushforward": lambda f: wb.pushforward_function(f, X)((X,)),
    "pullback": lambda f: wb.pullback_function(f, X)(1.0)[0],
    "switch": lambda f: wb.grad(lambda x: np.sum(wb.gradient(f, x)[0] ** 2))(X),
    "checkpointed": lambda f: wb.grad(lambda x: wb.checkpointed(f, x))(X),
    "checkpointed twice over": lambda f: wb.hessian_reverse(lambda x: wb.checkpointed(f, x), X),
    "record": lambda f: wb.record(f, X).inputs[0].adjoint,
    "check_grads": lambda f: wb.check_grads(f, X) or 0,
}  # fmt: skip


@pytest.mark.parametrize("way", WAYS)
def test_captured(way):
    m = made()
    close(WAYS[way](_in_x(m)), WAYS[way](lambda x: explicit(made().ps, x)), rtol=1e-6)
    assert_as_after_one_call(m.st)


@pytest.mark.parametrize("inner", [lambda f, x: wb.grad(f)(x), lambda f, x: wb.gradient(f, x)[0]])
def test_state_keeps_the_outer_derivative_as_aux_does(inner):
    def through_state(ps):
        m = StatefulLayer(Remember(), ps, made().st)
        inner(_in_x(m), X)
        return np.sum(m.st["last"] ** 2)

    close(wb.grad(through_state)(made().ps)["w"], wb.grad(explicit)(made().ps)["w"])


@pytest.mark.parametrize("backend", [wb.AutoReverse(), *COMPILED], ids=repr)
def test_an_objective_can_make_one_and_take_its_jacobian(backend):
    def objective(model, ps, st, x):
        m = StatefulLayer(model, ps, st)
        (j,) = wb.jacobian(lambda x: m(m(x)), x)
        return np.sum(j**2), m.st, {}

    def penalty(ps):
        return objective(Remember(), ps, made().st, X)[0]

    ts = wb.TrainState(Remember(), made().ps, made().st, wb.optim.Descent())
    grads, _, _, ts = wb.compute_gradients(backend, objective, X, ts)
    close(grads["w"], wb.gradient(penalty, made().ps, backend=wb.AutoFiniteDiff())[0]["w"], 1e-6)
    assert_as_after_one_call(ts.states)


SEALED = {
    "jit": lambda m: wb.jit(lambda x: m(x))(X),
    "jit, passed": lambda m: wb.jit(lambda m: m(X))(m),
    "jit of grad": lambda m: wb.jit(wb.grad(twice))(m),
    "vmap": lambda m: wb.vmap(lambda x: m(x))(np.ones((2, 3))),
    "vmap, passed": lambda m: wb.vmap(lambda m, x: m(x), (None, 0))(m, np.ones((2, 3))),
    "scan": lambda m: wb.scan(lambda x, _: (m(x), None), X, None, 2),
    "scan, carried": lambda m: wb.scan(lambda m, x: (m, m(x)), m, np.ones((2, 3))),
    "cond": lambda m: wb.cond(True, lambda m: m(X), lambda m: X, m),
    "staged cond": lambda m: wb.vmap(lambda p: wb.cond(p, lambda: m(X), lambda: X))(X > 0),
}


@pytest.mark.parametrize("way", SEALED)
def test_a_change_that_could_not_get_out_raises(way):
    m = made()
    with pytest.raises(wb.WorkbenchError, match=r"model\(x, ps, st\)"):
        SEALED[way](m)
    assert m.st["calls"] == 0
    m.st = {**m.st, "on": False}
    SEALED[way](m)


def test_jit_sees_new_states_and_parameters():
    m = StatefulLayer(lambda x, ps, st: (x * ps + st, st), np.ones(1), 1.0)
    f = wb.jit(lambda x: m(x))
    assert f(2.0) == 3
    m.st = 5.0
    assert f(2.0) == 7
    wb.optim.update_(wb.optim.setup(wb.optim.Descent(1.0), m), m, wb.tree_map(np.ones_like, m))
    assert f(2.0) == 5


def test_an_error_leaves_the_state_as_it_was():
    def failing(m):
        m(X)
        raise KeyError

    m = made()
    with pytest.raises(KeyError):
        wb.grad(failing)(m)
    twice(m)
    assert_as_after_one_call(m.st)


@pytest.mark.parametrize(
    "copier",
    [copy.copy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), lambda m: wb.tree_map(np.copy, m)],
)  # fmt: skip
def test_a_copy_has_its_own_state(copier):
    m = made()
    twice(other := copier(m))
    assert m.st["calls"] == 0
    assert_as_after_one_call(other.st)


def test_other_parameters_and_leaves():
    m = made()
    close(m(X, {"w": np.zeros(3)}), 0)
    assert m.st["calls"] == 1
    assert [leaf is m.ps["w"] for leaf in wb.tree_leaves(m)] == [True]


def test_it_can_leave_as_aux():
    def f(ps):
        m = StatefulLayer(Remember(), ps, made().st)
        return twice(m), m

    assert_as_after_one_call(wb.grad(f, has_aux=True)(made().ps)[1].st)


def _with_custom_rule():
    f = wb.custom_vjp(lambda m: twice(m))
    f.defvjp(lambda m: (twice(m), m), lambda m, g: (m,))
    return f


@pytest.mark.parametrize(
    "f", [lambda m: twice(wb.hook(lambda g: g, m)), lambda m: twice(wb.stop_gradient(m)), _with_custom_rule()]
)  # fmt: skip
@pytest.mark.parametrize("how", [lambda f: f, wb.grad])
def test_state_gets_through_calls_that_rebuild_the_tree(how, f):
    how(f)(m := made())
    assert_as_after_one_call(m.st)
