"""A user's function at a point, staged on one vector, with its pattern and colouring."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

import numpy as np

from workbench.ad import flat
from workbench.ad.differentiation import Care, care, checked, order, runs_user_code
from workbench.ad.graphs import jvp_graph, unobserved, vjp_graph
from workbench.core.errors import ConcreteValueError, ModeError, UnsupportedError, WorkbenchError
from workbench.core.graph import Graph
from workbench.core.interpreter import Tracer, concrete, run_with
from workbench.core.locks import cached_property
from workbench.core.node import Var
from workbench.core.stage import Stage
from workbench.core.values import FLOAT, Value, Values, is_complex
from workbench.derivatives.sparse import colouring, compression, constant_part
from workbench.derivatives.sparse.detection import pattern_of
from workbench.derivatives.sparse.rules import Facts
from workbench.ops.elementwise import cast, not_equal
from workbench.ops.index import scatter, scatter_add, take
from workbench.ops.linalg import matmul
from workbench.ops.shape import concatenate, reshaped
from workbench.transforms.calling import Point, Result
from workbench.transforms.chunks import rows_in, size_of, spans
from workbench.transforms.flat_tree import float_dtype
from workbench.transforms.grad import require_scalar
from workbench.transforms.linearized import Linearized


class _EveryPoint(Stage):
    def unknown(self, need: str) -> WorkbenchError:
        return ConcreteValueError(
            f"{need} needs the numbers of a value that depends on the input, but the pattern that "
            f"{self.name} finds must hold at every point.",
            "Choose with np.where(condition, a, b) or wb.cond, and loop with wb.while_loop.",
        )


def _joined(values: Values) -> Value:
    """The elements of all the values, end to end."""
    dtype = np.result_type(*map(float_dtype, values)) if values else FLOAT
    parts = [reshaped(cast(x, dtype), (size_of([x]),)) for x in values] or [np.zeros(0)]
    return concatenate(*parts, axis=0) if parts[1:] else parts[0]


class Problem:
    """The Jacobian of a function at `point`, or for the `degree` 2 its Hessian.

    If it `reads_zeros`, no enclosing transform can differentiate in what the function captures.
    """

    def __init__(self, name: str, point: Point, degree: int, reads_zeros: bool = True) -> None:
        self._name, self._degree, self._reads_zeros = name, degree, reads_zeros
        self.x = _joined(point.values)

        def of_vector(vector: Value) -> Values:
            pairs = zip(spans(point.values), point.values, strict=True)
            parts = [cast(reshaped(rows_in(span, vector), x.shape), x.dtype) for span, x in pairs]
            self.result = Result(point.call(parts), False, point.f)
            if degree == 2:
                require_scalar(name, point.f, self.result)
            return [_joined(self.result.values)]

        stage = _EveryPoint(name, point.f)
        graph, self._captured = run_with(
            order, order.get() + degree, lambda: stage.trace(of_vector, [self.x])
        )
        self._graph = graph.pruned()
        self._has_rules = any(map(runs_user_code, self._graph.calls()))
        #: The traced matrices whose zeros the pattern counts on.
        self._fixed: list[Tracer] = []

    def _differentiated(self, replay: Callable[[Values], Values], x: Value) -> Value:
        """The function whose Jacobian is wanted."""
        if self._degree == 1:
            return replay([x, *self._captured])[0]
        level, (y,) = flat.run_on_tape(
            self._name, lambda xs: replay([*xs, *self._captured]), [x], [True]
        )
        gradient = level.pull_back([y], [np.ones(1, y.dtype)], release_tape=True)
        return flat.or_zeros(gradient, [x])[0]

    @cached_property
    def _plain(self) -> tuple[Graph, list[Tracer]]:
        """Its graph by the plain chain rule, and the tracers that this captures."""
        if self._degree == 1:
            return self._graph, self._captured

        def stage() -> tuple[Graph, list[Tracer]]:
            level = _EveryPoint(self._name, self._name)
            return level.trace(lambda x: [self._differentiated(self._graph.replay, x)], [self.x])

        return run_with(care, Care.UNCHECKED, lambda: unobserved(stage))

    def _pattern_of(self, graph: Graph, captured: list[Tracer]) -> Any:
        """It asks `jit` for indices and the zeros of matrices, which each call then checks."""
        graph = graph.pruned(list(graph.outputs))
        has_indices = any(node.op in (take, scatter, scatter_add) for node in graph.walk())
        factors = {x for node in graph.nodes if node.op is matmul for x in node.operands}

        def of(var: Var, tracer: Tracer) -> Facts:
            with contextlib.suppress(ConcreteValueError):  # It may be batched.
                if var.dtype.kind in "iu" and has_indices:
                    return Facts.of(concrete(tracer, "An index"))
                if var in factors and var.ndim > 1 and self._reads_zeros:
                    is_nonzero = concrete(
                        not_equal(tracer, var.dtype.type(0)), "A matrix's pattern"
                    )
                    self._fixed.append(tracer)
                    return Facts(Facts.of(is_nonzero).sets)
            return Facts.unknown(var)

        return copy_context().run(pattern_of, graph, list(map(of, graph.inputs[1:], captured)))

    @cached_property
    def pattern(self) -> Any:
        pattern = self._pattern_of(*self._plain)
        return pattern + pattern.T.tocsr() if self._is_symmetric else pattern

    @property
    def _is_symmetric(self) -> bool:
        """A rule of the user's need not be the gradient of anything."""
        return self._degree == 2 and not self._has_rules

    def _modes(self) -> list[bool]:
        """Whether forward mode and reverse mode can be used. A custom rule may serve just one."""
        graph, _ = self._plain
        active = [i == 0 for i in range(len(graph.inputs))]

        def works(transform: Callable[..., Any], *options: Any) -> bool:
            try:
                run_with(
                    care, Care.UNCHECKED, lambda: unobserved(lambda: transform(graph, *options))
                )
            except Exception as error:  # Any other may come of staging. If not, it will come again.
                return not isinstance(error, ModeError)
            return True

        if not self._has_rules:
            return [True, True]
        reverse = works(vjp_graph, active, [True])
        return [works(jvp_graph, active) or not reverse, reverse]

    @cached_property
    def colouring(self) -> colouring.Colouring:
        if self._is_symmetric:
            return colouring.symmetric(self.pattern)
        modes = self._modes()
        both = all(modes) and self._graph.is_pure  # Each mode would run the callbacks.
        return colouring.by_columns_or_rows(self.pattern, modes[0], modes[1], both)

    def _function(self, x: Value) -> Value:
        if is_complex(self.x) or is_complex(self._graph.outputs[0]):
            raise UnsupportedError(
                f"{self._name} needs real arguments and real results.",
                "Pass and return the real and imaginary parts as real arrays.",
            )

        def replay(operands: Values) -> Values:
            if care.get() <= Care.NONE:  # A NaN leads to another try.
                return self._graph.replay(operands)
            return compression.with_strong_zeros(self._graph, operands, self._fixed)

        return self._differentiated(replay, x)

    @cached_property
    def _push(self) -> Linearized:
        return compression.linearized(self._name, self._function, self.x)

    def compressed(self) -> list[Value | None]:
        """The sums of the columns of each colour, and those of the rows."""
        name, colours = self._name, self.colouring
        forward, reverse = colours.counts

        def of_columns() -> Values:
            return [compression.column_sums(name, self._push.of_units, self._push.graph, colours)]

        return [
            self._push.with_retry(of_columns)[0] if forward else None,
            compression.row_sums(name, self._function, self.x, colours) if reverse else None,
        ]

    def entries(self) -> Value:
        """The numbers of the sparse matrix."""
        forward, reverse = self.colouring.counts
        is_plain = care.get() is Care.NONE and not (reverse or self._has_rules)
        if is_plain and forward > 1 and (found := self._with_constant_part()) is not None:
            return found
        return compression.entries(self.compressed(), self.colouring, self.x.dtype)

    def _with_constant_part(self) -> Value | None:
        """The same, as constants plus entries that vary, if those need fewer colours."""
        if (parts := constant_part.split(self._push.graph)) is None:
            return None
        (fixed, varying), pattern, dtype = parts, self.pattern, self.x.dtype
        rest = self._pattern_of(varying, self._push.captured).multiply(pattern)
        colours = colouring.by_columns_or_rows(rest, forward=True, reverse=False, both=False)
        if colours.counts >= self.colouring.counts:
            return None

        def sums_of(graph: Graph, colours: colouring.Colouring, *captured: Value) -> Value:
            def push(seeds: Values) -> Values:
                return graph.replay([*seeds, *captured])

            sums = compression.column_sums(self._name, push, graph, colours)
            return checked([reshaped(cast(sums, dtype), (size_of([sums]),))])[0]

        constants = sums_of(fixed, self.colouring)[self.colouring.places]
        if not rest.nnz:
            return constants
        # One gather makes all entries, from the sums with their constants and the other constants.
        sums = sums_of(varying, colours, *self._push.captured)
        varies, of_rest = colouring.read_from(rest, pattern, self.colouring)
        added = np.zeros(sums.shape, dtype)
        added[colours.places[of_rest]], constants[varies] = constants[varies], 0
        distinct, sources = np.unique(constants, return_inverse=True)
        sources += len(added)
        sources[varies] = colours.places[of_rest]
        return take(concatenate(sums + added, distinct, axis=0), sources)
