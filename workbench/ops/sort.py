"""Operators that sort, partition and search. All work along the last axis, and give indices.

Sorting itself is a `take` at these indices, which gives it its derivative.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.core.op import Op
from workbench.core.values import Spec, Value
from workbench.ops.declare import constant_op
from workbench.ops.index import INDEX
from workbench.ops.shape import batch_all, move_axis, reshaped


def _ordering(name: str, impl: Callable[..., Value]) -> Op:
    return constant_op(name, impl, lambda x, **params: Spec(x.shape, INDEX))


def _partition_order(x: Value, kth: tuple[int, ...]) -> Value:
    # np.argpartition may arrange the two sides differently from np.partition.
    order = np.empty(x.shape, INDEX)
    places = np.argsort(np.partition(x, kth), stable=True)
    np.put_along_axis(order, places, np.argsort(x, stable=True), -1)
    return order


argsort = _ordering("argsort", lambda x, stable: np.argsort(x, stable=stable))
argpartition = _ordering("argpartition", np.argpartition)
#: The indices that arrange `x` as ``np.partition`` does.
partition_order = _ordering("partition_order", _partition_order)


def _searchsorted(tables: Value, values: Value, side: Any) -> Value:
    places = np.empty(values.shape, INDEX)
    for row in np.ndindex(tables.shape[:-1]):
        places[row] = np.searchsorted(tables[row], values[row], side)
    return places


def _searchsorted_batch(batched: Sequence[bool], tables: Value, values: Value, side: str) -> Value:
    if batched[0]:
        return searchsorted(*batch_all(batched, (tables, values)), side=side)
    examples = move_axis(values, 0, values.ndim - 2)  # The examples share a table: search it once.
    merged = reshaped(examples, (*tables.shape[:-1], values.shape[0] * values.shape[-1]))
    places = reshaped(searchsorted(tables, merged, side=side), examples.shape)
    return move_axis(places, values.ndim - 2, 0)


#: Where each row of `values` belongs in its own sorted row of `tables`.
searchsorted: Op = Op(
    "searchsorted",
    _searchsorted,
    lambda tables, values, side: Spec(values.shape, INDEX),
    derivative=None,
    batch=_searchsorted_batch,
)
