"""Cases for convolution along several axes, and for recursive filters."""

import numpy as np
import scipy.signal

from tests.harness import normal
from tests.ops.cases import case


def _filtered(b, a, x, z):
    return np.stack([scipy.signal.lfilter(b[0], a[i], x[i], zi=z[i] / a[i, 0])[0] for i in (0, 1)])


case(
    "convolve_nd",
    lambda x, y: scipy.signal.convolve2d(x, y)[2:3, 1:4],
    normal(3, 2),
    normal(2, 3),
    window=(range(2, 3), range(1, 4)),
    method="direct",
)
case(
    "convolve_nd",
    lambda x, y: scipy.signal.fftconvolve(x, y, axes=1)[:, 3:],
    normal(2, 4),
    normal(2, 2),
    window=(None, range(3, 5)),
    method="fft",
)
case(
    "linear_filter",
    _filtered,
    normal(1, 2),
    normal(2, 3) / 2 + [2, 0, 0],
    normal(2, 4),
    normal(2, 2),
)
