"""Ways to declare a special function: with an `order`, or with derivatives that we lack."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
import scipy.special

from workbench.core.errors import UnsupportedError
from workbench.core.op import OUT, Diagonal, Op
from workbench.core.values import Spec, Value, real_dtype
from workbench.ops.complex_parts import conj
from workbench.ops.declare import align_batches, broadcast_shapes, chain, elementwise_op
from workbench.ops.elementwise import cast


def in_float64(formula: Callable[..., np.ndarray]) -> Callable[..., Value]:
    """An implementation from a formula, which gets equally long vectors in double precision."""

    @np.errstate(all="ignore")
    def impl(*operands: Value, **params: Any) -> Value:
        arrays = np.broadcast_arrays(*operands)
        result = formula(
            *(np.asarray(x, np.promote_types(x.dtype, np.float64)).ravel() for x in arrays),
            **params,
        )
        return np.asarray(result, operands[-1].dtype).reshape(arrays[0].shape)[()]

    return impl


def family_op(
    name: str,
    formula: Callable[..., np.ndarray],
    *partials: Callable[..., Value],
    reads_result: bool = False,
) -> Op:
    """Declare an operator that `formula` computes, as for `in_float64`.

    Each operand has a partial derivative, ``partial(*operands, **params)``, which is mostly the
    next order. With `reads_result` it gets the result before the operands.
    """

    def slope(i: int, out: Value, *operands: Value, **params: Any) -> Value:
        return partials[i](*[out] * reads_result, *operands, **params)

    def jvp(tangents: Sequence[Value], out: Value, *operands: Value, **params: Any) -> Value:
        terms = [
            chain(t, slope(i, out, *operands, **params))
            for i, t in enumerate(tangents)
            if t is not None
        ]
        return sum(terms[1:], terms[0])

    def vjp(cotangent: Value, wanted: Any, out: Value, *operands: Value, **params: Any) -> Any:
        return [chain(cotangent, conj(slope(i, out, *operands, **params))) for i in wanted]

    def infer(*operands: Value, **params: Any) -> Spec:
        return Spec(broadcast_shapes(name, *(x.shape for x in operands)), operands[-1].dtype)

    kept = (*range(len(partials)), *[OUT] * reads_result)
    op: Op = Op(
        name,
        in_float64(formula),
        infer,
        Diagonal(jvp, vjp, lambda wanted: kept),
        lambda batched, *operands, **params: op(*align_batches(batched, operands), **params),
    )
    return op


def lacking(function: str, operand: str) -> Callable[..., NoReturn]:
    """In the place of a partial derivative that we do not have. It raises when it is needed."""

    def partial(t: Value) -> NoReturn:
        raise UnsupportedError(
            f"Workbench has no derivative of {function} in {operand}.",
            "Hold that argument fixed with wb.stop_gradient, or call SciPy through wb.callback "
            "and give the derivative with wb.custom_jvp.",
        )

    return partial


def last_operand_op(name: str, kernel: str | None, slope: Callable[..., Value], *fixed: str) -> Op:
    """Declare a ufunc of SciPy's that we differentiate in its last operand alone.

    The others, which `fixed` describes, may be integers.
    """
    ufunc = getattr(scipy.special, name)

    def impl(*operands: Value) -> Value:
        *others, last = operands
        return ufunc(*(cast(x, real_dtype(last.dtype)) for x in others), last)

    missing = [lacking(f"scipy.special.{name}", operand) for operand in fixed]
    return elementwise_op(name, impl, kernel, *missing, slope)
