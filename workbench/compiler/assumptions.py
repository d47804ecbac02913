"""Compiles the checks by which a derivative finds out that it met an edge case.

The plain chain rule is staged with `assume` nodes, each of which says that some evidence, such as
the gradient itself, is finite. A plan adds up all the evidence as its last result. If that sum is
not finite, `jit` runs a second plan, which handles masks, infinities and kinks.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from workbench.ad.differentiation import AssumptionFailed, assume
from workbench.compiler.branches import guard
from workbench.compiler.devices import plan_for
from workbench.core.call import Call
from workbench.core.errors import WorkbenchError
from workbench.core.flags import cut
from workbench.core.graph import Graph
from workbench.core.interpreter import Operator
from workbench.core.node import Node, Var
from workbench.core.op import Fold, Op
from workbench.core.source import Source
from workbench.core.values import FLOAT, Params, Values, is_complex
from workbench.ops import elementwise as ew
from workbench.ops.complex_parts import imag_part, real_part
from workbench.ops.index import INDEX, check_bounds
from workbench.ops.reduce import sum_
from workbench.ops.shape import concatenate, reshape
from workbench.transforms.cond import Cond
from workbench.transforms.journal import start_attempt
from workbench.transforms.scan import Scan
from workbench.transforms.sweeps import Sweeps
from workbench.transforms.while_loop import While

#: A sum is finite only if all its terms are. This one need not be accurate.
_rough_sum = replace(sum_, name="sum_to_check", kernel=Fold("total + x"))
#: From so many checks on, those of arrays with at most so many elements share one sum.
_MANY, _SMALL = 128, 2**14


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


class _PlanWithCallbacks:
    """Tells the `journal` of each run. If it has guards, another may follow in the same call."""

    def __init__(self, plan: Any, has_guards: bool) -> None:
        self._plan, self._has_guards = plan, has_guards

    def __call__(self, arguments: Sequence[Any]) -> list[Any]:
        start_attempt(may_be_repeated=self._has_guards)
        return self._plan(arguments)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._plan, name)


def has_assumptions(graph: Graph) -> bool:
    return assume in graph.operators or (
        graph.has_calls and any(node.op is assume for node in graph.walk())
    )


def checked_plan(graph: Graph, device: str) -> Any:
    """The plan of a graph. If that holds an `assume`, the plan may raise `AssumptionFailed`."""
    if has_assumptions(graph):
        return AssumingPlan(plan_for(_with_evidence(graph), device))
    plan = plan_for(graph, device)
    if graph.is_pure:
        return plan
    return _PlanWithCallbacks(plan, has_guards=any(node.op is guard for node in graph.walk()))


def _with_evidence(graph: Graph, *start: Var, checks: bool = False) -> Graph:
    """The graph without `assume`, and with one more output: `start` plus all the evidence."""
    evidence = _Evidence(list(start))
    # The nodes before the first that matters here are shared, since there may be a million.
    nodes = graph.nodes
    matter = {op for op in graph.operators if op is assume or type(op) is not Op}
    first = next((i for i, node in enumerate(nodes) if node.op in matter), len(nodes))
    rest = nodes[first:]
    made = {var for node in rest for var in node.results}
    used = [*(var for node in rest for var in node.operands), *graph.outputs]
    given = [var for var in dict.fromkeys(used) if var not in made and var.constant is None]
    evidence.nodes += nodes[:first]
    outputs = evidence.copy(Graph(given, rest, graph.outputs), given)
    if checks:
        evidence.check()
    return Graph(graph.inputs, evidence.nodes, [*outputs, evidence.total()])


def _with_evidence_first(graph: Graph, *start: Var) -> Graph:
    *outputs, total = (graph := _with_evidence(graph, *start)).outputs
    return Graph([*start, *graph.inputs], graph.nodes, [total, *outputs])


def _carrying_evidence(body: Graph, checks: bool = False) -> Graph:
    """A body whose outputs are all its carry, with the evidence as one more part of that."""
    (carry, rest), start = cut(body.inputs, len(body.outputs)), Var((), FLOAT)
    body = _with_evidence(body, start, checks=checks)
    return Graph([*carry, start, *rest], body.nodes, body.outputs)


class _Evidence:
    """Copies a graph, and collects the evidence. As a `Target`, it gets that out of calls too."""

    def __init__(self, terms: list[Var]) -> None:
        self.nodes: list[Node] = []
        self._terms = terms
        #: Small arrays of evidence by their dtype, if there are many, to be joined and then summed.
        self._small: dict[Any, list[Var]] = {}
        self._sources: tuple[Source, ...] = ()

    def copy(self, graph: Graph, inputs: Sequence[Var]) -> list[Var]:
        needed = set(graph.pruned().nodes)
        are_many = sum(node.op is assume for node in needed) >= _MANY

        def apply(node: Node, operands: list[Var]) -> Sequence[Var]:
            if node.is_call and self._terms and node in needed and node.op.may_not_end:
                self.check()
            self._sources = () if node.op is assume else node.sources
            if node.op is assume:
                value, evidence = operands
                if node in needed and are_many and math.prod(evidence.shape) <= _SMALL:
                    self._small.setdefault(evidence.dtype, []).append(evidence)
                elif node in needed:
                    self._add_term(evidence)
                return [value]
            if node.is_call and node in needed and any(x.op is assume for x in node.op.walk()):
                inner = node.op.inlined()
                return self.copy(inner, operands) if inner else node.op.lower(self, operands)
            return self._append(node.op, operands, node.params, node.results)

        return graph.interpret(inputs, apply, lambda constant: constant)

    def _add_term(self, evidence: Var) -> None:
        axes = tuple(range(evidence.ndim))
        total = self._apply(_rough_sum, evidence, axes=axes, keepdims=False)
        if is_complex(total):
            self._terms += [self._apply(part, total) for part in (real_part, imag_part)]
        else:
            self._terms.append(total)

    def _as_vector(self, x: Var) -> Var:
        return x if x.ndim == 1 else self._apply(reshape, x, shape=(math.prod(x.shape),))

    def total(self) -> Var:
        """The sum of the evidence, in float64."""
        self._sources, add = (), functools.partial(self._apply, ew.add)
        for arrays in self._small.values():
            self._add_term(self._apply(concatenate, *map(self._as_vector, arrays), axis=0))
        dtypes = dict.fromkeys(term.dtype for term in self._terms)
        totals = [functools.reduce(add, [x for x in self._terms if x.dtype == d]) for d in dtypes]
        wide = [x if x.dtype == FLOAT else self._apply(ew.astype, x, dtype=FLOAT) for x in totals]
        return functools.reduce(add, wide) if wide else Var.of(FLOAT.type(0))

    def check(self) -> None:
        """Stop the plan here if an assumption has failed, for a NaN may keep a loop from ending."""
        total = self.total()
        failed = self._apply(ew.logical_not, self._apply(ew.isfinite, total))
        count = self._apply(ew.astype, failed, dtype=INDEX)
        count = self._apply(check_bounds, count, low=0, high=0, what="A check failed.", fix="")
        self._terms = [total, self._apply(ew.astype, count, dtype=FLOAT)]

    def _apply(self, op: Op, /, *operands: Var, **params: Any) -> Var:
        return self._append(op, operands, params, [op.infer(*operands, **params)])[0]

    def _append(
        self, op: Operator, operands: Sequence[Var], params: Params, likes: Values
    ) -> Sequence[Var]:
        results = tuple([Var(x.shape, x.dtype) for x in likes])
        self.nodes.append(Node(op, tuple(operands), params, results, self._sources))
        return results

    def _with_evidence_result(self, call: Call, operands: Sequence[Var]) -> Sequence[Var]:
        evidence, *results = self._append(call, operands, {}, call.infer())
        self._terms.append(evidence)
        return results

    def loop(
        self, body: Graph, carry: Values, xs: Values, constants: Values, length: int, backward: bool
    ) -> Sequence[Var]:
        """The evidence is added up in the carry."""
        body = _with_evidence_first(body, Var((), FLOAT))
        scan = Scan(body, len(carry) + 1, len(xs), length, backward)
        operands = [Var.of(FLOAT.type(0)), *carry, *xs, *constants]
        return self._with_evidence_result(scan, operands)

    def while_loop(self, body: Graph, carry: Values, constants: Values) -> Sequence[Var]:
        loop = While(_carrying_evidence(body, checks=True))
        return self._with_evidence_last(loop, [*carry, *constants])

    def sweeps(self, call: Sweeps, operands: Values) -> Sequence[Var]:
        """The last sweep can read all the others."""
        sweeps = (*call.sweeps, max(call.sweeps))
        return self._with_evidence_last(Sweeps(_carrying_evidence(call.body), sweeps), operands)

    def _with_evidence_last(self, call: While | Sweeps, operands: Values) -> Sequence[Var]:
        carry, rest = cut(operands, call.carried - 1)
        operands = [*carry, Var.of(FLOAT.type(0)), *rest]
        *results, evidence = self._append(call, operands, {}, call.infer())
        self._terms.append(evidence)
        return results

    def branch(
        self, choice: Var, if_true: Graph, if_false: Graph, operands: Sequence[Var]
    ) -> Sequence[Var]:
        cond = Cond(_with_evidence_first(if_true), _with_evidence_first(if_false))
        return self._with_evidence_result(cond, [choice, *operands])

    def in_python(self, call: Call, operands: Sequence[Var]) -> Sequence[Var]:
        """In Python, `assume` checks its evidence itself."""
        return self._append(call, operands, {}, call.infer())
