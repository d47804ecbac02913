"""Traces Python's branches: `if` gets its answer from the arguments, and a guard checks it later.

The graph is then right for all arguments that give the same answers. `paths` keeps one for each
sequence of answers that has been met.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from contextvars import copy_context
from typing import Any, NamedTuple

import numpy as np

from workbench.compiler.try_blocks import error_of, question_about
from workbench.core.graph import Graph
from workbench.core.interpreter import Tracer, abstract_level
from workbench.core.node import Node, Var
from workbench.core.op import Op
from workbench.core.point_stage import PointStage
from workbench.core.source import Source, user_source
from workbench.core.stage import StageTracer
from workbench.core.values import Params, Spec, Value, Values, describe
from workbench.transforms.flat_tree import is_on_gpu

#: The copies of captured arrays that graphs hold. All traces share them, so that a function's
#: hundred paths do not take a hundred copies of its data.
_SNAPSHOTS: Any = weakref.WeakValueDictionary()
_MOST_NUMBERS_SHOWN = 6


class GuardFailed(Exception):
    """Guard `number`, counted from 0, met `value`. So Python would have taken another path."""

    def __init__(self, number: int, value: Value) -> None:
        self.number, self.value = number, value


def _guard(token: Value, x: Value, answer: Value, number: int) -> Value:
    if x.tobytes() != answer.tobytes():
        raise GuardFailed(number, x.copy())
    return token


#: Gives `token` if `x` has the bits of `answer`. Each guard takes the token of the one before, and
#: the last token is an output of the graph, so that no guard is dropped as unused.
guard: Op = Op(
    "guard",
    _guard,
    lambda token, x, answer, number: Spec((), token.dtype),
    derivative=None,
    batch=lambda batched, *operands, number: NotImplemented,  # No graph with guards is batched.
    source=Source(__file__, 0, "guard"),
)


class Answer(NamedTuple):
    """The numbers that Python got for a traced value, what asked for them, and where."""

    value: Value
    need: str
    source: Source | None

    @property
    def place(self) -> str:
        """The user's line, in words."""
        if self.source is None:
            return self.need
        text = f" (`{self.source.text}`)" if self.source.text else ""
        return f"line {self.source.line} of {self.source.function}{text}"

    @property
    def text(self) -> str:
        """The numbers, in a few words."""
        value = self.value
        if value.size > _MOST_NUMBERS_SHOWN:
            return describe(value) + (f" with {value.sum():,} true" if value.dtype == bool else "")
        words = ", ".join(str(x).removesuffix(".0") for x in value.flat)
        return f"[{words}]" if value.shape else words


class BranchingStage(PointStage):
    """Stages a guard for each answer that it gives.

    The first answers are the `given` ones, which a plan has found. That rounds in its own way, so
    in a close call NumPy might answer otherwise, and lead to the path that has just failed.
    """

    fix = ""  # What it refuses, such as float(x), is no branch.

    def __init__(self, name: str, function: object, given: Sequence[Answer] = ()) -> None:
        super().__init__(name, function)
        self.answers: list[Answer] = []
        self._given, self._snapshots = given, _SNAPSHOTS
        self._answered: dict[Var, Value] = {}
        self._token: Value = np.True_

    def _as_value(self, operand: Value) -> Value:
        return super()._as_value(operand.get() if is_on_gpu(operand) else operand)

    def _with_callbacks_done(self, node: Node, operands: Values) -> Values:
        return operands  # Later calls need them. For this one, the `journal` has their results.

    def numbers(self, tracer: Tracer, need: str) -> Value:
        assert isinstance(tracer, StageTracer)
        if tracer.var not in self._answered:
            copy_context().run(self._catch_up)
            number, source = len(self.answers), user_source()
            given = self._given[number] if number < len(self._given) else None
            if given and (given.value.shape, *given[1:]) == (tracer.shape, need, source):
                value = given.value
            else:  # After another question than last time, the later answers do not fit either.
                value, self._given = super().numbers(tracer, need).copy(), ()
            self.answers.append(Answer(value, need, source))
            self._answered[tracer.var] = self._values[tracer.var] = value
            self._token = self.apply(guard, (self._token, tracer, value), {"number": number})
            self._nodes_done += 1  # The guard holds, so it need not run.
        return self._answered[tracer.var].copy()

    def apply(self, op: Op, operands: tuple[Value, ...], params: Params) -> Value:
        result = super().apply(op, operands, params)
        if op is not guard and (question := question_about(self.nodes[-1], self)):
            self._raise_if_it_fails(question)
        return result

    def _raise_if_it_fails(self, question: Node) -> None:
        """Put the `question` before the last node, which is dropped if the answer is no."""
        levels = map(abstract_level, (*self._operands, *self._captured))
        if all(level is None or isinstance(level, BranchingStage) for level in levels):
            node, self.nodes[-1] = self.nodes[-1], question
            if not self.numbers(StageTracer(self, question.results[0]), "`try`"):
                self._large = {k: var for k, var in self._large.items() if var not in node.results}
                raise error_of(node)
            self.nodes.append(node)

    def graph(self, outputs: Values) -> tuple[Graph, list[Tracer]]:
        """If there are answers, the last output is the token."""
        return super().graph([*outputs, self._token] if self.answers else outputs)


def without_guards(graph: Graph) -> Graph:
    """The graph of a path, for arguments that are known to take it."""
    nodes = [node for node in graph.nodes if node.op is not guard]
    return Graph(graph.inputs, nodes, graph.outputs[:-1])
