"""The operator that inverts the Poisson distribution function, for random draws."""

from __future__ import annotations

import numpy as np
import scipy.special

from workbench.core.values import Value
from workbench.ops.declare import elementwise_op

#: From this mean on, the series for a Poisson quantile is off by less than 1e-5 at 8 sigmas.
_LARGE_MEAN = 1e5


def _poisson_quantile(mean: Value, p: Value) -> Value:
    dtype, shape = p.dtype, np.broadcast_shapes(mean.shape, p.shape)
    mean, p = (np.broadcast_to(x, shape).astype(np.float64).ravel() for x in (mean, p))
    # The Cornish-Fisher series of the quantile, as if the count could vary smoothly.
    z, root = scipy.special.ndtri(p), np.sqrt(np.maximum(mean, 1))
    zz = z * z
    series = ((3 * zz + 7) * zz - 16) / 810 / root - (zz + 2) * z / 72
    counts = np.floor(np.maximum(mean + (root * z + (zz + 2) / 6 + series / root), 0))
    counts[mean < 1] = 0
    # For a small mean that is only a guess. Step up from it, and then down.
    small = np.flatnonzero(mean < _LARGE_MEAN)
    rising = small
    while len(rising := rising[scipy.special.pdtr(counts[rising], mean[rising]) < p[rising]]):
        counts[rising] += 1
    falling = small[counts[small] > 0]
    while len(falling):
        falling = falling[scipy.special.pdtr(counts[falling] - 1, mean[falling]) >= p[falling]]
        counts[falling] -= 1  # At 0 it stops, since pdtr of -1 is NaN.
    return counts.astype(dtype).reshape(shape)[()]


#: The least count whose distribution function, for the mean x, reaches y. That is in (0, 1).
poisson_quantile = elementwise_op("poisson_quantile", _poisson_quantile, None)
