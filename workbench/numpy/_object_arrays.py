"""Refuses the object arrays of traced numbers that plain NumPy or SciPy would get wrong.

NumPy takes such an array to be real: its ``.real`` is the array itself, its ``.imag`` is 0, and
its norm has no conjugate. None of that reaches the elements, so complex ones are kept out.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from types import FrameType
from typing import Any

from workbench.core.errors import UnsupportedError
from workbench.core.interpreter import Interpreter, Tracer
from workbench.core.source import is_our_file
from workbench.core.values import is_complex
from workbench.numpy._diagnosis import check_columns

#: The interpreters with a value in an object array that code other than ours holds.
_held: weakref.WeakSet[Interpreter] = weakref.WeakSet()


def _refusal(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"{what} NumPy takes an object array to be real, so its .real and .imag would be wrong.",
        "Use `import workbench.numpy as np`, or join traced numbers with np.stack, not np.array. "
        "With pandas, write np.dot(frame, x) for frame @ x.",
    )


def _module(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")


def _mishandles(function: str, value: Tracer) -> bool:
    """SciPy's `squareform` copies objects without counting references, which crashes Python.

    A sparse matrix's `multiply` gives NotImplemented for a single one.
    """
    return function == "squareform" or (function == "multiply" and math.prod(value.shape) == 1)


def check_conversion(value: Tracer, caller: FrameType | None) -> None:
    """`caller` is about to get `value` as an object array. Ours read its shape, or unpack it."""
    while caller and (_module(caller).startswith("numpy.") or caller.f_code.co_name == "__array__"):
        caller = caller.f_back
    if caller and is_our_file(caller.f_code.co_filename):
        return
    if caller and _module(caller).startswith("pandas.") and caller.f_code.co_name == "dot":
        check_columns(caller.f_locals["self"])  # A product of objects goes on after an error.
    while caller and _module(caller).startswith("scipy."):
        if _mishandles(caller.f_code.co_name, value):
            raise UnsupportedError(
                "This function of SciPy's cannot take a traced value.", "Use `workbench.scipy`."
            )
        caller = caller.f_back
    if is_complex(value):
        raise _refusal("Plain NumPy would hold this complex traced value in an object array.")
    _held.add(value.interpreter)


def check_complex_result(args: Sequence[Any]) -> None:
    """Refuse a real traced number with a complex constant, if it may be in an object array."""
    values = [x for each in args if isinstance(x := getattr(each, "_value", None), Tracer)]
    if values and all(x.interpreter in _held and not is_complex(x) for x in values):
        raise _refusal(
            "Plain NumPy holds traced numbers in an object array, which this may make complex."
        )
