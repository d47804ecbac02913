"""NumPy's functions that give another view of an array's numbers."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.core.errors import AxisError, ShapeError, UnsupportedError
from workbench.core.values import Shape, Value
from workbench.numpy._arguments import (
    as_axes,
    as_axis,
    as_int,
    as_ints,
    as_shape,
    check_choice,
    check_supported,
    numpy_errors,
)
from workbench.numpy._convert import has_traced, traced
from workbench.numpy._dispatch import implements, implements_family
from workbench.numpy._traced import Array, Traced
from workbench.ops.declare import broadcast_shapes
from workbench.ops.index import take
from workbench.ops.shape import broadcast, inverse, permuted, reshaped


def along(axis: int, part: Any) -> tuple[Any, ...]:
    """The index that applies `part` to one axis."""
    return (*[slice(None)] * axis, part)


@implements(np.shape, boxes=True)
def shape(a: Array) -> Shape:
    return traced(a).shape


@implements(np.ndim, boxes=True)
def ndim(a: Array) -> int:
    return traced(a).ndim


@implements(np.size, boxes=True)
def size(a: Array, axis: Any = None) -> int:
    a = traced(a)
    return math.prod(a.shape[i] for i in as_axes(axis, a.ndim))


@implements(np.may_share_memory, boxes=True)
def may_share_memory(a: Array, b: Array, /) -> bool:
    a, b = (a, b) if type(a) is Traced else (b, a)
    return not a.is_scalar and (a.root is b.root if type(b) is Traced else a.has_exported(b))


@implements(np.shares_memory, boxes=True)
def shares_memory(a: Array, b: Array, /) -> bool:
    if may_share_memory(a, b) and a is not b:
        raise UnsupportedError(
            "It is not known which elements two views of a traced array share.",
            "Use np.may_share_memory.",
        )
    return may_share_memory(a, b)


def _is_numpy_scalar(a: Traced) -> bool:
    return a.is_scalar and not a.weak


def _reshaped(a: Traced, new: Shape, is_view: bool) -> Traced:
    def read(value: Value) -> Value:
        return reshaped(value, new)

    if not new and _is_numpy_scalar(a):
        return a
    view = a.view_of(
        read(a.value), read if is_view else None, lambda old, value: reshaped(value, old.shape)
    )
    view.c_order = a.c_order
    return view


@implements(np.reshape, boxes=True)
def reshape(a: Array, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    check_supported("order", order, "C", "F")
    check_supported("copy", copy, None, True)
    a, sizes = traced(a).copy() if copy else traced(a), as_ints(shape)
    if sizes.count(-1) == 1 and (known := -math.prod(sizes)) > 0 and size(a) % known == 0:
        sizes = tuple(size(a) // known if n == -1 else n for n in sizes)
    if any(n < 0 for n in sizes):
        raise ShapeError(
            f"An array of shape {a.shape} cannot be reshaped to {sizes}.",
            "Give at most one -1, and other sizes that divide the number of elements.",
        )
    if order == "F":
        return transpose(reshape(transpose(a), sizes[::-1]))
    long_axes = [n for n in a.shape if n != 1]
    only_ones_differ = long_axes == [n for n in sizes if n != 1]
    return _reshaped(a, sizes, a.c_order or len(long_axes) <= 1 or only_ones_differ)


@implements(np.ravel, boxes=True)
def ravel(a: Array, order: str = "C") -> Array:
    check_supported("order", order, "C", "F")
    a = traced(a) if order == "C" else transpose(a)
    return _reshaped(a, (size(a),), a.c_order)


@implements(np.expand_dims, boxes=True)
def expand_dims(a: Array, axis: Any) -> Array:
    a = traced(a)
    a = a[...] if a.is_scalar else a
    rank = a.ndim + len(as_ints(axis, "An axis"))
    added, old = as_axes(axis, rank), iter(a.shape)
    return reshape(a, [1 if i in added else next(old) for i in range(rank)])


@implements(np.squeeze, boxes=True)
def squeeze(a: Array, axis: Any = None) -> Array:
    a = traced(a)
    axes = as_axes(axis, a.ndim)
    if axis is not None and any(a.shape[i] != 1 for i in axes):
        raise ShapeError(
            f"Axis {axis} of shape {a.shape} cannot be squeezed out.", "Name axes of size 1."
        )
    return reshape(a, [n for i, n in enumerate(a.shape) if n != 1 or i not in axes])


def _at_least(*axes_to_add: tuple[int, ...]) -> Any:
    def widen(a: Array) -> Array:
        a = traced(a) if has_traced(a) else np.asarray(a)
        return np.expand_dims(a, axes_to_add[a.ndim]) if a.ndim < len(axes_to_add) else a

    def at_least(*arys: Array) -> Any:
        return widen(arys[0]) if len(arys) == 1 else tuple(map(widen, arys))

    return at_least


implements(np.atleast_1d, boxes=True)(_at_least((0,)))
implements(np.atleast_2d, boxes=True)(_at_least((0, 1), (0,)))
implements(np.atleast_3d, boxes=True)(_at_least((0, 1, 2), (0, 2), (2,)))


@implements(np.transpose, boxes=True)
def transpose(a: Array, axes: Any = None) -> Array:
    a = traced(a)
    order = tuple(range(a.ndim))[::-1] if axes is None else as_axes(axes, a.ndim)
    if len(order) != a.ndim:
        raise AxisError(f"The axes {axes} do not order shape {a.shape}.", "Name each axis once.")
    if _is_numpy_scalar(a):
        return a
    return a.view_of(
        permuted(a.value, order),
        lambda value: permuted(value, order),
        lambda old, value: permuted(value, inverse(order)),
        a.window and a.window.transposed(order),
    )


@implements(np.moveaxis, boxes=True)
def moveaxis(a: Array, source: Any, destination: Any) -> Array:
    a = traced(a)
    sources, destinations = as_axes(source, a.ndim), as_axes(destination, a.ndim)
    if len(sources) != len(destinations):
        raise AxisError(f"moveaxis cannot move {source} to {destination}.", "Give as many of each.")
    moved = dict(zip(destinations, sources, strict=True))
    rest = (axis for axis in range(a.ndim) if axis not in sources)
    return transpose(a, [moved[i] if i in moved else next(rest) for i in range(a.ndim)])


@implements(np.swapaxes, boxes=True)
def swapaxes(a: Array, axis1: Any, axis2: Any) -> Array:
    a = traced(a)
    first, second = as_axis(axis1, a.ndim), as_axis(axis2, a.ndim)
    return transpose(a, [{first: second, second: first}.get(i, i) for i in range(a.ndim)])


@implements(np.rollaxis, boxes=True)
def rollaxis(a: Array, axis: Any, start: Any = 0) -> Array:
    a, start = traced(a), as_int(start, "start")
    axis, start = as_axis(axis, a.ndim), start if start == a.ndim else as_axis(start, a.ndim)
    return moveaxis(a, axis, start - (axis < start))


@implements(np.matrix_transpose, np.linalg.matrix_transpose, boxes=True)
def matrix_transpose(x: Array) -> Array:
    return swapaxes(x, -1, -2)


@implements(np.broadcast_to, boxes=True)
def broadcast_to(array: Array, shape: Any, subok: bool = False) -> Array:
    array, sizes = traced(array), as_shape(shape)
    return array.view_of(broadcast(array.value, sizes), lambda x: broadcast(x, sizes), None)


@implements(np.broadcast_arrays, boxes=True)
def broadcast_arrays(*args: Array, subok: bool = False) -> tuple[Array, ...]:
    arrays: list[Array] = [traced(a) if has_traced(a) else np.asarray(a) for a in args]
    arrays = [a if a.ndim else a[...] for a in arrays]
    sizes = broadcast_shapes("broadcast_arrays", *(a.shape for a in arrays))
    return tuple(a if a.shape == sizes else np.broadcast_to(a, sizes) for a in arrays)


@implements(np.meshgrid, boxes=True)
def meshgrid(
    *xi: Array, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Array, ...]:
    check_choice("indexing", indexing, "xy", "ij")
    axes = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    grids = tuple(
        np.reshape(
            traced(x) if has_traced(x) else x, [-1 if i == axis else 1 for i in range(len(xi))]
        )
        for x, axis in zip(xi, axes, strict=True)
    )
    grids = grids if sparse else broadcast_arrays(*grids)
    return tuple(grid.copy() for grid in grids) if copy else grids


@implements(np.lib.stride_tricks.sliding_window_view, boxes=True)
def sliding_window_view(x: Array, window_shape: Any, axis: Any = None) -> Array:
    x, sizes = traced(x), as_shape(window_shape)
    axes = None if axis is None else tuple(as_axis(i, x.ndim) for i in as_ints(axis, "An axis"))
    with numpy_errors("np.lib.stride_tricks.sliding_window_view"):
        places = np.arange(size(x)).reshape(x.shape)
        windows = np.lib.stride_tricks.sliding_window_view(places, sizes, axes)  # type: ignore[call-overload]

    def read(value: Value) -> Value:
        return take(reshaped(value, (size(x),)), windows)

    return x.view_of(read(x.value), read, None)


@implements(np.flip, boxes=True)
def flip(m: Array, axis: Any = None) -> Array:
    m = traced(m)
    axes = as_axes(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if i in axes else 1) for i in range(m.ndim))]


@implements_family(np.flipud, np.fliplr, boxes=True)
def flip_matrix(function: Any, m: Array) -> Array:
    return flip(m, 0 if function is np.flipud else 1)


@implements(np.rot90, boxes=True)
def rot90(m: Array, k: Any = 1, axes: Any = (0, 1)) -> Array:
    m, turns = traced(m), as_int(k, "k") % 4
    plane = as_axes(axes, m.ndim)
    if len(plane) != 2:
        raise AxisError(f"The axes {axes} span no plane.", "Name two axes.")
    flipped = flip(m, ((), plane[1], plane, plane[0])[turns])
    return swapaxes(flipped, *plane) if turns % 2 else flipped


@implements(np.diagonal, boxes=True)
def diagonal(a: Array, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Array:
    square, offset = moveaxis(a, (axis1, axis2), (-2, -1)), as_int(offset, "The offset")
    *stack, rows, columns = square.shape
    start = offset if offset >= 0 else -offset * columns
    length = max(0, min(rows + min(offset, 0), columns - max(offset, 0)))

    def read(value: Value) -> Value:
        flat: Array = Traced(reshaped(value, (*stack, rows * columns)))
        return flat[..., start : start + length * (columns + 1) : columns + 1].value

    return square.view_of(read(square.value), read, None)


@implements(np.array_split, boxes=True)
def array_split(ary: Array, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    ary = traced(ary)
    axis = as_axis(axis, ary.ndim)
    cuts: Sequence[int] = as_ints(indices_or_sections, "A place to split")
    if not np.ndim(indices_or_sections):
        if cuts[0] < 1:
            raise ShapeError(f"An array cannot be split in {cuts[0]} parts.", "Ask for 1 or more.")
        each, longer = divmod(ary.shape[axis], cuts[0])
        cuts = [i * each + min(i, longer) for i in range(1, cuts[0])]
    return [ary[along(axis, slice(*ends))] for ends in itertools.pairwise([0, *cuts, None])]


@implements(np.split, boxes=True)
def split(ary: Array, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    parts = array_split(ary, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and parts[0].shape != parts[-1].shape:
        raise ShapeError(
            f"Axis {axis} of shape {np.shape(ary)} does not split in {len(parts)} equal parts.",
            "Use np.array_split for unequal parts.",
        )
    return parts


@implements_family(np.hsplit, np.vsplit, np.dsplit, boxes=True)
def split_along(function: Any, ary: Array, indices_or_sections: Any) -> list[Array]:
    axis, least_rank = {np.hsplit: (1, 1), np.vsplit: (0, 2), np.dsplit: (2, 3)}[function]
    ary = traced(ary)
    if ary.ndim < least_rank:
        raise ShapeError(
            f"Shape {ary.shape} has too few axes for this split.", "Use np.split, with an axis."
        )
    return split(ary, indices_or_sections, min(axis, ary.ndim - 1))


@implements(np.unstack, boxes=True)
def unstack(x: Array, /, *, axis: Any = 0) -> tuple[Array, ...]:
    return tuple(moveaxis(x, axis, 0))
