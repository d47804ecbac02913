"""Callbacks for `fit`.

A callback may have a method ``_attach(run)``, which is called before the first step in the
caller's thread, and ``_detach(run)``, which is called when the run has ended. One with ``_attach``
is taken to show the run, in place of the progress bar, unless its ``_shows_run`` is False. One
whose ``_reads_logs`` is True is called after the others, so that it sees what they log, and
one whose ``_saves_run`` is True comes after those too, so that it saves all that they change.
``_catch_up(run, row)`` is called before the first step of a resumed run, with the last row of the
history, which the callback has not seen if the run was saved before its turn.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

from workbench.core.errors import ArgumentTypeError
from workbench.core.interpreter import name_of
from workbench.training.cells import current_output
from workbench.training.train_state import as_count

if TYPE_CHECKING:
    from workbench.training.run import Run

Callback: TypeAlias = "Callable[[Run], Any]"

_SECONDS_BETWEEN_DRAWS = 0.1


def check_callback(callback: Any) -> None:
    if isinstance(callback, type):
        raise ArgumentTypeError(
            f"A callback is the class {callback.__name__}.", f"Write {callback.__name__}()."
        )
    if not callable(callback):
        raise ArgumentTypeError(
            f"A callback is a {type(callback).__name__}.", "Give a function that takes the run."
        )


def _turn(callback: Callback) -> list[bool]:
    return [getattr(callback, flag, None) is True for flag in ("_saves_run", "_reads_logs")]


def arranged(callbacks: Iterable[Callback], progress: bool) -> list[Callback]:
    """The callbacks of a run in the order of calling, with a progress bar if none shows it."""
    ordered = sorted(callbacks, key=_turn)
    for callback in ordered:
        check_callback(callback)
    is_shown = any(getattr(each, "_shows_run", hasattr(each, "_attach")) for each in ordered)
    return [*ordered, ProgressBar()] if progress and not is_shown else ordered


class _Every:
    def __init__(self, n: int, callback: Callback) -> None:
        self._n, self._callback = n, callback
        for hook in ("_attach", "_detach", "_shows_run", "_reads_logs", "_saves_run"):
            if hasattr(callback, hook):
                setattr(self, hook, getattr(callback, hook))

    def _catch_up(self, run: Run, row: dict[str, Any]) -> None:
        if hasattr(self._callback, "_catch_up") and not row["step"] % self._n:
            self._callback._catch_up(run, row)

    def __call__(self, run: Run) -> Any:
        return None if run._latest["step"] % self._n else self._callback(run)

    def __repr__(self) -> str:
        return f"every({self._n}, {name_of(self._callback)})"


def every(n: int, callback: Callback) -> Callback:
    """Make a callback that runs only when the TrainState's step is a multiple of `n`.

    Parameters
    ----------
    n : int
    callback : callable
        ``callback(run)``, as `fit` takes it.

    Examples
    --------
    >>> def objective(model, ps, st, data):
    ...     return ps**2, st, {}
    >>> ts = wb.TrainState(None, 8.0, {}, wb.optim.Descent(0.25))
    >>> log = wb.every(2, lambda run: {"p": run.state.parameters})
    >>> wb.fit(objective, ts, [None], epochs=4, callbacks=[log]).history["p"]
    array([nan, 2. , nan, 0.5])
    """
    n = as_count(n, "n", least=1)
    check_callback(callback)
    return _Every(n, callback)


def _display(widget: Any, steps: int | None) -> None:
    """A saved notebook keeps a widget's first text, and the bar's own would say 0% for good."""
    from IPython.display import display

    if not hasattr(widget, "_repr_mimebundle_"):  # ipywidgets 7
        display(widget)
        return
    length = "" if steps is None else f" of {steps:,} step{'s' * (steps != 1)}"
    display({**widget._repr_mimebundle_(), "text/plain": f"Progress of a run{length}"}, raw=True)


class ProgressBar:
    """Shows a run that nothing else shows."""

    def _attach(self, run: Run) -> None:
        from tqdm.auto import tqdm  # In a notebook this loads ipywidgets.

        is_widget = any(base.__module__ == "tqdm.notebook" for base in tqdm.__mro__)
        options = {"display": False} if is_widget else {}
        self._bar = tqdm(total=run._total_steps, unit="step", mininterval=0, miniters=1, **options)
        if is_widget and not self._bar.disable:
            _display(self._bar.container, run._total_steps)
            self._bar.displayed = True
        if not self._bar.disable and (output := current_output()):
            run._displays.append(output.is_on_page)
        self._due = -math.inf

    def __call__(self, run: Run) -> None:
        if (now := time.monotonic()) >= self._due:
            self._due = now + _SECONDS_BETWEEN_DRAWS
            self._draw(run)

    def _draw(self, run: Run) -> None:
        if run._latest:
            self._bar.set_postfix_str(f"loss={run._latest['loss']:.4g}", refresh=False)
        self._bar.update(len(run.history["step"]) - self._bar.n)

    def _detach(self, run: Run) -> None:
        self._draw(run)
        self._bar.close()
