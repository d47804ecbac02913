"""Checks the options of layers' constructors, and converts each to a plain Python value."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from workbench.core.errors import ArgumentTypeError, ArgumentValueError
from workbench.nn.layer import Layer
from workbench.numpy._arguments import as_int
from workbench.numpy._traced import Array

Activation: TypeAlias = Callable[[Array], Array]


def as_size(size: Any, name: str, least: int = 1) -> int:
    if (size := as_int(size, name)) < least:
        raise ArgumentValueError(f"{name} is {size}.", f"Give a size of {least} or more.")
    return size


def as_sizes(sizes: Any, name: str) -> int | tuple[int, ...]:
    """One size as it is, or several as a tuple."""
    if not is_sequence(sizes):
        return as_size(sizes, name)
    if not len(sizes):
        raise ArgumentValueError(f"{name} is empty.", "Give a size, or one for each axis.")
    return tuple(as_size(size, f"An entry of {name}") for size in sizes)


def is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def as_number(number: Any, name: str, most: float = math.inf) -> float:
    """A number from 0 to `most`. As a Python float, it never turns float32 into float64."""
    fix = "Give a number, 0 or more." if most == math.inf else f"Give a number from 0 to {most}."
    if isinstance(number, bool) or not isinstance(number, numbers.Real):
        raise ArgumentTypeError(f"{name} is {number!r}.", fix)
    if not 0 <= float(number) <= most:
        raise ArgumentValueError(f"{name} is {number}.", fix)
    return float(number)


def as_flag(flag: Any, name: str) -> bool:
    if not isinstance(flag, bool | np.bool_):
        raise ArgumentTypeError(f"{name} is {flag!r}.", "Give True or False.")
    return bool(flag)


def as_activation(activation: Any) -> Activation | None:
    if activation is None or (callable(activation) and not is_layer(activation)):
        return activation
    fix = "Give a function of one array, such as wb.nn.relu."
    if is_layer(activation):
        fix += " Join layers with wb.nn.Chain."
    elif not isinstance(activation, str):
        fix += " Give the other options by name."
    raise ArgumentTypeError(f"The activation is {activation!r}.", fix)


def is_layer(value: Any) -> bool:
    """Whether it is a layer, or a class of them."""
    return issubclass(value if isinstance(value, type) else type(value), Layer)
