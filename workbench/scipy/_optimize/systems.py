"""Roots of a system of equations: `root` and `fsolve`."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.optimize

from workbench.core.errors import warn
from workbench.core.numpy_warnings import call_for_user
from workbench.core.values import FLOAT, Spec, Value
from workbench.implicit.closure import Closure, PlainFunction
from workbench.implicit.minimum import as_minimum
from workbench.implicit.root import as_root
from workbench.numpy._traced import Traced
from workbench.ops.elementwise import cast
from workbench.ops.shape import reshaped
from workbench.scipy._dispatch import implements
from workbench.scipy._optimize.constraints import UNBOUNDED
from workbench.scipy._optimize.fitting import cost_graph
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
from workbench.scipy._optimize.results import Solution
from workbench.transforms.chunks import size_of

_FIELDS = {
    "hybr": "status nfev njev fjac r qtf",
    "lm": "status nfev njev fjac ipvt qtf cov_x",
    "df-sane": "nit nfev",
}


def _as_vector(x: Value) -> Value:
    return reshaped(cast(x, FLOAT), (size_of([x]),))


def _our_jacobian(f: PlainFunction, options: dict[str, Any]) -> Any:
    """None where differences are better, as for a banded matrix, or have been asked for."""
    if any(options.get(key) is not None for key in ("band", "eps", "epsfcn")):
        return None
    jacobian = derivative(f, "jacobian")
    return (lambda x: jacobian(x).T) if jacobian and options.get("col_deriv") else jacobian


def _with_derivative(name: str, solution: Solution, f: Closure, x0: Value) -> Any:
    x, has_converged = solution["x"], solution["success"]
    if f.error:
        solution.set_untraced("x fun", has_converged, [x0], ())
        return solution.finish([x0])
    graph, captured, _ = f.at([x])
    graph = first_output(graph)
    if size_of(graph.outputs) > size_of([x]):  # The method "lm" takes more equations.
        found = x, FLOAT.type(0), UNBOUNDED, [x0], has_converged
        x, _ = as_minimum(name, cost_graph(graph), captured, *found)
    else:
        (x,) = as_root(name, graph, captured, [x], [x0], has_converged)
    solution.set("x", x)
    solution.derive(
        "fun", lambda *xs: graph.replay([cast(xs[0], x0.dtype), *xs[1:]])[0], x, *captured
    )
    return solution.finish([x])


def _like(f: Closure, x0: Value) -> dict[str, Spec]:
    size = size_of(f.results[:1] or [x0])
    return {"x": Spec(x0.shape, x0.dtype), "fun": Spec((size,), x0.dtype)}


@implements(scipy.optimize.root, takes_functions=True)
def _root(*args: Any, **kwargs: Any) -> Any:
    given = arguments(scipy.optimize.root, args, kwargs)
    extra, jac = as_tuple(given.pop("args", ())), given.pop("jac", None)
    method, x0 = given.get("method", "hybr").lower(), as_floats(given["x0"])
    is_minpack = method in ("hybr", "lm")
    has_parts = is_minpack and not callable(jac) and bool(jac)
    x0 = _as_vector(x0) if is_minpack else cast(x0, np.result_type(x0.dtype, FLOAT))
    f = closure_of("root", with_args(given.pop("fun"), extra, parts=has_parts), Traced(x0))
    others = optional_closures("root", extra, Traced(x0), jac=jac if is_minpack else None)

    def solve(f: PlainFunction, *rest: Any) -> Any:
        *own, options = rest
        if has_parts:  # SciPy keeps the pair for a point, yet passes it on as the function's value.
            return call_for_user(
                scipy.optimize.root, lambda x: f(x)[0], jac=lambda x: f(x)[1], **options
            )
        ours = _our_jacobian(f, options.get("options") or {}) if is_minpack else jac
        return call_for_user(scipy.optimize.root, f, jac=own[0] if own else ours, **options)

    fields = f"success message method {_FIELDS.get(method, 'status nit nfev')}"
    solution = Solution("root", solve, [f, *others.values()], [given], _like(f, x0), fields)
    solution.fields["method"] = method
    return _with_derivative("root", solution, f, x0)


@implements(scipy.optimize.fsolve, takes_functions=True)
def _fsolve(*args: Any, **kwargs: Any) -> Any:
    given = arguments(scipy.optimize.fsolve, args, kwargs)
    extra, is_full = as_tuple(given.pop("args", ())), given.pop("full_output", False)
    x0 = _as_vector(as_floats(given["x0"]))
    f = closure_of("fsolve", with_args(given.pop("func"), extra), Traced(x0))
    others = optional_closures("fsolve", extra, Traced(x0), jac=given.pop("fprime", None))

    def solve(f: PlainFunction, *rest: Any) -> Any:
        *own, options = rest
        jacobian = own[0] if own else _our_jacobian(f, options)
        x, info, status, text = scipy.optimize.fsolve(
            f, fprime=jacobian, full_output=True, **options
        )
        if not is_full and status not in (1, 2, 3, 4, 5):
            raise TypeError(text)
        if not is_full and status != 1:
            warn(text, RuntimeWarning)
        found = {"x": x, "fun": info.pop("fvec"), "success": status == 1}
        return {**found, "status": status, "message": text, **info}

    fields = f"success message {_FIELDS['hybr']}"
    solution = Solution("fsolve", solve, [f, *others.values()], [given], _like(f, x0), fields, dict)
    if not is_full:
        solution.fields = {key: solution.fields[key] for key in ("x", "success")}
    info = _with_derivative("fsolve", solution, f, x0)
    if not is_full:
        return info["x"]
    x, _, status, text, fun = (
        info.pop(key) for key in ["x", "success", "status", "message", "fun"]
    )
    return x, {**info, "fvec": fun}, status, text
