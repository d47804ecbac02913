"""Finds the arrays that nothing else refers to, so that a write need not copy them.

Operators are pure, so ``x[i] = y`` makes a new array. In a loop that would cost the whole array for
each element. But if the old array is about to be dropped, nobody can tell that the new one has its
memory. Python's reference counts show when that is so: a tape, a view or a variable that still
needs the old numbers holds a reference. NumPy reuses its temporaries by the same test.
"""

from __future__ import annotations

import math
import operator
import sys
import weakref
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from workbench.core.interpreter import Operator, Tracer, run_with
from workbench.core.values import Value

T = TypeVar("T")
#: A smaller array is quicker to copy than to ask about.
_WORTH_REUSING = 1024
#: The ids of the arrays that the running write may overwrite.
_reusable: ContextVar[list[int]] = ContextVar("reusable", default=[])  # noqa: B039
#: The large arrays that writes have made, by id. They are likely to be written into again.
_written: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()
#: The operators that write into a `writable_copy` of their first operand.
WRITES: set[Operator] = set()
#: While a plan runs, it holds the last few things that its steps may need again, such as factors.
kept_by_plan: ContextVar[deque[Any] | None] = ContextVar("kept_by_plan", default=None)
MOST_KEPT = 8


def _owned(get: Callable[[Any, Any], Value], holder: Any, key: Any) -> list[int]:
    """The ids of the arrays in ``get(holder, key)`` that can be reached in no other way."""
    if sys.getrefcount(get(holder, key)) > 2:  # One is the holder's, and one is the call's.
        return []
    value = get(holder, key)
    if isinstance(value, Tracer):
        return [found for name in value.parts for found in _owned(getattr, value, name)]
    if type(value) is not np.ndarray or not _is_whole(value):
        return []
    return [_memory(value)] if value.base is None or sys.getrefcount(value.base) <= 2 else []


def _memory(x: np.ndarray) -> int:
    """The id of the array that owns the memory of `x`."""
    return id(x if x.base is None else x.base)


def _is_whole(x: np.ndarray) -> bool:
    """Whether `x` can be written in C order, and has its own memory or is a reshape of such."""
    base = x if x.base is None else x.base
    is_own = type(base) is np.ndarray and base.flags.owndata
    return is_own and base.nbytes == x.nbytes and x.flags.carray


def replacing(holder: Any, key: int | str, write: Callable[[Value], T]) -> T:
    """``write(old)``, where `old` is an item or attribute of `holder` that is dropped afterwards.

    `write` may read `old`, and then give it to one of the `WRITES`.
    """
    get: Any = getattr if type(key) is str else operator.getitem
    is_large = math.prod(get(holder, key).shape) >= _WORTH_REUSING
    if not (is_large and (owned := _owned(get, holder, key))):
        return write(get(holder, key))
    return run_with(_reusable, owned, lambda: write(get(holder, key)))


def writable_copy(x: Value) -> np.ndarray:
    """An array with the numbers of `x`, in C order. It is `x` itself if that is being replaced."""
    owned = _reusable.get()
    is_reused = owned and type(x) is np.ndarray and _memory(x) in owned and _is_whole(x)
    result = x if is_reused else np.array(x, order="C")
    if result.size >= _WORTH_REUSING and _memory(result) not in _written:
        _written[_memory(result)] = result if result.base is None else result.base
    return result


def detached(part: np.ndarray, x: np.ndarray) -> np.ndarray:
    """The view `part` of `x`, or a copy of it if the view would stand in the way of a write."""
    if x.size < _WORTH_REUSING:
        return part
    is_small = 8 * part.size <= x.size  # Else a copy of `x` costs about what the part does.
    is_in_the_way = (is_small and _memory(x) in _written) or _memory(x) in _reusable.get()
    return part.copy() if is_in_the_way else part
