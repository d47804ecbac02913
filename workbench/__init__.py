"""A notebook-first workbench for differentiable programming in NumPy."""

from importlib import import_module as _import_module
from typing import Any as _Any

import workbench.numpy  # noqa: F401
from workbench import nn, optim, random
from workbench.ad.jacobians import jacfwd, jacrev
from workbench.ad.record import record
from workbench.ad.tape import Tape
from workbench.ad.transforms import grad, jvp, stop_gradient, value_and_grad, vjp
from workbench.ad.vmap import vmap
from workbench.ad.cond import cond
from workbench.ad.scan import scan
from workbench.compiler.jit import jit
from workbench.core.config import config
from workbench.core.errors import WorkbenchError
from workbench.core.trees import Const, tree_leaves, tree_map
from workbench.derivatives.backends import AutoReverse, Backend
from workbench.training import (
    NonFiniteLossError,
    Run,
    TrainState,
    adjust,
    adjust_,
    apply_gradients,
    apply_gradients_,
    batches,
    compute_gradients,
    every,
    fit,
    single_train_step,
    single_train_step_,
)


def __getattr__(name: str) -> _Any:
    # The views load Jupyter and Matplotlib, so they wait until they are asked for.
    if name == "viz":
        return _import_module("workbench.viz")
    raise AttributeError(f"module 'workbench' has no attribute {name!r}")
