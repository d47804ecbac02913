"""Reads and writes through a traced mask, or through indices that one selects, without its count.

Such an index is applied as if the mask were all true. A read gives a `Subset` of that, and a write
changes just the selected places. Whatever does not fit goes to the general `getitem` and `setitem`.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from workbench.core.interpreter import Tracer
from workbench.core.op import Op
from workbench.core.snapshots import snapshot
from workbench.core.source import user_sources
from workbench.core.values import Shape, Spec, Value
from workbench.numpy._convert import unbox_as
from workbench.numpy._indexing import Selection, as_entry, getitem, is_mask, parse_index, setitem
from workbench.numpy._lengths import has_traced_end
from workbench.numpy._operators import handler
from workbench.numpy._subset_rules import common_subset, is_constant_along
from workbench.numpy._subsets import (
    MOST_GROWTH,
    Subset,
    SubsetView,
    Unsized,
    deferred,
    is_same_mask,
    spread,
    subset_of,
)
from workbench.numpy._traced import Array, Traced
from workbench.ops import index as ops
from workbench.ops.declare import zeros
from workbench.ops.elementwise import where
from workbench.ops.shape import concatenate, move_axis


class MaskedIndex(NamedTuple):
    """The rows of `selection` at which the flattened `mask` is true."""

    selection: Selection
    mask: Value
    #: The shape of what it reads if all are true.
    shape: Shape

    @property
    def has_every_row(self) -> bool:
        """Whether the selection is all of its table in order, and so needs no row numbers."""
        return type(self.selection.rows) is Spec

    def read(self, x: Value) -> Subset:
        axis = self.selection.position
        if self.has_every_row:
            whole = move_axis(self.selection.table(x), 0, axis)
        else:
            whole = self.selection.read(x)
        return Subset(Traced(whole), self.mask, axis, user_sources())

    def whole_of(self, new: Array, dtype: np.dtype) -> Value | None:
        """What to write if all were true, or None if that depends on how many are."""
        place, subset = self.selection.position - len(self.shape), subset_of(new)
        if subset is None:
            value = unbox_as(new, dtype)
            fits = is_constant_along(value, place)
        else:
            with np.errstate(invalid="ignore"):
                value = unbox_as(subset.whole, dtype)
            fits = subset.axis - subset.ndim == place and is_same_mask(subset.mask, self.mask)
        sizes = zip(reversed(value.shape), reversed(self.shape), strict=False)
        fits = fits and value.ndim <= len(self.shape) and all(m in (1, n) for m, n in sizes)
        return value if fits else None

    def write(self, scatter: Op, x: Value, new: Value) -> Value:
        """`x` after a `scatter` or `scatter_add` of the selected part of `new`."""

        def into_table(table: Value, rows: Value, updates: Value) -> Value:
            if self.has_every_row:
                updates = updates if scatter is ops.scatter else table + updates
                return where(spread(self.mask, table.ndim), updates, table)
            # The updates that are left out go to a spare row.
            rows = where(spread(self.mask, rows.ndim), rows, ops.INDEX.type(table.shape[0]))
            longer = concatenate(table, zeros((1, *table.shape[1:]), table.dtype), axis=0)
            return ops.index(scatter(longer, rows, updates), key=tuple(map(range, table.shape)))

        return self.selection.scattered(into_table, x, new)


def _is_basic(entry: Any) -> bool:
    if type(entry) is slice:
        return not has_traced_end(entry)
    return entry is None or entry is Ellipsis or type(entry) is int


def masked_index(array: Traced, key: Any) -> MaskedIndex | None:
    """Parse an index whose only arrays are one traced mask, or vectors that one mask selects."""
    parts = key if isinstance(key, tuple) else (key,)
    chosen = [part for part in parts if subset_of(part)]
    if any(part.ndim != 1 or part.dtype.kind not in "iu" for part in chosen):
        return None
    entries = [s.padded(0).value if (s := subset_of(part)) else as_entry(part) for part in parts]
    arrays = [x for x in entries if is_mask(x) or getattr(x, "ndim", 0) > 0]
    if chosen:
        if len(arrays) > len(chosen) or not (found := common_subset(chosen)):
            return None
        mask, has_every_row = found[0].mask, False
    elif len(arrays) == 1 and isinstance(mask := arrays[0], Tracer) and is_mask(mask):
        has_every_row = all(x is mask or _is_basic(x) for x in entries)
        stand_in = np.broadcast_to(not has_every_row, mask.shape)
        entries = [stand_in if x is mask else x for x in entries]
    else:
        return None
    if not array.size:
        return None
    selection = parse_index(array.shape, entries)
    if has_every_row:
        selection = selection._replace(rows=Spec((math.prod(mask.shape),), ops.INDEX))
    shape = selection.shape()
    if math.prod(shape) > array.size + math.prod(mask.shape) + MOST_GROWTH:
        return None
    return MaskedIndex(selection, mask, shape)


def _view_of_subset(array: Traced, subset: Subset, key: Any) -> Traced | None:
    parts = key if isinstance(key, tuple) else (key,)
    if subset.axis or not parts or not all(map(_is_basic, parts)):
        return None
    first, rest = parts[0], parts[1:]
    if type(first) is slice:
        keeps_all = first.start is first.stop is first.step is None
    else:
        keeps_all = first is Ellipsis and sum(part is not None for part in rest) < subset.ndim
    if not keeps_all:
        return None
    return deferred(SubsetView(array, parts, subset.dtype, subset.whole[parts].ndim))


@handler
def getitem_by_mask(array: Traced, key: Any) -> Array:
    if type(array.subset) is Unsized and (part := array.subset.part(key)) is not None:
        return part
    if subset := subset_of(array):
        view = _view_of_subset(array, subset, key)
        return getitem(array, key) if view is None else view
    index = masked_index(array, key)
    return getitem(array, key) if index is None else deferred(index.read(snapshot(array.value)))


@handler
def setitem_by_mask(array: Traced, key: Any, new: Array) -> None:
    # `setitem` itself writes one value through a lone mask, without flattening the array.
    is_simple = type(key) is Traced and key.subset is None and subset_of(new) is None
    index = None if is_simple or array.is_scalar else masked_index(array, key)
    if index is None or (whole := index.whole_of(new, array.dtype)) is None:
        setitem(array, key, new)
    else:
        array.write(index.write(ops.scatter, array.value, whole))
