"""Subclasses of SciPy's distributions, whose methods turn to our formulas for traced values.

A frozen distribution of one variable is SciPy's own. It makes a new distribution of the class that
froze it, and passes each call to that.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import scipy.stats

from workbench.core.errors import ArgumentTypeError, UnsupportedError
from workbench.core.interpreter import inside_transform
from workbench.core.values import FLOAT, is_complex
from workbench.numpy._convert import concrete_or_none, has_tracer, unbox
from workbench.numpy._dispatch import box_result
from workbench.numpy._traced import Array, Traced
from workbench.ops.elementwise import cast
from workbench.scipy._dispatch import NO_RULE, call

_signature: Callable[[Any], inspect.Signature] = functools.cache(inspect.signature)


class Formulas:
    """A distribution with given parameters. Its constructor and methods have SciPy's signatures."""

    #: The names of SciPy's methods that it has.
    methods: ClassVar[frozenset[str]]

    @classmethod
    def signature(cls) -> inspect.Signature:
        """That of the distribution's parameters."""
        return _signature(cls)

    @classmethod
    def from_frozen(cls, frozen: Any) -> Formulas:
        """The same distribution as this frozen one of SciPy's, of several variables."""
        raise NotImplementedError


#: By the name that `scipy.stats` has for the distribution.
FORMULAS: dict[str, type[Formulas]] = {}


def as_float64(x: Array) -> Array:
    """A traced array if `x` holds a tracer, and else a plain one, on which NumPy is quicker."""
    if is_complex(value := unbox(x)):
        raise ArgumentTypeError("A distribution got complex numbers.", "Pass real ones.")
    if type(x) is Traced and x.ndim and x.dtype == FLOAT and has_tracer(x):
        return x  # As with ``np.asarray``, a later write into it is seen.
    return Traced(cast(value, FLOAT)) if has_tracer(x) else np.asarray(value, FLOAT)


def may_hold(condition: Array) -> bool:
    known = concrete_or_none(condition)
    return known is None or bool(known.any())


def replaced(x: Array, condition: Array, other: Array) -> Array:
    """`x`, with `other` where the condition holds. That is rare, so `x` may stay as it is."""
    return np.where(condition, other, x) if may_hold(condition) else x


def _served(
    name: str, method: str, formulas: Callable[..., Formulas], /, *args: Any, **kwargs: Any
) -> Any:
    """Call a method whose own arguments come before those of the distribution."""
    own = list(_signature(getattr(FORMULAS[name], method)).parameters)[1:]
    first = [*args[: len(own)], *(kwargs.pop(key) for key in own[len(args) :] if key in kwargs)]
    if len(first) < len(own):
        raise ArgumentTypeError(f"scipy.stats.{name}.{method} needs `{own[0]}`.", "Pass it first.")
    with np.errstate(all="ignore"):
        return box_result(getattr(formulas(*args[len(own) :], **kwargs), method)(*first))


def _with_parameters(name: str, /, *args: Any, **kwargs: Any) -> Formulas:
    signature = FORMULAS[name].signature()
    try:
        given = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise ArgumentTypeError(
            f"scipy.stats.{name} cannot take these parameters: {error}.",
            f"It takes {', '.join(signature.parameters)}.",
        ) from None
    given.apply_defaults()
    return FORMULAS[name](**given.arguments)


def _refusal(name: str, method: str) -> UnsupportedError:
    served = (
        f" These have one: {', '.join(sorted(FORMULAS[name].methods))}." if name in FORMULAS else ""
    )
    return UnsupportedError(
        f"scipy.stats.{name}.{method} has no rule for traced values.{served}", NO_RULE
    )


class TracedFrozen:
    """A frozen distribution of several variables that has traced parameters."""

    def __init__(self, name: str, formulas: Formulas) -> None:
        self._name, self._formulas = name, formulas

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_"):
            raise AttributeError(key)
        if key in self._formulas.methods:
            return functools.partial(_served, self._name, key, lambda: self._formulas)
        if hasattr(self._formulas, key):
            return getattr(self._formulas, key)
        if hasattr(getattr(scipy.stats, self._name), key):
            raise _refusal(self._name, key)
        raise AttributeError(key)


def _method(name: str, key: str, original: Callable[..., Any], is_frozen: bool) -> Any:
    @functools.wraps(original)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not inside_transform() and Traced not in map(type, args):
            return original(self, *args, **kwargs)
        if (
            name in FORMULAS
            and key in FORMULAS[name].methods
            and has_tracer([args, [*kwargs.values()]])
        ):
            formulas = (
                functools.partial(FORMULAS[name].from_frozen, self)
                if is_frozen
                else functools.partial(_with_parameters, name)
            )
            return _served(name, key, formulas, *args, **kwargs)
        return call(original.__get__(self), f"scipy.stats.{name}.{key}", args, kwargs)

    return method


def _freezing(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    """``__call__``, for a distribution of several variables."""
    on_constants = _method(name, "__call__", original, is_frozen=False)

    @functools.wraps(original)
    def freeze(self: Any, *args: Any, **kwargs: Any) -> Any:
        if name in FORMULAS and has_tracer([args, [*kwargs.values()]]):
            return TracedFrozen(name, _with_parameters(name, *args, **kwargs))
        return stand_in(on_constants(self, *args, **kwargs), name)

    return freeze


def _blank(base: type, name: str) -> Any:
    return object.__new__(_subclass(base, name))


@functools.cache
def _subclass(base: type, name: str) -> type:
    functions = dict(inspect.getmembers(base, inspect.isfunction))
    is_frozen = "__call__" not in functions
    members = {
        key: _method(name, key, function, is_frozen)
        for key, function in functions.items()
        if not key.startswith("_") and key != "freeze"
    }
    if not is_frozen and not issubclass(base, scipy.stats.rv_continuous | scipy.stats.rv_discrete):
        members["__call__"] = _freezing(name, functions["__call__"])
    members["__reduce__"] = lambda self: (_blank, (base, name), self.__getstate__())
    return type(base.__name__, (base,), members)


def stand_in(distribution: Any, name: str) -> Any:
    """An object of our subclass that shares its state with SciPy's `distribution`."""
    ours = _blank(type(distribution), name)
    ours.__dict__ = vars(distribution)
    return ours
