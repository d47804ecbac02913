"""The transforms as functions from graph to graph. Results are cached by `Graph.key`.

Forward, reverse and batch need no rules of their own: each replays the graph under its interpreter,
and stages the operators which that one calls. Partial evaluation only sorts the nodes in two.

*Flags* are a boolean for each input or output. `chosen` picks the flagged items, `spread` puts them
back with None between, and `present` flags what is not None. A *like* gives a shape and a dtype.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from workbench.ad import flat
from workbench.ad.graph_cache import cached
from workbench.core.call import Pushforward
from workbench.core.errors import ModeError, ShapeError
from workbench.core.flags import Flags, chosen, cut, negated, present, spread
from workbench.core.graph import Graph
from workbench.core.interpreter import observer, run_with
from workbench.core.node import Node, Var
from workbench.core.op import OUT
from workbench.core.values import Values, is_inexact
from workbench.ops.declare import zeros
from workbench.ops.shape import broadcast_to

T = TypeVar("T")
#: A new graph, and flags for the inputs or outputs of the old one.
Derived = tuple[Graph, tuple[bool, ...]]


def unobserved(run: Callable[[], T]) -> T:
    """``run()``, hidden from any observer. It is for trials whose graphs are thrown away."""
    return run_with(observer, None, run)


def _check_flags(flags: Flags, variables: Sequence[Var], what: str) -> None:
    if len(flags) != len(variables):
        raise ShapeError(
            f"There are {len(flags)} flags for the graph's {len(variables)} {what}.",
            "Give one boolean for each.",
        )


def _staged(
    name: str, function: Callable[[Values], tuple[Values, Flags]], likes: Values
) -> Derived:
    """Stage a function that gives its results, and some flags."""
    flags: list[bool] = []

    def results_of(operands: Values) -> Values:
        results, flags[:] = function(operands)
        return results

    return flat.stage(name, results_of, likes), tuple(flags)


@cached
def jvp_graph(
    graph: Graph, active: Flags, name: str = "jvp", push: Pushforward = flat.jvp
) -> Derived:
    """Give the graph of forward mode, and flags for the outputs that have a tangent.

    The new graph takes the inputs, then a tangent for each active one. It gives the outputs, then
    the tangents of the flagged ones.

    Parameters
    ----------
    graph : Graph
    active : sequence of bool
        Which inputs have a tangent.
    name : str
        What errors and views call the transform.
    push : callable
        Takes the place of forward mode, in `Call.push_through`.

    Examples
    --------
    >>> graph = wb.extend.stage(lambda x, y: (x * y, y), 2.0, 3.0).graph
    >>> pushed, flags = wb.extend.jvp_graph(graph, [True, False])
    >>> flags, pushed.replay(np.array([2.0, 3.0, 1.0]))
    ((True, False), [np.float64(6.0), np.float64(3.0), np.float64(3.0)])
    """
    _check_flags(active, graph.inputs, "inputs")

    def function(operands: Values) -> tuple[Values, Flags]:
        primals, tangents = cut(operands, len(active))
        results, pushed = push(name, graph.replay, primals, spread(tangents, active))
        return [*results, *chosen(pushed, present(pushed))], present(pushed)

    return _staged(name, function, [*graph.inputs, *chosen(graph.inputs, active)])


@cached
def vjp_graph(graph: Graph, active: Flags, seeded: Flags, name: str = "vjp") -> Derived:
    """Give the graph of reverse mode, and flags for the inputs that get a cotangent.

    The new graph takes the inputs, then a cotangent for each seeded output. It computes again
    what it needs of the forward pass, and gives the cotangents of the flagged inputs.

    Parameters
    ----------
    graph : Graph
    active : sequence of bool
        The inputs to differentiate in.
    seeded : sequence of bool
        Which outputs have a cotangent.
    name : str
        What errors and views call the transform.

    Examples
    --------
    >>> graph = wb.extend.stage(lambda x, y: x * x, 2.0, 3.0).graph
    >>> pulled, flags = wb.extend.vjp_graph(graph, [True, True], [True])
    >>> flags, pulled.replay(np.array([2.0, 3.0, 1.0]))
    ((True, False), [np.float64(4.0)])
    """
    _check_flags(active, graph.inputs, "inputs")
    _check_flags(seeded, graph.outputs, "outputs")

    def function(operands: Values) -> tuple[Values, Flags]:
        primals, seeds = cut(operands, len(active))
        terms = flat.vjp(name, graph.replay, primals, active, spread(seeds, seeded))
        return chosen(terms, present(terms)), present(spread(terms, active))

    return _staged(name, function, [*graph.inputs, *chosen(graph.outputs, seeded)])


@cached
def batch_graph(graph: Graph, size: int, batched: Flags, name: str = "vmap") -> Derived:
    """Give the graph for a batch, and flags for the outputs that have a leading batch axis.

    Parameters
    ----------
    graph : Graph
    size : int
        The number of examples.
    batched : sequence of bool
        Which inputs get a leading axis of that size.
    name : str
        What errors and views call the transform.

    Examples
    --------
    >>> graph = wb.extend.stage(lambda x, y: (x * y, y), 2.0, 3.0).graph
    >>> mapped, flags = wb.extend.batch_graph(graph, 5, [True, False])
    >>> flags, [y.shape for y in mapped.outputs]
    ((True, False), [(5,), ()])
    """
    _check_flags(batched, graph.inputs, "inputs")
    specs = flat.batch_specs(size, graph.inputs, batched)
    likes = [Var(*spec, name=x.name) for spec, x in zip(specs, graph.inputs, strict=True)]
    return _staged(name, lambda xs: flat.vmap(name, graph.replay, size, batched, xs, True), likes)


@cached
def partial_eval(graph: Graph, unknown: Flags) -> tuple[Graph, Graph, tuple[bool, ...]]:
    """Split a graph into the part that needs only its known inputs, and the rest.

    Applied to `jvp_graph` with the tangents unknown, the rest is the linear part. Callbacks are
    always in the rest.

    Parameters
    ----------
    graph : Graph
    unknown : sequence of bool
        Which inputs are not known yet.

    Returns
    -------
    known : Graph
        Takes the known inputs. Gives the known outputs, then the residuals that `rest` needs.
    rest : Graph
        Takes the unknown inputs, then the residuals. Gives the unknown outputs.
    flags : tuple of bool
        Which outputs are unknown.

    Examples
    --------
    >>> graph = wb.extend.stage(lambda x, t: np.cos(x) * t, 0.0, 1.0).graph
    >>> known, rest, flags = wb.extend.partial_eval(graph, [False, True])
    >>> [[node.op for node in part.nodes] for part in (known, rest)], flags
    ([[cos], [multiply]], (True,))
    """
    _check_flags(unknown, graph.inputs, "inputs")
    unknowns = set(chosen(graph.inputs, unknown))
    first: list[Node] = []
    second: list[Node] = []
    for node in graph.nodes:
        flags = [x in unknowns for x in node.operands]
        if not any(flags) and node.is_pure:
            first.append(node)
            continue
        results = node.results
        if node.is_call and node.is_pure and (part := node.op.known_part(flags)):
            # The second graph runs the whole call, and ignores the results that the first gives.
            call, takes, gives = part
            operands, made = tuple(chosen(node.operands, takes)), tuple(chosen(results, gives))
            first.append(Node(call, operands, {}, made, node.sources, node.settings))
            results = tuple(Var(x.shape, x.dtype) if x in made else x for x in results)
            node = Node(node.op, node.operands, {}, results, node.sources, node.settings)
        second.append(node)
        unknowns.update(results)

    is_unknown = tuple(y in unknowns for y in graph.outputs)
    rest = Graph([], second, chosen(graph.outputs, is_unknown)).pruned()
    used = dict.fromkeys(x for node in rest.nodes for x in node.operands)
    residuals = [x for x in used if x not in unknowns and x.constant is None]
    known_inputs, known_outputs = (
        [x for x in variables if x not in unknowns] for variables in (graph.inputs, graph.outputs)
    )
    known = Graph(known_inputs, first, known_outputs + residuals).pruned()
    rest = Graph(chosen(graph.inputs, unknown) + residuals, rest.nodes, rest.outputs)
    return known, rest, is_unknown


@cached
def transpose_graph(graph: Graph, linear: Flags, name: str = "transpose") -> Graph:
    """Give the transpose of a graph that is linear in some of its inputs.

    The new graph takes the other inputs, then a cotangent for each output. It gives the cotangents
    of the linear inputs. A graph that applies a nonlinear operator to those is refused, and an
    added term that does not depend on them is ignored.

    Parameters
    ----------
    graph : Graph
    linear : sequence of bool
        The inputs in which it is linear.
    name : str
        What errors and views call the transform.

    Examples
    --------
    >>> graph = wb.extend.stage(lambda a, t: a @ t, np.ones((2, 3)), np.ones(3)).graph
    >>> transposed = wb.extend.transpose_graph(graph, [False, True])
    >>> transposed.replay([np.arange(6.0).reshape(2, 3), np.array([1.0, 0.0])])
    [array([0., 1., 2.])]
    """
    _check_flags(linear, graph.inputs, "inputs")
    what = "The graph must be linear in the flagged inputs"
    check_linear(graph.pruned(), linear, what, "Transpose the linear part from partial_eval.")
    # A linear function has the same vjp at every point, so zeros will do.
    pulled, reached = vjp_graph(graph, linear, [True] * len(graph.outputs), name)
    others = negated(linear)

    def function(operands: Values) -> Values:
        given, cotangents = cut(operands, sum(others))
        point = flat.or_zeros(spread(given, others), graph.inputs)
        with np.errstate(invalid="ignore"):  # A zero may meet an inf, in a value that is not used.
            terms = spread(pulled.replay([*point, *cotangents]), reached)
        return chosen(flat.or_zeros(terms, graph.inputs), linear)

    return flat.stage(name, function, [*chosen(graph.inputs, others), *graph.outputs])


def check_linear(
    graph: Graph, linear: Flags, what: str, fix: str, trusted: list[Node] | None = None
) -> Flags:
    """Raise if a nonlinear operator gets the flagged inputs. Give the outputs that they reach.

    A custom function, such as an iterative solver, may be linear though its code is not. If there
    is a list `trusted`, such a call is taken to be, and is added to the list.
    """

    def through(inner: Graph, flags: Flags) -> Flags:
        return check_linear(inner, flags, what, fix, trusted)

    def through_custom(node: Node, flags: Flags, trusted: list[Node]) -> Flags:
        with contextlib.suppress(ModeError):
            if (reached := node.op.dependents(flags, through)) is not None:
                return reached
        trusted.append(node)
        return [is_inexact(x) for x in node.results]

    def apply(node: Node, flags: list[bool]) -> Flags:
        if not any(flags):
            return [False] * len(node.results)
        if node.is_call and node.op.is_custom and trusted is not None:
            return through_custom(node, flags, trusted)
        if node.is_call:
            reached = node.op.dependents(flags, through)
        else:  # An operator is linear in some operands if its derivative reads none of them.
            wanted, derivative = tuple(chosen(range(len(flags)), flags)), node.op.derivative
            is_linear = derivative and {OUT, *wanted}.isdisjoint(derivative.keeps(wanted))
            reached = [True] if is_linear else None
        if reached is None:
            raise ModeError(f"{what}: it applies {node.op.name} to them.", fix, node.source)
        return reached

    return graph.interpret(linear, apply, lambda constant: False)


@cached
def active_outputs(graph: Graph, active: Flags, name: str) -> tuple[bool, ...]:
    """Which outputs have a derivative in the active inputs."""

    def function(operands: Values) -> tuple[Values, Flags]:
        level, results = flat.run_on_tape(name, graph.replay, operands, active)
        return [], [level.owns(x) for x in results]

    return _staged(name, function, graph.inputs)[1]


# The graphs of a call must agree with each other, as the two branches of a cond do on their
# outputs. These two give a derived graph the outputs that it lacks.


def with_zero_outputs(graph: Graph, likes: Values, have: Flags, want: Flags) -> Graph:
    """The last outputs are derivatives, for the `likes` flagged in `have`. Pad them to `want`."""
    first, last = cut(graph.outputs, len(graph.outputs) - sum(have))
    every = zip(spread(last, have), likes, strict=True)
    filled = [x or Var.of(zeros(like.shape, like.dtype)) for x, like in chosen(every, want)]
    return Graph(graph.inputs, graph.nodes, first + filled)


def split_graph(graph: Graph) -> tuple[Graph, Graph] | None:
    """`Call.split` for a graph: one that also gives the record, and one that also takes it."""
    first: list[Node] = []
    second: list[Node] = []
    record: list[Var] = []
    for node in graph.nodes:
        if not node.is_pure:
            if (split := node.op.split()) is None:
                return None
            recorded = tuple(Var(x.shape, x.dtype) for x in split.recorder.infer())
            first.append(replace(node, op=split.recorder, results=recorded))
            record += recorded[split.start :]
            operands = tuple(split.with_record(node.operands, recorded))
            node = replace(node, op=split.replayer.staged(operands)[0], operands=operands)
        first.append(node)
        second.append(node)
    return (
        Graph(graph.inputs, first, [*graph.outputs, *record]),
        Graph([*graph.inputs, *record], second, graph.outputs),
    )


def with_batched_outputs(graph: Graph, size: int, have: Flags, want: Flags) -> Graph:
    """Give a batch axis to the outputs that are flagged in `want` and not in `have`."""
    nodes, outputs = list(graph.nodes), list(graph.outputs)
    for i, x in enumerate(graph.outputs):
        if want[i] and not have[i]:
            nodes.append(Node.of(broadcast_to, [x], shape=(size, *x.shape)))
            (outputs[i],) = nodes[-1].results
    return Graph(graph.inputs, nodes, outputs)
