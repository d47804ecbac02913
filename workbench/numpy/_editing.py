"""NumPy's functions that insert, delete, select or overwrite elements.

Most only move elements. So NumPy's own function runs on an array of the elements' indices, and
its result then indexes the traced array.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core.errors import ShapeError
from workbench.numpy._arguments import as_shape, numpy_errors
from workbench.numpy._convert import (
    concrete_indices,
    flat_or_axis,
    has_traced,
    require_concrete,
    traced,
    unbox_as,
)
from workbench.numpy._dispatch import implements, writable
from workbench.numpy._indexing import along_index, in_range, positions
from workbench.numpy._shapes import along
from workbench.numpy._traced import Array, Traced


def _move_by_indices(
    name: str, a: Array, values: Array, move: Callable[[np.ndarray, np.ndarray], Any]
) -> Array:
    """Compute ``move(a, values)``, which returns a new array or writes into its first argument."""
    values = Traced(unbox_as(values, a.dtype))
    old, new = positions(a), positions(values) + a.size
    with numpy_errors(name):
        moved = move(old, np.asarray(new))
    return traced(np.concatenate([a, values], None))[old if moved is None else moved]


def _concrete_places(obj: Any, name: str) -> Any:
    return concrete_indices(obj, f"The shape of {name}'s result") if has_traced(obj) else obj


@implements(np.insert)
def insert(arr: Array, obj: Any, values: Array, axis: Any = None) -> Array:
    (arr, axis), obj = flat_or_axis(arr, axis), _concrete_places(obj, "np.insert")
    return _move_by_indices(
        "np.insert", arr, values, lambda old, new: np.insert(old, obj, new, axis)
    )


@implements(np.delete)
def delete(arr: Array, obj: Any, axis: Any = None) -> Array:
    (arr, axis), obj = flat_or_axis(arr, axis), _concrete_places(obj, "np.delete")
    with numpy_errors("np.delete"):
        kept = np.delete(np.arange(arr.shape[axis]), obj)
    return arr[along(axis, kept)]


@implements(np.resize)
def resize(a: Array, new_shape: Any) -> Array:
    flat, shape = np.ravel(traced(a)), as_shape(new_shape)
    return flat[np.resize(positions(flat), shape)] if flat.size else np.zeros(shape, flat.dtype)


@implements(np.compress)
def compress(condition: Array, a: Array, axis: Any = None) -> Array:
    a, axis = flat_or_axis(a, axis)
    mask = require_concrete(condition, "The shape of np.compress's result")
    if mask.ndim != 1:
        raise ShapeError(f"The condition has shape {mask.shape}.", "Give a vector.")
    return a[along(axis, np.flatnonzero(mask))]


@implements(np.extract)
def extract(condition: Array, arr: Array) -> Array:
    return compress(np.ravel(traced(condition)), arr)


@implements(np.trim_zeros, boxes=True)
def trim_zeros(filt: Array, trim: Any = "fb") -> Array:
    filt = traced(filt)
    if filt.ndim != 1:
        raise ShapeError(f"trim_zeros got shape {filt.shape}.", "Give it a vector.")
    numbers = require_concrete(filt, "The shape of np.trim_zeros's result")
    marks = np.arange(1, len(filt) + 1) * (numbers != 0)
    with numpy_errors("np.trim_zeros"):
        length = len(np.trim_zeros(marks, trim))
    start = len(filt) - len(np.trim_zeros(marks, "f")) if "f" in trim.lower() else 0
    return filt[start : start + length]


def _cycled(values: Array, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    return resize(Traced(unbox_as(values, dtype)), shape)


@implements(np.put)
def put(a: Array, ind: Array, v: Array, mode: str = "raise") -> None:
    a = writable(a)
    places = np.ravel(traced(in_range(ind, a.size, mode)))
    if np.size(traced(v)):
        a.flat[places] = _cycled(v, places.shape, a.dtype)


@implements(np.put_along_axis)
def put_along_axis(arr: Array, indices: Array, values: Array, axis: Any) -> None:
    arr = writable(arr)
    target = arr.flatten() if axis is None else arr
    target[along_index(target, indices, 0 if axis is None else axis)] = values
    if axis is None:
        arr[...] = target.reshape(arr.shape)


@implements(np.putmask)
def putmask(a: Array, /, mask: Array, values: Array) -> None:
    a = writable(a)
    mask = traced(mask).reshape(a.shape)
    if np.size(traced(values)):
        a[...] = np.where(mask, _cycled(values, a.shape, a.dtype), a)


@implements(np.place)
def place(arr: Array, mask: Array, vals: Array) -> None:
    arr, chosen = writable(arr), require_concrete(mask, "np.place")
    arr[...] = _move_by_indices("np.place", arr, vals, lambda old, new: np.place(old, chosen, new))


@implements(np.fill_diagonal)
def fill_diagonal(a: Array, val: Array, wrap: bool = False) -> None:
    a = writable(a)
    a[...] = _move_by_indices(
        "np.fill_diagonal", a, val, lambda old, new: np.fill_diagonal(old, new, wrap)
    )
