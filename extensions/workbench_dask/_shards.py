"""Splits a batch into shards, and combines the objective's results for the shards into one."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import workbench as wb
from workbench_dask._errors import ArgumentValueError

Tree = Any
Objective = Callable[..., Any]
StatReducers = Mapping[str, Callable[[list[Any]], Any]]
#: With one row, the batch axis could not be told from an axis of size 1 that broadcasts.
_FEWEST_ROWS = 2


class Shard(NamedTuple):
    data: Tree
    states: Tree
    rows: int


class ShardResult(NamedTuple):
    grads: Tree
    loss: Any
    stats: Tree
    states: Tree


class ShardGradient:
    """Computes the objective's results and gradient for one shard, or for a whole batch."""

    def __init__(self, backend: wb.Backend, objective: Objective, model: Any) -> None:
        self._backend, self._objective, self._model = backend, objective, model

    @functools.cached_property
    def _empty_state(self) -> wb.TrainState:
        """Every state is made from this one, so that they share its compiled plans."""
        return wb.TrainState(self._model, {}, {}, wb.optim.Descent())

    def __call__(self, ps: Tree, st: Tree, data: Tree) -> ShardResult:
        empty = self._empty_state
        ts = empty.replace(parameters=ps, states=st, optimizer=empty.optimizer)
        grads, loss, stats, ts = wb.compute_gradients(self._backend, self._objective, data, ts)
        return ShardResult(grads, loss, stats, ts.states)


def share_of(total: int, piece: int, pieces: int) -> slice:
    """Slice number `piece` of `range(total)`, split into `pieces` of nearly equal length."""
    return slice(total * piece // pieces, total * (piece + 1) // pieces)


def _row_count(leaf: Any) -> int:
    if isinstance(leaf, wb.random.Key):
        try:
            return len(leaf)
        except TypeError:  # It is one key.
            return 0
    shape = getattr(leaf, "shape", ())
    return shape[0] if isinstance(shape, tuple) and shape else 0


def _batch_size(data: Tree) -> int:
    lengths = list(dict.fromkeys(filter(None, map(_row_count, wb.tree_leaves(data)))))
    if len(lengths) > 1:
        raise ArgumentValueError(
            f"The arrays of this batch have {' and '.join(map(str, lengths))} rows, so it is "
            "not clear how to split it into shards.",
            "Give each one row for each example. Wrap an array that every shard needs whole, "
            "such as class weights, in wb.Const.",
        )
    return lengths[0] if lengths else 0


def _key_for_rows(leaf: Any, rows: range, total: int) -> Any:
    return wb.extend.key_for_rows(leaf, rows, total) if isinstance(leaf, wb.random.Key) else leaf


def has_batch_statistics(states: Tree) -> bool:
    """Whether a BatchNorm among the states is in training mode."""
    if not isinstance(states, dict):
        return isinstance(states, list | tuple) and any(map(has_batch_statistics, states))
    if {"running_mean", "running_var", "training"} <= states.keys():
        return bool(states["training"])
    return any(map(has_batch_statistics, states.values()))


def split_batch(data: Tree, states: Tree, most: int) -> list[Shard]:
    """Split the batch into at most `most` shards. A single shard is the batch as it is."""
    rows = _batch_size(data)
    count = min(most, rows // _FEWEST_ROWS)
    if count < 2:
        return [Shard(data, states, rows)]

    def shard(i: int) -> Shard:
        own = share_of(rows, i, count)
        own_key = functools.partial(_key_for_rows, rows=range(rows)[own], total=rows)

        def part(leaf: Any) -> Any:
            return getattr(leaf, "iloc", leaf)[own] if _row_count(leaf) else own_key(leaf)

        return Shard(wb.tree_map(part, data), wb.tree_map(own_key, states), own.stop - own.start)

    return [shard(i) for i in range(count)]


def dtype_kind(leaf: Any) -> str:
    """The `dtype.kind` of a number or array, and "O" for anything else."""
    is_numeric = isinstance(leaf, int | float | complex | np.generic | np.ndarray)
    return np.asarray(leaf).dtype.kind if is_numeric else "O"


def _weighted_sum(terms: Iterable[tuple[float, Any]]) -> Any:
    # The weights are Python numbers, so float32 stays float32.
    with np.errstate(all="ignore"):  # The training step reports a result that is not finite.
        return functools.reduce(np.add, (weight * part for weight, part in terms))


def _check_shapes(parts: Sequence[Any], what: str) -> None:
    if len(shapes := dict.fromkeys(map(np.shape, parts))) > 1:
        raise ArgumentValueError(
            f"One of the {what} has shapes {' and '.join(map(str, shapes))} in different shards.",
            f"Give it a shape that does not depend on the batch, or leave it out of the {what}.",
        )


def _combined_state(shares: Sequence[float], *parts: Any) -> Any:
    if dtype_kind(parts[0]) == "O":
        return parts[0]
    _check_shapes(parts, "states")
    if dtype_kind(parts[0]) not in "fc" or all(
        np.array_equal(parts[0], part) for part in parts[1:]
    ):
        return parts[0]
    mean = _weighted_sum(zip(shares, parts, strict=True))
    return mean.item() if type(parts[0]) in (float, complex) else mean


class Combiner:
    """Combines the results of the shards of one batch."""

    def __init__(self, shards: Sequence[Shard], weights: Sequence[float], reduction: str) -> None:
        self._shards, self.weights, self._reduction = shards, weights, reduction
        self._shares = [weight / sum(weights) for weight in weights]
        # A shard of weight 0 has a mean of NaN, so it is left out.
        self._is_included = [reduction == "sum" or weight > 0 for weight in weights]

    def _included_sum(self, factors: Sequence[float], *parts: Any) -> Any:
        included = itertools.compress(zip(factors, parts, strict=True), self._is_included)
        return _weighted_sum(included)

    def mean_or_sum(self, trees: Sequence[Tree]) -> Tree:
        """Combine losses or gradients by the reduction."""
        factors = self._shares if self._reduction == "mean" else [1] * len(trees)
        return wb.tree_map(functools.partial(self._included_sum, factors), *trees)

    def states(self, trees: Sequence[Tree]) -> Tree:
        total = sum(shard.rows for shard in self._shards)
        by_rows = [shard.rows / total for shard in self._shards]
        states = wb.tree_map(functools.partial(_combined_state, by_rows), *trees)
        # A shard's keys become keys for the whole batch again.
        return wb.tree_map(functools.partial(_key_for_rows, rows=range(1), total=1), states)

    def _stat(self, *parts: Any) -> Any:
        kind = dtype_kind(parts[0])
        if kind not in "cfiub":
            return parts[0]
        if kind in "fc" and not np.ndim(parts[0]):
            return self._included_sum(self._shares, *parts)
        if list(map(_row_count, parts)) == [shard.rows for shard in self._shards]:
            return np.concatenate(parts)
        _check_shapes(parts, "stats")
        return sum(parts) if kind in "iu" else _weighted_sum(zip(self._shares, parts, strict=True))

    def stats(self, trees: Sequence[Tree], reducers: StatReducers, whole: Tree = None) -> Tree:
        """Combine the stats. Those with no reducer are taken from `whole`, if that is given."""
        if not reducers:
            return wb.tree_map(self._stat, *trees) if whole is None else whole
        for name in reducers:
            if not isinstance(trees[0], Mapping) or name not in trees[0]:
                raise ArgumentValueError(
                    f"stats has a function for {name!r}, but the objective returns no such stat.",
                    "Return the stats as a dict, and use its keys.",
                )

        def named(name: str) -> Any:
            parts = [tree[name] for tree in trees]
            if name in reducers:
                return reducers[name](parts)
            return wb.tree_map(self._stat, *parts) if whole is None else whole[name]

        return {name: named(name) for name in trees[0]}
