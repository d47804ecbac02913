"""Short names for the values on one operator's path, the same at every level."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from workbench.ad.forward import ForwardTracer
from workbench.core.interpreter import Tracer
from workbench.core.printing import key_text
from workbench.core.values import Value
from workbench.debugging.rows import brief
from workbench.viz._nested.call_site import at_each_level
from workbench.viz._nested.events import Event, FollowedOperator, LevelNumbers, LevelRecord
from workbench.viz._text import comma_list, infix, shortened

_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_LONGEST_NAME = 16


class ValueNames:
    """The result is y, the tangent of x at level 1 is d₁x, and its adjoint at level 2 is ∂₂x."""

    def __init__(self, followed: FollowedOperator, numbers: LevelNumbers) -> None:
        self._numbers = numbers
        self._names: dict[int, str] = {}
        self._legend_entries: dict[str, str] = {}
        taken = set(followed.names)
        self._temporaries = (f"t{i}" for i in itertools.count(1) if f"t{i}" not in taken)
        letters: Iterator[str] = (x for x in "abcefghkmnpqrs" if x not in taken)
        first = followed.events[0]
        for value, name in zip(first.operands, followed.names, strict=True):
            if (name or isinstance(value, Tracer) or value.shape) and id(value) not in self._names:
                name = name or next(letters, "") or next(self._temporaries)
                self._assign(value, shortened(name, _LONGEST_NAME))
        y = next((x for x in ("y", "z", "out") if x not in taken), "result")
        for i, value in enumerate(first.results, 1):
            self._assign(value, y if len(first.results) == 1 else f"{y}{i}")
        for event in followed.events:
            self._name_all(event)

    def __getitem__(self, value: Value) -> str:
        if name := self._known(value):
            return name
        if not isinstance(value, Tracer) and not value.shape:
            return brief(value[()])
        return self._assign(value, next(self._temporaries))

    def _known(self, value: Value) -> str:
        return self._names.get(id(value), "")

    def _assign(self, value: Value, name: str) -> str:
        for layer in at_each_level(value):
            if not isinstance(layer, np.bool_):  # np.True_ and np.False_ are singletons.
                self._names.setdefault(id(layer), name)
        return name

    def legend(self) -> str:
        """Explains the d and ∂ prefixes of the names given so far."""
        return " · ".join(self._legend_entries.values())

    def derivative(self, sign: str, level: LevelRecord, value: Value) -> str:
        number = str(self._numbers[level])
        prefix, what = sign + number.translate(_SUBSCRIPTS), "tangent" if sign == "d" else "adjoint"
        self._legend_entries.setdefault(sign, f"{prefix}x is the {what} of x at level {number}")
        return prefix + self[value]

    def _name_all(self, event: Event) -> None:
        cause = event.cause
        if cause and event.relation == "rule":
            for cotangent, y in zip(event.operands, cause.results, strict=False):
                if cotangent is not None:
                    self._assign(cotangent, self.derivative("∂", event.level, y))
            return
        if cause and cause.cause and event.relation == "sum" and len(event.operands) == 2:
            for i, term in zip(cause.cause.own, cause.results, strict=False):
                if term is event.operands[1]:
                    total = self.derivative("∂", cause.level, cause.cause.operands[i])
                    self._assign(event.results[0], total)
        if cause and event.relation == "replay":
            for now, then in ((event.operands, cause.operands), (event.results, cause.results)):
                for value, original in zip(now, then, strict=False):
                    if name := self._known(original):
                        self._assign(value, name)
        for value in event.operands:
            self[value]
        for value in event.results:
            if not self._known(value):
                self._assign(value, next(self._temporaries))
        for value in (*(event.operands[i] for i in event.own), *event.results):
            if isinstance(value, ForwardTracer) and event.level.mode == "forward":
                self._assign(value.tangent, self.derivative("d", event.level, value))

    def expression(self, event: Event) -> str:
        shown = [event.operands[i] for i in event.own] if event.is_implicit else event.operands
        operands = [self[value] for value in shown]
        if event.is_call:
            return f"{shortened(event.op, 24)}({comma_list(operands)})"
        if event.op == "index":
            return operands[0] + key_text(event.params["key"])
        return infix(event.op, operands) or f"{event.op}({comma_list(operands)})"

    def formula(self, event: Event) -> str:
        results = comma_list([self[value] for value in event.results])
        return f"{results} = {self.expression(event)}" if results else self.expression(event)
