"""Roots of one equation: `brentq` and its like, `newton`, `root_scalar` and `fixed_point`."""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize
from scipy.optimize import RootResults

from workbench.core.graph import Graph
from workbench.core.numpy_warnings import call_for_user
from workbench.core.values import FLOAT, Spec, Value, Values
from workbench.implicit.closure import Closure, PlainFunction
from workbench.implicit.root import as_root
from workbench.implicit.system import derived, staged
from workbench.numpy._traced import Traced
from workbench.ops.elementwise import cast
from workbench.ops.shape import broadcast
from workbench.scipy._dispatch import implements
from workbench.scipy._optimize.functions import (
    arguments,
    as_floats,
    as_tuple,
    closure_of,
    derivative,
    first_output,
    optional_closures,
    with_args,
)
from workbench.scipy._optimize.results import FLAG, NUMBER, Solution

_ROOT_FIELDS = "converged iterations function_calls flag method"
#: What `newton` gives for an array.
_Roots = collections.namedtuple("result", "root converged zero_der")  # type: ignore[name-match]


def _with_derivative(
    name: str,
    solution: Solution,
    f: Closure,
    starts: Values,
    residual: Callable[[Graph], Graph] = first_output,
    weak: bool = False,
) -> Any:
    """The result, whose `root` is one of ``residual(graph of f)``."""
    x, has_converged = solution["root"], solution["converged"]
    if f.error:
        solution.set_untraced("root", has_converged, starts, ())
    else:
        graph, captured, _ = f.at([x])
        (x,) = as_root(name, residual(graph), captured, [x], starts, has_converged, bool(x.shape))
        solution.set("root", x, weak)
    return solution.fields


def _bracketing(solver: Any) -> None:
    name, is_weak = solver.__name__, solver is not scipy.optimize.toms748

    def solve(f: PlainFunction, options: dict[str, Any]) -> Any:
        return solver(f, full_output=True, **options)[1]

    @implements(solver, takes_functions=True)
    def rule(*args: Any, **kwargs: Any) -> Any:
        given = arguments(solver, args, kwargs)
        starts, is_full = [as_floats(given[end]) for end in "ab"], given.pop("full_output", False)
        function = with_args(given.pop("f"), as_tuple(given.pop("args", ())))
        f = closure_of(name, function, Traced(cast(starts[0], FLOAT), is_weak))
        solution = Solution(name, solve, [f], [given], {"root": NUMBER}, _ROOT_FIELDS, RootResults)
        solution.fields["method"] = name
        result = _with_derivative(name, solution, f, starts, weak=is_weak)
        return (result.root, result) if is_full else result.root


for _name in ("brentq", "brenth", "bisect", "ridder", "toms748"):
    _bracketing(getattr(scipy.optimize, _name))


def _iterated(name: str, function: Any, x0: Value) -> tuple[Closure, Value]:
    """The closure and the start, in the shape and dtype that an iteration's first step leads to."""
    f = closure_of(name, function, Traced(x0))
    for y in f.results[:1]:
        shape, dtype = np.broadcast_shapes(x0.shape, y.shape), np.result_type(x0.dtype, y.dtype)
        if (shape, dtype) != (x0.shape, x0.dtype):
            x0 = broadcast(cast(x0, dtype), shape)
            f = closure_of(name, function, Traced(x0))
    return f, x0


def _derivatives(
    f: PlainFunction, given: dict[str, Any], functions: dict[str, PlainFunction]
) -> dict[str, Any]:
    """Ours stands in for an `fprime` that cannot be traced."""
    found: dict[str, Any] = dict(functions)
    if callable(given.get("fprime")) and "fprime" not in found:
        found["fprime"] = derivative(f, "slopes")
    return {key: x for key, x in given.items() if not callable(x)} | found


@implements(scipy.optimize.newton, takes_functions=True)
def _newton(*args: Any, **kwargs: Any) -> Any:
    given = arguments(scipy.optimize.newton, args, kwargs)
    extra, is_full = given.pop("args", ()), given.pop("full_output", False)
    x0 = as_floats(given["x0"])
    if is_array := np.prod(x0.shape) > 1:
        x0 = cast(x0, np.result_type(x0.dtype, FLOAT))
    f, x0 = _iterated("newton", with_args(given.pop("func"), extra), x0)
    known = {key: given.get(key) for key in ("fprime", "fprime2")}
    others = optional_closures("newton", extra, Traced(x0), **known)

    def solve(f: PlainFunction, *rest: Any) -> Any:
        options = _derivatives(f, rest[-1], dict(zip(others, rest, strict=False)))
        found = call_for_user(scipy.optimize.newton, f, full_output=True, **options)
        return found._asdict() if is_array else found[1]

    like, closures = {"root": Spec(x0.shape, x0.dtype)}, [f, *others.values()]
    if is_array:
        like |= dict.fromkeys(["converged", "zero_der"], Spec(x0.shape, FLAG.dtype))
    fields = "" if is_array else _ROOT_FIELDS
    solution = Solution("newton", solve, closures, [given], like, fields, RootResults)
    starts = [x0, *(as_floats(x) for x in [given.get("x1")] if x is not None)]
    result = _with_derivative("newton", solution, f, starts)
    if is_full and is_array:
        return _Roots(**result)
    return (result["root"], result) if is_full else result["root"]


@implements(scipy.optimize.root_scalar, takes_functions=True)
def _root_scalar(*args: Any, **kwargs: Any) -> Any:
    given = arguments(scipy.optimize.root_scalar, args, kwargs)
    extra, method = as_tuple(given.pop("args", ())), str(given.get("method") or "").lower()
    known = {key: given.get(key) for key in ("fprime", "fprime2")}
    has_parts = any(x and not callable(x) for x in known.values())
    function = with_args(given.pop("f"), extra, parts=has_parts)
    bracket: Any = given.get("bracket")
    x0, x1 = given.get("x0"), given.get("x1")
    is_bracketed = bracket is not None and method not in ("newton", "secant", "halley")
    starts = [as_floats(x) for x in (bracket[:2] if is_bracketed else (x0, x1)) if x is not None]
    start, is_weak = starts[0] if starts else FLOAT.type(0), is_bracketed and method != "toms748"
    if is_bracketed:
        start = cast(start, FLOAT)
        f = closure_of("root_scalar", function, Traced(start, is_weak))
    else:
        f, start = _iterated("root_scalar", function, start)
    others = optional_closures("root_scalar", extra, Traced(start), **known)
    is_newton = method == "newton" or not (method or is_bracketed or x1 is not None)

    def solve(f: PlainFunction, *rest: Any) -> Any:
        options = _derivatives(f, rest[-1], dict(zip(others, rest, strict=False)))
        if is_newton and not (has_parts or options.get("fprime")):
            options["fprime"] = derivative(f, "slopes")
        return call_for_user(scipy.optimize.root_scalar, f, **options)

    like, closures = {"root": Spec(start.shape, start.dtype)}, [f, *others.values()]
    solution = Solution("root_scalar", solve, closures, [given], like, _ROOT_FIELDS, RootResults)
    return _with_derivative("root_scalar", solution, f, starts, weak=is_weak)


@derived
def _minus_argument(graph: Graph) -> Graph:
    def function(point: Values) -> Values:
        return [cast(graph.replay(point)[0], point[0].dtype) - point[0]]

    return staged(function, graph.inputs)


@implements(scipy.optimize.fixed_point, takes_functions=True)
def _fixed_point(*args: Any, **kwargs: Any) -> Any:
    given = arguments(scipy.optimize.fixed_point, args, kwargs)
    function = with_args(given.pop("func"), given.pop("args", ()))
    f, x0 = _iterated("fixed_point", function, as_floats(given["x0"]))
    given["x0"] = Traced(x0)

    def solve(f: PlainFunction, options: dict[str, Any]) -> Any:
        return {"root": scipy.optimize.fixed_point(f, **options), "converged": True}

    like = {"root": Spec(x0.shape, x0.dtype)}
    solution = Solution("fixed_point", solve, [f], [given], like, "converged")
    return _with_derivative("fixed_point", solution, f, [x0], _minus_argument)["root"]
