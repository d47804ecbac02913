"""The rules for `scipy.sparse`. The traced matrix itself is in `workbench.numpy._sparse`."""

from workbench.scipy._sparse import constructors, solvers  # noqa: F401
