"""A dashboard's runs together, and the plain data from which page and figure draw them."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from workbench.core.trees import Tree
from workbench.training.train_state import TrainState
from workbench.viz._dashboard.curve import Curve
from workbench.viz._dashboard.diagnostics import Diagnostics
from workbench.viz._dashboard.logged_figures import MOST_FIGURES, LoggedFigures
from workbench.viz._dashboard.run_log import LIVE, MOST_CHARTS, RunLog
from workbench.viz._view import SERIES, counted

MOST_RUNS = len(SERIES)
#: Keys of charts. Those of a user's curves have a prefix, so any name is free for them.
GRADIENTS, UPDATES, RATES = "gradient norm", "update size", "learning rate"
#: On a linear axis, most of a curve that spans more than this factor would lie on the floor.
_WIDE_SPAN = 1000


def _line(series: RunLog, curve: Curve, broken_at: int | None = None) -> dict[str, Any]:
    return {"label": series.name, "color": series.color, "broken_at": broken_at, **curve.packed()}


def _chart(key: str, name: str, lines: list[dict[str, Any]]) -> dict[str, Any]:
    ends = [end for line in lines for end in line["range"]] or [0]
    by_layer, is_wide = key in (GRADIENTS, UPDATES), 0 < _WIDE_SPAN * min(ends) < max(ends)
    return {
        "key": key,
        "name": name,
        "lines": lines,
        "allows_log": min(ends) >= 0 and max(ends) > 0,
        "prefers_log": by_layer or "loss" in name.lower() or (is_wide and key != RATES),
        "by_layer": by_layer,
        "is_noisy": key != RATES,
    }


def _by_layer(key: str, curves: Mapping[str, Curve]) -> dict[str, Any]:
    """A chart with a line for each layer. `depth` runs from 0 at the first to 1 at the last."""
    lines = [
        {
            "label": name,
            # Names often differ only at their ends.
            "tag": name if len(name) <= 16 else f"{name[:8]}…{name[-7:]}",
            "depth": place / max(len(curves) - 1, 1),
            "broken_at": None,
            **curve.packed(),
        }
        for place, (name, curve) in enumerate(curves.items())
    ]
    return _chart(key, f"{key} per layer", lines)


def _claim_to_focus(series: RunLog) -> tuple[bool, bool, int]:
    """Unless the user picks a run, the focus is on the newest of those with most to show."""
    has_diagnostics = bool(series.diagnostics.summary or series.diagnostics.gradient_norms)
    return series.status in LIVE, has_diagnostics, series.number


class DashboardData:
    """The newest runs. It takes no lock of its own."""

    def __init__(self) -> None:
        self.series: list[RunLog] = []
        self.figures = LoggedFigures()
        self._started = 0
        self._newest: dict[str, tuple[int, RunLog]] = {}

    def start(self, name: str) -> RunLog:
        """Begin a run. A name that was used before gets a number, and stands for the new run."""
        uses = self._newest[name][0] + 1 if name in self._newest else 1
        title = f"{name} {uses}" if uses > 1 else name
        color = len(self.series)
        if len(self.series) == MOST_RUNS:
            # The oldest goes, but a run that is still going keeps its row and its controls.
            dropped = min(self.series, key=lambda each: each.status in LIVE)
            self.series.remove(dropped)
            self.figures.forget(dropped.number)
            dropped.diagnostics = Diagnostics()  # They may hold a copy of the parameters.
            color = dropped.color
        series = RunLog(title, self._started, color)
        self._started += 1
        self._newest[name] = uses, series
        self.series.append(series)
        return series

    def log(
        self,
        name: str,
        step: int,
        values: Mapping[str, float],
        state: TrainState | None,
        grads: Tree,
    ) -> RunLog:
        """Add a step of a loop written by hand, and return the run that it belongs to."""
        series, now = self._newest[name][1] if name in self._newest else None, time.monotonic()
        if series is not None and series.starts_over(step, values):
            series = None
        # Bad gradients raise here, before anything has changed.
        diagnostics = series.diagnostics if series else Diagnostics()
        gradients = (
            None if grads is None else diagnostics.wanted_gradients(step, grads, values, now)
        )
        series = series or self.start(name)
        series.add(step, values)
        if not series.status:
            series.speedometer.mark(series.step, now)
        if state is not None:
            series.diagnostics.add_state(step, state, now)
        if gradients is not None:
            series.diagnostics.add_gradients(step, gradients)
        return series

    def add_pictures(self, series: RunLog, step: int, pictures: Mapping[str, bytes]) -> None:
        if series in self.series:
            for name, png in pictures.items():
                self.figures.add(series.number, name, step, png)

    def _names(self) -> list[str]:
        names = dict.fromkeys(name for series in self.series for name in series.curves)
        return sorted(names, key=lambda name: name != "loss")

    def _notes(self) -> list[str]:
        notes = []
        if self._started > MOST_RUNS:
            notes.append(f"Only the newest {MOST_RUNS} of {self._started:,} runs are shown.")
        if len(self._names()) > MOST_CHARTS or any(s.has_more_curves for s in self.series):
            notes.append(f"Only the first {MOST_CHARTS} curves are shown.")
        if self.figures.has_dropped:
            notes.append(f"Only the newest {MOST_FIGURES} figures are shown.")
        return notes

    def _overlaid(self, name: str) -> dict[str, Any]:
        having = (series for series in self.series if name in series.curves)
        lines = [_line(s, s.curves[name], s.broken_at(name)) for s in having]
        return _chart(f"logged {name}", name, lines)

    def _insides(self, series: RunLog) -> list[dict[str, Any]]:
        """The charts of a run's diagnostics. Those of `fit` are there from the start."""
        diagnostics = series.diagnostics
        rates = [
            _line(s, s.diagnostics.rate_curve) for s in self.series if s.diagnostics.rate_curve
        ]
        charts = [
            _by_layer(GRADIENTS, diagnostics.gradient_norms),
            _by_layer(UPDATES, diagnostics.update_sizes),
            _chart(RATES, RATES, rates),
        ]
        return [chart for chart in charts if chart["lines"] or series.status]

    def _reels(self) -> list[dict[str, Any]]:
        by_number = {series.number: series for series in self.series}
        return [
            {
                "key": f"{number} {name}",
                "name": name,
                "run": by_number[number].name if len(self.series) > 1 else "",
                "frames": [{"step": frame.step, "key": frame.key} for frame in reel.frames],
            }
            for (number, name), reel in self.figures.reels.items()
        ]

    def _steps(self) -> list[int]:
        """The range of every chart. It reaches to a run's goal, so the axis holds still."""
        firsts = [curve.first_step for s in self.series for curve in s.all_curves()]
        ends = [max(s.step, (s.status in LIVE and s.goal) or 0) for s in self.series]
        first = min(firsts, default=0)
        return [0 if first == 1 else first, max([first + 1, *ends])]

    def snapshot(self) -> dict[str, Any]:
        """All that is drawn but the pictures, in a size that does not grow with the steps."""
        for series in list(self.series):
            series.diagnostics.read_state()
        names = self._names()[:MOST_CHARTS]
        if not names and any(series.status for series in self.series):
            names = ["loss"]
        focus = max(self.series, key=_claim_to_focus, default=None)
        return {
            "runs": [{**s.facts(), "insides": self._insides(s)} for s in self.series],
            "focus": focus and focus.number,
            "steps": self._steps(),
            "charts": list(map(self._overlaid, names)),
            "reels": self._reels(),
            "problems": [problem._asdict() for s in self.series for problem in s.problems()],
            "notes": self._notes(),
        }

    def __str__(self) -> str:
        """A summary with no time in it, nor any number that rounding could change."""
        lines = [f"Dashboard: {counted(len(self.series), 'run')}"]
        for series in self.series:
            status = f"{series.status} at " if series.status else ""
            figures = [f"figure {name}" for run, name in self.figures.reels if run == series.number]
            logged = f", with {', '.join(parts)}" if (parts := [*series.curves, *figures]) else ""
            lines.append(f"{series.name}: {status}{series.progress()}{logged}")
            lines += [line for problem in series.problems() for line in problem.lines()]
        return "\n".join(lines + self._notes())
