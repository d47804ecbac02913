"""The cache of compiled steps, which a TrainState shares with all that are derived from it."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType, MethodType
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


class _Latest(Guarded):
    """The latest of the closures that one line of code makes, in one thread, for each step.

    They share a jitted step, whose guards take the arrays that each has captured for inputs.
    """

    _guarded, _is_plain_wrapper = ("__wrapped__",), True

    def __init__(self, objective: Function) -> None:
        self.__wrapped__, self.__name__ = objective, name_of(objective)
        self.thread = threading.get_ident()

    @property
    def func(self) -> Function:
        return getattr(self.__wrapped__, "func", self.__wrapped__)

    def __call__(self, *args: Any) -> Any:
        return self.__wrapped__(*args)


@dataclass(eq=False, slots=True)
class _Entry:
    kind: str
    objective: Function
    model: Any
    #: The backend, and what else the function was made from.
    key: tuple[Backend, Any]
    compiled: Function
    reused: bool

    @property
    def is_shared(self) -> bool:
        return type(self.objective) is _Latest and self.objective.thread == threading.get_ident()

    def has_objective(self, objective: Function) -> bool:
        if type(self.objective) is _Latest:
            return self.objective.__wrapped__ is objective and self.is_shared
        # `obj.method` is a new object each time, and so is the objective of a background run.
        is_new = type(objective) in (MethodType, Pinned)
        return self.objective is objective or (is_new and objective == self.objective)


class StepCache(Guarded):
    """The compiled functions that were used last. A copy or a pickle of it starts empty."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = []
        self._lock = fork_safe_lock()
        self._warned = False
        #: The objectives that have used a shared step. One that comes again gets its own.
        self._sharers: weakref.WeakSet[Function] = weakref.WeakSet()

    def get(
        self,
        kind: str,
        backend: Backend,
        objective: Function,
        model: Any,
        key: Any,
        make: Callable[[Function], Function],
        is_reused: bool = False,
    ) -> Function:
        """``make(objective)``, compiled and cached if the backend compiles.

        `key` is all else that it depends on. `is_reused` says that a loop asks.
        """
        if not backend.compile:
            return make(objective)
        key = backend, key
        with self._lock:
            alike = [
                entry
                for entry in reversed(self._entries)
                if entry.kind == kind and entry.key == key and same_model(entry.model, model)
            ]
            if entry := next((x for x in alike if x.has_objective(objective)), None):
                entry.reused = True
            elif not is_reused and self._is_new_version(objective, alike):
                self._sharers.add(objective)
                versions = (x for x in alike if _definition(x.objective) is _definition(objective))
                if (entry := next((x for x in versions if x.is_shared), None)) is None:
                    compiled = jit(make(latest := _Latest(objective)), device=backend.device)
                    entry = _Entry(kind, latest, model, key, compiled, reused=True)
                entry.objective.__wrapped__ = objective  # type: ignore[attr-defined]
            else:
                compiled = jit(make(objective), device=backend.device)
                entry = _Entry(kind, objective, model, key, compiled, reused=is_reused)
            self._entries = [*(other for other in self._entries if other is not entry), entry]
            del self._entries[:-_MOST_ENTRIES]
            if not entry.reused:
                self._warn_if_always_new(objective)
            return entry.compiled

    def _is_new_version(self, objective: Function, entries: list[_Entry]) -> bool:
        """Whether it is a closure, of the same line as one that was used for just one step."""
        if type(objective) not in (FunctionType, functools.partial) or objective in self._sharers:
            return False
        earlier = (x for x in entries if x.is_shared or not x.reused)
        return any(_definition(x.objective) is _definition(objective) for x in earlier)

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
