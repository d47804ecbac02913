"""The derivatives of a recording in one mode, and where a NaN or inf first arose."""

from __future__ import annotations

import cmath
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from workbench.ad.edge_cases.forward import forward_mode
from workbench.core.graph import Graph
from workbench.core.node import Node, Var
from workbench.debugging import blame
from workbench.debugging.rows import Variable
from workbench.viz._tape.groups import group_tree
from workbench.viz._tape.recording import TapeRecording


class NonFinite(NamedTuple):
    """Where a NaN or an inf first arose."""

    found: str
    variable: Variable
    #: "value", "tangent", "adjoint", or "term" for what a rule adds to an operand's adjoint.
    part: str
    time: float
    #: The variable whose shape the numbers have, for a term the operand, and an index in it.
    owner: Variable
    element: tuple[int, ...]


def is_finite(value: Any) -> bool:
    return value is None or (
        bool(np.isfinite(value).all()) if value.ndim else cmath.isfinite(value)
    )


def _as_graph(recording: TapeRecording) -> tuple[Graph, list[Variable]]:
    """The recorded operators as a graph that outputs every variable, and those variables."""
    variables: dict[Any, Var] = {
        each: Var(each.value.shape, each.value.dtype)
        for each in (*recording.inputs, *recording.rows)
    }
    nodes = []
    for row in recording.rows:
        if row is (use := recording.uses[row]).rows[0]:
            operands = tuple(
                variables[row.parents[i]] if i in use.traced else Var.of(value)
                for i, value in enumerate(row.inputs)
            )
            results = tuple(variables[each] for each in use.rows)
            sources = (row.source,) if row.source else ()
            nodes.append(Node(use.op, operands, row._params, results, sources, use.settings))
    outputs = list(variables.values())
    return Graph(outputs[: len(recording.inputs)], nodes, outputs), list(variables)


def tangents(recording: TapeRecording, wrt: int) -> dict[Variable, Any]:
    """The tangent of each variable that has one, from ones for one input and zeros for the rest.

    It replays the recording, since in a second call a random draw or a closure might differ.
    """
    level, inputs = forward_mode("tape", recording.name), recording.inputs
    seeds = [np.full_like(each.value, i == wrt)[()] for i, each in enumerate(inputs)]
    tracers = level.seeded([each.value for each in inputs], seeds, True)
    graph, variables = _as_graph(recording)
    with np.errstate(all="ignore"):
        values = level.run(lambda: graph.replay(tracers))
    pairs = zip(variables, values, strict=True)
    return {each: np.asarray(level.tangent(x))[()] for each, x in pairs if level.owns(x)}


class Sweep:
    """Reverse mode, or forward mode with respect to the input at position `wrt`.

    Time counts through the rows and then back: row `i` is computed at time `i`, and its reverse
    rule runs at `backward_time(i)`.
    """

    def __init__(self, recording: TapeRecording, wrt: int | None) -> None:
        self.recording, self.wrt = recording, wrt
        self.forward = wrt is not None
        self.tangents = {} if wrt is None else tangents(recording, wrt)
        self.noun = "tangent" if self.forward else "adjoint"
        #: The values that bring a NaN or inf to the result or to a derivative.
        self.harmful: set[Variable] = set()
        self.nonfinite = self._first_nonfinite()
        self.root = group_tree(recording)

    def derivative(self, variable: Variable) -> Any:
        return self.tangents.get(variable) if self.forward else variable.adjoint

    def backward_time(self, index: int) -> int:
        return 2 * len(self.recording.rows) - index

    def _suspects(self) -> Iterator[tuple[Any, Variable, str, int, Any]]:
        """In order of time, the numbers that make a result or a derivative not finite."""
        inputs, rows = self.recording.inputs, self.recording.rows
        results = dict.fromkeys(self.recording.results, np.True_)
        bad_tangents = blame.sources(rows, results, self.tangents.get)
        adjoints, terms = ({}, {}) if self.forward else blame.bad_terms(rows, inputs)
        # A value is the cause of a bad derivative only in a rule that got none.
        causes = {row: flags for row, flags in terms.items() if row not in adjoints} | {
            each: flags
            for each, flags in bad_tangents.items()
            if bad_tangents.keys().isdisjoint(getattr(each, "parents", ()))
        }
        values = blame.bad_values(rows, results, causes)
        self.harmful |= values.keys()
        for index, each in [*((-1, each) for each in inputs), *enumerate(rows)]:
            if each in values:
                yield np.where(values[each], each.value, 0), each, "value", index, each
            if each in bad_tangents:
                tangent = np.where(bad_tangents[each], self.tangents[each], 0)
                yield tangent, each, "tangent", index, each
        for index, row in reversed(list(enumerate(rows))):
            time = self.backward_time(index)
            if row in adjoints:
                yield np.where(adjoints[row], row.adjoint, 0), row, "adjoint", time, row
            for i, flags in blame.blamed_terms(row, adjoints).items():
                yield np.where(flags, row._terms[i], 0), row, "term", time, row.parents[i]
        for each in filter(adjoints.__contains__, inputs):
            yield each.adjoint, each, "adjoint", self.backward_time(0), each

    def _first_nonfinite(self) -> list[NonFinite]:
        """The first NaN, and the first inf if that came earlier, for it is often the cause."""
        nonfinite: list[NonFinite] = []
        for value, variable, part, time, owner in self._suspects():
            if (is_nan := np.isnan(value)).any():
                return [*nonfinite, NonFinite("NaN", variable, part, time, owner, _first(is_nan))]
            if not nonfinite and (is_inf := np.isinf(value)).any():
                nonfinite = [NonFinite("inf", variable, part, time, owner, _first(is_inf))]
        return nonfinite


def _first(flags: Any) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(np.argmax(flags), flags.shape)))
