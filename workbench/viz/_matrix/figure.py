"""A matrix view as a Matplotlib figure: the heat map, its labels and scale, and the spectrum."""

from __future__ import annotations

import textwrap
from typing import Any

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from workbench.viz._drawing import ALARM, INK, MUTED, RULE, SERIES, Canvas
from workbench.viz._matrix import summary
from workbench.viz._matrix.derivative import DerivativeMatrix
from workbench.viz._matrix.heat_map import NONFINITE, SHADES, HeatMap, strength
from workbench.viz._matrix.layout import LEADER, SLANT, MatrixLayout
from workbench.viz._matrix.spectrum import Chart, Spectrum
from workbench.viz._text import elided, wrapped

_NEGATIVE, _POSITIVE, _NON_ZERO = SERIES[:3]
_MARGIN, _LINE, _HEADING, _LEGEND, _BAR = 14, 19, 34, 58, 180
_PANEL, _CHART_WIDTH, _CHART_HEIGHT = 310, 240, 140
#: The mean width of a character in the proportional font.
_PROSE_WIDTH = 7.0


def _colors(shades: np.ndarray, sparsity: bool) -> np.ndarray:
    hues = np.where(shades[..., None] < 0, to_rgb(_NEGATIVE), to_rgb(_POSITIVE))
    share = shades != 0 if sparsity else strength(shades)
    mixed = 1 + share[..., None] * ((np.array(to_rgb(_NON_ZERO)) if sparsity else hues) - 1)
    return np.where(shades[..., None] == NONFINITE, to_rgb(INK), mixed)


def _image(canvas: Canvas, colors: np.ndarray, x: float, y: float, width: int, height: int) -> None:
    extent = (x, x + width, y + height, y)
    canvas.axes.imshow(colors, extent=extent, interpolation="none", aspect="auto")
    canvas.box(x, y, width, height, 0, fill=False, edgecolor=MUTED)


def _draw_labels(canvas: Canvas, layout: MatrixLayout) -> None:
    rows, columns = layout.rows, layout.columns
    for at, text in rows.ticks:
        canvas.code(-5, at, text, MUTED, 11, ha="right")
    for at, text in columns.ticks:
        canvas.code(at, -10, text, MUTED, 11, ha="center")
    for label in rows.labels:
        canvas.code(-rows.bracket - LEADER - 3, label.at, label.text, ha="right")
    slanted = {"rotation": SLANT, "rotation_mode": "anchor"}
    slant: dict[str, Any] = slanted if columns.slanted else {"ha": "center"}
    for label in columns.labels:
        y = -columns.bracket - LEADER - (4 if columns.slanted else 8)
        canvas.code(label.at, y, label.text, **slant)
    for side, other, order in ((rows, columns, 1), (columns, rows, -1)):
        out, marks = -side.bracket, []
        for label in side.labels:
            middle, inset = (label.start + label.stop) / 2, min(2, (label.stop - label.start) / 4)
            a, b = label.start + inset, label.stop - inset
            marks += [[(out + 3, a), (out, a), (out, b), (out + 3, b)]]
            marks += [[(out, middle), (out - LEADER + 1, label.at)]]
        marks += [[(0, label.start), (other.length, label.start)] for label in side.labels[1:]]
        canvas.lines([[point[::order] for point in mark] for mark in marks], MUTED)


def _draw_cells(canvas: Canvas, picture: HeatMap, sparsity: bool) -> None:
    rows, columns = picture.layout.rows, picture.layout.columns
    _image(canvas, _colors(picture.shades, sparsity), 0, 0, columns.length, rows.length)

    def centre(row: int, column: int) -> tuple[float, float]:
        return (column + 0.5) * columns.cell, (row + 0.5) * rows.cell

    if min(rows.cell, columns.cell) >= 12:
        grid = [[(0.0, y), (columns.length, y)] for y in range(rows.cell, rows.length, rows.cell)]
        grid += [[(x, 0), (x, rows.length)] for x in range(0, columns.length, columns.cell)[1:]]
        canvas.lines(grid, (0.5, 0.5, 0.5, 0.2))
    for (row, column), text in zip(np.ndindex(picture.shades.shape), picture.texts, strict=False):
        if not text:
            continue
        shade = picture.shades[row, column]
        dark = abs(shade) > 0.65 * SHADES or (sparsity and shade)
        color = "white" if dark else INK if shade else MUTED
        canvas.code(*centre(row, column), text, color, ha="center")
    for row, column, radius in picture.rings:
        color = ALARM if picture.shades[row, column] == NONFINITE else INK
        ring = Circle(centre(row, column), radius, fill=False, edgecolor=color, linewidth=1.1)
        canvas.axes.add_artist(ring)


def _draw_legend(canvas: Canvas, picture: HeatMap, showing: str, x: float, y: float) -> None:
    swatches = [(1, "not zero"), (0, "exactly zero")] if showing == "sparsity" else []
    if not swatches:
        _image(canvas, _colors(np.arange(-SHADES, SHADES + 1)[None], False), x, y, _BAR, 10)
        for place, text in enumerate(picture.scale_labels()):
            align = ("left", "center", "right")[place]
            canvas.code(x + place * _BAR / 2, y + 21, text, MUTED, 11, ha=align)
        x += _BAR + 16
    if (picture.shades == NONFINITE).any():
        words = "NaN (×) or inf" if "×" in picture.texts else "NaN or inf"
        swatches.append((NONFINITE, "not compared" if showing == "differences" else words))
    for shade, text in swatches:
        _image(canvas, _colors(np.array([[shade]]), True), x, y, 10, 10)
        canvas.text(x + 15, y + 5, text, MUTED)
        x += 26 + len(text) * _PROSE_WIDTH


def _draw_chart(canvas: Canvas, chart: Chart, left: float, top: float) -> None:
    def at(x: float, y: float) -> tuple[float, float]:
        return left + x * _CHART_WIDTH, top + (1 - y) * _CHART_HEIGHT

    canvas.lines([[at(0, y), at(1, y)] for y, _ in chart.y_ticks], RULE, 0.5)
    canvas.lines([[at(0, chart.base), at(1, chart.base)]], MUTED)
    for y, text in chart.y_ticks:
        canvas.code(left - 6, at(0, y)[1], text, MUTED, 11, ha="right")
    for x, text in chart.x_ticks:
        canvas.code(at(x, 0)[0], top + _CHART_HEIGHT + 13, text, MUTED, 11, ha="center")
    colors = [(MUTED, _POSITIVE, _NEGATIVE)[sign] for _, _, sign, _ in chart.points]
    few = len(chart.points) <= 40
    if few:
        canvas.lines([[at(x, chart.base), at(x, y)] for x, y, _, _ in chart.points], colors, 1)
    xs, ys = zip(*(at(x, y) for x, y, _, _ in chart.points), strict=True)
    canvas.axes.scatter(xs, ys, s=24 if few else 6, c=colors, linewidths=0, zorder=3)


def _panel_lines(spectrum: Spectrum) -> list[tuple[str, str]]:
    """A name and a value for each line, or a piece of the note and no value."""
    lines = [
        ("" if number else name, part)
        for name, value in spectrum.facts()
        for number, part in enumerate(textwrap.wrap(value, 27))
    ]
    return lines + [(part, "") for part in textwrap.wrap(spectrum.note, 42)]


def _draw_spectrum(canvas: Canvas, spectrum: Spectrum, left: float, top: float) -> None:
    canvas.text(left, top, spectrum.title, weight="bold")
    if chart := spectrum.chart():
        _draw_chart(canvas, chart, left + 52, top + 24)
        top += _CHART_HEIGHT + 38
    for number, (name, value) in enumerate(_panel_lines(spectrum), 1):
        canvas.text(left, top + number * _LINE, name, MUTED)
        canvas.text(left + 118, top + number * _LINE, value)


def draw(
    derivative: DerivativeMatrix,
    picture: HeatMap | None,
    showing: str,
    spectrum: Spectrum,
    notes: list[str],
    problems: list[str],
) -> Figure:
    """Draw the view. The top left corner of the matrix is at (0, 0)."""
    left, top, map_width, width, body = 0.0, 0.0, 0.0, 560.0, 0.0
    if picture:
        layout = picture.layout
        left, top = layout.left, layout.top
        map_width = left + max(layout.columns.length + layout.right, _BAR + 140)
        width = map_width + _PANEL + 2 * _MARGIN
        rows_end = max(layout.rows.length, layout.rows.labels[-1].at + 8)
        panel = (len(_panel_lines(spectrum)) + 2) * _LINE
        body = max(top + rows_end + _LEGEND, panel + (_CHART_HEIGHT + 38) * bool(spectrum.chart()))
    columns = int((width - 2 * _MARGIN) / _PROSE_WIDTH)
    footer = wrapped(notes, columns, MUTED) + wrapped(problems, columns, ALARM)
    height = _HEADING + body + len(footer) * _LINE + _MARGIN
    canvas = Canvas()
    heading = f"{elided(summary.title(derivative), 40)}: {summary.size(derivative)}"
    heading += ", minus finite differences" * (showing == "differences")
    canvas.text(_MARGIN - left, -top - 14, heading, size=13, weight="bold")
    if picture:
        _draw_cells(canvas, picture, showing == "sparsity")
        _draw_labels(canvas, picture.layout)
        _draw_legend(canvas, picture, showing, 0, rows_end + 16)
        _draw_spectrum(canvas, spectrum, map_width - left + _MARGIN, 16 - top)
    for number, (text, color) in enumerate(footer):
        canvas.text(_MARGIN - left, body - top + (number + 0.5) * _LINE, text, color)
    return canvas.finish(width, height, -left, -top - _HEADING)
