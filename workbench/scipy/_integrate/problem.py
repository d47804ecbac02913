"""What `solve_ivp` asks of its two solvers, `runge_kutta` and `staggered`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from workbench.core.flags import Flags, cut
from workbench.core.graph import Graph
from workbench.core.values import FLOAT, Spec
from workbench.numpy._traced import Array
from workbench.ops.index import INDEX

#: SciPy's statuses.
FAILED, FINISHED, TERMINATED = -1, 0, 1


class Event(NamedTuple):
    direction: float
    #: The occurrence that ends the solve, or inf.
    last: float


class Record(NamedTuple):
    """What a solve found. Its arrays of steps and of occurrences have a fixed number of rows, the
    *room*. If there are more, the last row holds the last of them."""

    status: Array
    nfev: Array
    njev: Array
    nlu: Array
    #: The solution at the times that were asked for, with a row for each.
    values: Array
    #: For the steps and then for each event: how many there were, their times, and their states.
    counts: Sequence[Array]
    times: Sequence[Array]
    states: Sequence[Array]

    def flat(self) -> list[Array]:
        return [*self[:5], *self.counts, *self.times, *self.states]

    @classmethod
    def of(cls, arrays: Sequence[Array]) -> Record:
        kinds = (len(arrays) - 5) // 3
        return cls._make([*arrays[:5], *cut(arrays[5:], kinds, kinds)])

    @classmethod
    def specs(cls, y: Spec, targets: int, kinds: int, room: int) -> list[Spec]:
        count, times = Spec((), INDEX), Spec((room,), FLOAT)
        values, states = (Spec((rows, *y.shape), y.dtype) for rows in (targets, room))
        lists = ([x] * kinds for x in (count, times, states))
        return cls(count, count, count, count, values, *lists).flat()


class Solver(Protocol):
    """The `system` that it gets takes t, y and parameters, and gives the rates and each event."""

    @property
    def events(self) -> tuple[Event, ...]: ...

    def record(self, system: Graph, room: int, operands: Sequence[Array]) -> Record:
        """Solve as SciPy does. The operands are t0, tf, y0, sorted times, and the parameters."""

    def flow(
        self, rates: Graph, order: int, moving: Flags, t0: Array, times: Array, *inputs: Any
    ) -> Array:
        """The states at sorted times, with derivatives to that order in the `moving` inputs.

        The inputs are y0 and the parameters. The times have no derivative.
        """


def direction_of(start: Array, end: Array) -> Array:
    return np.where(end < start, -1.0, 1.0)
