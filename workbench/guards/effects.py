"""Finds out whether a function computes the same when it is called again, as its graph does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from workbench.core.errors import UnsupportedError
from workbench.core.graph import Graph
from workbench.core.interpreter import Tracer, abstract_level, peek
from workbench.core.source import Source
from workbench.core.trees import Tree, flatten
from workbench.guards.captures import Captures
from workbench.guards.kinds import Guard, same
from workbench.guards.objects import generator_state
from workbench.numpy._traced import Traced

T = TypeVar("T")
Staged = TypeVar("Staged", bound=tuple[Any, ...])
_GLOBAL = np.random.random.__self__  # type: ignore[attr-defined]


def _content(graph: Graph) -> list[Any]:
    graphs = [graph, *(inner for call in graph.calls() for inner in call.graphs)]
    used = [x for each in graphs for node in each.nodes for x in node.operands]
    used += [x for each in graphs for x in each.outputs]
    return [x.params if x.constant is None else x.constant.tobytes() for x in used]


def _repeated_numbers(name: str, origin: str, source: Source | None) -> UnsupportedError:
    return UnsupportedError(
        f"New numbers were drawn from `{origin}` while {name} traced the function, so the same "
        "ones would be used every time.",
        "Pass a key and use wb.random, or draw outside and pass the numbers in.",
        source,
    )


def own_change(before: Captures) -> Guard | None:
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

    olds, news = ([x for x in reach.guards.values() if x.is_read] for reach in (before, after))
    is_equal = len(olds) == len(news) and all(
        (type(old), old.name, len(old.seen)) == (type(new), new.name, len(new.seen))
        and old.has_data_of(new)
        and all(map(are_alike, old.seen, new.seen))
        for old, new in zip(olds, news, strict=True)
    )
    return None if is_equal else failed


def _states(reach: Captures) -> list[bytes]:
    return [generator_state(generator) for _, generator, _ in reach.generators.values()]


def _without_draws(name: str, before: Captures, run: Callable[[], T]) -> T:
    states = _states(before)
    result = run()
    for (origin, generator, source), state in zip(before.generators.values(), states, strict=True):
        if generator_state(generator) != state:
            raise _repeated_numbers(name, origin, source)
    return result


def traced_once(
    name: str, before: Captures, trace: Callable[[], Staged]
) -> tuple[Staged, Guard | None]:
    """Call `trace`, whose result starts with a graph. Give that result and its `own_change`.

    Raise if it drew random numbers or read a clock.
    """
    global_state = generator_state(_GLOBAL)
    staged = _without_draws(name, before, trace)
    change = own_change(before)
    # A generator made on the spot may have a fixed seed, and the global one may have served
    # another thread. A second trace tells, but it would also repeat a change.
    is_suspect = before.unrepeatable or generator_state(_GLOBAL) != global_state
    if is_suspect and not change and _content(trace()[0]) != _content(staged[0]):
        raise _repeated_numbers(name, *(before.unrepeatable or ("np.random", None)))
    return staged, change


def traced_for_all_steps(name: str, f: Any, trace: Callable[[], Staged]) -> Staged:
    """Call `trace` for a loop, whose steps all run one graph of `f`. Raise if they might differ."""
    staged, change = traced_once(name, Captures([f]), trace)
    if change:  # It may only have filled a cache.
        again, next_change = traced_once(name, Captures([f]), trace)
        if next_change or _content(again[0]) != _content(staged[0]):
            raise UnsupportedError(
                f"The step of this {name} reads `{change.name}` and also changes it. It is traced "
                "and not run in turn, so every step would see the same value.",
                "Keep what changes in the carry, or compute it beforehand and pass it in xs.",
            )
    return staged


def _known_numbers(result: Tree) -> list[bytes]:
    """The bytes of a result's arrays, but for those that an enclosing transform hides."""
    values = [x.value if type(x) is Traced else x for x in flatten(result)[0]]
    arrays = [x for x in values if isinstance(x, Tracer | np.ndarray | np.generic)]
    return [np.asarray(peek(x)).tobytes() for x in arrays if not abstract_level(x)]


def run_for_all_examples(f: Any, run: Callable[[], T]) -> T:
    """Call `run`, which calls `f` once for a batch. Raise if a call for each would differ."""
    before = Captures([f], data=False)
    states, global_state = _states(before), generator_state(_GLOBAL)
    result = run()
    may_draw = before.unrepeatable or generator_state(_GLOBAL) != global_state
    if may_draw or _states(before) != states or own_change(before):
        # It may only have filled a cache, drawn its weights, or used a fixed seed.
        before = before.again()
        again = _without_draws("vmap", before, run)
        if change := own_change(before):
            raise UnsupportedError(
                f"The function under vmap reads `{change.name}` and also changes it. It runs once "
                "for the whole batch, so every example would see the same value.",
                "Compute the values beforehand, and pass them as an argument to map over.",
            )
        if may_draw and _known_numbers(again) != _known_numbers(result):
            raise _repeated_numbers("vmap", *(before.unrepeatable or ("np.random", None)))
    return result
