"""The tape as a still picture: the source, and the graph when both sweeps are done."""

from __future__ import annotations

import textwrap
from itertools import pairwise
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, PathPatch, Polygon
from matplotlib.path import Path

from workbench.viz._tape.data import BOX_PADDING, LETTER_WIDTH, Edge, Node, Scene
from workbench.viz._view import (
    ALARM,
    BACKWARD,
    FORWARD,
    INK,
    MUTED,
    PANEL,
    RULE,
    blank_figure,
    lettering,
)

_MARGIN, _LINE_HEIGHT, _COLUMNS = 14, 19, 52


def _code(color: str = INK, **more: Any) -> dict[str, Any]:
    return lettering(12, color, family="DejaVu Sans Mono", va="center", **more)


def _side_panel(scene: Scene) -> list[tuple[str, dict[str, Any]]]:
    """The lines of text to the left of the graph, each with its style."""
    gap = ("", _code())
    title = textwrap.wrap(scene.title, _COLUMNS - 4)
    panel = [(part, _code(weight="bold")) for part in title] + [(scene.summary, _code(MUTED))]
    for line in scene.lines:
        if line.after_gap:
            panel.append(gap)
        parts = textwrap.wrap(line.text, _COLUMNS, subsequent_indent=" " * 8) or [""]
        panel += [(part, _code()) for part in parts]
    if scene.nodes:
        panel += [gap, ("↓ value, from the forward sweep", _code(FORWARD))]
    if any(node.adjoint for node in scene.nodes):
        panel.append(("↑ adjoint, from the backward sweep", _code(BACKWARD)))
    for note in scene.notes:
        panel += [gap, *((part, _code(MUTED)) for part in textwrap.wrap(note, _COLUMNS - 8))]
    return panel


def _draw_edge(axes: Axes, edge: Edge) -> None:
    x, y = edge.points[-1]
    vertices = [edge.points[0]]
    for (x0, y0), (x1, y1) in pairwise([*edge.points[:-1], (x, y - 6)]):
        vertices += [(x0, (y0 + y1) / 2), (x1, (y0 + y1) / 2), (x1, y1)]
    curve = Path(vertices, [Path.MOVETO] + [Path.CURVE4] * (len(vertices) - 1))
    axes.add_artist(PathPatch(curve, fill=False, edgecolor=MUTED, linewidth=0.9))
    axes.add_artist(Polygon([(x, y), (x - 3.5, y - 7), (x + 3.5, y - 7)], color=MUTED, linewidth=0))


def _draw_node(axes: Axes, node: Node) -> None:
    box = FancyBboxPatch(
        (node.x, node.y),
        node.width,
        node.height,
        boxstyle=f"round,pad=0,rounding_size={13 if node.kind == 'input' else 5}",
        facecolor=PANEL if node.kind == "operator" else "white",
        edgecolor=ALARM if not node.finite else RULE if node.kind == "operator" else INK,
        linestyle="--" if node.kind == "fold" else "-",
        linewidth=0.9,
    )
    axes.add_artist(box)
    left, right = node.x + BOX_PADDING, node.x + node.width - BOX_PADDING
    axes.text((left + right) / 2, node.y + 13, node.label, **_code(ha="center"))
    axes.text(left, node.y + 30, f"↓ {node.value}", **_code(FORWARD))
    if node.adjoint:
        axes.text(right, node.y + 30, f"↑ {node.adjoint}", **_code(BACKWARD, ha="right"))


def draw(scene: Scene) -> Figure:
    panel = _side_panel(scene)
    side = max(len(text) for text, _ in panel) * LETTER_WIDTH + 3 * _MARGIN
    height = max(scene.height, len(panel) * _LINE_HEIGHT + 2 * _MARGIN)
    figure = blank_figure(side + scene.width, height)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-side, scene.width), ylim=(height, 0))
    axes.set_axis_off()
    for number, (text, style) in enumerate(panel):
        axes.text(_MARGIN - side, _MARGIN + (number + 0.5) * _LINE_HEIGHT, text, **style)
    for edge in scene.edges:
        _draw_edge(axes, edge)
    for node in scene.nodes:
        _draw_node(axes, node)
    return figure
