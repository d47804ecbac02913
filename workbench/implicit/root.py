"""The derivative of a root, by the implicit function theorem.

If r(x, θ) = 0 for all θ nearby, then J dx + ∂r/∂θ dθ = 0, where J is ∂r/∂x. So a derivative of the
root is one linear solve, however the root was found. That rule reads the root through `Root` again,
which makes it hold to any order.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from workbench.ad import flat
from workbench.core.call import Call
from workbench.core.errors import ArgumentValueError, warn
from workbench.core.flags import Flags, chosen, cut
from workbench.core.graph import Graph
from workbench.core.interpreter import abstract_level, peek
from workbench.core.values import Spec, Value, Values
from workbench.implicit.attached import Attached, Known
from workbench.implicit.jacobian import Jacobian, jacobian_of
from workbench.implicit.newton import Refined, precision, refined
from workbench.implicit.plain import on_plain_arrays, outside_transforms
from workbench.implicit.system import joined, on_vectors, parted, vector_like
from workbench.ops import elementwise as ew
from workbench.ops.reduce import sum_
from workbench.ops.shape import broadcast
from workbench.transforms.one_by_one import one_by_one

#: A solver that reports success may be so far from the root, relative to 1 plus its size.
NEAR = 1e-2
NOT_CONVERGED = (
    "did not converge to a solution, or stopped at a kink or a jump. Give it a better start, more "
    "steps or a tighter tolerance"
)
_SINGULAR = (
    "stopped where the Jacobian is singular, or is far from that at the root. If the root is "
    "simple, tighten the tolerance"
)


@dataclass(eq=False, kw_only=True)
class Root(Attached):
    """A simple root, as a vector.

    The second operand has a 1 for each element, or NaN if that has no derivative. The others are
    the parameters θ. Those beyond the inputs of the residual, such as the start, only get the NaN.
    """

    jacobian: Jacobian = field(repr=False)

    def _at(self, operands: Values) -> tuple[Value, Values, flat.Flat, Callable[..., Value]]:
        """The trust, the parameters, the residual as a function of those, and the linear solve."""
        graph, (x,), (_, trust, *parameters) = self.jacobian.graph, self(*operands), operands
        used = len(graph.inputs) - 1
        solve = self.jacobian.solver(self.jacobian.entries([x, *parameters[:used]]))
        return trust, parameters, lambda values: graph.replay([x, *values[:used]]), solve

    @np.errstate(all="ignore")
    def push(self, operands: Values, tangents: Values) -> Values:
        trust, parameters, residual, solve = self._at(operands)
        (change,) = flat.jvp(self.name, residual, parameters, tangents[2:])[1]
        return [trust - 1 if change is None else -trust * solve(change, False)]

    @np.errstate(all="ignore")
    def pull(self, operands: Values, active: Flags, cotangents: Values) -> Values:
        (trust, parameters, residual, solve), (cotangent,) = self._at(operands), cotangents
        adjoint = -trust * solve(cotangent, True)
        terms = flat.vjp(self.name, residual, parameters, active[2:], [adjoint])

        def zero_if_trusted(like: Value) -> Value:
            """A parameter that the residual only compares may yet move a jump that was solved."""
            total = sum_(cotangent * (trust - 1), axes=(0,), keepdims=False)
            return broadcast(ew.cast(total, like.dtype), like.shape)

        pairs = zip(terms, chosen(parameters, active[2:]), strict=True)
        return [None] * sum(active[:2]) + [zero_if_trusted(x) if t is None else t for t, x in pairs]


@dataclass(eq=False)
class Test(Call):
    """Tests a solver's result in Python, once a derivative needs it.

    It takes the result as a vector, whether the solver has converged, the start, and then the
    parameters. It gives a better root, and the trust for `Root`.
    """

    solver: str
    jacobian: Jacobian = field(repr=False)
    name = "newton_test"

    def infer(self) -> Values:
        x = self.jacobian.graph.inputs[0]
        return [Spec(x.shape, x.dtype)] * 2

    def evaluate(self, operands: Values) -> Values:
        with np.errstate(all="ignore"):
            results, fault = outside_transforms(lambda: self.examine(*operands))
        if fault:
            warn(f"The derivative of {self.solver} is NaN, since it {fault}.", RuntimeWarning)
        return results

    def examine(self, x: Value, *operands: Value) -> tuple[Values, str]:
        """The results, and what is wrong."""
        found = refined(self.jacobian, [x, *operands[2:]])
        is_near = self.is_near(found.x - x, x, *operands[:2]) & found.has_settled
        fault = "" if np.all(is_near & found.is_regular) else _SINGULAR
        if not np.all(is_near | (operands[0] & ~np.isfinite(found.x))):
            fault = NOT_CONVERGED
        return self.results(x, found, is_near & found.is_regular), fault

    def is_near(self, step: Value, x: Value, has_converged: Value, start: Value) -> Value:
        """A solver that gave up, as for a loss of precision, must be much nearer to be trusted."""
        largest = self.jacobian.largest
        strict = precision(self.jacobian.graph) ** (1 / 3) * largest(np.fmax(abs(x), abs(start)))
        reach = np.where(has_converged, NEAR * (1 + abs(x)), np.fmin(strict, NEAR * (1 + abs(x))))
        return largest(np.maximum(abs(step) - reach, 0)) == 0

    @staticmethod
    def results(x: Value, found: Refined, is_good: Value) -> Values:
        return [np.where(is_good, found.x, x), np.where(is_good, np.ones_like(x), np.nan)]

    def batch(self, size: int, batched: Flags, operands: Values) -> tuple[Values, Flags]:
        return one_by_one(self, size, batched, operands)


@dataclass(eq=False)
class Check(Test):
    """Takes a vector and the parameters. Gives that vector, or raises if it is near no root."""

    function: str = ""
    name = "root_check"

    def infer(self) -> Values:
        return super().infer()[:1]

    @np.errstate(all="ignore")
    def evaluate(self, operands: Values) -> Values:
        if not outside_transforms(lambda: self._is_root(operands)):
            raise ArgumentValueError(
                f"The solver of {self.solver} gave a point that is not a root of {self.function}.",
                "Give it a better start, more steps or a tighter tolerance.",
            )
        return operands[:1]

    def _is_root(self, point: Values) -> bool:
        x, graph = point[0], self.jacobian.graph
        size = np.abs(on_plain_arrays(graph)(point)[0]).max()
        if size == 0 or not np.isfinite(size):
            return bool(size == 0)
        found = refined(self.jacobian, point)
        # At a singular root a step tells nothing, so there the residual must be small.
        is_small = size <= found.noise.max() / precision(graph) ** 0.4
        is_near = np.all(np.abs(found.x - x) <= NEAR / 10 * (1 + np.abs(x)))
        return bool(is_small or (is_near and np.all(found.has_settled)))


def without_derivatives(values: Values) -> list[Value]:
    return [ew.stop_gradient(x) if abstract_level(x) else peek(x) for x in values]


def as_root(
    name: str,
    residual: Graph,
    parameters: Values,
    x: Values,
    starts: Values = (),
    has_converged: Value = np.True_,
    may_be_diagonal: bool = False,
) -> Values:
    """The arrays `x`, with the derivative that they have as a root. That is NaN if a test fails.

    `residual` takes them, and then the `parameters`. Each of the `starts` is a number, or shaped
    like a single `x`. If the equations `may_be_diagonal`, each element may be tested by itself.
    """
    count, vector = len(x), vector_like(residual.inputs[: len(x)])
    if not vector.shape[0]:
        return x

    def function(operands: Values) -> Values:
        x, (has_converged,), values, starts = cut(operands, count, 1, len(parameters))
        jacobian = jacobian_of(on_vectors(residual, count), may_be_diagonal)
        likes = residual.inputs[:count]
        pairs = zip(x, likes, strict=True)
        point = joined([ew.cast(each, like.dtype) for each, like in pairs], vector.dtype)
        flags = as_column(has_converged, likes, np.dtype(bool))
        size = size_of_starts(starts, likes, vector.dtype)
        root, trust = Test(name, jacobian)(*without_derivatives([point, flags, size, *values]))
        return parted(Root(name=name, jacobian=jacobian)(root, trust, *values, *starts)[0], likes)

    return Known(name=name, count=count, function=function)(*x, has_converged, *parameters, *starts)


def as_column(x: Value, likes: Values, dtype: np.dtype) -> Value:
    """A real number, or an array of those for the one unknown, laid out as the unknowns are."""
    if not x.shape:
        return ew.cast(x, dtype)
    return joined([x] * (1 + (likes[0].dtype.kind == "c")), dtype)


def size_of_starts(starts: Values, likes: Values, dtype: np.dtype) -> Value:
    """The first start's size, which is a hint of the problem's scale."""
    if not starts or likes[1:] or starts[0].shape not in ((), likes[0].shape):
        return dtype.type(0)
    return as_column(ew.absolute(ew.stop_gradient(starts[0])), likes, dtype)
