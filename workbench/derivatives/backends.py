"""`Backend`: a subclass defines pushforwards, pullbacks or Jacobians, and the rest is derived."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.compiler.jit import jit
from workbench.core.boundary import Boundary
from workbench.core.errors import ArgumentTypeError, UnsupportedError
from workbench.core.interpreter import name_of
from workbench.core.trees import Tree, flatten
from workbench.core.values import is_complex
from workbench.derivatives.arguments import is_number, named_like, require_point
from workbench.derivatives.flat import FlatFunction, with_shape, with_shapes
from workbench.derivatives.results import PerArgument
from workbench.numpy._convert import unbox
from workbench.numpy._traced import Array
from workbench.ops.shape import reshaped
from workbench.transforms.calling import Function, call, mark_transform
from workbench.transforms.chunks import as_reals, check_fits, rows_for, size_of, unit_vectors
from workbench.transforms.flat_tree import is_differentiable, to_result
from workbench.transforms.grad import require_scalar
from workbench.transforms.jacobians import as_tree
from workbench.transforms.states import StateCell, stateful_in

Arguments = tuple[Tree, ...]
_METHODS = ("value_and_pullback_function", "pushforward_function", "jacobian")


def _one_hot(like: Any, index: int) -> Array:
    unit = np.zeros(like.shape, like.dtype)
    unit.flat[index] = 1
    return unit[()]


def _stack_rows(rows: Sequence[Array], width: int) -> Array:
    return np.stack([np.ravel(row) for row in rows]) if rows else np.zeros((0, width))


class Backend:
    """The base of all backends: subclass it to compute derivatives in a way of your own.

    Define just one of the three methods, and every call that takes ``backend=`` works. The method
    is given a function of float arrays or numbers that returns one; Workbench converts trees,
    integers and other leaves to that form.

    - ``pushforward_function(self, f, *args)`` returns a function from a tuple of tangents to the
      tangent of the result.
    - ``value_and_pullback_function(self, f, *args)`` returns the value, and a function from a
      cotangent to a tuple with one for each argument.
    - ``jacobian(self, f, *args)`` returns a tuple with a ``(y.size, a.size)`` matrix for each.

    To take over the gradients of training, define ``compute_gradients(self, objective, data, ts)``.
    `wb.compute_gradients`, `wb.single_train_step` and `wb.fit` then call it once for each step.
    It returns ``(grads, loss, stats, ts)``, and must not write into its arguments. Only the states
    of the returned `ts` are used. A backend that defines no other method serves only for training.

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
        return value_and_pullback(self, f, args)

    def pushforward_function(self, f: Function, *args: Tree) -> Function:
        """Give the function from a tuple of tangents to the tangent of ``f(*args)``."""
        return value_and_pushforward(self, f, args)[1]

    def jacobian(self, f: Function, *args: Tree) -> tuple[Tree, ...]:
        """Give a tuple with a ``(y.size, a.size)`` matrix for each argument `a`."""
        require_point("jacobian", f, args, "wb.jacrev(f) or wb.jacfwd(f)")
        return PerArgument(run(_jacobian, self, f, args))

    #: Optional. It has no default, because this package cannot import `training`.
    compute_gradients: Callable[..., tuple[Tree, Array, Tree, Any]]

    @property
    def _takes_over_training(self) -> bool:
        return hasattr(self, "compute_gradients")

    # `wb.gradient` and the other calls use the methods below, which accept trees. These defaults
    # flatten the function and call the subclass's method. The built-in backends override them.

    def _check(self) -> None:
        if not any(map(self._defines, _METHODS)):
            raise ArgumentTypeError(
                f"The backend {type(self).__name__} defines no way to differentiate.",
                f"Give it one of the methods {', '.join(_METHODS)}.",
            )

    def _defines(self, method: str) -> bool:
        """Whether the subclass overrides `method`."""
        return getattr(type(self), method) is not getattr(Backend, method)

    def _second_order(self) -> tuple[Backend, Backend]:
        """The backends for the outer and the inner derivative."""
        return self, self

    def _uncompiled(self) -> Backend:
        return self

    def _flatten(self, f: Function, args: Arguments, has_aux: bool = False) -> FlatFunction:
        return FlatFunction(f, args, has_aux)

    def _matrices(self, g: FlatFunction) -> Sequence[Array]:
        """The Jacobian of `g` in each argument, by rows or by columns, whichever are fewer."""
        xs, height = g.point.values, size_of([g.y])
        widths = [size_of([x]) for x in xs]
        check_fits(height, xs)
        if not xs:
            return []
        if self._defines("jacobian"):
            return with_shapes(self.jacobian(g, *g.xs), [(height, n) for n in widths], self)
        wide = height <= sum(widths) or not self._defines("pushforward_function")
        if self._defines("value_and_pullback_function") and wide:
            pull = self._flat_pullback(g)
            rows = [pull(_one_hot(g.y, i)) for i in range(height)]
            return [_stack_rows([row[k] for row in rows], n) for k, n in enumerate(widths)]
        push, zeros = self._flat_pushforward(g), [np.zeros(x.shape, x.dtype)[()] for x in xs]

        def columns(k: int) -> list[Array]:
            units = (_one_hot(xs[k], i) for i in range(widths[k]))
            return [push([*zeros[:k], unit, *zeros[k + 1 :]]) for unit in units]

        return [_stack_rows(columns(k), height).T for k in range(len(xs))]

    def _flat_pushforward(self, g: FlatFunction) -> Callable[[Sequence[Array]], Array]:
        if self._defines("pushforward_function") and g.xs:
            push = self.pushforward_function(g, *g.xs)
            return lambda tangents: with_shape(push(tuple(tangents)), g.y.shape, self)
        require_real(f"The backend {type(self).__name__}", [g.xs, to_result(g.y)])
        matrices = self._matrices(g)

        def product(tangents: Sequence[Array]) -> Array:
            terms = (j @ np.ravel(t) for j, t in zip(matrices, tangents, strict=True))
            return np.reshape(sum(terms, np.zeros(size_of([g.y]))), g.y.shape)

        return product

    def _flat_pullback(self, g: FlatFunction) -> Callable[[Array], Sequence[Array]]:
        shapes = [x.shape for x in g.point.values]
        if self._defines("value_and_pullback_function") and g.xs:
            _, pull = self.value_and_pullback_function(g, *g.xs)
            return lambda cotangent: with_shapes(pull(cotangent), shapes, self)
        if any(map(is_complex, [*g.point.values, g.y])):
            return self._pullback_through_parts(g)
        pairs = list(zip(self._matrices(g), shapes, strict=True))
        return lambda cotangent: [np.reshape(np.ravel(cotangent) @ j, shape) for j, shape in pairs]

    def _pullback_through_parts(self, g: FlatFunction) -> Callable[[Array], Sequence[Array]]:
        """With complex numbers, from the pushforward of each real and each imaginary part."""
        xs, push = g.point.values, self._flat_pushforward(g)
        count = size_of(as_reals(xs))
        units = (unit_vectors(np.array([i]), xs) for i in range(count))
        columns = _stack_rows([push([x[0] for x in unit]) for unit in units], size_of([g.y]))

        def pull(cotangent: Array) -> Sequence[Array]:
            slopes = rows_for(xs, unbox(np.real(columns @ np.ravel(cotangent).conj())))
            return [to_result(reshaped(each, x.shape)) for each, x in zip(slopes, xs, strict=True)]

        return pull

    def _pushforward(self, f: Function, args: Arguments) -> tuple[Tree, Function]:
        g = self._flatten(f, args)
        push = g.checking_unchanged(self._flat_pushforward(g))
        return g.value(), lambda tangents: g.tangent(push(g.flat_tangents(tangents)))

    def _tangent(self, f: Function, args: Arguments, tangents: Arguments) -> Tree:
        """The Jacobian-vector product with one tuple of tangents."""
        return self._pushforward(f, args)[1](tangents)

    def _pullback(self, f: Function, args: Arguments) -> tuple[Tree, Function]:
        g = self._flatten(f, args)
        pull = g.checking_unchanged(self._flat_pullback(g))
        return g.value(), lambda cotangent: g.cotangents(pull(g.flat_cotangent(cotangent)))

    def _gradient(self, name: str, f: Function, args: Arguments) -> tuple[Tree, Tree, Arguments]:
        """The value, the aux and the gradients of a function that returns (number, aux)."""
        g = self._flatten(f, args, has_aux=True)
        require_scalar(name, f, g.result)
        gradients = g.cotangents(self._flat_pullback(g)(_one_hot(g.y, 0)))
        return g.value(), *g.result.extras(lambda value: value), gradients

    def _jacobian(self, f: Function, args: Arguments) -> tuple[Tree, Tree]:
        """The value of a function that returns one array, and its Jacobians as in `jacrev`."""
        g = self._flatten(f, args)
        blocks = [[unbox(matrix) for matrix in self._matrices(g)]]
        return g.value(), as_tree(blocks, g.point, g.result, range(len(args)))

    def _value_and_grad(self, f: Function) -> Function:
        """Like ``value_and_grad(f, has_aux=True)``. Compiling it is left to the train step."""

        def value_and_gradient(x: Tree, *rest: Any) -> Any:
            of_first = functools.wraps(f)(lambda x: f(x, *rest))
            value, aux, (gradient,) = self._uncompiled()._gradient("A train step", of_first, (x,))
            return (value, aux), gradient

        return value_and_gradient


def checked(backend: Any) -> Backend:
    """Give `backend`, or raise if it is not a usable backend."""
    if not isinstance(backend, Backend):
        found = f"the class {backend.__name__}" if isinstance(backend, type) else repr(backend)
        raise ArgumentTypeError(
            f"The backend is {found}.", "Give an instance, such as wb.AutoReverse()."
        )
    backend._check()
    return backend


#: Computes one kind of derivative, as ``work(backend, f, args)``.
Work = Callable[[Backend, Function, Arguments], Any]


def _jitted(work: Work, backend: Backend, f: Function, device: str) -> Function:
    """The compiled form of ``lambda *args: work(backend, f, args)``."""

    def work_and_states(*args: Any) -> tuple[Any, list[Any]]:
        # A plan has no side effects, so the layers' new states are returned as extra results.
        layers = stateful_in(args)
        given = [layer._cell.tree for layer in layers]
        for layer, states in zip(layers, given, strict=True):
            layer._cell = StateCell(states)
        result = work(backend, f, args)
        pairs = zip(layers, given, strict=True)
        return result, [() if m._cell.tree is old else (m._cell.tree,) for m, old in pairs]

    jitted = jit(mark_transform(work_and_states, work.__name__.strip("_"), f), device=device)

    def run_compiled(*args: Any) -> Any:
        result, changes = jitted(*args)
        for layer, changed in zip(stateful_in(args), changes, strict=True):
            for states in changed:
                layer._cell.write(states)
        return result

    return run_compiled


_cached_jitted = functools.lru_cache(maxsize=64)(_jitted)


def run(work: Work, backend: Backend, f: Function, args: Arguments) -> Any:
    """Give ``work(backend, f, args)``, as a compiled plan if the backend asks for that."""
    if not checked(backend).compile:
        return work(backend, f, args)
    key = work, backend._uncompiled(), f, backend.device
    make: Function = _jitted
    with contextlib.suppress(TypeError):  # What cannot be hashed is compiled anew for each call.
        hash(key)
        make = _cached_jitted
    return make(*key)(*args)


def value_and_pushforward(backend: Backend, f: Function, args: Arguments) -> tuple[Tree, Function]:
    require_point("pushforward_function", f, args, "wb.jvp(f, primals, tangents) or wb.jacfwd(f)")
    value, push = checked(backend)._pushforward(f, args)
    count = len(args)

    def pushforward(tangents: tuple[Tree, ...]) -> Tree:
        with Boundary():
            if not isinstance(tangents, tuple | list) or len(tangents) != count:
                raise ArgumentTypeError(
                    f"The pushforward takes a tuple of {count}, one tangent for each argument.",
                    "For one argument write pushforward((v,)).",
                )
            return push(tuple(tangents))

    return value, pushforward


def _tuple_depth(tree: Tree) -> int:
    """How many 1-tuples are wrapped around a tree."""
    return 1 + _tuple_depth(tree[0]) if isinstance(tree, tuple) and len(tree) == 1 else 0


def value_and_pullback(backend: Backend, f: Function, args: Arguments) -> tuple[Tree, Function]:
    require_point("pullback_function", f, args, "wb.vjp(f, *primals) or wb.jacrev(f)")
    value, pull = checked(backend)._pullback(f, args)
    depth = _tuple_depth(value)

    def pullback(cotangent: Tree) -> PerArgument:
        with Boundary():
            return PerArgument(pull(cotangent[0] if _tuple_depth(cotangent) > depth else cotangent))

    return value, pullback


def require_real(name: str, tree: Tree) -> None:
    """Refuse complex numbers in a matrix of derivatives."""
    if any(np.iscomplexobj(leaf) for leaf in flatten(tree)[0] if is_differentiable(leaf)):
        raise UnsupportedError(
            f"{name} needs real arguments and results, but got complex ones.",
            "Use products (wb.jvp, wb.vjp, wb.hvp), or keep the two parts in real arrays.",
        )


def jacobian_matrices(jacobian: Function, f: Function, args: Arguments) -> tuple[Any, Arguments]:
    """The value of `f`, and the blocks from ``jacobian(f, args)`` with a row for each output."""

    def one_array(*args: Any) -> Any:
        y = call(f, args, {})
        if not is_differentiable(y):
            raise ArgumentTypeError(
                f"jacobian needs an array or a number, but {name_of(f)} returned a "
                f"{getattr(y, 'dtype', type(y).__name__)}.",
                "Join the parts with np.stack, or use wb.jacrev for a tree.",
            )
        require_real("jacobian", y)
        return y

    require_real("jacobian", args)
    value, blocks = jacobian(named_like(f, one_array), args)
    rows = np.size(value)
    leaves, structure = flatten(args)
    matrices = [
        block
        if block is None
        else np.reshape(block, (rows,) if is_number(x) else (rows, np.size(x)))
        for x, block in zip(leaves, structure.flatten_up_to(blocks), strict=True)
    ]
    return value, structure.unflatten(matrices)


def _jacobian(backend: Backend, f: Function, args: Arguments) -> Arguments:
    return jacobian_matrices(backend._jacobian, f, args)[1]
