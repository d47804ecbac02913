"""Convolution. It is an operator because a product with a matrix of windows needs n · m memory."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from workbench.core.op import Derivative, Op
from workbench.core.values import Spec, Value
from workbench.ops.complex_parts import conj
from workbench.ops.index import flip
from workbench.ops.long_sums import without_drift
from workbench.ops.shape import batch_all


def _spec(x: Value, y: Value, full: bool) -> Spec:
    overhang = y.shape[-1] - 1
    return Spec((*x.shape[:-1], x.shape[-1] + (overhang if full else -overhang)), x.dtype)


def _convolve(x: Value, y: Value, full: bool) -> Value:
    result = np.empty(*_spec(x, y, full))
    for row in np.ndindex(x.shape[:-1]):
        result[row] = np.convolve(x[row], y[row], "full" if full else "valid")
    return result


def _accurate(x: Value, y: Value, full: bool) -> Value:
    return without_drift(min(x.shape[-1], y.shape[-1]), convolve, x, y, full=full)


def _jvp(tangents: Sequence[Value], out: Value, x: Value, y: Value, full: bool) -> Value:
    pairs = (tangents[0], y), (x, tangents[1])
    first, *rest = (_accurate(a, b, full) for a, b in pairs if a is not None and b is not None)
    return sum(rest, first)


def _vjp(
    cotangent: Value, wanted: Sequence[int], out: Value, x: Value, y: Value, full: bool
) -> list[Value]:
    def pulled(position: int) -> Value:
        mirrored = flip(conj(x if position else y), x.ndim - 1)
        if position and not full:
            return _accurate(mirrored, cotangent, full=False)
        return _accurate(cotangent, mirrored, full=not full)

    return list(map(pulled, wanted))


#: ``np.convolve`` along the last axis, of operands whose other axes agree. Its mode is "full", or
#: else "valid".
convolve: Op = Op(
    "convolve",
    _convolve,
    _spec,
    Derivative(_jvp, _vjp, keeps=lambda wanted: [1 - position for position in wanted]),
    lambda batched, x, y, full: convolve(*batch_all(batched, (x, y)), full=full),
)
