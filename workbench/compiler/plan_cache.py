"""The plans of one jitted function, the guards that keep them current, and why each was made."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any, TypeVar

from workbench.ad.differentiation import Care
from workbench.compiler.branches import Answer
from workbench.compiler.paths import NewPath, Paths
from workbench.compiler.signature import Arguments, FastPath, as_operands
from workbench.compiler.validity import Validity
from workbench.compiler.write_back import Writes
from workbench.core.config import Settings, settings
from workbench.core.errors import warn
from workbench.core.locks import fork_safe_lock
from workbench.core.trees import Tree
from workbench.guards.captures import Captures
from workbench.guards.kinds import Guard
from workbench.guards.lifting import History
from workbench.numpy._traced import Traced

T = TypeVar("T")
_MAX_PLANS, _MAX_FAST_PATHS, _MAX_REASONS = 64, 3, 200
#: A trace is wasted if the next one comes after fewer calls than this.
_CALLS_THAT_PAY = 3
#: An array that changes within so many calls of a trace is expected to keep changing.
_CALLS_SOON_AFTER = 10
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
    #: What is guarded along with `f`: the objects among the arguments, such as functions, and the
    #: other roots, such as their classes.
    objects: list[Any]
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
    #: Whether it serves calls inside other transforms. Its plan is then an `InnerPlan`.
    is_inner: bool = False
    #: Those of the `Validity` under which it was made.
    generation: int = -1
    layout: Any = None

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
        #: That of the last trace, even if it no longer holds, and what the traces have shown.
        self.validity, self.history = Validity(Captures(()), (), None, []), History()
        self._name = name
        #: The arguments of the last trace, in words.
        self._last: dict[str, str] = {}
        self.may_lift, self._last_was_inner = True, False
        self._current: Validity | None = None
        self._generation = 0
        self.stale_because: str | None = None
        #: Whether the last trace itself changed something that the function reads.
        self.changed_itself = False
        #: The variable whose check may take longer than the plan, and how long the last check took.
        self._costly: str | None = None
        self._check_seconds = 0.0
        #: The traces so far, the calls since the last one, and the wasted ones in a row.
        self._count = self._calls = self._wasted = 0
        self._warned = self._warned_of_cost = self._warned_of_paths = self._was_stale = False

    def quiet_copy(self) -> PlanCache:
        """A copy that gives no warning of wasted traces. Adding to it leaves this as it is."""
        with self.lock:
            twin = copy.copy(self)
            twin.entries, twin.lock, twin._warned = dict(self.entries), fork_safe_lock(), True
        return twin

    @property
    def layout(self) -> Any:
        """That of the lifted arrays which the present plans take."""
        return self.validity.layout

    @property
    def is_soon_after_trace(self) -> bool:
        return self._calls <= _CALLS_SOON_AFTER

    @property
    def keeps_going_stale(self) -> bool:
        was_wasted = self._was_stale and self._wasted >= _STALE_BEFORE_WARNING // 2
        return was_wasted and self.is_soon_after_trace

    @property
    def is_settled(self) -> bool:
        """Whether the next call is likely to find a plan, and one that takes no lifted arrays."""
        return not (self.changed_itself or self.validity.template or self.keeps_going_stale)

    def count_call(self) -> None:
        self._calls += 1

    def follow_inner(self) -> None:
        """Leave lifting, and the warning of wasted traces, to the jitted function inside this."""
        self.may_lift, self._warned = False, True

    def completes(self, entry: Entry, operands: list[Any]) -> bool:
        """For a fast path: whether the plan is current. If so, append its lifted operands."""
        current = self._current
        if current is None or current.generation != entry.generation:
            return False
        if leaves := current.check():
            if isinstance(leaves, str) or Traced in map(type, leaves):
                return False
            operands += as_operands(leaves)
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

    def find(self, arguments: Arguments, *keys: Hashable) -> Entry | None:
        """Count a call, and give the first current plan for one of the `keys`, or else its own."""
        self._calls += 1
        self.check(arguments)
        return self.get(arguments, *keys or [arguments.key])

    def check(self, arguments: Arguments) -> None:
        """Give the arguments their lifted operands, or drop the plans if those are stale."""
        current, began = self._current, perf_counter()
        found = current.check() if current else ()
        if isinstance(found, str):
            with self.lock:  # A trace in another thread may itself have made the change.
                current = self._current
                if isinstance(found := current.check() if current else (), str):
                    if current and current.has_settled:
                        self.history = replace(self.history, lifted=frozenset(), has_settled=True)
                    self._drop(found)
                    current, found = None, ()
        else:
            self._check_seconds = perf_counter() - began
        arguments.lift(current.template.names if current and current.template else (), found)
        arguments.generation = current.generation if current else -1

    def get(self, arguments: Arguments, *keys: Hashable) -> Entry | None:
        """Like `find`, for arguments that have been checked."""
        for key in keys:
            if (entry := self.entries.get(key)) is not None:
                if entry.generation != arguments.generation:  # Another thread has just made it.
                    self.check(arguments)
                return entry if entry.generation == arguments.generation else None
        return None

    def run(self, plan: Callable[[list[Any]], T], operands: list[Any]) -> T:
        """Run a plan. Warn, once, if the check of the guards took longer."""
        if not (costly := self._costly):
            return plan(operands)
        began = perf_counter()
        results = plan(operands)
        running = perf_counter() - began
        if self._check_seconds > running and (current := self._current):
            began = perf_counter()  # Once more, in case something else held that check up.
            if not current.guards.failed() and perf_counter() - began > running:
                self._costly, self._warned_of_cost = None, True
                warn(
                    f"Each call of jit({self._name}) checks whether `{costly}` has changed, and "
                    "that takes longer than the compiled code. Pass it as an argument (to wb.fit, "
                    "in the data), or if it is an array that never changes, make it read-only."
                )
        return results

    def add(
        self, entry: Entry, validity: Validity, change: Guard | None, reason: str | None, note: str
    ) -> None:
        """Keep a new plan, or a new path if it has the `paths` of one that is kept.

        `change` is the guard of a variable that the function both reads and changes. With one, the
        plan is not kept. `note` follows the reason in `explain`.
        """
        is_new_path = bool(entry.paths and entry.paths.known)
        if is_new_path:  # `Paths` has its own limits on those.
            self._calls = _CALLS_THAT_PAY
        self._record_trace(entry, reason or self._reason(entry), note, is_stable=change is None)
        if change or validity.layout != self.layout:
            self._drop(f"the function itself changes `{change.name}`" if change else None)
        self.validity, self.changed_itself = validity, change is not None
        if change:
            return
        if len(self.entries) >= _MAX_PLANS and not is_new_path:
            del self.entries[next(iter(self.entries))]
        entry.generation = validity.generation = self._generation
        self._current, entry.layout = validity, validity.layout
        name, cost = validity.guards.costliest()
        self._costly = name if cost >= _COST_TO_MENTION and not self._warned_of_cost else None
        if entry.paths:
            entry.paths.add(entry)
        if not is_new_path:
            self.entries[entry.key] = entry
            return
        for first in (x for x in self.entries.values() if x.paths is entry.paths):
            first.objects = list({id(x): x for x in (*first.objects, *entry.objects)}.values())
            first.roots = list({id(x): x for x in (*first.roots, *entry.roots)}.values())
        if not entry.has_fast_path:
            self.fast_paths = []

    def paths_for(self, new: NewPath | None, validity: Validity, device: str) -> Paths:
        """The paths that a trace joins: those that it left, unless they have been dropped."""
        is_kept = new and any(x.paths is new.paths for x in self.entries.values())
        return new.paths if new and is_kept and validity.layout == self.layout else Paths(device)

    def note_trace(self, reason: str, note: str) -> None:
        self._count += 1
        line = f"Trace {self._count}: {reason}. {note}".rstrip()
        self.reasons = [*self.reasons[1 - _MAX_REASONS :], line]

    def note_eager_call(
        self, at: Answer, outcome: str = "Calls on new paths now run without compiling."
    ) -> None:
        """Say, once, that too many paths are new, as that of this call was at this answer."""
        if not self._warned_of_paths:
            self._warned_of_paths = True
            warn(
                f"jit({self._name}) keeps taking new paths, this time at {at.place}. {outcome} For "
                "one plan, choose with np.where or wb.cond, loop with wb.while_loop, keep shapes "
                "the same, and pass an array that a traced value indexes as an argument."
            )

    def replace(self, key: Hashable, old: Entry, new: Entry) -> None:
        with self.lock:
            if (kept := self.entries.get(key)) and kept.plan is old.plan:
                self.entries[key], self.fast_paths = replace(new, is_fresh=False), []

    def drop_for(self, failed: Guard) -> None:
        with self.lock:
            self._drop(str(failed))

    def _drop(self, reason: str | None) -> None:
        self.entries, self.fast_paths = {}, []
        self._current, self.stale_because = None, reason
        self._generation += 1

    def _record_trace(self, entry: Entry, reason: str, note: str, is_stable: bool) -> None:
        limit = _STALE_BEFORE_WARNING if self.stale_because else _NEW_BEFORE_WARNING
        # A trace that only filled a cache of the function's own, and its repeat, count as one.
        if self.changed_itself and is_stable and self._last == entry.description:
            again = f"{self.reasons[-1]} It was repeated, since {reason}."
            self.reasons = [*self.reasons[:-1], again]
        else:
            self.note_trace(reason, note)
        self._last_was_inner, self._was_stale = entry.is_inner, bool(self.stale_because)
        self._wasted = self._wasted + 1 if self._count > 1 and self._calls < _CALLS_THAT_PAY else 0
        self._calls, self.stale_because, self._last = 0, None, entry.description
        if self._wasted >= limit and not self._warned:
            self._warned = True
            warn(
                f"jit({self._name}) is traced again and again, this time because {reason}. "
                "Pass what changes as an array argument, and keep shapes the same."
            )

    def _reason(self, entry: Entry) -> str:
        if self.stale_because or not self.entries:
            return self.stale_because or "the first call"
        new, old = entry.description, self._last
        if new.keys() != old.keys():
            return "the structure of the arguments changed"
        changes = [
            f"`{name}` changed from {old[name]} to {new[name]}"
            for name in new
            if new[name] != old[name]
        ]
        if changes:
            return ", and ".join(changes[:3])
        if entry.is_inner:
            return "it was called inside another transform" + (
                ", of another kind than before" if self._last_was_inner else ""
            )
        if self._last_was_inner:
            return "it was called outside other transforms"
        return "an argument is another object, or another kind of container"
