"""laplacian: the trace of the Hessian, in one forward pass.

It is twice the sum of the coefficients of t², over the series along each unit vector. The first
coefficients are carried as a batch, which is the Jacobian. The second ones enter each operator
linearly, so only their mean is carried. That halves the work. It is called the forward Laplacian.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from workbench.ad import flat
from workbench.ad.batch import Batch
from workbench.ad.differentiation import Care, care
from workbench.ad.edge_cases.ties import KINKED
from workbench.core.boundary import Boundary
from workbench.core.flags import cut
from workbench.core.graph import Graph, peak_bytes
from workbench.core.node import Node
from workbench.core.op import Map
from workbench.core.trees import Tree
from workbench.core.values import Spec, Value, Values
from workbench.ops.elementwise import square
from workbench.ops.index import INDEX
from workbench.ops.reduce import accurate_sum
from workbench.ops.shape import broadcast
from workbench.series.graphs import Expander, expand
from workbench.series.lazy import Series, add_up, scaled
from workbench.series.recorded import Recorded
from workbench.series.recurrences import series_of
from workbench.transforms import chunks
from workbench.transforms.around_jit import around_jit
from workbench.transforms.calling import Function, Point, as_positions, mark_transform
from workbench.transforms.flat_tree import or_zero_derivatives
from workbench.transforms.grad import Argnums
from workbench.transforms.scan import Scan

#: The bytes that the Jacobians of one chunk of directions should take.
_WORKING_MEMORY = 2**26


def _mean_over(directions: Batch, x: Value | None) -> Value | None:
    if not directions.owns(x):
        return x
    return accurate_sum(directions.unwrap(x), axes=(0,), keepdims=False) * (1 / directions.size)


def _second(series: Series) -> Value | None:
    return series[2] if len(series) > 2 else None


@dataclass
class _Averaging(Expander):
    """After each operator, all directions get the mean of their coefficients of t²."""

    directions: Batch = field(kw_only=True)

    def node(self, node: Node, operands: list[Series]) -> Sequence[Series]:
        moving = [x for x in operands if len(x) > 1]
        if len(moving) == 1 and (y := self._elementwise(node, operands, *moving)):
            return [y]
        results = super().node(node, operands)
        return [[*y[:2], _mean_over(self.directions, y[2])] if len(y) > 2 else y for y in results]

    def _elementwise(self, node: Node, operands: list[Series], x: Series) -> Series | None:
        """A shortcut for a smooth function of one number: ½ f″ multiplies the mean square slope."""
        if node.is_call or type(node.op.kernel) is not Map or node.op in KINKED:
            return None
        unit: Series = [x[0], broadcast(x[0].dtype.type(1), x[0].shape)]
        own = series_of(node.op, [unit if each is x else each for each in operands], node.params, 2)
        if (bend := _second(own)) is None:  # It is linear.
            return None
        squares = _mean_over(self.directions, None if x[1] is None else square(x[1]))
        second = add_up([scaled(_second(x), own[1]), scaled(squares, bend)])
        return [own[0], scaled(x[1], own[1]), second]


def _along(graph: Graph, xs: Values, captured: Values, numbers: Value) -> Values:
    """The part of the Laplacian that the unit vectors with these numbers give."""
    directions = Batch("laplacian", "laplacian", numbers.shape[0])
    units = directions.wrap(chunks.unit_vectors(numbers, xs), [True] * len(xs))
    inputs: list[Series] = [*map(list, zip(xs, units, strict=True)), *([x] for x in captured)]
    if care.get() is Care.FULL:  # At a kink, each direction needs its own second coefficient.
        outputs = expand(graph, inputs, 2)
    else:
        outputs = _Averaging(2, directions=directions).graph(graph, inputs)
    sums = [scaled(_mean_over(directions, _second(y)), 2 * directions.size) for y in outputs]
    return or_zero_derivatives(sums, graph.outputs)


def _in_chunks(graph: Graph, xs: Values, captured: Values) -> Values:
    count = chunks.size_of(chunks.as_reals(xs))
    if not count:
        return [None] * len(graph.outputs)
    number = math.ceil(count / max(1, _WORKING_MEMORY // max(1, peak_bytes(graph, len(xs)))))
    if number == 1:
        return _along(graph, xs, captured, np.arange(count))
    size = math.ceil(count / number)  # A number beyond the last gives a vector of zeros.

    def chunk(operands: Values) -> Values:
        return _along(graph, operands[1 : 1 + len(xs)], operands[1 + len(xs) :], operands[0])

    body = flat.stage("laplacian", chunk, [Spec((size,), INDEX), *xs, *captured])
    numbers = np.arange(number * size).reshape(number, size)
    parts = Scan(body, carried=0, sequences=1, length=number)(numbers, *xs, *captured)
    return [accurate_sum(x, axes=(0,), keepdims=False) for x in parts]


@around_jit
def laplacian(f: Function, argnums: Argnums = 0) -> Function:
    """Make the function that gives the trace of the Hessian of `f`, without forming the Hessian.

    It has the structure and shapes of the result of `f`, with a Laplacian for each element. The
    sum runs over all the numbers in the arguments at `argnums`.

    Examples
    --------
    >>> wb.laplacian(lambda x: np.sum(x**3))(np.array([1.0, 2.0]))
    np.float64(18.0)
    """
    positions = as_positions(argnums, "argnums")

    def laplacian_of_f(*args: object, **kwargs: object) -> Tree:
        with Boundary():
            point = Point(f, args, kwargs, positions)
            recorded = Recorded("laplacian", point, 2)
            found = recorded.derive(
                lambda xs: _in_chunks(recorded.graph, *cut(xs, len(point.values)))
            )
            return recorded.result.derivatives(found)

    return mark_transform(laplacian_of_f, "laplacian", f)
