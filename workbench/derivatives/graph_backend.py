"""The base of backends that record a function once, and have another library differentiate that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from workbench.core.errors import ArgumentTypeError
from workbench.core.flags import present
from workbench.core.graph import Graph
from workbench.core.interpreter import Tracer, abstract_level, peek
from workbench.core.node import Var
from workbench.core.recording import Recording
from workbench.core.values import Spec, Value, Values
from workbench.derivatives.backends import Arguments, Backend
from workbench.derivatives.flat import FlatFunction, _joined
from workbench.derivatives.foreign import Foreign, Transformation
from workbench.numpy._convert import unbox
from workbench.numpy._traced import Array
from workbench.ops.declare import zeros
from workbench.ops.elementwise import stop_gradient
from workbench.ops.shape import move_axis, reshaped
from workbench.transforms import chunks
from workbench.transforms.calling import Function, Result


class _Recorded(FlatFunction):
    """`f` at one point. Its one call is recorded, and all derivatives come from that graph."""

    def __init__(self, backend: GraphBackend, f: Function, args: Arguments, has_aux: bool) -> None:
        self._backend = backend
        super().__init__(f, args, has_aux)

    def _run(self, xs: Sequence[Array]) -> Result:
        point = self.point
        level = Recording(type(self._backend).__name__, point.f)
        tracers = [level.input(value) for value in point.values]

        def body() -> tuple[Result, Value]:
            result = Result(point.call(tracers), self._has_aux, point.f)
            return result, _joined(result.values)

        result, y = level.run(body)
        parts = [result, *([result.aux] if result.aux else [])]
        leaving = [y, *(value for part in parts for value in part.values)]
        leaving += [box.value for box in point.state_changes.boxes()]
        graph, captured = level.graph(leaving)
        self._operands = operands = [*point.values, *captured]

        # Enclosing transforms must see how the results come about. Without any, they are known.
        if any(isinstance(x, Tracer) for x in operands):
            outside = graph.pruned().replay(operands)
        else:
            outside = list(map(peek, leaving))
        primal = dict(zip(map(id, leaving), outside, strict=True))
        point.state_changes.unwrap(lambda value: primal[id(value)])
        for part in parts:
            part.values = [primal[id(value)] for value in part.values]

        graph = graph.pruned(graph.outputs[:1])
        if any(map(abstract_level, operands)):
            # As an unused operand the value is still computed, so a bad index still raises.
            graph = Graph([*graph.inputs, Var(y.shape, y.dtype)], graph.nodes, graph.outputs)
            operands.append(stop_gradient(outside[0]))
        self._call = Foreign(graph, (), Spec(y.shape, y.dtype), self._backend.compute)
        return result

    def push(self, tangents: Values) -> Value:
        if not any(present(tangents)):
            return zeros(self.y.shape, self.y.dtype)
        return self._call.push(self._operands, tangents)

    def pull(self, cotangent: Value) -> Values:
        return self._call.pull(self._operands, range(len(self.xs)), cotangent)

    def matrices(self) -> Values:
        """Each argument's Jacobian as a matrix, by rows or by columns, whichever are fewer."""
        xs, rows = self.point.values, chunks.size_of([self.y])
        chunks.check_fits(rows, xs)
        if not rows or not chunks.size_of(xs):
            return [zeros((rows, chunks.size_of([x])), x.dtype) for x in xs]
        if rows <= chunks.size_of(xs):
            blocks = chunks.on_unit_vectors("jacobian", lambda unit: self.pull(*unit), [self.y])
        else:
            (columns,) = chunks.on_unit_vectors("jacobian", lambda units: [self.push(units)], xs)
            columns = reshaped(columns, (chunks.size_of(xs), rows))
            blocks = [move_axis(chunks.rows_in(span, columns), 0, 1) for span in chunks.spans(xs)]
        return [reshaped(j, (rows, chunks.size_of([x]))) for j, x in zip(blocks, xs, strict=True)]


class GraphBackend(Backend):
    """The base of backends that differentiate a graph with another library's AD.

    Define `compute`, and every call that takes ``backend=`` works, to any order. The function is
    called once, and Python's `if` works in it. Its value, aux and states are those of that call.

    Examples
    --------
    >>> class Slopes(wb.extend.GraphBackend):
    ...     def compute(self, graph, steps, arrays):
    ...         print([node.op.name for node in graph.nodes], steps)
    ...         x, cotangent = arrays
    ...         return [cotangent * np.cos(x)]
    >>> wb.gradient(np.sin, 0.0, backend=Slopes())
    ['sin'] (Transformation(kind='pull', places=(0,)),)
    (np.float64(1.0),)
    """

    def compute(
        self, graph: Graph, steps: tuple[Transformation, ...], arrays: Sequence[Any]
    ) -> Any:
        """Apply `steps` in turn to the function that `graph` is, and call it on `arrays`.

        The graph has one output. Neither the arrays nor its constants may be written into.
        """
        raise NotImplementedError

    def _check(self) -> None:
        if type(self).compute is GraphBackend.compute:
            raise ArgumentTypeError(
                f"The backend {type(self).__name__} defines no way to differentiate.",
                "Give it the method compute.",
            )

    def _flatten(self, f: Function, args: Arguments, has_aux: bool = False) -> FlatFunction:
        return _Recorded(self, f, args, has_aux)

    def _flat_pushforward(self, g: Any) -> Function:
        return lambda tangents: g.push(list(map(unbox, tangents)))

    def _flat_pullback(self, g: Any) -> Function:
        return lambda cotangent: g.pull(unbox(cotangent))

    def _matrices(self, g: Any) -> Values:
        return g.matrices()
