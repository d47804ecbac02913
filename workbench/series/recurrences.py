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
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from workbench.core.interpreter import Interpreter, Tracer
from workbench.core.op import OUT, Op
from workbench.core.values import Params, Value, Values, is_complex, is_inexact
from workbench.ops import elementwise as ew
from workbench.ops import maths
from workbench.ops.convolve import convolve
from workbench.ops.declare import zeros
from workbench.ops.linalg import matmul
from workbench.ops.shape import broadcast
from workbench.ops.solve import solve

#: The coefficients of 1, t, t² and so on. None stands for zero, and a constant has just one.
Series: TypeAlias = list[Value]
#: Gives coefficient k, for k from 1 on.
Recurrence: TypeAlias = Callable[[int], Value | None]


class LazySeries(Tracer):
    """A series whose coefficients are computed when they are asked for."""

    __slots__ = ("derivative", "known", "recurrence")

    def __init__(self, interpreter: Recurrences, known: Series, recurrence: Recurrence) -> None:
        self.interpreter, self.known, self.recurrence = interpreter, known, recurrence
        first: Value = known[0]
        self.shape, self.dtype = first.shape, first.dtype
        self.derivative: LazySeries | None = None

    def below(self) -> Value:
        return self.known[0]

    def up_to(self, k: int) -> Series:
        """At least the coefficients from 0 to k."""
        known = self.known
        while len(known) <= k:
            term = self.recurrence(len(known))
            is_whole = term is None or term.shape == self.shape
            known.append(term if is_whole else broadcast(term, self.shape))
        return known

    def at(self, k: int) -> Value | None:
        return self.up_to(k)[k]


def add_up(terms: Iterable[Value | None]) -> Value | None:
    total = None
    for term in terms:
        if term is not None:
            total = term if total is None else total + term
    return total


def scaled(x: Value | None, factor: Value) -> Value | None:
    return None if x is None else x * factor


def _pairs(a: Series, b: Series, k: int, first: int = 0, times: Any = operator.mul) -> Value | None:
    """The sum of a[i] b[k - i], for i from `first` to k."""
    total = None
    for i in range(first, k + 1):
        if (x := a[i]) is not None and (y := b[k - i]) is not None:
            total = times(x, y) if total is None else total + times(x, y)
    return total


def _inner_pairs(a: Series, k: int) -> Value | None:
    """The sum of a[i] a[k - i] for 0 < i < k, in which most terms come twice."""
    middle = None if k % 2 else scaled(a[k // 2], a[k // 2])
    return add_up([scaled(_pairs([*a[:k], None], a, k, first=k // 2 + 1), 2), middle])


def _negated(x: Value | None) -> Value | None:
    return None if x is None else -x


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
            y.recurrence = lambda k: _pairs(a.up_to(k), b.up_to(k), k, times=times)
        else:
            own = _OWN_RULES[op](y, *operands) if op in _OWN_RULES else None
            rules = functools.partial(self._forward_rule, op.derivative.jvp, y, operands, params)
            y.recurrence = own or _integral(functools.cache(rules))
        return y

    def _linear(
        self, op: Any, operands: Values, params: Params, primals: Values, out: Value, k: int
    ) -> Value | None:
        terms = [x.at(k) if self.owns(x) else None for x in operands]
        if all(term is None for term in terms):
            return None
        return op.derivative.jvp(terms, out, *primals, **params)

    def _forward_rule(self, jvp: Any, y: LazySeries, operands: Values, params: Params) -> Value:
        tangents = [_derivative(x) if self.owns(x) else None for x in operands]
        return jvp(tangents, y, *operands, **params)

    def close(self) -> None:
        """The series refer to each other, so this frees their arrays at once."""
        for result, operands in self._made.values():
            for x in filter(self.owns, (result, *operands)):
                x.recurrence = x.derivative = None
        self._made.clear()


def _derivative(x: LazySeries) -> Value:
    if x.derivative is None:
        first = x.at(1)
        start = zeros(x.shape, x.dtype) if first is None else first
        x.derivative = LazySeries(x.interpreter, [start], lambda k: scaled(x.at(k + 1), k + 1))  # type: ignore[arg-type]
    return x.derivative


def _integral(slope: Callable[[], Value]) -> Recurrence:
    def recurrence(k: int) -> Value | None:
        if type(series := slope()) is not LazySeries:
            return series if k == 1 else None
        return series.known[0] if k == 1 else scaled(series.at(k - 1), 1 / k)

    return recurrence


def _known_number(x: Value) -> float | None:
    """The value of one real constant."""
    return None if isinstance(x, Tracer) or x.shape or x.imag else float(x.real)


def _whole_exponent(exponent: Value) -> int:
    number = _known_number(exponent)
    return int(number) if number and number > 0 and number.is_integer() else 0


def _multiplied_out(x: Value, exponent: int) -> Value:
    if exponent == 1:
        return x
    square = ew.square(_multiplied_out(x, exponent // 2))
    return square * x if exponent % 2 else square


# These operators have a shorter recurrence than their forward rule gives. Each function gets the
# result and the operands, and may give None to leave a case to that rule.


def _term(x: Value, k: int) -> Value | None:
    return x.at(k) if type(x) is LazySeries else None


def _square(y: LazySeries, x: LazySeries) -> Recurrence:
    twice = 2 * x.below()
    return lambda k: add_up([scaled(x.at(k), twice), _inner_pairs(x.known, k)])


def _quotient(y: LazySeries, top: Value, bottom: LazySeries) -> Recurrence | None:
    if not y.interpreter.owns(bottom):
        return None
    inverse = 1 / bottom.below()

    def recurrence(k: int) -> Value | None:  # from bottom y = top
        rest = _pairs(bottom.up_to(k), y.known, k, first=1)
        return scaled(add_up([_term(top, k), _negated(rest)]), inverse)

    return recurrence


def _solution(y: LazySeries, a: LazySeries, b: Value) -> Recurrence:
    def recurrence(k: int) -> Value | None:  # from a y = b
        rest = add_up([_term(b, k), _negated(_pairs(a.up_to(k), y.known, k, 1, matmul))])
        return None if rest is None else solve(a.below(), rest)

    return recurrence


def _root(y: LazySeries, x: LazySeries) -> Recurrence:
    factor = 0.5 / y.below()  # from y² = x
    return lambda k: scaled(add_up([x.at(k), _negated(_inner_pairs(y.known, k))]), factor)


def _power(y: LazySeries, x: Value, exponent: Value) -> Recurrence | None:
    if (p := _known_number(exponent)) is None or p < 0:
        return None
    if p == 0:
        return lambda k: None
    at_zero = ew.is_zero(x.below())
    below_p = ew.one_where(at_zero, x.below())  # At 0, the coefficients below p are 0.
    inverses = functools.cache(lambda is_low: 1 / (below_p if is_low else x.below()))

    def recurrence(k: int) -> Value | None:  # from x y′ = p y x′
        weighted = [
            scaled(term, (p * i - (k - i)) / k) for i, term in enumerate(x.up_to(k)[: k + 1])
        ]
        return scaled(_pairs(weighted, y.known, k, first=1), inverses(k < p))

    return recurrence


def _tanh(y: LazySeries, x: LazySeries) -> Recurrence | None:
    if is_complex(x):
        return None
    squares = ew.square(y)  # The slope is 1 - y², but that would cancel in the first coefficient.
    first = [maths.sech_squared(x.below())]
    slope = LazySeries(x.interpreter, first, lambda k: _negated(squares.at(k)))  # type: ignore[arg-type]
    return _integral(functools.cache(lambda: _derivative(x) * slope))


_PRODUCTS = {ew.multiply, ew.strong_multiply, ew.masked_multiply, matmul, convolve}
_OWN_RULES: dict[Op, Callable[..., Recurrence | None]] = {
    ew.square: _square,
    ew.divide: _quotient,
    solve: _solution,
    maths.sqrt: _root,
    maths.root: _root,
    maths.power: _power,
    maths.tanh: _tanh,
}


def series_of(op: Op, operands: Sequence[Series], params: Params, order: int) -> Series:
    """The series of an operator's result, up to `order`."""
    level = Recurrences()
    result = op(*map(level.given, operands), **params)
    series = result.up_to(order)[: order + 1] if level.owns(result) else [result]
    level.close()
    return series if any(x is not None for x in series[1:]) else series[:1]
