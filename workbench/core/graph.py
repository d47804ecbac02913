"""A function as data, and its replay under any interpreters."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from workbench.core.call import Call
from workbench.core.config import Settings, settings
from workbench.core.locks import cached_property
from workbench.core.source import Source, on_behalf_of
from workbench.core.values import Params, Shape, Value


def pick(results: Sequence[Value], place: int) -> Value:
    """The operator that takes one result from a call.

    Examples
    --------
    >>> graph = wb.extend.stage(lambda x: wb.cond(x > 0, np.sin, np.cos, x), 1.0).graph
    >>> graph.outputs[0].op is wb.extend.pick, graph.outputs[0].params
    (True, {'place': 0})
    """
    return results[place]


@dataclass(eq=False, slots=True)
class Node:
    """A value in a graph: the result of `op`, a constant, or else an input.

    Attributes
    ----------
    shape, dtype
        Those of the value.
    op : Op, Call, pick or None
        The node of a call stands for all its results.
    operands : tuple of Node
    params : dict
        The keywords of `op`, such as the axes of a sum.
    source : Source or None
        The user's line that made it.
    constant : array or None

    Examples
    --------
    >>> (node,) = wb.extend.stage(lambda x: x * 2, np.ones(3)).graph.nodes
    >>> node.op, node.shape, node.operands[1].constant
    (multiply, (3,), np.float64(2.0))
    """

    shape: Shape
    dtype: np.dtype
    op: Any = None
    operands: tuple[Node, ...] = field(default=(), repr=False)
    params: Params = field(default_factory=dict)
    source: Source | None = None
    settings: Settings | None = None
    constant: Value | None = None

    @classmethod
    def of(cls, constant: Value) -> Node:
        """The node of a constant."""
        return cls(constant.shape, constant.dtype, constant=constant)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)


@dataclass(eq=False)
class Graph:
    """A staged function.

    Attributes
    ----------
    inputs, outputs : list of Node
        One for each array that it takes, and that it gives.
    nodes : list of Node
        Its operators, in the order that they ran.

    Examples
    --------
    >>> graph = wb.extend.stage(wb.grad(np.sin), 1.0).graph
    >>> graph.nodes[0].op, graph.replay([np.float64(0.0)])
    (cos, [np.float64(1.0)])
    """

    inputs: list[Node]
    nodes: list[Node]
    outputs: list[Node]

    def calls(self) -> Iterator[Call]:
        """The calls in it, at any depth."""
        for node in self.nodes:
            if isinstance(node.op, Call):
                yield node.op
                for graph in node.op.graphs:
                    yield from graph.calls()

    def pruned(self) -> Graph:
        """The graph without the operators that no output needs."""
        needed, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if node in needed:
                needed.update(node.operands)
                kept.append(node)
        return Graph(self.inputs, kept[::-1], self.outputs)

    def replay(self, values: Sequence[Value]) -> list[Value]:
        """Apply the operators again, to arrays or to the tracers of any other levels."""
        return copy_context().run(self._replay, values)

    def _replay(self, values: Sequence[Value]) -> list[Value]:
        known = dict(zip(self.inputs, values, strict=True))
        for node, finished in zip(self.nodes, self._finished_after, strict=True):
            on_behalf_of.set(node.source)
            if node.settings is not None and node.settings is not settings.get():
                settings.set(node.settings)
            known[node] = node.op(*[known.get(x, x.constant) for x in node.operands], **node.params)
            for done in finished:
                del known[done]
        return [known.get(node, node.constant) for node in self.outputs]

    def peak_bytes(self, inputs: int) -> int:
        """The most that a replay holds at once, counting just the first `inputs` inputs."""

        def size(node: Node) -> int:
            if isinstance(node.op, Call):
                return sum(graph.peak_bytes(len(graph.inputs)) for graph in node.op.graphs)
            return 0 if node in uncounted else math.prod(node.shape) * node.dtype.itemsize

        uncounted = set(self.inputs[inputs:])
        held = peak = 1 + sum(map(size, self.inputs))
        for node, finished in zip(self.nodes, self._finished_after, strict=True):
            held += size(node)
            peak = max(peak, held)
            held -= sum(map(size, finished))
        return peak

    @cached_property
    def _finished_after(self) -> list[list[Node]]:
        """For each operator, the values that nothing needs once it has run."""
        last_use = {x: i for i, node in enumerate(self.nodes) for x in (*node.operands, node)}
        finished: list[list[Node]] = [[] for _ in self.nodes]
        for node in last_use.keys() - set(self.outputs):
            if node.constant is None:
                finished[last_use[node]].append(node)
        return finished
