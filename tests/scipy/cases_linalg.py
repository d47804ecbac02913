"""Cases for `scipy.linalg`."""

import numpy as np

from tests.harness import normal
from tests.scipy.common import Cases

CASES = Cases()
BANDS, VECTOR = normal(3, 3) + np.array([[0], [4], [0]]), normal(3)

CASES.use("linalg.solve_banded", lambda sp, *xs: sp.linalg.solve_banded((1, 1), *xs), BANDS, VECTOR)
