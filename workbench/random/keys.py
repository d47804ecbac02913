"""Keys, and the random bits that they give.

A draw hashes a counter with the key, by two rounds of SplitMix64's mixing function.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError, ShapeError
from workbench.core.interpreter import peek
from workbench.core.trees import Opaque, register_node
from workbench.core.values import FLOAT, Shape
from workbench.numpy._arguments import as_shape
from workbench.numpy._convert import strong, traced, unbox
from workbench.numpy._traced import Array, Traced

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
#: Offsets that keep the counters of folding, seeding, splitting and drawing from ever coinciding.
_FOLD_DOMAIN, _SEED_DOMAIN, _SPLIT_DOMAIN, _DRAW_DOMAIN = (np.uint64(n << 62) for n in range(4))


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
        return self._with_bits((traced(self._bits) if type(place) is Traced else self._bits)[place])

    def __iter__(self) -> Iterator[Key]:
        return (self[i] for i in range(len(self)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Key) and bool(np.array_equal(self._bits, other._bits))

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        bits = peek(unbox(self._bits))
        return f"Key({self._bits if bits is None else bits})"

    def _with_bits(self, bits: Array) -> Key:
        return Key(bits)

    def _counters(self, shape: Shape) -> tuple[np.ndarray, int]:
        """The counters for a draw of `shape`, and the first that a second draw may use."""
        return _count_to(math.prod(shape)), math.prod(shape)

    def _split_counters(self, count: int) -> tuple[np.ndarray, Callable[[Array], Key]]:
        """The counters for `count` new keys, and the function that makes keys from their hashes."""
        return _count_to(count), self._with_bits


class ShardKey(Key):
    """A key for a shard: some `rows` of a batch of `total`, as in data-parallel training.

    It draws the numbers that those rows would get in a draw for the whole batch. The batch axis is
    taken to be the first one as long as `rows`, or else axis 0 if its length is a multiple of that.
    A draw with no such axis is the same for all shards.
    """

    __slots__ = ("_rows", "_total")

    def __init__(self, bits: Array, rows: range, total: int) -> None:
        self._bits, self._rows, self._total = bits, rows, total

    def _with_bits(self, bits: Array) -> Key:
        return ShardKey(bits, self._rows, self._total)

    def _counters(self, shape: Shape) -> tuple[np.ndarray, int]:
        rows = len(self._rows)
        axis = shape.index(rows) if rows in shape else 0
        if not shape or shape[axis] % rows:
            return super()._counters(shape)
        outer, per_row = math.prod(shape[:axis]), math.prod(shape[axis:]) // rows
        starts = _count_to(outer) * (self._total * per_row) + self._rows.start * per_row
        counters = np.add.outer(starts, _count_to(rows * per_row))
        return counters.ravel(), outer * self._total * per_row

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
            f"A {type(key).__name__} is not a key.", "Make one with wb.random.key."
        )
    if key._bits.ndim:
        raise ShapeError(
            f"This is a row of {len(key)} keys.", "Index it, or map over it with vmap."
        )
    return key


def _hashes(key: Key, domain: np.uint64, counters: Array) -> Array:
    return _mix(_mix((counters + domain) * _GOLDEN + key._bits) ^ key._bits)


def _as_bits(number: Any, what: str) -> Array:
    bits = np.uint64(number % 2**64) if type(number) is int else number
    if not hasattr(bits, "dtype") or bits.dtype.kind not in "iu" or bits.ndim:
        raise ArgumentTypeError(f"{what} is {number!r}.", "Give a whole number.")
    return (strong(bits) if type(bits) is Traced else bits).astype(np.uint64)  # It wraps around.


def key(seed: Any) -> Key:
    """Make a key from a whole number.

    Examples
    --------
    >>> wb.random.key(0) == wb.random.key(0)
    True
    """
    return Key(_hashes(Key(_as_bits(seed, "The seed")), _SEED_DOMAIN, _count_to(1))[0])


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
    return as_keys(_hashes(key, _SPLIT_DOMAIN, counters))


def fold_in(key: Key, i: Any) -> Key:
    """Make a new key from a key and a whole number, such as the count of a loop's steps.

    Examples
    --------
    >>> key = wb.random.key(0)
    >>> wb.random.fold_in(key, 1) == wb.random.fold_in(key, 2)
    False
    """
    # `i` may lie in any domain, so it is hashed with a key that is used for nothing else.
    inner = Key(_hashes(_single(key), _FOLD_DOMAIN, _count_to(1))[0])
    counter = _as_bits(i, "The number to fold in").reshape(1)
    return key._with_bits(_hashes(inner, _FOLD_DOMAIN, counter)[0])


def random_bits(key: Key, shape: Shape, draws: int = 1) -> list[Array]:
    """Several independent arrays of 64 random bits an element, each of `shape` or at least 1-d."""
    counters, used = _single(key)._counters(shape)
    return [
        _hashes(key, _DRAW_DOMAIN + np.uint64(draw * used), counters).reshape(shape or (1,))
        for draw in range(draws)
    ]


def unit_interval(bits: Array, dtype: np.dtype) -> Array:
    """Uniform numbers in [0, 1), with as many of the random bits as the dtype holds."""
    digits = np.finfo(dtype).nmant + 1
    return (bits >> np.uint64(64 - digits)).astype(np.int64).astype(dtype) * 2.0**-digits


def open_uniform(key: Key, shape: Shape, draws: int = 1) -> list[Array]:
    """Like `random_bits`, but uniform float64 numbers that are never 0 or 1."""
    odd = np.uint64(1 << 11)  # the last bit that a float64 keeps
    return [unit_interval(bits | odd, FLOAT) for bits in random_bits(key, shape, draws)]
