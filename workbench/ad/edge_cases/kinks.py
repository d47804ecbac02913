"""Finds the operators that are exactly at a kink, as ``abs(x)`` is at 0, and picks their rule.

Two things need more than the chain rule. A square root whose operand is 0 and has no slope is a
norm, and gets a norm's slope of 0. And inside another differentiation, every kink needs the term
that curvature.py adds. With less than full care, a kink is only detected, by a check that fails.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable

import numpy as np

from workbench.ad.block import Block
from workbench.ad.differentiation import (
    Care,
    Differentiation,
    are_known,
    assuming_finite,
    runs_user_code,
)
from workbench.ad.edge_cases import expansions
from workbench.ad.edge_cases.checks import care_needed, may_hold
from workbench.ad.edge_cases.curvature import Curvature
from workbench.ad.edge_cases.expansions import Expansions, constant
from workbench.ad.edge_cases.masks import both
from workbench.ad.edge_cases.ties import (
    KINKED,
    ROOTS,
    anywhere,
    marked,
    may_have_kink,
    ties_of,
    without_curvature,
)
from workbench.core.call import Call
from workbench.core.flags import Flags, chosen
from workbench.core.graph import Graph
from workbench.core.node import Node
from workbench.core.op import Op
from workbench.core.source import Source
from workbench.core.stage import BodyStage
from workbench.core.values import Params, Value, Values, is_inexact
from workbench.ops import elementwise as ew
from workbench.ops import maths
from workbench.ops.declare import chain, elementwise_op

#: The rule of a root whose slope is 0 where `y` is set. No other level sees it as an operator.
_flat_root = elementwise_op(
    "sqrt",
    lambda x, y: np.sqrt(x),
    None,
    lambda t, y, out: chain(ew.where(y, t.dtype.type(0), t), 0.5 / ew.one_where(y, out)),
    None,
    source=Source(__file__, 0, "sqrt"),
)


def _holds_kink(node: Node) -> bool:
    """Whether a node is an operator with a kink, or a call that holds one."""
    if node.is_call:
        return any(_holds_kink(inner) for graph in node.op.graphs for inner in graph.nodes)
    return may_have_kink(node.op, [x.constant for x in node.operands])


def _has_kink_in_floats(graph: Graph) -> bool:
    """False if its kinks lead only to other results, such as the condition of a loop."""
    floats = graph.pruned([x for x in graph.outputs if is_inexact(x)])
    return any(map(_holds_kink, floats.nodes))


def _is_root(node: Node) -> bool:
    return node.op in ROOTS and _holds_kink(node)


def _is_kinked_or_rough(node: Node) -> bool:
    return _holds_kink(node) or expansions.is_rough_at_zero(node)


def _tie_test(
    graph: Graph, moving: Flags, matters: Callable[[Node], bool]
) -> tuple[Graph | None, bool]:
    """A graph that tells whether an operator that `matters` is at a kink, if there is any.

    Also whether a call in the graph holds a kink. Only what the `moving` inputs reach counts.
    """
    moves, nodes, has_inner = set(chosen(graph.inputs, moving)), [], False
    for node in graph.nodes:
        if not moves.isdisjoint(node.operands) and (node.is_call or node.op.derivative):
            moves.update(x for x in node.results if is_inexact(x))
            if node.is_call:
                has_inner |= _holds_kink(node)
            elif node.results[0] in moves and matters(node):
                nodes.append(node)

    def test(*operands: Value) -> Values:
        needed = [x for node in nodes for x in (*node.operands, *node.results)]
        values = dict(zip(needed, graph.pruned(needed).replay(operands), strict=True))
        each = (ties_of(x.op, [values[v] for v in x.operands], values[x.results[0]]) for x in nodes)
        return [functools.reduce(ew.bitwise_or, map(anywhere, each))]

    staged = BodyStage("kink", "kink").trace(test, graph.inputs)[0].pruned() if nodes else None
    return staged, has_inner


class Kinks:
    """Applies the derivative rules of one interpreter, and corrects them at kinks."""

    def __init__(self, level: Differentiation, store: Expansions) -> None:
        self._level, self._store = weakref.proxy(level), store
        self._curvature = Curvature(self._level, store)

    def link(self, op: Op, operands: tuple[Value, ...], params: Params, out: Value) -> Value:
        """Like `Differentiation.link`."""
        level, curvature = self._level, self._curvature
        if curvature.is_busy:
            return level.link(op, operands, params, out)
        ties = self._ties(op, operands, out) if op in KINKED else None
        if level.care is not Care.FULL:
            if ties is not None:
                operands, out = self._assuming_none(ties, op, operands, out)
            return level.link(op, operands, params, out)

        if ties is not None and op in ROOTS:
            result = level.link(_flat_root, (operands[0], ties), {}, out)
            op, operands = maths.root, operands[:1]
        else:
            result = level.link(op, operands, params, out)
        if level.order > 1 and (ties is not None or curvature.is_needed(operands)):
            result = curvature.after(op, operands, params, result)
            if ties is None:
                return result
            result = curvature.at_kink(op, operands, ties, result)
            return curvature.one_sided(op, operands, ties, result)
        self._store.note(op, operands, params, result)
        return result

    def apply_call(
        self, call: Call, operands: Values, apply: Callable[[Call, Values], list[Value]]
    ) -> list[Value]:
        """``apply(call, operands)``, unless the call must be opened to see a kink inside it."""
        level, curvature = self._level, self._curvature
        is_block = isinstance(call, Block)
        if isinstance(call, Block) and self._must_open(call, operands):
            return call.body.replay(operands)
        if curvature.is_busy or level.care is not Care.FULL:
            return apply(call, operands)
        closed = functools.partial(self._apply_closed, apply)
        if level.order < 2 or is_block or not self._may_meet_kink(call, operands):
            return closed(call, operands)
        if (opened := call.exposing(_holds_kink, operands, closed)) is not None:
            return list(opened)
        results = closed(call, operands)
        if call.is_custom or not any(map(_has_kink_in_floats, call.graphs)):
            return results
        # A kink that its own step smooths has its term, unless it meets one from elsewhere.
        earlier = list(curvature.squares) if curvature.is_needed(operands) else []
        moving, is_strict = list(map(level.owns, operands)), level.order > 2 or bool(earlier)
        flags = marked(lambda xs: call(*xs), operands, moving, is_strict)
        return without_curvature(results, flags, [*chosen(operands, moving), *earlier])

    def _apply_closed(
        self, apply: Callable[[Call, Values], list[Value]], call: Call, operands: Values
    ) -> list[Value]:
        level, curvature, results = self._level, self._curvature, apply(call, operands)
        if curvature.is_needed(operands):
            return curvature.after_call(call, operands, results)
        self._store.note_call(level, call, operands, results)
        return results

    def _ties(self, op: Op, operands: Values, out: Value) -> Value | None:
        """Where an operator is at a kink that needs attention, or None if nowhere."""
        level = self._level
        # With less care, the infinite slope of a root shows in the derivative by itself.
        matters = level.care is Care.FULL if op in ROOTS else level.order > 1
        primals = [level.primal(x) for x in operands]
        if not matters or level.care is Care.UNCHECKED or not may_have_kink(op, primals):
            return None
        ties = ties_of(op, primals, out)
        if op in ROOTS and may_hold(ties):
            operand = self._store.get(operands[0])
            if operand.rough is True:
                return None
            if operand.rough is not False:
                ties = both(ties, ew.logical_not(operand.rough))
            ties = both(ties, ew.is_zero(constant(operand.jets[0].slope)))
        return ties if may_hold(ties) else None

    def _assuming_none(
        self, ties: Value, op: Op, operands: tuple[Value, ...], out: Value
    ) -> tuple[tuple[Value, ...], Value]:
        """Check that there is no kink, on a value that the rule reads, to be pruned with it."""
        level, evidence = self._level, ew.where(ties, out.dtype.type(np.nan), out.dtype.type(0))
        if op is maths.root:
            return operands, assuming_finite(out, evidence)
        checked = (
            level.with_derivative_of(x, assuming_finite(x.primal, evidence)) if level.owns(x) else x
            for x in operands
        )
        return tuple(checked), out

    def _must_open(self, block: Block, operands: Values) -> bool:
        """Whether its operators must run one by one, since a kink is in it or comes before it."""
        level = self._level
        primals = [level.primal(x) for x in operands]
        if level.care is not Care.FULL or level.observer is not None or not are_known(primals):
            return True
        if self._curvature.is_needed(operands) or self._store.has_rough(level, operands):
            return True
        moving = tuple([x is not primal for x, primal in zip(operands, primals, strict=True)])
        if level.order > 1:
            matters = _is_kinked_or_rough
        elif level.mode == "forward":
            matters = expansions.is_rough_at_zero
        else:
            # Whether a root is a norm depends on what came before it, unless nothing did.
            places = [x.place for x in chosen(operands, moving)]
            if max(places) < level.inputs and len(set(places)) == len(places):
                return False
            matters = _is_root
        test, has_inner = block.derived(_tie_test, moving, matters)
        if test and may_hold(test(*map(constant, primals))[0]):
            return True
        return has_inner and level.order > 1 and self._may_meet_kink(block, operands)

    def _may_meet_kink(self, call: Call, operands: Values) -> bool:
        level = self._level
        if not any(_holds_kink(node) for graph in call.graphs for node in graph.nodes):
            return False
        primals = [level.primal(x) for x in operands]
        if runs_user_code(call) or not are_known(primals):
            return True
        moved = [x if level.owns(x) else None for x in operands]
        return level.on_primals(lambda: care_needed(call, primals, moved)) is Care.FULL
