"""Finds the path that a branching jitted function takes inside another transform.

The conditions are computed first, on the numbers under all tracers. The transform then gets the
graph of that path without its guards.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.compiler.assumptions import checked_plan
from workbench.compiler.branches import guard
from workbench.compiler.paths import NewPath, Paths
from workbench.compiler.tracing import Trace
from workbench.core.graph import call_operator
from workbench.core.interpreter import Tracer, abstract_level, capturing, concrete, peek
from workbench.core.locks import cached_property
from workbench.core.source import current_origin
from workbench.core.values import Value, Values
from workbench.ops.elementwise import stop_gradient

#: Paths that are found without a plan are searched one by one, so there are just so many.
_MOST_REPLAYED = 32


class Conditions:
    """The plan of a path's guards alone, which is compiled when it is first needed."""

    def __init__(self, traced: Trace) -> None:
        graph = traced.graph
        self.conditions = graph.pruned(graph.outputs[-1:] if traced.answers else [])

    @cached_property
    def _plan(self) -> Any:
        return checked_plan(self.conditions, "cpu")

    def __call__(self, arguments: Sequence[np.ndarray]) -> list[Any]:
        return self._plan(arguments)

    def free_memory(self) -> None:
        if "_plan" in vars(self):
            self._plan.free_memory()


def find_path(paths: Paths, values: Values) -> Any:
    """The entry of the path that these operands take. Or raise `NewPath`.

    It changes the context, so give it a copy.
    """
    if not any(map(abstract_level, values)):
        return paths.run([np.asarray(peek(x), order="C") for x in values])[0]
    capturing.set(None)
    values = [stop_gradient(x) if isinstance(x, Tracer) else x[()] for x in values]
    answers: list[Value] = []
    candidates = paths.known
    while candidates:
        # The longest is the best guess, since its guards fail just where a loop should end.
        path = max(candidates, key=lambda path: len(path.entry.answers))
        start = len(answers)
        if _is_taken(path.entry, values, answers):
            path.calls += 1
            return path.entry
        found = [x.tobytes() for x in answers[start:]]
        candidates = [
            other
            for other in candidates
            if [x.value.tobytes() for x in other.entry.answers[start : len(answers)]] == found
        ]
    at = path.entry.answers[len(answers) - 1]
    given = [old._replace(value=x) for old, x in zip(path.entry.answers, answers, strict=False)]
    raise NewPath(paths, given, len(paths.known) < _MOST_REPLAYED, at)


@np.errstate(all="ignore")
def _is_taken(entry: Any, operands: Values, answers: list[Value]) -> bool:
    """Replay a path's conditions, and add to the `answers` up to the first that is another.

    An enclosing `jit` is asked for each answer once, and in order, just as a trace would ask it.
    """
    graph = entry.graph
    values = dict(zip(graph.inputs, operands, strict=True))
    for node in graph.nodes:
        given = [values.get(x, x.constant) for x in node.operands]
        if node.op is not guard:
            values.update(zip(node.results, call_operator(node, given), strict=True))
            continue
        number = node.params["number"]
        expected = entry.answers[number]
        if number == len(answers):
            current_origin.set(node)
            answers.append(concrete(given[1], expected.need).copy())
        if answers[number].tobytes() != expected.value.tobytes():
            return False
        values[node.operands[1]] = expected.value
    return True
