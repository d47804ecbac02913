"""Runs a small graph on plain arrays many times, with less Python per operator than a replay."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from workbench.core.graph import Graph
from workbench.core.interpreter import observer
from workbench.core.values import Values

#: Beyond so many elements in all, NumPy's time is what counts, and a replay frees them sooner.
_MOST_ELEMENTS = 2**16


def _getter(places: Sequence[int]) -> Callable[[Values], Values]:
    if len(places) > 1:
        return operator.itemgetter(*places)
    return operator.itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def evaluator(graph: Graph) -> Callable[[Values], Values]:
    """A function that equals `graph.replay` where no operand is a tracer."""
    results = [var for node in graph.nodes for var in node.results]
    is_large = sum(math.prod(var.shape) for var in results) > _MOST_ELEMENTS
    if is_large or not graph.is_pure or observer.get() is not None:
        return graph.replay
    # The values lie in one list, to which each node appends its results.
    place = {var: i for i, var in enumerate([*graph.constants, *graph.inputs, *results])}
    constants, outputs = [x.constant for x in graph.constants], [place[y] for y in graph.outputs]
    steps: list[tuple[Any, Any, Any]] = []
    for node in graph.nodes:
        function = node.op if node.is_call else node.op.impl
        function = functools.partial(function, **node.params) if node.params else function
        store = list.extend if node.is_call else list.append
        steps.append((function, _getter([place[x] for x in node.operands]), store))

    def evaluate(operands: Values) -> Values:
        values = [*constants, *operands]
        try:
            for function, operands_in, store in steps:
                store(values, function(*operands_in(values)))
            return [values[i] for i in outputs]
        except Exception:  # The replay raises it again, with the user's line.
            pass
        return graph.replay(operands)

    return evaluate
