"""Connects a run of `fit` to a dashboard: it logs the run's steps, and how it ends."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Mapping

from workbench.training.record import Position
from workbench.training.run import LIVE, Run
from workbench.viz._dashboard.failure import explain_failure
from workbench.viz._dashboard.run_log import MOST_BUFFERED, RunLog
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
        self._stepper = run._position.stepper
        log.follow(run.record)
        log.inherit(run.record)
        log.diagnostics.set_state(run.record.state)

    def on_step(self) -> None:
        """Note the newest step. This runs in the training thread, so it must be quick."""
        # A `RunRecord` and its read-only views would cost more than all that is done here.
        stepper, carry, _, row, _ = position = self.run._position
        if not row:
            return
        step, now = row["step"], time.monotonic()
        self._waiting.append(row)
        self.log.speedometer.mark(step, now)
        if stepper is not self._stepper:  # The run was adjusted.
            self._stepper = stepper
            with self._lock:
                self.log.diagnostics.add_adjustment(step, stepper.slots(carry))
        if self._throttle.is_due(step, now):
            self._measure(position)
        if len(self._waiting) > MOST_BUFFERED:
            with self._lock:
                self._add_rows()

    def _measure(self, position: Position) -> None:
        if (step := position.step) == self._measured:
            return
        self._measured = step
        with self._lock, self._throttle.measuring(step, self.log.goal):
            if trees := position.last_update():
                self.log.diagnostics.add_update(step, position.stepper.slots(position.carry), trees)

    def catch_up(self) -> None:
        """Bring the log up to date. The caller holds the lock."""
        self._add_rows()
        record = self.run.record
        self.log.follow(record)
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
                self._measure(record._position)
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
