"""Refuses random draws while staging, since a graph would repeat the same numbers for ever."""

from __future__ import annotations

import pickle
import random
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from workbench.core.errors import UnsupportedError
from workbench.core.graph import Graph
from workbench.core.source import Source
from workbench.core.watch import Watch

Staged = TypeVar("Staged", bound=tuple[Any, ...])
_GLOBAL = np.random.random.__self__  # type: ignore[attr-defined]


def _state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.RandomState):
        return pickle.dumps(generator.get_state(legacy=False))
    return pickle.dumps(getattr(generator, "bit_generator", generator).state)


def _content(graph: Graph) -> list[Any]:
    graphs = [graph, *(inner for call in graph.calls() for inner in call.graphs)]
    used = [x for each in graphs for node in each.nodes for x in node.operands]
    used += [x for each in graphs for x in each.outputs]
    return [x.params if x.constant is None else x.constant.tobytes() for x in used]


def _refusal(name: str, generator: str, source: Source | None) -> UnsupportedError:
    return UnsupportedError(
        f"Random numbers were drawn from `{generator}` while {name} traced the function, so the "
        "same ones would be used every time.",
        "Pass a key and use wb.random, or draw outside and pass the numbers in.",
        source,
    )


def without_draws(name: str, watch: Watch, trace: Callable[[], Staged]) -> Staged:
    """Call `trace`, whose result starts with a graph, and raise if it drew random numbers."""
    states = [_state(generator) for _, generator, _ in watch.generators]
    global_state = _state(_GLOBAL)
    staged = trace()
    for (variable, generator, source), state in zip(watch.generators, states, strict=True):
        if _state(generator) != state:
            raise _refusal(name, variable, source)
    # A generator made on the spot may have a fixed seed, and the global one may have served
    # another thread. A second trace tells.
    suspect = watch.makes_generators or _state(_GLOBAL) != global_state
    if suspect and _content(trace()[0]) != _content(staged[0]):
        raise _refusal(name, "np.random", watch.makes_generators)
    return staged
