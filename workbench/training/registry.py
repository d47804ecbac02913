"""The runs of this process, so that none goes on or ends out of the user's reach."""

from __future__ import annotations

import atexit
import collections
import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from workbench.training.run import Run

LIVE = ("running", "paused")

#: The runs that have started and whose callbacks are not yet detached, oldest first.
active: dict[Run, None] = {}
#: Ended runs that the program may have no name for. Each holds a model, so few are kept.
_ended: collections.deque[Run] = collections.deque(maxlen=3)


def runs(*, ended: bool = False) -> list[Run]:
    """List the runs that are going or paused in this process, oldest first.

    Parameters
    ----------
    ended : bool
        List instead the last three runs that you may have no name for: those that were
        interrupted, that failed in the background, or that ended after their output in a notebook
        was cleared.

    Examples
    --------
    >>> ts = wb.TrainState(None, 8.0, {}, wb.optim.Descent(0.25))
    >>> objective = lambda model, ps, st, data: (ps**2, st, {})
    >>> run = wb.fit(objective, ts, [None], until=10**9, background=True)
    >>> run in wb.runs()
    True
    >>> for each in wb.runs():
    ...     each.stop()
    >>> wb.runs()
    []
    """
    return list(_ended) if ended else [run for run in list(active) if run.status in LIVE]


def remember(run: Run) -> None:
    """Keep a run that has ended for ``runs(ended=True)``."""
    if run not in _ended:
        _ended.append(run)


@atexit.register
def _stop_at_exit() -> None:
    """Python does not wait for a background run, so its last whole step is saved from here."""
    for run in list(active):
        if run._become("stopped"):
            print(
                f"Python is exiting, so a run was stopped at step {run._peek().step}. To let it "
                "finish, call run.wait().",
                file=sys.stderr,
            )
        for writer in list(run._writers.values()):
            writer.finish()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=active.clear)  # Their threads stay in the parent.
