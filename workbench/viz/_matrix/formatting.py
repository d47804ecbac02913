"""Formats numbers: `short` for a cell, `exact` on hover, and `stable` for the view's text."""

from __future__ import annotations

import math

import numpy as np

#: Digits below this share of the largest number may differ between CPUs. By whether it is float32.
STABLE_PRECISION = {False: 1e-10, True: 1e-3}


def short(value: float, digits: int = 3) -> str:
    """A few digits, with a short exponent."""
    if math.isnan(value):
        return "NaN"
    if 10**digits - 0.5 <= abs(value) < 99_999.5:
        return f"{value:.0f}"
    mantissa, _, exponent = f"{value + 0.0:.{digits}g}".partition("e")
    return f"{mantissa}e{int(exponent)}" if exponent else mantissa


def exact(value: float, dtype: str) -> str:
    """The fewest digits that identify the number in its dtype."""
    if math.isnan(value):
        return "NaN"
    return str(np.dtype(dtype).type(value + 0.0)).removesuffix(".0")


def stable(value: float, scale: float, is_float32: bool) -> str:
    """Up to four digits that are the same on any CPU, among numbers of size `scale`; or "·"."""
    if not math.isfinite(value):
        return short(value)
    if not value or not scale:
        return "·"
    precision = STABLE_PRECISION[is_float32]
    # The odd factor keeps a round `scale` away from the point where the number of digits changes.
    last_place = math.ceil(math.log10(scale) + math.log10(0.7131 * precision))
    # A small offset makes a tie such as 0.03125 round the same way, whatever its last bits are.
    value = min(abs(value) + 0.0137 * precision * scale, 1.797e308) * np.sign(value)
    digits = math.floor(math.log10(abs(value))) - last_place + 1
    return short(float(value), min(digits, 4)) if digits > 0 else "·"
