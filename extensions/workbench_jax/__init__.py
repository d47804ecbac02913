"""JAX as a backend of Workbench."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.experimental
import numpy as np

from workbench.extend import Graph, GraphBackend, Transformation
from workbench_jax.library import Jax
from workbench_jax.loops import within_limits
from workbench_replay import Program, run

__all__ = ["AutoJax"]

_JAX = Jax()
# Equal programs share one compilation, so a training loop compiles once for each batch shape.
_compiled = jax.jit(lambda program, limits, *arrays: run(program, *arrays), static_argnums=(0, 1))
_enable_x64: Any = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64


@dataclass(frozen=True)
class AutoJax(GraphBackend):
    """Differentiates a NumPy function with JAX's AD, in the dtypes that NumPy would use.

    It needs the extra ``jax``. The function is called once, in NumPy, and JAX replays its
    operators. A derivative through a custom rule, a hook or `wb.elementwise` raises.

    Examples
    --------
    >>> wb.gradient(lambda x: np.sum(x**3), np.array([1.0, 2.0]), backend=wb.AutoJax())
    (array([ 3., 12.]),)
    """

    def compute(
        self, graph: Graph, steps: tuple[Transformation, ...], arrays: Sequence[Any]
    ) -> Any:
        program = Program(_JAX, graph, steps)
        constants = [var.constant for var in program.constants]
        # These settings hold for this thread alone, and until the block ends.
        with (
            _enable_x64(True),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
            jax.default_matmul_precision("highest"),
        ):
            try:
                return within_limits(
                    program.loop_keys,
                    lambda limits: np.asarray(_compiled(program, limits, constants, list(arrays))),
                )
            finally:
                program.release()
