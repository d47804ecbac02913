"""What earlier runs recorded on the way to a TrainState, for the run that resumes from it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from workbench.training.history import joined

if TYPE_CHECKING:
    from workbench.training.train_state import TrainState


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
    #: The value that last renewed the patience, signed so that lower is better.
    mark: float = math.inf
    best: float | None = None
    best_state: TrainState | None = None


class Past(NamedTuple):
    """The histories of the runs, oldest first, and the state of their early stopping."""

    histories: tuple[dict[str, np.ndarray], ...] = ()
    stopping: tuple[StoppingState, ...] = ()

    def rows(self) -> int:
        return sum(len(history["step"]) for history in self.histories)

    def compacted(self) -> Past:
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
