"""`Sweeps`, the call that reverse mode makes of a while loop.

Once the loop has run, its number of steps is known. A first sweep runs those steps again, and
stacks what a second one needs, which goes backward with the cotangents. The stacks get their length
when the program runs. No graph could hold them, so they never leave the call.

Reverse mode turns each sweep into two in the same way, so the call is its own derivative.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench.ad import flat
from workbench.ad.edge_cases.checks import numbers_or_none, of_all_examples
from workbench.ad.graph_cache import cached
from workbench.core.call import Call, Pullback, Target
from workbench.core.errors import TooLargeError
from workbench.core.flags import Flags, chosen, cut, either
from workbench.core.graph import Graph
from workbench.core.memory import machine_memory
from workbench.core.node import Node, Var
from workbench.core.values import Spec, Value, Values
from workbench.ops.declare import zeros
from workbench.ops.elementwise import less
from workbench.ops.index import INDEX
from workbench.ops.reduce import max_
from workbench.transforms.chunks import WORKING_MEMORY
from workbench.transforms.cond import Cond
from workbench.transforms.loop_call import LoopCall
from workbench.transforms.one_by_one import one_by_one
from workbench.transforms.residuals import nbytes, used_in
from workbench.transforms.scan import Scan
from workbench.transforms.uneven import step_some

#: The shape and dtype of a number of steps.
COUNT = Spec((), INDEX)


@dataclass(eq=False)
class Sweeps(LoopCall):
    """The `Call` that reverse mode makes of a `While`: scans whose length is an operand.

    Its operands, and the inputs of `body`, are the carry, the number of steps, then constants. Its
    results are the last carry. Each part of the carry belongs to one sweep over the steps. Even
    sweeps go forward and odd ones backward, and each may read what earlier ones had at that step.

    Attributes
    ----------
    body : Graph
        One step of all sweeps.
    sweeps : tuple of int
        The sweep of each part of the carry.

    Examples
    --------
    >>> halved = lambda x: wb.while_loop(lambda x: x > 1, lambda x: x / 2, x)
    >>> _, call = wb.extend.stage(wb.value_and_grad(halved), 5.0).graph.calls()
    >>> call.name, call.sweeps
    ('sweeps', (1, 0, 0))
    """

    body: Graph
    sweeps: tuple[int, ...]
    name = "sweeps"
    sequences = 0

    def __post_init__(self) -> None:
        self.carried = len(self.sweeps)

    def _with_body(self, body: Graph, origins: Sequence[int], sequences: int) -> Sweeps:
        return Sweeps(body, tuple(self.sweeps[i] for i in origins))

    def _decides_length(self, flags: Flags) -> bool:
        return flags[self.carried]

    def run(self, operands: Values, loop: Callable[..., Values]) -> Values:
        """The results, from one call of `loop` for each sweep.

        ``loop(body, carry, xs, constants, backward)`` is like `Target.loop`, and runs for
        ``operands[self.carried]`` steps. Its `xs` are stacks that it gave earlier.

        Examples
        --------
        >>> double = wb.extend.stage(lambda x, count: 2 * x, 0.0, 0).graph
        >>> def loop(body, carry, xs, constants, backward):
        ...     return [f"{constants[0]} steps from {carry[0]}"]
        >>> wb.extend.Sweeps(double, (0,)).run(["x", "n"], loop)
        ['n steps from x']
        """
        results = list(operands[: self.carried])
        stacks: dict[Var, Value] = {}
        for sweep in _split(self.body, self.sweeps):
            carry, constants = ([operands[i] for i in x] for x in (sweep.carry, sweep.constants))
            xs = [stacks[var] for var in sweep.reads]
            last, made = cut(loop(sweep.step, carry, xs, constants, sweep.backward), len(carry))
            for place, result in zip(sweep.carry, last, strict=True):
                results[place] = result
            stacks.update(zip(sweep.stacks, made, strict=True))
        return results

    def evaluate(self, operands: Values) -> Values:
        count = int(operands[self.carried])
        check_stacks_fit(
            count, count * sum(nbytes(x.stacks) for x in _split(self.body, self.sweeps))
        )
        return self.run(operands, functools.partial(_scan, count))

    def lower(self, target: Target, operands: Values) -> Values:
        return target.sweeps(self, operands)

    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pullback]:
        return self(*primals), *self._linearized(primals, wanted)

    def _linearized(self, primals: Values, wanted: Sequence[int]) -> tuple[Flags, Values, Pullback]:
        """What `vjp` gives besides the results."""
        active, active_out = self._active(wanted)
        # After the sweeps 0 and 1 come the cotangents of sweep 1, and then those of sweep 0.
        last = 2 * max(self.sweeps) + 1

        def pullback(residuals: Values, cotangents: Values) -> Values:
            def run(backward: Graph, start: Values, in_carry: Flags) -> Values:
                sweeps = [last - sweep for sweep in chosen(self.sweeps, in_carry)]
                sweeps += [last] * (len(start) - len(sweeps))
                both = Sweeps(_joined(self.body, backward), (*sweeps, *self.sweeps))
                return both(*start, *residuals)[: len(start)]

            every = self._pulled_back(cotangents, active, sys.maxsize, run)
            return [every[i] for i in wanted]

        return active_out, primals, pullback

    def batch(self, size: int, batched: Flags, operands: Values) -> tuple[Values, Flags]:
        if not batched[self.carried]:
            return super().batch(size, batched, operands)
        if not self.is_pure:
            return one_by_one(self, size, batched, operands)
        # All go through the steps of the longest example, and each skips those that it lacks.
        flags = self._batched_if_uneven(batched)
        carry, (counts, *constants) = cut(
            flat.with_batch_axis(size, operands, batched, flags), self.carried
        )
        if size:
            loop = Sweeps(_uneven_step(self.body, size, flags), (0, *self.sweeps))
            carry = loop(INDEX.type(0), *carry, _largest(counts), counts, *constants)[1:]
        return carry, flags[: self.carried]

    def exposing(
        self,
        is_kink: Callable[[Node], bool],
        operands: Values,
        apply: Callable[[Call, Values], Values],
    ) -> Values | None:
        # Scans can expose their kinks, but need the number of steps while they are traced.
        counts = of_all_examples(count := operands[self.carried])
        if 0 in counts.shape or (length := numbers_or_none(_largest(counts))) is None:
            return None
        if not counts.shape:
            return self.run(operands, functools.partial(_scan, int(length)))

        def loop(body: Graph, carry: Values, xs: Values, rest: Values, backward: bool) -> Values:
            is_taken = less(np.arange(length), count)
            body = _skippable(body, len(carry))
            return _scan(int(length), body, carry, [is_taken, *xs], rest, backward)

        return self.run(operands, loop)


def check_stacks_fit(steps: int, needed: int) -> None:
    if needed > WORKING_MEMORY and needed > (memory := machine_memory()):
        raise TooLargeError(
            f"Reverse mode through {steps:,} steps of a while_loop needs {needed / 1e9:,.1f} GB, "
            f"and the machine has {memory / 1e9:,.1f} GB.",
            "Use forward mode, or nest two loops: only the outer one's steps are all kept at once.",
        )


def _scan(
    length: int, body: Graph, carry: Values, xs: Values, constants: Values, backward: bool
) -> Values:
    return Scan(body, len(carry), len(xs), length, backward)(*carry, *xs, *constants)


def _largest(counts: Value) -> Value:
    return max_(counts, axes=tuple(range(counts.ndim)), keepdims=False) if counts.shape else counts


class _Sweep(NamedTuple):
    #: The body of its scan.
    step: Graph
    #: The places of its carry and its constants among the operands.
    carry: list[int]
    constants: list[int]
    #: The values that it reads from stacks, and those that it stacks.
    reads: list[Var]
    stacks: list[Var]
    backward: bool


@cached
def _split(body: Graph, sweeps: tuple[int, ...]) -> list[_Sweep]:
    """The sweeps in order. Each computes what it can, and has the earlier ones stack the rest."""
    # A part of the carry that no step changes is a constant, and needs no stack.
    moving = [i for i, y in enumerate(body.outputs) if y is not body.inputs[i]]
    fixed = sorted({*range(len(body.inputs))} - {*moving})
    # For each value and node that changes from step to step, the first sweep that can compute it.
    first: dict[Var | Node, int] = {body.inputs[i]: sweeps[i] for i in moving}
    order = sorted({*first.values()})
    for node in body.nodes:
        if known := [first[x] for x in node.operands if x in first] + order[: not node.is_pure]:
            first.update(dict.fromkeys((node, *node.results), max(known)))

    def step_and_reads(nodes: Sequence[Node], outputs: list[Var]) -> tuple[Graph, list[Var]]:
        step = Graph([], nodes, outputs).pruned()
        made = {x for node in step.nodes for x in node.results}
        return step, [x for x in used_in(step) if first.get(x, sweep) < sweep and x not in made]

    found: list[_Sweep] = []
    for sweep in reversed(order):
        carry = [i for i in moving if sweeps[i] == sweep]
        stacks = [*{x: None for later in found for x in later.reads if first[x] == sweep}]
        outputs = [*(body.outputs[i] for i in carry), *stacks]
        # It reads the earlier carries, or if that is less, just the values that it needs of them.
        own = [node for node in body.nodes if first.get(node, sweep) == sweep]
        every = [node for node in body.nodes if node.is_pure or first[node] == sweep]
        options = (step_and_reads(nodes, outputs) for nodes in (every, own))
        step, reads = min(options, key=lambda option: nbytes(option[1]))
        inputs = [*(body.inputs[i] for i in carry), *reads, *(body.inputs[i] for i in fixed)]
        step = Graph(inputs, step.nodes, outputs)
        found.append(_Sweep(step, carry, fixed, reads, stacks, backward=sweep % 2 == 1))
    return found[::-1]


@cached
def _joined(forward: Graph, backward: Graph) -> Graph:
    """The step of both. The last inputs of `backward` are those of `forward`.

    A part of the forward carry that the backward sweeps have no use for stays as it is.
    """

    def step(operands: Values) -> Values:
        return [*backward.replay(operands), *forward.replay(operands[-len(forward.inputs) :])]

    both = flat.stage(Sweeps.name, step, backward.inputs)
    is_live = [i < len(backward.outputs) for i in range(len(both.outputs))]
    while True:
        live = Graph(both.inputs, both.nodes, chosen(both.outputs, is_live)).pruned()
        used = used_in(live)
        grown = either(is_live, [x in used for x in both.inputs[: len(is_live)]])
        if grown == is_live:
            kept = zip(is_live, both.outputs, both.inputs, strict=False)
            return Graph(both.inputs, live.nodes, [y if flag else x for flag, y, x in kept])
        is_live = grown


@cached
def _uneven_step(body: Graph, size: int, batched: Flags) -> Graph:
    """A step for a batch with a count for each example. It carries the step's number first."""
    carried = len(body.outputs)

    def step(operands: Values) -> Values:
        (number,), carry, _, rest = cut(operands, 1, carried, 1)
        return [number + 1, *step_some(body, less(number, rest[0]), batched, [*carry, *rest])]

    carry, rest = cut(flat.batch_specs(size, body.inputs, batched), carried)
    return flat.stage(Sweeps.name, step, [COUNT, *carry, COUNT, *rest])


def _skippable(body: Graph, carried: int) -> Graph:
    """A scan's body with a new first sequence, which says whether the step is taken."""
    carry, rest = cut(body.inputs, carried)
    nothing = [Var.of(zeros(y.shape, y.dtype)) for y in body.outputs[carried:]]
    choose = Cond(body, Graph(body.inputs, [], [*carry, *nothing]))

    def step(operands: Values) -> Values:
        return choose(operands[carried], *operands[:carried], *operands[carried + 1 :])

    return flat.stage(Sweeps.name, step, [*carry, np.True_, *rest])
