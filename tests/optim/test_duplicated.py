"""Parameters that are a Duplicated or a StatefulLayer."""

import numpy as np
import pytest
from numpy.testing import assert_equal

import workbench as wb
from workbench import optim

HALF = optim.Descent(0.5)
both_updates = pytest.mark.parametrize("update", [optim.update, optim.update_])


def counting(x, ps, st):
    return ps[0] * x + ps[1], {"calls": st["calls"] + 1}


@pytest.fixture
def m():
    return wb.nn.StatefulLayer(counting, [np.ones(1), np.zeros(1)], {"calls": np.zeros(())})


def loss(m):
    return np.sum(m(4.0))


@pytest.mark.parametrize("update", [optim.update, optim.update_, wb.jit(optim.update)])
def test_a_stateful_layer(m, update):
    state = optim.setup(HALF, m)
    for _ in range(2):
        state, m = update(state, m, wb.gradient(loss, m)[0])
    assert_equal((m.ps, m.st), ([[-3], [-1]], {"calls": 2}))
    assert (state.ps[0].count, state.st) == (2, None)


def test_a_part_of_the_state_serves_a_part_of_the_layer(m):
    state = optim.setup(HALF, m)
    assert "Slot(Descent(lr=0.5), count=0)" in repr(state)
    optim.update_(state.ps[0], m.ps[0], np.ones(1))
    optim.freeze_(state.ps[0])
    optim.adjust_(state.ps[1], 2)
    optim.update_(state, m, wb.gradient(loss, m)[0])
    assert_equal(m.ps, [[0.5], [-2]])


@both_updates
def test_a_duplicated_brings_its_gradient(m, update):
    d = old = wb.Duplicated(m)
    state = optim.setup(HALF, d)
    optim.freeze_(state.ps[1])
    for _ in range(2):
        wb.gradient(loss, d)
        state, d = update(state, d)
    assert_equal((d.val.ps, d.dval.ps, d.val.st), ([[-3], [0]], [[4], [1]], {"calls": 2}))
    assert (d is old, m.ps[0]) == ((True, -3) if update is optim.update_ else (False, 1))


@both_updates
def test_gradients_that_are_given_come_before_the_shadow(update):
    d = wb.Duplicated({"w": np.ones(1), "b": 1.0})
    state = optim.setup(HALF, d.val)
    assert update(state, d, {"w": np.ones(1), "b": 4.0})[1].val == {"w": 0.5, "b": -1}


@both_updates
def test_several_in_one_tree_with_a_tie(update):
    w = np.zeros(1)
    pair = [wb.Duplicated([w]), wb.Duplicated([w]), "name"]
    state = optim.setup(HALF, pair)
    wb.gradient(lambda pair: np.sum(pair[0][0] + 3 * pair[1][0]), pair)
    first, second, _ = update(state, pair)[1]
    assert first.val[0] is second.val[0]
    assert first.val[0] == -2


def test_no_gradient_is_left_out_in_silence():
    mixed = [wb.Duplicated(np.ones(1)), 1.0]
    state = optim.setup(HALF, mixed)
    with pytest.raises(wb.WorkbenchError, match=r"ps\[1\] has no shadow"):
        optim.update(state, mixed)
    with pytest.raises(wb.WorkbenchError, match="got no gradients"):
        optim.update_(state[0], np.ones(1))
    with pytest.raises(wb.WorkbenchError, match=r"ps\[1\] is a number beside"):
        optim.update_(state, mixed, [np.ones(1), 1.0])
    assert mixed[0].val == 1
