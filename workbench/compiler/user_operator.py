"""elementwise: a user's scalar Python function as an operator with a compiled kernel."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.ad import flat
from workbench.ad.differentiation import for_any_use
from workbench.compiler.compile_lock import compiling
from workbench.core.call import captured_error
from workbench.core.errors import ArgumentTypeError, ModeError, ShapeError, WorkbenchError
from workbench.core.graph import Graph
from workbench.core.interpreter import Tracer, name_of
from workbench.core.op import Map, Op
from workbench.core.source import Source, user_source
from workbench.core.stage import Stage
from workbench.core.values import Spec, Value
from workbench.guards.guard_set import GuardSet
from workbench.guards.wrappers import Guarded
from workbench.numpy._checks import check_real
from workbench.numpy._convert import promote, unbox_as
from workbench.numpy._traced import Array, Traced
from workbench.ops.declare import broadcast_shapes, elementwise_op
from workbench.ops.shape import broadcast, reshaped
from workbench.transforms.calling import Function

_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


class _CircularError(WorkbenchError, ValueError):
    """A derivative that is defined by itself."""


def _on(arity: int, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` with the parameter names that a declaration expects."""
    named = lambda x: function(x), lambda x, y: function(x, y), lambda x, y, z: function(x, y, z)
    return named[arity - 1]


class Elementwise(Guarded):
    """An operator of the user's. Like a jitted function, it is made anew when it has gone stale."""

    _guarded = ("_function", "_derivative")

    def __init__(self, function: Function, derivative: Function) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._derivative = function, derivative
        nin = function.nin if isinstance(function, np.ufunc) else None
        self._arity = nin or len(inspect.signature(function).parameters)
        if not 1 <= self._arity <= 3:
            raise ArgumentTypeError(
                f"{name_of(function)} takes {self._arity} arguments.", "Give it one, two or three."
            )
        self._source = user_source() or Source("", 0, "")
        self._made: tuple[GuardSet, Op] | None = None
        #: The operator while its derivative is staged, for a derivative that calls it.
        self._unfinished: Op | None = None

    def __getstate__(self) -> dict[str, Any]:
        # Machine code cannot travel, so another process makes its own.
        return {**vars(self), "_made": None, "_unfinished": None}

    @property
    def _operator(self) -> Op:
        if self._made is None or self._made[0].failed():
            with compiling():  # One lock for all, since the derivative of one may call another.
                return self._unfinished or self._make()
        return self._made[1]

    def _make(self) -> Op:
        watch, name = GuardSet.of(self), name_of(self._function)
        partials: list[Callable[..., Value]] = []

        def late(i: int, *xs: Value) -> Value:
            if not partials:
                raise _CircularError(
                    f"The derivative of {name} differentiates {name}, and so needs itself.",
                    f"Give the slope as a formula. That may call {name}.",
                )
            return partials[i](*xs)

        rules = [functools.partial(late, i) for i in range(self._arity)]
        op = self._compiled(name, self._function, rules)
        try:
            self._unfinished = op
            partials += for_any_use(self._partials)
        finally:
            self._unfinished = None
        self._made = watch, op
        return op

    def _compiled(
        self, name: str, function: Function, partials: list[Any], part: int | None = None
    ) -> Op:
        """The operator that computes `function`, or one part of the tuple that it returns."""
        import numba

        jit, arity = numba.njit(error_model="numpy"), self._arity
        function = getattr(function, "py_func", function)
        whole = jit(function) if inspect.isfunction(function) else function
        scalar = _on(arity, whole if part is None else jit(lambda *xs: whole(*xs)[part]))
        scalar.__name__ = name
        signatures = [t(*[t] * arity) for t in (numba.float32, numba.float64)]
        try:
            ufunc = numba.vectorize(signatures)(scalar)
        except numba.core.errors.NumbaError as error:
            raise ArgumentTypeError(
                f"Numba cannot compile {name} as a function from floats to a float.",
                "Use arithmetic, `if`, loops, math and NumPy; or use wb.callback with a rule.",
            ) from error
        kernel = Map(f"function({', '.join('xyz'[:arity])})", jit(scalar))
        rules = [_on(arity, partial) for partial in partials]
        return elementwise_op(name, ufunc, kernel, *rules, source=self._source)

    def _partials(self) -> list[Callable[..., Value]]:
        try:
            graphs = {dtype: self._staged_derivative(dtype) for dtype in _FLOATS}
        except (ShapeError, _CircularError):
            raise
        except (WorkbenchError, TypeError) as untraced:
            try:  # It is scalar code too, so it is compiled likewise.
                return [self._compiled_partial(i) for i in range(self._arity)]
            except ArgumentTypeError as error:
                raise ArgumentTypeError(
                    f"The derivative of {name_of(self._function)} can neither be traced nor "
                    f"compiled by Numba. Tracing met this: {str(untraced).splitlines()[0]}",
                    "If it calls an operator of wb.elementwise, write the rest in NumPy, with "
                    "np.exp for math.exp and np.where for `if`. Else keep to what Numba compiles.",
                ) from error

        def replay(i: int, *xs: Value) -> Value:
            graph = graphs[xs[0].dtype]
            return _mapped(graph.pruned([graph.outputs[i]]), xs)

        return [functools.partial(replay, i) for i in range(self._arity)]

    def _staged_derivative(self, dtype: np.dtype) -> Graph:
        def function(*xs: Value) -> list[Value]:
            returned = self._derivative(*map(Traced, xs))
            parts = returned if isinstance(returned, tuple | list) else [returned]
            values = [unbox_as(part, dtype) for part in parts]
            if len(values) != len(xs) or any(value.shape for value in values):
                raise ShapeError(
                    f"The derivative of {name_of(self._function)} gave {len(values)} values of "
                    f"shapes {[value.shape for value in values]}.",
                    f"Return {len(xs)}: one number for each argument.",
                )
            return values

        level = Stage("elementwise", self._derivative)
        graph, captured = level.trace(function, [Spec((), dtype)] * self._arity)
        if captured:
            raise captured_error(name_of(self._function))
        return graph

    def _compiled_partial(self, i: int) -> Op:
        def refuse(*xs: Value) -> Value:
            raise ModeError(
                f"{name_of(self._function)} has no second derivative: its first is scalar code.",
                "Write the derivative in NumPy, or make it with wb.elementwise too.",
            )

        name, part = f"{name_of(self._function)}_slope", i if self._arity > 1 else None
        return self._compiled(name, self._derivative, [refuse] * self._arity, part)

    def __call__(self, *args: Array) -> Array:
        if len(args) != self._arity:
            raise ArgumentTypeError(
                f"{name_of(self._function)} got {len(args)} arguments.", f"Give it {self._arity}."
            )
        check_real(f"The arguments of {name_of(self._function)}", *args)
        result = self._operator(*promote(*args, 0.0)[:-1])
        return Traced(result) if isinstance(result, Tracer) else result


def _mapped(graph: Graph, operands: tuple[Value, ...]) -> Value:
    """Apply a graph of scalars to each element of some arrays."""
    shape = broadcast_shapes("elementwise", *(x.shape for x in operands))
    size = math.prod(shape)
    rows = [reshaped(broadcast(x, shape), (size,)) for x in operands]
    (result,), (batched,) = flat.vmap("elementwise", graph.replay, size, [True] * len(rows), rows)
    return reshaped(result, shape) if batched else result


def elementwise(scalar_function: Function, derivative: Function) -> Elementwise:
    """Make a scalar Python function an operator on arrays, compiled by Numba.

    Parameters
    ----------
    scalar_function : callable
        Takes one to three floats and returns a float. It may branch and loop.
    derivative : callable
        Takes the same arguments, and returns the slope, or a tuple with one for each argument.
        Written in NumPy or with such operators, this one included, it nests to any order. As
        scalar code that cannot be traced, it is compiled too, and gives first derivatives alone.

    Examples
    --------
    >>> import math
    >>> def elu(x):
    ...     return x if x > 0 else math.expm1(x)
    >>> elu = wb.elementwise(elu, lambda x: np.exp(np.minimum(x, 0)))
    >>> wb.jit(wb.vmap(wb.grad(elu)))(np.array([0.0, 2.0]))
    array([1., 1.])
    """
    if not callable(scalar_function) or not callable(derivative):
        raise ArgumentTypeError("elementwise needs two functions.", "Give f and its derivative.")
    return Elementwise(scalar_function, derivative)
