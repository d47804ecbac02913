"""Training: the state of a run, one step of it, and the loop."""

from workbench.training.batching import batches
from workbench.training.callbacks import every
from workbench.training.finite import NonFiniteLossError
from workbench.training.fitting import fit
from workbench.training.run import Run
from workbench.training.steps import (
    apply_gradients,
    apply_gradients_,
    compute_gradients,
    single_train_step,
    single_train_step_,
)
from workbench.training.train_state import TrainState, adjust, adjust_

__all__ = [
    "NonFiniteLossError",
    "Run",
    "TrainState",
    "adjust",
    "adjust_",
    "apply_gradients",
    "apply_gradients_",
    "batches",
    "compute_gradients",
    "every",
    "fit",
    "single_train_step",
    "single_train_step_",
]
