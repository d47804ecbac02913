"""`least_squares` and `curve_fit`.

The solution is a minimum of the cost, so its derivative takes the whole Hessian. That of Gauss and
Newton, JᵀJ, is right only where the residuals are 0.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.optimize

from workbench.core.errors import ArgumentValueError, UnsupportedError
from workbench.core.graph import Graph
from workbench.core.numpy_warnings import call_for_user
from workbench.core.values import FLOAT, Spec, Value, Values
from workbench.implicit.closure import Closure, PlainFunction
from workbench.implicit.jacobian import DENSE, Dense
from workbench.implicit.minimum import as_minimum
from workbench.implicit.system import derived, on_vectors, staged
from workbench.numpy._checks import check_real, raise_if_any
from workbench.numpy._convert import has_tracer, traced, unbox
from workbench.numpy._traced import Array, Traced
from workbench.ops.elementwise import cast
from workbench.ops.shape import reshaped
from workbench.scipy._dispatch import implements
from workbench.scipy._optimize.constraints import UNBOUNDED, as_limits, closed, opened
from workbench.scipy._optimize.functions import (
    arguments,
    as_array,
    as_floats,
    closure_of,
    derivative,
    gradient_in,
    optional_closures,
    with_args,
)
from workbench.scipy._optimize.results import COUNT, NUMBER, Solution
from workbench.transforms.chunks import size_of

#: Each is a function of the squared residual. Huber's root must not meet a zero.
_LOSSES: dict[str, Callable[[Array], Array]] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.where(z <= 1, 1, z)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}


def _cost(residuals: Array, loss: Callable[[Array], Array], scale: Any = 1.0) -> Array:
    scaled = residuals / scale
    return scale * scale * np.sum(loss(scaled * scaled)) / 2


@derived
def cost_graph(graph: Graph, loss: str | None = None) -> Graph:
    """From the graph of the residuals to that of the cost. With a `loss`, its scale comes last."""

    def function(point: Values) -> Values:
        residuals = traced(*graph.replay(point[: len(graph.inputs)]))
        return [
            unbox(_cost(residuals, _LOSSES[loss or "linear"], Traced(point[-1]) if loss else 1))
        ]

    return staged(function, [*graph.inputs, *[NUMBER] * bool(loss)])


def _as_minimum(
    name: str, solution: Solution, f: Closure, x0: Value, bounds: Any, given: dict[str, Any]
) -> tuple[Graph, Values, Graph, Values] | None:
    """Give `x` its derivative. Return the graphs of the residuals and the cost, with operands."""
    x, has_converged = solution["x"], solution["success"]
    limits, loss = as_limits(bounds, x0.shape[0]), given.get("loss", "linear")
    scale = cast(unbox(given.get("f_scale", 1.0)), FLOAT)
    if f.error:
        solution.set_untraced("x fun cost grad jac pcov", has_converged, [x0], [*limits, scale])
        solution.finish([x0, *limits, scale])
        return None
    graph, captured, _ = f.at([x])
    if callable(loss):  # It gives the loss, and its first two derivatives.
        own = closure_of(
            name, lambda r: _cost(r, lambda z: loss(z)[0], Traced(scale)), Traced(solution["fun"])
        )
        of_residuals, more, _ = own.at([solution["fun"]])
        count = len(graph.inputs)

        def function(xs: Values) -> Values:
            (residuals,) = on_vectors(graph).replay(xs[:count])
            return of_residuals.replay([cast(residuals, of_residuals.inputs[0].dtype), *xs[count:]])

        cost, parameters = staged(function, [*graph.inputs, *more]), [*captured, *more]
    elif loss == "linear":
        cost, parameters = cost_graph(graph), [*captured]
    else:
        cost, parameters = cost_graph(graph, loss), [*captured, scale]
    least = unbox(solution.fields.get("cost", 0.0))
    x, least = as_minimum(name, cost, parameters, x, least, limits, [x0], has_converged)
    if "cost" in solution.fields:
        solution.set("cost", least)
    solution.set("x", x)
    solution.derive("fun", lambda *xs: graph.replay(xs)[0], x, *captured)
    return on_vectors(graph), [x, *captured], cost, [x, *parameters]


def _jacobian_for(f: PlainFunction, options: dict[str, Any], may_be_sparse: bool) -> Any:
    """Ours, unless differences have been asked for by a step or by their name."""
    asked = options.get("jac")
    if asked == "3-point" or any(options.get(key) is not None for key in ("diff_step", "epsfcn")):
        return asked
    is_sparse = options.get("jac_sparsity") is not None or may_be_sparse
    return derivative(f, "sparse" if is_sparse else "jacobian") or asked


@implements(scipy.optimize.least_squares, takes_functions=True)
def _least_squares(*args: Any, **kwargs: Any) -> Any:
    given = arguments(scipy.optimize.least_squares, args, kwargs)
    extra, x0 = (given.pop("args", ()), given.pop("kwargs", None)), as_floats(given["x0"])
    check_real("The start of least_squares", x0)
    x0, bounds = reshaped(cast(x0, FLOAT), (n := size_of([x0]),)), given.get("bounds", UNBOUNDED)
    f = closure_of("least_squares", with_args(given.pop("fun"), *extra), Traced(x0))
    jac = with_args(given.pop("jac"), *extra) if callable(given.get("jac")) else None
    others = optional_closures("least_squares", (), Traced(x0), jac=jac)
    # A large Jacobian of the user's that cannot be traced is likely to be sparse.
    may_be_sparse = bool(jac) and n > DENSE and given.get("tr_solver") != "exact"
    given["bounds"] = opened(bounds)

    def solve(f: PlainFunction, *rest: Any) -> Any:
        *own, options = rest
        options["jac"] = own[0] if own else _jacobian_for(f, options, may_be_sparse) or "2-point"
        return call_for_user(
            scipy.optimize.least_squares, f, **options | {"bounds": closed(options["bounds"])}
        )

    m, vector = size_of(f.results), Spec((n,), FLOAT)
    like = {"x": vector, "cost": NUMBER, "fun": Spec((m,), FLOAT), "grad": vector}
    like |= {"optimality": NUMBER, "active_mask": Spec((n,), COUNT.dtype)}
    is_dense = all(each.trace for each in others.values()) and not may_be_sparse
    like |= {"jac": Spec((m, n), FLOAT)} if is_dense and given.get("jac_sparsity") is None else {}
    fields = "success status message nfev njev jac"
    solution = Solution("least_squares", solve, [f, *others.values()], [given], like, fields)
    if not (parts := _as_minimum("least_squares", solution, f, x0, bounds, given)):
        return solution.fields
    residuals, point, cost, inputs = parts
    solution.derive("grad", lambda *xs: gradient_in(cost)(xs)[0], *inputs)
    if given.get("loss", "linear") == "linear":  # Any other loss reweights it.
        solution.derive("jac", lambda *xs: Dense(residuals).entries(xs)[0], *point)
    return solution.finish(point[:1])


def _start_within(lower: Array, upper: Array) -> Array:
    """SciPy's: the middle, or 1 inside a single bound, or 1."""
    has_lower, has_upper = np.isfinite(lower), np.isfinite(upper)
    lower, upper = np.where(has_lower, lower, 0), np.where(has_upper, upper, 0)
    return np.where(has_upper, np.where(has_lower, (lower + upper) / 2, upper - 1), lower + 1)


def _whitening(sigma: Any, size: int) -> Callable[[Array], Array]:
    """The function that makes the errors of the data independent, and of variance 1."""
    if sigma is None:
        return lambda residuals: residuals
    if (sigma := traced(sigma)).size == 1 or sigma.shape == (size,):
        return lambda residuals: residuals / sigma.ravel()
    if sigma.shape != (size, size):
        raise ArgumentValueError(
            f"sigma has shape {sigma.shape}, but there are {size} data.",
            "Give a standard deviation for each, or their covariance matrix.",
        )
    factor = np.linalg.inv(np.linalg.cholesky(sigma))
    return lambda residuals: factor @ residuals


@implements(scipy.optimize.curve_fit, takes_functions=True)
def _curve_fit(*args: Any, **kwargs: Any) -> Any:
    given = arguments(scipy.optimize.curve_fit, args, kwargs)
    model, xdata, ydata = (given.pop(key) for key in ("f", "xdata", "ydata"))
    is_full, bounds = given.pop("full_output", False), given.get("bounds", UNBOUNDED)
    if given.get("nan_policy") == "omit" or given.get("col_deriv"):
        raise UnsupportedError(
            'curve_fit cannot take nan_policy="omit" or col_deriv inside a transform.',
            "Leave them out, and drop the missing data first.",
        )
    if (p0 := given.pop("p0", None)) is None:
        n = len(inspect.getfullargspec(model).args) - 1 - inspect.ismethod(model)
        p0 = np.ones(n) * _start_within(*map(Traced, as_limits(bounds, n)))
    x0 = reshaped(cast(as_floats(p0), FLOAT), (n := size_of([unbox(p0)]),))
    data = [Traced(cast(unbox(ydata), FLOAT))]
    if isinstance(xdata, list | tuple | np.ndarray | Traced):
        data.append(Traced(cast(unbox(xdata), FLOAT)))
    policy, is_checked = given.pop("nan_policy", None), given.pop("check_finite", None)
    if policy == "raise" or (policy is None if is_checked is None else is_checked):
        what, fix = "The data of curve_fit hold an inf or a NaN.", "Drop those points first."
        data = [raise_if_any(~np.isfinite(x), x, what, fix) for x in data]
    ydata, xdata, m = data[0], data[1] if data[1:] else xdata, data[0].size
    whiten = _whitening(given.pop("sigma", None), m)
    if not has_tracer(data):  # A model that cannot be traced needs plain arrays.
        ydata, xdata = (x.value.copy() if type(x) is Traced else x for x in (ydata, xdata))

    def residuals(p: Array) -> Array:
        return whiten(as_array(model(xdata, *p)) - ydata)

    residuals.__name__ = getattr(model, "__name__", "f")
    f = closure_of("curve_fit", residuals, Traced(x0))
    given["bounds"] = opened(bounds)
    if callable(given.get("jac")):  # Ours includes the weights.
        del given["jac"]

    def solve(f: PlainFunction, options: dict[str, Any]) -> Any:
        jacobian = _jacobian_for(f, options, False)
        options["jac"] = (lambda _, *p: jacobian(np.array(p))) if callable(jacobian) else jacobian
        options |= {"bounds": closed(options["bounds"]), "full_output": True}
        x, pcov, info, text, status = call_for_user(
            scipy.optimize.curve_fit, lambda _, *p: f(np.array(p)), None, np.zeros(m), **options
        )
        found = {"x": x, "pcov": pcov, "fun": info.pop("fvec"), "success": True}
        return {**found, "status": status, "message": text, **info}

    like = {"x": Spec((n,), FLOAT), "pcov": Spec((n, n), FLOAT), "fun": Spec((m,), FLOAT)}
    fields, options = "success status message nfev", given | {"p0": Traced(x0)}
    solution = Solution("curve_fit", solve, [f], [options], like, fields, dict)
    if parts := _as_minimum("curve_fit", solution, f, x0, bounds, given):
        graph, point = parts[:2]

        def covariance(*xs: Value) -> Value:
            jacobian, r = traced(*Dense(graph).entries(xs)), traced(*graph.replay(xs))
            variance = 1 if given.get("absolute_sigma") else r @ r / (m - n)
            return unbox(np.linalg.inv(jacobian.T @ jacobian) * variance)

        if given.get("loss", "linear") == "linear":
            solution.derive("pcov", covariance, *point)
        solution.finish(point[:1])
    info = solution.fields
    x, pcov, fun, _, status, text = map(
        info.pop, ["x", "pcov", "fun", "success", "status", "message"]
    )
    return (x, pcov, {**info, "fvec": fun}, text, status) if is_full else (x, pcov)
