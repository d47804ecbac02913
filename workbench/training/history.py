"""The numbers that a run records, and what a run takes over from those that it resumes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.compiler.devices import numbers_off_gpu
from workbench.core.errors import ArgumentValueError
from workbench.core.trees import Tree, flatten

_NUMBERS = (float, int, np.floating, np.integer, np.bool_)
_FIRST_CAPACITY = 256


def scalars(stats: Tree) -> dict[str, float]:
    """The single numbers in a tree. Those in inner containers get names such as ``"val.loss"``.

    A complex number gives two, as ``"z.real"`` and ``"z.imag"``.
    """
    if type(stats) is dict:
        flat = {str(k): float(value) for k, value in stats.items() if isinstance(value, _NUMBERS)}
        if len(flat) == len(stats):
            return flat
    leaves, structure = flatten(numbers_off_gpu(stats), exact=True)
    found = {}
    for accessor, leaf in zip(structure.accessors(), leaves, strict=True):
        number = leaf[()] if isinstance(leaf, np.ndarray) and not leaf.shape else leaf
        if isinstance(number, (*_NUMBERS, complex, np.complexfloating)):
            parts = [str(getattr(entry, "field", entry.entry)) for entry in accessor]
            is_named = parts and (isinstance(stats, Mapping) or not parts[0].isdigit())
            name = ".".join(parts if is_named else ["stats", *parts])
            if isinstance(number, _NUMBERS):
                found[name] = float(number)
            else:
                found |= {f"{name}.real": float(number.real), f"{name}.imag": float(number.imag)}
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
            self._columns = joined(self._columns, {"step": np.zeros(self._capacity, np.int64)})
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


class StoppingState(NamedTuple):
    """What an `EarlyStopping` has seen. The names of the fields belong to the file format."""

    monitor: str
    mode: str
    min_delta: float
    #: A checksum of the validation data behind the monitored number, if that is known.
    data: int | None
    #: The step of the last value, and how many values in a row have not improved.
    step: int | None = None
    waited: int = 0
    #: The value at the last improvement, signed so that lower is better.
    mark: float = math.inf
    best: float | None = None
    #: The TrainState that had the best value.
    best_state: Tree = None


class ResumeInfo(NamedTuple):
    """The histories of the runs that led to a TrainState, oldest first, and their stopping."""

    histories: tuple[dict[str, np.ndarray], ...] = ()
    stopping: tuple[StoppingState, ...] = ()

    def rows(self) -> int:
        return sum(len(history["step"]) for history in self.histories)

    def merged(self, others: Sequence[ResumeInfo]) -> ResumeInfo:
        """The longest of the histories, and for each monitored name the stopping of `others`."""
        if not others:
            return self
        newer = [each for other in others for each in other.stopping]
        monitored = {each.monitor for each in newer}
        older = (each for each in self.stopping if each.monitor not in monitored)
        return ResumeInfo(max(self, *others, key=ResumeInfo.rows).histories, (*newer, *older))

    def compacted(self) -> ResumeInfo:
        """The same in O(log n) histories, so that n short runs in a row copy O(n log n) rows."""
        parts = list(self.histories)
        while len(parts) > 1 and len(parts[-2]["step"]) <= 2 * len(parts[-1]["step"]):
            parts[-2:] = [joined(*parts[-2:])]
        return self._replace(histories=tuple(parts))

    def last_row(self) -> dict[str, float]:
        """The numbers that were logged at the last step."""
        for history in reversed(self.histories):
            if len(history["step"]):
                row = {name: column[-1].item() for name, column in history.items()}
                return {name: value for name, value in row.items() if not math.isnan(value)}
        return {}
