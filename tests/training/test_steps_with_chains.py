"""Chains, schedules and frozen parts in a TrainState and its compiled step."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import workbench as wb
from workbench import optim
from workbench.core.trees import flatten, paths

WHOLE = optim.Chain(
    optim.AccumGrad(3),
    optim.ClipNorm(0.5),
    optim.AdamW(optim.warmup(optim.cosine_decay(0.1, 4), 1)),
)


def linear(model, ps, st, slopes):
    return sum(np.sum(p * slope) for p, slope in zip(ps, slopes, strict=True)), st, {}


def halves(backend, objective, batch, ts):
    grads, loss, stats, ts = wb.compute_gradients(backend, objective, batch, ts)
    return grads, loss, stats, wb.apply_gradients(ts, grads)


every_step = pytest.mark.parametrize("step", [wb.single_train_step, wb.single_train_step_, halves])


def test_the_paths_of_a_slot_stay_as_saved_files_have_them():
    state = optim.setup(optim.Chain(optim.AccumGrad(2), optim.Momentum()), np.ones(1))
    assert paths(flatten(state, exact=True)[1]) == [
        ".rule.rules[0].n",
        ".rule.rules[1].lr",
        ".rule.rules[1].momentum",
        ".count",
        ".moments[0]",
        ".moments[1]",
        ".tallies[0].held",
        ".tallies[0].released",
        ".frozen",
    ]


@pytest.mark.parametrize("stop", [1, 3, 5])
def test_a_run_goes_on_from_its_leaves_bit_for_bit(objective, network, cloud, stop):
    ts, like = (network.replace(optimizer=WHOLE) for _ in range(2))
    optim.freeze_(ts.optimizer_state[0]["bias"])
    ts = wb.adjust(ts, max_norm=0.25)
    half = wb.fit(objective, ts, cloud, until=stop).state
    rebuilt = flatten(like, exact=True)[1].unflatten(flatten(half, exact=True)[0])
    ends = [wb.fit(objective, each, cloud, until=12).state for each in (ts, rebuilt)]
    assert_equal(*map(wb.tree_leaves, ends))
    assert_equal(ends[0].parameters[0]["bias"], network.parameters[0]["bias"])
    assert ends[0].optimizer_state[1]["bias"].tallies == ((0, 4),)


def test_only_a_new_choice_of_frozen_parts_is_traced():
    calls = bytearray()

    def objective(*args):
        calls.append(0)
        return linear(*args)

    def trained(ts):
        return wb.fit(objective, ts, [[1.0, 2.0]], epochs=4).state

    ts = trained(wb.TrainState(None, [np.ones(2), np.ones(1)], {}, WHOLE))
    ts = trained(wb.adjust(ts, optim.step_decay(0.1, 0.5, 2), n=2, max_norm=9, weight_decay=0))
    assert len(calls) == 1
    optim.freeze_(ts.optimizer_state[0])
    ts = trained(ts)
    optim.thaw_(ts.optimizer_state)
    ts = trained(ts)
    assert len(calls) == 2
    assert [slot.count for slot in ts.optimizer_state] == [12, 16]


@every_step
def test_frozen_parts_stay_and_still_have_gradients(backend, step):
    w = np.ones(2)
    ts = wb.TrainState(None, [w, 1.0, np.ones(1), w, 1.0], {}, optim.Descent(0.5))
    optim.freeze_(ts.optimizer_state[:2])
    assert "parameters: 5, of which 3 frozen" in repr(ts)
    for _ in range(2):
        grads, _, _, ts = step(backend, linear, [1.0, 2.0, 3.0, 4.0, 5.0], wb.adjust(ts, 0.5))
    assert_equal(grads, [[1, 1], 2, [3], [4, 4], 5])
    assert_equal(ts.parameters, [[1, 1], 1, [-2], [1, 1], -4])
    assert ts.parameters[0] is ts.parameters[3]
    assert [slot.count for slot in ts.optimizer_state] == [0, 0, 2, 0, 2]


@every_step
def test_all_may_be_frozen(backend, step):
    ts = wb.TrainState(None, [np.ones(1)], {}, WHOLE)
    optim.freeze_(ts.optimizer_state)
    ts = step(backend, linear, [1.0], ts)[3]
    assert (ts.parameters, ts.step) == ([1], 1)


@every_step
def test_the_gradient_of_a_frozen_part_need_not_be_finite(backend, step):
    ts = wb.TrainState(None, [np.zeros(1), np.ones(1)], {}, optim.Descent(1))
    optim.freeze_(ts.optimizer_state[0])
    with np.errstate(divide="ignore"):
        ts = step(backend, lambda m, ps, st, _: (np.sum(np.sqrt(ps[0]) + ps[1]), st, {}), 0, ts)[3]
    assert ts.parameters == [0, 0]


def test_freezing_the_given_state_does_not_reach_a_run():
    ts = wb.TrainState(None, [np.zeros(1)], {}, optim.Descent(1))

    def freeze(run):
        optim.freeze_([ts.optimizer_state, run.state.optimizer_state])

    run = wb.fit(linear, ts, [[1.0]], epochs=3, callbacks=[freeze])
    assert (run.state.parameters, run.state.optimizer_state[0].count) == ([-3], 3)


@pytest.mark.parametrize(
    "rule",
    [
        *(getattr(optim, name)(0.0) for name in "Descent Momentum Nesterov RMSProp AdaGrad Adam AdamW Lion".split()),
        *(optim.Chain(link, optim.Descent()) for link in (optim.ClipGrad(), optim.ClipNorm(), optim.WeightDecay(), optim.AccumGrad(2))),
    ],
    ids=lambda rule: repr(rule)[:14],
)  # fmt: skip
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_no_rule_hides_a_gradient_that_is_not_finite(backend, rule, dtype):
    def objective(model, ps, st, slope):
        return np.sum(ps[0] + wb.hook(lambda cotangent: cotangent * slope, ps[1])), st, {}

    ts = wb.TrainState(None, [np.ones(1, dtype), np.ones(1, dtype)], {}, rule)
    for slope in (np.inf, np.nan):
        with pytest.raises(wb.NonFiniteLossError, match=rf"gradient of ps\[1\] holds {slope}"):
            wb.single_train_step(backend, objective, slope, ts)


def test_accumulated_batches_equal_one_large_batch(backend, objective, network):
    x = np.random.default_rng(0).normal(size=(12, 2))
    small, large = (wb.batches(x, x[:, :1], size=size, shuffle=False) for size in (4, 12))
    accumulating = network.replace(optimizer=optim.Chain(optim.AccumGrad(3), network.optimizer))
    found, expected = (
        wb.ravel(wb.fit(objective, ts, data, epochs=3, backend=backend).state.parameters)[0]
        for ts, data in ((accumulating, small), (network, large))
    )
    assert_allclose(found, expected, atol=1e-5)


def test_steps_under_scan_and_over_an_ensemble(backend):
    def steps(ts):
        def body(ts, slopes):
            return wb.single_train_step(backend, linear, slopes, ts)[3], 0

        return wb.scan(body, ts, [np.arange(7.0), np.ones(7)])[0].parameters

    members = [wb.TrainState(None, [np.ones(2), np.ones(1)], {}, WHOLE) for _ in range(2)]
    members[1] = wb.adjust(members[1], n=2)
    optim.freeze_(members[1].optimizer_state[0])
    together = wb.vmap(steps)(
        wb.tree_map(lambda *x: x[0] if callable(x[0]) else np.stack(x), *members)
    )
    for i, ts in enumerate(members):
        expected = np.hstack(
            wb.fit(linear, ts, [[float(k), 1.0] for k in range(7)]).state.parameters
        )
        assert_allclose([np.hstack(steps(ts)), np.hstack(together)[i]], [expected] * 2)


def test_parameters_that_hold_more_than_a_step_can_keep_are_refused(line):
    layer = wb.nn.BatchNorm(1)
    with pytest.raises(wb.WorkbenchError, match=r"TrainState\(m.model, m.ps, m.st, rule\)"):
        line.replace(parameters=wb.nn.StatefulLayer(layer, *wb.nn.setup(0, layer)))
    with pytest.raises(wb.WorkbenchError, match=r"wb\.train"):
        wb.TrainState(None, wb.Duplicated(np.ones(1)), {}, WHOLE)
