"""`scipy.optimize`. SciPy solves each problem, and `workbench.implicit` gives the derivative."""

from workbench.scipy._optimize import fitting, minima, scalar_roots, systems

__all__ = ["fitting", "minima", "scalar_roots", "systems"]
