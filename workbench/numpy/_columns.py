"""Names the column of a data frame that made arithmetic fail because it is not numeric."""

from __future__ import annotations

import numbers
import traceback
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError

#: How pandas' arithmetic appears in a traceback. It wraps most operators in a `new_method`.
_ARITHMETIC = ("new_method", "__array_ufunc__", "__matmul__", "__rmatmul__", "dot")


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
