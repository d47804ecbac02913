import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_equal

import workbench as wb
from workbench import optim

HALF = optim.Descent(0.5)
UPDATES = [optim.update, optim.update_, wb.jit(optim.update)]


def rebuilt(state):
    return wb.tree_map(lambda leaf: leaf, state)


def moves(state, ps, update=optim.update):
    """Which leaves one update changes."""
    new = update(copy.deepcopy(state), copy.deepcopy(ps), wb.tree_map(np.ones_like, ps))[1]
    return wb.tree_map(lambda a, b: bool(np.any(a != b)), ps, new)


@pytest.mark.parametrize("update", UPDATES)
def test_a_frozen_part_goes_on_later_as_if_no_time_had_passed(rule, update):
    ps, grads = [{"w": np.ones(2)}, np.ones(1)], [{"w": np.full(2, 0.1)}, np.full(1, 0.1)]
    state, ps = update(optim.setup(rule, ps), ps, grads)
    expected = optim.update(state[0], ps[0], grads[0])[1]
    part = state[0]
    assert optim.freeze_(part) is part
    before = copy.deepcopy(wb.tree_leaves((state[0], ps[0])))
    for _ in range(3):
        state, ps = update(state, ps, grads)
    assert_equal(wb.tree_leaves((state[0], ps[0])), before)
    assert state[1].count == 4
    optim.thaw_(state)
    assert_equal(update(state, ps, grads)[1][0], expected)


@pytest.mark.parametrize(
    "change",
    [
        lambda state: optim.adjust(state, 0.1),
        lambda state: optim.adjust_(state, 0.1),
        lambda state: pickle.loads(pickle.dumps(state)),
        copy.deepcopy,
        rebuilt,
    ],
)
def test_the_flag_is_kept(change):
    state = optim.setup(HALF, [1.0, 1.0])
    optim.freeze_(state[0])
    assert moves(change(state), [1.0, 1.0]) == [False, True]


def test_a_new_state_does_not_share_its_flags_with_the_old():
    state = optim.setup(HALF, [1.0, 1.0])
    optim.freeze_(state[0])
    for new in (optim.update(state, [1.0, 1.0], [1.0, None])[0], optim.adjust(state, 0.1)):
        optim.thaw_(new[0])
        optim.freeze_(new[1])
        assert moves(state, [1.0, 1.0]) == [False, True]


@pytest.mark.parametrize("update", UPDATES)
@pytest.mark.parametrize("prepare", [lambda state: state, rebuilt])
@pytest.mark.parametrize("place", [0, 1])
def test_one_place_freezes_a_tied_array(update, prepare, place):
    ps = [np.ones(1)] * 2 + [np.ones(1)]
    state = prepare(optim.setup(HALF, ps))
    optim.freeze_(state[place])
    assert moves(state, ps, update) == [False, False, True]


def test_one_place_thaws_a_tied_array_or_says_why_not():
    ps = [np.ones(1)] * 2 + [np.ones(1)]
    state = optim.freeze_(optim.setup(HALF, ps))
    apart = rebuilt(state)
    optim.thaw_(state[1])
    assert moves(state, ps) == [True, True, False]
    for call in (optim.thaw_, lambda part: optim.adjust_(part, 0.1)):
        with pytest.raises(wb.WorkbenchError, match=r"ps\[0\] and ps\[1\] are one array"):
            call(apart[1])
    together = optim.update(apart, ps, ps)[0]
    optim.thaw_(together[1])
    optim.thaw_(apart[:2])
    assert moves(apart, ps) == moves(together, ps) == [True, True, False]


def test_a_frozen_array_may_be_read_only():
    ps = [np.broadcast_to(1.0, 2), np.ones(2)]
    state = optim.setup(HALF, ps)
    optim.freeze_(state[0])
    assert_equal(optim.update_(state, ps, ps)[1], [[1, 1], [0.5, 0.5]])


def test_a_jitted_function_that_captures_the_state_sees_it():
    state = optim.setup(HALF, 1.0)
    step = wb.jit(lambda g: optim.update(state, 1.0, g)[1])
    assert step(1.0) == 0.5
    optim.freeze_(state)
    assert step(1.0) == 1


@pytest.mark.parametrize(
    ("thing", "words"),
    [
        ([np.ones(1)], "not an optimiser's state"),
        (wb.TrainState(None, 1.0, {}, HALF), "pass its .optimizer_state"),
    ],
)
def test_only_a_state_can_be_frozen(thing, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        optim.freeze_(thing)
