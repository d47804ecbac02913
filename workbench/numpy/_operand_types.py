"""Tells operands that behave like plain arrays from those that have their own arithmetic."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.core.errors import UnsupportedError

_OPERATORS = frozenset(
    f"__{side}{name}__"
    for side in ("", "r")
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
)
#: A subclass may define these and still compute as its base does.
_HARMLESS = frozenset([
    "__new__", "__init__", "__array_finalize__", "__array_priority__", "__repr__", "__str__",
    "__format__", "__reduce__", "__reduce_ex__", "__setstate__", "__hash__", "__dir__", "__doc__",
    "__init_subclass__", "__class_getitem__", "__module__", "__setitem__",
])  # fmt: skip


def is_pandas(kind: type, *names: str) -> bool:
    """Whether `kind` is one of these pandas classes. This does not import pandas."""
    pandas = sys.modules.get("pandas")
    return issubclass(kind, tuple(getattr(pandas, name, ()) for name in names))


def cached_by_class(test: Callable[[type], bool]) -> Callable[[type], bool]:
    return functools.lru_cache(maxsize=1024)(test)


@cached_by_class
def is_sparse(kind: type) -> bool:
    """Whether `kind` is one of SciPy's sparse classes. This does not import `scipy.sparse`."""
    sparse = sys.modules.get("scipy.sparse")
    return issubclass(kind, tuple(getattr(sparse, name, ()) for name in ("sparray", "spmatrix")))


@cached_by_class
def has_own_arithmetic(kind: type) -> bool:
    """Whether arithmetic on instances may differ from that on their ``np.asarray``."""
    if hasattr(kind, "_as_operand") or is_pandas(kind, "Index"):
        return False
    for base in (np.memmap, np.ndarray, np.generic, float, int):
        if issubclass(kind, base):
            added = kind.__mro__[: kind.__mro__.index(base)]
            is_builtin = kind is bool or kind in np.sctypeDict.values()
            names = {name for each in added for name in vars(each)} - _HARMLESS
            return not is_builtin and not names.isdisjoint(dir(base))
    if hasattr(kind, "__dlpack__"):  # an array of CuPy, JAX or PyTorch
        return False
    if issubclass(kind, list | tuple | str | bytes | complex):
        return getattr(kind, "__array_ufunc__", True) is None
    return any(hasattr(kind, name) for name in ("__array_ufunc__", *_OPERATORS))


def refusal(x: Any, subject: str = "An operand") -> UnsupportedError:
    """The error for `x`, which has arithmetic of its own."""
    if is_sparse(type(x)):
        return UnsupportedError(
            f"{subject} is a {type(x).__name__}, which cannot be used here with traced values.",
            "Write @ for a product. To trace its numbers, pass its .data, and build it inside the "
            "function with workbench.scipy.sparse. If it is a fixed argument, wrap it in wb.Const.",
        )
    if isinstance(x, np.ma.MaskedArray):
        fix = "Use its .filled(0), and apply its mask yourself with np.where."
    elif isinstance(x, np.matrix):
        fix = "Convert it with np.asarray, and write @ for its * and matrix_power for its **."
    else:
        fix = "Take out its numbers, as with np.asarray, and write out what its operators do."
    return UnsupportedError(
        f"{subject} is a {type(x).__name__}, whose own arithmetic does not support traced values.",
        fix,
    )
