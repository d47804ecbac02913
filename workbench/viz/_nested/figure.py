"""The nested view as a still picture: the tree, one operator's way down, and the pairings."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyBboxPatch, Polygon

from workbench.viz._nested.data import Path, Scene
from workbench.viz._nested.journey import Card, Journey
from workbench.viz._nested.pairings import Comparison
from workbench.viz._view import (
    ALARM,
    INK,
    MUTED,
    PANEL,
    RULE,
    SERIES,
    blank_figure,
    lettering,
    shortened,
)

#: As in static/nested.css.
_LEVELS = (*SERIES[:5], "#5b45c7", "#00788a", "#7a4b2a")
#: Of a 12-pixel monospace font, and at most of an 11-pixel proportional one.
_LETTER, _SMALL_LETTER = 7.25, 6.3
_MARGIN, _LINE, _GAP = 16, 19, 26
_NARROWEST, _MOST_ROWS, _LONGEST_TEXT = 940, 24, 44


def _colour(level: int) -> str:
    return _LEVELS[(level - 1) % len(_LEVELS)] if level else MUTED


def _tint(colour: str) -> tuple[float, ...]:
    return tuple(1 - 0.09 * (1 - part) for part in to_rgb(colour))


class _Sheet:
    """Collects marks from the top down, since the figure's height is known only at the end."""

    def __init__(self, width: float) -> None:
        self.width, self.y = width, float(_MARGIN)
        self._marks: list[Callable[[Axes], object]] = []

    def add(self, artist: Artist) -> None:
        self._marks.append(lambda axes: axes.add_artist(artist))

    def words(
        self, x: float, y: float, text: str, colour: str = INK, size: int = 12, **more: Any
    ) -> None:
        self._marks.append(
            lambda axes: axes.text(x, y, text, **lettering(size, colour, va="center", **more))
        )

    def code(self, x: float, y: float, text: str, colour: str = INK, **more: Any) -> None:
        self.words(x, y, text, colour, family="DejaVu Sans Mono", **more)

    def box(self, x: float, y: float, width: float, height: float, fill: Any, edge: str) -> None:
        style = f"round,pad=0,rounding_size={min(5, width / 2, height / 4)}"
        self.add(FancyBboxPatch((x, y), width, height, style, fc=fill, ec=edge, linewidth=0.9))

    def line(self, xs: list[float], ys: list[float], colour: str = RULE, **more: Any) -> None:
        self.add(Line2D(xs, ys, color=colour, linewidth=0.9, **more))

    def badge(self, x: float, y: float, level: int) -> None:
        self.box(x, y - 8, 17, 16, _colour(level), "none")
        self.words(x + 8.5, y + 0.5, str(level), "white", 10, ha="center", weight="bold")

    def paragraph(self, x: float, text: str, colour: str = MUTED) -> None:
        for part in textwrap.wrap(text, int((self.width - _MARGIN - x) / _SMALL_LETTER)):
            self.words(x, self.y + 8, part, colour, 11)
            self.y += 16

    def heading(self, text: str, aside: str) -> None:
        if self.y > _MARGIN:
            self.line([_MARGIN, self.width - _MARGIN], [self.y + 10] * 2)
            self.y += 20
        for part in textwrap.wrap(text, int((self.width - 2 * _MARGIN) / 8.6)):
            self.words(_MARGIN, self.y + 9, part, size=13, weight="bold")
            self.y += _LINE
        self.paragraph(_MARGIN, aside)
        self.y += 8

    def figure(self) -> Figure:
        height = self.y + _MARGIN
        figure = blank_figure(self.width, height)
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, self.width), ylim=(height, 0))
        axes.set_axis_off()
        for mark in self._marks:
            mark(axes)
        return figure


def _title_width(path: Path) -> float:
    return max([90, *(20 * row.depth + 40 + len(row.label) * _LETTER for row in path.levels)])


def _draw_tree(sheet: _Sheet, path: Path) -> None:
    left = _MARGIN + _title_width(path)

    def columns(mode: str, line: str, count: str, role: str, colour: str, ink: str = INK) -> None:
        y = sheet.y + 10
        sheet.words(left, y, mode, colour)
        sheet.words(left + 105, y, line, MUTED, ha="right")
        sheet.words(left + 185, y, count, ink, ha="right")
        sheet.words(left + 210, y, role, MUTED, 11)
        sheet.y += 22

    columns("mode", "line", "operators", "", MUTED, MUTED)
    latest: dict[int, float] = {}
    for row in path.levels:
        x, y = _MARGIN + 20 * row.depth, sheet.y + 10
        latest[row.depth] = y
        if row.depth:
            sheet.line([x - 11.5, x - 11.5, x - 2], [latest[row.depth - 1] + 9, y, y])
        sheet.badge(x, y, row.number)
        sheet.code(x + 24, y, row.label)
        line = str(row.line_number or "")
        columns(row.mode, line, f"{row.operators:,}", row.role, _colour(row.number))
        if row.switch:
            colour = INK if row.switch == "changed the path" else MUTED
            sheet.paragraph(x + 24, f"The switch {row.switch}. {row.reason}", colour)
            sheet.y += 3
    sheet.code(_MARGIN, sheet.y + 10, "NumPy", MUTED)
    columns("", "", f"{path.operators:,}", "", MUTED)
    for note in path.notes:
        sheet.paragraph(_MARGIN, note)


def _card_texts(card: Card) -> tuple[str, str]:
    note = card.note + f"  ×{card.times:,}" * (card.times > 1)
    return shortened(card.formula, _LONGEST_TEXT), shortened(note, _LONGEST_TEXT)


def _lane_widths(journey: Journey, one_line: bool = False) -> list[float]:
    """The room that each lane needs, with notes beside their formulas or else under them."""
    widths = [max(110.0, 24 * len(levels) + 60) for levels in journey.lanes]
    for card in journey.cards:
        if card.row < _MOST_ROWS:
            formula, note = _card_texts(card)
            parts = (len(formula) * _LETTER + 23 * bool(card.level), len(note) * _SMALL_LETTER)
            needed = sum(parts) + 8 if one_line else max(parts)
            widths[card.lane] = max(widths[card.lane], needed + 18)
    return widths


def _draw_journey(sheet: _Sheet, journey: Journey) -> None:
    one_line = _journey_width(journey, one_line=True) <= sheet.width
    widths = _lane_widths(journey, one_line)
    spare = min(120, (sheet.width - _journey_width(journey, one_line)) / len(widths))
    widths = [width + spare for width in widths]
    lefts = [_MARGIN + sum(widths[:lane]) + _GAP * lane for lane in range(len(widths))]
    for x, levels in zip(lefts, journey.lanes, strict=True):
        for number, _ in filter(lambda level: level[0], levels):
            sheet.badge(x, sheet.y + 9, number)
            x += 21
        modes = {mode for _, mode in levels}
        if len(modes) == 1:
            sheet.words(x + 2, sheet.y + 9, modes.pop().replace("numpy", "NumPy"), MUTED)

    headings = {heading.row: heading for heading in journey.headings}
    shown = min(journey.rows, _MOST_ROWS)
    shown -= shown - 1 in headings
    tops = [sheet.y + 20]
    for row in range(shown):
        if row in headings:
            colour = _colour(headings[row].level)
            sheet.words(_MARGIN, tops[-1] + 14, headings[row].text, colour, 11, weight="bold")
        tops.append(tops[-1] + (26 if row in headings else 30 if one_line else 43))
    for card in journey.cards:
        if card.row >= shown:
            continue
        x, y, colour = lefts[card.lane], tops[card.row], _colour(card.level)
        height = tops[min(card.row + card.rows, shown)] - y - 5
        fill, edge = (_tint(colour), colour) if card.level else (PANEL, RULE)
        sheet.box(x, y, widths[card.lane], height, fill, edge)
        formula, note = _card_texts(card)
        if card.level:
            sheet.badge(x + 6, y + 12.5, card.level)
        sheet.code(x + (29 if card.level else 8), y + 12.5, formula)
        if one_line:
            sheet.words(x + widths[card.lane] - 8, y + 12.5, note, MUTED, 11, ha="right")
        else:
            sheet.words(x + 8, y + 29, note, MUTED, 11)
        if card.parent is not None:
            lane, y = journey.cards[card.parent].lane, y + 13
            style = "--" if card.replayed else "-"
            sheet.line([lefts[lane] + widths[lane] + 1, x - 6], [y, y], MUTED, linestyle=style)
            sheet.add(Polygon([(x, y), (x - 7, y - 3.5), (x - 7, y + 3.5)], color=MUTED, lw=0))
    sheet.y = tops[-1]
    sheet.paragraph(_MARGIN, journey.legend)
    if shown < journey.rows or journey.cut_short:
        sheet.paragraph(_MARGIN, "More steps follow, which are not drawn here.")


def _journey_width(journey: Journey, one_line: bool = False) -> float:
    return sum(_lane_widths(journey, one_line)) + _GAP * (len(journey.lanes) - 1) + 2 * _MARGIN


def _draw_pairings(sheet: _Sheet, comparison: Comparison) -> None:
    left, top = _MARGIN + 140, sheet.y + 9
    width = (sheet.width - _MARGIN - left) / len(comparison.pairings)
    letters = int((width - 12) / _LETTER)
    results = [
        [shortened(line, letters) for line in each.result]
        or textwrap.wrap(each.error, letters, max_lines=7, placeholder=" …")
        for each in comparison.pairings
    ]
    tallest = max(1, *(len(each.result) for each in comparison.pairings))
    sheet.words(_MARGIN, top + 42, "result", MUTED)
    for place, (pairing, lines) in enumerate(zip(comparison.pairings, results, strict=True)):
        x = left + place * width
        sheet.words(x, top, pairing.name, weight="bold")
        sheet.code(x, top + _LINE, shortened(pairing.code, letters * 6 // 5), MUTED, size=10)
        for row, line in enumerate(lines):
            sheet.code(x, top + 42 + 16 * row, line, ALARM if pairing.error else INK)
            sheet.y = max(sheet.y, top + 50 + 16 * row)
        for row, measure in enumerate(pairing.measures):
            y = top + 48 + 16 * tallest + _LINE * row
            if pairing is next(each for each in comparison.pairings if each.measures):
                sheet.words(_MARGIN, y, measure.name, MUTED)
            sheet.words(x, y, measure.text)
            sheet.box(x + 76, y - 4, (width - 96) * measure.share, 8, MUTED, "none")
            sheet.y = max(sheet.y, y + 8)


def draw(scene: Scene, which_path: int, which_operator: int) -> Figure:
    path = scene.paths[which_path]
    journey = path.journeys[which_operator] if path.journeys else None
    widths = (_NARROWEST, _title_width(path) + 530, _journey_width(journey) if journey else 0)
    sheet = _Sheet(max(widths))
    sheet.heading(f"{scene.title}{f', {path.name}' * (which_path > 0)}: {path.summary}", "")
    sheet.y -= 8
    _draw_tree(sheet, path)
    if journey:
        line = None if journey.line is None else path.lines[journey.line]
        place = f"line {line.number}: {shortened(line.text.strip(), 200)}" if line else ""
        sheet.heading(f"Following {journey.label}", place)
        _draw_journey(sheet, journey)
    if scene.comparison:
        sheet.heading(scene.comparison.title, scene.comparison.verdict)
        _draw_pairings(sheet, scene.comparison)
    return sheet.figure()
