"""One step of Newton's method from a solver's result, which tells whether that is a simple root.

The implicit derivative holds where the residual is 0 and its Jacobian is regular. A solver leaves
a small residual, and beside a double root a small Jacobian too, whose inverse would be finite and
wrong. The two cases differ in how much the Jacobian changes over one step: hardly at all near a
simple root, and by half near a double one. This is the test in Kantorovich's theorem.
"""

from __future__ import annotations

import itertools
from contextvars import copy_context
from typing import NamedTuple

import numpy as np

from workbench.core.graph import Graph, call_operator
from workbench.core.node import Node
from workbench.core.op import Map
from workbench.core.values import Value, Values, is_inexact
from workbench.implicit.linear import product, solver_at
from workbench.ops import elementwise as ew
from workbench.ops.reduce import max_

#: Over one step, the Jacobian of a simple root changes by at most this share.
_MOST_CHANGE = 0.05
#: A root is at most so far from the solver's result, relative to 1 plus its size.
_FARTHEST = 1e-3


class NewtonStep(NamedTuple):
    #: A better root, if the Jacobian `is_regular`, and otherwise the same.
    x: Value
    is_root: Value
    is_regular: Value


def _largest(x: Value) -> Value:
    return max_(ew.absolute(x), axes=(0,), keepdims=False)


def _with_rounding_errors(graph: Graph, point: Values) -> Value:
    """The residual, with a few units of error in each operator, to show how uncertain it is."""
    count = itertools.count(1)

    def apply(node: Node, operands: Values) -> Values:
        results = call_operator(node, operands)
        if node.is_call or type(node.op.kernel) is not Map or not is_inexact(y := results[0]):
            return results
        units = 2 + 6 * (0.618 * next(count) % 1)  # They differ, so that they do not cancel.
        return [y * y.dtype.type(1 + units * np.finfo(y.dtype).eps)]

    return copy_context().run(graph.interpret, point, apply)[0]


@np.errstate(all="ignore")
def newton_step(graph: Graph, point: Values) -> NewtonStep:
    """The graph gives the residual. The unknowns are its first input."""
    x, *rest = point = [ew.stop_gradient(each) for each in point]
    (residual,), solve = graph.replay(point), solver_at(graph, point)
    noise = _with_rounding_errors(graph, point) - residual
    step = solve(residual, False)
    probe = step + solve(noise, False)
    change = solve(product(graph, [x - probe, *rest], probe), False) - probe
    is_regular = ew.bitwise_and(
        ew.less_equal(_largest(change), _MOST_CHANGE * _largest(probe)),
        ew.isfinite(_largest(probe)),
    )
    is_near = ew.less_equal(_largest(step), _FARTHEST * (1 + _largest(x)))
    is_root = ew.bitwise_or(is_near, ew.less_equal(_largest(residual), 100 * _largest(noise)))
    is_root = ew.bitwise_and(is_root, ew.isfinite(_largest(residual)))
    return NewtonStep(ew.where(is_regular, x - step, x), is_root, is_regular)
