"""Counts the operators of Taylor mode and of nested forward mode, order by order."""

from __future__ import annotations

import functools

import numpy as np

from workbench.ad import flat
from workbench.ad.differentiation import Care, care
from workbench.core.graph import Graph
from workbench.core.interpreter import run_with
from workbench.core.values import Values
from workbench.series.recorded import Line
from workbench.series.taylor import derivatives_along
from workbench.viz._nested.pairings import Measure, ModePairing, PairingComparison, verdict_on
from workbench.viz._text import shortened

#: Nested forward mode is not staged again once it has this many operators.
_MOST_OPERATORS = 4000
_MOST_ROWS = 8


def _by_taylor(line: Line, order: int, xs: Values) -> Values:
    found = derivatives_along(line.graph, xs, line.direction, order)
    return flat.or_zeros(found[-len(line.graph.outputs) :], line.graph.outputs)


def _by_nesting(line: Line, order: int, xs: Values) -> Values:
    if not order:
        return line.graph.replay(xs)
    below = functools.partial(_by_nesting, line, order - 1)
    return flat.or_zeros(flat.jvp("jvp", below, xs, line.direction)[1], line.graph.outputs)


def _count(function: flat.Flat, xs: Values) -> int:
    """The operators that the result needs, by the plain chain rule."""
    graph: Graph = run_with(care, Care.UNCHECKED, lambda: flat.stage("nested", function, xs))
    return sum(not node.is_call for node in graph.walk())


@np.errstate(all="ignore")
def compare_orders(line: Line, along: str) -> PairingComparison:
    orders = [*range(1, min(line.order, _MOST_ROWS - 1) + 1)]
    orders += [line.order] * (line.order not in orders)
    name, results, modes = shortened(line.name, 24), [], []
    for title, code, derivative in (
        ("Taylor mode", f"taylor({name})", _by_taylor),
        ("nested forward mode", f"jvp(jvp(… {name}))", _by_nesting),
    ):
        modes.append(mode := ModePairing(title, code))
        is_too_large, count, last = False, 0, 0
        for order in orders:
            # Nesting at least doubles the operators that run, even where fewer are needed.
            is_too_large |= derivative is _by_nesting and count << (order - last) > _MOST_OPERATORS
            if not is_too_large:
                count, last = _count(functools.partial(derivative, line, order), line.point), order
            text = "not run" if is_too_large else f"{count:,}"
            mode.measures.append(
                Measure(f"operators, order {order}", count * (not is_too_large), text)
            )
        if not is_too_large:
            found = derivative(line, line.order, line.point)
            results.append(np.concatenate([np.zeros(0), *map(np.ravel, found)]))
            mode.result = [_summary(results[-1])]
    most = max(measure.amount for mode in modes for measure in mode.measures)
    for measure in (measure for mode in modes for measure in mode.measures):
        measure.share = measure.amount / (most or 1)
    title = f"Derivative {line.order} of {name} along {along}"
    return PairingComparison(title, verdict_on(results, len(modes)), modes)


def _summary(result: np.ndarray) -> str:
    return f"{result[0] + 0:.4g}" if result.size == 1 else f"norm {np.linalg.norm(result):.4g}"
