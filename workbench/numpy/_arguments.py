"""Checks the arguments of NumPy's functions that are not arrays: dtypes, axes, shapes, options."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from workbench.core.errors import (
    ArgumentTypeError,
    ArgumentValueError,
    AxisError,
    IndexingError,
    ShapeError,
    UnsupportedError,
    WorkbenchError,
)
from workbench.core.values import Shape


def check_casting(source: np.dtype, target: np.dtype, casting: Any) -> None:
    check_choice("casting", casting, "no", "equiv", "safe", "same_kind", "unsafe")
    if not np.can_cast(source, target, casting):
        raise ArgumentTypeError(
            f"casting={casting!r} does not allow {source} to become {np.dtype(target)}.",
            "Cast with .astype first.",
        )


def as_int(number: Any, what: str) -> int:
    try:
        return operator.index(number)
    except TypeError as error:
        if isinstance(error, WorkbenchError):  # A traced value has said why already.
            raise
        raise ArgumentTypeError(f"{what} is {number!r}.", "Give a whole number.") from error


def as_ints(numbers: Any, what: str = "A size") -> tuple[int, ...]:
    """One whole number, or several, as a tuple."""
    several = isinstance(numbers, list | tuple | range) or getattr(numbers, "ndim", 0) > 0
    return tuple(as_int(number, what) for number in (numbers if several else [numbers]))


def as_shape(shape: Any) -> Shape:
    sizes = as_ints(shape)
    if any(size < 0 for size in sizes):
        raise ShapeError(f"The shape {sizes} has a negative size.", "Give sizes of 0 or more.")
    return sizes


def as_axis(axis: Any, ndim: int) -> int:
    axis = as_int(axis, "The axis")
    if not -ndim <= axis < ndim:
        fix = f"Use an axis from {-ndim} to {ndim - 1}." if ndim else "A number has no axes."
        raise AxisError(f"An array of {ndim} dimensions has no axis {axis}.", fix)
    return axis % ndim


def as_axes(axes: Any, ndim: int) -> tuple[int, ...]:
    """Axes in the order given, or all of them for None."""
    if axes is None:
        return tuple(range(ndim))
    if type(axes) is int:
        return (as_axis(axes, ndim),)
    result = tuple(as_axis(axis, ndim) for axis in as_ints(axes, "An axis"))
    if len(set(result)) < len(result):
        raise AxisError(f"The axes {axes} name one axis twice.", "Name each axis once.")
    return result


@contextlib.contextmanager
def numpy_errors(name: str) -> Iterator[None]:
    """Convert NumPy's exceptions to ours, around a call in which NumPy checks the arguments."""
    try:
        yield
    except WorkbenchError:
        raise
    except (IndexError, TypeError, ValueError) as error:
        kinds = {IndexError: IndexingError, TypeError: ArgumentTypeError}
        kind = next((kinds[k] for k in kinds if isinstance(error, k)), ArgumentValueError)
        what = f"{name} cannot take these arguments: {str(error).rstrip('.')}."
        raise kind(what, f"Give it what help({name}) describes.") from None


def check_choice(name: str, value: Any, *choices: Any) -> None:
    """Raise for a value that is invalid in NumPy too."""
    if np.ndim(value) or value not in choices:
        raise ArgumentValueError(
            f"{name} is {value!r}.", f"Use one of {', '.join(map(repr, choices))}."
        )


def check_supported(name: str, value: Any, *supported: Any) -> None:
    """Raise for a value that NumPy may accept but we do not, so that it is never ignored."""
    if not any(type(value) is type(choice) and value == choice for choice in supported):
        choices = " or ".join(f"{name}={choice!r}" for choice in supported)
        raise UnsupportedError(
            f"{name}={value!r} is not supported on traced values.",
            f"Use {choices}, or use wb.callback, with a rule by wb.custom_jvp around it.",
        )
