"""Matrices that are made of given blocks or diagonals."""

from __future__ import annotations

import numpy as np
import scipy.linalg

from workbench.core.errors import UnsupportedError
from workbench.numpy._convert import strong
from workbench.numpy._traced import Array, new_array
from workbench.ops.declare import broadcast_shapes, repeated
from workbench.scipy._dispatch import implements


@implements(scipy.linalg.block_diag)
def block_diag(*arrs: Array) -> Array:
    blocks = [np.atleast_2d(strong(x)) for x in arrs]
    stack = broadcast_shapes("block_diag", *(x.shape[:-2] for x in blocks))
    size = tuple(sum(x.shape[axis] for x in blocks) for axis in (-2, -1))
    zero = np.result_type(*(x.dtype for x in blocks)).type(0)
    result: Array = new_array(repeated(zero, stack + size))
    row = column = 0
    for block in blocks:
        rows, columns = block.shape[-2:]
        result[..., row : row + rows, column : column + columns] = block
        row, column = row + rows, column + columns
    return result


def _joined(first: Array, second: Array) -> Array:
    """Two stacks of vectors, end to end."""
    stack = broadcast_shapes("scipy.linalg", first.shape[:-1], second.shape[:-1])
    return np.concatenate([np.broadcast_to(x, stack + x.shape[-1:]) for x in (first, second)], -1)


@implements(scipy.linalg.toeplitz)
def toeplitz(c: Array, r: Array = None) -> Array:
    c = np.atleast_1d(strong(c))
    r = (np.conj(c) if np.iscomplexobj(c) else c) if r is None else np.atleast_1d(strong(r))
    rows, columns = np.ogrid[: c.shape[-1], : r.shape[-1]]
    return _joined(c[..., ::-1], r[..., 1:])[..., c.shape[-1] - 1 - rows + columns]


@implements(scipy.linalg.circulant)
def circulant(c: Array) -> Array:
    c = np.atleast_1d(strong(c))
    return toeplitz(c, np.roll(c[..., ::-1], 1, -1))


@implements(scipy.linalg.hankel)
def hankel(c: Array, r: Array = None) -> Array:
    c = strong(c)
    r = strong(np.zeros(c.shape, c.dtype) if r is None else r)
    if c.ndim != 1 or r.ndim != 1:  # SciPy's versions differ on whether that is a stack.
        raise UnsupportedError(
            f"hankel got the shapes {c.shape} and {r.shape}.", "Give vectors, and map with wb.vmap."
        )
    return _joined(c, r[1:])[np.add.outer(np.arange(len(c)), np.arange(len(r)))]
