"""Operators that read and write parts of an array. A write gives a new array.

`index` and `assign` take a fixed key: for each axis an int or a range, within bounds and not
negative, and None for a new axis. `take` and the scatters take an array of row numbers, which
`check_index` has made.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentValueError, IndexingError, WorkbenchError
from workbench.core.interpreter import OPS
from workbench.core.op import Op, Restride
from workbench.core.ownership import WRITES, detached, writable_copy
from workbench.core.source import Source
from workbench.core.values import FLOAT, Params, Shape, Spec, Value, Values
from workbench.ops.declare import constant_op, linear_op, zeros
from workbench.ops.elementwise import equal, where
from workbench.ops.long_sums import LONG_SUM, without_drift
from workbench.ops.shape import batch_all, move_axis, reshaped

Key = tuple[int | range | None, ...]
INDEX = np.dtype(np.int64)
FEW_UPDATES = 16


def _as_slice(part: range) -> slice:
    return slice(part.start, part.stop if part.stop >= 0 else None, part.step) if part else slice(0)


def for_numpy(key: Key) -> tuple[Any, ...]:
    return tuple([_as_slice(part) if type(part) is range else part for part in key])


def key_shape(key: Key) -> Shape:
    return tuple([1 if x is None else len(x) for x in key if x is None or type(x) is range])  # type: ignore[arg-type]


def key_strides(shape: Shape, strides: Shape, key: Key) -> tuple[int, Shape]:
    """The offset and strides of ``x[key]``, from the strides of `x`."""
    offset, result, steps = 0, [], iter(strides)
    for part in key:
        if part is None:
            result.append(0)
        elif isinstance(part, range):
            step = next(steps)
            offset += part.start * step
            result.append(part.step * step)
        else:
            offset += part * next(steps)
    return offset, tuple(result)


def _index(x: Value, key: Key) -> Value:
    part = x[for_numpy(key)]
    return detached(part, x) if type(part) is np.ndarray else part


index: Op = linear_op(
    "index",
    _index,
    lambda x, key: Spec(key_shape(key), x.dtype),
    transpose=lambda cotangent, wanted, x, key: [
        assign(zeros(x.shape, x.dtype), cotangent, key=key)
    ],
    batch=lambda batched, x, key: index(x, key=(range(x.shape[0]), *key)),
    kernel=Restride(key_strides),
)


def _assign(x: Value, part: Value, key: Key) -> Value:
    result = writable_copy(x)
    result[for_numpy(key)] = part
    return result


def _assign_transpose(
    cotangent: Value, wanted: Sequence[int], x: Value, part: Value, key: Key
) -> Any:
    # The part is read first, since the write may reuse the cotangent's memory.
    of_part = [index(cotangent, key=key)] if 1 in wanted else []
    of_x = [assign(cotangent, zeros(part.shape, x.dtype), key=key)] if 0 in wanted else []
    return of_x + of_part


def _write_batch(name: str) -> Callable[..., Value]:
    def batch(batched: Sequence[bool], *operands: Value, key: Key) -> Value:
        x, part = batch_all(batched, operands)
        return OPS[name](x, part, key=(range(x.shape[0]), *key))

    return batch


#: `x` with `part`, which has exactly the key's shape, in place of ``x[key]``.
assign: Op = linear_op(
    "assign",
    _assign,
    lambda x, part, key: Spec(x.shape, x.dtype),
    transpose=_assign_transpose,
    batch=_write_batch("assign"),
)


def _add_at(x: Value, part: Value, key: Key) -> Value:
    result = writable_copy(x)
    result[for_numpy(key)] += part
    return result


#: `x` after ``x[key] += part``. Reverse mode adds the cotangent of an `index` with it.
add_at: Op = linear_op(
    "add_at",
    _add_at,
    lambda x, part, key: Spec(x.shape, x.dtype),
    transpose=lambda cotangent, wanted, x, part, key: [
        index(cotangent, key=key) if i else cotangent for i in wanted
    ],
    batch=_write_batch("add_at"),
    decomposition=lambda x, part, key: assign(x, index(x, key=key) + part, key=key),
)


def flip(x: Value, axis: int) -> Value:
    key = (range(size)[:: -1 if i == axis else 1] for i, size in enumerate(x.shape))
    return index(x, key=tuple(key))


def bad_index(value: Any, size: int, axis: int, source: Source | None = None) -> WorkbenchError:
    if not float(value).is_integer():
        what = f"The index {value} is not a whole number."
        return IndexingError(what, "Round it first, as with np.floor.", source)
    fix = f"Use indices from {-size} to {size - 1}." if size else "An empty axis takes no index."
    what = f"The index {int(value)} is out of range for axis {axis}, of size {size}."
    return IndexingError(what, fix, source)


def _check_index(x: Value, size: int, axis: int) -> Value:
    good = (x >= -size) & (x < size)
    if x.dtype.kind == "f":
        good &= x == np.floor(x)
    if not good.all():
        raise bad_index(np.ravel(x)[np.argmin(good)], size, axis)
    rows = x.astype(INDEX)
    return rows + size * (rows < 0)


#: Turns indices into row numbers from 0 to size - 1, or raises. `axis` is for the message.
check_index = constant_op("check_index", _check_index, lambda x, size, axis: Spec(x.shape, INDEX))


def _check_bounds(
    x: Value, low: int, high: int, what: str, fix: str, error: type = ArgumentValueError
) -> Value:
    bad = (x < low) | (x > high)
    if bad.any():
        raise error(what.format(np.ravel(x)[np.argmax(bad)]), fix)
    return x


#: Gives the integers `x`, or raises if one is out of bounds. That one fills the {} in `what`.
check_bounds = constant_op("check_bounds", _check_bounds, lambda x, **_: Spec(x.shape, x.dtype))


def _merge_batch(x: Value, rows: Value) -> tuple[Value, Value]:
    """Merge the batch axis of `x` with its rows, and offset each example's row numbers to match."""
    size, length = x.shape[:2]
    starts = (np.arange(size, dtype=INDEX) * length).reshape((size,) + (1,) * (rows.ndim - 1))
    return reshaped(x, (size * length, *x.shape[2:])), rows + starts


def _take_batch(batched: Sequence[bool], x: Value, rows: Value) -> Value:
    if not batched[0]:
        return take(x, rows)
    if not batched[1]:
        return move_axis(take(move_axis(x, 0, 1), rows), rows.ndim, 0)
    return take(*_merge_batch(x, rows))


def _accurate_scatter_add(x: Value, rows: Value, updates: Value) -> Value:
    """The row with the most updates has the longest sum."""
    terms = math.prod(rows.shape)
    if terms > LONG_SUM and x.dtype == np.float32 and isinstance(rows, np.ndarray):
        terms = np.bincount(rows.ravel()).max()
    return without_drift(terms, scatter_add, x, rows, updates)


#: ``x[rows]``.
take: Op = linear_op(
    "take",
    lambda x, rows: np.take(x, rows, axis=0),
    lambda x, rows: Spec(rows.shape + x.shape[1:], x.dtype),
    transpose=lambda cotangent, wanted, x, rows: [
        _accurate_scatter_add(zeros(x.shape, x.dtype), rows, cotangent)
    ],
    batch=_take_batch,
    indices=1,
)


def _scatter(
    name: str, write: Callable[..., None], transpose: Callable[..., Any], on_tangents: Any = None
) -> Op:
    def impl(x: Value, rows: Value, updates: Value) -> Value:
        result = writable_copy(x)
        write(result, rows.reshape(-1), updates.reshape(rows.size, *x.shape[1:]))
        return result

    def batch(batched: Sequence[bool], *operands: Value) -> Value:
        x, rows, updates = batch_all(batched, operands)
        return reshaped(OPS[name](*_merge_batch(x, rows), updates), x.shape)

    def infer(x: Value, rows: Value, updates: Value) -> Spec:
        return Spec(x.shape, x.dtype)

    return linear_op(
        name, impl, infer, transpose=transpose, batch=batch, indices=1, on_tangents=on_tangents
    )


def _scatter_transpose(
    cotangent: Value, wanted: Sequence[int], x: Value, rows: Value, updates: Value
) -> list[Value]:
    def of_updates() -> Value:
        count = math.prod(rows.shape)
        is_few_and_known = isinstance(rows, np.ndarray) and 8 * count <= x.shape[0]
        if count <= 1 or (is_few_and_known and np.unique(rows).size == count):
            return take(cotangent, rows)
        # Of several writes to one row, only the last reaches the result.
        positions = np.arange(count, dtype=INDEX).reshape(rows.shape)
        last = equal(take(scatter(zeros(x.shape[:1], INDEX), rows, positions), rows), positions)
        last = reshaped(last, rows.shape + (1,) * (x.ndim - 1))
        return where(last, take(cotangent, rows), x.dtype.type(0))

    terms = [of_updates()] if 2 in wanted else []
    of_x = [scatter(cotangent, rows, zeros(updates.shape, x.dtype))] if 0 in wanted else []
    return of_x + terms


#: `x` after ``x[rows] = updates``.
scatter: Op = _scatter("scatter", np.ndarray.__setitem__, _scatter_transpose)
#: `x` after ``np.add.at(x, rows, updates)``.
scatter_add: Op = _scatter(
    "scatter_add",
    np.add.at,
    lambda cotangent, wanted, x, rows, updates: [
        take(cotangent, rows) if i else cotangent for i in wanted
    ],
    on_tangents=_accurate_scatter_add,
)
WRITES.update([assign, add_at, scatter, scatter_add])


def adds_in_place(op: Op, operands: Values) -> bool:
    """Whether `op` reads a part, whose cotangent should be added to the whole array's directly."""
    if op is not take:
        return op is index
    # Many small updates to one row would each be rounded away beside a large total.
    x, count = operands[0], math.prod(operands[1].shape)
    return count <= FEW_UPDATES or (x.dtype == FLOAT and 8 * count <= x.shape[0])


def add_part(op: Op, operands: Values, params: Params, part: Value, total: Value) -> Value:
    """`total`, plus the transpose of such a read applied to `part`."""
    return add_at(total, part, **params) if op is index else scatter_add(total, operands[1], part)
