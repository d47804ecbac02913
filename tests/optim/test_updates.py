import copy
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import workbench as wb
from workbench import optim

HALF = optim.Descent(0.5)
both_updates = pytest.mark.parametrize("update", [optim.update, optim.update_])


@dataclass
class Line:
    slope: np.ndarray
    offset: float
    name: str


def numbers(tree):
    return [leaf for leaf in wb.tree_leaves(tree) if not callable(leaf)]


def ones_like(tree):
    return wb.tree_map(np.ones_like, tree)


def test_update_changes_no_argument():
    ps = [np.ones(2)]
    state = optim.setup(optim.Adam(), ps)
    before = copy.deepcopy(wb.tree_leaves((state, ps)))
    new, _ = optim.update(state, ps, ones_like(ps))
    assert_equal(wb.tree_leaves((state, ps)), before)
    assert (state[0].count, new[0].count) == (0, 1)


@both_updates
def test_what_is_not_trained_passes_through(update):
    key, mask, three = wb.random.key(0), np.array([True]), wb.Const(3)
    ps = [Line(np.ones(2), 2.0, "a"), np.tanh, None, key, mask, three]
    grads = wb.grad(lambda ps: np.sum(ps[0].slope) + 2 * ps[0].offset)(ps)
    state, new = update(optim.setup(HALF, ps), ps, grads)
    assert_array_equal(new[0].slope, [0.5, 0.5])
    assert (new[0].offset, new[0].name) == (1.0, "a")
    assert all(a is b for a, b in zip(new[1:], [np.tanh, None, key, mask, three], strict=True))
    assert state[1:] == [None] * 5


def test_integers_are_not_left_out_in_silence():
    ps = {"w": 1.0, "b": 0}
    with pytest.warns(UserWarning, match=r"ps\['b'\] holds integers") as caught:
        state = optim.setup(HALF, ps)
    assert caught[0].filename == __file__
    assert optim.update(state, ps, {"w": 1.0, "b": 1.0})[1] == {"w": 0.5, "b": 0}


@both_updates
def test_none_leaves_a_subtree_and_its_moments_alone(update):
    ps = [{"a": np.ones(1), "b": np.ones(1)}, np.ones(1), np.ones(1)]
    state, ps = update(optim.setup(optim.Adam(0.5), ps), ps, [None, None, np.ones(1)])
    assert_allclose(np.ravel(wb.tree_leaves(ps)), [1, 1, 1, 0.5])
    assert [slot.count for slot in (state[0]["a"], *state[1:])] == [0, 0, 1]


@both_updates
@pytest.mark.parametrize("rule", [HALF, optim.Adam(lambda step: np.float64(0.5))])
def test_dtypes_and_kinds_are_kept(update, rule):
    ps = [np.ones(2, "f4"), np.ones(2), np.array(1, "f4"), np.float32(1), 1.0]
    state = optim.setup(rule, ps)
    before = [(type(leaf), np.result_type(leaf)) for leaf in numbers((state, ps))]
    state, ps = update(state, ps, [np.ones(2), np.ones(2, "f4"), 1.0, 1, np.float32(1)])
    assert [(type(leaf), np.result_type(leaf)) for leaf in numbers((state, ps))] == before
    assert_allclose(np.hstack(ps), 0.5, rtol=1e-6)


@both_updates
def test_a_part_of_the_state_serves_that_part_of_the_parameters(update):
    ps = [{"w": np.ones(1)}, {"w": np.ones(2)}]
    state = optim.setup(HALF, ps)
    assert_equal(update(state[1], ps[1], ones_like(ps[1]))[1], {"w": [0.5, 0.5]})


@both_updates
def test_tied_arrays_get_one_update_with_the_summed_gradient(update):
    w = np.zeros(2)
    ps = {"encoder": w, "decoder": w, "equal": w.copy()}
    state = optim.setup(optim.Adam(0.1), ps)
    assert "ps['decoder'] is ps['encoder']" in repr(state)
    grads = {"encoder": np.array([3.0, 1]), "decoder": np.array([-1.0, -2]), "equal": -np.ones(2)}
    state, ps = update(state, ps, grads)
    assert ps["encoder"] is ps["decoder"]
    assert_allclose([ps["encoder"], ps["equal"]], [[-0.1, 0.1], [0.1, 0.1]])
    assert state["encoder"].count == state["decoder"].count == 1


def test_ties_outlast_transforms_and_stay_within_their_own_state():
    pairs = [[np.zeros(1)] * 2, [np.ones(1)] * 2]
    state, ps = [optim.setup(HALF, pair) for pair in pairs], pairs
    for _ in range(2):
        state, ps = wb.jit(optim.update)(state, ps, ones_like(ps))
    assert_array_equal(np.ravel(ps), [-2, -2, -1, -1])


def test_one_number_in_two_places_is_no_tie():
    ps = [1.0] * 2
    assert optim.update(optim.setup(HALF, ps), ps, [1.0, 2.0])[1] == [0.5, 0.0]


def test_update_in_place_reaches_arrays_numbers_and_the_state():
    w = np.ones(2)
    ps = {"w": w, "b": 1.0}
    state = optim.setup(HALF, ps)
    returned = optim.update_(state, ps, {"w": w, "b": 1.0})
    assert returned[0] is state and returned[1] is ps and ps["w"] is w
    assert (list(w), ps["b"], state["w"].count) == ([0.5, 0.5], 0.5, 1)


def test_a_jitted_function_sees_an_update_in_place():
    ps = [np.ones(1)]
    f = wb.jit(lambda x: x * ps[0])
    assert f(2.0) == 2
    optim.update_(optim.setup(HALF, ps), ps, ones_like(ps))
    assert f(2.0) == 1


def test_a_refused_write_changes_nothing():
    ps = [np.ones(1), np.ones(1)]
    ps[1].flags.writeable = False
    state = optim.setup(HALF, ps)
    with pytest.raises(wb.WorkbenchError, match=r"ps\[1\] is read-only"):
        optim.update_(state, ps, ones_like(ps))
    assert (ps[0], state[0].count) == (1, 0)


def test_an_interrupt_waits_for_the_last_write():
    interrupts = [KeyboardInterrupt(), KeyboardInterrupt()]

    class Interrupted(np.ndarray):
        def __setitem__(self, key, value):
            if interrupts:
                raise interrupts.pop()
            super().__setitem__(key, value)

    ps = [np.ones(1), np.ones(1).view(Interrupted), np.ones(1)]
    state = optim.setup(HALF, ps)
    with pytest.raises(KeyboardInterrupt):
        optim.update_(state, ps, [np.ones(1)] * 3)
    assert [p[0] for p in ps] == [0.5] * 3
    assert [slot.count for slot in state] == [1] * 3


def test_adjust_keeps_the_moments():
    p = np.zeros(1)
    state, p = optim.update(optim.setup(optim.Adam(0.1), p), p, np.ones(1))
    faster = optim.adjust(state, lr=0.7)
    assert state.rule.lr == 0.1
    # After the gradients 1 and 0, the corrected moments are 0.09 / 0.19 and 0.999 / 1.999.
    expected = -0.1 - 0.7 * (0.09 / 0.19) / np.sqrt(0.999 / 1.999)
    assert_allclose(optim.update(faster, p, np.zeros(1))[1], expected, rtol=1e-6)


def test_adjust_in_place_on_a_part_and_over_mixed_rules():
    state = [optim.setup(HALF, [np.ones(1)]), optim.setup(optim.Adam(), np.ones(1))]
    optim.adjust_(state[0], 0.25)
    assert optim.adjust_(state, beta1=0.5) is state
    assert (state[0][0].rule, state[1].rule) == (optim.Descent(0.25), optim.Adam(beta1=0.5))
    with pytest.raises(wb.WorkbenchError, match="beta1 is 2"):
        optim.adjust_(state, lr=1, beta1=2)
    assert state[0][0].rule.lr == 0.25


W = np.ones(2)
ONE, TIED = optim.setup(optim.Adam(), [W]), optim.setup(HALF, [W, W])


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: optim.setup(optim.Adam, W), "the class Adam"),
        (lambda: optim.setup([W], HALF), r"setup\(rule, ps\)"),
        (lambda: optim.setup(HALF, [object()]), r"ps\[0\] is a object"),
        (lambda: optim.update(optim.setup(HALF, W), W, W * 1j), "grads is complex, but ps is real"),
        (lambda: optim.update(HALF, W, W), "bare rule"),
        (lambda: optim.update([W], ONE, [W]), "structure"),
        (lambda: optim.update(ONE, [W], ([W],)), "structure of the gradients"),
        (lambda: optim.update(ONE, [W], ["x"]), r"grads\[0\] is a str"),
        (lambda: optim.update(ONE, [W], [np.ones(1)]), r"grads\[0\] has shape \(1,\)"),
        (lambda: optim.update(ONE, [np.ones(3)], [np.ones(3)]), r"made for shape \(2,\)"),
        (lambda: optim.update([None], [W], [W]), "not made for"),
        (lambda: optim.update(TIED[0], W, W), "only a part"),
        (lambda: optim.update(TIED, [W, 2 * W], [W, W]), "now they differ"),
        (lambda: optim.update_(optim.setup(HALF, [W, +W]), [W, W], [W, W]), "were two"),
        (lambda: optim.update_(optim.setup(HALF, 1.0), 1.0, 1.0), "Make it an array"),
        (lambda: wb.jit(lambda g: optim.update_(ONE, [W], [g]))(W), "under a transform"),
        (lambda: optim.adjust(ONE, rate=1), "no setting 'rate'"),
        (lambda: optim.adjust(ONE), "nothing to change"),
        (lambda: optim.adjust(wb.TrainState(None, W, {}, HALF), 1), "wb.adjust"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*are one array")
def test_mistakes_are_named(mistake, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        mistake()
    assert_array_equal(W, [1, 1])
