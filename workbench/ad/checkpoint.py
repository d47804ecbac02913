"""checkpointed: trade time for memory, by replaying a part of the function in the backward pass."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.ad import operands as flat
from workbench.ad.boundary import Function, Numbers, is_array
from workbench.ad.operands import Flags, chosen, present, spread
from workbench.core.call import Call, Pull, Values
from workbench.core.graph import Graph
from workbench.core.interpreter import calls_are_opened, inside_transform
from workbench.core.op import Tracer
from workbench.core.stage import Recording
from workbench.core.trees import Tree, flatten
from workbench.numpy._convert import has_traced, has_tracer
from workbench.ops.elementwise import recompute


class Checkpoint(Call):
    name = "checkpointed"

    def __init__(self, graph: Graph, known: Values | None) -> None:
        self.graphs = (graph,)
        #: The results that recording found, which spare the first evaluation.
        self._known = known

    def evaluate(self, operands: Values) -> Values:
        known, self._known = self._known, None
        return self.graphs[0].replay(operands) if known is None else known

    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        moved, moved_out = present(tangents), []

        def function(operands: Values) -> Values:
            xs, directions = flat.cut(operands, len(primals))
            results, pushed = flat.push(
                self.name, self.graphs[0].replay, xs, spread(directions, moved)
            )
            moved_out.extend(present(pushed))
            return [*results, *chosen(pushed, moved_out)]

        both = _checkpoint(function, [*primals, *chosen(tangents, moved)], self.name)
        results, pushed = flat.cut(both, len(moved_out))
        return results, spread(pushed, moved_out)

    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pull]:
        moved = [i in wanted for i in range(len(primals))]

        def pull(residuals: Values, cotangents: Values) -> Values:
            again = [recompute(x) for x in residuals]
            return flat.pull(self.name, self.graphs[0].replay, again, moved, cotangents)

        results = self(*primals)
        return results, [x.dtype.kind == "f" for x in results], primals, pull

    def batch(self, size: int, batched: Flags, operands: Values) -> tuple[Values, Flags]:
        batched_out = []

        def function(xs: Values) -> Values:
            results, flags = flat.map_batch(self.name, self.graphs[0].replay, size, batched, xs)
            batched_out.extend(flags)
            return results

        return _checkpoint(function, operands, self.name), batched_out


def _checkpoint(function: flat.Flat, operands: Values, of: object) -> Values:
    level = Recording("checkpointed", of)
    recorded = [isinstance(x, Tracer) or x.dtype.kind == "f" for x in operands]
    inside = [level.input(x) if flag else x for x, flag in zip(operands, recorded, strict=True)]
    results = level.run(lambda: function(inside))
    own = [level.owns(x) for x in results]
    graph, captured = level.graph(chosen(results, own))
    call = Checkpoint(graph.pruned(), level.known(chosen(results, own)))
    made = spread(call(*chosen(operands, recorded), *captured), own)
    return [new if flag else old for old, new, flag in zip(results, made, own, strict=True)]


def checkpointed(f: Function, *xs: Tree) -> Tree:
    """Give ``f(*xs)``, but keep none of its intermediates for reverse mode.

    Each backward pass computes them again by replaying the operators that ran; `f` itself is
    called just once. Traced values that `f` captures get their gradients, though what it computes
    from those alone, without any of `xs`, is kept as usual.

    Examples
    --------
    >>> def deep(x):
    ...     for _ in range(3):
    ...         x = wb.checkpointed(lambda x: np.sin(2 * x), x)
    ...     return x
    >>> wb.grad(deep)(0.0)
    np.float64(8.0)
    """
    if calls_are_opened() or not (inside_transform() or has_tracer(flatten(xs)[0])):
        return f(*xs)
    given = Numbers(xs, lambda leaf: is_array(leaf) and type(leaf) not in (int, float), exact=True)
    returned: list[Numbers] = []

    def function(values: Values) -> Values:
        returned.append(Numbers(f(*given.stand_ins(values)), has_traced, exact=True))
        return returned[0].values

    results = _checkpoint(function, given.values, f)
    return returned[0].stand_ins(results)
