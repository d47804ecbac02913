"""A notebook-first workbench for differentiable programming in NumPy."""

import workbench.numpy  # noqa: F401
from workbench import random
from workbench.ad.jacobians import jacfwd, jacrev
from workbench.ad.record import record
from workbench.ad.tape import Tape
from workbench.ad.transforms import grad, jvp, stop_gradient, value_and_grad, vjp
from workbench.ad.vmap import vmap
from workbench.core.config import config
from workbench.core.errors import WorkbenchError
from workbench.core.trees import Const, tree_leaves, tree_map
from workbench.derivatives.backends import AutoReverse, Backend
