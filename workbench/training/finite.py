"""Keeps a NaN or an inf from becoming part of a TrainState."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from workbench.ad.leaves import is_array
from workbench.compiler.devices import off_gpu
from workbench.core.errors import WorkbenchError
from workbench.core.interpreter import peek
from workbench.numpy._convert import unbox
from workbench.numpy._traced import Array
from workbench.optim.slots import Pairing

if TYPE_CHECKING:
    from workbench.training.train_state import TrainState

_AT_ZERO = "Look for a sqrt, log, power or division at 0, also on the unused side of np.where."


class NonFiniteLossError(WorkbenchError, ValueError, FloatingPointError):
    """A loss, a gradient or an updated parameter is NaN or infinite, so the step was not taken.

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
    The loss is nan at epoch 0, item 1 (step 1). [0.5] nan
    """

    state: TrainState
    data: Any = None
    run: Any = None


def screen(arrays: Iterable[Array]) -> Array:
    """One number that is finite only if all the arrays are. It costs one pass over them.

    A sum can also overflow, so `diagnose` has the last word.
    """
    return sum(map(np.sum, arrays))


def _first_bad(leaf: Any) -> Any:
    """The first entry that is not finite, or None. Staged values have no numbers to check."""
    known = peek(unbox(off_gpu(leaf))) if is_array(leaf) else None
    if known is None or np.all(good := np.isfinite(known)):
        return None
    return np.ravel(known)[np.argmin(good)]


def diagnose(
    loss: Array, pairing: Pairing, gradients: Sequence[Sequence[Array]], values: Sequence[Array]
) -> tuple[str, str] | None:
    """What is not finite in a step, and the likely fix.

    For each parameter, `gradients` has those at its places and `values` its new value. A frozen
    parameter is passed over, since its gradient is not used.
    """
    if (found := _first_bad(loss)) is not None:
        return (
            f"The loss is {found}",
            "Look for NaN or inf in the batch, or lower the learning rate.",
        )
    moving = [i for i, slot in enumerate(pairing.slots) if not slot.is_frozen]
    for i in moving:
        for place, gradient in zip(pairing.places[i], gradients[i], strict=True):
            if (found := _first_bad(gradient)) is not None:
                return f"The gradient of {pairing.name(place)} holds {found}", _AT_ZERO
    for i in moving:
        if (found := _first_bad(values[i])) is not None:
            name = pairing.name(pairing.places[i][0])
            return f"The update would put {found} into {name}", "Lower the learning rate."
    return None


def refusal(fault: tuple[str, str], where: str, state: TrainState, data: Any) -> NonFiniteLossError:
    what, fix = fault
    error = NonFiniteLossError(
        f"{what} at {where}.",
        f"{fix}\nThe step was not taken: this error's .state is the last good TrainState, and "
        "its .data is the batch.",
    )
    error.state, error.data = state, data
    return error
