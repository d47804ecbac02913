"""The guards of one trace, and their check before each use of it."""

from __future__ import annotations

import collections
import itertools
import operator
from collections.abc import Iterable
from typing import Any

from workbench.guards.captures import Captures
from workbench.guards.kinds import Binding, Guard, Items


class GuardSet:
    """Tells whether any of some guards has failed."""

    def __init__(self, guards: Iterable[Guard]) -> None:
        self.guards = list(guards)
        # In flat lists, so that the many small guards are checked without a Python loop.
        bindings = [guard for guard in self.guards if type(guard) is Binding]
        items = [guard for guard in self.guards if type(guard) is Items]
        self._flat: list[Guard] = [*bindings, *items]
        self._reads = [guard.read for guard in bindings]
        self._values = [guard.value for guard in bindings]
        self._collections = [each for guard in items for each in guard.collections]
        self._lengths = [length for guard in items for length in guard.lengths]
        self._items = [item for guard in items for item in guard.seen]
        self._others = [guard for guard in self.guards if type(guard) not in (Binding, Items)]

    @classmethod
    def of(cls, *roots: Any) -> GuardSet:
        """The watch on all that some functions can reach now."""
        return cls(Captures(roots).guards.values())

    def failed(self) -> Guard | None:
        """A guard that no longer holds, if there is one."""
        is_identical = all(map(operator.is_, map(operator.call, self._reads), self._values))
        if is_identical and (held := self._collections):
            is_identical = list(map(len, held)) == self._lengths and all(
                map(operator.is_, itertools.chain.from_iterable(held), self._items)
            )
        for guard in self._others if is_identical else (*self._flat, *self._others):
            if not guard.holds():
                return guard
        return None

    def costliest(self) -> tuple[str, int]:
        """The variable that takes longest to check, and its `Guard.cost`."""
        costs: collections.Counter[str] = collections.Counter({"": 0})
        for guard in self.guards:
            costs[guard.name] += guard.cost
        return costs.most_common(1)[0]
