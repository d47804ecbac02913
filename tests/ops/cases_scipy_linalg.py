"""Cases for the operators behind `scipy.linalg`."""

import numpy as np
import scipy.linalg

from tests.harness import normal
from tests.ops.cases import case
from tests.ops.cases_linalg import packed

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

# Its eigenvalues are real, positive and apart.
SPREAD = np.diag([1.0, 3.0, 6.0]) + normal(3, 3, seed=1) / 3
# For the operators that give constants. Finite differences would disagree on floats.
WHOLE = np.array([[2, 1], [1, 3]])


def eig(a):
    w, v = np.linalg.eig(a)
    return packed(w, v, np.linalg.inv(v), np.zeros(12)).astype(np.result_type(a, 1j))


def upper_right(function, a, e):
    return function(np.block([[a, e], [0 * a, a]]))[:3, 3:]


def log_tangent(x, e):
    return upper_right(scipy.linalg.logm, scipy.linalg.expm(x.astype(float)), e).astype(e.dtype)


case("lu", lambda a: packed(*scipy.linalg.lu_factor(a)).astype(a.dtype), normal(4, 3))
case("row_order", lambda _: np.array([2, 0, 1]), np.array([2, 2, 2]), rows=3)
case("eig", eig, SPREAD)
case("eigvals", lambda a: np.linalg.eigvals(a) + 0j, WHOLE)
case(
    "scipy_factors",
    lambda a: packed(*scipy.linalg.eigh(a)),
    WHOLE, function="eigh", options=(), shapes=((2,), (2, 2)), made_complex=False,
)  # fmt: skip
case("sylvester", scipy.linalg.solve_sylvester, SQUARE, SPREAD[:2, :2], SIDES, strict=False)
case("expm", scipy.linalg.expm, SQUARE / 3)
case("expm", lambda a, e: upper_right(scipy.linalg.expm, a, e), SQUARE / 3, SPREAD / 4)
case("sqrtm", scipy.linalg.sqrtm, SPREAD, made_complex=False)
case("logm", scipy.linalg.logm, SPREAD, made_complex=False)
case("log_tangent", log_tangent, SQUARE / 3, SPREAD)
