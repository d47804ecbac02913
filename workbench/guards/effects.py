"""Detects functions that would compute something else if they were called again.

`jit`, `scan` and `vmap` call a function once in place of many times. That is wrong if it draws
random numbers, reads a clock, or changes state that it also reads.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from workbench.core.errors import UnsupportedError
from workbench.core.graph import Graph, content
from workbench.core.interpreter import Tracer, abstract_level, peek
from workbench.core.source import Source
from workbench.core.stage import Stage, staging
from workbench.core.trees import Tree, flatten
from workbench.guards.callbacks import CallbackWatch
from workbench.guards.captures import Captures
from workbench.guards.introspection import generator_state
from workbench.guards.kinds import Guard, same
from workbench.numpy._traced import Traced

T = TypeVar("T")
Staged = TypeVar("Staged", bound=tuple[Any, ...])


def _constants(graph: Graph) -> list[Any]:
    """The constants and operator parameters in a graph, where drawn numbers would end up."""
    graphs = [graph, *(inner for call in graph.calls() for inner in call.graphs)]
    constants = [content(x.constant) for each in graphs for x in each.constants]
    return [*constants, *(node.params for node in graph.walk())]


def _draw_error(name: str, origin: str, source: Source | None) -> UnsupportedError:
    return UnsupportedError(
        f"New numbers were drawn from `{origin}` while {name} traced the function, so the same "
        "ones would be used every time.",
        "Pass a key and use wb.random, or draw outside and pass the numbers in.",
        source,
    )


def self_made_change(before: Captures) -> Guard | None:
    """The guard of some state that a function reads, and has itself changed since `before`.

    If there is one, the next call may compute something else. A log or a counter that is only
    written does not count. Nor does a value that was replaced by an equal one, such as a scratch
    array that each call makes anew.
    """
    failed = next((x for x in before.guards.values() if x.is_read and not x.holds()), None)
    if failed is None:
        return None
    after = before.again()

    def are_alike(old: Any, new: Any) -> bool:
        # The parts of objects that are covered have guards of their own.
        is_covered = id(old) in before.covered and id(new) in after.covered
        is_traced = isinstance(old, Tracer) and isinstance(new, Tracer)
        return same(old, new) or is_traced or (is_covered and type(old) is type(new))

    olds, news = ([x for x in each.guards.values() if x.is_read] for each in (before, after))
    is_equal = len(olds) == len(news) and all(
        (type(old), old.name, len(old.objects)) == (type(new), new.name, len(new.objects))
        and old.has_same_data(new)
        and all(map(are_alike, old.objects, new.objects))
        for old, new in zip(olds, news, strict=True)
    )
    return None if is_equal else failed


def _watched(run: Callable[[], T], watch: CallbackWatch) -> tuple[T, Any, bool]:
    """``run()``, a captured generator that it advanced, and whether it may have drawn otherwise.

    What its callbacks do is left out, here and from `watch.before`, since they run for each use.
    """
    before = watch.before
    states = {i: generator_state(x) for i, (_, x, _) in before.generators.items()}
    result = watch.run(run)
    watch.finish()
    advanced = (x for i, x in before.generators.items() if generator_state(x[1]) != states[i])
    return result, next(advanced, None), bool(before.unrepeatable) or watch.saw_other_draws()


def _without_draws(name: str, before: Captures, run: Callable[[], T]) -> tuple[T, bool]:
    """Like `_watched`, but raise if `run` advanced a generator that the function captures."""
    result, advanced, may_draw = _watched(run, CallbackWatch(before, is_staged=name != "vmap"))
    if advanced:
        raise _draw_error(name, advanced[0], advanced[2])
    return result, may_draw


def traced_once(
    name: str, before: Captures, trace: Callable[[], Staged]
) -> tuple[Staged, Guard | None]:
    """Call `trace`, whose result starts with a graph. Give that result and its `self_made_change`.

    Raise if it drew random numbers or read a clock.
    """
    staged, is_suspect = _without_draws(name, before, trace)
    change = self_made_change(before)
    # A generator made inside the function may have a fixed seed, and another thread may have
    # advanced the global one. A second trace settles that, unless it would repeat a change.
    if is_suspect and not change and _constants(trace()[0]) != _constants(staged[0]):
        raise _draw_error(name, *(before.unrepeatable or ("np.random", None)))
    return staged, change


def traced_for_all_steps(name: str, f: Any, trace: Callable[[], Staged]) -> Staged:
    """Call `trace` for a loop, whose steps all run one graph of `f`. Raise if they might differ."""
    staged, change = traced_once(name, Captures([f]), trace)
    if change:  # It may only have filled a cache.
        again, next_change = traced_once(name, Captures([f]), trace)
        if next_change or _constants(again[0]) != _constants(staged[0]):
            raise UnsupportedError(
                f"The step of this {name} reads `{change.name}` and also changes it. The step is "
                "traced once for the whole loop, so every iteration would see the same value.",
                "Keep what changes in the carry, or compute it beforehand and pass it in xs.",
            )
    return staged


def _concrete_bytes(result: Tree) -> list[bytes]:
    """The bytes of a result's arrays, except those that are abstract under an outer transform."""
    values = [x.value if type(x) is Traced else x for x in flatten(result)[0]]
    arrays = [x for x in values if isinstance(x, Tracer | np.ndarray | np.generic)]
    return [np.asarray(peek(x)).tobytes() for x in arrays if not abstract_level(x)]


def _numbers(run: Callable[[], Tree], has_callbacks: bool) -> list[Any]:
    """What a draw in `run` would change. Its callbacks are just staged, so as not to run again."""
    if not has_callbacks:
        return _concrete_bytes(run())
    level = Stage("vmap", "vmap")
    known = level.run_capturing(lambda: _concrete_bytes(run()))
    return [*known, *_constants(level.graph([])[0])]


def run_for_all_examples(f: Any, run: Callable[[], T]) -> T:
    """Call `run`, which calls `f` once for a batch. Raise if a call for each would differ."""
    before = Captures([f], data=False)
    result, advanced, may_draw = _watched(run, watch := CallbackWatch(before, staging.get()))
    if may_draw or advanced or self_made_change(before):
        # It may only have filled a cache, drawn its weights, or used a fixed seed.
        before = before.again()
        numbers = functools.partial(_numbers, run, has_callbacks=bool(watch.callbacks))
        again, _ = _without_draws("vmap", before, numbers)
        if change := self_made_change(before):
            raise UnsupportedError(
                f"The function under vmap reads `{change.name}` and also changes it. It runs once "
                "for the whole batch, so every example would see the same value.",
                "Compute the values beforehand, and pass them as an argument to map over.",
            )
        if may_draw and again != (numbers() if watch.callbacks else _concrete_bytes(result)):
            raise _draw_error("vmap", *(before.unrepeatable or ("np.random", None)))
    return result
