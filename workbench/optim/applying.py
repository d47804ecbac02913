"""Passes gradients through their rules: the one update behind `update` and the train step.

It has two parts. In Python, a `Slot` turns a parameter's rule and count into a *recipe*, the
code to run, and a row of *numbers*, the settings and counts. `run_updates` then does the
arithmetic. A compiled step holds only that, and takes the numbers as an input, so neither a new
setting nor a schedule makes it trace again.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from workbench.core.trees import Const, Structure, Tree
from workbench.guards.introspection import is_users_class
from workbench.numpy._convert import is_weak, unbox, unbox_as
from workbench.numpy._traced import Array, Traced
from workbench.optim.calling import Moments, as_dtype, call_update
from workbench.optim.chains import AccumGrad, ClipNorm
from workbench.optim.rule import Rule
from workbench.optim.settings import is_static

_DTYPES = {int: np.dtype(np.int64), float: np.dtype(np.float64)}


class Link(NamedTuple):
    """All that a trace depends on of one rule in a chain."""

    kind: type[Rule]
    #: The name, the type and the value of each static setting.
    static: tuple[tuple[str, type, Any], ...]
    #: That of its state, if it has one.
    structure: Structure | None

    @classmethod
    def of(cls, rule: Rule, structure: Structure | None) -> Link:
        if type(rule) is AccumGrad:
            return cls(_Accumulate, (), structure)
        static = []
        for name in rule._declared:
            if is_static(name, value := getattr(rule, name)):
                value = value.value if isinstance(value, Const) else value
                static.append((name, type(value), value))
        return cls(type(rule), tuple(static), structure)

    @property
    def n_moments(self) -> int:
        return 0 if self.structure is None else self.structure.num_leaves

    def rule(self, numbers: Iterable[Any]) -> Rule:
        """The rule, with the next of `numbers` for the settings that are not static."""
        rule, numbers = object.__new__(self.kind), iter(numbers)
        settings = vars(rule)
        for name, _, value in self.static:
            settings[name] = value
        for name, setting in self.kind._declared.items():
            if name not in settings:
                settings[name] = _as_python_number(next(numbers), setting.range.kind)
        return rule


Recipe: TypeAlias = tuple[Link, ...]


def _as_python_number(x: Any, kind: type) -> Any:
    """A Python number has double precision in ``1 - beta``, yet keeps a float32 array float32."""
    return Traced(unbox_as(x, _DTYPES[kind]), weak=True) if type(x) is Traced else kind(x)


class Gate(Rule):
    """Comes first in a recipe if `frozen` is traced, so that one plan serves either way."""

    #: 1 if the rules that follow are to run, and else 0.
    due: float

    def update(self, g: Array, state: Tree, p: Array, count: int) -> tuple[Array, Tree]:
        return np.where(self.due > 0, g, 0), None


class _Accumulate(Gate):
    """The arithmetic of an `AccumGrad`, whose counts the `Slot` keeps."""

    share: float

    def update(self, g: Array, state: Tree, p: Array, count: int) -> tuple[Array, Tree]:
        total = state + g
        return self.share * total, (1 - self.due) * total


def same_kind(new: Array, old: Array) -> Array:
    """`new` as a Python number or a 0-d array if `old` is one, which arithmetic does not keep."""
    if type(new) is Traced:
        return Traced(new.value, weak=True) if is_weak(old) else new
    if type(old) in (float, complex):
        return type(old)(new)
    return np.asarray(new) if isinstance(old, np.ndarray) else new


class ParameterUpdate:
    """One parameter's gradient, on its way through a recipe. Padding may follow the numbers."""

    def __init__(
        self,
        recipe: Recipe,
        numbers: Sequence[Array],
        moments: Moments,
        value: Array,
        gradients: Sequence[Array],
    ) -> None:
        self._dtype = dtype = unbox(value).dtype
        self._given, self._value = value, as_dtype(value, dtype)
        self.step: Array = functools.reduce(
            operator.add, (as_dtype(part, dtype) for part in gradients)
        )
        self._remaining, self._numbers = list(recipe), iter(numbers)
        self._moments = list(moments)
        #: How many of the moments are new.
        self._updated = 0
        #: Whether the remaining rules are to run, if that is traced. Else None.
        self._due: Array = None
        self.result: tuple[Array, Moments]

    def advance(self, root_of_norm: Array = None) -> bool:
        """Run to the result, or say that a ClipNorm is waiting for the norm of all steps."""
        while self._remaining:
            if self._remaining[0].kind is ClipNorm and root_of_norm is None:
                return True
            link = self._remaining.pop(0)
            rule, count = link.rule(self._numbers), _as_python_number(next(self._numbers), int)
            if isinstance(rule, ClipNorm):
                self.step, root_of_norm = rule._clipped(self.step, root_of_norm), None
            else:
                self._apply(rule, link, count)
        new = as_dtype(self._value - self._if_due(self.step, 0), self._dtype)
        self.result, self.step = (same_kind(new, self._given), tuple(self._moments)), None
        return False

    def _apply(self, rule: Rule, link: Link, count: Any) -> None:
        own = slice(self._updated, self._updated + link.n_moments)
        before, self._updated = tuple(self._moments[own]), own.stop
        self.step, after = call_update(rule, link.structure, self.step, before, self._value, count)
        self._moments[own] = map(self._if_due, after, before)
        if isinstance(rule, Gate):
            due: Array = rule.due > 0
            if type(due) is Traced:
                self._due = due
            elif not due:
                self._remaining.clear()
                self.step = self._dtype.type(0)

    def _if_due(self, new: Array, otherwise: Array) -> Array:
        if self._due is None:
            return new
        chosen: Array = np.where(self._due, new, otherwise)
        return chosen if chosen.shape else chosen[()]


def run_updates(updates: Sequence[ParameterUpdate]) -> list[tuple[Array, Moments]]:
    """Each parameter and its moments after one update."""
    waiting = [update for update in updates if update.advance()]
    while waiting:
        root_of_norm = ClipNorm._root_of_norm([update.step for update in waiting])
        waiting = [update for update in waiting if update.advance(root_of_norm)]
    return [update.result for update in updates]


def users_code(recipes: Iterable[Recipe]) -> tuple[Any, ...]:
    """The classes and functions of the user's that some recipes run."""
    found: list[Any] = []
    for link in dict.fromkeys(link for recipe in set(recipes) for link in recipe):
        if any(map(is_users_class, link.kind.__mro__[:-1])):
            found += link.kind, link.kind.update
        found += (value for _, _, value in link.static if callable(value))
    return tuple(found)


def guarded(recipes: Iterable[Recipe]) -> Callable[..., list[tuple[Array, Moments]]]:
    """`run_updates` for a function under `jit`, whose guards then cover what the rules read."""
    if code := users_code(recipes):
        return functools.partial(lambda code, updates: run_updates(updates), code)
    return run_updates
