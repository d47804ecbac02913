"""The text of the nested view. It has nothing that differs between runs, such as a time."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence

from workbench.viz._nested.data import NestedScene, Variant
from workbench.viz._nested.operator_path import OperatorPath
from workbench.viz._nested.pairings import DETERMINISTIC_MEASURES, PairingComparison
from workbench.viz._text import table

_WIDTH, _MOST_ROWS = 96, 24


def _levels(variant: Variant) -> Iterator[str]:
    rows = [("level", "mode", "line", "operators", "")]
    for row in variant.levels:
        name = f"{'  ' * row.depth}{row.number} {row.label}"
        rows.append((name, row.mode, str(row.line_number or ""), f"{row.operators:,}", row.role))
    yield from table([*rows, ("NumPy", "", "", f"{variant.operators:,}", "")])
    switches = [f"Level {x.number}: {x.switch} {x.reason}" for x in variant.levels if x.switch]
    for note in (*switches, *variant.notes):
        yield from textwrap.wrap(note, _WIDTH, subsequent_indent="  ")


def _operator_path(path: OperatorPath) -> Iterator[str]:
    """A line for each row of cards: the levels that it passes through, and its last card."""
    yield f"Following {path.label}" + f", line {path.line_number}" * bool(path.line_number)
    lines = {heading.row: f"  {heading.text}" for heading in path.headings}
    routes: list[list[str]] = []
    ends = {}
    equations: dict[int, list[str]] = defaultdict(list)
    for card in path.cards:
        before = [] if card.parent is None else routes[card.parent]
        routes.append([*before, str(card.level or "NumPy")])
        last = "; ".join([card.note, *equations[card.row]])
        equations[card.row] += card.equations
        ends[card.row] = (f"    {' > '.join(routes[-1])}", card.formula, last)
    lines |= dict(zip(ends, table(list(ends.values())), strict=True))
    yield from (lines[row] for row in range(min(path.rows, _MOST_ROWS)))
    if path.rows > _MOST_ROWS:
        yield f"    and {path.rows - _MOST_ROWS} more lines"
    if path.is_truncated:
        yield "    and more steps, which were not recorded"
    if needed := [x for x in path.definitions if x.row < _MOST_ROWS]:
        yield "  where"
        yield from table([(f"    {x.text}", x.meaning) for x in needed])


def _pairings(comparison: PairingComparison) -> Iterator[str]:
    yield f"{comparison.title}. {comparison.verdict}".rstrip()
    rows: list[Sequence[str]] = [
        ("pairing", "operators", "numbers computed", "tape entries", "result")
    ]
    for each in comparison.pairings:
        counts = [measure.text for measure in each.measures] or [""] * DETERMINISTIC_MEASURES
        result = "; ".join(map(str.strip, each.result)) or each.error.split(":")[0]
        rows.append((each.name, *counts[:DETERMINISTIC_MEASURES], result))
    yield from table(rows)


def _orders(comparison: PairingComparison) -> Iterator[str]:
    yield f"{comparison.title}. {comparison.verdict}".rstrip()
    modes = comparison.pairings
    counts = zip(*(mode.measures for mode in modes), strict=True)
    yield from table([
        ("", *(mode.name for mode in modes)),
        ("result", *("".join(mode.result) for mode in modes)),
        *((row[0].name, *(measure.text for measure in row)) for row in counts),
    ])  # fmt: skip


def text(scene: NestedScene) -> str:
    variant = scene.variants[0]
    lines = [f"{scene.title}: {variant.summary}", *_levels(variant)]
    if variant.operator_paths:
        lines += _operator_path(variant.operator_paths[variant.start])
    if scene.comparison:
        lines += _pairings(scene.comparison)
    if scene.orders:
        lines += _orders(scene.orders)
    return "\n".join(lines)
