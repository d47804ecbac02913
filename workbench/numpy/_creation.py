"""NumPy's functions that make, copy or cast an array."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentValueError
from workbench.core.snapshots import snapshot
from workbench.core.values import is_inexact
from workbench.numpy import _convert
from workbench.numpy._arguments import as_shape, check_casting, check_choice
from workbench.numpy._convert import DTYPES, checked_dtype, traced, unbox, unbox_as
from workbench.numpy._dispatch import box_new, implements, writable
from workbench.numpy._traced import Array, Traced, new_array
from workbench.ops.shape import broadcast


def _is_c_order(order: str | None, source: Array) -> bool:
    """Whether a copy of `source` made in this order is surely laid out as in C."""
    check_choice("order", order, "C", "F", "A", "K", None)
    return order == "C" or source.ndim <= 1 or (order != "F" and source.c_order)


@implements(np.full, boxes=True)
def full(shape: Any, fill_value: Array, dtype: Any = None, order: str = "C") -> Array:
    value = unbox(fill_value) if dtype is None else unbox_as(fill_value, checked_dtype(dtype))
    result = new_array(broadcast(snapshot(value), as_shape(shape)))
    result.c_order = _is_c_order(order, result)
    return result


# `subok` has no effect in this file, because a traced array is never a subclass.


@implements(np.full_like, boxes=True)
def full_like(
    a: Array,
    fill_value: Array,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
) -> Array:
    a = traced(a)
    result = full(
        a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype
    )
    follows = order in ("K", "A") and result.ndim == a.ndim
    result.c_order = _is_c_order(order, a if follows else result)
    return result


def _filled_like(number: int) -> Any:
    def filled_like(
        a: Array, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
    ) -> Array:
        return full_like(a, number, dtype, order, subok, shape)

    return filled_like


implements(np.zeros_like, np.empty_like, boxes=True)(_filled_like(0))
implements(np.ones_like, boxes=True)(_filled_like(1))


@implements(np.array, boxes=True)
def array(
    object: Array,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Array:
    source = traced(object)
    dtype = source.dtype if dtype is None else checked_dtype(dtype)
    must_copy = source is not object or source.is_scalar or dtype != source.dtype
    if must_copy and copy is False:
        raise ArgumentValueError("copy=False, but this needs a copy.", "Use copy=None.")
    if copy or must_copy:
        value = unbox_as(source, dtype)
        result = new_array(value if source is object else snapshot(value))
        result.c_order = _is_c_order(order, result if isinstance(object, list | tuple) else source)
        source = result
    elif order in ("C", "F"):  # NumPy gives a view or a copy, depending on the layout.
        source = np.ravel(source, order).reshape(source.shape, order=order)
    return source[(None,) * (ndmin - source.ndim)] if ndmin > source.ndim else source


@implements(np.asarray, np.asanyarray, boxes=True)
def asarray(
    a: Array, dtype: Any = None, order: str | None = None, *, copy: bool | None = None
) -> Array:
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray, boxes=True)
def ascontiguousarray(a: Array, dtype: Any = None) -> Array:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.fromiter, boxes=True)
def fromiter(iter: Any, dtype: Any, count: int = -1) -> Array:
    items = list(iter if count < 0 else itertools.islice(iter, count))
    if not _convert.has_traced(items):
        return box_new(np.fromiter(items, dtype, count))
    if len(items) < count or np.ndim(traced(items)) != 1:
        raise ArgumentValueError("fromiter got arrays, or too few numbers.", "Use np.stack.")
    return array(items, dtype)


@implements(np.copy, boxes=True)
def copy(a: Array, order: str = "K", subok: bool = False) -> Array:
    return array(a, order=order)


@implements(np.astype, boxes=True)
def astype(x: Array, dtype: Any, *, copy: bool = True) -> Array:
    x = traced(x)
    if np.dtype(dtype) not in DTYPES and not _convert.has_tracer(x):
        return x.value.astype(dtype)
    result = array(x, dtype, copy=copy or None)
    if x.is_scalar:
        result.is_scalar = True
    if not is_inexact(result) and result is not x and not _convert.has_tracer(result):
        return result.value[()] if x.is_scalar else box_new(np.array(result.value))
    return result


@implements(np.copyto, boxes=True)
def copyto(dst: Array, src: Array, casting: str = "same_kind", where: Array = True) -> None:
    if _convert.has_tracer([src, where]):
        writable(dst)
    kind = _convert.result_type(src, dst) if _convert.is_weak(src) else unbox(src).dtype
    check_casting(kind, dst.dtype, casting)
    dst[...] = src if where is True else np.where(where, traced(unbox_as(src, dst.dtype)), dst)


@implements(np.result_type, boxes=True)
def result_type(*arrays_and_dtypes: Any) -> np.dtype:
    def stand_in(x: Any) -> Any:
        return x if type(x) is not Traced else x.dtype.type(0).item() if x.weak else x.dtype

    return np.result_type(*map(stand_in, arrays_and_dtypes))
