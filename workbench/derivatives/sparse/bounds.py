"""The values that a traced integer may have, which say where it may point as an index.

They are kept for each element as ``low, low + step, ..., high``. That is enough to see that a sort
along one axis leaves the others alone, and that ``x[i + (x > 0)]`` reads two neighbours.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from workbench.core.node import Node
from workbench.core.op import Restride
from workbench.core.values import Shape, Value
from workbench.derivatives.sparse.sets import check_fits
from workbench.ops.index import INDEX

#: Bounds beyond this count as none, so that no arithmetic on them overflows.
_FAR = 2**31


class Bounds(NamedTuple):
    """Three arrays of integers, which broadcast. The step of a single value is 0."""

    low: Value
    high: Value
    step: Value

    @classmethod
    def exactly(cls, numbers: Value) -> Bounds:
        return cls(numbers, numbers, INDEX.type(0))

    @classmethod
    def below(cls, size: Value) -> Bounds:
        return cls(INDEX.type(0), np.asarray(size - 1, INDEX), INDEX.type(1))

    def broadcast(self, shape: Shape) -> Bounds:
        return Bounds(*(np.broadcast_to(x, shape) for x in self))


ANY = Bounds(INDEX.type(-_FAR), INDEX.type(_FAR), INDEX.type(1))


def _chosen(condition: Value, a: Bounds, b: Bounds) -> Bounds:
    return Bounds(*(np.where(condition, *pair) for pair in zip(a, b, strict=True)))


def _are_near(*bounds: Bounds) -> Value:
    return np.all(np.broadcast_arrays(*((x.low > -_FAR) & (x.high < _FAR) for x in bounds)), 0)


def _either(a: Bounds, b: Bounds) -> Bounds:
    step = np.gcd(np.gcd(a.step, b.step), a.low - b.low)
    return Bounds(np.minimum(a.low, b.low), np.maximum(a.high, b.high), step)


def _add(a: Bounds, b: Bounds) -> Bounds:
    total = Bounds(a.low + b.low, a.high + b.high, np.gcd(a.step, b.step))
    return _chosen(_are_near(a, b), total, ANY)


def _negative(a: Bounds) -> Bounds:
    return Bounds(-a.high, -a.low, a.step)


def _multiply(a: Bounds, b: Bounds) -> Bounds:
    ends = np.broadcast_arrays(*(x * y for x in a[:2] for y in b[:2]))
    step = np.gcd(np.gcd(a.step * b.low, b.step * a.low), a.step * b.step)
    return _chosen(_are_near(a, b), Bounds(np.min(ends, 0), np.max(ends, 0), step), ANY)


def _maximum(a: Bounds, b: Bounds) -> Bounds:
    return Bounds(np.maximum(a.low, b.low), np.maximum(a.high, b.high), _either(a, b).step)


def _wrapped(a: Bounds, size: Value) -> Bounds:
    """The remainders of a division by `size`, which is positive."""
    low, high = a.low % size, a.high % size
    ends = _either(Bounds.exactly(low), Bounds.exactly(high))
    found = _chosen(a.high - a.low <= a.step, ends, Bounds.below(size))
    found = _chosen(high - low == a.high - a.low, Bounds(low, high, a.step), found)
    return _chosen(_are_near(a), found, Bounds.below(size))


def _remainder(a: Bounds, b: Bounds) -> Bounds:
    is_fixed = (b.low == b.high) & (b.low > 0) & _are_near(b)
    return _chosen(is_fixed, _wrapped(a, np.maximum(b.low, 1)), ANY)


_ELEMENTWISE: dict[str, Callable[..., Bounds]] = {
    "add": _add,
    "subtract": lambda a, b: _add(a, _negative(b)),
    "negative": _negative,
    "multiply": _multiply,
    "maximum": _maximum,
    "minimum": lambda a, b: _negative(_maximum(_negative(a), _negative(b))),
    "remainder": _remainder,
    "where": lambda condition, a, b: _either(a, b),
    "astype": lambda a: a,
    "check_bounds": lambda a: a,
}


def bounds_of_result(node: Node, operands: Sequence[Bounds]) -> Bounds:
    """The bounds of an operator's result, whose dtype is that of indices."""
    op, params, shape = node.op, node.params, node.operands[0].shape
    if op.name in _ELEMENTWISE:
        found = _ELEMENTWISE[op.name](*operands)
        is_wild = (np.abs(found.low) > _FAR) | (np.abs(found.high) > _FAR)
        return _chosen(is_wild, ANY, found)
    if type(op.kernel) is Restride:
        return Bounds(*(op.impl(x, **params) for x in operands[0].broadcast(shape)))
    if op.name == "check_index":
        return _wrapped(operands[0], max(params["size"], 1))
    if op.name in ("argsort", "argpartition", "partition_order", "argmax", "argmin"):
        return Bounds.below(shape[params.get("axis", -1)])
    return Bounds.below(shape[-1] + 1) if op.name == "searchsorted" else ANY


def reached(bounds: Bounds, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where indices into `size` rows may point. Those with equal bounds are of one kind.

    It gives the kind of each index, and then a kind and a row for each row that a kind may reach.
    """
    is_inside = (bounds.low >= 0) & (bounds.high < size)
    table = np.stack([x.ravel() for x in _chosen(is_inside, bounds, Bounds.below(size))])
    order = np.lexsort(table)
    is_first = np.diff(table[:, order], prepend=-2).any(0)
    kinds = np.empty_like(order)
    kinds[order] = np.cumsum(is_first) - 1
    low, high, step = table[:, order[is_first]]
    counts = (high - low) // np.maximum(step, 1) + 1
    check_fits(int(counts.sum()))
    of = np.repeat(np.arange(len(counts)), counts)
    return kinds, of, low[of] + step[of] * (np.arange(len(of)) - (np.cumsum(counts) - counts)[of])
