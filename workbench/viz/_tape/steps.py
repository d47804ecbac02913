"""The steps of the sweeps, each told in words, and by its rule and that rule's numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.debugging.rows import Row, Variable
from workbench.viz._tape.folds import Fold
from workbench.viz._tape.graph import Graph, Item
from workbench.viz._tape.rules import Rule, backward_rule, forward_rule
from workbench.viz._tape.scene import Step
from workbench.viz._tape.sweep import Sweep
from workbench.viz._tape.words import (
    Maths,
    derivative_text,
    formula,
    is_few,
    signed,
    value_text,
    with_numbers,
)
from workbench.viz._view import counted

#: One step writes out at most this many results or terms.
MOST_LINES = 6
_LEFT_OUT = "But an unused element, or a norm at 0, adds 0:"


def _amount(derivative: Any) -> Maths:
    text = derivative_text(derivative)
    return [("derivative", text)] if is_few(derivative) else ["an array of ", ("derivative", text)]


def _worked(
    name: str, style: str, sign: str, rule: Rule | None, other: Maths, amount: Any
) -> Maths:
    """``name sign rule``, then the same in numbers. `other` stands in for a long rule."""
    below = f"\n{' ' * min(len(name), 6)} {sign} "
    line: Maths = [(style, name), f" {sign} ", *(rule.symbols if rule else other)]
    numbers = [text for text in rule.numbers if text != value_text(amount)] if rule else []
    for text in numbers:
        line += [below, text]
    if rule and np.any(np.isfinite(amount) & ~np.isfinite(rule.value)):
        return [*line, ("muted", f"\n{_LEFT_OUT}"), below, *_amount(amount)]
    return [*line, " = " if numbers and is_few(amount) else below, *_amount(amount)]


def _at_most(lines: list[Maths]) -> list[Maths]:
    if len(lines) <= MOST_LINES:
        return lines
    return [*lines[: MOST_LINES - 1], [("muted", f"and {len(lines) - MOST_LINES + 1:,} more")]]


def _start(graph: Graph, sweep: Sweep) -> Step:
    inputs = [node for node, item in enumerate(graph.items) if item.start is None]
    words = "Press play, or step with the arrow keys. Select a node to look inside it."
    step = Step("start", -1, words if graph.recording.rows else "No operator ran.", fills=inputs)
    if sweep.seeded is not None and inputs:
        seeded = graph.recording.inputs[sweep.seeded]
        ones = "tangent 1 in each element" if seeded.value.ndim else "tangent 1"
        others = ", and the other inputs with 0" * (len(inputs) > 1)
        step.words = f"Forward mode has one sweep. {seeded.name} starts with {ones}{others}."
        step.derivatives = _tangents(graph, sweep, inputs)
    return step


def _tangents(graph: Graph, sweep: Sweep, nodes: list[int]) -> list[tuple[int, str]]:
    shown = ((node, graph.shown[node]) for node in nodes)
    return [(node, derivative_text(sweep.tangents[x])) for node, x in shown if x in sweep.tangents]


def _operator(row: Row, graph: Graph, sweep: Sweep) -> tuple[str, list[Maths]]:
    below = f"\n{' ' * len(row.name)} = "
    numbers, value = with_numbers(row), value_text(row.value)
    worked = [] if numbers in ("", value) else [numbers, " = "]
    maths: list[Maths] = [[formula(row, value_text), below, *worked, ("value", value)]]
    if not sweep.forward:
        return "An operator runs, and goes on the tape.", maths
    if row not in sweep.tangents:
        return "An operator runs. Its result counts as a constant, and has no tangent.", maths
    rule = forward_rule(row, graph.recording.uses[row], sweep.tangents)
    other: Maths = [f"the forward rule of {row.op}"]
    maths.append(_worked(row.name, "dot", "=", rule, other, sweep.tangents[row]))
    return "An operator runs, and its rule gives the tangent along with the value.", maths


def _folded(fold: Fold, graph: Graph, sweep: Sweep) -> tuple[str, list[Maths]]:
    lines: list[Maths] = []
    for result in graph.results(fold):
        lines.append([f"{result.name} = ", ("value", value_text(result.value))])
        if result in sweep.tangents:
            lines[-1] += ["\n", ("dot", result.name), " = ", *_amount(sweep.tangents[result])]
    words = f"{fold.title}: {counted(fold.stop - fold.start, 'operator')} in one step."
    if graph.is_recomputed(fold) and not sweep.forward:
        words += " Only the result is kept."
    return words, _at_most(lines)


def _forward(graph: Graph, sweep: Sweep) -> list[Step]:
    steps = []
    for node, item in enumerate(graph.items):
        if item.start is None:
            continue
        words, maths = (
            _folded(item.fold, graph, sweep)
            if item.fold
            else _operator(item.variables[0], graph, sweep)
        )
        step = Step("forward", item.start, words, node, maths, fills=[node])
        step.derivatives = _tangents(graph, sweep, [node])
        step.along = [source for source, target in graph.links if target == node]
        steps.append(step)
    return steps


class _Backward:
    """The backward sweep as the engine ran it, with the running sum of each adjoint."""

    def __init__(self, graph: Graph, sweep: Sweep) -> None:
        self.graph, self.sweep = graph, sweep
        self.sums: dict[Variable, Any] = {}

    def steps(self) -> list[Step]:
        recording, graph = self.graph.recording, self.graph
        if not (recording.swept and recording.results):
            return []
        (result,) = recording.results
        words = "The backward sweep starts at the result, whose derivative in itself is 1."
        seed = Step("seed", len(recording.rows), words, graph.node[result])
        seed.maths = [[("bar", result.name), " = ", ("derivative", "1")]]
        seed.derivatives = [(graph.node[result], "1")] * (graph.shown[graph.node[result]] is result)
        pulls = (self._pull(node, item) for node, item in reversed(list(enumerate(graph.items))))
        return [seed, *filter(None, pulls)]

    def _pull(self, node: int, item: Item) -> Step | None:
        if item.start is None or not any(row._terms for row in item.variables):
            return None
        step = Step(
            "backward", self.sweep.pulled_at(item.start + len(item.variables) - 1), "", node
        )
        if item.fold:
            self._pull_fold(step, item.fold)
        else:
            self._pull_operator(step, item.variables[0])
        step.maths = _at_most(step.maths)
        return step

    def _pull_operator(self, step: Step, row: Row) -> None:
        use = self.graph.recording.uses[row]
        step.words = f"{formula(row, value_text)} passes its adjoint back."
        if len(use.rows) > 1:
            step.words = f"{row.op} passes back the adjoints of all its {len(use.rows)} results."
        for position, term in row._terms.items():
            if (parent := row.parents[position]) is not None:
                rule = backward_rule(row, use, position) if len(step.maths) < MOST_LINES else None
                line = _worked(
                    parent.name, "bar", "+=", rule, [f"the reverse rule of {row.op}"], term
                )
                self._add(step, parent, term, line)

    def _pull_fold(self, step: Step, fold: Fold) -> None:
        totals: dict[Variable, Any] = {}
        for row in reversed(self.graph.recording.rows[fold.start : fold.stop]):
            for position, term in row._terms.items():
                parent = row.parents[position]
                if parent is not None and self.graph.node[parent] != step.node:
                    totals[parent] = totals[parent] + term if parent in totals else term
        again = "computes again and " * self.graph.is_recomputed(fold)
        size = counted(fold.stop - fold.start, "operator")
        step.words = f"The sweep {again}goes back through {fold.title}: {size} in one step."
        for parent, total in totals.items():
            self._add(step, parent, total, [("bar", parent.name), " += ", *_amount(total)])

    def _add(self, step: Step, parent: Variable, term: Any, line: Maths) -> None:
        before = self.sums.get(parent)
        after = self.sums[parent] = term if before is None else before + term
        if before is not None:
            both = f"{derivative_text(before)} + {signed(derivative_text(term))} = "
            line += [("muted", "\npaths meet: "), both if is_few(term) else "the sum has "]
            line.append(("derivative", derivative_text(after)))
        step.maths.append(line)
        node = self.graph.node[parent]
        if node not in step.along:
            step.along.append(node)
        if self.graph.shown[node] is parent:
            step.derivatives.append((node, derivative_text(after)))


def _checkpoints(graph: Graph, sweep: Sweep) -> list[Step]:
    steps = []
    for depth, (fold, nodes) in enumerate(graph.dropped().items(), 1):
        if not nodes:
            continue
        # Both come at the part's last row: inner parts drop first, and are computed again last.
        nudge, last = 1 / (1 + depth), graph.nodes_in(fold)[-1]
        gone = "A checkpointed part ends. It keeps its result, and lets the values inside it go."
        again = "The sweep reaches a checkpointed part. Its rules need values, so it runs again."
        steps += [
            Step("drop", fold.stop - 1 + nudge, gone, last, drops=nodes),
            Step("recompute", sweep.pulled_at(fold.stop - 1) - nudge, again, last, fills=nodes),
        ]
    return steps


def steps_of(graph: Graph, sweep: Sweep) -> list[Step]:
    steps = [_start(graph, sweep), *_forward(graph, sweep)]
    if not sweep.forward:
        steps += _Backward(graph, sweep).steps() + _checkpoints(graph, sweep)
    return sorted(steps, key=lambda step: step.time)
