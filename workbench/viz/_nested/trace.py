"""What the observer finds: the levels that ran, and all that became of each operator."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from workbench.ad.observer import Switch
from workbench.core.source import Source
from workbench.core.values import Params, Values


@dataclass(eq=False)
class Level:
    """A transform. One that a loop starts again and again from the same place is one level."""

    name: str
    function: str
    #: An interpreter's mode, "record" for staging that computes along, or "numpy" under them all.
    mode: str
    source: Source | None = None
    parent: Level | None = None
    #: Whether an operator's rule started it, and whether that was in the parent's backward sweep.
    in_rule: bool = False
    in_sweep: bool = False
    #: What the nested switch did with it, and the custom rules that kept it from acting.
    switch: Switch | None = None
    custom_rules: list[str] = field(default_factory=list)
    children: dict[Hashable, Level] = field(default_factory=dict)
    runs: int = 0
    operators: int = 0
    #: How many of the operators went on its tape.
    entries: int = 0

    def below(self) -> Iterator[Level]:
        """The transforms that it runs under, from the nearest out."""
        level = self
        while level.parent is not None and level.parent.mode != "numpy":
            if not level.in_sweep:  # A level has closed by the time of its sweep.
                yield level.parent
            level = level.parent

    def walk(self) -> Iterator[Level]:
        """The levels inside it, each before its own children."""
        for child in self.children.values():
            yield child
            yield from child.walk()


@dataclass(eq=False)
class Event:
    """One level handles one operator, or a backward sweep applies the rule of one."""

    level: Level
    op: str
    operands: Values
    params: Params
    #: How it follows from `cause`: "asked" by its rule, "inside" its program, a "sum" of
    #: cotangents after its rule, its backward "rule", or a "replay" of its staged node.
    relation: str
    cause: Event | None
    followed: Followed
    #: For a rule, the cotangents are the operands, and its terms are the results.
    results: Values = ()
    is_call: bool = False
    #: The positions of the operands that belong to the level.
    own: tuple[int, ...] = ()
    #: The values that a tape entry keeps, or None if there is no entry.
    kept: Values | None = None
    #: The levels that the rule of a call started.
    started: list[Level] = field(default_factory=list)
    #: How often it happened, for a replay.
    times: int = 1
    replays: dict[Level, Event] = field(default_factory=dict)


@dataclass(eq=False)
class Followed:
    """An operator in the user's code, and all that its first use set off, in order."""

    source: Source | None
    #: The columns of its expression, in bytes, where that lies on one line.
    columns: tuple[int, int] | None
    #: What the user calls its operands, or "".
    names: list[str]
    #: Which run of its level the events are from, and how often it was used in all.
    run: int
    times: int
    events: list[Event] = field(default_factory=list)
    #: Whether there were more events than are kept.
    cut_short: bool = False


@dataclass
class Trace:
    #: NumPy, on which the outermost transforms run.
    numpy: Level
    followed: list[Followed]
    #: How many more places in the code applied an operator.
    unfollowed: int
    #: The size of all that NumPy computed, in numbers.
    work: int
    #: The result if it is one float, or else None.
    number: Any
