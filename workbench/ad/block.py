"""`Block`, a call that only runs its graph, so that any interpreter may replay the graph instead.

It is worth keeping as one call because a subclass runs it faster than a replay does. Where that
might change a derivative, as at a kink, `edge_cases` opens it.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from typing import Any

from workbench.ad.differentiation import care, order, transposing
from workbench.core.call import Call
from workbench.core.config import settings
from workbench.core.graph import Graph
from workbench.core.interpreter import Operator, observer, run_with
from workbench.core.locks import cached_property

_MOST_DERIVED = 32


@dataclass(eq=False)
class Block(Call):
    body: Graph
    is_self_contained = True

    def __post_init__(self) -> None:
        self._derived: dict[Hashable, tuple[Any, ...]] = {}

    def derived(self, transform: Callable[..., tuple[Any, ...]], *options: Hashable) -> Any:
        """``transform(body, *options)``, with a block like this one for each graph in the result.

        It is kept by this block alone, so that all is freed along with the function.
        """
        context = care.get(), order.get(), transposing.get(), settings.get()
        if (found := self._derived.get(key := (transform, options, context))) is None:
            uncached = inspect.unwrap(transform)
            made = run_with(observer, None, lambda: uncached(self.body, *options))
            found = tuple([type(self)(x) if type(x) is Graph else x for x in made])
            kept = self._derived if len(self._derived) < _MOST_DERIVED else {}
            self._derived = kept | {key: found}
        return found

    def inlined(self) -> Graph:
        return self.body

    @cached_property
    def operators(self) -> Collection[Operator]:  # type: ignore[override]
        return super().operators
