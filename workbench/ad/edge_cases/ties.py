"""Finds the kinks that are met inside a loop or branch which cannot be opened.

curvature.py cannot add its term there, so a second derivative of the results that they reach is
made NaN. To find those, forward mode starts from zero tangents and disturbs each operator that is
exactly at its kink. A value whose tangent is then not 0 is *marked*.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from workbench.ad.differentiation import Care, care, order
from workbench.ad.edge_cases import expansions
from workbench.ad.edge_cases.expansions import constant
from workbench.ad.edge_cases.masks import both
from workbench.ad.forward import Forward, ForwardTracer
from workbench.core.call import Call
from workbench.core.flags import Flags
from workbench.core.interpreter import observer, run_with
from workbench.core.op import Op
from workbench.core.values import FLOAT, Params, Value, Values, is_complex, is_inexact
from workbench.ops import elementwise as ew
from workbench.ops import maths
from workbench.ops.declare import zeros
from workbench.ops.matrices import only_where
from workbench.ops.reduce import sum_
from workbench.ops.shape import broadcast

ROOTS = frozenset([maths.sqrt, maths.power])
KINKED = ROOTS | {ew.absolute, ew.maximum, ew.minimum, maths.hypot, maths.root}


def may_have_kink(op: Op, primals: Values) -> bool:
    return op in KINKED and (op is not maths.power or expansions.exponent(op, primals) == 0.5)


def ties_of(op: Op, primals: Values, out: Value) -> Value:
    """Where an operator is exactly at its kink. A complex root has a branch point instead."""
    if is_complex(out):
        return zeros(out.shape, np.dtype(bool))
    if op in (ew.maximum, ew.minimum):
        return both(ew.equal(*primals), ew.isfinite(out))
    return ew.is_zero(out)


def _total(x: Value) -> Value:
    return sum_(x, axes=tuple(range(x.ndim)), keepdims=False) if x.shape else x


def anywhere(flags: Value) -> Value:
    return _total(flags)


class _Marking(Forward):
    """Unless it `is_strict`, a kink leaves no mark if its own graph smooths it, as cos(abs(x))."""

    def __init__(self, is_strict: bool) -> None:
        super().__init__("kink", "kink")
        self._is_strict, self._rng = is_strict, np.random.default_rng(0)

    def apply(self, op: Op, operands: tuple[Value, ...], params: Params) -> Value:
        result, primals = super().apply(op, operands, params), self._split(operands)[0]
        if not (self.owns(result) and may_have_kink(op, primals)):
            return result
        # No two kinks get the same tangent, so that none cancel.
        mark = np.nan if self._is_strict else self._rng.uniform(1, 2, result.shape)
        ties = ties_of(op, primals, result.primal)
        tangent = ew.where(ties, np.asarray(mark, result.dtype)[()], result.tangent)
        return ForwardTracer(self, result.primal, tangent)

    def push_call(self, call: Call, primals: Values, tangents: Values) -> tuple[Values, Values]:
        push = _PUSHES[self._is_strict]
        if not call.is_custom and (pushed := call.push_through(push, primals, tangents)):
            return pushed
        is_marked = functools.reduce(ew.bitwise_or, map(anywhere, _flags(tangents)), np.False_)
        results = call(*primals)
        return results, [_nan_where(is_marked, x) if is_inexact(x) else None for x in results]


def _flags(tangents: Values) -> list[Value]:
    return [ew.logical_not(ew.is_zero(t)) for t in tangents if t is not None]


def _nan_where(flags: Value, like: Value) -> Value:
    return broadcast(ew.where(flags, like.dtype.type(np.nan), like.dtype.type(0)), like.shape)


def _push(
    is_strict: bool, name: str, run: Callable[[Values], Values], primals: Values, tangents: Values
) -> tuple[Values, Values]:
    """A mark leaves as NaN, which no later step can cancel."""
    level = _Marking(is_strict)
    results = level.run(lambda: run(level.wrap(primals, tangents)))
    marks = [_nan_where(_flags([x.tangent])[0], x) if level.owns(x) else None for x in results]
    return list(map(level.primal, results)), marks


_PUSHES = {is_strict: functools.partial(_push, is_strict) for is_strict in (False, True)}


def marked(
    run: Callable[[Values], Values], operands: Values, moving: Flags, is_strict: bool
) -> list[Value]:
    """For each result, the elements that a kink reaches. Only what is `moving` can be at one."""

    @np.errstate(all="ignore")
    def find() -> list[Value]:
        care.set(Care.UNCHECKED)
        observer.set(None)
        fixed = [constant(x) if is_inexact(x) else x for x in operands]
        pairs = zip(fixed, moving, strict=True)
        tangents = [zeros(x.shape, x.dtype) if flag else None for x, flag in pairs]
        results, marks = _push(is_strict, "kink", run, fixed, tangents)
        return [
            zeros(x.shape, np.dtype(bool)) if mark is None else _flags([mark])[0]
            for x, mark in zip(results, marks, strict=True)
        ]

    return run_with(order, 0, find)


def without_curvature(results: Values, flags: Values, sources: Values) -> list[Value]:
    """The results with their first derivatives, but no finite second ones where flagged."""
    # This is 0, and moves with any of the `sources`. A result may not, if it is the root at a kink.
    finite = [only_where(ew.isfinite(x), x) for x in sources]
    changes = [ew.cast(_total(x - constant(x)), FLOAT) for x in finite]
    change = functools.reduce(ew.add, changes)

    def spoiled(x: Value, where: Value) -> Value:
        # At 0 this power and its slope are 0, and its second derivative is infinite.
        base = ew.where(broadcast(where, x.shape), ew.cast(change, x.dtype), x.dtype.type(1))
        return ew.where(where, x + maths.power(base, x.dtype.type(1.25)), x)

    pairs = zip(results, flags, strict=True)
    return [spoiled(x, where) if is_inexact(x) else x for x, where in pairs]
