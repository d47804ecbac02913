"""Updates of Params, of views, and by gradients that come as a Duplicated."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose as close

import workbench as wb
from workbench import optim

RULE = optim.Descent(0.25)


@dataclass
class Holder:
    w: object


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: [x], lambda x: (x,), Holder])
@pytest.mark.parametrize("start", [8.0, np.array([8.0])])
def test_a_param_is_written_into(wrap, start):
    p = wb.Param(np.copy(start))
    ps, read = wrap(p), wb.jit(lambda x: x * p)
    state = optim.setup(RULE, ps)
    close(read(1.0), 8)
    for _ in range(2):
        optim.update_(state, ps, wrap(wb.gradient(lambda: np.sum(p**2), wb.Params([p]))[p]))
    assert wb.tree_leaves(ps)[0] is p
    close([p.value, read(1.0)], 2)


@pytest.mark.parametrize("twin", [lambda p: p, lambda p: p.value, lambda p: wb.Param(p.value)])
def test_a_param_is_tied_by_its_array(twin):
    p = wb.Param(np.ones(1))
    ps, grads = [p, twin(p)], [np.ones(1), 2 * np.ones(1)]
    state = optim.setup(RULE, ps)
    a, b = optim.update(state, ps, grads)[1]
    assert a is b and a[0] == 0.25 and p[0] == 1
    optim.update_(state, ps, grads)
    assert p[0] == 0.25


def test_views_are_written_only_if_they_are_apart():
    w = np.ones(4)
    ps = [w[:3], w[2:]]
    with pytest.raises(ValueError, match=r"ps\[0\] and ps\[1\] share memory"):
        optim.update_(optim.setup(RULE, ps), ps, [np.ones(3), np.ones(2)])
    ps = [w[::2], w[1::2]]
    optim.update_(optim.setup(RULE, ps), ps, [np.ones(2), 2 * np.ones(2)])
    close(w, [0.75, 0.5, 0.75, 0.5])


def test_a_pure_update_warns_before_it_unties():
    w = np.ones(1)
    with pytest.warns(UserWarning, match="are one array"):
        optim.update(optim.setup(RULE, [w, w.copy()]), [w, w], [w, w])


def test_the_gradients_may_be_a_duplicated():
    def loss(w):
        return np.sum(w**2)

    d = wb.Duplicated(np.array([8.0]))
    state = optim.setup(RULE, d)
    optim.update_(state, d, wb.grad(lambda d: loss(d.val))(d))
    close(d.val, 4)
    for ps, expected in ((d, 2), (d.val, 1)):
        wb.gradient(loss, d)
        optim.update_(state, ps, d)
        close(d.val, expected)
    with pytest.raises(TypeError, match="either half"):
        optim.update_(state, d, wb.Duplicated(np.ones(1)))


def test_structures_are_outlined_as_python_would_write_them():
    state = optim.setup(RULE, {"a": Holder(1.0), "b": (1.0,)})
    with pytest.raises(ValueError, match=r"\{'a': Holder\(w=Slot\), 'b': \(Slot,\)\}, .* \[\*\]"):
        optim.update(state, [1.0], [1.0])


def test_a_bad_setting_is_reported_at_the_users_line():
    with pytest.raises(TypeError, match=r"(?s)test_in_place\.py.*beta1=0\.9, beta2"):
        optim.Adam(0.1, (0.9, 0.99))
