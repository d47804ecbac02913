"""Cases for the operators on matrices."""

import numpy as np
import scipy.linalg

from tests.harness import normal
from tests.ops.cases import case

SQUARE, OTHER = normal(3, 3) + 3 * np.eye(3), normal(3, 3, seed=1)
STACK, TALL, WIDE = normal(2, 3, 3) + 3 * np.eye(3), normal(4, 3), normal(3, 4)


def packed(*factors):
    return np.concatenate([np.ravel(factor) for factor in factors])


def cofactors(a, *directions):
    """Entry (i, j) is the determinant with row i replaced by the unit vector j."""
    if directions:  # The cofactors of a 3 by 3 matrix are quadratic, so this is exact.
        first, *rest = directions
        return (cofactors(a + first, *rest) - cofactors(a - first, *rest)) / 2
    return np.cross(np.roll(a, -1, -2), np.roll(a, -2, -2))


def tail(a, rcond):
    return a - np.linalg.pinv(np.linalg.pinv(a, rcond), 1e-4).astype(a.dtype)


def stein(b, c, d):
    inverse = np.linalg.inv(b)
    return scipy.linalg.solve_sylvester(inverse, -c, inverse @ d)


def svd(a):
    u, s, vh = np.linalg.svd(a)
    return packed(u[:, :3], s, vh.T, u[:, 3:])


def qr(a):
    q, r = np.linalg.qr(a, "complete")
    return packed(q[:, :3], r[:3], q[:, 3:])


case("solve", np.linalg.solve, STACK, WIDE)
case("solve", np.linalg.solve, SQUARE, STACK)
case("inv", np.linalg.inv, STACK, raises=True)
case("det", np.linalg.det, STACK / 3)
case("slogdet", lambda a: np.stack(np.linalg.slogdet(a), -1), STACK)
case("cofactors", cofactors, OTHER)
case("cofactors", cofactors, STACK / 3, OTHER)
case("cofactors", cofactors, SQUARE / 3, OTHER, STACK / 3)
case("cholesky", np.linalg.cholesky, STACK + np.eye(3))
case("qr", qr, TALL, complete=True)
case("qr", lambda a: packed(*np.linalg.qr(a)), WIDE, complete=False)
case("eigh", lambda a: packed(*np.linalg.eigh(a, "U")), OTHER, upper=True)
case("eigvalsh", np.linalg.eigvalsh, STACK, upper=False)
case("svd", svd, TALL, full=True)
case("svdvals", np.linalg.svdvals, WIDE)
case("pinv", np.linalg.pinv, TALL, rcond=1e-15)
case("lstsq", lambda a, b: np.linalg.pinv(a) @ b, WIDE, STACK, rcond=1e-15)
case("tail", lambda a: tail(a, 0.65), TALL, rcond=0.65)
case("stein", stein, SQUARE / 8, OTHER / 3, OTHER.T)
case("slopeless", lambda flags, y: y, np.zeros((3, 3), bool), OTHER)
case("preconditioner", lambda a: np.eye(3, dtype=a.dtype), TALL, rcond=1.0)
