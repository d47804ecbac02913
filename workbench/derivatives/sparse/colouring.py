"""Colours a pattern, so that one sweep for each colour gives all its entries.

Columns that share no row can be added up and told apart again, and forward mode gives such a sum.
Reverse mode does the same for rows. The fewest colours are NP-hard to find, so these are greedy.
Sets of colours are the bits of Python's integers.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from workbench.core.flags import chosen

#: The colour of a column or row that no sweep needs.
NONE = -1
#: A second mode computes the function's partial derivatives again, which counts as so many colours.
_SECOND_MODE = 2
#: The most pairs of columns in one row that `_most_constrained_first` looks at.
_MOST_PAIRS = 2**23


class Colouring(NamedTuple):
    """A colour for each column and each row, and where the sweeps leave each entry.

    The *compressed* matrices have a row for each colour. `places` counts through that of the
    columns and then that of the rows.
    """

    columns: np.ndarray
    rows: np.ndarray
    places: np.ndarray
    is_symmetric: bool = False

    @property
    def counts(self) -> tuple[int, int]:
        """The numbers of sweeps in forward mode and in reverse mode."""
        return _count(self.columns), _count(self.rows)


def _count(colours: np.ndarray) -> int:
    return int(colours.max(initial=NONE)) + 1


def _lengths(pattern: Any) -> np.ndarray:
    return np.diff(pattern.indptr)


def row_numbers(pattern: Any) -> np.ndarray:
    """The row of each entry."""
    return np.repeat(np.arange(pattern.shape[0]), _lengths(pattern))


def _row_reader(pattern: Any) -> Any:
    indices, starts = memoryview(pattern.indices), pattern.indptr.tolist()
    return lambda i: indices[starts[i] : starts[i + 1]].tolist()


def _lowest_free(taken: int) -> int:
    return ~taken & (taken + 1)


def _greedy(transposed: Any, order: Iterable[int]) -> np.ndarray:
    """Give each column in turn the lowest colour that none of its rows has yet."""
    rows_of, in_row = _row_reader(transposed), [0] * transposed.shape[1]
    colours = [NONE] * transposed.shape[0]
    for column in order:
        rows, taken = rows_of(column), 0
        for row in rows:
            taken |= in_row[row]
        bit = _lowest_free(taken)
        for row in rows:
            in_row[row] |= bit
        colours[column] = bit.bit_length() - 1
    return np.array(colours, np.int64)


def _most_constrained_first(pattern: Any, transposed: Any) -> np.ndarray:
    """The same, but the next column is the one whose neighbours have the most colours (DSatur)."""
    conflicts = transposed @ pattern
    neighbours_of, degrees = _row_reader(conflicts), _lengths(conflicts).tolist()
    colours, taken = [NONE] * len(degrees), [0] * len(degrees)
    heapq.heapify(queue := [(0, -degree, j) for j, degree in enumerate(degrees) if degree])
    while queue:
        if colours[column := heapq.heappop(queue)[2]] == NONE:
            bit = _lowest_free(taken[column])
            colours[column] = bit.bit_length() - 1
            for j in neighbours_of(column):
                if colours[j] == NONE and not taken[j] & bit:
                    taken[j] |= bit
                    heapq.heappush(queue, (-taken[j].bit_count(), -degrees[j], j))
    return np.array(colours, np.int64)


def _of_columns(pattern: Any) -> np.ndarray:
    transposed, lengths = pattern.T.tocsr(), _lengths(pattern).astype(np.int64)
    is_used, fewest = _lengths(transposed) > 0, lengths.max(initial=0)
    if fewest == np.count_nonzero(is_used):
        return np.where(is_used, np.cumsum(is_used) - 1, NONE)
    colours = _greedy(transposed, np.flatnonzero(is_used).tolist())
    if _count(colours) > 2 * fewest and lengths @ lengths <= _MOST_PAIRS:
        return min(colours, _most_constrained_first(pattern, transposed), key=_count)
    return colours


def _only_rows(pattern: Any, flags: np.ndarray) -> Any:
    part = pattern.copy()
    part.data = np.repeat(flags, _lengths(pattern))
    part.eliminate_zeros()
    return part


def _splits(pattern: Any) -> Iterator[tuple[int, np.ndarray]]:
    """Ways to leave the longest rows to reverse mode: a lower bound of the cost, and those rows."""
    lengths = _lengths(pattern)
    distinct = np.unique(lengths)
    # Of the rows that stay, the longest is the last of its power of two.
    for limit in distinct[:-1][np.diff(np.frexp(distinct)[1]) > 0]:
        is_long = lengths > limit
        in_column = np.bincount(pattern.indices[np.repeat(is_long, lengths)])
        yield limit + in_column.max() + _SECOND_MODE, is_long


def by_columns_or_rows(pattern: Any, forward: bool, reverse: bool, both: bool) -> Colouring:
    """The colouring with the fewest sweeps, in the modes that are allowed.

    A full row needs a colour for each column, and a full column one for each row. With `both`
    modes, the few long ones get sweeps of the other mode.
    """
    (m, n), sides = pattern.shape, (pattern, pattern.T.tocsr())
    if forward and m == n and not (sides[0] != sides[1]).nnz:
        reverse = False  # It would give the same.
    # An option has a bound of its cost, whether it is for the transpose, and the long rows there.
    options: list[tuple[int, int, np.ndarray | None]] = []
    for flipped, side in chosen(enumerate(sides), (forward, reverse)):
        options.append((_lengths(side).max(initial=0), flipped, None))
        options += [(bound, flipped, is_long) for bound, is_long in _splits(side) if both]
    fewest, best = np.inf, None
    for bound, flipped, is_long in sorted(options, key=lambda option: option[:2]):
        if bound >= fewest:
            break
        side = sides[flipped]
        if is_long is None:
            main, other = _of_columns(side), np.full(side.shape[0], NONE)
        else:
            main = _of_columns(_only_rows(side, ~is_long))
            other = _of_columns(_only_rows(side, is_long).T.tocsr())
        if (cost := _count(main) + _count(other) + _SECOND_MODE * (is_long is not None)) < fewest:
            fewest, best = cost, (flipped, main, other)
    assert best is not None
    flipped, columns, rows = best[0], *best[1:][:: -1 if best[0] else 1]
    i, j = row_numbers(pattern), pattern.indices
    is_forward = columns[j] != NONE if flipped else rows[i] == NONE
    places = np.where(is_forward, columns[j] * m + i, _count(columns) * m + rows[i] * n + j)
    return Colouring(columns, rows, places)


def _star(neighbours: Any, order: Iterable[int]) -> np.ndarray:
    """Colour a graph so that, around each vertex, the colours below its own occur only once."""
    neighbours_of, count = _row_reader(neighbours), neighbours.shape[0]
    # For each vertex: the colours that a new neighbour must avoid, and those that can join them.
    avoided, counting, colours = [0] * count, [-1] * count, [NONE] * count
    for vertex in order:
        around, taken = neighbours_of(vertex), 0
        for other in around:
            taken |= avoided[other]
        bit = _lowest_free(taken)
        for other in around:
            avoided[other] |= bit & counting[other]
        avoided[vertex], counting[vertex] = avoided[vertex] & (bit - 1) | bit, bit - 1
        colours[vertex] = bit.bit_length() - 1
    return np.array(colours, np.int64)


def symmetric(pattern: Any) -> Colouring:
    """A star colouring. Of two mirrored entries, that whose column has the lower colour is read."""
    lengths, i, j = _lengths(pattern), row_numbers(pattern), pattern.indices
    used = np.flatnonzero(lengths)
    if pattern.nnz == len(used) ** 2:
        colours = np.where(lengths, np.cumsum(lengths > 0) - 1, NONE)
    else:
        neighbours = pattern.copy()
        neighbours.data = i != j
        neighbours.eliminate_zeros()
        orders = used, used[np.argsort(-np.frexp(lengths[used])[1], stable=True)]
        colours = min((_star(neighbours, order.tolist()) for order in orders), key=_count)
    places = np.where(
        colours[j] <= colours[i], colours[j] * len(colours) + i, colours[i] * len(colours) + j
    )
    return Colouring(colours, np.full(len(colours), NONE), places, is_symmetric=True)


def read_from(part: Any, pattern: Any, colours: Colouring) -> tuple[np.ndarray, np.ndarray]:
    """The entries of `pattern` that are read where a `part` of it has one, and those of the part.

    An entry may be read at its mirror image, and a part of a symmetric matrix need not be so.
    """
    i, j, numbered = row_numbers(pattern), pattern.indices, part.copy()
    numbered.data = np.arange(1, part.nnz + 1)
    if colours.is_symmetric:
        i, j = np.where(colours.columns[j] <= colours.columns[i], (i, j), (j, i))
    found = numbered[i, j]
    return np.flatnonzero(found), found[found > 0] - 1
