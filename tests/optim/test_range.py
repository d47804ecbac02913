"""Rules take gradients of any size that their dtype can hold."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import workbench as wb
from workbench import optim

UPDATES = {"eager": optim.update, "in place": optim.update_, "jit": wb.jit(optim.update)}


def exact_steps(rule, gradients):
    """The textbook's formulas for one entry, in numbers that cannot overflow."""
    m = v = mpmath.mpf(0)
    for t, g in enumerate(map(mpmath.mpf, gradients.tolist()), 1):
        if isinstance(rule, optim.Adam):
            m = rule.beta1 * m + (1 - rule.beta1) * g
            v = rule.beta2 * v + (1 - rule.beta2) * g**2
            top, squares = m / (1 - rule.beta1**t), v / (1 - rule.beta2**t)
        else:
            v = rule.rho * v + (1 - rule.rho) * g**2 if hasattr(rule, "rho") else v + g**2
            top, squares = g, v
        yield float(rule.lr * top / (mpmath.sqrt(squares) + rule.eps))


def gradients_of_all_sizes(dtype):
    """A column for each entry: steady ones, a spike that decays, and a rise from 0."""
    info = np.finfo(dtype)
    sizes = [info.max / 8, info.max**0.55, info.max**0.38, 1, info.tiny**0.55, info.tiny * 1e4, 0]
    steady = np.outer([1, -0.5, 0.25, 1, 1, -1], sizes)
    spikes = np.vstack([sizes, np.ones((5, len(sizes)))])
    return np.hstack([steady, spikes, spikes[::-1], np.outer([0, 0, 1, 0, 0, 1], sizes)]).astype(
        dtype
    )


@pytest.mark.parametrize("how", UPDATES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("eps", [1e-8, 1e-300])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [(optim.Adam, {}), (optim.RMSProp, {}), (optim.RMSProp, {"rho": 0}), (optim.AdaGrad, {})],
)
def test_steps_follow_the_formulas(kind, settings, eps, dtype, how):
    rule, gradients = kind(2.0, eps=eps, **settings), gradients_of_all_sizes(dtype)
    state, steps = optim.setup(rule, gradients[0]), []
    for gradient in gradients:
        state, p = UPDATES[how](state, np.zeros_like(gradient), gradient)
        steps.append(-p)
    expected = np.transpose([list(exact_steps(rule, column)) for column in gradients.T])
    info = np.finfo(dtype)
    assert p.dtype == state.moments[-1].dtype == dtype
    assert_allclose(steps, expected, rtol=50 * info.eps, atol=info.tiny)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_run_with_huge_gradients_goes_on_from_a_checkpoint(compiled, tmp_path):
    def objective(model, ps, st, slope):
        return np.sum(ps * slope), st, {}

    ts = wb.TrainState(None, np.zeros(2, np.float32), {}, optim.Adam(0.1))
    data, backend = [np.float32([1e30, -1])], wb.AutoReverse(compile=compiled)
    wb.save(tmp_path / "run", wb.fit(objective, ts, data, until=2, backend=backend))
    run = wb.fit(objective, wb.load(tmp_path / "run", like=ts), data, until=5, backend=backend)
    assert_allclose(run.state.parameters, [-0.5, 0.5], rtol=1e-5)


@pytest.mark.parametrize("update", [optim.update, UPDATES["jit"]])
def test_a_moment_that_holds_a_huge_square_goes_on(update):
    """As one in a checkpoint can, from before a moment could hold a root."""
    p = np.zeros(1, np.float32)
    state = wb.tree_map(
        lambda leaf: np.float32([1.6e37]) if np.ndim(leaf) else leaf,
        optim.setup(optim.AdaGrad(1.0), p),
    )
    assert_allclose(update(state, p, np.float32([3e18]))[1], -0.6, rtol=1e-6)


@pytest.mark.parametrize("transform", [lambda f: f, wb.jit])
def test_a_step_from_huge_gradients_has_its_slope(transform):
    def end(second):
        state, p = optim.update(optim.setup(optim.AdaGrad(1.0), 0.0), 0.0, 4e200)
        return optim.update(state, p, second)[1]

    assert_allclose(transform(wb.grad(end))(3e200), -16 / 125 * 1e-200)


@pytest.mark.parametrize("how", UPDATES)
@pytest.mark.parametrize(
    ("dtype", "size", "limit"),
    [
        (np.float32, 8e37, 1e-10),
        (np.float32, 1e-33, 1e-35),
        (np.float64, 4e307, 1e-30),
        (np.float64, 1e-200, 1e-210),
    ],
)
def test_clipping_gives_the_limit_at_any_size(dtype, size, limit, how):
    p, gradient = np.zeros(2, dtype), np.array([3 * size, -4 * size], dtype)
    moved = UPDATES[how](optim.setup(optim.ClipNorm(limit), p), p, gradient)[1]
    assert_allclose(moved, [-0.6 * limit, 0.8 * limit], rtol=10 * np.finfo(dtype).eps)
