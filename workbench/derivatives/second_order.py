"""Hessians, their diagonals and their products, at a point."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.core.boundary import boundary
from workbench.core.errors import ArgumentTypeError
from workbench.core.trees import Tree
from workbench.core.values import Values
from workbench.derivatives.arguments import (
    MISSING,
    is_number,
    named_like,
    require_point,
    without_aux,
)
from workbench.derivatives.backends import Arguments, Backend, require_real, run
from workbench.derivatives.built_in import REVERSE, Automatic, SecondOrder
from workbench.derivatives.flat import FlatFunction
from workbench.derivatives.results import PerArgument
from workbench.numpy._traced import Array
from workbench.ops.elementwise import cast, is_zero, where
from workbench.ops.reduce import sum_
from workbench.ops.shape import reshaped
from workbench.transforms import chunks
from workbench.transforms.calling import Function, Point
from workbench.transforms.flat_tree import is_differentiable, to_operand
from workbench.transforms.linearized import Linearized


def _gradients(backend: Backend, f: Function, args: Arguments) -> Arguments:
    return backend._gradient("A second derivative", without_aux(f), args)[2]


def _outer_and_gradients(backend: Backend, f: Function) -> tuple[Backend, Function]:
    """The outer backend, and the function it differentiates: the gradients by the inner backend."""
    outer, inner = backend._second_order()
    return outer, named_like(f, lambda *args: run(_gradients, inner, f, args))


def _hessian(backend: Backend, f: Function, args: Arguments) -> Array:
    outer, gradients = _outer_and_gradients(backend, f)
    _, (block,) = outer._jacobian(named_like(f, lambda x: gradients(x)[0]), args)
    (x,) = args
    return block if is_number(x) else np.reshape(block, (np.size(x),) * 2)


def _checked_hessian(name: str, transform: str, f: Function, x: Any, backend: Backend) -> Array:
    require_point(name, f, (x,), transform)
    if not is_differentiable(x):
        raise ArgumentTypeError(
            f"{name} needs an array or a number, but got a {type(x).__name__}.",
            "Make a tree one vector with wb.ravel, or use wb.jacfwd(wb.grad(f)).",
        )
    require_real(name, x)
    like = x if isinstance(x, np.ndarray) and x.dtype != object else to_operand(x)
    chunks.check_fits(chunks.size_of([like]), [like])
    return run(_hessian, backend, f, (x,))


@boundary
def hessian(f: Function, x: Any = MISSING, *, backend: Backend = REVERSE) -> Array:
    """Give the Hessian of `f` as an ``(x.size, x.size)`` matrix, or a number for a number.

    Parameters
    ----------
    f : callable
        Returns one number.
    x : array or number
        The point, whose entries are taken in C order. For a tree, use `ravel` first.
    backend : Backend
        By default it is computed forward over reverse. `SecondOrder` names any other pairing.

    Examples
    --------
    >>> wb.hessian(lambda x: x[0] ** 2 * x[1], np.array([1.0, 2.0]))
    array([[4., 2.],
           [2., 0.]])
    """
    return _checked_hessian("hessian", "wb.jacfwd(wb.grad(f))", f, x, backend)


@boundary
def hessian_reverse(f: Function, x: Any = MISSING) -> Array:
    """Like `hessian`, but computed reverse over reverse.

    Examples
    --------
    >>> wb.hessian_reverse(lambda x: x**3, 2.0)
    np.float64(12.0)
    """
    return _checked_hessian(
        "hessian_reverse", "wb.jacrev(wb.grad(f))", f, x, SecondOrder(REVERSE, REVERSE)
    )


def _hvp(backend: Backend, f: Function, args: Arguments) -> Tree:
    outer, gradients = _outer_and_gradients(backend, f)
    x, v = args
    return outer._tangent(gradients, (x,), (v,))[0]


@boundary
def hvp(f: Function, x: Tree = MISSING, v: Tree = MISSING, *, backend: Backend = REVERSE) -> Tree:
    """Give the Hessian of `f` at `x` times `v`, without forming it.

    Parameters
    ----------
    f : callable
        Returns one number.
    x, v : tree
        The point and the direction. They and the result have one structure and the same shapes.
    backend : Backend
        As for `hessian`.

    Examples
    --------
    >>> wb.hvp(lambda x: np.sum(x**3), np.array([1.0, 2.0]), np.ones(2))
    array([ 6., 12.])
    """
    require_point("hvp", f, (x, v), "wb.jvp(wb.grad(f), (x,), (v,))")
    return run(_hvp, backend, f, (x, v))


def _diagonal_in_chunks(point: Point) -> Values:
    """The diagonal by forward mode, on batches of unit vectors."""
    push = Linearized("diaghessian", point)

    def entry(units: Values) -> Values:
        # Unit vector i gives column i of the Hessian. Keep only its element i.
        pairs = zip(units, push.of_units(units), strict=True)
        kept = (where(is_zero(unit), unit.dtype.type(0), column) for unit, column in pairs)
        return [sum_(x, axes=tuple(range(x.ndim)), keepdims=False) for x in kept]

    entries = push.with_retry(lambda: chunks.on_unit_vectors("diaghessian", entry, point.values))
    return list(map(chunks.rows_in, chunks.spans(point.values), entries))


def _diagonal_by_entries(outer: Backend, gradients: Function, args: Arguments) -> Values:
    """The diagonal for any backend, as one scalar derivative for each entry."""
    g = FlatFunction(gradients, args)

    def entry(k: int, i: int, place: int) -> Array:
        x = g.xs[k]
        chosen = (np.arange(np.size(x)) == i).reshape(np.shape(x))

        def slope(number: Array) -> Array:
            return np.ravel(g(*g.xs[:k], np.where(chosen, number, x), *g.xs[k + 1 :]))[place]

        return outer._tangent(slope, (np.ravel(x)[i],), (1.0,))

    return [
        to_operand([entry(k, i, place) for i, place in enumerate(span)])
        for k, span in enumerate(chunks.spans(g.point.values))
    ]


def _diaghessian(backend: Backend, f: Function, args: Arguments) -> Arguments:
    outer, gradients = _outer_and_gradients(backend, f)
    point = Point.whole(gradients, args)
    if isinstance(outer, Automatic):
        diagonals = _diagonal_in_chunks(point)
    else:
        diagonals = _diagonal_by_entries(outer, gradients, args)
    pairs = zip(diagonals, point.values, strict=True)
    return point.derivatives(reshaped(cast(diagonal, x.dtype), x.shape) for diagonal, x in pairs)


@boundary
def diaghessian(f: Function, *args: Tree, backend: Backend = REVERSE) -> PerArgument:
    """Give the Hessian's diagonal, as a tuple with a part shaped like each argument.

    It takes as long as the whole Hessian, but never holds more than a few of its columns.

    Examples
    --------
    >>> wb.diaghessian(lambda x, s: s**2 * np.sum(x**3), np.array([1.0, 2.0]), 1.0)
    (array([ 6., 12.]), np.float64(18.0))
    """
    require_point("diaghessian", f, args, "wb.jacfwd(wb.grad(f))")
    require_real("diaghessian", args)
    return PerArgument(run(_diaghessian, backend, f, args))
