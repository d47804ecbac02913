"""All that the nested view shows, as plain data."""

from __future__ import annotations

import linecache
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.ad.observer import Switch
from workbench.core.config import config
from workbench.core.errors import UnsupportedError
from workbench.core.interpreter import name_of
from workbench.debugging.rows import brief
from workbench.transforms.calling import Function
from workbench.viz._listing import Line, listing
from workbench.viz._nested import pairings, tree
from workbench.viz._nested.journey import Journey, journey
from workbench.viz._nested.observe import MOST_OPERATORS, observe
from workbench.viz._nested.subject import Subject, under_transforms
from workbench.viz._nested.trace import Followed, Trace
from workbench.viz._view import counted, shortened

#: An operator with more cards than this is a poor one to start with.
_EASY_TO_READ = 32


@dataclass
class Path:
    """One way through the engine: the call as it was made, or another to compare it with."""

    name: str
    summary: str
    levels: list[tree.Row]
    #: How many operators reached NumPy.
    operators: int
    journeys: list[Journey]
    #: The position of the journey to show first.
    start: int
    lines: list[Line]
    notes: list[str]


@dataclass
class Scene:
    title: str
    paths: list[Path]
    comparison: pairings.Comparison | None


def _columns(followed: Followed, line: Line) -> tuple[int, int] | None:
    """Where the operator's expression is in a line of the listing, which has lost its indent."""
    if not followed.source or not followed.columns:
        return None
    whole = linecache.getline(followed.source.file, followed.source.line).rstrip("\n").encode()

    def from_end(column: int) -> int:
        tail = whole[column:].decode(errors="ignore")
        return len(line.text) - len(tail) if line.text.endswith(tail) else -1

    start, stop = map(from_end, followed.columns)
    return (start, stop) if 0 <= start < stop else None


def _interest(followed: Followed) -> tuple[int, bool, int]:
    """Highest for an operator that meets many levels, is like sin, and stays easy to read."""
    events, first = followed.events, followed.events[0]
    curved = len(first.operands) == 1 and not first.params and not first.is_call
    size = len(events) if len(events) <= _EASY_TO_READ else -len(events)
    return len({event.level for event in events}), curved, size


def _path(name: str, trace: Trace) -> Path:
    numbers = tree.numbered(trace.numpy)
    sources = [each.source for each in trace.followed]
    sources += [level.source for level in list(numbers)[: tree.MOST_LEVELS]]
    lines = listing(filter(None, sources))
    places = {key: place for place, key in enumerate(lines)}
    journeys = [journey(each, numbers) for each in trace.followed]
    for each, followed in zip(journeys, trace.followed, strict=True):
        if followed.source and (key := followed.source[:2]) in lines:
            each.line, each.columns = places[key], _columns(followed, lines[key])

    notes = tree.notes(numbers)
    if not numbers:
        notes.append("With no transform, each operator goes straight to NumPy.")
    if trace.unfollowed:
        more = f"{trace.unfollowed:,} more are only counted"
        notes.append(f"The first {MOST_OPERATORS} operators in the code can be followed; {more}.")
    start = max(range(len(journeys)), key=lambda i: _interest(trace.followed[i]), default=0)
    summary = counted(len(numbers), "level") if numbers else "no transform"
    if trace.number is not None:
        summary += f", result {brief(trace.number)}"
    return Path(
        name, summary, tree.rows(numbers, places), trace.numpy.operators,
        journeys, start, list(lines.values()), notes,
    )  # fmt: skip


def _is_switched(trace: Trace) -> bool:
    return any(level.switch is Switch.TAKEN for level in trace.numpy.walk())


def _without_switch(f: Function, subject: Subject, called: Trace, path: Path) -> list[Path]:
    """The same call with the switch off. `path` gets a note on the difference."""
    try:
        with config(nested_switch=False), np.errstate(all="ignore"):
            written = observe(f, subject.arguments())
    except Exception as error:
        path.notes.append(f"With the switch off the call fails. {pairings.first_line(error)}")
        return []
    if _is_switched(written):  # The function turns it on itself.
        return []

    def taped(trace: Trace) -> int:
        """The entries of the tapes that have a call that the switch takes, or would take."""
        outer = {
            next((each for each in level.below() if each.mode == "reverse"), None)
            for level in trace.numpy.walk()
            if level.switch in (Switch.TAKEN, Switch.OFF)
        }
        return sum(level.entries for level in outer if level)

    path.notes.insert(
        0,
        f"With the switch, the outer tape has {taped(called):,} entries and NumPy gets "
        f"{called.numpy.operators:,} operators. Without it: {taped(written):,} and "
        f"{written.numpy.operators:,}.",
    )
    return [_path("switch off", written)]


def _too_large(name: str) -> str:
    return (
        f"The second-order pairings are compared for up to {pairings.MOST_OPERATORS} operators "
        f"that compute {pairings.MOST_NUMBERS:,} numbers, and {name} does more."
    )


def scene(f: Function, args: Sequence[Any]) -> Scene:
    subject, inner = Subject(args), under_transforms(f)
    watched, notes, name = None, [], shortened(name_of(inner), 60)
    try:
        called, in_place = observe(f, subject.arguments()), False
    except UnsupportedError:  # What updates in place, as eager_update does, must be outermost.
        called, in_place = observe(f, subject.arguments(), bare=True), True
        notes.append(
            "This call cannot run under a level of the view's, so compiled plans are not shown."
        )
    plain, may_be_scalar = not called.numpy.children, inner is not f or called.number is not None
    if may_be_scalar and sum(each.times for each in called.followed) > pairings.MOST_OPERATORS:
        notes.append(_too_large(name))
    elif not in_place and subject.values() and (plain or may_be_scalar):
        try:
            with np.errstate(all="ignore"):
                watched = subject.watched(inner)
        except Exception as error:  # Code that no transform could trace is still worth a view.
            notes.append(f"{name} cannot be traced as a whole. {pairings.first_line(error)}")

    first = _path("as called", watched if plain and watched else called)
    first.notes += notes
    paths, comparison = [first], None
    if _is_switched(called) and not in_place:
        paths += _without_switch(f, subject, called, first)
    if watched and watched.number is not None:
        if (
            watched.numpy.operators > pairings.MOST_OPERATORS
            or watched.work > pairings.MOST_NUMBERS
        ):
            first.notes.append(_too_large(name))
        else:
            comparison, traces = pairings.compare(inner, subject, watched.work)
            pairs = zip(comparison.pairings, traces, strict=True)
            paths += [_path(pairing.name, trace) for pairing, trace in pairs if trace]
    return Scene(f"Levels of {shortened(name_of(f), 60)}", paths, comparison)
