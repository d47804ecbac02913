import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import workbench as wb
from workbench import optim
from workbench.optim import AccumGrad, Adam, Chain, ClipGrad, ClipNorm, Descent, WeightDecay

eager_and_compiled = pytest.mark.parametrize("update", [optim.update, wb.jit(optim.update)])


def path(state, p, gradients, update=optim.update):
    points = []
    for gradient in gradients:
        state, p = update(state, p, gradient)
        points.append(p)
    return state, points


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (Chain(WeightDecay(0.25), Descent(0.5)), 8 - 0.5 * (6 + 2)),
        (Chain(Descent(0.5), WeightDecay(0.25)), 8 - (3 + 2)),
        (Chain(ClipGrad(1), Descent(0.5)), 8 - 0.5),
        (Chain(Descent(0.5), ClipGrad(1)), 8 - 1),
        (Chain(Descent(0.5), Descent(0.5)), 8 - 1.5),
        (ClipGrad(2), 8 - 2),
    ],
)
def test_each_rule_gets_the_step_of_the_one_before(rule, expected):
    assert optim.update(optim.setup(rule, 8.0), 8.0, 6.0)[1] == expected


def test_chains_are_values_and_nest():
    rule = Chain(Chain(ClipNorm(1), AccumGrad(2.0)), Descent())
    assert repr(rule) == "Chain(ClipNorm(max_norm=1.0), AccumGrad(n=2), Descent(lr=0.1))"
    assert {rule} == {Chain(*rule.rules), pickle.loads(pickle.dumps(rule))}


def test_adjust_reaches_each_rule_that_has_the_setting():
    state = optim.setup(Chain(WeightDecay(), ClipNorm(), optim.AdamW()), 1.0)
    new = optim.adjust(state, lr=0.5, max_norm=2, weight_decay=0.25)
    assert new.rule == Chain(WeightDecay(0.25), ClipNorm(2), optim.AdamW(0.5, weight_decay=0.25))


HALVING = Descent(optim.exponential_decay(1, 0.5))


@pytest.mark.parametrize(
    ("links", "updates", "rate"),
    [
        ([ClipNorm(), HALVING, Descent(3)], 2, 0.25),
        ([AccumGrad(2), HALVING], 3, 0.5),
        ([HALVING, AccumGrad(2)], 3, 0.125),
        ([ClipNorm()], 0, None),
    ],
)
def test_the_rate_in_force(links, updates, rate):
    state = optim.setup(Chain(*links), 1.0)
    for _ in range(updates):
        state, _ = optim.update(state, 1.0, 1.0)
    assert state.learning_rate() == rate


@eager_and_compiled
def test_the_norm_counts_a_tied_array_once_and_leaves_out_what_does_not_move(update):
    w = np.zeros(1)
    ps = {"a": w, "b": w, "c": np.zeros(1, "f4"), "frozen": 0.0, "none": 0.0, "other": 0.0}
    state = optim.setup(Chain(ClipNorm(1), Descent(1)), ps)
    state["other"] = optim.setup(Descent(1), 0.0)
    optim.freeze_(state["frozen"])
    grads = {"a": w + 1, "b": w + 2, "c": w + 4, "frozen": np.inf, "none": None, "other": 9.0}
    new = np.hstack(wb.tree_leaves(update(state, ps, grads)[1]))
    assert_allclose(new, [-0.6, -0.6, -0.8, 0, 0, -9])


@eager_and_compiled
@pytest.mark.parametrize(("dtype", "size"), [("f4", 1e25), ("f4", 8e37), ("f8", 4e307)])
def test_the_norm_does_not_overflow(update, dtype, size):
    ps = [np.zeros(1, dtype), np.zeros(1, dtype)]
    grads = [np.full(1, 3 * size, dtype), np.full(1, 4 * size, dtype)]
    assert_allclose(update(optim.setup(ClipNorm(1), ps), ps, grads)[1], [[-0.6], [-0.8]], rtol=1e-6)


@eager_and_compiled
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("size", [0, 1e-30, 0.1])
def test_a_short_gradient_is_left_exactly_as_it_is(update, dtype, size):
    p, grad = np.zeros(2, dtype), np.array([3 * size, 4 * size], dtype)
    assert_equal(update(optim.setup(ClipNorm(1), p), p, grad)[1], -grad)


@eager_and_compiled
def test_what_follows_an_accumulator_rests_between_releases(update):
    inner = Chain(WeightDecay(0.1), optim.AdamW(optim.exponential_decay(0.1, 0.5)), WeightDecay())
    gradients, p = np.random.default_rng(0).normal(size=(3, 4, 2)), np.ones(2)
    end, points = path(optim.setup(Chain(AccumGrad(4), inner), p), p, np.vstack(gradients), update)
    plain, expected = path(optim.setup(inner, p), p, gradients.mean(1))
    assert_allclose(points[3::4], expected, rtol=1e-12)
    assert_allclose(end.moments[1:], plain.moments, rtol=1e-12)
    assert_equal(points[:11], np.repeat([p, points[3], points[7]], [3, 4, 4], axis=0))
    assert (end.count, end.tallies) == (12, ((0, 3),))


@eager_and_compiled
def test_what_comes_before_an_accumulator_goes_on(update):
    state = optim.setup(Chain(Descent(lambda count: count + 1), AccumGrad(2)), 0.0)
    assert path(state, 0.0, [1.0] * 4, update)[1] == [0, -1.5, -1.5, -5]


@eager_and_compiled
def test_two_accumulators_multiply(update):
    state = optim.setup(Chain(AccumGrad(2), AccumGrad(2), Descent(lambda count: count + 1)), 0.0)
    assert path(state, 0.0, np.arange(8.0), update)[1] == [0] * 3 + [-1.5] * 4 + [-12.5]


@pytest.mark.parametrize(("n", "expected"), [(2, [-3, -3, -11]), (5, [0, -4, -4])])
def test_a_new_n_loses_no_gradient(n, expected):
    state, _ = path(optim.setup(Chain(AccumGrad(4), Descent(1)), 0.0), 0.0, [1.0, 2.0, 3.0])
    state = optim.adjust(state, n=n)
    assert "held=3" in repr(state)
    assert path(state, 0.0, [6.0, 8.0, 8.0])[1] == expected
    ts = wb.TrainState(None, 0.0, {}, state.rule).replace(optimizer_state=state)
    run = wb.fit(lambda model, p, st, g: (p * g, st, {}), ts, [6.0, 8.0, 8.0])
    assert run.state.parameters == expected[-1]
    assert run.state.optimizer_state.tallies == path(state, 0.0, [1.0] * 3)[0].tallies


def test_accumulation_takes_a_const():
    state = optim.setup(Chain(AccumGrad(wb.Const(2)), Descent(1.0)), 0.0)
    state, p = optim.update(state, 0.0, 1.0)
    assert (p, optim.update(state, p, 5.0)[1]) == (0.0, -3.0)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: Chain(), "no rules"),
        (lambda: Chain([Adam()]), "Argument 0 of wb.optim.Chain is a list"),
        (lambda: Chain(ClipNorm(), Adam), "Argument 1 .* the class Adam"),
        (lambda: Chain(wb.nn.Dense(1, 1)), "is a Dense"),
        (lambda: ClipNorm(0), "max_norm is 0"),
        (lambda: ClipGrad(-1), "max_value is -1"),
        (lambda: WeightDecay(-0.1), "weight_decay is -0.1"),
        (lambda: AccumGrad(0), "n is 0"),
        (lambda: AccumGrad(2.5), "n is 2.5"),
        (lambda: optim.adjust(optim.setup(Chain(ClipNorm()), 1.0), 1), "no setting 'lr'"),
        (lambda: optim.adjust(optim.setup(Chain(Adam()), 1.0), rules=()), "no setting 'rules'"),
        (lambda: optim.adjust(optim.setup(Chain(Adam()), 1.0), eps=0), "eps is 0"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        mistake()
