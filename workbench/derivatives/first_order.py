"""First derivatives at a point: `gradient`, `jacobian` and `derivative`."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import numpy as np

from workbench.core.boundary import boundary
from workbench.core.errors import ArgumentTypeError
from workbench.core.trees import Tree
from workbench.derivatives import switch
from workbench.derivatives.arguments import MISSING, named_like, require_point, without_aux
from workbench.derivatives.backends import Arguments, Backend, Work, jacobian_matrices, run
from workbench.derivatives.built_in import REVERSE, AutoReverse, value_and_jacobians
from workbench.derivatives.params import Explicit, Grads, Param, Params
from workbench.derivatives.results import PerArgument, ValueAndGrad
from workbench.derivatives.shadows import Shadows
from workbench.transforms.calling import Function, Point, call
from workbench.transforms.flat_tree import is_differentiable

_JACOBIAN_TRANSFORMS = "wb.jacrev(f) or wb.jacfwd(f)"


def _switched(name: str, f: Function, args: Arguments, is_gradient: bool = False) -> Any:
    point = Point.whole(f, args)
    return value_and_jacobians(point, switch.by_rows(name, point, is_gradient))


def _uses_switch(backend: Backend) -> bool:
    return type(backend) is AutoReverse and switch.applies()


def _gradient_of(name: str, backend: Backend, f: Function, args: Arguments) -> tuple[Any, ...]:
    if _uses_switch(backend):
        return _switched(name, f, args, is_gradient=True)
    return backend._gradient(name, f, args)


def _gradient(backend: Backend, f: Function, args: Arguments) -> tuple[Any, Arguments]:
    return None, _gradient_of("gradient", backend, without_aux(f), args)[2]


def _withgradient(backend: Backend, f: Function, args: Arguments) -> tuple[Any, Arguments]:
    def loss_and_all(*args: Any) -> tuple[Any, Any]:
        returned = call(f, args, {})
        return returned[0] if isinstance(returned, tuple) and returned else returned, returned

    _, returned, gradients = _gradient_of(
        "withgradient", backend, named_like(f, loss_and_all), args
    )
    return returned, gradients


def _jacobian(backend: Backend, f: Function, args: Arguments) -> tuple[Any, Arguments]:
    switched = functools.partial(_switched, "jacobian")
    return jacobian_matrices(switched if _uses_switch(backend) else backend._jacobian, f, args)


def _differentiate(
    work: Work, name: str, transform: str, backend: Backend, f: Function, args: Arguments
) -> ValueAndGrad:
    """Check the arguments of the call `name`, and run `work` on them or on their `Params`."""
    require_point(name, f, args, transform)
    is_list = isinstance(args[0], list | tuple) and args[0] and isinstance(args[0][0], Param)
    if is_list and inspect.isfunction(f) and not inspect.signature(f).parameters:
        raise ArgumentTypeError(
            f"{name} got a list of Param.", f"Write wb.{name}(f, wb.Params([p, q]))."
        )
    if not any(isinstance(x, Params) for x in args):
        value, derivatives = run(work, backend, f, args)
        return ValueAndGrad(value, PerArgument(derivatives))
    if len(args) > 1:
        raise ArgumentTypeError(
            f"{name} got Params among other arguments.", f"Write wb.{name}(lambda: f(x), params)."
        )
    (params,) = args
    value, derivatives = run(work, backend, Explicit(f, params), tuple(p.value for p in params))
    return ValueAndGrad(value, Grads(params, derivatives))


@boundary
def gradient(f: Function, *args: Tree, backend: Backend = REVERSE, zero: bool = True) -> Any:
    """Give the gradient of `f`, which returns one number, in each of its arguments.

    Parameters
    ----------
    f : callable
    *args : trees
        The point. Wrap data in `Const` to leave it out. For a `Duplicated`, `f` gets its
        ``.val``, and the gradient is also stored in its ``.dval``.
    backend : Backend
        How to differentiate, such as ``wb.AutoForward()`` or ``wb.AutoReverse(compile=True)``.
    zero : bool
        If False, the gradient is added to what is in ``.dval``, and the sum is returned.

    Returns
    -------
    tuple or Grads
        One gradient for each argument, with its structure. If the one argument is a `Params`,
        `f` takes none, and the gradients are looked up by `Param`.

    Examples
    --------
    >>> wb.gradient(lambda x, y: x * y, 2.0, 5.0)
    (np.float64(5.0), np.float64(2.0))
    """
    shadows = Shadows(args, zero)
    _, gradients = _differentiate(_gradient, "gradient", "wb.grad(f)", backend, f, shadows.args)
    return shadows.stored(gradients)


@boundary
def withgradient(
    f: Function, *args: Tree, backend: Backend = REVERSE, zero: bool = True
) -> ValueAndGrad:
    """Like `gradient`, but give ``(val, grad)``. `f` may return a tuple with the loss first.

    Returns
    -------
    ValueAndGrad
        `val` is all that `f` returned, and `grad` is what `gradient` gives.

    Examples
    --------
    >>> wb.withgradient(lambda x: (x**2, "aux"), 3.0)
    ValueAndGrad(val=(np.float64(9.0), 'aux'), grad=(np.float64(6.0),))
    """
    shadows, transform = Shadows(args, zero), "wb.value_and_grad(f)"
    val, grad = _differentiate(_withgradient, "withgradient", transform, backend, f, shadows.args)
    return ValueAndGrad(val, shadows.stored(grad))


@boundary
def jacobian(f: Function, *args: Tree, backend: Backend = REVERSE) -> Any:
    """Give the Jacobian of `f`, which returns an array or a number, in each of its arguments.

    Parameters
    ----------
    f : callable
    *args : trees
        The point. Wrap data in `Const` to leave it out.
    backend : Backend
        The default goes row by row. With more outputs than inputs, ``wb.AutoForward()`` is faster.

    Returns
    -------
    tuple or Grads
        For an array a ``(y.size, a.size)`` matrix, in C order; for a number ``(y.size,)``; for a
        tree a tree of these; and otherwise None.

    Examples
    --------
    >>> wb.jacobian(lambda a, s: s * a**2, np.array([1.0, 3.0]), 1.0)
    (array([[2., 0.],
            [0., 6.]]), array([1., 9.]))
    """
    return _differentiate(_jacobian, "jacobian", _JACOBIAN_TRANSFORMS, backend, f, args).grad


@boundary
def withjacobian(f: Function, *args: Tree, backend: Backend = REVERSE) -> ValueAndGrad:
    """Like `jacobian`, but give ``(val, grad)``. The value keeps its shape.

    Returns
    -------
    ValueAndGrad
        `grad` is what `jacobian` gives.

    Examples
    --------
    >>> wb.withjacobian(np.cumsum, np.ones(2)).val
    array([1., 2.])
    """
    return _differentiate(_jacobian, "withjacobian", _JACOBIAN_TRANSFORMS, backend, f, args)


def _derivative(backend: Backend, f: Function, args: Arguments) -> Tree:
    return backend._tangent(f, args, (1.0,))


@boundary
def derivative(f: Function, x: Any = MISSING, *, backend: Backend = REVERSE) -> Tree:
    """Give the derivative of `f` at the number `x`, shaped like the result of `f`.

    Examples
    --------
    >>> wb.derivative(lambda t: np.stack([t, t**2]), 3.0)
    array([1., 6.])
    """
    require_point("derivative", f, (x,), "wb.grad(f) or wb.jacfwd(f)")
    if not is_differentiable(x) or np.ndim(x):
        raise ArgumentTypeError(
            f"derivative needs a number, but got a {type(x).__name__}.",
            "Use wb.gradient or wb.jacobian.",
        )
    return run(_derivative, backend, f, (x,))
