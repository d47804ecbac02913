"""Plans matrix products: for BLAS where it pays, with transposes flagged and never copied."""

from __future__ import annotations

from workbench.compiler.emitter import Emitter, broadcast
from workbench.compiler.loops import axes_of, merged
from workbench.compiler.program import Kernel, View
from workbench.ops.declare import broadcast_shapes
from workbench.ops.elementwise import multiply
from workbench.ops.linalg import as_matrices
from workbench.ops.reduce import sum_

_LARGEST_BLAS_INT = 2**31 - 1


def matmul(emitter: Emitter, x: View, y: View) -> View:
    """The product, as a stack of matrices even where an operand is a vector."""
    x, y = map(emitter.reshaped, (x, y), as_matrices(x.shape, y.shape))
    stack = broadcast_shapes("matmul", x.shape[:-2], y.shape[:-2])
    (rows, depth), columns = x.shape[-2:], y.shape[-1]
    shape = (*stack, rows, columns)
    if depth == 1:
        return emitter.map(multiply.kernel, (x, y), shape, x.dtype)  # type: ignore[arg-type]
    if not depth:
        nothing = View.new((*shape, 0), x.dtype)
        return emitter.reshaped(emitter.fold(sum_.kernel, nothing, [len(shape)]), shape)  # type: ignore[arg-type]

    out = View.new(shape, x.dtype)
    for_blas = x.dtype.kind == "f" and max(rows, depth, columns) <= _LARGEST_BLAS_INT
    if for_blas:
        x, y = (view if _layout(view) else emitter.copy(view) for view in (x, y))
    views = [out, broadcast(x, stack + x.shape[-2:]), broadcast(y, stack + y.shape[-2:])]
    outer = tuple(merged(axes_of(stack, views)))
    arguments: tuple[int, ...]
    if for_blas:
        # BLAS reads by columns, so it is asked for the transposed product, yᵀ xᵀ.
        (x_flag, x_lead), (y_flag, y_lead) = _layout(x), _layout(y)  # type: ignore[misc]
        arguments = (y_flag, x_flag, columns, rows, depth, y_lead, x_lead, columns)
        emitter.emit(Kernel("gemm", (x.dtype,)), views, arguments, outer=outer)
    else:
        arguments = (rows, columns, depth, *x.strides[-2:], *y.strides[-2:])
        emitter.emit(Kernel("matmul", (x.dtype,)), views, arguments, outer=outer)
    return out


def _layout(view: View) -> tuple[int, int] | None:
    """BLAS's transpose flag and leading dimension for a matrix, if it can read it in place."""
    (rows, columns), (row_step, column_step) = view.shape[-2:], view.strides[-2:]
    for flag, lines, line_step, length, step in (
        ("N", rows, row_step, columns, column_step),
        ("T", columns, column_step, rows, row_step),
    ):
        lead = line_step if lines > 1 else length
        if (step == 1 or length == 1) and length <= lead <= _LARGEST_BLAS_INT:
            return ord(flag), lead
    return None
