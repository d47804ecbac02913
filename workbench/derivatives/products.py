"""Pushforward and pullback functions at a point."""

from __future__ import annotations

from workbench.core.errors import ArgumentTypeError
from workbench.core.trees import Tree
from workbench.derivatives.backends import Backend, checked
from workbench.derivatives.built_in import REVERSE
from workbench.derivatives.results import PerArgument
from workbench.derivatives.running import require_point
from workbench.transforms.calling import Function


def value_and_pushforward_function(
    f: Function, *args: Tree, backend: Backend = REVERSE
) -> tuple[Tree, Function]:
    """Give ``f(*args)``, and the function from a tuple of tangents to the result's tangent.

    Examples
    --------
    >>> value, push = wb.value_and_pushforward_function(lambda x, y: x * y, 2.0, 5.0)
    >>> value, push((1.0, 0.0))
    (np.float64(10.0), np.float64(5.0))
    """
    require_point("pushforward_function", f, args, "wb.jvp(f, primals, tangents) or wb.jacfwd(f)")
    value, push = checked(backend)._pushforward(f, args)
    count = len(args)

    def pushforward(tangents: tuple[Tree, ...]) -> Tree:
        if not isinstance(tangents, tuple | list) or len(tangents) != count:
            raise ArgumentTypeError(
                f"The pushforward takes a tuple of {count}, one tangent for each argument.",
                "For one argument write pushforward((v,)).",
            )
        return push(tuple(tangents))

    return value, pushforward


def pushforward_function(f: Function, *args: Tree, backend: Backend = REVERSE) -> Function:
    """Give the function from a tuple of tangents to the tangent of ``f(*args)``.

    Examples
    --------
    >>> wb.pushforward_function(np.square, np.array([1.0, 3.0]))((np.ones(2),))
    array([2., 6.])
    """
    return value_and_pushforward_function(f, *args, backend=backend)[1]


def _depth(tree: Tree) -> int:
    """How many 1-tuples are wrapped around a tree."""
    return 1 + _depth(tree[0]) if isinstance(tree, tuple) and len(tree) == 1 else 0


def value_and_pullback_function(
    f: Function, *args: Tree, backend: Backend = REVERSE
) -> tuple[Tree, Function]:
    """Give ``f(*args)``, and the function from a cotangent to a tuple of the arguments'.

    Examples
    --------
    >>> value, pull = wb.value_and_pullback_function(lambda x, y: x * y, 2.0, 5.0)
    >>> value, pull(1.0)
    (np.float64(10.0), (np.float64(5.0), np.float64(2.0)))
    """
    require_point("pullback_function", f, args, "wb.vjp(f, *primals) or wb.jacrev(f)")
    value, pull = checked(backend)._pullback(f, args)
    depth = _depth(value)

    def pullback(cotangent: Tree) -> PerArgument:
        return PerArgument(pull(cotangent[0] if _depth(cotangent) > depth else cotangent))

    return value, pullback


def pullback_function(f: Function, *args: Tree, backend: Backend = REVERSE) -> Function:
    """Give the function from a cotangent, bare or in a 1-tuple, to a tuple of the arguments'.

    It can be called any number of times.

    Examples
    --------
    >>> wb.pullback_function(np.square, np.array([1.0, 3.0]))(np.ones(2))
    (array([2., 6.]),)
    """
    return value_and_pullback_function(f, *args, backend=backend)[1]
