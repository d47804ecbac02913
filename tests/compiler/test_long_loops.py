"""Python loops over elements and slices: writes in place, and the tapes of long graphs."""

import gc
import tracemalloc

import numpy as np
import pytest

import workbench as wb
import workbench.numpy as wnp

RNG = np.random.default_rng(0)


def elimination(xp, x):
    below, diagonal, right = xp.array(x.reshape(3, -1))
    diagonal += 4
    for i in range(1, 120):
        factor = below[i] / diagonal[i - 1]
        diagonal[i] -= factor * below[i - 1]
        right[i] -= factor * right[i - 1]
    return xp.sum(right**2 / diagonal)


def cholesky(xp, x):
    square = x.reshape(36, 36)
    a, lower = square @ square.T + xp.eye(36), xp.zeros((36, 36))
    for i in range(16):
        for j in range(i + 1):
            rest = a[i, j] - lower[i, :j] @ lower.T[:j, j]
            lower[i][j] = xp.sqrt(rest) if i == j else rest / lower[j, j]
    return xp.sum(lower**3)


def lu(xp, x):
    a = x.reshape(36, 36) + 40 * xp.eye(36)
    for _ in range(4):
        for k in range(35):
            a[k + 1 :, k] /= a[k, k]
            a[k + 1 :, k + 1 :] -= xp.outer(a[k + 1 :, k], a[k, k + 1 :])
    return xp.sum(xp.sin(a))


def overlapping(xp, x):
    y, kept = x.copy(), []
    for i in range(90):
        y[i + 1 : i + 6] = y[i : i + 5] * y[::-1][i]
        y[-i - 1], y[i] = y[i], y[-i - 1]
        kept.append(y[i - 3 : i + 1].copy() if i % 7 else y.copy())
        y[1:] = y[:-1] if i % 30 == 0 else y[1:]
    return sum(xp.sum(xp.cos(each)) for each in kept) + y @ x


def stencil(xp, x):
    grid = xp.zeros((72, 72))
    for step in range(150):
        grid[36, 36] += x[step]
        inner = grid[1:-1, 1:-1]
        grid[1:-1, 1:-1] += 0.2 * x[0] * (grid[2:, 1:-1] + grid[1:-1, :-2] - 2 * inner)
    return xp.sum(grid**2)


def computed_places(xp, x):
    y, places = x.copy(), (1000 * xp.abs(x[:150])).astype(int)
    for i in range(0, 150, 2):
        y[places[i]] += y[places[i + 1]] ** 2
        y[[i, i + 1, i]] = xp.tanh(y[places[i : i + 3 : 2][:1]] * y[[5, i, 7]])
    return y @ x


def pivoting(xp, x):
    a = x.reshape(36, 36).copy()
    for k in range(30):
        rows, columns = np.array([k, k + 3, k]), np.array([1, k, 1])
        a[[k, k + 1]] = a[[k + 1, k]]
        a[rows, columns] += xp.sin(a[columns, rows]) * a.reshape(-1)[k]
    return xp.sum(a**2 * x.reshape(36, 36))


def dynamic_programme(xp, x):
    table = xp.full((40, 40), 9.0)
    table[0, 0] = 0
    for i in range(12):
        for j in range(12):
            best = min(table[i, j], table[i, j + 1] + 0.01, table[i + 1, j] + 0.02)
            table[i + 1, j + 1] = best + (x[i] - x[-j - 1]) ** 2
    return table[12, 12]


def small_state(xp, x):
    w, state = x[:9].reshape(3, 3).astype(np.float32), x[9:12]
    for i in range(90):
        state = state + 0.1 * xp.tanh(w @ state) - xp.max(state) * xp.mean(w.T @ w) / 9
        if i % 30 == 0 and xp is wnp:
            state = wb.cond(state[0] > 0, lambda s: s * 1, lambda s: s + 0, state)
    return state @ state + xp.array([state[i % 3] * x[i] for i in range(40)]) @ x[:40]


PROGRAMS = [
    elimination, cholesky, lu, overlapping, stencil, computed_places, pivoting, dynamic_programme,
    small_state,
]  # fmt: skip


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_loop_of_writes_is_right_in_every_mode(program):
    x, v = RNG.uniform(-1, 1, (2, 36 * 36))
    given, h = x.copy(), 1e-4 if program is small_state else 1e-7

    def f(x):
        return program(wnp, x)

    value, gradient = wb.value_and_grad(f)(x)
    assert value == pytest.approx(program(np, x), rel=1e-12)
    slope = (program(np, x + h * v) - program(np, x - h * v)) / (2 * h)
    assert gradient @ v == pytest.approx(slope, rel=2e-3 if program is small_state else 1e-5)
    assert wb.jvp(f, (x,), (v,))[1] == pytest.approx(gradient @ v, rel=1e-5)

    compiled = wb.jit(wb.value_and_grad(f))
    first = compiled(x)
    assert first[0] == pytest.approx(value, rel=1e-6)
    np.testing.assert_allclose(first[1], gradient, atol=1e-5 * np.abs(gradient).max())
    compiled.optimize(x)
    np.testing.assert_array_equal(compiled(x)[1], first[1])
    np.testing.assert_array_equal(x, given)


@pytest.mark.parametrize("program", [elimination, overlapping, pivoting])
def test_second_derivatives_and_batches_of_such_loops(program):
    x, v = RNG.uniform(-1, 1, (2, 36 * 36))
    gradient = wb.grad(lambda x: program(wnp, x))
    both = wb.vmap(gradient)(np.stack([x + 1e-6 * v, x - 1e-6 * v]))
    expected = (both[0] - both[1]) / 2e-6
    for found in (wb.jvp(gradient, (x,), (v,))[1], wb.grad(lambda x: gradient(x) @ v)(x)):
        np.testing.assert_allclose(found, expected, atol=1e-6 * np.abs(expected).max())


def test_a_pullback_can_be_used_again_and_leaves_its_cotangent():
    def f(x):
        y = x.copy()
        for i in range(1, 5):
            y[i] = y[i - 1] * y[i]
        return y

    x, cotangent = RNG.uniform(size=(2, 2000))
    _, pullback = wb.vjp(f, x)
    first = pullback(given := cotangent.copy())
    np.testing.assert_array_equal(given, cotangent)
    np.testing.assert_array_equal(pullback(given), first)


@pytest.mark.parametrize("transform", [lambda f: f, wb.jit])
def test_the_tape_keeps_only_what_was_touched(transform):
    def f(x):
        y = x.copy()
        for i in range(1, 100):
            y[i] = y[i - 1 : i + 1] @ y[i : i + 2]
        return np.sum(y)

    x, gradient = RNG.uniform(size=200_000) / 2, transform(wb.grad(f))
    gradient(x[:200].copy())
    tracemalloc.start()
    try:
        gradient(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * x.nbytes


def test_a_bad_index_in_a_long_loop_names_its_line():
    def f(x, i):
        total = 0.0
        for k in range(600):
            total = total * 0.5 + x[i + k]
        return total

    compiled, x = wb.jit(f), RNG.uniform(size=600)
    assert compiled(x, np.int64(0)) == pytest.approx(f(x, 0))
    with pytest.raises(IndexError, match=r"(?s)index 600 is out of range.*x\[i \+ k\]"):
        compiled(x, np.int64(3))


def test_tracing_leaves_the_garbage_collector_as_it_was():
    before = gc.get_threshold()
    with pytest.raises(ZeroDivisionError):
        wb.jit(lambda x: wb.jit(np.sin)(x) + 1 / 0)(1.0)
    assert gc.get_threshold() == before


def _never_ends(x):
    while x[0] < 2:
        x = np.sin(x)
    return x[0]


@pytest.mark.parametrize("transform", [wb.grad, wb.jit, lambda f: wb.jit(wb.grad(f))])
def test_a_loop_that_would_fill_the_memory_is_refused(transform, monkeypatch):
    monkeypatch.setattr("workbench.core.memory.machine_memory", lambda: 1e6)
    monkeypatch.setattr("workbench.core.stage._NODES_PER_CHECK", 1000)
    with pytest.raises(MemoryError, match=r"(?s)operators so far.*loop ends.*wb\.while_loop"):
        transform(_never_ends)(np.ones(10_000))


def test_a_long_body_of_a_scan():
    def f(rates):
        def step(u, row):
            for k in range(1500):
                u = u + 0.001 * rates[k % 2] * np.sin(u) * row[1]
            return u, u * row

        return wb.scan(step, 1.0, np.arange(6.0).reshape(3, 2))

    rates = np.array([0.5, 1.5])
    for found, expected in zip(wb.jit(f)(rates), f(rates), strict=True):
        np.testing.assert_allclose(found, expected)
