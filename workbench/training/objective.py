"""Differentiates an objective, or has the backend do so, and checks what either returns."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from workbench.compiler.devices import numbers_off_gpu, off_gpu
from workbench.core.errors import (
    ArgumentTypeError,
    ConcreteValueError,
    IndexingError,
    NonScalarError,
    add_fix,
    warn,
)
from workbench.core.interpreter import name_of
from workbench.core.trees import Structure, Tree, flatten
from workbench.core.values import describe, is_complex
from workbench.derivatives.backends import Backend
from workbench.numpy._convert import unbox
from workbench.numpy._traced import Array
from workbench.optim.calling import definition_of
from workbench.optim.slots import FlatParameters
from workbench.optim.updates import gradient_leaves
from workbench.training.batch_data import check_frames, for_compiling, with_traceable_floats
from workbench.training.train_state import TrainState, check_train_state, copied
from workbench.transforms.calling import Function, call
from workbench.transforms.derived import without_derived
from workbench.transforms.flat_tree import is_array

_CONTRACT = "objective(model, ps, st, data) returns (loss, st, stats); stats may be {}."


class Layout(NamedTuple):
    """Where the trained arrays are in the tree of parameters."""

    structure: Structure
    #: For each trained array, its places among the leaves; a tied one has several.
    places: tuple[tuple[int, ...], ...]
    #: The places of the leaves that are not trained.
    fixed: tuple[int, ...]

    @classmethod
    def of(cls, flat: FlatParameters) -> Layout:
        fixed = (place for place, slot in enumerate(flat.entries) if slot is None)
        return cls(flat.structure, tuple(map(tuple, flat.places)), tuple(fixed))

    def tree(self, trained: Sequence[Sequence[Array]], fixed: Sequence[Any] | None = None) -> Tree:
        """The tree with these at the places of each trained array, and else `fixed` or None."""
        leaves: list[Any] = [None] * self.structure.num_leaves
        for places, parts in zip((*self.places, self.fixed), (*trained, fixed or ()), strict=True):
            for place, part in zip(places, parts, strict=False):
                leaves[place] = part
        return self.structure.unflatten(leaves)


def check_call(backend: Any, objective: Any, ts: Any, call: str) -> None:
    if not isinstance(backend, Backend):
        found = f"the class {backend.__name__}" if isinstance(backend, type) else name_of(backend)
        raise ArgumentTypeError(
            f"The backend is {found}.",
            f"Call wb.{call}, with a backend such as wb.AutoReverse(compile=True).",
        )
    if not backend._takes_over_training:
        backend._check()
    if not callable(objective):
        raise ArgumentTypeError(
            f"The objective is a {type(objective).__name__}, not a function.",
            f"Call wb.{call}, where {_CONTRACT}",
        )
    check_train_state(ts, call)


def call_objective(objective: Function, *args: Any) -> tuple[Array, Tree, Tree]:
    name = name_of(objective)
    try:
        result = call(objective, args, {})
    except TypeError:
        _check_signature(objective, args)
        raise
    if not isinstance(result, tuple | list) or len(result) != 3:
        found = f"{len(result)} values" if isinstance(result, tuple | list) else "one value"
        raise ArgumentTypeError(
            f"The objective {name} returned {found}, but must return three.",
            f"An {_CONTRACT}",
            definition_of(objective),
        )
    loss, states, stats = result
    check_loss(loss, objective, "objective", f"An {_CONTRACT}")
    _warn_if_swapped(objective, args[2], states, stats)
    return loss, states, stats


def check_loss(loss: Any, function: Function, role: str, contract: str) -> None:
    if not is_array(loss) or np.shape(loss) or unbox(loss).dtype == bool:
        found = describe(unbox(loss)) if is_array(loss) else f"a {type(loss).__name__}"
        raise NonScalarError(
            f"The loss must be a scalar, but the {role} {name_of(function)} returned {found} "
            "for it.",
            f"Reduce it with np.mean or np.sum. {contract}",
            definition_of(function),
        )
    if is_complex(unbox(loss)):
        raise NonScalarError(
            f"The loss must be real, but the {role} {name_of(function)} returned "
            f"{describe(unbox(loss))} for it.",
            "Take its real part, or write np.abs(z) ** 2 for a square.",
            definition_of(function),
        )


def _warn_if_swapped(objective: Function, given: Tree, states: Tree, stats: Tree) -> None:
    """Warn if the states and the stats seem swapped. It is no error, as states may change."""
    structure = flatten(given)[1]
    if structure.num_children and flatten(states)[1] != structure == flatten(stats)[1]:
        warn(
            f"The objective {name_of(objective)} seems to return (loss, stats, st): its third "
            f"result has the structure of the states, and its second has not. An {_CONTRACT}"
        )


def _check_signature(objective: Function, args: Sequence[Any]) -> None:
    try:
        signature = inspect.signature(objective)
    except (TypeError, ValueError):
        return
    try:
        signature.bind(*args)
    except TypeError:
        raise ArgumentTypeError(
            f"The objective {name_of(objective)}{signature} does not take four arguments.",
            f"An {_CONTRACT}",
            definition_of(objective),
        ) from None


def gradient_function(
    backend: Backend, objective: Function, model: Any, layout: Layout
) -> Function:
    """Make ``(values, fixed, st, data) -> (gradients, loss, st, stats)``.

    `values` lists the trained arrays. `gradients` has a list for each, with an entry for each of
    its places.
    """

    # As the arguments of a partial, jit's guards cover both, even a model that cannot be called.
    checked = functools.partial(call_objective, objective, model)

    def loss_of(trained: list[list[Array]], fixed: list[Any], st: Tree, data: Any) -> Any:
        # An objective that writes into its states must not change the last whole step.
        ps, st = without_derived(layout.tree(trained, fixed), layout.fixed), copied(st)
        loss, st, stats = checked(ps, st, data)
        return loss, (st, stats)

    loss_of.__name__ = name_of(objective)
    differentiated = backend._value_and_grad(loss_of)

    def gradient(values: list[Array], fixed: list[Any], st: Tree, data: Any) -> tuple[Any, ...]:
        pairs = zip(values, layout.places, strict=True)
        trained = [[value] * len(places) for value, places in pairs]
        (loss, (st, stats)), gradients = differentiated(trained, fixed, st, data)
        if not backend.compile:  # They may hold the batch, which a loader may fill again.
            st, stats = copied((st, stats))
        return gradients, loss, st, stats

    gradient.__name__ = name_of(objective)
    return gradient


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


def plain_loss(objective: Function, model: Any, ps: Tree, st: Tree, data: Any) -> Array:
    """The objective's loss with no transform, on copies of the parameters and states."""
    return call_objective(objective, model, *copied(off_gpu((ps, st))), data)[0]


def call_on_batch(
    backend: Backend, function: Function, args: Sequence[Any], data: Any, loss_of: Function
) -> Any:
    """Call a function from a `StepCache` on `args` and a batch, converted as the backend needs.

    `loss_of` gives the `plain_loss` for a batch. From a GPU, single numbers such as the loss
    come to the host, and arrays stay.
    """
    if not backend.compile:
        return function(*args, with_traceable_floats(data))
    batch, has_frames = for_compiling(data)
    try:
        results = _call_explained(function, *args, batch)
    except (IndexError, AttributeError) as error:
        if has_frames:
            error.add_note(
                "A compiled step gets each data frame as a plain array. To pick columns by name, "
                "pass a dict of them, or train with backend=AutoReverse()."
            )
        raise
    if has_frames:
        check_frames(function, loss_of, data)
    return results


def _call_explained(compiled: Function, *args: Any) -> Any:
    """Add to the errors of a jitted function what the user needs to know."""
    try:
        return numbers_off_gpu(compiled(*args))
    except ConcreteValueError as error:
        add_fix(error, "Or train without compiling, with backend=AutoReverse().")
        raise
    except IndexingError as error:
        failure = error
    # Code that sees the numbers can say more, such as that the index was a class label.
    compiled.__wrapped__(*off_gpu(args))  # type: ignore[attr-defined]
    raise failure
