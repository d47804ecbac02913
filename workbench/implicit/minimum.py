"""The derivative of a minimum, which is a root of the gradient.

With constraints c(x) ≥ 0 or c(x) = 0, the unknowns are z = (x, λ), and the equations are those of
Karush, Kuhn and Tucker: F = (∇f - λ ∇c, c) is 0. Each unknown may have bounds, as the λ of an
inequality has in 0. Where a bound holds it, its equation is z = bound instead. The *side* of an
unknown is -1 if its lower bound holds it, 1 if its upper one does, and else 0.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from workbench.ad import flat
from workbench.core.flags import cut
from workbench.core.graph import Graph
from workbench.core.values import Spec, Value, Values
from workbench.implicit.attached import Known
from workbench.implicit.jacobian import Dense, jacobian_of
from workbench.implicit.newton import refined, rounding_noise
from workbench.implicit.plain import on_plain_arrays
from workbench.implicit.root import NEAR, NOT_CONVERGED, Root, Test, without_derivatives
from workbench.implicit.system import derived, staged
from workbench.ops import elementwise as ew
from workbench.ops.shape import broadcast, concatenate, reshaped
from workbench.transforms.chunks import rows_in

_MOST_ROUNDS = 10
_SINGULAR = (
    "stopped where the Hessian is singular, or is far from that at the minimum. If the minimum is "
    "unique, tighten the tolerance; if not, add a small penalty"
)
_SADDLE = "stopped at a saddle point or a maximum. Start it somewhere else"


@derived
def _conditions(graph: Graph) -> Graph:
    """From (z, side, lower, upper, θ) to the residual. `graph` gives f, and then any c."""
    (x, *parameters), constraints = graph.inputs, graph.outputs[1:]
    (n,), m = x.shape, sum(c.shape[0] for c in constraints)

    def function(operands: Values) -> Values:
        z, side, lower, upper, *rest = operands
        level, (f, *c) = flat.run_on_tape(
            "minimum", lambda xs: graph.replay([*xs, *rest]), [rows_in(range(n), z)], [True]
        )
        seeds = [(f, np.ones(f.shape, f.dtype)[()])]
        seeds += [(each, -rows_in(range(n, n + m), z)) for each in c]
        equations = flat.or_zeros(level.sweep(seeds, release_tape=True), [x])[0]
        equations = concatenate(equations, level.primal(*c), axis=0) if c else equations
        zero = x.dtype.type(0)
        bound = ew.where(ew.less(side, zero), lower, upper)
        return [ew.where(ew.equal(side, zero), equations, z - bound)]

    return staged(function, [*[Spec((n + m,), x.dtype)] * 4, *parameters])


def _negative_eigenvalues(matrix: np.ndarray) -> int:
    """How many a symmetric matrix has. Its factors LDLᵀ tell that however badly it is scaled."""
    blocks = scipy.linalg.ldl(matrix, check_finite=False)[1] if matrix.size else matrix
    return int(np.sum(np.linalg.eigvalsh(blocks) <= 0))


def _is_positive_definite(matrix: Any, is_free: np.ndarray) -> bool:
    """For a large Hessian, which has a row of the identity for each unknown that is not free."""
    if scipy.sparse.issparse(matrix):
        try:
            factors = scipy.sparse.linalg.splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0)
        except RuntimeError:
            return False
        return np.array_equal(factors.perm_r, factors.perm_c) and factors.U.diagonal().min() > 0
    # Conjugate gradients from a random start cannot converge without meeting negative curvature.
    direction = residual = is_free * np.random.default_rng(0).standard_normal(len(is_free))
    size = first = residual @ residual
    for _ in range(10 * len(is_free)):
        if size <= np.finfo(matrix.dtype).eps * first:
            break
        if not (curvature := direction @ (image := matrix @ direction)) > 0:
            return False
        residual = residual - size / curvature * image
        size, before = residual @ residual, size
        direction = residual + size / before * direction
    return True


@dataclass(eq=False)
class _MinimumTest(Test):
    """It also finds the sides, which are a third result. Its parameters start with the bounds."""

    #: How many of the unknowns are no multipliers.
    size: int = 0

    def infer(self) -> Values:
        return [super().infer()[0]] * 3

    def examine(self, z: Value, *operands: Value) -> tuple[Values, str]:
        (has_converged, start), bounds, rest = cut(operands, 2, 2)
        lower, upper = bounds
        graph, is_x, is_fixed = self.jacobian.graph, np.arange(len(z)) < self.size, lower == upper

        def equations(z: Value) -> Value:
            return on_plain_arrays(graph)([z, np.zeros_like(z), *bounds, *rest])[0]

        def moved(z: Value, side: Value) -> Value:
            return np.where(side < 0, lower, np.where(side > 0, upper, z))

        # A solver may stop just inside a bound. So guess the sides, and let Newton mend them.
        side = np.where(z - lower <= upper - z, -1, 1).astype(z.dtype)
        side *= abs(z - moved(z, side)) <= NEAR * (1 + abs(z))
        if not is_x.all():
            z, side = self._with_multipliers(z, side, equations(z), bounds, rest)
        elif side.any():
            here, there = equations(z), equations(moved(z, side))
            side *= (z == moved(z, side)) | (
                (side * there < 0) & (2 * abs(there - here) < abs(there))
            )
        side[is_fixed] = -1
        for _ in range(_MOST_ROUNDS):
            found = refined(self.jacobian, [moved(z, side), side, *bounds, *rest])
            push = noise = np.zeros_like(z)  # How hard the objective pushes against a bound.
            if side.any():
                free = [found.x, np.zeros_like(z), *bounds, *rest]
                push = equations(found.x)
                push, noise = -side * push, 100 * abs(rounding_noise(graph, free, push))
            slack = 100 * found.uncertainty
            beyond = 1.0 * (found.x > upper + slack) - (found.x < lower - slack)
            better = np.where(side == 0, beyond, side * (is_fixed | ~(push < -noise)))
            if is_consistent := np.array_equal(better, side):
                break
            side = better.astype(z.dtype)

        step = is_x * (found.x - z)
        is_near = is_consistent and self.is_near(step, is_x * z, has_converged, start)
        if not (is_near and found.has_settled) and (np.isfinite(step).all() or not has_converged):
            fault = NOT_CONVERGED
        elif not found.is_regular:
            fault = _SINGULAR
        else:  # A bound that is not pushed against must not hide a way down.
            firm = side * (is_fixed | (push > noise) | ~is_x)
            fault = "" if self._is_minimum([found.x, firm, *bounds, *rest]) else _SADDLE
        results = self.results(z, found._replace(x=moved(found.x, side)), not fault)
        return [*results, side * (not fault)], fault  # A bound would mask the NaN.

    def _with_multipliers(
        self, z: Value, side: Value, equations: Value, bounds: Values, rest: Values
    ) -> tuple[Value, Value]:
        """Write ∇f as a sum of the normals of the constraints and bounds that x is near to."""
        n, (lower, upper) = self.size, bounds
        normals = self.jacobian.plain_entries([z, np.zeros_like(z), *bounds, *rest])[0][n:, :n]
        is_equality, is_fixed = np.isinf(lower[n:]), (lower == upper)[:n]
        is_near = is_equality | (equations[n:] <= abs(normals) @ (NEAR * (1 + abs(z[:n]))))
        # The weights are positive, so an equality or a fixed unknown has a normal each way.
        signs = np.hstack([-side[:n], is_near]), np.hstack([side[:n] * is_fixed, -1 * is_equality])
        rows = np.vstack([np.eye(n), normals])
        columns = np.hstack([rows.T * sign for sign in signs])
        if not (np.isfinite(columns).all() and np.isfinite(equations).all()):
            return z, side
        first, second = scipy.optimize.nnls(columns, equations[:n])[0].reshape(2, -1)
        z = np.hstack([z[:n], (first - second)[n:]]).astype(z.dtype)
        is_held = (first[n:] == 0) & ~is_equality
        return z, np.hstack([side[:n] * (first[:n] > 0), -1 * is_held]).astype(z.dtype)

    def _is_minimum(self, point: Values) -> bool:
        """Whether the Hessian is positive along the directions that the constraints leave free."""
        matrix, is_free = self.jacobian.matrix(self.jacobian.plain_entries(point)), point[1] == 0
        if not isinstance(matrix, np.ndarray):
            return _is_positive_definite(matrix, is_free)
        is_x = np.arange(len(is_free)) < self.size
        symmetric = np.where(is_x[:, None], matrix, -matrix)[is_free][:, is_free]
        return np.isfinite(symmetric).all() and (
            _negative_eigenvalues(symmetric) == np.sum(is_free & ~is_x)
        )


def as_minimum(
    name: str,
    graph: Graph,
    parameters: Values,
    x: Value,
    least: Value,
    bounds: Values,
    starts: Values,
    has_converged: Value,
    is_equality: Value = (),
) -> Values:
    """`x` and the `least` value, with the derivatives of a strict local minimum, or else NaN.

    `graph` takes a vector and the `parameters`. It gives the objective, and if there are
    constraints, a vector of those. Each is at least 0, or is 0 where `is_equality` says so.
    """
    (n,), m, dtype = graph.inputs[0].shape, len(is_equality), graph.inputs[0].dtype

    objective = graph.pruned(graph.outputs[:1])

    def padded(x: Value, multipliers: Value) -> Value:
        x = ew.cast(reshaped(x, (n,)) if x.shape else broadcast(x, (n,)), dtype)
        return concatenate(x, np.full(m, multipliers, dtype), axis=0) if m else x

    def function(operands: Values) -> Values:
        (x, _, has_converged, lower, upper), values, starts = cut(operands, 5, len(parameters))
        conditions = _conditions(graph)
        jacobian = Dense(conditions) if m else jacobian_of(conditions)
        values = [padded(lower, np.where(is_equality, -np.inf, 0)), padded(upper, np.inf), *values]
        start = padded(starts[0], 0) if starts else dtype.type(0)
        given = without_derivatives([padded(x, 0), has_converged, start, *values])
        z, trust, side = _MinimumTest(name, jacobian, n)(*given)
        (z,) = Root(name=name, jacobian=jacobian)(z, trust, side, *values, *starts)
        x = rows_in(range(n), z)
        return [x, objective.replay([x, *values[2:]])[0]]

    call = Known(name=name, count=2, function=function)
    return call(x, least, has_converged, *bounds, *parameters, *starts)
