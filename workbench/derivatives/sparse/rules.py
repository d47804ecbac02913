"""What each operator does to the sets of its operands' elements.

An operator that only moves elements is applied to the sets' numbers. One that adds elements takes
unions. One that has no rule here is decomposed, or else ties all its results to all its operands.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from workbench.core.interpreter import OPS
from workbench.core.node import Node
from workbench.core.op import Diagonal, Map, Op, Restride
from workbench.core.snapshots import without_repeats
from workbench.core.values import Value
from workbench.derivatives.sparse.bounds import ANY, Bounds, reached
from workbench.derivatives.sparse.sets import EMPTY, SET, ZERO, Sets, check_fits
from workbench.ops.convolve_nd import Window
from workbench.ops.declare import repeated
from workbench.ops.index import assign, index
from workbench.ops.linalg import as_matrices
from workbench.ops.matrices import FAILURES

#: Beyond so many terms in a matrix product, a factor that is mostly not zero counts as full.
_MANY_TERMS = 2**24


class Facts(NamedTuple):
    """What is true of a value at every point."""

    sets: np.ndarray
    #: Its numbers, if it is a constant.
    numbers: Value | None = None
    #: For an integer that is no constant.
    bounds: Bounds = ANY

    @classmethod
    def of(cls, constant: Value) -> Facts:
        is_nonzero = without_repeats(np.asarray(constant)) != 0
        return cls(np.broadcast_to(is_nonzero.astype(SET), constant.shape), constant)

    @classmethod
    def unknown(cls, like: Value, bounds: Bounds = ANY) -> Facts:
        """Of a value that has no derivative."""
        return cls(repeated(EMPTY, like.shape), None, bounds)

    @property
    def is_active(self) -> bool:
        return self.numbers is None and without_repeats(self.sets).max(initial=ZERO) > EMPTY


Rule = Callable[..., np.ndarray]
_RULES: dict[str, Rule] = {}


def _rule(names: str) -> Callable[[Rule], Rule]:
    """``rule(sets, node, *facts)`` gives the result's sets, or an array that broadcasts to them."""

    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


def rule_for(op: Op) -> Rule | None:
    """An operator's rule. None if it should be decomposed."""
    if op.name in _RULES and OPS.get(op.name) is op:
        return _RULES[op.name]
    if type(op.kernel) is Map or type(op.derivative) is Diagonal:
        return _elementwise
    if type(op.kernel) is Restride:
        return _moved
    if op in FAILURES:
        return _by_matrix
    return None if op.decomposition else dense


def dense(sets: Sets, node: Node, *operands: Facts) -> np.ndarray:
    wholes = (sets.along(x.sets, range(x.sets.ndim)).reshape(()) for x in operands)
    return functools.reduce(sets.union, wholes, np.asarray(EMPTY))


def _elementwise(sets: Sets, node: Node, *operands: Facts) -> np.ndarray:
    return functools.reduce(sets.union, (x.sets for x in operands), np.asarray(EMPTY))


@_rule("add subtract complex")
def _sum_of_two(sets: Sets, node: Node, x: Facts, y: Facts) -> np.ndarray:
    return sets.union(x.sets, y.sets)


@_rule("negative square absolute astype real imag conjugate assume")
def _keeps_zeros(sets: Sets, node: Node, x: Facts, *_: Facts) -> np.ndarray:
    return x.sets


@_rule("multiply strong_multiply masked_multiply")
def _product(sets: Sets, node: Node, *operands: Facts) -> np.ndarray:
    return sets.product(operands[-2].sets, operands[-1].sets)


@_rule("divide")
def _quotient(sets: Sets, node: Node, x: Facts, y: Facts) -> np.ndarray:
    return sets.product(x.sets, np.maximum(y.sets, EMPTY))


@_rule("where")
def _where(sets: Sets, node: Node, condition: Facts, x: Facts, y: Facts) -> np.ndarray:
    if condition.numbers is not None:
        return np.where(condition.numbers, x.sets, y.sets)
    return sets.union(x.sets * (condition.sets > ZERO), y.sets)


@_rule("concatenate stack assign")
def _moved(sets: Sets, node: Node, *operands: Facts) -> np.ndarray:
    return node.op.impl(*(x.sets for x in operands), **node.params)


@_rule("add_at")
def _add_at(sets: Sets, node: Node, x: Facts, part: Facts) -> np.ndarray:
    total = sets.union(index.impl(x.sets, **node.params), part.sets)
    return assign.impl(x.sets, total, **node.params)


@_rule("take")
def _take(sets: Sets, node: Node, x: Facts, rows: Facts) -> np.ndarray:
    if rows.numbers is not None:
        return x.sets[rows.numbers]
    kinds, of, targets = reached(rows.bounds.broadcast(rows.sets.shape), len(x.sets))
    unions = sets.grouped(of, x.sets[targets], kinds.max(initial=-1) + 1)
    return unions[kinds.reshape(rows.sets.shape)]


@_rule("scatter scatter_add")
def _scatter(sets: Sets, node: Node, x: Facts, rows: Facts, updates: Facts) -> np.ndarray:
    if rows.numbers is not None and node.op.name == "scatter":
        return node.op.impl(x.sets, rows.numbers, updates.sets)
    members = updates.sets.reshape(rows.sets.size, *x.sets.shape[1:])
    if rows.numbers is None:
        kinds, of, targets = reached(rows.bounds.broadcast(rows.sets.shape), len(x.sets))
        members = sets.grouped(kinds, members, kinds.max(initial=-1) + 1)[of]
    else:
        targets = np.ravel(rows.numbers)
    return sets.union(x.sets, sets.grouped(targets, members, len(x.sets)))


@_rule("sum max min")
def _reduction(sets: Sets, node: Node, x: Facts) -> np.ndarray:
    return sets.along(x.sets, node.params["axes"]).reshape(node.results[0].shape)


@_rule("fftn ifftn rfftn irfftn")
def _fourier(sets: Sets, node: Node, x: Facts) -> np.ndarray:
    return sets.along(x.sets, node.params["axes"])


@_rule("cumsum")
def _cumsum(sets: Sets, node: Node, x: Facts) -> np.ndarray:
    return sets.running(x.sets, node.params["axis"])


def _of_right_factor(sets: Sets, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """What ``left @ right`` has from `right`: its rows that meet no zero of `left`."""
    counts = left > ZERO
    terms, columns = np.count_nonzero(counts), right.shape[-1]
    stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    work = terms * columns * math.prod(stack) // math.prod(left.shape[:-2])
    if terms == counts.size or (work > _MANY_TERMS and 2 * terms > counts.size):
        return sets.along(right, [-2])
    check_fits(work)
    rows = (*stack, left.shape[-2])
    *matrices, i, k = np.nonzero(np.broadcast_to(counts, stack + counts.shape[-2:]))
    members = np.broadcast_to(right, stack + right.shape[-2:])[(*matrices, k)]
    unions = sets.grouped(np.ravel_multi_index((*matrices, i), rows), members, math.prod(rows))
    return unions.reshape(*rows, columns)


@_rule("matmul")
def _matmul(sets: Sets, node: Node, x: Facts, y: Facts) -> np.ndarray:
    left, right = map(np.reshape, (x.sets, y.sets), as_matrices(x.sets.shape, y.sets.shape))
    unions = np.asarray(ZERO)
    if x.is_active:
        unions = _of_right_factor(sets, right.mT, left.mT).mT
    if y.is_active or not x.is_active:
        unions = sets.union(unions, _of_right_factor(sets, left, right))
    stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = (*stack, left.shape[-2], right.shape[-1])
    return np.broadcast_to(unions, shape).reshape(node.results[0].shape)


def window_of(node: Node) -> Window:
    """The part of the full convolution that a `convolve` or a `convolve_nd` gives."""
    if "window" in node.params:
        return node.params["window"]
    *stack, length = node.results[0].shape
    start = 0 if node.params["full"] else node.operands[1].shape[-1] - 1
    return (*[None] * len(stack), range(start, start + length))


@_rule("convolve convolve_nd")
def _convolution(sets: Sets, node: Node, *operands: Facts) -> np.ndarray:
    (x, y), window = (each.sets for each in operands), window_of(node)
    x, y = (x, y) if x.size >= y.size else (y, x)
    # Result i is the sum of a window of x, padded with zeros, times y backward.
    taps = [1 if part is None else m for part, m in zip(window, y.shape, strict=True)]
    windows = sliding_window_view(np.pad(x, [(m - 1, m - 1) for m in taps]), taps)
    windows = windows[tuple(slice(None) if p is None else slice(p.start, p.stop) for p in window)]
    check_fits(windows.size)
    paired = [m if part is None else 1 for part, m in zip(window, y.shape, strict=True)]
    backward = np.flip(y, tuple(axis for axis, part in enumerate(window) if part is not None))
    order = np.argsort([part is not None for part in window], stable=True)  # The paired ones first.
    terms = sets.product(windows, backward.transpose(order).reshape(*paired, *taps))
    return sets.along(terms, range(x.ndim, terms.ndim)).reshape(node.results[0].shape)


@_rule("linear_filter")
def _filter(sets: Sets, node: Node, b: Facts, a: Facts, x: Facts, z: Facts) -> np.ndarray:
    whole = (sets.along(each.sets, [-1]) for each in (b, a, z))
    return functools.reduce(sets.union, whole, sets.running(x.sets, -1))


def _by_matrix(sets: Sets, node: Node, *operands: Facts) -> np.ndarray:
    """Each matrix of a stack is by itself."""
    wholes = (sets.along(x.sets, [-2, -1])[..., 0, 0] for x in operands)
    unions = functools.reduce(sets.union, wholes, np.asarray(EMPTY))
    return unions.reshape(unions.shape + (1,) * (node.results[0].ndim - unions.ndim))


@_rule("solve triangular_solve banded_solve sparse_solve")
def _solve(sets: Sets, node: Node, a: Facts, b: Facts, *_: Any) -> np.ndarray:
    """So is each right-hand side."""
    return sets.union(np.maximum(sets.along(a.sets, [-2, -1]), EMPTY), sets.along(b.sets, [-2]))
