"""Carries gradients through their rules: the one update behind `update` and the train step.

`Progress` does the part that needs settings and counts, and `moved` the part on arrays.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from workbench.numpy._convert import unbox, unbox_as
from workbench.numpy._traced import Array, Traced
from workbench.optim.base import Moments, Rule
from workbench.optim.chains import AccumGrad, ClipNorm, Tally

#: The classes of the rules that a gradient passes through. It is all that a trace depends on.
Recipe: TypeAlias = tuple[type[Rule], ...]


class _UnlessFrozen(Rule):
    """Leads a recipe where the flag `frozen` is traced, so that Python cannot branch on it."""

    _hides_faults = True

    @staticmethod
    def _apply(
        coefficients: Sequence[Array], moments: Moments, value: Array, step: Array
    ) -> tuple[Array, Moments]:
        return np.where(coefficients[0] > 0, step, 0), ()


#: The first coefficient of these is 1 if what follows them is due to move, and else 0.
_GATES = (AccumGrad, _UnlessFrozen)


class Progress(NamedTuple):
    """A parameter's rule, and how far it has come."""

    links: tuple[Rule, ...]
    count: Any  # type: ignore[assignment]
    tallies: tuple[Tally, ...]
    frozen: Any

    def recipe(self) -> Recipe:
        """It is empty if the parameter is known to be frozen."""
        if type(self.frozen) is Traced:
            return _UnlessFrozen, *map(type, self.links)
        return () if self.frozen else tuple(map(type, self.links))

    def after(self, updates: Any) -> tuple[Any, tuple[Tally, ...]]:
        """The count and the tallies after so many more updates."""
        if type(self.frozen) is Traced:
            updates = updates * (self.frozen == 0)
        elif self.frozen:
            updates = 0
        count = self.count + updates
        if not self.tallies:
            return count, ()
        tallies = []
        accumulators = (link for link in self.links if isinstance(link, AccumGrad))
        for link, tally in zip(accumulators, self.tallies, strict=True):
            tallies.append(link._tally_after(tally, updates))
            updates = tallies[-1].released - tally.released
        return count, tuple(tallies)

    def coefficients(self, done: int = 0) -> list[Any]:
        """The numbers for the whole recipe, in the update that follows `done` more."""
        row: list[Any] = []
        due: Any = 1.0
        if type(self.frozen) is Traced:
            row.append(due := due * (self.frozen == 0))
        elif self.frozen:
            return row
        count, tallies = self.after(done)
        for link in self.links:
            if isinstance(link, AccumGrad):
                (held, count), tallies = tallies[0], tallies[1:]
                due = due * (held + 1 >= link.n)
                row += due, due / (held + 1)
            else:
                row += link._coefficients(count)
        return row


def _as_dtype(x: Array, dtype: np.dtype) -> Array:
    if type(x) is Traced:
        return x if x.dtype == dtype and not x.weak else Traced(unbox_as(x, dtype))
    return unbox(x).astype(dtype, copy=False)


def same_kind(new: Array, old: Array) -> Array:
    """`new` as a Python float or a 0-d array if `old` is one, which arithmetic forgets."""
    if type(new) is Traced:
        is_weak = type(old) is float or (type(old) is Traced and old.weak)
        return Traced(new.value, weak=True) if is_weak else new
    if type(old) is float:
        return float(new)
    return np.asarray(new) if isinstance(old, np.ndarray) else new


class Move:
    """One parameter's step, on its way through a recipe. Padding may follow the coefficients."""

    def __init__(
        self,
        recipe: Recipe,
        coefficients: Sequence[Array],
        moments: Moments,
        value: Array,
        gradients: Sequence[Array],
    ) -> None:
        self._dtype = dtype = unbox(value).dtype
        self._given, self._value = value, _as_dtype(value, dtype)
        self.step: Array = functools.reduce(
            operator.add, (_as_dtype(part, dtype) for part in gradients)
        )
        self._ahead, self._coefficients = list(recipe), iter(coefficients)
        self._moments = list(moments)
        #: How many of the moments are new.
        self._renewed = 0
        #: Whether the rules ahead are due to move, if that is traced. Else None.
        self._due: Array = None
        self.result: tuple[Array, Moments]

    def go_on(self, root_of_norm: Array = None) -> bool:
        """Go on to the result, or say that a ClipNorm is waiting for the norm of all steps."""
        while self._ahead:
            if not issubclass(self._ahead[0], ClipNorm):
                self._pass(self._ahead.pop(0))
            elif root_of_norm is None:
                return True
            else:
                self._pass(self._ahead.pop(0), root_of_norm)
                root_of_norm = None
        new = _as_dtype(self._value - self._if_due(self.step, 0), self._dtype)
        self.result, self.step = (same_kind(new, self._given), tuple(self._moments)), None
        return False

    def _pass(self, link: type[Rule], *joint: Array) -> None:
        numbers = [
            _as_dtype(next(self._coefficients), self._dtype) for _ in range(link._n_coefficients)
        ]
        start = self._renewed
        self._renewed += link._n_moments
        before = tuple(self._moments[start : self._renewed])
        self.step, after = link._apply([*numbers, *joint], before, self._value, self.step)
        for i, (new, old) in enumerate(zip(after, before, strict=True), start):
            self._moments[i] = _as_dtype(self._if_due(new, old), unbox(old).dtype)
        if issubclass(link, _GATES):
            due = numbers[0] > 0
            if type(due) is Traced:
                self._due = due
            elif not due:
                self._ahead.clear()
                self.step = self._dtype.type(0)

    def _if_due(self, new: Array, otherwise: Array) -> Array:
        if self._due is None:
            return new
        chosen: Array = np.where(self._due, new, otherwise)
        return chosen if chosen.shape else chosen[()]


def moved(moves: Sequence[Move]) -> list[tuple[Array, Moments]]:
    """Each parameter and its moments after one update."""
    waiting = [move for move in moves if move.go_on()]
    while waiting:
        root_of_norm = ClipNorm._root_of_norm([move.step for move in waiting])
        waiting = [move for move in waiting if move.go_on(root_of_norm)]
    return [move.result for move in moves]
