import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose as close
from numpy.testing import assert_array_equal

import workbench as wb
from workbench import eager_update
from workbench.nn import StatefulLayer


def layers(count=3, width=4):
    dense = wb.nn.Dense(width, width, np.tanh)
    return [StatefulLayer(dense, *wb.nn.setup(i, dense, dtype=np.float64)) for i in range(count)]


def through(models, call, x):
    for i, model in enumerate(models):
        x = x + call(i, model, x)
    return np.sum(x**2)


def eager(models, rule=wb.optim.Adam(0.1)):  # noqa: B008
    states = [wb.optim.setup(rule, model) for model in models]
    return lambda x: through(
        models, lambda i, m, x: eager_update(m, wb.optim.update_, states[i], x), x
    )


def ordinary(models, x):
    return through(models, lambda i, m, x: m(x), x)


X = np.linspace(-1, 1, 8).reshape(2, 4)


@pytest.mark.parametrize("traced", [True, False])
def test_it_gives_the_parameters_of_an_ordinary_step(traced):
    ours, theirs = layers(), layers()
    loss, state = eager(ours), wb.optim.setup(wb.optim.Adam(0.1), theirs)
    for _ in range(3):
        value, (of_x,) = wb.withgradient(loss if traced else lambda _: loss(X), X)
        due, (grads, due_x) = wb.withgradient(ordinary, theirs, X)
        wb.optim.update_(state, theirs, grads)
        close(value, due, rtol=1e-13)
        close(of_x, due_x if traced else 0, rtol=1e-12)
    for a, b in zip(wb.tree_leaves(ours), wb.tree_leaves(theirs), strict=True):
        close(a, b, rtol=1e-12)


@dataclass
class Scale:
    w: np.ndarray

    def __call__(self, x):
        return x * self.w, self.w


def test_update_is_called_once_also_for_an_unused_result():
    seen, used, unused = [], Scale(np.array([2.0])), Scale(np.array([5.0]))

    def loss(x):
        eager_update(unused, lambda *given: seen.append(given), "unused", x)
        return np.sum(eager_update(used, lambda *given: seen.append(given), "used", x)[0])

    close(wb.grad(loss)(3.0), 2)
    assert [(state, f, g.w[0]) for state, f, g in seen] == [
        ("used", used, 3),
        ("unused", unused, 0),
    ]


def test_a_returned_parameter_is_not_changed_by_its_update():
    f = Scale(np.array([2.0]))
    state = wb.optim.setup(wb.optim.Descent(1.0), f)
    value, pullback = wb.vjp(lambda x: eager_update(f, wb.optim.update_, state, x)[1][0], 1.0)
    pullback(1.0)
    assert (value, f.w[0]) == (2, 1)
    with pytest.raises(wb.WorkbenchError, match="just once"):
        pullback(1.0)
    assert f.w[0] == 1


def test_states_move_once_and_f_is_called_once():
    calls = []

    def model(x, ps, st):
        calls.append(1)
        return x * ps, st + np.sum(x * ps)

    m = StatefulLayer(model, np.array([2.0]), np.float64(0))
    wb.grad(lambda x: np.sum(eager_update(m, lambda *_: None, None, x)))(3.0)
    assert (calls, m.st, type(m.st)) == ([1], 6, np.float64)


REFUSED = {
    "jit": lambda f: wb.jit(wb.grad(f))(X),
    "vmap": lambda f: wb.vmap(wb.grad(f))(X),
    "nested": lambda f: wb.hessian_reverse(f, X),
    "switch": lambda f: wb.grad(lambda x: np.sum(wb.gradient(f, x)[0]))(X),
    "forward": lambda f: wb.jvp(f, (X,), (X,)),
    "jacobian": lambda f: wb.jacobian(lambda x: f(x) * np.ones(2), X),
    "pullback under grad": lambda f: wb.grad(lambda c, p=wb.vjp(f, X)[1]: np.sum(p(c)[0]))(1.0),  # noqa: B008
    "shared": lambda f: wb.grad(lambda x: f(x) + f(x))(X),
}


@pytest.mark.parametrize("way", REFUSED)
def test_what_cannot_work_raises_and_updates_nothing(way):
    models = layers()
    with pytest.raises(wb.WorkbenchError, match="eager_update"):
        REFUSED[way](eager(models))
    assert_array_equal(models[-1].ps["weight"], layers()[-1].ps["weight"])


def test_a_view_of_a_parameter_is_shared_too():
    w = np.ones((2, 2))

    def loss(x):
        return sum(np.sum(eager_update(Scale(a), print, None, x)[0]) for a in (w, w.T))

    with pytest.raises(ValueError, match=r"f\.w is a parameter of two"):
        wb.grad(loss)(1.0)


def test_mistakes_are_named():
    (m,) = layers(1)
    state = wb.optim.setup(wb.optim.Descent(), m)
    with pytest.raises(TypeError, match="update_"):
        wb.grad(lambda x: np.sum(eager_update(m, wb.optim.update, state, x)))(X)
    with pytest.raises(TypeError, match="capture the model"):
        wb.grad(lambda m: np.sum(eager_update(m, wb.optim.update_, state, X)))(m)
    with pytest.raises(TypeError, match="no parameters"):
        wb.grad(lambda x: eager_update(np.sin, wb.optim.update_, state, x))(1.0)


def test_it_holds_far_less_than_the_whole_gradient():
    models = layers(16, 256)
    loss = eager(models, wb.optim.Descent(0.01))
    tracemalloc.start()
    wb.gradient(loss, np.ones((1, 256)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * models[0].ps["weight"].nbytes


def test_a_shadowed_layer_and_one_with_no_parameters():
    drop = wb.nn.Dropout(0.0)
    models = [wb.Duplicated(layers(1)[0]), StatefulLayer(drop, *wb.nn.setup(0, drop))]
    wb.gradient(eager(models), X)
    assert models[0].val.ps["bias"].all()


def test_looking_for_a_nan_updates_nothing():
    models = layers()
    assert wb.explain_nan(eager(models), X) is None
    assert not models[0].ps["bias"].any()


def test_a_parameter_that_changes_before_the_backward_pass_is_refused():
    models = layers()
    pullback = wb.vjp(eager(models), X)[1]
    models[-1].ps["weight"] *= 2
    with pytest.raises(wb.WorkbenchError, match=r"weight'\] was changed between"):
        pullback(1.0)


def test_a_gradient_that_is_not_finite_spoils_no_parameter():
    models = layers()
    with pytest.raises(wb.WorkbenchError, match="is not finite"):
        wb.gradient(eager(models), np.nan * X)
    assert_array_equal(wb.ravel(models)[0], wb.ravel(layers())[0])
