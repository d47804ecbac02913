"""Keeps a NaN or an inf from becoming part of a TrainState."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench import optim
from workbench.compiler.devices import off_gpu
from workbench.core.errors import WorkbenchError
from workbench.core.interpreter import peek
from workbench.core.trees import Tree, flatten, paths
from workbench.numpy._convert import unbox
from workbench.numpy._traced import Array, Traced
from workbench.optim.applying import Recipe
from workbench.optim.calling import Moments
from workbench.optim.rule import is_built_in
from workbench.optim.slots import FlatParameters, Slot
from workbench.training.train_state import TrainState
from workbench.transforms.flat_tree import is_array, is_on_gpu

_AT_ZERO = "Look for a sqrt, log, power or division at 0, or an exp that overflows."


class NonFiniteLossError(WorkbenchError, ValueError, FloatingPointError):
    """A step was not taken, since a loss, gradient, parameter, moment or state was not finite.

    Attributes
    ----------
    state : TrainState
        The last good state.
    data : object
        The batch of the step that failed.
    run : Run or None
        The run with its history so far, if the step was made by `fit`.

    Examples
    --------
    >>> ts = wb.TrainState(None, np.ones(1), {}, wb.optim.Descent(0.5))
    >>> def objective(model, ps, st, data):
    ...     return np.sum(ps * data), st, {}
    >>> try:
    ...     wb.fit(objective, ts, [1.0, np.nan])
    ... except wb.NonFiniteLossError as error:
    ...     print(str(error).splitlines()[0], error.state.parameters, error.data)
    The loss is nan at epoch 0, item 1 (step 2). [0.5] nan
    """

    state: TrainState
    data: Any = None
    run: Any = None


#: With these rules, a NaN or an inf in the gradient always reaches the parameter. So does one in a
#: moment, but for the listed ones, which the step is divided by. That spares passes over arrays.
_MOMENTS_TO_CHECK: dict[type, tuple[int, ...]] = {
    **dict.fromkeys((optim.Descent, optim.Momentum, optim.Nesterov), ()),
    **dict.fromkeys((optim.ClipNorm, optim.WeightDecay), ()),
    **dict.fromkeys((optim.RMSProp, optim.AdaGrad), (0,)),
    **dict.fromkeys((optim.Adam, optim.AdamW), (1,)),
}


def arrays_to_check(
    recipe: Recipe, gradients: Sequence[Array], value: Array, moments: Moments
) -> list[Array]:
    """Arrays that are all finite only if one parameter's gradients and its new arrays are."""
    if not all(link.kind in _MOMENTS_TO_CHECK for link in recipe):
        return [*gradients, value, *filter(_is_floating, moments)]
    start = 0
    for link in recipe:  # Added to its parameter, a moment needs no sum of its own.
        value = sum((moments[start + i] for i in _MOMENTS_TO_CHECK[link.kind]), value)
        start += link.n_moments
    return [value]


def _is_floating(leaf: Any) -> bool:
    is_ours = isinstance(leaf, np.ndarray | np.generic | Traced) or is_on_gpu(leaf)
    return leaf.dtype.kind in "fc" if is_ours else isinstance(leaf, float | complex)


def floats_in(states: Tree) -> dict[str, Array]:
    """The floating states by their paths. A later write into a traced one does not show here."""
    leaves, structure = flatten(states, exact=True)
    if not any(map(_is_floating, leaves)):
        return {}
    return {
        path: Traced(leaf.value) if type(leaf) is Traced else leaf
        for path, leaf in zip(paths(structure, "st"), leaves, strict=True)
        if _is_floating(leaf)
    }


def changed_states(before: dict[str, Array], after: dict[str, Array]) -> dict[str, Array]:
    """The states that a step changed, with 0 for each entry that was not finite before it.

    Such an entry is intended, like the -inf in a mask or a best loss that starts at inf.
    """
    changed = {}
    for path, new in after.items():
        if (old := before.get(path)) is None or old is new:
            continue
        if type(old) is type(new) is Traced and old.value is new.value:
            continue
        was_finite = np.isfinite(old)
        fits = np.shape(old) == np.shape(new)
        changed[path] = np.where(was_finite if fits else np.all(was_finite), new, 0)
    return changed


def diagnose_states(before: Tree, after: Tree, whose: str = "") -> tuple[str, str] | None:
    """Like `diagnose`, for a state that was finite before the step."""
    new = off_gpu(floats_in(after))
    suspects = {path: leaf for path, leaf in new.items() if _first_non_finite(leaf) is not None}
    if not suspects:
        return None
    for path, leaf in changed_states(off_gpu(floats_in(before)), suspects).items():
        if (found := _first_non_finite(leaf)) is not None:
            return (
                f"The step would put {found} into {path}{whose}",
                "Look for NaN, inf or very large numbers in the batch.",
            )
    return None


def _first_non_finite(leaf: Any) -> Any:
    """The first entry that is not finite, or None. Staged values have no numbers to check."""
    known = off_gpu(leaf) if is_array(leaf) else None
    if known is not None and not isinstance(known, np.ndarray | np.generic):
        known = peek(unbox(known))
    if known is None or np.all(good := np.isfinite(known)):
        return None
    return np.ravel(known)[np.argmin(good)]


def _or_the_rule(fix: str, slot: Slot) -> str:
    """The usual fix, unless a rule of the user's may be at fault."""
    for kind in map(type, slot.rule._links()):
        if not is_built_in(kind):
            return f"{_AT_ZERO[:-1]}, in {kind.__name__}.update. Or lower the learning rate."
    return fix


def diagnose(
    loss: Array,
    flat: FlatParameters,
    gradients: Sequence[Sequence[Array]],
    values: Sequence[Array],
    moments: Sequence[Moments],
) -> tuple[str, str] | None:
    """What is not finite in a step, and the likely fix.

    For each parameter, `gradients` has those at its places, and `values` and `moments` its new
    ones. A frozen parameter is skipped, since its gradient is not used.
    """
    if (found := _first_non_finite(loss)) is not None:
        return (
            f"The loss is {found}",
            "Look for NaN or inf in the batch, or lower the learning rate.",
        )
    unfrozen = [i for i, slot in enumerate(flat.slots) if not slot.is_frozen]
    for i in unfrozen:
        for place, gradient in zip(flat.places[i], gradients[i], strict=True):
            if (found := _first_non_finite(gradient)) is not None:
                return f"The gradient of {flat.name(place)} holds {found}", _AT_ZERO
    for i in unfrozen:
        if (found := _first_non_finite(values[i])) is not None:
            name = flat.name(flat.places[i][0])
            fix = "Lower the learning rate."
            return f"The update would put {found} into {name}", _or_the_rule(fix, flat.slots[i])
    for i in unfrozen:
        for k, moment in enumerate(moments[i]):
            if (found := _first_non_finite(moment)) is not None:
                name = flat.name(flat.places[i][0], "optimizer_state")
                fix = (
                    "The gradient is too large for its dtype. Scale the data, or clip it, as with "
                    "wb.optim.Chain(wb.optim.ClipNorm(1.0), rule)."
                )
                what = f"The update would put {found} into {name}.moments[{k}]"
                return what, _or_the_rule(fix, flat.slots[i])
    return None


def non_finite_error(
    problem: tuple[str, str], where: str, state: TrainState, data: Any
) -> NonFiniteLossError:
    what, fix = problem
    error = NonFiniteLossError(
        f"{what} at {where}.",
        f"{fix}\nThe step was not taken: this error's .state is the last good TrainState, and "
        "its .data is the batch.",
    )
    error.state, error.data = state, data
    return error
