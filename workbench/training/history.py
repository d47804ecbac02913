"""The numbers that a run records, in columns with a row for each step."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from workbench.compiler.devices import numbers_off_gpu
from workbench.core.errors import ArgumentValueError
from workbench.core.trees import Tree, flatten

_NUMBERS = (float, int, np.floating, np.integer, np.bool_)
_FIRST_CAPACITY = 256


def scalars(stats: Tree) -> dict[str, float]:
    """The single numbers in a tree. Those in inner containers get names such as ``"val.loss"``."""
    if type(stats) is dict:
        flat = {str(k): float(value) for k, value in stats.items() if isinstance(value, _NUMBERS)}
        if len(flat) == len(stats):
            return flat
    leaves, structure = flatten(numbers_off_gpu(stats), exact=True)
    found = {}
    for accessor, leaf in zip(structure.accessors(), leaves, strict=True):
        number = leaf[()] if isinstance(leaf, np.ndarray) and not leaf.shape else leaf
        if isinstance(number, _NUMBERS):
            parts = [str(getattr(entry, "field", entry.entry)) for entry in accessor]
            is_named = parts and (isinstance(stats, Mapping) or not parts[0].isdigit())
            found[".".join(parts if is_named else ["stats", *parts])] = float(number)
    return found


def add_scalars(row: dict[str, Any], stats: Tree, who: str) -> None:
    """Add the numbers in `stats` to a step's row, which holds its step and loss already."""
    found = scalars(stats)
    for name in ("step", "loss"):
        if name in found and found.pop(name) != row[name]:
            raise ArgumentValueError(
                f"{who} logs {name!r}, a name that the history keeps for the run's own {name}.",
                f"Choose another name, such as 'val_{name}'.",
            )
    row.update(found)


def joined(*histories: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The rows of one history after those of another, with NaN where one lacks a column."""
    return {
        name: np.concatenate([h.get(name, np.full(len(h["step"]), np.nan)) for h in histories])
        for name in dict.fromkeys(name for history in histories for name in history)
    }


class History:
    """Preallocated columns. The run keeps the number of valid rows, so a row appears at once."""

    def __init__(self, columns: dict[str, np.ndarray] | None = None) -> None:
        self._columns = columns or {
            "step": np.zeros(_FIRST_CAPACITY, np.int64),
            "loss": np.full(_FIRST_CAPACITY, np.nan),
        }
        self._capacity = len(self._columns["step"])

    def write(self, index: int, row: dict[str, Any]) -> None:
        # The dict is replaced, never changed, since other threads may be reading it.
        if index == self._capacity:
            self._columns = {
                name: np.concatenate(
                    [column, np.full_like(column, 0 if name == "step" else np.nan)]
                )
                for name, column in self._columns.items()
            }
            self._capacity *= 2
        for name, value in row.items():
            if name not in self._columns:
                self._columns = {**self._columns, name: np.full(self._capacity, np.nan)}
            self._columns[name][index] = value

    def first(self, count: int | None) -> dict[str, np.ndarray]:
        """Read-only views of the first rows."""
        views = {name: column[:count] for name, column in self._columns.items()}
        for view in views.values():
            view.setflags(write=False)
        return views
