"""Sparse constructors and solvers. Their methods are in test_sparse.py."""

import numpy as np
import scipy.sparse

from tests.harness import between, complex_normal, normal
from tests.scipy.common import Cases

CASES = Cases()
ROWS, COLUMNS = np.array([0, 1, 2, 0, 2, 0]), np.array([0, 1, 2, 2, 1, 0])
FIXED = scipy.sparse.csr_array(np.array([[4, 0, 1], [0, 5, 0], [1, 0, 6]], np.float32))


def assembled(sp, data):
    return sp.sparse.csr_array((data, (ROWS, COLUMNS)), shape=(3, 3))


def preconditioned(sp, data, b):
    A = assembled(sp, data)
    A = FIXED + A @ A.T.conj()
    return sp.sparse.linalg.cg(A, b, rtol=1e-14, M=sp.sparse.diags_array(1 / A.diagonal()))


CASES.use("sparse.csr_array", lambda sp, d, x: assembled(sp, d) @ x, complex_normal(6), normal(3))
CASES.use(
    "sparse.diags_array",
    lambda sp, d: sp.sparse.diags_array([d, d[:2], d[0]], offsets=[0, 1, -1]).toarray(),
    normal(3),
)
CASES.use(
    "sparse.linalg.spsolve",
    lambda sp, data, b: sp.sparse.linalg.spsolve(FIXED + assembled(sp, data), b),
    complex_normal(6) / 2,
    normal(3, 2),
)
CASES.use("sparse.linalg.cg", preconditioned, between(0.5, 1, 6), normal(3))


def of_block(name, arrange):
    def program(sp, x):
        block = sp.sparse.coo_array((x, ([0, 2], [1, 0])), shape=(3, 3))
        result = getattr(sp.sparse, name)(arrange(block))
        return x * result if type(result) is bool else result.toarray()

    CASES.use(f"sparse.{name}", program, normal(2))


for name in ("csc_array", "coo_array", "csr_matrix", "csc_matrix", "coo_matrix", "tril", "triu"):
    of_block(name, lambda A: A)
for name in ("issparse", "isspmatrix", "isspmatrix_csr", "isspmatrix_csc", "isspmatrix_coo"):
    of_block(name, lambda A: A)
for name in ("vstack", "hstack", "block_diag"):
    of_block(name, lambda A: [A, FIXED])
for name in ("block_array", "bmat"):
    of_block(name, lambda A: [[FIXED, A], [A.T, None]])
CASES.use("sparse.kron", lambda sp, x: sp.sparse.kron(FIXED, x).toarray(), normal(1, 2))
CASES.use("sparse.diags", lambda sp, d: sp.sparse.diags(d, 1).toarray(), normal(2))
CASES.use(
    "sparse.spdiags", lambda sp, d: sp.sparse.spdiags(d, [1, -1], 3, 4).toarray(), normal(2, 4)
)
