"""The backend for data-parallel training."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from distributed import Client

import workbench as wb
from workbench_dask._errors import ArgumentTypeError, ArgumentValueError, check_backend
from workbench_dask._serialization import instances_in
from workbench_dask._shard_check import ShardChecker
from workbench_dask._shards import (
    Combiner,
    Objective,
    Shard,
    ShardGradient,
    ShardResult,
    Tree,
    has_batch_statistics,
    split_batch,
)
from workbench_dask._workers import WorkerPool


class DataParallel(wb.Backend):
    """A backend for training that splits each batch into shards, one for each worker.

    The workers compute the gradients of their shards, and this process weights them and makes the
    update. So a step is applied exactly once, even if a worker dies. It equals the step of one
    process, to rounding, or raises. A model with a BatchNorm in training mode needs the whole
    batch, and so gets one worker.

    Parameters
    ----------
    client : distributed.Client
    backend : Backend
        What each worker differentiates with.
    reduction : {"mean", "sum"}
        What the loss is over the rows of a batch. A mean may have terms that need no rows, such
        as a penalty on the parameters.
    weight : callable, optional
        ``weight(shard)`` gives what the mean divides by, if not the number of rows: for a masked
        mean, the sum of the mask.
    stats : dict, optional
        For a stat's name, a function from the list of the shards' values to one, such as ``max``.
        The others are those of the whole batch. With ``check=False``, floats are averaged,
        integers added, and arrays with a row for each example joined.
    shards : int, optional
        By default the number of workers that the cluster has now.
    check : bool
        Whether this process evaluates the whole batch in each step, for the loss, the stats and
        the states, and raises if the shards do not add up to it.

    Examples
    --------
    >>> from distributed import Client
    >>> def objective(model, ps, st, x):
    ...     return np.mean((ps - x) ** 2), st, {}
    >>> ts = wb.TrainState(None, 0.0, {}, wb.optim.Descent(0.5))
    >>> with wb.dask.local_cluster(2) as cluster, Client(cluster) as client:
    ...     run = wb.fit(objective, ts, [np.arange(5.0)], backend=wb.dask.DataParallel(client))
    >>> round(run.state.parameters, 12)
    2.0
    """

    def __init__(
        self,
        client: Client,
        backend: wb.Backend = wb.AutoReverse(compile=True),  # noqa: B008
        *,
        reduction: str = "mean",
        weight: Callable[[Tree], float] | None = None,
        stats: Mapping[str, Callable[[list[Any]], Any]] | None = None,
        shards: int | None = None,
        check: bool = True,
    ) -> None:
        check_backend(backend)
        if reduction not in ("mean", "sum"):
            raise ArgumentValueError(f"reduction is {reduction!r}.", 'Give "mean" or "sum".')
        if weight is not None and not callable(weight):
            raise ArgumentTypeError(
                f"weight is a {type(weight).__name__}.",
                "Give a function of a shard, as in weight=lambda shard: shard[2].sum().",
            )
        stats = {} if stats is None else stats
        if not isinstance(stats, Mapping) or not all(map(callable, stats.values())):
            raise ArgumentTypeError(
                f"stats is {stats!r}.", 'Give a dict of functions, as in stats={"worst": max}.'
            )
        self._pool = WorkerPool(client, shards, "shards")
        self._backend, self._reduction, self._weight = backend, reduction, weight
        self._reducers, self._checks = dict(stats), check
        self.compile, self.device = backend.compile, backend.device
        # Whenever the objective changes and is sent again, it gets a new checker.
        self._version: object = None
        self._checker: ShardChecker
        #: The batch sizes for which the shards did not add up in training mode.
        self._unsplittable_sizes: set[int] = set()
        self._warned = False

    def __repr__(self) -> str:
        options = f"reduction={self._reduction!r}, shards={self._pool.pieces}"
        return f"DataParallel({self._backend!r}, {options})"

    def compute_gradients(
        self, objective: Objective, data: Tree, ts: wb.TrainState
    ) -> tuple[Tree, Any, Tree, wb.TrainState]:
        """The hook behind `wb.compute_gradients`, the training steps and `wb.fit`."""
        # The classes in the arguments are sent once, with the function. Sent with every call,
        # they would be redefined on the worker each time.
        classes = instances_in((ts.parameters, ts.states, data), type)
        sent = self._pool.send(ShardGradient(self._backend, objective, ts.model), classes)
        if sent is not self._version:
            self._version, self._unsplittable_sizes = sent, set()
            self._checker = ShardChecker(self._backend, objective, ts.model, self._reduction)
        result = self._sharded_result(sent, data, ts)
        if result is None:
            (result,) = self._pool.run(sent, [(ts.parameters, ts.states, data)])
        return result.grads, result.loss, result.stats, ts.replace(states=result.states)

    def _sharded_result(self, sent: Any, data: Tree, ts: wb.TrainState) -> ShardResult | None:
        """The combined result of the shards, or None if the whole batch must go to one worker."""
        shards = split_batch(data, ts.states, self._pool.pieces)
        weights, rows = self._weights(shards), sum(shard.rows for shard in shards)
        if len(shards) == 1 or not any(weights) or rows in self._unsplittable_sizes:
            return None
        if has_batch_statistics(ts.states):
            self._warn_of_one_worker("BatchNorm needs the statistics of the whole batch")
            return None
        combiner = Combiner(shards, weights, self._reduction)
        calls = [(ts.parameters, shard.states, shard.data) for shard in shards]
        with self._pool.running(sent, calls) as gather:
            whole = self._checker.evaluate(data, ts) if self._checks else None
            parts = gather()
        if whole is not None and not self._checker.accepts(whole, parts, combiner, data, ts):
            self._unsplittable_sizes.add(rows)
            self._warn_of_one_worker(
                "In training mode the model couples the rows of a batch, or draws random numbers "
                "that cannot be split by rows"
            )
            return None
        grads, losses, stats, states = zip(*parts, strict=True)
        gradient = combiner.mean_or_sum(grads)
        all_stats = combiner.stats(stats, self._reducers, whole and whole.stats)
        if whole is not None:
            return whole._replace(grads=gradient, stats=all_stats)
        loss = combiner.mean_or_sum(losses)
        return ShardResult(gradient, loss, all_stats, combiner.states(states))

    def _warn_of_one_worker(self, reason: str) -> None:
        if not self._warned:
            self._warned = True
            wb.extend.warn(
                f"{reason}, so each batch goes whole to one worker. To use all workers, take "
                "layers that treat each row by itself, such as LayerNorm."
            )

    def _weights(self, shards: list[Shard]) -> list[float]:
        if self._weight is None:
            return [shard.rows for shard in shards]
        weights = [float(self._weight(shard.data)) for shard in shards]
        if not all(0 <= weight < math.inf for weight in weights):
            raise ArgumentValueError(
                f"The weights of the shards are {weights}.", "Return a finite number, 0 or more."
            )
        return weights
