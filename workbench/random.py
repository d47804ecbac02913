"""Random numbers as pure functions of a key, so that they work under every transform.

The same key always gives the same numbers; `split` makes new keys. A draw hashes a counter with
the key, by two rounds of SplitMix64's mixing function. It is not for cryptography.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError, ShapeError
from workbench.core.interpreter import peek
from workbench.core.trees import Opaque, register_node
from workbench.core.values import Shape
from workbench.numpy._arguments import as_shape
from workbench.numpy._convert import traced, unbox
from workbench.numpy._traced import Array, Traced
from workbench.ops.declare import broadcast_shapes

__all__ = ["Key", "bernoulli", "key", "normal", "split", "uniform"]

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FOR_SEEDS, _FOR_SPLITS, _FOR_DRAWS = (np.uint64(n << 62) for n in (1, 2, 3))


class Key(Opaque):
    """A random key, or a row of them that can be indexed, unpacked or mapped over with `vmap`.

    Make one with `key`, and more with `split`.

    Examples
    --------
    >>> keys = wb.random.split(wb.random.key(0), 3)
    >>> len(keys), isinstance(keys[0], wb.random.Key)
    (3, True)
    """

    __slots__ = ("_bits",)

    def __init__(self, bits: Array) -> None:
        self._bits = bits

    def __len__(self) -> int:
        if not self._bits.ndim:
            raise ArgumentTypeError("This is one key, not a row of them.", "Use wb.random.split.")
        return len(self._bits)

    def __getitem__(self, place: Any) -> Key:
        return self._with((traced(self._bits) if type(place) is Traced else self._bits)[place])

    def __iter__(self) -> Iterator[Key]:
        return (self[i] for i in range(len(self)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Key) and bool(np.array_equal(self._bits, other._bits))

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        bits = peek(unbox(self._bits))
        return f"Key({self._bits if bits is None else bits})"

    def _with(self, bits: Array) -> Key:
        return Key(bits)

    def _counters(self, shape: Shape) -> tuple[np.ndarray, int]:
        """The counters for a draw of `shape`, and the first that a second draw may use."""
        return _count_to(math.prod(shape)), math.prod(shape)

    def _split_counters(self, count: int) -> tuple[np.ndarray, Callable[[Array], Key]]:
        """The counters for so many new keys, and what makes keys of their hashes."""
        return _count_to(count), self._with


class ShardKey(Key):
    """A key for some `rows` of a batch of `total`: it draws their part of the batch's numbers.

    The rows lie along the first axis that is as long as they are; or else along axis 0, if its
    length is a multiple of that. Any other draw is the same for all shards.
    """

    __slots__ = ("_rows", "_total")

    def __init__(self, bits: Array, rows: range, total: int) -> None:
        self._bits, self._rows, self._total = bits, rows, total

    def _with(self, bits: Array) -> Key:
        return ShardKey(bits, self._rows, self._total)

    def _counters(self, shape: Shape) -> tuple[np.ndarray, int]:
        rows = len(self._rows)
        axis = shape.index(rows) if rows in shape else 0
        if not shape or shape[axis] % rows:
            return super()._counters(shape)
        outer, per_row = math.prod(shape[:axis]), math.prod(shape[axis:]) // rows
        starts = _count_to(outer) * (self._total * per_row) + self._rows.start * per_row
        return np.add.outer(
            starts, _count_to(rows * per_row)
        ).ravel(), outer * self._total * per_row

    def _split_counters(self, count: int) -> tuple[np.ndarray, Callable[[Array], Key]]:
        if count == len(self._rows) > 2:  # A key for each row. Two are more likely a plain split.
            return _count_to(count) + self._rows.start, Key
        return super()._split_counters(count)


register_node(
    Key, lambda key: ([key._bits], None, ["_bits"]), lambda _, parts: Key(*parts), exact_only=True
)
register_node(
    ShardKey,
    lambda key: ([key._bits], (key._rows, key._total), ["_bits"]),
    lambda place, parts: ShardKey(next(iter(parts)), *place),
    exact_only=True,
)


def _count_to(count: int) -> np.ndarray:
    return np.arange(count, dtype=np.uint64)


def _mix(z: Array) -> Array:
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def _single(key: Any) -> Key:
    if not isinstance(key, Key):
        raise ArgumentTypeError(
            f"A {type(key).__name__} is no key.", "Make one with wb.random.key."
        )
    if key._bits.ndim:
        raise ShapeError(
            f"This is a row of {len(key)} keys.", "Index it, or map over it with vmap."
        )
    return key


def _hashes(key: Key, purpose: np.uint64, counters: np.ndarray) -> Array:
    return _mix(_mix((counters + purpose) * _GOLDEN + key._bits) ^ key._bits)


def key(seed: Any) -> Key:
    """Make a key from a whole number.

    Examples
    --------
    >>> wb.random.key(0) == wb.random.key(0)
    True
    """
    bits = np.uint64(seed % 2**64) if type(seed) is int else seed
    if not hasattr(bits, "dtype") or bits.dtype.kind not in "iu" or bits.ndim:
        raise ArgumentTypeError(f"The seed is {seed!r}.", "Give a whole number.")
    return Key(_hashes(Key(bits.astype(np.uint64)), _FOR_SEEDS, _count_to(1))[0])


def split(key: Key, n: int = 2) -> Key:
    """Make a row of `n` new keys. Use each for one draw, since a key always gives the same numbers.

    Examples
    --------
    >>> first, second = wb.random.split(wb.random.key(0))
    >>> first == second
    False
    """
    if len(shape := as_shape(n)) != 1:
        raise ShapeError(f"split got the shape {shape}.", "Give the number of keys.")
    counters, as_keys = _single(key)._split_counters(shape[0])
    return as_keys(_hashes(key, _FOR_SPLITS, counters))


def _unit(key: Key, counters: np.ndarray, dtype: Any) -> Array:
    """Numbers in [0, 1), with as many random bits as the dtype holds."""
    dtype = np.dtype(dtype)
    if dtype not in (np.float32, np.float64):
        raise ArgumentTypeError(f"Random numbers cannot be {dtype}.", "Use float32 or float64.")
    digits = np.finfo(dtype).nmant + 1
    whole = _hashes(key, _FOR_DRAWS, counters) >> np.uint64(64 - digits)
    return whole.astype(np.int64).astype(dtype) * 2.0**-digits


def _shaped(numbers: Array, shape: tuple[int, ...]) -> Array:
    return numbers.reshape(shape) if shape else numbers[0]


def _covering(shape: Any, *settings: Array) -> tuple[int, ...]:
    """`shape`, broadcast with the settings' shapes, so that no two entries share a draw."""
    return broadcast_shapes("A random draw", as_shape(shape), *map(np.shape, settings))


def uniform(
    key: Key, shape: Any = (), low: Array = 0, high: Array = 1, dtype: Any = np.float64
) -> Array:
    """Draw numbers evenly between `low` and `high`, which may be differentiated.

    Parameters
    ----------
    key : Key
        The same key gives the same numbers.
    shape : int or tuple of int
    low, high : number or array
        They broadcast with `shape`, and each entry of the result has a draw of its own.
    dtype : float32 or float64

    Examples
    --------
    >>> bool(np.all(wb.random.uniform(wb.random.key(0), (100,), low=2, high=3) >= 2))
    True
    """
    shape = _covering(shape, low, high)
    counters, _ = _single(key)._counters(shape)
    numbers = low + (high - low) * _shaped(_unit(key, counters, dtype), shape)
    return numbers.astype(dtype)


def normal(key: Key, shape: Any = (), dtype: Any = np.float64) -> Array:
    """Draw from the standard normal distribution, by Box and Muller's method.

    Parameters
    ----------
    key : Key
        The same key gives the same numbers.
    shape : int or tuple of int
    dtype : float32 or float64

    Examples
    --------
    >>> wb.random.normal(wb.random.key(0), (2, 3), dtype=np.float32).dtype
    dtype('float32')
    """
    shape = as_shape(shape)
    counters, used = _single(key)._counters(shape)
    unit, count = _unit(key, np.concatenate([counters, counters + used]), dtype), len(counters)
    return _shaped(
        np.sqrt(-2 * np.log(1 - unit[:count])) * np.cos(2 * math.pi * unit[count:]), shape
    )


def bernoulli(key: Key, p: Array = 0.5, shape: Any = None) -> Array:
    """Draw booleans that are True with probability `p`. The shape defaults to that of `p`.

    Examples
    --------
    >>> wb.random.bernoulli(wb.random.key(0), np.array([0.0, 1.0]))
    array([False,  True])
    """
    return uniform(key, _covering(() if shape is None else shape, p)) < p
