"""The transforms on flat lists of operands, for calls that transform the programs they hold."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextvars import copy_context

from workbench.ad.batch import Batch
from workbench.ad.differentiation import Care, care
from workbench.ad.edge_cases.forward import forward_mode
from workbench.ad.reverse import Reverse
from workbench.core.call import Pushforward, captured_error
from workbench.core.flags import Flags, chosen, cut, present, spread
from workbench.core.graph import Graph
from workbench.core.interpreter import observer
from workbench.core.stage import stage
from workbench.core.values import Spec, Value, Values
from workbench.ops.declare import zeros
from workbench.ops.shape import broadcast

Flat = Callable[[Values], Values]


def or_zeros(values: Values, likes: Values) -> list[Value]:
    return [
        zeros(like.shape, like.dtype) if x is None else x
        for x, like in zip(values, likes, strict=True)
    ]


def push(name: str, function: Flat, primals: Values, tangents: Values) -> tuple[Values, Values]:
    """Forward mode. None stands for a zero tangent."""
    level = forward_mode(name, name)
    results = level.run(lambda: function(level.wrap(primals, tangents)))
    return [level.primal(x) for x in results], [level.tangent(x) for x in results]


def taped(name: str, function: Flat, primals: Values, wanted: Flags) -> tuple[Reverse, Values]:
    """Run a function on a new tape, whose inputs are the wanted operands."""
    level = Reverse(name, name)
    operands = [level.input(x) if flag else x for x, flag in zip(primals, wanted, strict=True)]
    return level, level.run(lambda: function(operands))


def pull(name: str, function: Flat, primals: Values, wanted: Flags, cotangents: Values) -> Values:
    """Reverse mode: the cotangents of the wanted operands. None stands for zero."""
    level, results = taped(name, function, primals, wanted)
    return level.sweep(zip(results, cotangents, strict=True), last=True)


def map_batch(
    name: str, function: Flat, size: int, batched: Flags, operands: Values
) -> tuple[Values, list[bool]]:
    """Batching: the results, and which of them have the batch axis."""
    level = Batch(name, name, size)
    results = level.run(lambda: function(level.wrap(operands, batched)))
    return [level.bare(x) for x in results], [level.owns(x) for x in results]


def with_batch_axis(size: int, values: Values, have: Flags, want: Flags) -> list[Value]:
    return [
        broadcast(x, (size, *x.shape)) if wants and not has and x is not None else x
        for x, has, wants in zip(values, have, want, strict=True)
    ]


def batch_specs(size: int, likes: Values, batched: Flags) -> list[Spec]:
    return [Spec((size,) * flag + x.shape, x.dtype) for x, flag in zip(likes, batched, strict=True)]


def closed(name: str, function: Flat, likes: Values) -> Graph:
    """Stage a function of ours. Only a rule of the user's could make it capture a tracer."""
    graph, captured = stage(name, lambda *operands: function(operands), likes, name)
    if captured:
        raise captured_error(name)
    return graph.pruned()


def _probe(name: str, flags_of: Callable[[Values], list[bool]], likes: Values) -> list[bool]:
    """Run `flags_of` on staged values, unseen by `record`, for its answer alone."""
    answer: list[bool] = []

    def ask(*operands: Value) -> Values:
        answer.extend(flags_of(operands))
        return []

    context = copy_context()
    context.run(observer.set, None)
    context.run(care.set, Care.LINEAR)
    context.run(stage, name, ask, likes, name)
    return answer


def moved_outputs(name: str, graph: Graph, moved: Flags) -> list[bool]:
    """Which outputs have a derivative in the flagged inputs."""

    def flags_of(operands: Values) -> list[bool]:
        level, results = taped(name, graph.replay, operands, moved)
        return [level.owns(x) for x in results]

    return _probe(name, flags_of, graph.inputs)


def pushed_outputs(name: str, push: Pushforward, graph: Graph, moved: Flags) -> list[bool]:
    """Which outputs get a tangent, or whatever else `push` carries, from the flagged inputs."""

    def flags_of(operands: Values) -> list[bool]:
        values, extras = cut(operands, len(moved))
        return present(push(name, graph.replay, values, spread(extras, moved))[1])

    return _probe(name, flags_of, [*graph.inputs, *chosen(graph.inputs, moved)])


def reached_inputs(name: str, graph: Graph, moved: Flags, seeded: Flags) -> list[bool]:
    """Which of the moved inputs get a cotangent from the seeded outputs."""

    def flags_of(operands: Values) -> list[bool]:
        primals, seeds = cut(operands, len(moved))
        return present(
            spread(pull(name, graph.replay, primals, moved, spread(seeds, seeded)), moved)
        )

    return _probe(name, flags_of, [*graph.inputs, *chosen(graph.outputs, seeded)])


def batched_outputs(name: str, graph: Graph, size: int, batched: Flags) -> list[bool]:
    """Which outputs get a batch axis from the flagged inputs."""
    likes = batch_specs(size, graph.inputs, batched)
    return _probe(name, lambda xs: map_batch(name, graph.replay, size, batched, xs)[1], likes)


def pushed_graph(
    name: str, push: Pushforward, graph: Graph, moved: Flags, moved_out: Flags
) -> Graph:
    """`graph` with tangents for the flagged inputs and outputs, after the others."""

    def function(operands: Values) -> Values:
        primals, tangents = cut(operands, len(moved))
        results, result_tangents = push(name, graph.replay, primals, spread(tangents, moved))
        return [*results, *chosen(or_zeros(result_tangents, results), moved_out)]

    return closed(name, function, [*graph.inputs, *chosen(graph.inputs, moved)])


def batched_graph(name: str, graph: Graph, size: int, batched: Flags, batched_out: Flags) -> Graph:
    """`graph` with a batch axis on the flagged inputs and outputs."""

    def function(operands: Values) -> Values:
        results, have = map_batch(name, graph.replay, size, batched, operands)
        return with_batch_axis(size, results, have, batched_out)

    return closed(name, function, batch_specs(size, graph.inputs, batched))


def rearranged(graph: Graph, inputs: Iterable[int], outputs: Iterable[int]) -> Graph:
    return Graph(
        [graph.inputs[i] for i in inputs], graph.nodes, [graph.outputs[i] for i in outputs]
    )
