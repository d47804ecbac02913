"""One train step, or its gradient and its update apart, for loops written by hand."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.core.boundary import boundary
from workbench.core.trees import Tree
from workbench.derivatives.backends import Backend
from workbench.numpy._traced import Array
from workbench.optim.in_place import Commit
from workbench.optim.slots import FlatParameters, Slot
from workbench.optim.updates import gradient_leaves, updated
from workbench.training.finite import diagnose, non_finite_error
from workbench.training.objective import (
    Layout,
    backend_gradients,
    call_on_batch,
    check_call,
    gradient_function,
    plain_loss,
)
from workbench.training.stepper import Stepper, StepResult
from workbench.training.train_state import TrainState, check_train_state, copied
from workbench.transforms.calling import Function
from workbench.transforms.flat_tree import is_mutable_array


def _with_values(ts: TrainState, flat: FlatParameters, values: Sequence[Array]) -> TrainState:
    """`ts` with new trained arrays, such that a step in place on the result leaves `ts`.

    An array that a step left as it was is copied. A frozen one may cost far more to copy than the
    step does, so that copy is shared by all the states that follow.
    """
    values, shared = list(values), set()
    for i, (old, slot) in enumerate(zip(flat.values, flat.slots, strict=True)):
        if values[i] is old and is_mutable_array(old):
            if i not in ts._shared:
                values[i] = old.copy("K")
            if i in ts._shared or slot.is_frozen:
                shared.add(i)
    return ts._with(parameters=flat.parameters(values), _shared=frozenset(shared))


def _writes_into(
    ts: TrainState, flat: FlatParameters, slots: Sequence[Slot], values: Sequence[Array], pure: str
) -> Commit:
    """The writes of one update into `ts`, from which `flat` was made."""
    commit = Commit(pure)
    commit.set_slots(flat, slots)
    if any(values[i] is not flat.values[i] for i in ts._shared):
        commit.set(ts, parameters=copied(flat.parameters(values)), _shared=frozenset())
    else:
        commit.set_parameters(flat, ts.parameters, values)
    commit.set(ts, step=ts.step + 1)
    return commit


@boundary
def compute_gradients(
    backend: Backend, objective: Function, data: Any, ts: TrainState
) -> tuple[Tree, Array, Tree, TrainState]:
    """Run the objective on one batch, and differentiate its loss in the parameters.

    Parameters
    ----------
    backend : Backend
        Such as ``wb.AutoReverse(compile=True)``. One with a method ``compute_gradients`` does
        the work itself; see `wb.Backend`.
    objective : callable
        ``objective(model, ps, st, data) -> (loss, st, stats)``.
    data : tree
        The batch. A data frame in it reaches the objective as a frame, or if the backend
        compiles, as an array.
    ts : TrainState

    Returns
    -------
    tuple
        ``(grads, loss, stats, ts)``, finite or not. That `ts` is a copy, with the new states.

    Examples
    --------
    >>> def objective(model, ps, st, target):
    ...     return np.sum((ps - target) ** 2), st, {}
    >>> ts = wb.TrainState(None, np.array([3.0]), {}, wb.optim.Descent(0.25))
    >>> wb.compute_gradients(wb.AutoReverse(), objective, 1.0, ts)[:2]
    (array([4.]), np.float64(4.0))
    """
    check_call(backend, objective, ts, "compute_gradients(backend, objective, data, ts)")
    flat = FlatParameters(ts.optimizer_state, ts.parameters)
    layout = Layout.of(flat)
    if backend._takes_over_training:
        gradients, loss, states, stats = backend_gradients(backend, objective, data, ts, flat)
    else:
        make = functools.partial(gradient_function, backend, model=ts.model, layout=layout)
        gradient = ts._cache.get("gradient", backend, objective, ts.model, layout, make)
        args = flat.values, flat.fixed(), ts.states
        loss_of = functools.partial(plain_loss, objective, ts.model, ts.parameters, ts.states)
        gradients, loss, states, stats = call_on_batch(backend, gradient, args, data, loss_of)
    new = ts._with(states=states, optimizer_state=flat.copy_of_state())
    return layout.tree(gradients), loss, stats, _with_values(new, flat, flat.values)


def _checked_update(ts: TrainState, grads: Tree) -> tuple[FlatParameters, list[Slot], list[Array]]:
    check_train_state(ts, "apply_gradients(ts, grads)")
    flat = FlatParameters(ts.optimizer_state, ts.parameters)
    gradients = gradient_leaves(flat, grads)
    with np.errstate(all="ignore"):  # What is not finite is reported, with its path.
        slots, values = updated(flat, gradients)
    at_places = [[gradients[place] for place in places] for places in flat.places]
    if problem := diagnose(None, flat, at_places, values, [slot.moments for slot in slots]):
        raise non_finite_error(problem, f"step {ts.step + 1}", ts, None)
    return flat, slots, values


@boundary
def apply_gradients(ts: TrainState, grads: Tree) -> TrainState:
    """Give the TrainState that follows from one update with `grads`.

    Parameters
    ----------
    ts : TrainState
        It is left as it was.
    grads : tree
        Of the structure of ``ts.parameters``, as from `compute_gradients`.

    Raises
    ------
    NonFiniteLossError
        If a gradient, or a new parameter or moment, is NaN or infinite.

    Examples
    --------
    >>> ts = wb.TrainState(None, np.array([3.0]), {}, wb.optim.Descent(0.25))
    >>> ts = wb.apply_gradients(ts, np.array([4.0]))
    >>> ts.parameters, ts.step
    (array([2.]), 1)
    """
    flat, slots, values = _checked_update(ts, grads)
    new = ts._with(optimizer_state=flat.state(slots), step=ts.step + 1)
    return _with_values(new, flat, values)


@boundary
def apply_gradients_(ts: TrainState, grads: Tree) -> TrainState:
    """Like `apply_gradients`, but change `ts` and the arrays of its parameters, and return it.

    Examples
    --------
    >>> w = np.array([3.0])
    >>> _ = wb.apply_gradients_(wb.TrainState(None, w, {}, wb.optim.Descent(0.25)), np.ones(1))
    >>> w
    array([2.75])
    """
    _writes_into(ts, *_checked_update(ts, grads), "apply_gradients").run()
    return ts


def _checked_step(
    backend: Backend, objective: Function, data: Any, ts: TrainState
) -> tuple[Stepper, StepResult]:
    check_call(backend, objective, ts, "single_train_step(backend, objective, data, ts)")
    stepper = Stepper(backend, objective, ts)
    result = stepper.advance(stepper.start, data)
    if result.problem:
        raise non_finite_error(result.problem, f"step {ts.step + 1}", ts, data)
    return stepper, result


@boundary
def single_train_step(
    backend: Backend, objective: Function, data: Any, ts: TrainState
) -> tuple[Tree, Array, Tree, TrainState]:
    """Compute the gradients on one batch and apply them.

    A compiled backend does both in one plan, which is kept in `ts` and those that follow from it.

    Parameters
    ----------
    backend, objective, data, ts
        As for `compute_gradients`. `ts` is left as it was.

    Returns
    -------
    tuple
        ``(grads, loss, stats, ts)``. The first three are those from before the update.

    Raises
    ------
    NonFiniteLossError
        If the loss, a gradient, or a new parameter, moment or state is NaN or infinite.

    Examples
    --------
    >>> def objective(model, ps, st, target):
    ...     return np.sum((ps - target) ** 2), st, {}
    >>> ts = wb.TrainState(None, np.array([3.0]), {}, wb.optim.Descent(0.25))
    >>> grads, loss, stats, ts = wb.single_train_step(wb.AutoReverse(), objective, 1.0, ts)
    >>> ts.parameters, ts.step
    (array([2.]), 1)
    """
    stepper, (carry, gradients, loss, stats, _, cells) = _checked_step(backend, objective, data, ts)
    new = _with_values(stepper.state(carry), stepper.flat, stepper.values(carry.values))
    commit = Commit("single_train_step")
    commit.set_cells(cells)
    commit.run()
    return stepper.gradient_tree(gradients), loss, stats, new


@boundary
def single_train_step_(
    backend: Backend, objective: Function, data: Any, ts: TrainState
) -> tuple[Tree, Array, Tree, TrainState]:
    """Like `single_train_step`, but change `ts` and the arrays of its parameters.

    An error or an interrupt leaves either all of the step or none of it.

    Examples
    --------
    >>> def objective(model, ps, st, target):
    ...     return np.sum((ps - target) ** 2), st, {}
    >>> w = np.array([3.0])
    >>> ts = wb.TrainState(None, w, {}, wb.optim.Descent(0.25))
    >>> _ = wb.single_train_step_(wb.AutoReverse(), objective, 1.0, ts)
    >>> w, ts.step
    (array([2.]), 1)
    """
    stepper, (carry, gradients, loss, stats, _, cells) = _checked_step(backend, objective, data, ts)
    slots, values = stepper.slots(carry), stepper.values(carry.values)
    commit = _writes_into(ts, stepper.flat, slots, values, "single_train_step")
    commit.set(ts, states=carry.states)
    commit.set_cells(cells)
    commit.run()
    return stepper.gradient_tree(gradients), loss, stats, ts
