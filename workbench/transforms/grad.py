"""The differentiating transforms: grad, value_and_grad, jvp and vjp.

Each flattens its arguments into a `Point`, starts a `Forward` or `Reverse` interpreter, and calls
the function on that one's tracers. `grad` then sweeps the tape backward, from a cotangent of 1.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from workbench.ad.differentiation import checked, is_constant, unchecked_if_transposed
from workbench.ad.edge_cases.forward import forward_mode
from workbench.ad.forward import Forward
from workbench.ad.reverse import Reverse
from workbench.core.boundary import Boundary, boundary
from workbench.core.errors import ArgumentTypeError, NonScalarError
from workbench.core.interpreter import name_of
from workbench.core.trees import Const, Tree, outline, tree_map
from workbench.core.values import Value, describe, is_complex
from workbench.numpy._convert import constant, has_traced, is_weak, unbox
from workbench.numpy._subsets import subset_of
from workbench.numpy._traced import box
from workbench.ops import elementwise
from workbench.transforms.around_jit import around_jit
from workbench.transforms.calling import Function, Point, Result, as_positions, mark_transform
from workbench.transforms.flat_tree import check_leaf, float_dtype, is_writable
from workbench.transforms.states import share_cells

Argnums = int | Sequence[int]


def run_forward(
    name: str, point: Point, tangents: Sequence[Value], has_aux: bool, zeros_are_unused: bool = True
) -> tuple[Forward, Result]:
    level = forward_mode(name, point.f)
    tracers = level.seeded(point.values, tangents, zeros_are_unused)
    return level, level.run(lambda: Result(point.call(tracers), has_aux, point.f))


def run_reverse(name: str, point: Point, has_aux: bool) -> tuple[Reverse, Result]:
    level = Reverse(name, point.f)
    tracers = [level.input(value) for value in point.values]
    return level, level.run(lambda: Result(point.call(tracers), has_aux, point.f))


def is_scalar(result: Result) -> bool:
    return result.structure.is_leaf() and len(result.values) == 1 and not result.values[0].shape


def sweep_scalar(level: Reverse, result: Result) -> Sequence[Value | None]:
    """The gradient of a result that must be one number."""
    require_scalar(level.name, level.function, result)
    (loss,) = result.values
    return level.pull_back([loss], [float_dtype(loss).type(1)], release_tape=True)


def require_scalar(name: str, f: object, result: Result) -> None:
    if is_scalar(result):
        if is_complex(result.values[0]):
            raise NonScalarError(
                f"{name} needs a real number, but {name_of(f)} returned a complex one.",
                "Return np.real(y) or np.abs(y) ** 2. For the derivative of a complex result, use "
                "wb.jvp or wb.vjp.",
            )
        return
    if not result.structure.is_leaf():
        found = f"the tree {outline(result.structure)}"
        fix = "Return one number. For more, return (loss, aux) with has_aux=True or withgradient."
    elif result.values:
        found = describe(result.values[0])
        fix = "Reduce it with np.sum or np.mean, or use wb.jacrev for each element's derivative."
    else:
        leaf = result.leaves[0]
        found, fix = describe(leaf) if hasattr(leaf, "dtype") else repr(leaf), "Return a number."
    raise NonScalarError(f"{name} needs a scalar, but {name_of(f)} returned {found}.", fix)


def select(trees: tuple[Tree, ...], argnums: Argnums) -> Tree:
    """One tree for one position, and a tuple of them for a tuple of positions."""
    return trees if isinstance(argnums, Sequence) else trees[0]


def _gradient(
    name: str, f: Function, argnums: Argnums, has_aux: bool, args: Any, kwargs: Any
) -> tuple[Reverse, Result, Tree]:
    point = Point(f, args, kwargs, as_positions(argnums, "argnums"))
    level, result = run_reverse(name, point, has_aux)
    return level, result, select(point.derivatives(sweep_scalar(level, result)), argnums)


@around_jit
def grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Make the function that gives the gradient of `f`, in reverse mode.

    Parameters
    ----------
    f : callable
        Returns one number, or with `has_aux` a pair of that number and anything else.
    argnums : int or tuple of int
        The positions of the arguments to differentiate in. Each may be a tree.
    has_aux : bool
        Whether to return ``(gradient, aux)``.

    Returns
    -------
    callable
        It takes the arguments of `f`. A gradient has its argument's structure and shapes; for a
        tuple of `argnums` it gives a tuple of them.

    Examples
    --------
    >>> wb.grad(lambda x: np.sum(x**2))(np.array([1.0, 2.0]))
    array([2., 4.])
    >>> wb.grad(wb.grad(np.exp))(0.0)
    np.float64(1.0)
    """
    as_positions(argnums, "argnums")

    def gradient_of_f(*args: Any, **kwargs: Any) -> Any:
        with Boundary():
            level, result, gradient = _gradient("grad", f, argnums, has_aux, args, kwargs)
            return (gradient, *result.extras(level.primal)) if has_aux else gradient

    return mark_transform(gradient_of_f, "grad", f)


@around_jit
def value_and_grad(f: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but give ``(value, gradient)``, or ``((value, aux), gradient)``.

    Examples
    --------
    >>> wb.value_and_grad(lambda x: x**3)(2.0)
    (np.float64(8.0), np.float64(12.0))
    """
    as_positions(argnums, "argnums")

    def value_and_gradient_of_f(*args: Any, **kwargs: Any) -> Any:
        with Boundary():
            level, result, gradient = _gradient("value_and_grad", f, argnums, has_aux, args, kwargs)
            value = result.value(level.primal)
            return (value, *result.extras(level.primal)) if has_aux else value, gradient

    return mark_transform(value_and_gradient_of_f, "value_and_grad", f)


@boundary
def jvp(
    f: Function, primals: Sequence[Tree], tangents: Sequence[Tree], has_aux: bool = False
) -> tuple[Any, ...]:
    """Evaluate `f` and its derivative along `tangents`, in forward mode.

    Parameters
    ----------
    f : callable
    primals, tangents : tuple
        The arguments, and a direction for each with the same structure and shapes.
    has_aux : bool
        Whether `f` returns a pair, whose second part is handed on and not differentiated.

    Returns
    -------
    tuple
        ``(value, tangent)``, or with `has_aux` ``(value, tangent, aux)``.

    Examples
    --------
    >>> wb.jvp(lambda x, y: x * y, (2.0, 5.0), (1.0, 0.0))
    (np.float64(10.0), np.float64(5.0))
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise ArgumentTypeError(
            "jvp takes the arguments and their tangents in tuples.", "Write wb.jvp(f, (x,), (v,))."
        )
    point = Point.whole(f, primals)
    directions = point.matching(tuple(tangents), "tangents", "primals")

    def push() -> tuple[Any, ...]:
        level, result = run_forward(
            "jvp", point, directions, has_aux, all(map(is_constant, directions))
        )
        tangent = result.derivatives(checked([level.tangent(value) for value in result.values]))
        return result.value(level.primal), tangent, *result.extras(level.primal)

    return unchecked_if_transposed(directions, push)


@boundary
def vjp(f: Function, *primals: Tree, has_aux: bool = False) -> tuple[Any, ...]:
    """Evaluate `f`, and give its pullback, which can be called any number of times.

    Parameters
    ----------
    f : callable
    *primals : trees
        The arguments.
    has_aux : bool
        Whether `f` returns a pair, whose second part is handed on and not differentiated.

    Returns
    -------
    tuple
        ``(value, pullback)``, or with `has_aux` ``(value, pullback, aux)``. The pullback takes a
        cotangent shaped like the value, and gives a tuple with one cotangent for each argument.

    Examples
    --------
    >>> value, pullback = wb.vjp(lambda x: x**2, np.array([1.0, 3.0]))
    >>> pullback(np.ones(2))
    (array([2., 6.]),)
    """
    point = Point.whole(f, primals)
    level, result = run_reverse("vjp", point, has_aux)

    def pullback(cotangent: Tree) -> tuple[Tree, ...]:
        with Boundary():
            seeds = result.matching(cotangent, "cotangent", "value")
            return point.derivatives(level.pull_back(result.values, seeds, release_tape=False))

    return result.value(level.primal), pullback, *result.extras(level.primal)


def stop_gradient(x: Tree) -> Tree:
    """Give `x`, an array or a tree, as a constant to every differentiation that is running.

    Examples
    --------
    >>> wb.grad(lambda x: x * wb.stop_gradient(x))(3.0)
    np.float64(3.0)
    """

    def stop(leaf: Any) -> Any:
        if type(leaf) is Const:
            return Const(stop_gradient(leaf.value))
        if not has_traced(leaf):
            check_leaf(leaf, lambda: "The argument of stop_gradient", "leave it out")
            return leaf
        if subset_of(leaf):
            return constant(leaf)
        stopped = box(elementwise.stop_gradient(unbox(leaf)), is_weak(leaf))
        return stopped[...] if is_writable(leaf) and not stopped.ndim else stopped

    share_cells(x, stopped := tree_map(stop, x))
    return stopped
