"""The options of the cosine and sine transforms, and the angles in a real signal's spectrum."""

import itertools
import sys

import numpy as np
import pytest
import scipy.fft

import workbench as wb
from tests.harness import complex_normal, normal
from workbench.scipy import fft


@pytest.mark.parametrize("name", ["dct", "idct", "dst", "idst"])
@pytest.mark.parametrize("kind", [1, 2, 3, 4])
def test_cosine_and_sine_transforms_are_scipys(name, kind):
    x, v = normal(2, 5, 2)
    norms = [None, "ortho", "forward"]
    for norm, orthogonalize, n in itertools.product(norms, [None, True, False], [None, 2, 6]):
        options = {"type": kind, "n": n, "axis": 0, "norm": norm, "orthogonalize": orthogonalize}
        got = wb.jvp(lambda x, o=options: getattr(fft, name)(x, **o), (x,), (v,))
        want = [getattr(scipy.fft, name)(each, **options) for each in (x, v)]
        np.testing.assert_allclose(got, want, atol=1e-13)


@pytest.mark.parametrize("name", ["dctn", "idctn", "dstn", "idstn"])
@pytest.mark.parametrize("options", [{}, {"s": [1, 5]}, {"axes": 0, "type": 1, "norm": "ortho"}])
def test_they_take_several_axes_and_complex_numbers(name, options):
    z = complex_normal(3, 2, 4).astype(np.complex64)
    got = wb.vjp(lambda z: getattr(fft, name)(z, **options), z)[0]
    np.testing.assert_allclose(got, getattr(scipy.fft, name)(z, **options), atol=1e-4, strict=True)


@pytest.mark.parametrize(
    ("f", "shape"),
    [(fft.fft, [6]), (fft.ifft, [30]), (fft.ihfft, [8]), (np.fft.rfft, [30]), (np.fft.fft, [32])],
)
def test_a_negative_mean_or_highest_frequency_keeps_its_angle(f, shape):
    x = normal(8, *shape) - 3 - 3 * (-1) ** np.arange(*shape)

    def angles(x):
        return np.angle(f(x))

    for got in wb.vjp(angles, x)[0], wb.jit(angles)(x):
        np.testing.assert_allclose(got, angles(x), atol=1e-10)


@pytest.mark.skipif(sys.platform != "linux", reason="NumPy's and SciPy's builds may round apart.")
@pytest.mark.parametrize("f", [np.fft.fft2, fft.fft2, np.fft.ifftn, np.fft.rfft2])
def test_eager_angles_along_two_axes_are_those_of_the_library_called(f):
    x = normal(8, 6, 4)
    np.testing.assert_allclose(wb.vjp(lambda x: np.angle(f(x)), x)[0], np.angle(f(x)), atol=1e-10)
