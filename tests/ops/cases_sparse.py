"""The operators on sparse matrices."""

import numpy as np
import scipy.sparse

from tests.harness import normal
from tests.ops.cases import case
from workbench.ops.sparse_pattern import Pattern
from workbench.ops.sparse_solvers import LU, ConjugateGradients

WIDE = Pattern("coo", (2, 3), np.array([0, 1, 1, 0]), np.array([2, 0, 1, 2]))
SQUARE = scipy.sparse.csr_array([[3.0, 1, 0], [0, 4, 1], [1, 0, 5]])
CYCLE, DIAGONAL = Pattern.of(SQUARE), Pattern.of(scipy.sparse.eye_array(3, format="csc"))
ENTRIES, SPREAD, SIDE = SQUARE.data[:, None], np.array([[2.0], [3.0], [5.0]]), normal(3, 1)
CG = ConjugateGradients(1e-13, 0.0, 30)


def product(data, x):
    return WIDE.matrix(data[:, 0]).toarray() @ x


def adjoint_solution(data, b):
    return np.linalg.solve(CYCLE.matrix(data[:, 0]).toarray().T, b)


case("sparse_matmul", product, normal(4, 1), normal(3, 2), pattern=WIDE)
case("sparse_solve", adjoint_solution, ENTRIES, SIDE, pattern=CYCLE, solver=LU(), adjoint=True)
case(
    "conjugate_gradients",
    lambda data, b, x0: np.concatenate([b / data, 0 * b[:1]]),
    SPREAD, SIDE, normal(3, 1, seed=1), pattern=DIAGONAL, solver=CG,
)  # fmt: skip
