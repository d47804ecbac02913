"""The derivatives of digamma on complex numbers. SciPy has them only on real ones."""

from __future__ import annotations

import math

import numpy as np
import scipy.special
from numpy.polynomial import Polynomial

#: From this real part on, so many terms of the asymptotic series are enough for low orders.
_FAR, _TERMS = 16, 10


def complex_polygamma(z: np.ndarray, order: int) -> np.ndarray:
    """For an order above 0."""
    is_left = z.real < 0
    w, power = np.where(is_left, 1 - z, z), order + 1
    # It is ± order! Σ (w + k)^-power. Euler and Maclaurin's formula gives the tail of that sum.
    far, bernoulli = w + (steps := _FAR + order), scipy.special.bernoulli(2 * _TERMS)
    total = far**-order * (1 / order + 0.5 / far)
    for k in range(2, 2 * _TERMS + 1, 2):
        total += bernoulli[k] * math.comb(order + k - 1, order) / k * (1 / far) ** (order + k)
    total += sum((w + k) ** -power for k in reversed(range(steps)))
    right = (-1) ** power * math.factorial(order) * total
    # On the left, ψ(z) = ψ(1 - z) - π cot(πz). Each derivative of cot is a polynomial in it.
    slope = Polynomial([0, np.pi])
    for _ in range(order):
        slope = slope.deriv() * Polynomial([-np.pi, 0, -np.pi])
    cotangent = 1 / np.tan(np.pi * (z - np.rint(z.real)))
    return np.where(is_left, (-1) ** order * right - slope(cotangent), right)
