"""Checks that the shards' combined loss and gradient equal those of the whole batch.

The loss is compared in every step. The gradient costs more, so it is compared only if the loss
differs, and in steps 1, 2, 4, 8 and so on.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

import workbench as wb
from workbench_dask._comparison import all_close, largest_magnitude, same_shapes, to_float64
from workbench_dask._errors import ArgumentValueError
from workbench_dask._shards import (
    Combiner,
    Objective,
    ShardGradient,
    ShardResult,
    Tree,
    split_batch,
)

_OTHER_REDUCTION = {"mean": "sum", "sum": "mean"}


def _without_gradient(objective: Objective, model: Any, _: Tree, st: Tree, given: Tree) -> Any:
    """The objective with its parameters moved into the data, so that nothing is differentiated."""
    ps, data = given
    return objective(model, ps, st, data)


def _copied(leaf: Any) -> Any:
    return copy.copy(leaf) if isinstance(leaf, np.ndarray) else leaf


class ShardChecker:
    """Checks the steps of one objective. A changed objective gets a new checker."""

    def __init__(
        self, backend: wb.Backend, objective: Objective, model: Any, reduction: str
    ) -> None:
        self._reduction, self._gradient = reduction, ShardGradient(backend, objective, model)
        loss_only = functools.partial(_without_gradient, objective)
        self._loss = ShardGradient(wb.AutoReverse(compile=backend.compile), loss_only, model)
        self._steps, self._gradient_scale = 0, 0.0

    def evaluate(self, data: Tree, ts: wb.TrainState) -> ShardResult:
        """The objective's results for the whole batch, with no gradient."""
        given = wb.tree_map(_copied, (ts.parameters, data))  # The objective may write into them.
        return self._loss({}, ts.states, given)

    def accepts(
        self,
        whole: ShardResult,
        parts: Sequence[ShardResult],
        combiner: Combiner,
        data: Tree,
        ts: wb.TrainState,
    ) -> bool:
        """Whether the shards' results combine to those of the whole batch.

        It is False if they do so only in test mode. For any other mismatch it raises.
        """
        grads, losses, _, states = zip(*parts, strict=True)
        if not same_shapes(whole.states, states[0]):
            raise ArgumentValueError(
                "The states that the objective returns have a row for each example, and states "
                "are not split into shards.",
                "Pass such arrays in the batch, and return them among the stats.",
            )
        loss_differs = not all_close(whole.loss, combiner.mean_or_sum(losses), losses, digits=0.75)
        if loss_differs or (self._steps + 1).bit_count() == 1:
            exact = self._gradient(ts.parameters, ts.states, data).grads
            if all_close(exact, combiner.mean_or_sum(grads), grads, self._gradient_scale):
                self._gradient_scale = max(self._gradient_scale, largest_magnitude(exact))
            elif not self._is_only_rounding(data, ts, combiner.weights):
                return False
        self._steps += 1  # A failed step does not count, so a retry is checked again.
        return True

    def _is_only_rounding(self, data: Tree, ts: wb.TrainState, weights: Sequence[float]) -> bool:
        """Find why the gradients differ: True if by rounding, False if by training mode alone.

        If the form of the loss is the cause, it raises.
        """
        # Rounding can put a row on the other side of a kink. In float64 that is very rare.
        ps, st, data = to_float64((ts.parameters, ts.states, data))

        def matching_reductions(states: Tree) -> list[str]:
            shards = split_batch(data, states, len(weights))
            whole = self._gradient(ps, states, data)
            parts = [self._gradient(ps, shard.states, shard.data) for shard in shards]
            grads, losses, *_ = zip(*parts, strict=True)
            combiners = {name: Combiner(shards, weights, name) for name in _OTHER_REDUCTION}
            return [
                name
                for name, combiner in combiners.items()
                if all_close(whole.grads, combiner.mean_or_sum(grads), grads, self._gradient_scale)
                and (name == self._reduction or all_close(whole.loss, combiner.mean_or_sum(losses)))
            ]

        if self._reduction in matching_reductions(st):
            return True
        in_test_mode = matching_reductions(wb.nn.testmode(st))
        if self._reduction in in_test_mode:
            return False
        if (other := _OTHER_REDUCTION[self._reduction]) in in_test_mode:
            raise ArgumentValueError(
                f"The loss is a {other} over the rows of the batch, but its shards are "
                f"combined as a {self._reduction}, which gives a wrong gradient.",
                f'Write DataParallel(client, reduction="{other}").',
            )
        raise ArgumentValueError(
            "The gradients of the shards do not add up to that of the whole batch: the loss "
            "is neither a mean nor a sum over its rows.",
            "For a masked or weighted mean, give weight=. For a sum with a penalty, divide "
            "both by a number of rows, so that the sum becomes a mean. Wrap an array that "
            "is not to be split in wb.Const. Draw random numbers from a key in the states or the "
            "batch, with the rows first. If the loss is meant to compare rows within a shard, "
            "give check=False.",
        )
