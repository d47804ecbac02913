"""NumPy's functions that insert, delete or overwrite elements.

Most only move elements. So NumPy's own function runs on an array of the elements' indices, and
its result then indexes the traced array.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core.errors import IndexingError, ShapeError
from workbench.numpy._arguments import as_shape, numpy_errors
from workbench.numpy._checks import raise_if_any
from workbench.numpy._convert import (
    concrete_indices,
    concrete_or_none,
    flat_or_axis,
    has_traced,
    traced,
    unbox_as,
)
from workbench.numpy._dispatch import implements, writable
from workbench.numpy._indexing import along_index, in_range, positions
from workbench.numpy._shapes import along
from workbench.numpy._traced import Array, Traced
from workbench.ops.index import INDEX, check_bounds, check_index

_BOOL = np.dtype(bool)


def _move_by_indices(
    name: str, a: Array, values: Array, move: Callable[[np.ndarray, np.ndarray], Any]
) -> Array:
    """Compute ``move(a, values)``, which returns a new array or writes into its first argument."""
    values = Traced(unbox_as(values, a.dtype))
    old, new = positions(a), positions(values) + a.size
    with numpy_errors(name):
        moved = move(old, np.asarray(new))
    return traced(np.concatenate([a, values], None))[old if moved is None else moved]


def _known_places(obj: Any) -> Any:
    """The places for `insert` or `delete` as NumPy takes them, or None if they are abstract."""
    if not has_traced(obj):
        return obj
    return None if concrete_or_none(obj) is None else concrete_indices(obj, "A place")


@implements(np.insert)
def insert(arr: Array, obj: Any, values: Array, axis: Any = None) -> Array:
    (arr, axis), known = flat_or_axis(arr, axis), _known_places(obj)
    if known is not None or obj is None:
        return _move_by_indices(
            "np.insert", arr, values, lambda old, new: np.insert(old, known, new, axis)
        )
    places, size = traced(obj), arr.shape[axis]
    if places.dtype == bool and np.lib.NumpyVersion(np.__version__) < "2.2.0":  # as in NumPy
        places = places.astype(INDEX)
    elif places.dtype == bool:
        if places.ndim != 1:
            raise ShapeError(f"insert got a mask of shape {places.shape}.", "Give a vector.")
        places = np.flatnonzero(places)
    # The values go in at the end. A stable sort moves each before the element at its place.
    joined = traced(insert(arr, np.full(places.shape, size), values, axis))
    places = traced(check_bounds(
        unbox_as(places, INDEX), low=-size, high=size, error=IndexingError,
        what=f"The place {{}} is out of range for an axis of size {size}.",
        fix=f"Use places from {-size} to {size}.",
    ))  # fmt: skip
    places = np.broadcast_to(np.where(places < 0, places + size, places), joined.shape[axis] - size)
    order = np.argsort(np.concatenate([2 * np.arange(size) + 1, 2 * places]), stable=True)
    return joined[along(axis, order)]


@implements(np.delete)
def delete(arr: Array, obj: Any, axis: Any = None) -> Array:
    (arr, axis), known = flat_or_axis(arr, axis), _known_places(obj)
    size = arr.shape[axis]
    if known is not None or obj is None:
        with numpy_errors("np.delete"):
            return arr[along(axis, np.delete(np.arange(size), known))]
    places = traced(obj)
    if places.dtype == bool:
        with numpy_errors("np.delete"):  # NumPy checks the mask's shape.
            np.delete(np.arange(size), np.zeros(places.shape, bool))
        return arr[along(axis, ~places)]
    if places.size == 1:  # Then the length is known.
        place = Traced(check_index(places.reshape(()).value, size=size, axis=axis))
        before = np.arange(size - 1)
        return arr[along(axis, before + (before >= place))]
    is_kept = Traced(np.ones(size, bool))
    is_kept[places] = False
    return arr[along(axis, is_kept)]


@implements(np.resize)
def resize(a: Array, new_shape: Any) -> Array:
    flat, shape = np.ravel(traced(a)), as_shape(new_shape)
    return flat[np.resize(positions(flat), shape)] if flat.size else np.zeros(shape, flat.dtype)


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
    arr = writable(arr)
    chosen, values = (
        np.ravel(Traced(unbox_as(x, dtype))) for x, dtype in ((mask, _BOOL), (vals, arr.dtype))
    )
    if len(chosen) != arr.size:
        raise ShapeError(
            f"place got a mask of {len(chosen)} elements for {arr.size}.", "Give one for each."
        )
    if len(values):
        values = values[(np.cumsum(chosen) - 1) % len(values)]
        arr[...] = np.where(chosen, values, np.ravel(arr)).reshape(arr.shape)
    else:
        arr[...] = raise_if_any(chosen, arr, "place got no values.", "Give at least one.")


@implements(np.fill_diagonal)
def fill_diagonal(a: Array, val: Array, wrap: bool = False) -> None:
    a = writable(a)
    a[...] = _move_by_indices(
        "np.fill_diagonal", a, val, lambda old, new: np.fill_diagonal(old, new, wrap)
    )
