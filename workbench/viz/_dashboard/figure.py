"""The dashboard as a still picture."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Collection
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from workbench.viz._view import ALARM, MUTED, RULE, SERIES, blank_figure, lettering, shortened

#: Runs differ in their dashes as well as in colour.
_DASHES = ("-", (0, (5, 2)), (0, (1.5, 1.5)), (0, (6, 2, 1.5, 2)), (0, (9, 3)), (0, (3, 3)))
#: Matplotlib's axes overflow near the largest float, which a loss that diverges does reach.
_LARGEST = 1e150
_WIDTH, _CHART_HEIGHT, _LINE_HEIGHT = 820, 250, 20


def _pen(color: int) -> dict[str, Any]:
    return {"color": SERIES[color], "linestyle": _DASHES[color], "linewidth": 1.3}


def _draw_chart(axes: Axes, chart: dict[str, Any], steps: list[int], log_scale: bool) -> None:
    if log_scale and chart["allows_log"]:
        axes.set_yscale("log")
    for line in chart["lines"]:
        low, mean, high = np.clip([line["low"], line["mean"], line["high"]], -_LARGEST, _LARGEST)
        if line["merged"]:
            band = line["step"], low, high
            axes.fill_between(*band, color=SERIES[line["color"]], alpha=0.25, linewidth=0.6)
        marker = "o" if len(line["step"]) == 1 else ""
        axes.plot(line["step"], mean, marker=marker, **_pen(line["color"]))
        if line["broken_at"] is not None:
            axes.axvline(line["broken_at"], color=ALARM, linestyle=":", clip_on=False)
    axes.set_title(shortened(chart["name"], 40), loc="left", **lettering(13, weight="bold"))
    axes.set_xlabel("step", **lettering(12, MUTED))
    axes.set(xlim=steps, facecolor="white", axisbelow=True)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    axes.tick_params(which="both", labelsize=8, labelcolor=MUTED, length=0)
    axes.grid(color=RULE, linewidth=0.5)
    axes.spines[:].set_visible(False)


def _draw_heading(axes: Axes, runs: list[dict[str, Any]], remarks: list[tuple[str, str]]) -> None:
    axes.set(xlim=(0, 1), ylim=(len(runs) + len(remarks) - 0.5, -0.5))
    axes.set_axis_off()
    for row, run in enumerate(runs):
        facts = filter(None, (shortened(run["name"], 50), run["status"], run["progress"]))
        axes.add_line(Line2D([0, 0.035], [row, row], **_pen(run["color"])))
        axes.text(0.045, row, "  ·  ".join(facts), **lettering(12, va="center"))
    for row, (text, color) in enumerate(remarks, len(runs)):
        axes.text(0, row, text, **lettering(12, color, va="center"))


def draw(snapshot: dict[str, Any], log_scale: Collection[str]) -> Figure:
    """The charts of `Board.snapshot`, those named in `log_scale` on a logarithmic axis."""
    charts, runs = snapshot["charts"], snapshot["runs"]
    notes = snapshot["notes"] if charts else ["No step has been logged yet."]
    remarks = [
        (part, color)
        for texts, color in ((snapshot["problems"], ALARM), (notes, MUTED))
        for text in texts
        for part in textwrap.wrap(text.splitlines()[0], 110)
    ]
    columns = 2 if len(charts) > 1 else 1
    heights = [(len(runs) + len(remarks)) * _LINE_HEIGHT]
    heights += [_CHART_HEIGHT] * math.ceil(len(charts) / columns)
    figure = blank_figure(_WIDTH, sum(heights) + _LINE_HEIGHT)
    figure.set_layout_engine("constrained")
    grid = figure.add_gridspec(len(heights), columns, height_ratios=heights)
    for place, chart in enumerate(charts):
        axes = figure.add_subplot(grid[1 + place // columns, place % columns])
        _draw_chart(axes, chart, snapshot["steps"], chart["name"] in log_scale)
    _draw_heading(figure.add_subplot(grid[0, :]), runs, remarks)
    return figure
