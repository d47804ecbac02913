"""Staging: the interpreter that writes operators down as a graph, and does not compute them."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

import numpy as np

from workbench.core.call import Call
from workbench.core.config import settings
from workbench.core.errors import ConcreteValueError, WorkbenchError
from workbench.core.graph import Graph
from workbench.core.interpreter import (
    Interpreter,
    Tracer,
    capturing,
    check_alive,
)
from workbench.core.memory import BYTES_PER_CHECK, check_room
from workbench.core.node import Node, Var
from workbench.core.op import Map, Op
from workbench.core.snapshots import compacted, shared_snapshot
from workbench.core.source import user_sources
from workbench.core.values import Params, Value, Values

T = TypeVar("T")
#: Whether some running interpreter is a `Stage`.
staging = ContextVar("staging", default=False)
_NODES_PER_CHECK = BYTES_PER_CHECK // 512
#: The nodes without params share these, which is a fifth of a long graph's memory.
_NO_PARAMS: Params = {}


class StageTracer(Tracer):
    __slots__ = ("__weakref__", "var")

    def __init__(self, interpreter: Stage, var: Var) -> None:
        self.interpreter, self.var = interpreter, var
        self.shape, self.dtype = var.shape, var.dtype


class Stage(Interpreter):
    """Works out each result's shape, and appends a node to its graph.

    A plain array becomes a constant, and a tracer of an enclosing interpreter one more input.
    """

    mode = "stage"
    is_abstract = True
    repeats = True
    #: What to write instead of a Python branch on one of its values.
    fix = "Choose with np.where(condition, a, b) or wb.cond."

    def __init__(self, name: str, function: object) -> None:
        super().__init__(name, function)
        self.nodes: list[Node] = []
        self._inputs: list[Var] = []
        self._captured: dict[Tracer, Var] = {}
        self._by_key: dict[object, Params] = {}
        self._snapshots: dict[object, np.ndarray] = {}

    def input(self, like: Value) -> StageTracer:
        """A new input, with the shape and dtype of `like`."""
        self._inputs.append(
            Var(like.shape, like.dtype, name=like.name if type(like) is Var else "")
        )
        return StageTracer(self, self._inputs[-1])

    def graph(self, outputs: Values) -> tuple[Graph, list[Tracer]]:
        """The graph, and the captured tracers, for which its last inputs stand."""
        variables = [self._var(value) for value in outputs]
        inputs = [*self._inputs, *self._captured.values()]
        return Graph(inputs, self.nodes, variables), list(self._captured)

    def trace(self, function: Callable[..., Values], likes: Values) -> tuple[Graph, list[Tracer]]:
        """Stage a function of operands that are shaped like `likes`, and give its `graph`."""
        tracers = [self.input(like) for like in likes]
        return self.graph(self.run(lambda: function(*tracers)))

    def _run(self, body: Callable[[], T]) -> T:
        staging.set(True)
        return super()._run(body)

    def run_capturing(self, body: Callable[[], T]) -> T:
        """Run `body`, and stage even what it computes from enclosing interpreters' values alone."""

        def capturing_body() -> T:
            capturing.set(self)
            return body()

        return self.run(capturing_body)

    def apply(self, op: Op, operands: tuple[Value, ...], params: Params) -> Value:
        result, variables = Var(*op.infer(*operands, **params)), []
        for x in operands:
            if type(x) is StageTracer and x.interpreter is self:  # by far the most common
                variables.append(x.var)
                continue
            # A constant that repeats one number, as the scaled cotangent of a sum does, is stored
            # as that number. Not for a power: NumPy has special cases for a single exponent.
            is_compacted = x.shape and type(op.kernel) is Map and op.name != "power"
            variables.append(self._var(compacted(x) if is_compacted else x))
        if len(params) == 1 and type(params.get("key")) is tuple:  # One element's nodes share them.
            params = self._by_key.setdefault(params["key"], params)
        params, lines = params or _NO_PARAMS, user_sources()
        self.nodes.append(Node(op, tuple(variables), params, (result,), lines, settings.get()))
        if not len(self.nodes) % _NODES_PER_CHECK:
            check_room(f"The trace of {self.name}({self.function})", len(self.nodes))
        return self._tracer(result) if result.shape else StageTracer(self, result)

    def apply_call(self, call: Call, operands: Values) -> list[Value]:
        call, captured = call.staged(operands)
        if captured:  # Some may belong to inner interpreters, which must see the call first.
            return call(*operands, *captured)
        return self._append_call(call, operands, call.infer())

    def _append_call(self, call: Call, operands: Values, likes: Values) -> list[StageTracer]:
        results = tuple(Var(like.shape, like.dtype) for like in likes)
        variables = tuple(map(self._var, operands))
        self.nodes.append(Node(call, variables, {}, results, user_sources(), settings.get()))
        return list(map(self._tracer, results))

    def _tracer(self, var: Var) -> StageTracer:
        """The tracer for a result that may be large."""
        return StageTracer(self, var)

    def _var(self, value: Value) -> Var:
        if not isinstance(value, Tracer):  # It is copied, since the user may write into it later.
            return Var.of(shared_snapshot(value, self._snapshots))
        if isinstance(value, StageTracer) and value.interpreter is self:
            return value.var
        if value not in self._captured:
            check_alive(value)
            self._captured[value] = Var(value.shape, value.dtype)
        return self._captured[value]

    def unknown(self, need: str) -> WorkbenchError:
        return ConcreteValueError(
            f"{need} needs the numbers of a value, but inside {self.name} only its shape is known.",
            self.fix,
        )


class LinearStage(Stage):
    """Stages what a derivative does with its tangents or cotangents. All else runs just once."""

    repeats = False


class BodyStage(Stage):
    """Stages the body of a loop or a branch, which will run any number of times."""

    is_control_flow = True
