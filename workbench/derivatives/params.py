"""Implicit parameters: arrays that a function uses without taking them as arguments."""

from __future__ import annotations

import operator as op
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError, MissingError, ViewWriteError
from workbench.core.interpreter import name_of
from workbench.core.trees import flatten, register_node
from workbench.guards.reads import Implicit, binding
from workbench.guards.wrappers import Guarded
from workbench.numpy._convert import has_traced, unbox
from workbench.numpy._exponents import traced_as_exponent
from workbench.numpy._traced import Array
from workbench.transforms.calling import Function


def _unwrapped(thing: Any) -> Any:
    """`thing` with each `Param` replaced by its value, also inside lists and tuples."""
    if type(thing) in (list, tuple):
        return type(thing)(map(_unwrapped, thing))
    return thing._as_operand() if isinstance(thing, Param) else thing


def _method(function: Any) -> Function:
    return lambda *args: function(*_unwrapped(args))


def _binary_methods(function: Function, in_place: Function) -> tuple[Function, Function, Function]:
    """The plain, reflected and in-place methods of an operator."""
    return (
        _method(function),
        lambda self, other: function(other, self.value),
        lambda self, other: self._write_with(in_place, self, other),
    )


@traced_as_exponent
class Param(Implicit):
    """An array that `gradient` and `jacobian` can differentiate in without its being passed.

    It behaves like the array that it was made from, and shares its memory. Update it in place,
    as with ``p -= 0.1 * grads[p]``.

    Examples
    --------
    >>> w = wb.Param(np.array([1.0, 2.0]))
    >>> grads = wb.gradient(lambda: np.sum(w**2), wb.Params([w]))
    >>> w -= 0.25 * grads[w]
    >>> w
    Param(array([0.5, 1. ]))
    """

    __slots__ = ()
    __hash__ = object.__hash__

    def __init__(self, array: Array) -> None:
        if has_traced(array):
            raise ArgumentTypeError(
                "A Param cannot hold a traced value.", "Pass it as an argument."
            )
        self._array = np.asarray(unbox(array))

    @property
    def value(self) -> Array:
        """The array, or while the `Param` is differentiated, the traced array in its place."""
        return self._as_operand()

    def _write_with(self, write: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self._current() is not self._array:
            raise ViewWriteError(
                "A Param cannot be changed while it is differentiated.", "Update it afterwards."
            )
        result = write(*_unwrapped(args), **{name: _unwrapped(x) for name, x in kwargs.items()})
        return self if result is self._array else result

    def __setitem__(self, key: Any, value: Array) -> None:
        self._write_with(op.setitem, self, key, value)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        target = args[0] if method == "at" else kwargs.get("out", (None,))[0]
        if isinstance(target, Param):
            return target._write_with(getattr(ufunc, method), *args, **kwargs)
        return self.__array_function__(getattr(ufunc, method), (), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return function(*_unwrapped(args), **{name: _unwrapped(x) for name, x in kwargs.items()})

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.value, dtype, copy=copy)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.value, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Param, (self._array,)

    def __repr__(self) -> str:
        return f"Param({self.value!r})"

    __add__, __radd__, __iadd__ = _binary_methods(op.add, op.iadd)
    __sub__, __rsub__, __isub__ = _binary_methods(op.sub, op.isub)
    __mul__, __rmul__, __imul__ = _binary_methods(op.mul, op.imul)
    __truediv__, __rtruediv__, __itruediv__ = _binary_methods(op.truediv, op.itruediv)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary_methods(op.floordiv, op.ifloordiv)
    __mod__, __rmod__, __imod__ = _binary_methods(op.mod, op.imod)
    __pow__, __rpow__, __ipow__ = _binary_methods(op.pow, op.ipow)
    __matmul__, __rmatmul__, __imatmul__ = _binary_methods(op.matmul, op.imatmul)
    __neg__, __pos__, __abs__, __index__ = map(_method, (op.neg, op.pos, op.abs, op.index))
    __lt__, __le__, __gt__, __ge__ = map(_method, (op.lt, op.le, op.gt, op.ge))
    __eq__, __ne__, __getitem__ = map(_method, (op.eq, op.ne, op.getitem))
    __len__, __iter__, __format__ = map(_method, (len, iter, format))
    __bool__, __int__, __float__ = map(_method, (bool, int, float))


class Params:
    """A collection of `Param`, each once, in order.

    Give it to `gradient` or `jacobian` as the one argument, with a function that takes none.

    Examples
    --------
    >>> p = wb.Param(np.ones(2))
    >>> len(wb.Params([p, p])), p in wb.Params([p])
    (1, True)
    """

    def __init__(self, params: Iterable[Param] = ()) -> None:
        given: list[Any] = [None] if isinstance(params, Param) else list(params)
        if not all(isinstance(param, Param) for param in given):
            raise ArgumentTypeError(
                "Params takes a list of Param.", "Write wb.Params([wb.Param(array), ...])."
            )
        self._params = {id(param): param for param in given}

    def __iter__(self) -> Iterator[Param]:
        return iter(self._params.values())

    def __len__(self) -> int:
        return len(self._params)

    def __contains__(self, param: object) -> bool:
        return id(param) in self._params

    def __repr__(self) -> str:
        return f"Params({list(self)})"


class Grads(Mapping[Param, Array]):
    """The derivative for each `Param`, looked up by identity.

    `gradient` and `jacobian` give one for a `Params`. It is a read-only mapping, and a tree.

    Examples
    --------
    >>> p = wb.Param(3.0)
    >>> wb.gradient(lambda: p**2, wb.Params([p]))[p]
    np.float64(6.0)
    """

    def __init__(self, params: Params, derivatives: Iterable[Array]) -> None:
        self._params = params
        self._derivatives = dict(zip(map(id, params), derivatives, strict=True))

    def __getitem__(self, param: Param) -> Array:
        if id(param) not in self._derivatives:
            raise MissingError(
                f"This {type(param).__name__} was not among the Params.",
                "Look up the Param itself, not its array or a copy.",
            )
        return self._derivatives[id(param)]

    def __iter__(self) -> Iterator[Param]:
        return iter(self._params)

    def __len__(self) -> int:
        return len(self._derivatives)

    def __repr__(self) -> str:
        return f"Grads({list(self._derivatives.values())})"


register_node(Grads, lambda g: (list(g._derivatives.values()), g._params), Grads, named=False)


class Explicit(Guarded):
    """A function of no arguments, as a function of the values of its implicit parameters."""

    _guarded, _is_plain_wrapper = ("f",), True

    def __init__(self, f: Function, params: Params) -> None:
        self.f, self.ids, self.__name__ = f, tuple(map(id, params)), name_of(f)
        self._unguarded_ids = self.ids  # Their values are arguments of a plan.

    def __call__(self, *values: Array) -> Any:
        with binding(dict(zip(self.ids, values, strict=True))):
            leaves, structure = flatten(self.f())
            return structure.unflatten(map(_unwrapped, leaves))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Explicit) and (self.f, self.ids) == (other.f, other.ids)

    def __hash__(self) -> int:
        return hash((self.f, self.ids))
