"""The bounds and constraints of `minimize`, in one form whichever way they were given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint

from workbench.core.errors import UnsupportedError
from workbench.core.values import FLOAT, Value, Values
from workbench.implicit.closure import Closure, PlainFunction
from workbench.numpy._convert import has_tracer, unbox
from workbench.numpy._traced import Traced
from workbench.ops.elementwise import cast
from workbench.ops.shape import broadcast, reshaped
from workbench.scipy._optimize.functions import closure_of, derivative, with_args
from workbench.transforms.chunks import size_of

UNBOUNDED = FLOAT.type(-np.inf), FLOAT.type(np.inf)


def as_limits(limits: Any, size: int) -> list[Value]:
    """The lower and the upper bounds, each a number or a vector."""
    pair = map(np.copy, (limits.lb, limits.ub)) if isinstance(limits, Bounds) else limits
    values = [cast(unbox(x), FLOAT) for x in pair]
    return [reshaped(x, ()) if size_of([x]) == 1 else broadcast(x, (size,)) for x in values]


def limits_of(bounds: Any, size: int) -> Values:
    """The same, from a `Bounds` or from a pair for each unknown."""
    if bounds is None or isinstance(bounds, Bounds):
        return as_limits(bounds or UNBOUNDED, size)
    if getattr(bounds, "ndim", 0) == 2 and bounds.dtype != object:
        return as_limits((bounds[:, 0], bounds[:, 1]), size)
    ends = zip(zip(*bounds, strict=True), UNBOUNDED, strict=True)
    return as_limits([[none if x is None else x for x in xs] for xs, none in ends], size)


def opened(bounds: Any) -> Any:
    """A `Bounds` as a tree, so that the traced values in it are found."""
    is_open = isinstance(bounds, Bounds)
    return (
        {key: np.copy(getattr(bounds, key)) for key in ("lb", "ub", "keep_feasible")}
        if is_open
        else bounds
    )


def closed(bounds: Any) -> Any:
    return Bounds(**bounds) if isinstance(bounds, dict) else bounds


class Constraint:
    """One of SciPy's, as ``lower <= function(x) <= upper``."""

    def __init__(self, given: Any, x0: Value) -> None:
        self._given = given
        if isinstance(given, LinearConstraint):
            matrix = given.A.toarray() if scipy.sparse.issparse(given.A) else given.A
            function: Callable[..., Any] = lambda x: matrix @ x  # noqa: E731
        elif isinstance(given, NonlinearConstraint):
            function = with_args(given.fun, ())
        else:
            function = with_args(given["fun"], given.get("args", ()))
        self.closure: Closure = closure_of("minimize", function, Traced(x0))
        if isinstance(given, dict):
            self.limits = 0.0, 0.0 if given["type"].lower() == "eq" else np.inf
        else:
            self.limits = given.lb, given.ub
        if has_tracer(self.limits):
            raise UnsupportedError(
                "The limits of a constraint cannot be traced.",
                "Move the traced part into its function, as in lambda x: g(x) - limit.",
            )

    def for_solver(self, f: PlainFunction, uses_derivatives: bool) -> Any:
        """It gets our Jacobian, which is the true one whatever the user's captures."""
        given = self._given
        if isinstance(given, LinearConstraint) or f.closure.error:
            return given
        jacobian = derivative(f, "jacobian") if uses_derivatives else None
        if isinstance(given, dict):
            return {"type": given["type"], "fun": f} | ({"jac": jacobian} if jacobian else {})
        options = {"jac": jacobian or "2-point", "keep_feasible": given.keep_feasible}
        return NonlinearConstraint(f, *self.limits, **options)

    def rows(self, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Its conditions ``sign * (function(x)[row] - limit) >= 0``, and which are equalities."""
        lower, upper = (np.broadcast_to(np.asarray(unbox(x), float), size) for x in self.limits)
        below, above = np.isfinite(lower), np.isfinite(upper) & (lower != upper)
        rows = np.hstack([np.flatnonzero(below), np.flatnonzero(above)])
        signs = np.repeat([1.0, -1.0], [below.sum(), above.sum()])
        return rows, signs, np.hstack([lower[below], upper[above]]), (lower == upper)[rows]


def constraints_of(given: Any, x0: Value) -> Sequence[Constraint]:
    is_one = isinstance(given, dict | LinearConstraint | NonlinearConstraint)
    return [Constraint(each, x0) for each in ([given] if is_one else given or ())]
