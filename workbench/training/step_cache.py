"""The compiled steps that a TrainState, and all that follow from it, keep."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import MethodType
from typing import Any

from workbench.core.errors import warn
from workbench.core.interpreter import name_of
from workbench.core.locks import fork_safe_lock
from workbench.guards.pinning import Pinned
from workbench.guards.wrappers import Guarded
from workbench.transforms.calling import Function

_MOST_PLANS = 8
#: So many versions of one objective, each used just once, are taken for a mistake.
_SUSPECT = 3


def same_model(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and type(a).__hash__ is not None and (a == b) is True)


def _origin(objective: Function) -> Any:
    """What the objectives that one line of code makes have in common."""
    function = getattr(objective, "func", objective)
    return getattr(function, "__code__", type(function))


@dataclass(eq=False, slots=True)
class _Plan:
    kind: str
    objective: Function
    model: Any
    #: The backend and the layout of the parameters.
    key: tuple[Any, ...]
    compiled: Function
    reused: bool

    def has_objective(self, objective: Function) -> bool:
        # Each look at `obj.method` makes a new object, and so does each background run.
        is_new = type(objective) in (MethodType, Pinned)
        return self.objective is objective or (is_new and objective == self.objective)


class Plans(Guarded):
    """The plans that were used last. A copy or a pickle of it starts empty."""

    def __init__(self) -> None:
        self._plans: list[_Plan] = []
        self._lock = fork_safe_lock()
        self._warned = False

    def get(
        self,
        kind: str,
        objective: Function,
        model: Any,
        key: tuple[Any, ...],
        build: Callable[[], Function],
        for_a_loop: bool = False,
    ) -> Function:
        """The compiled function for all these, from `build` if there is none yet."""
        with self._lock:
            for plan in reversed(self._plans):
                fits = plan.kind == kind and plan.has_objective(objective) and plan.key == key
                if fits and same_model(plan.model, model):
                    plan.reused = True
                    break
            else:
                plan = _Plan(kind, objective, model, key, build(), reused=for_a_loop)
            self._plans = [*(other for other in self._plans if other is not plan), plan]
            del self._plans[:-_MOST_PLANS]
            if not plan.reused:
                self._warn_if_always_new(objective)
            return plan.compiled

    def _warn_if_always_new(self, objective: Function) -> None:
        versions = {
            id(plan.objective)
            for plan in self._plans
            if not plan.reused and _origin(plan.objective) is _origin(objective)
        }
        if len(versions) >= _SUSPECT and not self._warned:
            self._warned = True
            warn(
                f"The objective {name_of(objective)} is a new function on each call, so each "
                "step is compiled anew. Define it once, outside the loop, and pass what changes "
                "in `data`."
            )

    def __str__(self) -> str:
        names = {f"compiled {plan.kind} of {name_of(plan.objective)}" for plan in self._plans}
        return ", ".join(sorted(names)) or "nothing"

    def __reduce__(self) -> tuple[Any, ...]:
        return Plans, ()
