"""Lets a transform that is applied right to a jitted function be compiled along with it.

``grad(jit(f))`` would spend some Python on each call to start a tape with one entry. So where it
computes the same, it runs as ``jit(grad(f))``: see `compiler/composed.py`.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

from workbench.core.boundary import Boundary
from workbench.core.interpreter import inside_transform, name_of
from workbench.transforms.calling import Function, is_transform, mark_transform

F = TypeVar("F", bound=Callable[..., Any])


class Chain(NamedTuple):
    """Transforms with their options, from the innermost out, and a key that tells them apart."""

    transforms: tuple[Callable[[Function], Function], ...] = ()
    key: str = ""

    def applied_to(self, f: Function) -> Function:
        for transform in self.transforms:
            f = transform(f)
        return f


def _jitted_in(f: Any) -> Any:
    """The function under a chain. It is looked up each time, since a copy of `f` has its own."""
    while type(f) is types.FunctionType:
        f = f.__wrapped__  # type: ignore[attr-defined]
    return f


def around_jit(transform: F) -> F:
    """Decorate a transform, which takes a function and then options."""

    @functools.wraps(transform)
    def make(f: Function, *options: Any, **named: Any) -> Function:
        plain = transform(f, *options, **named)
        inner: Chain | None = getattr(f, "_chain", None) if is_transform(f) else None
        if inner is None:
            return plain
        chain = Chain(
            (*inner.transforms, lambda g: transform(g, *options, **named)),
            f"{inner.key} {transform.__name__}{options}{named}",
        )

        def transformed(*args: Any, **kwargs: Any) -> Any:
            with Boundary():
                if inside_transform():
                    return chain.transforms[-1](f)(*args, **kwargs)
                return _jitted_in(f)._call_under(chain, args, kwargs)

        transformed._chain = chain  # type: ignore[attr-defined]
        return mark_transform(transformed, name_of(transform), f)

    return cast(F, make)
