"""train: the loop of `fit` for a `Duplicated` model, which it updates in place."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import Any

from workbench.core.boundary import boundary
from workbench.core.errors import ArgumentTypeError, UnsupportedError, WorkbenchError, warn
from workbench.core.interpreter import inside_transform, name_of
from workbench.core.trees import Tree
from workbench.derivatives.built_in import REVERSE
from workbench.derivatives.shadows import Duplicated
from workbench.optim.built_in import Descent
from workbench.optim.in_place import Commit
from workbench.optim.slots import FlatParameters
from workbench.training.batching import Item, batch_stream
from workbench.training.callbacks import prepared
from workbench.training.objective import check_loss
from workbench.training.record import Position
from workbench.training.run import Run
from workbench.training.stepper import Stepper, StepResult
from workbench.training.train_state import TrainState
from workbench.transforms.calling import Function, check_function
from workbench.transforms.states import share_cells

_CALL = "wb.train(loss, wb.Duplicated(model), data, wb.optim.setup(rule, model))"
_CONTRACT = "loss(model, *item) returns the loss, or the loss and a dict of numbers to record."


def _as_objective(loss: Function, duplicated: Duplicated) -> Function:
    def objective(_: None, model: Tree, states: Tree, item: Any) -> tuple[Any, Tree, Tree]:
        share_cells(duplicated.val, model)
        value = loss(model, *item) if isinstance(item, tuple) else loss(model, item)
        # As for withgradient, more may follow the loss.
        value, *stats = value if isinstance(value, tuple) and value else (value,)
        check_loss(value, loss, "function", _CONTRACT)
        return value, states, stats[0] if len(stats) == 1 else stats

    objective.__name__ = objective.__qualname__ = name_of(loss)
    return objective


class _InPlaceRun(Run):
    """A run whose every step starts from the user's own objects, and is written back into them."""

    def __init__(
        self, loss: Function, model: Duplicated, state: Tree, data: Any, epochs: int, progress: bool
    ) -> None:
        self._objective, self._model, self._state = _as_objective(loss, model), model, state
        slots = FlatParameters(state, model.val).slots
        # The count of updates tells wb.batches which orders earlier calls have used.
        self._first = max((int(slot.count) for slot in slots), default=0)
        self._empty = TrainState(None, {}, [], slots[0].rule if slots else Descent())
        batches = batch_stream(data, self._first, epochs, None, "train")
        super().__init__(
            Stepper(REVERSE, self._objective, self._current_state(0)),
            batches,
            prepared((), progress),
            background=False,
        )

    def _current_state(self, done: int) -> TrainState:
        """The user's own objects, after so many steps of this run."""
        return self._empty._with(
            parameters=self._model.val, optimizer_state=self._state, step=self._first + done
        )

    def _restart_from(self, ts: TrainState) -> None:
        stepper = Stepper(REVERSE, self._objective, ts)
        self._position = self._position._replace(stepper=stepper, carry=stepper.start, update=None)

    def _step(self, item: Item) -> bool:
        # The data's generator may have changed the model or the optimiser.
        self._restart_from(self._current_state(self._position.rows))
        return super()._step(item)

    def _commit(self, position: Position, result: StepResult) -> None:
        stepper, carry, commit = position.stepper, result.carry, Commit("wb.fit")
        commit.set_parameters(stepper.flat, self._model.val, stepper.values(carry.values))
        commit.set_slots(stepper.flat, stepper.slots(carry))
        commit.set_cells(result.cells)
        commit.set(self._model, dval=stepper.gradient_tree(result.gradients))
        # The stepper's slots are the user's, which now count this step.
        commit.set(stepper, ts=self._current_state(position.rows))
        commit.set(self, _position=position._replace(carry=carry._replace(done=0)))
        commit.run()

    def _end(self, error: BaseException | None, in_thread: bool = False) -> None:
        try:
            # The run keeps a copy, unless the model and the optimiser no longer match.
            with contextlib.suppress(WorkbenchError):
                self._restart_from(self._current_state(self._position.rows)._deep_copy())
        finally:
            super()._end(error, in_thread)

    def _report_interrupt(self) -> None:
        warn(
            f"Training was interrupted at step {self.step}. The model and the optimiser's "
            "state hold that step, whole; call wb.train again to go on."
        )


@boundary
def train(
    loss: Function,
    duplicated: Duplicated,
    data: Iterable[Any],
    opt_state: Tree,
    epochs: int = 1,
    *,
    progress: bool = True,
) -> Run:
    """Train a model in place, with one step for each item of `data`.

    Each step is checked before it is written, so an error or an interrupt leaves the model, its
    states, its shadow and `opt_state` at the last whole step. It does not compile; `fit` does.

    Parameters
    ----------
    loss : callable
        ``loss(model, *item)``, or ``loss(model, item)`` for an item that is no tuple. It returns a
        number, or a tuple of that number and a dict of others to record. It must not call
        `wb.eager_update`, whose writes are neither checked nor undone.
    duplicated : Duplicated
        Its ``.val`` is trained, and its ``.dval`` holds the last gradient.
    data : iterable
        Batches, as from `wb.batches`.
    opt_state : tree
        From `wb.optim.setup`.
    epochs : int
        The number of passes over `data`.
    progress : bool
        Whether to show a progress bar.

    Returns
    -------
    Run
        Its ``.state.parameters`` is a copy of the model, and `wb.load_state_` takes the run.

    Raises
    ------
    NonFiniteLossError
        If a loss, a gradient, or a new parameter, moment or state is NaN or infinite.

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
    run = _InPlaceRun(loss, duplicated, opt_state, data, epochs, progress)
    run._start()
    return run
