"""What a run takes over from the runs that it resumes: their history and their early stopping."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from workbench.core.trees import Tree
from workbench.training.history import joined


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
