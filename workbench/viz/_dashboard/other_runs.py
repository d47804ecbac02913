"""Rows for the runs of `wb.runs()` that a dashboard does not draw."""

from __future__ import annotations

import time
import weakref
from collections.abc import Container
from typing import Any

from workbench.core.interpreter import name_of
from workbench.training.cells import starting_cells
from workbench.training.run import Run, runs
from workbench.viz._dashboard.controls import key_of
from workbench.viz._dashboard.run_log import RunLog

#: The name of each run in the dashboard that draws it.
names: weakref.WeakKeyDictionary[Run, str] = weakref.WeakKeyDictionary()
#: A run keeps its row for this long after its end, so that one can see how it ended.
_SECONDS_AFTER_END = 5


def _row(run: Run) -> dict[str, Any]:
    record = run.record
    name = names.get(run) or name_of(record.objective)
    if run in starting_cells:
        name = f"In [{starting_cells[run]}]: {name}"
    log = RunLog(name, 0, 0, key_of(run))
    log.follow(record)
    log.status = record.status
    loss = f"loss {record.latest['loss']:.4g}" if record.latest else ""
    return {**log.row(), "number": None, "color": None, "loss": loss}


class OtherRuns:
    """The caller holds the dashboard's lock."""

    def __init__(self) -> None:
        #: When each was last seen going or paused.
        self._seen: dict[Run, float] = {}

    def rows(self, drawn: Container[str]) -> list[dict[str, Any]]:
        """A row for each live run whose key is not in `drawn`."""
        now = time.monotonic()
        self._seen = {
            run: seen
            for run, seen in (self._seen | dict.fromkeys(runs(), now)).items()
            if now - seen < _SECONDS_AFTER_END and key_of(run) not in drawn
        }
        return list(map(_row, self._seen))
