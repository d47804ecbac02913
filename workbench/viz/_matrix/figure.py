"""A matrix as a still picture: the heat map with its labels and scale, and the spectrum."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Circle, Rectangle

from workbench.viz._matrix import summary
from workbench.viz._matrix.cells import BROKEN, SHADES, strength
from workbench.viz._matrix.derivative import Derivative
from workbench.viz._matrix.frame import LEADER, SLANT, Frame, elided
from workbench.viz._matrix.heat_map import HeatMap
from workbench.viz._matrix.spectrum import Chart, Spectrum
from workbench.viz._view import ALARM, INK, MUTED, RULE, SERIES, blank_figure, lettering

_NEGATIVE, _POSITIVE, _NON_ZERO = SERIES[:3]
_MARGIN, _LINE, _HEADING, _LEGEND, _BAR = 14, 19, 34, 58, 180
_PANEL, _CHART_WIDTH, _CHART_HEIGHT, _LETTER = 310, 240, 140, 7.0

Segment = Sequence[tuple[float, ...]]


def _code(size: float = 12, color: str = INK, **more: Any) -> dict[str, Any]:
    return lettering(size, color, **{"family": "DejaVu Sans Mono", "va": "center", **more})


def _words(color: str = INK, **more: Any) -> dict[str, Any]:
    return lettering(12, color, va="center", **more)


def _lines(axes: Axes, segments: Sequence[Segment], color: Any, width: float = 0.75) -> None:
    axes.add_collection(LineCollection(segments, colors=color, linewidths=width), autolim=False)


def _colours(shades: np.ndarray, sparsity: bool) -> np.ndarray:
    hues = np.where(shades[..., None] < 0, to_rgb(_NEGATIVE), to_rgb(_POSITIVE))
    share = shades != 0 if sparsity else strength(shades)
    mixed = 1 + share[..., None] * ((np.array(to_rgb(_NON_ZERO)) if sparsity else hues) - 1)
    return np.where(shades[..., None] == BROKEN, to_rgb(INK), mixed)


def _image(axes: Axes, colours: np.ndarray, x: float, y: float, width: int, height: int) -> None:
    extent = (x, x + width, y + height, y)
    axes.imshow(colours, extent=extent, interpolation="none", aspect="auto")
    axes.add_artist(Rectangle((x, y), width, height, fill=False, edgecolor=MUTED, linewidth=0.75))


def _draw_labels(axes: Axes, frame: Frame) -> None:
    rows, columns = frame.rows, frame.columns
    for at, text in rows.ticks:
        axes.text(-5, at, text, **_code(10, MUTED, ha="right"))
    for at, text in columns.ticks:
        axes.text(at, -10, text, **_code(10, MUTED, ha="center"))
    for label in rows.labels:
        axes.text(-rows.bracket - LEADER - 3, label.at, label.text, **_code(ha="right"))
    slant = {"rotation": SLANT, "rotation_mode": "anchor"} if columns.slanted else {"ha": "center"}
    for label in columns.labels:
        y = -columns.bracket - LEADER - (4 if columns.slanted else 8)
        axes.text(label.at, y, label.text, **_code(**slant))
    for side, other, order in ((rows, columns, 1), (columns, rows, -1)):
        out, marks = -side.bracket, []
        for label in side.labels:
            middle, inset = (label.start + label.stop) / 2, min(2, (label.stop - label.start) / 4)
            a, b = label.start + inset, label.stop - inset
            marks += [[(out + 3, a), (out, a), (out, b), (out + 3, b)]]
            marks += [[(out, middle), (out - LEADER + 1, label.at)]]
        marks += [[(0, label.start), (other.length, label.start)] for label in side.labels[1:]]
        _lines(axes, [[point[::order] for point in mark] for mark in marks], MUTED)


def _draw_cells(axes: Axes, picture: HeatMap, sparsity: bool) -> None:
    rows, columns = picture.frame.rows, picture.frame.columns
    _image(axes, _colours(picture.shades, sparsity), 0, 0, columns.length, rows.length)

    def centre(row: int, column: int) -> tuple[float, float]:
        return (column + 0.5) * columns.cell, (row + 0.5) * rows.cell

    if min(rows.cell, columns.cell) >= 12:
        grid = [[(0.0, y), (columns.length, y)] for y in range(rows.cell, rows.length, rows.cell)]
        grid += [[(x, 0), (x, rows.length)] for x in range(0, columns.length, columns.cell)[1:]]
        _lines(axes, grid, (0.5, 0.5, 0.5, 0.2))
    for (row, column), text in zip(np.ndindex(picture.shades.shape), picture.texts, strict=False):
        if not text:
            continue
        shade = picture.shades[row, column]
        dark = abs(shade) > 0.65 * SHADES or (sparsity and shade)
        color = "white" if dark else INK if shade else MUTED
        axes.text(*centre(row, column), text, **_code(12, color, ha="center"))
    for row, column, radius in picture.rings:
        color = ALARM if picture.shades[row, column] == BROKEN else INK
        axes.add_artist(
            Circle(centre(row, column), radius, fill=False, edgecolor=color, linewidth=1.1)
        )


def _draw_legend(axes: Axes, picture: HeatMap, showing: str, x: float, y: float) -> None:
    swatches = [(1, "not zero"), (0, "exactly zero")] if showing == "sparsity" else []
    if not swatches:
        _image(axes, _colours(np.arange(-SHADES, SHADES + 1)[None], False), x, y, _BAR, 10)
        for place, text in enumerate(picture.scale_labels()):
            align = ("left", "center", "right")[place]
            axes.text(x + place * _BAR / 2, y + 21, text, **_code(10, MUTED, ha=align))
        x += _BAR + 16
    if (picture.shades == BROKEN).any():
        words = "NaN (×) or inf" if "×" in picture.texts else "NaN or inf"
        swatches.append((BROKEN, "not compared" if showing == "differences" else words))
    for shade, text in swatches:
        _image(axes, _colours(np.array([[shade]]), True), x, y, 10, 10)
        axes.text(x + 15, y + 5, text, **_words(MUTED))
        x += 26 + len(text) * _LETTER


def _draw_chart(axes: Axes, chart: Chart, left: float, top: float) -> None:
    def at(x: float, y: float) -> tuple[float, float]:
        return left + x * _CHART_WIDTH, top + (1 - y) * _CHART_HEIGHT

    _lines(axes, [[at(0, y), at(1, y)] for y, _ in chart.y_ticks], RULE, 0.5)
    _lines(axes, [[at(0, chart.base), at(1, chart.base)]], MUTED)
    for y, text in chart.y_ticks:
        axes.text(left - 6, at(0, y)[1], text, **_code(10, MUTED, ha="right"))
    for x, text in chart.x_ticks:
        axes.text(at(x, 0)[0], top + _CHART_HEIGHT + 13, text, **_code(10, MUTED, ha="center"))
    colours = [(MUTED, _POSITIVE, _NEGATIVE)[sign] for _, _, sign, _ in chart.points]
    few = len(chart.points) <= 40
    if few:
        _lines(axes, [[at(x, chart.base), at(x, y)] for x, y, _, _ in chart.points], colours, 1)
    xs, ys = zip(*(at(x, y) for x, y, _, _ in chart.points), strict=True)
    axes.scatter(xs, ys, s=24 if few else 6, c=colours, linewidths=0, zorder=3)


def _panel_lines(spectrum: Spectrum) -> list[tuple[str, str]]:
    """A name and a value for each line, or a piece of the note and no value."""
    lines = [
        ("" if number else name, part)
        for name, value in spectrum.facts()
        for number, part in enumerate(textwrap.wrap(value, 27))
    ]
    return lines + [(part, "") for part in textwrap.wrap(spectrum.note, 42)]


def _draw_spectrum(axes: Axes, spectrum: Spectrum, left: float, top: float) -> None:
    axes.text(left, top, spectrum.title, **_words(weight="bold"))
    if chart := spectrum.chart():
        _draw_chart(axes, chart, left + 52, top + 24)
        top += _CHART_HEIGHT + 38
    for number, (name, value) in enumerate(_panel_lines(spectrum), 1):
        axes.text(left, top + number * _LINE, name, **_words(MUTED))
        axes.text(left + 118, top + number * _LINE, value, **_words())


def draw(
    derivative: Derivative,
    picture: HeatMap | None,
    showing: str,
    spectrum: Spectrum,
    notes: list[str],
    problems: list[str],
) -> Figure:
    """The corner of the cells is at (0, 0), and the units are pixels."""
    left, top, map_width, width, body = 0.0, 0.0, 0.0, 560.0, 0.0
    if picture:
        frame = picture.frame
        left, top = frame.left, frame.top
        map_width = left + max(frame.columns.length + frame.right, _BAR + 140)
        width = map_width + _PANEL + 2 * _MARGIN
        rows_end = max(frame.rows.length, frame.rows.labels[-1].at + 8)
        panel = (len(_panel_lines(spectrum)) + 2) * _LINE
        body = max(top + rows_end + _LEGEND, panel + (_CHART_HEIGHT + 38) * bool(spectrum.chart()))
    footer = [
        (part, color)
        for texts, color in ((notes, MUTED), (problems, ALARM))
        for text in texts
        for part in textwrap.wrap(text, int((width - 2 * _MARGIN) / _LETTER))
    ]
    height = _HEADING + body + len(footer) * _LINE + _MARGIN
    figure = blank_figure(width, height)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    heading = f"{elided(summary.title(derivative), 40)}: {summary.size(derivative)}"
    heading += ", less finite differences" * (showing == "differences")
    axes.text(_MARGIN - left, -top - 14, heading, **lettering(13, va="center", weight="bold"))
    if picture:
        _draw_cells(axes, picture, showing == "sparsity")
        _draw_labels(axes, picture.frame)
        _draw_legend(axes, picture, showing, 0, rows_end + 16)
        _draw_spectrum(axes, spectrum, map_width - left + _MARGIN, 16 - top)
    for number, (text, color) in enumerate(footer):
        axes.text(_MARGIN - left, body - top + (number + 0.5) * _LINE, text, **_words(color))
    axes.set(xlim=(-left, width - left), ylim=(height - top - _HEADING, -top - _HEADING))
    return figure
