"""`minimize` and `minimize_scalar`, and Rosenbrock's function to try them on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.optimize

from workbench.core.flags import cut
from workbench.core.graph import Graph
from workbench.core.numpy_warnings import call_for_user
from workbench.core.values import FLOAT, Spec, Value, Values
from workbench.implicit.closure import Closure, PlainFunction
from workbench.implicit.minimum import as_minimum
from workbench.implicit.system import joined, on_vectors, staged
from workbench.numpy._checks import check_real
from workbench.numpy._convert import traced
from workbench.numpy._traced import Array, Traced
from workbench.ops.elementwise import cast
from workbench.ops.index import take
from workbench.ops.shape import reshaped
from workbench.scipy._dispatch import implements
from workbench.scipy._optimize.constraints import (
    UNBOUNDED,
    Constraint,
    as_limits,
    closed,
    constraints_of,
    limits_of,
    opened,
)
from workbench.scipy._optimize.functions import (
    arguments,
    as_floats,
    as_tuple,
    closure_of,
    derivative,
    first_output,
    gradient_in,
    hessian_product,
    optional_closures,
    with_args,
)
from workbench.scipy._optimize.results import NUMBER, Solution
from workbench.transforms.chunks import size_of

#: For each method, the fields of its result beside x, fun, success, status, message and nfev.
_FIELDS = {
    "nelder-mead": "nit final_simplex",
    "powell": "nit direc",
    "cobyla": "maxcv",
    "cobyqa": "nit maxcv",
    "cg": "nit njev jac",
    "bfgs": "nit njev jac hess_inv",
    "l-bfgs-b": "nit njev jac hess_inv",
    "tnc": "nit jac",
    "slsqp": "nit njev jac multipliers",
    "newton-cg": "nit njev nhev jac",
    "trust-ncg": "nit njev nhev jac",
    "trust-krylov": "nit njev nhev jac",
    "trust-constr": "nit njev nhev grad jac v constr optimality constr_violation lagrangian_grad",
    "dogleg": "nit njev nhev jac hess",
    "trust-exact": "nit njev nhev jac hess",
}
_WITHOUT_DERIVATIVES = ("nelder-mead", "powell", "cobyla", "cobyqa")
_IN_DOUBLE = ("tnc", "slsqp")
_WITH_HESSIAN = ("dogleg", "trust-exact")
_WITH_PRODUCTS = ("newton-cg", "trust-ncg", "trust-krylov", "trust-constr")
#: The other methods warn of bounds or of constraints, and ignore them.
_WITH_CONSTRAINTS = ("cobyla", "cobyqa", "slsqp", "trust-constr", "custom")
_WITH_BOUNDS = ("nelder-mead", "powell", "l-bfgs-b", "tnc", *_WITH_CONSTRAINTS)


def _with_constraints(
    objective: Graph, captured: Values, constraints: Sequence[Constraint], x: Value
) -> tuple[Graph, Values, np.ndarray]:
    """One graph for the objective and the constraints, its parameters, and which are equalities."""
    traces = [each.closure.at([x]) for each in constraints]
    parts = [c.rows(size_of(t.graph.outputs)) for c, t in zip(constraints, traces, strict=True)]
    is_equality = np.hstack([np.zeros(0, bool), *(part[3] for part in parts)])
    if not is_equality.size:
        return objective, captured, is_equality
    dtype, counts = objective.inputs[0].dtype, [len(trace.captured) for trace in traces]

    def function(point: Values) -> Values:
        (x,), own, *others, _ = cut(point, 1, len(captured), *counts)
        values = [
            (take(joined(trace.graph.replay([x, *given]), FLOAT), rows) - limits) * signs
            for trace, given, (rows, signs, limits, _) in zip(traces, others, parts, strict=True)
        ]
        return [*objective.replay([x, *own]), joined(values, dtype)]

    parameters = [*captured, *(value for trace in traces for value in trace.captured)]
    return staged(function, [objective.inputs[0], *parameters]), parameters, is_equality


def _with_derivatives(
    name: str,
    solution: Solution,
    f: Closure,
    starts: Values,
    bounds: Values,
    constraints: Sequence[Constraint] = (),
    gradient: str = "jac",
) -> Any:
    x, has_converged = solution["x"], solution["success"]
    closures = [f, *(each.closure for each in constraints)]
    if any(each.error for each in closures):
        causes = [
            *bounds,
            *(y for each in closures if not each.error for y in each.at([x]).captured),
        ]
        solution.set_untraced(f"x fun {gradient}", has_converged, starts, causes)
        return solution.finish([*starts, *causes])
    graph, captured, _ = f.at([x])
    graph = on_vectors(first_output(graph))
    whole, parameters, is_equality = _with_constraints(graph, captured, constraints, x)
    found = x, solution["fun"], bounds, starts, has_converged
    x, least = as_minimum(name, whole, parameters, *found, is_equality)
    solution.set("x", x)
    solution.set("fun", least)
    like = graph.inputs[0]

    def point(x: Value, *rest: Value) -> Values:
        return [reshaped(cast(x, like.dtype), like.shape), *rest]

    solution.derive(gradient, lambda *xs: gradient_in(graph)(point(*xs))[0], x, *captured)
    return solution.finish([x])


def _derivatives_for(method: str, f: PlainFunction, options: dict[str, Any]) -> dict[str, Any]:
    """Ours, for a method that uses those which the user has not given."""
    ours: dict[str, Any] = {}
    if f.closure.error or method in _WITHOUT_DERIVATIVES:
        return ours
    jac, hess = options.get("jac"), options.get("hess")
    if not jac or jac == "cs":
        gradient: Any = derivative(f, "gradient")
        ours["jac"] = (lambda x: gradient(x).astype(float)) if method in _IN_DOUBLE else gradient
    if hess is None and method in _WITH_HESSIAN:
        ours["hess"] = derivative(f, "hessian")
    elif hess is None and options.get("hessp") is None and method in _WITH_PRODUCTS:
        ours["hessp"] = hessian_product(f)
    return ours


@implements(scipy.optimize.minimize, takes_functions=True)
def _minimize(*args: Any, **kwargs: Any) -> Any:
    given = arguments(scipy.optimize.minimize, args, kwargs)
    extra, x0 = as_tuple(given.pop("args", ())), as_floats(given["x0"])
    check_real("The start of minimize", x0)
    x0, bounds = reshaped(x0, (size_of([x0]),)), given.get("bounds")
    method = given.get("method") or (
        "slsqp" if given.get("constraints") else "bfgs" if bounds is None else "l-bfgs-b"
    )
    given["method"], method = method, "custom" if callable(method) else method.lower()
    function = with_args(given.pop("fun"), extra, parts=given.get("jac") is True)
    f = closure_of("minimize", function, Traced(x0))
    users = {key: given.pop(key) for key in ("jac", "hess") if callable(given.get(key))}
    others = optional_closures("minimize", extra, Traced(x0), **users)
    if callable(hessp := given.pop("hessp", None)):
        pair = Traced(x0), Traced(x0)
        others |= optional_closures("minimize", (), pair, hessp=lambda xs: hessp(*xs, *extra))
    constraints = constraints_of(given.pop("constraints", ()), x0)
    given["bounds"] = opened(bounds)

    def solve(f: PlainFunction, *rest: Any) -> Any:
        own, functions, (options,) = cut(rest, len(others), len(constraints))
        options |= dict(zip(others, own, strict=True))
        if product := options.get("hessp"):
            options["hessp"] = lambda x, v: product((x, v))
        options |= _derivatives_for(method, f, options)
        pairs = zip(constraints, functions, strict=True)
        options["constraints"] = [
            c.for_solver(g, method not in _WITHOUT_DERIVATIVES) for c, g in pairs
        ]
        return call_for_user(
            scipy.optimize.minimize, f, **options | {"bounds": closed(options["bounds"])}
        )

    fields = _FIELDS.get(method, "").split()
    gradient, vector = "grad" if "grad" in fields else "jac", Spec(x0.shape, FLOAT)
    like = {"x": Spec(x0.shape, x0.dtype if method in ("nelder-mead", "newton-cg") else FLOAT)}
    like |= {"fun": NUMBER} | ({gradient: vector} if gradient in fields else {})
    like |= {"hess_inv": Spec(x0.shape * 2, FLOAT)} if method == "bfgs" else {}
    closures = [f, *others.values(), *(each.closure for each in constraints)]
    rest = " ".join(["success status message nfev", *fields])
    solution = Solution("minimize", solve, closures, [given], like, rest)
    limits = limits_of(bounds if method in _WITH_BOUNDS else None, x0.shape[0])
    used = constraints if method in _WITH_CONSTRAINTS else ()
    return _with_derivatives("minimize", solution, f, [x0], limits, used, gradient)


@implements(scipy.optimize.minimize_scalar, takes_functions=True)
def _minimize_scalar(*args: Any, **kwargs: Any) -> Any:
    given = arguments(scipy.optimize.minimize_scalar, args, kwargs)
    function = with_args(given.pop("fun"), as_tuple(given.pop("args", ())))
    bounds, bracket = given.get("bounds"), given.get("bracket")
    limits = UNBOUNDED if bounds is None else as_limits(bounds, 1)
    starts = [] if bracket is None else [cast(as_floats(x), FLOAT) for x in bracket]
    start = (starts or [FLOAT.type(1)])[0] if bounds is None else (limits[0] + limits[1]) / 2
    f = closure_of("minimize_scalar", function, Traced(start))

    def solve(f: PlainFunction, options: dict[str, Any]) -> Any:
        return call_for_user(scipy.optimize.minimize_scalar, f, **options)

    like = dict.fromkeys(["x", "fun"], Spec(f.results[0].shape if f.results else (), FLOAT))
    fields = "success message nit nfev" + " status" * (bounds is not None)
    solution = Solution("minimize_scalar", solve, [f], [given], like, fields)
    return _with_derivatives("minimize_scalar", solution, f, starts, limits)


@implements(scipy.optimize.rosen)
def _rosen(x: Array) -> Array:
    x = traced(x)
    return np.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2, axis=0)
