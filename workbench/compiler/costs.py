"""Rough costs of steps, in nanoseconds on one core. They guide planning, from shapes alone."""

from __future__ import annotations

import math

from workbench.compiler.program import Step
from workbench.core import dialect

_PER_STEP = 15.0
#: For each byte of a cheap map's result, of any other map's, and of a product's terms.
_ARITHMETIC, _FUNCTION, _MULTIPLY_ADD = 0.025, 0.25, 0.009
_OTHER = 2.0  # for each element
_COSTLY = {*dialect.FUNCTIONS, "floor_divide", "remainder", "power"} - {"T", "abs", "copysign"}


def is_cheap(step: Step) -> bool:
    """Whether a map or fold is no more than arithmetic and choices."""
    term = step.scalar.term(step.views[-1].dtype)
    return term is not None and dialect.called(term).isdisjoint(_COSTLY)


def cost(step: Step) -> float:
    if step.routine:
        return _PER_STEP + step.shape[0] * step.routine.cost
    if step.kind in ("map", "fold"):
        each = _ARITHMETIC if is_cheap(step) else _FUNCTION
    elif step.kind in ("product", "blas"):
        each = _MULTIPLY_ADD
    else:
        return _PER_STEP + _OTHER * max(view.size for view in step.views)
    return _PER_STEP + each * math.prod(step.shape) * step.views[-1].dtype.itemsize
