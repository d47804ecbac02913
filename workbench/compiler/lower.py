"""Lowering: turns a graph's nodes into steps, which read and write strided views of buffers.

An operator that only rearranges, such as a transpose, becomes new strides and costs nothing when
the plan runs. One that changes a part of an array does so in place, if nothing else needs it.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from workbench.compiler.branches import guard
from workbench.compiler.control_flow import ControlFlow
from workbench.compiler.emitter import ADD, MULTIPLY, SUM, Emitter, broadcast, constant, reshaped
from workbench.compiler.passes import add_product, simplify, uses_in
from workbench.compiler.program import Buffer, Program, View
from workbench.core.graph import Graph
from workbench.core.node import Node, Var
from workbench.core.op import Fold, Map, Restride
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


class _Lowering:
    """Lowers one graph. A call lowers itself, through `ControlFlow`."""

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
        target = ControlFlow(self.emitter, self._inner, self._op)
        for var, view in zip(graph.inputs, inputs, strict=True):
            waiting[view.buffer] += uses[var] + (view not in writable)

        def apply(node: Node, views: list[View]) -> Sequence[View]:
            self.emitter.node = node
            made = node.op.lower(target, views) if node.is_call else [self._op(node, *views)]
            for view in views:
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

    def _add_at(self, node: Node, x: View, part: View, key: index.Key) -> View:
        out = self._writable(x)
        self.emitter.map_into(place := _part(out, key), ADD, [place, part])
        return out

    def _check_index(self, node: Node, x: View, size: int, axis: int) -> View:
        return self._kernel(node, self.emitter.dense(x), arguments=(x.size, size))

    def _check_bounds(self, node: Node, x: View, low: int, high: int, **_: Any) -> View:
        return self._kernel(node, self.emitter.dense(x), arguments=(x.size, low, high))

    def _guard(self, node: Node, token: View, x: View, answer: View, number: int) -> View:
        x, answer = map(self.emitter.dense, (x, answer))
        return self._kernel(node, token, x, answer, arguments=[x.size * x.dtype.itemsize])

    def _take(self, node: Node, x: View, rows: View) -> View:
        x = x if x.row.is_dense else self.emitter.copy(x)
        arguments = (rows.size, x.shape[0], x.row.size, x.strides[0])
        return self._kernel(node, self.emitter.dense(rows), x, arguments=arguments)

    def _scatter(self, node: Node, x: View, rows: View, updates: View) -> View:
        views = (self._writable(x), self.emitter.dense(rows), self.emitter.dense(updates))
        self.emitter.emit(node.op.name, views, arguments=(rows.size, x.shape[0], x.row.size))
        return views[0]

    def _along_axis(self, node: Node, x: View, axis: int) -> View:
        arguments = (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]))
        return self._kernel(node, self.emitter.dense(x), arguments=arguments)

    def _inner(
        self, graph: Graph, inputs: Sequence[View], writable: Collection[View]
    ) -> list[View]:
        return _Lowering(self.emitter, self._program).graph(graph, inputs, writable)


_WRITERS: dict[Any, Any] = {
    linalg.matmul: _Lowering._matmul,
    add_product: _Lowering._matmul,
    shape.concatenate: _Lowering._concatenate,
    index.assign: _Lowering._assign,
    index.add_at: _Lowering._add_at,
    index.check_index: _Lowering._check_index,
    index.check_bounds: _Lowering._check_bounds,
    guard: _Lowering._guard,
    index.take: _Lowering._take,
    index.scatter: _Lowering._scatter,
    index.scatter_add: _Lowering._scatter,
    reduce.cumsum: _Lowering._along_axis,
    reduce.argmax: _Lowering._along_axis,
    reduce.argmin: _Lowering._along_axis,
}
