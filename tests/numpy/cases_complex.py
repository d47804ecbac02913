"""For the functions on complex numbers, and those of `numpy.fft`: calls that the harness checks."""

import numpy as np

from tests.harness import complex_normal, normal
from tests.numpy.common import Cases

CASES = Cases()
X, Z = normal(4, 5), complex_normal(4, 5)

CASES.call(np.angle, Z, deg=True)
CASES.call(np.angle, X)
CASES.call(np.sort_complex, Z)
CASES.call(np.fft.fft, Z, n=7, norm="ortho")
CASES.call(np.fft.ifft, X, n=3, axis=0)
CASES.call(np.fft.rfft, X)
CASES.call(np.fft.irfft, Z, n=7, axis=0, norm="forward")
CASES.call(np.fft.hfft, Z)
CASES.call(np.fft.ihfft, X, n=6, norm="ortho")
CASES.call(np.fft.fft2, X, s=(3, 6))
CASES.call(np.fft.ifft2, Z)
CASES.call(np.fft.rfft2, X, axes=(1, 0))
CASES.call(np.fft.irfft2, Z)
CASES.call(np.fft.fftn, Z, axes=(1, 0, 1))
CASES.call(np.fft.ifftn, Z, s=(-1, 2), axes=(0, 1))
CASES.call(np.fft.rfftn, X, s=(5, 4), axes=(0, 1))
CASES.call(np.fft.irfftn, Z, s=(3, 5), axes=(1, 0))
CASES.call(np.fft.fftshift, Z)
CASES.call(np.fft.ifftshift, X, axes=1)

EAGER_CASES = Cases()
EAGER_CASES.use(np.real_if_close, lambda x: np.real_if_close(x + 1e-17j), X)
for name in ("sqrt", "log", "log2", "log10", "arcsin", "arccos", "arctanh"):
    CASES.call(getattr(np.emath, name), np.array([-1.5, 0.3, 2]))
