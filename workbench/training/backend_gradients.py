"""Calls a backend's own `compute_gradients`, and checks what it returns."""

from __future__ import annotations

from typing import Any

import numpy as np

from workbench.core.errors import ArgumentTypeError
from workbench.core.trees import Tree
from workbench.derivatives.backends import Backend
from workbench.numpy._traced import Array
from workbench.optim.slots import FlatParameters
from workbench.optim.updates import gradient_leaves
from workbench.training.train_state import TrainState, copied
from workbench.transforms.calling import Function
from workbench.transforms.flat_tree import is_array


def backend_gradients(
    backend: Backend, objective: Function, data: Any, ts: TrainState, flat: FlatParameters
) -> tuple[list[list[Array]], Array, Tree, Tree]:
    """Give ``(gradients, loss, st, stats)``, as the result of `gradient_function` does."""
    method = f"{type(backend).__name__}.compute_gradients"
    match backend.compute_gradients(objective, data, ts):
        case (grads, loss, stats, TrainState() as new) if is_array(loss) and not np.ndim(loss):
            # The backend may keep what it returns, and fill it again in the next step.
            grads, loss, states, stats = copied((grads, loss, new.states, stats))
        case _:
            raise ArgumentTypeError(
                f"{method} did not return (grads, loss, stats, ts).",
                "Return those four, as wb.compute_gradients does, with one number for the loss.",
            )
    leaves = gradient_leaves(flat, grads)
    for place in (place for places in flat.places for place in places):
        if leaves[place] is None:
            raise ArgumentTypeError(
                f"{method} gave None for the gradient of {flat.name(place)}.",
                "Give an array. To leave a parameter as it is, use wb.optim.freeze_.",
            )
    return [[leaves[place] for place in places] for places in flat.places], loss, states, stats


def given_gradients(values: list[Array], fixed: list[Any], st: Tree, given: Any) -> tuple[Any, ...]:
    """The gradient function of a step that gets ``(gradients, loss)`` in place of its data."""
    return *given, None, None
