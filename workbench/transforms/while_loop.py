"""while_loop: a loop whose number of steps depends on its numbers, as one node.

`While` is the call. The function `while_loop` stages the user's body, with the condition for the
next step after it, and applies the call.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.ad import flat
from workbench.ad.graph_cache import cached
from workbench.core.boundary import boundary
from workbench.core.call import Call, Pullback, Split, Target
from workbench.core.errors import ArgumentTypeError, ShapeError
from workbench.core.flags import Flags, cut
from workbench.core.graph import Graph
from workbench.core.interpreter import (
    Tracer,
    abstract_level,
    calls_are_opened,
    inside_transform,
    name_of,
    peek,
    repeating,
)
from workbench.core.node import Node, Var
from workbench.core.stage import BodyStage
from workbench.core.trees import Tree
from workbench.core.values import Value, Values, is_inexact
from workbench.guards.effects import traced_for_all_steps
from workbench.numpy._convert import unbox_as
from workbench.ops.elementwise import add, stop_gradient
from workbench.ops.index import INDEX
from workbench.ops.reduce import sum_
from workbench.transforms.calling import call_traced, check_function
from workbench.transforms.carry import Carry
from workbench.transforms.flat_tree import is_array
from workbench.transforms.loop_call import LoopCall
from workbench.transforms.one_by_one import one_by_one
from workbench.transforms.opaque import split_by_repeating
from workbench.transforms.states import states_frozen
from workbench.transforms.sweeps import COUNT, Sweeps
from workbench.transforms.uneven import step_some

_EXAMPLE = "wb.while_loop(lambda x: x > 1, lambda x: x / 2, x)"


@dataclass(eq=False)
class While(LoopCall):
    """The `Call` that `wb.while_loop` makes.

    Its operands, and the inputs of `body`, are the carry, then constants. The first part of the
    carry is the condition: one boolean that says whether to make another step.

    Attributes
    ----------
    body : Graph
        One step. It gives the next carry, and so the next condition too.

    Examples
    --------
    >>> halved = lambda x: wb.while_loop(lambda x: x > 1, lambda x: x / 2, x)
    >>> (call,) = wb.extend.stage(halved, 5.0).graph.calls()
    >>> [node.op for node in call.body.nodes]
    [divide, stop_gradient, greater]
    """

    body: Graph
    name = "while_loop"
    may_not_end = True
    sequences = 0

    def __post_init__(self) -> None:
        self.carried = len(self.body.outputs)

    def _with_body(self, body: Graph, origins: Sequence[int], sequences: int) -> While:
        return While(body)

    def _decides_length(self, flags: Flags) -> bool:
        return flags[0]

    def evaluate(self, operands: Values) -> Values:
        carry: Values = operands[: self.carried]
        if carry[0]:
            step = self._step(operands[self.carried :])
            while carry[0]:
                carry = step(carry)
        return carry

    def lower(self, target: Target, operands: Values) -> Values:
        return target.while_loop(self.body, *cut(operands, self.carried))

    def _counted(self, operands: Values) -> tuple[Values, Values]:
        """The results, and the operands of the `Sweeps` that repeats the same steps."""
        carry, constants = cut(operands, self.carried)
        *results, count = While(_counting(self.body))(*carry, INDEX.type(0), *constants)
        return results, [*carry, count, *constants]

    def _repeated(self) -> Sweeps:
        return Sweeps(_without_condition(self.body), (0,) * self.carried)

    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pullback]:
        # The residuals are the operands and the count, so nothing is stacked before the pullback.
        results, residuals = self._counted(primals)
        wanted = [i + (i >= self.carried) for i in wanted]
        return results, *self._repeated()._linearized(residuals, wanted)

    def batch(self, size: int, batched: Flags, operands: Values) -> tuple[Values, Flags]:
        if not self._batched(size, batched)[0][0]:
            return super().batch(size, batched, operands)
        if not self.is_pure:
            return one_by_one(self, size, batched, operands)
        # The loop goes on while any example does. The others keep their carry.
        flags = self._batched_if_uneven(batched)
        operands = flat.with_batch_axis(size, operands, batched, flags)
        if size:
            operands = While(_uneven_step(self.body, size, flags))(_any(operands[0]), *operands)[1:]
        return operands[: self.carried], flags[: self.carried]

    def split(self) -> Split:
        # No array could hold a record of each step, so the callbacks that matter must run again.
        again, count = While(self.body.pruned(list(self.body.outputs))), len(self.body.inputs)
        if again.is_pure:
            return Split(self, self.carried, again, count)
        return split_by_repeating(self, again, count)

    def exposing(
        self,
        is_kink: Callable[[Node], bool],
        operands: Values,
        apply: Callable[[Call, Values], Values],
    ) -> Values | None:
        repeated = self._repeated()
        if not any(map(is_kink, repeated.body.nodes)):  # One in the condition does not matter.
            return None
        count = self._counted(list(map(_constant, operands)))[1][self.carried]
        carry, constants = cut(operands, self.carried)
        results = repeated.exposing(is_kink, [*carry, count, *constants], apply)
        return results and [np.False_, *results[1:]]


def _constant(x: Value) -> Value:
    return stop_gradient(x) if is_inexact(x) else x


def _any(mask: Value) -> Value:
    return sum_(mask, axes=(0,), keepdims=False)


def _with_count_input(body: Graph) -> tuple[list[Var], Var]:
    carry, constants = cut(body.inputs, len(body.outputs))
    return [*carry, count := Var(*COUNT), *constants], count


@cached
def _counting(body: Graph) -> Graph:
    """The body with one more part in its carry, which counts the steps."""
    inputs, count = _with_count_input(body)
    node = Node.of(add, [count, Var.of(INDEX.type(1))])
    return Graph(inputs, [*body.nodes, node], [*body.outputs, *node.results])


@cached
def _without_condition(body: Graph) -> Graph:
    """The body as a `Sweeps` takes it. The condition stays as it is."""
    inputs, _ = _with_count_input(body)
    return Graph(inputs, body.nodes, []).pruned([inputs[0], *body.outputs[1:]])


@cached
def _uneven_step(body: Graph, size: int, batched: Flags) -> Graph:
    """A step for a batch with a condition for each example. It carries first if any holds."""

    def step(operands: Values) -> Values:
        carry = step_some(body, operands[1], batched, operands[1:])
        return [_any(carry[0]), *carry]

    return flat.stage(While.name, step, [np.True_, *flat.batch_specs(size, body.inputs, batched)])


class _WhileStage(BodyStage):
    fix = f"{BodyStage.fix} Combine conditions with &, | and ~, in the place of and, or and not."


@dataclass
class LoopFunctions:
    """The user's two functions, as functions of operands."""

    cond_fun: Callable[[Tree], Any]
    body_fun: Callable[[Tree], Tree]
    carry: Carry
    #: The condition for the first step, and how many arrays the carry had when that was computed.
    first: Value = None
    _arrays: int = -1

    def condition(self, values: Values) -> Value:
        with states_frozen(While.name):
            answer = call_traced(self.cond_fun, self.carry.as_argument([*map(_constant, values)]))
        what = f"The condition of while_loop, {name_of(self.cond_fun)}, must give one truth value"
        if not is_array(answer) and type(answer) is not bool:
            raise ArgumentTypeError(
                f"{what}, but gave a {type(answer).__name__}.", f"Write it as in {_EXAMPLE}."
            )
        if (condition := unbox_as(answer, np.dtype(bool))).shape:
            raise ShapeError(
                f"{what}, but gave shape {condition.shape}.",
                "Use np.any or np.all. Or map the loop with vmap, to stop each example by itself.",
            )
        return condition

    def step(self, values: Values) -> Values:
        """The body of a `While`."""
        with states_frozen(While.name):
            returned = call_traced(self.body_fun, self.carry.as_argument(values[1:]))
        carry = self.carry.values_of(returned)
        return [self.condition(carry), *carry]

    def staged(self, start: Values) -> tuple[Graph, list[Tracer]]:
        if len(start) != self._arrays:
            self.first, self._arrays = self.condition(start), len(start)

        def trace() -> tuple[Graph, list[Tracer]]:
            level = _WhileStage(While.name, self.body_fun)
            inputs = list(map(level.input, [self.first, *start]))
            # If there may be no step, what the body computes from outer values must stay in it.
            run = level.run_capturing if abstract_level(self.first) else level.run
            return level.graph(run(lambda: self.step(inputs)))

        return traced_for_all_steps(While.name, (self.cond_fun, self.body_fun), trace)


@boundary
def while_loop(
    cond_fun: Callable[[Tree], Any], body_fun: Callable[[Tree], Tree], init: Tree
) -> Tree:
    """Loop ``carry = body_fun(carry)`` while ``cond_fun(carry)`` holds, and give the last carry.

    Unlike Python's `while` it works under `vmap`, and under `jit` it is one compiled loop for any
    number of steps. Both functions are traced, not run for each step, so they cannot branch on the
    carry. Reverse mode needs no limit of steps, and its memory grows in proportion to them.

    Parameters
    ----------
    cond_fun : callable
        ``cond_fun(carry)`` gives one truth value.
    body_fun : callable
        ``body_fun(carry)`` gives the next carry.
    init : tree
        The first carry. Its structure and shapes stay the same in all steps.

    Returns
    -------
    tree
        The first carry for which the condition is false.

    Examples
    --------
    >>> def root(a):
    ...     return wb.while_loop(lambda x: abs(x * x - a) > 1e-12, lambda x: (x + a / x) / 2, a)
    >>> wb.jit(wb.vmap(wb.value_and_grad(root)))(np.array([4.0, 100.0]))
    (array([ 2., 10.]), array([0.25, 0.05]))
    """
    for function in (cond_fun, body_fun):
        check_function(While.name, function, _EXAMPLE)
    carry = Carry(init)
    functions = LoopFunctions(cond_fun, body_fun, carry)
    start, (body, captured) = carry.settled(functions.staged)
    values: Values = [functions.first, *start]
    # A derivative of single steps needs no callback to run again.
    is_stepwise = not body.is_pure and inside_transform() and repeating.get() is None
    while (is_stepwise or calls_are_opened()) and not abstract_level(values[0]) and peek(values[0]):
        values = functions.step(values)
    if abstract_level(values[0]) or peek(values[0]):
        values = While(body.pruned())(*values, *captured)
    return carry.as_result(values[1:])
