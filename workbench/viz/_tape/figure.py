"""The tape as a still picture: the source, and the graph when the sweeps are done."""

from __future__ import annotations

import textwrap
from itertools import pairwise
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, PathPatch, Polygon
from matplotlib.path import Path

from workbench.viz._tape.scene import (
    BOX_PADDING,
    HEADING_HEIGHT,
    LETTER_WIDTH,
    SIGN_WIDTH,
    Band,
    Edge,
    Node,
    Scene,
)
from workbench.viz._view import (
    ALARM,
    BACKWARD,
    FORWARD,
    INK,
    MUTED,
    PANEL,
    RULE,
    SERIES,
    blank_figure,
    lettering,
)

_MARGIN, _LINE_HEIGHT, _COLUMNS = 14, 19, 52
_MOST_SOURCE_LINES = 60
_DERIVATIVE_SIGNS = {"reverse": "↑", "forward": "⇣"}
_RECOMPUTED = SERIES[5]


def _code(color: str = INK, pixels: float = 12, **more: Any) -> dict[str, Any]:
    return lettering(pixels, color, family="DejaVu Sans Mono", va="center", **more)


def _side_panel(scene: Scene) -> list[tuple[str, dict[str, Any]]]:
    """The lines of text to the left of the graph, each with its style."""
    gap = ("", _code())
    title = textwrap.wrap(scene.title, _COLUMNS - 4)
    panel = [(part, _code(weight="bold")) for part in title] + [(scene.summary, _code(MUTED))]
    for line in scene.lines[:_MOST_SOURCE_LINES]:
        if line.after_gap:
            panel.append(gap)
        parts = textwrap.wrap(line.text, _COLUMNS, subsequent_indent=" " * 8, max_lines=4) or [""]
        panel += [(part, _code()) for part in parts]
    if (left_out := len(scene.lines) - _MOST_SOURCE_LINES) > 0:
        panel.append((f"and {left_out:,} more lines", _code(MUTED)))
    if scene.nodes:
        panel += [gap, ("↓ value", _code(FORWARD))]
    if any(node.derivative for node in scene.nodes):
        panel.append((f"{_DERIVATIVE_SIGNS[scene.mode]} {scene.legend}", _code(BACKWARD)))
    for note in scene.notes:
        style = _code(MUTED if note.time is None else ALARM)
        panel += [gap, *((part, style) for part in textwrap.wrap(note.text, _COLUMNS - 8))]
    return panel


def _rectangle(axes: Axes, place: tuple[float, ...], radius: float, **style: Any) -> None:
    x, y, width, height = place
    shape = f"round,pad=0,rounding_size={radius}"
    axes.add_artist(FancyBboxPatch((x, y), width, height, boxstyle=shape, linewidth=0.9, **style))


def _draw_band(axes: Axes, band: Band) -> None:
    style = (
        {"edgecolor": _RECOMPUTED, "linestyle": "--"} if band.recomputed else {"edgecolor": RULE}
    )
    _rectangle(axes, (band.x, band.y, band.width, band.height), 7, facecolor="#6e778109", **style)
    axes.text(band.x + BOX_PADDING, band.y + HEADING_HEIGHT / 2, band.label, **_code(MUTED, 11))


def _draw_edge(axes: Axes, edge: Edge) -> None:
    x, y = edge.points[-1]
    vertices = [edge.points[0]]
    for (x0, y0), (x1, y1) in pairwise([*edge.points[:-1], (x, y - 6)]):
        vertices += [(x0, (y0 + y1) / 2), (x1, (y0 + y1) / 2), (x1, y1)]
    curve = Path(vertices, [Path.MOVETO] + [Path.CURVE4] * (len(vertices) - 1))
    axes.add_artist(PathPatch(curve, fill=False, edgecolor=MUTED, linewidth=0.9))
    axes.add_artist(Polygon([(x, y), (x - 3.5, y - 7), (x + 3.5, y - 7)], color=MUTED, linewidth=0))


def _draw_node(axes: Axes, node: Node, mode: str) -> None:
    plain, is_fold = node.kind == "operator", node.kind == "fold"
    style = {
        "facecolor": PANEL if plain else "white",
        "edgecolor": ALARM if not node.finite else RULE if plain and not node.dropped else INK,
        "linestyle": "--" if node.dropped else "-",
    }
    if is_fold:  # a stack of cards
        _rectangle(axes, (node.x + 3, node.y + 3, node.width, node.height), 5, **style)
    radius = 5 if plain or is_fold else 13
    _rectangle(axes, (node.x, node.y, node.width, node.height), radius, **style)
    left, right, top = node.x + BOX_PADDING, node.x + node.width - BOX_PADDING, node.y + 13
    if is_fold:
        axes.text(left, top, "+", **_code(weight="bold"))
    if node.tag:
        color = _RECOMPUTED if node.tag == "recomputed" else ALARM
        _rectangle(axes, (right + 4 - node.tag_width, top - 8, node.tag_width, 16), 8, color=color)
        axes.text(right + 4 - node.tag_width / 2, top, node.tag, **_code("white", 11, ha="center"))
    middle = (left + SIGN_WIDTH * is_fold + right - node.tag_width) / 2
    axes.text(middle, top, node.label, **_code(ha="center"))
    axes.text(left, node.y + 30, f"↓ {node.value}", **_code(FORWARD))
    if node.derivative:
        text = f"{_DERIVATIVE_SIGNS[mode]} {node.derivative}"
        axes.text(right, node.y + 30, text, **_code(BACKWARD, ha="right"))


def draw(scene: Scene) -> Figure:
    panel = _side_panel(scene)
    side = max(len(text) for text, _ in panel) * LETTER_WIDTH + 3 * _MARGIN
    height = max(scene.height, len(panel) * _LINE_HEIGHT + 2 * _MARGIN)
    figure = blank_figure(side + scene.width, height)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-side, scene.width), ylim=(height, 0))
    axes.set_axis_off()
    for number, (text, style) in enumerate(panel):
        axes.text(_MARGIN - side, _MARGIN + (number + 0.5) * _LINE_HEIGHT, text, **style)
    for band in scene.bands:
        _draw_band(axes, band)
    for edge in scene.edges:
        _draw_edge(axes, edge)
    for node in scene.nodes:
        _draw_node(axes, node, scene.mode)
    return figure
