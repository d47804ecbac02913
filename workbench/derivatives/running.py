"""Runs a call at a point: as it is, or as a plan that is kept for the next call."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from workbench.compiler.jit import jit
from workbench.core.errors import ArgumentTypeError
from workbench.core.interpreter import name_of
from workbench.derivatives.backends import Backend, checked
from workbench.transforms.calling import Function, mark_transform
from workbench.transforms.states import StateCell, stateful_in

#: ``work(backend, f, args)``
Work = Callable[[Backend, Function, tuple[Any, ...]], Any]


class _Missing:
    """The default of a point, so that a call without one gets our error and not Python's."""

    def __repr__(self) -> str:
        return "<required>"


MISSING: Any = _Missing()


def require_point(name: str, f: Function, args: tuple[Any, ...], transform: str) -> None:
    if not callable(f):
        raise ArgumentTypeError(
            f"{name} needs a function first, but got a {type(f).__name__}.",
            f"Write wb.{name}(f, x).",
        )
    if not args or any(x is MISSING for x in args):
        raise ArgumentTypeError(
            f"{name} gives a derivative at a point, but got no point for {name_of(f)}.",
            f"Pass the arguments after the function, or for a function use {transform}.",
        )


def _jitted(work: Work, backend: Backend, f: Function) -> Function:
    eager = backend._uncompiled()

    def work_and_states(*args: Any) -> tuple[Any, list[Any]]:
        # The states of the arguments leave the plan as further results.
        layers = stateful_in(args)
        given = [layer._cell.tree for layer in layers]
        for layer, states in zip(layers, given, strict=True):
            layer._cell = StateCell(states)
        result = work(eager, f, args)
        pairs = zip(layers, given, strict=True)
        return result, [() if m._cell.tree is old else (m._cell.tree,) for m, old in pairs]

    compiled = jit(
        mark_transform(work_and_states, work.__name__.strip("_"), f), device=backend.device
    )

    def run_compiled(*args: Any) -> Any:
        result, changes = compiled(*args)
        for layer, changed in zip(stateful_in(args), changes, strict=True):
            for states in changed:
                layer._cell.write(states)
        return result

    return run_compiled


_kept = functools.lru_cache(maxsize=64)(_jitted)


def run(work: Work, backend: Backend, f: Function, args: tuple[Any, ...]) -> Any:
    if not checked(backend).compile:
        return work(backend, f, args)
    try:
        hash((backend, f))
    except TypeError:
        return _jitted(work, backend, f)(*args)
    return _kept(work, backend, f)(*args)
