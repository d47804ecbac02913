"""The link between a run of `fit` and its series: rows go one way, and controls the other."""

from __future__ import annotations

import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Mapping
from typing import Any

from workbench.core.errors import ArgumentValueError
from workbench.training.record import RunRecord
from workbench.training.run import Run
from workbench.viz._dashboard.failure import problem_of
from workbench.viz._dashboard.run_log import LIVE, MOST_BUFFERED, RunLog
from workbench.viz._dashboard.timing import Speedometer, Throttle


class RunMonitor:
    """Copies a `Run` to a series. `lock` guards the series."""

    def __init__(self, run: Run, series: RunLog, lock: threading.RLock) -> None:
        self.run, self.series, self._lock = run, series, lock
        self._waiting: deque[Mapping[str, float]] = deque()
        self._row: Mapping[str, float] = {}
        self._seen = 0
        self._throttle = Throttle()
        self._measured: int | None = None
        record = run.record
        self._adjustments = record.adjustments
        series.is_background, series.step = record.is_background, record.step
        series.start = record.step - record.steps_made
        if record.total_steps is not None:
            series.goal = series.start + record.total_steps

    def on_step(self) -> None:
        """All that the training thread does for the dashboard, so it must be little."""
        record = self.run.record
        if not (row := record.latest):
            return
        step, now = record.step, time.monotonic()
        self._waiting.append(row)
        self.series.speedometer.mark(step, now)
        if record.adjustments != self._adjustments:
            self._adjustments = record.adjustments
            with self._lock:
                self.series.diagnostics.add_adjustment(step, record.state)
        if self._throttle.is_due(step, now):
            self._measure(record)
        if len(self._waiting) > MOST_BUFFERED:
            with self._lock:
                self._file_rows()

    def _measure(self, record: RunRecord) -> None:
        if (step := record.step) != self._measured and (trees := record.last_update):
            self._measured = step
            with self._lock, self._throttle.measuring(step, self.series.goal):
                self.series.diagnostics.add_update(step, record.state, trees)

    def catch_up(self) -> None:
        """Bring the series up to date. The caller holds the lock."""
        self._file_rows()
        record = self.run.record
        self.series.step = max(self.series.step, record.step)
        self.series.diagnostics.show_state(record.state)
        # It counts as ended only when `finish` has brought in its last step and its error.
        if (status := record.status) in LIVE:
            self.series.status = status
        if status == "paused":
            self.series.speedometer = Speedometer()

    def finish(self) -> None:
        """Take the last step of a run that has ended, and the reason if it failed."""
        record, failure = self.run.record, None
        try:
            if record.latest:
                self._waiting.append(record.latest)
                self._measure(record)
            if record.status == "failed" and record.error is not None:
                failure = problem_of(record.error, record.objective)
        finally:
            with self._lock:
                self.catch_up()
                self.series.status, self.series.failure = record.status, failure

    def _file_rows(self) -> None:
        # A callback that comes after the dashboard adds to the newest row, so that one is looked
        # at once more each time. All those before it are complete.
        rows = [self._waiting.popleft() for _ in range(len(self._waiting))]
        self._file_the_unseen()
        for row, following in itertools.pairwise(rows):
            if row["step"] not in (self._row.get("step"), following["step"]):
                values = {**row}
                self.series.add(int(values.pop("step")), values)
        if rows and rows[-1]["step"] != self._row.get("step"):
            self._row, self._seen = rows[-1], 0
            self._file_the_unseen()

    def _file_the_unseen(self) -> None:
        if len(self._row) > self._seen:
            values = dict(self._row)
            seen, self._seen = self._seen, len(values)
            step = int(values["step"])
            if seen:
                values = dict(list(values.items())[seen:])
            values.pop("step", None)
            self.series.add(step, values)

    def obey(self, command: Mapping[str, Any]) -> str:
        """Carry out a control's command, and return what to tell the user."""
        run, action, answer = self.run, command.get("action"), ""
        if action == "rate" or (action == "resume" and "text" in command):
            rate = _parsed_rate(str(command.get("text")))
            run.adjust(lr=rate)
            answer = f"The learning rate is {rate:g} after step {run.step:,}."
        if action in ("pause", "resume", "stop"):
            getattr(run, action)()
        return answer


def _parsed_rate(text: str) -> float:
    try:
        rate = float(text)
    except ValueError:
        rate = math.nan
    if not 0 <= rate < math.inf:
        raise ArgumentValueError(
            f"“{text[:20]}” is no learning rate.", "Give a number, 0 or more, such as 3e-4."
        )
    return rate
