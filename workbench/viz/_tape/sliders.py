"""The sliders that change those of the function's arguments that are single numbers."""

from __future__ import annotations

import cmath
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentValueError
from workbench.transforms.calling import Point
from workbench.viz._tape.graph import MOST_INPUTS


@dataclass
class Slider:
    #: The position i of its input, or ~i if it sets the imaginary part.
    input: int
    name: str
    value: float
    low: float
    high: float
    step: float


def _slider(index: int, name: str, value: float, is_integer: bool) -> Slider:
    """A slider from -r to r. r is 1, 2 or 5 times a power of ten, and at least twice the value."""
    size = min(max(abs(value), 1e-300), 1e300) if value else 1.0
    unit = 10.0 ** math.floor(math.log10(2 * size))
    reach = next(k * unit for k in (1, 2, 5, 10) if k * unit >= 2 * size)
    if is_integer:
        return Slider(index, name, value, -max(reach, 10), max(reach, 10), 1)
    return Slider(index, name, value, -reach, reach, float(f"{reach / 100:.1g}"))


def sliders_for(point: Point) -> list[Slider]:
    sliders = []
    inputs = enumerate(zip(point.names(), point.values, point.places, strict=True))
    for i, (name, value, place) in inputs:
        if value.ndim or not cmath.isfinite(value):
            continue
        if (kind := np.asarray(point.leaves[place]).dtype.kind) == "c":
            sliders.append(_slider(i, f"{name}.real", float(value.real), False))
            sliders.append(_slider(~i, f"{name}.imag", float(value.imag), False))
        else:
            sliders.append(_slider(i, name, float(value), kind != "f"))
    return sliders[:MOST_INPUTS]


def moved_arguments(point: Point, changes: dict[int, float]) -> tuple[Any, ...]:
    """The arguments, with the numbers of some sliders, which `changes` has by their `input`."""
    leaves = [point.leaves[place] for place in point.places]
    for key, number in changes.items():
        if not math.isfinite(number):
            raise ArgumentValueError(
                f"An input cannot be set to {number}.", "Give a finite number."
            )
        index = max(key, ~key)
        leaves[index] = _moved(leaves[index], number, key < 0)
    return point.replaced(leaves)


def _moved(leaf: Any, number: float, is_imaginary: bool) -> Any:
    """`leaf` with `number` as one part. It keeps its type, unless that is an integer's."""
    old = np.asarray(leaf)
    new: Any = number
    if old.dtype.kind == "c":
        new = complex(old.real, number) if is_imaginary else complex(number, old.imag)
    elif old.dtype.kind != "f" and number != int(number):
        return float(number)
    if isinstance(leaf, np.ndarray):
        return np.array(new, leaf.dtype)
    return type(leaf)(new) if isinstance(leaf, int | float | np.generic) else new
