"""Explains the errors that other libraries raise for a traced value, or for a column of text."""

from __future__ import annotations

import numbers
import traceback
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from workbench.core.errors import (
    ArgumentTypeError,
    ConcreteValueError,
    UnsupportedError,
    WorkbenchError,
)
from workbench.core.interpreter import Interpreter, Tracer
from workbench.numpy._library_notes import note_library

#: The interpreters whose values plain NumPy has converted to an object array.
in_object_arrays: weakref.WeakSet[Interpreter] = weakref.WeakSet()
#: If it is set, it collects the tracers that were turned into text or into an object array.
converted: ContextVar[list[Tracer] | None] = ContextVar("converted", default=None)

#: If it is set, a rule that is about to give NaN or inf on purpose calls it with the reason.
not_finite_because: ContextVar[Callable[[str], None] | None]
not_finite_because = ContextVar("not_finite_because", default=None)

_PLAIN_NUMPY_NOTE = (
    "Plain NumPy was given a traced value in a place where it does not dispatch to Workbench. "
    "Use `import workbench.numpy as np`. With it, copy an array from outside with np.array(a) "
    "before you write a traced value into it, and index one by a traced value with "
    "workbench.numpy.take. Import SciPy's functions from `workbench.scipy`. Call any other "
    "library through wb.callback, and give its rule with wb.custom_jvp or wb.custom_vjp."
)
_LIBRARY_FIXES = {
    "pandas": "Use operators and NumPy's functions, such as np.dot(frame, x) for frame @ x and "
    "s = s + x for s += x, or call .to_numpy() on the series or frame first.",
    "numpy.random": "Draw the order, and index with it, as in x[:, rng.permutation(x.shape[1])].",
    "numpy.ma": "Use the masked array's .filled(0), and apply its mask yourself with np.where.",
}
#: How pandas' arithmetic appears in a traceback. It wraps most operators in a `new_method`.
_ARITHMETIC = ("new_method", "__array_ufunc__", "__matmul__", "__rmatmul__", "dot")


def note_conversion(tracer: Tracer) -> None:
    if (tracers := converted.get()) is not None:
        tracers.append(tracer)


def diagnose(error: Exception, level: Interpreter) -> None:
    """Add a note to an error from the function that `level` traces, or raise a clearer one."""
    refusal, level.last_refusal = level.last_refusal, None
    used_object_array, is_ours = level in in_object_arrays, isinstance(error, WorkbenchError)
    if note_library(error, used_object_array):
        return
    if refusal and not is_ours and not used_object_array:
        error.add_note(str(refusal))
    if is_ours and not isinstance(error, ConcreteValueError):
        return
    explain_column_error(error)
    if not is_ours and (library := _failed_library(error, used_object_array)):
        raise UnsupportedError(
            f"{library} cannot compute this on traced values.", _LIBRARY_FIXES[library]
        ) from error
    is_suspect = used_object_array or isinstance(error.__cause__, WorkbenchError)
    is_suspect |= not is_ours and str(error).rstrip("'").endswith("Traced")  # from C code
    if is_suspect and _PLAIN_NUMPY_NOTE not in getattr(error, "__notes__", ()):
        error.add_note(_PLAIN_NUMPY_NOTE)


def _failed_library(error: Exception, used_object_array: bool) -> str | None:
    """The library, such as pandas, that raised `error` because of a traced value, if any."""
    if not isinstance(error, TypeError | AttributeError | NotImplementedError):
        return None
    # C code has no frames to inspect, but these messages mean that it got a non-array.
    wants_array = str(error).endswith(("ndarray objects", "must be a numpy array"))
    for frame, _ in traceback.walk_tb(error.__traceback__):
        module = frame.f_globals.get("__name__", "")
        library = next((name for name in _LIBRARY_FIXES if module.startswith(name + ".")), None)
        given = (type(x).__module__ for x in frame.f_locals.values())
        is_ours = any(name.startswith("workbench.") for name in given)
        if library and (used_object_array or wants_array or is_ours):
            return library
    return None


def check_columns(x: Any) -> None:
    """Refuse a frame or a named series with a column of text, dates or the like."""
    if not hasattr(type(x), "iloc") or (x.ndim == 1 and x.name is None):
        return
    for name, column in x.items() if x.ndim == 2 else [(x.name, x)]:
        for item in column.dropna() if column.dtype.kind in "OSUmM" else ():
            # A traced number has __array__.
            if not isinstance(item, numbers.Number | np.bool_) and not hasattr(item, "__array__"):
                found = "text" if isinstance(item, str) else f"{type(item).__name__} values"
                raise ArgumentTypeError(
                    f"The column {name!r} holds {found}, such as {str(item)!r}, not numbers.",
                    "Leave it out, or encode it as numbers: text with pandas.get_dummies, and "
                    "dates as days since a start.",
                ) from None


def explain_column_error(error: Exception) -> None:
    """If such a column made pandas' arithmetic raise `error`, raise an error that names it."""
    if isinstance(error, TypeError | SystemError):
        for frame, _ in traceback.walk_tb(error.__traceback__):
            is_pandas = frame.f_globals.get("__name__", "").startswith("pandas.")
            if is_pandas and frame.f_code.co_name in _ARITHMETIC:
                check_columns(frame.f_locals.get("self"))
