"""The kernels for gathers, sorts and FFTs agree with NumPy, at the sizes where their loops change."""

import numpy as np
import pytest

import workbench as wb
from tests import harness
from tests.harness import normal
from workbench.numpy import _sorting
from workbench.scipy import ndimage, signal


def check(f, *args, tolerance=None):
    plan = wb.jit(f)
    harness.assert_same(first := plan(*args), f(*args), tolerance)
    assert not harness.returns_to_python(plan, *args)
    plan.optimize(*args)
    np.testing.assert_equal(plan(*args), first)


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [((1,), 0, "d"), ((2, 3), 0, "d"), ((2,), 0, "f"), ((1024,), 0, "d"), ((37, 60), 1, "f"),
     ((77, 21), 0, "d"), ((5, 62, 3), 1, "d"), ((3, 16, 19), 1, "f"), ((130, 128), 1, "d"),
     ((74, 5), 0, "d"), ((3, 101), 1, "f")],
)  # fmt: skip
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_fft(name, shape, axis, dtype):
    real, imag = normal(2, *shape).astype(dtype)
    x, n = real if name == "rfft" else real + 1j * imag, shape[axis]
    check(lambda x: getattr(np.fft, name)(x, n, axis, "ortho" if n % 2 else None), x)


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn"])
def test_fft_along_several_axes(name):
    check(lambda x: getattr(np.fft, name)(x.T, (6, 10), (2, 0), "forward"), normal(6, 3, 10))


@pytest.mark.parametrize("length", [1, 2, 3, 7, 64, 1000])
@pytest.mark.parametrize("dtype", ["f", "d", "i", "Q"])
def test_sorting_and_searching(length, dtype):
    special = [np.nan, np.inf, -np.inf, 0.0, -0.0] if dtype in "fd" else [0, np.iinfo(dtype).max]
    numbers = np.concatenate([np.array(special, dtype), (9 * normal(30)).astype("i").astype(dtype)])
    x = np.random.default_rng(0).choice(numbers, (length, 40))

    def f(x):
        places = [np.searchsorted(np.sort(x[:, 0]), x, side) for side in ("left", "right")]
        return np.argsort(x, 0, stable=True), np.argsort(x, 0), *places

    np.testing.assert_equal(wb.jit(f)(x), f(x))
    assert not harness.returns_to_python(wb.jit(f), x)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_running_sums_and_extremes(axis):
    x = np.round(normal(70, 50, 11))
    x[3:5, 7:9, 2:4] = np.nan
    check(lambda x: [f(x[::-1], axis) for f in (np.cumsum, np.argmax, np.argmin)], x)


@pytest.mark.parametrize(
    ("length", "count", "width"), [(40, 9000, 19), (900, 5, 33), (50, 40_000, 1)]
)
def test_gathers_and_scatters(length, count, width):
    def f(x, rows):
        return np.sum(np.sin(x[rows])) + np.sum(x.T.copy()[:, rows] ** 2)

    rows = np.random.default_rng(0).integers(-length, length, count)
    check(wb.value_and_grad(f), normal(length, width), rows)
    rows[-2] = length
    with pytest.raises(IndexError, match=f"index {length} is out of range"):
        wb.jit(f)(normal(length, width), rows)


def test_a_few_columns_are_gathered_without_a_copy_of_all():
    plan, x, columns = wb.jit(lambda x, columns: x[:, columns]), normal(300, 400), np.array([7, -1])
    harness.assert_same(plan(x, columns), x[:, columns])
    assert "400" not in str(wb.viz.compiled(plan, x, columns))

    def written(x):
        y = np.sin(x)
        y[:, columns] = 2 * x[:, :2]
        return np.sum(y[:, columns[::-1]] ** 2 * [1, 2]), y

    check(wb.value_and_grad(written, has_aux=True), x)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize(
    ("shape", "taps", "dtype"),
    [
        ((5,), (9,), "d"),
        ((4999,), (37,), "f"),
        ((9, 70), (4, 3), "D"),
        ((4, 5, 40), (2, 1, 35), "d"),
    ],
)
def test_convolutions_and_their_gradients(shape, taps, dtype, mode):
    def f(x, y):
        results = [signal.convolve(x, y, mode, method) for method in ("direct", "fft")]
        results += [np.correlate(x, y, mode)] if len(shape) == 1 else []
        return sum(np.sum(abs(z) ** 2) for z in results), results

    x, y = (normal(*each).astype(dtype) * (1 + 2j if dtype == "D" else 1) for each in (shape, taps))
    check(wb.value_and_grad(f, (0, 1), has_aux=True), x, y)


def test_a_nan_in_a_convolution_reaches_only_its_own_sums():
    x, taps = normal(6, 50), np.array([[0.0, 1, 0], [2, 0, 3]])
    x[3, 20] = np.nan
    check(lambda x: (ndimage.convolve(x, taps), np.convolve(taps[1], x[3])), x)
    check(lambda x: np.convolve(x[0], x[3, 18:22]), x)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(3, 3, 3), (1, 6, 2), (5, 2, 1)])
@pytest.mark.parametrize("dtype", ["f", "D", "q"])
def test_stacks_of_tiny_products(rows, depth, columns, dtype):
    x, y = (9 * normal(2, 900, 6, 6)).astype(dtype)
    check(lambda x, y: x[:, :rows, :depth] @ y.mT[:, :depth, :columns], x, y)


@pytest.mark.parametrize("dtype", ["d", "b", "B", "?"])
def test_descending_order_keeps_ties_in_order_and_nan_last(dtype):
    x = np.array([0, 3, -128, 3, 1, 0]).astype(dtype)
    x[4] = np.nan if dtype == "d" else 1
    want = sorted(range(6), key=lambda i: (x[i] != x[i], -float(np.nan_to_num(x[i]))))
    # The rules are called directly, since NumPy takes the argument only from 2.5 on.
    sort, argsort = (_sorting.sort, _sorting.argsort) if np.__version__ < "2.5" else (np.sort, np.argsort)  # fmt: skip
    got = wb.jit(lambda x: (argsort(x, descending=True), sort(x, descending=True)))(x)
    np.testing.assert_equal(got, (want, x[want]))
