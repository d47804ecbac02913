"""Filters and samples of images: on pixels, at the edges, and with traced options."""

import numpy as np
import pytest
import scipy.ndimage
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb
import workbench.numpy as wnp
from tests.harness import assert_same, normal
from workbench.scipy import ndimage

LINE, IMAGE = np.array([1.0, 2.0, 4.0, 8.0]), normal(5, 6)
#: The slopes of order 1 at -1, 0, ..., 4.
ON_PIXELS = {
    "constant": [0, 1, 2, 4, 4, 0],
    "grid-constant": [1, 1, 2, 4, -8, 0],
    "nearest": [0, 1, 2, 4, 0, 0],
    "reflect": [0, 1, 2, 4, 0, -4],
    "mirror": [-1, 1, 2, 4, -4, -2],
    "wrap": [4, 1, 2, 4, 4, 2],
    "grid-wrap": [-7, 1, 2, 4, -7, 1],
}


@pytest.mark.parametrize("mode", ON_PIXELS)
def test_a_pixel_has_the_slope_toward_the_next(mode):
    slope = wb.grad(lambda x: np.sum(ndimage.map_coordinates(LINE, [x], order=1, mode=mode)))
    assert_array_equal(slope(np.arange(-1.0, 5)), ON_PIXELS[mode])


@pytest.mark.parametrize("mode", ON_PIXELS)
@pytest.mark.parametrize("order", [0, 1, 3, 4])
def test_slopes_between_pixels_match_differences(mode, order):
    def f(image, points, module=ndimage):
        return module.map_coordinates(image, points, order=order, mode=mode, cval=0.5)

    args, steps = (IMAGE, 2 + 5 * normal(2, 20)), (normal(5, 6, seed=1), normal(2, 20, seed=1))
    ahead, behind = (
        f(*(x + h * v for x, v in zip(args, steps, strict=True)), scipy.ndimage)
        for h in (1e-6, -1e-6)
    )
    assert_allclose(wb.jvp(f, args, steps)[1], (ahead - behind) / 2e-6, atol=1e-6)


def test_a_coordinate_that_is_not_finite_reads_no_pixel():
    points = np.array([[0.5, np.nan, np.inf]])
    slopes = wb.grad(lambda x, at: np.sum(ndimage.map_coordinates(x, at, order=1)), (0, 1))
    assert_same(slopes(LINE, points), [np.array([0.5, 0.5, 0, 0]), np.array([[1.0, 0, 0]])])
    mirrored = wb.jit(lambda at: ndimage.map_coordinates(LINE, at, order=1, mode="mirror"))
    assert_array_equal(mirrored(points), [1.5, np.nan, np.nan])


def test_a_traced_sigma_sets_the_radius():
    def f(sigma, module=ndimage):
        return np.sum(module.gaussian_filter(IMAGE, sigma * np.array([1, 2]), order=(0, 1)) ** 2)

    compiled = wb.jit(wb.value_and_grad(f))
    for sigma in (0.3, 0.9, 1.7):
        slope = (f(sigma + 1e-6, scipy.ndimage) - f(sigma - 1e-6, scipy.ndimage)) / 2e-6
        for got in (wb.value_and_grad(f)(sigma), compiled(sigma)):
            assert_allclose(got, [f(sigma, scipy.ndimage), slope], rtol=1e-6)


def test_a_batch_of_sigmas_needs_a_radius():
    sigmas = np.array([0.0, 0.5, 2.0])
    got = wb.vmap(lambda s: ndimage.gaussian_filter(IMAGE, s, radius=3))(sigmas)
    assert_same(got, np.stack([scipy.ndimage.gaussian_filter(IMAGE, s, radius=3) for s in sigmas]))
    with pytest.raises(wb.WorkbenchError, match="radius="):
        wb.vmap(lambda s: ndimage.gaussian_filter(IMAGE, s))(sigmas)


def test_a_zero_weight_skips_a_nan_and_has_its_slope():
    line, weights = np.r_[LINE, np.nan, 1, np.inf, 2], np.array([1.0, 0, 1e-20])
    assert_array_equal(
        wb.jit(ndimage.convolve)(line, weights), scipy.ndimage.convolve(line, weights)
    )
    assert_array_equal(wb.grad(lambda w: ndimage.correlate(line, w)[1])(weights), LINE[:3])


def test_a_tiny_tangent_of_the_weights_is_not_lost():
    tangent = wb.jvp(lambda w: ndimage.correlate(LINE, w), (np.ones(3),), (1e-30 * LINE[:3],))[1]
    assert_allclose(tangent, 1e-30 * scipy.ndimage.correlate(LINE, LINE[:3]))


def test_output_as_a_dtype_or_an_array():
    counts = np.full((5, 6), 100, np.uint8)

    def f(module, counts, sigma):
        out = wnp.zeros((5, 6), np.float32)
        module.gaussian_filter(counts, sigma, output=out)
        return out, module.gaussian_filter(counts, sigma), module.sobel(counts, output=float)

    assert_same(wb.jit(lambda *xs: f(ndimage, *xs))(counts, 0.7), f(scipy.ndimage, counts, 0.7))


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (lambda x: ndimage.convolve(x, x[0]), "one axis for each"),
        (lambda x: ndimage.convolve(x, x, origin=3), "origin"),
        (lambda x: ndimage.convolve(x, x, mode="symm"), "mode is"),
        (lambda x: ndimage.convolve(x, x, cval=1j), "complex"),
        (lambda x: ndimage.gaussian_filter(x, [1, 2, 3]), "3 values"),
        (lambda x: ndimage.gaussian_filter(x, 1, order=-1), "0 or more"),
        (lambda x: ndimage.gaussian_filter(x, 1, output=np.zeros((5, 6))), "plain NumPy array"),
        (lambda x: ndimage.map_coordinates(x, x), "do not fit"),
        (lambda x: ndimage.map_coordinates(x, x[:2], order=6), "order is"),
    ],
)
def test_errors(f, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        wb.jit(f)(IMAGE)
