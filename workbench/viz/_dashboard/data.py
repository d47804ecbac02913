"""What a dashboard knows of its runs, and the plain data from which page and figure draw them."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from workbench.viz._dashboard.curve import Curve
from workbench.viz._view import SERIES, counted

MOST_RUNS, MOST_CHARTS = len(SERIES), 12
_SECONDS_PER_MARK, _MARKS = 0.25, 12


@dataclass(eq=False)
class Series:
    """One run. `status` is that of `fit`, or "" for a loop that the user wrote."""

    name: str
    color: int
    status: str = ""
    step: int = 0
    #: The step at which it should end, if that is known.
    goal: int | None = None
    error: str = ""
    curves: dict[str, Curve] = field(default_factory=dict)
    has_more_curves: bool = False
    _marks: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=_MARKS))
    _logged_at: float = 0.0

    def add(self, step: int, values: Mapping[str, float]) -> None:
        self.step = max(self.step, step)
        self._logged_at = now = time.monotonic()
        if not self._marks or now - self._marks[-1][0] > _SECONDS_PER_MARK:
            self._marks.append((now, self.step))
        for name, value in values.items():
            if name not in self.curves:
                if len(self.curves) == MOST_CHARTS:
                    self.has_more_curves = True
                    continue
                self.curves[name] = Curve(step)
            self.curves[name].add(step, value)

    def starts_over(self, step: int, values: Mapping[str, float]) -> bool:
        """Whether a curve is back at its first step, as when a cell is run again."""
        curves = (self.curves[name] for name in values if name in self.curves)
        return any(curve.first_step == step < curve.last_step for curve in curves)

    def speed(self) -> float | None:
        """Steps a second, over its last few seconds."""
        if not self._marks:
            return None
        then, step = self._marks[0]
        moved = self._logged_at > then and self.step > step
        return (self.step - step) / (self._logged_at - then) if moved else None

    def progress(self) -> str:
        return f"step {self.step:,}" + (f" of {self.goal:,}" if self.goal else "")

    def problems(self) -> list[str]:
        found = [
            f"{self.name}: {name} first became {curve.broken[1]} at step {curve.broken[0]:,}."
            for name, curve in self.curves.items()
            if curve.broken
        ]
        return [*found, f"{self.name}: {self.error}"] if self.error else found

    def broken_at(self, name: str) -> int | None:
        """The step to mark on a chart."""
        if broken := self.curves[name].broken:
            return broken[0]
        return self.step if self.error and name == "loss" else None


class Follower:
    """Copies the rows of a `Run` to a series.

    A callback that comes after the dashboard adds to a row that was already seen, so each row is
    looked at once more when the next one comes.
    """

    def __init__(self, series: Series) -> None:
        self.series = series
        self._row: Mapping[str, float] = {}
        self._seen = 0

    def take(self, row: Mapping[str, float]) -> None:
        self._copy_the_unseen()
        if row is not self._row:
            self._row, self._seen = row, 0
            self._copy_the_unseen()

    def _copy_the_unseen(self) -> None:
        if len(self._row) > self._seen:
            values = dict(list(self._row.items())[self._seen :])
            values.pop("step", None)
            self._seen = len(self._row)
            self.series.add(int(self._row["step"]), values)


class Board:
    """The newest runs. It takes no lock of its own."""

    def __init__(self) -> None:
        self.series: deque[Series] = deque(maxlen=MOST_RUNS)
        self._started = 0
        self._newest: dict[str, tuple[int, Series]] = {}

    def start(self, name: str) -> Series:
        """Begin a run. A name that was used before gets a number, and stands for the new run."""
        uses = self._newest[name][0] + 1 if name in self._newest else 1
        series = Series(f"{name} {uses}" if uses > 1 else name, self._started % MOST_RUNS)
        self._started += 1
        self._newest[name] = uses, series
        self.series.append(series)
        return series

    def add(self, name: str, step: int, values: Mapping[str, float]) -> None:
        series = self._newest[name][1] if name in self._newest else None
        if series is None or series.starts_over(step, values):
            series = self.start(name)
        series.add(step, values)

    def _names(self) -> list[str]:
        names = dict.fromkeys(name for series in self.series for name in series.curves)
        return sorted(names, key=lambda name: name != "loss")

    def _notes(self) -> list[str]:
        notes = []
        if self._started > MOST_RUNS:
            notes.append(f"Only the newest {MOST_RUNS} of {self._started:,} runs are shown.")
        if len(self._names()) > MOST_CHARTS or any(s.has_more_curves for s in self.series):
            notes.append(f"Only the first {MOST_CHARTS} curves are shown.")
        return notes

    def _chart(self, name: str) -> dict[str, Any]:
        lines: list[dict[str, Any]] = [
            {
                "run": series.name,
                "color": series.color,
                "latest": f"{curve.latest:.4g}",
                "broken_at": series.broken_at(name),
                "merged": curve.points_per_bucket > 1,
                **curve.columns(),
            }
            for series in self.series
            if (curve := series.curves.get(name))
        ]
        lowest = min((value for line in lines for value in line["low"]), default=0)
        highest = max((value for line in lines for value in line["high"]), default=0)
        return {"name": name, "lines": lines, "allows_log": lowest >= 0 and highest > 0}

    def _steps(self) -> list[int]:
        """The range of every chart. It reaches to a run's goal, so the axis holds still."""
        firsts = [curve.first_step for s in self.series for curve in s.curves.values()]
        ends = [
            max(s.step, (s.status in ("running", "paused") and s.goal) or 0) for s in self.series
        ]
        first = min(firsts, default=0)
        return [0 if first == 1 else first, max([first + 1, *ends])]

    def snapshot(self) -> dict[str, Any]:
        """All that is drawn, in a size that does not grow with the number of steps."""
        charts = list(map(self._chart, self._names()[:MOST_CHARTS]))
        notes = self._notes()
        if any(line["merged"] for chart in charts for line in chart["lines"]):
            notes.append("A line is the mean of neighbouring steps, and its band is their range.")
        return {
            "runs": [
                {
                    "name": series.name,
                    "color": series.color,
                    "status": series.status,
                    "progress": series.progress(),
                    "speed": series.speed(),
                }
                for series in self.series
            ],
            "steps": self._steps(),
            "charts": charts,
            "problems": [problem for series in self.series for problem in series.problems()],
            "notes": notes,
        }

    def __str__(self) -> str:
        """A summary with no time in it, nor any number that rounding could change."""
        lines = [f"Dashboard: {counted(len(self.series), 'run')}"]
        for series in self.series:
            status = f"{series.status} at " if series.status else ""
            curves = f", with {', '.join(series.curves)}" if series.curves else ""
            lines.append(f"{series.name}: {status}{series.progress()}{curves}")
            lines += [problem.splitlines()[0] for problem in series.problems()]
        return "\n".join(lines + self._notes())
