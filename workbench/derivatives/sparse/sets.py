"""Sets of inputs, each named by a number, so that an array of numbers has one for each element.

A union only notes its members, which are inputs or other sets. So ``x * np.mean(x)`` costs n notes
and not n², and a set may be among its own members, as the carry of a loop is. The sets are
flattened at the end, and only those that the result needs.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from workbench.core.errors import TooLargeError
from workbench.core.memory import BYTES_PER_CHECK, machine_memory
from workbench.core.values import Shape

SET = np.dtype(np.int32)
#: Two names of the empty set: for an element that is always 0, and for any other constant.
ZERO, EMPTY = SET.type(0), SET.type(1)
#: The set of just input i has the number ``FIRST + i``.
FIRST = 2
#: What an entry takes in all the arrays that a sparse derivative is made from.
_BYTES_PER_ENTRY = 48


def check_fits(entries: int, most: float = np.inf) -> None:
    needed = entries * _BYTES_PER_ENTRY
    is_too_many = needed > BYTES_PER_CHECK and (needed > machine_memory() or entries >= 2**31)
    if is_too_many or entries > most:
        raise TooLargeError(
            f"The sparsity pattern has or needs at least {entries:,} entries, which is too many "
            f"for the {machine_memory() / 1e9:,.1f} GB of this machine.",
            "Look for a sum, mean, solve or traced index that ties every result to every input, "
            "and treat it apart. Or use products with the matrix: wb.jvp, wb.vjp, wb.hvp.",
        )


class Sets:
    """All the sets of one analysis, of a function with `inputs` numbers."""

    def __init__(self, inputs: int) -> None:
        self.inputs, self._count, self._has_loops = inputs, FIRST + inputs, False
        self._wholes: list[np.ndarray] = []
        self._members: list[np.ndarray] = []
        self._notes = self._checked = 0

    def _new(self, count: Any) -> np.ndarray:
        self._count += int(count)
        return np.arange(self._count - count, self._count, dtype=SET)

    def _note(self, wholes: np.ndarray, members: np.ndarray) -> None:
        self._wholes.append(wholes)
        self._members.append(members)
        self._notes += wholes.size
        if self._notes > 1.25 * self._checked:
            check_fits(self._notes)
            self._checked = self._notes

    def open(self, shape: Shape) -> np.ndarray:
        """New sets, whose members `add` gives later."""
        self._has_loops = True
        return self._new(math.prod(shape)).reshape(shape)

    def add(self, wholes: np.ndarray, members: np.ndarray) -> None:
        """Add a member to each of some `open` sets. The two arrays broadcast."""
        wholes, members = np.broadcast_arrays(wholes, members)
        counts = members > EMPTY
        self._note(wholes[counts], members[counts])

    def union(self, first: Any, second: Any) -> np.ndarray:
        """The unions, element by element."""
        low, high = np.minimum(first, second), np.asarray(np.maximum(first, second))
        if (is_new := (low > EMPTY) & (low != high)).any():
            made = self._new(np.count_nonzero(is_new))
            self._note(made, low[is_new])
            self._note(made, high[is_new])
            high[is_new] = made
        return high

    def product(self, first: Any, second: Any) -> np.ndarray:
        """The sets of a product, which is zero wherever a factor is."""
        return self.union(first * (second > ZERO), second * (first > ZERO))

    def grouped(self, groups: np.ndarray, members: np.ndarray, count: int) -> np.ndarray:
        """Unions of rows: row i of `members` joins row ``groups[i]`` of the `count` results."""
        shape, width = (count, *members.shape[1:]), math.prod(members.shape[1:])
        groups, members = (groups[:, None] * width + np.arange(width)).ravel(), members.ravel()
        unions = np.zeros(count * width, SET)
        np.maximum.at(unions, groups, members)
        counts = members > EMPTY
        groups, members = groups[counts], members[counts]
        is_new = np.zeros(unions.size, bool)
        is_new[groups[members != unions[groups]]] = True
        unions[is_new] = self._new(np.count_nonzero(is_new))
        self._note(unions[groups[is_new[groups]]], members[is_new[groups]])
        return unions.reshape(shape)

    def along(self, members: np.ndarray, axes: Sequence[int]) -> np.ndarray:
        """The unions along some axes, which are kept with the size 1."""
        unions = np.asarray(members.max(tuple(axes), initial=ZERO, keepdims=True))
        differs = (members > EMPTY) & (members != unions)
        if (is_new := differs.any(tuple(axes), keepdims=True)).any():
            made = self._new(np.count_nonzero(is_new))
            self._note(made, unions[is_new])
            unions[is_new] = made
            self._note(np.broadcast_to(unions, members.shape)[differs], members[differs])
        return unions

    def running(self, members: np.ndarray, axis: int) -> np.ndarray:
        """The union of each element with those before it along an axis."""
        unions = np.maximum.accumulate(np.moveaxis(members, axis, 0), 0)
        is_new = unions > EMPTY
        unions[is_new] = self._new(np.count_nonzero(is_new))
        self._note(unions[1:][is_new[:-1]], unions[:-1][is_new[:-1]])
        self.add(unions := np.moveaxis(unions, 0, axis), members)
        return unions

    def flattened(self, rows: np.ndarray, most: float = np.inf) -> Any:
        """The boolean `csr_array` with the inputs in each of these sets as a row."""
        top = self._new(1)
        self.add(results := self._new(rows.size), rows)
        self.add(top, results)
        wholes, members = np.concatenate(self._wholes), np.concatenate(self._members)
        self._wholes, self._members = [], []
        graph, leaves = _graph(wholes, members, self._count), FIRST + self.inputs
        needed = scipy.sparse.csgraph.breadth_first_order(graph, top[0], True, False)
        order = np.sort(needed[(needed >= leaves) & (needed < top[0])])
        if self._has_loops:
            # Sets that hold each other are equal, so one stands for all. SciPy happens to number
            # members before their sets, which saves time below and changes no result.
            count, labels = scipy.sparse.csgraph.connected_components(graph, connection="strong")
            chosen = np.empty(count, SET)
            chosen[labels] = np.arange(self._count)
            graph = _graph(chosen[labels[wholes]], chosen[labels[members]], self._count)
            order = chosen[np.flatnonzero(np.bincount(labels[order]))]
        del wholes, members
        columns, sizes = _search(graph, leaves, order, results, most)
        starts = np.concatenate([[0], np.cumsum(sizes)], dtype=SET)
        parts = np.ones(columns.size, bool), columns - FIRST, starts
        pattern = scipy.sparse.csr_array(parts, shape=(rows.size, self.inputs))
        pattern.sort_indices()
        return pattern


def _graph(wholes: np.ndarray, members: np.ndarray, count: int) -> Any:
    return scipy.sparse.csr_array((np.ones(wholes.size), (wholes, members)), shape=(count, count))


def _search(graph: Any, leaves: int, order: np.ndarray, results: np.ndarray, most: float) -> Any:
    """The leaves of all the `results`, end to end, and how many each has."""
    # These load LLVM, which importing the views must not do.
    from workbench.compiler.cpu import library
    from workbench.derivatives.sparse.search_kernel import FLATTEN_SETS

    kernel = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(library.address(FLATTEN_SETS))
    members, count = graph.indices.astype(SET, copy=False), graph.shape[0]
    first, last = graph.indptr[:-1].astype(np.int64), graph.indptr[1:].astype(np.int64)
    marks, stack, sizes = np.zeros((3, count), SET)
    paths, used = np.zeros(count, np.int64), np.array([members.size], np.int64)
    sizes[:leaves] = 1

    def flatten(order: np.ndarray, always: bool) -> None:
        nonlocal members
        order, done = np.ascontiguousarray(order, SET), 0
        while done < order.size:
            if used[0] + leaves > members.size:
                check_fits(int(used[0]))
                members = np.concatenate([members, np.empty(used[0] + leaves, SET)])
            arrays = order, members, marks, stack, sizes, paths, first, last, used
            views = np.array([x.ctypes.data for x in arrays], np.int64)
            args = np.array([done, order.size, leaves, members.size, always], np.int64)
            done = kernel(views.ctypes.data, args.ctypes.data)

    flatten(np.concatenate([order, results]), always=False)  # so that no long path is walked often
    check_fits(int(sizes[results].sum()), most)
    start = used[0]
    marks[:] = 0
    flatten(results, always=True)
    return members[start : used[0]], sizes[results]
