"""Convolutions and recursive filters: long signals, masks, and errors."""

import numpy as np
import pytest
import scipy.signal
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb
from tests.harness import assert_same, normal, peak_memory
from workbench.scipy import signal


@pytest.mark.parametrize("method", ["direct", "fft"])
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize(
    "shapes", [[(300,), (40,)], [(9,), (400,)], [(3, 200), (1, 30)], [(2, 3), (7, 6)]]
)
def test_the_pullback_of_a_convolution_is_its_transpose(shapes, mode, method):
    x, y = (normal(*shape) for shape in shapes)
    dx, dy = (normal(*shape, seed=1) for shape in shapes)
    z, pull = wb.vjp(lambda x, y: signal.convolve(x, y, mode, method), x, y)
    g = normal(*z.shape, seed=2)
    of_x, of_y = pull(g)
    assert_allclose(np.vdot(of_x, dx), np.vdot(g, scipy.signal.convolve(dx, y, mode)))
    assert_allclose(np.vdot(of_y, dy), np.vdot(g, scipy.signal.convolve(x, dy, mode)))


def test_a_convolution_holds_no_matrix_of_windows():
    image, kernel = normal(100, 100), normal(15, 15)
    slopes = wb.grad(lambda x, k: np.sum(signal.convolve2d(x, k, "same") ** 2), (0, 1))
    assert peak_memory(slopes, image, kernel)[0] < 20 * image.nbytes


@pytest.mark.parametrize("sizes", [(9, 3), (400, 30)])
@pytest.mark.parametrize("spoiled", [0, 1])
def test_a_nan_spreads_as_in_scipy(sizes, spoiled):
    operands = [normal(n) for n in sizes]
    operands[spoiled][1] = np.nan
    got = wb.jit(lambda x, y: signal.convolve(x, y, method="direct"))(*operands)
    assert_same(got, scipy.signal.convolve(*operands, method="direct"))


FILTERS = {
    "convolve": lambda p, x: signal.convolve(x, p),
    "lfilter": lambda p, x: signal.lfilter(p, [1, p[0]], x),
    "sosfilt": lambda p, x: signal.sosfilt([[p[0], p[1], 0, 1, p[0], 0.1]] * 2, x),
}


@pytest.mark.parametrize("transform", [wb.grad, wb.jacfwd, lambda f: wb.jit(wb.grad(f))])
@pytest.mark.parametrize("run", FILTERS.values(), ids=FILTERS)
def test_later_samples_add_nothing_to_the_slope_of_earlier_ones(run, transform):
    p, x = np.array([0.5, -0.2]), np.r_[normal(4), np.nan, np.inf]
    want = wb.grad(lambda p: np.sum(run(p, x[:4])[:4] ** 2))(p)
    assert_same(transform(lambda p: np.sum(run(p, x)[:4] ** 2))(p), want)


@pytest.mark.parametrize("run", [signal.fftconvolve, lambda x, p: signal.lfilter(p, p, x)])
@pytest.mark.filterwarnings("ignore:divide by zero")
def test_an_infinite_slope_that_is_not_reached_stays_out(run):
    slope = wb.grad(lambda x: run(np.sqrt(x), np.array([1.0, 0.3]))[0])(np.array([4.0, 1, 0, 0, 0]))
    assert_allclose(slope, [0.25, 0, 0, 0, 0])


def test_a_long_filter_has_derivatives_of_any_order_in_a_short_graph():
    # The step response of y[i] = x[i] + r y[i - 1] settles at 1 / (1 - r).
    def derivative(r):
        return signal.lfilter([1], [1, -r], np.ones(100_000))[-1]

    for transform, want in zip([wb.grad, wb.jacfwd, wb.grad], [4, 16, 96], strict=True):
        derivative = transform(derivative)
        assert_allclose(derivative(0.5), want)
    assert (
        len(
            wb.extend.stage(
                wb.grad(lambda x: signal.lfilter([1], [1, 0.5], x)[-1]), np.ones(10**5)
            ).graph.nodes
        )
        < 50
    )


def test_a_sharp_filter_rounds_as_in_scipy():
    (b, a), x = scipy.signal.butter(8, 0.02), normal(2000)
    assert_array_equal(wb.jit(signal.lfilter)(b, a, x), scipy.signal.lfilter(b, a, x))


def test_filtering_in_chunks_has_the_slope_of_one_pass():
    def chunked(p, x):
        state, parts = np.zeros(2), []
        for chunk in (x[:1], x[1:1], x[1:]):
            y, state = signal.lfilter(p[:2], p, chunk, zi=state)
            parts.append(y)
        return np.concatenate(parts)

    p, x = np.array([2.0, 0.3, -0.4]), normal(6)
    want = wb.jacrev(lambda p, x: signal.lfilter(p[:2], p, x), (0, 1))(p, x)
    assert_same(wb.jacrev(chunked, (0, 1))(p, x), want)


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x: signal.convolve(x, x[0]), "equally many axes"),
        (lambda x: signal.convolve(x, x.T, "valid"), "fits inside"),
        (lambda x: signal.convolve(x[:0], x), "not empty"),
        (lambda x: signal.convolve(x, x, "half"), "mode is"),
        (lambda x: signal.convolve2d(x, x, boundary="edge"), "boundary is"),
        (lambda x: signal.lfilter(x, [1], x), "vectors"),
        (lambda x: signal.lfilter([1], 0 * x[0], x), r"a\[0\] is 0"),
        (lambda x: signal.lfilter([1], [1, 2], x, zi=x), "zi has the shape"),
        (lambda x: signal.sosfilt(2 * x.ravel(), x), "all ones"),
        (lambda x: signal.filtfilt([1], [2, 1], x, method="gust"), "cannot take `method`"),
    ],
)
def test_errors(f, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.jit(f)(np.ones((2, 3)))
