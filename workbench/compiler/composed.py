"""Runs ``grad(jit(f))`` as ``jit(grad(jit(f)))``, and likewise for other chains of transforms.

That saves the transforms' own Python. It is done only where it changes nothing else. Hooks and
custom rules must get their numbers on each call, and writes into arguments must be checked on each.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from workbench.ad.differentiation import Care, care
from workbench.compiler.plan_cache import PlanCache
from workbench.core.interpreter import observer
from workbench.transforms.around_jit import Chain
from workbench.transforms.calling import Function

_MOST_CHAINS = 16


class NotComposable(Exception):
    """The function's graph needs the transforms around it to run on each call."""


class Composed:
    """The compiled chains of transforms around one jitted function."""

    def __init__(self) -> None:
        #: By the key of each chain, or None where it cannot be compiled.
        self._compiled: dict[str, Function | None] = {}

    def call(
        self,
        chain: Chain,
        plans: PlanCache,
        make: Callable[[Chain], Function],
        plain: Callable[[], Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        """Call the chain as `make` compiles it, or else give ``plain()``."""
        if not plans.is_settled or observer.get() is not None or care.get() is not Care.FULL:
            return plain()
        try:
            compiled = self._compiled[chain.key]
        except KeyError:
            kept = self._compiled if len(self._compiled) < _MOST_CHAINS else {}
            self._compiled = kept | {chain.key: (compiled := make(chain))}
        if compiled is None:
            return plain()
        plans.count_call()
        try:
            return compiled(*args, **kwargs)
        except Exception:  # If the call itself is at fault, the error comes again.
            if plans.changed_itself:  # The function cannot be called a second time.
                raise
        result = plain()
        self._compiled[chain.key] = None
        return result
