"""Elementwise operators for the tails of the normal distribution: `log_ndtr` and `erfcx`.

Their textbook derivatives subtract nearly equal numbers in the tail. Here they are written in the
moments M_n(x) = ∫ s^n exp(-xs - s²/2) ds over s > 0, of which M_0 is Mills' ratio. Since
M_n' = -M_(n+1), the ratios r_n = M_n / M_(n-1) have r_n' = r_n (r_n - r_(n+1)), and that keeps its
digits. Integration by parts gives r_n = n / (x + r_(n+1)), and 1 / M_0 = x + r_1.
"""

from __future__ import annotations

import math

import numpy as np
import scipy.special

from workbench.core.op import Op
from workbench.core.values import Value, is_complex
from workbench.ops.complex_parts import real
from workbench.ops.declare import elementwise_op
from workbench.ops.declare_special import family_op, in_float64
from workbench.ops.elementwise import (
    bitwise_and,
    greater_equal,
    logical_not,
    one_where,
    square,
    strong_multiply,
    where,
)
from workbench.ops.maths import ERF_SLOPE, exp, magnitude

_ROOT_TWO, _PEAK = math.sqrt(2), math.sqrt(2 / math.pi)
#: From this x on, the recurrence runs down from this depth, as a continued fraction.
_FAR, _DEPTH = 3, 56
#: Beyond this, 1 / M_0 is x to rounding.
_ROUNDS_TO_X = 1e9


def _hazard(x: np.ndarray) -> np.ndarray:
    return np.where(x > _ROUNDS_TO_X, x, _PEAK / scipy.special.erfcx(x / _ROOT_TWO))


def _moment_ratio(x: np.ndarray, order: int = 1) -> np.ndarray:
    ratio = _hazard(x) - x
    for n in range(1, order):
        ratio = n / ratio - x
    if (is_far := x >= _FAR).any():
        far, fraction = x[is_far], np.zeros(())
        for n in range(_DEPTH + 4 * (order - 1), order - 1, -1):
            fraction = n / (far + fraction)
        ratio[is_far] = fraction
    return ratio


def _ratio_slope(out: Value, x: Value, order: int) -> Value:
    return out * (out - moment_ratio(x, order=order + 1))


def _hazard_slope(x: Value, out: Value) -> Value:
    """r_1 / M_0. In the tail the product rule would cancel on that, so there it is 1 + r_1'."""
    is_far = greater_equal(x, x.dtype.type(_FAR))
    far = one_where(logical_not(is_far), x)
    near = strong_multiply(where(is_far, x.dtype.type(0), out), mean_excess(x))
    return where(is_far, 1 + _ratio_slope(mean_excess(far), far, 1), near)


#: r_n, for n = `order`.
moment_ratio: Op = family_op("moment_ratio", _moment_ratio, _ratio_slope, reads_result=True)
#: 1 / M_0, which is the normal's density at x over its probability beyond x.
normal_hazard = elementwise_op(
    "normal_hazard",
    in_float64(_hazard),
    f"x if x > {_ROUNDS_TO_X} else {_PEAK} / erfcx(x / {_ROOT_TWO})",
    _hazard_slope,
    decomposition=f"exp(-x * x / 2 - log_ndtr(-x)) * {_PEAK / 2}",
)
_FRACTION = "".join(f"r = {n} / (x + r); " for n in range(_DEPTH, 0, -1))
#: r_1, with a kernel. It is the mean distance by which a normal variable exceeds x, if it does.
mean_excess: Op = elementwise_op(
    "mean_excess",
    in_float64(_moment_ratio),
    f"r = 0; {_FRACTION} r if x >= {_FAR} else normal_hazard(x) - x",
    lambda x, out: _ratio_slope(out, x, 1),
)


def _log_ndtr_slope(x: Value) -> Value:
    return _PEAK / erfcx(x / -_ROOT_TWO) if is_complex(x) else normal_hazard(-x)


def _erfcx_slope(x: Value, out: Value) -> Value:
    if not is_complex(x):
        return -_ROOT_TWO * out * mean_excess(_ROOT_TWO * x)
    # The continued fraction holds in the right half of the plane, and far out it needs few terms.
    part = real(x).dtype.type
    is_far = bitwise_and(greater_equal(real(x), part(0)), greater_equal(magnitude(x), part(8)))
    far, fraction = one_where(logical_not(is_far), x), x.dtype.type(0)
    for n in range(14, 0, -1):
        fraction = n / 2 / (far + fraction)
    return where(is_far, -2 * out * fraction, 2 * x * out - ERF_SLOPE)


log_ndtr = elementwise_op("log_ndtr", scipy.special.log_ndtr, "log_ndtr(x)", _log_ndtr_slope)
erfcx: Op = elementwise_op(
    "erfcx",
    scipy.special.erfcx,
    "erfcx(x)",
    _erfcx_slope,
    decomposition=f"2 * exp(x * x + log_ndtr(-{_ROOT_TWO} * x))",
)
erfcinv = elementwise_op(
    "erfcinv",
    scipy.special.erfcinv,
    "erfcinv(x)",
    lambda out: -exp(square(out)) / ERF_SLOPE,
    decomposition=f"-ndtri(x / 2) / {_ROOT_TWO}",
)
