"""Operators on stacks of matrices.

A factorisation gives its factors flattened and concatenated. Each LAPACK is free to choose the
signs of vectors, so the library's get the signs of NumPy's, which gave the function's value.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench import extend
from workbench_replay.library import Array, Library, Rule

Shape = tuple[int, ...]


def _broadcast_stacks(library: Library, *matrices: Array) -> list[Array]:
    stack = np.broadcast_shapes(*(a.shape[:-2] for a in matrices))
    return [library.xp.broadcast_to(a, (*stack, *a.shape[-2:])) for a in matrices]


def _adjoint(library: Library, a: Array) -> Array:
    return library.xp.conj(a).mT


def _mirrored(library: Library, a: Array, upper: bool = False) -> Array:
    """The Hermitian matrix that NumPy sees when it reads one triangle."""
    a = _adjoint(library, a) if upper else a
    half = (library.xp.tril(a) + library.xp.tril(a, -1)) / 2
    return half + _adjoint(library, half)


def _pack(library: Library, *factors: Array) -> Array:
    flat = [library.xp.reshape(x, (*x.shape[:-2], math.prod(x.shape[-2:]))) for x in factors]
    return library.xp.concat(flat, axis=-1)


def _numpys_factors(
    library: Library, name: str, a: Array, shapes: Sequence[Shape], **params: Any
) -> list[Array]:
    """NumPy's factors, as constants."""
    stack, ends = tuple(a.shape[:-2]), np.cumsum([0, *map(math.prod, shapes)]).tolist()
    packed = library.on_host(
        functools.partial(extend.operators[name].impl, **params),
        [library.own["stop_gradient"](a)],
        (*stack, ends[-1]),
        library.dtype(a),
    )
    return [
        library.xp.reshape(packed[..., start:stop], stack + shape)
        for start, stop, shape in zip(ends, ends[1:], shapes, strict=False)
    ]


def _with_signs_of(library: Library, columns: Array, numpys: Array) -> Array:
    xp = library.xp
    overlaps = xp.sum(xp.conj(columns) * numpys, axis=-2, keepdims=True)
    overlaps = library.own["stop_gradient"](xp.where(overlaps == 0, 1, overlaps))
    return columns * (overlaps / xp.abs(overlaps))


def _extra_columns(library: Library, basis: Array, extra: Array) -> Array:
    """The columns that make a basis square. The basis determines a single one, up to its sign."""
    if extra.shape[-1] != 1:
        return extra
    outside = extra - basis @ (_adjoint(library, basis) @ extra)
    return outside / library.xp.sqrt(_adjoint(library, outside) @ outside)


def free_columns_start(node: extend.Node) -> int | None:
    """Where two or more extra columns start in the result of svd or qr, if it has them."""
    m, n = node.operands[0].shape[-2:]
    if node.op.name == "svd":
        m, n = max(m, n), min(m, n)
    (complete,) = node.params.values()
    return node.results[0].shape[-1] - m * (m - n) if complete and m - n > 1 else None


def _eigh(library: Library, a: Array, upper: bool) -> Array:
    n = a.shape[-1]
    _, like = _numpys_factors(library, "eigh", a, [(1, n), (n, n)], upper=upper)
    w, v = library.xp.linalg.eigh(_mirrored(library, a, upper))
    return _pack(library, w[..., None, :], _with_signs_of(library, v, like))


def _svd(library: Library, a: Array, full: bool) -> Array:
    k, m = sorted(a.shape[-2:])
    shapes = [(m, k), (1, k), (k, k), (m, m - k if full else 0)]
    like_u, _, like_v, extra = _numpys_factors(library, "svd", a, shapes, full=full)
    tall = a if a.shape[-2] == m else _adjoint(library, a)
    u, s, vh = library.xp.linalg.svd(tall, full_matrices=False)
    u, v = (
        _with_signs_of(library, u, like_u),
        _with_signs_of(library, _adjoint(library, vh), like_v),
    )
    return _pack(library, u, s[..., None, :], v, _extra_columns(library, u, extra))


def _qr(library: Library, a: Array, complete: bool) -> Array:
    (m, n), k = a.shape[-2:], min(a.shape[-2:])
    shapes = [(m, k), (k, n), (m, m - k if complete else 0)]
    like, _, extra = _numpys_factors(library, "qr", a, shapes, complete=complete)
    q = _with_signs_of(library, library.xp.linalg.qr(a[..., :k])[0], like)
    return _pack(
        library, q, library.xp.triu(_adjoint(library, q) @ a), _extra_columns(library, q, extra)
    )


def _cofactors(library: Library, *matrices: Array) -> Array:
    """The gradient of the determinant, and its derivatives along the further matrices."""
    a, *directions = _broadcast_stacks(library, *matrices)
    if not directions:
        ones = library.xp.ones_like(a[..., 0, 0])
        return library.xp.conj(library.vjp(library.own["det"], [a], ones)[0])
    return library.jvp(lambda a: _cofactors(library, a, *directions[1:]), [a], directions[:1])


def _tail(library: Library, a: Array, rcond: float) -> Array:
    u, s, vh = library.xp.linalg.svd(a, full_matrices=False)
    return u * library.xp.where(s > rcond * s[..., :1], 0, s)[..., None, :] @ vh


def _preconditioner(library: Library, a: Array, rcond: float) -> Array:
    xp = library.xp
    _, s, vh = xp.linalg.svd(library.own["stop_gradient"](a), full_matrices=False)
    is_full = (s[..., -1:] > rcond * s[..., :1])[..., None]
    identity = library.array(np.eye(s.shape[-1], dtype=library.dtype(a)))
    return xp.where(is_full, _adjoint(library, vh) / s[..., None, :], identity)


def _stein(library: Library, *matrices: Array) -> Array:
    """The Y in Y - B Y C = D, from one linear system in all its entries."""
    xp, (b, c, d) = library.xp, _broadcast_stacks(library, *matrices)
    stack, size = d.shape[:-2], math.prod(d.shape[-2:])
    product = xp.reshape(xp.einsum("...ik,...lj->...ijkl", b, c), (*stack, size, size))
    system = library.array(np.eye(size, dtype=library.dtype(d))) - product
    return xp.reshape(xp.linalg.solve(system, xp.reshape(d, (*stack, size, 1))), d.shape)


def _triangular_solve(
    library: Library, a: Array, b: Array, lower: bool, unit: bool, raises: bool
) -> Array:
    xp = library.xp
    triangle = xp.tril(a, -unit) if lower else xp.triu(a, int(unit))
    diagonal = library.array(unit * np.eye(a.shape[-1], dtype=library.dtype(a)))
    return xp.linalg.solve(*_broadcast_stacks(library, triangle + diagonal, b))


RULES: dict[str, Rule] = {
    "solve": lambda library, a, b: library.xp.linalg.solve(*_broadcast_stacks(library, a, b)),
    "slogdet": lambda library, a: library.xp.stack([*library.xp.linalg.slogdet(a)], -1),
    "pinv": lambda library, a, rcond: library.xp.linalg.pinv(a, rtol=rcond),
    "lstsq": lambda library, a, b, rcond: library.xp.linalg.pinv(a, rtol=rcond) @ b,
    "cholesky": lambda library, a: library.xp.linalg.cholesky(_mirrored(library, a)),
    "eigvalsh": lambda library, a, upper: library.xp.linalg.eigvalsh(_mirrored(library, a, upper)),
    "svdvals": lambda library, a: library.xp.linalg.svdvals(a),
    "cofactors": _cofactors,
    "tail": _tail,
    "preconditioner": _preconditioner,
    "stein": _stein,
    "triangular_solve": _triangular_solve,
    "eigh": _eigh,
    "svd": _svd,
    "qr": _qr,
}
