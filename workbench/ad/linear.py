"""A custom rule as a linear function. Its transpose is the rule for the other mode."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from contextvars import Context

import numpy as np

from workbench.ad import flat
from workbench.ad.differentiation import transposing
from workbench.ad.graphs import check_linear
from workbench.core.call import Call
from workbench.core.errors import ModeError
from workbench.core.graph import Graph
from workbench.core.interpreter import abstract_level, peek, run_with
from workbench.core.node import Node
from workbench.core.stage import LinearStage
from workbench.core.values import Value, Values
from workbench.ops.declare import zeros

#: Multiplying a linear function's operands by this does so to its results. It shows any clipping.
_FACTOR = -1024.0


class Linearity:
    """Whether a rule has been tried on numbers, and was linear. Once is enough."""

    is_shown = False


class _RuleStage(LinearStage):
    """Stages a rule. The custom functions that it calls still get plain arrays where they can."""

    def __init__(self, name: str, is_opened: Callable[[Call], bool]) -> None:
        super().__init__(name, name)
        self._is_opened = is_opened

    def apply_call(self, call: Call, operands: Values) -> list[Value]:
        if self._is_opened(call):
            return list(call.evaluate(operands))
        point = [zeros(x.shape, x.dtype) if self.owns(x) else x for x in operands]
        is_known = self.repeated_by is None and not any(map(abstract_level, point))
        if call.is_custom and not call.graphs and is_known:  # Zeros show the shapes of its results.
            with contextlib.suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
                likes = call.evaluate([peek(x) for x in point])
                return list(self._append_call(call, operands, likes))
        return super().apply_call(call, operands)


class Linear:
    """A function of the user's, staged in the operands in which it should be linear.

    Its graph holds the numbers of one point and is used once. So it is transposed as it runs,
    which is quicker than `transpose_graph`.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Values],
        likes: Values,
        is_opened: Callable[[Call], bool] = lambda call: False,
    ) -> None:
        """A call that `is_opened` is transposed by its code, and not by its rule."""
        self.name = name
        self.graph, self.captured = run_with(
            transposing, True, lambda: _RuleStage(name, is_opened).trace(function, likes)
        )
        self._zeros = flat.or_zeros([None] * len(likes), likes)
        self._linear = [True] * len(likes) + [False] * len(self.captured)

    def require_linear(self, outputs: slice, what: str, fix: str, linearity: Linearity) -> None:
        graph, trusted = self.graph.pruned(self.graph.outputs[outputs]), list[Node]()
        check_linear(graph, self._linear, what, fix, trusted)
        if trusted or not graph.is_pure:
            if not linearity.is_shown:
                scales = Context().run(self._scales, graph)
                if scales is False:
                    names = " or ".join(dict.fromkeys(node.op.name for node in trusted)) or "it"
                    raise ModeError(f"{what}, but {names} is not linear in them.", fix)
                linearity.is_shown = bool(scales)
            return
        with np.errstate(all="ignore"):
            at_zero = graph.replay([*self._zeros, *self.captured])
        if any(not abstract_level(x) and np.any(np.abs(peek(x)) > 0) for x in at_zero):
            raise ModeError(f"{what}: it gives something other than zero for zeros.", fix)

    @np.errstate(all="ignore")
    def _scales(self, graph: Graph) -> bool | None:
        """Whether its results scale with the linear operands, or None if that cannot be tried."""
        rng = np.random.default_rng(0)

        def noise(like: Value) -> Value:
            return np.asarray(rng.uniform(1, 2, like.shape), like.dtype)[()]

        captured = [noise(x) if abstract_level(x) else peek(x) for x in self.captured]
        is_made_up = any(map(abstract_level, self.captured))
        if is_made_up and not graph.is_pure:  # A callback gets only what the program gives it.
            return None
        point = [noise(x) for x in self._zeros]
        try:
            small = graph.replay([*point, *captured])
            large = graph.replay([*(x * x.dtype.type(_FACTOR) for x in point), *captured])
        except Exception:  # The point may be outside the function's domain.
            return None
        pairs = [(np.ravel(x), np.ravel(y) / _FACTOR) for x, y in zip(small, large, strict=True)]
        return not any(np.linalg.norm(x - y) > 1e-2 * np.linalg.norm(x) for x, y in pairs)

    def at_zero(self, count: int) -> Values:
        """The first `count` outputs, which do not depend on the linear operands."""
        return self.graph.pruned(self.graph.outputs[:count]).replay([*self._zeros, *self.captured])

    def transposed(self, captured: Values, cotangents: Values) -> Values:
        """The cotangents of the linear operands, by reverse mode at zero."""
        point = [*self._zeros, *captured]
        with np.errstate(invalid="ignore"):  # A zero may meet an inf, in a value that is not used.
            level, results = flat.run_on_tape(self.name, self.graph.replay, point, self._linear)
        return level.sweep(zip(results, cotangents, strict=True), release_tape=True)
