"""fit: checks its arguments, and starts a run."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from workbench.core.boundary import boundary
from workbench.core.errors import ArgumentTypeError, UnsupportedError
from workbench.core.interpreter import inside_transform
from workbench.derivatives.backends import Backend
from workbench.derivatives.built_in import AutoReverse
from workbench.guards.pinning import Pinned
from workbench.optim.applying import users_code
from workbench.optim.slots import slots_of
from workbench.training.batching import batch_stream
from workbench.training.callbacks import prepared
from workbench.training.objective import check_call
from workbench.training.run import Run
from workbench.training.stepper import Stepper
from workbench.training.train_state import TrainState
from workbench.transforms.calling import Function


@boundary
def fit(
    objective: Function,
    ts: TrainState,
    data: Iterable[Any] | Callable[[int], Any],
    *,
    epochs: int = 1,
    until: int | None = None,
    backend: Backend = AutoReverse(compile=True),  # noqa: B008
    callbacks: Iterable[Callable[[Run], Any]] = (),
    background: bool = False,
    progress: bool = True,
) -> Run:
    """Train, with one step for each batch.

    An error or an interrupt ends the run at its last whole step, and is raised with the attributes
    ``.run`` and ``.state``. ``wb.runs(ended=True)`` lists an interrupted run too.

    Parameters
    ----------
    objective : callable
        ``objective(model, ps, st, data) -> (loss, st, stats)``. Each single number in `stats`
        goes into the history.
    ts : TrainState
        Where to start. It is left as it was.
    data : iterable or callable
        Batches, as from `wb.batches`; or with `until`, a function from the step to a batch.
    epochs : int
        The number of passes over `data`.
    until : int, optional
        Instead of `epochs`, the value of ``ts.step`` at which to end. With `wb.batches`, a list
        or a function, the batch then depends on the step alone, so resuming is exact.
    backend : Backend
        ``wb.AutoReverse()`` does not compile, so the objective runs, and may print, at each step.
    callbacks : list of callable
        Each is called with the run after each step. It may return a dict of numbers to log, or
        call ``run.stop()``. See `wb.Validation`, `wb.EarlyStopping`, `wb.Checkpoint`,
        `wb.every` and `wb.Callback`.
    background : bool
        Whether to train in another thread and return at once.
    progress : bool
        Whether to show a progress bar, where no callback is a dashboard.

    Returns
    -------
    Run

    Raises
    ------
    NonFiniteLossError
        If a loss, a gradient, or a new parameter, moment or state is NaN or infinite.

    Examples
    --------
    >>> x = np.linspace(-1, 1, 32)[:, None]
    >>> def objective(model, ps, st, batch):
    ...     y, st = model(batch[0], ps, st)
    ...     return wb.nn.mse(y, batch[1]), st, {}
    >>> model = wb.nn.Dense(1, 1)
    >>> ts = wb.TrainState(model, *wb.nn.setup(0, model), wb.optim.Descent(0.5))
    >>> run = wb.fit(objective, ts, wb.batches(x, 3 * x, size=8), epochs=20)
    >>> run.state.step, run.state.parameters["weight"].round(3)
    (80, array([[3.]], dtype=float32))
    """
    check_call(backend, objective, ts, "fit(objective, ts, data)")
    if inside_transform():
        raise UnsupportedError(
            "fit cannot run under a transform.", "Write the loop with wb.single_train_step."
        )
    if not isinstance(callbacks, Iterable):
        raise ArgumentTypeError(
            f"callbacks is a {type(callbacks).__name__}.", "Give a list, as in callbacks=[f]."
        )
    callbacks = list(callbacks)
    ordered = prepared(callbacks, progress)
    batches = batch_stream(data, int(ts.step), epochs, until)
    if background:  # The notebook goes on, and may give the objective's names other values.
        slots = slots_of(ts.optimizer_state)[0]
        rules = users_code(slot.recipe() for slot in slots if slot is not None)
        objective = Pinned(
            objective, [ts.model, *rules], writers=filter(callable, [data, *callbacks])
        )
    stepper = Stepper(backend, objective, ts._deep_copy(), is_reused=True)
    run = Run(stepper, batches, ordered, bool(background))
    run._start()
    return run
