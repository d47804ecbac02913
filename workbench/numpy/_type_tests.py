"""Makes ``isinstance`` and ``hasattr`` treat a traced value as the value that it stands for.

``isinstance`` falls back on an object's ``__class__``, so a traced value gives `float`,
`np.float64` or `np.ndarray` there. That also covers `np.isscalar`, `numbers.Number`, ``match`` and
`functools.singledispatch`. Workbench's own code has to tell the two apart, and gets the real class.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from types import FrameType, MethodType
from typing import Any

import numpy as np

from workbench.core.interpreter import Tracer
from workbench.core.source import is_our_file
from workbench.core.values import is_inexact

_PYTHON_TYPES = {"b": bool, "i": int, "f": float, "c": complex}
_PANDAS_TYPE_TESTS = ("pandas.core.common", "pandas.core.dtypes.common")
#: Modules and functions that take keys only as an ndarray, and convert it before they read it.
_PANDAS_KEYS = (
    "pandas.core.groupby.grouper", "pandas.core.arrays.categorical", "_ensure_arraylike",
    "convert_to_list_like", "factorize", "set_index",
)  # fmt: skip
#: Where a sparse matrix's operators are, and the `issparse` and `isscalar` that they call.
_SPARSE_MODULES = ("scipy.sparse._", "scipy._lib._sparse", "numpy._core.numeric")
_SPARSE_OPERATORS = ("__matmul__", "__mul__", "__truediv__", "__add__", "__sub__")


class _Unhashable:
    __hash__ = None  # type: ignore[assignment]


class HidesMethods(type):
    """The metaclass of `Traced`, which is one class for both numbers and arrays.

    Abstract classes such as `Iterable` and `Sized` search ``__mro__`` for methods, and so would
    accept a traced number. This hides the methods, so that they use ``__class__`` instead.
    """

    __mro__ = property(lambda cls: (_Unhashable, object))  # type: ignore[assignment, misc]


def plain_type(x: Any) -> type:
    """The type that the traced value `x` would have without the transform."""
    if x.weak:
        return int if x.was_int else _PYTHON_TYPES[x.dtype.kind]
    return x.dtype.type if x.is_scalar else np.ndarray


def is_operand_of_sparse(x: Any, caller: FrameType | None) -> bool:
    """Whether `caller` is at work for an operator of a SciPy sparse matrix, with `x` as operand.

    Such an operator gives NotImplemented for what is no array and which NumPy wraps in a 0-d array
    of objects. Python then calls the operand's reflected method.
    """
    while caller and caller.f_globals.get("__name__", "").startswith(_SPARSE_MODULES):
        if caller.f_code.co_name in _SPARSE_OPERATORS:
            return caller.f_locals.get("other") is x
        caller = caller.f_back
    return False


def apparent_class(x: Any) -> type:
    """The value of ``x.__class__``, which depends on who asks."""
    caller: Any = sys._getframe().f_back
    while caller is not None and caller.f_code.co_name == "__instancecheck__":
        caller = caller.f_back
    if caller is None or is_our_file(caller.f_code.co_filename):
        return type(x)
    if is_operand_of_sparse(x, caller) and isinstance(x.value, Tracer):
        return type(x)
    if caller.f_code.co_name == "is_numpy_array":  # as array_api_compat asks, in SciPy 1.15
        return type(x)
    # pandas would read the memory of an ndarray, but it converts other types to object arrays.
    # Its tests for a mask are safe, and without them ``frame[x > 0]`` would look for such labels.
    module = caller.f_globals.get("__name__", "")
    if not module.startswith("pandas.") or (module in _PANDAS_TYPE_TESTS and x.dtype == bool):
        return plain_type(x)
    takes_keys = module.startswith(_PANDAS_KEYS) or caller.f_code.co_name in _PANDAS_KEYS
    return plain_type(x) if takes_keys and not is_inexact(x) else type(x)


def check_has(x: Any, name: str) -> None:
    """Let ``hasattr(x, name)`` be false where the plain type lacks the attribute.

    Other code may still use it, so that ``x.shape`` works on any traced value.
    """
    code = sys._getframe(2).f_code
    asks = name in code.co_consts and ("hasattr" in code.co_names or "getattr" in code.co_names)
    if asks and not is_our_file(code.co_filename) and not hasattr(plain_type(x), name):
        raise AttributeError(name)


def array_method(method: Callable[..., Any]) -> property:
    """A method, such as ``__len__``, that ``hasattr`` finds on arrays and not on numbers."""

    def bound(x: Any) -> Any:
        if x.is_scalar:
            check_has(x, method.__name__)
        return MethodType(method, x)

    return property(bound)


def array_api_method(method: Callable[..., Any]) -> property:
    """``__array_namespace__``, which two of array_api_compat's tests must not find.

    They would take a number for a writable array. And outside its array API mode, SciPy converts
    what has this method to NumPy, where it leaves other types traced.
    """

    def bound(x: Any) -> Any:
        caller = sys._getframe(1)
        is_scipy = caller.f_globals.get("__name__", "").startswith("scipy.")
        if is_scipy and not os.environ.get("SCIPY_ARRAY_API"):
            raise AttributeError(method.__name__)
        if x.is_scalar and caller.f_code.co_name == "is_writeable_array":
            raise AttributeError(method.__name__)
        return MethodType(method, x)

    return property(bound)
