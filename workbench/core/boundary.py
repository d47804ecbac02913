"""Marks where the user's code calls ours, so that errors and warnings point at the user's lines."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from workbench.core.numpy_warnings import error_state, redirected
from workbench.core.tracebacks import shorten

F = TypeVar("F", bound=Callable[..., Any])


class Boundary:
    """The body of a public function: ``with Boundary(): ...``.

    The function that a transform returns uses this and not `boundary`, because the guards expect
    the user's function in its closure.
    """

    __slots__ = ("_token",)

    def __enter__(self) -> None:
        self._token = error_state.set(redirected(error_state.get()))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        error_state.reset(self._token)
        if error is not None:
            shorten(error)


def boundary(function: F) -> F:
    """Decorate a public function that runs the user's code, or computes on the user's numbers."""

    @functools.wraps(function)
    def public(*args: Any, **kwargs: Any) -> Any:
        with Boundary():
            return function(*args, **kwargs)

    return cast(F, public)
