"""Holds what the shards give to what the whole batch gives in this process."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

import workbench as wb
from workbench_dask import _comparison
from workbench_dask._errors import ArgumentValueError
from workbench_dask._shards import Combiner, Objective, Result, Tree, result_of, split_batch

_OTHER = {"mean": "sum", "sum": "mean"}


def _without_gradient(objective: Objective, model: Any, _: Tree, st: Tree, given: Tree) -> Any:
    ps, data = given
    return objective(model, ps, st, data)


def _copied(leaf: Any) -> Any:
    return copy.copy(leaf) if isinstance(leaf, np.ndarray) else leaf


class Checker:
    """Checks the steps of one version of an objective."""

    def __init__(
        self, backend: wb.Backend, objective: Objective, model: Any, reduction: str
    ) -> None:
        self._backend, self._objective, self._reduction = backend, objective, reduction
        self._evaluated = functools.partial(_without_gradient, objective)
        self._blank = wb.TrainState(model, {}, {}, wb.optim.Descent())
        self._steps, self._gradient_size = 0, 0.0

    def evaluate(self, data: Tree, ts: wb.TrainState) -> Result:
        """The objective's results for the whole batch, with no gradient."""
        given = wb.tree_map(_copied, (ts.parameters, data))  # The objective may write into them.
        backend = wb.AutoReverse(compile=self._backend.compile)
        return result_of(backend, self._evaluated, given, self._blank.replace(states=ts.states))

    def accepts(
        self,
        whole: Result,
        parts: Sequence[Result],
        combiner: Combiner,
        data: Tree,
        ts: wb.TrainState,
    ) -> bool:
        """Whether the shards add up. It is False if only training mode keeps them from it."""
        grads, losses, _, states = zip(*parts, strict=True)
        if not _comparison.same_shapes(whole.states, states[0]):
            raise ArgumentValueError(
                "The states that the objective returns have a row for each example, and states "
                "are not cut into shards.",
                "Pass such arrays in the batch, and return them among the stats.",
            )
        is_suspect = not _comparison.close(
            whole.loss, combiner.mean_or_sum(losses), losses, digits=0.75
        )
        if is_suspect or (self._steps + 1).bit_count() == 1:
            exact = result_of(self._backend, self._objective, data, ts).grads
            if _comparison.close(exact, combiner.mean_or_sum(grads), grads, self._gradient_size):
                self._gradient_size = max(self._gradient_size, _comparison.size_of(exact))
            elif not self._adds_up(data, ts, combiner.weights):
                return False
        self._steps += 1  # Not after a failure, so that trying again fails again.
        return True

    def _adds_up(self, data: Tree, ts: wb.TrainState, weights: Sequence[float]) -> bool:
        """Look into gradients that differ: True if by rounding, False if by training mode alone.

        Otherwise the loss is the cause, and it raises.
        """
        # Rounding can put a row on the other side of a kink. Doubles all but never do.
        ps, st, data = _comparison.in_float64((ts.parameters, ts.states, data))
        ts = ts.replace(parameters=ps, states=st, optimizer=wb.optim.Descent())

        def fitting_reductions(states: Tree) -> list[str]:
            shards = split_batch(data, states, len(weights))
            whole, *parts = (
                result_of(
                    self._backend, self._objective, shard.data, ts.replace(states=shard.states)
                )
                for shard in (*split_batch(data, states, 1), *shards)
            )
            grads, losses, *_ = zip(*parts, strict=True)
            combiners = {name: Combiner(shards, weights, name) for name in _OTHER}
            return [
                name
                for name, combiner in combiners.items()
                if _comparison.close(
                    whole.grads, combiner.mean_or_sum(grads), grads, self._gradient_size
                )
                and (
                    name == self._reduction
                    or _comparison.close(whole.loss, combiner.mean_or_sum(losses))
                )
            ]

        if self._reduction in fitting_reductions(st):
            return True
        in_test_mode = fitting_reductions(wb.nn.testmode(st))
        if self._reduction in in_test_mode:
            return False
        if (other := _OTHER[self._reduction]) in in_test_mode:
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
            "is not to be cut in wb.Const. Draw random numbers from a key in the states or the "
            "batch, with the rows first. If the loss is meant to compare rows within a shard, "
            "give check=False.",
        )
