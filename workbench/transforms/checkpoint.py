"""checkpointed: trade time for memory, by replaying a part of the function in the backward pass."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from workbench.ad import flat
from workbench.ad.graphs import partial_eval, split_graph
from workbench.core.boundary import boundary
from workbench.core.call import Call, Pullback, Pushforward, Split
from workbench.core.flags import Flags, chosen, cut, flagged, negated, spread
from workbench.core.graph import Graph
from workbench.core.interpreter import calls_are_opened, inside_transform
from workbench.core.recording import Recording
from workbench.core.trees import Tree, flatten
from workbench.core.values import Values, is_inexact
from workbench.numpy._convert import traced_in
from workbench.numpy._traced import Traced, logging_writes
from workbench.ops.elementwise import recompute
from workbench.transforms.calling import Function, call_traced, check_function
from workbench.transforms.states import StateChanges


@dataclass(eq=False)
class Checkpointed(Call):
    """A graph whose pullback keeps only the operands, and computes the rest again."""

    body: Graph
    #: The results that recording found, which spare the first evaluation.
    known: Values | None = field(default=None, repr=False)
    name = "checkpointed"
    is_self_contained = True

    def evaluate(self, operands: Values) -> Values:
        known, self.known = self.known, None
        return self.body.replay(operands) if known is None else known

    def staged(self, operands: Values) -> tuple[Call, Values]:
        return self if self.known is None else Checkpointed(self.body), ()

    def inlined(self) -> Graph:
        return self.body

    def jvp(self, primals: Values, tangents: Values) -> tuple[Values, Values]:
        return self.push_through(flat.jvp, primals, tangents)

    def push_through(
        self, push: Pushforward, primals: Values, tangents: Values
    ) -> tuple[Values, Values]:
        def function() -> Values:
            results, pushed = push(self.name, self.body.replay, primals, tangents)
            return [*results, *pushed]

        results, pushed = cut(_checkpoint_again(function), len(self.body.outputs))
        return results, pushed

    def known_part(self, unknown: Flags) -> tuple[Call, Flags, Flags]:
        known, _, unknown_out = partial_eval(self.body, unknown)
        body = known.pruned(known.outputs[: unknown_out.count(False)])
        return Checkpointed(body), negated(unknown), negated(unknown_out)

    def split(self) -> Split | None:
        if (graphs := split_graph(self.body)) is None:
            return None
        recorder, replayer = map(Checkpointed, graphs)
        return Split(recorder, len(self.body.outputs), replayer, len(self.body.inputs))

    def exposing(self, is_kink: object, operands: Values, apply: object) -> Values:
        return self.body.replay(operands)

    def vjp(self, primals: Values, wanted: Sequence[int]) -> tuple[Values, Flags, Values, Pullback]:
        active = flagged(wanted, len(primals))

        def pullback(residuals: Values, cotangents: Values) -> Values:
            again = [recompute(x) for x in residuals]
            return flat.vjp(self.name, self.body.replay, again, active, cotangents)

        results = self(*primals)
        return results, [is_inexact(x) for x in results], primals, pullback

    def batch(self, size: int, batched: Flags, operands: Values) -> tuple[Values, Flags]:
        batched_out = []

        def function() -> Values:
            results, flags = flat.vmap(self.name, self.body.replay, size, batched, operands, True)
            batched_out.extend(flags)
            return results

        return _checkpoint_again(function), batched_out


#: Applies a recorded graph, given its results if they are known, to the tracers that it captured.
AsCall = Callable[[Graph, "Values | None", Values], Values]


def _as_checkpoint(graph: Graph, known: Values | None, captured: Values) -> Values:
    return Checkpointed(graph, known)(*captured)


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
    changes = StateChanges()

    def body() -> tuple[Tree, list[Traced], Values]:
        returned = call_traced(f, *xs)
        # What outlives the call is its result, its arguments, and what it wrote into.
        leaving = [*traced_in(flatten((returned, xs), exact=True)[0]), *written.values()]
        leaving += changes.boxes()
        boxes = list({id(each): each for array in leaving for each in array.lineage()}.values())
        # Reading a view may cut it again, which needs the level to be open.
        return returned, boxes, list({id(each.value): each.value for each in boxes}.values())

    with changes.logged(), logging_writes(level) as written:
        returned, boxes, values = level.run_capturing(body)
    for array in written.values():
        array.note_write()
    replacements = dict(zip(map(id, values), _applied(level, values, as_call), strict=True))
    for each in boxes:
        each.substitute(replacements)
    return returned


@boundary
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
