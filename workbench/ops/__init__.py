"""The operator library: one file for each family, one declaration for each operator."""

from workbench.ops import elementwise, index, linalg, maths, reduce, shape

__all__ = ["elementwise", "index", "linalg", "maths", "reduce", "shape"]
