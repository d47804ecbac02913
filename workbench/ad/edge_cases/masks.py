"""Tracks which elements of a tangent or cotangent are used, so that the others add nothing.

Unused is not the same as zero. The cotangent of the side that `where` did not choose is unused,
and stays 0 even if it meets an infinite slope. The cotangent of ``sqrt(x)`` in ``sqrt(x) ** 2`` is
0 at 0 only by arithmetic, and with the infinite slope of the root it must give NaN.

Derivative rules are linear in tangents and cotangents. This interpreter runs the rules as they are
written, and follows the used elements through the few kinds of operator that a linear map can hold.
It is used only when the plain chain rule has given NaN or may do so: see ad/differentiation.py.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable

import numpy as np

from workbench.ad.differentiation import Care, assume, care
from workbench.ad.edge_cases.checks import may_hold, surely_finite
from workbench.core.call import Call
from workbench.core.interpreter import Interpreter, Tracer, peek
from workbench.core.op import Op, Restride
from workbench.core.values import FLOAT, Params, Value, Values, is_inexact
from workbench.ops import elementwise as ew
from workbench.ops import index, reduce, shape
from workbench.ops.complex_parts import conjugate, imag_part, make_complex, real_part
from workbench.ops.convolve import convolve
from workbench.ops.convolve_nd import convolve_nd
from workbench.ops.declare import repeated
from workbench.ops.determinant import cofactors
from workbench.ops.fourier import TRANSFORMS
from workbench.ops.linalg import matmul
from workbench.ops.linear_filter import linear_filter
from workbench.ops.matrices import down_columns, only_where, over_matrix
from workbench.ops.matrix_functions import expm, log_tangent
from workbench.ops.solve import solve
from workbench.ops.sparse_product import sparse_matmul
from workbench.ops.sparse_solve import sparse_solve
from workbench.ops.substitution import banded_solve, triangular_solve
from workbench.ops.sylvester import sylvester

_BOOL = np.dtype(bool)
#: The operators that copy elements, and those that also add some up.
_COPIES = frozenset([ew.where, shape.concatenate, index.assign, index.take, index.scatter])
_SUMS = frozenset([reduce.sum_, reduce.cumsum, index.scatter_add])
_CONTRACTIONS = frozenset([matmul, convolve, convolve_nd])
_ONE_TO_ONE = {ew.negative, ew.astype, assume, real_part, imag_part, conjugate, make_complex}
#: How far an operator on matrices spreads the elements of its linear operand.
_MIXES = {
    **dict.fromkeys([solve, triangular_solve, banded_solve, sparse_solve], down_columns),
    **dict.fromkeys([cofactors, expm, log_tangent, sylvester], over_matrix),
}
#: The operators whose rules can leave elements out.
SELECTING = _COPIES | {
    index.index, index.add_at, index.scatter_add, ew.maximum, ew.minimum, reduce.max_, reduce.min_,
    ew.strong_multiply, ew.masked_multiply,
}  # fmt: skip


class MaskedTracer(Tracer):
    __slots__ = ("used", "value")
    parts = ("used", "value")

    def __init__(self, interpreter: Masks, value: Value, used: Value | None) -> None:
        self.interpreter, self.value = interpreter, value
        self.shape, self.dtype = value.shape, value.dtype
        #: Booleans of the same shape. None stands for all.
        self.used = None if used is None else shape.broadcast(used, value.shape)

    def below(self) -> Value:
        return self.value


def nonzero(x: Value) -> Value:
    return ew.not_equal(x, x.dtype.type(0))


def both(first: Value | None, second: Value) -> Value:
    """The elements that are in two masks."""
    return second if first is None else ew.bitwise_and(first, second)


class Masks(Interpreter):
    """An interpreter for tangents and cotangents alone. Each carries a mask of used elements."""

    mode = "masks"

    def __init__(self) -> None:
        super().__init__("masks", "masks")
        #: Whether its user also handles infinite values, as infinities.py explains.
        self.sees_infinities = care.get() is Care.FULL

    def value(self, x: Value) -> Value:
        return x.value if type(x) is MaskedTracer and x.interpreter is self else x

    def used(self, x: Value) -> Value | None:
        return x.used if type(x) is MaskedTracer and x.interpreter is self else None

    def wrap(self, x: Value | None) -> Value | None:
        """Make a rule's operators on `x` pass through this level."""
        return x if x is None or self.owns(x) else MaskedTracer(self, x, None)

    def unwrap(self, x: Value | None) -> Value | None:
        """Drop a mask that leaves nothing out, so that later rules run at full speed."""
        used = self.used(x)
        if used is None or ((known := peek(used)) is not None and known.all()):
            return self.value(x)
        return x

    def joined(self, x: Value, terms: Values) -> Value:
        """`x`, a sum of multiples of the `terms`, which is used wherever one of them is."""
        masks = {id(used := self.used(t)): used for t in terms if t is not None}
        if id(None) in masks:
            return x
        result = MaskedTracer(self, x, functools.reduce(ew.bitwise_or, masks.values()))
        return result if len(masks) == 1 else self.unwrap(result)

    def seed(self, x: Value | None) -> Value | None:
        """A tangent or cotangent from the user, whose zeros are the elements to leave out."""
        if x is None or (isinstance(x, np.generic) and x):
            return x
        return self.unwrap(MaskedTracer(self, x, nonzero(x)))

    def wrap_for_call(self, call: Call, linear: Values) -> Values:
        """The tangents or cotangents for a call, wrapped if its rule may leave elements out."""
        # A call with no graphs runs Python, which may do anything.
        selects = not call.graphs or not SELECTING.isdisjoint(call.operators)
        return [self.wrap(x) for x in linear] if selects or any(map(self.owns, linear)) else linear

    def apply(self, op: Op, operands: tuple[Value, ...], params: Params) -> Value:
        # A decomposition shows which elements the operator mixes.
        if op.decomposition and (op.kernel is None or op is sparse_matmul):
            return op.decomposition(*operands, **params)
        values: list[Value] = [self.value(x) for x in operands]
        if op in (ew.multiply, ew.strong_multiply, ew.masked_multiply):
            return self._product(op, operands, values)
        used = next(self.used(x) for x in operands if self.owns(x))
        if used is not None and op in _CONTRACTIONS and not all(map(self.owns, operands)):
            return self._contraction(op, used, self.owns(operands[0]), values, params)
        if used is not None and op is ew.divide and not self.owns(operands[1]):
            return self._product(ew.multiply, (operands[0], None), [values[0], 1 / values[1]])
        out = op(*values, **params)
        if op.derivative is None or not is_inexact(out):
            return out
        if op in _COPIES or op in _SUMS:
            used = self._rearranged(op, operands, params)
        elif op in (ew.add, ew.subtract) or (op is make_complex and all(map(self.owns, operands))):
            first, second = map(self.used, operands)
            used = None if first is None or second is None else ew.bitwise_or(first, second)
        elif used is None or op in _ONE_TO_ONE:
            pass
        elif type(op.kernel) is Restride:
            used = op(used, **params)
        elif op is linear_filter and list(map(self.owns, operands)) == [False, False, True, False]:
            used = nonzero(reduce.cumsum(ew.cast(used, index.INDEX), axis=out.ndim - 1))  # causal
        elif op in TRANSFORMS:  # Each result needs all the elements along the axes.
            axes = tuple(sorted(axis % out.ndim for axis in params["axes"]))
            used = reduce.sum_(used, axes=axes, keepdims=True)
        elif op in _MIXES and not self.owns(operands[0]):
            used = _MIXES[op](used)
            out = only_where(used, out)
        else:
            used = None
        return MaskedTracer(self, out, used)

    def _product(self, op: Op, operands: tuple[Value, ...], values: Values) -> Value:
        *earlier_mask, x, y = values  # A masked_multiply has one.
        linear, factor = (operands[-2], y) if self.owns(operands[-2]) else (operands[-1], x)
        used = self.used(linear)
        if linear is not operands[-1] and (other := self.used(operands[-1])) is not None:
            used = both(used, other)
        if op is ew.strong_multiply:  # Its zero factors leave elements out, as for `maximum`.
            return MaskedTracer(self, op(x, y), both(used, nonzero(factor)))
        if used is None:
            return MaskedTracer(self, op(*values), None)
        return MaskedTracer(
            self, ew.masked_multiply(functools.reduce(both, earlier_mask, used), x, y), used
        )

    def _contraction(
        self, op: Op, used: Value, on_the_left: bool, values: Values, params: Params
    ) -> Value:
        """A sum of products, in which a NaN or inf counts only if it meets a used element."""
        step = 1 if on_the_left else -1
        linear, factor = values[::step]

        def times(x: Value, y: Value) -> Value:
            return op(*(x, y)[::step], **params)

        def meets(flags: Value) -> Value:
            if params.get("method") == "fft":  # Its counts have rounding errors.
                return ew.greater(
                    times(ew.cast(used, FLOAT), ew.cast(flags, FLOAT)), FLOAT.type(0.5)
                )
            return nonzero(times(ew.cast(used, linear.dtype), ew.cast(flags, linear.dtype)))

        def masked(x: Value) -> Value:
            x = only_where(used_out, x) if params.get("method") == "fft" else x
            return MaskedTracer(self, x, used_out)

        if op is matmul:
            met, used_out = _reach_of_matmul(used, factor, on_the_left)
            if isinstance(factor, Tracer) and may_hold(ew.logical_not(met)):
                factor = only_where(met, factor)  # The rest may have a NaN derivative.
        else:
            used_out = meets(repeated(np.True_, factor.shape))
        if care.get() is Care.MASKS or surely_finite(factor):  # A NaN would mean another try.
            return masked(times(linear, factor))
        finite = ew.isfinite(factor)
        with np.errstate(invalid="ignore"):
            spoiled, clean = times(linear, factor), times(linear, only_where(finite, factor))
        return masked(ew.where(meets(ew.logical_not(finite)), spoiled, clean))

    def _rearranged(self, op: Op, operands: tuple[Value, ...], params: Params) -> Value | None:
        """The operator itself, on masks. A constant among its operands is a rule's zero filling."""

        def mask(x: Value) -> Value:
            if not is_inexact(x):  # a condition, or indices
                return x
            used = self.used(x) if isinstance(x, Tracer) else nonzero(x)
            used = repeated(np.True_, x.shape) if used is None else used
            return ew.cast(used, x.dtype) if op in _SUMS else used

        if all(self.used(x) is None and self.owns(x) for x in operands if is_inexact(x)):
            return None
        return ew.cast(op(*map(mask, operands), **params), _BOOL)

    def apply_call(self, call: Call, operands: Values) -> list[Value]:
        values = [self.value(x) for x in operands]
        carried = call.push_through(_carry_masks, values, list(map(self._counts, operands)))
        if carried is None:
            return [self.wrap(x) if is_inexact(x) else x for x in call(*values)]
        return self._with_counts(*carried)

    def _with_counts(self, values: Values, counts: Values) -> list[Value]:
        return [
            x if count is None else MaskedTracer(self, x, nonzero(count))
            for x, count in zip(values, counts, strict=True)
        ]

    def _counts(self, x: Value) -> Value | None:
        """The mask as ones and zeros, which a call carries along as it would a tangent."""
        if not self.owns(x):
            return None
        return repeated(x.dtype.type(1), x.shape) if x.used is None else ew.cast(x.used, x.dtype)

    def through_user_rule(self, rule: Callable[[Values], Values], linear: Values) -> Values:
        """Apply a custom rule, to plain arrays if possible, since it may call other libraries."""
        values = [self.value(x) for x in linear]
        given = [x for x in linear if x is not None]
        if any(isinstance(x, Tracer) for x in values):
            return rule([self.wrap(x) for x in linear])
        if any(used is not None and peek(used) is None for used in map(self.used, given)):
            with contextlib.suppress(Exception):  # The masks are staged, and so are the results.
                return rule(linear)
        results = rule(values)
        if not given or any(self.used(x) is None for x in given):
            return results
        made = [x for x in results if x is not None]
        if all(map(surely_finite, given)) and not all(map(surely_finite, made)):
            with contextlib.suppress(Exception):  # It may call a library that takes no tracers.
                return rule(linear)

        def as_if_elementwise(x: Value | None) -> Value | None:
            if x is None or any(each.shape != x.shape for each in given):
                return x
            masks = [nonzero(x), *map(self.used, given)]
            return MaskedTracer(self, x, functools.reduce(ew.bitwise_or, masks))

        return list(map(as_if_elementwise, results))


def _reach_of_matmul(used: Value, factor: Value, on_the_left: bool) -> tuple[Value, Value]:
    """The rows or columns of `factor` that meet a used element, and those of the product."""
    inner = used.ndim - 1 if on_the_left else max(used.ndim - 2, 0)
    others = tuple(axis for axis in range(used.ndim) if axis != inner)
    met = reduce.sum_(used, axes=others, keepdims=False)
    if on_the_left and factor.ndim > 1:
        met = shape.reshaped(met, (*met.shape, 1))
    return met, reduce.sum_(used, axes=(inner,), keepdims=used.ndim > 1 and factor.ndim > 1)


def _carry_masks(
    name: str, function: Callable[[Values], Values], values: Values, counts: Values
) -> tuple[Values, Values]:
    level = Masks()
    results = function(level._with_counts(values, counts))
    return [level.value(x) for x in results], [level._counts(x) for x in results]


def with_seeds_masked(linear: Callable[[Values], Values], seeds: Values) -> Values:
    """Apply a linear function, and leave out the elements at which the `seeds` are zero."""
    level = Masks()
    return [level.value(x) for x in linear([level.wrap(level.seed(x)) for x in seeds])]
