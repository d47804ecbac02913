"""Lowers solves, inverses, determinants and factorisations.

A tiny matrix has one kernel for each operator. A larger one is factored once, for all operators
that read it or its transpose, and a last step leaves a doubtful result to Python, and so to LAPACK.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.compiler.cpu.ir import Function
from workbench.compiler.cpu.processor import lanes_of
from workbench.compiler.cpu.routines import elimination, lapack, tiny_matrices
from workbench.compiler.cpu.routines.pivots import wide
from workbench.compiler.cpu.routines.routine import (
    Routine,
    by_panels,
    joined,
    shared,
    workspace,
)
from workbench.compiler.emitter import MULTIPLY, Emitter, broadcast, constant, transposed
from workbench.compiler.program import View
from workbench.core.node import Node
from workbench.core.op import Map
from workbench.core.values import is_complex
from workbench.ops.declare import broadcast_shapes
from workbench.ops.determinant import WELL_CONDITIONED
from workbench.ops.reduce import max_

#: The most rows and columns of a tiny matrix.
TINY = 6
#: Beyond this many rows LAPACK computes LU, with its threads. Beyond the second, they outweigh the
#: return to Python for Cholesky's factor, and for a solve with more than so many columns.
_LARGEST_OWN_LU, _LARGEST, _FEW_COLUMNS = 900, 1500, 64
#: With more elements than this, the size of LAPACK's workspace might not fit in 32 bits.
_MOST_FOR_LAPACK = 2**26
_TRUE = constant(np.True_)


def _stacks(emitter: Emitter, node: Node, operands: Sequence[View]) -> tuple[View, list[View]]:
    """A new result, and it and the operands with one axis for the stack."""
    stack = broadcast_shapes(node.op.name, *(x.shape[:-2] for x in operands))
    out = View.new(node.results[0].shape, node.results[0].dtype)
    views = [out, *(broadcast(x, stack + x.shape[-2:]) for x in operands)]
    return out, [joined(emitter, x, len(stack)) for x in views]


def _width(dtype: np.dtype, columns: int) -> int:
    """The columns of a panel: two of the processor's vectors, unless one holds them all."""
    lanes = lanes_of(dtype)
    return lanes if columns <= lanes or dtype.kind == "c" else 2 * lanes


def _cost(n: int, columns: float) -> float:
    """Of the n² multiplications for each column, and of moving it."""
    return 30 + n * columns * (2 + 0.05 * n)


def factorisation(emitter: Emitter, node: Node, *operands: View) -> View | None:
    name, n = node.op.name, operands[0].shape[-1]
    is_tiny = max(x.shape[-1] for x in operands) <= TINY
    if name == "cofactors" and n > 3 and (len(operands) > 1 or is_complex(operands[0])):
        return None
    is_wide = name not in ("det", "slogdet") and operands[-1].shape[-1] > _FEW_COLUMNS
    if (n > _LARGEST and is_wide) or any(0 in x.shape for x in operands):
        return None
    out, views = _stacks(emitter, node, operands)
    flags = [bool(node.params[key]) for key in ("lower", "unit") if key in node.params]
    if is_tiny:
        lanes = lanes_of(wide(out.dtype))
        width = lanes if views[0].shape[0] >= lanes and n <= 4 else 1
        constants = width, Function(getattr(tiny_matrices, name)), *flags
        routine = Routine(tiny_matrices.write, 5 + n**3, constants, width, True, may_stop=True)
        emitter.emit(name, views, routine=routine)
        return out
    if name == "cholesky":
        return emitter.cast(_cholesky(emitter, out, *views[1:]), out.dtype)
    _check(emitter, views, _LOWERINGS[name](emitter, *views, *flags))
    return out


def _check(emitter: Emitter, views: Sequence[View], is_trusted: View) -> None:
    check = Routine(elimination.write_check, 5 + 0.2 * views[0].row.size, may_stop=True)
    emitter.emit("check", [*views, is_trusted], routine=check, accumulates=True)


def _cholesky(emitter: Emitter, like: View, a: View) -> View:
    (count, n, _), out = a.shape, View.new(like.shape, wide(like.dtype))
    width = _width(out.dtype, n)
    routine = Routine(elimination.write_cholesky, _cost(n, n / 2), (width,), may_stop=True)
    views = joined(emitter, out, len(out.shape) - 2), a, workspace(count, n * width, out.dtype)
    emitter.emit("cholesky", views, routine=routine)
    return out


def _lu(emitter: Emitter, a: View) -> tuple[View, View]:
    (count, n, _), dtype = a.shape, wide(a.dtype)
    if n > _LARGEST_OWN_LU:
        return lapack.lu(emitter, a)
    width = _width(dtype, n)
    out = View.new((count, n + 2, math.ceil(n / width) * width), dtype)
    room = workspace(count, (n + 1) * width, dtype)
    emitter.emit("lu", (out, a, room), routine=Routine(elimination.write_lu, _cost(n, n), (width,)))
    both, rest = (out.part((range(count), rows, range(n))) for rows in (range(n), range(n, n + 2)))
    return both, rest


class _Factors:
    """Those of `elimination`, which are made once for a stack of matrices and its transpose."""

    def __init__(self, emitter: Emitter, a: View) -> None:
        (count, n, _), known = a.shape, emitter.derived(a.buffer)
        a = a if a.strides[0] else a._replace(shape=(1, n, n))
        self.are_of_transpose = ("lu", transposed(a)) in known
        if (key := ("lu", transposed(a) if self.are_of_transpose else a)) not in known:
            known[key] = _lu(emitter, a)
        self.both, rest = (broadcast(x, (count, *x.shape[1:])) for x in known[key])
        self.order, self.sign = (
            rest.part((range(count), 0, range(n))),
            rest.part((range(count), 1, 0)),
        )


def _substituted(
    emitter: Emitter, out: View, a: View, b: View, order: Sequence[View], *constants: Any
) -> None:
    (count, n, columns), width = out.shape, _width(a.dtype, out.shape[2])
    if a.strides[2] != 1 and n > 32 and columns > 2 * width:  # Each panel reads all its rows.
        distinct = a if a.strides[0] else a._replace(shape=(1, n, n))
        a = broadcast(emitter.copy(distinct, View.new(distinct.shape, a.dtype)), a.shape)
    for part, sides in by_panels([out, b], width):
        stack = part.shape[0]
        matrix, *rows = (x if stack == count else shared(x.row, stack) for x in (a, *order))
        cost = len(constants[0]) * _cost(n, max(part.shape[2], width) / 2)
        routine = Routine(elimination.write_solve, cost, (width, *constants))
        views = part, matrix, sides, *rows, workspace(stack, n * width, a.dtype)
        emitter.emit("substitute", views, routine=routine)


def _triangular_solve(emitter: Emitter, out: View, a: View, b: View, *flags: bool) -> View:
    _substituted(emitter, out, a, b, (), (flags,), None)
    return shared(_TRUE, out.shape[0])


def _solve(emitter: Emitter, out: View, a: View, b: View) -> View:
    lu = _Factors(emitter, a)
    if lu.are_of_transpose:  # With P A = L U, Aᵀ = Uᵀ Lᵀ P.
        triangles = (True, False), (False, True)
        _substituted(emitter, out, transposed(lu.both), b, [lu.order], triangles, "out")
    else:
        _substituted(emitter, out, lu.both, b, [lu.order], ((True, True), (False, False)), "b")
    return lu.sign


def _inv(emitter: Emitter, out: View, a: View) -> View:
    n = a.shape[-1]
    spike = constant((np.arange(2 * n - 1) == n - 1).astype(a.dtype))
    return _solve(emitter, out, a, spike.restrided(a.shape, n - 1, (0, -1, 1)))


def _det(emitter: Emitter, out: View, a: View) -> View:
    """With two numbers for each matrix, it is `slogdet`."""
    lu, each = _Factors(emitter, a), out.row.size
    routine = Routine(elimination.write_determinant, 10 * a.shape[-1], (each == 2,))
    views = out.restrided((out.shape[0], each), 0, (each, 1)), lu.both, lu.sign
    emitter.emit("determinant", views, routine=routine)
    return lu.sign


def _cofactors(emitter: Emitter, out: View, a: View) -> View:
    """det(A) A⁻ᵀ, to be trusted where that loses few digits."""
    count = out.shape[0]
    inverse, value = View.new(a.shape, wide(a.dtype)), View.new((count, 1, 1), wide(a.dtype))
    _inv(emitter, inverse, a)
    _det(emitter, value, a)
    emitter.map_into(out, MULTIPLY, [value, transposed(inverse)])
    sizes = [emitter.map(Map("abs(x)"), [x], x.shape, x.dtype) for x in (a, inverse)]
    largest = [emitter.cast(emitter.fold(max_.kernel, x, (1, 2)), value.dtype) for x in sizes]  # type: ignore[arg-type]
    test = Map(f"x * y < {WELL_CONDITIONED}")
    return emitter.map(test, largest, value.shape, _TRUE.dtype).with_axes([0])


_LOWERINGS: dict[str, Any] = {
    "solve": _solve,
    "triangular_solve": _triangular_solve,
    "inv": _inv,
    "det": _det,
    "slogdet": _det,
    "cofactors": _cofactors,
}
FACTORISATIONS = (*_LOWERINGS, "cholesky")


def by_lapack(emitter: Emitter, node: Node, a: View) -> View | None:
    if not 0 < math.prod(a.shape[-2:]) <= _MOST_FOR_LAPACK or not a.size:
        return None
    out, views = _stacks(emitter, node, [a])
    _check(emitter, views, lapack.factor(emitter, node, *views))
    return out
