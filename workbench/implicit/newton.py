"""Newton's method from a solver's result, which tells whether that is a simple root.

The implicit derivative holds where the residual is 0 and its Jacobian is regular. A solver leaves
a small residual, and beside a double root a small Jacobian too, whose inverse would be finite and
wrong. The two cases differ in how much the Jacobian changes over one step: hardly at all near a
simple root, and by half near a double one. This is the test in Kantorovich's theorem. The steps
also improve the point at which the derivative is taken. All here is on plain arrays.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from workbench.core.graph import Graph
from workbench.core.node import Node
from workbench.core.op import Restride
from workbench.core.values import Value, Values, is_inexact
from workbench.implicit.jacobian import Jacobian, Solve
from workbench.implicit.plain import on_plain_arrays

_MOST_STEPS = 6
#: The shares by which the Jacobian may change: over the first step, over the last, and over a step
#: after which no more are needed.
_FIRST_CHANGE, _LAST_CHANGE, _SETTLED = 0.25, 0.01, 1e-5


class Refined(NamedTuple):
    """The flags are one for each system of equations, or one for all."""

    #: A better root, or where the test fails, the point after one step.
    x: Value
    is_regular: Value
    #: False if the Jacobian is regular and the steps still do not come to rest, as at a jump.
    has_settled: Value
    #: How much rounding errors may change the residual, and the root.
    noise: Value
    uncertainty: Value


@functools.lru_cache(maxsize=64)
def _scattered(size: int, seed: int) -> np.ndarray:
    """Numbers of either sign, between 1 and 4 in size, that follow no pattern."""
    draws = np.random.default_rng(seed).uniform(-3, 3, size)
    return draws + np.sign(draws)


def scattered_like(x: Value, seed: int = 0) -> Value:
    numbers = _scattered(1021, 0)
    start, size = 389 * seed % len(numbers), math.prod(x.shape)
    numbers = numbers[start : start + size] if start + size <= len(numbers) else (
        np.resize(np.roll(numbers, -start), size)
    )  # fmt: skip
    return numbers.reshape(x.shape).astype(x.real.dtype)


def rounding_noise(graph: Graph, point: Values, residual: Value) -> Value:
    """What a few units of error in the unknowns and in each operator add to the residual."""
    seeds = iter(range(1, len(graph.nodes) + 2))

    def disturbed(y: Value) -> Value:
        return y + y * (np.finfo(y.dtype).eps * scattered_like(y, next(seeds)))

    def apply(node: Node, operands: Values) -> Values:
        if node.is_call:
            return node.op(*operands)
        y = node.op.impl(*operands, **node.params)
        return [disturbed(y) if is_inexact(y) and type(node.op.kernel) is not Restride else y]

    (found,) = graph.interpret([disturbed(point[0]), *point[1:]], apply, frees=True)
    return np.nan_to_num(found - residual, posinf=0, neginf=0)


def precision(graph: Graph) -> float:
    """The rounding error of the least precise floats that the graph computes."""
    dtypes = {y.dtype for node in graph.nodes for y in node.results if is_inexact(y)}
    return max(float(np.finfo(dtype).eps) for dtype in {*dtypes, graph.inputs[0].dtype})


def _change(jacobian: Jacobian, solve: Solve, there: Values, step: Value) -> Value:
    """The largest eigenvalue of J⁻¹ J(there) - 1, which no scaling of the problem alters.

    It is large too if J is singular, and rounding has left a tiny pivot for the zero.
    """

    def unit(v: Value) -> Value:
        return v / np.maximum(jacobian.largest(v), np.finfo(v.dtype).tiny)

    v = 3 * unit(step) + unit(solve(scattered_like(step), False))
    for _ in range(2):  # power iteration
        v = unit(v)
        v = solve(jacobian.plain_product([*there, v])[0], False) - v
    return jacobian.largest(v)


def refined(jacobian: Jacobian, point: Values) -> Refined:
    """The graph of the Jacobian gives the residual."""
    graph, largest, (x, *parameters) = jacobian.graph, jacobian.largest, point
    function, eps = on_plain_arrays(graph), precision(graph)
    (residual,) = function(point)
    noise = rounding_noise(graph, point, residual)
    for count in range(_MOST_STEPS):
        solve = jacobian.solver(jacobian.plain_entries([x, *parameters]))
        step, uncertainty = solve(residual, False), solve(noise, False)
        probe = step + np.copysign(uncertainty, step) if step.size == 1 else step + uncertainty
        change = _change(jacobian, solve, [x - probe, *parameters], probe)
        x = x - step
        if not count:
            first, is_regular = x, change <= _FIRST_CHANGE
        (residual,) = function([x, *parameters])
        if not np.any(is_regular & (change > max(_SETTLED, 100 * eps))):
            break
    is_regular &= change <= _LAST_CHANGE
    allowed = largest(step) / 10 + 100 * largest(uncertainty) + eps**0.7 * (1 + largest(x))
    # A solver inside the residual makes that as rough as its tolerance.
    has_settled = (largest(solve(residual, False)) <= allowed) | (not graph.is_pure)
    has_settled |= ~is_regular
    x = np.where(is_regular, x, first)
    return Refined(x, is_regular, has_settled, np.abs(noise), np.abs(uncertainty))
