"""`update` under each transform, for each rule."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import workbench as wb
from workbench import optim

PS = [np.array([0.5, -1.2]), np.array(0.8)]
TARGETS = np.array([[1.0, 2.0], [-0.37, 0.1], [0.23, -2.0], [0.9, 0.41]])


def task_loss(ps, target):
    return np.sum((np.sin(ps[0]) * ps[1] - target) ** 2)


def adapted(state, ps, targets=TARGETS):
    for target in targets:
        state, ps = optim.update(state, ps, wb.grad(task_loss)(ps, target))
    return state, ps


def meta_loss(rule, ps):
    return task_loss(adapted(optim.setup(rule, ps), ps)[1], 0.3)


def differences(f, tree):
    """Central differences in each float of a tree. A whole number has slope 0."""
    vector, unravel = wb.ravel(wb.tree_map(lambda x: None if type(x) is int else x, tree))

    def at(vector):
        return f(wb.tree_map(lambda old, new: old if new is None else new, tree, unravel(vector)))

    return [(at(vector + h) - at(vector - h)) / 2e-6 for h in 1e-6 * np.eye(vector.size)]


@pytest.mark.parametrize("derivative", [wb.grad, wb.jacfwd, lambda f: wb.jit(wb.grad(f))])
def test_derivatives_in_parameters_and_settings(rule, derivative):
    def f(both):
        return meta_loss(*both)

    found = derivative(f)((rule, PS))
    found = wb.tree_map(lambda x, slope: None if type(x) is int else slope, (rule, PS), found)
    expected = differences(f, (rule, PS))
    assert expected.count(0) == (2 if isinstance(rule, optim.Lion) else 0)  # Its betas set a sign.
    assert_allclose(wb.ravel(found)[0], expected, rtol=1e-5, atol=1e-9)


def test_second_derivatives_in_the_gradients(rule):
    def end(grads):
        state, p = optim.setup(rule, PS[0]), PS[0]
        for grad in grads:
            state, p = optim.update(state, p, grad)
        return np.sum(p**2)

    slope = wb.grad(end)
    direction = np.cos(TARGETS)
    expected = (slope(TARGETS + 1e-6 * direction) - slope(TARGETS - 1e-6 * direction)) / 2e-6
    forward = wb.jvp(slope, (TARGETS,), (direction,))[1]
    (reverse,) = wb.vjp(slope, TARGETS)[1](direction)
    assert_allclose([forward, reverse], [expected] * 2, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("derivative", [wb.jacfwd, wb.jacrev])
def test_at_a_zero_gradient(rule, derivative, dtype):
    def end(grad, rule):
        p = np.ones(2, grad.dtype)
        state = optim.setup(rule, p)
        for _ in range(2):
            state, p = optim.update(state, p, grad)
        return p

    zero = np.zeros(2, dtype)
    slope, in_settings = derivative(end, (0, 1))(zero, rule)
    assert np.isfinite(wb.ravel(in_settings)[0]).all()
    assert np.isfinite(derivative(derivative(end))(zero, rule)).all()
    if isinstance(rule, optim.Lion):  # It jumps here, and is flat on both sides.
        assert not slope.any()
    else:
        expected = [(end(h, rule) - end(-h, rule)) / 2e-8 for h in 1e-8 * np.eye(2)]
        assert_allclose(slope, expected, rtol=1e-5)


def test_a_sweep_of_learning_rates(rule):
    def end(lr):
        return adapted(optim.adjust(optim.setup(rule, PS), lr), PS)[1][0]

    rates = np.array([0.0, 0.05, 0.3])
    assert_allclose(wb.vmap(end)(rates), [end(lr) for lr in rates], rtol=1e-12)


def test_stacked_states_that_differ_in_count_and_in_what_is_frozen(rule):
    starts = [adapted(optim.setup(rule, PS), PS, TARGETS[:n]) for n in (1, 2, 3)]
    optim.freeze_(starts[1][0][0])
    optim.freeze_(starts[2][0])
    stacked = wb.tree_map(lambda *leaves: np.stack(leaves), *starts)
    ends = wb.vmap(adapted)(*stacked)
    for i, start in enumerate(starts):
        expected = wb.tree_leaves(adapted(*start))
        for found, leaf in zip(wb.tree_leaves(ends), expected, strict=True):
            assert_allclose(found[i], leaf, rtol=1e-12)


def test_a_derivative_through_scan_with_a_frozen_part(rule):
    def start(lr):
        state = optim.adjust(optim.setup(rule, PS), lr)
        optim.freeze_(state[1])
        return state, PS

    def scanned(lr):
        end, _ = wb.scan(lambda carry, target: (adapted(*carry, [target]), 0), start(lr), TARGETS)
        return task_loss(end[1], 0.3)

    looped = wb.value_and_grad(lambda lr: task_loss(adapted(*start(lr))[1], 0.3))
    assert_allclose(wb.value_and_grad(scanned)(0.1), looped(0.1), rtol=1e-10)


@pytest.mark.parametrize("update", [optim.update, optim.update_, "compiled"])
def test_dtypes_are_kept(rule, update):
    update = wb.jit(optim.update) if update == "compiled" else update
    ps = [np.ones(2, "f4"), np.ones(2), np.array(1, "f4"), np.float32(1), np.ones((0, 2))]
    state = optim.setup(rule, ps)
    for _ in range(2):
        before = [np.result_type(leaf) for leaf in wb.tree_leaves((state, ps))]
        state, ps = update(state, ps, [np.ones(2), np.ones(2, "f4"), 1.0, 1, np.ones((0, 2))])
        assert [np.result_type(leaf) for leaf in wb.tree_leaves((state, ps))] == before


def test_no_traced_value_is_written_in_place(rule):
    p = np.ones(2)
    ts = wb.TrainState(None, p, {}, rule)
    for write in (
        lambda g: optim.update_(ts.optimizer_state, p, g),
        lambda g: wb.apply_gradients_(ts, g),
    ):
        with pytest.raises(wb.WorkbenchError, match="in place under a transform"):
            wb.jacfwd(write)(p)
    assert (ts.optimizer_state.count, list(p)) == (0, [1, 1])


def test_update_is_pure_and_its_results_are_its_own(rule):
    arguments = optim.setup(rule, PS), PS, [np.ones(2), np.array(1.0)]
    before = copy.deepcopy(wb.tree_leaves(arguments))
    state, ps = optim.update(*arguments)
    for _ in range(2):
        optim.update_(state, ps, arguments[2])
    assert_equal(wb.tree_leaves(arguments), before)
