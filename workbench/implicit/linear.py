"""Solves J y = b, where J is the Jacobian of a graph in its first input.

A small J is formed and inverted, by operators. A large one never is: `LinearSolve` is one call,
which SciPy computes from products with J, and whose derivatives are further such calls.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import Context
from dataclasses import dataclass, replace

import numpy as np
import scipy

from workbench.ad import flat
from workbench.core.call import Call, Pullback
from workbench.core.flags import Flags, chosen, flagged, present
from workbench.core.graph import Graph
from workbench.core.stage import LinearStage
from workbench.core.values import Value, Values
from workbench.ops.linalg import matmul
from workbench.ops.matrices import total
from workbench.ops.solve import inv
from workbench.transforms import chunks
from workbench.transforms.one_by_one import one_by_one

#: Up to so many unknowns, the Jacobian is dense.
DENSE = 400


def product(graph: Graph, point: Values, v: Value, transposed: bool = False) -> Value:
    """J v, or Jᵀ v."""

    def function(xs: Values) -> Values:
        return graph.replay([*xs, *point[1:]])

    if transposed:
        return flat.or_zeros(flat.vjp("root", function, point[:1], [True], [v]), [v])[0]
    return flat.or_zeros(flat.jvp("root", function, point[:1], [v])[1], [v])[0]


def solver_at(graph: Graph, point: Values) -> Callable[[Value, bool], Value]:
    """The function ``(b, transposed) -> y``. It gives NaN where it finds no solution."""
    (size,) = point[0].shape
    if size > DENSE:
        call = LinearSolve(graph)
        return lambda b, transposed: replace(call, transposed=transposed)(*point, b)[0]
    if size == 1:
        with np.errstate(divide="ignore"):
            factor = 1 / product(graph, point, np.ones(1, point[0].dtype))
        return lambda b, transposed: b * factor
    (columns,) = chunks.on_unit_vectors("root", lambda v: [product(graph, point, *v)], point[:1])
    inverse = inv(columns, raises=False)  # of Jᵀ
    return lambda b, transposed: matmul(inverse, b) if transposed else matmul(b, inverse)


@dataclass(eq=False)
class LinearSolve(Call):
    """Its operands are the graph's inputs, and then b."""

    graph: Graph
    transposed: bool = False
    name = "linear_solve"
    is_self_contained = True

    def evaluate(self, operands: Values) -> Values:
        return [Context().run(self._iterated, operands[:-1], operands[-1])]

    @np.errstate(all="ignore")
    def _iterated(self, point: Values, b: Value) -> Value:
        if not (np.isfinite(b).all() and b.any()):
            return b if not b.any() else np.full_like(b, np.nan)
        linear, _ = LinearStage(self.name, self.name).trace(
            lambda v: [product(self.graph, point, v, self.transposed)], [b]
        )
        linear = linear.pruned()
        matrix = scipy.sparse.linalg.LinearOperator(
            (b.size, b.size),
            lambda v: linear.replay([np.array(v.ravel(), b.dtype)])[0],
            dtype=b.dtype,
        )
        tolerance = np.finfo(b.dtype).eps ** 0.7
        y, failure = scipy.sparse.linalg.gcrotmk(matrix, b, rtol=tolerance, maxiter=200)
        return np.full_like(b, np.nan) if failure else y.astype(b.dtype)

    def _product(self, y: Value) -> flat.Flat:
        return lambda point: [product(self.graph, point, y, self.transposed)]

    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        # J y = b, so J dy = db - dJ y.
        (y,), point, change = self(*primals), primals[:-1], None
        if any(present(tangents[:-1])):
            (change,) = flat.jvp(self.name, self._product(y), point, tangents[:-1])[1]
        if change is None and tangents[-1] is None:
            return [y], [None]
        return [y], self(*point, total(tangents[-1], None if change is None else -change))

    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pullback]:
        *of_point, of_b = flagged(wanted, len(primals))

        def pullback(residuals: Values, cotangents: Values) -> Values:
            *point, y = residuals
            (u,) = replace(self, transposed=not self.transposed)(*point, *cotangents)
            terms = flat.vjp(self.name, self._product(y), point, of_point, [-u])
            return [*terms, *chosen([u], [of_b])]

        results = self(*primals)
        return results, [True], [*primals[:-1], *results], pullback

    def batch(self, size: int, batched: Flags, operands: Values) -> tuple[Values, Flags]:
        return one_by_one(self, size, batched, operands)
