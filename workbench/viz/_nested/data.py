"""Runs a call and its variants under the observer, and builds the `NestedScene` that is drawn."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.ad.observer import Switch
from workbench.core.config import config
from workbench.core.errors import UnsupportedError, WorkbenchError
from workbench.core.interpreter import name_of
from workbench.core.values import is_complex
from workbench.debugging.rows import brief
from workbench.derivatives.arguments import named_like
from workbench.series.recorded import Line, Recorded
from workbench.transforms.calling import Function, Point, call
from workbench.viz._listing import Listing, SourceLine
from workbench.viz._nested import pairings, tree
from workbench.viz._nested.events import FollowedOperator, Observation
from workbench.viz._nested.names import ValueNames
from workbench.viz._nested.observe import observe
from workbench.viz._nested.operator_path import OperatorPath, operator_path
from workbench.viz._nested.orders import compare_orders
from workbench.viz._nested.variables import Variables, plain_call, unwrap_transforms
from workbench.viz._text import comma_list, counted, shortened

#: The view does not start with an operator that has more cards than this.
_EASY_TO_READ = 32
_Comparison = pairings.PairingComparison | None
_DERIVATIVES = ("grad", "value_and_grad", "jacfwd", "jacrev")


@dataclass
class Variant:
    """One run to show: the call as it was made, the call without the switch, or a pairing."""

    name: str
    summary: str
    levels: list[tree.LevelRow]
    #: How many operators reached NumPy.
    operators: int
    operator_paths: list[OperatorPath]
    #: The position of the operator to show first.
    start: int
    lines: list[SourceLine]
    notes: list[str]
    #: If it has implicit rules: the same run with those opened.
    opened: Variant | None = None


@dataclass
class NestedScene:
    title: str
    variants: list[Variant]
    comparison: pairings.PairingComparison | None
    #: What the comparison's variants are, such as "second derivative".
    compared: str
    #: Taylor mode beside nested forward mode, for a call of `taylor` or a third derivative.
    orders: pairings.PairingComparison | None


def _priority(followed: FollowedOperator) -> tuple[bool, int, bool, int]:
    """Ranks operators to start with: solvers, then by levels met, being unary, and cards."""
    events, first = [x for x in followed.events if not x.is_folded], followed.events[0]
    is_unary = len(first.operands) == 1 and not first.params and not first.is_call
    size = len(events) if len(events) <= _EASY_TO_READ else -len(events)
    is_solver = first.is_implicit and "." not in first.op
    return is_solver, len({event.level for event in events}), is_unary, size


def _variant(name: str, observed: Observation, closed: ValueNames | None = None) -> Variant:
    """A run. Given the names that it has with its implicit rules `closed`, it has them opened."""
    levels, is_opened = list(observed.numpy.walk()), closed is not None
    # A level keeps its number when the implicit rules are opened.
    places = {x: i for i, x in enumerate(sorted(levels, key=lambda level: level.is_folded), 1)}
    numbers = {level: places[level] for level in levels if is_opened or not level.is_folded}
    names, every = closed or ValueNames(observed, places), observed.followed
    sources = [each.source for each in observed.followed]
    sources += [level.source for level in list(numbers)[: tree.MOST_LEVELS]]
    listing = Listing(sources)
    operator_paths = [operator_path(x, every, names, numbers, listing, is_opened) for x in every]

    rows = tree.rows(numbers, listing)
    notes = [tree.SWITCH_NOTE] if any(row.switch for row in rows) else []
    if any(level.name == "jit" and not any(level.below()) for level in numbers):
        notes.append("jit would compile its graph. Here NumPy runs it, to show each operator.")
    if len(numbers) > tree.MOST_LEVELS:
        more = counted(len(numbers) - tree.MOST_LEVELS, "more level")
        notes.append(f"The tree stops at {tree.MOST_LEVELS} levels, and leaves out {more}.")
    if not numbers:
        notes.append("With no transform, each operator goes straight to NumPy.")
    if observed.unfollowed:
        more = f"{observed.unfollowed:,} more are only counted"
        notes.append(f"The first {len(every)} operators in the code can be followed; {more}.")
    priorities = list(map(_priority, observed.followed))
    start = priorities.index(max(priorities)) if priorities else 0
    summary = counted(len(numbers), "level") if numbers else "no transform"
    if observed.number is not None:
        summary += f", result {brief(observed.number)}"
    has_folded = not is_opened and any(each.folded for each in observed.followed)
    if has_folded:
        notes.append("An implicit rule is shown as one step. In the widget, its + opens it.")
    return Variant(
        name, summary, rows, observed.numpy.operators,
        operator_paths, start, listing.lines, notes,
        _variant(name, observed, names) if has_folded else None,
    )  # fmt: skip


def _is_switched(observed: Observation) -> bool:
    return any(level.switch is Switch.TAKEN for level in observed.numpy.walk())


def _without_switch(
    f: Function, variables: Variables, called: Observation, variant: Variant
) -> list[Variant]:
    """The same call with the nested switch off. `variant` gets a note that compares the two."""
    try:
        with config(nested_switch=False), np.errstate(all="ignore"):
            unswitched = observe(f, variables.arguments())
    except Exception as error:
        why = pairings.error_summary(error)
        variant.notes.append(f"With nested_switch=False the call fails. {why}")
        return []
    if _is_switched(unswitched):  # The function turns it on itself.
        return []

    def taped(observed: Observation) -> int:
        """The number of entries on the outer tapes of the calls that switch, or could."""
        outer = {
            next((each for each in level.below() if each.mode == "reverse"), None)
            for level in observed.numpy.walk()
            if level.switch in (Switch.TAKEN, Switch.OFF)
        }
        return sum(level.entries for level in outer if level)

    variant.notes.insert(
        int(tree.SWITCH_NOTE in variant.notes),
        f"Here the outer tape has {taped(called):,} entries, and NumPy runs "
        f"{called.numpy.operators:,} operators. With nested_switch=False: "
        f"{taped(unswitched):,} and {unswitched.numpy.operators:,}.",
    )
    return [_variant("nested_switch=False", unswitched)]


@dataclass
class _Subject:
    """The function whose modes are compared, and which derivative of it the call takes."""

    f: Function
    variables: Variables
    order: int
    #: A run of it alone, with its variables traced.
    traced: Observation | None = None

    @property
    def name(self) -> str:
        return shortened(name_of(self.f), 60)

    @property
    def compared_order(self) -> int:
        return 3 if self.order >= 3 else 2

    def trace(self) -> None:
        with np.errstate(all="ignore"):
            self.variables, self.traced = self.variables.traced(self.f)

    def too_large(self) -> str:
        order = self.compared_order
        return (
            f"The pairings of a {pairings.ORDINALS[order]} derivative are compared for up to "
            f"{pairings.MOST_OPERATORS[order]} operators that compute "
            f"{pairings.MOST_NUMBERS:,} numbers, and {self.name} does more."
        )

    def line(self) -> Line | None:
        """The function along a direction of ones."""
        f, variables = self.f, self.variables
        of_variables = named_like(f, lambda xs: call(f, variables.arguments(xs), {}))
        point = Point.whole(of_variables, (variables.numbers(),))
        ones = list(map(np.ones_like, point.values))
        return Recorded("taylor", point, self.order).line(ones, self.order)


def _subject(f: Function, variables: Variables, called: Observation) -> _Subject:
    """The function inside `f`'s transforms, or one that `f` differentiates three times or more."""
    inner = unwrap_transforms(f)
    around = name_of(f).split("(")[: -1 - name_of(inner).count("(")]
    order = sum(name in _DERIVATIVES for name in around)
    deepest, point = called.deepest or (0, None)
    if point and deepest > max(order, 2) and (found := plain_call(point)):
        subject = _Subject(found[0], Variables(found[1]), deepest)
        # It may have captured values of the transforms around it, which have returned.
        with contextlib.suppress(Exception):
            subject.trace()
            if subject.traced and subject.traced.number is not None:
                return subject
    return _Subject(inner, variables, order)


def _compare(subject: _Subject, notes: list[str]) -> tuple[_Comparison, list[Variant]]:
    traced, variables, order = subject.traced, subject.variables, subject.compared_order
    if traced is None or traced.number is None or not variables.values():
        return None, []
    if (
        traced.numpy.operators > pairings.MOST_OPERATORS[order]
        or traced.work > pairings.MOST_NUMBERS
    ):
        notes.append(subject.too_large())
        return None, []
    if any(map(is_complex, [traced.number, *variables.values()])):
        notes.append(f"{subject.name} is complex, so it has no Hessian to compare the modes on.")
        return None, []
    subject.variables = variables = variables.without_counts(subject.f)
    comparison, observations = pairings.compare(subject.f, variables, traced.work, order)
    why, floats = (
        "uses that only as an integer, as for a count or an index, or not at all",
        variables.without_integers(),
    )
    # At a negative x, x ** n has a derivative in x, but none in n.
    if comparison.verdict == pairings.NOT_FINITE and 0 < len(floats.values()) < len(
        variables.values()
    ):
        in_floats = pairings.compare(subject.f, floats, traced.work, order)
        if in_floats[0].verdict != pairings.NOT_FINITE:
            comparison, observations = in_floats
            why, subject.variables = "has no finite derivative in its integers here", floats
    if fixed := comma_list([shortened(x, 24) for x in subject.variables.fixed_names(subject.f)]):
        notes.append(f"The pairings hold {fixed} fixed, since {subject.name} {why}.")
    return comparison, [_variant(*each) for each in observations.items()]


def _compare_orders(subject: _Subject, called: Observation, notes: list[str]) -> _Comparison:
    try:
        line, along = called.line, "one direction"
        if not line and subject.order >= 3:
            line = subject.line()
            along = "(1, …, 1)" if line and sum(x.size for x in line.point) > 1 else along
        if line and sum(1 for _ in line.graph.walk()) <= pairings.MOST_OPERATORS[2]:
            return compare_orders(line, along)
    except WorkbenchError as error:
        notes.append(f"Taylor mode is not compared. {pairings.error_summary(error)}")
    return None


def build_scene(f: Function, args: Sequence[Any]) -> NestedScene:
    variables, notes = Variables(args), []
    try:
        called, in_place = observe(f, variables.arguments()), False
    except UnsupportedError:  # An in-place update, such as eager_update, must be outermost.
        called, in_place = observe(f, variables.arguments(), bare=True), True
        notes.append("This call cannot run inside a transform, so compiled plans are not shown.")
    subject = _Subject(f, variables, 0) if in_place else _subject(f, variables, called)
    plain, may_be_scalar = (
        not called.numpy.children,
        subject.f is not f or called.number is not None,
    )
    if may_be_scalar and sum(each.times for each in called.followed) > pairings.MOST_OPERATORS[2]:
        notes.append(subject.too_large())
        subject.traced = None
    elif not in_place and not subject.traced and variables.values() and (plain or may_be_scalar):
        try:
            subject.trace()
        except Exception as error:  # Code that cannot be traced as a whole still gets a view.
            why = pairings.error_summary(error)
            notes.append(f"{subject.name} cannot be traced as a whole. {why}")

    first = _variant("as called", subject.traced if plain and subject.traced else called)
    first.notes += notes
    variants = [first]
    if _is_switched(called) and not in_place:
        variants += _without_switch(f, variables, called, first)
    comparison, compared = _compare(subject, first.notes)
    return NestedScene(
        f"Levels of {shortened(name_of(f), 60)}",
        variants + compared,
        comparison,
        f"{pairings.ORDINALS[subject.compared_order]} derivative",
        _compare_orders(subject, called, first.notes),
    )
