"""custom_root: the derivative of a root, by the implicit function theorem.

If r(x, θ) = 0 for all θ nearby, then J dx + ∂r/∂θ dθ = 0, where J is ∂r/∂x. So a derivative of the
root is one linear solve, however the root was found. That rule reads the root through `Root` again,
which makes it hold to any order.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from workbench.ad import flat
from workbench.core.call import Call, Pullback
from workbench.core.errors import ShapeError
from workbench.core.flags import Flags, chosen, flagged
from workbench.core.graph import Graph
from workbench.core.interpreter import inside_transform, name_of
from workbench.core.recording import Recording
from workbench.core.trees import Tree, tree_map
from workbench.core.values import Spec, Value, Values, is_complex
from workbench.implicit.closure import Closure, run_solver, traced_at
from workbench.implicit.linear import solver_at
from workbench.implicit.newton import newton_step
from workbench.numpy._checks import raise_if_any
from workbench.numpy._convert import unbox, unbox_as
from workbench.numpy._traced import Array, Traced
from workbench.ops import elementwise as ew
from workbench.ops.shape import broadcast
from workbench.transforms.callback import callback
from workbench.transforms.calling import Function, check_function
from workbench.transforms.flat_tree import (
    FlatTree,
    float_dtype,
    is_differentiable,
    is_writable,
    to_result,
)
from workbench.transforms.grad import stop_gradient
from workbench.transforms.ravel import ravel


@dataclass(eq=False)
class Root(Call):
    """A root that has been found. It gives its first operand, with the implicit derivative.

    The second operand is 1, or NaN if there is no derivative. The rest are the parameters θ.
    """

    #: From the root, as a vector, and θ to a vector of the same size.
    residual: Graph
    #: Whether `newton_step` has tested the root. That waits until a derivative is taken.
    is_tested: bool = False
    #: For each `vmap` around it, from the outermost in: its size, and which operands it maps.
    batches: tuple[tuple[int, Flags], ...] = ()
    name = "custom_root"
    is_self_contained = True

    def evaluate(self, operands: Values) -> Values:
        return operands[:1]

    def infer(self) -> Values:
        (x, *_), sizes = self.residual.inputs, tuple(size for size, _ in self.batches)
        return [Spec(sizes + x.shape, x.dtype)]

    def inlined(self) -> Graph:
        x, *rest = self.residual.inputs
        likes = [x, Spec((), x.dtype), *rest]
        for size, batched in reversed(self.batches):
            likes = flat.batch_specs(size, likes, batched)
        return flat.stage(self.name, self.evaluate, likes)

    def dependents(self, flags: Flags, through: object) -> None:
        return None

    def _opened(self, operands: Values) -> Values:
        """The same result from a root that is tested, and has no batch."""
        if self.batches:
            (size, batched), *inner = self.batches
            one = replace(self, batches=tuple(inner))
            return flat.vmap(self.name, lambda xs: one(*xs), size, batched, operands)[0]
        x, trust, *parameters = operands
        step = newton_step(self.residual, [x, *parameters])
        trust = ew.where(ew.bitwise_and(step.is_root, step.is_regular), trust, trust * np.nan)
        (better,) = replace(self, is_tested=True)(step.x, trust, *parameters)
        return [x - (ew.stop_gradient(better) - better)]  # the solver's own number

    def _of_parameters(self, x: Value) -> flat.Flat:
        return lambda parameters: self.residual.replay([x, *parameters])

    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        if self.batches or not self.is_tested:
            return flat.jvp(self.name, self._opened, primals, tangents)
        (x,), (_, trust, *parameters) = self(*primals), primals
        (change,) = flat.jvp(self.name, self._of_parameters(x), parameters, tangents[2:])[1]
        if change is None:
            return [x], [_zero_if_trusted(trust, x)]
        return [x], [-trust * solver_at(self.residual, [x, *parameters])(change, False)]

    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pullback]:
        active = flagged(wanted, len(primals))

        def pullback(operands: Values, cotangents: Values) -> Values:
            if self.batches or not self.is_tested:
                return flat.vjp(self.name, self._opened, operands, active, cotangents)
            (x,), (_, trust, *parameters) = self(*operands), operands
            adjoint = -trust * solver_at(self.residual, [x, *parameters])(*cotangents, True)
            terms = flat.vjp(self.name, self._of_parameters(x), parameters, active[2:], [adjoint])
            pairs = zip(terms, chosen(parameters, active[2:]), strict=True)
            terms = [_zero_if_trusted(trust, like) if t is None else t for t, like in pairs]
            return [*[None] * sum(active[:2]), *terms]

        return self(*primals), [True], primals, pullback

    def batch(self, size: int, batched: Flags, operands: Values) -> tuple[Values, Flags]:
        flags = (True, *batched[1:])
        operands = flat.with_batch_axis(size, operands, batched, flags)
        return replace(self, batches=((size, flags), *self.batches))(*operands), [True]


def _zero_if_trusted(trust: Value, like: Value) -> Value:
    """For a parameter that the residual only compares, which may yet move a jump that is solved."""
    return broadcast(ew.cast(trust - 1, like.dtype), like.shape)


def _as_reals(tree: Tree) -> tuple[Array, Callable[[Array], Tree]]:
    """Like `ravel`, with two real numbers for a complex one."""
    # Arrays that are one object would count as one, so each is copied.
    vector, unravel = ravel(tree_map(lambda x: np.copy(x) if is_writable(x) else x, tree))
    if not is_complex(vector):
        return vector, unravel
    return vector.view(vector.real.dtype), lambda pairs: unravel(pairs.view(vector.dtype))


def implicit_root(
    residual: Function, x: Tree, name: str, *, has_converged: Array = True, raises: bool = False
) -> Tree:
    """`x`, with the derivative that it has as a root of `residual`.

    That is NaN unless the solver `has_converged`, and `x` is near a simple root. If it is near no
    root, this `raises` on request.
    """
    vector, unravel = _as_reals(stop_gradient(x))
    if not vector.size:
        return x
    level, point = Recording(name, residual), FlatTree(vector, is_differentiable)

    def on_vector(vector: Array) -> Array:
        found = _as_reals(residual(unravel(vector)))[0]
        if found.size != vector.size:
            raise ShapeError(
                f"{name_of(residual)} gave {found.size} real numbers for {vector.size} unknowns.",
                "Give one equation for each unknown.",
            )
        return found.astype(vector.dtype)

    graph, captured, _ = traced_at(level, on_vector, point)
    (value,) = point.values
    if raises:
        misses = Traced(ew.logical_not(newton_step(graph, [value, *captured]).is_root))
        what = f"The solver of {name} gave a point that is not a root of {name_of(residual)}."
        fix = "Give it a better start, more steps or a tighter tolerance."
        value = unbox(raise_if_any(misses, Traced(value), what, fix))
    one = value.dtype.type(1)
    trust = ew.where(unbox_as(has_converged, np.dtype(bool)), one, one * np.nan)
    return unravel(to_result(Root(graph)(value, trust, *captured)[0]))


def custom_root(residual: Function, x0: Tree, solve: Callable[[Function, Tree], Tree]) -> Tree:
    """Give ``solve(residual, x0)``, a root of `residual`, with its implicit derivative.

    The root is differentiable in all that `residual` captures, to any order and under every
    transform. The solver's steps are not differentiated, so it may be any code, and may start at
    the root. If it did not find a root, this raises. At a root whose Jacobian is singular, the
    derivative is NaN.

    Parameters
    ----------
    residual : callable
        Takes a tree like `x0`, and gives as many numbers, which are 0 at the root.
    x0 : tree
        The start. It has no effect on the derivative.
    solve : callable
        Gets a residual that takes and gives plain arrays, and the start. It runs in Python, as
        for `callback`, and must capture no traced value.

    Examples
    --------
    >>> import scipy.optimize
    >>> def cube_root(a):
    ...     return wb.custom_root(lambda x: x**3 - a, 1.0, scipy.optimize.newton)
    >>> print(f"{wb.grad(cube_root)(1.0):.6f}, {wb.grad(wb.grad(cube_root))(1.0):.6f}")
    0.333333, -0.222222
    """
    for function in (residual, solve):
        check_function("custom_root", function, "wb.custom_root(residual, x0, solve)")
    start = FlatTree(x0, is_differentiable)
    start.check_leaves("x0")
    x0 = start.as_result(ew.cast(x, float_dtype(x)) for x in start.values)
    if inside_transform():
        x = run_solver(solve, x0, [Closure("custom_root", residual, x0)], x0)
    else:
        x = callback(functools.partial(solve, residual), x0, x0)
    return implicit_root(residual, x, "custom_root", raises=True)
