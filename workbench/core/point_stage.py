"""Staging at one point, where Python's `if` can be answered although only shapes are traced.

Nothing is computed until Python asks for the numbers of a value. Then the nodes that were staged
since the last question are run on the operands. So a function that never asks pays nothing.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from contextvars import copy_context
from typing import TypeVar

import numpy as np

from workbench.core.graph import call_operator
from workbench.core.interpreter import OPS, Tracer, capturing, concrete, observer, repeating
from workbench.core.node import Node, Var
from workbench.core.ownership import WRITES, replacing
from workbench.core.stage import Stage, StageTracer
from workbench.core.values import Value, Values

T = TypeVar("T")
#: The numbers of a value with fewer elements are kept until the stage ends.
_WORTH_FREEING = 256


class PointStage(Stage):
    """Stages a function for the very operands that `input` gets.

    If those are staged themselves, a question goes on to the interpreter that stages them.
    """

    def __init__(self, name: str, function: object) -> None:
        super().__init__(name, function)
        self._operands: list[Value] = []
        #: The values so far, and for how many inputs, captured tracers and nodes they are there.
        self._values: dict[Var, Value] = {}
        self._inputs_done = self._captured_done = self._nodes_done = 0
        #: The large variables by their tracers, and those tracers that have gone.
        self._large: dict[weakref.ref[StageTracer], Var] = {}
        self._gone: list[weakref.ref[StageTracer]] = []
        self._unreachable: list[Var] = []

    def input(self, like: Value) -> StageTracer:
        self._operands.append(like)
        return super().input(like)

    def _tracer(self, var: Var) -> StageTracer:
        tracer = StageTracer(self, var)
        if var.shape and math.prod(var.shape) >= _WORTH_FREEING:
            self._large[weakref.ref(tracer, self._gone.append)] = var
            while self._gone:
                self._unreachable.append(self._large.pop(self._gone.pop()))
        return tracer

    def run(self, body: Callable[[], T]) -> T:
        try:
            return super().run(body)
        finally:  # Its tracers may be kept for long, and they hold on to it.
            self._operands, self._values, self._large, self._gone = [], {}, {}, []

    def numbers(self, tracer: Tracer, need: str) -> Value:
        assert isinstance(tracer, StageTracer)
        if tracer.var not in self._values:
            copy_context().run(self._catch_up)
        return concrete(self._values[tracer.var], need)

    def _as_value(self, operand: Value) -> Value:
        """An operand or a captured tracer, for a computation that no derivative should see."""
        return OPS["stop_gradient"](operand) if isinstance(operand, Tracer) else operand[()]

    def _with_callbacks_done(self, node: Node, operands: Values) -> Values:
        """Run a node's callbacks, and make it read their results. Give its new operands."""
        if (split := node.op.split()) is None:
            return operands
        recorded = split.recorder(*operands)
        node.operands = tuple(split.with_record(node.operands, [*map(self._var, recorded)]))
        node.op, _ = split.replayer.staged(node.operands)
        return split.with_record(operands, recorded)

    @np.errstate(all="ignore")
    def _catch_up(self) -> None:
        """Run the nodes that have not run yet. A value goes once no node can read it any more."""
        capturing.set(None)
        observer.set(None)
        repeating.set(self.repeated_by)
        values, nodes = self._values, self.nodes[self._nodes_done :]
        for i in range(self._inputs_done, len(self._inputs)):
            values[self._inputs[i]] = self._as_value(self._operands[i])
        if len(self._captured) > self._captured_done:
            for tracer, var in list(self._captured.items())[self._captured_done :]:
                values[var] = self._as_value(tracer)
        self._inputs_done, self._captured_done = len(self._inputs), len(self._captured)

        unreachable = {self._large.pop(self._gone.pop()) for _ in range(len(self._gone))}
        unreachable.update(self._unreachable)
        self._unreachable = []
        last_user = {x: n for n in nodes for x in (*n.operands, *n.results) if x in unreachable}
        for var in unreachable - last_user.keys():
            del values[var]
        for node in nodes:
            operands = [values[x] if x.constant is None else x.constant for x in node.operands]
            if not node.is_pure:
                operands = list(self._with_callbacks_done(node, operands))
            dying = [x for x in node.operands if last_user.get(x) is node]
            if node.op in WRITES and node.operands[0] in dying:
                del values[node.operands[0]]
                rest = operands[1:]
                results = replacing(operands, 0, lambda x: call_operator(node, [x, *rest]))  # noqa: B023
            else:
                results = call_operator(node, operands)
            values.update(zip(node.results, results, strict=True))
            self._nodes_done += 1
            for var in (*dying, *(x for x in node.results if last_user.get(x) is node)):
                values.pop(var, None)
            operands = rest = results = []
