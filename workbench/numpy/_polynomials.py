"""NumPy's polynomials, whose coefficients start with that of the highest power."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.core.errors import ArgumentValueError, ShapeError
from workbench.numpy._arguments import as_shape
from workbench.numpy._convert import strong, traced
from workbench.numpy._dispatch import implements, implements_family
from workbench.numpy._traced import Array


def _vector(p: Array, what: str = "Coefficients") -> Array:
    p = np.atleast_1d(traced(p))
    if p.ndim != 1:
        raise ShapeError(f"{what} have shape {p.shape}.", "Give a vector.")
    return p


@implements(np.polyval)
def polyval(p: Array, x: Array) -> Array:
    x = strong(x)
    total = np.zeros_like(x)
    for coefficient in traced(p):
        total = total * x + coefficient
    return total


@implements_family(np.polyadd, np.polysub)
def termwise(function: Any, a1: Array, a2: Array) -> Array:
    terms = _vector(a1), _vector(a2)
    length = max(map(len, terms))
    first, second = (np.pad(p, (length - len(p), 0)) for p in terms)
    return np.add(first, second) if function is np.polyadd else np.subtract(first, second)


# Asked for order 0, these two give the array itself, as NumPy's do.
@implements(np.polyder, boxes=True)
def polyder(p: Array, m: Any = 1) -> Array:
    p = _vector(p)
    for _ in range(as_shape(m)[0]):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@implements(np.polyint, boxes=True)
def polyint(p: Array, m: Any = 1, k: Array = None) -> Array:
    p, (times,), constants = _vector(p), as_shape(m), _vector(0.0 if k is None else k, "Constants")
    if 1 != len(constants) < times:
        raise ArgumentValueError(
            f"There are {len(constants)} constants for {times} integrations.",
            "Give one for all, or one for each.",
        )
    for i in range(times):
        p = np.append(p / np.arange(len(p), 0, -1), constants[i % len(constants)])
    return p


@implements(np.vander)
def vander(x: Array, N: Any = None, increasing: bool = False) -> Array:
    x = _vector(x, "The points")
    powers = np.arange(len(x) if N is None else as_shape(N)[0])
    return x[:, None] ** (powers if increasing else powers[::-1])
