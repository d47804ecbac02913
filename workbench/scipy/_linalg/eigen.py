"""Eigenvalue problems. SciPy gives the numbers, and a standard problem of ours the derivatives."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import scipy.linalg

from workbench.core.errors import ArgumentValueError, ShapeError, UnsupportedError
from workbench.core.values import Values, is_complex
from workbench.numpy import _linalg as numpy_linalg
from workbench.numpy._arguments import as_ints
from workbench.numpy._convert import constant, require_concrete, unbox
from workbench.numpy._lengths import as_length
from workbench.numpy._linalg_eig import anchored, eigensystem, matched, stays_real
from workbench.numpy._traced import Array, Traced
from workbench.ops.arbitrary import NOISE, slopeless
from workbench.ops.elementwise import cast
from workbench.ops.linalg import adjoint, matmul
from workbench.ops.matrices import mirrored, square_size
from workbench.ops.substitution import over_triangle, under_triangle
from workbench.ops.triangular import cholesky
from workbench.scipy._dispatch import implements
from workbench.scipy._linalg.operands import floats, phases_to, scipys_results, with_value

#: A number that is unlikely to be an eigenvalue, and one that stands in for 1 / inf.
_SHIFT, _TINY = -(0.5**0.4), 1e-100


def _pencil(name: str, a: Array, b: Array, check_finite: bool) -> tuple[Values, int]:
    """The one or two matrices, and their size."""
    matrices = floats(*([a] if b is None else [a, b]), check=check_finite)
    if len({square_size(name, x) for x in matrices}) > 1:
        raise ShapeError(
            f"{name} got matrices of the shapes {matrices[0].shape} and {matrices[1].shape}.",
            "Give a and b one size.",
        )
    return matrices, matrices[0].shape[-1]


def _in_double(matrices: Values) -> Values:
    """For reducing two matrices to one, whose ties must show as they would in LAPACK."""
    return [cast(x, np.promote_types(x.dtype, float)) for x in matrices]


def _without_slope(flags: Array, x: Array) -> Array:
    return Traced(slopeless(unbox(flags), unbox(x)))


def _hermitian_pairs(matrices: Values, lower: bool, kind: int, vectors: bool) -> list[Array]:
    """All eigenvalues, and if wanted their vectors. With B = L Lᴴ, the steps are LAPACK's."""
    a, triangle = matrices[0], "L" if lower else "U"
    if len(matrices) == 2:
        a, b = _in_double(matrices)
        a, low = mirrored(a, not lower), cholesky(b if lower else adjoint(b))
        if kind == 1:
            a = over_triangle(under_triangle(low, a, lower=True), adjoint(low), lower=False)
        else:
            a = matmul(adjoint(low), matmul(a, low))
    if not vectors:
        return [numpy_linalg.eigvalsh(a, triangle)]
    w, y = numpy_linalg.eigh(a, triangle)
    if len(matrices) == 1 or not w.size:
        return [w, y]
    x: Array = Traced(under_triangle(adjoint(low), unbox(y), lower=False))
    # The reduction's rounding errors grow with the condition of B, and may split a tie.
    weights = abs(np.diagonal(constant(b), 0, -2, -1))[..., None]
    condition = np.max(np.sum(weights * abs(constant(x)) ** 2, -2), -1, keepdims=True)
    gaps = np.diff(constant(w), prepend=-np.inf, append=np.inf)
    noise = NOISE * condition * np.max(abs(constant(w)), -1, keepdims=True)
    is_tied = np.minimum(gaps[..., :-1], gaps[..., 1:]) <= noise
    return [w, _without_slope(is_tied[..., None, :], Traced(low) @ y if kind == 3 else x)]


def _places_of_run(ours: Array, theirs: Array) -> Array:
    """Where the values in an interval, which are padded with NaN, lie among all eigenvalues."""
    n = ours.shape[-1]
    found = np.max(np.count_nonzero(~np.isnan(theirs), -1))
    count = as_length(unbox(found), "a subset of eigenvalues", "Use subset_by_index.")
    if not count:
        return np.zeros((*ours.shape[:-1], 0), int)
    ours = constant(ours)
    misfits = abs(ours[..., : n - count + 1] - theirs[..., :1])
    misfits = misfits + abs(ours[..., count - 1 :] - theirs[..., count - 1 : count])
    return np.argmin(misfits, -1, keepdims=True) + np.arange(count)


@implements(scipy.linalg.eigh)
def eigh(
    a: Array,
    b: Array = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: Any = None,
) -> Any:
    matrices, n = _pencil("eigh", a, b, check_finite)
    options: dict[str, Any] = {"lower": bool(lower), "eigvals_only": bool(eigvals_only)}
    options |= {"type": type, "driver": driver}
    first, last = 0, n - 1
    if subset_by_index is not None:
        first, last = options["subset_by_index"] = as_ints(subset_by_index, "subset_by_index")
        if not 0 <= first <= last < n:
            raise ArgumentValueError(
                f"subset_by_index is [{first}, {last}].",
                f"Give the first and the last index, from 0 to {n - 1}.",
            )
    if subset_by_value is not None:
        if any(x.ndim > 2 for x in matrices):
            raise UnsupportedError("subset_by_value got a stack.", "Use subset_by_index.")
        bounds = require_concrete(subset_by_value, "subset_by_value")
        options["subset_by_value"] = tuple(bounds.tolist())
    count = last + 1 - first
    shapes = [(count,)] if eigvals_only else [(count,), (n, count)]
    theirs = scipys_results("eigh", matrices, shapes, **options)
    ours = _hermitian_pairs(matrices, bool(lower), type, not eigvals_only)
    places: Any = slice(first, last + 1)
    if subset_by_value is not None:
        places = _places_of_run(ours[0], theirs[0].real)
        theirs = [x[..., : len(places)] for x in theirs]
    w = with_value(ours[0][..., places], theirs[0].real)
    if eigvals_only:
        return w
    v = ours[1][..., places]
    return w, with_value(v * phases_to(theirs[1], v), theirs[1])


@implements(scipy.linalg.eigvalsh)
def eigvalsh(
    a: Array,
    b: Array = None,
    *,
    lower: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: Any = None,
) -> Array:
    return eigh(
        a, b, lower=lower, eigvals_only=True, type=type, check_finite=check_finite,
        subset_by_index=subset_by_index, subset_by_value=subset_by_value, driver=driver,
    )  # fmt: skip


def _general_pairs(matrices: Values, w: Array) -> list[Array]:
    """Our eigenvalues, and left and right vectors, in the order of SciPy's values `w`."""
    if len(matrices) == 1:
        ours, right, left = eigensystem(*matrices)
    else:
        # B may be singular. For almost any s, (A - s B)⁻¹ B exists, with the values 1 / (w - s).
        a, b = map(Traced, _in_double(matrices))
        size_a, size_b = (np.linalg.norm(constant(x), axis=(-2, -1))[..., None] for x in (a, b))
        shift = _SHIFT * np.where(size_a * size_b == 0, 1, size_a / size_b)
        inverse = np.linalg.inv(a - shift[..., None] * b)
        ours, right, left = eigensystem(unbox(inverse @ b))
        ours, left = shift + 1 / (ours + (ours == 0) * _TINY), np.conj(inverse).mT @ left
    places = matched(ours, w)
    ours = np.take_along_axis(ours, places, -1)
    left, right = (np.take_along_axis(v, places[..., None, :], -1) for v in (left, right))
    if len(matrices) == 2:  # An infinite value matches none of ours, nor does an inaccurate one.
        margin = np.finfo(w.dtype).eps ** 0.5 * (abs(constant(ours)) + abs(shift))
        is_off = ~(abs(constant(ours) - w) <= margin)
        ours = _without_slope(is_off, ours)
        left, right = (_without_slope(is_off[..., None, :], v) for v in (left, right))
    lengths = np.linalg.norm(left, axis=-2, keepdims=True)  # That of a defective value is 0.
    return [ours, left / (lengths + (lengths == 0)), right]


@implements(scipy.linalg.eig)
@np.errstate(divide="ignore", invalid="ignore")
def eig(
    a: Array,
    b: Array = None,
    left: bool = False,
    right: bool = True,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    (matrices, n), sides = _pencil("eig", a, b, check_finite), [bool(left), bool(right)]
    shapes = [(n,), *[(n, n)] * sum(sides)]
    w, *theirs = scipys_results("eig", matrices, shapes, left=sides[0], right=sides[1])
    ours, *vectors = _general_pairs(matrices, w)
    if not theirs:
        return with_value(ours, w)
    is_real, results = stays_real(matrices, w), [with_value(ours, w)]
    for v, like in zip(itertools.compress(vectors, sides), theirs, strict=True):
        v = v * phases_to(like, v)
        if not is_real:  # For two matrices, LAPACK makes no entry of a complex vector real.
            turned = anchored(v, like, np.bool_(b is None))
            keeps_real = (w.imag[..., None, :] == 0) & (not is_complex(matrices[0]))
            v = np.where(keeps_real, v, turned)
        results.append(with_value(v, like.real if is_real else like))
    return tuple(results)


@implements(scipy.linalg.eigvals)
def eigvals(
    a: Array, b: Array = None, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    return eig(a, b, right=False, check_finite=check_finite)
