"""The stand-ins for the classes of `scipy.interpolate`.

Each is a subclass of SciPy's, which does all the work until it meets a traced value.
"""

from workbench.scipy._interpolate import cubic, grid, piecewise

__all__ = ["cubic", "grid", "piecewise"]
