"""NumPy's functions that make, copy or cast an array."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.core.errors import DroppedDerivativeError
from workbench.core.snapshots import snapshot
from workbench.numpy import _convert
from workbench.numpy._convert import as_axis, as_shape, checked_dtype, only, traced, unbox, unbox_as
from workbench.numpy._dispatch import implements
from workbench.numpy._traced import Array, Traced, new_array
from workbench.ops.shape import broadcast


@implements(np.full, boxes=True)
def full(shape: Any, fill_value: Array, dtype: Any = None) -> Array:
    value = unbox(fill_value) if dtype is None else unbox_as(fill_value, checked_dtype(dtype))
    return new_array(broadcast(snapshot(value), as_shape(shape)))


@implements(np.full_like, boxes=True)
def full_like(a: Array, fill_value: Array, dtype: Any = None, *, shape: Any = None) -> Array:
    a = traced(a)
    result = full(
        a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype
    )
    result.c_order = a.c_order or result.ndim <= 1
    return result


@implements(np.zeros_like, boxes=True)
def zeros_like(a: Array, dtype: Any = None, *, shape: Any = None) -> Array:
    return full_like(a, 0, dtype, shape=shape)


@implements(np.empty_like, boxes=True)
def empty_like(prototype: Array, dtype: Any = None, *, shape: Any = None) -> Array:
    return zeros_like(prototype, dtype, shape=shape)


@implements(np.ones_like, boxes=True)
def ones_like(a: Array, dtype: Any = None, *, shape: Any = None) -> Array:
    return full_like(a, 1, dtype, shape=shape)


@implements(np.array, boxes=True)
def array(
    object: Array, dtype: Any = None, *, copy: bool | None = True, order: str = "K", ndmin: int = 0
) -> Array:
    only("order", order, "K", "C")
    source = traced(object)
    dtype = source.dtype if dtype is None else checked_dtype(dtype)
    if copy or source is not object or source.is_scalar or dtype != source.dtype:
        was_list = isinstance(object, list | tuple)
        value = unbox_as(source, dtype)
        result = new_array(value if source is object else snapshot(value))
        result.c_order = order == "C" or was_list or source.c_order or source.ndim <= 1
        source = result
    elif order == "C":
        source = np.ravel(source).reshape(source.shape)  # a view or a copy, as the layout has it
    return source[(None,) * (ndmin - source.ndim)] if ndmin > source.ndim else source


@implements(np.asarray, np.asanyarray, boxes=True)
def asarray(
    a: Array, dtype: Any = None, order: str | None = None, *, copy: bool | None = None
) -> Array:
    return array(a, dtype, copy=copy, order=order or "K")


@implements(np.ascontiguousarray, boxes=True)
def ascontiguousarray(a: Array, dtype: Any = None) -> Array:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.copy, boxes=True)
def copy(a: Array, order: str = "K") -> Array:
    return array(a, order=order)


@implements(np.astype, boxes=True)
def astype(x: Array, dtype: Any, *, copy: bool = True) -> Array:
    x = traced(x)
    if np.dtype(dtype) not in _convert.DTYPES and not _convert.has_tracer(x):
        return x.value.astype(dtype)
    result = array(x, dtype, copy=copy)
    if x.is_scalar:
        result.is_scalar = True
    if result.dtype.kind != "f" and result is not x and not _convert.has_tracer(result):
        return result.value.copy()  # Known indices must be able to index plain arrays.
    return result


@implements(np.copyto, boxes=True)
def copyto(dst: Array, src: Array, *, casting: str = "same_kind", where: Any = True) -> None:
    if type(dst) is not Traced and _convert.has_tracer([src, where]):
        raise DroppedDerivativeError(
            "A traced value cannot be copied into a plain NumPy array.",
            "Use `import workbench.numpy as np`, or make the array with np.zeros_like(x).",
        )
    np.copyto(np.zeros((), dst.dtype), np.zeros((), _convert.result_type(src)), casting)  # type: ignore[arg-type]
    dst[...] = src if where is True else np.where(where, src, dst)


@implements(np.result_type, boxes=True)
def result_type(*arrays_and_dtypes: Any) -> np.dtype:
    def stand_in(x: Any) -> Any:
        return x if type(x) is not Traced else x.dtype.type(0).item() if x.weak else x.dtype

    return np.result_type(*map(stand_in, arrays_and_dtypes))


@implements(np.real, boxes=True)
def real(val: Array) -> Array:
    return traced(val)


@implements(np.iscomplexobj, boxes=True)
def iscomplexobj(x: Array) -> bool:
    return False


@implements(np.linspace)
def linspace(
    start: Array, stop: Array, num: Any = 50, endpoint: bool = True, *, axis: Any = 0
) -> Array:
    first, last = map(Traced, _convert.promote(start, stop, 0.0)[:2])
    rank = max(first.ndim, last.ndim)
    along = np.linspace(0, 1, as_shape(num)[0], endpoint, dtype=first.dtype)
    along = along.reshape((-1,) + (1,) * rank)
    return np.moveaxis(first * (1 - along) + last * along, 0, as_axis(axis, rank + 1))
