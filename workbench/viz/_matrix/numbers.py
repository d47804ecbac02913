"""Numbers as text: short for a cell, exact for a reading, and steady for the summary."""

from __future__ import annotations

import math

import numpy as np

#: Below this share of the largest number, digits may differ from one CPU to the next.
STEADY_SHARE = {False: 1e-10, True: 1e-3}


def short(value: float, digits: int = 3) -> str:
    """A few digits, with a short exponent."""
    if math.isnan(value):
        return "NaN"
    if 10**digits - 0.5 <= abs(value) < 99_999.5:
        return f"{value:.0f}"
    mantissa, _, exponent = f"{value + 0.0:.{digits}g}".partition("e")
    return f"{mantissa}e{int(exponent)}" if exponent else mantissa


def exact(value: float, dtype: str) -> str:
    """The fewest digits that tell it from every other number of its dtype."""
    if math.isnan(value):
        return "NaN"
    return str(np.dtype(dtype).type(value + 0.0)).removesuffix(".0")


def steady(value: float, scale: float, single: bool) -> str:
    """Up to four digits that rounding does not touch in numbers of size `scale`; "·" if none."""
    if not math.isfinite(value):
        return short(value)
    if not value or not scale:
        return "·"
    # The odd factor keeps the step from one power of ten to the next away from round numbers.
    last_place = math.ceil(math.log10(scale) + math.log10(0.7131 * STEADY_SHARE[single]))
    # The nudge sends a tie such as 0.03125 the same way, whatever its last bits are.
    value = min(abs(value) + 0.0137 * STEADY_SHARE[single] * scale, 1.797e308) * np.sign(value)
    digits = math.floor(math.log10(abs(value))) - last_place + 1
    return short(float(value), min(digits, 4)) if digits > 0 else "·"
