"""Piecewise polynomials: their values, derivatives and integrals.

Piece i is Σₖ c[k, i] (t - x[i]) ** (degree - k). As in SciPy, a knot belongs to the piece that
starts there, and the last knot to the last piece. That settles the derivatives that jump there.
"""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np
import scipy.interpolate

from workbench.core.errors import ArgumentValueError, ShapeError, UnsupportedError
from workbench.numpy._arguments import as_int
from workbench.numpy._checks import raise_if_any
from workbench.numpy._convert import constant, has_traced, has_tracer, strong, traced
from workbench.numpy._dispatch import box_result
from workbench.numpy._traced import Array
from workbench.scipy._dispatch import NO_RULE, STAND_INS
from workbench.scipy._interpolate.subclasses import (
    Attribute,
    StandIn,
    by_scipy,
    doubles,
    interval_of,
    own,
    positions,
)


def spread(x: Array, like: Array) -> Array:
    """`x` with axes of size 1 behind it, so that it broadcasts against the values in `like`."""
    x = traced(x)
    return x.reshape(x.shape + (1,) * (like.ndim - x.ndim))


def _polynomial(c: Array, s: Array) -> Array:
    """The sum of the powers of `s`, from the lowest, which is SciPy's order."""
    total, power = c[-1], None
    for k in range(len(c) - 2, -1, -1):
        power = spread(s, total) if power is None else power * spread(s, total)
        total = total + c[k] * power
    return total


def _derivative(c: Array, nu: int) -> Array:
    if nu >= len(c):
        return traced(np.zeros((1, *c.shape[1:]), c.dtype))
    factors = [float(math.perm(power, nu)) for power in range(len(c) - 1, nu - 1, -1)]
    return c[: len(c) - nu] * spread(factors, c) if nu else c


def _integral(c: Array) -> Array:
    """The integral of each piece from its own start."""
    powers = spread(np.arange(len(c), 0.0, -1), c)
    return traced(np.concatenate([c / powers, np.zeros((1, *c.shape[1:]))]))


def _in_pieces(c: Array, x: Array, t: Array) -> tuple[Array, Array]:
    """The value at each `t`, and the number of its piece."""
    direction = np.where(x[-1] >= x[0], 1.0, -1.0)
    piece = interval_of(direction * constant(t), direction * constant(x))
    return _polynomial([row[piece] for row in c], t - x[piece]), piece


def _in_period(x: Array, t: Array) -> Array:
    return x[0] + (t - x[0]) % (x[-1] - x[0])


def _undefined(values: Array, x: Array, t: Array, extrapolate: Any) -> Array:
    """NaN at a NaN, and outside the knots unless it extrapolates. So are the derivatives there."""
    outside = (t < np.minimum(x[0], x[-1])) | (t > np.maximum(x[0], x[-1]))
    is_undefined = np.isnan(t) if extrapolate else np.isnan(t) | outside
    return values * spread(np.where(is_undefined, np.nan, 1.0), values)


class Piecewise(metaclass=StandIn):
    """The methods of SciPy's `PPoly`, for traced coefficients, knots or points."""

    c, x, axis, extrapolate = Attribute(), Attribute(), Attribute(), Attribute()

    def _hold(self, c: Array, x: Array, extrapolate: Any, axis: int) -> Self:
        extrapolate = (
            extrapolate if extrapolate == "periodic" else extrapolate is None or bool(extrapolate)
        )
        vars(self).update(c=own(c), x=own(x), extrapolate=extrapolate, axis=axis)
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        if has_traced(self.c):  # It lacks the private state that SciPy's would copy.
            return self.construct_fast, (self.c, self.x, self.extrapolate, self.axis)
        return super().__reduce_ex__(protocol)

    def _is_plain(self, *arguments: Any) -> bool:
        return not has_tracer([self.c, self.x, *arguments])

    @property
    def _scipy(self) -> Any:
        return super()

    @classmethod
    def construct_fast(cls, c: Array, x: Array, extrapolate: Any = None, axis: int = 0) -> Self:
        if not has_tracer([c, x]):
            return by_scipy(super().construct_fast, c, x, extrapolate, axis)  # type: ignore[misc]
        return object.__new__(cls)._hold(c, x, extrapolate, axis)

    def __call__(self, x: Array, nu: Any = 0, extrapolate: Any = None) -> Array:
        if self._is_plain(x):
            return by_scipy(self._scipy.__call__, x, nu, extrapolate)
        if (nu := as_int(nu, "nu")) < 0:
            raise ArgumentValueError(f"nu is {nu}.", "For an integral, use .antiderivative().")
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        knots, t = strong(self.x), positions("The point", x)
        t = _in_period(knots, t) if extrapolate == "periodic" else t
        values, _ = _in_pieces(_derivative(strong(self.c), nu), knots, t)
        values = _undefined(values, knots, t, extrapolate)
        return box_result(np.moveaxis(values, range(t.ndim), range(self.axis, self.axis + t.ndim)))

    def derivative(self, nu: Any = 1) -> Self:
        if self._is_plain():
            return self._scipy.derivative(as_int(nu, "nu"))
        if (nu := as_int(nu, "nu")) < 0:
            return self.antiderivative(-nu)
        return self.construct_fast(_derivative(self.c, nu), self.x, self.extrapolate, self.axis)

    def antiderivative(self, nu: Any = 1) -> Self:
        if self._is_plain():
            return self._scipy.antiderivative(as_int(nu, "nu"))
        if (nu := as_int(nu, "nu")) <= 0:
            return self.derivative(-nu)
        c = self.c
        for _ in range(nu):
            c = _integral(c)
            areas = _polynomial(c, np.diff(self.x))
            starts = np.cumulative_sum(areas[:-1], axis=0, include_initial=True)
            c = np.concatenate([c[:-1], starts[None]])
        extrapolate = self.extrapolate != "periodic" and self.extrapolate
        return self.construct_fast(c, self.x, extrapolate, self.axis)

    def integrate(self, a: Array, b: Array, extrapolate: Any = None) -> Array:
        if self._is_plain(a, b):
            return by_scipy(self._scipy.integrate, a, b, extrapolate)
        if strong(a).ndim or strong(b).ndim:
            raise ShapeError(
                "A limit of the integral is an array.", "Give numbers, or use wb.vmap."
            )
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        c, x, limits = _integral(strong(self.c)), strong(self.x), positions("A limit", [a, b])
        t = _in_period(x, limits) if extrapolate == "periodic" else limits
        parts, piece = _in_pieces(c, x, t)
        parts = _undefined(parts, x, t, extrapolate)
        # How often each piece counts in full. Those before both limits would only cost digits.
        turns: Array = (
            np.round(constant((limits - t) / (x[-1] - x[0]))) if t is not limits else [0.0, 0.0]
        )
        before = np.arange(len(x) - 1) < piece[:, None]
        areas = _polynomial(c, np.diff(x))
        counts = spread(turns[1] - turns[0] + before[1] - before[0], areas)
        return box_result(
            np.sum(np.where(counts == 0, 0, areas) * counts, axis=0) + parts[1] - parts[0]
        )

    def _without_rule(self, name: str, *args: Any, **kwargs: Any) -> Any:
        if not self._is_plain(*args, *kwargs.values()):
            raise UnsupportedError(f"A spline's {name} has no rule for traced values.", NO_RULE)
        return by_scipy(getattr(self._scipy, name), *args, **kwargs)

    def solve(self, *args: Any, **kwargs: Any) -> Any:  # `roots` calls it too.
        return self._without_rule("solve", *args, **kwargs)

    def extend(self, *args: Any, **kwargs: Any) -> Any:
        return self._without_rule("extend", *args, **kwargs)


class PPoly(Piecewise, scipy.interpolate.PPoly):
    """SciPy's `PPoly`, whose coefficients, knots and points may be traced."""

    def __init__(self, c: Array, x: Array, extrapolate: Any = None, axis: int = 0) -> None:
        if not has_tracer([c, x]):
            by_scipy(super().__init__, c, x, extrapolate, axis)
            return
        c, x = doubles(c), positions("x", x)
        fits = x.ndim == 1 and 0 <= axis < c.ndim - 1 and c.shape[axis + 1] == len(x) - 1
        if not fits or 0 in c.shape[axis : axis + 2]:
            raise ShapeError(
                f"Coefficients of shape {c.shape} do not fit knots of shape {x.shape}.",
                "From `axis` on, give c one row for each power and one column for each interval.",
            )
        is_sorted = np.all(x[1:] >= x[:-1]) | np.all(x[1:] <= x[:-1])
        x = raise_if_any(~is_sorted, x, "The knots neither rise nor fall.", "Sort them.")
        self._hold(np.moveaxis(c, (axis, axis + 1), (0, 1)), x, extrapolate, axis)


STAND_INS[scipy.interpolate.PPoly] = PPoly
