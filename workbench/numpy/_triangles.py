"""NumPy's functions on the diagonals and triangles of matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.core.errors import ShapeError
from workbench.numpy._arguments import as_int
from workbench.numpy._convert import traced
from workbench.numpy._dispatch import implements, implements_family
from workbench.numpy._traced import Array, new_array
from workbench.ops.declare import repeated


@implements_family(np.tril, np.triu)
def triangle(function: Any, m: Array, k: Any = 0) -> Array:
    m, k = traced(m), as_int(k, "k")
    if not m.ndim:
        raise ShapeError("A number has no triangle.", "Give a matrix.")
    rows, columns = m.shape[-2:] if m.ndim > 1 else m.shape * 2
    if function is np.tril:
        return np.where(np.tri(rows, columns, k, dtype=bool), m, m.dtype.type(0))
    return np.where(np.tri(rows, columns, k - 1, dtype=bool), m.dtype.type(0), m)


@implements(np.diagflat, boxes=True)
def diagflat(v: Array, k: Any = 0) -> Array:
    v, k = np.ravel(traced(v)), as_int(k, "k")
    side = len(v) + abs(k)
    flat: Array = new_array(repeated(v.dtype.type(0), (side * side,)))
    flat[(k if k >= 0 else -k * side) :: side + 1][: len(v)] = v
    return new_array(flat.reshape(side, side).value)


@implements(np.diag, boxes=True)
def diag(v: Array, k: Any = 0) -> Array:
    v = traced(v)
    if v.ndim not in (1, 2):
        raise ShapeError(f"diag got shape {v.shape}.", "Give it a vector or a matrix.")
    return np.diagonal(v, k) if v.ndim == 2 else diagflat(v, k)


@implements_family(np.diag_indices_from, np.tril_indices_from, np.triu_indices_from, boxes=True)
def indices_from(function: Any, /, arr: Array, *args: Any, **options: Any) -> Any:
    return function(np.broadcast_to(0, arr.shape), *args, **options)
