"""The user's functions as a solver gets them, and our derivatives of those, on plain arrays."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.ad import flat
from workbench.ad.graph_cache import cached
from workbench.core.graph import Graph
from workbench.core.interpreter import name_of
from workbench.core.values import Value, Values, is_inexact
from workbench.implicit.closure import Closure, PlainFunction
from workbench.implicit.jacobian import Dense, Sparse, sparse_pattern
from workbench.implicit.krylov import product
from workbench.implicit.plain import plain_derivative
from workbench.implicit.system import on_vectors
from workbench.numpy._convert import has_traced, traced, unbox
from workbench.ops.elementwise import cast
from workbench.transforms.flat_tree import float_dtype, to_result


def arguments(solver: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """A call's arguments by name. A rule takes out those that it needs, and passes on the rest."""
    given = inspect.signature(solver).bind(*args, **kwargs).arguments
    return {**given.pop("kwargs", {}), **given} if solver.__name__ == "curve_fit" else dict(given)


def as_tuple(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


def as_floats(x: Any) -> Value:
    value = unbox(x)
    return cast(value, float_dtype(value))


def as_array(y: Any) -> Any:
    """A function may give a list of traced numbers."""
    is_list = isinstance(y, list | tuple) or (isinstance(y, np.ndarray) and y.dtype == object)
    return (traced(y) if has_traced(y) else np.asarray(y)) if is_list else y


def with_args(f: Any, args: Any, kwargs: Any = None, parts: bool = False) -> Callable[..., Any]:
    """`f` as a function of x alone. With `parts`, it gives its value and its derivatives."""

    def function(x: Any) -> Any:
        y = f(x, *args, **kwargs or {})
        return tuple(map(as_array, y)) if parts else as_array(y)

    function.__name__ = name_of(f)
    return function


def closure_of(name: str, f: Callable[..., Any], start: Any) -> Closure:
    closure = Closure(name, f, start)
    closure.check_usable()
    return closure


def optional_closures(name: str, args: Any, start: Any, **functions: Any) -> dict[str, Closure]:
    """Those of the user's derivatives. One that cannot take traced values is left out, for ours."""
    made = {
        key: Closure(name, with_args(f, args), start) for key, f in functions.items() if callable(f)
    }
    return {key: closure for key, closure in made.items() if closure.is_usable}


def first_output(graph: Graph) -> Graph:
    return graph if len(graph.outputs) == 1 else graph.pruned(graph.outputs[:1])


def gradient_in(graph: Graph) -> flat.Flat:
    """From the inputs of a graph to the gradient of its first output in its first input."""
    y = graph.outputs[0]

    def gradient(point: Values) -> Values:
        def objective(xs: Values) -> Values:
            return first_output(graph).replay([*xs, *point[1:]])

        seed = np.ones(y.shape, y.dtype)[()] if is_inexact(y) else None
        return flat.or_zeros(flat.vjp("gradient", objective, point[:1], [True], [seed]), point[:1])

    return gradient


@cached
def _gradient(graph: Graph) -> flat.Flat:
    return plain_derivative(gradient_in(graph), graph.inputs)


@cached
def _slopes(graph: Graph) -> flat.Flat:
    ones = np.ones(graph.inputs[0].shape, graph.inputs[0].dtype)[()]
    return plain_derivative(lambda point: [product(first_output(graph), point, ones)], graph.inputs)


@cached
def _jacobian(graph: Graph) -> flat.Flat:
    system = on_vectors(first_output(graph))
    entries = plain_derivative(Dense(system).entries, system.inputs)
    return lambda point: entries([np.ravel(point[0]), *point[1:]])


@cached
def _sparse_jacobian(graph: Graph) -> flat.Flat:
    system = on_vectors(graph)
    if (pattern := sparse_pattern(system)) is None:
        return _jacobian(graph)
    jacobian = Sparse(system, pattern)
    entries = plain_derivative(jacobian.entries, system.inputs)
    return lambda point: [jacobian.matrix(entries(point))]


def _gradient_graph(graph: Graph) -> Graph:
    return flat.stage("solver", gradient_in(graph), graph.inputs)


@cached
def _hessian(graph: Graph) -> flat.Flat:
    return plain_derivative(
        lambda point: Dense(_gradient_graph(graph)).entries(point), graph.inputs
    )


@cached
def _hessian_product(graph: Graph) -> flat.Flat:
    likes = [*graph.inputs, graph.inputs[0]]
    return plain_derivative(lambda xs: [product(_gradient_graph(graph), xs[:-1], xs[-1])], likes)


_DERIVATIVES = {
    "gradient": _gradient, "slopes": _slopes, "jacobian": _jacobian, "hessian": _hessian,
    "sparse": _sparse_jacobian,
}  # fmt: skip


def derivative(f: PlainFunction, kind: str) -> Callable[[Any], Any] | None:
    """One of `_DERIVATIVES` for a solver, or None if the function cannot be traced."""
    if f.closure.error:
        return None
    run = f.derived(_DERIVATIVES[kind])

    def function(x: Any) -> Any:
        (y,), _ = run(x)
        return to_result(y) if isinstance(y, np.ndarray | np.generic) else y

    return function


def hessian_product(f: PlainFunction) -> Callable[[Any, Any], Any]:
    run = f.derived(lambda graph: lambda point: (_hessian_product(graph), point))

    def function(x: Any, v: Any) -> Any:
        (multiply, point), _ = run(x)
        return to_result(multiply([*point, np.asarray(v, point[0].dtype)])[0])

    return function
