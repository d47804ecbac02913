"""The stage interpreter, the graph that it writes, and replay of a graph under other levels."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import copy_context
from dataclasses import dataclass, field

import numpy as np

from workbench.core.errors import ConcreteValueError, WorkbenchError
from workbench.core.interpreter import Interpreter
from workbench.core.op import Op, Params, Shape, Spec, Tracer, Value
from workbench.core.snapshots import Snapshots
from workbench.core.source import Source, on_behalf_of, user_source


@dataclass(eq=False, slots=True)
class Node:
    """A value in a graph: an operator's result, a constant, or else an input."""

    shape: Shape
    dtype: np.dtype
    op: Op | None = None
    operands: tuple[Node, ...] = field(default=(), repr=False)
    params: Params = field(default_factory=dict)
    source: Source | None = None
    constant: Value | None = None

    @classmethod
    def of(cls, constant: Value) -> Node:
        return cls(constant.shape, constant.dtype, constant=constant)


@dataclass
class Graph:
    """A staged function. `nodes` holds its operators in the order that they ran."""

    inputs: list[Node]
    nodes: list[Node]
    outputs: list[Node]

    def captures_tracers(self) -> bool:
        """Whether a constant is in truth a value of an enclosing transform."""
        used = [operand for node in self.nodes for operand in node.operands]
        return any(isinstance(node.constant, Tracer) for node in used + self.outputs)

    def replay(self, values: Sequence[Value]) -> list[Value]:
        """Apply the operators again, to arrays or to the tracers of any other levels."""
        return copy_context().run(self._replay, values)

    def _replay(self, values: Sequence[Value]) -> list[Value]:
        known = dict(zip(self.inputs, values, strict=True))
        last_use = {operand: node for node in self.nodes for operand in node.operands}
        outputs = set(self.outputs)
        for node in self.nodes:
            assert node.op is not None
            operands = [known.get(operand, operand.constant) for operand in node.operands]
            on_behalf_of.set(node.source)
            known[node] = node.op(*operands, **node.params)
            for operand in node.operands:
                if last_use[operand] is node and operand not in outputs:
                    known.pop(operand, None)
        return [known.get(node, node.constant) for node in self.outputs]


class StageTracer(Tracer):
    __slots__ = ("node",)

    def __init__(self, interpreter: Stage, node: Node) -> None:
        self.interpreter, self.node = interpreter, node
        self.shape, self.dtype = node.shape, node.dtype


class Stage(Interpreter):
    """Computes nothing: it works out each result's shape and writes the operator down."""

    mode = "stage"

    def __init__(self, name: str, function: object) -> None:
        super().__init__(name, function)
        self._inputs: list[Node] = []
        self._nodes: list[Node] = []
        self._snapshots = Snapshots()

    def input(self, spec: Spec) -> StageTracer:
        self._inputs.append(Node(spec.shape, spec.dtype))
        return StageTracer(self, self._inputs[-1])

    def apply(self, op: Op, operands: tuple[Value, ...], params: Params) -> Value:
        shape, dtype = op.infer(*operands, **params)
        node = Node(shape, dtype, op, tuple(map(self._node, operands)), params, user_source())
        self._nodes.append(node)
        return StageTracer(self, node)

    def graph(self, outputs: Sequence[Value]) -> Graph:
        return Graph(self._inputs, self._nodes, [self._node(value) for value in outputs])

    def _node(self, value: Value) -> Node:
        return value.node if self.owns(value) else Node.of(self._snapshots.take(value))

    def unknown(self, need: str) -> WorkbenchError:
        return ConcreteValueError(
            f"{need} needs the numbers of a value, but inside {self.name} only its shape is known.",
            "Choose with np.where(condition, a, b) or wb.cond. If the value is an argument that "
            "seldom changes, list it in static_argnums or wrap it in wb.Const.",
        )
