"""Basic, fancy and boolean indexing, for reading and writing."""

from __future__ import annotations

import functools
import itertools
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from workbench.core.errors import ArgumentTypeError, IndexingError, ShapeError
from workbench.core.interpreter import Tracer, observer
from workbench.core.values import Shape, Value
from workbench.numpy._arguments import as_axis, as_shape, check_choice
from workbench.numpy._convert import flat_or_axis, traced, unbox, unbox_as
from workbench.numpy._dispatch import implements
from workbench.numpy._lengths import has_traced_end, slice_positions, true_indices
from workbench.numpy._operators import handler
from workbench.numpy._traced import Array, Traced, box
from workbench.numpy._windows import Window
from workbench.ops import index as ops
from workbench.ops.elementwise import add, cast, maximum, minimum, remainder, where
from workbench.ops.shape import broadcast, inverse, permuted, reshaped

_INDEX_KINDS = "Index with whole numbers, slices, None, ..., or arrays of integers or booleans."
#: Fewer elements than this are quicker to copy than to avoid.
_LARGE = 1024


class Selection(NamedTuple):
    """An index in two stages: the basic index `key`, and then a gather of `rows`.

    All fancy indexing becomes one gather or scatter: the axes that arrays index are moved to the
    front and merged into one, and the index arrays are merged into row numbers for it.
    """

    key: ops.Key
    #: The axes of ``x[key]`` that arrays index.
    axes: tuple[int, ...] = ()
    rows: Value | None = None
    #: Where the axes of `rows` go in the result.
    position: int = 0
    #: So many of the last `axes`, and of the last axes of `rows`, are slices with traced ends.
    slices: int = 0

    def _order(self) -> list[int]:
        rank = len(ops.key_shape(self.key))
        return [*self.axes, *(axis for axis in range(rank) if axis not in self.axes)]

    def _placement(self, rank: int) -> list[int]:
        assert self.rows is not None
        picked = self.rows.ndim - self.slices
        others = self._order()[len(self.axes) - self.slices :]  # These keep their order.
        rest = sorted(range(picked, rank), key=lambda axis: others[axis - picked])
        return [*rest[: self.position], *range(picked), *rest[self.position :]]

    def shape(self) -> Shape:
        """The shape of what it reads, if it has `rows`."""
        assert self.rows is not None
        sizes = ops.key_shape(self.key)
        picked = self.rows.shape + tuple(sizes[axis] for axis in self._order()[len(self.axes) :])
        return tuple(picked[i] for i in self._placement(len(picked)))

    def table(self, x: Value) -> Value:
        part = permuted(_sliced(x, self.key), self._order())
        count = len(self.axes)
        return reshaped(part, (math.prod(part.shape[:count]), *part.shape[count:]))

    def _rows_first(self, shape: Shape) -> tuple[Selection, ops.Key] | None:
        """The stages in the other order, if that touches much less, as for ``a[pivot, j:]``.

        They are a gather of whole rows, and a basic index into those.
        """
        count, whole = len(self.axes), tuple(map(range, shape))
        if self.rows is None or self.axes != tuple(range(count)) or self.key == whole:
            return None
        gathered = math.prod((*self.rows.shape, *shape[count:]))
        sliced = math.prod(ops.key_shape(self.key))
        if self.key[:count] != whole[:count] or sliced < max(8 * gathered, _LARGE):
            return None
        key = (*map(range, self.rows.shape), *self.key[count:])
        return Selection(whole, self.axes, self.rows), key

    def read(self, x: Value) -> Value:
        if self.rows is None:
            return _sliced(x, self.key)
        if stages := self._rows_first(x.shape):
            picked = ops.index(stages[0].read(x), key=stages[1])
        else:
            picked = ops.take(self.table(x), self.rows)
        return permuted(picked, self._placement(picked.ndim))

    def write(self, x: Value, new: Value) -> Value:
        if self.rows is None:
            return ops.assign(x, _broadcast_for_write(new, ops.key_shape(self.key)), key=self.key)
        if stages := self._rows_first(x.shape):
            rows, key = stages
            return rows.write(x, ops.assign(rows.read(x), self._as_picked(new), key=key))
        return self.scattered(ops.scatter, x, new)

    def add(self, x: Value, terms: Value) -> Value:
        if self.rows is None:
            part = self.read(x)
            return self.write(x, add(part, _broadcast_for_write(terms, part.shape)))
        return self.scattered(ops.scatter_add, x, terms)

    def _as_picked(self, new: Value) -> Value:
        """`new`, with the shape that the gather gives."""
        new = _broadcast_for_write(new, self.shape())
        return permuted(new, inverse(self._placement(new.ndim)))

    def scattered(self, scatter: Callable[..., Value], x: Value, new: Value) -> Value:
        table, order, shape = self.table(x), self._order(), ops.key_shape(self.key)
        new = self._as_picked(new)
        part = reshaped(scatter(table, self.rows, new), tuple(shape[axis] for axis in order))
        part = permuted(part, inverse(order))
        return part if _is_whole(self.key, x.shape) else ops.assign(x, part, key=self.key)


def _is_whole(key: ops.Key, shape: Shape) -> bool:
    return key == tuple(map(range, shape))


def _sliced(x: Value, key: ops.Key) -> Value:
    return x if _is_whole(key, x.shape) else ops.index(x, key=key)


def _broadcast_for_write(new: Value, shape: Shape) -> Value:
    given = new.shape
    while new.ndim > len(shape) and new.shape[0] == 1:
        new = reshaped(new, new.shape[1:])
    try:
        return broadcast(new, shape)
    except ShapeError:
        raise ShapeError(
            f"A value of shape {given} cannot be written into a place of shape {shape}.",
            "Give it that shape, or one that broadcasts to it.",
        ) from None


def as_entry(part: Any) -> Any:
    """One entry of an index as None, ..., a slice, an int, or an operand."""
    if part is None or part is Ellipsis or type(part) in (int, slice):
        return part
    if isinstance(part, np.integer):
        return int(part)
    if isinstance(part, str | bytes | dict | set):
        raise IndexingError(f"{part!r} is not an index.", _INDEX_KINDS)
    value = unbox(part)
    if isinstance(part, list | tuple) and not math.prod(value.shape):
        return cast(value, ops.INDEX)
    # A traced float is allowed: it may be an integer that became a float to be differentiated.
    is_traced = type(part) is Traced or isinstance(value, Tracer)
    if value.dtype.kind == "c" or (value.dtype.kind == "f" and not is_traced):
        raise IndexingError(f"An index cannot have dtype {value.dtype}.", _INDEX_KINDS)
    return value


def is_mask(entry: Any) -> bool:
    return hasattr(entry, "dtype") and entry.dtype == bool


def _axes_used(entry: Any) -> int:
    return 0 if entry is None or entry is Ellipsis else entry.ndim if is_mask(entry) else 1


def _check_mask(mask: Value, sizes: Shape) -> None:
    if mask.shape != sizes:
        raise IndexingError(
            f"A mask of shape {mask.shape} does not match the axes it indexes, of sizes {sizes}.",
            "Give the mask the shape of those axes.",
        )


def _slice_positions(part: slice, size: int) -> range | Value:
    try:
        return slice_positions(part, size) if has_traced_end(part) else range(*part.indices(size))
    except (TypeError, ValueError) as error:
        if any(type(end) is Traced for end in (part.start, part.stop, part.step)):
            raise
        raise IndexingError(f"{part} is not an index: {error}.", _INDEX_KINDS) from None


def _as_one_row(shape: Shape, entries: list[Any]) -> list[Any]:
    """Make the 1 in ``a[traced, 1]`` an operand too, so that no column is read or written."""

    def is_number(entry: Any) -> bool:
        return type(entry) is int or (getattr(entry, "shape", None) == () and not is_mask(entry))

    numbers = list(itertools.takewhile(is_number, entries))
    if all(type(i) is int for i in numbers) or math.prod(shape) < _LARGE:
        return entries
    operands = [
        ops.INDEX.type(i) if type(i) is int and -size <= i < size else i
        for i, size in zip(numbers, shape, strict=False)
    ]
    return operands + entries[len(numbers) :]


def parse_index(shape: Shape, entries: list[Any]) -> Selection:
    """Parse the entries of an index into an array of `shape`."""
    spare = len(shape) - sum(map(_axes_used, entries))
    ellipses = sum(entry is Ellipsis for entry in entries)
    if spare < 0 or ellipses > 1:
        raise IndexingError(
            f"There are too many indices for an array of shape {shape}.",
            "Give at most one for each axis, and at most one ellipsis.",
        )
    entries = _as_one_row(shape, entries)
    key: list[int | range | None] = []
    arrays: list[tuple[int, Value, int]] = []  # axis of x[key], row numbers, size
    slices: list[tuple[int, Value, int]] = []  # the same, for slices with traced ends
    fancy_positions, position = [], None
    axis = kept = 0
    for place, entry in enumerate(entries if ellipses else [*entries, Ellipsis]):
        sizes = shape[axis : axis + (spare if entry is Ellipsis else _axes_used(entry))]
        if entry is None:
            parts: list[Any] = [None]
        elif entry is Ellipsis:
            parts = list(map(range, sizes))
        elif type(entry) is slice:
            parts = [_slice_positions(entry, sizes[0])]
            if type(parts[0]) is not range:
                slices.append((kept, parts.pop(), sizes[0]))
                parts = [range(sizes[0])]
        else:
            fancy_positions.append(place)
            position = kept if position is None else position
            if type(entry) is int:
                if not -sizes[0] <= entry < sizes[0]:
                    raise ops.bad_index(entry, sizes[0], axis)
                parts = [entry % sizes[0]]
            else:
                parts = list(map(range, sizes)) or [None]  # A lone boolean adds an axis.
                if is_mask(entry):
                    _check_mask(entry, sizes)
                    rows: Any = true_indices(entry, "x[mask]")
                else:
                    rows = [ops.check_index(entry, size=sizes[0], axis=axis)]
                arrays += zip(range(kept, kept + len(parts)), rows, sizes or (1,), strict=True)
        key += parts
        axis += len(sizes)
        kept += sum(type(part) is not int for part in parts)
    if not arrays and not slices:
        return Selection(tuple(key))
    adjacent = arrays and fancy_positions[-1] - fancy_positions[0] == len(fancy_positions) - 1
    axes, rows = tuple(axis for axis, _, _ in arrays + slices), _row_numbers(arrays, slices)
    return Selection(tuple(key), axes, rows, (position or 0) if adjacent else 0, len(slices))


def _row_numbers(arrays: list[tuple[int, Value, int]], slices: list[Any]) -> Value:
    shapes = [rows.shape for _, rows, _ in arrays]
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        raise IndexingError(
            f"Index arrays of shapes {' and '.join(map(str, shapes))} do not broadcast together.",
            "Give them one shape, or use np.ix_ for a block.",
        ) from None
    total = None
    for _, rows, size in arrays:
        total = rows if total is None else total * size + rows
    for _, rows, size in slices:  # Each has an axis of its own.
        total = rows if total is None else reshaped(total, (*total.shape, 1)) * size + rows
    return total


def _entries(key: Any) -> list[Any]:
    return [as_entry(part) for part in (key if isinstance(key, tuple) else (key,))]


def locate(shape: Shape, key: Any) -> Selection:
    return parse_index(shape, _entries(key))


def positions(a: Array) -> np.ndarray:
    """For each element of `a`, its index in the flattened array."""
    return np.arange(math.prod(a.shape)).reshape(a.shape)


def _is_array(part: Any) -> bool:
    return isinstance(part, np.ndarray) or (type(part) is Traced and not part.is_scalar)


def _window(array: Traced, selection: Selection) -> Window | None:
    """Where a selection lies in the array's root. An observer is shown each index as written."""
    if selection.rows is not None or None in selection.key or observer.get() is not None:
        return None
    if array.root is array:
        return Window(selection.key, tuple(range(len(ops.key_shape(selection.key)))))
    return (outer := array.window) and outer.indexed(selection.key)


def _element(array: Traced, key: Any) -> ops.Key | None:
    """The root's key, if `key` is plainly one element. Loops spend most of their time on those."""
    indices, shape = key if type(key) is tuple else (key,), array.shape
    if len(indices) != len(shape) or not shape or observer.get() is not None:
        return None
    inside = []
    for i, size in zip(indices, shape, strict=True):
        if type(i) is not int or not -size <= i < size:
            return None
        inside.append(i % size)
    if array.root is array:
        return tuple(inside)
    return (window := array.window) and window.element(inside)


@handler
def getitem(array: Traced, key: Any) -> Array:
    if place := _element(array, key):
        return box(ops.index(array.root.value, key=place))
    entries = _entries(key)
    selection = parse_index(array.shape, entries)
    window = _window(array, selection)
    parent, way = (array.root, window) if window and array.root is not array else (array, selection)
    value = way.read(parent.value)
    # A staged integer stands for a plain one, with which NumPy would give a view.
    is_basic = selection.rows is None or not (
        selection.rows.ndim > selection.slices
        or any(map(_is_array, key if isinstance(key, tuple) else (key,)))
    )
    if is_basic and (value.shape or any(entry is Ellipsis for entry in entries)):
        view = parent.view_of(value, way.read, way.write, window)
        if type(key) is int:
            view.note_indexing(sys._getframe(2))  # the caller of __getitem__
        return view
    return box(value)


@handler
def setitem(array: Traced, key: Any, new: Array) -> None:
    if array.is_scalar:
        raise ArgumentTypeError("A number does not support item assignment.", "Bind a new one.")
    if type(new) is Traced and new.is_scalar and (place := _element(array, key)):
        number = unbox_as(new, array.dtype)
        array.change_root(lambda root: ops.assign(root, number, key=place))
        return
    source = new.window if type(new) is Traced and new.root is array.root else None
    if type(key) is int and type(new) is Traced and not new.is_scalar:
        new = Traced(new.value_to_write(sys._getframe(2)))  # the caller of __setitem__
    entries, new = _entries(key), unbox_as(new, array.dtype)
    mask = entries[0] if len(entries) == 1 else None
    if isinstance(mask, Tracer) and is_mask(mask) and new.ndim <= array.ndim - mask.ndim:
        # The same value goes into each chosen place, so how many there are does not matter.
        value = array.value
        _check_mask(mask, value.shape[: mask.ndim])
        spread = reshaped(mask, mask.shape + (1,) * (value.ndim - mask.ndim))
        array.write(where(spread, _broadcast_for_write(new, value.shape[mask.ndim :]), value))
    else:
        _write(array, parse_index(array.shape, entries), new, source)


def _write(array: Traced, selection: Selection, new: Value, source: Window | None) -> None:
    """Write `new`, which may have been read from the window `source` of the same root."""
    if window := _window(array, selection):
        if window == source:  # ``x[key] += y`` has written through the view already.
            array.change_root(lambda root: root)
            return
        shape = ops.key_shape(selection.key)
        array.change_root(functools.partial(window.write, new=_broadcast_for_write(new, shape)))
    elif array.root is array:
        array.change_root(functools.partial(selection.write, new=new))
    else:
        array.write(selection.write(array.value, new))


@handler
class Flat:
    """What ``x.flat`` gives: the elements in C order, to read and to write."""

    def __init__(self, base: Array) -> None:
        self.base = base

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Array]:
        return (self.base[place] for place in np.ndindex(self.base.shape))

    def _place(self, key: Any) -> tuple[int, ...]:
        """The index into the array, if `key` is that of one element. Else it is empty."""
        if not (type(key) is int and -len(self) <= key < len(self)):
            return ()
        return tuple(map(int, np.unravel_index(key % len(self), self.base.shape)))

    def __getitem__(self, key: Any) -> Array:
        return self.base[place] if (place := self._place(key)) else self.base.flatten()[key]

    def __setitem__(self, key: Any, new: Array) -> None:
        if place := self._place(key):
            self.base[place] = new
            return
        flat = self.base.flatten()
        shape = np.shape(flat[key])
        flat[key] = np.resize(traced(new), shape) if shape else new  # NumPy repeats the values.
        self.base[...] = flat.reshape(self.base.shape)


def in_range(indices: Array, size: int, mode: str) -> Value:
    """`indices` as an operand, wrapped or clipped into an axis of `size` if `mode` says so."""
    check_choice("mode", mode, "raise", "wrap", "clip")
    rows = as_entry(indices)
    rows = ops.INDEX.type(rows) if type(rows) is int else rows
    if not hasattr(rows, "dtype"):
        raise IndexingError(f"{indices!r} holds no indices.", "Give whole numbers.")
    rows = rows if rows.dtype.kind == "f" else cast(rows, ops.INDEX)
    number = rows.dtype.type
    if mode == "wrap":
        return remainder(rows, number(max(size, 1)))
    return minimum(maximum(rows, number(0)), number(size - 1)) if mode == "clip" else rows


@implements(np.take)
def take(a: Array, indices: Array, axis: Any = None, *, mode: str = "raise") -> Array:
    a, axis = flat_or_axis(a, axis)
    entries = [*[slice(None)] * axis, in_range(indices, a.shape[axis], mode)]
    return parse_index(a.shape, entries).read(a.value)


def along_index(arr: Array, indices: Array, axis: Any) -> tuple[Array, ...]:
    """The index that takes `indices` along one axis, and the same position on the others."""
    axis = as_axis(axis, arr.ndim)
    if np.ndim(indices) != arr.ndim:
        raise ShapeError(
            f"Indices of shape {np.shape(indices)} do not fit an array of shape {arr.shape}.",
            "Give the indices as many axes as the array, as in indices[:, None].",
        )
    grid = np.indices(arr.shape, sparse=True)
    return (*grid[:axis], indices, *grid[axis + 1 :])


@implements(np.take_along_axis)
def take_along_axis(arr: Array, indices: Array, axis: Any = -1) -> Array:
    arr, axis = flat_or_axis(arr, axis)
    return arr[along_index(arr, indices, axis)]


@implements(np.ix_)
def ix_(*args: Array) -> tuple[Array, ...]:
    vectors = [traced(x) for x in args]
    if any(x.ndim != 1 for x in vectors):
        raise ShapeError(f"ix_ got shapes {[x.shape for x in vectors]}.", "Give vectors.")
    vectors = [np.flatnonzero(x) if x.dtype == bool else x for x in vectors]
    return np.meshgrid(*vectors, sparse=True, indexing="ij")


@implements(np.unravel_index)
def unravel_index(indices: Array, shape: Any, order: str = "C") -> tuple[Array, ...]:
    check_choice("order", order, "C", "F")
    sizes, flat = as_shape(shape), traced(indices)
    total = math.prod(sizes)
    # Here a negative index does not count from the end, so it is moved out of range.
    rest: Array = Traced(ops.check_index(unbox(flat - total * (flat < 0)), size=total, axis=0))
    places = []
    for size in sizes if order == "F" else reversed(sizes):
        rest, place = divmod(rest, size)
        places.append(place)
    return tuple(places if order == "F" else reversed(places))
