"""Gets a sparse derivative's entries from one sweep for each colour."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextvars import copy_context
from dataclasses import replace

import numpy as np

from workbench.ad import flat
from workbench.ad.decompose import decompose
from workbench.core.config import settings
from workbench.core.flags import chosen
from workbench.core.graph import Graph, call_operator, peak_bytes
from workbench.core.interpreter import Tracer
from workbench.core.node import Node
from workbench.core.values import Spec, Value, Values
from workbench.derivatives.sparse.colouring import NONE, Colouring
from workbench.derivatives.sparse.rules import window_of
from workbench.numpy._convert import unbox
from workbench.numpy._traced import box
from workbench.ops.convolve import convolve
from workbench.ops.convolve_nd import convolve_nd
from workbench.ops.declare import zeros
from workbench.ops.elementwise import cast, multiply, where
from workbench.ops.index import scatter_add, take
from workbench.ops.linalg import matmul
from workbench.ops.shape import concatenate, reshaped
from workbench.transforms import chunks
from workbench.transforms.calling import Point
from workbench.transforms.checkpoint import Checkpointed
from workbench.transforms.cond import Cond
from workbench.transforms.flat_tree import to_result
from workbench.transforms.jacobians import by_rows
from workbench.transforms.linearized import Linearized
from workbench.transforms.loop_call import LoopCall

#: A function from a vector to a vector.
Vectorial = Callable[[Value], Value]
#: All colours go in one batch if that takes so few bytes. Its seeds are then constants of the plan.
_AT_ONCE = 2**27


def _point(function: Vectorial, x: Value) -> Point:
    return Point.whole(lambda vector: box(function(unbox(vector))), [to_result(x)])


def linearized(name: str, f: Vectorial, x: Value) -> Linearized:
    return Linearized(name, _point(f, x))


def column_sums(name: str, push: flat.Flat, graph: Graph, colouring: Colouring) -> Value:
    """A row for each colour: the sum of its columns. `push` applies the linear `graph`."""
    (count, _), colours, like = colouring.counts, colouring.columns, graph.inputs[0]
    if count * peak_bytes(graph, 1) <= _AT_ONCE:
        seeds = (colours == np.arange(count)[:, None]).astype(like.dtype)
        sums, have = flat.vmap(name, push, count, [True], [seeds])
        return flat.with_batch_axis(count, sums, have, [True])[0]

    def of_colour(units: Values) -> Values:
        seed = take(units[0], np.maximum(colours, 0))
        return push([where(colours == NONE, like.dtype.type(0), seed)])

    return chunks.on_unit_vectors(name, of_colour, [Spec((count,), like.dtype)])[0]


def row_sums(name: str, f: Vectorial, x: Value, colouring: Colouring) -> Value:
    """A row for each colour: the sum of its rows, which is the gradient of its results' sum."""
    (_, count), colours = colouring.counts, colouring.rows

    def added(x: Value) -> Value:
        y, rows = f(x), np.flatnonzero(colours != NONE)
        y = y if len(rows) == len(colours) else take(y, rows)
        return scatter_add(zeros((count,), y.dtype), colours[rows], y)

    return by_rows(name, _point(added, x), False)[2][0][0]


def entries(sums: Values, colouring: Colouring, dtype: np.dtype) -> Value:
    """The numbers of the sparse matrix, from the sums of its columns and those of its rows."""
    parts = [reshaped(cast(x, dtype), (math.prod(x.shape),)) for x in sums if x is not None]
    if not parts:
        return np.zeros(0, dtype)
    return take(concatenate(*parts, axis=0) if parts[1:] else parts[0], colouring.places)


def with_strong_zeros(graph: Graph, operands: Values, fixed: Values = ()) -> Values:
    """Replay a graph so that the zeros of a constant factor, or a `fixed` one, stop NaN and inf.

    The pattern leaves out what they multiply. A NaN there would end up in another entry.
    """

    def has_zeros(x: Value) -> bool:
        return any(x is each for each in fixed) if isinstance(x, Tracer) else not x.all()

    def restaged(body: Graph, given: Values, carried: int) -> Graph:
        flags = [i >= carried and has_zeros(x) for i, x in enumerate(given[-len(body.inputs) :])]
        return flat.stage(
            "sparse", lambda xs: with_strong_zeros(body, xs, chosen(xs, flags)), body.inputs
        )

    def apply(node: Node, xs: Values) -> Values:
        if isinstance(call := node.op, LoopCall | Cond | Checkpointed):
            carried = getattr(call, "carried", 0)
            graphs = {name: restaged(x, xs, carried) for name, x in call.named_graphs.items()}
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
