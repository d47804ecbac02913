"""Lays out one operator's path through the levels, as cards on a grid with a lane for each level.

A card spans the rows of the operators that its rule applied, which lie to its right. So all arrows
are horizontal, and none cross.
"""

from __future__ import annotations

import linecache
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from workbench.viz._listing import Listing, SourceLine
from workbench.viz._nested.definitions import Definition, definitions, legend, values
from workbench.viz._nested.events import Event, FollowedOperator, LevelNumbers, LevelRecord
from workbench.viz._nested.explanations import card_texts, has_implicit_rule
from workbench.viz._nested.formulas import Writer
from workbench.viz._nested.names import ValueNames
from workbench.viz._nested.tree import mode_of


@dataclass
class Card:
    """One level's handling of one operator."""

    #: The level's number, which is 0 for NumPy.
    level: int
    formula: str
    #: What the level adds, or for NumPy the value. `explanation` says it in full.
    note: str
    explanation: str
    #: Each of its names, with its numbers.
    values: list[str]
    #: The parts of its note that give a value a second name, such as "∂₁x = ∂₁v1".
    equations: list[str]
    #: The position of the card that caused it, and whether that is a graph node that it replays.
    parent: int | None
    replayed: bool
    times: int
    lane: int
    row: int
    rows: int = 1
    #: Whether it stands for an implicit rule, which can be opened and closed.
    is_implicit: bool = False


@dataclass
class Heading:
    """A row of the grid that starts a section, such as one level's backward sweep."""

    text: str
    level: int
    row: int


@dataclass
class OperatorPath:
    """An operator in the user's code, and the cards of all the work that it caused."""

    label: str
    op: str
    level: int
    times: int
    #: Where it is in the source. `line` is a position in the scene's listing.
    line_number: int | None
    line: int | None
    columns: tuple[int, int] | None
    #: The number and mode of the levels in each lane.
    lanes: list[list[tuple[int, str]]]
    headings: list[Heading]
    cards: list[Card]
    rows: int
    is_truncated: bool
    #: Of the names that no card defines, and of the signs in front of names.
    definitions: list[Definition]
    legend: str


def _section(event: Event, numbers: LevelNumbers) -> tuple[Hashable, str, LevelRecord] | None:
    """The key, heading and level of the section in which an event starts a row, if it does."""
    cause, level = event.cause, event.level
    if cause is None:
        return None, "The forward sweep", level
    if event.relation in ("rule", "transposed"):
        return ("rule", level), f"The backward sweep of level {numbers[level]}", level
    if event.relation == "replay" and level.mode != "numpy":
        text = f"Level {numbers[cause.level]}'s graph is replayed under level {numbers[level]}"
        if cause.level is level:
            text = f"Level {numbers[level]} traces its graph again"
        return ("replay", cause.level, level), text, level
    if event.relation == "inside":
        text = f"Inside level {numbers[cause.level]}'s rule for {cause.op}"
        return ("inside", cause.level, cause.relation == "rule"), text, cause.level
    return None


def _lanes(
    first: LevelRecord, links: set[tuple[LevelRecord, LevelRecord]], levels: list[LevelRecord]
) -> dict[LevelRecord, int]:
    """Each level's lane: left of the levels that it passes operators to or runs under."""
    if len(every := list(dict.fromkeys([*levels, *first.below()]))) <= 4:
        levels = every  # If there is room, also show the levels that the operator skips.
    links = links | {(a, b) for a in levels for b in a.below() if b in levels}
    heights = {level: int(level.mode != "numpy") for level in levels}
    for _ in levels:
        for above, below in links:
            heights[above] = min(max(heights[above], heights[below] + 1), len(levels))
    steps = sorted(set(heights.values()), reverse=True)
    return {level: steps.index(height) for level, height in heights.items()}


def _columns(followed: FollowedOperator, line: SourceLine) -> tuple[int, int] | None:
    """Where the operator's expression is in a line of the listing, which has lost its indent."""
    if not followed.source or not followed.columns:
        return None
    whole = linecache.getline(followed.source.file, followed.source.line).rstrip("\n").encode()

    def from_end(column: int) -> int:
        tail = whole[column:].decode(errors="ignore")
        return len(line.text) - len(tail) if line.text.endswith(tail) else -1

    start, stop = map(from_end, followed.columns)
    return (start, stop) if 0 <= start < stop else None


def operator_path(
    followed: FollowedOperator,
    every: Sequence[FollowedOperator],
    names: ValueNames,
    numbers: LevelNumbers,
    listing: Listing,
    is_opened: bool,
) -> OperatorPath:
    """Lay out one of `every` operator. If it `is_opened`, the steps of implicit rules too."""
    if is_opened:
        shown = [x for x in followed.events if x.relation != "transposed"]
    else:
        shown = [x for x in followed.events if not x.is_folded]
    is_truncated = followed.is_truncated_inside if is_opened else followed.is_truncated
    first = shown[0]
    sections: dict[Hashable, tuple[str, LevelRecord, list[Event]]] = {}
    children: dict[Event | None, list[Event]] = defaultdict(list)
    for event in shown:
        if section := _section(event, numbers):
            sections.setdefault(section[0], (*section[1:], []))[2].append(event)
        else:
            children[event.cause].append(event)
    links = {(cause.level, x.level) for cause, events in children.items() if cause for x in events}
    lane_of = _lanes(first.level, links, [*dict.fromkeys(x.level for x in shown)])
    cards: list[Card] = []
    writers: list[Writer] = []

    def add_cards(event: Event, parent: int | None, row: int) -> int:
        """Add the cards of an event and of all that it caused, and return the next free row."""
        number = numbers.get(event.level, 0)
        lane = max(lane_of[event.level], 0 if parent is None else cards[parent].lane + 1)
        replayed = event.relation == "replay" and parent is not None
        writers.append(writer := Writer(names))
        texts = (*card_texts(event, writer, numbers), values(writer, event), writer.equations)
        cards.append(card := Card(number, *texts, parent, replayed, event.times, lane, row))
        card.is_implicit = has_implicit_rule(event) and not event.is_folded
        position, end = len(cards) - 1, row
        for child in children.get(event, ()):
            end = add_cards(child, position, end)
        card.rows = max(1, end - row)
        return row + card.rows

    headings, row = [], 0
    for text, level, events in sections.values():
        headings.append(Heading(text, numbers.get(level, 0), row))
        row += 1
        for event in events:
            row = add_cards(event, None, row)
    count = 1 + max(*lane_of.values(), *(card.lane for card in cards))
    lanes = [
        sorted((numbers.get(x, 0), mode_of(x)) for x, lane in lane_of.items() if lane == i)
        for i in range(count)
    ]
    line_number, line = followed.source and followed.source.line, listing.index(followed.source)
    columns = None if line is None else _columns(followed, listing.lines[line])
    needed = definitions(followed, writers, [card.row for card in cards], names, every)
    return OperatorPath(
        Writer(names).expression(first), first.op, cards[0].level, followed.times,
        line_number, line, columns, lanes, headings, cards, row, is_truncated,
        needed, legend(writers, followed.times),
    )  # fmt: skip
