"""Implicit parameters: arrays that a function uses without taking them as arguments."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar, copy_context
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError, MissingError, ViewWriteError
from workbench.core.interpreter import Interpreter, inside_transform, name_of
from workbench.core.trees import flatten, register_node
from workbench.guards.reads import note_read
from workbench.numpy._convert import has_traced, unbox
from workbench.numpy._traced import Array
from workbench.transforms.calling import Function

_bound: ContextVar[Mapping[int, Array]] = ContextVar("bound parameters", default={})  # noqa: B039


def _resolved(thing: Any) -> Any:
    if type(thing) in (list, tuple):
        return type(thing)(map(_resolved, thing))
    return thing._as_operand() if isinstance(thing, Param) else thing


class Param:
    """An array that `gradient` and `jacobian` can differentiate in without its being passed.

    It acts as its array, which it shares with the one that it was made from. Update it in place,
    as with ``p -= 0.1 * grads[p]``.

    Examples
    --------
    >>> w = wb.Param(np.array([1.0, 2.0]))
    >>> grads = wb.gradient(lambda: np.sum(w**2), wb.Params([w]))
    >>> w -= 0.25 * grads[w]
    >>> w
    Param(array([0.5, 1. ]))
    """

    __slots__ = ("_array",)
    __hash__ = object.__hash__

    def __init__(self, array: Array) -> None:
        if has_traced(array):
            raise ArgumentTypeError(
                "A Param cannot hold a traced value.", "Pass it as an argument."
            )
        self._array = np.asarray(unbox(array))

    @property
    def value(self) -> Array:
        """The array, or inside a differentiation its traced stand-in."""
        return self._as_operand()

    def _as_operand(self) -> Array:
        if (traced := _bound.get().get(id(self))) is not None:
            return traced
        note_read(self._array)
        return self._array

    def _written(self, write: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if id(self) in _bound.get():
            raise ViewWriteError(
                "A Param cannot be changed while it is differentiated.", "Update it afterwards."
            )
        result = write(*_resolved(args), **{name: _resolved(x) for name, x in kwargs.items()})
        return self if result is self._array else result

    def __setitem__(self, key: Any, value: Array) -> None:
        self._written(operator.setitem, self, key, value)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        target = args[0] if method == "at" else kwargs.get("out", (None,))[0]
        if isinstance(target, Param):
            return target._written(getattr(ufunc, method), *args, **kwargs)
        return self.__array_function__(getattr(ufunc, method), (), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return function(*_resolved(args), **{name: _resolved(x) for name, x in kwargs.items()})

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


def _install_operators() -> None:
    def forward(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args: function(*_resolved(args))

    def reflected(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda self, other: function(other, self.value)

    def in_place(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda self, other: self._written(function, self, other)

    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"):
        setattr(Param, f"__{name}__", forward(getattr(operator, name)))
        setattr(Param, f"__r{name}__", reflected(getattr(operator, name)))
        setattr(Param, f"__i{name}__", in_place(getattr(operator, f"i{name}")))
    for name in ("neg", "pos", "abs", "lt", "le", "gt", "ge", "eq", "ne", "getitem", "index"):
        setattr(Param, f"__{name}__", forward(getattr(operator, name)))
    for function in (len, iter, bool, int, float, format):
        setattr(Param, f"__{function.__name__}__", forward(function))


_install_operators()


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
                "Look up the very Param that was listed, not its array or a copy.",
            )
        return self._derivatives[id(param)]

    def __iter__(self) -> Iterator[Param]:
        return iter(self._params)

    def __len__(self) -> int:
        return len(self._derivatives)

    def __repr__(self) -> str:
        return f"Grads({list(self._derivatives.values())})"


register_node(
    Grads,
    lambda grads: (list(grads._derivatives.values()), grads._params),
    lambda params, derivatives: Grads(params, derivatives),
    named=False,
)


class _Binding(Interpreter):
    mode = "watch"


class Explicit:
    """A function of no arguments, as a function of the values of its implicit parameters."""

    _guarded = ("f",)

    def __init__(self, f: Function, params: Params) -> None:
        self.f, self.ids, self.__name__ = f, tuple(map(id, params)), name_of(f)
        self._unguarded_ids = self.ids  # Their values are arguments of a plan.

    def __call__(self, *values: Array) -> Any:
        def body() -> Any:
            _bound.set({**_bound.get(), **dict(zip(self.ids, values, strict=True))})
            leaves, structure = flatten(self.f())
            return structure.unflatten(map(_resolved, leaves))

        # Even with plain values this counts as a transform, so that jit uses no earlier plan.
        return (
            copy_context().run(body) if inside_transform() else _Binding("Params", self.f).run(body)
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Explicit) and (self.f, self.ids) == (other.f, other.ids)

    def __hash__(self) -> int:
        return hash((self.f, self.ids))
