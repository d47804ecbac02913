"""Explains the errors that other libraries raise when they are given a traced value."""

from __future__ import annotations

import traceback
import weakref

from workbench.core.errors import ConcreteValueError, UnsupportedError, WorkbenchError
from workbench.core.interpreter import Interpreter
from workbench.numpy._columns import explain_column_error

#: The interpreters whose values plain NumPy has converted to an object array.
in_object_arrays: weakref.WeakSet[Interpreter] = weakref.WeakSet()

_PLAIN_NUMPY_NOTE = (
    "Plain NumPy was given a traced value in a place where it does not dispatch to Workbench. "
    "Use `import workbench.numpy as np`. With it, copy an array from outside with np.array(a) "
    "before you write a traced value into it, and index one by a traced value with "
    "workbench.numpy.take. For a function of another library, give its rule with wb.custom_jvp."
)
_LIBRARY_FIXES = {
    "pandas": "Use operators and NumPy's functions, such as np.dot(frame, x) for frame @ x and "
    "s = s + x for s += x, or call .to_numpy() on the series or frame first.",
    "numpy.random": "Draw the order, and index with it, as in x[:, rng.permutation(x.shape[1])].",
    "numpy.ma": "Use the masked array's .filled(0), and apply its mask yourself with np.where.",
}


def diagnose(error: Exception, level: Interpreter) -> None:
    """Add a note to an error from the function that `level` traces, or raise a clearer one."""
    refusal, level.last_refusal = level.last_refusal, None
    used_object_array, is_ours = level in in_object_arrays, isinstance(error, WorkbenchError)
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
