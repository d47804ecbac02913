"""NumPy's evenly spaced numbers, between endpoints that may be traced."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.numpy._arguments import as_axis, as_shape
from workbench.numpy._checks import check_real, raise_if_any
from workbench.numpy._convert import concrete_or_none, promote, traced, unbox
from workbench.numpy._dispatch import implements
from workbench.numpy._lengths import as_length
from workbench.numpy._traced import Array, Traced


def _with_axis_and_dtype(numbers: Array, axis: Any, dtype: Any) -> Array:
    numbers = np.moveaxis(numbers, 0, as_axis(axis, numbers.ndim))
    return numbers if dtype is None else numbers.astype(dtype)


def _endpoints(start: Array, stop: Array) -> list[Array]:
    return [Traced(value) for value in promote(start, stop, 0.0)[:2]]


@implements(np.linspace)
def linspace(
    start: Array,
    stop: Array,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    (first, last), (count,) = _endpoints(start, stop), as_shape(num)
    span, intervals = last - first, count - bool(endpoint)
    step = span / max(intervals, 1)
    numbers = np.arange(count, dtype=span.dtype).reshape((count,) + (1,) * span.ndim) * step + first
    if endpoint and count > 1:
        numbers[-1] = last
    if dtype is not None and np.dtype(dtype).kind in "iu":
        numbers = np.floor(numbers)
    numbers = _with_axis_and_dtype(numbers, axis, dtype)
    return (numbers, step if intervals > 0 else np.nan) if retstep else numbers


@implements(np.logspace)
def logspace(
    start: Array,
    stop: Array,
    num: Any = 50,
    endpoint: bool = True,
    base: Array = 10.0,
    dtype: Any = None,
    axis: Any = 0,
) -> Array:
    first, last, _ = np.broadcast_arrays(*_endpoints(start, stop), traced(base))
    return _with_axis_and_dtype(np.power(base, linspace(first, last, num, endpoint)), axis, dtype)


@implements(np.geomspace)
def geomspace(
    start: Array,
    stop: Array,
    num: Any = 50,
    endpoint: bool = True,
    dtype: Any = None,
    axis: Any = 0,
) -> Array:
    first, last = (end.astype(np.result_type(end, np.float64)) for end in _endpoints(start, stop))
    what = "A geometric sequence cannot reach 0."
    first = raise_if_any((first == 0) | (last == 0), first, what, "Give ends other than 0.")
    sign = np.sign(first)
    numbers = sign * np.exp(linspace(np.log(first / sign), np.log(last / sign), num, endpoint))
    numbers[:1] = first
    if endpoint and len(numbers) > 1:
        numbers[-1] = last
    return _with_axis_and_dtype(numbers, axis, dtype)


@implements(np.arange)
def arange(start: Array, stop: Array = None, step: Array = 1, dtype: Any = None) -> Array:
    start, stop = (0, start) if stop is None else (start, stop)
    check_real("The arguments of np.arange", start, stop, step)
    what = "The step is 0."
    step = raise_if_any(traced(step) == 0, step, what, "Give a step other than 0.")
    numbers = [concrete_or_none(x) for x in (start, stop, step)]
    if all(x is not None for x in numbers):
        length = len(np.arange(*numbers))
    else:
        steps = np.ceil(traced(stop - start) / step).astype(np.float64)
        what, fix = "The length of np.arange's result is not finite.", "Give finite ends."
        steps = raise_if_any(~np.isfinite(steps), steps, what, fix)
        fix = "For a fixed length, write start + step * np.arange(n)."
        length = as_length(unbox(np.maximum(steps, 0)), "np.arange's result", fix)
    if dtype is None:
        dtype = np.result_type(np.int64, *(unbox(x).dtype for x in (start, stop, step)))
    return traced(start + np.arange(length) * step).astype(dtype)
