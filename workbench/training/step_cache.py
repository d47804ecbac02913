"""The cache of compiled steps, which a TrainState shares with all that are derived from it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import MethodType
from typing import Any

from workbench.compiler.jit import jit
from workbench.core.errors import warn
from workbench.core.interpreter import name_of
from workbench.core.locks import fork_safe_lock
from workbench.derivatives.backends import Backend
from workbench.guards.pinning import Pinned
from workbench.guards.wrappers import Guarded
from workbench.transforms.calling import Function

_MOST_ENTRIES = 8
#: Warn when so many functions from one definition have each been compiled and used just once.
_WARN_AT = 3


def same_model(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and type(a).__hash__ is not None and (a == b) is True)


def _definition(objective: Function) -> Any:
    """What the objectives that one line of code makes have in common."""
    function = getattr(objective, "func", objective)
    return getattr(function, "__code__", type(function))


@dataclass(eq=False, slots=True)
class _Entry:
    kind: str
    objective: Function
    model: Any
    #: The backend, and what else the function was made from.
    key: tuple[Backend, Any]
    compiled: Function
    reused: bool

    def has_objective(self, objective: Function) -> bool:
        # `obj.method` is a new object each time, and so is the objective of a background run.
        is_new = type(objective) in (MethodType, Pinned)
        return self.objective is objective or (is_new and objective == self.objective)


class StepCache(Guarded):
    """The compiled functions that were used last. A copy or a pickle of it starts empty."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = []
        self._lock = fork_safe_lock()
        self._warned = False

    def get(
        self,
        kind: str,
        backend: Backend,
        objective: Function,
        model: Any,
        key: Any,
        make: Callable[[], Function],
        is_reused: bool = False,
    ) -> Function:
        """What `make` gives, compiled and cached if the backend compiles.

        `key` is all else that it depends on. `is_reused` says that a loop asks.
        """
        if not backend.compile:
            return make()
        key = backend, key
        with self._lock:
            for entry in reversed(self._entries):
                fits = entry.kind == kind and entry.has_objective(objective) and entry.key == key
                if fits and same_model(entry.model, model):
                    entry.reused = True
                    break
            else:
                compiled = jit(make(), device=backend.device)
                entry = _Entry(kind, objective, model, key, compiled, reused=is_reused)
            self._entries = [*(other for other in self._entries if other is not entry), entry]
            del self._entries[:-_MOST_ENTRIES]
            if not entry.reused:
                self._warn_if_always_new(objective)
            return entry.compiled

    def _warn_if_always_new(self, objective: Function) -> None:
        versions = {
            id(entry.objective)
            for entry in self._entries
            if not entry.reused and _definition(entry.objective) is _definition(objective)
        }
        if len(versions) >= _WARN_AT and not self._warned:
            self._warned = True
            warn(
                f"The objective {name_of(objective)} is a new function on each call, so each "
                "step is compiled anew. Define it once, outside the loop, and pass what changes "
                "in `data`."
            )

    def __str__(self) -> str:
        names = {f"compiled {entry.kind} of {name_of(entry.objective)}" for entry in self._entries}
        return ", ".join(sorted(names)) or "nothing"

    def __reduce__(self) -> tuple[Any, ...]:
        return StepCache, ()
