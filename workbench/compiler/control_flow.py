"""Lowers calls: the `Target` that turns their graphs into the loops and branches of a program."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from workbench.compiler.emitter import Emitter, constant
from workbench.compiler.passes import with_checks_deferred
from workbench.compiler.program import (
    NESTS,
    Branch,
    Buffer,
    Cursor,
    Item,
    Loop,
    Step,
    View,
    every_item,
)
from workbench.compiler.python_calls import as_python_operators
from workbench.core.call import Call
from workbench.core.flags import cut
from workbench.core.graph import Graph
from workbench.core.node import Node, Var
from workbench.core.values import Values
from workbench.ops.elementwise import bitwise_and, equal
from workbench.transforms.sweeps import Sweeps


@dataclass
class ControlFlow:
    """A `Target` on views."""

    emitter: Emitter
    #: Emits a graph's steps, given its inputs and those of them that it may overwrite.
    _lower_graph: Callable[[Graph, Sequence[View], Collection[View]], list[View]]
    #: Emits an operator's steps, given its node and then its operands.
    _lower_op: Callable[..., View]

    def _body(self, write: Callable[[], None]) -> list[Item]:
        """The steps that `write` emits, set apart."""
        emitter = self.emitter
        emitter.end_tape()
        outer, emitter.steps = emitter.steps, []
        emitter.forget()
        write()
        emitter.end_tape()
        emitter.forget()
        body, emitter.steps = emitter.steps, outer
        return body

    def loop(
        self, body: Graph, carry: Values, xs: Values, constants: Values, length: int, backward: bool
    ) -> list[View]:
        return self._with_checks_after(Loop(length, [], [], backward), body, carry, xs, constants)

    def while_loop(self, body: Graph, carry: Values, constants: Values) -> list[View]:
        loop = Loop(0, [], [], condition=carry[0])
        return self._with_checks_after(loop, body, carry, (), constants)

    def sweeps(self, call: Sweeps, operands: Values) -> Values:
        node, count = self.emitter.node, operands[call.carried]

        def loop(body: Graph, carry: Values, xs: Values, rest: Values, backward: bool) -> Values:
            self.emitter.node = node
            loop = Loop(0, [], [], backward, count)
            return self._with_checks_after(loop, body, carry, xs, rest)

        return call.run(operands, loop)

    def _with_checks_after(
        self, loop: Loop, body: Graph, carry: Values, xs: Values, constants: Values
    ) -> list[View]:
        checks: list[Node] = []
        if not any(call.may_not_end for call in body.calls()):  # That must not run after a fault.
            body, checks = with_checks_deferred(body)
        no_faults = [constant(check.results[0].dtype.type(0)) for check in checks]
        with self.emitter.taping(False):
            carry = [self.emitter.copy(view) for view in (*no_faults, *carry)]
            if loop.condition is not None:
                body, loop.condition = _ending_at_faults(body, len(checks)), carry[len(checks)]
            results = self._fill(loop, body, carry, xs, constants)
            # Each of these is 0, unless its check failed in some iteration.
            faults, results = cut(results, len(checks))
            for check, count in zip(checks, faults, strict=True):
                self.emitter.node = check
                self._lower_op(check, count)
        return results

    def _fill(
        self, loop: Loop, graph: Graph, carry: list[View], xs: Values, fixed: Values
    ) -> list[View]:
        """Give a loop its cursors and its body, which overwrites the carry, and emit it."""
        copy, outputs = self.emitter.copy, graph.outputs[len(carry) :]
        if loop.count is None:
            ys = [View.new((loop.length, *y.shape), y.dtype) for y in outputs]
        else:
            ys = loop.stacks = [View.new((1, *y.shape), y.dtype, is_stack=True) for y in outputs]
        if not (loop.length or loop.count or loop.condition):
            return carry + ys
        rows = []
        for sequence in (*xs, *ys):
            row, stride, last = sequence.row, sequence.strides[0], sequence.shape[0] - 1
            first = row._replace(offset=row.offset + last * stride * loop.backward)
            buffer = Buffer(row.size * row.dtype.itemsize, inside=row.buffer)
            loop.cursors.append(Cursor(buffer, first, -stride if loop.backward else stride))
            rows.append(row._replace(buffer=buffer, offset=0))
        x_rows, y_rows = cut(rows, len(xs))

        def write() -> None:
            made = self._lower_graph(graph, [*carry, *x_rows, *fixed], set(carry))
            new_carry, collected = cut(made, len(carry))
            for view, row in zip(collected, y_rows, strict=True):
                copy(view, row)
            # One part of the carry may be a view of another, as when two swap places.
            held = {view.buffer for view in carry}
            changed = [(new, old) for new, old in zip(new_carry, carry, strict=True) if new != old]
            for new, old in [(copy(x) if x.buffer in held else x, old) for x, old in changed]:
                copy(new, old)

        moving = {view.buffer for view in carry + rows}
        before, body = _split_invariant(self._body(write), moving)
        loop.bodies.append(body)
        self.emitter.steps += [*before, loop]
        return carry + ys

    def branch(
        self, choice: View, if_true: Graph, if_false: Graph, operands: Sequence[View]
    ) -> list[View]:
        results = [View.new(y.shape, y.dtype) for y in if_true.outputs]

        def write(graph: Graph) -> None:
            for view, result in zip(self._lower_graph(graph, operands, ()), results, strict=True):
                self.emitter.copy(view, result)

        bodies = [self._body(functools.partial(write, graph)) for graph in (if_true, if_false)]
        self.emitter.steps.append(Branch(choice, bodies))
        return results

    def in_python(self, call: Call, operands: Sequence[View]) -> list[View]:
        origin = self.emitter.node

        def apply(node: Node, views: list[View]) -> list[View]:
            self.emitter.node = replace(node, sources=origin.sources if origin else ())
            return [self._lower_op(node, *views)]

        with self.emitter.taping(False):
            return as_python_operators(call, operands).interpret(operands, apply)


def _ending_at_faults(body: Graph, faults: int) -> Graph:
    """A while loop's body whose condition, which follows the counts of faults, needs them 0."""
    nodes, outputs = list(body.nodes), list(body.outputs)
    for count in outputs[:faults]:
        nodes.append(Node.of(equal, [count, Var.of(count.dtype.type(0))]))
        nodes.append(Node.of(bitwise_and, [outputs[faults], *nodes[-1].results]))
        (outputs[faults],) = nodes[-1].results
    return Graph(body.inputs, nodes, outputs)


def _cannot_stop(step: Step) -> bool:
    routine = step.routine
    return not (routine.may_stop or routine.stops_to_raise) if routine else step.kind in NESTS


def _split_invariant(body: list[Item], moving: set[Buffer]) -> tuple[list[Item], list[Item]]:
    """The steps of a loop that do the same in every iteration, and the others."""
    if any(type(item) not in (Step, Loop, Branch) for item in every_item(body)):  # a tape
        return [], body
    writes: Counter[Buffer] = Counter()
    for item in every_item(body):
        if type(item) is Step:
            writes[item.views[0].buffer] += 1
        elif type(item) is Loop:  # It may write through any of its cursors.
            written = {s.views[0].buffer for s in every_item([item]) if type(s) is Step}
            writes.update(c.start.buffer for c in item.cursors if c.buffer in written)
    changing = moving | writes.keys()
    before: list[Item] = []
    #: For a buffer that has not been read yet, its writers so far, if all of those are invariant.
    writers: dict[Buffer, list[Step]] = defaultdict(list)
    for item in body:
        read = [view.buffer for each in every_item([item]) for view in each.views]
        if type(item) is Step and _cannot_stop(item) and changing.isdisjoint(read[1:]):
            writers[out := read.pop(0)].append(item)
            if len(writers[out]) == writes[out] and out not in moving:
                changing.discard(out)
                before += writers[out]
        for buffer in read:
            writers.pop(buffer, None)
    hoisted = set(map(id, before))
    return before, [item for item in body if id(item) not in hoisted]
