"""Draws from a finite set: categories, samples and shuffles."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError, ArgumentValueError, ShapeError
from workbench.core.values import FLOAT, Shape
from workbench.numpy._arguments import as_axis, as_int
from workbench.numpy._checks import raise_if_any
from workbench.numpy._convert import has_traced, traced
from workbench.numpy._traced import Array, Traced
from workbench.ops.elementwise import stop_gradient
from workbench.random.arguments import apply, as_floats, draw_shape, shaped
from workbench.random.discrete import randint
from workbench.random.keys import Key, open_uniform, random_bits, unit_interval

_FEWER = "Draw fewer, or pass replace=True."


def _take(a: Array, places: Array, axis: int = 0) -> Array:
    return np.take(traced(a) if type(places) is Traced else a, places, axis)


def _with_replacement(key: Key, weights: Array, shape: Shape) -> Array:
    """Bisect the running sums of `weights`, along its last axis, for a uniform number each."""
    *rows, size = weights.shape
    sums = np.cumsum(weights, axis=-1)
    targets = unit_interval(random_bits(key, shape)[0], FLOAT) * sums[..., -1]
    if not rows:
        return shaped(np.searchsorted(sums[:-1], targets, side="right"), shape)
    table, before_row = sums.ravel(), np.arange(math.prod(rows)).reshape(rows) * size - 1
    passed = np.zeros(shape, np.int64)  # how many sums are known to be at most the target
    for power in reversed(range((size - 1).bit_length())):
        more = np.minimum(passed + 2**power, size - 1)
        passed = np.where(_take(table, before_row + more) <= targets, more, passed)
    return passed


def _without_replacement(key: Key, logits: Array, count: int) -> Array:
    """The places of the `count` largest of logits + Gumbel noise, along the last axis."""
    what = f"Fewer than {count} entries have a probability above 0."
    logits = raise_if_any(np.sum(logits > -np.inf, axis=-1) < count, logits, what, _FEWER)
    noise = np.log(-np.log(open_uniform(key, logits.shape)[0]))
    return np.argsort(noise - logits, axis=-1, stable=True)[..., :count]


def _random_order(key: Key, shape: Shape, axis: int = 0) -> Array:
    # The hash is one-to-one, so there are no ties.
    return np.argsort(random_bits(key, shape)[0], axis=axis)


def _distinct(key: Key, size: int, count: int) -> Array:
    """`count` different numbers below `size`, in time that grows with `count` alone."""
    if size <= 16 * (count + 16):
        return _random_order(key, (size,))[:count]
    # Keep the first of each number. Too few are left with a probability below 2**-96.
    draws = randint(key, (2 * count + 32,), 0, size)
    order = np.argsort(draws, stable=True)
    is_repeat = np.diff(draws[order], prepend=-1) == 0
    return draws[np.sort(np.where(is_repeat, len(draws), order))[:count]]


def _population(a: Any, name: str, axis: Any) -> tuple[Array | None, int, int]:
    """The array to draw from, or None for a range; the axis; and the length along that."""
    array = traced(a) if has_traced(a) else np.asarray(a)
    if array.ndim:
        axis = as_axis(axis, array.ndim)
        return array, axis, array.shape[axis]
    if array.dtype.kind not in "iu":
        raise ArgumentTypeError(
            f"{name} is {a!r}.", "Give an array, or a whole number n for 0 to n - 1."
        )
    if (size := as_int(a, name)) < 0:
        raise ArgumentValueError(f"{name} is {size}.", "Give a number of 0 or more.")
    return None, as_axis(axis, 1), size


def categorical(
    key: Key, logits: Array, axis: int = -1, shape: Any = None, replace: bool = True
) -> Array:
    """Draw indices along an axis of `logits`, with the probabilities ``softmax(logits)``.

    Parameters
    ----------
    key : Key
        The same key gives the same numbers.
    logits : array
        Logarithms of weights. An entry of -inf is never drawn.
    axis : int
        The axis of the categories. The others broadcast with `shape`.
    shape : int or tuple of int, optional
    replace : bool
        If False, the draws along the leading axes that `shape` adds all differ.

    Examples
    --------
    >>> logits = np.array([[0, -np.inf], [-np.inf, 0]])
    >>> wb.random.categorical(wb.random.key(0), logits, shape=(3, 2))
    array([[0, 1],
           [0, 1],
           [0, 1]])
    """
    logits = apply(stop_gradient, as_floats(logits, "logits"))
    logits = np.moveaxis(logits, as_axis(axis, logits.ndim), -1)
    if not (size := logits.shape[-1]):
        raise ShapeError("logits has no categories.", "Give at least one along `axis`.")
    shape, top = draw_shape(shape, logits[..., 0]), np.max(logits, axis=-1, keepdims=True)
    what, fix = "logits has a NaN, or a row that is all -inf.", "Give each row a finite entry."
    top = raise_if_any(~(top > -np.inf), top, what, fix)
    is_top = logits == top  # It may be inf.
    logits = np.where(is_top, 0, logits - np.where(is_top, 0, top))
    if replace:
        return _with_replacement(key, np.exp(logits), shape)
    added = len(shape) + 1 - logits.ndim
    logits = np.broadcast_to(logits, (*shape[added:], size))
    places = _without_replacement(key, logits, _checked_count(shape[:added], size))
    return np.moveaxis(places, -1, 0).reshape(shape)[()]


def _checked_count(shape: Shape, size: int) -> int:
    if (count := math.prod(shape)) > size:
        raise ArgumentValueError(f"{count} different entries cannot be drawn from {size}.", _FEWER)
    return count


def _weights(p: Array, size: int) -> Array:
    p = apply(stop_gradient, as_floats(p, "p"))
    if p.shape != (size,):
        raise ShapeError(f"p has shape {p.shape}.", f"Give one number for each of {size} entries.")
    top = np.max(p)
    is_valid = np.all(p >= 0) & (top > 0) & (top < np.inf)
    what = "p has an entry that is negative or not finite, or is all 0."
    return p / raise_if_any(~is_valid, top, what, "Give probabilities, or weights of 0 or more.")


def choice(
    key: Key, a: Any, shape: Any = (), replace: bool = True, p: Array = None, axis: int = 0
) -> Array:
    """Draw entries of an array. A derivative reaches those that were drawn.

    Parameters
    ----------
    key : Key
        The same key gives the same numbers.
    a : array or int
        A whole number stands for ``np.arange(a)``.
    shape : int or tuple of int
        In the result, it takes the place of `axis`.
    replace : bool
        Whether an entry may be drawn again.
    p : vector, optional
        The entries' probabilities, or weights in proportion to them. By default all are equal.
    axis : int
        The axis along which `a` has its entries.

    Examples
    --------
    >>> drawn = wb.random.choice(wb.random.key(0), [10, 20, 30], (2,), replace=False, p=[1, 0, 1])
    >>> np.sort(drawn)
    array([10, 30])
    """
    array, axis, size = _population(a, "a", axis)
    shape = draw_shape(shape)
    if not size and math.prod(shape):
        raise ArgumentValueError("a is empty.", "Give at least one entry to draw from.")
    weights = _weights(p, size) if p is not None and size else None
    if not replace:
        count = _checked_count(shape, size)
        if weights is None:
            places = _distinct(key, size, count)
        else:
            logits = np.where(weights > 0, np.log(np.where(weights > 0, weights, 1)), -np.inf)
            places = _without_replacement(key, logits, count)
        places = places.reshape(shape)[()]
    elif weights is None:
        places = randint(key, shape, 0, max(size, 1))
    else:
        places = _with_replacement(key, weights, shape)
    return places if array is None else _take(array, places, axis)


def permutation(key: Key, x: Any, axis: int = 0, independent: bool = False) -> Array:
    """Shuffle a copy of an array along an axis. Each element's derivative moves with it.

    Parameters
    ----------
    key : Key
        The same key gives the same order.
    x : array or int
        A whole number stands for ``np.arange(x)``.
    axis : int
    independent : bool
        Whether each vector along `axis` gets an order of its own.

    Examples
    --------
    >>> np.sort(wb.random.permutation(wb.random.key(0), 4))
    array([0, 1, 2, 3])
    """
    array, axis, size = _population(x, "x", axis)
    if array is not None and independent:
        return np.take_along_axis(array, _random_order(key, array.shape, axis), axis)
    order = _random_order(key, (size,))
    return order if array is None else _take(array, order, axis)
