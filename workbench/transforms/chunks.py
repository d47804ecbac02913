"""Applies a linear map to every unit vector, a chunk at a time, so that memory stays bounded."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from workbench.ad import flat
from workbench.core.errors import TooLargeError
from workbench.core.graph import peak_bytes
from workbench.core.memory import machine_memory
from workbench.core.stage import LinearStage
from workbench.core.values import Spec, Value, Values, is_complex, real_dtype
from workbench.ops.complex_parts import make_complex
from workbench.ops.elementwise import cast, equal
from workbench.ops.index import INDEX, index
from workbench.ops.shape import reshaped
from workbench.transforms.flat_tree import float_dtype
from workbench.transforms.scan import Scan

#: Up to this many unit vectors go in one batch, whatever they cost.
FEW = 8
#: The bytes that the intermediates of one chunk should take.
WORKING_MEMORY = 16 * 2**20


def size_of(values: Values) -> int:
    return sum(math.prod(value.shape) for value in values)


def spans(values: Values) -> list[range]:
    """Where each value's elements lie when all are laid end to end."""
    ends = itertools.accumulate((math.prod(value.shape) for value in values), initial=0)
    return [range(*pair) for pair in itertools.pairwise(ends)]


def as_reals(values: Values) -> list[Spec]:
    """The values' real numbers. A complex one gains a first axis, for its two parts."""
    return [Spec((2, *x.shape), real_dtype(x.dtype)) if is_complex(x) else x for x in values]


def rows_in(span: range, rows: Value) -> Value:
    return (
        rows if len(span) == rows.shape[0] else index(rows, key=(span, *map(range, rows.shape[1:])))
    )


def rows_for(likes: Values, rows: Value) -> list[Value]:
    """Share out `rows`, one for each unit vector. The two for a complex element are joined."""

    def own(like: Value, span: range) -> Value:
        if not is_complex(like):
            return rows_in(span, rows)
        half = len(span) // 2
        return make_complex(rows_in(span[:half], rows), rows_in(span[half:], rows))

    return list(map(own, likes, spans(as_reals(likes))))


def unit_vectors(numbers: Value, likes: Values) -> list[Value]:
    """For each of `numbers`, values like `likes` that are 1 at that real number, and else 0."""
    (count,) = numbers.shape
    column = reshaped(numbers, (count, 1))

    def units(like: Value, span: range) -> Value:
        if is_complex(like):
            part, half = Spec(like.shape, real_dtype(like.dtype)), len(span) // 2
            return make_complex(units(part, span[:half]), units(part, span[half:]))
        is_one = equal(column, np.arange(span.start, span.stop))
        return reshaped(cast(is_one, float_dtype(like)), (count, *like.shape))

    return list(map(units, likes, spans(as_reals(likes))))


def on_unit_vectors(name: str, function: flat.Flat, likes: Values) -> Values:
    """`function`'s results for each element of `likes`, along a new leading axis."""
    count = size_of(as_reals(likes))

    def on(function: flat.Flat, numbers: Value, captured: Sequence[Value] = ()) -> Values:
        batched = [True] * len(likes) + [False] * len(captured)
        operands = [*unit_vectors(numbers, likes), *captured]
        results, have = flat.vmap(name, function, numbers.shape[0], batched, operands)
        return flat.with_batch_axis(numbers.shape[0], results, have, [True] * len(results))

    if count <= FEW:
        return on(function, np.arange(count))
    # Staged, it shows what one vector costs, and all that is the same for each is done just once.
    specs = [Spec(like.shape, float_dtype(like)) for like in likes]
    graph, captured = LinearStage(name, name).trace(lambda *units: function(units), specs)
    graph = graph.pruned()
    chunks = math.ceil(count / max(1, WORKING_MEMORY // peak_bytes(graph, len(likes))))
    if chunks == 1:
        return on(graph.replay, np.arange(count), captured)
    size = math.ceil(count / chunks)
    body = flat.stage(
        name, lambda xs: on(graph.replay, xs[0], xs[1:]), [Spec((size,), INDEX), *captured]
    )
    # The last chunk is filled up with the last vector: zeros might meet an inf.
    numbers = np.minimum(np.arange(chunks * size), count - 1).reshape(chunks, size)
    results = Scan(body, carried=0, sequences=1, length=chunks)(numbers, *captured)
    return [rows_in(range(count), reshaped(x, (chunks * size, *x.shape[2:]))) for x in results]


def check_fits(rows: int, columns: Values) -> None:
    """Refuse a dense matrix of derivatives that is larger than the machine's memory."""
    needed = rows * sum(math.prod(x.shape) * float_dtype(x).itemsize for x in columns)
    if needed > WORKING_MEMORY and needed > (memory := machine_memory()):
        raise TooLargeError(
            f"A dense {rows:,} × {size_of(columns):,} matrix of derivatives needs "
            f"{needed / 1e9:,.1f} GB, and this machine has {memory / 1e9:,.1f} GB.",
            "Use products with it instead (wb.hvp, wb.jvp, wb.vjp), or wb.diaghessian.",
        )
