"""The extension's errors, and the argument checks that its functions share."""

from __future__ import annotations

import numbers
from typing import Any

import workbench as wb


class ArgumentTypeError(wb.WorkbenchError, TypeError):
    """A value is of a kind that cannot be used here."""


class ArgumentValueError(wb.WorkbenchError, ValueError):
    """A value is of the right kind, but cannot be used here."""


def check_backend(backend: Any) -> None:
    if not isinstance(backend, wb.Backend):
        raise ArgumentTypeError(
            f"The backend is {backend!r}.", "Give an instance, such as wb.AutoReverse()."
        )


def as_count(number: Any, name: str) -> int:
    if isinstance(number, bool) or not isinstance(number, numbers.Integral):
        raise ArgumentTypeError(f"{name} is {number!r}.", "Give a whole number, 1 or more.")
    if number < 1:
        raise ArgumentValueError(f"{name} is {number}.", "Give a whole number, 1 or more.")
    return int(number)
