"""All the runs of a dashboard, and the snapshot of them that the page and the figure draw."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

from workbench.core.trees import Tree
from workbench.training.run import LIVE
from workbench.training.train_state import TrainState
from workbench.viz._dashboard.curve import Curve
from workbench.viz._dashboard.diagnostics import Diagnostics, gradient_leaves
from workbench.viz._dashboard.logged_figures import MOST_FIGURES, LoggedFigures
from workbench.viz._dashboard.run_log import MOST_CHARTS, RunLog
from workbench.viz._drawing import SERIES
from workbench.viz._text import counted, elided

MOST_RUNS = len(SERIES)
#: Keys of charts. The keys of a user's curves have a prefix, so they cannot collide with these.
GRADIENTS, UPDATES, RATES = "gradient norm", "update size", "learning rate"
#: A curve that spans more than this factor gets a log scale: on a linear one, most would be flat.
_WIDE_SPAN = 1000
_RESUMED = "A grey bar marks where a run resumed. To its left is the history of the earlier runs."


def _line(run: RunLog, curve: Curve, nonfinite_step: int | None = None) -> dict[str, Any]:
    style = {"label": run.name, "color": run.color, "resumed_at": run.resumed_at}
    return {**style, "nonfinite_step": nonfinite_step, **curve.packed()}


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


def _layer_chart(key: str, curves: Mapping[str, Curve]) -> dict[str, Any]:
    """A chart with a line for each layer. `depth` runs from 0 at the first to 1 at the last."""
    lines = [
        {
            "label": name,
            "tag": elided(name, 16),
            "depth": index / max(len(curves) - 1, 1),
            "nonfinite_step": None,
            "resumed_at": None,
            **curve.packed(),
        }
        for index, (name, curve) in enumerate(curves.items())
    ]
    return _chart(key, f"{key} per layer", lines)


def _focus_priority(run: RunLog) -> tuple[bool, bool, int]:
    """Which run is selected by default: a live one, then one with diagnostics, then the newest."""
    has_diagnostics = bool(run.diagnostics.summary or run.diagnostics.gradient_norms)
    return run.status in LIVE, has_diagnostics, run.number


class DashboardData:
    """The newest runs and their figures. The caller holds the dashboard's lock."""

    def __init__(self) -> None:
        self.runs: list[RunLog] = []
        self.figures = LoggedFigures()
        self._started = 0
        #: For each name, how many runs have had it, and the newest of them.
        self._by_name: dict[str, tuple[int, RunLog]] = {}

    def start(self, name: str, key: str = "") -> RunLog:
        """Begin a run. If its name has been used before, it gets a number, as in "train 2"."""
        uses = self._by_name[name][0] + 1 if name in self._by_name else 1
        color = len(self.runs)
        if len(self.runs) == MOST_RUNS:
            # Drop the oldest that has ended. A live one that is dropped still has a row.
            dropped = min(self.runs, key=lambda run: run.status in LIVE)
            self.runs.remove(dropped)
            self.figures.drop_run(dropped.number)
            dropped.diagnostics = Diagnostics()  # They may hold a copy of the parameters.
            color = dropped.color
        label = f"{name} {uses}" if uses > 1 else name
        run = RunLog(label, self._started, color, key or f"loop {self._started}")
        self._started += 1
        self._by_name[name] = uses, run
        self.runs.append(run)
        return run

    def log(
        self,
        name: str,
        step: int,
        values: Mapping[str, float],
        state: TrainState | None,
        grads: Tree,
    ) -> RunLog:
        """Add a step from `Dashboard.log`, and return the run that it belongs to."""
        run, now = self._by_name[name][1] if name in self._by_name else None, time.monotonic()
        if run is not None and run.starts_over(step, values):
            run = None
        diagnostics, gradients = run.diagnostics if run else Diagnostics(), None
        if grads is not None and diagnostics.wants_gradients(step, values, now):
            gradients = gradient_leaves(grads)  # Bad ones raise here, before anything has changed.
        run = run or self.start(name)
        run.add(step, values)
        if not run.status:
            run.speedometer.mark(run.step, now)
        if state is not None:
            run.diagnostics.add_state(step, state, now)
        if gradients is not None:
            run.diagnostics.add_gradients(step, values, *gradients)
        if grads is not None:
            run.diagnostics.last_gradients = step, grads
        return run

    def add_pictures(self, run: RunLog, step: int, pictures: Mapping[str, bytes]) -> None:
        if run in self.runs:
            for name, png in pictures.items():
                self.figures.add(run.number, name, step, png)

    def _curve_names(self) -> list[str]:
        names = dict.fromkeys(name for run in self.runs for name in run.curves)
        return sorted(names, key=lambda name: name != "loss")

    def _notes(self) -> list[str]:
        notes = []
        if self._started > MOST_RUNS:
            notes.append(f"Only the newest {MOST_RUNS} of {self._started:,} runs are drawn.")
        if len(self._curve_names()) > MOST_CHARTS or any(r.has_more_curves for r in self.runs):
            notes.append(f"Only the first {MOST_CHARTS} curves are shown.")
        if self.figures.has_dropped:
            notes.append(f"Only the newest {MOST_FIGURES} figures are shown.")
        return notes

    def _logged_chart(self, name: str) -> dict[str, Any]:
        runs = (run for run in self.runs if name in run.curves)
        lines = [_line(run, run.curves[name], run.nonfinite_step(name)) for run in runs]
        return _chart(f"logged {name}", name, lines)

    def _diagnostic_charts(self, run: RunLog) -> list[dict[str, Any]]:
        """A run of `fit` has all three while they are empty, so that the layout does not shift."""
        rates = [_line(r, r.diagnostics.rate_curve) for r in self.runs if r.diagnostics.rate_curve]
        charts = [
            _layer_chart(GRADIENTS, run.diagnostics.gradient_norms),
            _layer_chart(UPDATES, run.diagnostics.update_sizes),
            _chart(RATES, RATES, rates),
        ]
        return [chart for chart in charts if chart["lines"] or run.status]

    def _figure_cards(self) -> list[dict[str, Any]]:
        by_number = {run.number: run for run in self.runs}
        return [
            {
                "key": f"{number} {name}",
                "name": name,
                "run": by_number[number].name if len(self.runs) > 1 else "",
                "frames": [{"step": frame.step, "key": frame.key} for frame in series.frames],
            }
            for (number, name), series in self.figures.series.items()
        ]

    def _step_range(self) -> list[int]:
        """The x range of every chart. It reaches to a run's last step, so the axis holds still."""
        firsts = [curve.first_step for run in self.runs for curve in run.all_curves()]
        ends = [
            max(run.step, run.failed_step or 0, (run.status in LIVE and run.goal) or 0)
            for run in self.runs
        ]
        first = min(firsts, default=0)
        return [0 if first == 1 else first, max([first + 1, *ends])]

    def snapshot(self) -> dict[str, Any]:
        """Everything to draw except the PNGs. Its size does not grow with the number of steps."""
        for run in list(self.runs):
            run.diagnostics.update_summary()
        names = self._curve_names()[:MOST_CHARTS]
        if not names and any(run.status for run in self.runs):
            names = ["loss"]
        focus = max(self.runs, key=_focus_priority, default=None)
        return {
            "runs": [{**r.row(), "diagnostics": self._diagnostic_charts(r)} for r in self.runs],
            "focus": focus and focus.number,
            "steps": self._step_range(),
            "charts": list(map(self._logged_chart, names)),
            "figures": self._figure_cards(),
            "problems": [problem._asdict() for run in self.runs for problem in run.problems()],
            "notes": self._notes() + [_RESUMED] * any(run.resumed_at for run in self.runs),
        }

    def __str__(self) -> str:
        """A summary with no time in it, nor any number that rounding could change."""
        lines = [f"Dashboard: {counted(len(self.runs), 'run')}"]
        for run in self.runs:
            status = f"{run.status} at " if run.status else ""
            figures = [f"figure {name}" for at, name in self.figures.series if at == run.number]
            logged = f", with {', '.join(parts)}" if (parts := [*run.curves, *figures]) else ""
            lines.append(f"{run.name}: {status}{run.progress()}{logged}")
            lines += [line for problem in run.problems() for line in problem.lines()]
        return "\n".join(lines + self._notes())
