"""The stage interpreter, which writes operators down as a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from workbench.core.call import Call
from workbench.core.config import settings
from workbench.core.errors import ConcreteValueError, WorkbenchError
from workbench.core.graph import Graph, Node, pick
from workbench.core.interpreter import (
    Interpreter,
    Tracer,
    abstract_level,
    capturing,
    check_alive,
    peek,
)
from workbench.core.op import Map, Op
from workbench.core.snapshots import compacted, shared_snapshot
from workbench.core.source import user_source
from workbench.core.values import Params, Spec, Value, Values

T = TypeVar("T")
_SEVERAL = Spec((), None)  # type: ignore[arg-type]


class StageTracer(Tracer):
    __slots__ = ("node",)

    def __init__(self, interpreter: Stage, node: Node) -> None:
        self.interpreter, self.node = interpreter, node
        self.shape, self.dtype = node.shape, node.dtype


class Stage(Interpreter):
    """Computes nothing: it works out each result's shape and writes the operator down.

    Tracers of enclosing levels that the function uses become further inputs of the graph.
    """

    mode = "stage"
    is_abstract = True

    def __init__(self, name: str, function: object) -> None:
        super().__init__(name, function)
        self._inputs: list[Node] = []
        self._nodes: list[Node] = []
        self._captured: dict[Tracer, Node] = {}
        self._snapshots: dict[object, np.ndarray] = {}
        #: While it captures: the user's arrays that were written into, by their id.
        self.written: dict[int, Any] = {}

    def run_capturing(self, body: Callable[[], T]) -> T:
        """Run `body`, and stage even what it computes from enclosing levels' values alone."""

        def capturing_body() -> T:
            capturing.set(self)
            return body()

        return self.run(capturing_body)

    def input(self, like: Value) -> StageTracer:
        self._inputs.append(Node(like.shape, like.dtype))
        return StageTracer(self, self._inputs[-1])

    def graph(self, outputs: Values) -> tuple[Graph, list[Tracer]]:
        """The graph, and the captured tracers, for which its last inputs stand."""
        nodes = [self._node(value) for value in outputs]
        inputs = [*self._inputs, *self._captured.values()]
        return Graph(inputs, self._nodes, nodes), list(self._captured)

    def apply(self, op: Op, operands: tuple[Value, ...], params: Params) -> Value:
        spec = op.infer(*operands, **params)
        # The cotangent of a sum, once negated or scaled, would be a whole array for a loop to read.
        # A power is left alone, since one with a single exponent has other special cases.
        if type(op.kernel) is Map and op.name != "power":
            operands = tuple(map(compacted, operands))
        return StageTracer(self, self._write(spec, op, tuple(map(self._node, operands)), params))

    def apply_call(self, call: Call, operands: Values) -> list[Value]:
        call, captured = call.staged(operands)
        if captured:  # Some may belong to higher levels, which come first.
            return call(*operands, *captured)
        node = self._write(_SEVERAL, call, tuple(map(self._node, operands)), {})
        return [
            StageTracer(self, self._write(spec, pick, (node,), {"place": place}))
            for place, spec in enumerate(call.infer())
        ]

    def _write(self, spec: Spec, op: Any, operands: tuple[Node, ...], params: Params) -> Node:
        node = Node(spec.shape, spec.dtype, op, operands, params, user_source(), settings.get())
        self._nodes.append(node)
        return node

    def _node(self, value: Value) -> Node:
        if not isinstance(value, Tracer):
            return Node.of(shared_snapshot(value, self._snapshots))
        if isinstance(value, StageTracer) and value.interpreter is self:
            return value.node
        if value not in self._captured:
            check_alive(value)
            self._captured[value] = Node(value.shape, value.dtype)
        return self._captured[value]

    def unknown(self, need: str) -> WorkbenchError:
        fix = "Choose with np.where(condition, a, b) or wb.cond."
        if self.name == "jit":
            fix += (
                " If the value comes from an argument that seldom changes, list that in "
                "static_argnums or wrap it in wb.Const."
            )
        return ConcreteValueError(
            f"{need} needs the numbers of a value, but inside {self.name} only its shape is known.",
            fix,
        )


def stage(
    name: str, function: Callable[..., Values], likes: Values, of: object = None
) -> tuple[Graph, list[Tracer]]:
    """Stage a function of operands shaped like `likes`. `of` is the user's function behind it."""
    level = Stage(name, of or function)
    tracers = [level.input(like) for like in likes]
    return level.graph(level.run(lambda: function(*tracers)))


class _RecordedTracer(StageTracer):
    __slots__ = ("known",)

    def __init__(self, tracer: StageTracer, known: Value | Interpreter) -> None:
        super().__init__(tracer.interpreter, tracer.node)  # type: ignore[arg-type]
        self.known = known  # Its numbers, or the level that hides them.

    def below(self) -> Value | None:
        return None if isinstance(self.known, Interpreter) else self.known

    def abstracted_by(self) -> Interpreter | None:
        return self.known if isinstance(self.known, Interpreter) else None


class Recording(Stage):
    """Stages a function at one point, and computes along, so that Python's `if` still works.

    It computes on bare numbers, unseen by enclosing levels. Masks, indices and other piecewise
    constant results become constants, so the graph holds for this point alone.
    """

    is_abstract = False

    def input(self, like: Value) -> StageTracer:
        return _RecordedTracer(super().input(like), abstract_level(like) or peek(like))

    def known(self, results: Values) -> Values | None:
        """The numbers of some of this level's values, if all are known."""
        numbers = [x.below() for x in results]
        return None if any(x is None for x in numbers) else numbers

    def apply(self, op: Op, operands: tuple[Value, ...], params: Params) -> Value:
        if hiding := _first_hiding(operands):
            return _RecordedTracer(super().apply(op, operands, params), hiding)
        known = op(*map(peek, operands), **params)
        if op.derivative is None or known.dtype.kind != "f":
            return known
        return _RecordedTracer(super().apply(op, operands, params), known)

    def apply_call(self, call: Call, operands: Values) -> list[Value]:
        if hiding := _first_hiding(operands):
            results = super().apply_call(call, operands)
            return [
                _RecordedTracer(x, hiding) if type(x) is StageTracer and self.owns(x) else x
                for x in results
            ]
        # The numbers are at hand, so the call's Python need not be staged, and may branch.
        results = call(*map(peek, operands))
        call.check_results(results, self)
        call.pin(results)
        node = self._write(_SEVERAL, call, tuple(map(self._node, operands)), {})
        picks = [
            StageTracer(self, self._write(x, pick, (node,), {"place": i}))
            for i, x in enumerate(results)
        ]
        return [
            _RecordedTracer(tracer, abstract_level(x) or peek(x)) if x.dtype.kind == "f" else x
            for tracer, x in zip(picks, results, strict=True)
        ]


def _first_hiding(operands: Sequence[Value]) -> Interpreter | None:
    return next(filter(None, map(abstract_level, operands)), None)
