"""The steps of the player. Each has a sentence, and its rule in symbols and in numbers."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.debugging.rows import Row, Variable
from workbench.viz._tape.formatting import Maths, derivative_text, formula, value_text, with_numbers
from workbench.viz._tape.graph import VisibleGraph
from workbench.viz._tape.groups import Group
from workbench.viz._tape.rules import Rule, backward_rule, forward_rule
from workbench.viz._text import counted, is_few, parenthesized

#: One step writes out at most this many results or terms.
MOST_LINES = 6
_MASKED = "But an unused element, or a norm at 0, adds 0:"
_SHARE = "Here share(a, b) is 1 if a > b, 0 if a < b, and ½ at a tie."


@dataclass
class SweepStep:
    """One step of the player.

    `sweep` is "start", "forward", "drop", "seed", "recompute" or "backward".
    """

    sweep: str
    #: Orders the steps whichever groups are open, so that the page can keep its position.
    time: float
    description: str
    node: int | None = None
    maths: list[Maths] = field(default_factory=list)
    #: The nodes whose values are computed in this step, and those whose values are discarded.
    computed: list[int] = field(default_factory=list)
    discarded: list[int] = field(default_factory=list)
    #: The nodes whose derivatives change, each with what it then is.
    derivatives: list[tuple[int, str]] = field(default_factory=list)
    #: The operands that this step reads values from, or adds adjoints to.
    neighbours: list[int] = field(default_factory=list)


def _amount(derivative: Any) -> Maths:
    text = derivative_text(derivative)
    return [("derivative", text)] if is_few(derivative) else ["an array of ", ("derivative", text)]


def _rule_line(
    name: str, style: str, sign: str, rule: Rule | None, fallback: Maths, result: Any
) -> Maths:
    """The line ``name sign rule``, then the same in numbers. `fallback` replaces a long rule."""
    below = f"\n{' ' * min(len(name), 6)} {sign} "
    line: Maths = [(style, name), f" {sign} ", *(rule.symbols if rule else fallback)]
    numbers = [text for text in rule.numbers if text != value_text(result)] if rule else []
    for text in numbers:
        line += [below, text]
    if rule and np.any(np.isfinite(result) & ~np.isfinite(rule.value)):
        return [*line, ("muted", f"\n{_MASKED}"), below, *_amount(result)]
    return [*line, " = " if numbers and is_few(result) else below, *_amount(result)]


def _at_most(lines: list[Maths]) -> list[Maths]:
    if len(lines) <= MOST_LINES:
        return lines
    return [*lines[: MOST_LINES - 1], [("muted", f"and {len(lines) - MOST_LINES + 1:,} more")]]


def _start(graph: VisibleGraph) -> SweepStep:
    inputs = [node for node, item in enumerate(graph.items) if item.start is None]
    hint = "Press play, or step with the arrow keys. Select a node to see its arrays."
    step = SweepStep("start", -1, hint if graph.recording.rows else "No operator ran.")
    step.computed = inputs
    if graph.sweep.wrt is not None and inputs:
        wrt = graph.recording.inputs[graph.sweep.wrt]
        ones = "tangent 1 in each element" if wrt.value.ndim else "tangent 1"
        others = ", and the other inputs with 0" * (len(inputs) > 1)
        step.description = f"Forward mode has one sweep. {wrt.name} starts with {ones}{others}."
        step.derivatives = _tangents(graph, inputs)
    return step


def _tangents(graph: VisibleGraph, nodes: list[int]) -> list[tuple[int, str]]:
    shown, tangents = ((node, graph.shown[node]) for node in nodes), graph.sweep.tangents
    return [(node, derivative_text(tangents[x])) for node, x in shown if x in tangents]


def _operator_step(row: Row, graph: VisibleGraph) -> tuple[str, list[Maths]]:
    below = f"\n{' ' * len(row.name)} = "
    numbers, value = with_numbers(row), value_text(row.value)
    worked = [] if numbers in ("", value) else [numbers, " = "]
    maths: list[Maths] = [[formula(row, value_text), below, *worked, ("value", value)]]
    if not graph.sweep.forward:
        return "An operator runs, and is recorded on the tape.", maths
    if row not in graph.sweep.tangents:
        return "An operator runs. Its result counts as a constant, and has no tangent.", maths
    rule = forward_rule(row, graph.recording.uses[row], graph.sweep.tangents)
    fallback: Maths = [f"the forward rule of {row.op}"]
    maths.append(_rule_line(row.name, "dot", "=", rule, fallback, graph.sweep.tangents[row]))
    return "An operator runs, and its rule gives the tangent along with the value.", maths


def _collapsed_step(group: Group, graph: VisibleGraph) -> tuple[str, list[Maths]]:
    lines: list[Maths] = []
    for result in graph.results(group):
        lines.append([f"{result.name} = ", ("value", value_text(result.value))])
        if result in graph.sweep.tangents:
            lines[-1] += ["\n", ("dot", result.name), " = ", *_amount(graph.sweep.tangents[result])]
    description = f"{group.title}: {counted(group.stop - group.start, 'operator')} in one step."
    if graph.is_recomputed(group):
        description += " Only the result is kept."
    return description, _at_most(lines)


def _forward(graph: VisibleGraph) -> list[SweepStep]:
    steps = []
    for node, item in enumerate(graph.items):
        if item.start is None:
            continue
        description, maths = (
            _collapsed_step(item.group, graph)
            if item.group
            else _operator_step(item.variables[0], graph)
        )
        step = SweepStep("forward", item.start, description, node, maths, computed=[node])
        step.derivatives = _tangents(graph, [node])
        step.neighbours = [source for source, target in graph.edges if target == node]
        steps.append(step)
    return steps


class _Backward:
    """The backward sweep as the engine ran it, with the running sum of each adjoint."""

    def __init__(self, graph: VisibleGraph) -> None:
        self.graph = graph
        self.sums: dict[Variable, Any] = {}

    def steps(self) -> list[SweepStep]:
        recording, graph = self.graph.recording, self.graph
        if not (recording.swept and recording.results):
            return []
        (result,) = recording.results
        description = "The backward sweep starts at the result. Its adjoint, ∂result/∂result, is 1."
        seed = SweepStep("seed", len(recording.rows), description, graph.node[result])
        seed.maths = [[("bar", result.name), " = ", ("derivative", "1")]]
        seed.derivatives = [(graph.node[result], "1")] * (graph.shown[graph.node[result]] is result)
        steps = map(self._backward_step, reversed(range(len(graph.items))))
        return [seed, *filter(None, steps)]

    def _backward_step(self, node: int) -> SweepStep | None:
        item = self.graph.items[node]
        if item.start is None or not any(row._terms for row in item.variables):
            return None
        time = self.graph.sweep.backward_time(item.start + len(item.variables) - 1)
        step = SweepStep("backward", time, "", node)
        if item.group:
            self._through_group(step, item.group)
        else:
            self._through_operator(step, item.variables[0])
        step.maths = _at_most(step.maths)
        return step

    def _through_operator(self, step: SweepStep, row: Row) -> None:
        use = self.graph.recording.uses[row]
        step.description = f"{formula(row, value_text)} passes its adjoint to its operands."
        if len(use.rows) > 1:
            step.description = f"{row.op} passes back the adjoints of its {len(use.rows)} results."
        for position, term in row._terms.items():
            if (parent := row.parents[position]) is not None:
                rule = backward_rule(row, use, position) if len(step.maths) < MOST_LINES else None
                fallback: Maths = [f"the reverse rule of {row.op}"]
                line = _rule_line(parent.name, "bar", "+=", rule, fallback, term)
                self._add(step, parent, term, line)

    def _through_group(self, step: SweepStep, group: Group) -> None:
        totals: dict[Variable, Any] = {}
        for row in reversed(self.graph.recording.rows[group.start : group.stop]):
            for position, term in row._terms.items():
                parent = row.parents[position]
                if parent is not None and self.graph.node[parent] != step.node:
                    totals[parent] = totals[parent] + term if parent in totals else term
        again = "recomputes and " * self.graph.is_recomputed(group)
        size = counted(group.stop - group.start, "operator")
        step.description = f"The sweep {again}goes back through {group.title}: {size} in one step."
        for parent, total in totals.items():
            self._add(step, parent, total, [("bar", parent.name), " += ", *_amount(total)])

    def _add(self, step: SweepStep, parent: Variable, term: Any, line: Maths) -> None:
        before = self.sums.get(parent)
        after = self.sums[parent] = term if before is None else before + term
        if before is not None:
            both = f"{derivative_text(before)} + {parenthesized(derivative_text(term))} = "
            line += [("muted", "\nsum over paths: "), both if is_few(term) else "the sum has "]
            line.append(("derivative", derivative_text(after)))
        step.maths.append(line)
        node = self.graph.node[parent]
        if node not in step.neighbours:
            step.neighbours.append(node)
        if self.graph.shown[node] is parent:
            step.derivatives.append((node, derivative_text(after)))


def _checkpoints(graph: VisibleGraph) -> list[SweepStep]:
    steps = []
    for depth, (group, nodes) in enumerate(graph.dropped().items(), 1):
        if not nodes:
            continue
        # Both steps are at the checkpoint's last row. Inner ones discard first and recompute last.
        nudge, last = 1 / (1 + depth), graph.nodes_in(group)[-1]
        gone = "A checkpoint ends. Its result is kept, and its intermediate values are discarded."
        again = "The backward sweep reaches a checkpoint, and recomputes the discarded values."
        forward, backward = group.stop - 1, graph.sweep.backward_time(group.stop - 1)
        steps.append(SweepStep("drop", forward + nudge, gone, last, discarded=nodes))
        steps.append(SweepStep("recompute", backward - nudge, again, last, computed=nodes))
    return steps


def sweep_steps(graph: VisibleGraph) -> list[SweepStep]:
    steps = [_start(graph), *_forward(graph)]
    if not graph.sweep.forward:
        steps += _Backward(graph).steps() + _checkpoints(graph)
    for step in steps:
        if any("share(" in line for line in step.maths):
            step.description += f" {_SHARE}"
    return sorted(steps, key=lambda step: step.time)
