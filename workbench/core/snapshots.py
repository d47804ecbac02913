"""Private copies of arrays, which tapes and graphs take since the user may write later."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.core.values import Value

# Below this many bytes, a new copy is cheaper than a look for an earlier one.
_WORTH_SHARING = 2048


def can_change(array: Any) -> bool:
    """Whether an array, or the memory that it is a view of, can be written into."""
    # A read-only view, such as np.broadcast_to gives, still changes with its base.
    while isinstance(array, np.ndarray):
        if array.flags.writeable:
            return True
        array = array.base
    return array is not None and not isinstance(array, bytes) and not _is_read_only_buffer(array)


def _is_read_only_buffer(base: Any) -> bool:
    try:
        return memoryview(base).readonly
    except TypeError:
        return False


def memory_owner(array: Any) -> Any:
    while isinstance(getattr(array, "base", None), np.ndarray):
        array = array.base
    return array


def without_repeats(array: np.ndarray) -> np.ndarray:
    """The part of a broadcast array from which the rest is repeated."""
    return array[(*(slice(None if step else 1) for step in array.strides), ...)]


def _as_bits(array: np.ndarray) -> list[np.ndarray]:
    parts = [array.real, array.imag] if array.dtype.kind == "c" else [array]
    return [part.view(f"u{part.itemsize}") for part in parts]


def same_bits(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two arrays of one dtype are equal, where NaN equals NaN and -0.0 differs from 0.0."""
    return all(map(np.array_equal, _as_bits(first), _as_bits(second)))


def compacted(value: Value) -> Value:
    """An array of one number over and over as a broadcast of that number, and all else as it is."""
    if type(value) is not np.ndarray or value.size < 2 or value.flat[0] != value.flat[-1]:
        return value
    is_uniform = all(bits.min() == bits.max() for bits in _as_bits(without_repeats(value)))
    return np.broadcast_to(value.flat[0], value.shape) if is_uniform else value


def snapshot(value: Value) -> Value:
    """`value` as it is now. Scalars, tracers and read-only arrays are not copied."""
    if not isinstance(value, np.ndarray) or not can_change(value):
        return value
    if 0 in value.strides:
        return np.broadcast_to(without_repeats(value).copy(), value.shape)
    return value.copy(order="K")


def shared_snapshot(value: Value, taken: dict[Any, np.ndarray]) -> Value:
    """Like `snapshot`, but an array that a loop uses unchanged many times is copied just once.

    `taken` holds the earlier copies.
    """
    if not isinstance(value, np.ndarray):
        return value
    if value.nbytes < _WORTH_SHARING or not can_change(value):
        return snapshot(value)
    key = (value.ctypes.data, value.shape, value.strides, value.dtype)
    earlier = taken.get(key)
    if earlier is None or not same_bits(earlier, value):
        earlier = taken[key] = snapshot(value)
    return earlier
