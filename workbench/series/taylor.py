"""taylor: all the derivatives along one direction, up to some order, in one pass."""

from __future__ import annotations

import math
from fractions import Fraction

from workbench.core.boundary import boundary
from workbench.core.errors import ArgumentValueError
from workbench.core.graph import Graph
from workbench.core.interpreter import observer
from workbench.core.trees import Tree
from workbench.core.values import Value, Values
from workbench.numpy._arguments import as_int
from workbench.ops.declare import repeated
from workbench.series.graphs import expand
from workbench.series.lazy import scaled
from workbench.series.recorded import Recorded
from workbench.transforms.calling import Function, Point
from workbench.transforms.flat_tree import to_result

#: Beyond this, even the scaled coefficients of exp would leave the range of float64.
_HIGHEST = 1000


def derivatives_along(graph: Graph, xs: Values, direction: Values, order: int) -> Values:
    """The outputs of a graph, then their first derivatives, and so on. None is zero."""
    # Coefficient k is derivative k over k!. Stretching t keeps that from underflowing.
    stretch = 2 ** round(math.lgamma(order + 1) / max(order, 1) / math.log(2))
    pairs = zip(xs, direction, strict=True)
    outputs = expand(
        graph, [[x] if t is None or not order else [x, t * stretch] for x, t in pairs], order
    )
    found = [y[0] for y in outputs]
    for k in range(1, order + 1):
        factor = float(Fraction(math.factorial(k), stretch**k))
        found += [scaled(y[k], factor) if k < len(y) else None for y in outputs]
    return found


@boundary
def taylor(f: Function, x: Tree, v: Tree = None, *, order: int) -> list[Tree]:
    """Give the derivatives 0 to `order` of t ↦ f(x + t v) at t = 0, in Taylor mode.

    Its cost grows as `order` squared, where that of nested derivatives doubles with each order.
    Divide derivative k by k! for the coefficient of the Taylor series.

    Parameters
    ----------
    f : callable
        Takes one tree, and gives a tree.
    x : tree
    v : tree, optional
        The direction, shaped like `x`. By default it is all ones.
    order : int
        From 0 to 1,000.

    Returns
    -------
    list
        The value of `f`, and then its derivatives, each shaped like the value.

    Examples
    --------
    >>> np.round(wb.taylor(lambda t: np.exp(np.exp(t) - 1), 0.0, order=7), 9)
    array([  1.,   1.,   2.,   5.,  15.,  52., 203., 877.])
    """
    if not 0 <= (order := as_int(order, "The order")) <= _HIGHEST:
        raise ArgumentValueError(f"The order is {order}.", f"Give one from 0 to {_HIGHEST:,}.")
    point = Point.whole(f, (x,))
    direction: list[Value]
    if v is None:
        direction = [repeated(x.dtype.type(1), x.shape)[()] for x in point.values]
    else:
        direction = point.matching((v,), "v", "x")
    recorded = Recorded("taylor", point, order)
    direction += [None] * len(recorded.captured)
    if (
        (looking := observer.get()) is not None
        and order
        and (line := recorded.line(direction, order))
    ):
        looking.taylor_started(line)
    result = recorded.result
    found = recorded.derive(lambda xs: derivatives_along(recorded.graph, xs, direction, order))
    count = len(result.values)
    values, *rest = (found[k * count : (k + 1) * count] for k in range(order + 1))
    return [result.replaced(map(to_result, values)), *map(result.derivatives, rest)]
