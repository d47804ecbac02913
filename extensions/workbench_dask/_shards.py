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
Objective = Callable[..., Any]
Rules = Mapping[str, Callable[[list[Any]], Any]]
#: With fewer, an axis of rows could not be told from one that broadcasts.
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


def result_of(backend: wb.Backend, objective: Objective, data: Tree, ts: wb.TrainState) -> Result:
    grads, loss, stats, ts = wb.compute_gradients(backend, objective, data, ts)
    return Result(grads, loss, stats, ts.states)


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


def _for_rows(leaf: Any, rows: range, total: int) -> Any:
    return wb.extend.key_for_rows(leaf, rows, total) if isinstance(leaf, wb.random.Key) else leaf


def has_batch_statistics(states: Tree) -> bool:
    """Whether a BatchNorm among the states is in training mode."""
    if not isinstance(states, dict):
        return isinstance(states, list | tuple) and any(map(has_batch_statistics, states))
    if {"running_mean", "running_var", "training"} <= states.keys():
        return bool(states["training"])
    return any(map(has_batch_statistics, states.values()))


def split_batch(data: Tree, states: Tree, most: int) -> list[Shard]:
    """At most so many shards. If there is just one, it is the batch and the states as they are."""
    rows = _count_rows(data)
    count = min(most, rows // _FEWEST_ROWS)
    if count < 2:
        return [Shard(data, states, rows)]

    def shard(i: int) -> Shard:
        own = span(rows, i, count)
        own_key = functools.partial(_for_rows, rows=range(rows)[own], total=rows)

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
    with np.errstate(all="ignore"):  # The step reports what is not finite.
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


def _plain_keys(tree: Tree) -> Tree:
    return wb.tree_map(functools.partial(_for_rows, rows=range(1), total=1), tree)


def _stat(shards: Sequence[Shard], shares: Sequence[float], *parts: Any) -> Any:
    kind = kind_of(parts[0])
    if kind not in "fiub":
        return parts[0]
    if all(_rows_of(part) == shard.rows for part, shard in zip(parts, shards, strict=True)):
        return np.concatenate(parts)
    _check_shapes(parts, "stats")
    return sum(parts) if kind in "iu" else _weighted(shares, *parts)


class Combiner:
    """Puts the results of some shards together."""

    def __init__(self, shards: Sequence[Shard], weights: Sequence[float], reduction: str) -> None:
        self._shards, self.weights, self._reduction = shards, weights, reduction
        self._shares = [weight / sum(weights) for weight in weights]
        # A mean over nothing is NaN, and has no part in the whole.
        self._counts = [reduction == "sum" or weight > 0 for weight in weights]

    def _counted(self, factors: Sequence[float], parts: Sequence[Any]) -> Any:
        factors, parts = (list(itertools.compress(x, self._counts)) for x in (factors, parts))
        return _weighted(factors, *parts)

    def mean_or_sum(self, trees: Sequence[Tree]) -> Tree:
        """For losses and gradients."""
        factors = self._shares if self._reduction == "mean" else [1] * len(trees)
        return wb.tree_map(lambda *parts: self._counted(factors, parts), *trees)

    def states(self, trees: Sequence[Tree]) -> Tree:
        total = sum(shard.rows for shard in self._shards)
        by_rows = [shard.rows / total for shard in self._shards]
        return _plain_keys(wb.tree_map(functools.partial(_state, by_rows), *trees))

    def stats(self, trees: Sequence[Tree], rules: Rules, whole: Tree = None) -> Tree:
        """Those that have no rule come from `whole`, if that is given."""

        def leaf(*parts: Any) -> Any:
            if kind_of(parts[0]) == "f" and not np.ndim(parts[0]):
                return self._counted(self._shares, parts)
            return _stat(self._shards, self._shares, *parts)

        def named(name: str) -> Any:
            parts = [tree[name] for tree in trees]
            if name in rules:
                return rules[name](parts)
            return wb.tree_map(leaf, *parts) if whole is None else whole[name]

        if not rules:
            return wb.tree_map(leaf, *trees) if whole is None else whole
        _check_rules(rules, trees[0])
        return {name: named(name) for name in trees[0]}


def _check_rules(rules: Mapping[str, Any], stats: Tree) -> None:
    for name in rules:
        if not isinstance(stats, Mapping) or name not in stats:
            raise ArgumentValueError(
                f"stats has a rule for {name!r}, but the objective returns no stat of that name.",
                "Return the stats as a dict, and use its keys.",
            )
