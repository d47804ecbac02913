"""Plans that take no care over masks and kinks, and check that they needed none."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.ad.differentiation import AssumptionFailed, assume
from workbench.compiler.devices import plan_for
from workbench.core.call import Call
from workbench.core.errors import WorkbenchError
from workbench.core.graph import Graph, Node, pick
from workbench.core.op import Fold
from workbench.ops import elementwise as ew
from workbench.ops.reduce import sum_
from workbench.transforms.scan import Scan

_FLOAT = np.dtype(np.float64)
#: A sum is finite only if all its terms are. This one need not be accurate.
_rough_sum = replace(sum_, name="sum_to_check", kernel=Fold("total + x"))


class AssumingPlan:
    """A plan whose last result is finite if all its assumptions held."""

    def __init__(self, plan: Any) -> None:
        self._plan = plan
        #: How many of the latest runs have failed in a row.
        self.failures = 0

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        try:
            results = self._plan(arguments)
        except WorkbenchError:  # A needless NaN may be the cause. If not, it will come again.
            results = [math.nan]
        if math.isfinite(results.pop()):
            self.failures = 0
            return results
        self.failures += 1
        raise AssumptionFailed

    def __getattr__(self, name: str) -> Any:
        return getattr(self._plan, name)


def checked_plan(graph: Graph, device: str) -> Any:
    """The plan of a graph. If that holds an `assume`, the plan may raise `AssumptionFailed`."""
    if not _assumes(graph):
        return plan_for(graph, device)
    return AssumingPlan(plan_for(_with_evidence(graph), device))


def _assumes(graph: Graph) -> bool:
    graphs = [graph, *(each for call in graph.calls() for each in call.graphs)]
    return any(node.op is assume for each in graphs for node in each.nodes)


def _with_evidence(graph: Graph, start: Node | None = None) -> Graph:
    """The graph without `assume`, and with one more output: `start` plus all the evidence."""
    needed = set(graph.pruned().nodes)
    new: dict[Node, Node] = {}
    nodes: list[Node] = []
    terms = [] if start is None else [start]
    reporting: set[Node] = set()

    def add(dtype: np.dtype, op: Any, /, *operands: Node, **params: Any) -> Node:
        nodes.append(Node((), dtype, op, operands, params))
        return nodes[-1]

    for old in graph.nodes:
        operands = tuple(new.get(x, x) for x in old.operands)
        if old.op is assume:
            new[old], evidence = operands
            if old in needed:
                axes = tuple(range(evidence.ndim))
                terms.append(add(evidence.dtype, _rough_sum, evidence, axes=axes, keepdims=False))
            continue
        node = new[old] = Node(old.shape, old.dtype, old.op, operands, old.params, old.source)
        nodes.append(node)
        if node.op is pick and operands[0] in reporting:
            node.params = {"place": node.params["place"] + 1}
        elif old in needed and isinstance(node.op, Call) and any(map(_assumes, node.op.graphs)):
            node.op = _reporting(node.op)
            if isinstance(node.op, Scan):
                node.operands = (Node.of(_FLOAT.type(0)), *operands)
            reporting.add(node)
            terms.append(add(_FLOAT, pick, node, place=0))

    def in_double(x: Node) -> Node:
        return x if x.dtype == _FLOAT else add(_FLOAT, ew.astype, x, dtype=_FLOAT)

    def summed(parts: Iterable[Node]) -> Node:
        return functools.reduce(lambda x, y: add(x.dtype, ew.add, x, y), parts)

    dtypes = dict.fromkeys(term.dtype for term in terms)
    totals = [in_double(summed(x for x in terms if x.dtype == dtype)) for dtype in dtypes]
    total = summed(totals) if totals else Node.of(_FLOAT.type(0))
    return Graph(graph.inputs, nodes, [*(new.get(x, x) for x in graph.outputs), total])


def _reporting(call: Call) -> Call:
    """The call with its evidence as its first result. A loop adds that up in its carry."""

    def evidence_first(graph: Graph, start: Node | None = None) -> Graph:
        graph = _with_evidence(graph, start)
        inputs = graph.inputs if start is None else [start, *graph.inputs]
        return Graph(inputs, graph.nodes, [graph.outputs[-1], *graph.outputs[:-1]])

    if isinstance(call, Scan):
        body = evidence_first(call.body, Node((), _FLOAT))
        return replace(call, body=body, carried=call.carried + 1)
    changed = copy.copy(call)
    changed.graphs = tuple(map(evidence_first, call.graphs))
    return changed
