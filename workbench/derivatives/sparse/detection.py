"""Finds a graph's sparsity pattern, by running it on `Facts` in the place of arrays."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.ad.decompose import decompose
from workbench.ad.differentiation import Care, care
from workbench.ad.graphs import batch_graph, jvp_graph, with_batched_outputs
from workbench.core.flags import chosen, cut, spread
from workbench.core.graph import Graph
from workbench.core.interpreter import leave_transforms
from workbench.core.node import Node, Var
from workbench.core.values import Spec, Value, is_inexact
from workbench.derivatives.sparse.bounds import Bounds, bounds_of_result
from workbench.derivatives.sparse.rules import Facts, dense, rule_for
from workbench.derivatives.sparse.sets import EMPTY, FIRST, SET, Sets
from workbench.ops.index import INDEX
from workbench.transforms.chunks import size_of
from workbench.transforms.cond import Cond
from workbench.transforms.loop_call import LoopCall
from workbench.transforms.scan import Scan

#: A scan is followed step by step up to so many operators in all.
_FEW_OPERATORS = 2000
#: A longer one has sets for each step if those are so few, or in proportion to its sequences.
_FEW_ELEMENTS, _PER_ELEMENT = 2**25, 256


def pattern_of(graph: Graph, others: Sequence[Facts], most: float = np.inf) -> Any:
    """The pattern of a graph from a vector to a vector. `others` are for its other inputs.

    It raises a `TooLargeError` early if it sees that there are more entries than `most`.
    It changes context variables, so run it in a copy of the context.
    """
    leave_transforms()
    care.set(Care.UNCHECKED)
    sets = Sets(size_of(graph.inputs[:1]))
    vector = Facts(np.arange(FIRST, FIRST + sets.inputs, dtype=SET))
    (result,) = _Detection(sets).run(graph, [vector, *others])
    return sets.flattened(result.sets, most)


def _bounds(x: Facts, like: Var) -> Bounds:
    if x.numbers is not None and like.dtype.kind in "bi":
        return Bounds.exactly(np.clip(x.numbers.astype(INDEX), -(2**31), 2**31))
    return Bounds.below(2) if like.dtype == bool else x.bounds


class _Detection:
    """It follows derivatives. In a rule's tangents it follows `values`, whatever their rules."""

    def __init__(self, sets: Sets, values: bool = False) -> None:
        self._sets, self._follows_values = sets, values

    def run(self, graph: Graph, inputs: Sequence[Facts]) -> list[Facts]:
        return graph.interpret(inputs, self._apply, lambda var: Facts.of(var.constant), frees=True)

    def _apply(self, node: Node, operands: list[Facts]) -> Sequence[Facts]:
        if node.is_call:
            return self._call(node, operands)
        op, (result,) = node.op, node.results
        if all(x.numbers is not None for x in operands):
            # It may be in a branch that is never taken, and so have a bad index.
            with contextlib.suppress(ArithmeticError, LookupError, ValueError):
                return [Facts.of(_computed(node, operands))]
        if result.dtype == INDEX:
            bounds = bounds_of_result(node, list(map(_bounds, operands, node.operands)))
            return [Facts.unknown(result, bounds)]
        has_sets = is_inexact(result) and (op.derivative or self._follows_values)
        if not has_sets or any(0 in x.shape for x in node.results):
            return [Facts.unknown(result)]
        if (rule := rule_for(op)) is None:
            return self.run(decompose(node), operands)
        found = rule(self._sets, node, *operands)
        is_whole = type(found) is np.ndarray and found.shape == result.shape
        return [Facts(found if is_whole else np.broadcast_to(found, result.shape))]

    def _call(self, node: Node, operands: list[Facts]) -> Sequence[Facts]:
        call = node.op
        if not any(x.is_active for x in operands):
            return list(map(Facts.unknown, node.results))
        if isinstance(call, Cond):
            return self._cond(call, *operands)
        if isinstance(call, Scan):
            return self._scan(call, operands)
        if isinstance(call, LoopCall):
            return self._any_number_of_steps(call, operands)
        if not self._follows_values and (found := self._by_rule(node, operands)):
            return found
        if self._follows_values and (inlined := call.inlined()) is not None:
            return self.run(inlined, operands)
        whole = dense(self._sets, node, *operands)
        return [_filled(whole, x) for x in node.results]

    def _by_rule(self, node: Node, operands: list[Facts]) -> list[Facts] | None:
        """A call's derivative is what its rule computes, which may differ from what it does."""
        inputs, active = [Var(x.shape, x.dtype) for x in node.operands], _active(operands)
        alone = Graph(inputs, [replace(node, operands=tuple(inputs))], node.results)
        try:
            pushed, flags = jvp_graph(alone, active, node.op.name)
        except Exception:  # It has no forward rule, or one that cannot be staged.
            return None
        primals = [x._replace(sets=np.asarray(np.minimum(x.sets, EMPTY))) for x in operands]
        outputs = _Detection(self._sets, values=True).run(
            pushed.pruned(pushed.outputs[len(flags) :]), [*primals, *chosen(operands, active)]
        )
        return [
            _filled(np.maximum(tangent.sets, EMPTY) if tangent else EMPTY, like)
            for tangent, like in zip(spread(outputs, flags), node.results, strict=True)
        ]

    def _cond(self, call: Cond, choice: Facts, *operands: Facts) -> list[Facts]:
        if choice.numbers is not None:
            return self.run(call.if_true if choice.numbers else call.if_false, operands)
        pairs = zip(*(self.run(graph, operands) for graph in call.graphs), strict=True)
        return [Facts(self._sets.union(a.sets, b.sets)) for a, b in pairs]

    def _scan(self, call: Scan, operands: list[Facts]) -> list[Facts]:
        body, length = call.body, call.length
        if length * len(body.nodes) <= _FEW_OPERATORS or not body.is_pure:
            return self._step_by_step(call, operands)
        of_step = size_of(
            [*body.inputs[: call.carried], *(y for x in body.nodes for y in x.results)]
        )
        rows = size_of([*call._parts(body.inputs)[1], *body.outputs[call.carried :]])
        if length * of_step <= _FEW_ELEMENTS or of_step <= _PER_ELEMENT * rows:
            return self._all_steps_at_once(call, operands)
        return self._any_number_of_steps(call, operands)

    def _step_by_step(self, call: Scan, operands: list[Facts]) -> list[Facts]:
        carry, xs, constants = call._parts(operands)
        stacks = [np.empty(x.shape, SET) for x in call.infer()[call.carried :]]
        for i in range(call.length)[:: -1 if call.backward else 1]:
            rows = [
                Facts(x.sets[i, ...], x.numbers if x.numbers is None else x.numbers[i]) for x in xs
            ]
            carry, ys = cut(self.run(call.body, [*carry, *rows, *constants]), call.carried)
            for stack, y in zip(stacks, ys, strict=True):
                stack[i] = y.sets
        return [*carry, *map(Facts, stacks)]

    def _all_steps_at_once(self, call: Scan, operands: list[Facts]) -> list[Facts]:
        """Run the steps as a batch. Then add each one's results to the next one's carry."""
        start, xs, constants = call._parts(operands)
        likes = [Spec((call.length, *x.shape), x.dtype) for x in call.body.inputs[: call.carried]]
        pairs = zip(_counters(call, operands), likes, strict=True)
        carry = [self._open(like) if known is None else Facts.of(known) for known, like in pairs]
        varies = [i < call.carried + call.sequences for i in range(len(operands))]
        steps, have = batch_graph(call.body, call.length, varies, call.name)
        steps = with_batched_outputs(steps, call.length, have, [True] * len(have))
        after, ys = cut(self.run(steps, [*carry, *xs, *constants]), call.carried)
        order = slice(None, None, -1 if call.backward else 1)
        for first, given, made, like in zip(start, carry, after, likes, strict=True):
            if is_inexact(like):
                self._sets.add(given.sets[order][0], first.sets)
                self._sets.add(given.sets[order][1:], made.sets[order][:-1])
        return [*(Facts(x.sets[order][-1, ...]) for x in after), *ys]

    def _any_number_of_steps(self, call: LoopCall, operands: list[Facts]) -> list[Facts]:
        """The carry's sets hold what they start with, and what a step makes of them."""
        start, xs, constants = call._parts(operands)
        likes = call.body.inputs[: call.carried]
        # A part that a step only passes on keeps its facts.
        changes = [x is not y for x, y in zip(likes, call.body.outputs, strict=False)]
        carry = [
            self._open(x) if c else old for x, c, old in zip(likes, changes, start, strict=True)
        ]
        rows = [Facts(self._sets.along(x.sets, [0])[0, ...]) for x in xs]
        after, ys = cut(self.run(call.body, [*carry, *rows, *constants]), call.carried)
        for given, *sources, like in chosen(zip(carry, start, after, likes, strict=True), changes):
            for source in sources if is_inexact(like) else ():
                self._sets.add(given.sets, source.sets)
        return [*carry, *map(_filled, (y.sets for y in ys), call.infer()[call.carried :])]

    def _open(self, like: Value) -> Facts:
        return Facts(self._sets.open(like.shape)) if is_inexact(like) else Facts.unknown(like)


def _active(operands: Sequence[Facts]) -> list[bool]:
    return [bool(x.is_active) for x in operands]


def _filled(sets: Any, like: Value) -> Facts:
    return Facts(np.broadcast_to(sets, like.shape)) if is_inexact(like) else Facts.unknown(like)


@np.errstate(all="ignore")
def _computed(node: Node, operands: Sequence[Facts]) -> Value:
    return node.op.impl(*(x.numbers for x in operands), **node.params)


def _counters(call: Scan, operands: Sequence[Facts]) -> list[Value | None]:
    """Each part of the carry in all steps, if it holds integers that need no unknown operand."""
    body, carried = call.body, call.carried
    inputs = body.inputs[:carried]
    wanted = [not is_inexact(x) for x in inputs]
    if not any(wanted):
        return [None] * carried
    stacking = replace(call, body=body.pruned([*body.outputs[:carried], *inputs]))
    pairs = zip(operands, body.inputs, strict=True)
    unknown = [
        x.numbers is None or (i < carried and is_inexact(var)) for i, (x, var) in enumerate(pairs)
    ]
    part, takes, gives = stacking.known_part(unknown)  # type: ignore[misc]
    return spread(part.evaluate([x.numbers for x in chosen(operands, takes)]), gives)[carried:]
