"""Lowering: turns a graph's nodes into steps, which read and write strided views of buffers.

An operator that only rearranges, such as a transpose, becomes new strides and costs nothing when
the plan runs. One that changes a part of an array does so in place, if nothing else needs it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from workbench.compiler.branches import guard
from workbench.compiler.control_flow import ControlFlow
from workbench.compiler.emitter import (
    ADD,
    COPY,
    MULTIPLY,
    SUM,
    Emitter,
    broadcast,
    constant,
    laid_out,
    reshaped,
)
from workbench.compiler.liveness import Liveness
from workbench.compiler.passes import LONG, add_product, simplify
from workbench.compiler.program import Program, View
from workbench.core.graph import Graph
from workbench.core.node import Node
from workbench.core.op import Fold, Map, Op, Restride
from workbench.core.values import is_inexact
from workbench.ops import index, linalg, shape
from workbench.ops.declare import broadcast_shapes
from workbench.transforms.cond import Cond

#: A product of matrices is a sum that starts from 0.0, and so is never -0.0.
_ONE_TERM = Map("x * y + T(0)")


def lower(graph: Graph, emitter: Emitter, for_long_graph: Emitter | None = None) -> Program:
    graph, program = simplify(graph), Program(len(graph.inputs))
    bodies = (body for call in graph.calls() for body in call.graphs)
    if for_long_graph and (_length(graph) > LONG or any(map(_is_long_body, bodies))):
        emitter = for_long_graph
    inputs = [View.new(x.shape, x.dtype, external=i) for i, x in enumerate(graph.inputs)]
    for view in _Lowering(emitter, program, graph, inputs).outputs():
        if not (view.buffer.in_arena and view.is_whole):
            view = emitter.copy(view, View.new(view.shape, view.dtype))
        view.buffer.external = program.arguments + len(program.results)
        program.results.append(view)
    emitter.end_tape()
    program.steps = emitter.steps
    return program


def _length(graph: Graph) -> int:
    """The nodes on the longest way through a graph and its conds."""
    conds = (op for op in graph.operators if type(op) is Cond)
    return len(graph.nodes) + sum(max(map(_length, cond.graphs)) for cond in conds)


def _is_long_body(graph: Graph) -> bool:
    """A body may run many times in each call, so it is planned in full up to a greater length."""
    return len(graph.nodes) > 3 * LONG


class _Lowering:
    """Lowers one simplified graph. A call lowers itself, through `ControlFlow`."""

    def __init__(
        self,
        emitter: Emitter,
        program: Program,
        graph: Graph,
        inputs: Sequence[View],
        writable: Collection[View] = (),
    ) -> None:
        self.emitter, self._program, self._graph = emitter, program, graph
        self._live, self._outputs = Liveness(graph, inputs, writable, emitter), set(graph.outputs)
        program.graphs.append(graph)

    def outputs(self) -> list[View]:
        """Emit the steps of the graph, and give the views of its outputs."""
        emitter, live, view_of = self.emitter, self._live, self._live.views.__getitem__
        nodes = iter(self._graph.nodes)
        while node := emitter.next_node(nodes, live):
            emitter.node, operands = node, map(view_of, node.operands)
            is_op = type(node.op) is Op
            live.advance(node, [self._op(node, *operands)] if is_op else self._call(node, operands))
        emitter.node = None
        return list(map(view_of, self._graph.outputs))

    def _call(self, node: Node, operands: Iterable[View]) -> Sequence[View]:
        given = [*operands]
        results = node.op.lower(ControlFlow(self.emitter, self._inner, self._op), given)
        for var, view in zip(node.results, results, strict=True):
            if view not in given:
                self._program.call_results[view.buffer] = var
        return results

    def _writable(self, node: Node, key: index.Key | None = None) -> list[View]:
        """The operands of a write, with the first copied unless it may be written at `key`."""
        x = self._live.views[node.operands[0]]
        is_own = x.is_whole and self._live.claim(node, 0, key)
        rest = map(self._live.views.__getitem__, node.operands[1:])
        return [x if is_own else self.emitter.copy(x), *rest]

    def _op(self, node: Node, *operands: View) -> View:
        op, params, emitter, (out,) = node.op, node.params, self.emitter, node.results
        if 0 in out.shape:
            return View.new(out.shape, out.dtype)
        if type(op.kernel) in (Map, Fold) and not emitter.compiles(op.kernel, operands[-1].dtype):
            return self._python_step(node, *operands)
        if type(op.kernel) is Map:
            if out in self._outputs:  # It will be wanted in C order.
                return emitter.map_into(View.new(out.shape, out.dtype), op.kernel, operands)
            return emitter.map(op.kernel, operands, out.shape, out.dtype)
        if isinstance(op.kernel, Fold):
            return reshaped(emitter.fold(op.kernel, operands[0], params["axes"]), out.shape)
        if isinstance(op.kernel, Restride):
            (x,) = operands
            if (layout := op.kernel.rule(x.shape, x.strides, **params)) is None:
                x = emitter.copy(x)
                layout = op.kernel.rule(x.shape, x.strides, **params)
            return x.restrided(out.shape, *layout)  # type: ignore[misc]
        if op not in _WRITERS and (graph := emitter.replacement(node)):
            graphs, first = self._program.graphs, len(self._program.graphs)
            (made,), emitter.node = self._inner(graph, operands, ()), node
            self._program.stands_for |= {x: node for each in graphs[first:] for x in each.nodes}
            return made
        if op not in _WRITERS and (result := emitter.routine(node, operands)):
            return result
        return _WRITERS.get(op, _Lowering._python_step)(self, node, *operands, **params)

    def _python_step(self, node: Node, *operands: View, **params: Any) -> View:
        out = View.new(node.results[0].shape, node.results[0].dtype)
        self.emitter.emit("python", (out, *operands))
        return out

    def _matmul(self, node: Node, x: View, y: View, total: View | None = None) -> View:
        emitter, (result,) = self.emitter, node.results
        if total is None and len(x.shape) == len(y.shape) == 1 and (out := emitter.dot(x, y)):
            return out
        x, y = map(reshaped, (x, y), linalg.as_matrices(x.shape, y.shape))
        stack = broadcast_shapes("matmul", x.shape[:-2], y.shape[:-2])
        (rows, depth), columns = x.shape[-2:], y.shape[-1]
        whole = (*stack, rows, columns)
        x, y = broadcast(x, (*stack, rows, depth)), broadcast(y, (*stack, depth, columns))
        if depth == 1:
            term = _ONE_TERM if is_inexact(x) else MULTIPLY
            out = emitter.map(term, (x, y), whole, x.dtype)
        elif not depth:
            out = broadcast(constant(SUM.start(x.dtype)), whole)
        elif total is not None and self._live.claim_alone(node, 2):
            return reshaped(emitter.product(x, y, reshaped(total, whole)), result.shape)
        else:
            # Rows or columns that repeat are computed just once.
            x = x if x.strides[-2] else x._replace(shape=(*stack, 1, depth))
            y = y if y.strides[-1] else y._replace(shape=(*stack, depth, 1))
            out = broadcast(emitter.product(x, y, None), whole)
        out = reshaped(out, result.shape)
        return out if total is None else emitter.map(ADD, (total, out), result.shape, result.dtype)

    def _concatenate(self, node: Node, *parts: View, axis: int) -> View:
        out, start = self.emitter.new(node.results[0].shape, node.results[0].dtype), 0
        for part in parts:
            place = out.restrided(part.shape, start * out.strides[axis], out.strides)
            self.emitter.copy(part, place)
            start += part.shape[axis]
        return out

    def _stack(self, node: Node, *numbers: View) -> View:
        out = self.emitter.new(node.results[0].shape, node.results[0].dtype)
        for i, number in enumerate(numbers):
            if not self.emitter.write_element(out, (i,), number, adds=False):
                self.emitter.copy(number, out.part((i,)))
        return out

    def _assign(self, node: Node, x: View, part: View, key: index.Key) -> View:
        (out, part), adds = self._writable(node, key), node.op is index.add_at
        if not self.emitter.write_element(out, key, part, adds):
            place = out.part(key)
            self.emitter.map_into(place, *((ADD, [place, part]) if adds else (COPY, [part])))
        return out

    def _guard(self, node: Node, token: View, x: View, answer: View, number: int) -> View:
        out = self.emitter.new(node.results[0].shape, node.results[0].dtype)
        views = out, token, *map(self.emitter.dense, (x, answer))
        self.emitter.emit("guard", views, arguments=(x.size * x.dtype.itemsize,))
        return out

    def _is_by_columns(self, node: Node, x: View, rows: View) -> bool:
        """Whether a scatter is best left transposed, as that into a few columns of a matrix is."""
        if not self.emitter.scatters_in_any_layout or len(x.shape) != 2:
            return False
        reader = self._live.last.get(node.results[0])
        is_transposed = reader is not None and reader.op is shape.transpose
        return is_transposed and x.strides[0] <= 1 and 4 * rows.size < x.shape[0]

    def _scatter(self, node: Node, x: View, rows: View, updates: View) -> View:
        if not self._is_by_columns(node, x, rows):
            x, rows, updates = self._writable(node)
        elif not self._live.claim_alone(node, 0):
            x = self.emitter.copy(x, laid_out(x.shape, x.dtype, [1, 0]))
        self.emitter.scatter(node, x, rows, updates)
        return x

    def _inner(
        self, graph: Graph, inputs: Sequence[View], writable: Collection[View]
    ) -> list[View]:
        lowering = _Lowering(self.emitter, self._program, simplify(graph), inputs, writable)
        with self.emitter.taping(True) if _is_long_body(graph) else contextlib.nullcontext():
            return lowering.outputs()


_WRITERS: dict[Any, Any] = {
    linalg.matmul: _Lowering._matmul,
    add_product: _Lowering._matmul,
    shape.concatenate: _Lowering._concatenate,
    shape.stack: _Lowering._stack,
    index.assign: _Lowering._assign,
    index.add_at: _Lowering._assign,
    guard: _Lowering._guard,
    index.scatter: _Lowering._scatter,
    index.scatter_add: _Lowering._scatter,
}
