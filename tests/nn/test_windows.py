"""Convolution and pooling against their definitions, as loops, over random options."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb
from workbench import nn


def by_definition(x, reduce, sizes, strides, dilations, widths, filling):
    x = np.pad(x, [(0, 0), *widths, (0, 0)], constant_values=filling)
    spans = (sizes - 1) * dilations + 1
    stops = (x.shape[1:-1] - spans) // strides + 1
    results = [
        reduce(x[:, *map(slice, place * strides, place * strides + spans, dilations)])
        for place in np.ndindex(*stops)
    ]
    return np.stack(results, 1).reshape(len(x), *stops, -1)


@pytest.mark.parametrize("seed", range(30))
def test_random_windows(seed):
    rng, axes = np.random.default_rng(seed), 1 + seed % 3
    sizes, strides, dilations = rng.integers(1, 4, (3, axes))
    widths, groups = rng.integers(0, sizes[:, None], (axes, 2)), rng.integers(1, 4)
    lengths = (sizes - 1) * dilations + rng.integers(1, 5, axes)
    x = rng.normal(size=(2, *lengths, 2 * groups))

    options = {"stride": strides, "padding": widths}
    layer = nn.Conv(2 * groups, 3 * groups, sizes, dilation=dilations, groups=groups, **options)
    ps, st = nn.setup(seed, layer, np.float64)

    def convolved(window):
        pairs = zip(np.split(window, groups, -1), np.split(ps["weight"], groups, -1), strict=True)
        return np.hstack([np.tensordot(part, weight, axes + 1) for part, weight in pairs])

    want = by_definition(x, convolved, sizes, strides, dilations, widths, 0)
    assert_allclose(layer(x, ps, st)[0], want, atol=1e-12, strict=True)
    for pool, reduce, filling in ((nn.MaxPool, np.max, -np.inf), (nn.MeanPool, np.mean, 0)):

        def pooled(window, reduce=reduce):
            return reduce(window, tuple(range(1, axes + 1)))

        want = by_definition(x, pooled, sizes, strides, np.ones(axes, int), widths, filling)
        assert_allclose(pool(sizes, **options)(x, {}, {})[0], want, atol=1e-12, strict=True)


@pytest.mark.parametrize("stride", [1, 2, 3])
@pytest.mark.parametrize("size", [1, 2, 3, 6])
def test_same_padding_gives_the_length_over_the_stride(size, stride):
    for layer in (
        nn.Conv(1, 1, (size,), stride=stride, dilation=2, padding="same"),
        nn.MaxPool(size, stride, padding="SAME"),
    ):
        for length in range(1, 8):
            y, _ = layer(-np.ones((1, length, 1)), *nn.setup(0, layer))
            assert y.shape == (1, -(-length // stride), 1)
            assert np.isfinite(y).all()


def test_one_pair_pads_a_sequence_causally():
    layer = nn.Conv(1, 1, (2,), padding=(1, 0), bias=False)
    y, _ = layer([[[1], [2], [3]]], {"weight": np.array([[[10.0]], [[1.0]]])}, {})
    assert_array_equal(y.ravel(), [1, 12, 23])


@pytest.mark.parametrize("layer", [nn.MaxPool(2), nn.MaxPool(2, stride=3)], ids=repr)
def test_ties_in_a_window_share_the_slope(layer):
    x = np.array([[5.0, 5], [5, 1]]).reshape(1, 2, 2, 1)
    slope = wb.grad(lambda x: np.sum(layer(x, {}, {})[0]))(x)
    assert_allclose(slope.ravel(), [1 / 3, 1 / 3, 1 / 3, 0])


def test_flatten_keeps_the_order_and_the_dtype():
    x = np.arange(12).reshape(2, 3, 2)
    assert_array_equal(nn.Flatten()(x, {}, {})[0], np.arange(12).reshape(2, 6), strict=True)
