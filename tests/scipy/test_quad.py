"""quad against closed forms, and the integrals of samples against SciPy."""

import math

import numpy as np
import pytest
import scipy.integrate
import scipy.special
from numpy.testing import assert_allclose
from workbench.scipy.integrate import quad

import workbench as wb
from workbench.core.errors import UnsupportedError
from workbench.scipy import integrate


@pytest.mark.parametrize(
    ("integral", "exact"),
    [
        (
            lambda k: quad(lambda x: x * np.exp(k * x), k, -(k**2)),
            lambda k: np.exp(-(k**3)) * (-k - k**-2) - np.exp(k**2) * (1 - k**-2),
        ),
        (
            lambda k: quad(lambda x, k: np.exp(-k * x**2), -np.inf, np.inf, k),
            lambda k: np.sqrt(np.pi / k),
        ),
        (lambda k: quad(lambda x: x ** (k - 1), 0, 1), lambda k: 1 / k),
        (
            lambda k: quad(lambda x: np.exp(-k * x), 0, np.inf, weight="cos", wvar=2),
            lambda k: k / (k**2 + 4),
        ),
        (
            lambda k: quad(lambda x: k**2 * math.cos(x) if x < 1 else 0, 0, 2, points=[1]),
            lambda k: k**2 * np.sin(1),
        ),
        (
            lambda k: quad(lambda x: np.exp(1j * k * x), 0, 1, complex_func=True),
            lambda k: (np.exp(1j * k) - 1) / (1j * k),
        ),
    ],
)
def test_to_second_order(integral, exact):
    def value(k):
        return np.real(integral(k)[0] * (1 + 1j))

    def want(k):
        return np.real(exact(k) * (1 + 1j))

    assert_allclose(wb.value_and_grad(value)(0.8), wb.value_and_grad(want)(0.8), rtol=1e-7)
    for second in (wb.jacfwd(wb.grad(value)), wb.grad(wb.jacfwd(value))):
        assert_allclose(second(0.8), wb.hessian(want, 0.8), rtol=1e-7)


def test_the_derivative_has_its_own_error_control():
    def f(k):
        return 1e-20 * quad(lambda x: k / (1e-4 + x**2), -1, 1)[0]

    assert_allclose(wb.grad(f)(0.0), 1e-20 * 200 * np.arctan(100), rtol=1e-8)


def test_many_parameters():
    powers = np.arange(40)
    f = wb.jit(wb.grad(lambda c: quad(lambda x: c @ x**powers, 0, 1)[0]))
    assert_allclose(f(np.ones(40)), 1 / (powers + 1), rtol=1e-8)


def test_a_traced_limit_may_be_infinite():
    f = wb.vmap(wb.grad(lambda b: quad(lambda x: np.exp(-x), 0, b)[0]))
    assert_allclose(f(np.array([0, 1, np.inf])), [1, np.exp(-1), 0])


def test_a_divergent_integral_has_no_finite_derivative():
    with pytest.warns(scipy.integrate.IntegrationWarning):
        assert np.isnan(wb.grad(lambda k: quad(lambda x: k * x**-1.5, 0, 1)[0])(1.0))


def test_full_output():
    def f(k):
        value, error, report = quad(lambda x: k * x, 0, 1, full_output=1)
        assert error < 1e-12
        return value * report["neval"]

    assert_allclose(wb.grad(f)(1.0), 21 / 2)
    with pytest.raises(UnsupportedError, match="full_output"):
        wb.jit(f)(1.0)


@pytest.mark.parametrize(
    ("integral", "words"),
    [
        (lambda k: quad(lambda x: np.where(x < k, 1, 0), 0, 1), "jumps"),
        (lambda k: quad(lambda x: k if x < k else 0, 0, 1), "jumps"),
        (lambda k: quad(np.exp, 0, k, weight="sin", wvar=1), "limits"),
        (lambda k: quad(np.exp, 0, 1, weight="sin", wvar=k), "wvar"),
    ],
)
def test_refusals(integral, words):
    with pytest.raises(UnsupportedError, match=words):
        wb.grad(lambda k: integral(k)[0])(0.3)


@pytest.mark.parametrize(
    "kinked",
    [
        np.abs,
        lambda d: np.maximum(d, -d),
        lambda d: np.max(np.stack([d, -d])),
        lambda d: max(d, -d),
    ],
)
def test_a_kink_that_moves_is_refused_where_it_matters(kinked):
    def integral(k, power):
        return quad(lambda x: kinked(x - k) * (x - k) ** (power - 1), 0, 1)[0]

    assert_allclose(wb.grad(integral)(0.3, 1), -0.4, rtol=1e-6)
    assert_allclose(wb.hessian(lambda k: integral(k, 2), 0.3), 0.8, rtol=1e-6)
    with pytest.raises(UnsupportedError, match="kink"):
        wb.hessian(lambda k: integral(k, 1), 0.3)


@pytest.mark.parametrize("name", ["trapezoid", "cumulative_trapezoid", "simpson"])
@pytest.mark.parametrize("count", [1, 2, 3, 6])
@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_samples(name, count, dtype):
    y = np.sin(np.arange(2 * count)).reshape(count, 2).astype(dtype)
    x = np.array([0, 0.4, 0.4, 1, 1.1, 2])[:count]
    for options in ({"dx": 0.3}, {"x": x}, {"x": np.outer(x, [1, -2])}):
        want = getattr(scipy.integrate, name)(y, axis=0, **options)
        got, _ = wb.jvp(lambda y: getattr(integrate, name)(y, axis=0, **options), (y,), (y,))  # noqa: B023
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        assert_allclose(got, want, atol=1e-6)
