"""train: the loop of `fit`, in place, for a model with a shadow."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from workbench.ad.calling import Function, check_function
from workbench.ad.states import stateful_in
from workbench.core.errors import ArgumentTypeError, UnsupportedError
from workbench.core.interpreter import inside_transform
from workbench.core.source import name_of
from workbench.core.trees import Tree
from workbench.derivatives.built_in import REVERSE
from workbench.derivatives.shadows import Duplicated
from workbench.optim.in_place import Commit
from workbench.optim.rules import Descent
from workbench.optim.slots import Pairing
from workbench.training.callbacks import arranged
from workbench.training.feeding import Item, feed
from workbench.training.run import Run
from workbench.training.stepper import Stepper
from workbench.training.train_state import TrainState

_CALL = "wb.train(loss, wb.Duplicated(model), data, wb.optim.setup(rule, model))"


def _as_objective(loss: Function) -> Function:
    def objective(_: None, model: Tree, states: Tree, item: Any) -> tuple[Any, Tree, Tree]:
        value = loss(model, *item) if isinstance(item, tuple) else loss(model, item)
        # As for withgradient, more may follow the loss.
        value, *stats = value if isinstance(value, tuple) and value else (value,)
        states = [layer.st for layer in stateful_in(model)]
        return value, states, stats[0] if len(stats) == 1 else stats

    objective.__name__ = objective.__qualname__ = name_of(loss)
    return objective


class _InPlace(Run):
    """A run whose every step starts from the user's own objects, and is written back into them."""

    def __init__(
        self, loss: Function, model: Duplicated, state: Tree, data: Any, epochs: int
    ) -> None:
        self._objective, self._model, self._state = _as_objective(loss), model, state
        slots = Pairing(state, model.val).slots
        # The count of updates tells wb.batches which orders earlier calls have used.
        self._first = max((int(slot.count) for slot in slots), default=0)
        self._blank = TrainState(None, {}, [], slots[0].rule if slots else Descent())
        batches = feed(data, self._first, epochs, None)
        super().__init__(self._stepper(0), batches, arranged(()), background=False)

    def _stepper(self, done: int) -> Stepper:
        ts = self._blank._with(
            parameters=self._model.val, optimizer_state=self._state, step=self._first + done
        )
        return Stepper(REVERSE, self._objective, ts)

    def _catch_up(self) -> None:
        """Write a step that is not yet in the user's objects, and start again from those."""
        stepper, carry, rows, _, update = self._position
        if carry.done and update is not None:
            pairing, commit = stepper.pairing, Commit("wb.fit")
            commit.set_parameters(pairing, self._model.val, carry.values)
            new = Pairing(stepper.state(carry).optimizer_state, self._model.val).slots
            commit.set_slots(pairing, new)
            for layer, states in zip(stateful_in(self._model.val), carry.states, strict=True):
                commit.set(layer._cell, tree=states)
            commit.set(self._model, dval=stepper.layout.tree(update[1]))
            commit.set(self, _position=self._position._replace(carry=carry._replace(done=0)))
            commit.run()
        stepper = self._stepper(rows)
        self._position = self._position._replace(stepper=stepper, carry=stepper.start)

    def _step(self, item: Item) -> bool:
        self._catch_up()  # The data's generator may have changed the model or the optimiser.
        made = super()._step(item)
        self._catch_up()
        return made

    def _end(self, error: BaseException | None) -> None:
        try:
            if isinstance(error, KeyboardInterrupt):
                self._catch_up()
        finally:
            super()._end(error)


def train(
    loss: Function, duplicated: Duplicated, data: Iterable[Any], opt_state: Tree, epochs: int = 1
) -> Run:
    """Train a model in place, with one step for each item of `data`.

    Each step is checked before it is written, so an error or an interrupt leaves the model, its
    states, its shadow and `opt_state` at the last whole step. It does not compile; `fit` does.

    Parameters
    ----------
    loss : callable
        ``loss(model, *item)``, or ``loss(model, item)`` for an item that is no tuple. It returns a
        number, or a tuple of that number and a dict of others to record.
    duplicated : Duplicated
        Its ``.val`` is trained, and its ``.dval`` holds the last gradient.
    data : iterable
        Batches, as from `wb.batches`.
    opt_state : tree
        From `wb.optim.setup`.
    epochs : int
        The number of passes over `data`.

    Returns
    -------
    Run
        For its ``.history`` and ``.status``.

    Raises
    ------
    NonFiniteLossError
        If a loss, a gradient or a new parameter is NaN or infinite.

    Examples
    --------
    >>> model = wb.Duplicated(np.array([8.0]))
    >>> state = wb.optim.setup(wb.optim.Descent(0.25), model)
    >>> run = wb.train(lambda w, y: np.sum((w - y) ** 2), model, [0.0], state, epochs=3)
    >>> model.val, run.history["loss"]
    (array([1.]), array([64., 16.,  4.]))
    """
    check_function("train", loss, _CALL)
    if not isinstance(duplicated, Duplicated):
        raise ArgumentTypeError(
            f"train needs a Duplicated, but got a {type(duplicated).__name__}.", f"Call {_CALL}."
        )
    if inside_transform():
        raise UnsupportedError(
            "train cannot run under a transform.", "Write the loop with wb.optim.update."
        )
    run = _InPlace(loss, duplicated, opt_state, data, epochs)
    run._start()
    return run
