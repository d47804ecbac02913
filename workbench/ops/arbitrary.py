"""How the rules of factorisations treat vectors that LAPACK chose freely.

The eigenvectors of a repeated eigenvalue, say, have no derivative. They must not spoil the
derivatives of the other factors, and must not get a finite one themselves. So their tangent is
NaN unless the matrix stands still, and their cotangent is harmless only if it is zero.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.core.call import Call
from workbench.core.graph import Graph
from workbench.core.node import Var
from workbench.core.op import Op
from workbench.core.values import Value, Values
from workbench.ops.declare import chain, elementwise_op, zeros
from workbench.ops.elementwise import strong_multiply, where
from workbench.ops.linalg import adjoint, times
from workbench.ops.matrices import only_where, over_matrix
from workbench.ops.shape import broadcast

#: LAPACK works in float64, and cannot tell apart numbers this close, relative to the matrix.
NOISE = 32 * float(np.finfo(np.float64).eps)


def _nan_unless_zero(x: Value) -> Value:
    return over_matrix(strong_multiply(x, x.dtype.type(np.nan)))


def refusal(g: Value, arbitrary: Value) -> Value:
    """What to add to the matrix's cotangent: NaN if `g` is not zero in an arbitrary place."""
    return _nan_unless_zero(only_where(arbitrary, g))


def spoiled(tangent: Value, arbitrary: Value, da: Value) -> Value:
    """A factor's tangent, with NaN in the arbitrary places if the matrix moves at all."""
    return tangent + only_where(arbitrary, _nan_unless_zero(da))


def nan_where_used(t: Value, flags: Value) -> Value:
    """`t`, with NaN in the flagged places unless they are unused. Being zero is not enough."""
    return chain(t, where(flags, t.dtype.type(np.nan), t.dtype.type(1)))


#: `y` itself, but with the slope NaN where `x` is true. Here a zero cotangent is no excuse.
slopeless: Op = elementwise_op(
    "slopeless",
    lambda x, y: where(x, y, y),
    "y",
    None,
    lambda t, x: nan_where_used(t, x),
)


@dataclass(eq=False)
class Identity(Call):
    """The base of calls that give back their first operands, and change only derivatives."""

    identity: Graph | None = None
    is_self_contained = True

    def staged(self, operands: Values) -> tuple[Call, Values]:
        inputs = [Var(x.shape, x.dtype) for x in operands]
        return type(self)(Graph(inputs, [], self.evaluate(inputs))), ()

    def inlined(self) -> Graph | None:
        return self.identity

    def batch(self, size: int, batched: Sequence[bool], operands: Values) -> Any:
        return type(self)()(*operands), self.evaluate(batched)


class _TiedVectors(Identity):
    """The identity on values and vectors. Its last operands flag each one's arbitrary columns.

    Where the values are used as well, a zero cotangent of such a column may be an accident: in
    V log(w) Vᴴ at the identity it hides the whole slope off the diagonal. So there it gives NaN.
    """

    name = "tied_vectors"

    def evaluate(self, operands: Values) -> Values:
        return operands[: len(operands) // 2 + 1]

    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        return self(*primals), self.evaluate(tangents)

    def vjp(self, primals: Values, wanted: Sequence[int]) -> Any:
        def pull(masks: Values, cotangents: Values) -> Values:
            of_values, *of_vectors = cotangents
            terms = [of_values] + [
                g if g is None or of_values is None else nan_where_used(g, mask)
                for g, mask in zip(of_vectors, masks, strict=True)
            ]
            return [terms[i] for i in wanted]

        results = self(*primals)
        return results, [i in wanted for i in range(len(results))], primals[len(results) :], pull


def guarded(values: Value, vectors: Values, arbitrary: Values) -> list[Value]:
    return _TiedVectors()(values, *vectors, *arbitrary)


# The extra columns of a complete basis span what is orthogonal to the columns of a tall A. One
# such column u is fixed up to its phase by Aᴴu = 0, so du = -A⁺ᴴ dAᴴ u. Two or more are arbitrary,
# and so is one if A is `deficient`. `dual` is A⁺ᴴ, and is needed for one column alone.


def push_extra(da: Value, extra: Value, dual: Value, deficient: Value) -> Value:
    if extra.shape[-1] == 1:
        return spoiled(-times(dual, times(adjoint(da), extra)), deficient, da)
    if extra.shape[-1]:
        return broadcast(_nan_unless_zero(da), extra.shape)
    return zeros(extra.shape, extra.dtype)


def pull_extra(g: Value, extra: Value, dual: Value, deficient: Value) -> Value | None:
    if extra.shape[-1] == 1:
        return refusal(g, deficient) - times(extra, times(adjoint(g), dual))
    return _nan_unless_zero(g) if extra.shape[-1] else None
