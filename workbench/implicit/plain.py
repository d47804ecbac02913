"""Runs a graph on plain arrays, about as fast as the NumPy code that it was traced from."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from contextvars import copy_context
from typing import Any, TypeVar

from workbench.ad import flat
from workbench.ad.differentiation import Care, all_finite, care
from workbench.ad.graph_cache import cached
from workbench.ad.graphs import unobserved
from workbench.core.graph import Graph
from workbench.core.interpreter import run_with
from workbench.core.node import Node
from workbench.core.values import Value, Values
from workbench.ops import elementwise as ew
from workbench.ops.index import for_numpy, index
from workbench.transforms.callback import go_outside

T = TypeVar("T")

#: On NumPy's scalars, Python's operators are ten times as quick as the ufuncs.
_ON_SCALARS: dict[Any, Callable[..., Any]] = {
    ew.add: operator.add, ew.subtract: operator.sub, ew.multiply: operator.mul,
    ew.divide: operator.truediv, ew.negative: operator.neg,
}  # fmt: skip


def outside_transforms(run: Callable[[], T]) -> T:
    context = copy_context()
    context.run(go_outside)
    return context.run(run)


def _implementation(node: Node) -> Callable[..., Any]:
    if node.is_call:
        return node.op
    (result,) = node.results
    if not result.shape and result.dtype.kind == "f" and node.op in _ON_SCALARS:
        return _ON_SCALARS[node.op]
    if node.op is index:
        return operator.itemgetter(for_numpy(node.params["key"]))
    return functools.partial(node.op.impl, **node.params) if node.params else node.op.impl


@cached
def _as_steps(graph: Graph) -> flat.Flat:
    """Each value gets a place in a list, which another takes after its last use."""
    places = {var: i for i, var in enumerate([*graph.inputs, *graph.constants])}
    last_user = {var: node for node in graph.nodes for var in node.operands}
    last_user |= dict.fromkeys([*places, *graph.outputs])  # type: ignore[arg-type]
    rest: list[Value] = [var.constant for var in graph.constants]
    steps: list[Any] = []
    free: list[int] = []
    for node in graph.nodes:
        operands = [places[var] for var in node.operands]
        free += {places[var] for var in node.operands if last_user[var] is node}
        for var in node.results:
            if not free:
                free.append(len(graph.inputs) + len(rest))
                rest.append(None)
            places[var] = free.pop()
        results = [places[var] for var in node.results]
        steps.append((_implementation(node), operands, results if node.is_call else results[0]))
    outputs = [places[var] for var in graph.outputs]

    def run(inputs: Values) -> Values:
        values = [*inputs, *rest]
        at = values.__getitem__
        for function, operands, result in steps:
            if type(result) is int:
                values[result] = function(*map(at, operands))
            else:
                for place, value in zip(result, function(*map(at, operands)), strict=True):
                    values[place] = value
        return [*map(at, outputs)]

    return run


def on_plain_arrays(graph: Graph) -> flat.Flat:
    """The same as `graph.replay`, for use outside all transforms."""
    return unobserved(lambda: _as_steps(graph))


def plain_derivative(function: flat.Flat, likes: Values) -> flat.Flat:
    """The same for a function that takes a derivative, of operands shaped like `likes`.

    It follows the plain chain rule, and takes care of masks only where that is not finite.
    """

    @functools.cache
    def version(degree: Care) -> flat.Flat:
        return on_plain_arrays(run_with(care, degree, lambda: flat.stage("root", function, likes)))

    def run(point: Values) -> Values:
        results = version(Care.UNCHECKED)(point)
        return results if all_finite(results[0]) else version(Care.FULL)(point)

    return run
