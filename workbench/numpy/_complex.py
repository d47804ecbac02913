"""NumPy's functions on the parts of complex numbers, and those of `np.emath`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core.errors import ShapeError
from workbench.core.values import Value, complex_dtype, is_complex
from workbench.numpy._convert import as_float, stacked, strong, traced
from workbench.numpy._dispatch import implements, implements_family
from workbench.numpy._linalg_eig import needs_complex
from workbench.numpy._operators import handler
from workbench.numpy._traced import Array, box
from workbench.ops import complex_parts as parts
from workbench.ops.index import index
from workbench.ops.shape import reshaped


def _part(z: Array, read: Callable[[Value], Value], write: Callable[..., Value]) -> Array:
    """As in NumPy, a part of an array is a view of it."""
    return box(read(z.value), z.weak) if z.is_scalar else z.view_of(read(z.value), read, write)


@implements(np.real, boxes=True)
def real(val: Array) -> Array:
    if not is_complex(val := traced(val)):
        return val
    return _part(val, parts.real, lambda old, new: parts.make_complex(new, parts.imag(old)))


@implements(np.imag, boxes=True)
def imag(val: Array) -> Array:
    if not is_complex(val := traced(val)):
        return np.broadcast_to(val.dtype.type(0), val.shape)[()]
    return _part(val, parts.imag, lambda old, new: parts.make_complex(parts.real(old), new))


@handler
def reinterpreted(x: Array, dtype: np.dtype) -> Array:
    """``x.view(dtype)``, between complex numbers and pairs of real ones along the last axis."""
    *rows, length = x.shape

    def split(z: Value) -> Value:
        return reshaped(stacked([parts.real(z), parts.imag(z)], z.ndim), (*rows, 2 * z.shape[-1]))

    def joined(pairs: Value) -> Value:
        key = (*map(range, rows),)
        halves = (index(pairs, key=(*key, range(i, pairs.shape[-1], 2))) for i in (0, 1))
        return parts.make_complex(*halves)

    if not is_complex(x) and length % 2:
        raise ShapeError(
            f"{length} real numbers do not make pairs.", "Give the last axis an even length."
        )
    read, write = (joined, split) if dtype.kind == "c" else (split, joined)
    return x.view_of(read(x.value), read, lambda old, new: write(new))


@implements(np.angle)
def angle(z: Array, deg: bool = False) -> Array:
    z = traced(z)
    if is_complex(z):
        radians = np.arctan2(imag(z), real(z))
    else:  # It is 0 or π, and has no slope.
        z = as_float(z)
        radians = np.where(np.isnan(z), z, np.signbit(z) * z.dtype.type(np.pi))
    return radians * (180 / np.pi) if deg else radians


@implements(np.real_if_close, boxes=True)
def real_if_close(a: Array, tol: Any = 100) -> Array:
    if not is_complex(a := traced(a)):
        return a
    limit = tol * np.finfo(a.dtype).eps if tol > 1 else tol
    return real(a) if np.all(np.abs(imag(a)) < limit) else a


@implements_family(np.isrealobj, np.iscomplexobj, boxes=True)
def isrealobj(function: Any, x: Array) -> bool:
    return is_complex(traced(x)) == (function is np.iscomplexobj)


@implements_family(np.isreal, np.iscomplex)
def isreal(function: Any, x: Array) -> Array:
    if not is_complex(x := traced(x)):
        return np.full(x.shape, function is np.isreal)
    return imag(x) == 0 if function is np.isreal else imag(x) != 0


#: For each function of `np.emath`: where it has no real result.
_NOT_REAL: dict[Any, Callable[[Array], Array]] = {
    **dict.fromkeys([np.emath.sqrt, np.emath.log, np.emath.log2, np.emath.log10], lambda x: x < 0),
    **dict.fromkeys([np.emath.arcsin, np.emath.arccos, np.emath.arctanh], lambda x: abs(x) > 1),
}


@implements_family(*_NOT_REAL)
def complex_if_needed(function: Any, x: Array) -> Array:
    """The dtype follows the numbers, as that of `np.linalg.eig` does."""
    x = as_float(strong(x))
    if not is_complex(x) and needs_complex(_NOT_REAL[function](x)) is not False:
        x = x.astype(complex_dtype(x.dtype))
    return getattr(np, function.__name__)(x)
