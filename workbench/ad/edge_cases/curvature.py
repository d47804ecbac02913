"""The second derivative of a smooth function that is written through a kink, as cos(abs(x)) is.

Each kink is r = √q, for a smooth q that is 0 at the point: q = u² for ``abs(u)``, and
``maximum(x, y)`` is (x + y) / 2 + |x - y| / 2. The slope of r is 0 by convention, and for first
derivatives that is all. But if F(r) is smooth, the convention drops a term of its second one:

    F(r) = F(0) + ½ F″(0) q + …

This module puts that term back. Kinks can also meet, as in abs(x) * abs(2 * x), so each is weighted
by the rate a at which it grows in one direction from the point. The term is then the mixed second
derivative of F along two tangents of the kinks: the `rate` a, and the `change` Δq / 2a. Every value
that comes from a kink carries those two, and each operator adds its share of the mixed derivative
to its own derivative. No value changes, nor does a first derivative, since q has no slope there.

The result is exact up to the third order. Where a fourth derivative would need more terms, it is
NaN. For a function that is not smooth, the term may depend on the direction. Reverse mode sees
that from its two directions, and then leaves the term out.

A u that touches 0 and turns back, as in ``maximum(x * x, 0)``, never crosses the kink. There the
operator gets the rule of the side that u stays on.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from workbench.ad.differentiation import Differentiation, order
from workbench.ad.edge_cases import expansions
from workbench.ad.edge_cases.checks import may_hold
from workbench.ad.edge_cases.expansions import Expansion, Expansions, Jet, constant
from workbench.ad.edge_cases.masks import MaskedTracer, Masks, both, nonzero
from workbench.ad.forward import Forward
from workbench.core.call import Call, Pullback
from workbench.core.interpreter import run_with
from workbench.core.op import Op
from workbench.core.values import Params, Value, Values
from workbench.ops import elementwise as ew
from workbench.ops import maths
from workbench.ops.declare import zeros
from workbench.ops.matrices import only_where
from workbench.ops.shape import broadcast

Flat = Callable[[Values], Values]


class Curvature:
    """Adds the missing term to the derivatives of one level."""

    def __init__(self, level: Differentiation, store: Expansions) -> None:
        self._level, self._store, self._masks = level, store, Masks()
        #: Whether the operators that run now are part of the term, and so need none themselves.
        self.is_busy = False
        #: The q of each kink that has been met.
        self.squares: list[Value] = []

    def is_needed(self, operands: Values) -> bool:
        """Whether one of the operands comes from a kink."""
        level = self._level
        return level.has_met_kink and any(
            map(self._store.is_from_kink, filter(level.owns, operands))
        )

    def at_kink(self, op: Op, operands: Values, ties: Value, result: Value) -> Value:
        """Give the result of a kinked operator the rate and change of its own kinks."""
        level, store = self._level, self._store
        with np.errstate(all="ignore"):
            square = _square_under(op, operands)
            rates = [_rate(jet, ties) for jet in store.get(square).jets]
        if level.order > 2 and len(rates) == 1:  # One direction may miss a kink that is near it.
            rates = [ew.one_where(both(ties, ew.is_zero(rates[0])), rates[0])]
        if not may_hold(nonzero(rates[0])):  # It does not grow, as on a diagonal of distances.
            return result
        sign = -1 if op is ew.minimum else 1
        known, jets = store.get(result), []
        with self._busy():
            growth = level.with_derivative_of(square, zeros(square.shape, square.dtype))
            growths = [growth] if len(rates) == 1 else _SameInBothDirections()(growth)
            for jet, rate, each in zip(known.jets, rates, growths, strict=True):
                grows = nonzero(rate)
                change = only_where(grows, each) / ew.one_where(ew.logical_not(grows), 2 * rate)
                pair = [
                    MaskedTracer(self._masks, broadcast(sign * x, result.shape), grows)
                    for x in (rate, change)
                ]
                if jet.rate is not None:
                    pair = [jet.rate + pair[0], jet.change + pair[1]]
                jets.append(Jet(jet.slope + sign * rate, jet.quadratic, *pair))
        store.put(result, known._replace(jets=tuple(jets)))
        level.has_met_kink = True
        self.squares.append(square)
        return result

    def one_sided(self, op: Op, operands: Values, ties: Value, result: Value) -> Value:
        """The result of `abs`, `maximum` or `minimum`, with one side's rule where u stays on it."""
        level, store = self._level, self._store
        if op not in (ew.absolute, ew.maximum, ew.minimum):
            return result
        with np.errstate(all="ignore"):
            u = store.get(operands[0] if op is ew.absolute else operands[0] - operands[1])
            if u.jets[0].quadratic is None:
                return result
            if (rate := u.jets[0].rate) is not None:  # Another kink keeps its convention.
                if (from_kink := self._masks.used(rate)) is None:
                    return result
                ties = both(ties, ew.logical_not(from_kink))
            above, below = (_stays(u.jets, sign, ties) for sign in (1, -1))
        sides = (operands[0], -operands[0]) if op is ew.absolute else operands
        chosen = result
        for stays, side in zip(
            (above, below), sides[:: -1 if op is ew.minimum else 1], strict=True
        ):
            if may_hold(stays):
                chosen = ew.where(stays, side, chosen)
        result = level.with_derivative_of(chosen, result.primal)
        store.put(result, store.get(chosen))
        return result

    def after(self, op: Op, operands: Values, params: Params, result: Value) -> Value:
        """The result of an operator, with its share of the term."""
        primals, given = self._parts(operands)
        smooth = expansions.expand(op, params, primals, result.primal, given)
        return self._corrected(lambda xs: [op(*xs, **params)], operands, [result], [smooth])[0]

    def after_call(self, call: Call, operands: Values, results: Values) -> list[Value]:
        smooth = expansions.expand_call(call, *self._parts(operands))
        return self._corrected(lambda xs: call(*xs), operands, results, smooth)

    def _parts(self, operands: Values) -> tuple[Values, list[Expansion | None]]:
        level = self._level
        given = [self._store.get(x) if level.owns(x) else None for x in operands]
        return [level.primal(x) for x in operands], given

    def _corrected(
        self, run: Flat, operands: Values, results: Values, smooth: Sequence[Expansion]
    ) -> list[Value]:
        level, (primals, given) = self._level, self._parts(operands)
        results, jets = list(results), [list(each.jets) for each in smooth]
        for n in range(len(jets[0])) if self.is_needed(operands) else ():
            rates = [x and x.jets[n].rate for x in given]
            changes = [x and x.jets[n].change for x in given]
            with self._busy():
                for i, (rate, change, mixed) in enumerate(
                    _mixed_derivatives(run, primals, rates, changes)
                ):
                    if rate is None or not level.owns(results[i]):
                        continue
                    jets[i][n] = jets[i][n]._replace(rate=rate, change=change)
                    if mixed is None:
                        continue
                    term = self._masks.value(mixed)
                    if level.order > 3:  # The term is wrong there, unless F″ is constant.
                        second = self._masks.value(
                            _mixed_derivatives(run, primals, rates, rates)[i][2]
                        )
                        term = term * (1 + ew.nan_if_moved(second))
                    results[i] = self._with_term(results[i], term)
        for result, each, own in zip(results, smooth, jets, strict=True):
            if level.owns(result):
                self._store.put(result, each._replace(jets=tuple(own)))
        return results

    def _with_term(self, result: Value, term: Value) -> Value:
        level = self._level
        # Where F″ is infinite, as for abs(x) ** 1.5, the first derivative must not become NaN.
        # In reverse mode `_SameInBothDirections` sees to that.
        if isinstance(level, Forward):
            term = only_where(ew.isfinite(level.tangent(term)), term)
        return level.with_derivative_of(result + term, result.primal)

    @contextlib.contextmanager
    def _busy(self) -> Iterator[None]:
        self.is_busy = True
        try:
            with np.errstate(all="ignore"):
                yield
        finally:
            self.is_busy = False


def _square_under(op: Op, operands: Values) -> Value:
    """The q of a kinked operator."""
    if op in (ew.maximum, ew.minimum):
        return ew.square((operands[0] - operands[1]) / 2)
    return operands[0] if op is maths.root else functools.reduce(ew.add, map(ew.square, operands))


def _rate(of_square: Jet, ties: Value) -> Value:
    """How fast the kinks grow in one direction: 1 if that is unknown, and 0 away from a kink."""
    quadratic = (
        of_square.slope.dtype.type(1) if of_square.quadratic is None else of_square.quadratic
    )
    return only_where(
        both(ties, ew.greater(quadratic, quadratic.dtype.type(0))), maths.sqrt(quadratic)
    )


def _stays(jets: Sequence[Jet], sign: int, ties: Value) -> Value:
    """Where a value curves toward `sign` in every direction, with no slope beyond rounding."""
    rounding = 256 * np.finfo(jets[0].slope.dtype).eps
    flags = (ew.less(ew.absolute(jet.slope), sign * rounding * jet.quadratic) for jet in jets)
    return functools.reduce(both, flags, ties)


def _mixed_derivatives(run: Flat, primals: Values, first: Values, second: Values) -> list[Values]:
    """For each result: its derivatives along `first`, along `second`, and along both."""
    outer, inner = Forward("kink", run), Forward("kink", run)
    moved = inner.wrap(outer.wrap(primals, second), first)
    return [
        [outer.primal(t := inner.tangent(y)), outer.tangent(inner.primal(y)), outer.tangent(t)]
        for y in run_with(order, 0, lambda: run(moved))
    ]


class _SameInBothDirections(Call):
    """Its operand twice. Its cotangent is that of the results where they agree, and else 0."""

    name = "kink"

    def evaluate(self, operands: Values) -> Values:
        return [operands[0]] * 2

    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Any, Values, Pullback]:
        def pull(residuals: Values, cotangents: Values) -> Values:
            first, second = cotangents
            if first is None or second is None:
                return [None]
            one, other = constant(first), constant(second)
            tolerance = np.cbrt(np.finfo(one.dtype).eps) * ew.absolute(one)
            with np.errstate(invalid="ignore"):
                return [only_where(ew.less_equal(ew.absolute(one - other), tolerance), first)]

        return self.evaluate(primals), [True, True], (), pull
