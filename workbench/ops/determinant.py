"""Determinants, with derivatives of every order that hold at singular matrices too.

The textbook gradient, det(A) A⁻ᵀ, needs an inverse. But det is a polynomial, and its gradient is
the matrix of cofactors whatever the rank. ``cofactors(A, E₁, …, Eₖ)`` is that matrix
differentiated along k directions. Its derivative is the same operator with one direction more.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.core.op import OUT, Op
from workbench.core.values import Spec, Value, is_complex
from workbench.ops.complex_parts import conj, imag, make_complex, real
from workbench.ops.declare import chain, zeros
from workbench.ops.linalg import adjoint, flipped
from workbench.ops.matrices import (
    common_spec,
    directional_op,
    imaginary_only,
    matrix_op,
    over_matrix,
    pack,
    unpack,
)
from workbench.ops.shape import reshaped
from workbench.ops.solve import inv

#: Up to this condition number, det(A) A⁻ᵀ loses at most four digits, and is the fastest way.
WELL_CONDITIONED = 1e4
_TWO_NUMBERS = [(1, 1), (1, 1)]


def _diagonalised(a: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """X, d and Y with X A Y = diag(d) and det X = det Y = 1.

    It is Gaussian elimination with complete pivoting, which never divides by a number smaller
    than the numerator and, unlike the SVD, keeps the small rows of a badly scaled matrix accurate.
    """
    shape, n = a.shape, a.shape[-1]
    a = a.reshape(-1, n, n).copy()
    x, y = np.tile(np.eye(n, dtype=a.dtype), (2, len(a), 1, 1))  # y holds the transpose.
    each = np.arange(len(a))
    for k in range(n - 1):
        largest = np.abs(a[:, k:, k:]).reshape(len(a), -1).argmax(1)
        row, column = k + largest // (n - k), k + largest % (n - k)
        for lines, other in ((a, row), (x, row), (a.mT, column), (y, column)):
            # A swap in which one line changes sign leaves the determinant as it is.
            lines[each, other], lines[:, k] = -lines[:, k], lines[each, other]
        pivot = np.where(a[:, k, k] == 0, 1, a[:, k, k])[:, None, None]
        down, across = a[:, k + 1 :, k, None] / pivot, a.mT[:, k + 1 :, k, None] / pivot
        x[:, k + 1 :] -= down * x[:, None, k]
        y[:, k + 1 :] -= across * y[:, None, k]
        a[:, k + 1 :, k + 1 :] -= down * a[:, None, k, k + 1 :]
    return x.reshape(shape), a.diagonal(0, 1, 2).reshape(shape[:-1]), y.mT.reshape(shape)


def _products_without(d: np.ndarray, count: int) -> np.ndarray:
    """For each choice of `count` places in `d`, the product of the rest; 0 if two are the same."""
    places: tuple[Any, ...] = np.indices((d.shape[-1],) * count, sparse=True)

    def rest(terms: np.ndarray) -> np.ndarray:
        whole = terms.sum(-1).reshape(d.shape[:-1] + (1,) * count)
        return whole - sum(terms[..., place] for place in places)

    vanishes = rest(d == 0) > 0
    for first, second in itertools.combinations(places, 2):
        vanishes |= first == second
    # In logarithms, no partial product overflows.
    size = np.exp(np.where(vanishes, -np.inf, rest(np.log(np.abs(d) + (d == 0)))))
    if is_complex(d):
        return size * np.exp(1j * rest(np.angle(d)))
    return np.where(rest(d < 0) % 2, -size, size)


def _by_elimination(a: np.ndarray, directions: Sequence[np.ndarray]) -> np.ndarray:
    x, d, y = _diagonalised(a)
    n, count = a.shape[-1], len(directions) + 1
    weights, transformed = _products_without(d, count), [x @ e @ y for e in directions]
    # Leibniz's formula at diag(d): each direction takes over one row, the entry of the result
    # takes another, those rows exchange their columns in every way, and the rest give their d.
    result = np.zeros(())
    for columns in itertools.permutations(range(count)):
        factors: list[Any] = [weights, [..., *range(count)]]
        for row, e in enumerate(transformed, 1):
            factors += [e, [..., row, columns[row]]]
        if columns[0]:
            term = np.einsum(*factors, [..., 0, columns[0]])
        else:
            term = np.einsum(*factors, [..., 0])[..., None] * np.eye(n)
        swaps = sum(i > j for i, j in itertools.combinations(columns, 2))
        result = result + (-1) ** swaps * term
    return x.mT @ result @ y.mT


def _by_inverse(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """det(A) A⁻ᵀ, and for each matrix whether that can be trusted."""
    inverse, size = inv(a, raises=False), np.linalg.det(a)
    condition = np.abs(a).max((-2, -1)) * np.abs(inverse).max((-2, -1))
    in_range = np.isfinite(size) & (np.abs(size) >= np.finfo(float).tiny)
    return size[..., None, None] * inverse.mT, in_range & (condition < WELL_CONDITIONED)


def _cofactors(a: Value, *directions: Value) -> Value:
    shape, dtype = common_spec(a, *directions)
    if 0 in shape or len(directions) >= shape[-1]:  # The cofactors have degree n - 1.
        return np.zeros(shape, dtype)
    a = a.astype(np.promote_types(dtype, float))
    with np.errstate(all="ignore"):
        if directions:
            return _by_elimination(a, directions).astype(dtype)
        result, trusted = _by_inverse(a)
        if not trusted.all():
            result[~trusted] = _by_elimination(a[~trusted], ())
        return result.astype(dtype)


# Mixed partials commute, so each derivative is its own transpose.
cofactors = directional_op("cofactors", _cofactors, lambda along, g, xs: conj(along(conj(g), xs)))

det: Op = matrix_op(
    "det",
    np.linalg.det,
    lambda a: Spec(a.shape[:-2], a.dtype),
    lambda da, out, a: reshaped(over_matrix(chain(da, cofactors(a))), out.shape),
    lambda g, _, out, a: [chain(reshaped(g, (*g.shape, 1, 1)), conj(cofactors(a)))],
    square=True,
    keeps=(0,),
)


def _slogdet_jvp(da: Value, out: Value, a: Value) -> Value:
    # log det A changes by tr(A⁻¹ dA). The imaginary part of that turns the sign.
    change = over_matrix(chain(da, flipped(inv(a, raises=False))))
    if not is_complex(a):
        return pack(zeros((1, 1), a.dtype), change)
    sign, _ = unpack(out, _TWO_NUMBERS)
    return pack(chain(imaginary_only(change), sign), real(change))


def _slogdet_vjp(g: Value, _: Any, out: Value, a: Value) -> list[Value]:
    of_sign, of_logarithm = unpack(g, _TWO_NUMBERS)
    if is_complex(a):
        sign, _ = unpack(out, _TWO_NUMBERS)
        of_logarithm = make_complex(real(of_logarithm), imag(chain(of_sign, conj(sign))))
    return [chain(of_logarithm, adjoint(inv(a, raises=False)))]


#: The sign of the determinant and the logarithm of its absolute value, along a last axis.
slogdet: Op = matrix_op(
    "slogdet",
    lambda a: np.stack(np.linalg.slogdet(a), -1),
    lambda a: Spec((*a.shape[:-2], 2), a.dtype),
    _slogdet_jvp,
    _slogdet_vjp,
    square=True,
    keeps=(0, OUT),
)
