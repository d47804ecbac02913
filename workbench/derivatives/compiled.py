"""Compiles a derivative for a backend with ``compile=True``, and caches it for the next call."""

from __future__ import annotations

import functools
from typing import Any

from workbench.compiler.jit import jit
from workbench.transforms.calling import Function, mark_transform
from workbench.transforms.states import StateCell, stateful_in


def _jitted(work: Function, backend: Any, f: Function, device: str) -> Function:
    def work_and_states(*args: Any) -> tuple[Any, list[Any]]:
        # A plan has no side effects, so the layers' new states are returned as extra results.
        layers = stateful_in(args)
        given = [layer._cell.tree for layer in layers]
        for layer, states in zip(layers, given, strict=True):
            layer._cell = StateCell(states)
        result = work(backend, f, args)
        pairs = zip(layers, given, strict=True)
        return result, [() if m._cell.tree is old else (m._cell.tree,) for m, old in pairs]

    jitted = jit(mark_transform(work_and_states, work.__name__.strip("_"), f), device=device)

    def run_compiled(*args: Any) -> Any:
        result, changes = jitted(*args)
        for layer, changed in zip(stateful_in(args), changes, strict=True):
            for states in changed:
                layer._cell.write(states)
        return result

    return run_compiled


_cached = functools.lru_cache(maxsize=64)(_jitted)


def compiled(work: Function, backend: Any, f: Function, device: str) -> Function:
    """The compiled form of ``lambda *args: work(backend, f, args)``."""
    try:
        hash((backend, f))
    except TypeError:
        return _jitted(work, backend, f, device)
    return _cached(work, backend, f, device)
