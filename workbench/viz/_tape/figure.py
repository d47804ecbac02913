"""The tape view as a Matplotlib figure: the source, and the graph after the last step."""

from __future__ import annotations

import textwrap
from typing import Any

from matplotlib.figure import Figure

from workbench.viz._drawing import ALARM, CHAR_WIDTH, INK, MUTED, PANEL, RULE, SERIES, Canvas
from workbench.viz._tape.data import BOX_PADDING, NodeBox, TapeScene
from workbench.viz._tape.group_layout import HEADING_HEIGHT, SIGN_WIDTH, GroupBox

_MARGIN, _LINE_HEIGHT, _COLUMNS = 14, 19, 52
_MOST_SOURCE_LINES = 60
_DERIVATIVE_SIGNS = {"reverse": "↑", "forward": "⇣"}
_VALUE, _DERIVATIVE, _RECOMPUTED = SERIES[0], SERIES[1], SERIES[5]


def _side_panel(scene: TapeScene) -> list[tuple[str, str]]:
    """The lines of text under the title, to the left of the graph, each with its colour."""
    gap = ("", INK)
    panel = [(scene.summary, MUTED)]
    for line in scene.lines[:_MOST_SOURCE_LINES]:
        if line.after_gap:
            panel.append(gap)
        parts = textwrap.wrap(line.text, _COLUMNS, subsequent_indent=" " * 8, max_lines=4) or [""]
        panel += [(part, INK) for part in parts]
    if (left_out := len(scene.lines) - _MOST_SOURCE_LINES) > 0:
        panel.append((f"and {left_out:,} more lines", MUTED))
    if scene.nodes:
        panel += [gap, ("↓ value", _VALUE)]
    if any(node.derivative for node in scene.nodes):
        panel.append((f"{_DERIVATIVE_SIGNS[scene.mode]} {scene.legend}", _DERIVATIVE))
    for note in scene.notes:
        color = MUTED if note.time is None else ALARM
        panel += [gap, *((part, color) for part in textwrap.wrap(note.text, _COLUMNS - 8))]
    return panel


def _draw_frame(canvas: Canvas, frame: GroupBox) -> None:
    edge, dashes = (_RECOMPUTED, "--") if frame.recomputed else (RULE, "-")
    canvas.box(frame.x, frame.y, frame.width, frame.height, 7, fc="#6e778109", ec=edge, ls=dashes)
    canvas.code(frame.x + BOX_PADDING, frame.y + HEADING_HEIGHT / 2, frame.label, MUTED, 11)


def _draw_node(canvas: Canvas, node: NodeBox, mode: str) -> None:
    is_operator, is_group = node.kind == "operator", node.kind == "group"
    edge = RULE if is_operator and not node.dropped else INK
    style: dict[str, Any] = {
        "facecolor": PANEL if is_operator else "white",
        "edgecolor": edge if node.finite else ALARM,
        "linestyle": "--" if node.dropped else "-",
    }
    if is_group:  # A second box behind the first makes it look like a stack.
        canvas.box(node.x + 3, node.y + 3, node.width, node.height, **style)
    radius = 5 if is_operator or is_group else 13
    canvas.box(node.x, node.y, node.width, node.height, radius, **style)
    left, right, top = node.x + BOX_PADDING, node.x + node.width - BOX_PADDING, node.y + 13
    if is_group:
        canvas.code(left, top, "+", weight="bold")
    if node.tag:
        color = _RECOMPUTED if node.tag == "recomputed" else ALARM
        canvas.box(right + 4 - node.tag_width, top - 8, node.tag_width, 16, 8, color=color)
        canvas.code(right + 4 - node.tag_width / 2, top, node.tag, "white", 11, ha="center")
    middle = (left + SIGN_WIDTH * is_group + right - node.tag_width) / 2
    canvas.code(middle, top, node.label, ha="center")
    canvas.code(left, node.y + 30, f"↓ {node.value}", _VALUE)
    if node.derivative:
        text = f"{_DERIVATIVE_SIGNS[mode]} {node.derivative}"
        canvas.code(right, node.y + 30, text, _DERIVATIVE, ha="right")


def draw(scene: TapeScene) -> Figure:
    canvas, title = Canvas(), textwrap.wrap(scene.title, _COLUMNS - 4)
    panel = [(part, INK) for part in title] + _side_panel(scene)
    side = max(len(text) for text, _ in panel) * CHAR_WIDTH + 3 * _MARGIN
    for row, (text, color) in enumerate(panel):
        y, weight = _MARGIN + (row + 0.5) * _LINE_HEIGHT, "bold" if row < len(title) else "normal"
        canvas.code(_MARGIN - side, y, text, color, weight=weight)
    for frame in scene.frames:
        _draw_frame(canvas, frame)
    for edge in scene.edges:
        canvas.edge(edge.points, head=7)
    for node in scene.nodes:
        _draw_node(canvas, node, scene.mode)
    height = max(scene.height, len(panel) * _LINE_HEIGHT + 2 * _MARGIN)
    return canvas.finish(side + scene.width, height, left=-side)
