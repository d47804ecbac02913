"""Forward mode, reverse mode and batching as functions of flat lists of values.

They are the transforms with no trees, boxes or checks around them. The rules of calls use them.
An operand is *active* if it depends on what is being differentiated, and None is a zero derivative.
"""

from __future__ import annotations

from collections.abc import Callable

from workbench.ad.batch import Batch
from workbench.ad.edge_cases.forward import forward_mode
from workbench.ad.reverse import Reverse
from workbench.core.call import captured_error
from workbench.core.flags import Flags
from workbench.core.graph import Graph
from workbench.core.stage import BodyStage
from workbench.core.values import Spec, Value, Values
from workbench.ops.declare import zeros
from workbench.ops.shape import broadcast

Flat = Callable[[Values], Values]


def jvp(name: str, function: Flat, primals: Values, tangents: Values) -> tuple[Values, Values]:
    """Forward mode: the results and their tangents."""
    level = forward_mode(name, name)
    results = level.run(lambda: function(level.wrap(primals, tangents)))
    return [level.primal(x) for x in results], [level.tangent(x) for x in results]


def run_on_tape(
    name: str, function: Flat, primals: Values, active: Flags
) -> tuple[Reverse, Values]:
    """The forward pass of reverse mode: the interpreter, with its tape, and the results."""
    level = Reverse(name, name)
    operands = [level.input(x) if flag else x for x, flag in zip(primals, active, strict=True)]
    return level, level.run(lambda: function(operands))


def vjp(name: str, function: Flat, primals: Values, active: Flags, cotangents: Values) -> Values:
    """Reverse mode: the cotangents of the active operands."""
    level, results = run_on_tape(name, function, primals, active)
    return level.sweep(zip(results, cotangents, strict=True), release_tape=True)


def vmap(
    name: str, function: Flat, size: int, batched: Flags, operands: Values, repeats: bool = False
) -> tuple[Values, list[bool]]:
    """Batching: the results, and which of them have a leading batch axis."""
    level = Batch(name, name, size, repeats)
    results = level.run(lambda: function(level.wrap(operands, batched)))
    return [level.unwrap(x) for x in results], [level.owns(x) for x in results]


def stage(name: str, function: Flat, likes: Values) -> Graph:
    """The graph of a function that captures no tracer, for operands shaped like `likes`."""
    graph, captured = BodyStage(name, name).trace(lambda *operands: function(operands), likes)
    if captured:  # Only a rule of the user's can cause that.
        raise captured_error(name)
    return graph.pruned()


def or_zeros(values: Values, likes: Values) -> list[Value]:
    """The values, with zeros shaped like `likes` for None."""
    return [
        zeros(like.shape, like.dtype) if x is None else x
        for x, like in zip(values, likes, strict=True)
    ]


def with_batch_axis(size: int, values: Values, have: Flags, want: Flags) -> list[Value]:
    """The values, broadcast along a batch axis where they do not `have` one but `want` it."""
    return [
        broadcast(x, (size, *x.shape)) if wants and not has and x is not None else x
        for x, has, wants in zip(values, have, want, strict=True)
    ]


def batch_specs(size: int, likes: Values, batched: Flags) -> list[Spec]:
    return [Spec((size,) * flag + x.shape, x.dtype) for x, flag in zip(likes, batched, strict=True)]
