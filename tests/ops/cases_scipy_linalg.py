"""Cases for the operators behind `scipy.linalg`."""

import numpy as np

from tests.harness import normal
from tests.ops.cases import case

SQUARE, SIDES = normal(3, 3) + 3 * np.eye(3), normal(3, 2)
BANDS = normal(4, 3) + np.array([[0], [4], [0], [0]])


def dense(bands, upper):
    i, j = np.indices(bands.shape[-1:] * 2)
    rows = upper + i - j
    return np.where((rows >= 0) & (rows < len(bands)), bands[rows % len(bands), j], 0)


case(
    "triangular_solve",
    lambda a, b: np.linalg.solve(np.tril(a), b),
    SQUARE, SIDES, lower=True, unit=False, raises=True,
)  # fmt: skip
case(
    "banded_solve",
    lambda bands, b: np.linalg.solve(dense(bands, 1), b),
    BANDS, SIDES, upper=1, definite=False,
)  # fmt: skip
