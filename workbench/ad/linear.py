"""A custom rule as a linear function. Its transpose is the rule for the other mode."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from workbench.ad import flat
from workbench.ad.differentiation import transposing
from workbench.ad.graphs import check_linear
from workbench.core.errors import ModeError
from workbench.core.interpreter import abstract_level, peek, run_with
from workbench.core.stage import Stage
from workbench.core.values import Values


class Linear:
    """A function of the user's, staged in the operands in which it should be linear.

    Its graph holds the numbers of one point and is used once. So it is transposed as it runs,
    which is quicker than `transpose_graph`.
    """

    def __init__(self, name: str, function: Callable[..., Values], likes: Values) -> None:
        self.name = name
        self.graph, self.captured = run_with(
            transposing, True, lambda: Stage(name, name).trace(function, likes)
        )
        self._zeros = flat.or_zeros([None] * len(likes), likes)
        self._linear = [True] * len(likes) + [False] * len(self.captured)

    def require_linear(self, outputs: slice, what: str, fix: str) -> None:
        graph = self.graph.pruned(self.graph.outputs[outputs])
        check_linear(graph, self._linear, what, fix)
        with np.errstate(all="ignore"):
            at_zero = graph.replay([*self._zeros, *self.captured])
        if any(not abstract_level(x) and np.any(np.abs(peek(x)) > 0) for x in at_zero):
            raise ModeError(f"{what}: it gives something other than zero for zeros.", fix)

    def at_zero(self, count: int) -> Values:
        """The first `count` outputs, which do not depend on the linear operands."""
        return self.graph.pruned(self.graph.outputs[:count]).replay([*self._zeros, *self.captured])

    def transposed(self, captured: Values, cotangents: Values) -> Values:
        """The cotangents of the linear operands, by reverse mode at zero."""
        point = [*self._zeros, *captured]
        with np.errstate(invalid="ignore"):  # A zero may meet an inf, in a value that is not used.
            level, results = flat.run_on_tape(self.name, self.graph.replay, point, self._linear)
        return level.sweep(zip(results, cotangents, strict=True), release_tape=True)
