"""Connects a run of `fit` to a dashboard: it logs the run's steps, and passes commands to it."""

from __future__ import annotations

import math
import threading
import time
from collections import deque
from collections.abc import Mapping
from typing import Any

from workbench.core.errors import ArgumentValueError
from workbench.training.record import RunRecord
from workbench.training.run import Run
from workbench.viz._dashboard.failure import explain_failure
from workbench.viz._dashboard.run_log import LIVE, MOST_BUFFERED, RunLog
from workbench.viz._dashboard.timing import Speedometer, Throttle


class RunMonitor:
    """Copies what a `Run` does into a `RunLog`, which `lock` guards."""

    def __init__(self, run: Run, log: RunLog, lock: threading.RLock) -> None:
        self.run, self.log, self._lock = run, log, lock
        self._waiting: deque[Mapping[str, float]] = deque()
        self._newest_row: Mapping[str, float] = {}
        self._added: set[str] = set()
        self._throttle = Throttle()
        self._measured: int | None = None
        record = run.record
        self._adjustments = record.adjustments
        log.is_background, log.step = record.is_background, record.step
        log.start = record.step - record.steps_made
        if record.total_steps is not None:
            log.goal = log.start + record.total_steps

    def on_step(self) -> None:
        """Note the newest step. This runs in the training thread, so it must be quick."""
        record = self.run.record
        if not (row := record.latest):
            return
        step, now = record.step, time.monotonic()
        self._waiting.append(row)
        self.log.speedometer.mark(step, now)
        if record.adjustments != self._adjustments:
            self._adjustments = record.adjustments
            with self._lock:
                self.log.diagnostics.add_adjustment(step, record.state)
        if self._throttle.is_due(step, now):
            self._measure(record)
        if len(self._waiting) > MOST_BUFFERED:
            with self._lock:
                self._add_rows()

    def _measure(self, record: RunRecord) -> None:
        if (step := record.step) != self._measured and (trees := record.last_update):
            self._measured = step
            with self._lock, self._throttle.measuring(step, self.log.goal):
                self.log.diagnostics.add_update(step, record.state, trees)

    def catch_up(self) -> None:
        """Bring the log up to date. The caller holds the lock."""
        self._add_rows()
        record = self.run.record
        self.log.step = max(self.log.step, record.step)
        self.log.diagnostics.set_state(record.state)
        # Only `finish` marks it as ended, after adding its last step and its error.
        if (status := record.status) in LIVE:
            self.log.status = status
        if status == "paused":
            self.log.speedometer = Speedometer()

    def finish(self) -> None:
        """Take the last step of a run that has ended, and the reason if it failed."""
        record, failure = self.run.record, None
        try:
            if record.latest:
                self._waiting.append(record.latest)
                self._measure(record)
            if record.status == "failed" and record.error is not None:
                failure = explain_failure(record.error, record.objective)
        finally:
            with self._lock:
                self.catch_up()
                self.log.status, self.log.failure = record.status, failure

    def _add_rows(self) -> None:
        # A later callback may still add values to the newest row, so that row is kept, and read
        # again next time. All earlier rows are complete.
        rows = [self._newest_row, *(self._waiting.popleft() for _ in range(len(self._waiting)))]
        for row in filter(None, rows):
            values = dict(row)
            step = values.pop("step")
            if step == self._newest_row.get("step"):
                values = {name: values[name] for name in values if name not in self._added}
                self._added.update(values)
            else:
                self._added = set(values)
            self._newest_row = row
            self.log.add(int(step), values)

    def run_command(self, command: Mapping[str, Any]) -> str:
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
            f"“{text[:20]}” is not a learning rate.", "Give a number, 0 or more, such as 3e-4."
        )
    return rate
