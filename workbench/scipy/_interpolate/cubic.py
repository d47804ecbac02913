"""Cubic splines. Each finds the slopes s at the knots, which with the values fix every piece.

Here h holds the widths of the intervals, and d the slopes of the straight lines across them.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.interpolate

from workbench.core.errors import ArgumentValueError, ShapeError
from workbench.numpy._arguments import as_axis, check_choice
from workbench.numpy._checks import raise_if_any
from workbench.numpy._convert import has_tracer, traced
from workbench.numpy._traced import Array
from workbench.scipy._dispatch import STAND_INS
from workbench.scipy._interpolate.piecewise import Piecewise, spread
from workbench.scipy._interpolate.subclasses import by_scipy, doubles, positions
from workbench.scipy._linalg.systems import solve_banded

#: A condition at one end: the order of a derivative and its value, or None for "not-a-knot".
_End = tuple[int, Array] | None


def _samples(x: Array, y: Array, axis: Any) -> tuple[Array, Array, int]:
    """The checked knots, the values with the knots' axis first, and that axis."""
    x, y = positions("x", x), doubles(y)
    axis = as_axis(axis, y.ndim)
    if x.shape != (y.shape[axis],) or len(x) < 2:
        raise ShapeError(
            f"Knots of shape {x.shape} do not fit axis {axis} of values of shape {y.shape}.",
            "Give a vector of two knots or more, with one value for each.",
        )
    what = "The knots of a spline are not finite and strictly increasing."
    x = raise_if_any(
        ~np.all(np.isfinite(x)) | np.any(x[1:] <= x[:-1]), x, what, "Sort them, and drop repeats."
    )
    y = raise_if_any(
        ~np.isfinite(y), y, "A spline's data are not finite.", "Leave such samples out."
    )
    return x, traced(np.moveaxis(y, axis, 0)), axis


def _secants(x: Array, y: Array) -> tuple[Array, Array]:
    h = spread(np.diff(x), y)
    return h, traced(np.diff(y, axis=0) / h)


def _coefficients(x: Array, y: Array, s: Array) -> Array:
    h, d = _secants(x, y)
    bend = (s[:-1] + s[1:] - 2 * d) / h
    return np.stack([bend / h, (d - s[:-1]) / h - bend, s[:-1], y[:-1]])


def _end_equation(end: _End, h: Array, d: Array, inward: int) -> tuple[Array, Array, Array]:
    """The p, q and r in p s[0] + q s[1] = r, where `h` and `d` are counted from that end."""
    if end is None and len(h) == 1:
        return 1.0, 0.0, d[0]
    if end is None:  # The third derivative does not jump at the next knot.
        both = h[0] + h[1]
        return h[1], both, ((h[0] + 2 * both) * h[1] * d[0] + h[0] ** 2 * d[1]) / both
    order, value = end
    return (1.0, 0.0, value) if order == 1 else (2.0, 1.0, 3 * d[0] - inward * value * h[0] / 2)


def _solved(h: Array, d: Array, first: Any, last: Any) -> Array:
    """The slopes that meet both end equations, and make the second derivative continuous."""

    def joined(start: Array, middle: Array, stop: Array) -> Array:
        ends = (np.broadcast_to(traced(x), (1, *middle.shape[1:])) for x in (start, stop))
        return np.concatenate([next(ends), middle, next(ends)])

    zero = np.zeros((1, *h.shape[1:]))
    above = np.concatenate([zero, joined(first[1], h[:-1], 0.0)[:-1]])
    below = np.concatenate([joined(0.0, h[1:], last[1])[1:], zero])
    bands = np.stack([above, joined(first[0], 2 * (h[:-1] + h[1:]), last[0]), below])
    sides = joined(first[2], 3 * (h[1:] * d[:-1] + h[:-1] * d[1:]), last[2])
    columns = sides.reshape(len(sides), sides.size // len(sides))
    s = solve_banded((1, 1), bands.reshape(3, -1), columns, check_finite=False)
    return traced(s).reshape(sides.shape)


def _periodic_slopes(h: Array, d: Array) -> Array:
    # The slopes are linear in the one slope of both ends, which the equation at the seam settles.
    flat = _solved(h, d, *[(1.0, 0.0, 0.0)] * 2)
    unit = _solved(h, np.zeros(h.shape), *[(1.0, 0.0, 1.0)] * 2)
    lack = h[0] * (3 * d[-1] - flat[-2]) + h[-1] * (3 * d[0] - flat[1])
    return flat + unit * lack / (h[0] * (2 + unit[-2]) + h[-1] * (2 + unit[1]))


def _end(condition: Any, shape: tuple[int, ...]) -> _End:
    if isinstance(condition, str):
        named: dict[str, _End] = {"not-a-knot": None, "clamped": (1, 0.0), "natural": (2, 0.0)}
        check_choice("bc_type at one end", condition, *named)
        return named[condition]
    if not isinstance(condition, list | tuple | np.ndarray) or len(condition) != 2:
        raise ArgumentValueError(f"bc_type has {condition!r}.", "Give a name, or (order, value).")
    order, value = condition[0], doubles(condition[1])
    check_choice("The order of a derivative in bc_type", order, 1, 2)
    if value.shape != shape:
        raise ShapeError(
            f"A derivative in bc_type has the shape {value.shape}.", f"Give it the shape {shape}."
        )
    return int(order), value


def _slopes(h: Array, d: Array, bc_type: Any) -> Array:
    conditions = (bc_type, bc_type) if isinstance(bc_type, str) else bc_type
    if len(conditions) != 2:
        raise ArgumentValueError(f"bc_type has {len(conditions)} parts.", "Give one for each end.")
    start, stop = (_end(condition, d.shape[1:]) for condition in conditions)
    if len(h) == 2 and start is stop is None:  # The two conditions are one. This is the parabola.
        return _solved(h, d, (1.0, 1.0, 2 * d[0]), (1.0, 1.0, 2 * d[1]))
    return _solved(h, d, _end_equation(start, h, d, 1), _end_equation(stop, h[::-1], d[::-1], -1))


class CubicSpline(Piecewise, scipy.interpolate.CubicSpline):
    """SciPy's `CubicSpline`, whose knots, values, end conditions and points may be traced.

    Examples
    --------
    >>> from workbench.scipy.interpolate import CubicSpline
    >>> parabola = CubicSpline([0.0, 1.0, 2.0], [0.0, 1.0, 4.0])
    >>> wb.grad(parabola)(1.5)
    np.float64(3.0)
    """

    def __init__(
        self,
        x: Array,
        y: Array,
        axis: Any = 0,
        bc_type: Any = "not-a-knot",
        extrapolate: Any = None,
    ) -> None:
        if not has_tracer([x, y, bc_type]):
            by_scipy(super().__init__, x, y, axis, bc_type, extrapolate)
            return
        x, y, axis = _samples(x, y, axis)
        if isinstance(bc_type, str) and bc_type == "periodic":
            differ = np.abs(y[0] - y[-1]) > 1e-15 * (1 + np.abs(y[-1]))
            what = "The first and last values of a periodic spline differ."
            y = raise_if_any(differ, y, what, "Repeat the first value at the end.")
            s = _periodic_slopes(*_secants(x, y))
            extrapolate = "periodic" if extrapolate is None else extrapolate
        else:
            s = _slopes(*_secants(x, y), bc_type)
        self._hold(_coefficients(x, y, s), x, extrapolate, axis)


class CubicHermiteSpline(Piecewise, scipy.interpolate.CubicHermiteSpline):
    """SciPy's `CubicHermiteSpline`, whose knots, values, slopes and points may be traced."""

    def __init__(
        self, x: Array, y: Array, dydx: Array, axis: Any = 0, extrapolate: Any = None
    ) -> None:
        if not has_tracer([x, y, dydx]):
            by_scipy(super().__init__, x, y, dydx, axis, extrapolate)
            return
        (_, s, _), (x, y, axis) = _samples(x, dydx, axis), _samples(x, y, axis)
        if s.shape != y.shape:
            raise ShapeError("y and dydx have different shapes.", "Give one slope for each value.")
        self._hold(_coefficients(x, y, s), x, extrapolate, axis)


def _shape_preserving_slopes(h: Array, d: Array) -> Array:
    """Fritsch and Butland's: a harmonic mean of the secants on both sides, or 0 at an extremum."""
    if len(h) == 1:
        return np.concatenate([d, d])

    def at_end(h: Array, d: Array) -> Array:
        s = ((2 * h[0] + h[1]) * d[0] - h[0] * d[1]) / (h[0] + h[1])
        overshoots = (np.sign(d[0]) != np.sign(d[1])) & (np.abs(s) > 3 * np.abs(d[0]))
        return np.where(np.sign(s) != np.sign(d[0]), 0, np.where(overshoots, 3 * d[0], s))[None]

    is_monotone = np.sign(d[:-1]) * np.sign(d[1:]) > 0
    left, right = (np.where(is_monotone, side, 1) for side in (d[:-1], d[1:]))
    mean = 3 * (h[:-1] + h[1:]) / ((2 * h[1:] + h[:-1]) / left + (h[1:] + 2 * h[:-1]) / right)
    return np.concatenate([at_end(h, d), np.where(is_monotone, mean, 0), at_end(h[::-1], d[::-1])])


class PchipInterpolator(Piecewise, scipy.interpolate.PchipInterpolator):
    """SciPy's `PchipInterpolator`, whose knots, values and points may be traced."""

    def __init__(self, x: Array, y: Array, axis: Any = 0, extrapolate: Any = None) -> None:
        if not has_tracer([x, y]):
            by_scipy(super().__init__, x, y, axis, extrapolate)
            return
        x, y, axis = _samples(x, positions("y", y), axis)
        s = _shape_preserving_slopes(*_secants(x, y))
        self._hold(_coefficients(x, y, s), x, extrapolate, axis)


for _ours in (CubicSpline, CubicHermiteSpline, PchipInterpolator):
    STAND_INS[getattr(scipy.interpolate, _ours.__name__)] = _ours
