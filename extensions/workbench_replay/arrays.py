"""Operators that rearrange, reduce and index arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from workbench_replay.library import Array, Library, Rule

_INDEX = np.dtype(np.int64)


def as_slices(key: tuple[Any, ...]) -> tuple[Any, ...]:
    """The key of `index` or `assign`, with slices for its ranges."""

    def as_slice(part: range) -> slice:
        if not part:
            return slice(0)
        return slice(part.start, part.stop if part.stop >= 0 else None, part.step)

    return tuple(as_slice(part) if isinstance(part, range) else part for part in key)


def _reduction(name: str) -> Rule:
    def rule(library: Library, x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
        # To PyTorch, no axes means all of them.
        return getattr(library.xp, name)(x, axis=axes, keepdims=keepdims) if axes else x

    return rule


def _numeric(library: Library, x: Array) -> Array:
    """Booleans as integers, since PyTorch neither sorts nor multiplies them."""
    return library.own["astype"](x, _INDEX) if library.dtype(x) == np.bool_ else x


def _check_index(library: Library, x: Array, size: int, axis: int) -> Array:
    # NumPy has computed the function's value by now, and raised for a bad index.
    return library.own["astype"](x, _INDEX) % max(size, 1)


def _scatter(library: Library, x: Array, rows: Array, updates: Array) -> Array:
    """The libraries do not say which of several writes to a row wins. In NumPy the last does."""
    xp, count = library.xp, math.prod(rows.shape)
    if not count:
        return x
    unwritten, positions = library.array(np.full(len(x), -1)), library.array(np.arange(count))
    last = library.scatter_max(unwritten, xp.reshape(rows, (count,)), positions)
    written = library.own["take"](xp.reshape(updates, (count, *x.shape[1:])), last % count)
    return xp.where(xp.reshape(last >= 0, (-1,) + (1,) * (x.ndim - 1)), written, x)


RULES: dict[str, Rule] = {
    "reshape": lambda library, x, shape: library.xp.reshape(x, shape),
    "broadcast_to": lambda library, x, shape: library.xp.broadcast_to(x, shape),
    "concatenate": lambda library, *parts, axis: library.xp.concat(parts, axis=axis),
    "sum": _reduction("sum"),
    "max": _reduction("amax"),
    "min": _reduction("amin"),
    "cumsum": lambda library, x, axis: library.xp.cumsum(x, axis),
    "argmax": lambda library, x, axis: library.xp.argmax(_numeric(library, x), axis),
    "argmin": lambda library, x, axis: library.xp.argmin(_numeric(library, x), axis),
    "argsort": lambda library, x, stable: library.xp.argsort(_numeric(library, x), stable=True),
    "check_index": _check_index,
    "check_bounds": lambda library, x, **_: x,
    "scatter": _scatter,
    "matmul": lambda library, x, y: _numeric(library, x) @ _numeric(library, y),
}
