"""Runs a call and its variants under the observer, and builds the `NestedScene` that is drawn."""

from __future__ import annotations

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
from workbench.transforms.flat_tree import to_result
from workbench.viz._listing import Listing, SourceLine
from workbench.viz._nested import pairings, tree
from workbench.viz._nested.events import FollowedOperator, Observation
from workbench.viz._nested.observe import MOST_OPERATORS, observe
from workbench.viz._nested.operator_path import OperatorPath, operator_path
from workbench.viz._nested.orders import compare_orders
from workbench.viz._nested.variables import Variables, unwrap_transforms
from workbench.viz._text import counted, shortened

#: The view does not start with an operator that has more cards than this.
_EASY_TO_READ = 32
_DERIVATIVES = ("grad", "jacfwd", "jacrev")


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
    #: Taylor mode beside nested forward mode, for a call of `taylor` or a third derivative.
    orders: pairings.PairingComparison | None


def _priority(followed: FollowedOperator) -> tuple[bool, int, bool, int]:
    """Ranks operators to start with: solvers, then by levels met, being unary, and cards."""
    events, first = [x for x in followed.events if not x.is_folded], followed.events[0]
    is_unary = len(first.operands) == 1 and not first.params and not first.is_call
    size = len(events) if len(events) <= _EASY_TO_READ else -len(events)
    is_solver = first.is_implicit and "." not in first.op
    return is_solver, len({event.level for event in events}), is_unary, size


def _variant(name: str, observed: Observation, is_opened: bool = False) -> Variant:
    levels = [level for level in observed.numpy.walk() if is_opened or not level.is_folded]
    # A level keeps its number when the implicit rules are opened.
    places = {x: i for i, x in enumerate(sorted(levels, key=lambda level: level.is_folded), 1)}
    numbers = {level: places[level] for level in levels}
    sources = [each.source for each in observed.followed]
    sources += [level.source for level in list(numbers)[: tree.MOST_LEVELS]]
    listing = Listing(sources)
    operator_paths = [
        operator_path(each, numbers, listing, is_opened) for each in observed.followed
    ]

    notes = []
    if any(level.name == "jit" and not any(level.below()) for level in numbers):
        notes.append("jit would compile its graph. Here NumPy runs it, to show each operator.")
    if len(numbers) > tree.MOST_LEVELS:
        more = counted(len(numbers) - tree.MOST_LEVELS, "more level")
        notes.append(f"The tree stops at {tree.MOST_LEVELS} levels, and leaves out {more}.")
    if not numbers:
        notes.append("With no transform, each operator goes straight to NumPy.")
    if observed.unfollowed:
        more = f"{observed.unfollowed:,} more are only counted"
        notes.append(f"The first {MOST_OPERATORS} operators in the code can be followed; {more}.")
    priorities = list(map(_priority, observed.followed))
    start = priorities.index(max(priorities)) if priorities else 0
    summary = counted(len(numbers), "level") if numbers else "no transform"
    if observed.number is not None:
        summary += f", result {brief(observed.number)}"
    has_folded = not is_opened and any(each.folded for each in observed.followed)
    if has_folded:
        notes.append("An implicit rule is shown as one step. In the widget, its + opens it.")
    return Variant(
        name, summary, tree.rows(numbers, listing), observed.numpy.operators,
        operator_paths, start, listing.lines, notes,
        _variant(name, observed, is_opened=True) if has_folded else None,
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
        0,
        f"The outer tape has {taped(called):,} entries, and NumPy runs "
        f"{called.numpy.operators:,} operators. With nested_switch=False: "
        f"{taped(unswitched):,} and {unswitched.numpy.operators:,}.",
    )
    return [_variant("nested_switch=False", unswitched)]


def _too_large(name: str) -> str:
    return (
        f"The second-order pairings are compared for up to {pairings.MOST_OPERATORS} operators "
        f"that compute {pairings.MOST_NUMBERS:,} numbers, and {name} does more."
    )


def _line_of_nesting(outer: Function, f: Function, variables: Variables) -> Line | None:
    """`f` along a direction of ones, if `outer` is a third or higher derivative of it."""
    around = name_of(outer).split("(")[: -1 - name_of(f).count("(")]
    if (order := sum(name in _DERIVATIVES for name in around)) < 3:
        return None
    of_variables = named_like(f, lambda xs: call(f, variables.arguments(xs), {}))
    point = Point.whole(of_variables, ([to_result(x) for x in variables.values()],))
    return Recorded("taylor", point, order).line(list(map(np.ones_like, point.values)), order)


def build_scene(f: Function, args: Sequence[Any]) -> NestedScene:
    variables, inner = Variables(args), unwrap_transforms(f)
    traced, notes, name = None, [], shortened(name_of(inner), 60)
    try:
        called, in_place = observe(f, variables.arguments()), False
    except UnsupportedError:  # An in-place update, such as eager_update, must be outermost.
        called, in_place = observe(f, variables.arguments(), bare=True), True
        notes.append("This call cannot run inside a transform, so compiled plans are not shown.")
    plain, may_be_scalar = not called.numpy.children, inner is not f or called.number is not None
    if may_be_scalar and sum(each.times for each in called.followed) > pairings.MOST_OPERATORS:
        notes.append(_too_large(name))
    elif not in_place and variables.values() and (plain or may_be_scalar):
        try:
            with np.errstate(all="ignore"):
                traced = variables.observe_traced(inner)
        except Exception as error:  # Code that cannot be traced as a whole still gets a view.
            notes.append(f"{name} cannot be traced as a whole. {pairings.error_summary(error)}")

    first = _variant("as called", traced if plain and traced else called)
    first.notes += notes
    variants, comparison = [first], None
    if _is_switched(called) and not in_place:
        variants += _without_switch(f, variables, called, first)
    if traced and traced.number is not None:
        if traced.numpy.operators > pairings.MOST_OPERATORS or traced.work > pairings.MOST_NUMBERS:
            first.notes.append(_too_large(name))
        elif any(map(is_complex, [traced.number, *variables.values()])):
            first.notes.append(f"{name} is complex, so it has no Hessian to compare the modes on.")
        else:
            comparison, observations = pairings.compare(inner, variables, traced.work)
            variants += [_variant(*each) for each in observations.items()]
    orders = None
    try:
        line = called.line or _line_of_nesting(f, inner, variables)
        if line and sum(1 for _ in line.graph.walk()) <= pairings.MOST_OPERATORS:
            orders = compare_orders(line)
    except WorkbenchError as error:
        first.notes.append(f"Taylor mode is not compared. {pairings.error_summary(error)}")
    return NestedScene(f"Levels of {shortened(name_of(f), 60)}", variants, comparison, orders)
