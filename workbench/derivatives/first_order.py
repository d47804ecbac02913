"""gradient, jacobian and derivative, at a point."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError
from workbench.core.interpreter import name_of
from workbench.core.trees import Tree, flatten
from workbench.derivatives import switch
from workbench.derivatives.backends import Arguments, Backend
from workbench.derivatives.built_in import REVERSE, AutoReverse
from workbench.derivatives.params import Explicit, Grads, Param, Params
from workbench.derivatives.results import PerArgument, ValueAndGrad
from workbench.derivatives.running import MISSING, Work, require_point, run
from workbench.derivatives.shadows import Shadows
from workbench.numpy._traced import Traced
from workbench.transforms.calling import Function, Point, call, mark_transform
from workbench.transforms.flat_tree import is_differentiable
from workbench.transforms.grad import require_scalar
from workbench.transforms.jacobians import as_tree


def is_number(x: Any) -> bool:
    """Whether `x` is a number, as opposed to an array, even a 0-d one."""
    return (
        x.is_scalar
        if type(x) is Traced
        else isinstance(x, int | float | np.number) and type(x) is not bool
    )


def named_like(f: Function, changed: Function) -> Function:
    """`changed` under the name and signature of `f`, for messages and tapes."""
    mark_transform(changed, "", f).__name__ = name_of(f)
    return changed


def _switched(name: str, f: Function, args: Arguments, has_aux: bool) -> tuple[Any, ...]:
    point = Point.whole(f, args)
    recorded = switch.Recorded(
        name, point, has_aux, lambda y: require_scalar(name, f, y) if has_aux else None
    )
    jacobians = as_tree([recorded.jacobians], point, recorded.result, range(len(args)))
    return (
        recorded.result.value(recorded.primal),
        *recorded.result.extras(recorded.primal),
        jacobians,
    )


def _switches(backend: Backend) -> bool:
    return type(backend) is AutoReverse and switch.applies()


def _gradient_of(name: str, backend: Backend, f: Function, args: Arguments) -> tuple[Any, ...]:
    if _switches(backend):
        return _switched(name, f, args, has_aux=True)
    return backend._gradient(name, f, args)


def without_aux(f: Function) -> Function:
    return named_like(f, lambda *args: (call(f, args, {}), None))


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
    def one_array(*args: Any) -> Any:
        y = call(f, args, {})
        if not is_differentiable(y):
            raise ArgumentTypeError(
                f"jacobian needs an array or a number, but {name_of(f)} returned a "
                f"{getattr(y, 'dtype', type(y).__name__)}.",
                "Join the parts with np.stack, or use wb.jacrev for a tree.",
            )
        return y

    g = named_like(f, one_array)
    value, blocks = (
        _switched("jacobian", g, args, False) if _switches(backend) else backend._jacobian(g, args)
    )
    rows = np.size(value)
    leaves, structure = flatten(args)
    matrices = [
        block
        if block is None
        else np.reshape(block, (rows,) if is_number(x) else (rows, np.size(x)))
        for x, block in zip(leaves, structure.flatten_up_to(blocks), strict=True)
    ]
    return value, structure.unflatten(matrices)


def _takes_nothing(f: Function) -> bool:
    return inspect.isfunction(f) and not inspect.signature(f).parameters


def _at(
    work: Work, name: str, transform: str, backend: Backend, f: Function, args: Arguments
) -> ValueAndGrad:
    require_point(name, f, args, transform)
    if (
        isinstance(args[0], list | tuple)
        and args[0]
        and isinstance(args[0][0], Param)
        and _takes_nothing(f)
    ):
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


def _into_shadows(
    work: Work, name: str, transform: str, backend: Backend, f: Function, shadows: Shadows
) -> ValueAndGrad:
    value, gradients = _at(work, name, transform, backend, f, shadows.args)
    if isinstance(gradients, Grads):
        return ValueAndGrad(value, gradients)
    return ValueAndGrad(value, PerArgument(shadows.stored(gradients)))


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
    return _into_shadows(_gradient, "gradient", "wb.grad(f)", backend, f, Shadows(args, zero)).grad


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
    shadows = Shadows(args, zero)
    return _into_shadows(_withgradient, "withgradient", "wb.value_and_grad(f)", backend, f, shadows)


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
    return _at(_jacobian, "jacobian", "wb.jacrev(f) or wb.jacfwd(f)", backend, f, args).grad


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
    return _at(_jacobian, "withjacobian", "wb.jacrev(f) or wb.jacfwd(f)", backend, f, args)


def _derivative(backend: Backend, f: Function, args: Arguments) -> Tree:
    return backend._tangent(f, args, (1.0,))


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
