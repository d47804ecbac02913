"""What the operators on stacks of matrices share: their declaration, triangles and packing."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from workbench.core.errors import MatrixError, ShapeError
from workbench.core.op import OUT, Derivative, Op
from workbench.core.values import Shape, Spec, Value, Values, is_complex, real_dtype
from workbench.ops.complex_parts import imag, make_complex, real
from workbench.ops.declare import align_batches, broadcast_shapes, chain, zeros
from workbench.ops.elementwise import cast, where
from workbench.ops.index import index
from workbench.ops.linalg import adjoint
from workbench.ops.reduce import sum_
from workbench.ops.shape import broadcast, concatenate, reshaped

#: For each operator that LAPACK may fail to compute: what that means, and what to do about it.
FAILURES: dict[Op, tuple[str, str]] = {}


def matrix_op(
    name: str,
    impl: Callable[..., Value],
    infer: Callable[..., Spec],
    jvp: Any = None,
    vjp: Any = None,
    *,
    square: bool = False,
    keeps: Collection[int] | Callable[[Sequence[int]], Collection[int]] = (OUT,),
    batch: Callable[..., Value] | None = None,
    failure: tuple[str, str] = ("did not converge", "Check the matrix for NaN and inf."),
) -> Op:
    """Declare an operator on stacks of matrices, which broadcast against each other.

    The rules are ``jvp(*tangents, out, *operands)`` and ``vjp(g, wanted, out, *operands)``, and
    never see an empty operand. Without them the result is a constant. `square` requires the first
    operand to be so. `keeps` names what `vjp` reads, or gives that for the wanted operands.
    `failure` says what it means when LAPACK fails, and what to do about it.
    """

    def spec(*operands: Value, **params: Any) -> Spec:
        if square:
            square_size(name, operands[0])
        return infer(*operands, **params)

    def run(*operands: Value, **params: Any) -> Value:
        spec(*operands, **params)
        try:
            return impl(*operands, **params)
        except np.linalg.LinAlgError:
            raise MatrixError(*FAILURES[op]) from None

    def is_empty(operands: Sequence[Value]) -> bool:
        return any(0 in x.shape for x in operands)

    def jvp_rule(tangents: Sequence[Value], out: Value, *operands: Value, **params: Any) -> Value:
        if is_empty(operands):
            return zeros(out.shape, out.dtype)
        return jvp(*tangents, out, *operands, **params)

    def vjp_rule(
        g: Value, wanted: Sequence[int], out: Value, *operands: Value, **params: Any
    ) -> Any:
        if is_empty(operands):
            return [zeros(operands[i].shape, operands[i].dtype) for i in wanted]
        return vjp(g, wanted, out, *operands, **params)

    def stacked(batched: Sequence[bool], *operands: Value, **params: Any) -> Value:
        return op(*align_batches(batched, operands), **params)

    run.__wrapped__ = impl  # type: ignore[attr-defined]
    derivative = Derivative(jvp_rule, vjp_rule, keeps if callable(keeps) else lambda wanted: keeps)
    op = Op(name, run, spec, jvp and derivative, batch or stacked)
    FAILURES[op] = f"{name} {failure[0]}.", failure[1]
    return op


def directional_op(
    name: str,
    impl: Callable[..., Value],
    pull: Callable[[Callable[..., Value], Value, Values], Value],
) -> Op:
    """Declare ``op(A, E₁, …, Eₖ)``: a function of a square A, differentiated along k directions.

    Its derivative by any operand is ``along(change, operands)``, the same operator with the change
    as a further direction. ``pull(along, g, operands)`` gives the transpose of that.
    """

    def along(place: int, change: Value, operands: Values) -> Value:
        return op(*(x for i, x in enumerate(operands) if not i or i != place), change)

    def jvp(*arguments: Value) -> Value:
        count = len(arguments) // 2
        tangents, operands = arguments[:count], arguments[count + 1 :]
        return total(*(along(i, t, operands) for i, t in enumerate(tangents) if t is not None))

    op = matrix_op(
        name,
        impl,
        common_spec,
        jvp,
        lambda g, wanted, _, *xs: [pull(functools.partial(along, i), g, xs) for i in wanted],
        square=True,
        keeps=range(64),  # Every operand: no derivative is nested that deep.
    )
    return op


def common_spec(*matrices: Value) -> Spec:
    """For matrices of one size, whose stacks broadcast."""
    return Spec(stack_shape("matrix", *matrices) + matrices[0].shape[-2:], matrices[0].dtype)


def matrix_shape(name: str, a: Value) -> tuple[int, int]:
    """The numbers of rows and columns."""
    if a.ndim < 2:
        raise ShapeError(
            f"{name} needs a matrix or a stack of them, but got the shape {a.shape}.",
            "Give it two axes or more, as with x[:, None].",
        )
    return a.shape[-2:]


def square_size(name: str, a: Value) -> int:
    rows, columns = matrix_shape(name, a)
    if rows != columns:
        raise ShapeError(
            f"{name} needs square matrices, but got the shape {a.shape}.",
            "Give the last two axes one size. For other shapes there are lstsq, pinv, svd and qr.",
        )
    return rows


def stack_shape(name: str, *matrices: Value) -> Shape:
    return broadcast_shapes(name, *(a.shape[:-2] for a in matrices))


def each_matrix(function: Callable[..., Value], spec: Spec, *matrices: Value) -> Value:
    """Loop over the stacks, for a `function` that takes single matrices."""
    result, stack = np.zeros(*spec), stack_shape("each_matrix", *matrices)
    if not result.size:
        return result
    whole = [np.broadcast_to(a, stack + a.shape[-2:]) if stack else a for a in matrices]
    for place in np.ndindex(stack):
        result[place] = function(*(a[place] for a in whole))
    return result


def tall(x: Value) -> Value:
    """`x`, or its adjoint if it has more columns than rows."""
    return adjoint(x) if x.shape[-2] < x.shape[-1] else x


def like(a: Value, x: Value) -> Value:
    """`x`, or its adjoint if `tall` would take that of `a`."""
    return adjoint(x) if a.shape[-2] < a.shape[-1] else x


def total(*terms: Value | None) -> Value:
    """The sum of the terms that are not None."""
    first, *rest = (term for term in terms if term is not None)
    return sum(rest, first)


def only_where(mask: Value, x: Value) -> Value:
    return where(mask, x, x.dtype.type(0))


def scaled(x: Value, factor: Value) -> Value:
    """A step of the chain rule, by a factor that may be real although `x` is complex."""
    return chain(x, cast(factor, x.dtype))


def real_only(x: Value) -> Value:
    """`x` with 0 for its imaginary part."""
    return cast(real(x), x.dtype)


def imaginary_only(z: Value) -> Value:
    return make_complex(zeros((), real_dtype(z.dtype)), imag(z))


def eye(size: int) -> np.ndarray:
    return np.eye(size, dtype=bool)


def below(x: Value, offset: int = 0) -> np.ndarray:
    """The mask of the lower triangle."""
    return np.tri(x.shape[-2], x.shape[-1], offset, dtype=bool)


def down_columns(x: Value, reduction: Op = sum_) -> Value:
    """Reduce each matrix to a row."""
    return reduction(x, axes=(x.ndim - 2,), keepdims=True)


def over_matrix(x: Value, reduction: Op = sum_) -> Value:
    """Reduce each matrix to one of shape (1, 1)."""
    return reduction(x, axes=(x.ndim - 2, x.ndim - 1), keepdims=True)


def diagonal_row(x: Value) -> Value:
    return down_columns(only_where(eye(x.shape[-1]), x))


def mirrored(x: Value, upper: bool = False) -> Value:
    """The Hermitian matrix that LAPACK sees when it reads one triangle of `x`."""
    whole = where(below(x).T if upper else below(x), x, adjoint(x))
    return where(eye(x.shape[-1]), real_only(x), whole) if is_complex(x) else whole


def folded(g: Value, upper: bool = False) -> Value:
    """The transpose of `mirrored`: an entry off the diagonal gets two cotangents."""
    read = below(g).T if upper else below(g)
    return only_where(read, where(eye(g.shape[-1]), real_only(g), g + adjoint(g)))


def last_axis(x: Value, start: int, stop: int) -> Value:
    """``x[..., start:stop]``."""
    return index(x, key=(*map(range, x.shape[:-1]), range(start, stop)))


def row_range(x: Value, start: int, stop: int) -> Value:
    """``x[..., start:stop, :]``."""
    return index(x, key=(*map(range, x.shape[:-2]), range(start, stop), range(x.shape[-1])))


# An operator has one result, so a factorisation flattens and concatenates its factors.


def packed_spec(a: Value, shapes: Sequence[Shape]) -> Spec:
    return Spec((*a.shape[:-2], sum(map(math.prod, shapes))), a.dtype)


def pack(*factors: Value) -> Value:
    stack = stack_shape("pack", *factors)
    dtype = np.result_type(*(x.dtype for x in factors))
    whole = [broadcast(cast(x, dtype), stack + x.shape[-2:]) for x in factors]
    flat = [reshaped(x, (*stack, math.prod(x.shape[-2:]))) for x in whole]
    return concatenate(*flat, axis=len(stack))


def unpack(packed: Value, shapes: Sequence[Shape]) -> list[Value]:
    factors, start = [], 0
    for shape in shapes:
        stop = start + math.prod(shape)
        factors.append(reshaped(last_axis(packed, start, stop), packed.shape[:-1] + shape))
        start = stop
    return factors
