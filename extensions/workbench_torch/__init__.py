"""PyTorch as a backend of Workbench."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from workbench.extend import Graph, GraphBackend, Transformation
from workbench_replay import Program, run
from workbench_torch.library import Torch

__all__ = ["AutoTorch"]

_TORCH = Torch()


@dataclass(frozen=True)
class AutoTorch(GraphBackend):
    """Differentiates a NumPy function with PyTorch's AD, in the dtypes that NumPy would use.

    It needs the extra ``torch``. The function is called once, in NumPy, and PyTorch replays its
    operators. A derivative through a custom rule, a hook or `wb.elementwise` raises.

    Examples
    --------
    >>> wb.gradient(lambda x: np.sum(x**3), np.array([1.0, 2.0]), backend=wb.AutoTorch())
    (array([ 3., 12.]),)
    """

    def compute(
        self, graph: Graph, steps: tuple[Transformation, ...], arrays: Sequence[Any]
    ) -> Any:
        program = Program(_TORCH, graph, steps)
        constants = [var.constant for var in program.constants]
        # These settings hold for this thread alone, and until the block ends.
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            tensors = [[_TORCH.array(x) for x in group] for group in (constants, arrays)]
            return run(program, *tensors).detach().numpy()
