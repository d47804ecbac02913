"""A callback that measures the model on held-out data."""

from __future__ import annotations

import functools
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from workbench import nn
from workbench.compiler.devices import off_gpu
from workbench.core.errors import ArgumentTypeError, ArgumentValueError
from workbench.core.interpreter import name_of
from workbench.core.trees import Tree, flatten
from workbench.training.batching import Batches, check_data
from workbench.training.history import scalars
from workbench.training.objective import call_objective, call_on_batch, plain_loss
from workbench.training.run import Callback, Run
from workbench.training.train_state import copied
from workbench.transforms.calling import Function, without_const
from workbench.transforms.flat_tree import is_array, is_labelled


def _rows(batch: Any) -> int:
    """The length of the first array in a batch, or 1 if it has none."""
    leaves = flatten(without_const(batch), exact=True)[0]
    return next((leaf.shape[0] for leaf in leaves if getattr(leaf, "ndim", 0)), 1)


def _measure(objective: Function, model: Any) -> Function:
    """Make ``(ps, st, batch) -> (loss, stats)``."""
    checked = functools.partial(call_objective, objective, model)

    def measure(ps: Tree, st: Tree, batch: Any) -> tuple[Any, Tree]:
        # An objective that writes into its parameters or states must not change those of the run.
        loss, _, stats = checked(copied(ps), copied(st), batch)
        return loss, stats

    measure.__name__ = name_of(objective)
    return measure


class Validation(Callback):
    """A callback that logs the loss and the stats on held-out data, as "val_loss" and so on.

    The model runs in test mode, compiled if the run is, and the run's states do not move. Each
    number is the mean over the batches, weighted by the length of the first array in each.

    Parameters
    ----------
    data : iterable
        Batches, as from `wb.batches`. Each call passes over all of them.
    objective : callable, optional
        One to use in place of the run's own, such as one without a penalty.
    prefix : str
        Goes before each name. Give each of several validations its own.

    Examples
    --------
    >>> def objective(model, ps, st, batch):
    ...     return np.mean((ps - batch) ** 2), st, {}
    >>> ts = wb.TrainState(None, 8.0, {}, wb.optim.Descent(0.25))
    >>> validation = wb.every(2, wb.Validation([np.ones(3)]))
    >>> wb.fit(objective, ts, [np.zeros(3)], epochs=4, callbacks=[validation]).history["val_loss"]
    array([ nan, 1.  ,  nan, 0.25])
    """

    def __init__(
        self, data: Iterable[Any], objective: Function | None = None, *, prefix: str = "val_"
    ) -> None:
        check_data(data, "Validation")
        if isinstance(data, Iterator) or not isinstance(data, Iterable):
            found = (
                "an iterator, which serves just one pass" if not callable(data) else "a function"
            )
            raise ArgumentTypeError(
                f"Validation needs batches to pass over again and again, but data is {found}.",
                "Write wb.Validation(wb.batches(x, y, size=256)), or give a list of batches.",
            )
        if objective is not None and not callable(objective):
            raise ArgumentTypeError(
                f"The objective is a {type(objective).__name__}, not a function.",
                "Write wb.Validation(wb.batches(x, y, size=256)), which uses that of the run.",
            )
        if not isinstance(prefix, str) or not prefix:
            raise ArgumentValueError(
                f"prefix is {prefix!r}.", "Give some text, such as 'val_', to set the names apart."
            )
        self._data = data._in_order() if isinstance(data, Batches) else data
        self._objective, self._prefix = objective, prefix

    def _checksum(self) -> int | None:
        """A checksum of the data, or None if a pass over it might have effects, as for a loader."""
        if not isinstance(self._data, Batches | list | tuple):
            return None
        checksum = 0
        for leaf in flatten(self._data._arrays if type(self._data) is Batches else self._data)[0]:
            is_data = is_array(leaf) or is_labelled(leaf)
            if is_data and (array := np.asarray(off_gpu(leaf))).dtype.kind in "biufc":
                checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
        return checksum

    def __call__(self, run: Run) -> dict[str, float]:
        record = run.record
        objective = record.objective if self._objective is None else self._objective
        ts, backend = record.state, record.backend
        model = ts.model
        make = functools.partial(_measure, model=model)
        measure = ts._cache.get("validation", backend, objective, model, (), make, is_reused=True)
        args = ts.parameters, nn.testmode(ts.states)
        loss_of = functools.partial(plain_loss, objective, model, *args)
        sums: dict[str, float] = defaultdict(float)
        weights: dict[str, int] = defaultdict(int)
        for batch in self._data:
            if rows := _rows(batch):
                loss, stats = call_on_batch(backend, measure, args, batch, loss_of)
                found = {"loss": float(loss)}
                for name, number in {**found, **scalars(stats), **found}.items():
                    sums[name] += rows * number
                    weights[name] += rows
        if not sums:
            raise ArgumentValueError("The validation data gave no rows.", "Give at least one.")
        return {self._prefix + name: total / weights[name] for name, total in sums.items()}

    def __repr__(self) -> str:
        return f"Validation(prefix={self._prefix!r})"


def checksum_behind(name: str, callbacks: Iterable[Callback]) -> int | None:
    """The checksum of the data of the `Validation` that logs `name`, if there is one."""
    found = {each._prefix: each for each in callbacks if isinstance(each, Validation)}
    prefixes = [prefix for prefix in found if name.startswith(prefix)]
    return found[max(prefixes, key=len)]._checksum() if prefixes else None
