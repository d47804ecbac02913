"""Finds the compiled train step of a run of `fit`, and arguments with which to show it."""

from __future__ import annotations

from typing import Any

from workbench.compiler.jit import Jitted
from workbench.core.errors import ArgumentTypeError, ArgumentValueError
from workbench.training.batch_data import for_compiling
from workbench.training.run import Run

NOTE = (
    "One train step: the objective, its gradient, and the optimiser's update with its check for "
    "NaN. `settings` holds the learning rate and the like, so that changing them needs no trace."
)


def train_step(
    run: Run, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Jitted, tuple[Any, ...], dict[str, str]]:
    """The jitted step, its arguments as of the run's last step, and better names for those."""
    stepper, carry, *_ = run._position
    if not stepper.backend.compile or stepper.backend._takes_over_training:
        raise ArgumentValueError(
            "This run has no compiled step: it was loaded, made by wb.train, or its backend does "
            "not compile the objective.",
            "Call wb.fit with its default backend, wb.AutoReverse(compile=True).",
        )
    if kwargs or len(args) > 1:
        raise ArgumentTypeError(
            "compiled takes a run and at most one batch.", "Write wb.viz.compiled(run, (x, y))."
        )
    if not (batches := args or run._first_batch):
        raise ArgumentValueError(
            "This run has kept no batch, since it has not met one yet, or its first was too large.",
            "Pass one, as in wb.viz.compiled(run, batch).",
        )
    step: Any = stepper.step
    return step, (*stepper.arguments(carry), for_compiling(*batches)[0]), stepper.argument_names()
