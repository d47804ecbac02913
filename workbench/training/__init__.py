"""Training: the state of a run, one step of it, and the loop."""

from workbench.training.batching import batches
from workbench.training.callbacks import every
from workbench.training.checkpoints.model_state import load_state_, state
from workbench.training.checkpoints.periodic import Checkpoint
from workbench.training.checkpoints.saving import load, load_history, save
from workbench.training.early_stopping import EarlyStopping
from workbench.training.finite import NonFiniteLossError
from workbench.training.fitting import fit
from workbench.training.run import Callback, Run, runs
from workbench.training.steps import (
    apply_gradients,
    apply_gradients_,
    compute_gradients,
    single_train_step,
    single_train_step_,
)
from workbench.training.train_state import TrainState, adjust, adjust_
from workbench.training.validation import Validation

__all__ = [
    "Callback",
    "Checkpoint",
    "EarlyStopping",
    "NonFiniteLossError",
    "Run",
    "TrainState",
    "Validation",
    "adjust",
    "adjust_",
    "apply_gradients",
    "apply_gradients_",
    "batches",
    "compute_gradients",
    "every",
    "fit",
    "load",
    "load_history",
    "load_state_",
    "runs",
    "save",
    "single_train_step",
    "single_train_step_",
    "state",
]
