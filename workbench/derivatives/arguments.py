"""Checks and adapts the function and the arguments that calls such as `wb.gradient` are given."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError
from workbench.core.interpreter import name_of
from workbench.numpy._traced import Traced
from workbench.transforms.calling import Function, call, mark_transform


class _Missing:
    """The default of a required argument, so that leaving it out raises our own error."""

    def __repr__(self) -> str:
        return "<required>"


MISSING: Any = _Missing()


def require_point(name: str, f: Function, args: tuple[Any, ...], transform: str) -> None:
    """Raise unless the call `name` got a function and arguments. Suggest `transform` otherwise."""
    if not callable(f):
        raise ArgumentTypeError(
            f"{name} needs a function first, but got a {type(f).__name__}.",
            f"Write wb.{name}(f, x).",
        )
    if not args or any(x is MISSING for x in args):
        raise ArgumentTypeError(
            f"{name} gives a derivative at a point, but got no point for {name_of(f)}.",
            f"Pass the arguments after the function, or for a function use {transform}.",
        )


def is_number(x: Any) -> bool:
    """Whether `x` is a number, as opposed to an array, even a 0-d one."""
    return (
        x.is_scalar
        if type(x) is Traced
        else isinstance(x, int | float | np.number) and type(x) is not bool
    )


def named_like(f: Function, changed: Function) -> Function:
    """Give `changed` the name and signature of `f`, which error messages and tapes show."""
    mark_transform(changed, "", f).__name__ = name_of(f)
    return changed


def without_aux(f: Function) -> Function:
    """`f` as a function that returns ``(value, None)``, for code that expects an aux."""
    return named_like(f, lambda *args: (call(f, args, {}), None))
