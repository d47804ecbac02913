"""Eigenvalues of Hermitian matrices, singular values, and their vectors.

The rules hold the values as a row, so that they broadcast over the vectors, which are columns.

Where two values tie, their vectors are arbitrary, and the second derivative of the values has a
term 0 / 0. Dropping it would be wrong, as for ``sum((w - 1) ** 2)`` at the identity. So the rules
give tied vectors the derivative NaN, and a second derivative is NaN and not a wrong number.

The rules move a complex vector without turning its phase. `phases` adds the turn that LAPACK makes.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.core.op import Op
from workbench.core.values import Shape, Spec, Value, is_complex, real_dtype
from workbench.ops.arbitrary import (
    NOISE,
    guarded,
    pull_extra,
    push_extra,
    refusal,
    slopeless,
    spoiled,
)
from workbench.ops.complex_parts import conj, real
from workbench.ops.declare import chain
from workbench.ops.elementwise import (
    absolute,
    bitwise_and,
    bitwise_or,
    cast,
    equal,
    is_zero,
    less_equal,
    logical_not,
    one_where,
    stop_gradient,
    where,
)
from workbench.ops.linalg import adjoint, flipped, times
from workbench.ops.maths import magnitude
from workbench.ops.matrices import (
    diagonal_row,
    down_columns,
    eye,
    folded,
    imaginary_only,
    like,
    matrix_op,
    matrix_shape,
    mirrored,
    only_where,
    over_matrix,
    pack,
    packed_spec,
    real_only,
    row_range,
    scaled,
    square_size,
    tall,
    total,
    unpack,
)
from workbench.ops.phases import is_diagonal, with_free_phase, with_phases
from workbench.ops.reduce import max_, sum_
from workbench.ops.shape import reshaped


def close(row: Value, relative: float, floor: Value = 0) -> Value:
    """For each pair of entries, whether they are equal within a tolerance."""
    row = stop_gradient(row)
    margin = relative * magnitude(row)
    return less_equal(magnitude(row - flipped(row)), margin + flipped(margin) + floor)


def _largest(x: Value) -> Value:
    return over_matrix(x, max_ if x.shape[-1] else sum_)


class _Spectrum:
    """A row of eigenvalues or singular values, and which of them tie to within rounding."""

    def __init__(self, values: Value) -> None:
        self.values, self.eps = real(values), float(np.finfo(values.dtype).eps)
        self.diagonal = eye(values.shape[-1])
        self.noise = NOISE * _largest(absolute(stop_gradient(self.values)))
        self.same = bitwise_or(self.diagonal, close(self.values, 4 * self.eps, self.noise))
        ties = bitwise_and(self.same, ~self.diagonal)
        self.tied = down_columns(ties)

    def over(self, x: Value, divisors: Value) -> Value:
        """x / divisors for the pairs of values that differ, and 0 for the others."""
        return only_where(logical_not(self.same), scaled(x, 1 / one_where(self.same, divisors)))

    def over_gaps(self, x: Value) -> Value:
        return self.over(x, self.values - flipped(self.values))

    def over_sums(self, x: Value) -> Value:
        return self.over(x, self.values + flipped(self.values))

    def unequal_cotangents(self, g: Value) -> Value:
        """The values that equal another but have a different cotangent.

        Then the gradient depends on the arbitrary vectors, even if their own cotangent happens to
        be zero, as it is for V log(w) Vᴴ at the identity.
        """
        equals = bitwise_and(equal(self.values, flipped(self.values)), ~self.diagonal)
        return down_columns(bitwise_and(equals, logical_not(close(g, self.eps**0.5))), max_)


def as_row(x: Value) -> Value:
    return reshaped(x, (*x.shape[:-1], 1, x.shape[-1]))


def _end_row(x: Value, last: bool) -> Value:
    n = x.shape[-2]
    return row_range(x, n - 1, n) if last else row_range(x, 0, 1)


def _nan_where(flags: Value, x: Value) -> Value:
    return where(flags, x.dtype.type(np.nan), x)


def eigh_shapes(a: Value) -> list[Shape]:
    """The shapes of the row of eigenvalues and of the eigenvectors."""
    n = square_size("eigh", a)
    return [(1, n), (n, n)]


def _eigh(a: Value, upper: bool) -> Value:
    w, v = np.linalg.eigh(a, "U" if upper else "L")
    return pack(as_row(w), v)


def _eigenpairs(out: Value, a: Value) -> tuple[_Spectrum, Value]:
    w, v = unpack(out, eigh_shapes(a))
    spectrum = _Spectrum(w)
    return spectrum, slopeless(spectrum.tied, v)


def eigh_factors(a: Value, upper: bool) -> list[Value]:
    """The row of eigenvalues and the eigenvectors, for the user."""
    w, v = unpack(eigh(a, upper=upper), eigh_shapes(a))
    if is_complex(a) and 0 not in a.shape:
        # The reflections that make A tridiagonal leave one row alone, so that row is real.
        (v,) = with_phases([v], _end_row(v, last=upper), is_diagonal(mirrored(a, upper)))
    return guarded(real(w), [v], [_Spectrum(w).tied])


def _eigh_jvp(da: Value, out: Value, a: Value, upper: bool) -> Value:
    # With M = Vᴴ dA V: dwᵢ = Mᵢᵢ, and dvⱼ = Σᵢ vᵢ Mᵢⱼ / (wⱼ - wᵢ).
    w, v = _eigenpairs(out, a)
    da = mirrored(da, upper)
    m = times(adjoint(v), times(da, v))
    return pack(real(diagonal_row(m)), spoiled(times(v, w.over_gaps(m)), w.tied, da))


def _eigh_vjp(g: Value, _: Any, out: Value, a: Value, upper: bool) -> list[Value]:
    w, v = _eigenpairs(out, a)
    gw, gv = unpack(g, eigh_shapes(a))
    gw = real_only(gw)
    rotation = w.over_gaps(times(adjoint(v), gv))
    gm = where(w.diagonal, _nan_where(w.unequal_cotangents(gw), gw), rotation)
    return [folded(times(times(v, gm), adjoint(v)) + refusal(gv, w.tied), upper)]


#: The factors of `eigh_shapes`, packed. It reads only one triangle.
eigh: Op = matrix_op(
    "eigh", _eigh, lambda a, upper: packed_spec(a, eigh_shapes(a)), _eigh_jvp, _eigh_vjp
)


def _eigvalsh_jvp(da: Value, out: Value, a: Value, upper: bool) -> Value:
    _, v = _eigenpairs(eigh(a, upper=upper), a)
    return reshaped(real(down_columns(chain(times(mirrored(da, upper), v), conj(v)))), out.shape)


def _eigvalsh_vjp(g: Value, _: Any, out: Value, a: Value, upper: bool) -> list[Value]:
    _, v = _eigenpairs(eigh(a, upper=upper), a)
    return [folded(times(chain(cast(as_row(g), v.dtype), v), adjoint(v)), upper)]


eigvalsh: Op = matrix_op(
    "eigvalsh",
    lambda a, upper: np.linalg.eigvalsh(a, "U" if upper else "L"),
    lambda a, upper: Spec((*a.shape[:-2], square_size("eigvalsh", a)), real_dtype(a.dtype)),
    _eigvalsh_jvp,
    _eigvalsh_vjp,
    keeps=(0,),
)


def svd_shapes(a: Value, full: bool) -> list[Shape]:
    """The shapes of U, of the row s, of V, and of the extra columns that make U square.

    They are those of the tall one of A and Aᴴ, so for a wide A, U and V are swapped.
    """
    k, m = sorted(matrix_shape("svd", a))
    return [(m, k), (1, k), (k, k), (m, m - k if full else 0)]


def _svd(a: Value, full: bool) -> Value:
    u, s, vh = np.linalg.svd(a, full)
    u, v = (adjoint(vh), u) if a.shape[-2] < a.shape[-1] else (u, adjoint(vh))
    k = s.shape[-1]
    return pack(u[..., :k], as_row(s), v, u[..., k:])


class _SVD:
    """The factors of a tall or square matrix, and what the rules derive from them.

    Let P = Uᴴ dA V. Then ds is its real diagonal. Its Hermitian part, over sⱼ - sᵢ, rotates U and V
    alike, and its skew part, over sⱼ + sᵢ, rotates them in opposite ways. Its imaginary diagonal,
    and the part of dA V outside the span of U, change only U.
    """

    def __init__(self, out: Value, a: Value, full: bool) -> None:
        u, s, v, extra = unpack(out, svd_shapes(a, full))
        self.s, self.is_tall = _Spectrum(s), u.shape[-2] > u.shape[-1]
        vanishes = less_equal(self.s.values, self.s.noise)
        self.divisors = one_where(vanishes, self.s.values)
        # In a tall matrix, a zero value ties with the implicit zero values of the extra columns.
        # In a complex one, it leaves the phase of its column of U open.
        is_open = self.is_tall or is_complex(a)
        self.free_u = bitwise_or(self.s.tied, vanishes) if is_open else self.s.tied
        self.u, self.v = slopeless(self.free_u, u), slopeless(self.s.tied, v)
        dual = times(self.over_s(self.u), adjoint(self.v)) if extra.shape[-1] == 1 else None
        self.for_extra = extra, dual, over_matrix(vanishes)

    def over_s(self, x: Value) -> Value:
        return scaled(x, 1 / self.divisors)

    def turn(self, x: Value) -> Value | None:
        """The imaginary diagonal of x, over s."""
        if not is_complex(x):
            return None
        return only_where(self.s.diagonal, self.over_s(imaginary_only(x)))


def svd_factors(a: Value, full: bool) -> list[Value]:
    """The factors of `svd_shapes`, for the user."""
    out = svd(a, full=full)
    (u, s, v, extra), at = unpack(out, svd_shapes(a, full)), _SVD(stop_gradient(out), a, full)
    if is_complex(a) and 0 not in a.shape:
        # The reflections that make A bidiagonal leave the first row of V alone.
        u, v = with_phases([u, v], _end_row(v, last=False), is_diagonal(a))
        extra = with_free_phase(extra)
    s, u, v = guarded(real(s), [u, v], [at.free_u, at.s.tied])
    return [u, s, v, extra]


def _svd_jvp(da: Value, out: Value, a: Value, full: bool) -> Value:
    at, da = _SVD(out, a, full), tall(da)
    moved = times(da, at.v)
    p = times(adjoint(at.u), moved)
    alike, opposite = at.s.over_gaps(p + adjoint(p)) / 2, at.s.over_sums(p - adjoint(p)) / 2
    outside = at.over_s(moved - times(at.u, p)) if at.is_tall else None
    du, dv = (
        total(times(at.u, total(alike + opposite, at.turn(p))), outside),
        times(at.v, alike - opposite),
    )
    du, dv = spoiled(du, at.free_u, da), spoiled(dv, at.s.tied, da)
    return pack(du, real(diagonal_row(p)), dv, push_extra(da, *at.for_extra))


def _svd_vjp(g: Value, _: Any, out: Value, a: Value, full: bool) -> list[Value]:
    at = _SVD(out, a, full)
    gu, gs, gv, g_extra = unpack(g, svd_shapes(a, full))
    gs = real_only(gs)
    # A singular value of zero also equals its own negative, which has the opposite cotangent.
    at_zero = bitwise_and(is_zero(at.s.values), logical_not(is_zero(gs)))
    gs = _nan_where(bitwise_or(at.s.unequal_cotangents(gs), bitwise_and(at.free_u, at_zero)), gs)
    in_u, in_v = times(adjoint(at.u), gu), times(adjoint(at.v), gv)
    alike, opposite = at.s.over_gaps(in_u + in_v) / 2, at.s.over_sums(in_u - in_v) / 2
    gp = where(at.s.diagonal, gs, alike + adjoint(alike) + opposite - adjoint(opposite))
    outside = at.over_s(gu - times(at.u, in_u)) if at.is_tall else None
    ga = times(total(times(at.u, total(gp, at.turn(in_u))), outside), adjoint(at.v))
    refused = refusal(gu, at.free_u) + refusal(gv, at.s.tied)
    return [like(a, total(ga, refused, pull_extra(g_extra, *at.for_extra)))]


#: The factors of `svd_shapes`, packed.
svd: Op = matrix_op(
    "svd", _svd, lambda a, full: packed_spec(a, svd_shapes(a, full)), _svd_jvp, _svd_vjp
)


def _svdvals_jvp(da: Value, out: Value, a: Value) -> Value:
    at = _SVD(svd(a, full=False), a, False)
    return reshaped(real(down_columns(chain(times(tall(da), at.v), conj(at.u)))), out.shape)


def _svdvals_vjp(g: Value, _: Any, out: Value, a: Value) -> list[Value]:
    at = _SVD(svd(a, full=False), a, False)
    return [like(a, times(chain(cast(as_row(g), a.dtype), at.u), adjoint(at.v)))]


svdvals: Op = matrix_op(
    "svdvals",
    np.linalg.svdvals,
    lambda a: Spec((*a.shape[:-2], min(matrix_shape("svd", a))), real_dtype(a.dtype)),
    _svdvals_jvp,
    _svdvals_vjp,
    keeps=(0,),
)
