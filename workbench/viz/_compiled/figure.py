"""The view as a still picture: both graphs, the kernels, and one kernel's code."""

from __future__ import annotations

import textwrap
from itertools import pairwise
from typing import Any

from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import FancyBboxPatch, PathPatch, Polygon, Rectangle
from matplotlib.path import Path

from workbench.viz._compiled.data import Entry, Scene
from workbench.viz._compiled.graphs import HEIGHT, LETTER, PADDING, Box, Picture, badge_width
from workbench.viz._layout import Point
from workbench.viz._view import (
    INK,
    MUTED,
    PANEL,
    RULE,
    SERIES,
    blank_figure,
    counted,
    lettering,
    shortened,
)

_MARGIN, _LINE, _BAR = 14, 20, 70
_LEAST_COLUMN, _WIDEST_COLUMN = 480, 660
#: The figure leaves out what lies beyond these: pixels of a graph, kernels, and lines of code.
_TALLEST, _MOST_KERNELS, _MOST_CODE = 1000, 16, 24


def _colour(number: int) -> str:
    return SERIES[(number - 1) % len(SERIES)]


def _tint(colour: str, strength: float) -> tuple[float, ...]:
    return tuple(1 - strength * (1 - part) for part in to_rgb(colour))


class _Sheet:
    """Draws in pixels, from the top down."""

    def __init__(self, figure: Figure, column: float) -> None:
        self.axes, self.column = figure.add_axes((0, 0, 1, 1)), column
        self.axes.set_axis_off()

    def words(self, x: float, y: float, text: str, color: str = INK, **more: Any) -> None:
        self.axes.text(x, y, text, **lettering(more.pop("size", 12), color, va="center", **more))

    def code(self, x: float, y: float, text: str, color: str = INK, **more: Any) -> None:
        self.words(x, y, text, color, family="DejaVu Sans Mono", **more)

    def frame(self, place: tuple[float, ...], radius: float, **style: Any) -> None:
        x, y, width, height = place
        shape = f"round,pad=0,rounding_size={radius}"
        self.axes.add_artist(FancyBboxPatch((x, y), width, height, shape, linewidth=0.9, **style))

    def badge(self, x: float, y: float, number: int) -> float:
        width = badge_width(number)
        self.frame((x, y - 8, width, 16), 4, color=_colour(number))
        self.words(
            x + width / 2, y + 0.5, str(number), "white", size=10, ha="center", weight="bold"
        )
        return width

    def edge(self, points: list[Point]) -> None:
        x, y = points[-1]
        vertices = [points[0]]
        for (x0, y0), (x1, y1) in pairwise([*points[:-1], (x, y - 4)]):
            vertices += [(x0, (y0 + y1) / 2), (x1, (y0 + y1) / 2), (x1, y1)]
        curve = Path(vertices, [Path.MOVETO] + [Path.CURVE4] * (len(vertices) - 1))
        self.axes.add_artist(PathPatch(curve, fill=False, edgecolor=MUTED, linewidth=0.8))
        head = [(x, y), (x - 3, y - 5), (x + 3, y - 5)]
        self.axes.add_artist(Polygon(head, color=MUTED, linewidth=0))

    def box(self, box: Box, x: float, y: float) -> None:
        edge, face = {"input": (INK, "white"), "gone": (MUTED, "white")}.get(
            box.kind, (RULE, PANEL)
        )
        fill: Any = face
        if box.kernels:
            edge = _colour(box.kernels[0])
            fill = "white" if box.tag == "register" else _tint(edge, 0.14)
        dashes, radius = "--" if box.kind == "gone" else "-", 12 if box.kind == "input" else 5
        self.frame((x, y, box.width, HEIGHT), radius, ec=edge, fc=fill, linestyle=dashes)
        middle, left = y + HEIGHT / 2, x + PADDING
        if box.kernels:
            left += self.badge(x + 4, middle, box.kernels[0]) + 2
        self.code(left, middle, box.text, MUTED if box.kind == "gone" else INK)
        if box.tag:
            self.code(x + box.width - PADDING, middle, box.tag, MUTED, size=10, ha="right")

    def graphs(self, left: float, top: float, width: float, pictures: list[Picture]) -> float:
        """Gives the height of its lower end, as all parts do."""
        end = top + _TALLEST
        for picture in pictures:
            if picture.caption:
                self.words(left, top + _LINE / 2, picture.caption, MUTED, size=11)
                top += _LINE
            x = left + (width - picture.width) / 2 if picture.edges else left
            for points in picture.edges:
                if top + points[-1][1] + HEIGHT <= end:
                    self.edge([(x + across, top + down) for across, down in points])
            for box in picture.boxes:
                if top + box.y + HEIGHT <= end:
                    self.box(box, x + box.x, top + box.y)
            if (top := top + picture.height) > end + PADDING:
                self.words(left, end + _LINE / 2, "The page shows more.", MUTED, size=11)
                return end + _LINE
        return top

    def kernels(self, left: float, y: float, entries: list[Entry], chosen: Entry) -> float:
        right = left + self.column
        slowest = sorted(entries, key=lambda x: (x is not chosen, -(x.share or 0)))[:_MOST_KERNELS]
        for entry in sorted(slowest, key=lambda x: x.number):
            for depth, heading in enumerate(entry.headings, entry.depth - len(entry.headings)):
                self.code(left + 12 * depth, y := y + _LINE, shortened(heading, 50), MUTED, size=11)
            x, y = left + 12 * entry.depth, y + _LINE + 2
            if entry is chosen:
                tint = _tint(_colour(entry.number), 0.12)
                self.frame((left - 4, y - 10, self.column + 8, 20), 3, color=tint)
            x += self.badge(x, y, entry.number) + 6
            end = right - (0 if entry.share is None else _BAR + 48)
            room = int((end - x) / LETTER) - len(entry.shape) - 1
            self.code(x, y, shortened(entry.operators, max(room, 8)))
            self.code(end, y, entry.shape, MUTED, size=11, ha="right")
            if entry.share is not None:
                bar = Rectangle((end + 8, y - 5), _BAR * entry.share, 10, fc=_colour(entry.number))
                self.axes.add_artist(bar)
                self.words(
                    right, y, f"{entry.share:.0%}" if entry.share >= 0.005 else "<1%", ha="right"
                )
        if left_out := len(entries) - len(slowest):
            self.words(left, y := y + _LINE, f"and {counted(left_out, 'more kernel')}", MUTED)
        return y

    def detail(self, left: float, y: float, entry: Entry, scene: Scene) -> float:
        letters = int(self.column / LETTER)
        x = left + self.badge(left, y, entry.number) + 6
        y -= _LINE
        for part in textwrap.wrap(entry.how, letters):
            self.words(x, y := y + _LINE, part, MUTED)
        for line in (scene.lines[place] for place in entry.lines[:6]):
            text = shortened(f"{line.number}  {line.text.strip()}", letters)
            self.code(left, y := y + _LINE, text, MUTED)
        code = entry.code.splitlines()
        if len(code) > _MOST_CODE:
            code[_MOST_CODE - 1 :] = [f"… {len(code) - _MOST_CODE + 1:,} more lines"]
        self.frame((left, y + 14, self.column, 17 * len(code) + 12), 5, color=PANEL)
        for row, text in enumerate(code):
            self.code(left + PADDING, y + 29 + 17 * row, shortened(text, letters - 2))
        y += 17 * len(code) + 22
        if entry.in_registers:
            kept = shortened(f"In registers: {', '.join(entry.in_registers)}", letters)
            self.words(left, y := y + _LINE, kept, MUTED)
        return y

    def rule(self, y: float) -> None:
        self.axes.axhline(y, color=RULE, linewidth=0.8)


def draw(scene: Scene, chosen: int) -> Figure:
    widest = max(picture.width for picture in scene.before + scene.after)
    is_stacked = widest > _WIDEST_COLUMN
    column = max(_LEAST_COLUMN, widest / 2 if is_stacked else widest)
    left, right, width = _MARGIN, column + 3 * _MARGIN, 2 * column + 4 * _MARGIN
    sheet = _Sheet(figure := blank_figure(width, 100), column)
    sheet.words(left, 18, shortened(scene.title, 56), size=13, weight="bold")
    sheet.words(width - _MARGIN, 18, scene.summary, MUTED, ha="right")
    sheet.rule(36)
    sheet.words(left, 52, "As traced", weight="bold")
    sheet.words(left + 76, 52, scene.passes, MUTED)
    room = width - 2 * _MARGIN if is_stacked else column
    y = sheet.graphs(left, 64, room, scene.before)
    x, top = (left, y + 16) if is_stacked else (right, 52)
    sheet.words(x, top, "After the passes", weight="bold")
    y = max(y, sheet.graphs(x, top + 12, room, scene.after)) + 6
    sheet.rule(y)
    sheet.words(left, y := y + 18, "Kernels", weight="bold")
    sheet.words(left + column, y, scene.timing, MUTED, ha="right")
    if scene.kernels:
        entry = scene.kernels[chosen]
        y = max(sheet.kernels(left, y, scene.kernels, entry), sheet.detail(right, y, entry, scene))
    sheet.rule(y := y + 18)
    for note in scene.notes + scene.traces:
        for part in textwrap.wrap(note, int(width / 7.4), max_lines=3):
            sheet.words(left, y := y + 18, part, MUTED)
    height = y + 16
    figure.set_figheight(figure.get_figwidth() * height / width)
    sheet.axes.set(xlim=(0, width), ylim=(height, 0))
    return figure
