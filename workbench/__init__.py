"""A notebook-first workbench for differentiable programming in NumPy."""

from contextlib import suppress as _suppress
from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

import workbench.numpy  # noqa: F401
from workbench import extend, nn, optim, random
from workbench import notebook as _notebook
from workbench.compiler.devices import to_device, to_numpy
from workbench.compiler.jit import jit
from workbench.compiler.user_operator import elementwise
from workbench.core import plugins as _plugins
from workbench.core import source as _source
from workbench.core.config import config
from workbench.core.errors import WorkbenchError
from workbench.core.trees import Const, tree, tree_leaves, tree_map
from workbench.debugging.explain_nan import explain_nan
from workbench.debugging.record import record
from workbench.debugging.rows import Tape
from workbench.debugging.which import which
from workbench.derivatives.backends import Backend
from workbench.derivatives.built_in import AutoFiniteDiff, AutoForward, AutoReverse, SecondOrder
from workbench.derivatives.check import check_grads
from workbench.derivatives.compare import compare_backends
from workbench.derivatives.eager_update import eager_update
from workbench.derivatives.first_order import (
    derivative,
    gradient,
    jacobian,
    withgradient,
    withjacobian,
)
from workbench.derivatives.params import Grads, Param, Params
from workbench.derivatives.products import (
    pullback_function,
    pushforward_function,
    value_and_pullback_function,
    value_and_pushforward_function,
)
from workbench.derivatives.second_order import diaghessian, hessian, hessian_reverse, hvp
from workbench.derivatives.shadows import Duplicated
from workbench.training.batching import batches
from workbench.training.callbacks import every
from workbench.training.checkpoints.callback import Checkpoint
from workbench.training.checkpoints.model_state import load_state_, state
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
from workbench.training.train import train
from workbench.training.train_state import TrainState, adjust, adjust_
from workbench.training.validation import Validation
from workbench.transforms.callback import callback
from workbench.transforms.checkpoint import checkpointed
from workbench.transforms.cond import cond
from workbench.transforms.custom import custom_jvp, custom_vjp
from workbench.transforms.grad import grad, jvp, stop_gradient, value_and_grad, vjp
from workbench.transforms.hook import hook
from workbench.transforms.jacobians import jacfwd, jacrev
from workbench.transforms.ravel import ravel
from workbench.transforms.scan import scan
from workbench.transforms.vmap import vmap
from workbench.transforms.while_loop import while_loop

if _TYPE_CHECKING:
    from workbench.derivatives.sparse.functions import sparse_hessian, sparse_jacobian, sparsity
    from workbench.export.module import to_source
    from workbench.implicit.custom import custom_root
    from workbench.series.laplacian import laplacian
    from workbench.series.taylor import taylor

#: The functions whose modules load on first use, so that the import stays quick.
_DEFERRED = {
    "custom_root": "implicit.custom",
    "laplacian": "series.laplacian",
    "sparse_hessian": "derivatives.sparse.functions",
    "sparse_jacobian": "derivatives.sparse.functions",
    "sparsity": "derivatives.sparse.functions",
    "taylor": "series.taylor",
    "to_source": "export.module",
}

__all__ = [
    "AutoFiniteDiff",
    "AutoForward",
    "AutoReverse",
    "Backend",
    "Callback",
    "Checkpoint",
    "Const",
    "Duplicated",
    "EarlyStopping",
    "Grads",
    "NonFiniteLossError",
    "Param",
    "Params",
    "Run",
    "SecondOrder",
    "Tape",
    "TrainState",
    "Validation",
    "WorkbenchError",
    "adjust",
    "adjust_",
    "apply_gradients",
    "apply_gradients_",
    "batches",
    "callback",
    "check_grads",
    "checkpointed",
    "compare_backends",
    "compute_gradients",
    "cond",
    "config",
    "custom_jvp",
    "custom_root",
    "custom_vjp",
    "derivative",
    "diaghessian",
    "eager_update",
    "elementwise",
    "every",
    "explain_nan",
    "extend",
    "fit",
    "grad",
    "gradient",
    "hessian",
    "hessian_reverse",
    "hook",
    "hvp",
    "jacfwd",
    "jacobian",
    "jacrev",
    "jit",
    "jvp",
    "laplacian",
    "load",
    "load_history",
    "load_state_",
    "nn",
    "optim",
    "pullback_function",
    "pushforward_function",
    "random",
    "ravel",
    "record",
    "runs",
    "save",
    "scan",
    "single_train_step",
    "single_train_step_",
    "sparse_hessian",
    "sparse_jacobian",
    "sparsity",
    "state",
    "stop_gradient",
    "taylor",
    "to_device",
    "to_numpy",
    "to_source",
    "train",
    "tree",
    "tree_leaves",
    "tree_map",
    "value_and_grad",
    "value_and_pullback_function",
    "value_and_pushforward_function",
    "vjp",
    "vmap",
    "which",
    "while_loop",
    "withgradient",
    "withjacobian",
]

_source.file_namers.append(_notebook.cell_name)
_notebook.show_notes_of_errors()


def __getattr__(name: str) -> _Any:
    # These load Jupyter, Matplotlib and SciPy's modules, so they wait until they are asked for.
    if name in ("viz", "scipy"):
        return _import_module(f"workbench.{name}")
    if name in _DEFERRED:
        module = _import_module(f"workbench.{_DEFERRED[name]}")
        return globals().setdefault(name, getattr(module, name))
    if name == "__version__":  # A tree that was never installed has none.
        with _suppress(ImportError):
            return _import_module("importlib.metadata").version("ad-workbench")
    globals()[name] = extension = _plugins.load(name)
    return extension


def __dir__() -> list[str]:
    return sorted({*globals(), *_DEFERRED})


def load_ipython_extension(ipython: _Any) -> None:
    """What ``%load_ext workbench`` calls. It adds a magic for each view, such as ``%tape f(x)``."""
    ipython.register_magics(_import_module("workbench.viz._magics").ViewMagics)
