"""Lets SciPy give a factorisation's numbers, while our own operators give its derivative.

SciPy calls other routines of LAPACK than NumPy does, and computes float32 in float32. So its signs,
its order and its vectors at a tie may differ, and a transform must keep them.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from workbench.core.op import Op
from workbench.core.values import Shape, Spec, Value, Values
from workbench.ops.arbitrary import Identity
from workbench.ops.elementwise import cast
from workbench.ops.matrices import each_matrix, matrix_op, stack_shape
from workbench.ops.shape import batch_all


def _spec(*matrices: Value, shapes: Sequence[Shape], made_complex: bool, **_: Any) -> Spec:
    dtype = np.result_type(matrices[0].dtype, 1j if made_complex else 1.0)
    return Spec((*stack_shape("scipy.linalg", *matrices), sum(map(math.prod, shapes))), dtype)


def _scipy_factors(
    *matrices: Value, function: str, options: Any, shapes: Sequence[Shape], made_complex: bool
) -> Value:
    spec = _spec(*matrices, shapes=shapes, made_complex=made_complex)

    def one(*matrices: Value) -> Value:
        results = getattr(scipy.linalg, function)(*matrices, check_finite=False, **dict(options))
        factors = [np.full(shape, np.nan, spec.dtype) for shape in shapes]
        for whole, part in zip(factors, results if len(shapes) > 1 else [results], strict=True):
            whole[tuple(map(slice, part.shape))] = part
        return np.concatenate(factors, axis=None)

    return each_matrix(one, spec, *matrices)


#: What a `function` of scipy.linalg gives, as constants: padded with NaN to `shapes`, and packed.
scipy_factors: Op = matrix_op(
    "scipy_factors",
    _scipy_factors,
    _spec,
    failure=(
        "did not converge, or met a matrix b that is not positive definite",
        "Check the matrices for NaN and inf, and add a small multiple of the identity to b.",
    ),
)


class _ValuedAs(Identity):
    """Its second operand, with the derivative of its first."""

    name = "valued_as"

    def evaluate(self, operands: Values) -> Values:
        return operands[1:]

    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        return self(*primals), tangents[:1]

    def vjp(self, primals: Values, wanted: Sequence[int]) -> Any:
        return self(*primals), [True], [], lambda _, cotangents: cotangents

    def batch(self, size: int, batched: Sequence[bool], operands: Values) -> Any:
        return super().batch(size, [True, True], batch_all(batched, operands))

    def dependents(self, *_: Any) -> None:
        return None  # Its graph hides that the first operand matters.


def valued_as(ours: Value, constant: Value) -> Value:
    """`constant`, with the derivative of `ours`. A plan with no derivative leaves `ours` out."""
    return _ValuedAs()(cast(ours, constant.dtype), constant)[0]
