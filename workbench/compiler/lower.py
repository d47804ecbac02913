"""Lowering: turns a graph's nodes into steps, which read and write strided views of buffers.

An operator that only rearranges, such as a transpose, becomes new strides and costs nothing when
the plan runs. One that changes a part of an array does so in place, if nothing else needs it.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from workbench.compiler.emitter import ADD, MULTIPLY, SUM, Emitter, broadcast, constant, reshaped
from workbench.compiler.passes import add_product, simplify, uses_in, with_checks_deferred
from workbench.compiler.program import (
    NESTS,
    Branch,
    Buffer,
    Cursor,
    Item,
    Loop,
    Program,
    Step,
    View,
    every_item,
)
from workbench.compiler.python_calls import as_python_operators
from workbench.core.call import Call
from workbench.core.flags import cut
from workbench.core.graph import Graph
from workbench.core.node import Node, Var
from workbench.core.op import Fold, Map, Restride
from workbench.core.values import Values
from workbench.ops import index, linalg, reduce, shape
from workbench.ops.declare import broadcast_shapes

#: A product of matrices is a sum that starts from 0.0, and so is never -0.0.
_ONE_TERM = Map("x * y + T(0)")


def lower(graph: Graph, emitter: Emitter) -> Program:
    program = Program(len(graph.inputs))
    inputs = [View.new(x.shape, x.dtype, external=i) for i, x in enumerate(graph.inputs)]
    for view in _Lowering(emitter, program).graph(graph, inputs):
        if not (view.buffer.in_arena and view.is_dense and view.fills_buffer):
            view = emitter.copy(view)
        view.buffer.external = program.arguments + len(program.results)
        program.results.append(view)
    program.steps = emitter.steps
    return program


def _new_result(node: Node) -> View:
    return View.new(node.results[0].shape, node.results[0].dtype)


def _part(view: View, key: index.Key) -> View:
    return view.restrided(index.key_shape(key), *index.key_strides(view.shape, view.strides, key))


def _row(x: View) -> View:
    return x.with_axes(range(1, len(x.shape)))


class _Lowering:
    """Lowers one graph. A call lowers itself, through `loop`, `branch` or `in_python`."""

    def __init__(self, emitter: Emitter, program: Program) -> None:
        self.emitter, self._program = emitter, program
        #: For each buffer, how many uses are still to come. A caller's gets one extra, to keep it.
        self._waiting: Counter[Buffer] = Counter()
        self._outputs: set[Var] = set()

    def graph(
        self, graph: Graph, inputs: Sequence[View], writable: Collection[View] = ()
    ) -> list[View]:
        """Emit the steps of a graph, and give the views of its outputs."""
        graph, waiting = simplify(graph), self._waiting
        self._program.graphs.append(graph)
        uses, self._outputs = uses_in(graph), set(graph.outputs)
        for var, view in zip(graph.inputs, inputs, strict=True):
            waiting[view.buffer] += uses[var] + (view not in writable)

        def apply(node: Node, operands: list[View]) -> Sequence[View]:
            self.emitter.node = node
            made = node.op.lower(self, operands) if node.is_call else [self._op(node, *operands)]
            for view in operands:
                waiting[view.buffer] -= 1
            for var, view in zip(node.results, made, strict=True):
                waiting[view.buffer] += uses[var]
                if node.is_call:
                    self._program.call_results[view.buffer] = var
            return made

        outputs = graph.interpret(inputs, apply, lambda var: constant(var.constant))
        self.emitter.node = None
        return outputs

    def _claim(self, view: View) -> bool:
        """Take `view` to write into, if the operator at hand is the last to need it."""
        is_last_use = self._waiting[view.buffer] == 1 and view.buffer.in_arena and view.fills_buffer
        if is_last_use:
            self.emitter.forget(view.buffer)
        return is_last_use

    def _writable(self, view: View) -> View:
        return view if view.is_dense and self._claim(view) else self.emitter.copy(view)

    def _op(self, node: Node, *operands: View) -> View:
        op, params, emitter, (out,) = node.op, node.params, self.emitter, node.results
        if not math.prod(out.shape):
            return View.new(out.shape, out.dtype)
        if isinstance(op.kernel, Map) and not emitter.compiles(op.kernel):
            return self._python_step(node, *operands)
        if isinstance(op.kernel, Map) and out in self._outputs:  # It will be wanted in C order.
            return emitter.map_into(View.new(out.shape, out.dtype), op.kernel, operands)
        if isinstance(op.kernel, Map):
            return emitter.map(op.kernel, operands, out.shape, out.dtype)
        if isinstance(op.kernel, Fold):
            return reshaped(emitter.fold(op.kernel, operands[0], params["axes"]), out.shape)
        if isinstance(op.kernel, Restride):
            (x,) = operands
            if (layout := op.kernel.rule(x.shape, x.strides, **params)) is None:
                x = emitter.copy(x)
                layout = op.kernel.rule(x.shape, x.strides, **params)
            return x.restrided(out.shape, *layout)  # type: ignore[misc]
        return _WRITERS.get(op, _Lowering._python_step)(self, node, *operands, **params)

    def _kernel(self, node: Node, *operands: View, arguments: Sequence[int] = ()) -> View:
        out = _new_result(node)
        self.emitter.emit(node.op.name, (out, *operands), arguments=tuple(arguments))
        return out

    def _python_step(self, node: Node, *operands: View, **params: Any) -> View:
        out = _new_result(node)
        self.emitter.emit("python", (out, *operands))
        return out

    def _matmul(self, node: Node, x: View, y: View, total: View | None = None) -> View:
        emitter, (result,) = self.emitter, node.results
        x, y = map(reshaped, (x, y), linalg.as_matrices(x.shape, y.shape))
        stack = broadcast_shapes("matmul", x.shape[:-2], y.shape[:-2])
        (rows, depth), columns = x.shape[-2:], y.shape[-1]
        whole = (*stack, rows, columns)
        x, y = broadcast(x, (*stack, rows, depth)), broadcast(y, (*stack, depth, columns))
        if depth == 1:
            term = _ONE_TERM if x.dtype.kind == "f" else MULTIPLY
            out = emitter.map(term, (x, y), whole, x.dtype)
        elif not depth:
            out = broadcast(constant(SUM.start(x.dtype)), whole)
        elif total is not None and self._claim(total):
            return reshaped(emitter.product(x, y, reshaped(total, whole)), result.shape)
        else:
            # Rows or columns that repeat are computed just once.
            x = x if x.strides[-2] else x._replace(shape=(*stack, 1, depth))
            y = y if y.strides[-1] else y._replace(shape=(*stack, depth, 1))
            out = broadcast(emitter.product(x, y, None), whole)
        out = reshaped(out, result.shape)
        return out if total is None else emitter.map(ADD, (total, out), result.shape, result.dtype)

    def _concatenate(self, node: Node, *parts: View, axis: int) -> View:
        out, start = _new_result(node), 0
        for part in parts:
            place = out.restrided(part.shape, start * out.strides[axis], out.strides)
            self.emitter.copy(part, place)
            start += part.shape[axis]
        return out

    def _assign(self, node: Node, x: View, part: View, key: index.Key) -> View:
        out = self._writable(x)
        self.emitter.copy(part, _part(out, key))
        return out

    def _check_index(self, node: Node, x: View, size: int, axis: int) -> View:
        return self._kernel(node, self.emitter.dense(x), arguments=(x.size, size))

    def _check_bounds(self, node: Node, x: View, low: int, high: int, **_: Any) -> View:
        return self._kernel(node, self.emitter.dense(x), arguments=(x.size, low, high))

    def _take(self, node: Node, x: View, rows: View) -> View:
        x = x if _row(x).is_dense else self.emitter.copy(x)
        arguments = (rows.size, x.shape[0], _row(x).size, x.strides[0])
        return self._kernel(node, self.emitter.dense(rows), x, arguments=arguments)

    def _scatter(self, node: Node, x: View, rows: View, updates: View) -> View:
        views = (self._writable(x), self.emitter.dense(rows), self.emitter.dense(updates))
        self.emitter.emit(node.op.name, views, arguments=(rows.size, x.shape[0], _row(x).size))
        return views[0]

    def _along_axis(self, node: Node, x: View, axis: int) -> View:
        arguments = (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]))
        return self._kernel(node, self.emitter.dense(x), arguments=arguments)

    def _body(self, write: Callable[[], None]) -> list[Item]:
        """The steps that `write` emits, set apart."""
        emitter = self.emitter
        outer, emitter.steps = emitter.steps, []
        emitter.forget()
        write()
        emitter.forget()
        body, emitter.steps = emitter.steps, outer
        return body

    def _inner(
        self, graph: Graph, inputs: Sequence[View], writable: Collection[View] = ()
    ) -> list[View]:
        return _Lowering(self.emitter, self._program).graph(graph, inputs, writable)

    def loop(
        self, body: Graph, carry: Values, xs: Values, constants: Values, length: int, backward: bool
    ) -> list[View]:
        body, checks = with_checks_deferred(body)
        carry = [*(constant(check.results[0].dtype.type(0)) for check in checks), *carry]
        results = self._loop(body, carry, xs, constants, length, backward)
        # Each of these is 0, unless its check failed in some iteration.
        faults, results = cut(results, len(checks))
        for check, count in zip(checks, faults, strict=True):
            self.emitter.node = check
            self._check_bounds(check, count, **check.params)
        return results

    def _loop(
        self, graph: Graph, start: Values, xs: Values, fixed: Values, length: int, backward: bool
    ) -> list[View]:
        copy = self.emitter.copy
        carry = [copy(view) for view in start]
        ys = [View.new((length, *y.shape), y.dtype) for y in graph.outputs[len(carry) :]]
        if not length:
            return carry + ys
        cursors, rows = [], []
        for sequence in (*xs, *ys):
            row, stride = _row(sequence), sequence.strides[0]
            first = row._replace(offset=row.offset + (length - 1) * stride * backward)
            buffer = Buffer(row.size * row.dtype.itemsize, inside=row.buffer)
            cursors.append(Cursor(buffer, first, -stride if backward else stride))
            rows.append(row._replace(buffer=buffer, offset=0))
        x_rows, y_rows = cut(rows, len(xs))

        def write() -> None:
            made = self._inner(graph, [*carry, *x_rows, *fixed], set(carry))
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
        self.emitter.steps += [*before, Loop(length, cursors, [body], backward)]
        return carry + ys

    def branch(
        self, choice: View, if_true: Graph, if_false: Graph, operands: Sequence[View]
    ) -> list[View]:
        results = [View.new(y.shape, y.dtype) for y in if_true.outputs]

        def write(graph: Graph) -> None:
            for view, result in zip(self._inner(graph, operands), results, strict=True):
                self.emitter.copy(view, result)

        bodies = [self._body(functools.partial(write, graph)) for graph in (if_true, if_false)]
        self.emitter.steps.append(Branch(choice, bodies))
        return results

    def in_python(self, call: Call, operands: Sequence[View]) -> list[View]:
        origin = self.emitter.node

        def apply(node: Node, views: list[View]) -> list[View]:
            self.emitter.node = replace(node, sources=origin.sources if origin else ())
            return [self._op(node, *views)]

        return as_python_operators(call, operands).interpret(operands, apply)


def _split_invariant(body: list[Item], moving: set[Buffer]) -> tuple[list[Item], list[Item]]:
    """The steps of a loop that do the same in every iteration, and the others."""
    writes: Counter[Buffer] = Counter()
    for item in every_item(body):
        if type(item) is Step:
            writes[item.views[0].buffer] += 1
        elif type(item) is Loop:  # It may write through any of its cursors.
            written = {s.views[0].buffer for s in every_item([item]) if type(s) is Step}
            writes.update(c.start.buffer for c in item.cursors if c.buffer in written)
    changing = moving | writes.keys()
    before, inside = [], []
    for item in body:
        if type(item) is Step and item.kind in NESTS and not item.accumulates:
            out, *operands = (view.buffer for view in item.views)
            if writes[out] == 1 and out not in moving and changing.isdisjoint(operands):
                changing.discard(out)
                before.append(item)
                continue
        inside.append(item)
    return before, inside


_WRITERS: dict[Any, Any] = {
    linalg.matmul: _Lowering._matmul,
    add_product: _Lowering._matmul,
    shape.concatenate: _Lowering._concatenate,
    index.assign: _Lowering._assign,
    index.check_index: _Lowering._check_index,
    index.check_bounds: _Lowering._check_bounds,
    index.take: _Lowering._take,
    index.scatter: _Lowering._scatter,
    index.scatter_add: _Lowering._scatter,
    reduce.cumsum: _Lowering._along_axis,
    reduce.argmax: _Lowering._along_axis,
    reduce.argmin: _Lowering._along_axis,
}
