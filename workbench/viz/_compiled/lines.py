"""Gives the operators of a backward sweep the lines of those whose rules they are.

A tape keeps no lines, so in an ordinary trace they all have the line that called the transform.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import copy_context
from typing import Any, TypeVar

from workbench.ad.reverse import Reverse
from workbench.core.interpreter import observer
from workbench.core.source import Source, on_behalf_of, user_source

T = TypeVar("T")


class _Lines:
    opens_calls = False

    def named(self, tracers: Any, names: Any) -> None:
        """The view has the names from the jitted function."""

    def started(self, interpreter: Any) -> None:
        if not isinstance(interpreter, Reverse) or "pull" in vars(interpreter):
            return
        sources: dict[int, Source | None] = {}

        def noting(apply: Callable[..., T]) -> Callable[..., T]:
            def noted(*args: Any) -> T:
                first, result = len(interpreter.tape), apply(*args)
                sources.update(dict.fromkeys(range(first, len(interpreter.tape)), user_source()))
                return result

            return noted

        def at_its_line(pull: Callable[..., T]) -> Callable[..., T]:
            def pulled(place: int, *args: Any) -> T:
                on_behalf_of.set(sources.get(place))  # The sweep has a context of its own.
                return pull(place, *args)

            return pulled

        for wrap, names in (
            (noting, ("apply", "apply_call")),
            (at_its_line, ("pull", "pull_call")),
        ):
            for name in names:
                setattr(interpreter, name, wrap(getattr(interpreter, name)))


def with_backward_lines(trace: Callable[[], T]) -> T:
    def watched() -> T:
        observer.set(_Lines())
        return trace()

    return copy_context().run(watched)
