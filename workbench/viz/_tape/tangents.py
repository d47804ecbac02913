"""Computes the tangents of a recording, by replaying its operators in forward mode.

The user's function is not called again, since a random draw or a closure might then differ.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.ad.edge_cases.forward import forward_mode
from workbench.core.graph import Graph
from workbench.core.node import Node, Var
from workbench.debugging.rows import Variable
from workbench.viz._tape.recording import TapeRecording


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
    """The tangent of each variable that has one, from ones for one input and zeros for the rest."""
    level, inputs = forward_mode("tape", recording.name), recording.inputs
    seeds = [np.full_like(each.value, i == wrt)[()] for i, each in enumerate(inputs)]
    tracers = level.seeded([each.value for each in inputs], seeds, True)
    graph, variables = _as_graph(recording)
    with np.errstate(all="ignore"):
        values = level.run(lambda: graph.replay(tracers))
    pairs = zip(variables, values, strict=True)
    return {each: np.asarray(level.tangent(x))[()] for each, x in pairs if level.owns(x)}
