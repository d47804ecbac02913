"""The sliders that change those of the function's arguments that are single numbers."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.core.errors import ArgumentValueError
from workbench.transforms.calling import Point
from workbench.viz._tape.graph import MOST_INPUTS


@dataclass
class Slider:
    #: The position of its input.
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
    inputs = enumerate(zip(point.names(), point.values, point.places, strict=True))
    return [
        _slider(i, name, float(value), np.asarray(point.leaves[place]).dtype.kind != "f")
        for i, (name, value, place) in inputs
        if not value.ndim and math.isfinite(value)
    ][:MOST_INPUTS]


def moved_arguments(point: Point, changes: dict[int, float]) -> tuple[Any, ...]:
    """The arguments, with other numbers for the inputs at some positions."""
    leaves = [point.leaves[place] for place in point.places]
    for index, number in changes.items():
        leaves[index] = _like(leaves[index], number)
    return point.replaced(leaves)


def _like(leaf: Any, number: float) -> Any:
    """`number` with the type of `leaf`, or as a float if `leaf` is an integer and it is not."""
    if not math.isfinite(number):
        raise ArgumentValueError(f"An input cannot be set to {number}.", "Give a finite number.")
    if np.asarray(leaf).dtype.kind != "f" and number != int(number):
        return float(number)
    if isinstance(leaf, np.ndarray):
        return np.array(number, leaf.dtype)
    return type(leaf)(number) if isinstance(leaf, int | float | np.generic) else number
