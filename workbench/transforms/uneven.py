"""Runs a graph on a whole batch, although only some examples take that branch or that step."""

from __future__ import annotations

from workbench.ad import flat
from workbench.ad.graphs import batch_graph
from workbench.core.flags import Flags
from workbench.core.graph import Graph
from workbench.core.values import Value, Values
from workbench.ops.elementwise import stop_gradient, where
from workbench.ops.index import take
from workbench.ops.reduce import argmax
from workbench.ops.shape import reshaped


def select_examples(mask: Value, first: Value, second: Value) -> Value:
    """The examples of `first` that are in `mask`, and the others of `second`."""
    return where(reshaped(mask, mask.shape + (1,) * (first.ndim - 1)), first, second)


def with_safe_examples(mask: Value, batched: Flags, operands: Values) -> tuple[Value, Values]:
    """Whether any example is in `mask`, and the operands with one of those for all the others.

    So a graph that runs on the whole batch meets no NaN or bad index that the mask was to avoid.
    """
    donor = argmax(mask, axis=0)
    return take(mask, donor), [
        select_examples(mask, x, stop_gradient(take(x, donor))) if flag else x
        for x, flag in zip(operands, batched, strict=True)
    ]


def step_some(body: Graph, mask: Value, batched: Flags, operands: Values) -> Values:
    """The next carry of a batch, of which the examples in `mask`, at least one, make a step."""
    (size,) = mask.shape
    mapped, found = batch_graph(body, size, batched, "while_loop")
    results = mapped.replay(with_safe_examples(mask, batched, operands)[1])
    results = flat.with_batch_axis(size, results, found, batched[: len(results)])
    return [
        old if y is x else select_examples(mask, new, old)
        for x, y, old, new in zip(body.inputs, body.outputs, operands, results, strict=False)
    ]
