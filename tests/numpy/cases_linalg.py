"""For each product and each function of `numpy.linalg`: calls that the harness checks."""

import numpy as np
from numpy import linalg as la

from tests.harness import complex_normal, normal

CASES = []


def case(function, f, *args):
    CASES.append((function, f, args))


def calls(function, *args, **options):
    case(function, lambda *xs: function(*xs, **options), *args)


U, V = normal(3), normal(3, seed=1)
GENERAL, SQUARE = normal(3, 3, seed=1), normal(3, 3) + 3 * np.eye(3)
STACK, TALL, WIDE = normal(2, 3, 3) + 4 * np.eye(3), normal(4, 3), normal(3, 4)
TALLER, ONE = normal(5, 3), np.array([[1.5]])
WHOLE = np.array([[4, 1, 0], [1, 3, -1], [0, -1, 4]])

calls(np.matmul, TALL, STACK)
calls(np.dot, TALL, U)
calls(np.dot, TALL, STACK)
calls(np.dot, normal(), U)
calls(np.vdot, TALL, WIDE)
calls(np.inner, TALL, GENERAL)
calls(np.outer, U, V)
calls(np.tensordot, STACK, GENERAL)
calls(np.tensordot, TALL, WIDE, axes=([0, 1], [1, 0]))
calls(np.kron, GENERAL, U)
calls(np.cross, TALL, U)
calls(np.cross, WIDE, GENERAL[:, :1], axis=0)
case(np.einsum, lambda a, b, c: np.einsum("ij,jk,k", a, b, c), TALL, GENERAL, U)
case(np.einsum, lambda a, u: np.einsum("...ii,i->i...", a, u), STACK, U)
case(np.einsum, lambda a, b: np.einsum(a, [0, 1], b, [1, 0], [0]), TALL, WIDE[:, :1])
calls(np.vecdot, TALL, U)
if hasattr(np, "matvec"):
    calls(np.matvec, STACK, U)
    calls(np.vecmat, TALL, WIDE)

calls(la.matmul, TALL, U)
calls(la.outer, U, V)
calls(la.cross, U, V)
calls(la.trace, STACK, offset=1)
calls(la.diagonal, STACK, offset=-1)
calls(la.tensordot, TALL, WIDE, axes=1)
calls(la.vecdot, WIDE, U, axis=0)
case(la.multi_dot, lambda *xs: la.multi_dot(xs), U, WIDE, TALL, V)

calls(la.solve, SQUARE, U)
calls(la.solve, STACK, U)
calls(la.solve, SQUARE, WIDE)
calls(la.solve, WHOLE, U)
calls(la.tensorsolve, SQUARE[:, :, None], U, axes=(1,))
calls(la.tensorinv, SQUARE[:, :, None], ind=1)
calls(la.inv, STACK)
calls(la.det, GENERAL)
calls(la.det, ONE)
calls(la.slogdet, STACK)
calls(la.slogdet, -SQUARE)
for power in (-2, 0, 1, 5):
    calls(la.matrix_power, SQUARE / 4, n=power)
calls(la.matrix_power, WHOLE, n=3)

for upper, triangle in ((False, "L"), (True, "U")):  # None of these matrices is symmetric.
    calls(la.cholesky, STACK, upper=upper)
    calls(la.eigh, STACK, UPLO=triangle)
    calls(la.eigvalsh, GENERAL, UPLO=triangle)
for matrix in (TALL, WIDE, STACK, ONE):
    calls(la.qr, matrix, mode="complete")
    calls(la.svd, matrix)
    calls(la.pinv, matrix)
calls(la.qr, TALLER)
calls(la.qr, TALL, mode="r")
case(la.qr, lambda a: la.qr(a, "complete").Q[:, :3], TALLER)
calls(la.svd, TALLER, full_matrices=False)
calls(la.svd, WIDE, compute_uv=False)
calls(la.svd, GENERAL, hermitian=True)
calls(la.svd, GENERAL, hermitian=True, compute_uv=False)
case(la.svd, lambda a: la.svd(a).S, TALLER)
case(la.svd, lambda a: la.svd(a).Vh[:3], TALLER.T)
calls(la.svdvals, STACK)

calls(la.pinv, WIDE, rcond=0.35)
calls(la.pinv, np.stack([TALL, TALL]), rtol=np.array([1e-3, 0.65]))
calls(la.pinv, GENERAL, hermitian=True)
calls(la.lstsq, TALL, TALL[:, 0] ** 2)
calls(la.lstsq, WIDE, GENERAL)
calls(la.lstsq, WIDE, U, rcond=0.35)
calls(la.matrix_rank, STACK)
calls(la.matrix_rank, TALL, rtol=0.65)
calls(la.matrix_rank, GENERAL, tol=0.5, hermitian=True)

for order in (None, 0, 1, 3, 0.5, -2, np.inf, -np.inf):
    calls(la.norm, TALL, ord=order, axis=1)
for order in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf):
    calls(la.norm, TALL, ord=order)
calls(la.norm, STACK)
calls(la.norm, STACK, ord=2, axis=(2, 0), keepdims=True)
calls(la.vector_norm, TALL, ord=3)
calls(la.matrix_norm, STACK, ord=1, keepdims=True)
for order in (None, -2, 1, "fro"):
    calls(la.cond, SQUARE, p=order)

# The first has a pair of complex eigenvalues, and the second only real ones.
TURNING, SPREAD = np.array([[1, -2, 0.3], [1.5, 0.7, 0.2], [0.1, 0.4, 3]]), np.diag([1, 3, 6]) + GENERAL / 3  # fmt: skip
Z, Z_TALL = complex_normal(3, 3) + 4 * np.eye(3), complex_normal(4, 3)
for matrix in (np.stack([TURNING, SPREAD]), SPREAD, Z):
    calls(la.eig, matrix)
calls(la.eigvals, TURNING)
calls(la.eigvals, SPREAD)

for function in (la.inv, la.slogdet, la.cholesky, la.eigh, la.eigvalsh, la.svd, la.cond):
    calls(function, Z)
for matrix in (Z_TALL, Z_TALL.T):
    calls(la.qr, matrix)
    calls(la.svd, matrix, full_matrices=False)
    calls(la.pinv, matrix)
calls(la.solve, Z, U)
calls(la.det, Z / 4)
calls(la.eigh, Z, UPLO="U")
calls(la.svd, Z, hermitian=True)
calls(la.lstsq, Z_TALL, TALL)
calls(la.lstsq, Z_TALL.T, U, rcond=0.5)
calls(la.norm, Z_TALL)
calls(la.norm, Z_TALL, ord=3, axis=0)
