"""Signed zeros, infinities and NaN come out as in NumPy, and so do its complaints."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import workbench as wb
from tests.numpy.common import batched, compiled, eagerly

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SPECIAL = np.array([0.0, -0.0, 1, -1, 0.5, -0.5, 3, -3, np.inf, -np.inf, np.nan])
ZEROS = np.array([[-0.0, 0.0, -0.0], [0.0, -0.0, -0.0], [-0.0, -0.0, -0.0]])
every_run = pytest.mark.parametrize("run", [eagerly, compiled, batched])


def assert_same_signs(got, want):
    for a, b in zip(wb.tree_leaves(got), wb.tree_leaves(want), strict=True):
        assert_allclose(a, b, rtol=1e-6)
        assert_array_equal(np.signbit(a)[b == 0], np.signbit(b)[b == 0])


@pytest.mark.parametrize("device", ["cpu", "cuda-sim"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_pair_of_special_values(dtype, device):
    def f(x, y):
        ufuncs = np.add, np.subtract, np.multiply, np.divide, np.divmod, np.fmod, np.copysign
        return [ufunc(x, y) for ufunc in ufuncs]

    x, y = np.meshgrid(SPECIAL.astype(dtype), SPECIAL.astype(dtype))
    assert_same_signs(wb.jit(f, device=device)(x, y), f(x, y))


def test_constants_that_a_pass_could_simplify():
    def f(x):
        return [[x + c, c - x, x * c, x / c, x**c] for c in (0.0, -0.0, 1, -1, 0.5, 2, 3, -3)]

    assert_same_signs(compiled(f, SPECIAL), f(SPECIAL))


def plus_a_part(x):
    padded, counted = np.zeros_like(x), np.zeros_like(x)
    padded[1:] = x[1:]
    np.add.at(counted, [1], x[0])
    return x + padded, counted + x


@every_run
@pytest.mark.parametrize(
    "f",
    [
        lambda x: (x.sum(0), x[:1].sum(0), x.sum(()), np.sum(x[0, 0]), x[:, :1].mean(1)),
        lambda x: (x[:, :1] @ x[:1], np.einsum("i,j", x[0], -x[1]), x @ -x, np.outer(x, x)),
        lambda x: (np.cumsum(x, 1), np.prod(x, 1), np.median(x[2]), np.quantile(x[2], [0.2, 1])),
        lambda x: (x[:2, 0].max(), x[0, 1:].max(), x[:2, 0].min(), x[0, 1:].min()),
        lambda x: x + np.diag(x[0]),
        plus_a_part,
    ],
)
def test_sums_of_zeros(run, f):
    assert_same_signs(run(f, ZEROS), f(ZEROS))


@every_run
@pytest.mark.parametrize(
    "x",
    [
        np.array([1e200, 1e100, 1e-200, 1e-200, 3]),
        np.array([1e-200, 1e-100, -1e200, 1e200, 3]),
        np.array([1, 0, 1e200, 1e200, 3]),
        np.float32([1e20, 1e10, 1e-30, 1e-30, 3]),
        np.array([1e-300, 1e-100, 2, 3, 1]),
        np.array([2, np.inf, 3, np.nan, 1]),
    ],
)
def test_a_product_is_in_range_where_numpys_is(run, x):
    def f(x):
        return np.prod(x), np.cumprod(x), np.multiply.reduce(x), np.multiply.accumulate(x)

    assert_same_signs(run(f, x), f(x))


def test_a_balanced_product_has_its_slopes():
    x = np.array([1e200, 1e100, 1e-200, 1e-200])
    for gradient in (wb.grad(np.prod), wb.jit(wb.grad(np.prod))):
        assert_allclose(gradient(x), 1e-100 / x)


@every_run
def test_interpolation_beside_an_infinity(run):
    def f(fp):
        return np.interp(np.arange(-1, 9) / 2, np.arange(4), fp)

    for fp in ([-np.inf, 0, 1, np.inf], [0, np.inf, np.inf, -np.inf], [0, np.nan, 1, 2]):
        assert_array_equal(run(f, np.array(fp)), f(fp))


@every_run
@pytest.mark.parametrize("f", [np.unwrap, lambda y: np.interp(np.arange(-2, 12) / 2, range(5), y)])
def test_samples_that_are_zero_have_numpys_signs(run, f):
    y = np.array([-0.0, -0.0, 0.0, -0.0, 1.0])
    assert_same_signs(run(f, y), f(y))


def test_a_negative_float_wraps_into_an_unsigned_integer():
    x = np.array([-300.0, -1.5, 7, 1e19])
    assert_array_equal(
        compiled(lambda x: x.astype(np.uint64), x), [2**64 - 300, 2**64 - 1, 7, 10**19]
    )


@every_run
@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: np.nanargmax(x * np.nan), "only NaN"),
        (lambda x: np.quantile([1, 2, 3], x[2], method="lower"), "q is"),
        (lambda x: np.average(x, weights=x - 1), "sum to zero"),
        (lambda x: np.cov(x, aweights=x - 1), "negative"),
        (lambda x: np.cov(x, fweights=x / 2), "whole"),
        (lambda x: np.digitize(0.5, x[[0, 2, 1]]), "rise"),
        (lambda x: np.histogram(x, x[::-1]), "rise"),
        (lambda x: np.histogram(x / x), "finite"),
        (lambda x: np.geomspace(x[0], 1), "reach 0"),
        (lambda x: np.interp(x, x, x, period=x[0]), "period"),
    ],
)
def test_numbers_that_numpy_refuses_are_refused(run, f, message):
    with pytest.raises((ValueError, TypeError, ZeroDivisionError)):
        f(np.arange(3.0))
    with pytest.raises(wb.WorkbenchError, match=message):
        run(f, np.arange(3.0))


@pytest.mark.parametrize("f", [np.max, np.min, np.argmax, np.sort, lambda a: np.maximum(a, 0)])
def test_an_array_of_objects_does_not_lose_a_nan(f):
    def g(x):
        return np.sum(f(np.array([x[0], x[1], x[2]]))) * x[0]

    assert wb.value_and_grad(g)(np.array([1.0, 3, 2]))[0] == g(np.array([1.0, 3, 2]))
    with pytest.raises(wb.WorkbenchError, match="NaN"):
        wb.grad(g)(np.array([1.0, np.nan, 2]))


def test_an_exception_in_a_scalar_function_is_seen_on_a_gpu():
    def positive(x):
        if x <= 0:
            raise ValueError("not positive")
        return x

    f = wb.jit(wb.elementwise(positive, np.ones_like), device="cuda-sim")
    with pytest.warns(UserWarning, match="host"):
        assert f(np.ones(2)).tolist() == [1, 1]
    with pytest.raises(ValueError, match="not positive"):
        f(np.zeros(2))
