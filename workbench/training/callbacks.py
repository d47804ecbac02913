"""Prepares the callbacks of a run. `every` and the progress bar are here too."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from workbench.core.errors import ArgumentTypeError
from workbench.core.interpreter import name_of
from workbench.guards.introspection import is_users_class
from workbench.training.cells import HiddenRunNotices, current_output
from workbench.training.mathtext import formulas_locked, lays_out_text
from workbench.training.run import Callback, Run, runs
from workbench.training.train_state import as_count

_SECONDS_BETWEEN_DRAWS = 0.1


def _is_ours(callback: Any) -> bool:
    return isinstance(callback, Callback) and not is_users_class(type(callback))


def prepared(callbacks: Iterable[Any], progress: bool) -> list[Callback]:
    """The callbacks of a run in the order of calling, with a progress bar if none shows it."""
    ordered = [each if _is_ours(each) else _Every(1, each) for each in callbacks]
    ordered.sort(key=lambda callback: callback.order)
    if progress and not any(callback.shows_run for callback in ordered):
        ordered.append(ProgressBar())
    if current_output() is not None:
        ordered.append(HiddenRunNotices())
    return ordered


class _Every(Callback):
    """Calls a function or a Callback at every `n`-th step. It also wraps each of the user's."""

    def __init__(self, n: int, callback: Callable[[Run], Any]) -> None:
        if isinstance(callback, type):
            raise ArgumentTypeError(
                f"A callback is the class {callback.__name__}.", f"Write {callback.__name__}()."
            )
        if not callable(callback):
            raise ArgumentTypeError(
                f"A callback is a {type(callback).__name__}.", "Give a function that takes the run."
            )
        self._n, self._callback = n, callback
        self._hooks = callback if isinstance(callback, Callback) else Callback()
        self.order, self.shows_run = self._hooks.order, self._hooks.shows_run
        self._needs_lock = False

    def on_start(self, run: Run) -> None:
        is_alone = threading.current_thread() is threading.main_thread() and len(runs()) <= 1
        if (run.record.is_background or not is_alone) and not _is_ours(self._callback):
            self._needs_lock = lays_out_text(self._callback)
        self._hooks.on_start(run)
        run.attach(self._hooks)

    def on_resume(self, run: Run, row: Mapping[str, float]) -> None:
        if not row["step"] % self._n:
            self._hooks.on_resume(run, row)

    def __call__(self, run: Run) -> Any:
        if self._n > 1 and run.step % self._n:
            return None
        if not self._needs_lock:
            return self._callback(run)
        with formulas_locked():
            return self._callback(run)

    def __repr__(self) -> str:
        return f"every({self._n}, {name_of(self._callback)})"


def every(n: int, callback: Callable[[Run], Any]) -> Callback:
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
    return _Every(as_count(n, "n", least=1), callback)


def _display(widget: Any, steps: int | None) -> None:
    """Display the bar with a fixed text. A saved notebook keeps the first, which would say 0%."""
    from IPython.display import display

    if not hasattr(widget, "_repr_mimebundle_"):  # ipywidgets 7
        display(widget)
        return
    length = "" if steps is None else f" of {steps:,} step{'s' * (steps != 1)}"
    display({**widget._repr_mimebundle_(), "text/plain": f"Progress of a run{length}"}, raw=True)


class ProgressBar(Callback):
    """Shows a run that no other callback shows."""

    def on_start(self, run: Run) -> None:
        from tqdm.auto import tqdm  # In a notebook this loads ipywidgets.

        total = run.record.total_steps
        is_widget = any(base.__module__ == "tqdm.notebook" for base in tqdm.__mro__)
        options = {"display": False} if is_widget else {}
        self._bar = tqdm(total=total, unit="step", mininterval=0, miniters=1, **options)
        if is_widget and not self._bar.disable:
            _display(self._bar.container, total)
            self._bar.displayed = True
        self._output = None if self._bar.disable else current_output()
        self._next_draw = -math.inf

    def __call__(self, run: Run) -> None:
        if (now := time.monotonic()) >= self._next_draw:
            self._next_draw = now + _SECONDS_BETWEEN_DRAWS
            self._draw(run)

    def _draw(self, run: Run) -> None:
        record = run.record
        if record.latest:
            self._bar.set_postfix_str(f"loss={record.latest['loss']:.4g}", refresh=False)
        self._bar.update(record.steps_made - self._bar.n)

    def on_end(self, run: Run) -> None:
        self._draw(run)
        self._bar.close()

    def is_on_page(self, run: Run) -> bool:
        return self._output is not None and self._output.is_on_page()
