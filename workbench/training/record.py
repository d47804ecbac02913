"""The read-only record through which callbacks and views read a run."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from workbench.core.trees import Tree
from workbench.derivatives.backends import Backend
from workbench.numpy._traced import Array
from workbench.training.history import History, ResumeInfo
from workbench.training.stepper import Carry, Stepper
from workbench.training.train_state import TrainState, read_only
from workbench.transforms.calling import Function


class Position(NamedTuple):
    """A run's last whole step. One assignment replaces it, so no interrupt can leave half of it."""

    stepper: Stepper
    carry: Carry
    #: How many steps the run has made, and the row of the history for the last of them.
    rows: int
    latest: dict[str, Any]
    #: The trained arrays before that step and their gradients, once there has been a step.
    update: tuple[list[Array], list[list[Array]]] | None = None

    @property
    def step(self) -> int:
        return int(self.stepper.ts.step) + self.carry.done

    def last_update(self) -> tuple[Tree, Tree, Tree] | None:
        """`RunRecord.last_update`, with the run's own arrays."""
        if self.update is None:
            return None
        stepper, (before, gradients) = self.stepper, self.update
        old, new = (stepper.flat.parameters(stepper.values(x)) for x in (before, self.carry.values))
        return old, new, stepper.gradient_tree(gradients)


@dataclass(frozen=True, eq=False, repr=False)
class RunRecord:
    """A run as of one step, from `Run.record`. Its arrays are read-only views, not copies.

    Attributes
    ----------
    status : str
    error : BaseException or None
        What ended the run, if it failed or was interrupted.
    total_steps : int or None
        How many steps the run is to make, if that is known.
    is_background : bool
    adjustments : int
        How often `Run.adjust` has been called.
    callbacks : tuple
        Those that are attached to the run.
    """

    status: str
    error: BaseException | None
    _failed_in_step: bool
    total_steps: int | None
    is_background: bool
    adjustments: int
    callbacks: tuple[Any, ...]
    #: What the run took over from those that it resumes, and what its callbacks add to that.
    inherited: ResumeInfo
    _added: list[ResumeInfo]
    _position: Position
    _history: History

    @property
    def step(self) -> int:
        """The step of the TrainState."""
        return self._position.step

    @property
    def failed_step(self) -> int | None:
        """The step at which the run failed, or None. Unless a callback raised, it was not taken."""
        return self.step + self._failed_in_step if self.status == "failed" else None

    @property
    def steps_made(self) -> int:
        """How many of the steps this run has made."""
        return self._position.rows

    @property
    def latest(self) -> Mapping[str, float]:
        """The numbers that are logged at this step. It is empty before the run's first step."""
        return MappingProxyType(self._position.latest)

    @property
    def history(self) -> dict[str, np.ndarray]:
        """`Run.history` up to this step."""
        return self._history.first(self._position.rows)

    @property
    def objective(self) -> Function:
        """The objective that the run trains on."""
        return self._position.stepper.objective

    @property
    def backend(self) -> Backend:
        """The backend that computes the gradients."""
        return self._position.stepper.backend

    @property
    def state(self) -> TrainState:
        """The TrainState. For one that can be trained in place, use `Run.state`."""
        return self._state

    @property
    def last_update(self) -> tuple[Tree, Tree, Tree] | None:
        """The parameters before and after this step, and its gradients; None before the first.

        A leaf that is not trained has None for a gradient, and each place of a tied array has
        its own share.
        """
        return read_only(self._position.last_update())

    def _resume_info(self) -> ResumeInfo:
        """What a run that starts from this step takes over."""
        info = self.inherited.merged(self._added)
        return info._replace(histories=(*info.histories, self.history))

    @functools.cached_property
    def _state(self) -> TrainState:
        stepper, carry, *_ = self._position
        ts = stepper.state(carry._replace(moments=read_only(carry.moments)))
        ps, st = read_only((ts.parameters, ts.states))
        return ts._with(parameters=ps, states=st, _resume_info=self._resume_info())

    def __repr__(self) -> str:
        return f"<RunRecord: {self.status} at step {self.step:,}>"


class PickledRun(NamedTuple):
    """What is left of a run that was pickled or copied."""

    state: TrainState
    history: dict[str, np.ndarray]
    status: str
