"""Lowers solves, inverses, determinants and Cholesky's factorisation.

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
from workbench.compiler.cpu.routines import elimination, tiny_matrices
from workbench.compiler.cpu.routines.pivots import wide
from workbench.compiler.cpu.routines.routine import (
    Routine,
    by_panels,
    joined,
    shared,
    workspace,
)
from workbench.compiler.cpu.runtime.walk import write_stop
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
#: Beyond this many rows LAPACK's threads outweigh the return to Python.
_LARGEST = 1500
#: Threads share a stack that NumPy factors if the matrices have at most so many elements, since
#: LAPACK has threads of its own for larger ones. A block should take so many nanoseconds.
_SMALL_FOR_LAPACK, _PER_PYTHON_BLOCK = 4096, 500_000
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
    if n > _LARGEST or any(0 in x.shape for x in operands):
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
    is_trusted = _LOWERINGS[name](emitter, *views, *flags)
    check = Routine(elimination.write_check, 5 + 0.2 * views[0].row.size, may_stop=True)
    emitter.emit("check", [*views, is_trusted], routine=check, accumulates=True)
    return out


def _cholesky(emitter: Emitter, like: View, a: View) -> View:
    (count, n, _), out = a.shape, View.new(like.shape, wide(like.dtype))
    width = _width(out.dtype, n)
    routine = Routine(elimination.write_cholesky, _cost(n, n / 2), (width,), may_stop=True)
    views = joined(emitter, out, len(out.shape) - 2), a, workspace(count, n * width, out.dtype)
    emitter.emit("cholesky", views, routine=routine)
    return out


def _factors(emitter: Emitter, a: View) -> tuple[View, bool]:
    """The `elimination` factors of each matrix, and whether they are those of its transpose."""
    (count, n, _), dtype, known = a.shape, wide(a.dtype), emitter.derived(a.buffer)
    a = a if a.strides[0] else a._replace(shape=(1, n, n))
    is_transposed = ("factors", transposed(a)) in known
    if (key := ("factors", transposed(a) if is_transposed else a)) not in known:
        width = _width(dtype, n)
        known[key] = View.new((a.shape[0], n + 2, math.ceil(n / width) * width), dtype)
        routine = Routine(elimination.write_lu, _cost(n, n), (width,))
        room = workspace(a.shape[0], (n + 1) * width, dtype)
        emitter.emit("lu", (known[key], a, room), routine=routine)
    return broadcast(known[key], (count, *known[key].shape[1:])), is_transposed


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


def _sign(factors: View) -> View:
    count, rows, _ = factors.shape
    return factors.part((range(count), rows - 1, 0))


def _solve(emitter: Emitter, out: View, a: View, b: View) -> View:
    (factors, is_transposed), (count, n, _) = _factors(emitter, a), a.shape
    both, order = (factors.part((range(count), rows, range(n))) for rows in (range(n), n))
    if is_transposed:  # With P A = L U, Aᵀ = Uᵀ Lᵀ P.
        triangles = (True, False), (False, True)
        _substituted(emitter, out, transposed(both), b, [order], triangles, "out")
    else:
        _substituted(emitter, out, both, b, [order], ((True, True), (False, False)), "b")
    return _sign(factors)


def _inv(emitter: Emitter, out: View, a: View) -> View:
    n = a.shape[-1]
    spike = constant((np.arange(2 * n - 1) == n - 1).astype(a.dtype))
    return _solve(emitter, out, a, spike.restrided(a.shape, n - 1, (0, -1, 1)))


def _det(emitter: Emitter, out: View, a: View) -> View:
    """With two numbers for each matrix, it is `slogdet`."""
    factors, each = _factors(emitter, a)[0], out.row.size
    routine = Routine(elimination.write_determinant, 10 * a.shape[-1], (each == 2,))
    views = out.restrided((out.shape[0], each), 0, (each, 1)), factors
    emitter.emit("determinant", views, routine=routine)
    return _sign(factors)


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


def by_numpy(emitter: Emitter, node: Node, a: View) -> View | None:
    """Leave a stack of small matrices to NumPy, which lets go of the GIL, in blocks for threads."""
    size, count = math.prod(a.shape[-2:]), math.prod(a.shape[:-2])
    cost = 1000 + 20 * size * math.sqrt(size)
    if not 0 < size <= _SMALL_FOR_LAPACK or count * cost < _PER_PYTHON_BLOCK:
        return None
    out, views = _stacks(emitter, node, [a])
    least = math.ceil(_PER_PYTHON_BLOCK / cost)
    emitter.emit("python", views, routine=Routine(write_stop, cost, (), least, may_stop=True))
    return out
