"""Wraps NumPy's functions to also handle lists of traced values, and to box new arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from workbench.core.interpreter import inside_transform
from workbench.numpy._convert import DTYPES, has_traced, traced
from workbench.numpy._dispatch import FUNCTIONS, is_plain_float
from workbench.numpy._pandas import Labelled
from workbench.numpy._protocols import dispatch_function
from workbench.numpy._traced import Array, Traced, new_array

#: These make arrays to be filled, so their results are boxed whatever the dtype.
_ALLOCATORS = (
    np.zeros, np.ones, np.empty, np.full, np.zeros_like, np.ones_like, np.empty_like, np.full_like,
)  # fmt: skip
#: These run code of the user's, which may bring traced values of its own.
_WITH_CALLBACKS = (np.piecewise, np.apply_along_axis, np.apply_over_axes, np.fromiter)


def _writable(result: Any, function: Any, arguments: list[Any]) -> Array:
    """Box a new array, so that traced values can be written into it."""
    if type(result) is not np.ndarray or result.dtype not in DTYPES:
        return result
    if not is_plain_float(result) and function not in _ALLOCATORS:
        return result
    if any(isinstance(x, np.ndarray) and np.may_share_memory(x, result) for x in arguments):
        return result
    array = new_array(result if result.base is None else result.copy())
    array.c_order = result.flags.c_contiguous
    return array


def _wrap_function(function: Any) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not inside_transform() and Traced not in map(type, args):
            return function(*args, **kwargs)
        arguments = [*args, *kwargs.values()]
        if function in FUNCTIONS and (has_traced(arguments) or function in _WITH_CALLBACKS):
            return dispatch_function(function, args, kwargs)
        return _writable(function(*args, **kwargs), function, arguments)

    return wrapper


class _Ufunc:
    """A ufunc that also takes lists of traced values. Its attributes are the ufunc's."""

    def __init__(self, ufunc: np.ufunc) -> None:
        self.__wrapped__, self.__name__, self.__doc__ = ufunc, ufunc.__name__, ufunc.__doc__

    def _call(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not inside_transform():
            return method(*args, **kwargs)
        args = tuple(
            traced(x) if type(x) not in (tuple, Labelled) and has_traced(x) else x for x in args
        )
        return _writable(method(*args, **kwargs), method, [*args, *kwargs.values()])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        args = tuple(list(x) if type(x) is tuple else x for x in args)
        return self._call(self.__wrapped__, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        member = getattr(self.__wrapped__, name)
        return functools.partial(self._call, member) if callable(member) else member

    def __reduce__(self) -> tuple[Any, ...]:
        return _Ufunc, (self.__wrapped__,)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def drop_in(module: ModuleType, name: str) -> Any:
    """The attribute `name` of NumPy's `module`, as `workbench.numpy` offers it."""
    if name.startswith("__") and name not in ("__version__", "__all__"):
        raise AttributeError(name)
    member = getattr(module, name)
    if isinstance(member, np.ufunc):
        return _Ufunc(member)
    is_function = callable(member) and not isinstance(member, type) and hasattr(member, "__name__")
    if not is_function:
        return member
    wrapper = _wrap_function(member)
    # Pickle must find the wrapper under its name, and doctest must not take it for our own code.
    wrapper.__module__, wrapper.__qualname__ = "workbench", f"{module.__name__}.{name}"
    return wrapper
