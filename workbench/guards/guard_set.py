"""The guards of one trace, and their check before each use of it."""

from __future__ import annotations

import collections
import itertools
import operator
from collections.abc import Iterable
from typing import Any

from workbench.guards.captures import Captures
from workbench.guards.kinds import BindingGuard, Guard, ItemsGuard


class GuardSet:
    """Checks many guards at once. This runs before every call of a jitted function."""

    def __init__(self, guards: Iterable[Guard]) -> None:
        self.guards = list(guards)
        # Bindings and items are copied to flat lists, which `map` checks with no Python loop.
        bindings = [guard for guard in self.guards if type(guard) is BindingGuard]
        items = [guard for guard in self.guards if type(guard) is ItemsGuard]
        self._in_bulk: list[Guard] = [*bindings, *items]
        self._reads = [guard.read for guard in bindings]
        self._values = [guard.value for guard in bindings]
        self._collections = [each for guard in items for each in guard.collections]
        self._lengths = [length for guard in items for length in guard.lengths]
        self._items = [item for guard in items for item in guard.objects]
        self._others = [x for x in self.guards if type(x) not in (BindingGuard, ItemsGuard)]

    @classmethod
    def of(cls, *roots: Any) -> GuardSet:
        """The guards on all the state that `roots` can reach now."""
        return cls(Captures(roots).guards.values())

    def failed(self) -> Guard | None:
        """A guard that no longer holds, if there is one."""
        is_identical = all(map(operator.is_, map(operator.call, self._reads), self._values))
        if is_identical and (held := self._collections):
            is_identical = list(map(len, held)) == self._lengths and all(
                map(operator.is_, itertools.chain.from_iterable(held), self._items)
            )
        # An object that is not identical may still be equal, which only its own guard can tell.
        for guard in self._others if is_identical else (*self._in_bulk, *self._others):
            if not guard.holds():
                return guard
        return None

    def costliest(self) -> tuple[str, int]:
        """The variable that takes longest to check, and its `Guard.cost`."""
        costs: collections.Counter[str] = collections.Counter({"": 0})
        for guard in self.guards:
            costs[guard.name] += guard.cost
        return costs.most_common(1)[0]
