"""The backend for data-parallel training."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from distributed import Client

import workbench as wb
from workbench_dask import _agreement
from workbench_dask._crew import Crew
from workbench_dask._errors import ArgumentTypeError, ArgumentValueError, check_backend
from workbench_dask._shards import Result, Shard, Tree, cut, joined

Objective = Callable[..., Any]
_OTHER = {"mean": "sum", "sum": "mean"}


def _result(backend: wb.Backend, objective: Objective, data: Tree, ts: wb.TrainState) -> Result:
    grads, loss, stats, ts = wb.compute_gradients(backend, objective, data, ts)
    return Result(grads, loss, stats, ts.states)


class _OnShard:
    """What a worker runs. The TrainState that it keeps holds the compiled plans."""

    def __init__(self, backend: wb.Backend, objective: Objective, model: Any, kinds: Any) -> None:
        self._backend, self._objective, self._model = backend, objective, model
        #: The containers of the parameters and states, whose classes then travel just once.
        self._kinds = kinds

    @functools.cached_property
    def _blank(self) -> wb.TrainState:
        return wb.TrainState(self._model, {}, {}, wb.optim.Descent())

    def __call__(self, ps: Tree, st: Tree, data: Tree) -> Result:
        ts = self._blank.replace(parameters=ps, states=st, optimizer=self._blank.optimizer)
        return _result(self._backend, self._objective, data, ts)


class DataParallel(wb.Backend):
    """A backend for training that cuts each batch into shards, one for each worker.

    The workers compute the gradients of their shards, and this process weights them and makes the
    update. So a step is applied exactly once, even if a worker dies.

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
        Otherwise floats are averaged, integers added, and arrays with a row for each example
        joined.
    shards : int, optional
        By default the number of workers that the cluster has now.
    check : bool
        Whether to compute the whole batch here as well, in test mode, at the 1st, 2nd, 4th, 8th
        step and so on, and to raise if the shards do not add up to its gradient.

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
        self._crew = Crew(client, shards, "shards")
        self._backend, self._reduction, self._weight = backend, reduction, weight
        self._rules, self._checks = dict(stats), check
        self.compile, self.device = backend.compile, backend.device
        # The check starts afresh for each version of the objective.
        self._version: object = None
        self._steps, self._gradient_size = 0, 0.0
        self._warned: set[str] = set()

    def __repr__(self) -> str:
        options = f"reduction={self._reduction!r}, shards={self._crew.pieces}"
        return f"DataParallel({self._backend!r}, {options})"

    def compute_gradients(
        self, objective: Objective, data: Tree, ts: wb.TrainState
    ) -> tuple[Tree, Any, Tree, wb.TrainState]:
        """Do the work of `wb.compute_gradients`, which calls this, as do steps and `wb.fit`."""
        kinds = wb.tree_map(lambda leaf: None, (ts.parameters, ts.states))
        sent = self._crew.send(_OnShard(self._backend, objective, ts.model, kinds))
        shards = cut(data, ts.states, self._crew.pieces)
        weights = self._weights(shards)
        if not any(weights):
            shards = cut(data, ts.states, 1)
        results = self._crew.run(sent, [(ts.parameters, s.states, s.data) for s in shards])
        if self._checks and len(shards) > 1:
            if sent is not self._version:
                self._version, self._steps, self._gradient_size = sent, 0, 0.0
            if (self._steps + 1).bit_count() == 1:
                self._compare(objective, data, ts, weights)
            self._steps += 1  # Not after a failure, so that trying again fails again.
        whole = joined(ts.states, shards, results, weights, self._reduction, self._rules)
        return whole.grads, whole.loss, whole.stats, ts.replace(states=whole.states)

    def _weights(self, shards: list[Shard]) -> list[float]:
        if self._weight is None:
            return [shard.rows for shard in shards]
        weights = [float(self._weight(shard.data)) for shard in shards]
        if not all(0 <= weight < math.inf for weight in weights):
            raise ArgumentValueError(
                f"The weights of the shards are {weights}.", "Return a finite number, 0 or more."
            )
        return weights

    def _compare(
        self, objective: Objective, data: Tree, ts: wb.TrainState, weights: list[float]
    ) -> None:
        """In test mode, dropout and BatchNorm treat a row alike in any batch."""
        states = wb.nn.testmode(ts.states)
        shards = cut(data, states, self._crew.pieces)
        whole, *parts = (
            _result(self._backend, objective, shard.data, ts.replace(states=shard.states))
            for shard in (*cut(data, states, 1), *shards)
        )

        def combined(reduction: str) -> Result:
            return joined(states, shards, parts, weights, reduction, self._rules)

        def agrees(result: Result) -> bool:
            return _agreement.derivatives_agree(whole, result, parts, self._gradient_size)

        together, other = combined(self._reduction), _OTHER[self._reduction]
        if not agrees(together):
            if _agreement.has_float32(ts.parameters):
                # Rounding can put a row on the other side of a kink. Doubles all but never do.
                ps, st, data = _agreement.in_float64((ts.parameters, ts.states, data))
                ts = ts.replace(parameters=ps, states=st, optimizer=wb.optim.Descent())
                return self._compare(objective, data, ts, weights)
            instead = combined(other)
            if agrees(instead) and _agreement.close(whole.loss, instead.loss):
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
                "is not to be cut in wb.Const. If the loss draws random numbers even in test "
                "mode, or is meant to compare rows within a shard, give check=False.",
            )
        if not _agreement.same_shapes(whole.states, together.states):
            raise ArgumentValueError(
                "The states that the objective returns have a row for each example, and states "
                "are not cut into shards.",
                "Pass such arrays in the batch, and return them among the stats.",
            )
        self._gradient_size = max(self._gradient_size, _agreement.size_of(whole.grads))
        for name in _agreement.differing(whole, together):
            if name not in self._warned:
                self._warned.add(name)
                warnings.warn(
                    f"Joined from the shards, {name} came out other than for the whole batch. "
                    "The gradient is right. For a stat, name a rule, as in "
                    'DataParallel(client, stats={"worst": max}).',
                    stacklevel=2,
                )
