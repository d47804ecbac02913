"""NumPy's products of arrays, composed from matmul and multiply."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentValueError, ShapeError
from workbench.core.numpy_warnings import warn_as_numpy
from workbench.core.values import Value
from workbench.numpy._arguments import as_axes, as_axis, as_int
from workbench.numpy._convert import promote, strong, traced
from workbench.numpy._dispatch import implements
from workbench.numpy._traced import Array, Traced
from workbench.numpy._ufunc_rules import UFUNCS
from workbench.ops import linalg
from workbench.ops.complex_parts import conj
from workbench.ops.shape import reshaped


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Array, b: Array, axes: Any = 2) -> Array:
    a, b = traced(a), traced(b)
    if not isinstance(axes, list | tuple) and not np.ndim(axes):
        count = as_int(axes, "The number of axes to sum")
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise ArgumentValueError(
            f"tensordot got axes={axes}.", "Give a count, or a pair: the axes of a and those of b."
        )
    a_summed, b_summed = as_axes(axes[0], a.ndim), as_axes(axes[1], b.ndim)
    summed = [a.shape[i] for i in a_summed]
    if summed != [b.shape[i] for i in b_summed]:
        raise ShapeError(
            f"Axes {a_summed} of shape {a.shape} cannot be summed against axes {b_summed} of "
            f"shape {b.shape}.",
            "Give them the same sizes.",
        )
    a_free = [i for i in range(a.ndim) if i not in a_summed]
    b_free = [i for i in range(b.ndim) if i not in b_summed]
    rows, columns = [a.shape[i] for i in a_free], [b.shape[i] for i in b_free]
    left = a.transpose([*a_free, *a_summed]).reshape(math.prod(rows), math.prod(summed))
    right = b.transpose([*b_summed, *b_free]).reshape(math.prod(summed), math.prod(columns))
    return traced(left @ right).reshape(rows + columns)


@implements(np.dot)
def dot(a: Array, b: Array) -> Array:
    a, b = traced(a), traced(b)
    if not a.ndim or not b.ndim:
        return strong(a) * strong(b)
    return a @ b if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@implements(np.inner)
def inner(a: Array, b: Array) -> Array:
    a, b = traced(a), traced(b)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else dot(a, b)


@implements(np.vdot)
def vdot(a: Array, b: Array) -> Array:
    return np.ravel(traced(a)).conj() @ np.ravel(traced(b))


@implements(np.outer)
def outer(a: Array, b: Array) -> Array:
    return np.ravel(traced(a))[:, None] * np.ravel(traced(b))


def _require_ndim(ndim: int, name: str, *arrays: Array) -> None:
    if any(a.ndim != ndim for a in arrays):
        raise ShapeError(
            f"{name} got the shapes {' and '.join(str(a.shape) for a in arrays)}.",
            f"Give it arrays with ndim={ndim}.",
        )


@implements(np.linalg.outer)
def linalg_outer(x1: Array, x2: Array, /) -> Array:
    _require_ndim(1, "np.linalg.outer", traced(x1), traced(x2))
    return outer(x1, x2)


@implements(np.linalg.matmul)
def matmul(x1: Array, x2: Array, /) -> Array:
    return np.matmul(traced(x1), traced(x2))


@implements(np.linalg.trace)
def trace(x: Array, /, *, offset: Any = 0, dtype: Any = None) -> Array:
    return np.trace(traced(x), offset, -2, -1, dtype)


@implements(np.linalg.diagonal, boxes=True)
def diagonal(x: Array, /, *, offset: Any = 0) -> Array:
    return np.diagonal(traced(x), offset, -2, -1)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Array:
    arrays = [traced(a) for a in arrays]
    if len(arrays) < 2:
        raise ArgumentValueError("multi_dot got fewer than two arrays.", "Give it two or more.")
    if len(arrays) == 2:
        return dot(*arrays)
    first, *middle, last = arrays
    chain = [np.atleast_2d(first), *middle, last[:, None] if last.ndim == 1 else last]
    _require_ndim(2, "np.linalg.multi_dot", *chain)
    sizes = [a.shape[0] for a in chain] + [chain[-1].shape[1]]

    # Matrix-chain ordering: for each span, shortest first, its least cost and its best split.
    best = {(i, i + 1): (0, 0) for i in range(len(chain))}
    for length in range(2, len(chain) + 1):
        for i, j in enumerate(range(length, len(chain) + 1)):
            best[i, j] = min(
                (best[i, k][0] + best[k, j][0] + sizes[i] * sizes[k] * sizes[j], k)
                for k in range(i + 1, j)
            )

    def product(i: int, j: int) -> Array:
        cut = best[i, j][1]
        return traced(product(i, cut) @ product(cut, j)) if cut else chain[i]

    return product(0, len(chain)).reshape(first.shape[:-1] + last.shape[1:])


@implements(np.kron)
def kron(a: Array, b: Array) -> Array:
    a, b = strong(a), strong(b)
    rank = max(a.ndim, b.ndim)
    outer_sizes, inner_sizes = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    # Each axis of the result is one of a's, with one of b's inside it.
    blocks = np.reshape(a, [n for size in outer_sizes for n in (size, 1)])
    within = np.reshape(b, [n for size in inner_sizes for n in (1, size)])
    shape = [m * n for m, n in zip(outer_sizes, inner_sizes, strict=True)]
    return np.reshape(traced(blocks * within), shape)


def _components(a: Array, axis: Any, *counts: int) -> list[Array]:
    a = np.moveaxis(a, as_axis(axis, a.ndim), 0)
    if len(a) not in counts:
        raise ShapeError(
            f"A cross product got vectors with {len(a)} components.", "Give vectors with 3."
        )
    return [a[i] for i in range(len(a))]


@implements(np.cross)
def cross(
    a: Array, b: Array, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = map(Traced, promote(strong(a), strong(b)))
    lengths = (2, 3) if np.lib.NumpyVersion(np.__version__) < "2.5.0" else (3,)  # as in NumPy
    u, v = _components(a, axisa, *lengths), _components(b, axisb, *lengths)
    if len(u) + len(v) < 6:
        message = "NumPy has deprecated cross products of vectors with 2 components. Give them 3."
        warn_as_numpy(message, DeprecationWarning)

    def minor(i: int, j: int) -> Array:
        # A missing third component is 0.
        plus, minus = (u[m] * v[n] if m < len(u) and n < len(v) else 0 for m, n in ((i, j), (j, i)))
        return plus - minus

    if len(u) == len(v) == 2:
        return minor(0, 1)
    return np.stack([traced(minor(1, 2)), minor(2, 0), minor(0, 1)], axisc)


@implements(np.linalg.cross)
def linalg_cross(x1: Array, x2: Array, /, *, axis: Any = -1) -> Array:
    for x in (x1, x2):
        _components(traced(x), axis, 3)
    return cross(x1, x2, axis=axis)


def _stacked_product(name: str, left: int, right: int) -> Callable[[Value, Value], Value]:
    """A product of stacks, whose operands are vectors (1) or matrices (2) in their last axes."""

    def product(x: Value, y: Value) -> Value:
        if x.ndim < left or y.ndim < right:
            raise ShapeError(
                f"{name} needs {left} and {right} axes, but got {x.shape} and {y.shape}.",
                "Add an axis, as with x[None], or use * to scale by a number.",
            )
        rows, columns = x.shape[-2:-1] * (left - 1), y.shape[-1:] * (right - 1)
        x = x if rows else conj(x)  # NumPy conjugates a vector on the left.
        z = linalg.matmul(
            x if rows else reshaped(x, (*x.shape[:-1], 1, x.shape[-1])),
            y if columns else reshaped(y, (*y.shape, 1)),
        )
        return reshaped(z, z.shape[:-2] + rows + columns)

    return product


UFUNCS[np.vecdot] = _stacked_product("vecdot", 1, 1)
if hasattr(np, "matvec"):  # NumPy 2.2
    UFUNCS[np.matvec] = _stacked_product("matvec", 2, 1)
    UFUNCS[np.vecmat] = _stacked_product("vecmat", 1, 2)


@implements(np.linalg.vecdot)
def vecdot(x1: Array, x2: Array, /, *, axis: Any = -1) -> Array:
    return np.vecdot(np.moveaxis(traced(x1), axis, -1), np.moveaxis(traced(x2), axis, -1))
