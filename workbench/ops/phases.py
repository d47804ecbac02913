"""The derivative of the phase that LAPACK gives a complex eigenvector or singular vector.

Any multiple v exp(iθ) would do, and LAPACK takes one that makes a certain entry real: the vector's
*anchor*. The operators' rules hold θ still. Dividing by the phase of the anchor changes no value,
and adds the turn that keeps the anchor real, to any order.

Where the anchor is about zero it says nothing, and the phase is *free*. Then only a function that
does not depend on the phase has a derivative. Reverse mode can tell, and forward mode gives NaN.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.core.values import Value, Values, is_complex
from workbench.ops.arbitrary import Identity, nan_where_used
from workbench.ops.complex_parts import conj, imag
from workbench.ops.elementwise import (
    absolute,
    bitwise_and,
    bitwise_or,
    cast,
    greater,
    is_zero,
    less,
    logical_not,
    one_where,
    stop_gradient,
)
from workbench.ops.maths import magnitude
from workbench.ops.matrices import down_columns, over_matrix
from workbench.ops.reduce import max_, min_


class _FreePhases(Identity):
    """The identity on matrices whose columns share their phases, as those of U and V do.

    Its last two operands flag the columns whose phase is free, for reverse and for forward mode.
    """

    name = "free_phases"

    def evaluate(self, operands: Values) -> Values:
        return operands[:-2]

    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        spoiled = [t if t is None else nan_where_used(t, primals[-1]) for t in tangents[:-2]]
        return self(*primals), spoiled

    def vjp(self, primals: Values, wanted: Sequence[int]) -> Any:
        def pull(kept: Values, cotangents: Values) -> Values:
            pairs = [
                (stop_gradient(v), stop_gradient(g))
                for v, g in zip(kept, cotangents, strict=False)
                if g is not None
            ]
            slope = sum(down_columns(imag(conj(v) * g)) for v, g in pairs)  # by θ
            scale: Value = sum(
                over_matrix(magnitude(v), max_) * over_matrix(magnitude(g), max_) for v, g in pairs
            )
            matters = greater(absolute(slope), scale * float(np.finfo(scale.dtype).eps) ** 0.5)
            flags = bitwise_and(kept[-1], matters)
            return [g if (g := cotangents[i]) is None else nan_where_used(g, flags) for i in wanted]

        # The pullback checks, so an outer forward mode need not give up, and sees no call.
        results = self.evaluate(primals)
        return results, [i in wanted for i in range(len(results))], primals[:-1], pull


def is_diagonal(a: Value) -> Value:
    return over_matrix(bitwise_or(np.eye(*a.shape[-2:], dtype=bool), is_zero(a)), min_)


def with_phases(
    vectors: Values, anchors: Value, is_jump: Value = np.False_, is_unsure: Value = np.False_
) -> Values:
    """The vectors, with the derivatives that keep the row of `anchors` real.

    At a matrix that `is_jump`, or where an anchor `is_unsure`, LAPACK's phases are not continuous.
    Forward mode then follows a smooth branch through the point, as it does where a sign flips.
    """
    size = magnitude(stop_gradient(anchors))
    # Dividing by a smaller anchor would spoil the digits of functions that ignore the phase.
    is_free = less(size, size.dtype.type(np.finfo(size.dtype).eps ** (1 / 3)))
    anchors = one_where(is_free, anchors)
    ratio = anchors / stop_gradient(anchors)
    factor = cast(magnitude(ratio), ratio.dtype) / ratio
    flags = bitwise_or(is_free, is_unsure), bitwise_and(is_free, logical_not(is_jump))
    return _FreePhases()(*(v * factor for v in vectors), *flags)


def with_free_phase(vectors: Value) -> Value:
    """For vectors that have no anchor."""
    if not is_complex(vectors) or 0 in vectors.shape:
        return vectors
    return _FreePhases()(vectors, np.True_, np.True_)[0]
