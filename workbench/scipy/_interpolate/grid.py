"""Linear and nearest interpolation on a rectangular grid.

A point on a grid line has the slope of the cell above it, or on the last line, below it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.interpolate

from workbench.core.errors import ArgumentValueError, ShapeError
from workbench.numpy._arguments import check_supported
from workbench.numpy._checks import raise_if_any
from workbench.numpy._convert import concrete_or_none, constant, has_tracer, strong, traced
from workbench.numpy._dispatch import box_result
from workbench.numpy._traced import Array
from workbench.scipy._dispatch import STAND_INS, implements
from workbench.scipy._grids import Stencil, weighted_samples
from workbench.scipy._interpolate.piecewise import spread
from workbench.scipy._interpolate.subclasses import (
    Attribute,
    StandIn,
    by_scipy,
    interval_of,
    own,
    positions,
)


def _rising(points: Any, values: Array) -> tuple[tuple[Array, ...], Array]:
    """The checked grid and its values, with each falling axis reversed."""
    lines, values = [positions("The grid", line) for line in points], traced(values)
    shapes = [line.shape for line in lines]
    if shapes != [(n,) for n in values.shape[: len(lines)]] or (0,) in shapes:
        raise ShapeError(
            f"A grid of shapes {shapes} does not fit values of shape {values.shape}.",
            "Give one vector of coordinates for each of the values' leading axes.",
        )
    for axis, line in enumerate(lines):
        falls = traced(line[-1] < line[0])
        if (known := concrete_or_none(falls)) is None or known:
            line = np.where(falls, line[::-1], line)
            values = np.where(falls, np.flip(values, axis), values)
        what = f"Axis {axis} of the grid neither rises nor falls strictly."
        lines[axis] = raise_if_any(
            ~(line[1:] > line[:-1]), line, what, "Sort it, and drop repeats."
        )
    # As in SciPy, the values are not copied, so a later write into them is seen.
    return tuple(map(own, lines)), values if values.dtype.kind in "fc" else values.astype(float)


def _coordinates(xi: Any, ndim: int) -> Array:
    """The points, with their coordinates along the last axis."""
    xi = xi[0] if isinstance(xi, tuple) and len(xi) == 1 else xi
    if isinstance(xi, tuple):
        xi = np.stack(np.broadcast_arrays(*(positions("xi", x) for x in xi)), axis=-1)
    elif (xi := positions("xi", xi)).ndim == 1 and len(xi) % ndim == 0:
        xi = xi.reshape(-1, ndim)
    if xi.shape[-1:] != (ndim,):
        raise ShapeError(
            f"Points of shape {xi.shape} do not fit a grid of {ndim} dimensions.",
            "Put the coordinates on the last axis, or give a tuple of one array for each.",
        )
    return traced(xi)


def _stencil(x: Array, line: Array, method: str) -> Stencil:
    if len(line) == 1:
        return [(np.zeros(x.shape, int), 1.0)]
    cell = interval_of(constant(x), constant(line))
    t = (x - line[cell]) / np.diff(line)[cell]
    return [(cell, 1 - t), (cell + 1, t)] if method == "linear" else [(cell + (t > 0.5), np.True_)]


class RegularGridInterpolator(scipy.interpolate.RegularGridInterpolator, metaclass=StandIn):
    """SciPy's `RegularGridInterpolator`, whose grid, values and points may be traced.

    With traced values, the method must be "linear" or "nearest".

    Examples
    --------
    >>> from workbench.scipy.interpolate import RegularGridInterpolator
    >>> height = RegularGridInterpolator(([0, 1], [0, 2]), np.array([[0.0, 2.0], [3.0, 5.0]]))
    >>> wb.grad(lambda point: height(point)[0])(np.array([0.5, 0.5]))
    array([3., 1.])
    """

    grid, values = Attribute(), Attribute()

    def __init__(
        self,
        points: Any,
        values: Array,
        method: str = "linear",
        bounds_error: bool = True,
        fill_value: Array = np.nan,
        *,
        solver: Any = None,
        solver_args: Any = None,
    ) -> None:
        if not has_tracer([points, values, fill_value]):
            options = {"solver": solver, "solver_args": solver_args}
            by_scipy(super().__init__, points, values, method, bounds_error, fill_value, **options)
            return
        check_supported("method", method, "linear", "nearest")
        if solver is not None or solver_args:
            raise ArgumentValueError(f"The method {method!r} takes no solver.", "Leave it out.")
        grid, values = _rising(points, values)
        fill = None if fill_value is None else own(fill_value)
        if fill is not None and not np.can_cast(fill.dtype, values.dtype, "same_kind"):
            raise ArgumentValueError("fill_value is complex, but the values are not.", "Cast them.")
        self.__dict__.update(grid=grid, values=values)
        self.method, self.bounds_error, self.fill_value = method, bounds_error, fill

    def __call__(self, xi: Any, method: str | None = None, *, nu: Any = None) -> Array:
        if not has_tracer([xi, self.grid, self.values, self.fill_value]):
            return by_scipy(super().__call__, xi, method, nu=nu)
        method = self.method if method is None else method
        check_supported("method", method, "linear", "nearest")
        if nu is not None:
            raise ArgumentValueError(f"The method {method!r} takes no nu.", "Use wb.grad.")
        grid, points = list(map(strong, self.grid)), _coordinates(xi, len(self.grid))
        low, high = (traced([line[end] for line in grid]) for end in (0, -1))
        is_nan = np.any(np.isnan(points), axis=-1)
        outside = np.any((points < low) | (points > high), axis=-1)
        if self.bounds_error:
            what = "A point is out of the bounds of the grid."
            points = raise_if_any(outside | is_nan, points, what, "Pass bounds_error=False.")
        stencils = [_stencil(points[..., i], line, method) for i, line in enumerate(grid)]
        with np.errstate(invalid="ignore"):
            result = weighted_samples(strong(self.values), stencils)
        if not self.bounds_error:
            if self.fill_value is not None:
                fill = strong(self.fill_value).astype(result.dtype)
                result = np.where(spread(outside, result), fill, result)
            result = result * spread(np.where(is_nan, np.nan, 1), result).astype(result.real.dtype)
        return box_result(result)


STAND_INS[scipy.interpolate.RegularGridInterpolator] = RegularGridInterpolator


@implements(scipy.interpolate.interpn)
def interpn(
    points: Any,
    values: Array,
    xi: Any,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: Array = np.nan,
) -> Array:
    check_supported("method", method, "linear", "nearest")
    interpolator = RegularGridInterpolator(points, values, method, bounds_error, fill_value)
    return interpolator(_coordinates(xi, len(points)))
