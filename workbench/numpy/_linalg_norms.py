"""The norms of vectors and matrices, and condition numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentValueError, ShapeError
from workbench.core.interpreter import Tracer
from workbench.core.values import real_dtype
from workbench.numpy._arguments import as_axes
from workbench.numpy._convert import as_float, unbox
from workbench.numpy._dispatch import implements
from workbench.numpy._linalg import svdvals
from workbench.numpy._squares import squared_size, with_square
from workbench.numpy._traced import Array, Traced
from workbench.ops import maths
from workbench.ops.elementwise import nan_if_moved, stop_gradient
from workbench.ops.matrices import matrix_shape, square_size
from workbench.ops.reduce import Axes, kept_shape
from workbench.ops.solve import inv

# Until `_squeezed`, the axes that a norm spans are kept, with size 1.


def _extreme(sizes: Array, axes: Axes, largest: bool = True) -> Array:
    if not all(sizes.shape[axis] for axis in axes):
        if not largest:
            raise ShapeError(
                f"This norm takes a minimum, but over an empty axis of shape {sizes.shape}.",
                "Check the array's size first.",
            )
        return np.sum(sizes, axes, keepdims=True)  # The norm of nothing is 0.
    return (np.max if largest else np.min)(sizes, axes, keepdims=True)


def _magnitudes(x: Array) -> Array:
    """|x| as a constant. Where its numbers are known, it is a plain array."""
    value = stop_gradient(x.value)
    constant: Array = Traced(value) if isinstance(value, Tracer) else value
    return abs(constant)


def _divisor(size: Array) -> Array:
    """What to divide by, so that the powers of numbers of this size stay in range.

    A norm is homogeneous, so the divisor can count as a constant in its derivatives.
    """
    return np.where(np.isfinite(size), np.maximum(size, np.finfo(size.dtype).tiny), 1)


def _squares(x: Array) -> Array:
    return squared_size(x) if np.iscomplexobj(x) else np.square(x)


def _euclidean(x: Array, axes: Axes) -> Array:
    def unscaled(x: Array) -> Array:
        return Traced(maths.root(unbox(np.sum(_squares(x), axes, keepdims=True))))

    # Numbers of moderate size are left as they are, so that they round as in NumPy.
    size, limit = _extreme(_magnitudes(x), axes), float(np.finfo(x.dtype).max) ** 0.1
    moderate = (size < limit) & ((size > 1 / limit) | (size == 0))
    if type(moderate) is not Traced and moderate.all():
        length = unscaled(x)
    else:
        scale = np.where(moderate, 1, _divisor(size))
        length = unscaled(x / scale) * scale
    fixed: Array = Traced(x.value)
    return with_square(length, lambda: np.sum(_squares(fixed), axes, keepdims=True))


def _vector_norm(x: Array, order: Any, axes: Axes) -> Array:
    if isinstance(order, str):
        raise ArgumentValueError(
            f"A vector has no norm {order!r}.", "Give a number for ord, or name two axes."
        )
    if order in (None, 2):
        return _euclidean(x, axes)
    if math.isinf(order):
        return _extreme(abs(x), axes, order > 0)
    if order in (0, 1):
        return np.sum(abs(x) if order else x != 0, axes, real_dtype(x.dtype), keepdims=True)
    if not x.size:
        return np.sum(abs(x), axes, keepdims=True) + (0 if order > 0 else np.inf)
    size = _extreme(_magnitudes(x), axes, order > 0)
    scale = _divisor(size)
    # Where the norm is 0, ones stand in, so that its slope is 0 and not 0 times inf.
    ratios = np.where(size == 0, 1, abs(x) / np.where(size == 0, 1, scale))
    total = np.sum(ratios**order, axes, keepdims=True)
    return np.where(size == 0, 0, total ** (1 / order) * scale)


def _matrix_norm(x: Array, order: Any, axes: Axes) -> Array:
    rows, columns = axes
    if order in (None, "fro", "f"):
        return _euclidean(x, axes)
    if order in (1, -1, np.inf, -np.inf):
        summed, compared = (rows, columns) if abs(order) == 1 else (columns, rows)
        return _extreme(np.sum(abs(x), summed, keepdims=True), (compared,), order > 0)
    if order not in (2, -2, "nuc"):
        raise ArgumentValueError(
            f"A matrix has no norm {order!r}.",
            'Use "fro", "nuc", 1, 2 or np.inf, or the negative of one of the numbers.',
        )
    s = svdvals(np.moveaxis(x, axes, (-2, -1)))
    s = np.where(s == 0, 0, s)  # Like abs, a singular value gets the slope 0 at its kink.
    size = np.sum(s, -1) if order == "nuc" else _extreme(s, (-1,), order > 0)
    return size.reshape(kept_shape(x.shape, axes))


def _python_order(order: Any) -> Any:
    """`ord` as a Python value."""
    if order is None or isinstance(order, str):
        return order
    if np.ndim(order):
        raise ArgumentValueError(f"ord is {order!r}.", "Give one number, or a norm's name.")
    return float(order)


def _squeezed(size: Array, axes: Axes, keepdims: bool) -> Array:
    if keepdims:
        return size
    squeezed = np.squeeze(size, axes)
    if type(size) is Traced and (known := size.square):
        return with_square(squeezed, lambda: np.squeeze(known[1](), axes))
    return squeezed


@implements(np.linalg.norm)
def norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    x = as_float(x)
    axes = as_axes(axis, x.ndim)
    if len(axes) not in (1, 2) and (ord is not None or axis is not None):
        raise ShapeError(
            f"A norm cannot span the axes {axes}.",
            "Name one axis or two, or use np.linalg.vector_norm.",
        )
    compute = _matrix_norm if len(axes) == 2 else _vector_norm
    return _squeezed(compute(x, _python_order(ord), axes), axes, keepdims)


@implements(np.linalg.vector_norm)
def vector_norm(x: Array, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    x = as_float(x)
    axes = as_axes(axis, x.ndim)
    return _squeezed(_vector_norm(x, _python_order(ord), axes), axes, keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Array, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    matrix_shape("matrix_norm", as_float(x))
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.cond)
def cond(x: Array, p: Any = None) -> Array:
    x, p = as_float(x), _python_order(p)
    if 0 in matrix_shape("cond", x):
        raise ShapeError(
            f"An empty matrix, of shape {x.shape}, has no condition number.",
            "Check the array's size first.",
        )
    with np.errstate(all="ignore"):
        if p in (None, 2, -2):
            s = svdvals(x)
            smallest, largest = np.min(s, -1), np.max(s, -1)
            ratio = smallest / largest if p == -2 else largest / smallest
        else:
            square_size("cond", x)
            inverse = Traced(inv(x.value, raises=False))
            ratio = matrix_norm(x, ord=p) * matrix_norm(inverse, ord=p)
    singular = np.isnan(ratio) & ~np.any(np.isnan(x), (-2, -1))
    singular_entries = np.where(singular[..., None, None] & np.isfinite(x), x, 0)
    no_slope: Array = np.real(Traced(nan_if_moved(unbox(singular_entries))))
    return np.where(singular, np.inf, ratio) + np.sum(no_slope, (-2, -1))
