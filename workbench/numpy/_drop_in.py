"""Wraps NumPy's functions to also handle lists of traced values, and to box new arrays."""

from __future__ import annotations

import functools
import inspect
import opcode
import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from workbench.core.interpreter import inside_transform
from workbench.core.numpy_warnings import call_for_user, call_from
from workbench.numpy._convert import DTYPES, has_traced, traced
from workbench.numpy._discrete import Discrete, as_plain
from workbench.numpy._dispatch import FUNCTIONS, box_array, box_new, map_results
from workbench.numpy._pandas import Labelled
from workbench.numpy._protocols import dispatch_function
from workbench.numpy._traced import Array, Traced

#: These make arrays to be filled, so their results are boxed whatever the dtype.
_ALLOCATORS = (
    np.zeros, np.ones, np.empty, np.full, np.zeros_like, np.ones_like, np.empty_like, np.full_like,
)  # fmt: skip
#: These run code of the user's, which may bring traced values of its own.
_WITH_CALLBACKS = (np.piecewise, np.apply_along_axis, np.apply_over_axes, np.fromiter)


def writable_result(result: Any, function: Any, arguments: list[Any]) -> Array:
    """Box the new arrays in a result, so that traced values can be written into them."""

    def boxed(x: Any) -> Array:
        if type(x) not in (np.ndarray, Discrete):
            return x
        if any(isinstance(each, np.ndarray) and np.may_share_memory(each, x) for each in arguments):
            return x
        if function not in _ALLOCATORS or x.dtype not in DTYPES:
            return box_new(x)
        return box_array(as_plain(x))

    return map_results(boxed, result)


def _wrap_function(function: Any) -> Callable[..., Any]:
    code = getattr(inspect.unwrap(function), "__code__", None)
    warns_of_caller = code is not None and "warn" in code.co_names  # as np.nanmean does

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if not inside_transform() and Traced not in map(type, args):
            if warns_of_caller:
                return call_from(sys._getframe(1), function, args, kwargs)
            return function(*args, **kwargs)
        arguments = [*args, *kwargs.values()]
        if function in FUNCTIONS and (has_traced(arguments) or function in _WITH_CALLBACKS):
            return dispatch_function(function, args, kwargs)
        call = functools.partial(call_for_user, function) if warns_of_caller else function
        return writable_result(call(*args, **kwargs), function, arguments)

    return wrapper


class Ufunc:
    """A ufunc that also takes lists of traced values. Its attributes are the ufunc's."""

    def __init__(self, ufunc: np.ufunc) -> None:
        self.__wrapped__, self.__name__, self.__doc__ = ufunc, ufunc.__name__, ufunc.__doc__

    def _call(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not inside_transform():
            return call_from(sys._getframe(1), method, args, kwargs)
        args = tuple(
            traced(x) if type(x) not in (tuple, Labelled) and has_traced(x) else x for x in args
        )
        return writable_result(method(*args, **kwargs), method, [*args, *kwargs.values()])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not inside_transform():
            return call_from(sys._getframe(1), self.__wrapped__, args, kwargs)
        args = tuple(list(x) if type(x) is tuple else x for x in args)
        return self._call(self.__wrapped__, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        member = getattr(self.__wrapped__, name)
        return functools.partial(self._call, member) if callable(member) else member

    def __reduce__(self) -> tuple[Any, ...]:
        return Ufunc, (self.__wrapped__,)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


class _ByIndexing:
    """An object such as ``np.mgrid``, which makes arrays from what stands in its brackets."""

    def __init__(self, maker: Any) -> None:
        self.__wrapped__, self.__doc__ = maker, maker.__doc__

    def __getitem__(self, key: Any) -> Array:
        return map_results(box_new, self.__wrapped__[key])


class vectorize(np.vectorize):
    """``np.vectorize``, which gives a traced array where NumPy's gives one of objects."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = super().__call__(*args, **kwargs)
        if not inside_transform():
            return result
        return map_results(lambda x: traced(x) if has_traced(x) else x, result)


class _StandsForNdarray(type):
    """The metaclass of `ndarray`. Except when it is called, that class acts as NumPy's own."""

    def __new__(cls, name: str, bases: tuple[type, ...], *args: Any, **kwargs: Any) -> Any:
        if not any(type(base) is cls for base in bases):
            return super().__new__(cls, name, bases, *args, **kwargs)
        bases = tuple(np.ndarray if type(base) is cls else base for base in bases)
        return type(name, bases, *args, **kwargs)

    def __call__(cls, *args: Any, **kwargs: Any) -> Array:
        array = np.ndarray(*args, **kwargs)
        is_own = array.base is None and inside_transform()  # A buffer stays shared.
        return writable_result(array, np.empty, []) if is_own else array

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, np.ndarray)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(subclass, np.ndarray)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is np.ndarray

    def __hash__(cls) -> int:
        return hash(np.ndarray)


class ndarray(np.ndarray, metaclass=_StandsForNdarray):
    """``np.ndarray`` inside a transform, where a new one must be able to take traced values."""


def ndarray_for(caller: FrameType) -> type:
    """What `caller` gets for ``np.ndarray``. In ``type(x) is np.ndarray`` it is NumPy's own."""
    if not inside_transform():
        return np.ndarray
    following = filter(None, caller.f_code.co_code[caller.f_lasti + 2 :: 2])  # Caches are zeros.
    return np.ndarray if next(following, None) == opcode.opmap["IS_OP"] else ndarray


def drop_in(module: ModuleType, name: str) -> Any:
    """The attribute `name` of NumPy's `module`, as `workbench.numpy` offers it."""
    if name.startswith("__") and name not in ("__version__", "__all__"):
        raise AttributeError(name)
    member = getattr(module, name)
    if isinstance(member, np.ufunc):
        return Ufunc(member)
    if member is np.vectorize:
        return vectorize
    if name in ("mgrid", "ogrid", "r_", "c_"):
        return _ByIndexing(member)
    is_function = callable(member) and not isinstance(member, type) and hasattr(member, "__name__")
    if not is_function:
        return member
    return published(_wrap_function(member), f"{module.__name__}.{name}")


def published(wrapper: Any, path: str) -> Any:
    """Name a wrapper by its path in `workbench`, so that pickle finds it and doctest skips it."""
    wrapper.__module__, wrapper.__qualname__ = "workbench", path
    return wrapper
