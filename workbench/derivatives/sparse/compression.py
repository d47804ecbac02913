"""Gets a sparse derivative's entries from one sweep for each colour."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import copy_context
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.ad import flat
from workbench.ad.decompose import decompose
from workbench.core.config import settings
from workbench.core.graph import Graph, call_operator
from workbench.core.interpreter import Tracer
from workbench.core.node import Node
from workbench.core.values import Value, Values
from workbench.derivatives.sparse.colouring import NONE, Colouring
from workbench.derivatives.sparse.rules import window_of
from workbench.numpy._convert import unbox
from workbench.numpy._traced import box
from workbench.ops.convolve import convolve
from workbench.ops.convolve_nd import convolve_nd
from workbench.ops.declare import zeros
from workbench.ops.elementwise import cast, multiply, where
from workbench.ops.index import scatter_add, take
from workbench.ops.linalg import flipped, matmul
from workbench.ops.shape import concatenate, reshaped
from workbench.transforms.calling import Point
from workbench.transforms.cond import Cond
from workbench.transforms.flat_tree import to_result
from workbench.transforms.jacobians import by_columns, by_rows
from workbench.transforms.loop_call import LoopCall

#: A function from a vector to a vector.
Vectorial = Callable[[Value], Value]


def _point(function: Vectorial, x: Value) -> Point:
    return Point.whole(lambda vector: box(function(unbox(vector))), [to_result(x)])


def compressed(name: str, f: Vectorial, x: Value, colouring: Colouring) -> list[Value | None]:
    """The sums of the Jacobian's columns of each colour, and those of its rows. Each is a row."""
    (forward, reverse), columns, rows = colouring.counts, colouring.columns, colouring.rows
    still = x.dtype.type(-0.0)  # Adding it changes no number.

    def moved(steps: Value) -> Value:
        """The function after all inputs of each colour have made that colour's step."""
        step = take(steps, np.maximum(columns, 0))
        return f(x + (where(columns == NONE, still, step) if NONE in columns else step))

    def added(x: Value) -> Value:
        y, chosen = f(x), np.flatnonzero(rows != NONE)
        y = y if len(chosen) == len(rows) else take(y, chosen)
        return scatter_add(zeros((reverse,), y.dtype), rows[chosen], y)

    def matrix(blocks: Any) -> Value:
        return cast(blocks[2][0][0], x.dtype)

    start = np.full(forward, still)
    return [
        flipped(matrix(by_columns(name, _point(moved, start), False))) if forward else None,
        matrix(by_rows(name, _point(added, x), False)) if reverse else None,
    ]


def entries(sums: Values, colouring: Colouring, dtype: np.dtype) -> Value:
    """The numbers of the sparse matrix, from the `compressed` ones."""
    parts = [reshaped(x, (x.shape[0] * x.shape[1],)) for x in sums if x is not None]
    if not parts:
        return np.zeros(0, dtype)
    return take(concatenate(*parts, axis=0) if parts[1:] else parts[0], colouring.places)


def with_strong_zeros(graph: Graph, operands: Values, fixed: Values = ()) -> Values:
    """Replay a graph so that the zeros of a constant factor, or a `fixed` one, stop NaN and inf.

    The pattern leaves out what they multiply. A NaN there would end up in another entry.
    """

    def has_zeros(x: Value) -> bool:
        return any(x is each for each in fixed) if isinstance(x, Tracer) else not x.all()

    def restaged(body: Graph) -> Graph:
        return flat.stage("sparse", lambda xs: with_strong_zeros(body, xs), body.inputs)

    def apply(node: Node, xs: Values) -> Values:
        if isinstance(call := node.op, LoopCall | Cond):
            graphs = {name: restaged(body) for name, body in call.named_graphs.items()}
            node = replace(node, op=replace(call, **graphs))  # type: ignore[type-var]
        elif node.op in (multiply, matmul) and any(map(has_zeros, xs)):
            node = replace(
                node, settings=(node.settings or settings.get())._replace(strong_zero=True)
            )
        elif node.op in (convolve, convolve_nd) and any(map(has_zeros, xs)):
            params = {"window": window_of(node), "method": "direct"}
            return with_strong_zeros(decompose(replace(node, op=convolve_nd, params=params)), xs)
        return call_operator(node, xs)

    return copy_context().run(graph.interpret, operands, apply, frees=True)
