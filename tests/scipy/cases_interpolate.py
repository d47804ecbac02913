"""Cases for `scipy.interpolate`. test_random_options.py tries the other options."""

import numpy as np

from tests.harness import normal
from tests.scipy.common import Cases

CASES = Cases()
X, Y, T = np.array([0.0, 0.8, 2.1, 3.0]), np.array([0.1, 0.5, 0.7, -0.4]), np.array([-0.2, 1.3])


def _on_grid(sp, line, values, points):
    return sp.interpolate.RegularGridInterpolator((line, X[:3]), values)(points)


CASES.use(
    "interpolate.CubicSpline", lambda sp, x, y, t: sp.interpolate.CubicSpline(x, y)(t), X, Y, T
)
CASES.use(
    "interpolate.CubicHermiteSpline",
    lambda sp, y: sp.interpolate.CubicHermiteSpline(X, y, y[::-1])(T, 1),
    Y,
)
CASES.use(
    "interpolate.PchipInterpolator",
    lambda sp, y: sp.interpolate.PchipInterpolator(X, y.astype(float))(T),
    Y,
)
CASES.use(
    "interpolate.PPoly", lambda sp, c, t: sp.interpolate.PPoly(c, X).integrate(*t), normal(2, 3), T
)
CASES.use(
    "interpolate.RegularGridInterpolator", _on_grid, X[2:0:-1], normal(2, 3), np.array([1.3, 0.4])
)
CASES.use("interpolate.interpn", lambda sp, y: sp.interpolate.interpn([X], y, T[1:]), Y)
