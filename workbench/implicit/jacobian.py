"""The Jacobian J of a graph from a vector to a vector, in the form that suits its size and pattern.

Its entries and its solves are written in operators, so they can be differentiated in their turn.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import copy_context
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.ad import flat
from workbench.ad.graph_cache import cached
from workbench.core.errors import TooLargeError
from workbench.core.graph import Graph
from workbench.core.locks import cached_property
from workbench.core.values import Value, Values
from workbench.derivatives.sparse.colouring import by_columns_or_rows
from workbench.derivatives.sparse.detection import pattern_of
from workbench.derivatives.sparse.rules import Facts
from workbench.implicit.krylov import LinearSolve, as_operator, product
from workbench.implicit.plain import outside_transforms, plain_derivative
from workbench.ops.elementwise import divide
from workbench.ops.index import take
from workbench.ops.linalg import flipped, matmul
from workbench.ops.shape import reshaped
from workbench.ops.solve import inv
from workbench.ops.sparse_pattern import Pattern
from workbench.ops.sparse_solve import sparse_solve
from workbench.ops.sparse_solvers import LU
from workbench.transforms import chunks

#: Up to so many unknowns, the Jacobian is dense.
DENSE = 400
#: A sparse one has at most so many entries in a row.
_LONGEST_ROW = 100

#: ``solve(b, transposed)`` gives the y in J y = b, or in Jᵀ y = b. It is NaN if there is none.
Solve = Callable[[Value, bool], Value]


class Jacobian:
    """It is in the graph's first input. A *point* has values for all the inputs."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def entries(self, point: Values) -> Values:
        """What J is known by at this point."""
        raise NotImplementedError

    def solver(self, entries: Values) -> Solve:
        raise NotImplementedError

    def matrix(self, entries: Values) -> Any:
        """J as SciPy takes it, from plain entries."""
        return entries[0]

    def largest(self, x: np.ndarray) -> np.ndarray:
        """The size of a plain vector, for each system of equations that it belongs to."""
        return np.abs(x).max()

    @cached_property
    def plain_entries(self) -> flat.Flat:
        return plain_derivative(self.entries, self.graph.inputs)

    @cached_property
    def plain_product(self) -> flat.Flat:
        """From a point, and then v, to J v."""
        likes = [*self.graph.inputs, self.graph.inputs[0]]
        return plain_derivative(lambda xs: [product(self.graph, xs[:-1], xs[-1])], likes)


class Dense(Jacobian):
    def entries(self, point: Values) -> Values:
        (columns,) = chunks.on_unit_vectors(
            "root", lambda v: [product(self.graph, point, *v)], point[:1]
        )
        return [flipped(columns)]

    def solver(self, entries: Values) -> Solve:
        inverse = inv(*entries, raises=False)
        return lambda b, transposed: matmul(b, inverse) if transposed else matmul(inverse, b)


class Diagonal(Jacobian):
    """Each equation has one unknown, and is a system of its own."""

    def entries(self, point: Values) -> Values:
        return [product(self.graph, point, np.ones(point[0].shape, point[0].dtype))]

    def solver(self, entries: Values) -> Solve:
        return lambda b, transposed: divide(b, *entries)

    def matrix(self, entries: Values) -> Any:
        return np.diag(entries[0])

    def largest(self, x: np.ndarray) -> np.ndarray:
        return np.abs(x)


class Sparse(Jacobian):
    """Its entries take one product for each colour. Solves at a point share one factorisation."""

    def __init__(self, graph: Graph, pattern: Any) -> None:
        super().__init__(graph)
        colouring = by_columns_or_rows(pattern, forward=True, reverse=False, both=False)
        self._pattern, self._places = Pattern.of(pattern), colouring.places
        colours = np.arange(colouring.counts[0])[:, None]
        self._seeds = (colouring.columns == colours).astype(graph.inputs[0].dtype)

    def entries(self, point: Values) -> Values:
        count, seeds = len(self._seeds), [self._seeds]
        sums, have = flat.vmap(
            "root", lambda v: [product(self.graph, point, *v)], count, [True], seeds
        )
        (sums,) = flat.with_batch_axis(count, sums, have, [True])
        return [take(reshaped(sums, (count * sums.shape[1], 1)), self._places)]

    def solver(self, entries: Values) -> Solve:
        def solve(b: Value, transposed: bool) -> Value:
            options = {"pattern": self._pattern, "solver": LU(), "adjoint": transposed}
            return reshaped(sparse_solve(*entries, reshaped(b, (*b.shape, 1)), **options), b.shape)

        return solve

    def matrix(self, entries: Values) -> Any:
        return self._pattern.matrix(entries[0][:, 0]).copy()


class Operator(Jacobian):
    """It is known only by its products with vectors."""

    def entries(self, point: Values) -> Values:
        return point

    def solver(self, entries: Values) -> Solve:
        call = LinearSolve(self.graph)
        return lambda b, transposed: replace(call, transposed=transposed)(*entries, b)[0]

    def matrix(self, entries: Values) -> Any:
        return as_operator(self.graph, entries)


def sparse_pattern(graph: Graph) -> Any:
    """The pattern of J, or None if that is empty or has a long row."""
    others = [*map(Facts.unknown, graph.inputs[1:])]
    most = _LONGEST_ROW * graph.outputs[0].shape[0]
    try:
        pattern = copy_context().run(pattern_of, graph.pruned(graph.outputs[:]), others, most)
    except TooLargeError:
        return None
    return pattern if 0 < np.diff(pattern.indptr).max() <= _LONGEST_ROW else None


@cached
def _jacobian_of(graph: Graph, may_be_diagonal: bool) -> Jacobian:
    (size,) = graph.inputs[0].shape
    if size == 1:
        return Diagonal(graph)
    pattern = sparse_pattern(graph) if size > DENSE or may_be_diagonal else None
    if pattern is not None and may_be_diagonal and np.array_equal(*pattern.tocoo().coords):
        return Diagonal(graph)
    if size <= DENSE:
        return Dense(graph)
    return Operator(graph) if pattern is None else Sparse(graph, pattern)


def jacobian_of(graph: Graph, may_be_diagonal: bool = False) -> Jacobian:
    """That of a graph with as many equations as unknowns."""
    return outside_transforms(lambda: _jacobian_of(graph, may_be_diagonal))
