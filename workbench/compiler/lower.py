"""Turns a graph into steps. A view becomes strides, and costs nothing when the plan runs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.ad.cond import Cond
from workbench.ad.operands import cut
from workbench.ad.scan import Scan
from workbench.compiler import products
from workbench.compiler.emitter import Emitter, broadcast
from workbench.compiler.passes import simplify
from workbench.compiler.program import Buffer, Kernel, Program, View
from workbench.core.graph import Graph, Node, pick
from workbench.core.op import Fold, Map, Restride
from workbench.core.snapshots import without_repeats
from workbench.ops import index, linalg, reduce, shape

_COUNTER = np.dtype(np.int64)


def lower(graph: Graph) -> Program:
    lowering = _Lowering(Program(len(graph.inputs)))
    program = lowering.program
    inputs = [View.new(x.shape, x.dtype, external=i) for i, x in enumerate(graph.inputs)]
    for view in lowering.graph(graph, inputs):
        buffer = view.buffer
        in_arena = buffer.external is None and buffer.constant is None
        if not (in_arena and view.is_dense and view.size * view.dtype.itemsize == buffer.nbytes):
            view = lowering.copy(view)
        view.buffer.external = program.arguments + len(program.results)
        program.results.append(view)
    return program


def _constant(value: Any) -> View:
    distinct = np.asarray(without_repeats(np.asarray(value)), order="C")
    return broadcast(View.new(distinct.shape, value.dtype, constant=distinct), value.shape)


def _part(view: View, key: index.Key) -> View:
    return view.restrided(index.key_shape(key), *index.key_strides(view.shape, view.strides, key))


class _Lowering(Emitter):
    def graph(self, graph: Graph, inputs: Sequence[View]) -> list[View]:
        graph = simplify(graph)
        views: dict[Node, Any] = dict(zip(graph.inputs, inputs, strict=True))

        def of(node: Node) -> Any:
            if node not in views:
                views[node] = _constant(node.constant)
            return views[node]

        for node in graph.nodes:
            views[node] = self._node(node, *map(of, node.operands))
        return [of(node) for node in graph.outputs]

    def _node(self, node: Node, *operands: Any) -> Any:
        op, params = node.op, node.params
        if op is pick:
            return pick(*operands, **params)
        if isinstance(op, Scan):
            return self._scan(op, operands)
        if isinstance(op, Cond):
            return self._cond(op, *operands)
        if not math.prod(node.shape):
            return View.new(node.shape, node.dtype)
        if isinstance(op.kernel, Map):
            return self.map(op.kernel, operands, node.shape, node.dtype)
        if isinstance(op.kernel, Fold):
            folded = self.fold(op.kernel, operands[0], params["axes"])
            return self.reshaped(folded, node.shape)
        if isinstance(op.kernel, Restride):
            (x,) = operands
            if (layout := op.kernel.rule(x.shape, x.strides, **params)) is None:
                x = self.copy(x)
                layout = op.kernel.rule(x.shape, x.strides, **params)
            return x.restrided(node.shape, *layout)  # type: ignore[misc]
        if op is linalg.matmul:
            return self.reshaped(products.matmul(self, *operands), node.shape)
        out = View.new(node.shape, node.dtype)
        _WRITERS.get(op, _Lowering._in_python)(self, node, out, *operands, **params)
        return out

    def _in_python(self, node: Node, out: View, *operands: View, **params: Any) -> None:
        self.emit(Kernel("python"), (out, *operands), node=node)

    def _concatenate(self, node: Node, out: View, *parts: View, axis: int) -> None:
        start = 0
        for part in parts:
            self.copy(part, out.restrided(part.shape, start * out.strides[axis], out.strides))
            start += part.shape[axis]

    def _assign(self, node: Node, out: View, x: View, part: View, key: index.Key) -> None:
        self.copy(x, out)
        self.copy(part, _part(out, key))

    def _check_index(self, node: Node, out: View, x: View, size: int, axis: int) -> None:
        kernel = Kernel("check_index", (x.dtype,))
        self.emit(kernel, (out, self.dense(x)), (x.size, size), node=node)

    def _check_bounds(self, node: Node, out: View, x: View, low: int, high: int, **_: str) -> None:
        kernel = Kernel("check_bounds", (x.dtype,))
        self.emit(kernel, (out, self.dense(x)), (x.size, low, high), node=node)

    def _take(self, node: Node, out: View, x: View, rows: View) -> None:
        row = self._row(x)
        if not row.is_dense:
            x = self.copy(x)
        arguments = (rows.size, x.shape[0], row.size, x.strides[0])
        self.emit(Kernel("take", (x.dtype,)), (out, self.dense(rows), x), arguments, node=node)

    def _scatter(self, node: Node, out: View, x: View, rows: View, updates: View) -> None:
        self.copy(x, out)
        views = (out, self.dense(rows), self.dense(updates))
        arguments = (rows.size, x.shape[0], math.prod(x.shape[1:]))
        self.emit(Kernel(node.op.name, (x.dtype,)), views, arguments, node=node)

    def _along_axis(self, node: Node, out: View, x: View, axis: int) -> None:
        arguments = (math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]))
        self.emit(Kernel(node.op.name, (x.dtype,)), (out, self.dense(x)), arguments)

    @staticmethod
    def _row(x: View) -> View:
        return x.restrided(x.shape[1:], 0, x.strides[1:])

    def _point(self, cursor: View, at: View) -> None:
        self.emit(Kernel("point"), (cursor, at))

    def _scan(self, scan: Scan, operands: Sequence[View]) -> list[View]:
        start, xs, constants = scan.parts(operands)
        carry = [self.copy(view) for view in start]
        ys = [View.new(*spec) for spec in scan.infer()[scan.carried :]]
        if not scan.length:
            return carry + ys
        cursors = []
        for sequence in xs + ys:
            row = self._row(sequence)
            cursors.append(replace(row, buffer=Buffer(0, inside=row.buffer), offset=0))
            first = (scan.length - 1) * sequence.strides[0] if scan.backward else 0
            self._point(cursors[-1], replace(row, offset=row.offset + first))
        counter = self.copy(_constant(_COUNTER.type(scan.length)))

        top = len(self.program.steps)
        x_rows, y_rows = cut(cursors, len(xs))
        new_carry, made = cut(self.graph(scan.body, carry + x_rows + constants), scan.carried)
        for view, row in zip(made, y_rows, strict=True):
            self.copy(view, row)
        # One part of the carry may be a view of another, as when two swap places.
        held = {view.buffer for view in carry}
        changed = [(new, old) for new, old in zip(new_carry, carry, strict=True) if new is not old]
        for new, old in [
            (self.copy(new) if new.buffer in held else new, old) for new, old in changed
        ]:
            self.copy(new, old)
        for cursor, sequence in zip(cursors, xs + ys, strict=True):
            stride = -sequence.strides[0] if scan.backward else sequence.strides[0]
            self._point(cursor, replace(cursor, offset=stride))
        self.emit(Kernel("count_down"), (counter,)).target = top
        self.program.loops.append((top, len(self.program.steps) - 1))
        return carry + ys

    def _cond(self, cond: Cond, choice: View, *operands: View) -> list[View]:
        results = [View.new(*spec) for spec in cond.infer()]

        def branch(graph: Graph) -> None:
            for view, result in zip(self.graph(graph, operands), results, strict=True):
                self.copy(view, result)

        to_second = self.emit(Kernel("jump_unless"), (choice,))
        branch(cond.graphs[0])
        to_end = self.emit(Kernel("jump_unless"), (_constant(np.False_),))
        to_second.target = len(self.program.steps)
        branch(cond.graphs[1])
        to_end.target = len(self.program.steps)
        return results


_WRITERS: dict[Any, Any] = {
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
