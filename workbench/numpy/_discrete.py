"""The arrays of booleans and integers that a function gets while it is differentiated eagerly.

They have no derivative, so they can be true NumPy arrays, which any library takes. But the floats
that are made from one, as by ``1.0 * (x > 0)``, must be able to hold traced values.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core.interpreter import inside_transform
from workbench.core.source import is_our_file
from workbench.numpy._operators import HANDLERS

_LIBRARIES = ("numpy.", "scipy.", "pandas.")


def _boxing(name: str) -> Callable[..., Any]:
    """NumPy's method `name`, with its result boxed unless that is its ``out``."""

    def method(self: Discrete, *args: Any, **kwargs: Any) -> Any:
        result = getattr(as_plain(self), name)(*args, **kwargs)
        is_given = any(result is x for x in (*args, *kwargs.values()))
        return result if is_given else _boxed(as_plain(result))

    return method


class Discrete(np.ndarray):
    """An array whose operators and methods box their results, as those of a traced array do."""

    # These can give floats, and the user's code does not reach `__array_ufunc__` directly.
    mean, std, var, dot, clip = map(_boxing, ("mean", "std", "var", "dot", "clip"))

    def _as_operand(self) -> np.ndarray:
        return self.view(np.ndarray)

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *args: Any, **kwargs: Any) -> Any:
        out = kwargs.get("out")
        for name, x in kwargs.items():
            kwargs[name] = tuple(map(as_plain, x)) if name == "out" else as_plain(x)
        result = getattr(ufunc, method)(*map(as_plain, args), **kwargs)
        if out is None:
            return _boxed(result)
        return out[0] if len(out) == 1 and result is kwargs["out"][0] else result

    def astype(self, *args: Any, **kwargs: Any) -> Any:
        result = super().astype(*args, **kwargs)
        return self if result is self else _boxed(as_plain(result))

    def __repr__(self) -> str:
        return repr(as_plain(self))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return as_plain(self).__reduce_ex__(protocol)


def as_plain(x: Any) -> Any:
    """`x` as NumPy's own class, if it is `Discrete`."""
    return x.view(np.ndarray) if type(x) is Discrete else x


def _boxed(result: Any) -> Any:
    """Box a method's new result. A library that calls the method gets true arrays."""
    if type(result) is not np.ndarray or not inside_transform():
        return result
    if result.dtype.kind in "biu":
        return result.view(Discrete)
    caller = sys._getframe(2)
    is_library = caller.f_globals.get("__name__", "").startswith(_LIBRARIES)
    if is_library or is_our_file(caller.f_code.co_filename):
        return result
    return HANDLERS["box_new"](result)
