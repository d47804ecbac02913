"""Cases for `scipy.ndimage`. test_random_options.py tries the other options."""

import numpy as np

from tests.harness import complex_normal, normal
from tests.scipy.common import Cases

CASES = Cases()
IMAGE, LINE = normal(3, 2), normal(4)

CASES.use(
    "ndimage.convolve",
    lambda sp, x, w, cval: sp.ndimage.convolve(x, w, mode="constant", cval=cval),
    *(IMAGE, normal(2, 2), normal()),
)
CASES.call("ndimage.correlate", LINE, complex_normal(2), mode="wrap")
CASES.use(
    "ndimage.gaussian_filter",
    lambda sp, x, sigma: sp.ndimage.gaussian_filter(x, sigma.astype(float), order=1, radius=2),
    *(LINE, np.float64(0.8)),
)
CASES.call("ndimage.gaussian_filter1d", LINE, sigma=0.6)
for name in ("convolve1d", "correlate1d"):
    CASES.call(f"ndimage.{name}", LINE, weights=[1.0, 0.5])
for name in ("uniform_filter", "uniform_filter1d"):
    CASES.call(f"ndimage.{name}", LINE, size=2)
for name in ("sobel", "prewitt", "laplace"):
    CASES.call(f"ndimage.{name}", LINE)
CASES.call("ndimage.map_coordinates", IMAGE, np.array([[0.3, 1.6], [0.4, 1.5]]), order=1)
CASES.call("ndimage.map_coordinates", LINE, np.array([[-0.3, 1.6]]), mode="mirror")
