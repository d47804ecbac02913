"""Power series whose coefficients are computed when they are asked for, and sums over them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from workbench.core.interpreter import Interpreter, Tracer
from workbench.core.values import Value
from workbench.ops.declare import zeros
from workbench.ops.shape import broadcast

#: The coefficients of 1, t, t² and so on. None stands for zero, and a constant has just one.
Series: TypeAlias = list[Value]
#: Gives coefficient k, for k from 1 on.
Recurrence: TypeAlias = Callable[[int], Value | None]


class LazySeries(Tracer):
    """A series whose coefficients are computed when they are asked for."""

    __slots__ = ("derivative", "known", "recurrence")

    def __init__(self, interpreter: Interpreter, known: Series, recurrence: Recurrence) -> None:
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


def pairs(a: Series, b: Series, k: int, first: int = 0, times: Any = operator.mul) -> Value | None:
    """The sum of a[i] b[k - i], for i from `first` to k."""
    total = None
    for i in range(first, k + 1):
        if (x := a[i]) is not None and (y := b[k - i]) is not None:
            total = times(x, y) if total is None else total + times(x, y)
    return total


def inner_pairs(a: Series, k: int) -> Value | None:
    """The sum of a[i] a[k - i] for 0 < i < k, in which most terms come twice."""
    middle = None if k % 2 else scaled(a[k // 2], a[k // 2])
    return add_up([scaled(pairs([*a[:k], None], a, k, first=k // 2 + 1), 2), middle])


def negated(x: Value | None) -> Value | None:
    return None if x is None else -x


def derivative(x: LazySeries) -> Value:
    if x.derivative is None:
        first = x.at(1)
        start = zeros(x.shape, x.dtype) if first is None else first
        x.derivative = LazySeries(x.interpreter, [start], lambda k: scaled(x.at(k + 1), k + 1))
    return x.derivative


def integral(slope: Callable[[], Value]) -> Recurrence:
    def recurrence(k: int) -> Value | None:
        if type(series := slope()) is not LazySeries:
            return series if k == 1 else None
        return series.known[0] if k == 1 else scaled(series.at(k - 1), 1 / k)

    return recurrence


def known_number(x: Value) -> float | None:
    """The value of one real constant."""
    return None if isinstance(x, Tracer) or x.shape or x.imag else float(x.real)
