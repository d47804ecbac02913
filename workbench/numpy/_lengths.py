"""Lengths that depend on numbers: how many elements a mask selects, or a slice with traced ends.

Under `jit`, each number that Python asks for becomes a guard, and each new answer needs a new plan.
So only the length is asked for. The positions are computed by operators, and stay traced.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from workbench.core.errors import ConcreteValueError, add_fix
from workbench.core.interpreter import Tracer, concrete
from workbench.core.values import Value
from workbench.numpy._traced import Traced
from workbench.ops import elementwise as ew
from workbench.ops.index import INDEX, index, scatter
from workbench.ops.reduce import cumsum, sum_
from workbench.ops.shape import reshaped

KEEP_THE_SHAPE = "Keep the shape, with np.where(mask, x, 0)."
_INDEX_BY_ARRAY = "For a fixed length, index with an array, as in x[i + np.arange(2)]."
_number = INDEX.type


def as_length(length: Value, what: str, fix: str) -> int:
    """The traced `length` of `what`, as a Python integer. `fix` is for where that cannot be had."""
    try:
        return int(concrete(length, f"The length of {what}"))
    except ConcreteValueError as error:
        add_fix(error, fix)
        raise


def flattened(x: Value) -> Value:
    return reshaped(x, (math.prod(x.shape),))


def true_positions(mask: Value, what: str, fix: str = KEEP_THE_SHAPE) -> Value:
    """``np.flatnonzero(mask)``, whose length is that of `what`."""
    if not isinstance(mask, Tracer):
        return np.flatnonzero(mask)
    if 0 in mask.shape:
        return np.zeros(0, INDEX)
    mask = flattened(mask)
    ones = ew.cast(mask, INDEX)
    count = as_length(sum_(ones, axes=(0,), keepdims=False), what, fix)
    # Each true element writes its position at its rank, and the others write into a spare place.
    ranks = ew.where(mask, cumsum(ones, axis=0) - 1, _number(count))
    ranks = ew.minimum(ranks, _number(count))  # in range even where the guard fails
    places = scatter(np.zeros(count + 1, INDEX), ranks, np.arange(mask.shape[0]))
    return index(places, key=(range(count),))


def true_indices(mask: Value, what: str) -> tuple[Value, ...]:
    """``np.nonzero(np.atleast_1d(mask))``."""
    if not isinstance(mask, Tracer):
        return np.nonzero(np.atleast_1d(mask))
    rest, indices = true_positions(mask, what), []
    for size in mask.shape[:0:-1]:
        indices.append(ew.remainder(rest, _number(size)))
        rest = ew.floor_divide(rest, _number(size))
    return (rest, *reversed(indices))


def _is_traced_integer(x: Any) -> bool:
    if type(x) is not Traced:
        return False
    return isinstance(x.value, Tracer) and not x.value.shape and x.value.dtype.kind in "iu"


def has_traced_end(part: slice) -> bool:
    start, stop = part.start, part.stop
    is_boxed = type(start) is Traced or type(stop) is Traced
    return is_boxed and (_is_traced_integer(start) or _is_traced_integer(stop))


def slice_positions(part: slice, size: int) -> range | Value:
    """What a slice with a traced end takes from an axis: a range, if its length settles that."""
    given = part.start, part.stop
    first, last = (None if _is_traced_integer(end) else end for end in given)
    *defaults, step = slice(first, last, part.step).indices(size)
    lowest, highest = (0, size) if step > 0 else (-1, size - 1)

    def clipped(end: Traced) -> Value:
        place = ew.cast(end.value, INDEX)
        place = ew.where(ew.less(place, _number(0)), place + size, place)
        return ew.minimum(ew.maximum(place, _number(lowest)), _number(highest))

    start, stop = (
        clipped(end) if _is_traced_integer(end) else _number(default)
        for end, default in zip(given, defaults, strict=True)
    )
    steps = -ew.floor_divide(ew.subtract(start, stop), _number(step))  # rounded up
    length = as_length(ew.maximum(steps, _number(0)), "a slice", _INDEX_BY_ARRAY)
    if not length:
        return range(0)
    if not isinstance(stop, Tracer) and abs(step) == 1:
        start = stop - length * step
    if not isinstance(start, Tracer):
        return range(start, start + length * step, step)
    return ew.minimum(ew.maximum(start + step * np.arange(length), _number(0)), _number(size - 1))
