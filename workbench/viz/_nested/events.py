"""What the observer records: the levels that ran, and the events that each operator caused."""

from __future__ import annotations

import linecache
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from workbench.ad.observer import Switch
from workbench.core.interpreter import Interpreter, Tracer, next_number
from workbench.core.source import Source
from workbench.core.values import Params, Value, Values
from workbench.series.recorded import Line
from workbench.transforms.calling import Point
from workbench.viz._text import shortened


@dataclass(eq=False)
class LevelRecord:
    """A transform that ran. All the runs of one call site, as in a loop, share a record."""

    name: str
    function: str
    #: The interpreter's mode, "record" for staging that also computes, or "numpy" for the root.
    mode: str
    source: Source | None = None
    parent: LevelRecord | None = None
    #: Whether an operator's rule started it, and whether that was in the parent's backward sweep.
    in_rule: bool = False
    in_sweep: bool = False
    #: What the nested switch did with it, and the custom rules that kept it from acting.
    switch: Switch | None = None
    custom_rules: list[str] = field(default_factory=list)
    #: Whether it is part of an implicit rule, and so shows only once that is opened.
    is_folded: bool = False
    children: dict[Hashable, LevelRecord] = field(default_factory=dict)
    runs: int = 0
    operators: int = 0
    #: How many of the operators went on its tape.
    entries: int = 0

    def below(self) -> Iterator[LevelRecord]:
        """The transforms that it runs under, from the nearest out."""
        level = self
        while level.parent is not None and level.parent.mode != "numpy":
            if not level.in_sweep:  # A level is no longer running during its own backward sweep.
                yield level.parent
            level = level.parent

    def walk(self) -> Iterator[LevelRecord]:
        """The levels inside it, each before its own children."""
        for child in self.children.values():
            yield child
            yield from child.walk()


#: The number under which each level is shown. NumPy has none.
LevelNumbers = dict[LevelRecord, int]


@dataclass(eq=False)
class Event:
    """One level handles one operator, or a backward sweep applies the rule of one."""

    level: LevelRecord
    op: str
    operands: Values
    params: Params
    #: How `cause` led to it:
    #: - "applied": the cause's level applied it, to handle the cause;
    #: - "inside": it is in a function that the cause's rule runs under new levels;
    #: - "rule": it is the reverse rule of the cause's tape entry;
    #: - "transposed": it stands for the reverse rules of all that an implicit rule put on a tape;
    #: - "sum": it adds the terms that the cause, a reverse rule, gave to the adjoints;
    #: - "replay": it replays the graph node that the cause made.
    relation: str
    cause: Event | None
    followed: FollowedOperator
    #: For a reverse rule, the operands are the cotangents and the results are its terms.
    results: Values = ()
    is_call: bool = False
    #: Whether the operator is a solver's result, or for a reverse rule, whether the rule is that of
    #: one. All that such an event causes `is_folded`, until the implicit rule is opened.
    is_implicit: bool = False
    is_folded: bool = False
    #: The positions of the operands that belong to the level.
    own: tuple[int, ...] = ()
    #: The values that a tape entry keeps, or None if there is no entry.
    kept: Values | None = None
    #: The levels that the rule of a call started.
    started: list[LevelRecord] = field(default_factory=list)
    #: How often it happened, for a replay.
    times: int = 1
    replays: dict[LevelRecord, Event] = field(default_factory=dict)
    #: For a reverse rule: the cotangents from which its sweep started, and for each of its terms,
    #: the position of the operand and that operand's adjoint once all terms are added.
    seeds: Values = ()
    adjoints: dict[int, tuple[int, Value]] = field(default_factory=dict)
    #: Orders the events of all operators in time.
    began: int = field(default_factory=next_number)

    @property
    def is_sum(self) -> bool:
        """Whether it adds a term to an adjoint."""
        return self.relation == "sum" and self.op == "add"

    def owns(self, value: Value) -> bool:
        """Whether a result belongs to the event's level, and not just to a lower one."""
        owners = [self.operands[i].interpreter for i in self.own[:1]]
        return isinstance(value, Tracer) and (not owners or value.interpreter is owners[0])


@dataclass(eq=False)
class FollowedOperator:
    """An operator in the user's code, and the events that its first execution caused, in order."""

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
    is_truncated: bool = False
    #: The same for the events that are folded, which have a limit of their own.
    folded: int = 0
    is_truncated_inside: bool = False
    #: For those `names` that are no variables here, the function of which each is an argument.
    arguments: dict[str, str] = field(default_factory=dict)
    #: The copies that its events hold in place of the user's arrays, by the ids of those.
    copies: dict[int, Value] = field(default_factory=dict)

    @property
    def function(self) -> Hashable:
        return self.source and (self.source.file, self.source.function)

    @property
    def place(self) -> str:
        """Where it is, as the end of a sentence."""
        if not self.source:
            return ""
        function = f" of {self.source.function}" * (self.source.function != "<module>")
        return f", in line {self.source.line}{function}"

    @property
    def expression(self) -> str:
        """The user's code for it, and its line."""
        if not self.source:
            return self.events[0].op
        whole = linecache.getline(self.source.file, self.source.line).encode()
        code = whole[slice(*self.columns or (None,))].decode(errors="ignore").strip()
        return (
            f"{shortened(code, 40)} (line {self.source.line})"
            if code
            else f"line {self.source.line}"
        )


@dataclass
class Observation:
    """The outcome of one observed call."""

    #: The root of the tree of levels.
    numpy: LevelRecord
    followed: list[FollowedOperator]
    #: How many more places in the code applied an operator.
    unfollowed: int
    #: The total size of the arrays that NumPy computed.
    work: int
    #: The result if it is one float, or else None.
    number: Any
    #: The first call of `taylor`, if there is one.
    line: Line | None
    #: The record of each interpreter.
    levels: Mapping[Interpreter, LevelRecord]
    #: The names in the user's running functions and their modules.
    identifiers: set[str]
    #: How many derivatives enclose the most deeply differentiated function, and its first call.
    deepest: tuple[int, Point] | None
