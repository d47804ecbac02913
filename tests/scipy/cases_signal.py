"""Cases for `scipy.signal`. test_random_options.py tries the other options."""

import numpy as np

from tests.harness import complex_normal, normal
from tests.scipy.common import Cases

CASES = Cases()
B, A, X = normal(2), np.array([1.5, 0.4, 0.2]), normal(5)
SECTION = np.array([0.5, 0.3, 0.1, -0.4, 0.2])


def _sos(section):
    return np.concatenate([section[:3], np.ones(1, section.dtype), section[3:]])[None]


CASES.call("signal.convolve", normal(2), X, mode="same")
CASES.call("signal.correlate", complex_normal(2, 2), complex_normal(3, 2), mode="valid")
CASES.call("signal.fftconvolve", complex_normal(2, 3), normal(2, 2), axes=1)
CASES.call("signal.oaconvolve", X, B, mode="same")
CASES.use(
    "signal.convolve2d",
    lambda sp, x, y, fill: sp.signal.convolve2d(x, y, "same", fillvalue=fill),
    *(normal(2, 3), normal(2, 2), normal()),
)
CASES.call("signal.correlate2d", normal(2, 3), normal(2, 2), boundary="symm")
CASES.use(
    "signal.lfilter",
    lambda sp, b, a, x, zi: sp.signal.lfilter(b, a, x, 0, zi),
    *(B, A + 0.1j, normal(4, 2), normal(2, 1)),
)
CASES.call("signal.lfilter_zi", B, A)
CASES.call("signal.filtfilt", B, A[:2], X, padlen=1)
CASES.use("signal.sosfilt", lambda sp, s, x: sp.signal.sosfilt(_sos(s), x), SECTION, X)
CASES.use("signal.sosfilt_zi", lambda sp, s: sp.signal.sosfilt_zi(_sos(s)), SECTION)
CASES.use("signal.sosfiltfilt", lambda sp, x: sp.signal.sosfiltfilt(_sos(SECTION), x, padlen=1), X)
