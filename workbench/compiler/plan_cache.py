"""The plans of one jitted function, the guards that keep them current, and why each was made."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, TypeVar

from workbench.ad.differentiation import Care
from workbench.compiler.branches import Answer
from workbench.compiler.paths import Paths
from workbench.compiler.signature import FastPath
from workbench.compiler.write_back import Writes
from workbench.core.config import Settings, settings
from workbench.core.errors import warn
from workbench.core.locks import fork_safe_lock
from workbench.core.trees import Tree
from workbench.guards.captures import Captures
from workbench.guards.guard_set import GuardSet
from workbench.guards.kinds import Guard

T = TypeVar("T")
_MAX_PLANS, _MAX_FAST_PATHS, _MAX_REASONS = 64, 3, 200
#: A trace is wasted if the next one comes after fewer calls than this.
_CALLS_THAT_PAY = 3
#: The wasted traces in a row before a warning: for failed guards, and for new shapes and static
#: values, which are more often intended.
_STALE_BEFORE_WARNING, _NEW_BEFORE_WARNING = 5, 20
#: The `Guard.cost` of a variable below which its check is not worth a warning.
_COST_TO_MENTION = 2**19


@dataclass
class Entry:
    """A plan, and all that a call needs to use it."""

    plan: Any
    #: Puts the plan's results in their tree.
    rebuild: Callable[[list[Any]], Tree]
    #: The arguments that it was traced for, in words.
    description: dict[str, str]
    #: The functions among the arguments, whose variables are guarded along with those of `f`.
    roots: list[Any]
    writes: Writes | None
    #: Its key among the plans, and the care that its derivatives take.
    key: Hashable
    care: Care
    #: If the function branches: all its paths, and this one's answers and graph as traced.
    paths: Paths | None = None
    answers: Sequence[Answer] = ()
    graph: Any = None
    #: Whether this is the copy for the call that traced it, which surely takes its path.
    is_fresh: bool = False
    is_pure: bool = True

    @property
    def has_fast_path(self) -> bool:
        """A fast path copies no writes back, and keeps no journal of a path's callbacks."""
        return not self.writes and (self.is_pure or not self.paths)


class PlanCache:
    """The plans of the function called `name`. All are dropped when a guard fails."""

    def __init__(self, name: str) -> None:
        self.lock = fork_safe_lock()
        self.entries: dict[Hashable, Entry] = {}
        #: The fast paths to the plans that were used last.
        self.fast_paths: list[tuple[FastPath, Settings, Entry]] = []
        #: Why each trace was made.
        self.reasons: list[str] = []
        #: What the function captured after its last trace.
        self.captures = Captures(())
        self._name = name
        #: The arguments of the last trace, in words.
        self._last: dict[str, str] = {}
        self._guards: GuardSet | None = None
        self._stale_because: str | None = None
        #: Whether the last trace itself changed something that the function reads.
        self._changed_itself = False
        #: The variable whose check may take longer than the plan, and how long the last check took.
        self._costly: str | None = None
        self._check_seconds = 0.0
        #: The traces so far, the calls since the last one, and the wasted ones in a row.
        self._count = self._calls = self._wasted = 0
        self._warned = self._warned_of_cost = self._warned_of_paths = False

    def quiet_copy(self) -> PlanCache:
        """A copy that gives no warning of wasted traces. Adding to it leaves this as it is."""
        with self.lock:
            twin = copy.copy(self)
            twin.entries, twin.lock, twin._warned = dict(self.entries), fork_safe_lock(), True
        return twin

    def guards_hold(self) -> bool:
        """Whether all guards hold, for a call on a fast path. If so, the call is counted."""
        guards = self._guards
        if guards is None or guards.failed():
            return False
        self._calls += 1
        return True

    def add_fast_path(self, key: Hashable, fast_path: FastPath, entry: Entry) -> None:
        if self._costly or not fast_path.is_usable:  # Only `run` times the guards.
            return
        with self.lock:
            every = [path.entry for path in entry.paths.known] if entry.paths else [entry]
            is_known = any(entry is known for *_, known in self.fast_paths) and entry.paths
            if (
                self.entries.get(key) is entry
                and not is_known
                and all(x.has_fast_path for x in every)
            ):
                self.fast_paths = [(fast_path, settings.get(), entry), *self.fast_paths][
                    :_MAX_FAST_PATHS
                ]

    def find(self, key: Hashable) -> Entry | None:
        """Check the guards, and give the plan for this key if there is a current one."""
        self._calls += 1
        guards, began = self._guards, perf_counter()
        if guards is not None and guards.failed():
            with self.lock:  # A trace in another thread may itself have made the change.
                if self._guards is not None and (guard := self._guards.failed()):
                    self._drop(str(guard))
        else:
            self._check_seconds = perf_counter() - began
        return self.entries.get(key)

    def run(self, plan: Callable[[list[Any]], T], operands: list[Any]) -> T:
        """Run a plan. Warn, once, if the check of the guards took longer."""
        if not (costly := self._costly):
            return plan(operands)
        began = perf_counter()
        results = plan(operands)
        running = perf_counter() - began
        if self._check_seconds > running and (guards := self._guards):
            began = perf_counter()  # Once more, in case something else held that check up.
            if not guards.failed() and perf_counter() - began > running:
                self._costly, self._warned_of_cost = None, True
                warn(
                    f"Each call of jit({self._name}) checks whether `{costly}` has changed, and "
                    "that takes longer than the compiled code. Pass it as an argument (to wb.fit, "
                    "in the data), or if it is an array that never changes, make it read-only."
                )
        return results

    def add(
        self,
        entry: Entry,
        before: Captures,
        after: Captures,
        change: Guard | None,
        reason: str | None,
        is_new_path: bool = False,
    ) -> None:
        """Keep a new plan, and guard what the function captures.

        `before` and `after` are the captures on either side of the trace. `change` is the guard of
        a variable that the function both reads and changes. With one, the plan is not kept.
        """
        if is_new_path:  # `Paths` has its own limits on those.
            self._calls = _CALLS_THAT_PAY
        self._record_trace(entry, reason or self._reason(entry), is_stable=change is None)
        if len(self.entries) >= _MAX_PLANS and not is_new_path:
            del self.entries[next(iter(self.entries))]
        self.captures, self._changed_itself = after, change is not None
        if change:
            self._drop(f"the function itself changes `{change.name}`")
            return
        # A variable that the function changes but never reads, such as a log, needs no guard.
        logs = {key for key, guard in before.guards.items() if not (guard.is_read or guard.holds())}
        self._guards = GuardSet(
            x for key, x in after.guards.items() if x.is_read or key not in logs
        )
        name, cost = self._guards.costliest()
        self._costly = name if cost >= _COST_TO_MENTION and not self._warned_of_cost else None
        if entry.paths:
            entry.paths.add(entry)
        if not is_new_path:
            self.entries[entry.key] = entry
            return
        for first in (x for x in self.entries.values() if x.paths is entry.paths):
            first.roots = list({id(x): x for x in (*first.roots, *entry.roots)}.values())
        if not entry.has_fast_path:
            self.fast_paths = []

    def note_eager_call(self, at: Answer) -> None:
        """Say, once, that a call was not compiled, since its path was new at this answer."""
        if not self._warned_of_paths:
            self._warned_of_paths = True
            warn(
                f"jit({self._name}) keeps taking new paths, this time at {at.place}. Calls on new "
                "paths now run without compiling. For one plan, choose with np.where or wb.cond, "
                "loop with wb.while_loop, keep shapes the same, and pass an array that a traced "
                "value indexes as an argument."
            )

    def replace(self, key: Hashable, old: Entry, new: Entry) -> None:
        with self.lock:
            if (kept := self.entries.get(key)) and kept.plan is old.plan:
                self.entries[key], self.fast_paths = replace(new, is_fresh=False), []

    def _drop(self, reason: str) -> None:
        self.entries, self.fast_paths = {}, []
        self._guards, self._stale_because = None, reason

    def _record_trace(self, entry: Entry, reason: str, is_stable: bool) -> None:
        limit = _STALE_BEFORE_WARNING if self._stale_because else _NEW_BEFORE_WARNING
        # A trace that only filled a cache of the function's own, and its repeat, count as one.
        if self._changed_itself and is_stable and self._last == entry.description:
            again = f"{self.reasons[-1]} It was repeated, since {reason}."
            self.reasons = [*self.reasons[:-1], again]
        else:
            self._count += 1
            self.reasons = [*self.reasons[1 - _MAX_REASONS :], f"Trace {self._count}: {reason}."]
        self._wasted = self._wasted + 1 if self._count > 1 and self._calls < _CALLS_THAT_PAY else 0
        self._calls, self._stale_because, self._last = 0, None, entry.description
        if self._wasted >= limit and not self._warned:
            self._warned = True
            warn(
                f"jit({self._name}) is traced again and again, this time because {reason}. "
                "Pass what changes as an array argument, and keep shapes the same."
            )

    def _reason(self, entry: Entry) -> str:
        if self._stale_because or not self.entries:
            return self._stale_because or "the first call"
        new, old = entry.description, self._last
        if new.keys() != old.keys():
            return "the structure of the arguments changed"
        changes = [
            f"`{name}` changed from {old[name]} to {new[name]}"
            for name in new
            if new[name] != old[name]
        ]
        return (
            ", and ".join(changes[:3])
            or "an argument is another object, or another kind of container"
        )
