"""Cuts a batch into shards, and joins what the objective gives for each into one result."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import workbench as wb
from workbench_dask._errors import ArgumentValueError

Tree = Any
#: BatchNorm cannot train on fewer.
_FEWEST_ROWS = 2


class Shard(NamedTuple):
    data: Tree
    states: Tree
    rows: int


class Result(NamedTuple):
    grads: Tree
    loss: Any
    stats: Tree
    states: Tree


def span(total: int, piece: int, pieces: int) -> slice:
    """One of several stretches that make up `total`, and differ in length by one at most."""
    return slice(total * piece // pieces, total * (piece + 1) // pieces)


def _rows_of(leaf: Any) -> int:
    if isinstance(leaf, wb.random.Key):
        try:
            return len(leaf)
        except TypeError:  # It is one key.
            return 0
    shape = getattr(leaf, "shape", ())
    return shape[0] if isinstance(shape, tuple) and shape else 0


def _count_rows(data: Tree) -> int:
    lengths = list(dict.fromkeys(filter(None, map(_rows_of, wb.tree_leaves(data)))))
    if len(lengths) > 1:
        raise ArgumentValueError(
            f"The arrays of this batch have {' and '.join(map(str, lengths))} rows, so it is "
            "not clear how to cut it into shards.",
            "Give each one row for each example. Wrap an array that every shard needs whole, "
            "such as class weights, in wb.Const.",
        )
    return lengths[0] if lengths else 0


def _own_key(leaf: Any, shard: int, count: int) -> Any:
    if not isinstance(leaf, wb.random.Key):
        return leaf
    if _rows_of(leaf):
        return wb.vmap(lambda key: _own_key(key, shard, count))(leaf)
    return wb.random.split(leaf, count)[shard]


def cut(data: Tree, states: Tree, most: int) -> list[Shard]:
    """At most so many shards. If there is just one, it is the batch and the states as they are."""
    rows = _count_rows(data)
    count = min(most, rows // _FEWEST_ROWS)
    if count < 2:
        return [Shard(data, states, rows)]

    def shard(i: int) -> Shard:
        own, own_key = span(rows, i, count), functools.partial(_own_key, shard=i, count=count)

        def part(leaf: Any) -> Any:
            return getattr(leaf, "iloc", leaf)[own] if _rows_of(leaf) else own_key(leaf)

        return Shard(wb.tree_map(part, data), wb.tree_map(own_key, states), own.stop - own.start)

    return [shard(i) for i in range(count)]


def kind_of(leaf: Any) -> str:
    """NumPy's letter for the kind of a number or array, and "O" for anything else."""
    is_numeric = isinstance(leaf, int | float | np.generic | np.ndarray)
    return np.asarray(leaf).dtype.kind if is_numeric else "O"


def _weighted(weights: Sequence[float], *parts: Any) -> Any:
    # The weights are Python numbers, so float32 stays float32.
    return functools.reduce(np.add, (w * part for w, part in zip(weights, parts, strict=True)))


def _check_shapes(parts: Sequence[Any], what: str) -> None:
    if len(shapes := dict.fromkeys(map(np.shape, parts))) > 1:
        raise ArgumentValueError(
            f"One of the {what} has shapes {' and '.join(map(str, shapes))} in different shards.",
            f"Give it a shape that does not depend on the batch, or leave it out of the {what}.",
        )


def _state(shares: Sequence[float], *parts: Any) -> Any:
    if kind_of(parts[0]) == "O":
        return parts[0]
    _check_shapes(parts, "states")
    if kind_of(parts[0]) != "f" or all(np.array_equal(parts[0], part) for part in parts[1:]):
        return parts[0]
    mean = _weighted(shares, *parts)
    return float(mean) if type(parts[0]) is float else mean


def _states(before: Tree, first: Shard, shares: Sequence[float], after: Sequence[Tree]) -> Tree:
    pairs = zip(wb.tree_leaves(first.states), wb.tree_leaves(before), strict=True)
    keys = [(given, old) for given, old in pairs if isinstance(given, wb.random.Key)]

    def state(*parts: Any) -> Any:
        if isinstance(parts[0], wb.random.Key):  # One that was not moved on stays as it was.
            return next((old for given, old in keys if given == parts[0]), parts[0])
        return _state(shares, *parts)

    return wb.tree_map(state, *after)


def _stat(shards: Sequence[Shard], shares: Sequence[float], *parts: Any) -> Any:
    kind = kind_of(parts[0])
    if kind not in "fiub":
        return parts[0]
    if all(_rows_of(part) == shard.rows for part, shard in zip(parts, shards, strict=True)):
        return np.concatenate(parts)
    _check_shapes(parts, "stats")
    return sum(parts) if kind in "iu" else _weighted(shares, *parts)


def joined(
    before: Tree,
    shards: Sequence[Shard],
    results: Sequence[Result],
    weights: Sequence[float],
    reduction: str,
    rules: Mapping[str, Callable[[list[Any]], Any]],
) -> Result:
    """The result for the whole batch, whose states were `before`."""
    if len(results) == 1:
        return results[0]
    grads, losses, stats, states = zip(*results, strict=True)
    by_weight = [weight / sum(weights) for weight in weights]
    by_rows = [shard.rows / sum(each.rows for each in shards) for shard in shards]
    # A mean over nothing is NaN, and has no part in the whole.
    counts = [reduction == "sum" or weight > 0 for weight in weights]

    def mean_or_sum(*parts: Any) -> Any:
        factors = by_weight if reduction == "mean" else [1] * len(parts)
        return _weighted(counted(factors), *counted(parts))

    def counted(items: Sequence[Any]) -> list[Any]:
        return list(itertools.compress(items, counts))

    def stat(*parts: Any) -> Any:
        if kind_of(parts[0]) == "f" and not np.ndim(parts[0]):
            return _weighted(counted(by_weight), *counted(parts))
        return _stat(shards, by_weight, *parts)

    with np.errstate(all="ignore"):  # The step reports what is not finite.
        if rules:
            _check_rules(rules, stats[0])
            every = {name: [each[name] for each in stats] for name in stats[0]}
            whole = {
                name: rules[name](parts) if name in rules else wb.tree_map(stat, *parts)
                for name, parts in every.items()
            }
        else:
            whole = wb.tree_map(stat, *stats)
        return Result(
            wb.tree_map(mean_or_sum, *grads),
            mean_or_sum(*losses),
            whole,
            _states(before, shards[0], by_rows, states),
        )


def _check_rules(rules: Mapping[str, Any], stats: Tree) -> None:
    for name in rules:
        if not isinstance(stats, Mapping) or name not in stats:
            raise ArgumentValueError(
                f"stats has a rule for {name!r}, but the objective returns no stat of that name.",
                "Return the stats as a dict, and use its keys.",
            )
