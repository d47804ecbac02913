"""The nested view as text, which holds nothing that differs from run to run, such as a time."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

from workbench.viz._nested.data import Path, Scene
from workbench.viz._nested.journey import Journey
from workbench.viz._nested.pairings import COUNTED, Comparison

_WIDTH, _MOST_STEPS = 96, 24


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _levels(path: Path) -> Iterator[str]:
    rows = [
        (
            f"{'  ' * row.depth}{row.number} {row.label}",
            row.mode,
            str(row.line_number or ""),
            f"{row.operators:,}",
            row.role,
        )
        for row in path.levels
    ]
    heading = ("level", "mode", "line", "operators", "")
    yield from _table([heading, *rows, ("NumPy", "", "", f"{path.operators:,}", "")])
    told = [
        f"At level {x.number} the switch {x.switch}. {x.reason}" for x in path.levels if x.switch
    ]
    for note in (*told, *path.notes):
        yield from textwrap.wrap(note, _WIDTH, subsequent_indent="  ")


def _steps(journey: Journey) -> Iterator[str]:
    """A line for each row of cards: the levels on the way, and the operator at its end."""
    yield f"Following {journey.label}" + f", line {journey.line_number}" * bool(journey.line_number)
    lines = {heading.row: f"  {heading.text}" for heading in journey.headings}
    ways: list[list[str]] = []
    ends = {}
    for card in journey.cards:
        before = [] if card.parent is None else ways[card.parent]
        ways.append([*before, str(card.level or "NumPy")])
        ends[card.row] = (f"    {' > '.join(ways[-1])}", card.formula)
    lines |= dict(zip(ends, _table(list(ends.values())), strict=True))
    yield from (lines[row] for row in range(min(journey.rows, _MOST_STEPS)))
    if journey.rows > _MOST_STEPS:
        yield f"    and {journey.rows - _MOST_STEPS} more lines"
    if journey.cut_short:
        yield "    and more steps, which are only counted"


def _pairings(comparison: Comparison) -> Iterator[str]:
    yield f"{comparison.title}. {comparison.verdict}".rstrip()
    rows: list[Sequence[str]] = [
        ("pairing", "operators", "numbers computed", "tape entries", "result")
    ]
    for each in comparison.pairings:
        counts = [measure.text for measure in each.measures[:COUNTED]] or [""] * COUNTED
        result = "; ".join(map(str.strip, each.result)) or each.error.split(":")[0]
        rows.append((each.name, *counts, result))
    yield from _table(rows)


def text(scene: Scene) -> str:
    path = scene.paths[0]
    lines = [f"{scene.title}: {path.summary}", *_levels(path)]
    if path.journeys:
        lines += _steps(path.journeys[path.start])
    if scene.comparison:
        lines += _pairings(scene.comparison)
    return "\n".join(lines)
