"""The operator by which a fast derivative checks that it needed no special care."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from workbench.core.op import Derivative, Op, Restride, Spec, Value
from workbench.ops.shape import batch_all

#: Above this size, BLAS may start threads for a dot product.
_SMALL = 8192


class AssumptionFailed(BaseException):
    """Tells whoever made the assumption to compute again without it.

    Users never see it, and their ``except Exception`` must not catch it.
    """


def all_finite(x: Value) -> bool:
    """Whether no number in `x` is NaN or infinite."""
    if not x.shape:
        return math.isfinite(x)
    # For a small array the dot product is the quickest pass, but it may overflow.
    return (x.size <= _SMALL and math.isfinite(np.vdot(x, x))) or bool(np.isfinite(x).all())


def _assume(x: Value, evidence: Value) -> Value:
    if not all_finite(evidence):
        raise AssumptionFailed
    return x


def _batch(batched: Sequence[bool], x: Value, evidence: Value) -> Value:
    return assume(batch_all(batched, (x, evidence))[0], evidence)


#: `x` itself, on the assumption that the constant `evidence` is finite. If `x` is not used, the
#: check is dropped with it.
assume: Op = Op(
    "assume",
    _assume,
    lambda x, evidence: Spec(x.shape, x.dtype),
    Derivative(
        jvp=lambda tangents, *_: tangents[0],
        vjp=lambda cotangent, *_: [cotangent],
        keeps=lambda wanted: (),
    ),
    _batch,
    Restride(lambda shape, strides: (0, strides)),
)
