"""scan: a loop that stays one node under every transform, however many steps it makes.

`Scan` is the call, which has most of its rules from `LoopCall`. The function `scan` stages the
user's step, and applies the call.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.ad import flat
from workbench.ad.differentiation import are_known, is_constant
from workbench.ad.edge_cases.checks import numbers_or_none, of_all_examples
from workbench.ad.edge_cases.ties import anywhere, marked
from workbench.ad.graphs import split_graph
from workbench.core.boundary import boundary
from workbench.core.call import Call, Pullback, Split, Target
from workbench.core.errors import ArgumentTypeError, ArgumentValueError, ShapeError
from workbench.core.flags import Flags, cut
from workbench.core.graph import Graph
from workbench.core.interpreter import Tracer, calls_are_opened, name_of
from workbench.core.node import Node
from workbench.core.stage import BodyStage
from workbench.core.trees import Tree, without_caches
from workbench.core.values import Spec, Value, Values, is_inexact
from workbench.guards.effects import traced_for_all_steps
from workbench.numpy._arguments import as_shape
from workbench.numpy._convert import stacked
from workbench.numpy._traced import Traced
from workbench.ops.elementwise import bitwise_or, stop_gradient, where
from workbench.ops.index import index
from workbench.ops.reduce import max_
from workbench.ops.shape import concatenate
from workbench.transforms.calling import call_traced, check_function
from workbench.transforms.carry import Carry
from workbench.transforms.flat_tree import FlatTree, is_array, to_result
from workbench.transforms.loop_call import LoopCall
from workbench.transforms.residuals import reading_residuals, with_residuals
from workbench.transforms.states import states_frozen

#: For a second derivative at its kinks, a staged scan of so many operators is unrolled as a whole.
#: Of a longer one just the steps at kinks are, from one multiple of `_ROUNDED_TO` to another.
_MOST_UNROLLED, _ROUNDED_TO = 256, 4


@dataclass(eq=False)
class Scan(LoopCall):
    """The `Call` that `wb.scan` makes.

    Its operands, and the inputs of `body`, are the carry, the sequences, then constants. Its
    results, and the outputs of `body`, are the carry, then the sequences that it makes.

    Attributes
    ----------
    body : Graph
        One step.
    carried, sequences : int
        How many of the operands are the carry, and how many are sequences.
    length : int
        The number of steps.
    backward : bool
        Whether it runs from the last row to the first.

    Examples
    --------
    >>> total = lambda xs: wb.scan(lambda total, x: (total + x, None), 0.0, xs)[0]
    >>> (call,) = wb.extend.stage(total, np.ones(5)).graph.calls()
    >>> call.carried, call.sequences, call.length
    (1, 1, 5)
    """

    body: Graph
    carried: int
    sequences: int
    length: int
    backward: bool = False
    name = "scan"

    def _with_body(self, body: Graph, origins: Sequence[int], sequences: int) -> Scan:
        return replace(self, body=body, carried=len(origins), sequences=sequences)

    def infer(self) -> list[Spec]:
        is_stacked = [i >= self.carried for i in range(len(self.body.outputs))]
        return flat.batch_specs(self.length, self.body.outputs, is_stacked)

    def evaluate(self, operands: Values) -> Values:
        carry, xs, constants = self._parts(operands)
        ys = [np.empty(*spec) for spec in self.infer()[self.carried :]]
        if not self.length:
            return [*carry, *ys]
        step = self._step(constants)
        for i in range(self.length)[:: -1 if self.backward else 1]:
            outputs = step([*carry, *[x[i] for x in xs]])
            carry = outputs[: self.carried]
            for y, row in zip(ys, outputs[self.carried :], strict=True):
                y[i] = row
        return [*carry, *ys]

    def lower(self, target: Target, operands: Values) -> Values:
        carry, xs, constants = self._parts(operands)
        return target.loop(self.body, carry, xs, constants, self.length, self.backward)

    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pullback]:
        active, active_out = self._active(wanted)
        keeping = with_residuals(self.body, self.carried, self.sequences, self.length, active)
        results, stacks = cut(replace(self, body=keeping)(*primals), len(active_out))
        count = len(stacks)

        def pullback(residuals: Values, cotangents: Values) -> Values:
            ys = [y for y in cotangents[self.carried :] if y is not None]
            kept, carry, rest = cut(residuals, count, self.carried)

            def run(body: Graph, start: Values, _: Flags) -> Values:
                rows, constants = kept, carry
                if (reading := reading_residuals(keeping, body, count, self.carried)) is None:
                    # The rules for infinities and kinks may read more than the plain ones.
                    rows, constants = self._carries([*carry, *rest], lambda f, xs: f(*xs)), []
                sequences = len(ys) + len(rows) + self.sequences
                loop = Scan(reading or body, len(start), sequences, self.length, not self.backward)
                return loop(*start, *ys, *rows, *rest, *constants)

            every = self._pulled_back(cotangents, active, self.length, run)
            return [every[i] for i in wanted]

        return results, active_out, [*stacks, *primals], pullback

    def _carries(self, operands: Values, apply: Callable[[Call, Values], Values]) -> list[Value]:
        """The carry that each step gets, stacked."""
        body, carried = self.body, self.carried
        first = replace(self, body=body.pruned([*body.outputs[:carried], *body.inputs[:carried]]))
        return list(apply(first, operands)[carried:]) if carried else []

    def _chains_kinks(self, is_kink: Callable[[Node], bool]) -> bool:
        """Whether the result of a kink reaches a kink of a later step."""

        def reached(graph: Graph, is_source: Callable[[Node], bool], flags: Flags) -> Flags:
            def apply(node: Node, given: list[bool]) -> Flags:
                return [any(given) or is_source(node)] * len(node.results)

            return graph.interpret(flags, apply, lambda constant: False)

        body, none = self.body, [False] * len(self.body.inputs)
        from_kink, _ = self._fixed_point(none, functools.partial(reached, body, is_kink))
        kinks = body.pruned([node.results[0] for node in body.nodes if is_kink(node)])
        return any(reached(kinks, lambda node: False, from_kink))

    def _steps_at_kinks(self, is_kink: Callable[[Node], bool], operands: Values) -> range | None:
        """Steps outside which no operator is exactly at a kink, or None if that cannot be known."""
        moving = [i for i, x in enumerate(operands) if is_inexact(x) and not is_constant(x)]
        kinks = self.body.pruned([y for x in self.body.nodes if is_kink(x) for y in x.results])
        active, _ = self._active(moving)

        def has_tie(inputs: Values) -> Values:
            ties = marked(kinks.replay, inputs, active, is_strict=True)
            return [functools.reduce(bitwise_or, map(anywhere, ties))]

        fixed = [stop_gradient(x) if is_inexact(x) else x for x in operands]
        inputs = [*self._carries(fixed, lambda call, xs: call(*xs)), *fixed[self.carried :]]
        varying = [i < self.carried + self.sequences for i in range(len(inputs))]
        ties = of_all_examples(flat.vmap(self.name, has_tie, self.length, varying, inputs)[0][0])
        if 0 in ties.shape:
            return range(0)
        # Each answer needs a plan of its own, so they are rounded.
        rounded, axes = np.arange(self.length) // _ROUNDED_TO * _ROUNDED_TO, range(ties.ndim)
        to_end, from_start = (
            numbers_or_none(max_(where(ties, x, np.int64(0)), axes=tuple(axes), keepdims=False))
            for x in (self.length - rounded, np.minimum(rounded + _ROUNDED_TO, self.length))
        )
        if to_end is None or from_start is None:
            return None
        return range(self.length - int(to_end), int(from_start))

    def split(self) -> Split | None:
        # The record of each step is stacked, and the second scan reads it as more sequences.
        if (graphs := split_graph(self.body)) is None:
            return None
        (recorder, replayer), place = graphs, self.carried + self.sequences
        before, constants, record = cut(replayer.inputs, place, len(self.body.inputs) - place)
        body = Graph([*before, *record, *constants], replayer.nodes, replayer.outputs)
        second = replace(self, body=body, sequences=self.sequences + len(record))
        return Split(replace(self, body=recorder), len(body.outputs), second, place)

    def exposing(
        self,
        is_kink: Callable[[Node], bool],
        operands: Values,
        apply: Callable[[Call, Values], Values],
    ) -> Values | None:
        if not (self.length and self._chains_kinks(is_kink)):
            return self._with_kinks_outside(is_kink, operands, apply)
        # A kink that reads one of an earlier step must come after it, so those steps are unrolled.
        opened: range | None = range(self.length)
        if self.length * len(self.body.nodes) > _MOST_UNROLLED and not are_known(operands):
            opened = self._steps_at_kinks(is_kink, operands)
        if not opened:
            return None if opened is None else apply(self, operands)
        (carry, xs, constants), made = self._parts(operands), []

        def step(*varying: Value) -> Values:
            return self.body.replay([*varying, *constants])

        order = slice(None, None, -1 if self.backward else 1)
        parts = [range(opened.start), opened, range(opened.stop, self.length)]
        for part in filter(None, parts[order]):
            rows = [index(x, key=(part, *map(range, x.shape[1:]))) for x in xs]
            if part is opened:
                results = _unrolled(step, carry, rows, len(part), self.backward)
            else:
                results = apply(replace(self, length=len(part)), [*carry, *rows, *constants])
            carry, ys = cut(results, self.carried)
            made.append(ys)
        return [*carry, *(concatenate(*ys, axis=0) for ys in zip(*made[order], strict=True))]

    def _with_kinks_outside(
        self,
        is_kink: Callable[[Node], bool],
        operands: Values,
        apply: Callable[[Call, Values], Values],
    ) -> Values:
        # A first scan gives each step's carry, from which a batch gives the kinks' results in all
        # steps. A second scan reads those as sequences.
        body, (start, xs, constants) = self.body, self._parts(operands)
        exposed = [var for node in body.nodes if is_kink(node) for var in node.results]
        carry_inputs, x_inputs, constant_inputs = self._parts(body.inputs)
        carries = self._carries(operands, apply)
        flags = [i < self.carried + self.sequences for i in range(len(operands))]
        of_step = body.pruned(exposed).replay
        made, have = flat.vmap(self.name, of_step, self.length, flags, [*carries, *xs, *constants])
        made = flat.with_batch_axis(self.length, made, have, [True] * len(made))
        inputs = [*carry_inputs, *x_inputs, *exposed, *constant_inputs]
        rest = Graph(inputs, [node for node in body.nodes if not is_kink(node)], body.outputs)
        second = replace(self, body=rest.pruned(), sequences=self.sequences + len(exposed))
        return second(*start, *xs, *made, *constants)


def _length(xs: FlatTree, length: Any) -> int:
    lengths = {x.shape[:1] for x in xs.values} | (
        {as_shape(length)} if length is not None else set()
    )
    if not lengths:
        raise ArgumentValueError("scan cannot tell how many steps to make.", "Give xs or length.")
    if len(lengths) > 1 or () in lengths:
        given = "" if length is None else f", and length is {length}"
        raise ShapeError(
            "scan needs one number of steps, but xs has the shapes "
            f"{[x.shape for x in xs.values]}{given}.",
            "Give arrays with the same first axis. A list is a tree: make it an array.",
        )
    return lengths.pop()[0]


class _StepFunction:
    """The user's step as a function of operands."""

    def __init__(self, f: Callable[..., Any], carry: Carry, xs: FlatTree) -> None:
        self.f, self.carry, self.xs = f, carry, xs

    def __call__(self, *operands: Value) -> Values:
        carry, xs = cut(operands, len(self.carry))
        given = self.carry.as_argument(carry), self.xs.replaced(map(Traced, xs))
        with states_frozen("scan"):
            returned = call_traced(self.f, *given)
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise ArgumentTypeError(
                f"The step of scan, {name_of(self.f)}, did not return a pair.",
                "Return (carry, y), or (carry, None) if there is nothing to collect.",
            )
        self.ys = FlatTree(returned[1], is_array, exact=True)
        return [*self.carry.values_of(returned[0]), *self.ys.values]


@boundary
def scan(
    f: Callable[..., Any], init: Tree, xs: Tree = None, length: Any = None
) -> tuple[Tree, Tree]:
    """Loop ``carry, y = f(carry, x)`` over the first axis of `xs`, and stack the `y`.

    `f` is traced, not run for each step, so it cannot branch on its arguments. Reverse mode keeps
    what it needs of each step's carry, and costly results if they are small. It computes the rest
    again.

    Parameters
    ----------
    f : callable
        ``f(carry, x) -> (carry, y)``. `y` is a tree, or None.
    init : tree
        The first carry. Its structure and shapes stay the same in all steps.
    xs : tree or None
        Arrays with one row for each step.
    length : int, optional
        The number of steps, needed if `xs` is None.

    Returns
    -------
    tuple
        The last carry, and the stacked `y`.

    Examples
    --------
    >>> wb.scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))
    (np.float64(6.0), array([0., 1., 3.]))
    """
    check_function("scan", f, "wb.scan(f, init, xs)")
    carry, rows = Carry(init), FlatTree(without_caches(xs), is_array, exact=True)
    rows.check_leaves("xs")
    steps, step = _length(rows, length), _StepFunction(f, carry, rows)
    row_likes = [Spec(x.shape[1:], x.dtype) for x in rows.values]

    def trace(start: Values) -> tuple[Graph, list[Tracer]]:
        likes = [*start, *row_likes]
        return traced_for_all_steps("scan", f, lambda: BodyStage("scan", f).trace(step, likes))

    start, (body, captured) = carry.settled(trace)
    if calls_are_opened() and steps:
        results = _unrolled(step, start, rows.values, steps)
    else:
        loop = Scan(body.pruned(), len(start), len(row_likes), steps)
        results = loop(*start, *rows.values, *captured)
    last, ys = cut(results, len(start))
    return carry.as_result(last), step.ys.replaced(map(to_result, ys))


def _unrolled(
    step: Callable[..., Values], carry: Values, xs: Values, length: int, backward: bool = False
) -> Values:
    made, order = [], slice(None, None, -1 if backward else 1)
    for i in range(length)[order]:
        rows = [index(x, key=(i, *map(range, x.shape[1:]))) for x in xs]
        carry, ys = cut(step(*carry, *rows), len(carry))
        made.append(ys)
    return [*carry, *(stacked(column) for column in zip(*made[order], strict=True))]
