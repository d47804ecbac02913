"""Pushforward and pullback functions at a point."""

from __future__ import annotations

from workbench.core.boundary import boundary
from workbench.core.trees import Tree
from workbench.derivatives.backends import Backend, value_and_pullback, value_and_pushforward
from workbench.derivatives.built_in import REVERSE
from workbench.transforms.calling import Function


@boundary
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
    return value_and_pushforward(backend, f, args)


@boundary
def pushforward_function(f: Function, *args: Tree, backend: Backend = REVERSE) -> Function:
    """Give the function from a tuple of tangents to the tangent of ``f(*args)``.

    Examples
    --------
    >>> wb.pushforward_function(np.square, np.array([1.0, 3.0]))((np.ones(2),))
    array([2., 6.])
    """
    return value_and_pushforward_function(f, *args, backend=backend)[1]


@boundary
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
    return value_and_pullback(backend, f, args)


@boundary
def pullback_function(f: Function, *args: Tree, backend: Backend = REVERSE) -> Function:
    """Give the function from a cotangent, bare or in a 1-tuple, to a tuple of the arguments'.

    It can be called any number of times.

    Examples
    --------
    >>> wb.pullback_function(np.square, np.array([1.0, 3.0]))(np.ones(2))
    (array([2., 6.]),)
    """
    return value_and_pullback_function(f, *args, backend=backend)[1]
