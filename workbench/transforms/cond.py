"""cond: a branch that stays one node under every transform.

`Cond` is the call, and the function `cond` stages the user's two branches and applies it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.ad import flat
from workbench.ad.edge_cases.checks import numbers_or_none
from workbench.ad.flat import or_zeros
from workbench.ad.graphs import (
    Derived,
    active_outputs,
    batch_graph,
    jvp_graph,
    partial_eval,
    split_graph,
    unobserved,
    vjp_graph,
    with_batched_outputs,
    with_zero_outputs,
)
from workbench.core.boundary import boundary
from workbench.core.call import Call, Pullback, Pushforward, Split, Target
from workbench.core.errors import ShapeError
from workbench.core.flags import Flags, chosen, cut, either, flagged, negated, present, spread
from workbench.core.graph import Graph, call_operator
from workbench.core.interpreter import Tracer, abstract_level, inside_transform, peek
from workbench.core.node import Node, Var
from workbench.core.stage import BodyStage
from workbench.core.trees import Tree, flatten_like, paths, tree_map
from workbench.core.values import Value, Values, describe
from workbench.numpy._convert import is_weak, result_type, unbox_as
from workbench.numpy._traced import Traced
from workbench.ops.declare import zeros
from workbench.ops.elementwise import cast, logical_not, where
from workbench.ops.index import assign, take
from workbench.ops.linalg import matmul
from workbench.ops.shape import concatenate
from workbench.transforms.calling import call_traced, check_function
from workbench.transforms.flat_tree import (
    FlatTree,
    is_array,
    to_argument,
    to_operand,
    to_result_like,
)
from workbench.transforms.one_by_one import one_by_one
from workbench.transforms.opaque import is_recorded
from workbench.transforms.states import states_frozen
from workbench.transforms.uneven import select_examples, with_safe_examples

#: Of the operators that have no kernel, those that are safe to run in a branch that is not taken.
_NEVER_RAISE = (matmul, concatenate, assign, take)


@dataclass(eq=False)
class Cond(Call):
    """The `Call` that `wb.cond` makes.

    The first operand chooses a branch, which gets the other operands.

    Attributes
    ----------
    if_true, if_false : Graph

    Examples
    --------
    >>> (call,) = wb.extend.stage(lambda x: wb.cond(x > 0, np.sin, np.cos, x), 1.0).graph.calls()
    >>> [graph.nodes[0].op for graph in call.graphs]
    [sin, cos]
    """

    if_true: Graph
    if_false: Graph
    name = "cond"
    is_self_contained = True

    def evaluate(self, operands: Values) -> Values:
        return (self.if_true if operands[0] else self.if_false).replay(operands[1:])

    def lower(self, target: Target, operands: Values) -> Values:
        return target.branch(operands[0], self.if_true, self.if_false, operands[1:])

    def _derived(
        self, transform: Callable[[Graph], Derived], fill: Callable[[Graph, Flags, Flags], Graph]
    ) -> tuple[Cond, Flags]:
        """A cond of the transformed branches. `fill` gives each the outputs that it lacks."""
        derived = [transform(graph) for graph in self.graphs]
        flags = either(derived[0][1], derived[1][1])
        return Cond(*(fill(graph, own, flags) for graph, own in derived)), flags

    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        return self.push_through(flat.jvp, primals, tangents)

    def push_through(
        self, push: Pushforward, primals: Values, tangents: Values
    ) -> tuple[Values, Values]:
        active, outputs = present(tangents[1:]), self.if_true.outputs
        pushed, active_out = self._derived(
            lambda graph: jvp_graph(graph, active, self.name, push),
            lambda graph, have, want: with_zero_outputs(graph, outputs, have, want),
        )
        results, out_tangents = cut(pushed(*primals, *chosen(tangents[1:], active)), len(outputs))
        return results, spread(out_tangents, active_out)

    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pullback]:
        # The residuals are the operands. The backward cond runs the branch again.
        active, inputs = flagged(wanted, len(primals))[1:], self.if_true.inputs

        def pullback(residuals: Values, cotangents: Values) -> Values:
            seeded = present(cotangents)
            pulled, reached = self._derived(
                lambda graph: vjp_graph(graph, active, seeded, self.name),
                lambda graph, have, want: with_zero_outputs(graph, inputs, have, want),
            )
            return chosen(spread(pulled(*residuals, *chosen(cotangents, seeded)), reached), active)

        each = unobserved(lambda: [active_outputs(x, active, self.name) for x in self.graphs])
        return self(*primals), either(*each), primals, pullback

    def batch(self, size: int, batched: Flags, operands: Values) -> tuple[Values, Flags]:
        choice, xs, flags = operands[0], operands[1:], batched[1:]
        if not batched[0]:
            mapped, batched_out = self._derived(
                lambda graph: batch_graph(graph, size, flags, self.name),
                lambda graph, have, want: with_batched_outputs(graph, size, have, want),
            )
            return mapped(choice, *xs), batched_out
        if not self.is_pure:
            return one_by_one(self, size, batched, operands)
        sides = [
            _on_examples(graph, size, mask, flags, xs)
            for graph, mask in zip(self.graphs, (choice, logical_not(choice)), strict=True)
        ]
        results = [select_examples(choice, *pair) for pair in zip(*sides, strict=True)]
        return results, [True] * len(results)

    def dependents(self, flags: Flags, through: Callable[[Graph, Flags], Flags]) -> Flags | None:
        return None if flags[0] else either(*(through(x, flags[1:]) for x in self.graphs))

    def known_part(self, unknown: Flags) -> tuple[Call, Flags, Flags] | None:
        if unknown[0]:
            return None
        parts = [partial_eval(graph, unknown[1:]) for graph in self.graphs]
        gives = negated(either(parts[0][2], parts[1][2]))
        graphs = (
            known.pruned(chosen(spread(known.outputs, negated(found)), gives))
            for known, _, found in parts
        )
        return Cond(*graphs), negated(unknown), gives

    def split(self) -> Split | None:
        # The record has room for both branches. The one that runs gives zeros for the other.
        first, second = map(split_graph, self.graphs)
        if first is None or second is None:
            return None
        count, inputs = len(self.if_true.outputs), len(self.if_true.inputs)
        likes = [*first[0].outputs[count:], *second[0].outputs[count:]]
        in_first = [i < len(first[0].outputs) - count for i in range(len(likes))]
        recorders, replayers = [], []
        for (recorder, replayer), own in ((first, in_first), (second, negated(in_first))):
            recorders.append(with_zero_outputs(recorder, likes, own, [True] * len(likes)))
            given = zip(spread(replayer.inputs[inputs:], own), likes, strict=True)
            record = [x or Var(like.shape, like.dtype) for x, like in given]
            replayers.append(
                Graph([*replayer.inputs[:inputs], *record], replayer.nodes, replayer.outputs)
            )
        return Split(Cond(*recorders), count, Cond(*replayers), 1 + inputs)

    def exposing(
        self, is_kink: Callable[[Node], bool], operands: Values, apply: object
    ) -> Values | None:
        choice, *xs = operands
        if any(is_kink(x) and not _is_harmless(x) for graph in self.graphs for x in graph.nodes):
            known = numbers_or_none(choice)  # Only the chosen branch can run outside a cond.
            return None if known is None else self.evaluate([known, *xs])
        sides = map(_run_anyway, self.graphs, (choice, logical_not(choice)), (xs, xs))
        return [where(choice, *pair) for pair in zip(*sides, strict=True)]


def _is_harmless(node: Node) -> bool:
    """Whether it has no effect, and neither raises nor runs for ever, whatever its operands."""
    if node.is_call:
        inner = (x for graph in node.op.graphs for x in graph.nodes)
        has_callback = not node.is_pure or is_recorded(node.op)  # The latter has it in its rule.
        return not (has_callback or node.op.may_not_end) and all(map(_is_harmless, inner))
    return node.op.kernel is not None or node.op in _NEVER_RAISE


def _run_anyway(branch: Graph, is_taken: Value, operands: Values) -> Values:
    """Run a branch that may not be taken. Each node that could do harm has a cond of its own."""

    def apply(node: Node, xs: Values) -> Values:
        if _is_harmless(node):
            return call_operator(node, xs)
        alone = flat.stage("cond", functools.partial(call_operator, node), xs)
        return Cond(alone, _giving_zeros(alone))(is_taken, *xs)

    return copy_context().run(branch.interpret, operands, apply)


def _giving_zeros(graph: Graph) -> Graph:
    return Graph(graph.inputs, [], [Var.of(zeros(y.shape, y.dtype)) for y in graph.outputs])


def _on_examples(graph: Graph, size: int, mask: Value, batched: Flags, operands: Values) -> Values:
    """Run a branch on a whole batch, of which only the examples in `mask` take it."""
    branch, found = batch_graph(graph, size, batched, "cond")
    branch = with_batched_outputs(branch, size, found, [True] * len(found))
    if not size:
        return or_zeros([None] * len(branch.outputs), branch.outputs)
    is_taken, operands = with_safe_examples(mask, batched, operands)
    return Cond(branch, _giving_zeros(branch))(is_taken, *operands)


def _stage_branch(
    branch: Callable[..., Any], operands: Tree
) -> tuple[Graph, list[Tracer], FlatTree]:
    level = BodyStage("cond", branch)
    result = level.run_capturing(
        lambda: FlatTree(call_traced(branch, *tree_map(_private, operands)), _is_value, exact=True)
    )
    result.check_leaves("result", "leave it out")
    return *level.graph(result.values), result


def _private(leaf: Any) -> Any:
    """A write by one branch must not reach the other, or the caller."""
    if type(leaf) is np.ndarray and not inside_transform():
        return leaf.copy()
    is_writable = isinstance(leaf, Traced | np.ndarray) and is_array(leaf)
    return to_argument(to_operand(leaf), leaf) if is_writable else leaf


def _is_value(leaf: Any) -> bool:
    return is_array(leaf) or type(leaf) is bool


def _pair_up(first: FlatTree, second: FlatTree) -> tuple[list[int], list[np.dtype]]:
    """For each of the first branch's values, which of the second's matches, and their dtype."""
    numbered = second.structure.unflatten(range(len(second.leaves)))
    places = flatten_like(first.structure, numbered, "the result of if_false", "if_true")
    values = dict(zip(second.places, range(len(second.places)), strict=True))
    order, dtypes = [], []
    for place, (one, other_place) in enumerate(zip(first.leaves, places, strict=True)):
        other = second.leaves[other_place] if type(other_place) is int else other_place
        if _is_value(one) and other_place in second.places and np.shape(one) == np.shape(other):
            order.append(values[other_place])
            dtypes.append(result_type(one, other))
        elif _is_value(one) or _is_value(other) or one != other:
            found = [describe(to_operand(x)) if _is_value(x) else repr(x) for x in (one, other)]
            raise ShapeError(
                f"The branches of cond differ in {paths(first.structure, 'result')[place]}: "
                f"{found[0]} against {found[1]}.",
                "Return the same structure and shapes from both.",
            )
    return order, dtypes


@boundary
def cond(
    pred: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Tree
) -> Tree:
    """Give ``if_true(*operands)`` if `pred` holds, and otherwise ``if_false(*operands)``.

    Unlike Python's `if` it works under `jit`, `vmap` and `scan`, and unlike ``np.where`` it lets
    no NaN or error of the other branch through. Both must return the same structure and shapes.

    Parameters
    ----------
    pred : bool
        One truth value, which may be traced.
    if_true, if_false : callable
    *operands : trees
        The arguments of the branch that is taken.

    Examples
    --------
    >>> safe_root = lambda x: wb.cond(x > 0, np.sqrt, lambda x: 0 * x, x)
    >>> wb.vmap(wb.grad(safe_root))(np.array([-1.0, 4.0]))
    array([0.  , 0.25])
    """
    for branch in (if_true, if_false):
        check_function("cond", branch, "wb.cond(x > 0, lambda: a, lambda: b)")
    choice = unbox_as(pred, np.dtype(bool))
    if choice.shape:
        raise ShapeError(
            f"cond needs one condition, but got shape {choice.shape}.",
            "Use np.where to choose element by element, or map cond with vmap.",
        )
    with states_frozen("cond"):
        if not abstract_level(choice):
            return (if_true if peek(choice) else if_false)(*tree_map(_private, operands))
        (one, one_captured, first), (other, other_captured, second) = (
            _stage_branch(branch, operands) for branch in (if_true, if_false)
        )
    order, dtypes = _pair_up(first, second)
    values = [*one_captured, *other_captured]

    def run_first(xs: Values) -> Values:
        return list(map(cast, one.replay(xs[: len(one.inputs)]), dtypes))

    def run_second(xs: Values) -> Values:
        results = other.replay(xs[len(one.inputs) :])
        return [cast(results[i], dtype) for i, dtype in zip(order, dtypes, strict=True)]

    call = Cond(*(flat.stage("cond", run, values) for run in (run_first, run_second)))
    # A result is a Python number only if it is one in both branches.
    others = [second.leaves[second.places[i]] for i in order]
    likes = [
        first.leaves[place] if is_weak(x) else x
        for place, x in zip(first.places, others, strict=True)
    ]
    results = map(to_result_like, call(choice, *values), likes)
    # A flag on which the branches agree, such as a layer's mode, stays known.
    agreed = (
        type(x) is bool and x is first.leaves[i] for i, x in zip(first.places, others, strict=True)
    )
    return first.replaced(
        x if same else y for same, x, y in zip(agreed, others, results, strict=True)
    )
