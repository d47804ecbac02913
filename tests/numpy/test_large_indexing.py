"""Indices that mix traced numbers or arrays with slices, in arrays too large to copy for each."""

import tracemalloc

import numpy as np
import pytest

import workbench as wb
from tests.harness import assert_same

X, V = np.random.default_rng(0).normal(size=(2, 100, 12, 12))
PLACES = [
    "a[k, 1]", "a[k, -1, 2]", "a[3, k, 2]", "a[k, 1, 2:]", "a[k, 2:, k]", "a[k, 1:9:2, ::-1]",
    "a[k, None, 1:, 3]", "a[k, ..., 1]", "a[k, 1, [2, 0, 2]]", "a[k, 1, None, [2, 0]]",
    "a[[5, k, 5], 1:]", "a[[5, k], :, 3]", "a[[[5], [k]], [1, 2], 4:]", "a[k : k + 2, 1:]",
    "a[k, 1, x[0, 0] > 0]", "a.flat[-150]",
]  # fmt: skip


def program(place):
    scope = {"np": np}
    exec(
        f"def f(x, k):\n    a = x.copy()\n    old = {place} * 1\n    {place} = np.sin(old)\n"
        f"    {place} *= 2 + old\n    return np.sum(a * x) + np.sum(old**2)",
        scope,
    )
    return scope["f"]


@pytest.mark.parametrize("place", PLACES)
def test_it_is_read_and_written_as_in_numpy(place):
    f, ks = program(place), np.array([5, -4])
    compiled = wb.jit(wb.value_and_grad(f))
    for k in ks:
        value, gradient = compiled(X, k)
        assert value == pytest.approx(f(X, k), rel=1e-12)
        slope = (f(X + 1e-4 * V, k) - f(X - 1e-4 * V, k)) / 2e-4
        assert np.vdot(gradient, V) == pytest.approx(slope, rel=1e-6)
        assert_same(wb.grad(f)(X, k), gradient)
    if "k :" not in place:
        assert_same(wb.vmap(f, (None, 0))(X, ks), np.array([f(X, k) for k in ks]))


@pytest.mark.parametrize("place", ["a[k, 12]", "a[k, -13, 0]", "a[k + 95, 1:]", "a.flat[14400]"])
def test_an_index_out_of_range_is_refused(place):
    with pytest.raises(IndexError):
        wb.jit(program(place))(X, 5)


@pytest.mark.parametrize("place", ["a[[5, 7], 1:]", "a.flat[7]"])
def test_a_write_does_not_copy_the_array(place):
    def f(x):
        a = x * 1
        exec(f"{place} = x[0, 0]", scope := {"a": a, "x": x})
        tracemalloc.start()
        try:
            exec(f"{place} *= x[0, 1]", scope)
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
        return a.sum()

    peaks, x = [], np.ones((1000, 200))
    wb.jvp(f, (x,), (x,))
    assert peaks[0] < x.nbytes / 10
