"""The compiled view as a Matplotlib figure: both graphs, the kernels, and one kernel's code.

Each function that draws a part returns the y of that part's lower end.
"""

from __future__ import annotations

import textwrap
from typing import Any

from matplotlib.figure import Figure

from workbench.viz._compiled.data import CompiledScene, KernelRow
from workbench.viz._compiled.graphs import HEIGHT, PADDING, GraphPicture, OperatorBox
from workbench.viz._drawing import CHAR_WIDTH, INK, MUTED, PANEL, RULE, SERIES, Canvas, tint
from workbench.viz._text import counted, first_lines, shortened

_MARGIN, _LINE, _BAR = 14, 20, 70
_LEAST_COLUMN, _WIDEST_COLUMN = 480, 660
#: The figure leaves out what lies beyond these: pixels of a graph, kernels, and lines of code.
_TALLEST, _MOST_KERNELS, _MOST_CODE = 1000, 16, 24


def _color(kernel: int) -> str:
    return SERIES[(kernel - 1) % len(SERIES)]


def _draw_box(canvas: Canvas, box: OperatorBox, x: float, y: float) -> None:
    edge = {"input": INK, "removed": MUTED}.get(box.kind, RULE)
    fill: Any = PANEL if box.kind == "operator" else "white"
    if box.kernels:
        edge = _color(box.kernels[0])
        fill = "white" if box.tag == "register" else tint(edge, 0.14)
    dashes, radius = "--" if box.kind == "removed" else "-", 12 if box.kind == "input" else 5
    canvas.box(x, y, box.width, HEIGHT, radius, ec=edge, fc=fill, linestyle=dashes)
    middle, left = y + HEIGHT / 2, x + PADDING
    if box.kernels:
        left += canvas.badge(x + 4, middle, box.kernels[0], edge) + 2
    canvas.code(left, middle, box.text, MUTED if box.kind == "removed" else INK)
    if box.tag:
        canvas.code(x + box.width - PADDING, middle, box.tag, MUTED, 11, ha="right")


def _draw_graphs(
    canvas: Canvas, left: float, top: float, width: float, pictures: list[GraphPicture]
) -> float:
    end = top + _TALLEST
    for picture in pictures:
        if picture.caption:
            canvas.text(left, top + _LINE / 2, picture.caption, MUTED, 11)
            top += _LINE
        x = left + (width - picture.width) / 2 if picture.edges else left
        for points in picture.edges:
            if top + points[-1][1] + HEIGHT <= end:
                canvas.edge([(x + across, top + down) for across, down in points], head=5)
        for box in picture.boxes:
            if top + box.y + HEIGHT <= end:
                _draw_box(canvas, box, x + box.x, top + box.y)
        if (top := top + picture.height) > end + PADDING:
            canvas.text(left, end + _LINE / 2, "The page shows more.", MUTED, 11)
            return end + _LINE
    return top


def _draw_paths(canvas: Canvas, y: float, width: float, scene: CompiledScene) -> float:
    canvas.text(_MARGIN, y := y + 16, "Paths", weight="bold")
    canvas.text(_MARGIN + 46, y, "These arguments take the marked one, whose plan is below.", MUTED)
    cells = [cell for path in scene.paths for cell in path.conditions]
    line = _MARGIN + 16 + 7.2 * max(len(path.heading) for path in scene.paths)
    code = line + 12 + 6.6 * max(len(where) for where, _, _ in cells)
    room = int((width - _MARGIN - code) / CHAR_WIDTH)
    columns = min(max(len(text) for _, text, _ in cells), room // 2)
    y += 4
    for path in scene.paths:
        rows = path.conditions + [("", path.more, "")] * bool(path.more)
        if path.is_taken:
            size = width - 2 * _MARGIN + 8, _LINE * len(rows)
            canvas.box(_MARGIN - 4, y + _LINE / 2, *size, 3, color=tint(SERIES[0], 0.12))
        canvas.text(_MARGIN, y + _LINE, path.heading, weight="bold" if path.is_taken else "normal")
        for where, text, answers in rows:
            canvas.text(line, y := y + _LINE, where, MUTED)
            canvas.code(code, y, shortened(text, columns))
            answers = shortened(answers, room - columns - 2)
            canvas.code(code + CHAR_WIDTH * (columns + 2), y, answers, SERIES[0])
    for note in scene.path_notes:
        canvas.text(_MARGIN, y := y + _LINE, note, MUTED)
    return y + 16


def _draw_kernels(
    canvas: Canvas, y: float, width: float, kernels: list[KernelRow], chosen: KernelRow
) -> float:
    left, right = _MARGIN, _MARGIN + width
    slowest = sorted(kernels, key=lambda x: (x is not chosen, -(x.share or 0)))[:_MOST_KERNELS]
    for kernel in sorted(slowest, key=lambda x: x.number):
        for depth, heading in enumerate(kernel.headings, kernel.depth - len(kernel.headings)):
            canvas.code(left + 12 * depth, y := y + _LINE, shortened(heading, 50), MUTED, 11)
        x, y, color = left + 12.0 * kernel.depth, y + _LINE + 2, _color(kernel.number)
        if kernel is chosen:
            canvas.box(left - 4, y - 10, width + 8, 20, 3, color=tint(color, 0.12))
        x += canvas.badge(x, y, kernel.number, color) + 6
        end = right - (0 if kernel.share is None else _BAR + 48)
        room = int((end - x) / CHAR_WIDTH) - len(kernel.shape) - 1
        canvas.code(x, y, shortened(kernel.operators, max(room, 8)))
        canvas.code(end, y, kernel.shape, MUTED, 11, ha="right")
        if kernel.share is not None:
            canvas.box(end + 8, y - 5, _BAR * kernel.share, 10, 0, fc=color, ec="none")
            percent = f"{kernel.share:.0%}" if kernel.share >= 0.005 else "<1%"
            canvas.text(right, y, percent, ha="right")
    if left_out := len(kernels) - len(slowest):
        canvas.text(left, y := y + _LINE, f"and {counted(left_out, 'more kernel')}", MUTED)
    return y


def _draw_code(
    canvas: Canvas, left: float, y: float, width: float, kernel: KernelRow, scene: CompiledScene
) -> float:
    columns = int(width / CHAR_WIDTH)
    x = left + canvas.badge(left, y, kernel.number, _color(kernel.number)) + 6
    y -= _LINE
    for part in textwrap.wrap(kernel.how, columns):
        canvas.text(x, y := y + _LINE, part, MUTED)
    for line in (scene.lines[index] for index in kernel.lines[:6]):
        text = shortened(f"{line.number}  {line.text.strip()}", columns)
        canvas.code(left, y := y + _LINE, text, MUTED)
    code = first_lines(kernel.code, _MOST_CODE)
    canvas.box(left, y + 14, width, 17 * len(code) + 12, color=PANEL)
    for row, text in enumerate(code):
        canvas.code(left + PADDING, y + 29 + 17 * row, shortened(text, columns - 2))
    y += 17 * len(code) + 22
    if kernel.in_registers:
        text = shortened(f"In registers: {', '.join(kernel.in_registers)}", columns)
        canvas.text(left, y := y + _LINE, text, MUTED)
    return y


def draw(scene: CompiledScene, chosen: int) -> Figure:
    widest = max(picture.width for picture in scene.before + scene.after)
    is_stacked = widest > _WIDEST_COLUMN
    column = max(_LEAST_COLUMN, widest / 2 if is_stacked else widest)
    left, right, width = _MARGIN, column + 3 * _MARGIN, 2 * column + 4 * _MARGIN
    canvas = Canvas()

    def rule(y: float) -> None:
        canvas.lines([[(0, y), (width, y)]])

    canvas.text(left, 18, shortened(scene.title, 56), size=13, weight="bold")
    canvas.text(width - _MARGIN, 18, scene.summary, MUTED, ha="right")
    rule(y := 36.0)
    if scene.paths:
        rule(y := _draw_paths(canvas, y, width, scene))
    canvas.text(left, top := y + 16, "As traced", weight="bold")
    canvas.text(left + 76, top, scene.passes, MUTED)
    room = width - 2 * _MARGIN if is_stacked else column
    y = _draw_graphs(canvas, left, top + 12, room, scene.before)
    x, top = (left, y + 16) if is_stacked else (right, top)
    canvas.text(x, top, "After the passes", weight="bold")
    y = max(y, _draw_graphs(canvas, x, top + 12, room, scene.after)) + 6
    rule(y)
    canvas.text(left, y := y + 18, "Kernels", weight="bold")
    canvas.text(left + column, y, scene.timing, MUTED, ha="right")
    if scene.kernels:
        kernel = scene.kernels[chosen]
        list_end = _draw_kernels(canvas, y, column, scene.kernels, kernel)
        y = max(list_end, _draw_code(canvas, right, y, column, kernel, scene))
    rule(y := y + 18)
    for note in scene.notes + scene.traces:
        for part in textwrap.wrap(note, int(width / 7.4), max_lines=3):
            canvas.text(left, y := y + 18, part, MUTED)
    return canvas.finish(width, y + 16)
