"""Turns a graph on arrays of any shape, real or complex, into one from a real vector to another."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from workbench.ad import flat
from workbench.ad.differentiation import for_any_use
from workbench.ad.graph_cache import cached
from workbench.ad.graphs import unobserved
from workbench.core.flags import cut
from workbench.core.graph import Graph
from workbench.core.values import Spec, Value, Values, is_complex, real_dtype
from workbench.ops.complex_parts import imag, make_complex, real
from workbench.ops.elementwise import cast
from workbench.ops.shape import concatenate, reshaped
from workbench.transforms.chunks import as_reals, rows_in, size_of, spans


def vector_like(values: Values) -> Spec:
    dtype = real_dtype(np.result_type(*(x.dtype for x in values)))
    return Spec((size_of(as_reals(values)),), dtype)


def joined(values: Values, dtype: np.dtype) -> Value:
    """All the real numbers in the values, end to end."""
    parts = [part for x in values for part in ((real(x), imag(x)) if is_complex(x) else (x,))]
    parts = [reshaped(cast(x, dtype), (size_of([x]),)) for x in parts]
    return concatenate(*parts, axis=0) if parts[1:] else parts[0]


def parted(vector: Value, likes: Values) -> list[Value]:
    """Undo `joined`."""

    def part(like: Value, span: range) -> Value:
        if is_complex(like):
            half, spec = len(span) // 2, Spec(like.shape, real_dtype(like.dtype))
            return make_complex(part(spec, span[:half]), part(spec, span[half:]))
        return reshaped(cast(rows_in(span, vector), like.dtype), like.shape)

    return list(map(part, likes, spans(as_reals(likes))))


def staged(function: flat.Flat, likes: Values) -> Graph:
    """The graph of a function of the library's, which may be differentiated at any point."""
    return unobserved(lambda: for_any_use(lambda: flat.stage("root", function, likes)))


def derived(transform: Callable[..., Graph]) -> Callable[..., Graph]:
    """Cache a function from a graph to a graph, and hide its work from observers."""
    kept = cached(transform)
    return lambda *args: unobserved(lambda: for_any_use(lambda: kept(*args)))


@derived
def on_vectors(graph: Graph, unknowns: int = 1) -> Graph:
    """The graph with one vector for its first inputs, and one for its outputs."""
    likes, parameters = cut(graph.inputs, unknowns)
    vector = vector_like(likes)

    def function(xs: Values) -> Values:
        return [joined(graph.replay([*parted(xs[0], likes), *xs[1:]]), vector.dtype)]

    return staged(function, [vector, *parameters])
