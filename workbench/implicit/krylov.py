"""Solves J y = b from products with J alone, where J is the Jacobian of a graph in its first input.

`LinearSolve` is one call, which SciPy computes, and whose derivatives are further such calls.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy

from workbench.ad import flat
from workbench.core.call import Call, Pullback
from workbench.core.flags import Flags, chosen, flagged, present
from workbench.core.graph import Graph
from workbench.core.stage import LinearStage
from workbench.core.values import Spec, Value, Values
from workbench.implicit.plain import on_plain_arrays, outside_transforms
from workbench.ops.matrices import total
from workbench.ops.solve import inv
from workbench.transforms.one_by_one import one_by_one

#: Up to so many unknowns, J is formed after all if the iteration fails.
_FITS_IN_MEMORY = 2000


def product(graph: Graph, point: Values, v: Value, transposed: bool = False) -> Value:
    """J v, or Jᵀ v."""

    def function(xs: Values) -> Values:
        return graph.replay([*xs, *point[1:]])

    if transposed:
        return flat.or_zeros(flat.vjp("root", function, point[:1], [True], [v]), point[:1])[0]
    return flat.or_zeros(flat.jvp("root", function, point[:1], [v])[1], graph.outputs)[0]


def as_operator(graph: Graph, point: Values, transposed: bool = False) -> Any:
    """J or Jᵀ at a plain point, as SciPy's `LinearOperator`."""
    x, level = point[0], LinearStage("root", "root")
    linear = on_plain_arrays(
        level.trace(lambda v: [product(graph, point, v, transposed)], [x])[0].pruned()
    )
    return scipy.sparse.linalg.LinearOperator(
        (x.size, x.size), lambda v: np.array(linear([v.ravel().astype(x.dtype)])[0]), dtype=x.dtype
    )


@dataclass(eq=False)
class LinearSolve(Call):
    """Its operands are the graph's inputs, and then b. It gives NaN if it finds no solution."""

    graph: Graph = field(repr=False)
    transposed: bool = False
    name = "linear_solve"

    def infer(self) -> Values:
        return [Spec(self.graph.inputs[0].shape, self.graph.inputs[0].dtype)]

    def evaluate(self, operands: Values) -> Values:
        return [outside_transforms(lambda: self._iterated(operands[:-1], operands[-1]))]

    @np.errstate(all="ignore")
    def _iterated(self, point: Values, b: Value) -> Value:
        if not (np.isfinite(b).all() and b.any()):
            return b if not b.any() else np.full_like(b, np.nan)
        matrix, scale = as_operator(self.graph, point, self.transposed), np.abs(b).max()
        tolerance = np.finfo(b.dtype).eps ** 0.7
        y, failure = scipy.sparse.linalg.gcrotmk(matrix, b / scale, rtol=tolerance, maxiter=200)
        if failure and b.size <= _FITS_IN_MEMORY:
            return inv(matrix @ np.eye(b.size, dtype=b.dtype), raises=False) @ b
        return np.full_like(b, np.nan) if failure else (y * scale).astype(b.dtype)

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
