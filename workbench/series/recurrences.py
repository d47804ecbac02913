"""The power series of an operator's result, from those of its operands.

A linear operator acts on each coefficient, and a product is a sum over pairs of them. Any other
operator needs only its forward rule: y = f(x) obeys y′ = f′(x) x′, so coefficient k of y is
coefficient k - 1 of that rule's result, divided by k. The rule is written in operators, which get
series in turn. Those are computed a coefficient at a time, so the rule may read y itself, as that
of exp does. An operator that comes up again is not started again, so sin and cos make two series
and not an endless chain. That is why the cost grows as the order squared.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from workbench.core.interpreter import Interpreter
from workbench.core.op import OUT, Op
from workbench.core.values import Params, Value, Values, is_inexact
from workbench.ops import elementwise as ew
from workbench.ops import maths
from workbench.ops.convolve import convolve
from workbench.ops.linalg import matmul
from workbench.ops.shape import broadcast
from workbench.series.lazy import (
    LazySeries,
    Series,
    derivative,
    integral,
    known_number,
    pairs,
)
from workbench.series.shortcuts import SHORTCUTS

_PRODUCTS = {ew.multiply, ew.strong_multiply, ew.masked_multiply, matmul, convolve}


class Recurrences(Interpreter):
    """Applies operators to lazy series."""

    mode = "taylor"

    def __init__(self) -> None:
        super().__init__("taylor", "taylor")
        #: Each result by its operator and operands. It keeps those alive, since ids are in the key.
        self._made: dict[Hashable, tuple[Value, Values]] = {}

    def given(self, series: Series) -> Value:
        return LazySeries(self, list(series), lambda k: None) if len(series) > 1 else series[0]

    def apply(self, op: Op, operands: tuple[Value, ...], params: Params) -> Value:
        key = op, *(x if isinstance(x, np.generic) else (id(x),) for x in operands), *params.items()
        if key not in self._made:
            self._made[key] = self._start(op, operands, params), operands
        return self._made[key][0]

    def _start(self, op: Op, operands: tuple[Value, ...], params: Params) -> Value:
        if op is maths.power and (exponent := _whole_exponent(operands[1])):
            return broadcast(_multiplied_out(operands[0], exponent), op.infer(*operands).shape)
        primals = [x.known[0] if self.owns(x) else x for x in operands]
        out = op(*primals, **params)
        if op.derivative is None or not is_inexact(out):
            return out
        y = LazySeries(self, [out], lambda k: None)
        moving = tuple(i for i, x in enumerate(operands) if self.owns(x))
        if {OUT, *moving}.isdisjoint(op.derivative.keeps(moving)):
            y.recurrence = functools.partial(self._linear, op, operands, params, primals, out)
        elif op in _PRODUCTS:
            *mask, a, b = operands
            times = operator.mul if op is ew.multiply else functools.partial(op, *mask, **params)
            y.recurrence = lambda k: pairs(a.up_to(k), b.up_to(k), k, times=times)
        else:
            own = SHORTCUTS[op](y, *operands) if op in SHORTCUTS else None
            rules = functools.partial(self._forward_rule, op.derivative.jvp, y, operands, params)
            y.recurrence = own or integral(functools.cache(rules))
        return y

    def _linear(
        self, op: Any, operands: Values, params: Params, primals: Values, out: Value, k: int
    ) -> Value | None:
        terms = [x.at(k) if self.owns(x) else None for x in operands]
        if all(term is None for term in terms):
            return None
        return op.derivative.jvp(terms, out, *primals, **params)

    def _forward_rule(self, jvp: Any, y: LazySeries, operands: Values, params: Params) -> Value:
        tangents = [derivative(x) if self.owns(x) else None for x in operands]
        return jvp(tangents, y, *operands, **params)

    def close(self) -> None:
        """The series refer to each other, so this frees their arrays at once."""
        for result, operands in self._made.values():
            for x in filter(self.owns, (result, *operands)):
                x.recurrence = x.derivative = None
        self._made.clear()


def _whole_exponent(exponent: Value) -> int:
    number = known_number(exponent)
    return int(number) if number and number > 0 and number.is_integer() else 0


def _multiplied_out(x: Value, exponent: int) -> Value:
    if exponent == 1:
        return x
    square = ew.square(_multiplied_out(x, exponent // 2))
    return square * x if exponent % 2 else square


def series_of(op: Op, operands: Sequence[Series], params: Params, order: int) -> Series:
    """The series of an operator's result, up to `order`."""
    level = Recurrences()
    result = op(*map(level.given, operands), **params)
    series = result.up_to(order)[: order + 1] if level.owns(result) else [result]
    level.close()
    return series if any(x is not None for x in series[1:]) else series[:1]
