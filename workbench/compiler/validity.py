"""What must hold for a jitted function's plans to be current, which each call checks."""

from __future__ import annotations

import copy
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from workbench.guards.captures import Captures
from workbench.guards.guard_set import GuardSet
from workbench.guards.kinds import ArrayGuard, Guard
from workbench.guards.twins import Template
from workbench.numpy._traced import Traced

_CALLS_TO_SETTLE = 256


class Validity:
    """The guards of a trace, and the template that finds its lifted operands."""

    def __init__(
        self, captures: Captures, logs: Collection[Guard], template: Template | None, layout: Any
    ) -> None:
        """The guards in `logs` do not count. Plans with an equal `layout` take the same arrays."""
        self.captures, self.template, self.layout = captures, template, layout
        self.guards = GuardSet(x for x in captures.guards.values() if x not in logs)
        #: It goes up whenever the plans are dropped.
        self.generation = -1
        #: Whether the lifted arrays turned out to stay the same, and so should be constants again.
        self.has_settled = False
        self._as_traced: list[tuple[Any, Guard | None]] = []
        self._checks = 0

    def watch_for_settling(self, leaves: Sequence[Any]) -> None:
        """Fail if these lifted arrays are still the same after many calls."""
        if Traced not in map(type, leaves):
            self._as_traced = [
                (x, ArrayGuard(x) if type(x) is np.ndarray else None) for x in leaves
            ]

    def check(self) -> Sequence[Any] | str:
        """The lifted arrays, or else why the plans are stale."""
        if guard := self.guards.failed():
            return str(guard)
        if self.template is None:
            return ()
        leaves = self.template.leaves()
        self._checks += 1
        if self._as_traced and self._checks >= _CALLS_TO_SETTLE and not isinstance(leaves, str):
            pairs, self._as_traced = zip(leaves, self._as_traced, strict=False), []
            self.has_settled |= all(x is old and (not on or on.holds()) for x, (old, on) in pairs)
        return f"`{self.template.names[0]}` has stopped changing" if self.has_settled else leaves

    def all_captures(self) -> Captures:
        """The captures with the lifted arrays and their owners, to check a write for aliases."""
        if self.template is None or isinstance(found := self.template.objects(), str):
            return self.captures
        captures = copy.copy(self.captures)
        lifted = zip(self.template.names, self.template.leaves(), strict=False)
        captures.arrays = captures.arrays | {id(pair[1]): pair for pair in lifted}
        captures.covered = captures.covered | {id(x): x for x in found}
        return captures
