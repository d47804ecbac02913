"""`Graph`, the one form of a program: `jit`, `scan` and the backends for other libraries use it.

A graph is a list of nodes in the order that they run. It is never changed once it is made. To
transform one, replay it under an interpreter and stage what that does: see `ad/graphs.py`.
"""

from __future__ import annotations

import hashlib
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from workbench.core.config import settings
from workbench.core.interpreter import Operator
from workbench.core.locks import cached_property
from workbench.core.node import Node, Var
from workbench.core.op import Op
from workbench.core.printing import Printer
from workbench.core.snapshots import without_repeats
from workbench.core.source import current_origin
from workbench.core.values import Value, Values

T = TypeVar("T")
_MOST_LINES_SHOWN = 200


@dataclass(eq=False, repr=False)
class Graph:
    """A staged function. It prints as text, with the user's lines.

    Attributes
    ----------
    inputs, outputs : list of Var
        One for each array that it takes, and that it gives.
    nodes : list of Node
        Its operators, in the order that they ran.

    Examples
    --------
    >>> def f(x):
    ...     y = np.sin(x)
    ...     return 2 * y
    >>> wb.extend.stage(f, np.zeros(3)).graph
    graph(x: float64[3]):
        # f, line 2: y = np.sin(x)
        v1: float64[3] = sin(x)
        # f, line 3: return 2 * y
        v2: float64[3] = multiply(2.0, v1)
        return v2
    """

    inputs: Sequence[Var]
    nodes: Sequence[Node]
    outputs: Sequence[Var]
    #: What cached transformations have made of it: see `ad/graph_cache.py`.
    derived: dict[Hashable, Any] | None = field(default=None, init=False)

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def __repr__(self) -> str:
        lines = list(itertools.islice(self._lines(), _MOST_LINES_SHOWN + 1))
        if len(lines) > _MOST_LINES_SHOWN:
            lines[-1] = "    ... print(graph) shows the rest"
        return "\n".join(lines)

    def _lines(self) -> Iterator[str]:
        return Printer().lines("graph", self.inputs, self.nodes, self.outputs)

    def interpret(
        self,
        inputs: Sequence[T],
        apply: Callable[[Node, list[T]], Sequence[T]],
        constant: Callable[[Var], T] = operator.attrgetter("constant"),
        frees: bool = False,
    ) -> list[T]:
        """Run the graph on values of any kind, and give those of its outputs.

        Parameters
        ----------
        inputs : sequence
            A value for each input.
        apply : callable
            ``apply(node, operands)`` gives a value for each of the node's results.
        constant : callable
            ``constant(var)`` gives the value of a constant. By default that is its array.
        frees : bool
            Whether to let go of each value after its last use, as large arrays need.

        Examples
        --------
        >>> graph = wb.extend.stage(lambda x: np.exp(-x), 1.0).graph
        >>> graph.interpret(["a"], lambda node, xs: [f"{node.op.name}({xs[0]})"])
        ['exp(negative(a))']
        """
        values = dict(zip(self.inputs, inputs, strict=True))
        for var in self.constants:
            values[var] = constant(var)
        value_of = values.__getitem__
        dead_after: Any = self._dead_after if frees else itertools.repeat(())
        for node, dead in zip(self.nodes, dead_after, strict=False):
            results = apply(node, [*map(value_of, node.operands)])
            if len(results) == 1:  # Nearly all nodes, and much quicker.
                values[node.results[0]] = results[0]
            else:
                values.update(zip(node.results, results, strict=True))
            del results
            for var in dead:
                del values[var]
        return [*map(value_of, self.outputs)]

    def replay(self, values: Values) -> list[Value]:
        """Call the operators again, on arrays or on the tracers of any interpreters.

        Examples
        --------
        >>> wb.extend.stage(wb.grad(np.sin), 1.0).graph.replay([np.float64(0.0)])
        [np.float64(1.0)]
        """
        return copy_context().run(self.interpret, values, call_operator, frees=True)

    def pruned(self, outputs: Sequence[Var] | None = None) -> Graph:
        """The graph with just the nodes that `outputs` need, by default its own outputs.

        The nodes that are not pure stay too, unless `outputs` is given.

        Examples
        --------
        >>> graph = wb.extend.stage(lambda x: (np.sin(x), np.cos(x)), 1.0).graph
        >>> [node.op for node in graph.pruned(graph.outputs[1:]).nodes]
        [cos]
        """
        has_effects = outputs is None and not self.is_pure
        outputs = self.outputs if outputs is None else outputs
        needed, kept = set(outputs), []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.results) or (has_effects and not node.is_pure):
                needed.update(node.operands)
                kept.append(node)
        if outputs is self.outputs and len(kept) == len(self.nodes):
            return self
        return Graph(self.inputs, kept[::-1], outputs)

    def walk(self) -> Iterator[Node]:
        """Its nodes, and those of the graphs inside its calls, at any depth.

        Examples
        --------
        >>> graph = wb.extend.stage(lambda x: wb.cond(x > 0, np.sin, np.cos, x), 1.0).graph
        >>> [node.op.name for node in graph.walk()]
        ['greater', 'cond', 'sin', 'cos']
        """
        for node in self.nodes:
            yield node
            if type(node.op) is not Op:
                yield from node.op.walk()

    def calls(self) -> Iterator[Operator]:
        """The calls in it, at any depth.

        Examples
        --------
        >>> graph = wb.extend.stage(lambda x: wb.cond(x > 0, np.sin, np.cos, x), 1.0).graph
        >>> [call.name for call in graph.calls()]
        ['cond']
        """
        return (node.op for node in (self.walk() if self.has_calls else ()) if node.is_call)

    @cached_property
    def operators(self) -> frozenset[Operator]:
        """The operators of its own nodes. A pass looks here to skip a long graph at once."""
        return frozenset(map(operator.attrgetter("op"), self.nodes))

    @property
    def has_calls(self) -> bool:
        """Whether any node is a call."""
        return any(type(op) is not Op for op in self.operators)

    @cached_property
    def is_pure(self) -> bool:
        """Whether it holds no callback, at any depth."""
        return all(op.is_pure for op in self.operators if type(op) is not Op)

    @cached_property
    def constants(self) -> list[Var]:
        """The constants that it uses, in order, without those inside its calls."""
        used = [x for node in self.nodes for x in node.operands if x.constant is not None]
        return list(dict.fromkeys(used + [x for x in self.outputs if x.constant is not None]))

    @cached_property
    def structure(self) -> Hashable:
        """Equal for graphs that apply the same operators to the same shapes, in the same order.

        It leaves out names, source lines, and the numbers in constants.
        """
        given = [*self.inputs, *self.constants]
        every = [*given, *(var for node in self.nodes for var in node.results)]
        number = {var: i for i, var in enumerate(every)}.__getitem__
        nodes = (
            (
                node.op.structure if node.is_call else node.op,
                tuple(map(number, node.operands)),
                tuple(node.params.items()),
                node.settings,
            )
            for node in self.nodes
        )
        specs = tuple((var.shape, var.dtype) for var in given)
        return len(self.inputs), specs, tuple(nodes), tuple(map(number, self.outputs))

    @cached_property
    def key(self) -> Hashable:
        """Equal for graphs that compute the same: it is `structure` with the constants' numbers.

        A call that runs Python of its own, such as a custom rule, equals only itself.
        """
        calls = (node.op.key for node in self.nodes if node.is_call)
        return self.structure, tuple(content(x.constant) for x in self.constants), tuple(calls)

    @cached_property
    def _dead_after(self) -> list[list[Var]]:
        """For each node, the values that nothing needs once it has run."""
        nodes = enumerate(self.nodes)
        last_use = {var: i for i, node in nodes for var in (*node.operands, *node.results)}
        dead: list[list[Var]] = [[] for _ in self.nodes]
        for var in last_use.keys() - {*self.outputs, *self.constants}:
            dead[last_use[var]].append(var)
        return dead


def call_operator(node: Node, operands: Values) -> Values:
    """Apply a node to values. It sets its line and settings, so use a copy of the context."""
    current_origin.set(node)
    if node.settings is not None and node.settings is not settings.get():
        settings.set(node.settings)
    op = node.op
    return (op(*operands, **node.params),) if type(op) is Op else op(*operands)


def content(array: Value) -> Hashable:
    """Equal for arrays of one shape and dtype that hold the same bits."""
    distinct = np.ascontiguousarray(without_repeats(np.asarray(array)))
    return distinct.shape, hashlib.blake2b(distinct.data).digest()


def peak_bytes(graph: Graph, inputs: int | None = None) -> int:
    """The most memory that a replay holds at once, counting just the first `inputs` inputs."""

    def size(variables: Sequence[Var]) -> int:
        return sum(math.prod(x.shape) * x.dtype.itemsize for x in variables if x not in uncounted)

    uncounted = set(graph.inputs[len(graph.inputs) if inputs is None else inputs :])
    held = peak = 1 + size(graph.inputs)
    for node, dead in zip(graph.nodes, graph._dead_after, strict=True):
        held += size(node.results)
        inside = sum(map(peak_bytes, node.op.graphs)) if node.is_call else 0
        peak = max(peak, held + inside)
        held -= size(dead)
    return peak
