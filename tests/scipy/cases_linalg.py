"""Cases for `scipy.linalg`. No matrix is symmetric, so reading the wrong triangle shows."""

import numpy as np
import scipy

from tests.harness import complex_normal, normal
from tests.numpy.cases_linalg import GENERAL, SPREAD, TALL, TURNING, WIDE, U
from tests.scipy.common import Cases

CASES = Cases()
SQUARE, STACK = normal(3, 3) + 5 * np.eye(3), normal(2, 3, 3) + 5 * np.eye(3)
Z, Z_GENERAL, Z_TALL = complex_normal(3, 3) + 5 * np.eye(3), complex_normal(3, 3), complex_normal(4, 3)  # fmt: skip
#: Most of SciPy's functions take stacks only from version 1.16 on.
HAS_STACKS = np.lib.NumpyVersion(scipy.__version__) >= "1.16.0"
MANY = STACK if HAS_STACKS else STACK[0]
BANDS = complex_normal(3, 4) + np.array([[0], [0], [6]])


def call(name, *args, **options):
    CASES.call(f"linalg.{name}", *args, **options)


def use(name, program, *args):
    CASES.use(f"linalg.{name}", lambda sp, *args: program(sp.linalg, *args), *args)


def without_signs(w, v):
    """SciPy's default driver lets rounding choose them, which finite differences cannot follow."""
    return w, v * v


for structure in (None, "pos", "sym", "her"):
    call("solve", Z, U, assume_a=structure)
for structure in ("pos", "diagonal", "tridiagonal", "upper triangular"):
    call("solve", MANY, U, assume_a=structure, lower=True, transposed=True)
call("inv", MANY)
# SciPy widens a few results that it has computed in single precision. These are cast back.
use("det", lambda la, a: la.det(a).astype(a.dtype), GENERAL)
call("solve_triangular", Z, U, trans="C")
call(
    "solve_triangular",
    normal(5, 2, 2)[... if HAS_STACKS else 0],
    WIDE[:2],
    lower=True,
    unit_diagonal=True,
)
call("cholesky", Z)
# SciPy leaves open what the other triangle holds.
use("cho_factor", lambda la, a: np.tril(la.cho_factor(a, lower=True)[0]), STACK if HAS_STACKS else SQUARE)  # fmt: skip
use("cho_solve", lambda la, a, b: la.cho_solve(la.cho_factor(a), b), Z, WIDE)
call("lu_factor", Z_TALL)
call("lu", WIDE)
call("lu", STACK[::-1, ::-1], permute_l=True)
use("lu_solve", lambda la, a, b: la.lu_solve(la.lu_factor(a), b), GENERAL, U)
use("lu_solve", lambda la, a, b: la.lu_solve(la.lu_factor(a), b, trans=2), Z_GENERAL, U)
use("solve_banded", lambda la, *xs: la.solve_banded((0, 2), *xs), BANDS, TALL)
use("solve_banded", lambda la, *xs: la.solve_banded((1, 1), *xs), BANDS.real, TALL[:, 0])
call("solveh_banded", BANDS, TALL[:, 0])
call("solveh_banded", BANDS[:0:-1], TALL[:, 0], lower=True)

call("lstsq", TALL, normal(4))
call("lstsq", WIDE, GENERAL, lapack_driver="gelsy")
call("pinv", WIDE)
call("pinv", Z_TALL, atol=1.5, return_rank=True)
call("pinvh", Z_GENERAL, lower=False)
call("norm", TALL, ord=1, axis=0)

call("qr", TALL)
call("qr", Z_TALL, mode="economic", pivoting=True)
call("svd", WIDE)
call("svd", Z_TALL, full_matrices=False, lapack_driver="gesvd")
call("svdvals", TALL)
use("eigh", lambda la, a: without_signs(*la.eigh(a)), Z_GENERAL)
call("eigh", MANY, lower=False, subset_by_index=[1, 2], driver="evx")
call("eigh", Z_GENERAL, Z)
call("eigh", Z_GENERAL, SQUARE, type=3, lower=False)
call("eigvalsh", GENERAL, SQUARE, type=2, subset_by_index=[0, 1])
call("eig", TURNING, left=True)
call("eig", SPREAD, SQUARE, left=True)
call("eigvals", Z_GENERAL, SQUARE)

call("expm", STACK / 3)
call("expm", Z_GENERAL)
for matrix in (TURNING, -SPREAD, Z):
    call("sqrtm", matrix)
call("logm", TURNING[:2, :2])
call("logm", -SPREAD[:2, :2])
call("solve_sylvester", TURNING + 0.2j, Z[:2, :2], Z_TALL[:3, :2])
call("solve_continuous_lyapunov", TURNING, GENERAL)
use(
    "solve_discrete_lyapunov",
    lambda la, a, q: la.solve_discrete_lyapunov(a, q).astype(a.dtype),
    Z / 9,
    GENERAL,
)

call("block_diag", MANY, U, normal())
call("toeplitz", Z[0])
call("toeplitz", TALL if HAS_STACKS else TALL[0], U[:2])
call("circulant", U)
call("hankel", U, normal(4))
