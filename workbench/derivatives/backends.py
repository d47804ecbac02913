"""The base of all backends, which works out every derivative from any one of three methods."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError
from workbench.core.trees import Tree
from workbench.derivatives.flat import FlatFunction, fitted, one_each
from workbench.numpy._convert import unbox
from workbench.numpy._traced import Array
from workbench.transforms.calling import Function
from workbench.transforms.chunks import check_fits, size_of
from workbench.transforms.grad import require_scalar
from workbench.transforms.jacobians import as_tree

Arguments = tuple[Tree, ...]
_METHODS = ("value_and_pullback_function", "pushforward_function", "jacobian")


def _unit(like: Any, place: int) -> Array:
    unit = np.zeros(like.shape, like.dtype)
    unit.flat[place] = 1
    return unit[()]


def _rows(rows: Sequence[Array], width: int) -> Array:
    return np.stack([np.ravel(row) for row in rows]) if rows else np.zeros((0, width))


class Backend:
    """The base of all backends: subclass it to compute derivatives in a way of your own.

    Define just one of the three methods, and every call that takes ``backend=`` works. The method
    is given a function of float arrays or numbers that returns one; trees, integers and other
    leaves are dealt with for it.

    - ``pushforward_function(self, f, *args)`` returns a function from a tuple of tangents to the
      tangent of the result.
    - ``value_and_pullback_function(self, f, *args)`` returns the value, and a function from a
      cotangent to a tuple with one for each argument.
    - ``jacobian(self, f, *args)`` returns a tuple with a ``(y.size, a.size)`` matrix for each.

    To take over the gradients of training, define ``compute_gradients(self, objective, data, ts)``.
    `wb.compute_gradients`, `wb.single_train_step` and `wb.fit` then call it once for each step.
    It returns ``(grads, loss, stats, ts)``, of which `ts` is read for its states alone, and it must
    not write into its arguments. A backend that defines no other method serves only for training.

    Examples
    --------
    >>> class Secant(wb.Backend):
    ...     def pushforward_function(self, f, *args):
    ...         def at(ts, h):
    ...             return f(*(a + h * t for a, t in zip(args, ts)))
    ...
    ...         return lambda ts: (at(ts, 1e-6) - at(ts, -1e-6)) / 2e-6
    >>> (slope,) = wb.gradient(np.sin, 0.0, backend=Secant())
    >>> print(f"{slope:.6f}")
    1.000000
    >>> class Signs(wb.Backend):
    ...     def compute_gradients(self, objective, data, ts):
    ...         grads, *rest = wb.compute_gradients(wb.AutoReverse(), objective, data, ts)
    ...         return wb.tree_map(np.sign, grads), *rest
    >>> def objective(model, ps, st, data):
    ...     return ps**2, st, {}
    >>> ts = wb.TrainState(None, 8.0, {}, wb.optim.Descent(0.5))
    >>> wb.single_train_step(Signs(), objective, None, ts)[3].parameters
    7.5
    """

    compile: bool = False
    device: str = "cpu"

    def value_and_pullback_function(self, f: Function, *args: Tree) -> tuple[Tree, Function]:
        """Give ``f(*args)``, and the function from a cotangent to a tuple of the arguments'."""
        from workbench.derivatives import products

        return products.value_and_pullback_function(f, *args, backend=self)

    def pushforward_function(self, f: Function, *args: Tree) -> Function:
        """Give the function from a tuple of tangents to the tangent of ``f(*args)``."""
        from workbench.derivatives import products

        return products.pushforward_function(f, *args, backend=self)

    def jacobian(self, f: Function, *args: Tree) -> tuple[Tree, ...]:
        """Give a tuple with a ``(y.size, a.size)`` matrix for each argument `a`."""
        from workbench.derivatives import first_order

        return first_order.jacobian(f, *args, backend=self)

    #: Left to subclasses. It is only declared, since the training package lies above this one.
    compute_gradients: Callable[..., tuple[Tree, Array, Tree, Any]]

    @property
    def _takes_over_training(self) -> bool:
        return hasattr(self, "compute_gradients")

    # The calls at a point go through the methods below, which take trees as transforms do.

    def _check(self) -> None:
        if not any(map(self._defines, _METHODS)):
            raise ArgumentTypeError(
                f"The backend {type(self).__name__} defines no way to differentiate.",
                f"Give it one of the methods {', '.join(_METHODS)}.",
            )

    def _defines(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Backend, method)

    def _second_order(self) -> tuple[Backend, Backend]:
        """The backends for the outer and the inner derivative."""
        return self, self

    def _uncompiled(self) -> Backend:
        return self

    def _matrices(self, g: FlatFunction) -> list[Array]:
        """For each of the flat arguments, the Jacobian as a matrix."""
        xs, y = g.point.values, g.y
        check_fits(size_of([y]), xs)
        if not xs:
            return []
        if self._defines("jacobian"):
            given = one_each(self.jacobian(g, *g.xs), xs, self)
            return [
                fitted(j, (size_of([y]), size_of([x])), self)
                for j, x in zip(given, xs, strict=True)
            ]
        wide = size_of([y]) <= size_of(xs) or not self._defines("pushforward_function")
        if self._defines("value_and_pullback_function") and wide:
            pull = self._flat_pullback(g)
            rows = [pull(_unit(y, i)) for i in range(size_of([y]))]
            return [_rows([row[k] for row in rows], size_of([x])) for k, x in enumerate(xs)]
        push, zeros = self._flat_pushforward(g), [np.zeros(x.shape, x.dtype)[()] for x in xs]
        return [
            _rows(
                [push([*zeros[:k], _unit(x, i), *zeros[k + 1 :]]) for i in range(size_of([x]))],
                size_of([y]),
            ).T
            for k, x in enumerate(xs)
        ]

    def _flat_pushforward(self, g: FlatFunction) -> Callable[[Sequence[Array]], Array]:
        if self._defines("pushforward_function") and g.xs:
            push = self.pushforward_function(g, *g.xs)
            return lambda tangents: fitted(push(tuple(tangents)), g.y.shape, self)
        matrices = self._matrices(g)
        return lambda tangents: np.reshape(
            sum(
                (j @ np.ravel(t) for j, t in zip(matrices, tangents, strict=True)),
                np.zeros(size_of([g.y])),
            ),
            g.y.shape,
        )

    def _flat_pullback(self, g: FlatFunction) -> Callable[[Array], Sequence[Array]]:
        xs = g.point.values
        if self._defines("value_and_pullback_function") and xs:
            _, pull = self.value_and_pullback_function(g, *g.xs)
            return lambda cotangent: [
                fitted(term, x.shape, self)
                for term, x in zip(one_each(pull(cotangent), xs, self), xs, strict=True)
            ]
        matrices = self._matrices(g)
        return lambda cotangent: [
            np.reshape(np.ravel(cotangent) @ j, x.shape) for j, x in zip(matrices, xs, strict=True)
        ]

    def _pushforward(self, f: Function, args: Arguments) -> tuple[Tree, Function]:
        g = FlatFunction(f, args)
        push = g.guarded(self._flat_pushforward(g))
        return g.value(), lambda tangents: g.tangent(push(g.flat_tangents(tangents)))

    def _tangent(self, f: Function, args: Arguments, tangents: Arguments) -> Tree:
        """One pushforward."""
        return self._pushforward(f, args)[1](tangents)

    def _pullback(self, f: Function, args: Arguments) -> tuple[Tree, Function]:
        g = FlatFunction(f, args)
        pull = g.guarded(self._flat_pullback(g))
        return g.value(), lambda cotangent: g.cotangents(pull(g.flat_cotangent(cotangent)))

    def _gradient(self, name: str, f: Function, args: Arguments) -> tuple[Tree, Tree, Arguments]:
        """The value, the aux and the gradients of a function that returns (number, aux)."""
        g = FlatFunction(f, args, has_aux=True)
        require_scalar(name, f, g.result)
        gradients = g.cotangents(self._flat_pullback(g)(_unit(g.y, 0)))
        return g.value(), *g.result.extras(lambda value: value), gradients

    def _jacobian(self, f: Function, args: Arguments) -> tuple[Tree, Tree]:
        """The value of a function that returns one array, and its Jacobians as in `jacrev`."""
        g = FlatFunction(f, args)
        blocks = [[unbox(matrix) for matrix in self._matrices(g)]]
        return g.value(), as_tree(blocks, g.point, g.result, range(len(args)))

    def _value_and_grad(self, f: Function) -> Function:
        """Like ``value_and_grad(f, has_aux=True)``, and never compiled by itself."""

        def value_and_gradient(x: Tree, *rest: Any) -> Any:
            of_first = functools.wraps(f)(lambda x: f(x, *rest))
            value, aux, (gradient,) = self._uncompiled()._gradient("A train step", of_first, (x,))
            return (value, aux), gradient

        return value_and_gradient


def checked(backend: Any) -> Backend:
    if not isinstance(backend, Backend):
        found = f"the class {backend.__name__}" if isinstance(backend, type) else repr(backend)
        raise ArgumentTypeError(
            f"The backend is {found}.", "Give an instance, such as wb.AutoReverse()."
        )
    backend._check()
    return backend
