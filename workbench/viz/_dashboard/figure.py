"""The dashboard as a Matplotlib figure. It leaves out the controls, the speed and the time left."""

from __future__ import annotations

import functools
import io
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import imread

from workbench.viz._dashboard.chart import draw_chart, line_style
from workbench.viz._dashboard.failure import Problem
from workbench.viz._drawing import ALARM, MUTED, blank_figure, text_style
from workbench.viz._text import shortened, wrapped

_WIDTH, _MARGIN, _LINE = 820, 12, 20
_CHART_HEIGHT, _DIAGNOSTIC_HEIGHT, _PICTURE_HEIGHT = 250, 200, 300
_SUMMARY_LINES = 13


class PageSettings(NamedTuple):
    """What the user has set in the page."""

    log_scale: Mapping[str, bool]
    smoothing: float
    picked: int | None


class _Card(NamedTuple):
    """A cell of the grid. `margins` are those of its axes: left, top, right and bottom."""

    title: str
    height: int
    margins: tuple[int, int, int, int]
    draw: Callable[[Axes], None]


def _chart_card(chart: dict[str, Any], height: int, steps: list[int], page: PageSettings) -> _Card:
    log_scale = chart["allows_log"] and page.log_scale.get(chart["key"], chart["prefers_log"])
    longest = max(len(line.get("tag", "")) for line in chart["lines"])
    margins = 52, 30, max(32, 16 + 7 * longest), 42
    draw = functools.partial(
        draw_chart, chart=chart, steps=steps, log_scale=log_scale, smoothing=page.smoothing
    )
    return _Card(chart["name"], height, margins, draw)


def _picture_card(figure: dict[str, Any], pictures: Mapping[str, bytes]) -> _Card:
    newest = figure["frames"][-1]

    def draw(axes: Axes) -> None:
        axes.imshow(imread(io.BytesIO(pictures[newest["key"]])), interpolation="antialiased")
        axes.set_axis_off()

    title = "  ·  ".join(filter(None, (figure["name"], figure["run"], f"step {newest['step']:,}")))
    return _Card(title, _PICTURE_HEIGHT, (0, 28, _MARGIN, 6), draw)


def _summary_card(summary: str) -> _Card:
    title, *lines = summary.splitlines()
    if len(lines) > _SUMMARY_LINES:
        lines[_SUMMARY_LINES - 7 : -6] = ["      …"]
    text = "\n".join(shortened(line[2:], 62) for line in lines)

    def draw(axes: Axes) -> None:
        axes.text(0, 1, text, **text_style(10, va="top", family="monospace", linespacing=1.25))
        axes.set_axis_off()

    return _Card(title, _DIAGNOSTIC_HEIGHT, (0, 30, 0, 0), draw)


def _messages(snapshot: dict[str, Any]) -> list[tuple[str, str]]:
    problems = [line for each in snapshot["problems"] for line in Problem(**each).lines()]
    notes = list(snapshot["notes"])
    lines = [line for chart in snapshot["charts"] for line in chart["lines"]]
    if any(line["merged"] for line in lines):
        notes.append("A line is the mean of neighbouring steps, and its band is their range.")
    if not (lines or snapshot["figures"] or any(run["summary"] for run in snapshot["runs"])):
        notes.append("No step has been logged yet.")
    return wrapped(problems, 110, ALARM) + wrapped(notes, 110, MUTED)


def _draw_heading(axes: Axes, runs: list[dict[str, Any]], messages: list[tuple[str, str]]) -> None:
    axes.set(xlim=(0, 1), ylim=(max(len(runs) + len(messages), 1) - 0.5, -0.5))
    axes.set_axis_off()
    for row, run in enumerate(runs):
        rate = run["rate"] and f"learning rate {run['rate']}"
        facts = filter(None, (shortened(run["name"], 36), run["status"], run["progress"], rate))
        axes.plot([0, 0.035], [row, row], **line_style(run))
        axes.text(0.045, row, "  ·  ".join(facts), **text_style(12, va="center"))
    for row, (text, color) in enumerate(messages, len(runs)):
        axes.text(0, row, text, **text_style(12, color, va="center"))


def _rows(
    snapshot: dict[str, Any], pictures: Mapping[str, bytes], page: PageSettings
) -> list[list[_Card]]:
    steps, runs = snapshot["steps"], {run["number"]: run for run in snapshot["runs"]}
    logged = [_chart_card(c, _CHART_HEIGHT, steps, page) for c in snapshot["charts"] if c["lines"]]
    logged += [_picture_card(figure, pictures) for figure in snapshot["figures"]]
    diagnostics = []
    if run := runs.get(page.picked) or runs.get(snapshot["focus"]):
        run_name = f"  ·  {run['name']}" if len(runs) > 1 else ""
        for chart in filter(lambda chart: chart["lines"], run["diagnostics"]):
            card = _chart_card(chart, _DIAGNOSTIC_HEIGHT, steps, page)
            diagnostics.append(card._replace(title=card.title + run_name * chart["by_layer"]))
        if run["summary"]:
            card = _summary_card(run["summary"])
            diagnostics.append(card._replace(title=card.title + run_name))
    return [cards[i : i + 2] for cards in (logged, diagnostics) for i in range(0, len(cards), 2)]


def draw(snapshot: dict[str, Any], pictures: Mapping[str, bytes], settings: PageSettings) -> Figure:
    """Draw a `DashboardData.snapshot`. `pictures` has the PNGs of its logged figures."""
    rows, messages = _rows(snapshot, pictures, settings), _messages(snapshot)
    heights = [max(card.height for card in row) for row in rows]
    heading = max(len(snapshot["runs"]) + len(messages), 1) * _LINE
    whole = heading + sum(heights) + _MARGIN
    figure = blank_figure(_WIDTH, whole)

    # It is laid out by hand, in pixels from the top left: a layout engine would draw it twice.
    def axes_at(x: float, y: float, width: float, height: float) -> Axes:
        return figure.add_axes(
            (x / _WIDTH, 1 - (y + height) / whole, width / _WIDTH, height / whole)
        )

    y = heading + _MARGIN / 2
    for row, height in zip(rows, heights, strict=True):
        width = (_WIDTH - _MARGIN) / len(row)
        for column, card in enumerate(row):
            x, (left, top, right, bottom) = _MARGIN + column * width, card.margins
            card.draw(axes_at(x + left, y + top, width - left - right, height - top - bottom))
            title = shortened(card.title, int(width / 8.5))
            figure.text(x / _WIDTH, 1 - (y + 20) / whole, title, **text_style(13, weight="bold"))
        y += height
    top_axes = axes_at(_MARGIN, _MARGIN / 2, _WIDTH - 2 * _MARGIN, heading)
    _draw_heading(top_axes, snapshot["runs"], messages)
    return figure
