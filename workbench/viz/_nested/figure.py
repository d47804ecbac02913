"""The nested view as a Matplotlib figure: the levels, one operator's path, and the pairings."""

from __future__ import annotations

import textwrap

from matplotlib.figure import Figure

from workbench.viz._drawing import ALARM, CHAR_WIDTH, INK, MUTED, PANEL, RULE, SERIES, Canvas, tint
from workbench.viz._nested.data import NestedScene, Variant
from workbench.viz._nested.definitions import Definition
from workbench.viz._nested.operator_path import Card, OperatorPath
from workbench.viz._nested.pairings import ModePairing, PairingComparison
from workbench.viz._text import shortened

#: As in static/nested.css.
_LEVEL_COLORS = (*SERIES[:5], "#5b45c7", "#00788a", "#7a4b2a")
#: An upper bound on the mean width of a character in the 11-pixel proportional font.
_PROSE_WIDTH = 6.3
_MARGIN, _LINE, _GAP = 16, 19, 26
_NARROWEST, _MOST_ROWS, _LONGEST_TEXT = 940, 24, 44
_SIDE_BY_SIDE = 4


def _color(level: int) -> str:
    return _LEVEL_COLORS[(level - 1) % len(_LEVEL_COLORS)] if level else MUTED


class _Page(Canvas):
    """A canvas that is filled from the top down. `y` is where the next part goes."""

    def __init__(self, width: float) -> None:
        super().__init__()
        self.width, self.y = width, float(_MARGIN)

    def level_badge(self, x: float, y: float, level: int) -> None:
        self.badge(x, y, level, _color(level))

    def paragraph(self, x: float, text: str, color: str = MUTED) -> None:
        for part in textwrap.wrap(text, int((self.width - _MARGIN - x) / _PROSE_WIDTH)):
            self.text(x, self.y + 8, part, color, 11)
            self.y += 16

    def heading(self, text: str, subtitle: str) -> None:
        if self.y > _MARGIN:
            self.lines([[(_MARGIN, self.y + 10), (self.width - _MARGIN, self.y + 10)]])
            self.y += 20
        for part in textwrap.wrap(text, int((self.width - 2 * _MARGIN) / 8.6)):
            self.text(_MARGIN, self.y + 9, part, size=13, weight="bold")
            self.y += _LINE
        self.paragraph(_MARGIN, subtitle)
        self.y += 8


def _title_width(variant: Variant) -> float:
    return max([90, *(20 * row.depth + 40 + len(row.label) * CHAR_WIDTH for row in variant.levels)])


def _draw_tree(page: _Page, variant: Variant) -> None:
    left = _MARGIN + _title_width(variant)

    def columns(mode: str, line: str, count: str, role: str, color: str, ink: str = INK) -> None:
        y = page.y + 10
        page.text(left, y, mode, color)
        page.text(left + 105, y, line, MUTED, ha="right")
        page.text(left + 185, y, count, ink, ha="right")
        page.text(left + 210, y, role, MUTED, 11)
        page.y += 22

    columns("mode", "line", "operators", "", MUTED, MUTED)
    latest: dict[int, float] = {}
    for row in variant.levels:
        x, y = _MARGIN + 20 * row.depth, page.y + 10
        latest[row.depth] = y
        if row.depth:
            page.lines([[(x - 11.5, latest[row.depth - 1] + 9), (x - 11.5, y), (x - 2, y)]])
        page.level_badge(x, y, row.number)
        page.code(x + 24, y, row.label)
        line = str(row.line_number or "")
        columns(row.mode, line, f"{row.operators:,}", row.role, _color(row.number))
        if row.switch:
            color = INK if row.is_switched else MUTED
            page.paragraph(x + 24, f"{row.switch} {row.reason}", color)
            page.y += 3
    page.code(_MARGIN, page.y + 10, "NumPy", MUTED)
    columns("", "", f"{variant.operators:,}", "", MUTED)
    for note in variant.notes:
        page.paragraph(_MARGIN, note)


def _card_texts(card: Card) -> tuple[str, str]:
    note = card.note + f"  ×{card.times:,}" * (card.times > 1)
    return shortened(card.formula, _LONGEST_TEXT), shortened(note, _LONGEST_TEXT)


def _lane_widths(path: OperatorPath, one_line: bool = False) -> list[float]:
    """The room that each lane needs, with notes beside their formulas or else under them."""
    widths = [max(110.0, 24 * len(levels) + 60) for levels in path.lanes]
    for card in path.cards:
        if card.row < _MOST_ROWS:
            formula, note = _card_texts(card)
            parts = (len(formula) * CHAR_WIDTH + 23 * bool(card.level), len(note) * _PROSE_WIDTH)
            needed = sum(parts) + 8 if one_line else max(parts)
            widths[card.lane] = max(widths[card.lane], needed + 18)
    return widths


def _draw_operator_path(page: _Page, path: OperatorPath) -> None:
    one_line = _path_width(path, one_line=True) <= page.width
    widths = _lane_widths(path, one_line)
    spare = min(120, (page.width - _path_width(path, one_line)) / len(widths))
    widths = [width + spare for width in widths]
    lefts = [_MARGIN + sum(widths[:lane]) + _GAP * lane for lane in range(len(widths))]
    for x, levels in zip(lefts, path.lanes, strict=True):
        for number, _ in filter(lambda level: level[0], levels):
            page.level_badge(x, page.y + 9, number)
            x += 21
        modes = {mode for _, mode in levels}
        if len(modes) == 1:
            page.text(x + 2, page.y + 9, modes.pop().replace("numpy", "NumPy"), MUTED)

    headings = {heading.row: heading for heading in path.headings}
    shown = min(path.rows, _MOST_ROWS)
    shown -= shown - 1 in headings
    tops = [page.y + 20]
    for row in range(shown):
        if row in headings:
            color = _color(headings[row].level)
            page.text(_MARGIN, tops[-1] + 14, headings[row].text, color, 11, weight="bold")
        tops.append(tops[-1] + (26 if row in headings else 30 if one_line else 43))
    for card in path.cards:
        if card.row >= shown:
            continue
        x, y, color = lefts[card.lane], tops[card.row], _color(card.level)
        height = tops[min(card.row + card.rows, shown)] - y - 5
        fill, edge = (tint(color, 0.09), color) if card.level else (PANEL, RULE)
        page.box(x, y, widths[card.lane], height, fc=fill, ec=edge)
        formula, note = _card_texts(card)
        if card.level:
            page.level_badge(x + 6, y + 12.5, card.level)
        page.code(x + (29 if card.level else 8), y + 12.5, formula)
        if one_line:
            page.text(x + widths[card.lane] - 8, y + 12.5, note, MUTED, 11, ha="right")
        else:
            page.text(x + 8, y + 29, note, MUTED, 11)
        if card.parent is not None:
            lane, y = path.cards[card.parent].lane, y + 13
            style = "--" if card.replayed else "-"
            page.lines([[(lefts[lane] + widths[lane] + 1, y), (x - 6, y)]], MUTED, linestyle=style)
            page.polygon((x, y), (x - 7, y - 3.5), (x - 7, y + 3.5))
    page.y = tops[-1]
    if shown < path.rows or path.is_truncated:
        page.paragraph(_MARGIN, "More steps follow, which are not drawn here.")
    _draw_definitions(page, [x for x in path.definitions if x.row < shown])
    page.paragraph(_MARGIN, path.legend)


def _draw_definitions(page: _Page, definitions: list[Definition]) -> None:
    texts = [shortened(x.text, _LONGEST_TEXT) for x in definitions]
    left = _MARGIN + 56 + CHAR_WIDTH * max(map(len, texts), default=0)
    page.y += 4
    page.text(_MARGIN, page.y + 8, "where" if definitions else "", MUTED, 11, weight="bold")
    for text, definition in zip(texts, definitions, strict=True):
        page.code(_MARGIN + 48, page.y + 8, text)
        page.paragraph(left + 8, definition.meaning)
        page.y += 2
    page.y += 4


def _path_width(path: OperatorPath, one_line: bool = False) -> float:
    return sum(_lane_widths(path, one_line)) + _GAP * (len(path.lanes) - 1) + 2 * _MARGIN


def _draw_pairings(page: _Page, comparison: PairingComparison) -> None:
    for start in range(0, len(comparison.pairings), _SIDE_BY_SIDE):
        page.y += 14 * bool(start)
        _draw_side_by_side(page, comparison.pairings[start : start + _SIDE_BY_SIDE])


def _draw_side_by_side(page: _Page, pairings: list[ModePairing]) -> None:
    heads = [textwrap.wrap(each.name, 22) for each in pairings]
    left, top = _MARGIN + 140, page.y + 9 + 16 * (max(map(len, heads)) - 1)
    width = (page.width - _MARGIN - left) / len(pairings)
    letters = int((width - 12) / CHAR_WIDTH)
    results = [
        [shortened(line, letters) for line in each.result]
        or textwrap.wrap(each.error, letters, max_lines=7, placeholder=" …")
        for each in pairings
    ]
    tallest = max(1, *(len(each.result) for each in pairings))
    page.text(_MARGIN, top + 42, "result", MUTED)
    for index, (pairing, lines) in enumerate(zip(pairings, results, strict=True)):
        x = left + index * width
        for row, line in enumerate(reversed(heads[index])):
            page.text(x, top - 16 * row, line, weight="bold")
        page.code(x, top + _LINE, shortened(pairing.code, letters * 6 // 5), MUTED, size=10)
        for row, line in enumerate(lines):
            page.code(x, top + 42 + 16 * row, line, ALARM if pairing.error else INK)
            page.y = max(page.y, top + 50 + 16 * row)
        for row, measure in enumerate(pairing.measures):
            y = top + 48 + 16 * tallest + _LINE * row
            if pairing is next(each for each in pairings if each.measures):
                page.text(_MARGIN, y, measure.name, MUTED)
            page.text(x, y, measure.text)
            page.box(x + 76, y - 4, (width - 96) * measure.share, 8, 0, fc=MUTED, ec="none")
            page.y = max(page.y, y + 8)


def draw(scene: NestedScene, which_variant: int, which_operator: int, is_opened: bool) -> Figure:
    variant = scene.variants[which_variant]
    variant = (is_opened and variant.opened) or variant
    path = variant.operator_paths[which_operator] if variant.operator_paths else None
    widths = (_NARROWEST, _title_width(variant) + 530, _path_width(path) if path else 0)
    page = _Page(max(widths))
    page.heading(f"{scene.title}{f', {variant.name}' * (which_variant > 0)}: {variant.summary}", "")
    page.y -= 8
    _draw_tree(page, variant)
    if path:
        line = None if path.line is None else variant.lines[path.line]
        subtitle = f"line {line.number}: {shortened(line.text.strip(), 200)}" if line else ""
        page.heading(f"Following {path.label}", subtitle)
        _draw_operator_path(page, path)
    for comparison in filter(None, [scene.comparison, scene.orders]):
        page.heading(comparison.title, comparison.verdict)
        _draw_pairings(page, comparison)
    return page.finish(page.width, page.y + _MARGIN)
