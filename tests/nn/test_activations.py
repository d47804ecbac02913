import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb
from tests.harness import check, normal
from workbench import nn

X = np.array([[-1000.0, -3, 0.5, 2], [999, 1000, -0.25, 998]])
REFERENCES = {
    nn.relu: lambda x: x * (x > 0),
    nn.sigmoid: lambda x: (1 + np.tanh(x / 2)) / 2,
    nn.softplus: lambda x: x * (x > 0) + np.log1p(np.exp(-abs(x))),
    nn.softmax: lambda x: scipy.special.softmax(x, -1),
    nn.log_softmax: lambda x: scipy.special.log_softmax(x, -1),
    nn.logsumexp: scipy.special.logsumexp,
}


@pytest.mark.parametrize("f", REFERENCES)
def test_values_hold_at_large_inputs(f):
    assert_allclose(f(X), REFERENCES[f](X), atol=1e-14)
    assert_allclose(wb.jit(f)(X), REFERENCES[f](X), atol=1e-14)
    assert_allclose(f([1, -2]), REFERENCES[f](np.array([1.0, -2])))
    assert f(X.astype(np.float32)).dtype == np.float32


@pytest.mark.parametrize("f", REFERENCES)
def test_two_derivatives_match_differences(f):
    v = np.random.default_rng(0).normal(size=X.shape)
    value, slope = wb.jvp(f, (X,), (v,))
    ahead, behind = (REFERENCES[f](X + h * v) for h in (1e-3, -1e-3))
    assert_allclose(slope, (ahead - behind) / 2e-3, atol=1e-5)
    curvature = np.tensordot(np.tensordot(wb.jacfwd(wb.jacrev(f))(X), v), v)
    assert_allclose(curvature, (ahead - 2 * value + behind) / 1e-6, atol=1e-5)


def test_relu_is_flat_at_zero_and_keeps_nan():
    assert wb.grad(nn.relu)(0.0) == 0
    assert np.isnan(nn.relu(np.nan))
    assert type(nn.relu(2.0)) is np.float64


def test_sigmoid_and_softplus_are_smooth_at_zero():
    assert wb.grad(nn.sigmoid)(0.0) == wb.grad(wb.grad(nn.softplus))(0.0) == 0.25


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 1)])
@pytest.mark.parametrize("keepdims", [False, True])
def test_logsumexp_along_axes(axis, keepdims):
    expected = scipy.special.logsumexp(X, axis, keepdims=keepdims)
    assert_allclose(nn.logsumexp(X, axis, keepdims), expected, strict=True)


def test_infinite_scores():
    x = np.array([[0, -np.inf], [-np.inf, -np.inf]])
    assert_array_equal(nn.logsumexp(x, 1), [0, -np.inf])
    assert_array_equal(wb.grad(lambda x: np.sum(nn.logsumexp(x, 1)))(x), [[1, 0], [0, 0]])
    assert nn.logsumexp(np.array([np.inf, 1000])) == np.inf
    assert_array_equal(nn.softmax(x[0]), [1, 0])
    assert_array_equal(nn.log_softmax(x[0]), [0, -np.inf])


def test_bad_axes():
    with pytest.raises(wb.WorkbenchError, match="no axis 2"):
        nn.softmax(X, 2)
    with pytest.raises(wb.WorkbenchError, match="no entries"):
        nn.logsumexp(np.ones((2, 0)))


def rough_gelu(x):
    return nn.gelu(x, approximate=True)


#: An activation, its limit far to the left, its slope far to the right, and its curvature at 0.
SHAPES = [
    (nn.gelu, 0, 1, np.sqrt(2 / np.pi)),
    (rough_gelu, 0, 1, np.sqrt(2 / np.pi)),
    (nn.silu, 0, 1, 0.5),
    (nn.mish, 0, 1, 0.64),
    (nn.elu, -1, 1, 1),
    (nn.selu, -1.7580993, 1.0507010, 1.7580993),
    (nn.tanh, -1, 0, 0),
    (nn.leaky_relu, -1e28, 1, 0),
    (nn.log_sigmoid, -1e30, 0, -0.25),
]


@pytest.mark.parametrize(("f", "left", "right", "curvature"), SHAPES)
def test_far_out_and_at_zero(f, left, right, curvature):
    def three(x):
        return f(x), wb.grad(f)(x), wb.grad(wb.grad(f))(x)

    for run in (wb.vmap(three), wb.jit(wb.vmap(three))):
        values, slopes, curvatures = run(np.float32([-1e30, 0, 1e30]))
        assert values.dtype == np.float32
        assert_allclose([values[0], slopes[2]], [left, right], rtol=1e-6)
        assert_allclose(curvatures, [0, curvature, 0], rtol=1e-6)
    with np.errstate(invalid="ignore"):  # NumPy's logaddexp warns of a NaN.
        assert np.isnan(f(np.nan))


@pytest.mark.parametrize("f", [shape[0] for shape in SHAPES])
def test_under_every_transform(f):
    check(f, 2 * normal(2, 3))


def test_a_slope_can_be_learned():
    assert wb.grad(nn.leaky_relu, 1)(-3.0, 0.1) == -3
    assert nn.leaky_relu(np.float32([1]), np.float64(0.1)).dtype == np.float32
