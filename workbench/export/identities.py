"""The algebra that makes a derivative short: no factors of 1, no columns where vectors will do.

Each rule gets a node's result and operands, and gives a simpler result, or None. That may still
need broadcasting.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from workbench.core.node import Node, Var
from workbench.core.op import Op
from workbench.core.snapshots import without_repeats
from workbench.core.values import Value
from workbench.ops import elementwise as ew
from workbench.ops import index, linalg, maths, shape
from workbench.ops.declare import is_from_zeros


class Builder(Protocol):
    """What a rule uses of the graph that is being built."""

    producers: dict[Var, Node]
    is_backward: bool

    def apply(self, op: Op, /, *operands: Var, **params: Any) -> Var: ...

    def made_by(self, var: Var, op: Op) -> Sequence[Var]: ...

    def is_nameless(self, var: Var) -> bool: ...


def uniform(var: Var) -> Value | None:
    """The one number of which a constant consists, if it does."""
    if var.constant is None:
        return None
    distinct = without_repeats(np.asarray(var.constant))
    return distinct.flat[0] if distinct.size == 1 and 0 not in var.shape else None


def _is_finite(var: Var) -> bool:
    return (number := uniform(var)) is not None and bool(np.isfinite(number))


def _reshape(graph: Builder, out: Var, x: Var) -> Var | None:
    if (number := uniform(x)) is not None:
        return Var.of(np.broadcast_to(number, out.shape)[()])
    if inner := graph.made_by(x, shape.reshape):
        return graph.apply(shape.reshape, *inner, shape=out.shape)
    return x if x.shape == out.shape else None


def _broadcast(graph: Builder, out: Var, x: Var) -> Var | None:
    if (number := uniform(x)) is not None:
        return Var.of(np.broadcast_to(number, out.shape)[()])
    is_as_large = math.prod(x.shape) == math.prod(out.shape) > 0
    return graph.apply(shape.reshape, x, shape=out.shape) if is_as_large else None


def _transpose(graph: Builder, out: Var, x: Var) -> Var | None:
    is_vector = sum(size != 1 for size in x.shape) <= 1 and graph.made_by(x, shape.reshape)
    return graph.apply(shape.reshape, x, shape=out.shape) if is_vector else None


def _matmul(graph: Builder, out: Var, x: Var, y: Var) -> Var | None:
    """The rules of matmul treat a vector as a row or a column."""
    if not x.ndim == y.ndim == 2 or out.dtype.kind not in "fc":
        return None
    if x.shape[1] == 1:
        return graph.apply(ew.multiply, x, y)
    left, right = (
        graph.apply(shape.reshape, a, shape=(x.shape[1],))
        if size == 1 and (graph.made_by(a, shape.reshape) or a.constant is not None)
        else a
        for a, size in ((x, x.shape[0]), (y, y.shape[1]))
    )
    if left is x and right is y:
        return None
    return graph.apply(shape.reshape, graph.apply(linalg.matmul, left, right), shape=out.shape)


def _multiply(graph: Builder, out: Var, x: Var, y: Var) -> Var | None:
    for factor, other in ((x, y), (y, x)) if out.dtype.kind == "f" else ():
        if (number := uniform(factor)) in (1, -1):
            return other if number == 1 else graph.apply(ew.negative, other)
        quotient = graph.made_by(factor, ew.divide) if graph.is_backward else ()
        if quotient and uniform(quotient[0]) == 1 and graph.is_nameless(factor):
            return graph.apply(ew.divide, other, quotient[1])
    return None


def _guarded_multiply(graph: Builder, out: Var, *operands: Var) -> Var | None:
    """With a factor that is finite and not 0, there is no 0 · inf to guard against."""
    is_plain = any(_is_finite(x) and uniform(x) != 0 for x in operands[-2:])
    is_unmasked = len(operands) == 3 and uniform(operands[0])
    return graph.apply(ew.multiply, *operands[-2:]) if is_plain or is_unmasked else None


def _gap(graph: Builder, out: Var, x: Var, y: Var) -> Var | None:
    if uniform(y) == 0:
        return x
    if uniform(x) == 0:
        return graph.apply(ew.negative, y)
    return graph.apply(ew.subtract, x, y) if _is_finite(x) or _is_finite(y) else None


def _add(graph: Builder, out: Var, x: Var, y: Var) -> Var | None:
    for total, term in ((x, y), (y, x)):
        if (negated := graph.made_by(term, ew.negative)) and graph.is_nameless(term):
            return graph.apply(ew.subtract, total, *negated)
        # The cotangent of x[key] is a part put into zeros. Add just that part.
        write = graph.made_by(term, index.assign) or graph.made_by(term, index.scatter_add)
        if write and x.shape == y.shape and is_from_zeros(write[0].constant):
            if (node := graph.producers[term]).op is index.assign:
                return graph.apply(index.add_at, total, *write[1:], **node.params)
            if math.prod(write[1].shape) <= index.FEW_UPDATES:
                return graph.apply(index.scatter_add, total, *write[1:])
    return None


def _where(graph: Builder, out: Var, condition: Var, x: Var, y: Var) -> Var | None:
    if (choice := uniform(condition)) is not None:
        return x if choice else y
    if out.dtype == condition.dtype == bool and (uniform(x), uniform(y)) == (True, False):
        return condition
    return x if x is y else None


def _logic(absorbing: bool) -> Callable[..., Var | None]:
    """The rule of `&`, which False absorbs, or of `|`."""

    def rule(graph: Builder, out: Var, x: Var, y: Var) -> Var | None:
        for flag, other in ((x, y), (y, x)) if out.dtype == bool else ():
            if (value := uniform(flag)) is not None:
                return flag if value == absorbing else other
        return x if x is y else None

    return rule


RULES: dict[Op, Callable[..., Var | None]] = {
    ew.stop_gradient: lambda graph, out, x: x,
    ew.recompute: lambda graph, out, x: x,
    shape.reshape: _reshape,
    shape.broadcast_to: _broadcast,
    shape.transpose: _transpose,
    linalg.matmul: _matmul,
    ew.negative: lambda graph, out, x: next(iter(graph.made_by(x, ew.negative)), None),
    ew.multiply: _multiply,
    ew.strong_multiply: _guarded_multiply,
    ew.masked_multiply: _guarded_multiply,
    maths.gap: _gap,
    ew.add: _add,
    ew.where: _where,
    ew.bitwise_and: _logic(absorbing=False),
    ew.bitwise_or: _logic(absorbing=True),
}
