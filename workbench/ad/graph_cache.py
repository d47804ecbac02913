"""Remembers what each transformation has made of a graph, so that equal graphs share the work."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import numpy as np

from workbench.ad.differentiation import care, order, transposing
from workbench.core.config import settings
from workbench.core.graph import Graph
from workbench.core.interpreter import OPS, observer
from workbench.core.snapshots import memory_owner, without_repeats
from workbench.core.source import user_sources
from workbench.core.stage import staging

F = TypeVar("F", bound=Callable[..., Any])

#: The cache outlives the graphs, so it takes only so many, and only small ones.
_MOST_GRAPHS, _MOST_NODES, _MOST_CONSTANT_BYTES = 128, 1000, 2**16


@functools.lru_cache(maxsize=_MOST_GRAPHS)
def _shared_results(key: Hashable) -> dict[Hashable, Any]:
    return {}


def _can_share(graph: Graph) -> bool:
    """Whether it is small, and holds no Python of the user's, which may do otherwise next time."""
    nodes = list(graph.walk())
    graphs = [graph, *(inner for call in graph.calls() for inner in call.graphs)]
    arrays = (np.asarray(memory_owner(x.constant)) for each in graphs for x in each.constants)
    return (
        len(nodes) <= _MOST_NODES
        and all(x.op.is_self_contained if x.is_call else OPS.get(x.op.name) is x.op for x in nodes)
        and sum(without_repeats(array).nbytes for array in arrays) <= _MOST_CONSTANT_BYTES
    )


def _results_of(graph: Graph) -> dict[Hashable, Any]:
    if graph.derived is None:
        graph.derived = {}
        if _can_share(graph):
            # A derived graph has the names and lines of the original, so those must agree too.
            labels = *(x.name for x in graph.inputs), *(node.sources for node in graph.walk())
            graph.derived = _shared_results((graph.key, labels))
    return graph.derived


def cached(transform: F) -> F:
    """Cache a function of a graph and of options, which are hashable or are lists of flags.

    Under an observer it always runs, so that there is something to see.
    """

    @functools.wraps(transform)
    def cached_transform(graph: Graph, *args: Any, **kwargs: Any) -> Any:
        if observer.get() is not None:
            return transform(graph, *args, **kwargs)
        options = (tuple(x) if type(x) is list else x for x in (*args, *kwargs.values()))
        # Nodes that no old one gives rise to get the running line, which an outer graph keeps.
        lines = user_sources() if staging.get() else None
        context = care.get(), order.get(), transposing.get(), settings.get(), lines
        key, results = (transform, *kwargs, *options, *context), _results_of(graph)
        if key not in results:
            results[key] = transform(graph, *args, **kwargs)
        return results[key]

    return cast(F, cached_transform)
