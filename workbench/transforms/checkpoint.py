"""checkpointed: trade time for memory, by replaying a part of the function in the backward pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from workbench.ad import flat
from workbench.core.call import Call, Pullback, Pushforward
from workbench.core.flags import Flags, chosen, cut, spread
from workbench.core.graph import Graph
from workbench.core.interpreter import calls_are_opened, inside_transform
from workbench.core.stage import Recording
from workbench.core.trees import Tree, flatten
from workbench.core.values import Values
from workbench.numpy._convert import traced_in
from workbench.numpy._traced import Traced
from workbench.ops.elementwise import recompute
from workbench.transforms.calling import Function, call_traced, check_function
from workbench.transforms.states import StateChanges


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
        return self.carrying(flat.push, primals, tangents)

    def carrying(
        self, push: Pushforward, primals: Values, tangents: Values
    ) -> tuple[Values, Values]:
        def function() -> Values:
            results, pushed = push(self.name, self.graphs[0].replay, primals, tangents)
            return [*results, *pushed]

        results, pushed = cut(_checkpoint_again(function), len(self.graphs[0].outputs))
        return results, pushed

    def opened(self, operands: Values, *_: object) -> Values:
        return self.graphs[0].replay(operands)

    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pullback]:
        moved = [i in wanted for i in range(len(primals))]

        def pull(residuals: Values, cotangents: Values) -> Values:
            again = [recompute(x) for x in residuals]
            return flat.pull(self.name, self.graphs[0].replay, again, moved, cotangents)

        results = self(*primals)
        return results, [x.dtype.kind == "f" for x in results], primals, pull

    def batch(self, size: int, batched: Flags, operands: Values) -> tuple[Values, Flags]:
        batched_out = []

        def function() -> Values:
            results, flags = flat.map_batch(
                self.name, self.graphs[0].replay, size, batched, operands
            )
            batched_out.extend(flags)
            return results

        return _checkpoint_again(function), batched_out


#: Applies a recorded graph, given its results if they are known, to the tracers that it captured.
AsCall = Callable[[Graph, "Values | None", Values], Values]


def _as_checkpoint(graph: Graph, known: Values | None, captured: Values) -> Values:
    return Checkpoint(graph, known)(*captured)


def _applied(level: Recording, results: Values, as_call: AsCall) -> Values:
    """Apply what `level` recorded as one call, and give `results` as that call gives them."""
    own = [level.owns(x) for x in results]
    graph, captured = level.graph(chosen(results, own))
    made = spread(as_call(graph.pruned(), level.known(chosen(results, own)), captured), own)
    return [new if flag else old for old, new, flag in zip(results, made, own, strict=True)]


def _checkpoint_again(function: Callable[[], Values]) -> Values:
    level = Recording("checkpointed", "checkpointed")
    return _applied(level, level.run_capturing(function), _as_checkpoint)


def record_as_call(level: Recording, f: Function, xs: Sequence[Tree], as_call: AsCall) -> Tree:
    """Give ``f(*xs)``, of which the enclosing levels see just one call."""
    journal = StateChanges()

    def body() -> tuple[Tree, list[Traced], Values]:
        returned = call_traced(f, *xs)
        # What outlives the call is its result, its arguments, and what it wrote into.
        leaving = [*traced_in(flatten((returned, xs), exact=True)[0]), *level.written.values()]
        leaving += journal.boxes()
        boxes = list({id(each): each for array in leaving for each in array.lineage()}.values())
        # Reading a view may cut it again, which needs the level to be open.
        return returned, boxes, list({id(each.value): each.value for each in boxes}.values())

    with journal.kept():
        returned, boxes, values = level.run_capturing(body)
    for array in level.written.values():
        array.note_write()
    replacements = dict(zip(map(id, values), _applied(level, values, as_call), strict=True))
    for each in boxes:
        each.substitute(replacements)
    return returned


def checkpointed(f: Function, *xs: Tree) -> Tree:
    """Give ``f(*xs)``, but keep none of its intermediates for reverse mode.

    Each backward pass computes them again by replaying the operators that ran; `f` itself is
    called just once. Traced values that `f` captures get their gradients.

    Examples
    --------
    >>> def deep(x):
    ...     for _ in range(3):
    ...         x = wb.checkpointed(lambda x: np.sin(2 * x), x)
    ...     return x
    >>> wb.grad(deep)(0.0)
    np.float64(8.0)
    """
    check_function("checkpointed", f, "wb.checkpointed(f, x)")
    if calls_are_opened() or not inside_transform():
        return f(*xs)
    return record_as_call(Recording("checkpointed", f), f, xs, _as_checkpoint)
