"""A sparse view as a Matplotlib figure."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from workbench.viz._drawing import ALARM, INK, MUTED, RULE, Canvas, tint
from workbench.viz._matrix.sparse.scene import PALETTE, Cell, Scene
from workbench.viz._text import wrapped

_MARGIN, _LINE, _HEADING, _PROSE_WIDTH = 14, 19, 34, 6.6
_ALIGN = {"start": "left", "end": "right"}


def _rectangles(canvas: Canvas, boxes: Iterable[Sequence[Any]], **style: Any) -> None:
    corners = [[(x, y), (x + w, y), (x + w, y + h), (x, y + h)] for x, y, w, h, *_ in boxes]
    canvas.axes.add_collection(PolyCollection(corners, **style), autolim=False)


def _fill(cell: Cell) -> Any:
    own = PALETTE[cell.colour % len(PALETTE)]
    return {"mirror": tint(own, 0.35), "unread": RULE, "nonfinite": INK}.get(cell.kind, own)


def draw(heading: str, scene: Scene, notes: list[str], problems: list[str]) -> Figure:
    canvas, width = Canvas(), max(scene.width, 560)
    canvas.text(_MARGIN, -14, heading, size=13, weight="bold")
    fills = list(map(_fill, scene.cells))
    _rectangles(canvas, scene.cells, facecolors=fills, edgecolors="white", linewidths=0.5)
    for cell in filter(lambda cell: cell.text, scene.cells):
        color = INK if cell.kind in ("mirror", "unread") else "white"
        x, y, size = (
            cell.x + cell.width / 2,
            cell.y + cell.height / 2,
            10 if cell.kind == "strip" else 12,
        )
        canvas.code(x, y + 0.5, cell.text, color, size, ha="center")
    canvas.lines([[(x, y), (x, y + h)] for x, y, h in scene.gaps], MUTED, 0.6, linestyles="dashed")
    frames = list(scene.frames)
    if overview := scene.overview:
        _rectangles(canvas, overview["dots"], facecolors=MUTED, linewidths=0, antialiaseds=False)
        _rectangles(canvas, [overview["band"]], facecolors="none", edgecolors=ALARM)
        frames.append(overview["frame"])
    _rectangles(canvas, frames, facecolors="none", edgecolors=MUTED, linewidths=0.7)
    for x, y, text, anchor, is_title in scene.texts:
        if is_title:
            canvas.text(x, y, text, weight="bold")
        else:
            canvas.code(x, y, text, MUTED, 10, ha=_ALIGN[anchor])
    columns = int((width - 2 * _MARGIN) / _PROSE_WIDTH)
    footer = wrapped(notes, columns, MUTED) + wrapped(problems, columns, ALARM)
    for number, (text, color) in enumerate(footer):
        canvas.text(_MARGIN, scene.height + (number + 0.5) * _LINE, text, color)
    return canvas.finish(
        width, _HEADING + scene.height + len(footer) * _LINE + _MARGIN, 0, -_HEADING
    )
