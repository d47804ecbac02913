"""Finds a jump of a right-hand side or an integrand, at a place that depends on what moves.

With ``np.where(t < onset, 0, 1)``, the slope in `onset` is 0 wherever it exists, yet the integral
depends on it. A derivative that integrates slopes would miss that, so it raises. A kink is a jump
of the slope, and so matters from the second derivative on.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from workbench.ad import flat
from workbench.ad.differentiation import Care, care
from workbench.core.call import Call
from workbench.core.errors import UnsupportedError
from workbench.core.flags import Flags
from workbench.core.graph import Graph, call_operator
from workbench.core.interpreter import run_with
from workbench.core.node import Node
from workbench.core.point_stage import PointStage
from workbench.core.values import FLOAT, Spec, Value, Values, is_inexact
from workbench.numpy._convert import unbox
from workbench.numpy._traced import Array, Traced
from workbench.ops.elementwise import stop_gradient
from workbench.ops.index import INDEX, check_bounds
from workbench.scipy._integrate.expansion import random_direction
from workbench.scipy._integrate.functions import PythonCall, apply, push_forward, stage
from workbench.transforms.cond import Cond, cond
from workbench.transforms.scan import Scan
from workbench.transforms.while_loop import While, while_loop

#: The operators whose result is a step function of their operands.
_STEPS = {
    "less", "less_equal", "greater", "greater_equal", "sign", "signbit",
    "floor", "ceil", "rint", "trunc", "floor_divide",
}  # fmt: skip
_BISECTIONS = 50


def _switches(graph: Graph, moving: Flags, order: int, operands: Values) -> list[Array]:
    """Run the graph, and give the step functions of the moving inputs that tell its piece."""
    found: list[Array] = []

    def run(node: Node, pairs: list[tuple[Array, bool]]) -> list[tuple[Array, bool]]:
        xs, flags, name = [x for x, _ in pairs], [flag for _, flag in pairs], node.op.name
        results, moves = call_operator(node, xs), any(flags) and node.op is not stop_gradient
        if moves and isinstance(node.op, PythonCall):
            found.extend(apply(_signature_in_python(node.op, flags, order), *xs))
        elif moves and node.is_call:
            found.extend(_switches_in_call(node.op, flags, order, xs))
        elif moves and (name in _STEPS or node.results[0].dtype.kind in "iu"):
            found.append(Traced(results[0]))
            moves = False
        elif moves and (name == "remainder" or order > 1):
            found.extend(_piece(node, *map(Traced, (*results, *xs))))
        return [(y, moves and is_inexact(y)) for y in results]

    graph.interpret(list(zip(operands, moving, strict=True)), run, lambda x: (x.constant, False))
    return found


def _switches_in_call(call: Call, moving: Flags, order: int, operands: Values) -> list[Array]:
    """The same for a call. A loop or a branch is made to give the signature of its body."""

    def signature(graph: Graph, flags: Flags, xs: Values) -> Value:
        return unbox(_signature(_switches(graph, flags, order, xs)))

    if isinstance(call, Cond):

        def staged(side: Graph) -> Graph:
            return flat.stage("jumps", lambda xs: [signature(side, moving[1:], xs)], side.inputs)

        return [Traced(Cond(*map(staged, call.graphs))(*operands)[0])]
    if isinstance(call, Scan | While):
        body, carried = call.body, call.carried
        flags = [*map(is_inexact, body.inputs[:carried]), *moving[carried:]]

        def step(xs: Values) -> Values:
            given = [*xs[:carried], *xs[carried + 1 :]]
            return [*body.replay(given)[:carried], xs[carried] + signature(body, flags, given)]

        def with_total(xs: Values) -> Values:
            return [*xs[:carried], FLOAT.type(0), *xs[carried:]]

        summing = flat.stage("jumps", step, with_total(body.inputs))
        loop: Call = While(summing)
        if isinstance(call, Scan):
            loop = replace(call, body=summing, carried=carried + 1)
        return [Traced(loop(*with_total(operands))[-1])]
    if (graph := call.inlined()) is not None:
        return _switches(graph, moving, order, operands)
    return [Traced(y) for y in call(*operands) if not is_inexact(y)]


def _piece(node: Node, out: Array, x: Array, y: Array = None, *_: Array) -> list[Array]:
    """For an operator that is smooth only in pieces, a value that tells them apart."""
    match node.op.name:
        case "remainder":
            return [np.round((x - out) / y)]
        case "absolute":
            return [x.real > 0]
        case "maximum" | "minimum":
            return [x == out]
        case "max" | "min":
            return [x == (out if out.ndim == x.ndim else np.expand_dims(out, node.params["axes"]))]
    return []


def _signature(switches: Sequence[Array]) -> Array:
    """One number that changes when any of them does."""
    weights = np.random.default_rng(0).uniform
    return sum((np.sum(np.real(x) * weights(1, 2, x.shape)) for x in switches), np.float64(0))


def _signature_in_python(call: PythonCall, moving: Flags, order: int) -> PythonCall:
    """A call that traces the function at each point, to give the signature of the path taken."""

    def signature(operands: Values) -> Values:
        level, pairs = PointStage(call.name, call.name), zip(operands, moving, strict=True)
        xs = [level.input(x) if flag else x for x, flag in pairs]
        graph, _ = level.graph(level.run(lambda: call.function(xs)))
        given = [x for x, flag in zip(operands, moving, strict=True) if flag]
        return [unbox(_signature(_switches(graph, [True] * len(given), order, given)))]

    return PythonCall(call.name, signature, [Spec((), FLOAT)])


def jump_test(function: Graph, own: int, moving: Flags, order: int) -> Graph | None:
    """A graph that says whether the line between two points crosses a jump, if there can be one.

    That is a jump of the function or of a derivative below `order`. A point is the first `own`
    inputs. The graph takes both points, then the other inputs.
    """
    count: list[int] = []

    def signature_of(*xs: Array) -> list[Array]:
        count.append(len(switches := _switches(function, moving, order, list(map(unbox, xs)))))
        return [_signature(switches)]

    def derivatives(*xs: Array, below: int = order) -> list[Array]:
        if below == 1:
            return apply(function, *xs)
        lower = functools.partial(derivatives, below=below - 1)
        values, slopes = push_forward(lower, xs, random_direction(xs, moving))
        return [*values, slopes[-1]]

    signature = stage("jumps", signature_of, function.inputs)
    if not count[0]:
        return None
    tested = run_with(
        care,
        Care.UNCHECKED,
        lambda: stage("jumps", lambda *xs: [np.stack(derivatives(*xs))], function.inputs),
    )

    def test(*xs: Array) -> list[Array]:
        first, last, rest = xs[:own], xs[own : 2 * own], xs[2 * own :]

        def at(graph: Graph, share: Array) -> Array:
            point = [a + share * (b - a) for a, b in zip(first, last, strict=True)]
            return apply(graph, *point, *rest)[0]

        def halved(ends: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (ends[0] + ends[1]) / 2
            is_before = at(signature, middle) == start
            return np.where(is_before, middle, ends[0]), np.where(is_before, ends[1], middle)

        def jumps_at_switch() -> Array:
            ends = np.float64(0), np.float64(1)
            low, high = while_loop(lambda ends: ends[1] - ends[0] > 2.0**-_BISECTIONS, halved, ends)
            a, before, after, b = (at(tested, share) for share in (0.0, low, high, 1.0))
            least = 1e-3 * np.abs(b - a) + 1e-9 * np.max(np.abs(before), initial=0.0)
            # A jump at an end is that of sign(v) from rest, or of a solve that was split there.
            return (low > 0) & (high < 1) & np.any(np.abs(after - before) > least)

        start = at(signature, 0.0)
        return [cond(at(signature, 1.0) != start, jumps_at_switch, lambda: np.False_)]

    return stage("jumps", test, [*function.inputs[:own], *function.inputs])


def refuse_jump(has_jump: Array) -> Array:
    """False, or an error."""
    what = (
        "The integrated function jumps at a place that depends on what is being differentiated, "
        "or for a higher derivative has a kink there. So its slopes do not add up to the result's."
    )
    fix = (
        "Integrate up to that place, with a limit or a terminal event, and go on from there in a "
        "second call. Or smooth the function."
    )
    count = unbox(Traced(unbox(has_jump)).astype(INDEX))
    return (
        Traced(check_bounds(count, low=0, high=0, what=what, fix=fix, error=UnsupportedError)) > 0
    )
