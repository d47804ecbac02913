"""custom_root: the implicit derivative for a solver of the user's."""

from __future__ import annotations

from collections.abc import Callable

from workbench.core.boundary import boundary
from workbench.core.errors import ShapeError
from workbench.core.interpreter import inside_transform, name_of
from workbench.core.trees import Tree
from workbench.implicit.closure import Closure, run_solver
from workbench.implicit.jacobian import jacobian_of
from workbench.implicit.root import Check, as_root, without_derivatives
from workbench.implicit.system import joined, on_vectors, parted, vector_like
from workbench.ops.elementwise import cast
from workbench.transforms.callback import callback
from workbench.transforms.calling import Function, check_function
from workbench.transforms.chunks import as_reals, size_of
from workbench.transforms.flat_tree import FlatTree, float_dtype, is_differentiable


@boundary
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
    x0 = start.as_result(cast(x, float_dtype(x)) for x in start.values)
    closure = Closure("custom_root", residual, x0)
    if closure.error:
        raise closure.error
    like = start.with_only(FlatTree(x0, is_differentiable).values)

    def checked(function: Function, x0: Tree) -> Tree:
        return callback(solve, like, function, x0)

    found = (
        run_solver(checked, like, [closure], x0) if inside_transform() else checked(residual, x0)
    )
    x = FlatTree(found, is_differentiable).values
    graph, captured, _ = closure.at(x)
    unknowns, equations = size_of(as_reals(x)), size_of(as_reals(graph.outputs))
    if equations != unknowns:
        raise ShapeError(
            f"{name_of(residual)} gave {equations} real numbers for {unknowns} unknowns.",
            "Give one equation for each unknown.",
        )
    if unknowns:
        check = Check("custom_root", jacobian_of(on_vectors(graph, len(x))), name_of(residual))
        point = [joined(x, vector_like(x).dtype), *without_derivatives(captured)]
        x = [*as_root("custom_root", graph, captured, parted(check(*point)[0], x), start.values)]
    return start.as_result(x)
